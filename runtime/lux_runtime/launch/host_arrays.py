"""The rules for the NumPy arrays of a call, which are copied to the device and back."""

from __future__ import annotations

from ..interop import host
from ..interop.view import Mismatch, describe, unwrapped
from ..model.signature import Pointer, Strided
from .composites import is_mirror, leaves

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .plan import LaunchPlan, Slot

    Mistake = tuple[int, Mismatch]  # With the position of its argument.


class _Array:
    """What a call gives for a pointer or an accessor, be that a parameter or a field."""

    def __init__(self, position: int, parameter: str, path: str, slot: Slot, value: Any) -> None:
        self.position = position
        self.path = path
        self.name = parameter + path
        self.slot = slot
        self.value = unwrapped(value)

    def mistake(self, need: str, got: str) -> Mistake:
        return self.position, Mismatch(need, got).within(self.path, self.slot.parameter.type.spelling)


def first_mistake(plan: LaunchPlan, args: tuple[Any, ...]) -> Mistake | None:
    arrays = [
        _Array(position, slot.parameter.name, path, leaf, value)
        for position, slot in enumerate(plan.slots)
        for path, leaf, value in leaves(slot, args[position])
        if isinstance(leaf.parameter.type, Pointer)
        or (isinstance(leaf.parameter.type, Strided) and not is_mirror(leaf.parameter.type, value))
    ]
    on_host = [array for array in arrays if host.is_array(array.value)]
    if not on_host:
        return None
    return _beside_device_arrays(on_host[0], arrays) or _overlap([array for array in on_host if array.slot.is_written])


def _beside_device_arrays(on_host: _Array, arrays: list[_Array]) -> Mistake | None:
    """The copies must not hide in a call on device arrays."""
    for array in arrays:
        value = array.value
        if not host.is_array(value) and (hasattr(value, "dtype") or hasattr(value, "map_state")):
            return on_host.mistake(
                f"to be where {array.name} is ({describe(value)})", "a NumPy array; see lux.to_device"
            )
    return None


def _overlap(outputs: list[_Array]) -> Mistake | None:
    """If two outputs overlapped in part, copying one back would undo the other."""
    for index, output in enumerate(outputs):
        for earlier in outputs[:index]:
            if host.overlap_in_part(output.value, earlier.value):
                return output.mistake("memory of its own", f"part of {earlier.name}")
    return None
