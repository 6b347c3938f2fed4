"""`LaunchPlan`: all that a launch of one kernel on one device must check and lay out. `Geometry`: one call's grid."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..interop import resident
from ..interop.view import ADDRESS_BYTES
from ..model.description import KernelInfo
from ..model.errors import ArgumentError
from ..model.record import Record
from ..model.signature import (
    BitField,
    Field,
    Opaque,
    Pointer,
    Scalar,
    Signature,
    Strided,
    Struct,
    Texture,
    Type,
    Vector,
    call_order,
    is_class,
    is_empty_class,
    is_writable,
    takes_a_tensor_map,
    triple,
)
from . import OPTION_NAMES
from .checks import WRITTEN, Check, checks_of

Triple = tuple[int, int, int]


_SLOT_ALIGNMENT = 8
ABOUT_ELEMENTS = ("dtype", "fields", "last_axis_bytes", "number_dtype", "record_bytes")
DEFAULT_BLOCKS = ((256, 1, 1), (16, 16, 1), (8, 8, 4))
_NOTHING_KNOWN: Mapping[str, bool] = {}
MAX_GRID = (2**31 - 1, 65535, 65535)
_MAX_BLOCK_Z = 64
_LIMITS_OF_EVERY_GPU = (
    Check("block_z", "is at most", _MAX_BLOCK_Z, f"a block can have {_MAX_BLOCK_Z} along z", "{subject.block}"),
    *(
        Check(axis, "is at most", limit, f"a grid can have {MAX_GRID} blocks", "{subject.grid}")
        for axis, limit in zip(("grid_x", "grid_y", "grid_z"), MAX_GRID, strict=True)
    ),
)


class Slot(Record):
    """A parameter, or a part of one: what an array or an image must be to fit it, and where its bytes go."""

    parameter: Field
    checks: tuple[Check, ...]
    offset: int  # In the parameter block, in the uniform buffer of its binding, or in the slot that holds it.
    size: int
    members: tuple[Slot, ...] = ()  # The fields of a C++ struct. For an array within one, its first element.
    is_written: bool = False  # Whether the kernel may write its array.

    @property
    def has_parts(self) -> bool:
        """Whether its argument can be given part by part, and so can hold arrays."""
        return bool(self.members) or is_class(self.parameter.type)

    def pointer_checks(self) -> tuple[Check, ...]:
        """List the checks that hold for a `lux.pointer` too. A buffer is bound whole, so it must stay contiguous."""
        waived = [*ABOUT_ELEMENTS, "spans"]
        if not self.parameter.binding:
            waived += ["is_contiguous", "nbytes"]
        return tuple([check for check in self.checks if check.attribute not in waived])


class LaunchPlan(Record):
    label: str  # The kernel and its backend, for messages.
    slots: tuple[Slot, ...]  # In the order of a call's arguments.
    parameter_bytes: int  # The size of the parameter block.
    default_blocks: tuple[Triple, ...]  # For `threads` of one, two and three numbers. `grid` takes the first.
    geometry_checks: tuple[Check, ...]
    copies_host_arrays: bool = True  # Otherwise the kernel runs on the host's own memory.

    def default_block(self, options: LaunchOptions) -> Triple:
        axes = len(options.threads) or 1
        return self.default_blocks[axes - 1]

    def checks_with(self, cluster: tuple[int, ...]) -> tuple[Check, ...]:
        """List the checks of the geometry, for a launch in clusters of this size."""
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
    """Plan with the rules of every backend, and after them one backend's own `array_checks` and `geometry_checks`.

    If `order` has the parameters' names, a call gives them in that order. They are laid out as they were compiled.
    """
    slots, end = [], 0
    written = {access.name: access.may_write for access in signature.accesses}
    for parameter in signature.parameters:
        slot = slot_for(parameter, parameter.offset if parameter.binding else end, array_checks, written)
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


def make_cuda_plan(
    label: str,
    signature: Signature,
    info: KernelInfo,
    *,
    device_name: str,
    max_threads: int,
    max_shared: int,
    address: str = "address",
    array_checks: tuple[Check, ...] = (),
    geometry_checks: tuple[Check, ...] = (),
) -> LaunchPlan:
    """Plan with the rules of a CUDA kernel, wherever it runs, and with one backend's own checks.

    `address` is the attribute of a view that must be aligned.
    """

    def checks_for(parameter: Field) -> tuple[Check, ...]:
        align = parameter.type.element.align if isinstance(parameter.type, (Pointer, Strided)) else 1
        if align <= 1:
            return array_checks
        need = f"an address aligned to {align} bytes"
        return *array_checks, Check(address, "is aligned to", align, need, "{value:#x}, as of an offset view")

    fewer_threads = f"a block can have {max_threads} threads"
    limits = (
        Check("threads_per_block", "is at most", max_threads, fewer_threads, "{subject.block}"),
        Check("shared", "is at most", max_shared, f"shared can be {max_shared} bytes on {device_name}"),
        *_LIMITS_OF_EVERY_GPU,
    )
    return make_plan(
        label,
        signature,
        order=info.order,
        configured_block=info.block,
        max_threads=max_threads,
        array_checks=checks_for,
        geometry_checks=(*limits, *geometry_checks),
    )


def slot_for(
    field: Field,
    offset: int = 0,
    array_checks: Callable[[Field], tuple[Check, ...]] = lambda field: (),
    written: Mapping[str, bool] = _NOTHING_KNOWN,
    paths: Sequence[str] = (),
) -> Slot:
    """Make the slot of a parameter or a member.

    `written` is what the code shows, by path. A member has `paths`: one for each element of the arrays around it.
    """
    type_ = field.type
    is_member, paths = bool(paths), paths or [field.name]
    is_written = is_writable(type_)
    if isinstance(type_, (Pointer, Strided)):
        is_written = any(written.get(path, type_.writable) for path in paths)
        as_used = field if is_written == type_.writable else field.replace(type=type_.replace(writable=is_written))
        checks = (*checks_of(as_used), *array_checks(field))
    elif takes_a_tensor_map(type_) and not field.binding:
        is_written = any(written.get(path, True) for path in paths)
        checks = (*WRITTEN, *array_checks(field)) if is_written else array_checks(field)
    elif isinstance(type_, Opaque):
        is_written = written.get(field.name, True)
        checks = (*checks_of(field), *array_checks(field))
    else:
        checks = tuple(checks_of(field))
    members = []
    if isinstance(type_, Struct) and is_class(type_):
        for member in type_.fields:
            member_paths = [f"{path}.{member.name}" for path in paths]
            members.append(slot_for(member, member.offset, array_checks, written, member_paths))
    elif isinstance(type_, Vector) and is_member:
        count = 1 if isinstance(type_.element, Scalar) else max(type_.count, 1)
        element_paths = [f"{path}[{index}]" for path in paths for index in range(count)]
        members.append(slot_for(Field("", type_.element), 0, array_checks, written, element_paths))
    return Slot(field, checks, offset, _size_of(type_), tuple(members), is_written)


def _size_of(type_: Type) -> int:
    return ADDRESS_BYTES if isinstance(type_, (Pointer, Texture)) else type_.size


def bit_range(type_: Type, offset: int) -> range:
    """Return the bits that a field at this offset takes in its struct."""
    start = 8 * offset
    if isinstance(type_, BitField):
        return range(start + type_.first_bit, start + type_.first_bit + type_.width)
    return range(start, start if is_empty_class(type_) else start + 8 * _size_of(type_))


def _default_blocks(given: tuple[int, ...], max_threads: int) -> tuple[Triple, ...]:
    if not given and max_threads >= DEFAULT_BLOCKS[0][0]:
        return DEFAULT_BLOCKS
    return (triple(given or (max_threads,)),) * len(DEFAULT_BLOCKS)


def without_cuda_options(
    backend: str, options: Sequence[str] = ("stream", "cooperative", "cluster")
) -> tuple[Check, ...]:
    """Make checks that refuse CUDA's own options. `shared` and `pdl` pass, so that one call can serve twins."""
    return tuple(
        Check(option, "is false", None, f"{option}= is for CUDA, and this launch runs on {backend}")
        for option in options
    )


