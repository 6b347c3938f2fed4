"""`CallValues`: a contract worked out for one call. It sees layouts and scalars, which may be symbols, and no array."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from math import prod
from typing import Any, Protocol

from ...model import dtypes
from ...model.contract import NAMED_AXES, ArraySpec, Expression, Node
from ...model.errors import ArgumentError, BackendUnavailable
from ...model.variants import Variant
from ..arithmetic import class_of, is_concrete
from ..layouts import LARGE, MAX_ALIGNMENT, MAX_ELEMENTS, ArrayLayout, Ints, contiguous_strides, differ, grouped, span
from ..symbols import apply, fix
from .expressions import evaluate, leaf_text, leaves_in
from .info import OpInfo
from .kernels import BoundKernel


class Kernels(Protocol):
    """The variants of an op's kernel, where a call would run them. `dtype` is what the arrays choose."""

    def variant(self, dtype: str | None) -> Variant: ...

    def load(self, dtype: str | None, params: dict[str, Any]) -> BoundKernel: ...

    def ask(self, function: Callable[[], int]) -> int: ...


def _as_constant(value: Any) -> Any:
    """Return the present value of a symbol, ours or PyTorch's. The plan or the graph is then guarded by it."""
    return fix(value) if is_concrete(value) else class_of(value)(value)


