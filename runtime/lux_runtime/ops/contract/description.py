"""`OpInfo`: what follows from a contract and its kernel's signatures, before any call."""

from __future__ import annotations

import keyword

from ...model import dtypes
from ...model.record import Record
from ...model.signature import BitField, Opaque, Scalar, Strided, Vector
from .array_dtypes import DtypeRules
from .expressions import computed_from, conjuncts, leaves_in
from .places import Binding

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator
    from typing import Any

    from ...model.contract import ArraySpec, Contract, Node
    from ...model.description import EntryPointInfo
    from ...model.signature import Type

MULTIPROCESSORS = "multiprocessors"


class Argument(Record):
    """One that can be given by position."""

    name: str
    kind: str  # "array", "bool", "int", "float", "complex", "str", or "number" where any of those numbers may do.
    is_list: bool = False
    has_default: bool = False
    default: Any = None


def python_name(name: str) -> str:
    """C++ may call a parameter `in`. Where Python needs a name for it, that is `in_`."""
    return f"{name}_" if keyword.iskeyword(name) or name == "self" else name


def kind_of_type(type_: Type) -> str:
    while isinstance(type_, Vector):
        type_ = type_.element
    if not isinstance(type_, (Scalar, BitField)):
        return "number"
    if type_.dtype in dtypes.PARTS:
        return "complex"
    return "bool" if type_.dtype == "bool" else "float" if "float" in type_.dtype else "int"


def _kind_of_default(default: Any) -> str:
    kinds = {type(item).__name__ for item in (default if isinstance(default, tuple) else (default,))}
    return kinds.pop() if len(kinds) == 1 else "float"


