"""The checked path: it runs a plan's checks on a call, and gives a `Launch` or an error that names the cause."""

from __future__ import annotations

from ..interop import host
from ..interop.view import ArrayView, Mismatch, describe, unwrapped
from ..model.errors import ArgumentError
from ..model.signature import BitField, Opaque, Pointer, Sampler, Strided, Texture, triple
from .checks import TESTS
from .options import LaunchOptions
from .values import pack, pack_bits

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import Any

    from ..interop.torch_launch import Tensors
    from .checks import Check
    from .composites import Composite, Part
    from .options import Triple
    from .plan import LaunchPlan, Slot

    Placed = tuple[int, Slot, Any]  # An offset, and the checked value that goes there.


class Geometry:
    """The grid and the block of a call, and its other options. A plan's checks read these attributes by name."""

    def __init__(self, plan: LaunchPlan, options: LaunchOptions) -> None:
        self.block = triple(options.block) if options.block else default_block(plan, options)
        self.grid = triple(options.grid) if options.grid else _grid_for(options.threads, self.block, options.cluster)
        self.grid_x, self.grid_y, self.grid_z = self.grid
        block_x, block_y, self.block_z = self.block
        self.threads_per_block = block_x * block_y * self.block_z
        self.grid_array = options.grid_array  # If there is one, only the device knows the grid.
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
        self.outputs: dict[str, Any] = {}  # For an op: the arrays that it must write in full, by name.
        self.tensors: Tensors | None = None  # Those that PyTorch must be told of.


def arrays_of(plan: LaunchPlan, args: tuple[Any, ...]) -> Iterator[tuple[str, Slot, Any]]:
    """Yield each argument or part of one that may be an array, after its path and its slot."""
    for slot, argument in zip(plan.slots, args, strict=True):
        parts: Iterable[tuple[str, Slot, Any]] = [(slot.parameter.name, slot, argument)]
        if slot.has_parts:
            from .composites import leaves

            parts = leaves(slot, argument, slot.parameter.name)
        for path, leaf, value in parts:
            if isinstance(leaf.parameter.type, (Pointer, Strided, Opaque, Texture)):
                yield path, leaf, unwrapped(value)


def tensors_of(plan: LaunchPlan, args: tuple[Any, ...], is_plain: bool) -> Tensors | None:
    """Return those of a launch's arrays that are PyTorch's. A plain launch refuses one that needs a gradient."""
    from ..interop.torch_launch import Tensors, is_tensor

    found = [(path, array, slot.is_written) for path, slot, array in arrays_of(plan, args) if is_tensor(array)]
    return Tensors(plan.label, found, refuses_gradients=is_plain) if found else None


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

    def grid_array(self, value: Any) -> Any:
        raise Mismatch("one to three integers, since only WebGPU can read a grid from the device", describe(value))


def check_call(plan: LaunchPlan, reader: ArgumentReader, args: tuple[Any, ...], given: dict[str, Any]) -> Launch:
    if len(args) != len(plan.slots):
        listed = ", ".join(str(slot.parameter) for slot in plan.slots)
        raise ArgumentError(f"{plan.label}: needs {len(plan.slots)} arguments ({listed}); got {len(args)}")
    options = LaunchOptions(plan.label, given)
    if any(slot.members or host.is_array(unwrapped(value)) for slot, value in zip(plan.slots, args, strict=True)):
        from .host_arrays import first_mistake

        if mistake := first_mistake(plan, args):
            raise argument_error(plan, *mistake)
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
    if isinstance(type_, Strided):
        return _check_strided(reader, slot, type_, value, is_empty)
    if slot.has_parts:
        from .composites import parts_of

        if (parts := parts_of(slot, value)) is not None:
            return _check_parts(reader, slot, value, parts, is_empty)
    return reader.value(slot, value)


def _check_strided(reader: ArgumentReader, slot: Slot, type_: Strided, value: Any, is_empty: bool) -> Any:
    from . import composites

    if composites.is_mirror(type_, value):
        return reader.value(slot, value)
    view = reader.array(value)
    if view is None:
        return composites.Composite(slot.size)
    check_view(slot.checks, view, is_empty)
    return composites.strided(slot, type_, view)


def _check_parts(reader: ArgumentReader, slot: Slot, value: Any, parts: list[Part], is_empty: bool) -> Composite:
    from .composites import Composite, defaults_for

    composite = Composite(slot.size)
    for part in parts:
        try:
            composite.add(part.offset, part.slot, check_argument(reader, part.slot, part.value, is_empty))
        except Mismatch as mismatch:
            raise mismatch.within(part.step, part.slot.parameter.type.spelling) from None
        composite.held.append(part.value)
    composite.defaults = defaults_for(slot, value)
    composite.add(0, slot, composite.defaults)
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
    if geometry.grid_array is not None:
        try:
            geometry.grid_array = reader.grid_array(geometry.grid_array)
        except Mismatch as mismatch:
            raise ArgumentError(f"{plan.label}: grid {mismatch}") from None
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
