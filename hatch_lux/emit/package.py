"""The text of the generated package, in the format that `lux_runtime.stored` defines."""

from collections import Counter
from importlib import resources
from importlib.resources.abc import Traversable

from lux_runtime import compiler as languages
from lux_runtime.compiler import disk_cache
from lux_runtime.model.description import FORMAT, Description

from ..plan import names
from . import literals, stubs
from .assemble import Assembled, Content
from .output import BANNER

_INLINE_BYTES = 64 << 10  # Of a family's binaries. Beyond this each gets a module, read when it is chosen.
_HEAD = f"{BANNER}\n# ruff: noqa\n# fmt: off\n"
_MAIN = '''\
"""Shows what this machine has for running these kernels."""

import sys

from {runtime}.doctor import main

if __name__ == "__main__":
    sys.exit(main(__package__ or "", sys.argv[1:]))
'''


def package(families: list[Assembled], bundled: bool) -> dict[str, str]:
    runtime = ".lux" if bundled else "lux_runtime"
    users = Counter(key for family in families for key in family.content)
    texts = {}
    parts: dict[str, Content] = {}
    for family in families:
        is_large = sum(len(value) for value in family.content.values() if isinstance(value, bytes)) > _INLINE_BYTES
        apart = {
            key: value
            for key, value in family.content.items()
            if users[key] > 1 or (is_large and isinstance(value, bytes))
        }
        elsewhere = {
            key: f"{names.identifier(key.rpartition('/')[2])[:40].lower()}_{disk_cache.digest(key)[:8]}"
            for key in apart
        }
        parts |= {elsewhere[key]: {key: value} for key, value in apart.items()}
        inline = {key: value for key, value in family.content.items() if key not in apart}
        texts[f"{family.description.name}.py"] = _family(family.description, inline, elsewhere, runtime)
        texts[f"{family.description.name}.pyi"] = _HEAD + stubs.family(family.description, runtime)
    texts |= {f"_parts/{name}.py": f"{_HEAD}{_content(content)}" for name, content in parts.items()}
    modules = [f"from .. import {family.description.name}" for family in families]
    modules += (f"from . import {name}" for name in parts)
    references = (entry.reference for family in families for entry in family.description.entries)
    modules += sorted({f"import {reference.partition(':')[0]}" for reference in references if reference})
    texts["_parts/__init__.py"] = f'{_HEAD}"""Headers that families share, and binaries that are large."""\n'
    texts["_parts/_all.py"] = (
        _HEAD
        + '# mypy: ignore-errors\n"""Never imported: freezers such as PyInstaller read it."""\n'
        + "\n".join((*modules, ""))
    )
    texts["__init__.py"] = _index(families, bundled)
    texts["__main__.py"] = _HEAD + _MAIN.format(runtime=runtime)
    return texts | (_runtime(resources.files("lux_runtime"), "lux") if bundled else {})


def _content(content: Content) -> str:
    ordered = sorted(content.items(), key=lambda pair: isinstance(pair[1], bytes))
    rows = (f"    {literals.plain(key)}: {literals.block(value)},\n" for key, value in ordered)
    return f"_CONTENT = {{\n{''.join(rows)}}}\n"


def _family(description: Description, inline: Content, elsewhere: dict[str, str], runtime: str) -> str:
    paths = dict.fromkeys(found.path for entry in description.entries for found in entry.implementations)
    summary = [f"The family {description.name}, from {', '.join(paths)}.", ""]
    for entry in description.entries:
        parameters = entry.implementations[0].declaration.parameters
        summary.append(f"{entry.name}({', '.join(map(str, parameters))})")
    callables = (f"{entry.name} = _family.entry_point({literals.plain(entry.name)})\n" for entry in description.entries)
    return "\n".join(
        (
            f"{_HEAD}{literals.docstring(chr(10).join(summary))}\n",
            f"from {runtime}.family import Family as _Family\n",
            f"_FORMAT = {FORMAT}\n",
            _content(inline),
            f"_ELSEWHERE = {literals.plain(elsewhere)}\n",
            f"_DESCRIPTION = {literals.plain(description.to_plain())}\n",
            f"_family = _Family(globals())\n{''.join(callables)}",
        )
    )


def _index(families: list[Assembled], bundled: bool) -> str:
    by_backend: dict[str, dict[str, None]] = {}
    for family in families:
        for found in (found for entry in family.description.entries for found in entry.implementations):
            by_backend.setdefault(languages.FORMATS[found.format].backend, {})[family.description.name] = None
    listed = {backend: " ".join(found) for backend, found in sorted(by_backend.items())}
    return f'''{_HEAD}"""This package's GPU kernels. Each family is a module here, imported on demand."""

{"from . import lux" if bundled else "import lux_runtime as lux"}

__all__ = ["lux", "registry"]
_FORMAT = {FORMAT}
_FAMILIES = {literals.plain(listed)}


def registry(backend: str) -> "lux.Registry":
    """The kernels embedded for "cuda", "webgpu" or "metal"."""
    return lux.Registry(__name__, backend)


def _for_freezers() -> None:
    from ._parts import _all
'''


def _runtime(folder: Traversable, path: str) -> dict[str, str]:
    # The runtime is checked where it is developed. Here, its optional imports would trip the project's checkers.
    head = f"{_HEAD}# mypy: ignore-errors\n# SPDX-License-Identifier: MIT\n"
    texts: dict[str, str] = {}
    for item in sorted(folder.iterdir(), key=lambda item: item.name):
        if item.is_dir() and item.name != "__pycache__":
            texts |= _runtime(item, f"{path}/{item.name}")
        elif item.name.endswith(".py"):
            texts[f"{path}/{item.name}"] = head + item.read_text("utf-8")
        elif item.name == "LICENSE":
            texts[f"{path}/{item.name}"] = f"{BANNER}\n\n{item.read_text('utf-8')}"
    return texts
