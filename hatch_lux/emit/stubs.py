"""Type stubs: each kernel's parameters, its variant axes, its op and its comment."""

import re
from collections.abc import Iterator, Sequence

from lux_runtime.backends import BACKENDS
from lux_runtime.launch import OPTION_NAMES
from lux_runtime.model.description import EntryPointInfo, Implementation
from lux_runtime.model.signature import BitField, Field, Pointer, Scalar, Strided, Struct, Type, Vector, is_class
from lux_runtime.model.triton import OPTIONS
from lux_runtime.model.variants import DTYPE, KINDS, SIZE
from lux_runtime.ops.call import CALL_OPTIONS, Argument, python_name
from lux_runtime.ops.tables.info import OpInfo
from lux_runtime.package.variants import has_axis

from ..plan import names
from . import literals

# Imports take private names, since a kernel may be called anything.
_IMPORTS = """\
# mypy: disable-error-code="assignment, override, overload-cannot-match, overload-overlap"
# pyright: reportIncompatibleMethodOverride=false, reportIncompatibleVariableOverride=false
# pyright: reportOverlappingOverload=false

import builtins as _b
import typing as _t

from {runtime} import Array as _Array
from {runtime} import EntryPoint as _EntryPoint
from {runtime}.launch import Options as _Options
"""
_OP_IMPORTS = """\
from {runtime} import Op as _Op

_A = _t.TypeVar("_A", bound=_Array)
"""
_SCALAR_ANNOTATIONS = {
    "bool": "_b.bool",
    "int": "_b.int | _t.SupportsIndex",
    "float": "_b.float | _t.SupportsFloat",
    "complex": "_b.complex | _t.SupportsComplex",
    "number": "_b.complex | _t.SupportsFloat",
    "str": "_b.str",
}
# What a struct takes other than a dict. A NumPy record is an _Array, since it has a shape.
_OTHER_FORMS = """\
import ctypes as _ctypes

_Bytes: _t.TypeAlias = _b.bytes | _b.bytearray | _b.memoryview
_LaidOut: _t.TypeAlias = _Bytes | _ctypes.Structure | _ctypes.Union | _Array
_InOrder: _t.TypeAlias = _b.tuple[_t.Any, ...] | _b.list[_t.Any]
"""
_GRID = "_t.Sequence[_t.SupportsIndex] | _t.Callable[[_t.Any], _t.Sequence[_t.SupportsIndex]]"
_RETURN_TYPES = {"__call__": "None", "bind": "_t.Callable[[], None]"}


