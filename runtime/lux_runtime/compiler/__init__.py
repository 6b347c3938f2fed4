"""Languages read, reflect and compile. None of them needs a device.

A new language is a module that satisfies `Reader`, and a line in FORMATS.
"""

from __future__ import annotations

from ..model.dtypes import SCALARS
from ..model.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Protocol

    from ..model.signature import Compiled, Declaration, Request
    from . import cubin, cuda, metal, metallib, ptx, spirv, wgsl

    class Reader(Protocol):
        def declarations(self, request: Request) -> tuple[Declaration, ...]:
            """The entry points, found with no compiler. A file with none is a header."""

        def compile(self, request: Request) -> Compiled: ...

        def compiler(self, request: Request) -> str:
            """The name and version of what `compile` would run."""

        def is_current(self, compiled: Compiled) -> bool:
            """False if the result came from a fallback compiler, and that or its headers have changed since."""

    _READERS: tuple[Reader, ...] = (cubin, cuda, metal, metallib, ptx, spirv, wgsl)


class Format(Record):
    language: str  # The public name: a cubin is CUDA.
    backend: str
    suffixes: tuple[str, ...]
    magic: tuple[bytes, ...] = ()  # Binary formats have one.
    needs_target: bool = False  # Only a compiler can tell its signatures, and that must be given a target.
    final: bool = False  # Compiled already, so it has no variants.
    dtypes: tuple[str, ...] = tuple(SCALARS)


# In order of preference, where one family has an entry point in two formats of one backend.
FORMATS = {
    "cuda": Format("cuda", "cuda", (".cu",), needs_target=True),
    "cubin": Format("cuda", "cuda", (".cubin", ".fatbin"), (b"\x7fELF", b"\x50\xed\x55\xba"), final=True),
    "ptx": Format("ptx", "cuda", (".ptx",), final=True),
    "wgsl": Format("wgsl", "webgpu", (".wgsl",), dtypes=("float32", "float16", "int32", "uint32")),
    "spirv": Format("spirv", "webgpu", (".spv",), (b"\x03\x02\x23\x07", b"\x07\x23\x02\x03")),
    "metal": Format("metal", "metal", (".metal",), dtypes=tuple(name for name in SCALARS if name != "float64")),
    "metallib": Format("metal", "metal", (".metallib",), (b"MTLB",), final=True),
}


def get(name: str) -> Reader:
    reader: Reader = __import__(name, globals(), None, ["compile"], 1)
    return reader


def by_suffix(path: str) -> str | None:
    return next((name for name, format in FORMATS.items() if path.lower().endswith(format.suffixes)), None)


def joined_options(options: list[str]) -> tuple[str, ...]:
    """Each option as one word, as NVRTC wants them: `-D N=4` becomes `-DN=4`, `-Xptxas -v` `-Xptxas=-v`."""
    words = iter(option.strip() for option in options)
    joined = []
    for word in words:
        flag, _, value = word.partition(" ")
        if flag in ("-D", "-U", "-I", "-Xptxas", "-Xcompiler", "-maxrregcount", "--maxrregcount", "-std", "--std"):
            word = flag + "=" * (len(flag) > 2) + (value.strip() or next(words, ""))
        joined.append(word.replace("--include-path=", "-I", 1))
    return tuple(joined)
