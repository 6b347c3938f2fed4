"""What the runtime asks of the compiler. `lux_runtime.compiling.Compiler` documents each function.

Each imports what it needs, since a hit in the disk cache needs next to nothing.
"""

import sys
from collections.abc import Callable

from lux_runtime.model.compilation import Compiled, Request, Source
from lux_runtime.model.errors import CompileError, LuxError
from lux_runtime.model.signature import Signature

from . import cached


def read(content: str | bytes | None, path: str, file_type: str | None, options: list[str]) -> Source:
    from . import loose_sources

    return loose_sources.read(content, path, file_type, options)


def look_up(request: Request) -> Compiled | None:
    return cached.look_up(_for_this_machine(request))


def compile(request: Request) -> Compiled:
    return cached.compile(_for_this_machine(request))


def translate(ptx: Compiled, path: str, target: str, checks: bool) -> Compiled:
    from . import cpu

    return cpu.translate(ptx, path, target, checks)


def c_compiler() -> str:
    from .cpu import toolchain

    return f"{toolchain.find('').command[0]}, for the backend cpu"


def read_binary(source: Source) -> Compiled:
    from . import loose_sources

    return loose_sources.read_binary(source)


def entry_point(source: Source, compiled: Compiled) -> Signature:
    from . import loose_sources

    return loose_sources.entry_point(source, compiled)


def check_loops(spirv: bytes, signature: Signature, spare_lanes: bool) -> tuple[bytes, Signature] | None:
    from .spirv.loop_check import add_loop_check

    return add_loop_check(spirv, signature, spare_lanes)


def locate(file_type: str, message: str, code: bytes, path: str) -> CompileError:
    from .metal import xcrun
    from .spirv.limits import with_advice
    from .wgsl import rendering

    if file_type == "metal":
        return xcrun.locate(message, path)
    if file_type == "wgsl":
        return rendering.locate(code.decode(), message, path)
    return CompileError.at(path, None, with_advice(rendering.without_preamble(message)))


def toolchains() -> dict[str, Callable[[], str]]:
    from . import metal
    from .cuda.toolchain import toolkit
    from .triton.installed import triton_version

    def nvrtc() -> str:
        toolkit.nvrtc()  # The version alone could come from the cache.
        return toolkit.nvrtc_version()

    def nvcc() -> str:
        if not toolkit.nvcc():
            raise LuxError("not on PATH. Only files with much host code need it; it comes with the CUDA toolkit")
        return f"{toolkit.nvcc_version()} at {toolkit.nvcc()}"

    everywhere = {"nvrtc": nvrtc, "nvcc": nvcc, "triton": triton_version, "cc": c_compiler}
    return everywhere | {"xcrun": metal.toolchain} if sys.platform == "darwin" else everywhere


def _for_this_machine(request: Request) -> Request:
    """Find the request's libraries here, and the nearest to its target that the compiler at hand has."""
    if request.sources.libraries:
        from .text import libraries

        located = tuple(libraries.located(library, "") for library in request.sources.libraries)
        request = request.replace(sources=request.sources.replace(libraries=located))
    if request.file_type == "cuda":
        from . import cuda
        from .cuda.toolchain import toolkit

        request = request.replace(target=toolkit.nearest_target(request.target, cuda.compiler(request)))
    return request
