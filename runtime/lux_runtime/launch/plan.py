"""`LaunchPlan`: all that a launch of one kernel on one device must check and lay out, as plain data.

Each rule is stated here, or by a backend, once: as a `Check`. The checked path runs a check through its test's
function, and has the message. A fast path is generated from the same check, through its test's source.
"""

from __future__ import annotations

from ..model import dtypes
from ..model.record import Record
from ..model.signature import (
    Field,
    Opaque,
    Pointer,
    Strided,
    Struct,
    Texture,
    Vector,
    call_order,
    dtype_in,
    is_class,
    is_value,
    is_writable,
    triple,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence
    from typing import Any

    from ..interop.view import RecordFields
    from ..model.signature import Signature
    from .options import Triple

ADDRESS_BYTES = 8
_SLOT_ALIGNMENT = 8
_ABOUT_ELEMENTS = ("dtype", "fields", "number_dtype", "record_bytes", "row_length")
_DEFAULT_BLOCKS = ((256, 1, 1), (16, 16, 1), (8, 8, 4))


class Check(Record):
    """A rule for an attribute of an `ArrayView`, or of a `Geometry`. An attribute that is None passes."""

    attribute: str
    test: str  # A key of TESTS.
    operand: Any
    need: str  # For the message.
    got: str = "{value}"  # For the message too. It may show `value`, which is the attribute, and its `subject`.
    unless_empty: bool = False  # Whether a launch of no threads is exempt.


def _has_field(fields: RecordFields, wanted: tuple[str, int, str]) -> bool:
    """The field at the wanted offset may have another name, but the wanted name may not lie elsewhere."""
    wanted_name, wanted_offset, wanted_dtype = wanted
    names = [name for name, *_ in fields]
    return any(
        offset == wanted_offset
        and dtype in (wanted_dtype, dtypes.RECORDS)
        and (name == wanted_name or wanted_name not in names)
        for name, offset, dtype, *_ in fields
    )


def _mirrors(fields: RecordFields, wanted: tuple[Struct, int]) -> bool:
    from .mirrors import difference

    struct, index = wanted
    return difference(struct, index, fields) is None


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
    "mirrors the field": (_mirrors, None),
    "fits the shape": (_fits_shape, "{function}({value}, {operand})"),
}


class Slot(Record):
    """A parameter, or a part of one: what an array or an image must be to fit it, and where its bytes go."""

    parameter: Field
    checks: tuple[Check, ...]
    offset: int  # In the parameter block, in the uniform buffer of its binding, or in the slot that holds it.
    size: int
    members: tuple[Slot, ...] = ()  # The fields of a C++ struct. For an array within one, its first element.

    @property
    def has_parts(self) -> bool:
        """Whether its argument can be given part by part, and so can hold arrays."""
        return bool(self.members) or is_class(self.parameter.type)

    def pointer_checks(self) -> tuple[Check, ...]:
        """Those that hold for a `lux.pointer` too. A buffer is bound whole, so it has no address to start from."""
        waived = _ABOUT_ELEMENTS if self.parameter.binding else (*_ABOUT_ELEMENTS, "is_contiguous", "nbytes")
        return tuple([check for check in self.checks if check.attribute not in waived])


class LaunchPlan(Record):
    label: str  # The kernel and its backend, for messages.
    slots: tuple[Slot, ...]  # In the order of a call's arguments.
    parameter_bytes: int  # The size of the parameter block.
    default_blocks: tuple[Triple, ...]  # For `threads` of one, two and three numbers. `grid` takes the first.
    geometry_checks: tuple[Check, ...]

    def checks_with(self, cluster: tuple[int, ...]) -> tuple[Check, ...]:
        """The checks of the geometry, for a launch in clusters of this size."""
        if not cluster:
            return self.geometry_checks
        need = f"the grid must be whole clusters of {triple(cluster)}"
        sizes = zip(("grid_x", "grid_y", "grid_z"), cluster, strict=False)
        whole = [Check(axis, "is a multiple of", size, need, "{subject.grid}") for axis, size in sizes]
        return (*self.geometry_checks, *whole)


def make_plan(
    label: str,
    signature: Signature,
    *,
    order: tuple[str, ...] = (),
    configured_block: tuple[int, ...] = (),
    max_threads: int = 1024,
    array_checks: Callable[[Field], tuple[Check, ...]] = lambda parameter: (),
    geometry_checks: tuple[Check, ...] = (),
) -> LaunchPlan:
    """The rules of every backend, and after them one backend's own `array_checks` and `geometry_checks`.

    If `order` has the parameters' names, a call gives them in that order. They are laid out as they were compiled.
    """
    slots, end = [], 0
    for parameter in signature.parameters:
        slot = slot_for(parameter, parameter.offset if parameter.binding else end, array_checks)
        slots.append(slot)
        end += slot.size + -slot.size % _SLOT_ALIGNMENT
    if fixed := signature.fixed_block:
        is_fixed = Check("block", "equals", fixed, f"its source fixes the block at {fixed}")
        geometry_checks = (is_fixed, *geometry_checks)
    return LaunchPlan(
        label=label,
        slots=tuple([slots[index] for index in call_order(signature.parameters, order)]),
        parameter_bytes=end,
        default_blocks=_default_blocks(fixed or configured_block, max_threads),
        geometry_checks=geometry_checks,
    )


