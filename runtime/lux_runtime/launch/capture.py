"""The captures that are open, and the devices that are in use. All copies of the runtime in a process share them.

Each package may bundle a copy of its own. Later releases read `sys._lux_shared` too, so its names and their meanings
are fixed for good. A capture keeps commands. What a command is, only its device knows, and it keeps alive all it uses.
"""

import os
import sys
from _contextvars import ContextVar
from collections.abc import Callable, Iterable, Sequence
from typing import Any
from weakref import WeakSet, ref

from ..interop.view import ArrayView
from ..model.errors import LaunchError

Step = Callable[[], None]
# What holds the memory, a range of bytes in it, whether that is written, and a weak reference to the array.
# All copies of the runtime pass these to each other.
Use = tuple[object, int, int, bool, Callable[[], Any]]


_shared: dict[str, Any] = vars(sys).setdefault("_lux_shared", {})

# The captures of all threads. It is nearly always empty, and a fast path asks no more than that.
open_captures: list[Any] = _shared.setdefault("open_captures", [])
# The capture of this thread or task. It has `add(device, command)`, and gives the commands to `device.replay_of`.
# One that has `uses` is told through `uses.add` of the memory that is used while it is open.
innermost_capture: ContextVar[Any] = _shared.setdefault("innermost_capture", ContextVar("lux.capture", default=None))
# Each has `synchronize()` and `empty_cache()`.
devices_in_use: WeakSet[Any] = _shared.setdefault("devices_in_use", WeakSet())

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=devices_in_use.clear)


def current() -> Any:
    """Return the innermost open capture of this thread or task, which may be another runtime's, or None."""
    if not open_captures:
        return None
    innermost = innermost_capture.get()
    return innermost if innermost in open_captures else None  # A task may outlive the block that it began in.


def refuse(what: str, remedy: str = "do it before or after the block") -> None:
    """Raise LaunchError inside a capture. The trace of a function counts as one, and has its own words."""
    if (open_capture := current()) is not None:
        if hasattr(open_capture, "refuse"):
            open_capture.refuse(what)
        raise LaunchError(f"lux.capture cannot keep {what}: {remedy}")


def note(uses: Iterable[Use], is_a_launch: bool = True) -> None:
    """Tell the open captures of the memory that a launch, a fill or a copy is about to use."""
    innermost, listed = current(), list(uses)
    for open_capture in [innermost] if innermost else list(open_captures):
        if hasattr(open_capture, "uses"):  # A capture of another copy of the runtime may keep no such record.
            open_capture.uses.add(listed, open_capture is innermost, is_a_launch and bool(listed))


def use_of(view: ArrayView, array: Any, is_written: bool) -> Use:
    holder = "an address" if view.address is not None else id(view.memory)
    lowest, nbytes = view.extent
    start = view.start + lowest
    try:
        return holder, start, start + nbytes, is_written, ref(array)
    except TypeError:
        return holder, start, start + nbytes, is_written, lambda: array


class InTurn:
    """A replayer of commands that are plain functions: it calls one after the other."""

    def replay_of(self, commands: Sequence[Any], /) -> Step:
        def replay() -> None:
            for command in commands:
                command()

        return replay
