"""NumPy arrays as textures and surfaces."""

from __future__ import annotations

from ..interop import host
from ..interop.view import ArrayView, Mismatch
from ..model.signature import Texture
from .checked import check_view

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .plan import Slot

_DTYPES = ("float32", "int32", "uint32")
_CHANNEL_AXES = ((), (1,), (2,), (4,))


class HostImage:
    """An image to be copied to the device for a launch. Each level is (rows, columns), or has channels too."""

    def __init__(self, levels: list[Any], texture: Texture) -> None:
        self.levels = levels
        self.top = levels[0]
        self.dtype: str = self.top.dtype.name
        self.height, self.width, self.channels = (*self.top.shape, 1)[:3]
        self.is_surface = texture.is_surface
        self.writable = texture.writable


def host_image(slot: Slot, value: Any) -> HostImage | None:
    """None unless the value is a NumPy array, or for a texture a list of them: its mip levels."""
    texture = slot.parameter.type
    if not isinstance(texture, Texture):
        return None
    has_levels = isinstance(value, (list, tuple)) and not texture.is_surface
    levels = list(value) if has_levels else [value]
    if not levels or not all(map(host.is_array, levels)):
        return None
    top = levels[0]
    if top.ndim < 2 or top.shape[2:] not in _CHANNEL_AXES or not top.size:
        raise Mismatch("an image of shape (rows, columns), with 1, 2 or 4 channels", f"shape {top.shape}")
    max_levels = max(top.shape[:2]).bit_length()
    if len(levels) > max_levels:
        raise Mismatch(f"at most {max_levels} levels", f"{len(levels)}")
    for index, level in enumerate(levels):
        view = host.view_of(level)
        check_view(slot.checks, view)
        if view.dtype not in _DTYPES or level.dtype != top.dtype:
            raise Mismatch("an image of float32, int32 or uint32", f"{view.dtype}")
        rows, columns = (max(1, length >> index) for length in top.shape[:2])
        shape = (rows, columns, *top.shape[2:])
        if level.shape != shape:
            raise Mismatch(f"shape {shape} at level {index}", f"{level.shape}")
    return HostImage(levels, texture)


def is_on_host(value: object) -> bool:
    """Whether a launch's value is a NumPy array or image, which a GPU's backend has to copy."""
    return isinstance(value, HostImage) or (isinstance(value, ArrayView) and value.is_numpy)
