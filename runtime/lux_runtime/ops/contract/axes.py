"""The lengths of a contract's axes, from the shapes of a call's inputs."""

from __future__ import annotations

from math import prod

from ...model.errors import ArgumentError
from .layouts import grouped

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

    from ...model.contract import ArraySpec
    from .description import OpInfo
    from .layouts import Ints, Layout

_SYMBOLS: dict[str, type] = {"SymBool": bool, "SymInt": int, "SymFloat": float}  # PyTorch's classes.


def is_concrete(*numbers: Any) -> bool:
    """A tracer's lengths may be symbols. To compare those would tie its graph to their present values."""
    return not any(type(number).__name__ in _SYMBOLS for number in numbers)


def made_concrete(value: Any) -> Any:
    """The tracer then guards its graph with this value."""
    return value if is_concrete(value) else _SYMBOLS[type(value).__name__](value)


def differ(first: Sequence[Any], second: Sequence[Any]) -> bool:
    """Whether two shapes are known to. Those with symbols are compared when the op really runs."""
    if len(first) != len(second):
        return True
    return any(is_concrete(one, other) and one != other for one, other in zip(first, second, strict=True))


def shown(lengths: Ints, is_star: bool) -> str:
    return str(lengths) if is_star else str(lengths[0])


def check_rank(label: str, spec: ArraySpec, shape: Ints) -> None:
    count = len(spec.axes)
    if len(shape) == count or (spec.star is not None and len(shape) >= count - 1):
        return
    wanted = count if spec.star is None else f"{count - 1} or more"
    raise ArgumentError(f'{label}: {spec.name} needs {wanted} axes ("{spec.text}"); got shape {shape}')


class AxisLengths:
    def __init__(self, op: OpInfo, layouts: Mapping[str, Layout]) -> None:
        self.groups: dict[str, Ints] = {}  # By name, the lengths of the axes that it stands for.
        self.sources: dict[str, str] = {}  # By name, the input that it has them from.
        for spec in op.contract.inputs:
            if spec.name not in layouts:
                continue
            shape = layouts[spec.name].shape
            check_rank(op.label, spec, shape)
            for axis, lengths in zip(spec.axes, grouped(shape, spec.star, len(spec.axes)), strict=True):
                if axis[0] in ("name", "star"):
                    self.groups.setdefault(axis[1], lengths)
                    self.sources.setdefault(axis[1], spec.name)
        for name in op.contract.axis_names():
            self.groups.setdefault(name, (0,))  # Only inputs that are None have it.

    def lengths(self) -> dict[str, int]:
        return {name: group[0] if len(group) == 1 else prod(group) for name, group in self.groups.items()}
