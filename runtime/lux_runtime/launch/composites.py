"""Arguments that are more than one value: a C++ struct that is given part by part, and an array with its strides."""

from __future__ import annotations

from ..interop import host
from ..interop.view import Mismatch, describe
from ..model import dtypes
from ..model.signature import UNKNOWN_BYTE, BitField, Struct, Vector, dtype_in, is_empty_class

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from ..interop.view import ArrayView
    from ..model.signature import Strided
    from .plan import Slot

_RANK_BYTES = 4
_MAX_LISTED_FIELDS = 8


class Part:
    """One of the things that a dict or a sequence holds."""

    def __init__(self, key: str | int | None, step: str, slot: Slot, offset: int, value: Any) -> None:
        self.key = key  # In what holds it. None where that is the part itself.
        self.step = step  # As a path has it.
        self.slot = slot
        self.offset = offset  # Within what holds it.
        self.value = value

    def bits(self) -> range:
        type_, start = self.slot.parameter.type, 8 * self.offset
        if isinstance(type_, BitField):
            return range(start + type_.first_bit, start + type_.first_bit + type_.width)
        return range(start, start if is_empty_class(type_) else start + 8 * self.slot.size)


def parts_of(slot: Slot, value: Any) -> list[Part] | None:
    """None for a value that is not given in parts, such as bytes. Raises Mismatch."""
    type_ = slot.parameter.type
    is_sequence = isinstance(value, (tuple, list))
    if isinstance(type_, Vector):
        return _elements(slot, type_, value) if is_sequence else None
    if isinstance(value, dict):
        parts = _by_name(slot, [(name, name, item) for name, item in value.items()])
    elif is_sequence and hasattr(value, "_fields"):
        parts = _by_name(slot, [(index, name, value[index]) for index, name in enumerate(value._fields)])
    elif is_sequence:
        parts = _in_order(slot, value)
    else:
        return None
    _check_apart(parts)
    return parts


def _elements(slot: Slot, vector: Vector, items: Any) -> list[Part]:
    if len(items) != vector.count:
        raise Mismatch(f"a sequence of {vector.count}", f"{describe(items)} of {len(items)}")
    (element,) = slot.members
    return [Part(index, f"[{index}]", element, index * vector.stride, item) for index, item in enumerate(items)]


def _by_name(slot: Slot, items: list[tuple[str | int, Any, Any]]) -> list[Part]:
    members = {member.parameter.name: member for member in slot.members}
    for _, name, _ in items:
        if name not in members:
            raise _unknown_field(name, list(members))
    return [Part(key, f".{name}", members[name], members[name].offset, item) for key, name, item in items]


def _unknown_field(name: object, known: list[str]) -> Mismatch:
    from difflib import get_close_matches

    if not isinstance(name, str):
        return Mismatch("a dict whose keys are the names of its fields", f"the key {describe(name)}")
    nearest = get_close_matches(name, known, _MAX_LISTED_FIELDS) if len(known) > _MAX_LISTED_FIELDS else known
    listed = ", ".join(nearest or known) + (", ..." if 0 < len(nearest) < len(known) else "")
    return Mismatch(f"to be one of the fields ({listed or 'there are none'})", f"the key {name!r}", f".{name}")


def _in_order(slot: Slot, items: Any) -> list[Part]:
    members = slot.members
    if len(members) == 1 and isinstance(members[0].parameter.type, Vector):  # As `std::array` is.
        return [Part(None, f".{members[0].parameter.name}", members[0], members[0].offset, items)]
    type_ = slot.parameter.type
    is_dim3 = isinstance(type_, Struct) and type_.name == "dim3"
    if is_dim3 and 0 < len(items) < len(members):
        items = [*items, 1, 1][: len(members)]  # As its constructor has it.
    if len(items) != len(members):
        raise Mismatch(f"a dict of its fields, or all {len(members)} in order", f"{describe(items)} of {len(items)}")
    return [
        Part(index, f".{member.parameter.name}", member, member.offset, item)
        for index, (member, item) in enumerate(zip(members, items, strict=True))
    ]


def _check_apart(parts: list[Part]) -> None:
    """The members of a union overlap."""
    end, last = 0, ""
    for part in sorted(parts, key=lambda part: part.bits().start):
        if bits := part.bits():
            name = part.slot.parameter.name
            if bits.start < end:
                raise Mismatch("just one member of a union", f"{last} and {name}")
            end, last = bits.stop, name