class CallValues:
    """The values of one call. Each is worked out when it is first needed, and so is the kernel loaded.

    `layouts` lacks the inputs that are None, and the outputs that are yet to be made.
    """

    def __init__(
        self, op: OpInfo, layouts: Mapping[str, ArrayLayout], scalars: Mapping[str, Any], kernels: Kernels
    ) -> None:
        self.op = op
        self.layouts = layouts
        self.scalars = scalars
        self.names_read: dict[str, Any] = {}  # By the expressions so far, with their values.
        self._kernels = kernels
        self._axes: dict[str, Ints] = {}  # By the name of an axis, the lengths that it stands for.
        self._sources: dict[str, str] = {}  # By the name of an axis, the input that it has them from.
        self._read_axes()
        self._known = dict(scalars)
        for name, lengths in self._axes.items():
            self._known[name] = lengths[0] if len(lengths) == 1 else prod(lengths)
        self._chosen_dtype = op.dtypes.chosen_by(op.label, {name: layout.dtype for name, layout in layouts.items()})

    def _read_axes(self) -> None:
        for spec in self.op.contract.inputs:
            if spec.name in self.layouts:
                for axis, lengths in zip(spec.axes, self._given_groups(spec), strict=True):
                    if axis[0] in NAMED_AXES and axis[1] not in self._axes:
                        self._axes[axis[1]] = lengths
                        self._sources[axis[1]] = spec.name
        for name in self.op.contract.axis_names():
            self._axes.setdefault(name, (0,))  # Only inputs that are None have it.

    def _given_groups(self, spec: ArraySpec) -> list[Ints]:
        """Return the lengths that an array has for each axis of its contract. Raise if it has the wrong rank."""
        shape, star, count = self.layouts[spec.name].shape, spec.star, len(spec.axes)
        if len(shape) == count or (star is not None and len(shape) >= count - 1):
            return grouped(shape, star, count)
        wanted = count if star is None else f"{count - 1} or more"
        raise ArgumentError(f'{self.op.label}: {spec.name} needs {wanted} axes ("{spec.text}"); got shape {shape}')

    def with_layouts(self, layouts: Mapping[str, ArrayLayout]) -> CallValues:
        return CallValues(self.op, layouts, self.scalars, self._kernels)

    @cached_property
    def variant(self) -> Variant:
        """The call's variant, without the params that the contract chooses."""
        return self._kernels.variant(self._chosen_dtype)

    @cached_property
    def params(self) -> dict[str, Any]:
        """The variant's params that the contract chooses."""
        return {name: _as_constant(self.of_name(name)) for name in self.op.chosen_params}

    @cached_property
    def plan(self) -> BoundKernel:
        return self._kernels.load(self._chosen_dtype, self.params)

    def of(self, tree: Node, text: str) -> Any:
        """Return the value of a tree. `text` names it in an error."""
        try:
            return evaluate(tree, self._of_leaf)
        except ArgumentError:
            raise
        except (ArithmeticError, ValueError, TypeError) as error:
            raise ArgumentError(f"{self.op.label}: cannot work out {text}{self._where(tree)}: {error}") from None

    def of_name(self, name: str) -> Any:
        if name not in self._known:
            expression = self.op.values.get(name)
            self._known[name] = self.of(expression.tree, expression.text) if expression else self._of_kernel(name)
        return self._known[name]

    def _of_kernel(self, name: str) -> Any:
        if name not in self.plan.known:
            raise BackendUnavailable(f"{self.op.label} needs {name}, which {self.plan.launch.label} does not have")
        known = self.plan.known[name]
        return self._kernels.ask(known) if callable(known) else known

    def _of_leaf(self, leaf: Node) -> Any:
        kind, name = leaf[:2]
        if kind in NAMED_AXES:
            self.names_read[name] = self.of_name(name)
            return self.names_read[name]
        spec, layout = self.op.specs[name], self.layouts.get(name)
        is_none = spec.is_optional and layout is None
        if kind == "is none":
            return is_none
        if kind == "alignment":
            return layout.alignment if layout else MAX_ALIGNMENT
        if is_none:
            return 0
        if kind == "itemsize":
            return dtypes.SIZES[layout.dtype if layout else self.dtype(spec)]
        if layout and layout.strides is not None:
            return layout.strides[leaf[2]]
        return contiguous_strides(self.lengths(spec))[leaf[2]]

    def _where(self, tree: Node) -> str:
        """Return the values that an expression reads, as the end of a message."""
        leaves = [leaf for leaf in leaves_in(tree) if leaf[0] != "name" or leaf[1] in self._known]
        values = [f"{leaf_text(leaf)} = {self._of_leaf(leaf)!r}" for leaf in leaves]
        return f", with {', '.join(values)}" if values else ""

    def _wanted_groups(self, spec: ArraySpec) -> list[Ints]:
        """Return the lengths that an array must have for each axis of its contract."""
        text = f'the shape of {spec.name} ("{spec.text}")'
        groups = []
        for axis in spec.axes:
            group = self._axes[axis[1]] if axis[0] == "star" else (self.of(axis, text),)
            if is_concrete(*group):
                if not all(isinstance(length, int) and length >= 0 for length in group):
                    raise ArgumentError(f"{self.op.label}: {text} would have an axis of {group[0]}{self._where(axis)}")
                if bool in map(type, group):  # An expression may give one.
                    group = (int(group[0]),)
            groups.append(group)
        return groups

    def shape(self, spec: ArraySpec) -> Ints:
        return tuple([length for group in self._wanted_groups(spec) for length in group])

    def lengths(self, spec: ArraySpec) -> Ints:
        """Return an array's shape as the kernel sees it, with one axis for a `*name`."""
        return tuple(map(prod, self._wanted_groups(spec)))

    def check_shapes(self) -> None:
        for name in self.layouts:
            spec = self.op.specs[name]
            groups = zip(self._given_groups(spec), self._wanted_groups(spec), strict=True)
            for index, (given, wanted) in enumerate(groups):
                if differ(given, wanted):
                    raise self._wrong_axis(spec, index, given, wanted)

    def _wrong_axis(self, spec: ArraySpec, index: int, given: Ints, wanted: Ints) -> ArgumentError:
        def described(name: str) -> str:
            return f'{name}, of shape {self.layouts[name].shape} ("{self.op.specs[name].text}")'

        def shown(lengths: Ints) -> object:
            return lengths if index == spec.star else lengths[0]

        axis = spec.axes[index]
        if axis[0] in NAMED_AXES and axis[1] in self._sources:
            problem = f"the axis {axis[1]} is {shown(wanted)} in {described(self._sources[axis[1]])}, but"
        else:
            problem = f"axis {index} needs to be {shown(wanted)}{self._where(axis)}, but is"
        return ArgumentError(f"{self.op.label}: {problem} {shown(given)} in {described(spec.name)}")

    def dtype(self, spec: ArraySpec) -> str:
        """Return the dtype that an array must have. The kernel is loaded only if nothing else tells for certain."""
        rules = self.op.dtypes
        if "plan" in vars(self):
            return self.plan.dtypes[spec.name]
        return (
            rules.by_declaration(spec, self.variant)
            or rules.as_built(spec, self.variant.with_values(self.params.items()))
            or self.plan.dtypes[spec.name]
        )

    def check_dtypes(self, wanted: Mapping[str, str | None]) -> None:
        for name, layout in self.layouts.items():
            if wanted[name] not in (None, layout.dtype):
                followers = [follower for follower in self.op.dtypes.followers if follower in self.layouts]
                has_a_leader = name in followers[1:] and self.layouts[followers[0]].dtype == wanted[name]
                like = f", like {followers[0]}" if has_a_leader else ""
                raise ArgumentError(f"{self.op.label}: {name} needs to be of {wanted[name]}{like}; got {layout.dtype}")

    def _check_known_dtypes(self) -> None:
        """Check the dtypes that are known with no value worked out."""
        wanted = {}
        for name in self.layouts:
            spec = self.op.specs[name]
            wanted[name] = self.op.dtypes.by_declaration(spec, self.variant)
            if not wanted[name] and not self.op.chosen_params:
                wanted[name] = self.op.dtypes.as_built(spec, self.variant)
        self.check_dtypes(wanted)

    def check_with_no_kernel(self) -> None:
        """Check all that can be checked before a variant is chosen, which may have to be compiled."""
        self._check_known_dtypes()
        self.check_conditions(self.op.early_conditions)
        for spec in self.op.contract.outputs:
            shape = self.shape(spec)
            if prod(filter(None, shape)) > MAX_ELEMENTS:  # No memory could hold it.
                raise ArgumentError(f"{self.op.label}: {spec.name} would have the shape {shape}, which is too large")

    def check_while_tracing(self) -> None:
        """Check arrays that have no memory yet, and maybe no lengths. The rest is checked when the op runs."""
        self.check_shapes()
        self._check_known_dtypes()
        if is_concrete(*self._known.values()):
            conditions = self.op.early_conditions
            self.check_conditions([condition for condition in conditions if not self.op.reads_layouts(condition.tree)])

    def inputs_to_realign(self) -> set[str]:
        """Return the inputs whose alignment a false condition reads. A caller has no say in it, and a copy may do."""
        names = set()
        for condition in self.op.early_conditions:
            leaves = self.op.reached_from([condition.tree])
            aligned = {leaf[1] for leaf in leaves if leaf[0] == "alignment" and not self.op.specs[leaf[1]].is_written}
            if aligned and not self.of(condition.tree, condition.text):
                names |= aligned & self.layouts.keys()
        return names

    def check_conditions(self, conditions: Iterable[Expression]) -> None:
        for condition in conditions:
            if not self.of(condition.tree, condition.text):
                where = self._where(condition.tree)
                raise ArgumentError(f"{self.op.label} requires {condition.text}; that is false{where}")

    def check_index_range(self) -> None:
        """Refuse an array that a kernel with 32-bit sizes may not be able to index."""
        if not self.plan.narrow_size:
            return
        for spec in self.op.contract.arrays:
            layout = self.layouts.get(spec.name)
            lengths = self.lengths(spec)
            reach = apply(span, lengths, layout.strides) if layout and layout.strides else prod(lengths)
            if reach >= LARGE and (layout or not spec.is_optional):
                raise ArgumentError(
                    f"{self.op.label}: {spec.name} spans {reach:,} elements, and the kernel takes "
                    f"{self.plan.narrow_size} in 32 bits or fewer, so its indices may overflow. "
                    "If they do not, add `large = true` to the op's table"
                )

    def writes_nothing(self) -> bool:
        for spec in self.op.contract.arrays:
            is_none = spec.is_optional and spec.name not in self.layouts
            if spec.is_written and not is_none and 0 not in self.shape(spec):
                return False
        return True

    def numbers(self) -> dict[str, Any]:
        """Return the value for each path that takes no array."""
        return {path: self.of_name(name) for path, name in self.plan.numbers.items()}

    def options(self) -> dict[str, Any]:
        return {name: self.of(expression.tree, expression.text) for name, expression in self.plan.options.items()}
