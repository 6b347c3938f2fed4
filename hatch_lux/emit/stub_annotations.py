"""What a type stub says that each parameter takes. A C++ struct gets a TypedDict of its fields."""

import re
from collections.abc import Sequence

from lux_runtime.model.signature import BitField, Field, Pointer, Scalar, Strided, Struct, Type, Vector, is_class

from . import literals

# What a struct takes other than a dict. A NumPy record is an _Array, since it has a shape.
_OTHER_FORMS = """\
import ctypes as _ctypes

_Bytes: _t.TypeAlias = _b.bytes | _b.bytearray | _b.memoryview
_LaidOut: _t.TypeAlias = _Bytes | _ctypes.Structure | _ctypes.Union | _Array
_InOrder: _t.TypeAlias = _b.tuple[_t.Any, ...] | _b.list[_t.Any]
"""


class Annotations:
    """For one family."""

    def __init__(self) -> None:
        self._dict_names: dict[tuple[str, str], str] = {}  # By the struct's name and the text of its fields.
        self._needs_other_forms = False

    def definitions(self) -> list[str]:
        """Those that the annotations so far refer to."""
        typed_dicts = [
            f'{name} = _t.TypedDict(\n    "{name}",\n    {fields},\n    total=False,\n)\n'
            for (_, fields), name in self._dict_names.items()
        ]
        return [_OTHER_FORMS, *typed_dicts] if self._needs_other_forms else []

    def of(self, in_each_variant: Sequence[Field]) -> str:
        if all(isinstance(field.type, Pointer) and field.binding for field in in_each_variant):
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
        """Its name. Structs that share theirs and differ in their fields are numbered."""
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
            name, taken = f"_Struct_{struct_name}", set(self._dict_names.values())
            numbered = (f"{name}_{number}" for number in range(2, len(taken) + 3))
            self._dict_names[key] = next(each for each in (name, *numbered) if each not in taken)
        return self._dict_names[key]