class _Annotations:
    """What the stub of one family says that each parameter takes. A C++ struct gets a TypedDict of its fields."""

    def __init__(self) -> None:
        self._dict_names: dict[tuple[str, str], str] = {}  # By the struct's name and the text of its fields.
        self._needs_other_forms = False

    def definitions(self) -> list[str]:
        """Return the definitions that the annotations so far refer to."""
        typed_dicts = [
            f'{name} = _t.TypedDict(\n    "{name}",\n    {fields},\n    total=False,\n)\n'
            for (_, fields), name in self._dict_names.items()
        ]
        return [_OTHER_FORMS, *typed_dicts] if self._needs_other_forms else []

    def of(self, in_each_variant: Sequence[Field], backend: str) -> str:
        if not BACKENDS[backend].takes_null and all(isinstance(field.type, Pointer) for field in in_each_variant):
            return "_Array"  # A binding cannot be null.
        return self._any_of([field.type for field in in_each_variant], is_member=False)

    def _any_of(self, types: Sequence[Type], is_member: bool) -> str:
        structs = [type_ for type_ in types if isinstance(type_, Struct) and is_class(type_)]
        choices = [self._single(type_, is_member) for type_ in types if not is_class(type_)]
        if structs:
            self._needs_other_forms = True
            choices.append(f"{self._typed_dict(structs)} | _InOrder | _LaidOut")
        return " | ".join(dict.fromkeys(choices))

    def _single(self, type_: Type, is_member: bool) -> str:
        if isinstance(type_, Pointer):
            return "_Array | None"
        if isinstance(type_, Strided):
            self._needs_other_forms = True
            return "_LaidOut | None"
        if isinstance(type_, Vector) and is_member:
            also_complex = " | _b.complex" if type_.count == 2 else ""
            return f"_t.Sequence[{self._any_of([type_.element], is_member)}] | _Array{also_complex}"
        if not isinstance(type_, (Scalar, BitField)):
            return "_t.Any"
        if "complex" in type_.dtype:
            return "_b.complex | _t.SupportsComplex"
        if "float" in type_.dtype:
            return "_b.float | _t.SupportsFloat"
        return "_b.bool" if type_.dtype == "bool" else "_b.int | _t.SupportsIndex"

    def _typed_dict(self, in_each_variant: Sequence[Struct]) -> str:
        """Return the name of a struct's TypedDict. Structs that share a name and differ in fields are numbered."""
        field_types: dict[str, list[Type]] = {}
        for struct in dict.fromkeys(in_each_variant):
            for field in struct.fields:
                field_types.setdefault(field.name, []).append(field.type)
        rows = [
            f"        {literals.plain(name)}: {self._any_of(types, is_member=True)},\n"
            for name, types in field_types.items()
        ]
        struct_name = re.sub(r"\W", "_", in_each_variant[0].name, flags=re.ASCII)
        key = struct_name, f"{{\n{''.join(rows)}    }}" if rows else "{}"
        if key not in self._dict_names:
            name, number = f"_Struct_{struct_name}", 1
            while name in self._dict_names.values():
                number += 1
                name = f"_Struct_{struct_name}_{number}"
            self._dict_names[key] = name
        return self._dict_names[key]


def family(entry_points: list[EntryPointInfo], runtime: str) -> str:
    annotations = _Annotations()
    classes = ["\n".join(_entry_point(info, annotations)) for info in entry_points]
    has_ops = any(info.contract for info in entry_points)
    imports = _IMPORTS + _OP_IMPORTS if has_ops else _IMPORTS
    return "\n".join((imports.format(runtime=runtime), *annotations.definitions(), *classes))


def _entry_point(info: EntryPointInfo, annotations: _Annotations) -> Iterator[str]:
    doc = info.doc
    if info.contract:
        yield from _op_class(OpInfo(info, info.contract))
    if info.is_triton:
        yield f"class _Launch_{info.name}(_t.Protocol):"
        yield literals.method_head("__call__", _triton_parameters(info), "None") + " ...\n"
    yield f"class _Kernel_{info.name}(_EntryPoint):"
    if doc:
        yield f"    {literals.docstring(doc, ' ' * 4)}"
    if info.contract:
        yield f"    op: _Op_{info.name}"
    body = f"\n        {literals.docstring(doc, ' ' * 8)}" if doc else " ..."
    overloads = [] if info.is_triton else _overloads(info, annotations)
    if info.is_triton:
        yield literals.method_head("__getitem__", [f"grid: {_GRID}", "/"], f"_Launch_{info.name}") + body
    for method, returns in _RETURN_TYPES.items():
        for parameters in overloads:
            if len(overloads) > 1:
                yield "    @_t.overload"
            yield literals.method_head(method, [*parameters, "**_options: _t.Unpack[_Options]"], returns) + body
    axes = list(_variant_keywords(info))
    yield literals.method_head("variant", ["*", *axes] if axes else [], "_t.Self") + " ..."
    yield f"\n{info.name}: _Kernel_{info.name}"
    yield f"{literals.docstring(doc)}\n" if doc else ""


def _triton_parameters(info: EntryPointInfo) -> list[str]:
    """Return the parameters of `kernel[grid]`. Any may be left to a default, a heuristic, a config or the table."""
    own = [names.identifier(field.name, ("self",)) for field in info.implementations[0].parameters]
    options = [name for name in (*OPTIONS, *CALL_OPTIONS) if name not in own]
    return [*(f"{name}: _t.Any = ..." for name in own), "*", *(f"{name}: _t.Any = ..." for name in options)]


