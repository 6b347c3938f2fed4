"""NumPy arrays as textures and surfaces: `lux.texture`, and the rules that every backend has. Each adds its formats."""

from typing import Any, Literal, NamedTuple, get_args

from ..interop import host
from ..interop.view import Mismatch, describe
from ..model import dtypes
from ..model.errors import ArgumentError
from ..model.signature import Texture, triple
from .checked import check_view
from .plan import Slot

Filter = Literal["nearest", "linear"]
AddressMode = Literal["clamp-to-edge", "clamp-to-border", "repeat", "mirror-repeat"]


# The dimensions that an array can have, each with its axes before the channels. The likeliest comes first.
AXES = {
    "2d": ("rows", "columns"),
    "3d": ("depth", "rows", "columns"),
    "2d_array": ("layers", "rows", "columns"),
    "1d": ("columns",),
}
# The dtypes that a texture can have, by what a read gives. As floats, 8- and 16-bit integers are normalised.
_READABLE_AS = {
    "f32": ("floats", ("uint8", "int8", "uint16", "int16", "float16", "float32")),
    "i32": ("signed integers", ("int8", "int16", "int32")),
    "u32": ("unsigned integers", ("uint8", "uint16", "uint32")),
}
_DTYPES = ("uint8", "int8", "uint16", "int16", "float16", "float32", "int32", "uint32")
_CHANNEL_AXES = ((), (1,), (2,), (4,))
_ACCESSES = {"linear": "tex1Dfetch", "1d_array": "1-D layers", "cube": "a cube map", "cube_array": "cube map layers"}
_HOW_TO_SAY = (
    "to say how the kernel samples it, since its code does not show that. If its coordinates count texels, pass "
    'lux.texture(image, normalized=False, filter="nearest"); if they run from 0 to 1, normalized=True; and to '
    'interpolate, filter="linear"'
)


class SampledImage(NamedTuple):
    """What `lux.texture` returns. It is a tuple, so that all that looks for arrays in an argument finds its image."""

    image: Any
    normalized: bool
    filter: Filter
    address_mode: AddressMode

    def __lux_texture__(self) -> None:
        """Mark the class. Each bundled runtime has its own, knows the others' by this, and reads their fields."""


def texture(
    image: Any, *, normalized: bool, filter: Filter, address_mode: AddressMode = "clamp-to-edge"
) -> SampledImage:
    """Say how a CUDA kernel samples a NumPy image. A shader or a reference gets just the image, and samples it itself.

    Args:
        image: A NumPy image, or a list of its mip levels.
        normalized: Whether coordinates run from 0 to 1. Otherwise they count texels. Mip levels need True.
        filter: "nearest" or "linear", within and between levels. A read of integers needs "nearest".
        address_mode: What lies outside the image: "clamp-to-edge", or "clamp-to-border" for zeros.
            With `normalized`, also "repeat" or "mirror-repeat".

    Returns:
        An argument for a texture parameter.

    Example:
        resize(lux.texture(image, normalized=True, filter="linear"), out, threads=(width, height))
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


class HostImage:
    """An image to be copied to the device for a launch. Each level has the axes of `dimension`, then any channels."""

    is_numpy = True  # As for an ArrayView of a NumPy array.

    def __init__(self, levels: list[Any], texture: Texture, dimension: str, sampling: SampledImage | None) -> None:
        self.levels = levels
        self.sampling = sampling  # None unless it came in a `lux.texture`.
        self.top = levels[0]
        self.texture = texture
        self.dimension = dimension
        self.dtype: str = self.top.dtype.name
        self.width, self.height, self.depth = self.size_of(self.top)
        self.channels: int = (*self.top.shape, 1)[len(AXES[dimension])]
        self.texel_bytes: int = self.channels * self.top.itemsize
        self.is_surface = texture.is_surface
        self.writable = texture.writable

    def __str__(self) -> str:
        return f"an image of {self.dtype} with shape {self.top.shape}"

    def size_of(self, level: Any) -> tuple[int, int, int]:
        """Return a level's width, its height, and its depth or layers. Those that it lacks are 1."""
        lengths = level.shape[: len(AXES[self.dimension])]
        return triple(lengths[::-1])


def host_image(slot: Slot, value: Any) -> HostImage | None:
    """Check a NumPy image, its mip levels or a `lux.texture`. Return None for any other value."""
    texture = slot.parameter.type
    if not isinstance(texture, Texture):
        return None
    sampling = None
    if is_sampled(value):
        if texture.is_surface:
            raise Mismatch("the image itself, since a surface is not sampled", "a lux.texture")
        sampling, value = value, value.image
    has_levels = isinstance(value, (list, tuple)) and not texture.is_surface
    levels = list(value) if has_levels else [value]
    if not levels or not all(map(host.is_array, levels)):
        return None
    for index, level in enumerate(levels):
        view = host.view_of(level)
        check_view(slot.checks, view)
        if view.dtype not in _DTYPES:
            raise Mismatch(f"an image of {_one_of(_DTYPES)}", f"{view.dtype}")
        if level.dtype != levels[0].dtype:
            raise Mismatch(f"{levels[0].dtype} at level {index}, as at level 0", f"{view.dtype}")
    image = HostImage(levels, texture, _fitting_dimension(levels, texture), sampling)
    if not texture.is_surface:
        _check_readable(image)
    return image


