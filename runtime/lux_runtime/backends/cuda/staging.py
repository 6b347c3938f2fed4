"""Host arrays and images, on the device for the length of one launch."""

from __future__ import annotations

from contextlib import ExitStack
from functools import partial

from ...interop import host
from ...interop.view import ArrayView
from ...launch.images import HostImage
from ...model.signature import Opaque, is_writable
from . import driver
from .arguments import address_bytes
from .driver import call

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from ...launch.checked import Placed

_ARRAY_FORMATS = {"float32": "FLOAT", "int32": "SIGNED_INT32", "uint32": "UNSIGNED_INT32"}


class Staging(ExitStack):
    """Leaving it frees all that it made on the device. The context must be current."""

    def __init__(self, stream: int) -> None:
        super().__init__()
        self._stream = stream
        self._addresses: dict[tuple[int, int], int] = {}  # An array that is given twice is one on the device too.
        self._copies_back: list[Callable[[], object]] = []
        self._has_uploads = False

    def upload(self, placed: list[Placed]) -> list[Placed]:
        """The values, with the bytes of an address or a handle in place of each that is on the host."""
        uploaded = []
        for offset, slot, value in placed:
            if isinstance(value, HostImage):
                value = address_bytes(self._upload_image(value))
            elif isinstance(value, ArrayView) and value.is_numpy:
                # A bare binary does not say what it writes.
                may_be_written = is_writable(slot.parameter.type) or isinstance(slot.parameter.type, Opaque)
                value = address_bytes(self._upload_array(value.memory, may_be_written and value.writable))
            uploaded.append((offset, slot, value))
        return uploaded

    def copy_back(self) -> None:
        if self._has_uploads:
            call("cuStreamSynchronize", self._stream)
        for copy in self._copies_back:
            copy()

    def _upload_array(self, array: Any, is_output: bool) -> int:
        self._has_uploads = True
        extent = host_address, nbytes = host.extent(array)
        if not nbytes:
            return 0
        if extent not in self._addresses:
            self._addresses[extent] = int(call("cuMemAlloc", nbytes))
            self.callback(driver.api().cuMemFree, self._addresses[extent])
            call("cuMemcpyHtoDAsync", self._addresses[extent], host_address, nbytes, self._stream)
        if is_output:
            self._copies_back.append(partial(_download, array, self._addresses[extent]))
        first_element = array.ctypes.data - host_address  # Others lie before it, where a stride is negative.
        return self._addresses[extent] + int(first_element)

    def _upload_image(self, image: HostImage) -> int:
        self._has_uploads = True
        api = driver.api()
        chain = call("cuMipmappedArrayCreate", _descriptor(image), len(image.levels))
        self.callback(api.cuMipmappedArrayDestroy, chain)
        levels = [call("cuMipmappedArrayGetLevel", chain, index) for index in range(len(image.levels))]
        for array, level in zip(image.levels, levels, strict=True):
            call("cuMemcpy2D", _copy(array, level, host_side="src", device_side="dst"))
        call("cuStreamSynchronize", 0)
        if image.writable:
            self._copies_back.append(
                partial(call, "cuMemcpy2D", _copy(image.top, levels[0], host_side="dst", device_side="src"))
            )
        resource = api.CUDA_RESOURCE_DESC()
        if image.is_surface:
            resource.resType = api.CUresourcetype.CU_RESOURCE_TYPE_ARRAY
            resource.res.array.hArray = levels[0]
            handle = call("cuSurfObjectCreate", resource)
            self.callback(api.cuSurfObjectDestroy, handle)
        else:
            resource.resType = api.CUresourcetype.CU_RESOURCE_TYPE_MIPMAPPED_ARRAY
            resource.res.mipmap.hMipmappedArray = chain
            handle = call("cuTexObjectCreate", resource, _sampling(image), None)
            self.callback(api.cuTexObjectDestroy, handle)
        return int(handle)


def _download(array: Any, address: int) -> None:
    host_address, nbytes = host.extent(array)
    if array.flags.forc:
        call("cuMemcpyDtoH", host_address, address, nbytes)
        return
    import numpy

    with_gaps = numpy.empty(nbytes, numpy.uint8)
    call("cuMemcpyDtoH", with_gaps.ctypes.data, address, nbytes)
    host.fill_strided(array, with_gaps)


def _descriptor(image: HostImage) -> Any:
    api = driver.api()
    descriptor = api.CUDA_ARRAY3D_DESCRIPTOR()
    descriptor.Height = image.height
    descriptor.Width = image.width
    descriptor.NumChannels = image.channels
    descriptor.Format = getattr(api.CUarray_format, f"CU_AD_FORMAT_{_ARRAY_FORMATS[image.dtype]}")
    descriptor.Flags = api.CUDA_ARRAY3D_SURFACE_LDST
    return descriptor


def _copy(array: Any, level: Any, host_side: str, device_side: str) -> Any:
    """A CUDA_MEMCPY2D between a host array and a level on the device. Each side is "src" or "dst"."""
    api = driver.api()
    copy = api.CUDA_MEMCPY2D()
    copy.Height = len(array)
    copy.WidthInBytes = array.nbytes // len(array)
    setattr(copy, f"{host_side}MemoryType", api.CUmemorytype.CU_MEMORYTYPE_HOST)
    setattr(copy, f"{host_side}Host", array.ctypes.data)
    setattr(copy, f"{host_side}Pitch", copy.WidthInBytes)
    setattr(copy, f"{device_side}MemoryType", api.CUmemorytype.CU_MEMORYTYPE_ARRAY)
    setattr(copy, f"{device_side}Array", level)
    return copy


def _sampling(image: HostImage) -> Any:
    """Normalised coordinates and clamped edges. Floats are filtered linearly, and integers cannot be."""
    api = driver.api()
    sampling = api.CUDA_TEXTURE_DESC()
    sampling.addressMode = [api.CUaddress_mode.CU_TR_ADDRESS_MODE_CLAMP] * 3
    sampling.maxMipmapLevelClamp = float(len(image.levels) - 1)
    if image.dtype == "float32":
        sampling.filterMode = sampling.mipmapFilterMode = api.CUfilter_mode.CU_TR_FILTER_MODE_LINEAR
        sampling.flags = api.CU_TRSF_NORMALIZED_COORDINATES
    else:
        sampling.filterMode = sampling.mipmapFilterMode = api.CUfilter_mode.CU_TR_FILTER_MODE_POINT
        sampling.flags = api.CU_TRSF_NORMALIZED_COORDINATES | api.CU_TRSF_READ_AS_INTEGER
    return sampling