def slot_for(
    field: Field,
    offset: int = 0,
    array_checks: Callable[[Field], tuple[Check, ...]] = lambda field: (),
    is_member: bool = False,
) -> Slot:
    type_ = field.type
    checks = tuple(_checks_of(field))
    if isinstance(type_, (Pointer, Strided, Opaque)):
        checks += array_checks(field)
    members: Sequence[Field] = ()
    if isinstance(type_, Struct) and is_class(type_):
        members = type_.fields
    elif isinstance(type_, Vector) and is_member:
        members = (Field("", type_.element),)
    size = ADDRESS_BYTES if isinstance(type_, (Pointer, Texture)) else type_.size
    member_slots = tuple([slot_for(member, member.offset, array_checks, is_member=True) for member in members])
    return Slot(field, checks, offset, size, member_slots)


def _default_blocks(given: tuple[int, ...], max_threads: int) -> tuple[Triple, ...]:
    if not given and max_threads >= _DEFAULT_BLOCKS[0][0]:
        return _DEFAULT_BLOCKS
    return (triple(given or (max_threads,)),) * len(_DEFAULT_BLOCKS)


_CONTIGUOUS = Check(
    "is_contiguous", "is true", None, "a C-contiguous array", "a strided or transposed view of shape {subject.shape}"
)
_WRITABLE = Check("writable", "is true", None, "a writable array", "a read-only one")
_ROWS_OF_FOUR = Check("row_length", "differs from", 3, "rows of 4, since a vec3 is padded", "shape {subject.shape}")


def _checks_of(parameter: Field) -> Iterator[Check]:
    if is_value(parameter.type):
        return
    if isinstance(parameter.type, Strided):
        yield from _strided_checks(parameter.type)
    else:
        yield _CONTIGUOUS
    if is_writable(parameter.type):
        yield _WRITABLE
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
        shape = ", ".join("any" if length is None else str(length) for length in strided.shape)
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
    dtype, stride = _array_dtype(pointer), pointer.stride
    lane_size = dtypes.SIZES.get(dtype or "", stride)
    takes_records = dtype is None or stride != lane_size or dtype in dtypes.PARTS
    if dtype is not None:
        allowed = [dtype]
        if takes_records:
            allowed.append(dtypes.RECORDS)
        if dtype.startswith("float") and stride == 2 * lane_size:
            allowed.append(f"complex{8 * stride}")
        if dtype in dtypes.PARTS:  # Pairs of real numbers, and bytes, are complex numbers too.
            allowed += [dtypes.PARTS[dtype], "uint8"]
        if pointer.spelling.removeprefix("const ") == "char*":  # C's name for bytes.
            allowed.append("uint8")
        yield Check("dtype", "is one of", tuple(allowed), f"an array of {dtype}")
    if takes_records and stride:
        yield Check("record_bytes", "equals", stride, f"records of {stride} bytes", "records of {value}")
    if isinstance(pointer.element, Vector) and pointer.element.count == 3 and stride == 4 * lane_size:
        yield _ROWS_OF_FOUR


def _array_dtype(pointer: Pointer) -> str | None:
    """None if no array has that of its numbers, as for 128-bit integers."""
    dtype = dtype_in(pointer)
    return None if dtype in dtypes.WIDE_INTEGERS else dtype


def _size_checks(pointer: Pointer, is_bound: bool) -> Iterator[Check]:
    stride, min_bytes = pointer.stride, pointer.min_bytes
    # C++ code may read a plain array through a vector pointer, and handle what is left over by itself.
    may_have_a_tail = _array_dtype(pointer) not in (None, *dtypes.PARTS) and not is_bound
    if stride > 1 and not may_have_a_tail:
        yield Check("nbytes", "is a multiple of", stride, f"whole elements of {stride} bytes", "{value} bytes")
    if min_bytes:
        may_be_empty = min_bytes <= stride and "array" in pointer.spelling
        yield Check(
            "nonzero_bytes" if may_be_empty else "nbytes", "is at least", min_bytes, f"at least {min_bytes} bytes"
        )


def _field_checks(pointer: Pointer) -> Iterator[Check]:
    """For an array of structs.

    A shader's records must have its fields, and a plain array one of their dtypes, or bytes. C++ code often takes
    a struct for raw memory, so there only the fields that have the same name must agree.
    """
    fields = pointer.record_fields
    if is_class(pointer.element):
        for index, field in enumerate(fields):
            need = f"records with {field} at byte {field.offset}"
            yield Check("fields", "mirrors the field", (pointer.element, index), need, "{subject.field_summary}")
        return
    known = [(field, dtype) for field in fields if (dtype := dtype_in(field.type))]
    for field, dtype in known:
        need = f"records with {field} at byte {field.offset}"
        yield Check("fields", "has the field", (field.name, field.offset, dtype), need, "{subject.field_summary}")
    if fields and len(known) == len(fields):
        allowed = tuple(sorted({"uint8", *(dtype for _, dtype in known)}))
        yield Check("number_dtype", "is one of", allowed, f"records, or an array of {' or '.join(allowed)}")


def without_cuda_options(backend: str) -> tuple[Check, ...]:
    """`shared` passes, so that one call can serve twins. Off CUDA, the source sizes that memory."""
    return tuple(
        Check(option, "is false", None, f"{option}= is for CUDA, and this launch runs on {backend}")
        for option in ("stream", "cooperative", "cluster")
    )
