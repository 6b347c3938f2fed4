"""Where a shader's type has padding, and how an array shows that it holds that."""

from __future__ import annotations

from math import gcd

from ..model import dtypes
from ..model.record import Record
from ..model.signature import Field, Struct, Vector, dtype_in, is_class

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from ..interop.view import RecordFields
    from ..model.signature import Pointer, Type


class Padding(Record):
    """What the shape of an array of numbers must be, for a type with gaps. Lengths are in bytes.

    Nothing else tells 12 floats that are three padded `vec3f` from 12 that are four without their padding.
    """

    row: int  # The last axes must span just this, which is one element.
    unpadded_rows: frozenset[int]  # The last axis must span none of these: each is a part without its padding.
    whole: int  # An array of this size may be flat. It is 0 if an unpadded array could have that size too.


def padding_of(pointer: Pointer) -> Padding | None:
    """Return None for a type with no gaps."""
    element, room, row = pointer.element, pointer.stride, pointer.stride
    fields, array = fields_and_last_array(pointer)
    if array is not None:
        start = fields[-1].offset
        room, row = start + array.stride, gcd(start, array.stride)
        # With one element in its array, the struct has each kind of gap that it can have.
        element = Struct(fields=(*fields[:-1], Field("", array.element, start)), size=room)
    unpadded = _bytes_of_numbers(element)
    if not 0 < unpadded < room:
        return None
    lengths = [(_bytes_of_numbers(part), part_room) for part, part_room in _parts(element, room)]
    whole = pointer.min_bytes or room
    has_any_length = whole == room and "array" in pointer.spelling
    return Padding(
        row=row,
        unpadded_rows=frozenset(length for length, padded in lengths if length < padded and length != row),
        whole=0 if array or (has_any_length and not whole % unpadded) else whole,
    )


def fields_and_last_array(pointer: Pointer) -> tuple[tuple[Field, ...], Vector | None]:
    """For a struct that ends in an array of any length, return its fields and the type of the last."""
    if pointer.min_bytes and not pointer.stride and isinstance(pointer.element, Struct) and pointer.element.fields:
        last = pointer.element.fields[-1].type
        if isinstance(last, Vector):
            return pointer.element.fields, last
    return (), None


def shows_padding(spans: tuple[int, ...], padding: Padding) -> bool:
    """`spans` are those of an `ArrayView`."""
    *parts, nbytes = spans
    has_rows = len(parts) > 1
    if has_rows and parts[1] in padding.unpadded_rows:
        return False
    return padding.row in parts or nbytes == padding.whole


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
