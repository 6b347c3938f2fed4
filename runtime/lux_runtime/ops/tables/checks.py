"""Checks a contract: for names that are unknown, taken twice or unused, and for values of the wrong kind.

The build and `lux.op` run this. A precompiled op loads it only for a variant that was not built.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from ...model import dtypes
from ...model.contract import NAMED_AXES, ArraySpec, Contract, Node
from ...model.description import EntryPointInfo
from ...model.errors import ArgumentError
from ...model.signature import Signature
from ..call import CALL_OPTIONS, python_name
from . import kernel_checks
from .binding import Binding, dtype_sources
from .expressions import ATTRIBUTES, COMPARISONS, LEAVES, leaf_text, leaves_in
from .info import INTEGERS, NUMBERS, WORDS, OpInfo
from .reader import BOOL_OPTIONS, SIZE_OPTIONS, TableReader, nearest

_MAX_SIZES = 3
_MAX_CHAIN = 64  # Of values that each need the one before.
_MAX_DEGREE = 256  # Repeated squaring would take for ever to work out.
_ON_INTEGERS = ("<<", ">>", "&", "|", "ceil_div", "log2", "next_power_of_2")


def read_contract(entry_point: EntryPointInfo, table: dict[str, Any]) -> tuple[Contract, list[str]]:
    """Return the contract of a table, and all of its errors. Each error begins with its key."""
    reader = TableReader(table)
    op = OpInfo(entry_point, reader.contract())
    checker = _TableChecker(op)
    errors = [*reader.errors, *checker.errors(), *kernel_checks.signature_errors(op, checker.kinds)]
    if not reader.errors:  # What could not be read may have used something.
        errors += list(_unused(op)) or _dropped_by_a_twin(op)
    if not errors:  # Most of these would follow from any other.
        errors += kernel_checks.code_errors(op)
    return op.contract, list(dict.fromkeys(errors))


def contract_for_op(entry_point: EntryPointInfo, table: dict[str, Any]) -> Contract:
    """Return the contract for the keywords of `lux.op`, or raise with all of their errors."""
    function = table.get("backward")
    if callable(function):
        path = f"{getattr(function, '__module__', None) or 'function'}:{getattr(function, '__name__', 'backward')}"
        table = table | {"backward": path.replace("<", "").replace(">", "")}
    contract, errors = read_contract(entry_point, table)
    if errors:
        count = "a mistake" if len(errors) == 1 else f"{len(errors)} mistakes"
        raise ArgumentError("\n  ".join((f"The contract of {entry_point.label} has {count}:", *errors)))
    return contract


def check_variant(op: OpInfo, binding: Binding, signature: Signature, file: str) -> None:
    """Raise if the contract does not fit a signature that the build has not seen."""
    errors = list(kernel_checks.binding_errors(op, binding, file, kinds_of(op)))
    errors = errors or list(kernel_checks.variant_code_errors(op, binding, signature, file))
    if errors:
        raise ArgumentError("\n  ".join((f"{op.label}: its contract does not fit this variant:", *errors)))


def kinds_of(op: OpInfo) -> dict[str, str]:
    """Return the kind of each of a contract's names, such as "array", "int" or "number"."""
    return _TableChecker(op).kinds


class _WrongKind(Exception):
    pass


def _kind_of(tree: Node, kinds: Mapping[str, str]) -> str:
    """Return the kind of a tree's value. A name that `kinds` lacks counts as a number, and is reported elsewhere."""
    operator, *operands = tree
    if operator == "literal":
        return type(operands[0]).__name__
    if operator in NAMED_AXES:
        return kinds.get(operands[0], "number")
    if operator in ATTRIBUTES:
        return "bool" if operator == "is none" else "int"
    found = [_kind_of(operand, kinds) for operand in operands]
    if operator in ("==", "!=") and set(found) <= {"str", "number"}:
        return "bool"
    if operator == "if" and found[0] in NUMBERS and set(found[1:]) == {"str"}:
        return "str"
    allowed = INTEGERS if operator in _ON_INTEGERS else NUMBERS
    for operand, kind in zip(operands, found, strict=True):
        if kind not in allowed:
            what = leaf_text(operand) if operand[0] == "name" else "an operand"
            raise _WrongKind(f"`{operator}` cannot take {what}, which is {WORDS[kind]}")
    return _kind_of_result(operator, found[1:] if operator == "if" else found)


