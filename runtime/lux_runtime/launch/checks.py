"""`Check`, the tests that one can name, and the checks that follow from a parameter's type.

Each rule is stated here, or by a backend, once. The checked path runs a check through its test's function, and has
the message. A fast path is generated from the same check, through its test's source.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from math import gcd
from typing import Any

from ..interop.view import WORD_BYTES, RecordFields
from ..model import dtypes
from ..model.record import Record
from ..model.signature import (
    BitField,
    Field,
    Pointer,
    Strided,
    Struct,
    Type,
    Vector,
    array_dtypes,
    dtype_in,
    innermost,
    is_class,
    is_value,
    is_writable,
)


class Check(Record):
    """A rule for an attribute of an `ArrayView`, or of a `Geometry`. An attribute that is None passes."""

    attribute: str
    test: str  # A key of TESTS.
    operand: Any
    need: str  # For the message.
    got: str = "{value}"  # For the message too. It may show `value`, which is the attribute, and its `subject`.
    unless_empty: bool = False  # Whether a launch of no threads is exempt.
    limit_of: str = ""  # The backend, if this is a limit of its device that another backend need not have.


_CONTIGUOUS = Check(
    "is_contiguous", "is true", None, "a C-contiguous array", "a strided or transposed view of shape {subject.shape}"
)
_WRITABLE = Check("writable", "is true", None, "a writable array", "a read-only one")
NOT_A_COPY = Check(
    "is_copy",
    "is false",
    None,
    "an array that can be used in place",
    "one whose DLPack gives a copy. Convert it first, as with torch.from_dlpack, and use the result",
)
WRITTEN = (NOT_A_COPY, _WRITABLE)


# The checks of a parameter


def checks_of(parameter: Field) -> Iterator[Check]:
    if is_value(parameter.type):
        return
    if isinstance(parameter.type, Strided):
        yield from _strided_checks(parameter.type)
    else:
        yield _CONTIGUOUS
    if is_writable(parameter.type):
        yield from WRITTEN
    if isinstance(parameter.type, Pointer):
        yield from _element_checks(parameter.type)
        yield from _size_checks(parameter.type, is_bound=bool(parameter.binding))
        yield from _field_checks(parameter.type)


def _strided_checks(strided: Strided) -> Iterator[Check]:
    element, rank = strided.element, len(strided.shape)
    as_pointer = Pointer(element=element, stride=element.size)
    yield from _element_checks(as_pointer)
    if element.size:
        yield Check("itemsize", "equals", element.size, f"elements of {element.size} bytes", "elements of {value}")
    yield from _field_checks(as_pointer)
    if strided.rank_at is None:
        yield Check("rank", "equals", rank, f"an array of rank {rank}", "one of shape {subject.shape}")
    else:
        yield Check("rank", "is at most", rank, f"an array of at most rank {rank}", "one of rank {value}")
    if any(length is not None for length in strided.shape):
        shape = ", ".join(map(str, strided.shape)).replace("None", "any")
        yield Check("shape", "fits the shape", strided.shape, f"an array of shape ({shape})")
    got_strides = "one with strides of {subject.byte_strides} bytes"
    if strided.order == "C":
        yield _CONTIGUOUS
    elif strided.order == "F":
        yield Check("is_column_major", "is true", None, "a column-major array", got_strides)
    else:
        yield Check("has_whole_strides", "is true", None, "strides of whole elements", got_strides)
    low, high = dtypes.integer_range(strided.index_dtype)
    if not low:
        yield Check("has_negative_stride", "is false", None, "no negative stride", got_strides)
    need = f"an array whose indices fit in {strided.index_dtype}"
    yield Check("index_range", "is at most", high, need, "one that needs {value}, with shape {subject.shape}")


def _element_checks(pointer: Pointer) -> Iterator[Check]:
    if allowed_dtypes := class_dtypes(pointer.element):
        yield from _class_checks(pointer, allowed_dtypes)
        return
    dtype, stride = _array_dtype(pointer), pointer.stride
    lane_size = dtypes.SIZES.get(dtype or "", stride)
    takes_records = dtype is None or stride != lane_size or dtype in dtypes.PARTS
    if dtype is not None:
        allowed = [dtype]
        if takes_records:
            allowed.append(dtypes.RECORDS)
        if dtype.startswith("float") and stride == 2 * lane_size:
            allowed.append(f"complex{8 * stride}")
        if dtype in dtypes.PARTS:  # They may come as pairs of real numbers, or as raw memory.
            allowed += [dtypes.PARTS[dtype], "uint8"]
        if points_to_chars(pointer):
            allowed.append("uint8")
        yield Check("dtype", "is one of", (*allowed, *pointer.packed), f"an array of {(*pointer.packed, dtype)[0]}")
    if takes_records and stride:
        yield Check("record_bytes", "equals", stride, f"records of {stride} bytes", "records of {value}")
    yield from _padding_checks(pointer)


def _padding_checks(pointer: Pointer) -> Iterator[Check]:
    padding = _padding_of(pointer)
    if padding is None:
        return
    lane_size = dtypes.SIZES.get(dtype_in(pointer) or "")
    length = padding.row // lane_size if lane_size else f"{padding.row} // x.itemsize"
    row = length if lane_size else f"{padding.row} bytes"
    need = (
        f"rows of {row}, since {pointer.spelling} is padded. If the array holds that padding, pass "
        f"x.reshape(-1, {length}) or lux.pointer(x), or give it such a last axis in its op's table"
    )
    yield Check("spans", "shows the padding", padding, need, "shape {subject.shape}")
    fields, array = _fields_and_last_array(pointer)
    if array is not None and _padding_of(Pointer(element=array.element, stride=array.stride)):
        # A record does not tell the shape of its last field.
        yield Check("record_bytes", "equals", padding.row, need, "records of {value} bytes")
    else:
        yield from map(_field_check, fields)


def class_dtypes(element: Type) -> tuple[str, ...]:
    """Return the dtypes of the arrays that a pointer to a C++ class takes. There are none for any other element.

    Within a struct, a pointer to an enum or to a pointer counts too. Only the size of those is known.
    """
    if not isinstance(element, Struct) or element.dtype:
        return ()
    if element.takes_only_bytes:
        return ("uint8",)
    allowed = array_dtypes(element) if is_class(element) or not element.fields else []
    if not (allowed or is_class(element)):
        if element.fields or not element.spelling or not element.size:
            return ()
        allowed = [dtype for dtype, size in dtypes.SIZES.items() if "int" in dtype and size == element.size]
    for whole, part in dtypes.PARTS.items():
        if part in allowed and element.size == dtypes.SIZES[whole]:
            allowed.append(whole)
    return tuple(dict.fromkeys((*allowed, dtypes.RECORDS, "uint8")))


def _class_checks(pointer: Pointer, allowed: tuple[str, ...]) -> Iterator[Check]:
    stride = pointer.stride
    numbers = [dtype for dtype in allowed if dtype not in (dtypes.RECORDS, "uint8")]
    kinds = [f"an array of {' or '.join(numbers)}"] if numbers else []
    if dtypes.RECORDS in allowed:
        kinds.append("records")
    yield Check("dtype", "is one of", allowed, ", ".join([*kinds, "raw memory as uint8, or lux.pointer(array)"]))
    if stride:
        yield Check("record_bytes", "equals", stride, f"records of {stride} bytes", "records of {value}")
    if numbers and is_class(pointer.element) and 0 < _bytes_without_padding(pointer.element) < stride:
        need = f"a last axis of {stride} bytes, since {pointer.element.spelling} is padded to that"
        yield Check("last_axis_bytes", "equals", stride, need, "shape {subject.shape}")


def _bytes_without_padding(type_: Type) -> int:
    if isinstance(type_, Vector):
        return type_.count * _bytes_without_padding(type_.element)
    if isinstance(type_, Struct) and is_class(type_):
        return sum(_bytes_without_padding(field.type) for field in type_.fields)
    return dtypes.SIZES.get(type_.dtype, type_.size) if isinstance(type_, BitField) else type_.size


def points_to_chars(pointer: Pointer) -> bool:
    """Tell whether it is `char*`, which is C's name for bytes of either sign."""
    return pointer.spelling.removeprefix("const ") == "char*"


