"""A WebGPU device: its pipelines and its buffers."""

from __future__ import annotations

import wgpu

from ...interop import host
from ...interop.view import describe
from ...model.errors import ArgumentError, BackendUnavailable, LaunchError
from ..device import Device
from . import aborts, internals, pipeline
from .program import WebGpuProgram
from .submit import Submitter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ...launch.program import Program
    from ...model.compilation import Compiled
    from ...model.description import KernelInfo
    from ...model.signature import Signature

# Arrays belong to a device, so the default one cannot be made anew when a later kernel needs another feature.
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
    "texture-format16bit-norm",
    "texture-adapter-specific-format-features",
)
_COPY_ALIGNMENT = 4


def device_for(wanted: Any) -> Device:
    internals.check_process()
    native = internals.shared_device(_request_device) if wanted is None else wanted
    if not isinstance(native, wgpu.GPUDevice):
        raise ArgumentError(f"a WebGPU device is a wgpu.GPUDevice; got {describe(wanted)}")
    # Ours is kept on wgpu's device and nowhere else, so that the two are freed together, with their kernels.
    by_runtime: dict[type, Device] = vars(native).setdefault("_lux_devices", {})
    if WebGpuDevice not in by_runtime:
        by_runtime[WebGpuDevice] = WebGpuDevice(native)
    return by_runtime[WebGpuDevice]


def _request_device() -> Any:
    try:
        adapter = wgpu.gpu.request_adapter_sync(power_preference="high-performance")
        return adapter.request_device_sync(required_features=[name for name in _FEATURES if name in adapter.features])
    except (RuntimeError, wgpu.GPUError):
        raise BackendUnavailable(
            "wgpu finds no adapter: install your GPU's driver, or on Linux Mesa's, which also runs on a CPU "
            "(apt install mesa-vulkan-drivers)"
        ) from None


class WebGpuDevice(Device):
    backend = "webgpu"

    def __init__(self, native: Any) -> None:
        super().__init__(native, native.adapter.summary)
        self._submitter = Submitter(native)

    def describe(self) -> str:
        return f"{self.name}; wgpu {wgpu.__version__}"

    def load(self, compiled: Compiled, signature: Signature, info: KernelInfo) -> Program:
        pipeline.check_fits(self.native, signature, info.label)
        aborts.try_in_child_process(compiled, signature, info.path)
        shader = pipeline.shader(self.native, compiled, info.path)
        loaded = pipeline.create(self.native, shader, compiled, signature, info.path)
        return WebGpuProgram(self, self._submitter, loaded, signature, info)

    def allocate(self, nbytes: int) -> tuple[Any, None]:
        limit = self.native.limits["max-buffer-size"]
        if nbytes > limit:
            raise ArgumentError(f"an array of {nbytes:,} bytes is over the max-buffer-size of {self.name}, {limit:,}")
        size = max(_COPY_ALIGNMENT, nbytes + -nbytes % _COPY_ALIGNMENT)
        try:
            return self.native.create_buffer(size=size, usage="STORAGE|COPY_SRC|COPY_DST"), None
        except wgpu.GPUError as error:
            raise LaunchError(f"{self.name} cannot allocate {nbytes:,} bytes: {error}") from None

    def write(self, memory: Any, array: Any) -> None:
        internals.check_process()
        data = host.as_bytes(array)
        whole = array.nbytes - array.nbytes % _COPY_ALIGNMENT
        if whole:
            self.native.queue.write_buffer(memory, 0, data[:whole])
        if whole < array.nbytes:
            self.native.queue.write_buffer(memory, whole, data[whole:].tobytes().ljust(_COPY_ALIGNMENT, b"\0"))

    def read(self, memory: Any, array: Any) -> None:
        internals.check_process()
        host.fill(array, self.native.queue.read_buffer(memory))
