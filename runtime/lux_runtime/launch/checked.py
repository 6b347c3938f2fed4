"""The checked path: it runs a plan's checks on a call, and gives a `Launch` or an error that names the cause.

A first call loads this module, so what only structs and PyTorch need is imported where they come.
"""

from __future__ import annotations

from _contextvars import copy_context  # As in `scope`.
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

from ..interop import host, resident
from ..interop.view import ADDRESS_BYTES, ArrayView, Mismatch, address_bytes, describe, is_tensor_map, unwrapped
from ..model import dtypes
from ..model.errors import ArgumentError, BackendUnavailable
from ..model.signature import BitField, Opaque, Pointer, Sampler, Strided, Texture, dtype_in, takes_a_tensor_map
from . import OPTION_NAMES, scope
from .checks import TESTS, Check
from .plan import Geometry, LaunchOptions, LaunchPlan, Slot
from .values import pack, pack_bits

if TYPE_CHECKING:
    from ..interop.tensor_map import Tiling
    from ..interop.torch import LaunchTensors
    from .staging import Staging
    from .structs import StructItem

Placed = tuple[int, Slot, Any]  # An offset, and the checked value that goes there.
Checked = TypeVar("Checked")

_RANK_BYTES = 4


class Launch:
    """A call that has passed its checks."""

    names: tuple[str, ...] = ()  # The names of its last arguments, if they were given by name.
    outputs: Mapping[str, Any] = {}  # For an op: the arrays that it must write in full, by name.
    tensors: LaunchTensors | None = None  # The tensors that PyTorch must be told of.
    given: tuple[Any, ...] = ()  # Its arguments before tensors on the CPU became NumPy's arrays, if it has any tensors.
    staging: Staging | None = None  # For an op: where the host arrays of all its launches are.
    is_displaced = False  # Whether its arrays are too large for the backend that smaller ones get.
    is_plain = False  # True only if each argument is a number, None, or a NumPy array for a pointer.

    def __init__(self, args: tuple[Any, ...], options: LaunchOptions, values: list[Any], geometry: Geometry) -> None:
        self.args = args
        self.options = options
        self.values = values  # What the backend's ArgumentReader made of each argument.
        self.geometry = geometry


class StructArgument:
    """A struct that is given part by part, or an array with its strides, once it has passed its checks."""

    def __init__(self, size: int) -> None:
        self.data = bytearray(size)  # All but the addresses and the handles.
        self.defaults = b""  # What `defaults_for` has added to those.
        self.resources: list[tuple[int, Slot, Any]] = []  # Each array and image, with the offset of its address.
        self.held: list[Any] = []  # A bound launch keeps its arrays alive, though their dict may let go of them.

    def add(self, offset: int, slot: Slot, checked: Any) -> None:
        """Add what `check_argument` made of a part."""
        if isinstance(checked, StructArgument):
            self.add(offset, slot, checked.data)
            self.resources += [(offset + at, inner, resource) for at, inner, resource in checked.resources]
            self.held += checked.held
        elif isinstance(checked, (bytes, bytearray)):
            for index, byte in enumerate(checked, offset):
                self.data[index] |= byte  # Bit-fields share their bytes.
        elif checked is not None:
            self.resources.append((offset, slot, checked))


class ArgumentReader:
    """Which Python objects one backend takes for each kind of parameter. Its methods raise Mismatch."""

    # Gives what a launch may have in place of a device's array, if that never changes and does not hold the array.
    resource_for: Callable[[ArrayView], Any] | None = None

    def is_array(self, slot: Slot, value: Any) -> bool:
        """Tell whether a value is passed as an array. A backend may let an opaque parameter take one."""
        return isinstance(slot.parameter.type, Pointer)

    def array(self, value: Any) -> ArrayView | None:
        """Return the view of an array, or None for a null pointer."""
        raise NotImplementedError

    def image(self, slot: Slot, value: Any) -> Any:
        """Read a texture, a surface or a sampler."""
        raise NotImplementedError

    def value(self, slot: Slot, value: Any) -> Any:
        type_ = slot.parameter.type
        return pack_bits(type_, value) if isinstance(type_, BitField) else pack(type_, value)

    def tensor_map(self, view: ArrayView, tiling: Tiling, is_written: bool) -> Callable[[int], bytes]:
        """Check an array for a tensor map. Return the function that encodes the map, given the array's address."""
        raise Mismatch("a GPU with TMA, which only CUDA has, from sm_90 on", "a lux.tensor_map on another backend")

    def stream(self, value: Any) -> Any:
        return value

    def grid_array(self, value: Any) -> Any:
        raise Mismatch("one to three integers, since only WebGPU can read a grid from the device", describe(value))