def _variant_keywords(info: EntryPointInfo) -> Iterator[str]:
    if has_axis(info, DTYPE):
        yield "dtype: _t.Any = ..."
    if has_axis(info, SIZE):
        yield "size: _b.int = ..."
    if info.axes.flags:
        yield f"flags: _t.Iterable[_t.Literal[{', '.join(map(literals.plain, info.axes.flags))}]] = ..."
    annotations = {}
    for parameter in info.template_parameters:
        annotations[parameter.name] = "_b.int" if parameter.kind in KINDS[SIZE] else "_t.Any"
    for name, axis in info.axes.params.items():
        if axis.labels:
            annotations[name] = f"_t.Literal[{', '.join(map(literals.plain, dict(axis.labels)))}]"
        else:
            annotations[name] = " | ".join(sorted({f"_b.{type(value).__name__}" for value in axis.values}))
    for name, annotation in annotations.items():
        if name == names.identifier(name, reserved=("self", "dtype", "size", "flags")):
            yield f"{name}: {annotation} = ..."


def _overloads(info: EntryPointInfo, annotations: _Annotations) -> list[list[str]]:
    """Return the parameters of each overload. Twins with the same parameter names share one."""
    by_names: dict[frozenset[str], list[str]] = {}
    for implementation in info.implementations:
        parameter_names = frozenset(parameter.name for parameter in implementation.declaration.parameters)
        if parameter_names not in by_names:
            by_names[parameter_names] = _parameters(implementation, annotations)
    return list(by_names.values())


def _parameters(implementation: Implementation, annotations: _Annotations) -> list[str]:
    """Return the parameters, each annotated with all that it takes in any variant.

    One that cannot be given by name makes the earlier ones positional too.
    """
    signatures = [build.signature.parameters for build in implementation.builds] or [implementation.parameters]
    taken, written = ["self", "_options"], []
    positional_count = 0
    for in_each_variant in zip(*signatures, strict=False):
        own_name = in_each_variant[0].name
        name = names.identifier(own_name, taken)
        while name in taken:
            name += "_"
        taken.append(name)
        written.append(f"{name}: {annotations.of(in_each_variant, implementation.backend)}")
        if name != own_name or name in OPTION_NAMES or name.startswith("__"):
            positional_count = len(written)
    return [*written[:positional_count], "/", *written[positional_count:]]


def _op_class(op: OpInfo) -> Iterator[str]:
    """Yield the lines of an op's class. Its arrays are of one class, and so are those that it returns."""
    needs_an_input = any(not spec.is_optional for spec in op.contract.inputs)  # Else nothing may tell that class.
    array = "_A" if needs_an_input and op.contract.outputs else "_t.Any"
    with_defaults = op.shown_defaults()
    parameters = [_op_parameter(op, argument, array, argument in with_defaults) for argument in op.arguments]
    outputs = [f"{python_name(spec.name)}: {array} | None = ..." for spec in op.contract.outputs]
    options = ["stream: _b.object = ...", "backend: _b.str | None = ..."]
    returned = {0: "None", 1: array}.get(len(outputs), f"_b.tuple[{', '.join([array] * len(outputs))}]")
    doc = op.help_text()
    yield f"class _Op_{op.entry_point.name}(_Op):"
    yield f"    {literals.docstring(doc, ' ' * 4)}"
    yield literals.method_head("__call__", [*parameters, "*", *outputs, *options], returned)
    yield f"        {literals.docstring(doc, ' ' * 8)}\n"


def _op_parameter(op: OpInfo, argument: Argument, array: str, shows_default: bool) -> str:
    if argument.name in op.specs:
        annotation = "_Array" if array == "_t.Any" else array
        if argument.has_default:
            annotation += " | None"
    else:
        annotation = _SCALAR_ANNOTATIONS[argument.kind]
    if argument.is_list:
        annotation = f"_t.Sequence[{annotation}]"
    return f"{python_name(argument.name)}: {annotation}{' = ...' if shows_default else ''}"
