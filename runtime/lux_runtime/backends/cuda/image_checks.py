"""Whether a NumPy image fits what a CUDA kernel's code does with it. The driver checks none of this."""

from __future__ import annotations

from ...interop.view import Mismatch
from ...launch.images import check_readable_as

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ...launch.images import HostImage

# The others can be read as integers or as normalised floats.
_READ_IN_ONE_WAY = ("float16", "float32", "int32", "uint32")
_ACCESSES = {"linear": "tex1Dfetch", "1d_array": "1-D layers", "cube": "a cube map", "cube_array": "cube map layers"}


def check_fits(image: HostImage) -> None:
    if image.texture.is_unused:
        return
    _check_dimension(image)
    if image.is_surface:
        _check_access_size(image)
    else:
        _check_sample_type(image)


def _is_2d_and_32_bit(image: HostImage) -> bool:
    return image.dimension == "2d" and image.top.itemsize == 4


def _check_dimension(image: HostImage) -> None:
    dimension = image.texture.dimension
    own_object = f"a {'surface' if image.is_surface else 'texture'} object of cuda.core or CuPy"
    if dimension and dimension != image.dimension:
        raise Mismatch(f"{own_object}, since the kernel uses {_ACCESSES.get(dimension, dimension)}", str(image))
    if not dimension and not _is_2d_and_32_bit(image):
        reason = "the kernel's code does not show which dimension it has"
        raise Mismatch(f"a 2-D image of float32, int32 or uint32, or {own_object}, since {reason}", str(image))


def _check_sample_type(image: HostImage) -> None:
    if image.texture.sample_type in ("i32", "u32") and image.dtype in ("int32", "uint32"):
        return  # The kernel gets the same bits either way.
    if image.texture.sample_type:
        check_readable_as(image.texture.sample_type, image)
    elif image.dtype not in _READ_IN_ONE_WAY:
        need = "an image of float16, float32, int32 or uint32, or a texture object of cuda.core or CuPy"
        reason = "the kernel's code does not show whether it reads floats or integers"
        raise Mismatch(f"{need}, since {reason}", image.dtype)


def _check_access_size(image: HostImage) -> None:
    """A surface has no type but its size. A kernel may take a texel whole, or a channel at a time."""
    if _is_2d_and_32_bit(image):
        return  # Released programs may use these as plain memory.
    access_bytes = image.texture.access_bytes
    if access_bytes and access_bytes not in (image.texel_bytes, image.top.itemsize):
        need = f"texels of {access_bytes} bytes, which is what the kernel reads or writes at a time"
        raise Mismatch(need, f"texels of {image.texel_bytes}, in {image}")