def leaves(slot: Slot, value: Any, path: str = "") -> Iterator[tuple[str, Slot, Any]]:
    """Each part that has no parts, with its path. Whatever is malformed is left to the checks."""
    try:
        parts = parts_of(slot, value) if slot.has_parts else None
    except Mismatch:
        return
    if parts is None:
        yield path, slot, value
    for part in parts or ():
        yield from leaves(part.slot, part.value, path + part.step)


def left_out(slot: Slot, value: Any, start: int = 0, path: str = "") -> Iterator[Part]:
    """Yield each field that an argument leaves out, at any depth, with its whole path and its offset in the argument.

    A member of a union is not left out if another is given.
    """
    parts = parts_of(slot, value) if slot.has_parts else None
    if parts is None:
        return
    for part in parts:
        yield from left_out(part.slot, part.value, start + part.offset, path + part.step)
    if isinstance(slot.parameter.type, Vector):
        return
    given = 0
    for part in parts:
        given |= _mask(part.bits())
    for member in slot.members:
        step = f".{member.parameter.name}"
        if not _mask(Part(None, step, member, member.offset, None).bits()) & given:
            yield Part(None, path + step, member, start + member.offset, None)


def _mask(bits: range) -> int:
    return (1 << bits.stop) - (1 << bits.start)


def defaults_for(slot: Slot, value: Any) -> bytes:
    """Return a struct's bytes, with the default of each field that is left out, and zeros elsewhere.

    It is empty if the struct has no defaults. Raises Mismatch for a default that is not known.
    """
    struct = slot.parameter.type
    if not isinstance(struct, Struct) or not struct.default:
        return b""
    default = int.from_bytes(bytes.fromhex(struct.default.replace(UNKNOWN_BYTE, "00")), "little")
    wanted, unknown = 0, []
    for part in left_out(slot, value):
        wanted |= _mask(part.bits())
        if part.bits() and UNKNOWN_BYTE in struct.default[2 * part.offset : 2 * (part.offset + part.slot.size)]:
            unknown.append(part.step.removeprefix("."))
    if unknown:
        need = f"a value for {', '.join(unknown)}, since the compiler cannot tell what a constructor would put there"
        raise Mismatch(need, "none. Give each in the dict, or in an op's `values`")
    return (default & wanted).to_bytes(slot.size, "little")


class Composite:
    """Such an argument, once it has passed its checks."""

    def __init__(self, size: int) -> None:
        self.data = bytearray(size)  # All but the addresses and the handles.
        self.defaults = b""  # What `defaults_for` has added to those.
        self.resources: list[tuple[int, Slot, Any]] = []  # Each array and image, with the offset of its address.
        self.held: list[Any] = []  # A bound launch keeps its arrays alive, though their dict may let go of them.

    def add(self, offset: int, slot: Slot, checked: Any) -> None:
        """`checked` is what `check_argument` made of a part."""
        if isinstance(checked, Composite):
            self.add(offset, slot, checked.data)
            self.resources += [(offset + at, inner, resource) for at, inner, resource in checked.resources]
            self.held += checked.held
        elif isinstance(checked, (bytes, bytearray)):
            for index, byte in enumerate(checked, offset):
                self.data[index] |= byte  # Bit-fields share their bytes.
        elif checked is not None:
            self.resources.append((offset, slot, checked))


def is_mirror(type_: Strided, value: Any) -> bool:
    """Whether it is the struct itself, laid out by its caller, and could not be an array of the struct's elements."""
    if not hasattr(value, "dtype"):
        try:
            return memoryview(value).nbytes == type_.size
        except TypeError:
            return False
    if type(value).__module__ != "numpy" or value.nbytes != type_.size:
        return False
    if value.dtype.names:
        return bool(value.itemsize != type_.element.size or not host.is_array(value))
    return value.dtype.name == "uint8" and dtype_in(type_) not in (None, "uint8", "int8")


def strided(slot: Slot, type_: Strided, view: ArrayView) -> Composite:
    composite = Composite(type_.size)
    composite.add(type_.address_at, slot, view)
    low, high = dtypes.integer_range(type_.index_dtype)
    sizes = [length for length, fixed in zip(view.shape, type_.shape, strict=False) if fixed is None]
    # One that is out of range has passed the checks only if no index ever moves by it.
    strides = [stride if low <= stride <= high else 0 for stride in view.element_strides]
    index_bytes = dtypes.SIZES[type_.index_dtype]
    for offset, number in (*zip(type_.sizes_at, sizes, strict=False), *zip(type_.strides_at, strides, strict=False)):
        composite.add(offset, slot, number.to_bytes(index_bytes, "little", signed=low < 0))
    if type_.rank_at is not None:
        composite.add(type_.rank_at, slot, view.rank.to_bytes(_RANK_BYTES, "little"))
    return composite
