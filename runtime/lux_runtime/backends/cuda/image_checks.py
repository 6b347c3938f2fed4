"""Whether a NumPy image fits what a CUDA kernel's code does with it. The driver checks none of this."""

from __future__ import annotations

from ...interop.view import Mismatch
from ...model import dtypes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ...launch.images import HostImage

_ACCESSES = {"linear": "tex1Dfetch", "1d_array": "1-D layers", "cube": "a cube map", "cube_array": "cube map layers"}
_HOW_TO_SAY = (
    "to say how the kernel samples it, since its code does not show that. If its coordinates count texels, pass "
    'lux.texture(image, normalized=False, filter="nearest"); if they run from 0 to 1, normalized=True; and to '
    'interpolate, filter="linear"'
)


def check_fits(image: HostImage) -> None:
    if image.texture.is_unused:
        return
    _check_use(image)
    if image.is_surface:
        _check_access_size(image)
        _check_access_type(image)
    else:
        _check_sampling(image)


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
    """A kernel may take a texel whole, or a channel at a time."""
    access_bytes = image.texture.access_bytes
    if access_bytes and access_bytes not in (image.texel_bytes, image.top.itemsize):
        need = f"texels of {access_bytes} bytes, which is what the kernel reads or writes at a time"
        raise Mismatch(need, f"texels of {image.texel_bytes}, in {image}")


def _check_access_type(image: HostImage) -> None:
    """A surface converts nothing. Bytes, halves and packed channels all have to go as integers."""
    for dtype in image.texture.access_dtypes:
        has_the_same_size = dtypes.SIZES[dtype] == image.top.itemsize
        differs_in_sign = has_the_same_size and image.dtype in ("int16", "uint16", "int32", "uint32")
        if dtype != image.dtype and (differs_in_sign or "float32" in (dtype, image.dtype)):
            need = f"an image of {dtype}, which is what the kernel reads or writes"
            raise Mismatch(need, f"{image.dtype}. For its bits, pass a view of it")
