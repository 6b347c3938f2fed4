"""The checked path: it runs a plan's checks on a call, and gives a `Launch` or an error that names the cause."""

from __future__ import annotations

from ..interop import host
from ..interop.view import ArrayView, Mismatch, describe
from ..model.errors import ArgumentError
from ..model.signature import Pointer, Sampler, Texture, triple
from .options import LaunchOptions
from .plan import TESTS
from .values import pack

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .options import Triple
    from .plan import Check, LaunchPlan, Slot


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
        return pack(slot.parameter.type, value)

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
    if reader.is_array(slot, value):
        view = reader.array(value)
        if view is not None:
            check_view(slot, view, is_empty)
        return view
    if isinstance(slot.parameter.type, (Texture, Sampler)):
        return reader.image(slot, value)
    return reader.value(slot, value)


def check_view(slot: Slot, view: ArrayView, is_empty: bool = False) -> None:
    if failed := _first_failure(slot.checks, view, is_empty):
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
    return ArgumentError(f"{plan.label}: argument {position + 1} ({plan.slots[position].parameter}) {mismatch}")


def _check_host_arrays(plan: LaunchPlan, args: tuple[Any, ...]) -> None:
    """A host array is copied to the device and back. That must not hide in a call on device arrays."""
    pointers = [position for position, slot in enumerate(plan.slots) if isinstance(slot.parameter.type, Pointer)]
    on_host = [position for position in pointers if host.is_array(args[position])]
    if not on_host:
        return
    for position in pointers:
        value = args[position]
        if position not in on_host and (hasattr(value, "dtype") or hasattr(value, "map_state")):
            need = f"to be where {plan.slots[position].parameter.name} is ({describe(value)})"
            raise argument_error(plan, on_host[0], Mismatch(need, "a NumPy array; see lux.to_device"))
    _check_outputs_are_apart(plan, args, on_host)


def _check_outputs_are_apart(plan: LaunchPlan, args: tuple[Any, ...], on_host: list[int]) -> None:
    """If two outputs overlapped in part, copying one back would undo the other."""
    outputs: list[int] = []
    for position in on_host:
        pointer = plan.slots[position].parameter.type
        if not (isinstance(pointer, Pointer) and pointer.writable and args[position].flags.forc):
            continue
        for earlier in outputs:
            if host.overlap_in_part(args[position], args[earlier]):
                mismatch = Mismatch("memory of its own", f"part of {plan.slots[earlier].parameter.name}")
                raise argument_error(plan, position, mismatch)
        outputs.append(position)
