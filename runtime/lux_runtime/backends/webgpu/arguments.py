"""What a WebGPU kernel takes for each kind of parameter."""

from __future__ import annotations

import wgpu

from ...interop import host, resident
from ...interop.view import ArrayView, Mismatch, describe
from ...launch.checked import ArgumentReader
from ...launch.images import host_image
from ...model.signature import Texture
from . import internals
from .commands import Range
from .images import check_fits

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ...launch.plan import Slot

SAME_DEVICE = "to be on the same wgpu device as the launch"
_GRID_BYTES = 12
_GRID_USAGE = wgpu.BufferUsage.INDIRECT | wgpu.BufferUsage.STORAGE


class WebGpuReader(ArgumentReader):
    def __init__(self, native_device: Any) -> None:
        self._device = native_device

    def array(self, value: Any) -> ArrayView:
        if host.is_array(value):
            return host.view_of(value)
        view = _view_of_buffer(value) if isinstance(value, wgpu.GPUBuffer) else resident.view_of(value, "webgpu")
        if view is None:
            raise Mismatch("a NumPy array, a wgpu buffer or an array from lux.to_device on webgpu", describe(value))
        return view

    def image(self, slot: Slot, value: Any) -> Any:
        """A HostImage, or wgpu's own object."""
        texture = slot.parameter.type
        if not isinstance(texture, Texture):
            return self._resource(value, wgpu.GPUSampler)
        image = host_image(slot, value)
        if image is None:
            return self._resource(value, wgpu.GPUTextureView, wgpu.GPUTexture)
        check_fits(image, self._device)
        return image

    def grid_array(self, value: Any) -> Range:
        if isinstance(value, wgpu.GPUBuffer):
            if value.usage & _GRID_USAGE != _GRID_USAGE or value.size < _GRID_BYTES:
                need = "a buffer with INDIRECT and STORAGE usage, that begins with three u32"
                raise Mismatch(need, f"another, of {value.size} bytes")
            return Range(self._resource(value, wgpu.GPUBuffer), 0, _GRID_BYTES)
        view = resident.view_of(value, "webgpu")
        if view is None or view.device is not self._device:
            raise Mismatch(SAME_DEVICE, "an array that is elsewhere")
        if (view.dtype, view.nbytes) != ("uint32", _GRID_BYTES):
            raise Mismatch("three values of uint32", f"{view.size} of {view.dtype}")
        return Range(view.memory, view.offset, _GRID_BYTES)

    def _resource(self, value: Any, *classes: type) -> Any:
        if not isinstance(value, classes):
            raise Mismatch(f"a wgpu.{classes[0].__name__}", describe(value))
        if internals.device_of_resource(value) is not self._device:
            raise Mismatch(SAME_DEVICE, "one on another")
        return value


def _view_of_buffer(buffer: Any) -> ArrayView:
    if not buffer.usage & wgpu.BufferUsage.STORAGE or not buffer.size or buffer.size % 4:
        raise Mismatch("a buffer with STORAGE usage, of one or more times 4 bytes", f"another, of {buffer.size}")
    device = internals.device_of_resource(buffer)
    return ArrayView(address=None, device=device, dtype=None, itemsize=1, shape=(buffer.size,), memory=buffer)