class AddressReader(ArgumentReader):
    """The reader of a CUDA kernel, wherever it runs. That takes arrays by their addresses."""

    def is_array(self, slot: Slot, value: Any) -> bool:
        """Tell by the argument, where a bare binary tells only that a parameter has 8 bytes."""
        if not isinstance(slot.parameter.type, Opaque):
            return super().is_array(slot, value)
        if slot.size != ADDRESS_BYTES:
            return False
        if host.is_array(value):
            return bool(value.ndim)
        return value is None or resident.place_of(value) is not None or self._is_foreign_array(value)

    def _is_foreign_array(self, value: Any) -> bool:
        """Tell whether a value is another library's array on a device."""
        return False


# Checking a call


def arranged(
    plan: LaunchPlan, args: tuple[Any, ...], keywords: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any], tuple[str, ...]]:
    """Return all of a call's arguments in order, its options, and the names of the arguments that it gives by name."""
    named = {name: value for name, value in keywords.items() if name not in OPTION_NAMES}
    if not named:
        return args, keywords, ()
    label, names = plan.label, [slot.parameter.name for slot in plan.slots]
    for name in named:
        if name not in names:
            raise ArgumentError(
                f"{label}: unknown option {name!r}, and no parameter has that name. The options are "
                f"{', '.join(OPTION_NAMES)}. The parameters are {', '.join(names) or 'none'}"
            )
        if name in names[: len(args)]:
            raise ArgumentError(f"{label}: {name} is given twice, by position and by name")
    missing = [name for name in names[len(args) :] if name not in named]
    if missing:
        message = f"{label}: no argument is given for {', '.join(missing)}"
        options = [name for name in missing if name in OPTION_NAMES]
        if options:
            message += f". {options[0]}= is a launch option, so give that argument and those before it by position"
        raise ArgumentError(message)
    last_names = tuple(names[len(args) :])
    given_options = {name: value for name, value in keywords.items() if name in OPTION_NAMES}
    return (*args, *map(named.get, last_names)), given_options, last_names


def check_count(plan: LaunchPlan, args: tuple[Any, ...]) -> None:
    if len(args) != len(plan.slots):
        listed = ", ".join(str(slot.parameter) for slot in plan.slots)
        raise ArgumentError(f"{plan.label}: needs {len(plan.slots)} arguments ({listed}); got {len(args)}")


def check_call(plan: LaunchPlan, reader: ArgumentReader, args: tuple[Any, ...], given: dict[str, Any]) -> Launch:
    check_count(plan, args)
    options = LaunchOptions(plan.label, given)
    if any(slot.members or host.is_array(unwrapped(value)) for slot, value in zip(plan.slots, args, strict=True)):
        _check_host_arrays(plan, args)
    values = []
    for position, (slot, value) in enumerate(zip(plan.slots, args, strict=True)):
        try:
            values.append(check_argument(reader, slot, value, options.is_empty))
        except Mismatch as mismatch:
            raise argument_error(plan, position, mismatch) from None
    return Launch(args, options, values, check_geometry(plan, reader, options))


def check_argument(reader: ArgumentReader, slot: Slot, value: Any, is_empty: bool = False) -> Any:
    """Return a view, an image, bytes or a StructArgument, as the backend has them, or None for a null pointer."""
    type_ = slot.parameter.type
    if is_tensor_map(value):
        return _check_tensor_map(reader, slot, value, is_empty)
    array = unwrapped(value)
    if reader.is_array(slot, array):
        view = reader.array(array)
        if view is not None:
            check_view(slot.checks if array is value else slot.pointer_checks(), view, is_empty)
        return view
    if isinstance(type_, (Texture, Sampler)):
        return reader.image(slot, value)
    if isinstance(type_, Strided):
        return _check_strided(reader, slot, type_, value, is_empty)
    if slot.has_parts:
        from .structs import parts_of

        if (parts := parts_of(slot, value)) is not None:
            return _check_parts(reader, slot, value, parts, is_empty)
    return reader.value(slot, value)


def _check_tensor_map(reader: ArgumentReader, slot: Slot, value: Any, is_empty: bool) -> ArrayView:
    if not takes_a_tensor_map(slot.parameter.type):
        raise Mismatch(
            "a value of its own type", "a lux.tensor_map, which is for a CUtensorMap that is passed by value"
        )
    view = reader.array(value.array)
    if view is None:
        raise Mismatch("a map of an array", describe(value))
    check_view(slot.checks, view, is_empty)
    if not is_empty:
        view.encode = reader.tensor_map(view, value.tiling, slot.is_written)
    return view