def _array_dtype(pointer: Pointer) -> str | None:
    """Return the dtype of its numbers, or None if no array has that, as for 128-bit integers."""
    dtype = dtype_in(pointer)
    return None if dtype in dtypes.WIDE_INTEGERS else dtype


def _size_checks(pointer: Pointer, is_bound: bool) -> Iterator[Check]:
    stride, min_bytes = pointer.stride, pointer.min_bytes
    # C++ code may read a plain array through a vector pointer, and handle what is left over by itself.
    may_have_a_tail = _array_dtype(pointer) not in (None, *dtypes.PARTS) and not (is_bound or is_class(pointer.element))
    if pointer.packed and stride == WORD_BYTES:  # Its last word is padded.
        yield Check("padded_bytes", "is at least", min_bytes, f"at least {min_bytes} bytes")
        return
    if stride > 1 and not may_have_a_tail:
        yield Check("nbytes", "is a multiple of", stride, f"whole elements of {stride} bytes", "{value} bytes")
    if min_bytes:
        may_be_empty = min_bytes <= stride and "array" in pointer.spelling
        attribute = "nonzero_bytes" if may_be_empty else "nbytes"
        yield Check(attribute, "is at least", min_bytes, f"at least {min_bytes} bytes")


def _field_check(field: Field) -> Check:
    need = f"records with {field} at byte {field.offset}"
    if isinstance(field.type, (Vector, Struct)) and field.type.size:
        need += f", laid out as its {field.type.size} bytes are, with any padding"
    return Check("fields", "has the field", field, need, "{subject.field_summary}")


