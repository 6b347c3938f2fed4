"""Checks a mirror of a C++ struct: a NumPy record or a ctypes structure, which its caller has laid out by hand.

A mirror may name its fields as it likes. One that has the name of a real field must agree with that field.
"""

from __future__ import annotations

import ctypes

from ..interop.view import Mismatch, fields_of
from ..model import dtypes
from ..model.signature import BitField, Scalar, Struct, Vector, is_class

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ..interop.view import RecordField, RecordFields
    from ..model.signature import Type

_BIG_ENDIAN = ">"  # How the dtype of such a field begins.
_FLOATS = ("float32", "float64")  # Narrower ones are often mirrored as integers, since ctypes has none.
_CTYPES_FLOATS = {"f": "float32", "d": "float64"}


def check_value(struct: Struct, value: Any) -> None:
    """Raises Mismatch. Bytes have no fields, and pass."""
    fields = fields_of(value.dtype) if hasattr(value, "dtype") else _ctypes_fields(type(value))
    for index in range(len(struct.fields)):
        if fields and (mismatch := difference(struct, index, fields)):
            raise mismatch


def difference(struct: Struct, index: int, mirror: RecordFields) -> Mismatch | None:
    """How the mirror differs in one field of the struct."""
    field = struct.fields[index]
    namesake = next((each for each in mirror if each[0] == field.name), None)
    hides_another = any(other.name.endswith(f"::{field.name}") for other in struct.fields)
    if namesake is None or hides_another or isinstance(field.type, BitField):
        return None
    _, offset, dtype, size, members = namesake
    later_offsets = [other.offset for other in struct.fields if other.offset > field.offset]
    room = min(later_offsets, default=struct.size) - field.offset
    mismatch: Mismatch | None = None
    if offset != field.offset:
        mismatch = Mismatch(f"to be at byte {field.offset}", f"a field at byte {offset}")
    elif dtype.startswith(_BIG_ENDIAN):
        mismatch = Mismatch("to be little-endian", "a big-endian field")
    elif not _has_its_size(field.type, size, room):
        mismatch = Mismatch(f"{field.type.size} bytes", f"a field of {size}")
    elif not _has_its_kind(field.type, dtype):
        mismatch = Mismatch("a field of that type", f"one of {dtype}")
    elif isinstance(inner := _element(field.type), Struct) and is_class(inner):
        differences = (difference(inner, index, members) for index in range(len(inner.fields)))
        mismatch = next(filter(None, differences), None)
    return mismatch and mismatch.within(f".{field.name}", field.type.spelling)


def _element(type_: Type) -> Type:
    while isinstance(type_, Vector):
        type_ = type_.element
    return type_


def _has_its_size(type_: Type, size: int, room: int) -> bool:
    """It does no harm to count in the padding that follows, or to leave out that at the end of a struct."""
    if isinstance(type_, Struct) and type_.fields:
        return max(field.offset + field.type.size for field in type_.fields) <= size <= max(room, type_.size)
    if isinstance(type_, Vector) and size == _element(type_).size:
        return True  # The other elements follow it, under names of their own.
    is_float = isinstance(type_, Scalar) and "float" in type_.dtype
    return size == type_.size or (type_.size < size <= room and not is_float)


def _has_its_kind(type_: Type, dtype: str) -> bool:
    """A mirror may get the sign of an integer wrong, and may have bytes or a record for anything."""
    element = _element(type_)
    if isinstance(element, Struct) or dtype not in dtypes.SIZES or dtypes.SIZES[dtype] == 1:
        return True
    real = element.dtype if isinstance(element, Scalar) else "uint64"  # An address, or a handle.
    real, dtype = dtypes.PARTS.get(real, real), dtypes.PARTS.get(dtype, dtype)
    if "float" in dtype or real in _FLOATS:
        return dtype == real
    return isinstance(type_, Scalar) or dtypes.SIZES[dtype] >= element.size  # An integer may hold several elements.


def _ctypes_fields(cls: type) -> RecordFields:
    if not issubclass(cls, (ctypes.Structure, ctypes.Union)):
        return ()
    declared = [field for base in cls.__mro__ for field in vars(base).get("_fields_", ())]
    return tuple([_ctypes_field(name, getattr(cls, name).offset, type_) for name, type_, *bits in declared if not bits])


def _ctypes_field(name: str, offset: int, type_: Any) -> RecordField:
    element = type_
    while issubclass(element, ctypes.Array):
        element = element._type_
    members = _ctypes_fields(element)
    if members:
        dtype = dtypes.RECORDS
    else:
        dtype = _CTYPES_FLOATS.get(getattr(element, "_type_", ""), f"int{8 * ctypes.sizeof(element)}")
    if getattr(element, "__ctype_le__", element) is not element and ctypes.sizeof(element) > 1:
        dtype = _BIG_ENDIAN + dtype
    return name, offset, dtype, ctypes.sizeof(type_), members
