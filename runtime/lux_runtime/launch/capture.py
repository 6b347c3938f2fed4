"""`lux.capture`: work on a device is kept as commands, and replayed as a whole.

What a command is, only its device knows. A command keeps alive all that it uses.
"""

from __future__ import annotations

import sys

from ..model.errors import LaunchError
from .shared import innermost_capture, open_captures

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any, Protocol, Self

    Step = Callable[[], None]

    class Replayer(Protocol):
        def replay_of(self, commands: Sequence[Any], /) -> Step: ...


def current() -> Capture | None:
    if not open_captures:
        return None
    innermost: Capture | None = innermost_capture.get()
    return innermost if innermost in open_captures else None  # A task may outlive the block that it began in.


def refuse(what: str, remedy: str = "do it before or after the block") -> None:
    """Raises LaunchError inside a capture."""
    if current() is not None:
        raise LaunchError(f"lux.capture cannot keep {what}: {remedy}")


def _refuse_if_ours(what: str) -> None:
    """Each copy of the runtime guards wgpu, and raises its own class of error."""
    if isinstance(current(), Capture):
        refuse(what)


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

    def __init__(self) -> None:
        self._segments: list[tuple[Replayer, list[Any]]] = []  # Commands that follow each other on one device.
        self._replays: list[Step] = []
        self._why_not_ready: str | None = "has not been entered: write `with lux.capture() as steps:`"
        self._outer: Any = None  # The token that brings back the capture around it.
        self._pytorch_guard: Any = None

    def add(self, device: Replayer, command: Any) -> None:
        if not self._segments or self._segments[-1][0] is not device:
            self._segments.append((device, []))
        self._segments[-1][1].append(command)

    def __enter__(self) -> Self:
        if self._outer is not None:
            raise LaunchError("a capture can be entered once: make another with lux.capture()")
        self._why_not_ready = "is still open: call it after its `with` block"
        if "torch" in sys.modules and sys.modules["torch"].cuda.is_initialized():
            from ..interop.torch_guard import CaptureGuard

            self._pytorch_guard = CaptureGuard().__enter__()
        if "wgpu.backends.wgpu_native" in sys.modules:
            from ..interop.wgpu_guard import guard_queues

            guard_queues(_refuse_if_ours)
        self._outer = innermost_capture.set(self)
        open_captures.append(self)
        return self

    def __exit__(self, error_class: object, *details: object) -> None:
        open_captures.remove(self)
        innermost_capture.reset(self._outer)
        if self._pytorch_guard is not None:
            self._pytorch_guard.__exit__(None, None, None)
        self._why_not_ready = "ended with an error, so it lacks some of its steps"
        segments, self._segments = self._segments, []
        if error_class is None:
            self._replays = [device.replay_of(commands) for device, commands in segments]
            self._why_not_ready = None

    def __call__(self) -> None:
        if self._why_not_ready:
            raise LaunchError(f"this capture {self._why_not_ready}")
        if open_captures and (outer := current()):
            outer.add(_IN_TURN, self)
            return
        for replay in self._replays:
            replay()

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a capture belongs to its process, and cannot be pickled or copied")


def capture() -> Capture:
    """`with lux.capture() as steps:` keeps the launches and ops in its block. `steps()` runs them."""
    return Capture()
