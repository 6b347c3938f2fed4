"""Generates the package: the text of each of its files. docs/maintainers/formats.md defines the format."""

import zlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

from lux_runtime import disk_cache
from lux_runtime.backends import EMULATORS
from lux_runtime.backends.cuda.native import loading
from lux_runtime.model.compilation import Request
from lux_runtime.model.file_names import module_of
from lux_runtime.model.targets import CPU
from lux_runtime.package.stored import FORMAT

from ..compile import native_launcher
from ..compile.jobs import Outcome
from ..config.model import Config
from ..config.project import Project
from ..plan import names
from ..plan.model import KernelFile, PlannedEntryPoint
from . import bundle, docstrings, literals, output, stubs
from .assemble import Assembled, assemble
from .description import describe
from .output import HEAD
from .packs import Archive, make_packs, stored_keys
from .parity_record import ParityRecord
from .receipt import Receipt, Summary

Content = dict[str, str | bytes]

# A family's binaries stand in its own module up to this size. Beyond it, each pack is a part, read when it is chosen.
_MAX_INLINE_BYTES = 64 << 10
_FAMILY = """\
{docstring}

from {runtime}.family import Family as _Family

_FORMAT = {version}
_family = _Family(globals())

{callables}

# The rest is data, which is read when a kernel is first used.

{content}
_ELSEWHERE = {elsewhere}

_DESCRIPTION = {description}
"""
_INDEX = '''\
"""This package's GPU kernels. Each family is a module here, imported on demand."""

{import_runtime}

__all__ = ["lux", "registry"]
_FORMAT = {version}
_FAMILIES = {families}


def registry(backend: str) -> "lux.Registry":
    """The kernels embedded for "cuda", "webgpu" or "metal"."""
    return lux.Registry(__name__, backend)


def _for_freezers() -> None:
    from ._parts import _all
'''
_ALIAS = """

# Windows allows no file called {family}.py.
from . import {module} as {family}

__import__("sys").modules[f"{{__name__}}.{family}"] = {family}
"""
_MAIN = '''\
"""Shows what this machine has for running these kernels."""

import sys

from {runtime}.doctor import main

if __name__ == "__main__":
    sys.exit(main(__package__ or "", sys.argv[1:]))
'''
_LAUNCHER = '''\
"""The native launcher, a C module for Linux, compressed. It is loaded when a call on CUDA first repeats."""

VERSION = {version}
BINARIES = {{
{binaries}}}
'''


@dataclass(frozen=True)
class _Packed:
    """A family, with what its module and its parts will hold."""

    family: Assembled
    content: Content  # Texts, and compressed packs.
    large: set[str]  # The keys that are too large to stand in the family's module.
    stored_keys: dict[str, str]


def generate(
    project: Project,
    entry_points: list[PlannedEntryPoint],
    outcomes: Mapping[Request, Outcome],
    parity_record: ParityRecord,
) -> Receipt:
    """Write the package for what was planned and compiled."""
    families, headers = assemble(project, entry_points, outcomes, parity_record)
    files = [twin.file for entry_point in entry_points for twin in entry_point.implementations]
    has_cpu_libraries = any(blob.kind in CPU for family in families for blob in family.blobs.values())
    texts = _family_texts(project.config, families, headers) | _index_texts(project.config, files, has_cpu_libraries)
    output.write(project.output, texts, note_for_git=output.ownership_note(project, project.output))
    return Receipt(outputs=list(texts), summary=_summary(families, texts))


def generate_family(
    project: Project,
    module: str,
    entry_points: list[PlannedEntryPoint],
    outcomes: Mapping[Request, Outcome],
    parity_record: ParityRecord,
) -> None:
    """Write one family's module, or remove it if it has no kernel. It gets no parts, and so touches no other file."""
    own = [entry_point for entry_point in entry_points if module_of(entry_point.family) == module]
    families, headers = assemble(project, own, outcomes, parity_record)
    texts: dict[str, str] = {}
    for packed in _all_packed(families, headers):
        texts |= _module_and_stub(project.config, packed, elsewhere={})
    output.update(project.output, texts, removed=() if texts else (f"{module}.py", f"{module}.pyi"))


