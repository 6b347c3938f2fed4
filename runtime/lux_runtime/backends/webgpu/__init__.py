"""WebGPU, through wgpu: on the caller's device, or on one that all copies of the runtime share."""

from __future__ import annotations

import os
import sys

from ...launch import values as arguments
from ...model.errors import ArgumentError, BackendUnavailable, CompileError, LaunchError
from .. import Device

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ...launch.kernel import Identity, Kernel
    from ...model.signature import Compiled, Signature

# Arrays belong to a device, so the default one cannot be made anew when a later kernel needs more.
_FEATURES = (
    *("shader-f16", "shader-f64", "shader-i16", "shader-int64", "shader-float32-atomic"),
    *("shader-int64-atomic-all-ops", "subgroup", "subgroup-barrier"),
    *("float32-filterable", "texture-adapter-specific-format-features"),
)


def check_process() -> None:
    """wgpu's threads do not survive a fork, and a child that used its objects would wait for them forever."""
    if vars(sys.modules["wgpu"]).setdefault("_lux_process", os.getpid()) != os.getpid():
        raise BackendUnavailable('WebGPU was used before this process forked; use multiprocessing\'s "spawn"')


def native_device(wanted: Any) -> Any:
    try:
        import wgpu
    except ImportError:
        raise BackendUnavailable("wgpu is not installed: pip install wgpu") from None
    check_process()
    if wanted is not None:
        if not isinstance(wanted, wgpu.GPUDevice):
            raise ArgumentError(f"a WebGPU device is a wgpu.GPUDevice; got {arguments.describe(wanted)}")
        return wanted
    # Kept on wgpu itself, so that packages with a runtime each can pass arrays to one another.
    if "_lux_device" not in vars(wgpu):
        vars(wgpu).setdefault("_lux_device", _request(wgpu))
    return vars(wgpu)["_lux_device"]


def _request(wgpu: Any) -> Any:
    try:
        adapter = wgpu.gpu.request_adapter_sync(power_preference="high-performance")
        return adapter.request_device_sync(required_features=[name for name in _FEATURES if name in adapter.features])
    except (RuntimeError, wgpu.GPUError):
        raise BackendUnavailable(
            "wgpu finds no adapter: install your GPU's driver, or on Linux Mesa's, which also runs on a CPU "
            "(apt install mesa-vulkan-drivers)"
        ) from None


def aborted(path: str, entry_point: str, output: str) -> CompileError:
    import re

    panic = re.search(r"panicked at [^\n]*\n([^\n]*)", output)
    hint = " One known cause is passing a function a pointer into an array of arrays, as in f(&m[i])."
    said = f" ({panic[1].strip()})" if panic else ""
    return CompileError.at(
        path, None, f"wgpu aborts while it compiles {entry_point}{said}.{hint * path.lower().endswith('wgsl')}"
    )


def device_of(value: Any) -> Any:
    wgpu = sys.modules.get("wgpu")
    return value._device if wgpu and isinstance(value, wgpu.GPUObjectBase) else None


def create(native: Any) -> Device:
    return WebGpuDevice(native)


class WebGpuDevice(Device):
    backend = "webgpu"

    def __init__(self, native: Any) -> None:
        from .submit import Submitter

        super().__init__(native, native.adapter.summary)
        self.submitter = Submitter(native)

    def describe(self) -> str:
        return f"{self.name}; wgpu {sys.modules['wgpu'].__version__}"

    def load(self, compiled: Compiled, signature: Signature, identity: Identity) -> Kernel:
        from . import pipeline
        from .program import WebGpuKernel

        pipeline.check_fits(self.native, signature, identity.label)
        pipeline.rehearse(compiled, signature, identity.path)
        made = pipeline.create(
            self.native, pipeline.shader(self.native, compiled, identity.path), compiled, signature, identity.path
        )
        return WebGpuKernel(self, identity, signature, made, len(compiled.data))

    def allocate(self, nbytes: int) -> tuple[Any, None]:
        most = self.native.limits["max-buffer-size"]
        if nbytes > most:
            raise ArgumentError(f"an array of {nbytes:,} bytes is over the max-buffer-size of {self.name}, {most:,}")
        try:
            size = max(4, nbytes + -nbytes % 4)
            return self.native.create_buffer(size=size, usage="STORAGE|COPY_SRC|COPY_DST"), None
        except sys.modules["wgpu"].GPUError as error:
            raise LaunchError(f"{self.name} cannot allocate {nbytes:,} bytes: {error}") from None

    def write(self, memory: Any, array: Any) -> None:
        check_process()
        data, whole = arguments.as_bytes(array), array.nbytes & ~3  # Copies go by fours.
        if whole:
            self.native.queue.write_buffer(memory, 0, data[:whole])
        if whole < array.nbytes:
            self.native.queue.write_buffer(memory, whole, data[whole:].tobytes().ljust(4, b"\0"))

    def read(self, memory: Any, array: Any) -> None:
        check_process()
        arguments.fill(array, self.native.queue.read_buffer(memory))
