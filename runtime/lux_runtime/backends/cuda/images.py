"""NumPy images on the device. Each becomes a CUDA array, with a texture or a surface object on it."""

from contextlib import ExitStack
from typing import Any

from ...launch.images import HostImage
from ...model.errors import LaunchError
from . import driver
from .driver import call

_ARRAY_FORMATS = {
    "uint8": "UNSIGNED_INT8",
    "int8": "SIGNED_INT8",
    "uint16": "UNSIGNED_INT16",
    "int16": "SIGNED_INT16",
    "uint32": "UNSIGNED_INT32",
    "int32": "SIGNED_INT32",
    "float16": "HALF",
    "float32": "FLOAT",
}
_FILTERS = {"nearest": "POINT", "linear": "LINEAR"}
_ADDRESS_MODES = {"clamp-to-edge": "CLAMP", "clamp-to-border": "BORDER", "repeat": "WRAP", "mirror-repeat": "MIRROR"}


def upload(image: HostImage, cleanup: ExitStack) -> tuple[int, Any]:
    """Upload an image. Return the handle for the kernel, and the array of the top level. `cleanup` frees both."""
    api = driver.api()
    try:
        chain = call("cuMipmappedArrayCreate", _descriptor(image), len(image.levels))
    except LaunchError as error:
        raise LaunchError(f"the device cannot hold {image}: {error}") from None
    cleanup.callback(api.cuMipmappedArrayDestroy, chain)
    arrays = [call("cuMipmappedArrayGetLevel", chain, index) for index in range(len(image.levels))]
    for level, array in zip(image.levels, arrays, strict=True):
        call("cuMemcpy3D", _copy(image, level, array, host_side="src", device_side="dst"))
    call("cuStreamSynchronize", 0)  # The copies may still be under way, and the launch may go to another stream.

    resource = api.CUDA_RESOURCE_DESC()
    counts_texels = image.sampling is not None and not image.sampling.normalized  # A chain of levels cannot.
    if image.is_surface or counts_texels:
        resource.resType = api.CUresourcetype.CU_RESOURCE_TYPE_ARRAY
        resource.res.array.hArray = arrays[0]
    else:
        resource.resType = api.CUresourcetype.CU_RESOURCE_TYPE_MIPMAPPED_ARRAY
        resource.res.mipmap.hMipmappedArray = chain
    if image.is_surface:
        handle = call("cuSurfObjectCreate", resource)
        cleanup.callback(api.cuSurfObjectDestroy, handle)
    else:
        handle = call("cuTexObjectCreate", resource, _sampling(image), None)
        cleanup.callback(api.cuTexObjectDestroy, handle)
    return int(handle), arrays[0]


def download(image: HostImage, top_level: Any) -> None:
    call("cuMemcpy3D", _copy(image, image.top, top_level, host_side="dst", device_side="src"))


def _descriptor(image: HostImage) -> Any:
    """Describe an image's array. The driver tells its dimension by which of its extents are zero."""
    api = driver.api()
    descriptor = api.CUDA_ARRAY3D_DESCRIPTOR()
    descriptor.Width = image.width
    descriptor.Height = 0 if image.dimension == "1d" else image.height
    descriptor.Depth = 0 if image.dimension in ("1d", "2d") else image.depth
    descriptor.NumChannels = image.channels
    descriptor.Format = getattr(api.CUarray_format, f"CU_AD_FORMAT_{_ARRAY_FORMATS[image.dtype]}")
    flags = 0
    if image.is_surface:
        flags |= api.CUDA_ARRAY3D_SURFACE_LDST
    if image.dimension == "2d_array":
        flags |= api.CUDA_ARRAY3D_LAYERED
    if image.dimension == "2d" and image.texture.is_gathered:
        flags |= api.CUDA_ARRAY3D_TEXTURE_GATHER
    descriptor.Flags = flags
    return descriptor


def _copy(image: HostImage, level: Any, array: Any, host_side: str, device_side: str) -> Any:
    """Describe a copy between a level on the host and its array on the device. Each side is "src" or "dst"."""
    api = driver.api()
    width, height, depth = image.size_of(level)
    copy = api.CUDA_MEMCPY3D()
    copy.WidthInBytes = width * image.texel_bytes
    copy.Height = height
    copy.Depth = depth
    setattr(copy, f"{host_side}MemoryType", api.CUmemorytype.CU_MEMORYTYPE_HOST)
    setattr(copy, f"{host_side}Host", level.ctypes.data)
    setattr(copy, f"{host_side}Pitch", copy.WidthInBytes)
    setattr(copy, f"{host_side}Height", height)
    setattr(copy, f"{device_side}MemoryType", api.CUmemorytype.CU_MEMORYTYPE_ARRAY)
    setattr(copy, f"{device_side}Array", array)
    return copy


def _sampling(image: HostImage) -> Any:
    api = driver.api()
    sampling = api.CUDA_TEXTURE_DESC()
    sampling.maxMipmapLevelClamp = float(len(image.levels) - 1)
    if image.sampling is None or image.texture.is_unused:  # Any settings will do that every format takes.
        sampling.flags = api.CU_TRSF_NORMALIZED_COORDINATES | api.CU_TRSF_READ_AS_INTEGER
        return sampling
    address_mode = getattr(api.CUaddress_mode, f"CU_TR_ADDRESS_MODE_{_ADDRESS_MODES[image.sampling.address_mode]}")
    sampling.addressMode = [address_mode] * 3
    filter_mode = getattr(api.CUfilter_mode, f"CU_TR_FILTER_MODE_{_FILTERS[image.sampling.filter]}")
    sampling.filterMode = sampling.mipmapFilterMode = filter_mode
    flags = 0
    if image.sampling.normalized:
        flags |= api.CU_TRSF_NORMALIZED_COORDINATES
    if image.texture.sample_type in ("i32", "u32"):
        flags |= api.CU_TRSF_READ_AS_INTEGER
    sampling.flags = flags
    return sampling