def generate_index(project: Project, files: list[KernelFile]) -> None:
    """Write all but the families and their parts. Those of these files stay as they are, and any other goes."""
    kept = [f"{module_of(file.family)}{suffix}" for file in files for suffix in (".py", ".pyi")]
    kept += [f"_parts/{path.name}" for path in project.output.glob("_parts/*.py") if path.stem != loading.PART]
    texts = _index_texts(project.config, files, has_cpu_libraries=bool(project.config.cpu.targets))
    output.write(project.output, texts, note_for_git=output.ownership_note(project, project.output), kept=kept)


def _summary(families: list[Assembled], texts: dict[str, str]) -> Summary:
    entry_points = [info for family in families for info in family.entry_points]
    variant_count = 0
    targets = []
    for info in entry_points:
        builds = [build for implementation in info.implementations for build in implementation.builds]
        variant_count += len({build.variant for build in builds})
        targets += [target for build in builds for target, _ in build.binaries]
    return {
        "families": len(families),
        "entry_points": len(entry_points),
        "variants": variant_count,
        "targets": list(dict.fromkeys(targets)),
        "bytes": sum(map(len, texts.values())),
    }


def _family_texts(config: Config, families: list[Assembled], headers: Archive) -> dict[str, str]:
    """Return the text of each family's files and of each part, by its path below the package."""
    packed_families = _all_packed(families, headers)
    # One key may have several texts, since each Triton family has its own slice of a file that it imports.
    user_counts = Counter(item for packed in packed_families for item in packed.content.items())
    part_name = cache(_part_name)  # Each family may name the same large archive.
    texts: dict[str, str] = {}
    parts: dict[str, Content] = {}
    for packed in packed_families:
        elsewhere = {}
        for key, value in packed.content.items():
            if key in packed.large or (value and user_counts[key, value] > 1):
                elsewhere[key] = part_name(key, value)
        parts |= {name: {key: packed.content[key]} for key, name in elsewhere.items()}
        texts |= _module_and_stub(config, packed, elsewhere)
    texts |= {f"_parts/{name}.py": HEAD + _content(content) for name, content in parts.items()}
    part_names = [*parts, loading.PART] if config.cuda.launcher == "native" else list(parts)
    texts["_parts/_all.py"] = HEAD + _for_freezers(families, part_names)
    return texts


def _module_and_stub(config: Config, packed: _Packed, elsewhere: dict[str, str]) -> dict[str, str]:
    module = module_of(packed.family.name)
    return {
        f"{module}.py": HEAD + _family(packed, elsewhere, _runtime_name(config)),
        f"{module}.pyi": HEAD + stubs.family(packed.family.entry_points, _runtime_name(config)),
    }


def _index_texts(config: Config, files: list[KernelFile], has_cpu_libraries: bool) -> dict[str, str]:
    """Return the text of each file that is no family's: the index of these files' families, and the runtime."""
    has_native_launcher = config.cuda.launcher == "native"
    modules = {
        "_parts/__init__.py": '"""Headers that families share, and binaries that are large."""\n',
        "__init__.py": _index(files, bundled=config.runtime != "external"),
        "__main__.py": _MAIN.format(runtime=_runtime_name(config)),
    }
    if has_native_launcher:
        modules[f"_parts/{loading.PART}.py"] = _launcher(native_launcher.binaries())
    texts = {path: HEAD + text for path, text in modules.items()}
    texts["py.typed"] = f"{output.BANNER}\n"  # Without it, type checkers ignore an installed package's stubs.
    if config.runtime == "minimal":
        backends = [*_families_by_backend(files), *(EMULATORS.values() if has_cpu_libraries else ())]
        has_triton = any(file.is_triton for file in files)
        texts |= bundle.minimal(backends, has_native_launcher, has_triton)
    elif config.runtime == "bundled":
        texts |= bundle.full()
    return texts


def _runtime_name(config: Config) -> str:
    return "lux_runtime" if config.runtime == "external" else ".lux"


