"""`Staging`: a device's copies of host arrays, for one launch or for all launches of an op's call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

from ..interop import host
from ..interop.view import WORD_BYTES, ArrayView
from ..model.signature import Pointer, Strided
from .plan import Slot

ALIGNMENT = 256  # That of new memory on any GPU.
Download = tuple[Any, int, Any]  # A backend's memory, an offset in it, and the array of bytes to fill from there.


def _alignment_for(slot: Slot) -> int:
    """Return how a CUDA kernel needs an array to be aligned. Where its element is not known, that is as new memory."""
    type_ = slot.parameter.type
    if isinstance(type_, (Pointer, Strided)) and type_.element.size:
        return type_.element.align or ALIGNMENT
    return ALIGNMENT


class Span:
    """The host memory from an array's lowest byte to its highest."""

    __slots__ = ("array", "end", "start")

    def __init__(self, array: Any) -> None:
        self.array = array
        self.start, nbytes = host.extent(array)
        self.end = self.start + nbytes

    def layout(self) -> object:
        """Return a key that is equal for arrays which have the same bytes."""
        array = self.array
        return self.start, self.end, array.flags.forc or (array.shape, array.strides, array.itemsize)

    def overlaps(self, other: Span) -> bool:
        return self.start < other.end and other.start < self.end

    def can_lend(self, part: Span, alignment: int) -> bool:
        """Tell whether a kernel could not tell a part of this span's copy from a copy of that part alone."""
        is_within = self.start <= part.start and part.end <= self.end
        has_its_words = part.end == self.end or not (part.end - part.start) % WORD_BYTES
        return is_within and has_its_words and not (part.start - self.start) % alignment


class DeviceCopy:
    __slots__ = ("is_divisible", "is_new", "memory", "span", "written")

    def __init__(self, span: Span, memory: Any, is_new: bool) -> None:
        self.span = span
        self.memory = memory
        self.is_new = is_new  # Whether it stands for all of an array that the call has made.
        self.is_divisible = is_new  # Whether it may serve for a part of its span.
        self.written: dict[object, Span] = {}  # The arrays in it whose values the host lacks, by their layouts.

    def can_lend(self, part: Span, alignment: int) -> bool:
        """Tell whether it can serve for a part of its span.

        A body knows the alignment of a slice from where its own array begins. Only a new copy is sure to begin there.
        """
        return self.is_divisible and self.span.can_lend(part, alignment if self.is_new else ALIGNMENT)


