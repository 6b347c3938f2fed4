"""`lux.capture`: work on a device is kept as commands, and replayed as a whole.

What a command is, only its device knows. A command keeps alive all that it uses.
"""

from __future__ import annotations

from ..model.errors import LaunchError
from .shared import innermost_capture, open_captures

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Sequence
    from contextlib import AbstractContextManager
    from typing import Any, Protocol, Self

    from .other_threads import Use

    Step = Callable[[], None]

    class Replayer(Protocol):
        def replay_of(self, commands: Sequence[Any], /) -> Step: ...


def current() -> Capture | None:
    if not open_captures:
        return None
    innermost: Capture | None = innermost_capture.get()
    return innermost if innermost in open_captures else None  # A task may outlive the block that it began in.


def note(uses: Iterable[Use], is_a_launch: bool = True) -> None:
    """Tell the open captures of the memory that a launch, a fill or a copy is about to use."""
    innermost, listed = current(), list(uses)
    for open_capture in [innermost] if innermost else list(open_captures):
        if hasattr(open_capture, "uses"):  # That of another copy of the runtime may keep no such record.
            open_capture.uses.add(listed, open_capture is innermost, is_a_launch and bool(listed))


def refuse(what: str, remedy: str = "do it before or after the block") -> None:
    """Raises LaunchError inside a capture."""
    if current() is not None:
        raise LaunchError(f"lux.capture cannot keep {what}: {remedy}")


class InTurn:
    """For commands that are plain functions."""

    def replay_of(self, commands: Sequence[Any], /) -> Step:
        def replay() -> None:
            for command in commands:
                command()

        return replay


_IN_TURN = InTurn()


class Capture:
    """Inside `with`, launches and ops are checked and kept, not run. Call it afterwards to run them all, in order."""

    def __init__(self, guards: Callable[[], Iterable[AbstractContextManager[Any]]] = tuple) -> None:
        """Inside its block, the guards refuse the work of other libraries."""
        from contextlib import ExitStack

        from .other_threads import Uses

        self.uses = Uses()
        self._segments: list[tuple[Replayer, list[Any]]] = []  # Commands that follow each other on one device.
        self._replays: list[Step] = []
        self._why_not_ready: str | None = "has not been entered: write `with lux.capture() as steps:`"
        self._outer: Any = None  # The token that brings back the capture around it.
        self._guards = guards
        self._entered_guards = ExitStack()

    def add(self, device: Replayer, command: Any) -> None:
        if not self._segments or self._segments[-1][0] is not device:
            self._segments.append((device, []))
        self._segments[-1][1].append(command)

    def __enter__(self) -> Self:
        if self._outer is not None:
            raise LaunchError("a capture can be entered once: make another with lux.capture()")
        self._why_not_ready = "is still open: call it after its `with` block"
        with self._entered_guards as entered:
            for guard in self._guards():
                entered.enter_context(guard)
            self._entered_guards = entered.pop_all()
        self._outer = innermost_capture.set(self)
        open_captures.append(self)
        return self

    def __exit__(self, error_class: Any, error: Any, traceback: Any) -> None:
        open_captures.remove(self)
        innermost_capture.reset(self._outer)
        self._why_not_ready = "ended with an error, so it lacks some of its steps"
        segments, self._segments = self._segments, []
        self._entered_guards.__exit__(error_class, error, traceback)
        if error_class is not None:
            return
        if self.uses.has_missed_work():
            raise LaunchError(
                "lux.capture cannot keep the work that another thread did during its block. Do that work in the "
                "block's own thread, or give the other its context, as contextvars.copy_context().run does"
            )
        self._replays = [device.replay_of(commands) for device, commands in segments]
        self._why_not_ready = None

    def __call__(self) -> None:
        if self._why_not_ready:
            raise LaunchError(f"this capture {self._why_not_ready}")
        if open_captures:
            note(self.uses.captured.values())
            if outer := current():
                outer.add(_IN_TURN, self)
                return
        for replay in self._replays:
            replay()

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a capture belongs to its process, and cannot be pickled or copied")
