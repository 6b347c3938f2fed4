"""Calls that are drawn from an op's contract, for a kernel that has no `cases`."""

from __future__ import annotations

from math import prod
from typing import TYPE_CHECKING, Any

from ..model import dtypes
from ..model.errors import ArgumentError
from ..model.signature import Vector
from ..ops.contract.expressions import nodes_in
from ..ops.contract.layouts import Layout, fitted_strides
from ..ops.contract.values import CallValues

if TYPE_CHECKING:
    from collections.abc import Iterator

    from numpy.random import Generator

    from ..model.contract import ArraySpec
    from ..model.variants import Variant
    from ..ops.contract.description import Argument, OpInfo
    from ..ops.contract.plan import OpPlan

COUNT = 12
_MAX_ATTEMPTS = 4000
_MAX_ELEMENTS = 1 << 17  # Of one array.
# On and beside the usual sizes of vectors, warps and blocks.
_LENGTHS = (1, 2, 3, 4, 5, 7, 8, 16, 31, 32, 33, 64, 100, 127, 128, 129, 255, 256, 257, 520, 1024, 1031, 4099)
_PADDINGS = (0, 0, 1, 8)  # Of an axis whose stride the kernel is told.


class _Loaded:
    """The one variant that is being verified."""

    def __init__(self, variant: Variant, plan: OpPlan) -> None:
        self._variant = variant
        self._plan = plan

    def variant(self, dtype: str | None) -> Variant:
        return self._variant

    def load(self, dtype: str | None, params: dict[str, Any]) -> OpPlan:
        return self._plan


class Drawer:
    def __init__(self, op: OpInfo, variant: Variant, plan: OpPlan, rng: Generator) -> None:
        self._op = op
        self._variant = variant
        self._plan = plan
        self._rng = rng
        literals = [node[1] for tree in op.trees() for node in nodes_in(tree) if node[0] == "literal"]
        mentioned = [each for each in (*literals, *dict(variant.params).values()) if type(each) is int]
        near = {length for number in mentioned for length in (number - 1, number, number + 1, 2 * number, 3 * number)}
        self._lengths = sorted({*_LENGTHS, *(length for length in near if 0 < length <= _MAX_ELEMENTS)})

    def calls(self) -> Iterator[CallValues]:
        """Those that meet `requires` and choose this variant. Each has a layout for its outputs too."""
        count = 0
        for _ in range(_MAX_ATTEMPTS):
            try:
                values = self._draw(with_optional_inputs=count % 2 == 0)
            except ArgumentError:
                continue
            if values is not None:
                yield values
                count += 1
            if count == COUNT:
                return

    def _choice(self, choices: Any) -> Any:
        return choices[self._rng.integers(len(choices))]

    def _length(self, name: str) -> int:
        """An axis or a scalar that is a param must have the variant's value."""
        fixed = dict(self._variant.params).get(name) if name in self._op.chosen_params else None
        return fixed if type(fixed) is int else int(self._choice(self._lengths))

    def _scalar(self, argument: Argument) -> Any:
        params = dict(self._variant.params)
        if argument.name in self._op.chosen_params and argument.name in params:
            return params[argument.name]
        if argument.kind == "bool" and not argument.is_list:
            return self._choice((False, True))
        if argument.has_default:
            return argument.default
        type_ = self._op.binding.places[argument.name].type
        numbers = [self._number(argument) for _ in range(type_.count if isinstance(type_, Vector) else 1)]
        return tuple(numbers) if argument.is_list else numbers[0]

    def _number(self, argument: Argument) -> int | float:
        if argument.kind in ("float", "complex"):
            return float(self._choice((0.5, 1.5, 2.0)))
        return self._length(argument.name) if argument.kind == "int" else 2

    def _draw(self, with_optional_inputs: bool) -> CallValues | None:
        op = self._op
        scalars = {argument.name: self._scalar(argument) for argument in op.scalars}
        lengths = {name: self._length(name) for name in op.contract.axis_names()}
        inputs = [spec for spec in op.contract.inputs if with_optional_inputs or not spec.is_optional]
        # An axis that is an expression gets its length once the named ones have theirs.
        named = {spec.name: Layout(self._plan.dtypes[spec.name], _named_lengths(spec, lengths)) for spec in inputs}
        kernels = _Loaded(self._variant, self._plan)
        unchecked = CallValues(op, named, scalars, kernels)
        shapes = {spec.name: unchecked.lengths(spec) for spec in (*inputs, *op.contract.outputs)}
        if any(prod(shape) > _MAX_ELEMENTS for shape in shapes.values()):
            return None
        layouts = {name: self._layout(op.specs[name], shape) for name, shape in shapes.items()}
        values = CallValues(op, layouts, scalars, kernels)
        values.check_conditions((*op.early_conditions, *self._plan.conditions))
        params = dict(self._variant.params)
        is_this_variant = all(params.get(name, value) == value for name, value in values.params.items())
        return values if is_this_variant and not values.writes_nothing() and self._fit_their_types(values) else None

    def _fit_their_types(self, values: CallValues) -> bool:
        """A call with too large a number is refused, and so proves nothing."""
        for path, number in values.numbers().items():
            dtype = getattr(self._plan.binding.places[path].type, "dtype", None) or ""
            if "int" in dtype and dtype in dtypes.SIZES:
                low, high = dtypes.integer_range(dtype)
                if not low <= number <= high:
                    return False
        return True

    def _layout(self, spec: ArraySpec, shape: tuple[int, ...]) -> Layout:
        strides: list[int] = []
        stride = 1
        for axis, length in reversed(list(enumerate(shape))):
            if axis in self._op.free_axes[spec.name]:
                stride += self._choice(_PADDINGS)
            strides.insert(0, stride)
            stride *= length
        _, count, free_axes, is_written = self._op.stride_rule(spec)
        fitted = fitted_strides(None, count, free_axes, is_written, shape, tuple(strides))
        return Layout(self._plan.dtypes[spec.name], shape, fitted)


def _named_lengths(spec: ArraySpec, lengths: dict[str, int]) -> tuple[int, ...]:
    return tuple([lengths[axis[1]] if axis[0] in ("name", "star") else 1 for axis in spec.axes])
