"""The module for each file type. A new language is a module that satisfies `Reader`, and a line in FILE_TYPES."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Protocol

    from lux_runtime.model.compilation import Compiled, Request
    from lux_runtime.model.signature import Declaration

    from . import cuda, metal, ptx, spirv, triton, wgsl
    from .binaries import cubin, metallib

    class Reader(Protocol):
        def declarations(self, request: Request) -> tuple[Declaration, ...]:
            """The entry points, found with no compiler. A file with none is a header."""

        def macros(self, request: Request) -> dict[str, str]:
            """Those that preprocessing starts with."""

        def compile(self, request: Request) -> Compiled: ...

        def compiler(self, request: Request) -> str:
            """The name and version of what `compile` would run."""

        def is_current(self, request: Request, compiled: Compiled) -> bool:
            """False if the result came from a fallback compiler, and that or its headers have changed since."""

    _READERS: tuple[Reader, ...] = (cubin, cuda, metal, metallib, ptx, spirv, triton, wgsl)

_MODULES = {"cubin": "binaries.cubin", "metallib": "binaries.metallib"}  # The others have their file type's name.


def get(file_type: str) -> Reader:
    reader: Reader = __import__(_MODULES.get(file_type, file_type), globals(), None, ["compile"], 1)
    return reader
