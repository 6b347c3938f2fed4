"""Draws the shapes and the scalars of calls from an op's contract, for a kernel that has no `cases`."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from math import inf, log2, prod
from typing import Any

from numpy.random import Generator

from ..model import dtypes
from ..model.contract import NAMED_AXES, ArraySpec, Node
from ..model.errors import ArgumentError
from ..model.record import Record
from ..model.signature import Scalar, Vector
from ..model.variants import Variant
from ..ops.layouts import MAX_ALIGNMENT, ArrayLayout, Ints, fitted_strides
from ..ops.tables.expressions import conjuncts, nodes_in
from ..ops.tables.info import OpInfo
from ..ops.tables.kernels import BoundKernel
from ..ops.tables.values import CallValues

Drawn = dict[Node, Any]  # By a leaf of the contract's expressions.

_MAX_ATTEMPTS = 1500  # For one call.
_ATTEMPTS_TO_RESTART = 300
# On and beside the usual sizes of vectors, warps and blocks.
_SHORT_LENGTHS = (1, 2, 3, 4, 5, 7, 8, 16, 31, 32, 33, 64, 100)
_LONG_LENGTHS = (127, 128, 129, 255, 256, 257, 512, 520, 1024, 1031, 4096, 4099)
_PADDINGS = (0, 0, 1, 8)  # Of an axis whose stride the kernel is told.
_SMALL_INTEGERS = range(1, 65)


class _Reach(Record):
    """How far a search goes from ordinary calls."""

    is_wide: bool = False  # What chooses the variant may have any value, and not just one near its default.
    is_signed: bool = False  # Those values include zero and negative ones.
    max_elements: int = 1 << 17  # Of one array.
    call_count: int = 12


# A kernel may not be meant for an odd call. So each of these is used only if none before it reaches the variant.
_REACHES = (
    _Reach(),
    _Reach(is_wide=True),
    _Reach(is_wide=True, is_signed=True),
    _Reach(is_wide=True, max_elements=1 << 22, call_count=2),
)


class OneKernel:
    """An op's `Kernels`, of which there is just one."""

    def __init__(self, variant: Variant, plan: BoundKernel) -> None:
        self.only_variant = variant
        self.plan = plan

    def variant(self, dtype: str | None) -> Variant:
        return self.only_variant

    def load(self, dtype: str | None, params: dict[str, Any]) -> BoundKernel:
        return self.plan

    def ask(self, function: Callable[[], int]) -> int:
        return function()