def _field_checks(pointer: Pointer) -> Iterator[Check]:
    """Yield the checks of an array of structs.

    A shader's records must have its fields, and a plain array one of their dtypes, or bytes. For C++, records are
    checked as raw structs are.
    """
    fields = pointer.record_fields
    if is_class(pointer.element):
        for index, field in enumerate(fields):
            need = f"records with {field} at byte {field.offset}"
            yield Check("fields", "agrees with the field", (pointer.element, index), need, "{subject.field_summary}")
    if is_class(pointer.element) or isinstance(pointer.element, Vector) or dtype_in(pointer) in dtypes.PARTS:
        need = "records with the element's own types of number at its offsets, or lux.pointer(array)"
        yield Check("fields", "has the numbers of", pointer.element, need, "{subject.field_summary}")
        return
    yield from map(_field_check, fields)
    known = [dtype_in(field.type) or "" for field in fields]
    if fields and all(known):
        allowed = tuple(sorted({"uint8", *known}))
        yield Check("number_dtype", "is one of", allowed, f"records, or an array of {' or '.join(allowed)}")


# Where a shader's type has padding, and how an array shows that it holds that


class Padding(Record):
    """What the shape of an array of numbers must be, for a type with gaps. Lengths are in bytes.

    Nothing else tells 12 floats that are three padded `vec3f` from 12 that are four without their padding.
    """

    row: int  # The last axes must span just this, which is one element.
    unpadded_rows: frozenset[int]  # The last axis must span none of these: each is a part without its padding.
    whole: int  # An array of this size may be flat. It is 0 if an unpadded array could have that size too.


def _padding_of(pointer: Pointer) -> Padding | None:
    """Describe the gaps in a pointer's elements. Return None if there are none."""
    element, room, row = pointer.element, pointer.stride, pointer.stride
    fields, array = _fields_and_last_array(pointer)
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
    if array or (has_any_length and not whole % unpadded):
        whole = 0
    unpadded_rows = frozenset(length for length, padded in lengths if length < padded and length != row)
    return Padding(row, unpadded_rows, whole)