class LaunchOptions:
    """The options of one call, each in one form. An option that is None counts as not given."""

    def __init__(self, label: str, given: dict[str, Any]) -> None:
        if unknown := given.keys() - OPTION_NAMES:
            raise ArgumentError(f"{label}: unknown option {min(unknown)!r}; the options are {', '.join(OPTION_NAMES)}")
        self.given = given
        self.threads = _sizes(label, "threads", given.get("threads"), least=0)
        grid = given.get("grid")
        self.grid_array = grid if resident.place_of(grid) or hasattr(grid, "map_state") else None
        self.grid = _sizes(label, "grid", grid, least=0) if self.grid_array is None else (1,)
        self.block = _sizes(label, "block", given.get("block"), least=1)
        self.cluster = _sizes(label, "cluster", given.get("cluster"), least=1)
        self.stream = given.get("stream")
        self.cooperative = bool(given.get("cooperative"))
        self.pdl = bool(given.get("pdl"))
        shared = given.get("shared")
        if shared is not None and not _is_count(shared, least=0):
            raise ArgumentError(f"{label}: shared needs a number of bytes; got {shared!r}")
        self.shared = int(shared or 0)
        if bool(self.threads) == bool(self.grid):
            raise ArgumentError(f"{label}: give either threads= (how many in all) or grid= (how many blocks)")
        self.is_empty = 0 in (self.threads or self.grid)

    @property
    def attributes(self) -> object:
        """The options that become CUDA's launch attributes. One fast path has one set of them."""
        return self.cooperative, self.cluster, self.pdl