def is_sampled(value: object) -> bool:
    """Tell whether a value is a `lux.texture`."""
    return hasattr(type(value), "__lux_texture__")


def dimension_of(texture: Texture) -> str:
    """Return the dimension, or "" if it is not known. A shader's is in its name: "3d" in `texture_storage_3d<...>`."""
    name, _, _ = texture.spelling.partition("<")
    if name.startswith("texture_"):
        return name.removeprefix("texture_").removeprefix("storage_")
    return texture.dimension


def _check_readable(image: HostImage) -> None:
    """Check the dtype against what a read gives. A shader's texture has that in its name: `texture_2d<f32>`."""
    texture = image.texture
    sample_type = texture.sample_type or texture.spelling.partition("<")[2].removesuffix(">")
    if sample_type not in _READABLE_AS:
        return
    words, readable = _READABLE_AS[sample_type]
    if image.dtype not in readable:
        raise Mismatch(f"an image of {_one_of(readable)}, since the kernel reads {words}", image.dtype)
    for dtype in texture.access_dtypes:
        if dtypes.SIZES[dtype] < image.top.itemsize:
            raise Mismatch(f"an image of {dtype}, since the kernel reads no more bits than that", image.dtype)


def _fitting_dimension(levels: list[Any], texture: Texture) -> str:
    """Find the dimension that the levels fit. If the texture's is not in AXES, any will do for a reference."""
    known = dimension_of(texture)
    mismatches = []
    for dimension in [known] if known in AXES else AXES:
        try:
            _check_shapes(levels, AXES[dimension])
        except Mismatch as mismatch:
            mismatches.append(mismatch)
        else:
            return dimension
    raise mismatches[0]


def _check_shapes(levels: list[Any], axes: tuple[str, ...]) -> None:
    top = levels[0]
    lengths, channel_axis = top.shape[: len(axes)], top.shape[len(axes) :]
    if len(lengths) < len(axes) or channel_axis not in _CHANNEL_AXES:
        raise Mismatch(f"an image of shape ({', '.join(axes)}), with 1, 2 or 4 channels", f"shape {top.shape}")
    if not top.size:
        raise Mismatch("an image of at least one texel", f"shape {top.shape}")
    layer_axis = lengths[:1] if axes[0] == "layers" else ()  # Every level has all the layers.
    halved = lengths[len(layer_axis) :]
    max_levels = max(halved).bit_length()
    if len(levels) > max_levels:
        raise Mismatch(f"at most {max_levels} levels", f"{len(levels)}")
    for index, level in enumerate(levels):
        shape = (*layer_axis, *(max(1, length >> index) for length in halved), *channel_axis)
        if level.shape != shape:
            raise Mismatch(f"shape {shape} at level {index}", f"{level.shape}")


def _one_of(words: tuple[str, ...]) -> str:
    return f"{', '.join(words[:-1])} or {words[-1]}"


# CUDA's rules, on a GPU and on the CPU


def cuda_image(slot: Slot, value: Any, need: str) -> HostImage:
    """Check an image against what the kernel's code does with it, which no driver does. `need` is for other values."""
    image = host_image(slot, value)
    if image is None:
        raise Mismatch(need, describe(value))
    if image.texture.is_unused:
        return image
    _check_use(image)
    if image.is_surface:
        _check_access_size(image)
        _check_access_type(image)
    else:
        _check_sampling(image)
    return image


def _check_use(image: HostImage) -> None:
    texture = image.texture
    own_object = f"a {'surface' if image.is_surface else 'texture'} object of cuda.core or CuPy"
    if not texture.dimension:
        raise Mismatch(f"{own_object}, since the kernel's code does not show which dimension it has", str(image))
    if texture.dimension != image.dimension:
        access = _ACCESSES.get(texture.dimension, texture.dimension)
        raise Mismatch(f"{own_object}, since the kernel uses {access}", str(image))
    if not image.is_surface and not texture.sample_type:
        reason = "the kernel's code does not show whether it reads floats or integers"
        raise Mismatch(f"{own_object}, since {reason}", str(image))


def _check_sampling(image: HostImage) -> None:
    if image.sampling is None:
        raise Mismatch(_HOW_TO_SAY, str(image))
    if image.sampling.filter == "linear" and image.texture.sample_type != "f32":
        raise Mismatch('filter="nearest", since the kernel reads integers', 'filter="linear"')


def _check_access_size(image: HostImage) -> None:
    """Check the size of a surface's texels, which a kernel may take whole, or a channel at a time."""
    access_bytes = image.texture.access_bytes
    if access_bytes and access_bytes not in (image.texel_bytes, image.top.itemsize):
        need = f"texels of {access_bytes} bytes, which is what the kernel reads or writes at a time"
        raise Mismatch(need, f"texels of {image.texel_bytes}, in {image}")


def _check_access_type(image: HostImage) -> None:
    """Check the dtype of a surface, which converts nothing. Bytes, halves and packed channels go as integers."""
    for dtype in image.texture.access_dtypes:
        has_the_same_size = dtypes.SIZES[dtype] == image.top.itemsize
        differs_in_sign = has_the_same_size and image.dtype in ("int16", "uint16", "int32", "uint32")
        if dtype != image.dtype and (differs_in_sign or "float32" in (dtype, image.dtype)):
            need = f"an image of {dtype}, which is what the kernel reads or writes"
            raise Mismatch(need, f"{image.dtype}. For its bits, pass a view of it")
