"""Where a shader's type has padding, and so how an array that leaves it out can be told."""

from __future__ import annotations

from ..model import dtypes
from ..model.signature import Scalar, Struct, Vector, dtype_in, is_class

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from ..interop.view import RecordFields
    from ..model.signature import Field, Type

_VEC4_LANES = 4


def unpadded_rows(element: Type, stride: int) -> dict[int, tuple[int, Type]]:
    """For each length of a last axis that leaves out padding: the length with it, and the type that is padded."""
    number_sizes = {type_.size for type_, _ in _parts(element, stride) if isinstance(type_, Scalar)}
    if len(number_sizes) != 1:
        return {}
    number_bytes = max(*number_sizes, 1)
    rows = [
        (_bytes_of_numbers(type_) // number_bytes, room // number_bytes, type_)
        for type_, room in _parts(element, stride)
    ]
    whole_rows = {padded for _, padded, _ in rows}
    if not stride % (_VEC4_LANES * number_bytes):
        whole_rows.add(_VEC4_LANES)  # Any such type may be given as vec4s.
    # A last axis of 1 says no more than a flat array does.
    return {dense: (padded, type_) for dense, padded, type_ in rows if 1 < dense < padded and dense not in whole_rows}


def _parts(type_: Type, room: int) -> Iterator[tuple[Type, int]]:
    """The type and all within it, each with the bytes from its start to that of the next."""
    yield type_, room
    if isinstance(type_, Vector):
        yield from _parts(type_.element, type_.stride)
    elif isinstance(type_, Struct) and not is_class(type_):
        ends = [*(field.offset for field in type_.fields[1:]), type_.size]
        for field, end in zip(type_.fields, ends, strict=False):
            yield from _parts(field.type, end - field.offset)


def _bytes_of_numbers(type_: Type) -> int:
    if isinstance(type_, Vector):
        return type_.count * _bytes_of_numbers(type_.element)
    if isinstance(type_, Struct) and type_.fields and not is_class(type_):
        return sum(_bytes_of_numbers(field.type) for field in type_.fields)
    return type_.size


def _end_of_numbers(type_: Type) -> int:
    """Its size, less any padding at its end."""
    if isinstance(type_, Vector) and type_.count:
        return (type_.count - 1) * type_.stride + _end_of_numbers(type_.element)
    if isinstance(type_, Struct) and type_.fields:
        return max(field.offset + _end_of_numbers(field.type) for field in type_.fields)
    return type_.size


def has_field(fields: RecordFields, wanted: Field) -> bool:
    """The field at the wanted offset may have another name, but the wanted name may not lie elsewhere."""
    names = [name for name, *_ in fields]
    if dtype_in(wanted.type) is None and wanted.name not in names:
        return True  # A struct of several dtypes may be spelled out as fields of the outer record.
    return any(
        offset == wanted.offset
        and (name == wanted.name or wanted.name not in names)
        and _holds(wanted.type, dtype, size, own_fields)
        for name, offset, dtype, size, own_fields in fields
    )


def _holds(wanted: Type, dtype: str, size: int, own_fields: RecordFields) -> bool:
    """Whether a record's field holds the type, with the padding that lies within that."""
    if size == _bytes_of_numbers(wanted) < _end_of_numbers(wanted):
        return False
    if dtype != dtypes.RECORDS:
        return dtype_in(wanted) in (dtype, None)
    element = wanted
    while isinstance(element, Vector):
        element = element.element
    if not isinstance(element, Struct):
        return True
    is_repeated = wanted.size > element.size
    if is_repeated and size != wanted.size:
        return False
    return all(has_field(own_fields, field) for field in element.fields)