def _fields_and_last_array(pointer: Pointer) -> tuple[tuple[Field, ...], Vector | None]:
    """Return the fields of a struct that ends in an array of any length, and the type of that array."""
    if pointer.min_bytes and not pointer.stride and isinstance(pointer.element, Struct) and pointer.element.fields:
        last = pointer.element.fields[-1].type
        if isinstance(last, Vector):
            return pointer.element.fields, last
    return (), None


def _shows_padding(spans: tuple[int, ...], padding: Padding) -> bool:
    """Tell whether the `spans` of an `ArrayView` show that it holds the padding."""
    *parts, nbytes = spans
    has_rows = len(parts) > 1
    if has_rows and parts[1] in padding.unpadded_rows:
        return False
    return padding.row in parts or nbytes == padding.whole


def _parts(type_: Type, room: int) -> Iterator[tuple[Type, int]]:
    """Yield the type and all within it, each with the bytes from its start to that of the next."""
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
    """Return the type's size, less any padding at its end."""
    if isinstance(type_, Vector) and type_.count:
        return (type_.count - 1) * type_.stride + _end_of_numbers(type_.element)
    if isinstance(type_, Struct) and type_.fields:
        return max(field.offset + _end_of_numbers(field.type) for field in type_.fields)
    return type_.size


def _has_field(fields: RecordFields, wanted: Field) -> bool:
    """Tell whether records have a field at its offset. It may have another name, if its own lies nowhere else."""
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
    """Tell whether a record's field holds the type, with the padding that lies within that."""
    if size == _bytes_of_numbers(wanted) < _end_of_numbers(wanted):
        return False
    if dtype != dtypes.RECORDS:
        return dtype_in(wanted) in (dtype, None)
    element = innermost(wanted)
    if not isinstance(element, Struct):
        return True
    is_repeated = wanted.size > element.size
    if is_repeated and size != wanted.size:
        return False
    return all(_has_field(own_fields, field) for field in element.fields)


# The tests


def _agrees_with_field(fields: RecordFields, wanted: tuple[Struct, int]) -> bool:
    from .raw_structs import difference

    struct, index = wanted
    return difference(struct, index, fields) is None


def _has_its_numbers(fields: RecordFields, element: Type) -> bool:
    from .raw_structs import reinterpretation

    return reinterpretation(element, fields) is None


def _fits_shape(shape: tuple[int, ...], wanted: tuple[int | None, ...]) -> bool:
    return all(fixed in (None, length) for length, fixed in zip(shape, wanted, strict=True))


# Each test as a function, and as Python source. A test with no source keeps a call off the fast path.
TESTS: dict[str, tuple[Callable[[Any, Any], object], str | None]] = {
    "is true": (lambda value, _: value, "{value}"),
    "is false": (lambda value, _: not value, "not {value}"),
    "equals": (lambda value, operand: value == operand, "{value} == {operand}"),
    "differs from": (lambda value, operand: value != operand, "{value} != {operand}"),
    "is one of": (lambda value, operand: value in operand, "{value} in {operand}"),
    "is at most": (lambda value, operand: value <= operand, "{value} <= {operand}"),
    "is at least": (lambda value, operand: value >= operand, "{value} >= {operand}"),
    "is a multiple of": (lambda value, operand: not value % operand, "not {value} % {operand}"),
    "is aligned to": (lambda value, operand: not value & (operand - 1), "not {value} & ({operand} - 1)"),
    "has the field": (_has_field, None),
    "shows the padding": (_shows_padding, None),
    "agrees with the field": (_agrees_with_field, None),
    "has the numbers of": (_has_its_numbers, None),
    "fits the shape": (_fits_shape, "{function}({value}, {operand})"),
}