def _check_strided(reader: ArgumentReader, slot: Slot, type_: Strided, value: Any, is_empty: bool) -> Any:
    if _is_raw_accessor(type_, value):
        return reader.value(slot, value)
    view = reader.array(value)
    if view is None:
        return StructArgument(slot.size)
    check_view(slot.checks, view, is_empty)
    return _accessor(slot, type_, view)


def _is_raw_accessor(type_: Strided, value: Any) -> bool:
    """Tell whether a value is the struct itself, laid out by its caller, and no array of the struct's elements."""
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


def _accessor(slot: Slot, type_: Strided, view: ArrayView) -> StructArgument:
    """Lay out the struct that stands for an array."""
    struct = StructArgument(type_.size)
    struct.add(type_.address_at, slot, view)
    low, high = dtypes.integer_range(type_.index_dtype)
    sizes = [length for length, fixed in zip(view.shape, type_.shape, strict=False) if fixed is None]
    index_bytes = dtypes.SIZES[type_.index_dtype]
    for offsets, numbers in ((type_.sizes_at, sizes), (type_.strides_at, view.element_strides)):
        for offset, number in zip(offsets, numbers, strict=False):
            if low <= number <= high:  # Any other has passed the checks only as a stride that no index moves by.
                struct.add(offset, slot, number.to_bytes(index_bytes, "little", signed=low < 0))
    if type_.rank_at is not None:
        struct.add(type_.rank_at, slot, view.rank.to_bytes(_RANK_BYTES, "little"))
    if type_.captured_at is not None:
        struct.add(type_.captured_at, slot, b"\1")
        view.encode = lambda address: address_bytes(address) + address_bytes(address + type_.element.size)
    return struct


def _check_parts(
    reader: ArgumentReader, slot: Slot, value: Any, parts: list[StructItem], is_empty: bool
) -> StructArgument:
    from .structs import defaults_for

    struct = StructArgument(slot.size)
    for part in parts:
        try:
            struct.add(part.offset, part.slot, check_argument(reader, part.slot, part.value, is_empty))
        except Mismatch as mismatch:
            raise mismatch.within(part.step, part.slot.parameter.type.spelling) from None
        struct.held.append(part.value)
    struct.defaults = defaults_for(slot, value)
    struct.add(0, slot, struct.defaults)
    return struct


def check_view(checks: tuple[Check, ...], view: ArrayView, is_empty: bool = False) -> None:
    if failed := _first_failure(checks, view, is_empty):
        check, got = failed
        raise Mismatch(check.need, got, limit_of=check.limit_of)


def check_geometry(plan: LaunchPlan, reader: ArgumentReader, options: LaunchOptions) -> Geometry:
    geometry = Geometry(plan, options)
    if failed := _first_failure(plan.checks_with(options.cluster), geometry, options.is_empty):
        check, got = failed
        raise ArgumentError(f"{plan.label}: {check.need}; got {got}")
    if geometry.stream is not None:
        try:
            geometry.stream = reader.stream(geometry.stream)
        except Mismatch as mismatch:
            raise ArgumentError(f"{plan.label}: stream {mismatch}") from None
    if geometry.grid_array is not None:
        try:
            geometry.grid_array = reader.grid_array(geometry.grid_array)
        except Mismatch as mismatch:
            raise ArgumentError(f"{plan.label}: grid {mismatch}") from None
    return geometry


def _first_failure(checks: tuple[Check, ...], subject: object, is_empty: bool) -> tuple[Check, str] | None:
    """Return the first check that fails, and what it got."""
    for check in checks:
        value = getattr(subject, check.attribute)
        if value is None or (is_empty and check.unless_empty):
            continue
        passes, _source = TESTS[check.test]
        if not passes(value, check.operand):
            return check, check.got.format(value=value, subject=subject)
    return None


def argument_error(plan: LaunchPlan, position: int, mismatch: Mismatch) -> ArgumentError:
    parameter = plan.slots[position].parameter
    subject = str(parameter)
    if mismatch.path:
        subject = ": ".join(filter(None, (parameter.name + mismatch.path, mismatch.spelling)))
    message = f"{plan.label}: argument {position + 1} ({subject}) {mismatch}"
    if not mismatch.limit_of:
        return ArgumentError(message)
    error = TooLargeError(message)
    error.too_small = mismatch.limit_of, f"{parameter.name} is too large for it, and needs {mismatch.need}"
    return error


class TooLargeError(ArgumentError):
    """An array is over a limit of its launch's device."""

    too_small: tuple[str, str]  # For `scope.too_small`.


