"""The arrays and images of one launch, where the kernel finds them as it would on a GPU.

There it gets a copy of each NumPy array, aligned and apart from the others. Here it gets a large array itself if it
could not tell the difference. A Triton kernel gets each array itself: to it, a view is a pointer into a larger whole.
"""

import ctypes
from collections.abc import Callable
from typing import Any

from ...interop import host, resident
from ...interop.view import ArrayView, address_bytes
from ...launch.checked import Launch, placed_values
from ...launch.images import HostImage
from ...launch.plan import LaunchPlan
from . import images
from .memory import ALIGNMENT, SMALL_BYTES, Buffer, bytes_at, recycle, recycled

Extent = tuple[int, int]  # An address and a size.


class ParameterBlock:
    """The parameters of one launch. It holds the copies that it makes, unless the launch has a staging for those."""

    def __init__(self, plan: LaunchPlan, launch: Launch, copies_all: bool) -> None:
        self.data = parameters = bytearray(plan.parameter_bytes)
        self.extents: list[tuple[ArrayView, Extent]] = []  # With `copies_all`, where the kernel finds each array.
        self._copies_all = copies_all
        self._copies_host_arrays = plan.copies_host_arrays
        self._copies: dict[object, Buffer] = {}  # An array that is given twice is one to the kernel too.
        self._images: list[object] = []
        self._copies_back: list[tuple[Callable[..., None], tuple[Any, ...]]] = []
        self._staging = launch.staging or None
        self._placed = placed_values(plan, launch)
        for offset, slot, value in self._placed:
            if type(value) is bytes:
                data = value
            elif not isinstance(value, ArrayView):
                data = address_bytes(self._stage_image(value) if value else 0)
            elif not value.is_numpy:
                data = value.encode(self._stage_array(value, slot.is_written))
            elif self._staging:
                data = self._staging.encoded(slot, value)
            else:
                data = value.encode(self._stage_numpy(value, slot.is_written))
            parameters[offset : offset + len(data)] = data

    def copy_back(self) -> None:
        for function, arguments in self._copies_back:
            function(*arguments)
        if self._staging:
            self._staging.end_launch()
        elif not self._copies_all:
            recycle(self._copies.values())

    def _views(self) -> list[ArrayView]:
        return [value for _, _, value in self._placed if isinstance(value, ArrayView)]

    def _stage_array(self, view: ArrayView, is_written: bool) -> int:
        if 0 in view.shape:
            return view.address or 0
        address = view.address or self._stage_borrowed(view, is_written)
        if self._copies_all:
            lowest, nbytes = view.extent
            self.extents.append((view, (address + lowest, nbytes)))
        return address

    def _stage_numpy(self, view: ArrayView, is_written: bool) -> int:
        array = view.memory
        extent = start, nbytes = host.extent(array)
        if not nbytes:
            return 0
        address = start
        if self._needs_a_copy(view, extent, is_written):
            buffer = self._copies.get(extent)
            if buffer is None:
                buffer = self._copies[extent] = Buffer(nbytes) if self._copies_all else recycled(nbytes)
                ctypes.memmove(buffer.address, start, nbytes)
            address = buffer.address
            if is_written and view.writable:
                self._copies_back.append((_copy_to_numpy, (array, extent, address)))
        if self._copies_all:
            self.extents.append((view, (address, nbytes)))
        if array.flags.forc:
            return address
        return address + host.address_of(array) - start  # Other elements lie before the first, with a negative stride.

    def _needs_a_copy(self, view: ArrayView, extent: Extent, is_written: bool) -> bool:
        start, nbytes = extent
        if not self._copies_host_arrays:
            return bool(start % view.memory.itemsize)
        return bool(nbytes < SMALL_BYTES or start % ALIGNMENT) or not self._can_be_used_in_place(view, is_written)

    def _can_be_used_in_place(self, view: ArrayView, is_written: bool) -> bool:
        array = view.memory
        if self._copies_all or (is_written and not (view.writable and array.flags.forc)):
            return False
        others = [other.memory for other in self._views() if other is not view and other.is_numpy]
        return not any(host.may_overlap(array, other) for other in others)

    def _stage_borrowed(self, view: ArrayView, is_written: bool) -> int:
        """Copy a device array of the host or of a software adapter. Slices of one array keep their distances."""
        holder = id(view.memory)
        if holder not in self._copies:
            ends = [other.offset + sum(other.extent) for other in self._views() if other.memory is view.memory]
            self._copies[holder] = Buffer(max(ends))
        address = self._copies[holder].address + view.offset
        lowest, nbytes = view.extent
        span = resident.span_of(view.array)
        values = span.numpy()
        ctypes.memmove(address + lowest, values.ctypes.data, nbytes)
        if is_written:
            self._copies_back.append((_copy_to_borrowed, (span, values, address + lowest)))
        return address

    def _stage_image(self, image: HostImage) -> int:
        levels = [level.copy() for level in image.levels]
        descriptor = images.describe(HostImage(levels, image.texture, image.dimension, image.sampling))
        self._images += [levels, descriptor]
        if image.writable:
            self._copies_back.append((host.fill, (image.top, host.as_bytes(levels[0]))))
        return descriptor.handle


def _copy_to_numpy(array: Any, extent: Extent, address: int) -> None:
    start, nbytes = extent
    if array.flags.forc:
        ctypes.memmove(start, address, nbytes)
    else:
        host.fill_strided(array, bytes_at(address, nbytes))


def _copy_to_borrowed(device_array: Any, values: Any, address: int) -> None:
    host.fill(values, bytes_at(address, values.nbytes))
    device_array.write(values)
