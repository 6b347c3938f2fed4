"""The calls that a kernel's table stands for, as the variants that Triton would compile for them. Pure."""

from collections.abc import Iterator
from itertools import product
from typing import Any

from lux_runtime.model import dtypes
from lux_runtime.model.contract import ArraySpec
from lux_runtime.model.errors import ArgumentError
from lux_runtime.model.signature import Pointer
from lux_runtime.model.triton import Dtype, Texts, TritonInterface, TritonParameter, constant_value
from lux_runtime.model.variants import Variant
from lux_runtime.ops.placeholders import Buffer, Placeholder
from lux_runtime.ops.symbols import Symbols
from lux_runtime.ops.tables.checks import kinds_of, read_contract
from lux_runtime.ops.tables.info import OpInfo
from lux_runtime.ops.triton.arguments import Arguments, constant_text
from lux_runtime.ops.triton.decorators import completions, constants_in

from ..model import PlannedEntryPoint

# Each length is the first of these, and then the second, so that a heuristic such as `K % BLOCK == 0` goes both ways.
_LENGTHS = (1024, 1023)
_A_LENGTH = object()
_BY_KIND: dict[str, list[Any]] = {"int": [_A_LENGTH], "float": [1.0], "bool": [True], "number": [1.0, _A_LENGTH]}


class Examples:
    """Guesses each argument: from the table's params, from its op, and else from the source."""

    def __init__(self, entry_point: PlannedEntryPoint, interface: TritonInterface) -> None:
        self._info = info = entry_point.as_info()
        self._interface = interface
        declared = info.implementations[0].declaration.parameters
        self._pointers = {field.name for field in declared if isinstance(field.type, Pointer)}
        self._op: OpInfo | None = None
        self.variants = info.axes.variants(info.name) if info.axes.dtypes or info.axes.params else []
        if entry_point.table.op:
            contract, errors = read_contract(info, entry_point.table.op.keys)
            self._op = OpInfo(info, contract)
            self.variants = [] if errors else info.axes.variants(info.name)  # The errors are reported later.

    def of(self, variant: Variant) -> list[Texts]:
        """Return the variants for one of the table's. Raise ArgumentError if the table lacks a constant."""
        variant = variant.replace(dtype=variant.dtype or "float32")
        listed = constants_in(self._info.axes.specialize(variant))
        choices = {name: [value] for name, value in listed.items()}
        for parameter in self._interface.parameters:
            if values := self._values_for(parameter, listed, variant):
                choices[parameter.name] = values
        found: list[Texts] = []
        for mix in product(*choices.values()):
            found += self._specialized(dict(zip(choices, mix, strict=True)), listed)
        return list(dict.fromkeys(found))

    def _specialized(self, given: dict[str, Any], listed: dict[str, Any]) -> Iterator[Texts]:
        """Yield a call's variant, with each mix of the results that its heuristics may have."""
        label, interface = self._info.label, self._interface
        calls = []
        for length in _LENGTHS:
            with_lengths = {name: length if value is _A_LENGTH else value for name, value in given.items()}
            calls.append(next(completions(label, interface, with_lengths)))
        texts = dict(Arguments(label, interface, calls[0]).with_all_hints())
        results = {}
        for name in sorted(interface.computed_names & {p.name for p in interface.parameters if p.is_constexpr}):
            values = [listed[name]] if name in listed else [call[name] for call in calls]
            results[name] = dict.fromkeys(map(constant_text, values))
        for mix in product(*results.values()):
            yield tuple(sorted((texts | dict(zip(results, mix, strict=True))).items()))

    def _values_for(self, parameter: TritonParameter, listed: dict[str, Any], variant: Variant) -> list[Any]:
        name = parameter.name
        if name in listed:
            value = listed[name]
            return [_array(value) if type(value) is Dtype and not parameter.is_constexpr else value]
        if self._op and (values := _in_a_contract(self._op, parameter, variant)):
            return values
        if parameter.is_constexpr or name in self._interface.computed_names:
            return []
        if name in self._pointers or parameter.annotation.startswith("*"):
            return [_array(str(variant.dtype))]
        return [_A_LENGTH] if parameter.default is None else [constant_value(parameter.default)]


def _in_a_contract(op: OpInfo, parameter: TritonParameter, variant: Variant) -> list[Any]:
    name = parameter.name
    if array := op.contract.array_behind(name):
        spec = op.specs[array]
        example = _array(op.dtypes.by_declaration(spec, variant) or str(variant.dtype), spec)
        return [example, None] if spec.is_optional else [example]
    tree = op.values[name].tree if name in op.values else ("",)
    if tree[0] == "literal":
        return [tree[1]]
    if parameter.is_constexpr:
        defaults = dict(op.contract.scalars)
        return [defaults[name]] if name in defaults else []
    if tree[0] == "stride" and tree[2] in (-1, len(op.specs[tree[1]].axes) - 1):
        return [1]
    default = dict(op.contract.scalars).get(name)
    return _BY_KIND.get(kinds_of(op).get(name, "") if default is None else type(default).__name__, [])


def _array(dtype: str, spec: ArraySpec | None = None) -> Placeholder:
    if dtype not in dtypes.SIZES:
        raise ArgumentError(f"{dtype} is no dtype")
    return Placeholder(Symbols(), Buffer(_LENGTHS[:1] * (len(spec.axes) if spec else 2), dtype))
