"""A CUDA device: its memory, and its work other than launches. What only that work needs is imported with it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import TYPE_CHECKING, Any

from ...interop.cuda_objects import current_stream
from ...interop.view import ArrayView
from ...launch.allocator import Gather, Pool
from ...launch.program import Program, Step
from ...model import targets
from ...model.compilation import Compiled
from ...model.description import KernelInfo
from ...model.errors import ArgumentError, LaunchError
from ...model.signature import Signature
from ..device import Device, Using
from . import driver, streams
from .direct import MAX_NAME_BYTES
from .driver import Context, Owned, call
from .function import CudaModules
from .program import CudaProgram

if TYPE_CHECKING:
    from ...launch.checked import Launch
    from ...launch.staging import Staging
    from .commands import StreamCommand


_SMALLEST_BLOCK = 512

_devices: dict[int, CudaDevice] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_devices.clear)


def open_device(wanted: Any) -> CudaDevice:
    count = driver.device_count()
    ordinal = driver.current_device() if wanted is None else wanted
    if not isinstance(ordinal, int) or not 0 <= ordinal < count:
        raise ArgumentError(f"a CUDA device is an ordinal from 0 to {count - 1} here; got {wanted!r}")
    if ordinal not in _devices:
        _devices[ordinal] = CudaDevice(ordinal)
    return _devices[ordinal]


@cache
def _staging_class() -> type[Staging]:
    from .staging import CudaStaging

    return CudaStaging


class CudaDevice(Device):
    backend = "cuda"
    has_cuda_addresses = True
    widest_move = 16

    def __init__(self, ordinal: int) -> None:
        self.context = Context(ordinal)
        major = self.context.device_attribute("COMPUTE_CAPABILITY_MAJOR")
        minor = self.context.device_attribute("COMPUTE_CAPABILITY_MINOR")
        self.capability = 10 * major + minor
        model = call("cuDeviceGetName", MAX_NAME_BYTES, self.context.device_handle).partition(b"\0")[0].decode()
        super().__init__(ordinal, f"{model} (cuda:{ordinal}, sm_{self.capability})")
        self.model = model
        self.architecture = f"sm_{self.capability}"
        self.is_always_the_default = driver.device_count() == 1
        self._modules = CudaModules(self.context)
        self.arenas = Pool()  # Of pinned memory, for the copies of host arrays.
        self._gathers: dict[int, Program] = {}  # By the width of their moves.

    def describe(self) -> str:
        import cuda.bindings

        versions = f"driver for CUDA {driver.version()}, cuda-bindings {cuda.bindings.__version__}"
        return f"{self.name}, 1 of {driver.device_count()}; {versions}"

    def rank(self, built: Iterable[str]) -> list[str]:
        return targets.ranked(built, self.capability)

    def is_covered_by(self, guarded: Iterable[str]) -> bool:
        return any(targets.covers(target, self.capability) for target in guarded)

    def native_target(self, configured: Iterable[str]) -> str:
        return targets.native(configured, self.capability)

    def load(self, compiled: Compiled, signature: Signature, info: KernelInfo) -> Program:
        with self.context.primary:
            return CudaProgram(self, self._modules, compiled, signature, info)

    def allocate(self, nbytes: int) -> tuple[int, Owned | None]:
        if not nbytes:
            return 0, None
        with self.context.primary:
            status, pointer = driver.api().cuMemAlloc(nbytes)
        if status:
            raise LaunchError(f"{self.name} cannot allocate {nbytes:,} bytes: {driver.explain(status)}")
        return int(pointer), Owned(self.context, pointer, "cuMemFree")

    def block_size(self, nbytes: int) -> int:
        """Round up to one of eight sizes between two powers of two, so that at most an eighth is wasted."""
        step = _SMALLEST_BLOCK if nbytes < 8 * _SMALLEST_BLOCK else 1 << (nbytes.bit_length() - 4)
        return nbytes + -nbytes % step

    def write(self, memory: int, array: Any) -> None:
        self._copy_and_wait("cuMemcpyHtoDAsync", memory, array.ctypes.data, array.nbytes)

    def read(self, memory: int, array: Any) -> None:
        self._copy_and_wait("cuMemcpyDtoHAsync", array.ctypes.data, memory, array.nbytes)

    def _copy_and_wait(self, function: str, target: int, source: int, nbytes: int) -> None:
        """Copy on the default stream. All work on device arrays is ordered with it, so no other is disturbed."""
        if self.context.is_green():  # That has a default stream of its own.
            self.synchronize()
        with self.context:
            call(function, target, source, nbytes, streams.explicit(0))
            call("cuStreamSynchronize", streams.explicit(0))

    def upload(self, view: ArrayView, array: Any) -> None:
        self.write(view.memory, array)

    def download(self, view: ArrayView, array: Any) -> None:
        self.read(view.memory, array)

    def new_staging(self, outputs: Sequence[Any] = (), workspaces: Sequence[Any] = ()) -> Staging:
        return _staging_class()(self, outputs, workspaces)

    def is_the_default(self) -> bool:
        return self.is_always_the_default or driver.current_device() == self.native

    def fill_command(self, view: ArrayView, element: bytes) -> StreamCommand:
        from . import commands

        return commands.fill(view, element)

    def copy_command(self, target: ArrayView, source: ArrayView) -> StreamCommand:
        from . import commands

        return commands.copy(target, source)

    def replay_of(self, captured: Sequence[StreamCommand], /) -> Step:
        from . import commands

        return commands.replay_of(self.context, captured)

    def run(self, command: StreamCommand) -> None:
        order = streams.Streams(None, command.views, self.context)
        stream, others = order.choose()
        if self.is_in_a_graph_capture(stream):
            raise LaunchError(
                "torch.cuda.graph, or another library's capture, cannot keep a fill or a copy of a device array: "
                "do it to `torch.from_dlpack(array)`, or use lux.capture"
            )
        with self.context:
            order.before_launch(stream, others)
            command.enqueue(streams.explicit(stream))
            order.after_launch(stream, others)

    def clear(self, view: ArrayView, stream: int) -> None:
        """Write zeros now. Inside `lux.capture`, an op clears its outputs in another way."""
        stream = stream or (current_stream(self.native) if view.stream else 0)
        if view.stream:
            streams.wait_for_default(self.context, stream)
        streams.clear(self.context, view.address or 0, view.nbytes, stream)
        if view.stream:
            streams.make_default_wait(self.context, stream)

    def gather(self, gather: Gather, stream: int) -> None:
        program, launch = self.gather_launch(gather, stream)
        program.bind(launch)()

    def gather_launch(self, gather: Gather, stream: int = 0) -> tuple[Program, Launch]:
        from .gather import checked_launch, load

        if gather.width not in self._gathers:
            self._gathers[gather.width] = load(self, gather.width)
        program = self._gathers[gather.width]
        return program, checked_launch(program, gather, stream)

    def make_stream_wait(self, stream: int) -> None:
        streams.wait_for_default(self.context, stream)

    def is_in_a_graph_capture(self, stream: int | None) -> bool:
        stream = current_stream(self.native) if stream is None else stream
        return streams.is_capturing_in(self.context, stream)

    def refusing_work(self, libraries: Sequence[Using]) -> AbstractContextManager[None]:
        from . import commands

        return commands.refusing_work(self.context, libraries)

    def synchronize(self) -> None:
        with self.context.primary:  # It waits for its green contexts too.
            (status,) = driver.api().cuCtxSynchronize()
        if status:
            raise LaunchError(f"work on {self.name} has failed: {driver.explain(status)}")

    def empty_cache(self) -> None:
        from . import commands

        commands.release_unused()
        self.arenas.free_idle()
        super().empty_cache()

    def multiprocessors(self) -> int:
        return self.context.multiprocessors()
