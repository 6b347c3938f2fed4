"""The arrays of a case, wherever they lie in its arguments, and the same call with other arrays in their places."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from ..interop import host
from ..interop.view import unwrapped, with_replaced
from ..launch.composites import leaves
from ..launch.named import arranged
from ..launch.options import NAMES

if TYPE_CHECKING:
    from collections.abc import Sequence

    from ..launch.plan import LaunchPlan
    from ..model.signature import Type


class Place(NamedTuple):
    path: str
    type: Type


class CaseArrays:
    """The case must have passed the checks of a launch."""

    def __init__(self, plan: LaunchPlan, args: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        named = {name: value for name, value in keywords.items() if name not in NAMES}
        self.options = {name: value for name, value in keywords.items() if name in NAMES}
        self._args = arranged(plan.label, [slot.parameter.name for slot in plan.slots], args, named)
        found = [
            (Place(path, leaf.parameter.type), unwrapped(value))
            for slot, argument in zip(plan.slots, self._args, strict=True)
            for path, leaf, value in leaves(slot, argument, slot.parameter.name)
            if host.is_array(unwrapped(value))
        ]
        self.places = [place for place, _ in found]
        self.arrays = [array for _, array in found]

    def arguments(self, arrays: Sequence[Any]) -> list[Any]:
        """With these in the places of its own arrays."""
        by_id = {id(own): other for own, other in zip(self.arrays, arrays, strict=True)}
        return [with_replaced(argument, lambda value: by_id.get(id(value), value)) for argument in self._args]
