"""Host arrays and images, on the device for the length of one launch."""

from __future__ import annotations

from contextlib import ExitStack, contextmanager

from ...launch import values as arguments
from . import driver
from .driver import call
from .program import Hosted

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from . import CudaDevice

_FORMATS = {"float32": "FLOAT", "int32": "SIGNED_INT32", "uint32": "UNSIGNED_INT32"}


@contextmanager
def staged(device: CudaDevice, values: list[Any], stream: int) -> Iterator[list[Any]]:
    """`values`, with a pointer or a handle for each hosted one. Afterwards, what is writable is copied back."""
    if not any(isinstance(value, Hosted) for value in values):
        yield values
        return
    with ExitStack() as release:
        pointers: dict[tuple[int, int], int] = {}  # An array that is given twice is one array on the device too.
        ready = list(values)
        returns: list[tuple[Any, ...]] = []
        for index, value in enumerate(values):
            if not isinstance(value, Hosted):
                continue
            array = value.levels[0]
            if value.parameter.kind in ("texture", "surface"):
                handle, top = _image(value, release)
                returns += [("cuMemcpy2D", _copy(array, top, "dst", "src"))] if value.writable else []
            else:
                address, nbytes = key = arguments.extent(array)
                if nbytes and key not in pointers:
                    pointers[key] = int(call("cuMemAlloc", nbytes))
                    release.callback(driver.api().cuMemFree, pointers[key])
                    call("cuMemcpyHtoDAsync", pointers[key], address, nbytes, stream)
                handle = pointers.get(key, 0)
                returns += [("cuMemcpyDtoH", address, handle, nbytes)] if value.writable and nbytes else []
            ready[index] = handle.to_bytes(8, "little")
        yield ready
        call("cuStreamSynchronize", stream)
        for copy in returns:
            call(*copy)


def _copy(image: Any, level: Any, host: str, device: str) -> Any:
    api = driver.api()
    copy = api.CUDA_MEMCPY2D()
    copy.Height, copy.WidthInBytes = len(image), image.nbytes // len(image)
    setattr(copy, f"{host}MemoryType", api.CUmemorytype.CU_MEMORYTYPE_HOST)
    setattr(copy, f"{host}Host", image.ctypes.data)
    setattr(copy, f"{host}Pitch", copy.WidthInBytes)
    setattr(copy, f"{device}MemoryType", api.CUmemorytype.CU_MEMORYTYPE_ARRAY)
    setattr(copy, f"{device}Array", level)
    return copy


def _image(value: Hosted, release: ExitStack) -> tuple[int, Any]:
    """A surface, or a texture with normalised coordinates, clamped edges and linear filters; and its top level."""
    api, top = driver.api(), value.levels[0]
    shape = api.CUDA_ARRAY3D_DESCRIPTOR()
    shape.Height, shape.Width, shape.NumChannels = (*top.shape, 1)[:3]
    shape.Format = getattr(api.CUarray_format, f"CU_AD_FORMAT_{_FORMATS[top.dtype.name]}")
    shape.Flags = api.CUDA_ARRAY3D_SURFACE_LDST
    chain = call("cuMipmappedArrayCreate", shape, len(value.levels))
    release.callback(api.cuMipmappedArrayDestroy, chain)
    levels = [call("cuMipmappedArrayGetLevel", chain, index) for index in range(len(value.levels))]
    for image, level in zip(value.levels, levels, strict=True):
        call("cuMemcpy2D", _copy(image, level, "src", "dst"))
    call("cuStreamSynchronize", 0)
    resource = api.CUDA_RESOURCE_DESC()
    if value.parameter.kind == "surface":
        resource.resType = api.CUresourcetype.CU_RESOURCE_TYPE_ARRAY
        resource.res.array.hArray = levels[0]
        handle = call("cuSurfObjectCreate", resource)
        release.callback(api.cuSurfObjectDestroy, handle)
        return int(handle), levels[0]
    resource.resType = api.CUresourcetype.CU_RESOURCE_TYPE_MIPMAPPED_ARRAY
    resource.res.mipmap.hMipmappedArray = chain
    sampling, is_float = api.CUDA_TEXTURE_DESC(), top.dtype.kind == "f"
    sampling.addressMode = [api.CUaddress_mode.CU_TR_ADDRESS_MODE_CLAMP] * 3
    sampling.filterMode = sampling.mipmapFilterMode = api.CUfilter_mode(int(is_float))
    sampling.flags = api.CU_TRSF_NORMALIZED_COORDINATES | (0 if is_float else api.CU_TRSF_READ_AS_INTEGER)
    sampling.maxMipmapLevelClamp = float(len(levels) - 1)
    handle = call("cuTexObjectCreate", resource, sampling, None)
    release.callback(api.cuTexObjectDestroy, handle)
    return int(handle), levels[0]
