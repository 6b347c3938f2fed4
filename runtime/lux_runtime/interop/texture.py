"""`lux.texture`: a NumPy image, with the way in which a CUDA kernel expects to sample it."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple, get_args

from ..model.errors import ArgumentError

Filter = Literal["nearest", "linear"]
AddressMode = Literal["clamp-to-edge", "clamp-to-border", "repeat", "mirror-repeat"]


class SampledImage(NamedTuple):
    """It is a tuple, so all that looks for the arrays within an argument finds its image."""

    image: Any
    normalized: bool
    filter: Filter
    address_mode: AddressMode

    def __lux_texture__(self) -> None:
        """Each bundled runtime has this class. They know each other's by this, and read its fields."""


def texture(
    image: Any, *, normalized: bool, filter: Filter, address_mode: AddressMode = "clamp-to-edge"
) -> SampledImage:
    """Pass a NumPy image, or a list of its mip levels, for a texture that the kernel samples in this way.

    With `normalized`, coordinates run from 0 to 1. Without it they count texels. `filter` holds within and between
    levels. `address_mode` says what lies outside the image: "clamp-to-border" gives zeros.

    These are the settings of CUDA's texture object. A shader or a reference does its own sampling, and gets the image.
    """
    if not isinstance(normalized, bool):
        raise ArgumentError(f"texture: normalized needs True or False; got {normalized!r}")
    _check_choice("filter", filter, get_args(Filter))
    _check_choice("address_mode", address_mode, get_args(AddressMode))
    if not normalized and address_mode in ("repeat", "mirror-repeat"):
        raise ArgumentError(f"texture: address_mode={address_mode!r} needs normalized=True, or CUDA would clamp")
    if not normalized and isinstance(image, (list, tuple)) and len(image) > 1:
        raise ArgumentError("texture: mip levels need normalized=True")
    return SampledImage(image, normalized, filter, address_mode)


def _check_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ArgumentError(f"texture: {name} needs one of {', '.join(map(repr, choices))}; got {value!r}")
