"""NumPy images as textures, and the formats that they take there."""

import re
from typing import Any

from ...interop import host
from ...interop.view import Mismatch
from ...launch.images import HostImage, dimension_of
from .pipeline import texel_type

_CHANNELS = {1: "r", 2: "rg", 4: "rgba"}
# How a format's name ends, by the kind of the dtype: where a read gives floats, and where it gives integers.
_AS_FLOATS = {"u": "unorm", "i": "snorm", "f": "float"}
_AS_INTEGERS = {"u": "uint", "i": "sint"}
_DTYPE_STEMS = {"unorm": "uint", "snorm": "int", "uint": "uint", "sint": "int", "float": "float"}
_PLAIN_FORMAT = re.compile(r"(?P<channels>r|rg|rgba|bgra)(?P<bits>8|16|32)(?P<kind>[us]norm|[us]int|float)")
_16_BIT_NORM_FEATURE = "texture-format16bit-norm"


def key_of(image: HostImage) -> object:
    """Return what is equal for the images that one texture can serve."""
    levels = tuple((host.extent(level), level.shape) for level in image.levels)
    return levels, image.is_surface, image.dimension, _texture_format(image)


def upload(device: Any, image: HostImage) -> Any:
    """Return the view of a new texture."""
    binding = "STORAGE_BINDING" if image.is_surface else "TEXTURE_BINDING"
    texture = device.create_texture(
        size=image.size_of(image.top),
        dimension=image.dimension.removesuffix("_array"),
        format=_texture_format(image),
        usage=f"{binding}|COPY_SRC|COPY_DST",
        mip_level_count=len(image.levels),
    )
    for index, level in enumerate(image.levels):
        destination = {"texture": texture, "mip_level": index}
        device.queue.write_texture(destination, host.as_bytes(level), _layout(image, level), image.size_of(level))
    return texture.create_view(dimension=image.dimension.replace("_", "-"))


def download(device: Any, texture: Any, image: HostImage) -> None:
    """Copy a texture back. wgpu pads the rows to 256 bytes for the copy, and takes the padding out again."""
    top = image.top
    host.fill(top, device.queue.read_texture({"texture": texture}, _layout(image, top), image.size_of(top)))


def _layout(image: HostImage, level: Any) -> dict[str, int]:
    width, height, _ = image.size_of(level)
    return {"bytes_per_row": width * image.texel_bytes, "rows_per_image": height}


def _texture_format(image: HostImage) -> str:
    """Return the format for an image that has passed `check_image`."""
    declared = texel_type(image.texture)
    if image.is_surface:
        return declared
    endings = _AS_FLOATS if declared == "f32" else _AS_INTEGERS
    return f"{_CHANNELS[image.channels]}{8 * image.top.itemsize}{endings[image.top.dtype.kind]}"


def check_image(image: HostImage, device: Any) -> None:
    if image.dimension != dimension_of(image.texture):
        raise Mismatch("a wgpu texture, since no NumPy image has that type", str(image))
    if image.is_surface:
        _check_storage_format(image)
    if image.dimension == "1d" and len(image.levels) > 1:
        raise Mismatch("one level, since a 1-D texture has no more on WebGPU", f"{len(image.levels)}")
    _check_features(image, device)
    _check_limits(image, device)


def _check_storage_format(image: HostImage) -> None:
    declared = texel_type(image.texture)
    parts = _PLAIN_FORMAT.fullmatch(declared)
    if not parts:
        raise Mismatch(f"a wgpu texture, since no NumPy dtype holds the channels of {declared}", str(image))
    dtype = _DTYPE_STEMS[parts["kind"]] + parts["bits"]
    channels = len(parts["channels"])
    if (image.dtype, image.channels) != (dtype, channels):
        raise Mismatch(f"a {channels}-channel image of {dtype}, for {declared}", str(image))


def _check_features(image: HostImage, device: Any) -> None:
    format_ = _texture_format(image)
    if format_.endswith(("16unorm", "16snorm")) and _16_BIT_NORM_FEATURE not in device.features:
        need = f'a device with the feature "{_16_BIT_NORM_FEATURE}" for {format_}, or an image of floats'
        raise Mismatch(need, f"{image.dtype}, on a device without it")


def _check_limits(image: HostImage, device: Any) -> None:
    if image.dimension == "2d_array":
        needs = {"max-texture-dimension-2d": max(image.width, image.height), "max-texture-array-layers": image.depth}
    else:
        needs = {f"max-texture-dimension-{image.dimension}": max(image.size_of(image.top))}
    for name, need in needs.items():
        if need > device.limits[name]:
            fits = f"an image within the device's {name} of {device.limits[name]}"
            raise Mismatch(fits, f"shape {image.top.shape}", limit_of="webgpu")