def _is_count(value: Any, least: int) -> bool:
    try:
        return not isinstance(value, bool) and bool(value.__index__() >= least)
    except (AttributeError, TypeError):  # An array has __index__, and refuses.
        return False


def _sizes(label: str, name: str, value: Any, least: int) -> tuple[int, ...]:
    if value is None:
        return ()
    sizes = value if isinstance(value, (tuple, list)) else (value,)
    if not 1 <= len(sizes) <= 3 or not all(_is_count(size, least) for size in sizes):
        raise ArgumentError(f"{label}: {name} needs one to three integers of at least {least}; got {value!r}")
    return tuple(map(int, sizes))


class Geometry:
    """The grid and the block of a call, and its other options. A plan's checks read these attributes by name."""

    def __init__(self, plan: LaunchPlan, options: LaunchOptions) -> None:
        self.block = triple(options.block) if options.block else plan.default_block(options)
        self.grid = triple(options.grid) if options.grid else _grid_for(options.threads, self.block, options.cluster)
        self.grid_x, self.grid_y, self.grid_z = self.grid
        block_x, block_y, self.block_z = self.block
        self.threads_per_block = block_x * block_y * self.block_z
        self.grid_array = options.grid_array  # If there is one, only the device knows the grid.
        self.shared = options.shared
        self.stream = options.stream
        self.cooperative = options.cooperative
        self.cluster = options.cluster
        self.pdl = options.pdl


def _grid_for(threads: tuple[int, ...], block: Triple, cluster: tuple[int, ...]) -> Triple:
    """Return enough whole clusters of whole blocks."""
    grid = []
    for total, block_size, cluster_size in zip(triple(threads), block, triple(cluster), strict=True):
        per_cluster = block_size * cluster_size
        grid.append((total + per_cluster - 1) // per_cluster * cluster_size)
    return triple(grid)
