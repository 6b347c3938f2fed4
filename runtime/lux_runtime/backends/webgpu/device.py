"""A WebGPU device: its pipelines and its buffers."""

from __future__ import annotations

from functools import partial

import wgpu

from ...interop import host
from ...interop.view import WORD_BYTES, describe
from ...model.errors import ArgumentError, LaunchError
from ..device import Device
from . import adapters, alarms, encoding, internals
from .byte_copies import ByteCopies
from .commands import has_its_words, words_of
from .program import WebGpuProgram
from .submit import Submitter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from ...interop.view import ArrayView
    from ...launch.program import Program, Step
    from ...model.compilation import Compiled
    from ...model.description import KernelInfo
    from ...model.signature import Signature
    from .commands import Command

_USAGE = "STORAGE|COPY_SRC|COPY_DST|INDIRECT"


def device_for(wanted: Any) -> Device:
    internals.check_process()
    if wanted is None:
        native = internals.shared_device(wgpu, adapters.default_device)
    elif isinstance(wanted, wgpu.GPUAdapter):
        native = internals.shared_device(wanted, partial(adapters.device_on, wanted))
    else:
        native = wanted
    if not isinstance(native, wgpu.GPUDevice):
        raise ArgumentError(f"a WebGPU device is a wgpu.GPUDevice or a wgpu.GPUAdapter; got {describe(wanted)}")
    # Ours is kept on wgpu's device and nowhere else, so that the two are freed together, with their kernels.
    by_runtime: dict[type, Device] = vars(native).setdefault("_lux_devices", {})
    if WebGpuDevice not in by_runtime:
        by_runtime[WebGpuDevice] = WebGpuDevice(native)
    return by_runtime[WebGpuDevice]


class WebGpuDevice(Device):
    backend = "webgpu"

    def __init__(self, native: Any) -> None:
        self.is_software = native.adapter.info["adapter_type"] == "CPU"
        self._submitter = Submitter(native)
        self._byte_copies = ByteCopies(native)
        super().__init__(native, native.adapter.summary)  # From here on, `lux.synchronize` may use it.

    def describe(self) -> str:
        return f"{self.name}; wgpu {wgpu.__version__}"

    def load(self, compiled: Compiled, signature: Signature, info: KernelInfo) -> Program:
        return WebGpuProgram(self, self._submitter, compiled, signature, info)

    def allocate(self, nbytes: int) -> tuple[Any, None]:
        limit = self.native.limits["max-buffer-size"]
        if nbytes > limit:
            raise ArgumentError(f"an array of {nbytes:,} bytes is over the max-buffer-size of {self.name}, {limit:,}")
        internals.check_process()
        try:
            buffer = self.native.create_buffer(size=self.block_size(nbytes), usage=_USAGE)
        except wgpu.GPUError as error:
            raise LaunchError(f"{self.name} cannot allocate {nbytes:,} bytes: {error}") from None
        alarms.set_private(buffer, True)
        return buffer, None

    def hand_over(self, memory: Any) -> None:
        internals.check_process()
        alarms.set_private(memory, False)
        self._submitter.alarms.check()

    def block_size(self, nbytes: int) -> int:
        """No more than it must have, since `arrayLength` tells a kernel the size of a buffer."""
        return nbytes + -nbytes % WORD_BYTES or WORD_BYTES

    def write(self, memory: Any, array: Any, offset: int = 0) -> None:
        """The rest of its last word is cleared."""
        internals.check_process()
        data = host.as_bytes(array)
        whole = array.nbytes - array.nbytes % WORD_BYTES
        if whole:
            self.native.queue.write_buffer(memory, offset, data[:whole])
        if whole < array.nbytes:
            self.native.queue.write_buffer(memory, offset + whole, data[whole:].tobytes().ljust(WORD_BYTES, b"\0"))

    def read(self, memory: Any, array: Any) -> None:
        internals.check_process()
        self._submitter.alarms.check()
        host.fill(array, self.native.queue.read_buffer(memory))

    def upload(self, view: ArrayView, array: Any) -> None:
        self._check_not_destroyed(view)
        if has_its_words(view):
            self.write(view.memory, array, view.offset)
        else:
            self.run(self._byte_copies.write(view, host.as_bytes(array)))

    def download(self, view: ArrayView, array: Any) -> None:
        self._check_not_destroyed(view)
        self._submitter.alarms.check()
        words = words_of(view)
        host.fill(array, self.native.queue.read_buffer(*words)[view.offset - words.offset :])

    def _check_not_destroyed(self, view: ArrayView) -> None:
        internals.check_process()
        try:
            self._submitter.check_not_destroyed(view.memory)
        except wgpu.GPUError as error:
            raise encoding.launch_error(f"a device array on {self.backend}", error) from None

    def fill_command(self, view: ArrayView, element: bytes) -> Command:
        return self._byte_copies.fill(view, element)

    def copy_command(self, target: ArrayView, source: ArrayView) -> Command:
        return self._byte_copies.copy(target, source)

    def run(self, command: Command) -> None:
        internals.check_process()
        try:
            self._submitter.run(command.steps)
        except wgpu.GPUError as error:
            raise encoding.launch_error(f"{command.label} on {self.backend}", error) from None

    def replay_of(self, commands: Sequence[Command], /) -> Step:
        from .replay import Replay

        return Replay(self.native, self._submitter, commands)

    def synchronize(self) -> None:
        try:
            self.native.queue.submit([])  # A write waits for the next submit.
            self.native.queue.on_submitted_work_done_sync()
        except (RuntimeError, wgpu.GPUError) as error:
            raise LaunchError(f"work on {self.name} has failed: {error}") from None
        self._submitter.alarms.check()