class Staging:
    """Copies an array to the device when a launch first needs it, and back when the outermost `with` ends.

    An inner `with` ends one launch. Between launches no two copies overlap, so each byte has one latest value.

    Args:
        device: That of the launches.
        outputs: New arrays, whose values are not set. They are not copied to the device.
        workspaces: The same, for those that are not copied back either.
    """

    def __init__(self, device: Any, outputs: Sequence[Any] = (), workspaces: Sequence[Any] = ()) -> None:
        self._device = device
        self._workspaces = list(map(Span, workspaces))
        self._unset = [*map(Span, outputs), *self._workspaces]
        self._copies: list[DeviceCopy] = []
        self._accesses: dict[DeviceCopy, object] = {}  # Of the launch that is being prepared.
        self._writes: list[tuple[DeviceCopy, Span]] = []  # Likewise.
        self._overlapping: list[DeviceCopy] = []  # These go when that launch has run.
        self._depth = 0

    def _allocate(self, nbytes: int) -> Any:
        """Return memory on the device, which lasts until `_close`."""
        raise NotImplementedError

    def _upload(self, memory: Any, data: Any) -> None:
        """Copy an array of bytes into memory that was just allocated."""
        raise NotImplementedError

    def _download(self, downloads: list[Download]) -> None:
        """Fill the arrays, once the launches so far have run."""
        raise NotImplementedError

    def _close(self, has_failed: bool) -> None:
        """Let go of all that it has on the device."""

    def __enter__(self) -> Self:
        self._depth += 1
        return self

    def __exit__(self, error_class: object, *error: object) -> None:
        self._depth -= 1
        has_failed = True
        try:
            if error_class is None:
                self.end_launch()
                if not self._depth:
                    self._fetch(list(filter(self._outlives_the_call, self._copies)))
                has_failed = False
        finally:
            if not self._depth:
                self._close(has_failed)

    def place(self, array: Any, is_written: bool, alignment: int = ALIGNMENT, access: object = None) -> tuple[Any, int]:
        """Return the memory that holds an array, which is not empty, and the offset of its first element there.

        Within one launch, arrays share a copy only if they have the same `access`.
        """
        span = Span(array)
        copy = self._find(span, alignment, access) or self._add(span, alignment)
        self._accesses[copy] = access
        if is_written:
            self._writes.append((copy, span))
        first_element = span.start if array.flags.forc else host.address_of(array)
        return copy.memory, first_element - copy.span.start

    def encoded(self, slot: Slot, view: ArrayView) -> bytes:
        """Place an array for a CUDA kernel, where memory is an address. Return what the kernel gets."""
        if not view.nbytes:
            return view.encode(0)
        address, offset = self.place(view.memory, slot.is_written and view.writable, _alignment_for(slot))
        return view.encode(address + offset)

    def end_launch(self) -> None:
        """Note that the launch has run, or been enqueued, for which arrays were placed."""
        for copy, span in self._writes:
            copy.written[span.layout()] = span
        for copy in self._accesses:
            copy.is_divisible = True
        self._accesses, self._writes = {}, []
        if self._overlapping:
            self._drop(self._overlapping)
            self._overlapping = []

    def before_host_work(self, target: Any, source: Any = None) -> None:
        """Prepare for the host to write one array, and to read another."""
        written = Span(target)
        self._unset = [span for span in self._unset if not span.overlaps(written)]
        self._drop(self._copies_in(written))
        if source is not None:
            self._fetch(self._copies_in(Span(source)))

    def _find(self, span: Span, alignment: int, access: object) -> DeviceCopy | None:
        for copy in self._copies:
            is_the_same = copy.span.start == span.start and copy.span.end == span.end
            can_serve = is_the_same or copy.can_lend(span, alignment)
            if can_serve and self._accesses.get(copy, access) == access:
                return copy
        return None

    def _add(self, span: Span, alignment: int) -> DeviceCopy:
        for whole in self._unset:
            if whole.overlaps(span):
                self._unset.remove(whole)
                if whole.can_lend(span, alignment):
                    self._copies.append(DeviceCopy(whole, self._allocate(whole.end - whole.start), is_new=True))
                    return self._copies[-1]
                break
        others = self._copies_in(span)
        self._fetch(others)
        copy = DeviceCopy(span, self._allocate(span.end - span.start), is_new=False)
        self._upload(copy.memory, host.bytes_in(span.array))
        self._copies.append(copy)
        if others:
            self._overlapping += [*others, copy]
        return copy

    def _copies_in(self, span: Span) -> list[DeviceCopy]:
        return [copy for copy in self._copies if copy.span.overlaps(span)]

    def _outlives_the_call(self, copy: DeviceCopy) -> bool:
        return bool(copy.written) and not any(map(copy.span.overlaps, self._workspaces))

    def _drop(self, copies: list[DeviceCopy]) -> None:
        if copies:
            self._fetch([copy for copy in self._copies if copy in copies])
            self._copies = [copy for copy in self._copies if copy not in copies]

    def _fetch(self, copies: list[DeviceCopy]) -> None:
        """Bring the host's arrays up to date. Of one with gaps, only its own elements are written."""
        downloads, with_gaps = [], []
        for copy in copies:
            for span in copy.written.values():
                data = host.bytes_in(span.array)
                if not span.array.flags.forc:
                    data = data.copy()
                    with_gaps.append((span.array, data))
                downloads.append((copy.memory, span.start - copy.span.start, data))
            copy.written = {}
        if downloads:
            self._download(downloads)
        for array, data in with_gaps:
            host.fill_strided(array, data)