def on_a_backend_with_room(check: Callable[[], Checked]) -> Checked:
    """Check a call. If an array is too large for the backend that it gets, check it again without that backend.

    Only a check can tell, since the sizes of an op's outputs may depend on its kernel.
    """
    try:
        return check()
    except TooLargeError as error:
        context = copy_context()
        context.run(scope.too_small.set, error.too_small)
        with suppress(BackendUnavailable, TooLargeError):  # No other backend can run it, or this one was asked for.
            return context.run(check)
        raise


# The arrays of a call


class GivenArray:
    """What a call gives for a parameter or a field that may take an array."""

    def __init__(self, position: int, parameter: str, path: str, slot: Slot, value: Any) -> None:
        self.position = position
        self.path = path  # Within its argument.
        self.name = parameter + path
        self.slot = slot
        self.value = unwrapped(value)
        # Otherwise it may be an image, or a value for a parameter whose type is not known.
        self.is_for_an_array = is_tensor_map(value) or isinstance(slot.parameter.type, (Pointer, Strided))

    def error(self, plan: LaunchPlan, need: str, got: str) -> ArgumentError:
        mismatch = Mismatch(need, got).within(self.path, self.slot.parameter.type.spelling)
        return argument_error(plan, self.position, mismatch)


def arrays_of(plan: LaunchPlan, args: tuple[Any, ...]) -> Iterator[GivenArray]:
    for position, (slot, argument) in enumerate(zip(plan.slots, args, strict=True)):
        parts: Iterable[tuple[str, Slot, Any]] = [("", slot, argument)]
        if slot.has_parts:
            from .structs import leaves

            parts = leaves(slot, argument)
        for path, leaf, value in parts:
            type_ = leaf.parameter.type
            is_accessor = isinstance(type_, Strided) and not _is_raw_accessor(type_, value)
            if is_accessor or is_tensor_map(value) or isinstance(type_, (Pointer, Opaque, Texture)):
                yield GivenArray(position, slot.parameter.name, path, leaf, value)


def _check_host_arrays(plan: LaunchPlan, args: tuple[Any, ...]) -> None:
    """Check a call's NumPy arrays, which are copied to the device and back.

    Those copies must not hide among device arrays. Of two outputs that overlap in part, one would undo the other.
    """
    arrays = [array for array in arrays_of(plan, args) if array.is_for_an_array]
    on_host = [array for array in arrays if host.is_array(array.value)]
    if not on_host:
        return
    for array in arrays:
        if array not in on_host and (hasattr(array.value, "dtype") or hasattr(array.value, "map_state")):
            need = f"to be where {array.name} is ({describe(array.value)})"
            raise on_host[0].error(plan, need, "a NumPy array; see lux.to_device")
    outputs = [array for array in on_host if array.slot.is_written and plan.copies_host_arrays]
    for index, output in enumerate(outputs):
        for earlier in outputs[:index]:
            if host.overlap_in_part(output.value, earlier.value):
                raise output.error(plan, "memory of its own", f"part of {earlier.name}")


def tensors_of(plan: LaunchPlan, args: tuple[Any, ...], is_plain: bool) -> LaunchTensors | None:
    """Return those of a launch's arrays that are PyTorch's. A plain launch refuses one that needs a gradient."""
    from ..interop.torch import LaunchTensors, is_tensor

    found = [
        (array.name, array.value, array.slot.is_written) for array in arrays_of(plan, args) if is_tensor(array.value)
    ]
    return LaunchTensors(plan.label, found, refuses_gradients=is_plain) if found else None


def placed_values(plan: LaunchPlan, launch: Launch) -> list[Placed]:
    """List the values in the parameter block. A struct gives its bytes, and then what goes over some of them."""
    placed: list[Placed] = []
    for slot, value in zip(plan.slots, launch.values, strict=True):
        if isinstance(value, StructArgument):
            placed.append((slot.offset, slot, bytes(value.data)))
            placed += [(slot.offset + offset, member, resource) for offset, member, resource in value.resources]
        else:
            placed.append((slot.offset, slot, value))
    return placed


def packed_values(placed: list[Placed]) -> Iterator[tuple[int, bytes]]:
    """Yield the offset and the bytes of each value. None of them may be on the host."""
    for offset, _, value in placed:
        if type(value) is not bytes:
            value = value.encode(value.address) if value else address_bytes(0)
        yield offset, value


def is_on_host(value: object) -> bool:
    """Tell whether a checked value is a NumPy array or image, which a GPU's backend has to copy."""
    return getattr(value, "is_numpy", False)
