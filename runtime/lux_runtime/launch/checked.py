"""The checked path: it runs a plan's checks on a call, and gives a `Launch` or an error that names the cause."""

from __future__ import annotations

from ..interop import host
from ..interop.view import ArrayView, Mismatch, describe, unwrapped
from ..model.errors import ArgumentError
from ..model.signature import BitField, Pointer, Sampler, Strided, Texture, triple
from .options import LaunchOptions
from .plan import TESTS
from .values import pack, pack_bits

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from .composites import Composite, Part
    from .options import Triple
    from .plan import Check, LaunchPlan, Slot

    Placed = tuple[int, Slot, Any]  # An offset, and the checked value that goes there.


class Geometry:
    """The grid and the block of a call, and its other options. A plan's checks read these attributes by name."""

    def __init__(self, plan: LaunchPlan, options: LaunchOptions) -> None:
        self.block = triple(options.block) if options.block else default_block(plan, options)
        self.grid = triple(options.grid) if options.grid else _grid_for(options.threads, self.block, options.cluster)
        self.grid_x, self.grid_y, self.grid_z = self.grid
        block_x, block_y, self.block_z = self.block
        self.threads_per_block = block_x * block_y * self.block_z
        self.shared = options.shared
        self.stream = options.stream
        self.cooperative = options.cooperative
        self.cluster = options.cluster


def default_block(plan: LaunchPlan, options: LaunchOptions) -> Triple:
    axes = len(options.threads) or 1
    return plan.default_blocks[axes - 1]


