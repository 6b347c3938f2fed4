"""The copy of the runtime in a generated package: `lux`, with the compiler in `lux/compiler`."""

import json
import re
import zlib
from collections.abc import Collection, Iterator
from importlib import resources
from importlib.resources.abc import Traversable

from lux_compiler import header_files, version
from lux_runtime.backends import BACKENDS, WITH_KERNELS

from . import literals
from .output import BANNER, HEAD
from .stripping import stripped

# The runtime is checked where it is developed. Here, its optional imports would trip the project's checkers.
_HEAD = f"{HEAD}# mypy: ignore-errors\n# SPDX-License-Identifier: MIT\n"
_ABSOLUTE_IMPORT = re.compile(r"^(?P<indent> *)from (?P<package>lux_runtime|lux_compiler)\b\.?", re.MULTILINE)
_FOR_THE_NATIVE_LAUNCHER = ["lux/backends/cuda/native/assembler.py", "lux/backends/cuda/native/writer.py"]
_FOR_TRITON = ["lux/model/triton.py", "lux/ops/triton/"]
_FOR_ONE_BACKEND = {"lux/ops/jax/settled.py": "cuda"}
_FOR_OLD_PACKAGES = "lux/model/format1.py"  # A minimal runtime reads only the package that it was built with.
_HEADER_FILES = '''\
"""The compiler's own C and C++ headers, compressed. As a module, they survive zipping and freezing."""

import base64
import json
import zlib
from functools import cache


def read(path, folder="cuda/include/headers"):
    return _texts()[folder + "/" + path]


@cache
def _texts():
    return json.loads(zlib.decompress(base64.decodebytes(_COMPRESSED)))


_COMPRESSED = {compressed}
'''
_VERSION = '''\
"""The compiler's part in a cache key, as it was when this copy was made."""


def digest():
    return {digest}
'''
_ABSENT_BACKEND = '''\
"""A backend for which this package has no kernel."""

from ..model.errors import BackendUnavailable


def open_device(wanted):
    raise BackendUnavailable('this package has no {lack}, so runtime = "minimal" has left that backend out')


def device_of(value):
    return None
'''
_TOOLS_FOR_USERS = ("lux/tools/__init__.py", "lux/tools/case.py", "lux/tools/doctor.py")
_BORROWED_VERIFY = '''\
"""`lux.verify`, which needs the compiler."""

from typing import Any

from ..model.errors import LuxError, ParityError


def verify(module: Any, backends: Any = None, **for_a_function: Any) -> Any:
    """Call `lux.verify` of the installed hatch-lux, for a package.

    Example:
        lux.verify("mypkg._kernels", ["cpu"])
    """
    if callable(module):  # Only its own runtime can run it.
        raise LuxError('runtime = "minimal" cannot verify a function: build with "bundled" for that')
    try:
        import lux_runtime
    except ModuleNotFoundError:
        raise LuxError('runtime = "minimal" leaves lux.verify out of this package: install hatch-lux') from None
    try:
        return lux_runtime.verify(module, backends, **for_a_function)
    except lux_runtime.ParityError as error:
        raise ParityError(str(error)) from None
'''


def full() -> dict[str, str]:
    """Return the runtime and the compiler: the text of each file, by its path below the generated package."""
    modules = dict(_texts_in(resources.files("lux_runtime"), "lux/"))
    for path, text in _texts_in(resources.files("lux_compiler"), "lux/compiler/"):
        if not path.startswith("lux/compiler/build_time/"):
            modules[path] = text
    modules["lux/compiler/header_files.py"] = _header_files()
    modules["lux/compiler/version.py"] = _VERSION.format(digest=literals.plain(version.digest()))
    return _files(modules)


def minimal(backends: Collection[str], has_native_launcher: bool, has_triton: bool) -> dict[str, str]:
    """Return the runtime alone and stripped, with only these backends and the host."""
    absent = [name for name in WITH_KERNELS if name not in backends]
    left_out = [f"lux/backends/{name}/" for name in absent] + ["lux/tools/", _FOR_OLD_PACKAGES]
    left_out += [f"lux/model/{name}_" for name in absent]  # What only that backend reads.
    left_out += [path for path, name in _FOR_ONE_BACKEND.items() if name in absent]
    if not has_native_launcher:
        left_out += _FOR_THE_NATIVE_LAUNCHER
    if not has_triton:
        left_out += _FOR_TRITON
    modules = {f"lux/backends/{name}.py": _absent_backend(name) for name in absent}
    for path, text in _texts_in(resources.files("lux_runtime"), "lux/"):
        if path in _TOOLS_FOR_USERS or not path.startswith(tuple(left_out)):
            modules[path] = stripped(text)
    modules["lux/tools/parity.py"] = _BORROWED_VERIFY
    return _files(modules)


def _absent_backend(name: str) -> str:
    lack = f"{name}.targets" if BACKENDS[name].emulates else f"kernel for {name}"
    return _ABSENT_BACKEND.format(lack=lack)


def _files(modules: dict[str, str]) -> dict[str, str]:
    texts = {path: _HEAD + _with_relative_imports(text, path) for path, text in modules.items()}
    license_text = (resources.files("lux_runtime") / "LICENSE").read_text("utf-8")
    texts["lux/LICENSE"] = f"{BANNER}\n\n{license_text}"
    return texts


def _header_files() -> str:
    texts: dict[str, str] = {}
    for folder in header_files.FOLDERS:
        texts.update(_texts_in(resources.files("lux_compiler") / folder, f"{folder}/", suffixes=(".h", ".cuh")))
    return _HEADER_FILES.format(compressed=literals.triple_quoted(zlib.compress(json.dumps(texts).encode())))


def _texts_in(folder: Traversable, prefix: str, suffixes: tuple[str, ...] = (".py",)) -> Iterator[tuple[str, str]]:
    for item in sorted(folder.iterdir(), key=lambda item: item.name):
        if item.is_dir():
            yield from _texts_in(item, f"{prefix}{item.name}/", suffixes)
        elif item.name.endswith(suffixes):
            yield prefix + item.name, item.read_text("utf-8")


def _with_relative_imports(text: str, path: str) -> str:
    """Make the two packages import each other's copy. Each imports itself relatively already."""
    up_to_lux = "." * path.count("/")

    def relative(match: re.Match[str]) -> str:
        if match["package"] == "lux_runtime":
            return f"{match['indent']}from {up_to_lux}"
        return match[0].replace("lux_compiler", f"{up_to_lux}compiler")

    return _ABSOLUTE_IMPORT.sub(relative, text)
