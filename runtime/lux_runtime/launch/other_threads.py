"""A capture keeps the work of its own thread. This finds work of other threads that it should have kept too."""

from __future__ import annotations

from weakref import ref

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

    from ..interop.view import ArrayView

    # What holds the memory, a range of bytes in it, whether that is written, and a weak reference to the array.
    # All copies of the runtime pass these to each other.
    Use = tuple[object, int, int, bool, Callable[[], Any]]


def use_of(view: ArrayView, array: Any, is_written: bool) -> Use:
    holder = "an address" if view.address is not None else id(view.memory)
    start = view.offset if view.address is None else view.address
    nbytes = view.nbytes if view.is_contiguous else (view.index_range + 1) * view.itemsize
    try:
        return holder, start, start + nbytes, is_written, ref(array)
    except TypeError:
        return holder, start, start + nbytes, is_written, lambda: array


class Uses:
    """The memory that is used while one capture is open."""

    def __init__(self) -> None:
        self.captured: dict[object, Use] = {}
        self._elsewhere: dict[object, Use] = {}
        self._have_met = False
        self._has_launched_elsewhere = False

    def add(self, uses: Iterable[Use], is_captured: bool, is_a_launch: bool) -> None:
        self._has_launched_elsewhere |= is_a_launch and not is_captured
        own, others = (self.captured, self._elsewhere) if is_captured else (self._elsewhere, self.captured)
        for use in uses:
            own[use[:4]] = use
            # The memory of an array that another thread has dropped may be in use again.
            alive = [other for other in list(others.values()) if not is_captured or other[-1]() is not None]
            self._have_met |= any(_conflict(use, other) for other in alive)

    def has_missed_work(self) -> bool:
        """Tell whether another thread has used the capture's memory, or has made the only launches."""
        return self._have_met or (self._has_launched_elsewhere and not self.captured)


def _conflict(first: Use, second: Use) -> bool:
    holder, start, end, is_written, _ = first
    other_holder, other_start, other_end, is_other_written, _ = second
    return holder == other_holder and max(start, other_start) < min(end, other_end) and (is_written or is_other_written)