class OpInfo:
    """The contract may have mistakes. `mistakes` finds them through this."""

    def __init__(self, entry_point: EntryPointInfo, contract: Contract) -> None:
        first = entry_point.implementations[0]
        self.entry_point = entry_point
        self.contract = contract
        self.label = f"{entry_point.label}.op"
        self.specs = {spec.name: spec for spec in contract.arrays}
        self.values = {value.name: value.expression for value in contract.values}
        self.binding = Binding(contract, first.parameters)
        self.dtypes = DtypeRules(entry_point, contract, self.binding)
        self.scalars = tuple(self._scalars())
        inputs = [Argument(spec.name, "array", has_default=spec.is_optional) for spec in contract.inputs]
        self.arguments = (*inputs, *self.scalars)

        # The table names the constants. A kernel that is loaded already has only its signature to do so.
        self.constants = {*dict(first.constants), *dict(first.builds[0].signature.constants if first.builds else ())}
        self.chosen_params = tuple(self._chosen_params())
        self.derived_params = tuple(filter(self._follows_from_arrays, self.chosen_params))
        own_names = {*self.specs, *contract.axis_names(), *self.values, *(scalar.name for scalar in self.scalars)}
        # The names that only a loaded kernel has values for.
        self.kernel_names = {*self.constants, *dict(entry_point.axes.params), MULTIPROCESSORS} - own_names
        told_strides = self._told_strides()
        self.free_axes = {spec.name: self._free_axes(spec, told_strides) for spec in contract.arrays}
        self.early_conditions = tuple([each for each in contract.requires if not self.kernel_names_in(each.tree)])

    def _scalars(self) -> Iterator[Argument]:
        """In the kernel's order. Those that only expressions use come last."""
        binding, defaults = self.binding, dict(self.contract.scalars)
        has_hidden_fields = binding.has_hidden_fields(self.contract)
        seen = set()
        for place in binding.places.values():
            name = binding.fillers.get(place.path)
            may_be_a_struct = has_hidden_fields and isinstance(place.type, Opaque)
            is_number = isinstance(place.type, (Scalar, BitField, Vector, Opaque)) and not may_be_a_struct
            is_argument = name in defaults or (name is None and place.is_parameter)
            if is_number and is_argument and place.name not in seen:
                seen.add(place.name)
                yield Argument(
                    name=place.name,
                    kind="number" if self.dtypes.may_vary(place) else kind_of_type(place.type),
                    is_list=isinstance(place.type, Vector),
                    has_default=name in defaults,
                    default=defaults.get(place.name),
                )
        for name, default in defaults.items():
            if name not in seen:
                yield Argument(name, _kind_of_default(default), isinstance(default, tuple), True, default)

    def _chosen_params(self) -> Iterator[str]:
        """The variant's params that the contract fills. An axis `T` has nothing to do with a type `T`."""
        entry_point = self.entry_point
        templates = [each for file in entry_point.implementations for each in file.declaration.template_parameters]
        types = {parameter.name for parameter in templates if parameter.kind == "type"}
        axes = set(self.contract.axis_names()) - types
        fillers = {*axes, *self.values, *dict(self.contract.scalars)}
        params = [*dict(entry_point.axes.params), *(parameter.name for parameter in templates)]
        yield from (name for name in dict.fromkeys(params) if name in fillers)

    def _follows_from_arrays(self, name: str) -> bool:
        """Tell whether the arrays alone give it, so that a twin which is given them knows it anyway."""
        leaves = self.reached_from([("name", name)])
        scalars = {scalar.name for scalar in self.scalars}
        reads_an_array = any(leaf[0] != "name" or leaf[1] in self.contract.axis_names() for leaf in leaves)
        return reads_an_array and not any(leaf[0] == "name" and leaf[1] in scalars for leaf in leaves)

    def depends_on_a_size(self, name: str) -> bool:
        """Tell whether a value is worked out from a length or a stride."""
        axes = [axis for spec in self.contract.arrays for axis in spec.axes]
        sizes = {leaf[1] for leaf in self.reached_from(axes) if leaf[0] in ("name", "star")}
        leaves = self.reached_from([("name", name)], follow=computed_from)
        return any(leaf[0] == "stride" or (leaf[0] == "name" and leaf[1] in sizes) for leaf in leaves)

    def trees(self) -> Iterator[Node]:
        """Every expression of the contract, and every axis."""
        contract = self.contract
        yield from (axis for spec in contract.arrays for axis in spec.axes)
        yield from (each.expression.tree for each in (*contract.values, *contract.options))
        yield from (condition.tree for condition in contract.requires)

    def _told_strides(self) -> set[Node]:
        """Those that reach the kernel, or that `requires` says are equal to one that does."""
        fillers = [*self.binding.fillers.values(), *self.chosen_params]
        if self.binding.has_hidden_fields(self.contract):
            fillers += self.values
        told = {stride for name in fillers for stride in self._strides_in(("name", name))}
        equations = [part for each in self.contract.requires for part in conjuncts(each.tree) if part[0] == "=="]
        for _, *sides in (*equations, *reversed(equations)):  # A chain may be written from either end.
            strides = [self._strides_in(side) for side in sides]
            if any(each and each <= told for each in strides):
                told = told.union(*strides)
        return told

    def _strides_in(self, tree: Node) -> set[Node]:
        leaves = self.reached_from([tree], follow=computed_from)
        in_range = [
            leaf for leaf in leaves if leaf[0] == "stride" and leaf[1] in self.specs and self.specs[leaf[1]].axes
        ]
        return {(name, axis % len(self.specs[name].axes)) for _, name, axis in in_range}

    def _free_axes(self, spec: ArraySpec, told_strides: set[Node]) -> frozenset[int]:
        """The axes that may have any stride, since the kernel is told it."""
        types = [place.type for place in self.binding.places_of(spec.name)]
        if types and all(isinstance(type_, Strided) and not type_.order for type_ in types):
            return frozenset(range(len(spec.axes)))
        return frozenset(axis for name, axis in told_strides if name == spec.name)

    def stride_rule(self, spec: ArraySpec) -> tuple[int | None, int, frozenset[int], bool]:
        """The arguments of `fitted_strides` that are the same for every call."""
        return spec.star, len(spec.axes), self.free_axes[spec.name], spec.is_written

    def reads_layouts(self, tree: Node) -> bool:
        """Whether its value can differ between arrays of one shape."""
        return any(leaf[0] in ("stride", "alignment") for leaf in self.reached_from([tree]))

    def reached_from(self, trees: Iterable[Node], follow: Callable[[Node], Iterable[Node]] = leaves_in) -> list[Node]:
        """The leaves that these trees read, themselves or through values and the shapes of outputs."""
        waiting = [leaf for tree in trees for leaf in follow(tree)]
        reached: dict[Node, None] = {}
        while waiting:
            leaf = waiting.pop()
            if leaf not in reached:
                reached[leaf] = None
                waiting += [inner for tree in self._needed_for(leaf) for inner in follow(tree)]
        return list(reached)

    def _needed_for(self, leaf: Node) -> tuple[Node, ...]:
        kind, name = leaf[:2]
        if kind == "name" and name in self.values:
            return (self.values[name].tree,)
        return self.specs[name].axes if kind == "stride" and name in self.specs else ()

    def kernel_names_in(self, *trees: Node) -> set[str]:
        return {leaf[1] for leaf in self.reached_from(trees) if leaf[0] == "name"} & self.kernel_names
