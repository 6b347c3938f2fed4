"""What a CUDA kernel takes for each kind of parameter."""

from __future__ import annotations

from ...interop import cuda_arrays, cuda_objects, host, resident
from ...interop.view import Mismatch, describe
from ...launch.checked import ArgumentReader
from ...launch.images import host_image
from ...launch.plan import ADDRESS_BYTES
from ...model.signature import Opaque, Scalar, Texture
from . import driver
from .image_checks import check_fits

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ...interop.view import ArrayView
    from ...launch.images import HostImage
    from ...launch.plan import Slot


def device_of(value: Any) -> int | None:
    """The ordinal of the device that another library's array, texture or surface is on."""
    if cuda_objects.image_kind(value):
        return _or_current(cuda_objects.image_device(value))
    place = cuda_arrays.reader_for(value).locate(value)
    if place is None:
        return None
    ordinal, address = place
    return _or_current(driver.device_at(address)) if ordinal is None else ordinal


def _or_current(ordinal: int | None) -> int:
    return driver.current_device() if ordinal is None else ordinal


def address_bytes(address: int) -> bytes:
    return address.to_bytes(ADDRESS_BYTES, "little")


class CudaReader(ArgumentReader):
    def __init__(self, ordinal: int) -> None:
        self._ordinal = ordinal

    def is_array(self, slot: Slot, value: Any) -> bool:
        """A bare binary tells only that a parameter has 8 bytes. Then the argument tells whether it is a pointer."""
        if not isinstance(slot.parameter.type, Opaque):
            return super().is_array(slot, value)
        if slot.size != ADDRESS_BYTES or cuda_objects.image_kind(value):
            return False
        if host.is_array(value):
            return bool(value.ndim)
        return value is None or resident.place_of(value) is not None or device_of(value) is not None

    def array(self, value: Any) -> ArrayView | None:
        if value is None:
            return None
        if host.is_array(value):
            return host.view_of(value)
        if resident.place_of(value):
            view = resident.view_of(value, "cuda")
        else:
            view = cuda_arrays.reader_for(value).view_of(value)
        if view is None:
            raise Mismatch("a CUDA array or a NumPy array", describe(value))
        if view.device is None:
            view.device = driver.device_at(view.address or 0)
        return view

    def image(self, slot: Slot, value: Any) -> bytes | HostImage:
        if image := host_image(slot, value):
            check_fits(image)
            return image
        texture = slot.parameter.type
        kind = "surface" if isinstance(texture, Texture) and texture.is_surface else "texture"
        if cuda_objects.image_kind(value) == kind:
            return self._image_handle(value)
        if type(value) is int and 0 < value < 1 << 64:
            return address_bytes(value)
        raise Mismatch(f"a {kind} object of cuda.core or CuPy, or a NumPy image", describe(value))

    def _image_handle(self, image: Any) -> bytes:
        handle = cuda_objects.image_handle(image)
        if not handle or device_of(image) != self._ordinal:
            need = f"an open {cuda_objects.image_kind(image)} on cuda:{self._ordinal}"
            raise Mismatch(need, "a closed one, or one on another device")
        return address_bytes(handle)

    def value(self, slot: Slot, value: Any) -> bytes:
        # To the compiler, a texture under another name is just a 64-bit integer.
        could_be_a_handle = slot.size == ADDRESS_BYTES and isinstance(slot.parameter.type, (Scalar, Opaque))
        if could_be_a_handle and cuda_objects.image_kind(value):
            return self._image_handle(value)
        packed: bytes = super().value(slot, cuda_objects.descriptor_bytes(value) or value)
        return packed

    def stream(self, value: Any) -> int:
        return cuda_objects.stream_handle(value)
