"""A WebGPU device: the choice of its adapter, and its buffers."""

import os
from collections.abc import Sequence
from functools import partial
from typing import Any

import wgpu

from ...interop import host
from ...interop.view import WORD_BYTES, ArrayView, describe
from ...launch.allocator import Gather, Pool
from ...launch.program import Program, Step
from ...model.compilation import Compiled
from ...model.description import KernelInfo
from ...model.errors import ArgumentError, BackendUnavailable, LaunchError
from ...model.signature import Signature
from ..device import Device
from . import internals
from .commands import ByteCopies, Range, WebGpuCommand, has_its_words, padded
from .pipeline import Pipeline
from .program import WebGpuProgram
from .staging import WebGpuStaging
from .submit import Submitter, launch_error, set_private

_USAGE = "STORAGE|COPY_SRC|COPY_DST|INDIRECT"

# Arrays belong to a device, so it cannot be made anew when a later kernel needs another feature.
_FEATURES = (
    "shader-f16",
    "shader-f64",
    "shader-i16",
    "shader-int64",
    "shader-float32-atomic",
    "shader-int64-atomic-all-ops",
    "subgroup",
    "subgroup-barrier",
    "float32-filterable",
    "bgra8unorm-storage",
    "texture-format16bit-norm",
    "texture-adapter-specific-format-features",
)
_NO_ADAPTER = (
    "wgpu finds no adapter: install your GPU's driver, or on Linux Mesa's, which also runs on a CPU "
    "(apt install mesa-vulkan-drivers)"
)


