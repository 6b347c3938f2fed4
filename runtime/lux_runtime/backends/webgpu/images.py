"""The texture format of a NumPy image, and whether the shader and the device take it."""

from __future__ import annotations

import re

from ...interop.view import Mismatch
from ...launch.images import dimension_of
from .pipeline import texel_type

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ...launch.images import HostImage

_CHANNELS = {1: "r", 2: "rg", 4: "rgba"}
# How a format's name ends, by the kind of the dtype: where a read gives floats, and where it gives integers.
_AS_FLOATS = {"u": "unorm", "i": "snorm", "f": "float"}
_AS_INTEGERS = {"u": "uint", "i": "sint"}
_DTYPE_STEMS = {"unorm": "uint", "snorm": "int", "uint": "uint", "sint": "int", "float": "float"}
_PLAIN_FORMAT = re.compile(r"(?P<channels>r|rg|rgba|bgra)(?P<bits>8|16|32)(?P<kind>[us]norm|[us]int|float)")
_16_BIT_NORM_FEATURE = "texture-format16bit-norm"


def texture_format(image: HostImage) -> str:
    """For an image that has passed `check_fits`."""
    declared = texel_type(image.texture)
    if image.is_surface:
        return declared
    endings = _AS_FLOATS if declared == "f32" else _AS_INTEGERS
    return f"{_CHANNELS[image.channels]}{8 * image.top.itemsize}{endings[image.top.dtype.kind]}"


def check_fits(image: HostImage, device: Any) -> None:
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
    format_ = texture_format(image)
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
            raise Mismatch(f"an image within the device's {name} of {device.limits[name]}", f"shape {image.top.shape}")
