"""The CPU as a CUDA device: its targets, its arrays and its modules."""

from __future__ import annotations

import ctypes
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from functools import cache
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from ... import compiling
from ...launch.program import Program
from ...model import targets
from ...model.compilation import Compiled, Settings
from ...model.description import KernelInfo
from ...model.errors import KernelNotFound
from ...model.signature import Signature
from ..device import HostMemoryDevice, Modules
from . import workers
from .memory import SMALL_BYTES, Buffer, bytes_at
from .module import Module
from .program import CpuProgram

if TYPE_CHECKING:
    from ...launch.staging import Staging

_TRANSLATING = "translating PTX for the CPU"


class _NoStaging(nullcontext[None]):
    """Leaves each launch to copy its own arrays. For small ones, that is quicker than to keep track of copies."""

    def __bool__(self) -> bool:
        return False

    def before_host_work(self, *arrays: Any) -> None:
        """Do nothing, since the host has all values."""


_NO_STAGING: Any = _NoStaging()


@cache
def _staging_class() -> type[Staging]:
    from .staging import CpuStaging

    return CpuStaging


class CpuDevice(HostMemoryDevice):
    backend = "cpu"
    reaches_host_memory = True
    settings = Settings(options=("-lineinfo",))  # So that errors can name the author's lines.

    def __init__(self) -> None:
        super().__init__("cpu", "the CPU")
        self._modules = _CpuModules()
        self._buffers: WeakSet[Buffer] = WeakSet()

    def is_a_gpu(self) -> bool:
        return False

    def describe(self) -> str:
        return f"{targets.of_this_cpu()}, {workers.core_count()} cores, for CUDA's kernels"

    def rank(self, built: Iterable[str]) -> list[str]:
        listed = list(built)
        libraries = [target for target in listed if target == targets.of_this_cpu()]
        return libraries + targets.ranked_for_cpu(listed)

    def is_covered_by(self, guarded: Iterable[str]) -> bool:
        return any(targets.covers(target, targets.CPU_CAPABILITY) for target in guarded)

    def native_target(self, configured: Iterable[str]) -> str:
        return targets.native_for_cpu(configured)

    def check_tools(self, target: str) -> None:
        if targets.is_ptx(target):
            compiling.compiler(_TRANSLATING).c_compiler()

    def load(self, compiled: Compiled, signature: Signature, info: KernelInfo) -> Program:
        """Load a library, or PTX by way of its translation."""
        if targets.is_ptx(compiled.targets[0]):
            compiler = compiling.compiler(_TRANSLATING)
            compiled = compiler.translate(compiled, info.path, "", info.has_checks)
        return CpuProgram(self, self._modules, compiled, signature, info)

    def allocate(self, nbytes: int) -> tuple[int, Buffer | None]:
        if not nbytes:
            return 0, None
        buffer = Buffer(nbytes)
        self._buffers.add(buffer)
        return buffer.address, buffer

    def new_staging(self, outputs: Sequence[Any] = (), workspaces: Sequence[Any] = ()) -> Staging:
        sizes = [array.nbytes for array in (*outputs, *workspaces)]
        if sizes and max(sizes) < SMALL_BYTES:
            return _NO_STAGING  # type: ignore[no-any-return]
        return _staging_class()(self, outputs, workspaces)

    def bytes_of(self, memory: int, nbytes: int) -> memoryview:
        return bytes_at(memory, nbytes)

    def allocations(self) -> list[tuple[int, int]]:
        """List the address and the size of each live array's memory. Other copies of the runtime call this too."""
        idle = {block.owner for block in self.pool.idle_blocks()}
        return [(buffer.address, buffer.nbytes) for buffer in self._buffers.copy() if buffer not in idle]


class _CpuModules(Modules):
    def _new_module(self, compiled: Compiled, path: str) -> Module:
        return Module(compiled.data)

    def locate(self, module: Module, symbol: str) -> tuple[int, int]:
        try:
            return module.variable(symbol)
        except KernelNotFound:
            raise LookupError from None

    def copy(self, target: int, source: int, nbytes: int, stream: int) -> None:
        ctypes.memmove(target, source, nbytes)