def _kind_of_result(operator: str, operands: list[str]) -> str:
    if operator == "list":
        return "list"
    if operator in COMPARISONS:
        return "bool"
    if operator == "/" or "float" in operands:
        return "float"
    if operator in ("and", "or", "if") and set(operands) == {"bool"}:
        return "bool"
    return "int" if set(operands) <= {"bool", "int"} else "number"


def _degree(tree: Node, of_names: Mapping[str, int]) -> int:
    """Return how many numbers are multiplied in a tree's value, at most. That bounds its size."""
    kind, *operands = tree
    if kind in ("literal", *LEAVES):
        return of_names.get(operands[0], 1) if kind == "name" else 1
    degrees = [_degree(operand, of_names) for operand in operands]
    return sum(degrees) if kind == "*" else max(degrees, default=1)


class _TableChecker:
    """Finds the errors that a contract has in itself."""

    def __init__(self, op: OpInfo) -> None:
        self.op = op
        self.axes = op.contract.axis_names()
        self.stars = {axis[1] for spec in op.contract.inputs for axis in spec.axes if axis[0] == "star"}
        self.kinds = dict.fromkeys(op.kernel_names, "number") | dict.fromkeys(self.axes, "int")  # By name.
        for name, scalar in op.scalars.items():
            self.kinds[name] = "list" if scalar.is_list else scalar.kind
        self.kinds |= dict.fromkeys(op.specs, "array")
        for name, expression in op.values.items():
            try:
                self.kinds.setdefault(name, _kind_of(expression.tree, self.kinds))
            except _WrongKind:
                self.kinds[name] = "number"

    def errors(self) -> Iterator[str]:
        contract = self.op.contract
        yield from self._taken_twice()
        if not any(spec.is_written for spec in contract.arrays):
            yield "outputs: the op writes nothing; give it an output, or list an input in `mutates`"
        for spec in contract.arrays:
            yield from self._in_shape(spec)
            yield from self._in_aliases(spec)
        yield from self._in_values()
        if contract.independent:
            yield from self._in_independent(contract.independent)
        for name in self.op.chosen_params:
            yield from self._in_chosen_param(name)
        if contract.tune_by:
            yield from self._in_tune_by(contract.tune_by.tree)
        for condition in contract.requires:
            yield from self._in_expression("requires", condition.tree, NUMBERS, "a condition")
        for option in contract.options:
            key = f"{option.backend}.{option.name}".lstrip(".")
            yield from self._in_option(key, option.name, option.expression.tree)

    def _taken_twice(self) -> Iterator[str]:
        op = self.op
        groups: dict[str, Collection[str]] = {
            "an input": [spec.name for spec in op.contract.inputs],
            "an output": op.output_names,
            "an axis": self.axes,
            "a value": op.values,
            "a scalar": dict(op.contract.scalars),
            "a constant": sorted(op.constants),
        }
        meanings_by_name = defaultdict(list)
        for meaning, names in groups.items():
            for name in names:
                meanings_by_name[name].append(meaning)
        for name, meanings in meanings_by_name.items():
            if len(meanings) > 1:
                advice = ". To write into an input, list it in `mutates`" if meanings[1] == "an output" else ""
                yield f"{name}: is both {' and '.join(meanings)}; rename one{advice}"
        for name, count in Counter(map(python_name, op.argument_names + op.output_names)).items():
            if name in CALL_OPTIONS:
                yield f'{name}: is an option of every op. Call it something else, and set values.{name} = "that name"'
            elif count > 1 and name.endswith("_"):
                yield f"{name}: is also what Python calls {name[:-1]}; rename one"

    def _in_shape(self, spec: ArraySpec) -> Iterator[str]:
        key = kernel_checks.key_of(self.op, spec)
        if spec.dtype_from and spec.dtype_from not in (known := dtype_sources(self.op.entry_point)):
            yield f"{key}: unknown dtype {spec.dtype_from!r}; the dtypes are {', '.join((*dtypes.SIZES, *known))}"
        for axis in spec.axes:
            if axis[0] == "star" and axis[1] not in self.stars:
                yield f"{key}: no input has *{axis[1]}"
            elif axis[0] == "name" and axis[1] in self.stars and spec in self.op.contract.inputs:
                yield f"{key}: {axis[1]} is one axis here, and *{axis[1]} elsewhere; rename one"
            else:
                yield from self._in_expression(key, axis, INTEGERS, "an integer")
        if any(map(self.op.reads_layouts, spec.axes)):
            yield f"{key}: a shape cannot depend on a stride or an alignment, which a tracer does not know"

    def _in_aliases(self, output: ArraySpec) -> Iterator[str]:
        key, inputs = f"may_alias.{output.name}", {spec.name: spec for spec in self.op.contract.inputs}
        for name in output.aliases:
            if name not in inputs:
                yield f"{key}: {name} is not one of the inputs; {nearest(name, inputs)}"
            elif inputs[name].axes != output.axes:
                yield f'{key}: {name} has the shape "{inputs[name].text}", and needs that of {output.name}'
            elif inputs[name].is_written:
                yield f"{key}: {name} is in `mutates`, so the two would be written over each other"

    def _in_values(self) -> Iterator[str]:
        later = set(self.op.values)
        depths: dict[str, int] = {}
        degrees: dict[str, int] = {}
        for name, expression in self.op.values.items():
            used = [leaf[1] for leaf in leaves_in(expression.tree) if leaf[0] == "name"]
            for other in later.intersection(used) - {*self.axes, *self.op.specs}:
                yield f"values.{name}: uses {other}, which must come before it"
            later.discard(name)
            depths[name] = 1 + max((depths.get(other, 0) for other in used), default=0)
            if depths[name] == _MAX_CHAIN + 1:
                yield f"values.{name}: ends a chain of more than {_MAX_CHAIN} values, which is the limit"
            degrees[name] = _degree(expression.tree, degrees)
            if degrees[name] > _MAX_DEGREE:
                yield f"values.{name}: multiplies more than {_MAX_DEGREE} numbers, which is the limit"
                degrees[name] = 1
            yield from self._in_expression(f"values.{name}", expression.tree, WORDS, "")

    def _in_independent(self, name: str) -> Iterator[str]:
        if name not in self.stars:
            named = sorted(filter(str.isidentifier, self.stars))
            yield f"independent: no input has *{name}; {nearest(name, named)}"
            return
        having_it = self.op.contract.independent_axes()
        for spec in self.op.contract.arrays:
            other_axes = [axis for axis in spec.axes if axis != ("star", name)]
            if spec.is_written and spec.name not in having_it:
                yield f"independent: {spec.name} is written and has no *{name}, so all members of that would share it"
            elif name in self.op.names_in(*other_axes):
                yield f'independent: the shape of {spec.name} ("{spec.text}") has an axis that depends on {name}'

    def _in_chosen_param(self, name: str) -> Iterator[str]:
        if self.kinds[name] not in (*NUMBERS, "str"):
            yield f"{name}: chooses the variant, and so cannot be {WORDS[self.kinds[name]]}"
        yield from self._in_choice(f"values.{name}", ("name", name))

    def _in_tune_by(self, tree: Node) -> Iterator[str]:
        yield from self._in_expression("tune_by", tree, INTEGERS, "an integer")
        yield from self._in_choice("tune_by", tree)
        if self.op.has_shapes_of_its_variant():
            yield "tune_by: a shape reads a param or a constant, so another variant would give other arrays"

    def _in_choice(self, key: str, tree: Node) -> Iterator[str]:
        from_the_variant = sorted(self.op.kernel_names_in(tree))
        for leaf in self.op.reached_from([tree]):
            if leaf[0] == "itemsize" and leaf[1] in self.op.output_names:
                from_the_variant.append(leaf_text(leaf))
        for other in from_the_variant:
            yield f"{key}: chooses the variant, and so cannot depend on {other}, which the variant gives"

    def _in_option(self, key: str, name: str, tree: Node) -> Iterator[str]:
        items = tree[1:] if tree[0] == "list" and name in SIZE_OPTIONS else (tree,)
        if len(items) > _MAX_SIZES:
            yield f"{key}: has {len(items)} sizes, and can have {_MAX_SIZES}"
        for item in items:
            yield from self._in_expression(key, item, INTEGERS, "a bool" if name in BOOL_OPTIONS else "an integer")

    def _in_expression(self, key: str, tree: Node, allowed: Collection[str], wanted: str) -> Iterator[str]:
        for leaf in leaves_in(tree):
            yield from self._in_leaf(key, leaf)
        try:
            kind = _kind_of(tree, self.kinds)
        except _WrongKind as error:
            yield f"{key}: {error}"
            return
        if kind not in allowed:
            advice = "; divide with // or ceil_div" if kind == "float" else ""
            yield f"{key}: needs {wanted}, and is {WORDS[kind]}{advice}"

    def _in_leaf(self, key: str, leaf: Node) -> Iterator[str]:
        operator, name = leaf[:2]
        spec = self.op.specs.get(name)
        if operator not in ATTRIBUTES:
            if name not in self.kinds:
                yield f"{key}: unknown name {name}; {nearest(name, filter(str.isidentifier, self.kinds))}"
        elif spec is None:
            yield f"{key}: unknown array {name} in {leaf_text(leaf)}; {nearest(name, self.op.specs)}"
        elif operator == "stride" and not -len(spec.axes) <= leaf[2] < len(spec.axes):
            yield f'{key}: {leaf_text(leaf)} is out of range for the shape "{spec.text}"'
        elif operator == "is none" and not spec.is_optional:
            yield f"{key}: {name} is never None, since it is not listed in `optional`"


