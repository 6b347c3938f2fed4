"""What is known of a table's op before any call."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from ...launch.launcher import Spelled, help_text
from ...model import dtypes
from ...model.contract import NAMED_AXES, ArraySpec, Contract, Node
from ...model.description import EntryPointInfo
from ...model.signature import BitField, Opaque, Scalar, Strided, Type, Vector
from ..call import CALL_OPTIONS, Argument, Interface, as_result, python_name
from ..layouts import StrideRule
from .binding import Binding, DtypeRules
from .expressions import computed_from, conjuncts, leaves_in

if TYPE_CHECKING:
    from inspect import Signature

MULTIPROCESSORS = "multiprocessors"

# The kinds of value.
NUMBERS = ("bool", "int", "float", "complex", "number")  # A "number" may be any of the others.
INTEGERS = ("bool", "int", "number")
WORDS = {
    "bool": "a bool",
    "int": "an integer",
    "float": "a float",
    "complex": "a complex number",
    "number": "a number",
    "str": "a string",
    "list": "a list",
    "array": "an array",
    "NoneType": "None",
}


def kind_of_type(type_: Type) -> str:
    while isinstance(type_, Vector):
        type_ = type_.element
    if not isinstance(type_, (Scalar, BitField)):
        return "number"
    if type_.dtype in dtypes.PARTS:
        return "complex"
    if type_.dtype == "bool":
        return "bool"
    return "float" if "float" in type_.dtype else "int"


def _kind_of_default(default: Any) -> str:
    items = default if isinstance(default, tuple) else (default,)
    kinds = {type(item).__name__ for item in items}
    return kinds.pop() if len(kinds) == 1 else "float"


class OpInfo:
    """All that follows from a contract and its kernel's signatures. The contract may still have errors."""

    def __init__(self, entry_point: EntryPointInfo, contract: Contract) -> None:
        if entry_point.is_triton:
            from ...model.triton import as_declared

            entry_point = as_declared(entry_point, contract)
        first = entry_point.implementations[0]
        self.entry_point = entry_point
        self.contract = contract
        self.label = f"{entry_point.label}.op"
        self.specs = {spec.name: spec for spec in contract.arrays}
        self.values = {value.name: value.expression for value in contract.values}
        self.binding = Binding(contract, first.parameters)
        self.dtypes = DtypeRules(entry_point, contract, self.binding)

        self.scalars = self._scalars()
        inputs = [Argument(spec.name, "array", has_default=spec.is_optional) for spec in contract.inputs]
        self.arguments = (*inputs, *self.scalars.values())
        self.argument_names = tuple([argument.name for argument in self.arguments])
        self.output_names = tuple([spec.name for spec in contract.outputs])
        self.interface = self._interface()

        # The table names the constants. A kernel that is loaded already has only its signature to do so.
        self.constants = set(dict(first.constants))
        if first.builds:
            self.constants.update(dict(first.builds[0].signature.constants))
        self.chosen_params = self._chosen_params()
        self.derived_params = tuple(filter(self._follows_from_arrays, self.chosen_params))
        # The names that only a loaded kernel has values for.
        self.kernel_names = {*self.constants, *entry_point.axes.params, MULTIPROCESSORS}
        self.kernel_names -= {*contract.names(), *self.scalars}
        # The conditions that can be checked with no kernel loaded.
        self.early_conditions = [
            condition for condition in contract.requires if not self.kernel_names_in(condition.tree)
        ]
        told_strides = self._told_strides()
        self.free_axes = {spec.name: self._free_axes(spec, told_strides) for spec in contract.arrays}

    def _scalars(self) -> dict[str, Argument]:
        """Return the scalar arguments in the kernel's order. Those that only expressions use come last."""
        defaults = dict(self.contract.scalars)
        number_types: tuple[type, ...] = (Scalar, BitField, Vector)
        if not self.binding.has_hidden_fields:  # Otherwise an opaque parameter may be the struct that hides them.
            number_types += (Opaque,)
        scalars = {}
        for path in self.binding.paths.values():
            name = self.binding.fillers.get(path)
            is_argument = name in defaults or (name is None and path.is_parameter)
            if is_argument and isinstance(path.type, number_types) and path.name not in scalars:
                scalars[path.name] = Argument(
                    name=path.name,
                    kind="number" if self.dtypes.may_vary(path) else kind_of_type(path.type),
                    is_list=isinstance(path.type, Vector),
                    has_default=name in defaults,
                    default=defaults.get(path.name),
                )
        for name, default in defaults.items():
            if name not in scalars:
                scalars[name] = Argument(name, _kind_of_default(default), isinstance(default, tuple), True, default)
        return scalars

    def _interface(self) -> Interface:
        defaults = [(argument.name, argument.default) for argument in self.arguments if argument.has_default]
        keywords = {}
        for name in (*self.argument_names, *self.output_names, *CALL_OPTIONS):
            keywords[python_name(name)] = keywords[name] = name
        return self.label, self.argument_names, len(self.arguments), tuple(defaults), tuple(keywords.items())

    def _chosen_params(self) -> list[str]:
        """Return the variant's params that the contract fills. An axis `T` has nothing to do with a type `T`."""
        params = list(dict(self.entry_point.axes.params))
        axes = set(self.contract.axis_names())
        for implementation in self.entry_point.implementations:
            for parameter in implementation.declaration.template_parameters:
                params.append(parameter.name)
                if parameter.kind == "type":
                    axes.discard(parameter.name)
        fillers = {*axes, *self.values, *dict(self.contract.scalars)}
        return [name for name in dict.fromkeys(params) if name in fillers]

    def _follows_from_arrays(self, name: str) -> bool:
        """Tell whether the arrays alone give a value, so that a twin which is given them knows it anyway."""
        reads_an_array = False
        for kind, used, *_ in self.reached_from([("name", name)]):
            if kind == "name" and used in self.scalars:
                return False
            reads_an_array |= kind != "name" or used in self.contract.axis_names()
        return reads_an_array

    def depends_on_a_size(self, name: str) -> bool:
        """Tell whether a value is worked out from a length or a stride."""
        sizes = {leaf[1] for leaf in self.reached_from(self.contract.axes()) if leaf[0] in NAMED_AXES}
        leaves = self.reached_from([("name", name)], follow=computed_from)
        return any(leaf[0] == "stride" or (leaf[0] == "name" and leaf[1] in sizes) for leaf in leaves)

    def _told_strides(self) -> set[tuple[str, int]]:
        """Return the strides that reach the kernel, or that `requires` says are equal to one that does."""
        fillers = [*self.binding.fillers.values(), *self.chosen_params]
        if self.binding.has_hidden_fields:
            fillers += self.values
        told = {stride for name in fillers for stride in self._strides_in(("name", name))}
        conditions = [part for condition in self.contract.requires for part in conjuncts(condition.tree)]
        for operator, *sides in (*conditions, *reversed(conditions)):  # A chain may be written from either end.
            if operator == "==":
                left, right = map(self._strides_in, sides)
                if (left and left <= told) or (right and right <= told):
                    told |= left | right
        return told

    def _strides_in(self, tree: Node) -> set[tuple[str, int]]:
        """Return the array and the axis of each stride that a value is computed from."""
        strides = set()
        for kind, name, *axis in self.reached_from([tree], follow=computed_from):
            if kind == "stride" and name in self.specs and self.specs[name].axes:
                strides.add((name, axis[0] % len(self.specs[name].axes)))
        return strides

    def _free_axes(self, spec: ArraySpec, told_strides: set[tuple[str, int]]) -> frozenset[int]:
        """Return the axes that may have any stride, since the kernel is told it."""
        paths = self.binding.paths_of(spec.name)
        if paths and all(isinstance(path.type, Strided) and not path.type.order for path in paths):
            return frozenset(range(len(spec.axes)))
        return frozenset(axis for name, axis in told_strides if name == spec.name)

    def stride_rule(self, spec: ArraySpec) -> StrideRule:
        return spec.star, len(spec.axes), self.free_axes[spec.name]

    def reads_layouts(self, tree: Node) -> bool:
        """Tell whether a value can differ between arrays of one shape."""
        return any(leaf[0] in ("stride", "alignment") for leaf in self.reached_from([tree]))

    def reached_from(self, trees: Iterable[Node], follow: Callable[[Node], Iterable[Node]] = leaves_in) -> list[Node]:
        """Return the leaves that these trees read, themselves or through values and the shapes of outputs."""
        waiting = [leaf for tree in trees for leaf in follow(tree)]
        reached: dict[Node, None] = {}
        while waiting:
            leaf = waiting.pop()
            if leaf in reached:
                continue
            reached[leaf] = None
            kind, name = leaf[:2]
            if kind == "name" and name in self.values:
                waiting += follow(self.values[name].tree)
            elif kind == "stride" and name in self.specs:
                for axis in self.specs[name].axes:
                    waiting += follow(axis)
        return list(reached)

    def names_in(self, *trees: Node) -> set[str]:
        return {leaf[1] for leaf in self.reached_from(trees) if leaf[0] == "name"}

    def kernel_names_in(self, *trees: Node) -> set[str]:
        return self.names_in(*trees) & self.kernel_names

    def has_shapes_of_its_variant(self) -> bool:
        """Tell whether an array's shape reads a param or a constant. Then no other variant can stand in."""
        return bool(self.kernel_names_in(*self.contract.axes()) - {MULTIPROCESSORS})

    def is_tuned(self) -> bool:
        """Tell whether its calls may pick by a record.

        A contract that was not itself timed must ask for that with `tune_by`, since its grid may suit only the default.
        """
        timing = self.entry_point.timing
        if timing is None or self.has_shapes_of_its_variant():
            return False
        was_timed = not timing.function and self.contract == self.entry_point.contract
        return was_timed or self.contract.tune_by is not None

    def shown_defaults(self) -> list[Argument]:
        """Return the arguments whose defaults a signature can show: those that no required argument follows."""
        shown = []
        for argument in self.arguments:
            shown.append(argument)
            if not argument.has_default:
                shown.clear()
        return shown

    def signature(self) -> Signature:
        from inspect import Parameter, Signature

        parameters = []
        for argument in self.arguments:
            annotation = f"list[{argument.kind}]" if argument.is_list else argument.kind
            if argument.name in self.specs:
                annotation = f"Array[{self.specs[argument.name].text}]"
            default = argument.default if argument in self.shown_defaults() else Parameter.empty
            name, kind = python_name(argument.name), Parameter.POSITIONAL_OR_KEYWORD
            parameters.append(Parameter(name, kind, default=default, annotation=Spelled(annotation)))
        for name in (*self.output_names, *CALL_OPTIONS):
            parameters.append(Parameter(python_name(name), Parameter.KEYWORD_ONLY, default=None))
        returned = [Spelled(f"Array[{spec.text}]") for spec in self.contract.outputs]
        return Signature(parameters, return_annotation=as_result(returned))

    def help_text(self) -> str:
        """Return the signature, the kernel's comment, and what a caller should know beyond the shapes."""
        notes = [f"Requires {condition.text}." for condition in self.contract.requires]
        mutated = [spec.name for spec in self.contract.inputs if spec.is_written]
        if mutated:
            notes.append(f"Writes into {', '.join(mutated)}.")
        for spec in self.contract.outputs:
            if spec.aliases:
                notes.append(f"{spec.name} may be {' or '.join(spec.aliases)}.")
        if self.contract.backward:
            notes.append(f"Its gradient is {self.contract.backward}.")
        return help_text(self.label, self.signature(), self.entry_point.doc, "\n".join(notes))