def _all_packed(families: list[Assembled], headers: Archive) -> list[_Packed]:
    compressed_headers = headers.compressed() if headers.texts else b""
    return [_packed(family, compressed_headers) for family in families]


def _packed(family: Assembled, compressed_headers: bytes) -> _Packed:
    packs = make_packs(family.blobs)
    # Preprocessed text is as small as its source, and stays beside it.
    codes = {build.code for twin in family.implementations for build in twin.builds}
    binaries = [pack for pack in packs if pack.blob_keys[0] not in codes or pack.unpacked_bytes > _MAX_INLINE_BYTES]
    is_large = sum(pack.unpacked_bytes for pack in binaries) > _MAX_INLINE_BYTES
    archives = {twin.archive for twin in family.implementations if twin.archive}
    content: Content = {**family.texts, **dict.fromkeys(archives, compressed_headers)}
    content |= {pack.key: pack.compressed for pack in packs}
    large = archives | {pack.key for pack in binaries if is_large}
    return _Packed(family, content, large, stored_keys(packs))


def _part_name(key: str, value: str | bytes) -> str:
    readable = names.identifier(key.rpartition("/")[2])[:40].lower()
    return f"{readable}_{disk_cache.digest(key, value)[:16]}"


def _rows(content: Mapping[str, str | bytes]) -> str:
    return "".join(f"    {literals.plain(key)}: {literals.triple_quoted(value)},\n" for key, value in content.items())


def _content(content: Content) -> str:
    return f"_CONTENT = {{\n{_rows(content)}}}\n"


def _launcher(binaries: dict[str, bytes]) -> str:
    compressed = {processor: zlib.compress(binary) for processor, binary in binaries.items()}
    return _LAUNCHER.format(version=loading.VERSION, binaries=_rows(compressed))


def _family(packed: _Packed, elsewhere: dict[str, str], runtime: str) -> str:
    family = packed.family
    callables = []
    for info in family.entry_points:
        has_op = ", has_op=True" if info.contract else ""
        maker = "triton_kernel" if info.is_triton else "entry_point"
        callables.append(f"{info.name} = _family.{maker}({literals.plain(info.name)}{has_op})")
        callables.append(literals.docstring(docstrings.of_entry_point(info)))
    return _FAMILY.format(
        docstring=literals.docstring(docstrings.of_family(family)),
        runtime=runtime,
        version=FORMAT,
        callables="\n".join(callables),
        content=_content({key: value for key, value in packed.content.items() if key not in elsewhere}),
        elsewhere=literals.plain(elsewhere),
        description=literals.plain(describe(family, packed.stored_keys)),
    )


def _for_freezers(families: list[Assembled], parts: list[str]) -> str:
    lines = ["# mypy: ignore-errors", '"""Never imported: freezers such as PyInstaller read it."""']
    functions = []
    for family in families:
        lines.append(f"from .. import {module_of(family.name)}")
        functions += [info.reference for info in family.entry_points]
        functions += [info.contract.backward for info in family.entry_points if info.contract]
    lines += [f"from . import {name}" for name in parts]
    lines += sorted({f"import {function.partition(':')[0]}" for function in functions if function})
    return "\n".join(lines) + "\n"


def _families_by_backend(files: list[KernelFile]) -> dict[str, list[str]]:
    by_backend: dict[str, list[str]] = {}
    for backend, family in sorted({(file.backend, file.family) for file in files}):
        by_backend.setdefault(backend, []).append(family)
    return by_backend


def _index(files: list[KernelFile], bundled: bool) -> str:
    renamed = sorted({file.family for file in files if module_of(file.family) != file.family})
    listed = {backend: " ".join(members) for backend, members in _families_by_backend(files).items()}
    import_runtime = "from . import lux" if bundled else "import lux_runtime as lux"
    index = _INDEX.format(import_runtime=import_runtime, version=FORMAT, families=literals.plain(listed))
    return index + "".join(_ALIAS.format(family=name, module=module_of(name)) for name in renamed)