def _grid_for(threads: tuple[int, ...], block: Triple, cluster: tuple[int, ...]) -> Triple:
    """Enough whole clusters of whole blocks."""
    grid = []
    for total, block_size, cluster_size in zip(triple(threads), block, triple(cluster), strict=True):
        per_cluster = block_size * cluster_size
        grid.append((total + per_cluster - 1) // per_cluster * cluster_size)
    return triple(grid)


class Launch:
    """A call that has passed its checks."""

    def __init__(self, args: tuple[Any, ...], options: LaunchOptions, values: list[Any], geometry: Geometry) -> None:
        self.args = args
        self.options = options
        self.values = values  # What the backend's ArgumentReader made of each argument.
        self.geometry = geometry
        self.names: tuple[str, ...] = ()  # Those of its last arguments, if they were given by name.


def placed_values(plan: LaunchPlan, launch: Launch) -> list[Placed]:
    """Each value in the parameter block. A Composite gives its bytes, and then what is written over some of them."""
    placed: list[Placed] = []
    for slot, value in zip(plan.slots, launch.values, strict=True):
        if hasattr(value, "resources"):
            placed.append((slot.offset, slot, bytes(value.data)))
            placed += [(slot.offset + offset, member, resource) for offset, member, resource in value.resources]
        else:
            placed.append((slot.offset, slot, value))
    return placed


class ArgumentReader:
    """Which Python objects one backend takes for each kind of parameter. Its methods raise Mismatch."""

    def is_array(self, slot: Slot, value: Any) -> bool:
        """A backend overrides this to let an opaque parameter take an array."""
        return isinstance(slot.parameter.type, Pointer)

    def array(self, value: Any) -> ArrayView | None:
        """None stands for a null pointer."""
        raise NotImplementedError

    def image(self, slot: Slot, value: Any) -> Any:
        """For a texture, a surface or a sampler."""
        raise NotImplementedError

    def value(self, slot: Slot, value: Any) -> Any:
        type_ = slot.parameter.type
        return pack_bits(type_, value) if isinstance(type_, BitField) else pack(type_, value)

    def stream(self, value: Any) -> Any:
        return value


def check_call(plan: LaunchPlan, reader: ArgumentReader, args: tuple[Any, ...], given: dict[str, Any]) -> Launch:
    if len(args) != len(plan.slots):
        listed = ", ".join(str(slot.parameter) for slot in plan.slots)
        raise ArgumentError(f"{plan.label}: needs {len(plan.slots)} arguments ({listed}); got {len(args)}")
    options = LaunchOptions(plan.label, given)
    _check_host_arrays(plan, args)
    values = []
    for position, (slot, value) in enumerate(zip(plan.slots, args, strict=True)):
        try:
            values.append(check_argument(reader, slot, value, options.is_empty))
        except Mismatch as mismatch:
            raise argument_error(plan, position, mismatch) from None
    return Launch(args, options, values, check_geometry(plan, reader, options))


def check_argument(reader: ArgumentReader, slot: Slot, value: Any, is_empty: bool = False) -> Any:
    """A view, an image, bytes or a Composite, as the backend has them. None for a null pointer."""
    type_ = slot.parameter.type
    array = unwrapped(value)
    if reader.is_array(slot, array):
        view = reader.array(array)
        if view is not None:
            check_view(slot.checks if array is value else slot.pointer_checks(), view, is_empty)
        return view
    if isinstance(type_, (Texture, Sampler)):
        return reader.image(slot, value)
    if isinstance(type_, Strided) and not _is_laid_out(slot, value):
        return _check_strided(reader, slot, type_, value, is_empty)
    if slot.has_parts:
        from .composites import parts_of

        if (parts := parts_of(slot, value)) is not None:
            return _check_parts(reader, slot, parts, is_empty)
    return reader.value(slot, value)


def _is_laid_out(slot: Slot, value: Any) -> bool:
    """Whether it is a mirror of the struct itself, such as a ctypes structure, and not an array."""
    if hasattr(value, "dtype"):
        return type(value).__name__ == "void"  # A NumPy record.
    try:
        return memoryview(value).nbytes == slot.size
    except TypeError:
        return False


def _check_strided(reader: ArgumentReader, slot: Slot, type_: Strided, value: Any, is_empty: bool) -> Composite:
    from . import composites

    view = reader.array(value)
    if view is None:
        return composites.Composite(slot.size)
    check_view(slot.checks, view, is_empty)
    return composites.strided(slot, type_, view)


def _check_parts(reader: ArgumentReader, slot: Slot, parts: list[Part], is_empty: bool) -> Composite:
    from .composites import Composite

    composite = Composite(slot.size)
    for part in parts:
        try:
            composite.add(part.offset, part.slot, check_argument(reader, part.slot, part.value, is_empty))
        except Mismatch as mismatch:
            raise mismatch.within(part.step, part.slot.parameter.type.spelling) from None
        composite.held.append(part.value)
    return composite


def check_view(checks: tuple[Check, ...], view: ArrayView, is_empty: bool = False) -> None:
    if failed := _first_failure(checks, view, is_empty):
        raise Mismatch(*failed)


def check_geometry(plan: LaunchPlan, reader: ArgumentReader, options: LaunchOptions) -> Geometry:
    geometry = Geometry(plan, options)
    if failed := _first_failure(plan.checks_with(options.cluster), geometry, options.is_empty):
        need, got = failed
        raise ArgumentError(f"{plan.label}: {need}; got {got}")
    if geometry.stream is not None:
        try:
            geometry.stream = reader.stream(geometry.stream)
        except Mismatch as mismatch:
            raise ArgumentError(f"{plan.label}: stream {mismatch}") from None
    return geometry


def _first_failure(checks: tuple[Check, ...], subject: object, is_empty: bool) -> tuple[str, str] | None:
    """What the first check that fails needs, and what it got."""
    for check in checks:
        value = getattr(subject, check.attribute)
        if value is None or (is_empty and check.unless_empty):
            continue
        passes, _source = TESTS[check.test]
        if not passes(value, check.operand):
            return check.need, check.got.format(value=value, subject=subject)
    return None


def argument_error(plan: LaunchPlan, position: int, mismatch: Mismatch) -> ArgumentError:
    parameter = plan.slots[position].parameter
    subject = str(parameter)
    if mismatch.path:
        subject = ": ".join(filter(None, (parameter.name + mismatch.path, mismatch.spelling)))
    return ArgumentError(f"{plan.label}: argument {position + 1} ({subject}) {mismatch}")


class _GivenArray:
    """What a call gives for a pointer or an accessor, be that a parameter or a field."""

    def __init__(self, plan: LaunchPlan, position: int, path: str, type_: Pointer | Strided, value: Any) -> None:
        self.position = position
        self.path = path
        self.name = plan.slots[position].parameter.name + path
        self.type = type_
        self.value = unwrapped(value)

    def error(self, plan: LaunchPlan, need: str, got: str) -> ArgumentError:
        return argument_error(plan, self.position, Mismatch(need, got).within(self.path, self.type.spelling))


def _given_arrays(plan: LaunchPlan, args: tuple[Any, ...]) -> Iterator[_GivenArray]:
    for position, (slot, value) in enumerate(zip(plan.slots, args, strict=True)):
        parts = [("", slot, value)]
        if slot.members:
            from .composites import leaves

            parts = list(leaves(slot, value))
        for path, part_slot, part in parts:
            if isinstance(type_ := part_slot.parameter.type, (Pointer, Strided)):
                yield _GivenArray(plan, position, path, type_, part)


def _check_host_arrays(plan: LaunchPlan, args: tuple[Any, ...]) -> None:
    """A host array is copied to the device and back. That must not hide in a call on device arrays."""
    arrays = list(_given_arrays(plan, args))
    on_host = [array for array in arrays if host.is_array(array.value)]
    if not on_host:
        return
    for array in arrays:
        value = array.value
        if not host.is_array(value) and (hasattr(value, "dtype") or hasattr(value, "map_state")):
            need = f"to be where {array.name} is ({describe(value)})"
            raise on_host[0].error(plan, need, "a NumPy array; see lux.to_device")
    _check_outputs_are_apart(plan, [array for array in on_host if array.type.writable])


def _check_outputs_are_apart(plan: LaunchPlan, outputs: list[_GivenArray]) -> None:
    """If two outputs overlapped in part, copying one back would undo the other."""
    for index, output in enumerate(outputs):
        for earlier in outputs[:index]:
            if host.overlap_in_part(output.value, earlier.value):
                raise output.error(plan, "memory of its own", f"part of {earlier.name}")