class CallDrawer:
    """Draws calls of one variant."""

    def __init__(self, op: OpInfo, kernel: OneKernel, rng: Generator) -> None:
        self._op = op
        self._kernel = kernel
        self._params = dict(kernel.only_variant.params)
        self._plan = kernel.plan
        self._rng = rng
        self._reach = _REACHES[0]
        self._lengths: list[int] = []
        self._literals = self._literals_of_contract()
        self._choosers = op.reached_from([("name", param) for param in op.chosen_params])
        conditions = (*op.early_conditions, *self._plan.conditions)
        self._conditions = [part for condition in conditions for part in conjuncts(condition.tree)]

    def _literals_of_contract(self) -> list[Any]:
        """Return the numbers and the strings that the contract or the variant has."""
        contract = self._op.contract
        trees = contract.axes() + [condition.tree for condition in contract.requires]
        trees += [named.expression.tree for named in (*contract.values, *contract.options)]
        literals = [node[1] for tree in trees for node in nodes_in(tree) if node[0] == "literal"]
        return [*literals, *self._params.values(), *self._plan.known.values()]

    def calls(self) -> Iterator[CallValues]:
        """Yield calls that meet `requires` and choose this variant. Each has a layout for its outputs too."""
        for reach in _REACHES if self._op.chosen_params else _REACHES[:1]:
            self._reach = reach
            if first := self._search(True) or self._search(False):
                yield first
                break
        else:
            return
        for number in range(1, self._reach.call_count):
            with_optional_inputs = number % 2 == 0
            if values := self._search(with_optional_inputs) or self._search(not with_optional_inputs):
                yield values

    def _search(self, with_optional_inputs: bool) -> CallValues | None:
        """Draw one leaf anew at a time, and keep it unless that is worse. Chance seldom meets many conditions."""
        self._lengths = self._telling_lengths()
        leaves: list[Node] = [("name", name) for name in (*self._op.scalars, *self._op.contract.axis_names())]
        if self._reach.is_wide:
            leaves += [leaf for leaf in self._choosers if leaf[0] in ("is none", "alignment")]
        drawn = {leaf: self._draw(leaf) for leaf in leaves}
        least = inf
        for attempt in range(1, _MAX_ATTEMPTS):
            restarts = attempt % _ATTEMPTS_TO_RESTART == 0
            changed = leaves if restarts or not leaves else [self._choice(leaves)]
            candidate = drawn | {leaf: self._draw(leaf) for leaf in changed}
            try:
                values = self._call_with(candidate, with_optional_inputs)
                distance = self._distance(values)
            except ArgumentError:
                distance = inf
            if not distance:
                return values
            if distance <= least or restarts:
                drawn, least = candidate, distance
        return None

    def _choice(self, choices: Any) -> Any:
        return choices[self._rng.integers(len(choices))]

    def _telling_lengths(self) -> list[int]:
        """Return the usual lengths, and those near each integer of the contract."""
        lengths = {*_SHORT_LENGTHS, *_LONG_LENGTHS}
        for number in self._literals:
            if type(number) is int:
                lengths |= {number - 1, number, number + 1, 2 * number, 3 * number}
        if self._reach.is_wide:
            lengths |= {*_SMALL_INTEGERS, *(1 << bits for bits in range(self._reach.max_elements.bit_length()))}
        return sorted(length for length in lengths if 0 < length <= self._reach.max_elements)

    def _draw(self, leaf: Node) -> Any:
        """Draw a value for a leaf. An axis or a scalar that is a param must have the variant's value."""
        kind, name = leaf
        if kind == "is none":
            return self._choice((False, True))
        if kind == "alignment":  # The contract is told less than the memory has, which no kernel can mind.
            return max(MAX_ALIGNMENT >> self._choice(range(9)), dtypes.SIZES[self._plan.dtypes[name]])
        if name in self._op.chosen_params and name in self._params:
            return self._params[name]
        argument = self._op.scalars.get(name)
        if argument is None:
            return self._choice(self._lengths)
        draw = self._any_scalar if self._reach.is_wide and leaf in self._choosers else self._usual_scalar
        if not argument.is_list:
            return draw(argument.kind, argument.default)
        type_ = None if argument.has_default else self._op.binding.paths[name].type
        defaults = [None] * type_.count if isinstance(type_, Vector) else argument.default
        return tuple([draw(argument.kind, default) for default in defaults])

    def _usual_scalar(self, kind: str, default: Any) -> Any:
        """Draw the default, or a value near it. A kernel that ignores a scalar would pass with the default alone."""
        if kind == "bool":
            return self._choice((False, True))
        if kind == "str":
            labels = [label for label in self._params.values() if isinstance(label, str)]
            return self._choice((default, *labels))
        if default is None:
            return self._choice({"int": self._lengths, "number": (2, 3)}.get(kind, (0.5, 1.5, 2.0)))
        if kind == "int" or (kind == "number" and type(default) is int):
            return self._choice((default, default + 1))
        return self._choice((default, default / 2 or 0.5))

    def _any_scalar(self, kind: str, default: Any) -> Any:
        """Draw a value on, beside or between the literals that an expression may compare it with."""
        if kind == "bool" or self._choice((True, False, False)):
            return self._usual_scalar(kind, default)
        if kind == "str":
            return self._choice([default, *(literal for literal in self._literals if isinstance(literal, str))])
        landmarks = sorted({0, 1, *(literal for literal in self._literals if type(literal) in (int, float))})
        near = [number + step for number in landmarks for step in (-1, 0, 1, number)]
        near += [(low + high) / 2 for low, high in pairwise(landmarks)]
        number = self._choice(self._choice((near, _SMALL_INTEGERS)))
        is_integer = kind == "int" or (kind == "number" and not isinstance(default, float))
        number = int(number) if is_integer else float(number)
        if self._reach.is_signed:
            return self._choice((number, -number))
        return number if number > 0 else self._usual_scalar(kind, default)

    def _call_with(self, drawn: Drawn, with_optional_inputs: bool) -> CallValues:
        op = self._op
        inputs = []
        for spec in op.contract.inputs:
            if not spec.is_optional or not drawn.get(("is none", spec.name), not with_optional_inputs):
                inputs.append(spec)
        # An axis that is an expression gets its length once the named ones have theirs.
        named = {spec.name: ArrayLayout(self._plan.dtypes[spec.name], _named_lengths(spec, drawn)) for spec in inputs}
        unchecked = CallValues(op, named, {name: drawn["name", name] for name in op.scalars}, self._kernel)
        shapes = {spec: unchecked.lengths(spec) for spec in (*inputs, *op.contract.outputs)}
        return unchecked.with_layouts({spec.name: self._layout(spec, shape, drawn) for spec, shape in shapes.items()})

    def _distance(self, values: CallValues) -> float:
        """Return how far a call is from being one that can be used."""
        failures = [not values.of(condition, "") for condition in self._conditions]
        failures += [self._params.get(name, value) != value for name, value in values.params.items()]
        failures.append(values.writes_nothing())
        for path, number in values.numbers().items():  # A call with too large a number is refused, and proves nothing.
            type_ = self._plan.binding.paths[path].type
            if isinstance(type_, Scalar) and "int" in type_.dtype:
                low, high = dtypes.integer_range(type_.dtype)
                failures.append(not low <= number <= high)
        excess = max(prod(layout.shape) for layout in values.layouts.values()) / self._reach.max_elements
        return sum(failures) + log2(max(excess, 1)) / 64

    def _layout(self, spec: ArraySpec, shape: Ints, drawn: Drawn) -> ArrayLayout:
        free_axes = self._op.free_axes[spec.name]
        strides: list[int] = []
        stride = 1
        for axis, length in reversed(list(enumerate(shape))):
            if axis in free_axes:
                stride += self._choice(_PADDINGS)
            strides.insert(0, stride)
            stride *= length
        fitted = fitted_strides((None, len(shape), free_axes), shape, tuple(strides))
        alignment = drawn.get(("alignment", spec.name), MAX_ALIGNMENT)
        return ArrayLayout(self._plan.dtypes[spec.name], shape, fitted, alignment)


def _named_lengths(spec: ArraySpec, drawn: Drawn) -> Ints:
    return tuple([drawn["name", axis[1]] if axis[0] in NAMED_AXES else 1 for axis in spec.axes])