def _unused(op: OpInfo) -> Iterator[str]:
    bindings = [binding for _, _, binding in kernel_checks.bindings(op)]
    if any(binding.has_hidden_fields for binding in bindings):
        return
    used = _names_used_by(op, bindings)
    unfilled = [path.name for binding in bindings for path in binding.unfilled()]
    hints = dict.fromkeys([*unfilled, *op.entry_point.axes.params])
    inputs = [spec.name for spec in op.contract.inputs]
    for key, names in (("values", op.values), ("scalars", dict(op.contract.scalars)), ("inputs", inputs)):
        for name in names:
            if name not in used:
                hint = f"; {nearest(name, hints)}" if hints else ""
                yield f"{key}.{name}: nothing uses it, and no parameter, field or param has its name{hint}"


def _dropped_by_a_twin(op: OpInfo) -> Iterator[str]:
    bindings_by_file = defaultdict(list)
    for implementation, _, binding in kernel_checks.bindings(op):
        bindings_by_file[implementation.path].append(binding)
    used = {}
    for file, bindings in bindings_by_file.items():
        if not any(binding.has_hidden_fields for binding in bindings):
            used[file] = _names_used_by(op, bindings)
    for name in op.argument_names:
        users = [file for file in used if name in used[file]]
        for file in used:
            if users and file not in users:
                yield (
                    f"{name}: {users[0]} takes it, and {file} does not, so they cannot compute the same. "
                    f"Use it there too. In WGSL, `_ = {name};` counts as a use"
                )


def _names_used_by(op: OpInfo, bindings: list[Binding]) -> set[str]:
    """Return the names that these kernels get, and those that choose their variant or size their launch."""
    names = set(op.chosen_params)
    for binding in bindings:
        names.update(binding.fillers.values(), binding.ambiguous, binding.unfilled_parameters())
    trees: list[Node] = [("name", name) for name in names]
    trees += [condition.tree for condition in op.contract.requires]
    trees += [option.expression.tree for option in op.contract.options]
    if op.contract.tune_by:
        trees.append(op.contract.tune_by.tree)
    return op.names_in(*trees, *op.contract.axes())