def device_for(wanted: Any) -> Device:
    internals.check_process()
    if wanted is None:
        native = internals.shared_device(wgpu, default_device)
    elif isinstance(wanted, wgpu.GPUAdapter):
        native = internals.shared_device(wanted, partial(_device_on, wanted))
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
    widest_move = WORD_BYTES

    def __init__(self, native: Any) -> None:
        self.is_software = native.adapter.info["adapter_type"] == "CPU"
        self._submitter = Submitter(native)
        self._byte_copies = ByteCopies(native)
        self._mappable = Pool()
        self._gather_pipeline: Pipeline | None = None
        super().__init__(native, native.adapter.summary)  # From here on, `lux.synchronize` may use it.
        info = native.adapter.info
        self.model = info["device"]
        self.architecture = f"{info['vendor']} {info['architecture']}" if info["architecture"] else self.model

    def describe(self) -> str:
        return f"{self.name}; wgpu {wgpu.__version__}"

    def load(self, compiled: Compiled, signature: Signature, info: KernelInfo) -> Program:
        return WebGpuProgram(self, self._submitter, compiled, signature, info)

    def allocate(self, nbytes: int, usage: str = _USAGE) -> tuple[Any, None]:
        limit = self.native.limits["max-buffer-size"]
        if nbytes > limit:
            raise ArgumentError(f"an array of {nbytes:,} bytes is over the max-buffer-size of {self.name}, {limit:,}")
        internals.check_process()
        try:
            buffer = self.native.create_buffer(size=self.block_size(nbytes), usage=usage)
        except wgpu.GPUError as error:
            raise LaunchError(f"{self.name} cannot allocate {nbytes:,} bytes: {error}") from None
        set_private(buffer, True)
        return buffer, None

    def hand_over(self, memory: Any) -> None:
        internals.check_process()
        set_private(memory, False)
        self._submitter.alarms.check()

    def block_size(self, nbytes: int) -> int:
        """Return no more than a buffer must have, since `arrayLength` tells a kernel its size."""
        return padded(nbytes) or WORD_BYTES

    def write(self, memory: Any, array: Any, offset: int = 0) -> None:
        """Copy a host array to a buffer, and clear the rest of its last word."""
        internals.check_process()
        data = host.as_bytes(array)
        whole = array.nbytes - array.nbytes % WORD_BYTES
        if whole:
            self.native.queue.write_buffer(memory, offset, data[:whole])
        if whole < array.nbytes:
            self.native.queue.write_buffer(memory, offset + whole, data[whole:].tobytes().ljust(WORD_BYTES, b"\0"))

    def read(self, memory: Any, array: Any, offset: int = 0) -> None:
        """Fill a host array from a buffer, by way of one that can be mapped. Those have a pool of their own."""
        internals.check_process()
        self._submitter.alarms.check()
        start = offset % WORD_BYTES
        words = Range(memory, offset - start, padded(start + array.nbytes))
        lease = self._mappable.take(words.size, partial(self.allocate, usage="MAP_READ|COPY_DST"))
        try:
            self._submitter.read(words, lease.block.memory, lambda data: host.fill(array, data[start:]))
        except BaseException:
            self._mappable.let_go(lease.block)  # It may still be mapped.
            raise

    def empty_cache(self) -> None:
        self._mappable.free_idle()
        super().empty_cache()

    def upload(self, view: ArrayView, array: Any) -> None:
        self._check_not_destroyed(view)
        if has_its_words(view):
            self.write(view.memory, array, view.offset)
        else:
            self.run(self._byte_copies.write(view, host.as_bytes(array)))

    def download(self, view: ArrayView, array: Any) -> None:
        self._check_not_destroyed(view)
        self.read(view.memory, array, view.offset)

    def _check_not_destroyed(self, view: ArrayView) -> None:
        internals.check_process()
        try:
            self._submitter.check_not_destroyed(view.memory)
        except wgpu.GPUError as error:
            raise launch_error(f"a device array on {self.backend}", error) from None

    def new_staging(self, outputs: Sequence[Any] = (), workspaces: Sequence[Any] = ()) -> WebGpuStaging:
        return WebGpuStaging(self, outputs, workspaces)

    def fill_command(self, view: ArrayView, element: bytes) -> WebGpuCommand:
        return self._byte_copies.fill(view, element)

    def copy_command(self, target: ArrayView, source: ArrayView) -> WebGpuCommand:
        return self._byte_copies.copy(target, source)

    def gather(self, gather: Gather, stream: int) -> None:
        from .gather import command, load, with_two_buffers

        self._gather_pipeline = self._gather_pipeline or load(self.native)
        self.submit(command(self._gather_pipeline, with_two_buffers(self, gather)))

    def run(self, command: WebGpuCommand) -> None:
        internals.check_process()
        try:
            self._submitter.run(command.steps)
        except wgpu.GPUError as error:
            raise launch_error(f"{command.label} on {self.backend}", error) from None

    def replay_of(self, commands: Sequence[WebGpuCommand], /) -> Step:
        from .replay import Replay  # Only a capture needs it.

        return Replay(self.native, self._submitter, commands)

    def synchronize(self) -> None:
        try:
            self.native.queue.submit([])  # A write waits for the next submit.
            self.native.queue.on_submitted_work_done_sync()
        except (RuntimeError, wgpu.GPUError) as error:
            raise LaunchError(f"work on {self.name} has failed: {error}") from None
        self._submitter.alarms.check()


def default_device() -> Any:
    try:
        adapter = _default_adapter()
    except (RuntimeError, wgpu.GPUError):
        raise BackendUnavailable(_NO_ADAPTER) from None
    return _device_on(adapter)


def _default_adapter() -> Any:
    wanted = os.environ.get("LUX_WEBGPU_ADAPTER", "").strip()
    if not wanted:
        return wgpu.gpu.request_adapter_sync(power_preference="high-performance")
    adapters = wgpu.gpu.enumerate_adapters_sync()
    for adapter in adapters:
        if all(word in adapter.summary.lower() for word in wanted.lower().split()):
            return adapter
    listed = "; ".join(adapter.summary for adapter in adapters) or "none"
    raise BackendUnavailable(f"no adapter has the words of LUX_WEBGPU_ADAPTER={wanted!r}. The adapters are: {listed}")


def _device_on(adapter: Any) -> Any:
    """Make a device with each feature that a kernel can use, and the adapter's own limits."""
    try:
        return adapter.request_device_sync(required_features=[name for name in _FEATURES if name in adapter.features])
    except (RuntimeError, wgpu.GPUError) as error:
        raise BackendUnavailable(f"wgpu cannot make a device on {adapter.summary}: {error}") from None
