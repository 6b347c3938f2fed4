"""What a WebGPU kernel takes for each kind of parameter, and WebGPU's own rules for a launch."""

from collections.abc import Iterator
from typing import Any

import wgpu

from ...interop import host, resident
from ...interop.view import WORD_BYTES, ArrayView, Mismatch, describe
from ...launch.allocator import Allocator
from ...launch.checked import ArgumentReader
from ...launch.checks import Check
from ...launch.plan import LaunchPlan, Slot, make_plan, without_cuda_options
from ...model.description import KernelInfo
from ...model.signature import Field, Signature, Texture, is_writable
from . import internals
from .commands import Range, resource_for

SAME_DEVICE = "to be on the same wgpu device as the launch"
_GRID_BYTES = 12
_GRID_USAGE = wgpu.BufferUsage.INDIRECT | wgpu.BufferUsage.STORAGE

_MAX_THREADS_ALONG_X = 2**32 - 1
_NO_PADDING = "one or more times 4 bytes: a buffer is padded to that, which would mislead arrayLength"
_FOR_KERNELS_THAT_MEASURE = (
    Check("nbytes", "is at least", WORD_BYTES, _NO_PADDING, "{value} bytes", unless_empty=True),
    Check("nbytes", "is a multiple of", WORD_BYTES, _NO_PADDING, "{value} bytes", unless_empty=True),
)
_HAS_ITS_LAST_WORD = Check(
    "shares_last_word",
    "is false",
    None,
    "a slice that ends at a multiple of 4 bytes or with its array, since WebGPU writes whole words",
    "one of {subject.nbytes} bytes",
)


class WebGpuReader(ArgumentReader):
    resource_for = staticmethod(resource_for)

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
        """Return a HostImage, or wgpu's own object."""
        from ...launch.images import host_image
        from .images import check_image

        texture = slot.parameter.type
        if not isinstance(texture, Texture):
            return self._resource(value, wgpu.GPUSampler)
        image = host_image(slot, value)
        if image is None:
            return self._resource(value, wgpu.GPUTextureView, wgpu.GPUTexture)
        check_image(image, self._device)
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
        if not view.is_contiguous:
            raise Mismatch("a C-contiguous array", "a strided view")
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


def plan_for(device: Allocator, signature: Signature, info: KernelInfo, is_wgsl: bool) -> LaunchPlan:
    limits = device.native.limits
    max_bytes, alignment = limits["max-storage-buffer-binding-size"], limits["min-storage-buffer-offset-alignment"]
    fits = f"at most the device's max-storage-buffer-binding-size, {max_bytes:,} bytes"
    is_aligned = (
        f"a slice that starts at a multiple of {alignment} bytes, the device's min-storage-buffer-offset-alignment "
        "(256 suits every device), or a .copy() of it"
    )
    for_all = (
        Check("device", "equals", device.native, SAME_DEVICE, "one on another"),
        Check("nbytes", "is at most", max_bytes, fits, "{value:,}", limit_of="webgpu"),
        Check("first_byte", "is a multiple of", alignment, is_aligned, "one that starts at byte {value}"),
        *(_FOR_KERNELS_THAT_MEASURE if signature.measures_arrays else ()),
    )

    def array_checks(parameter: Field) -> tuple[Check, ...]:
        return (*for_all, _HAS_ITS_LAST_WORD) if is_writable(parameter.type) else for_all

    grid_checks = _grid_checks(limits["max-compute-workgroups-per-dimension"], signature, is_wgsl)
    return make_plan(
        f"{info.label} on {device.backend}",
        signature,
        order=info.order,
        array_checks=array_checks,
        geometry_checks=(*without_cuda_options(device.backend), *grid_checks),
    )


def _grid_checks(max_groups: int, signature: Signature, is_wgsl: bool) -> Iterator[Check]:
    """Yield the limits of a grid. Along x, WGSL has a higher one, since it is dispatched in parts."""
    need = f"the grid must be within the device's max-compute-workgroups-per-dimension of {max_groups}"
    for axis in "yz" if is_wgsl else "xyz":
        yield Check(f"grid_{axis}", "is at most", max_groups, f"{need} along {axis}", "{subject.grid}")
    if is_wgsl:
        longest = _MAX_THREADS_ALONG_X // signature.fixed_block[0]
        need = f"a u32 must count the threads along x, so the grid can have {longest:,} there"
        yield Check("grid_x", "is at most", longest, need, "{subject.grid}")
