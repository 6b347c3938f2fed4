"""Which stream a launch goes to, and how it is ordered with the streams of its arrays."""

from __future__ import annotations

from ...interop.view import LEGACY_STREAM, ArrayView
from . import driver
from .driver import call

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .context import Context


class Streams:
    """The streams that one launch's arrays name."""

    def __init__(self, given: int | None, values: list[Any], context: Context) -> None:
        self._context = context
        self._given = given
        streams = [value.stream for value in values if isinstance(value, ArrayView) and value.stream]
        # With `stream=`, ordering against a library's current stream is the caller's business.
        libraries = [stream.current for stream in streams if stream.current and self._given is None]
        self.libraries = list(dict.fromkeys(libraries))
        self._exported = [stream for stream in streams if not (stream.current or stream.is_default)]
        self._has_device_arrays = any(stream.is_default for stream in streams)

    @property
    def need_ordering(self) -> bool:
        """Against each other. The default stream is another matter."""
        return len(self.libraries) > 1 or bool(self._exported)

    @property
    def may_leave_the_default(self) -> bool:
        """Whether device arrays may be used on another stream than theirs."""
        return self._has_device_arrays and bool(self.libraries or self._exported or is_other(self._given or 0))

    def choose(self) -> tuple[int, set[int]]:
        """The stream for a launch now: the given one, or else the first that an array names. And the others."""
        named = [current_stream(self._context.ordinal) for current_stream in self.libraries]
        named += filter(None, [stream.pending() for stream in self._exported if stream.pending])
        if self._given is not None:
            chosen = self._given
        else:
            chosen = named[0] if named else 0
        others = {stream or LEGACY_STREAM for stream in named} - {chosen or LEGACY_STREAM}
        return chosen, others

    def before_launch(self, chosen: int, others: set[int]) -> None:
        """The launch waits for earlier work on the other streams."""
        for stream in self._exported:
            if stream.announce:
                stream.announce(chosen)
        for other in others:
            _wait(chosen, on=other)
        if self._has_device_arrays:
            wait_for_default(self._context, chosen)

    def after_launch(self, chosen: int, others: set[int]) -> None:
        """Later work on the other streams waits for the launch."""
        for other in others:
            _wait(other, on=chosen)
        if self._has_device_arrays:
            make_default_wait(self._context, chosen)
        must_finish = any(stream.must_finish for stream in self._exported)
        if must_finish and not is_capturing(chosen):
            call("cuStreamSynchronize", chosen)


def is_other(stream: int) -> bool:
    """Whether it is a stream, and not the default one. DLPack has -1 for none."""
    return stream > LEGACY_STREAM


def is_capturing(stream: int) -> bool:
    return bool(int(call("cuStreamIsCapturing", stream)))


def wait_for_default(context: Context, stream: int) -> None:
    """Before work on device arrays. A graph that is being captured cannot depend on the default stream."""
    if is_other(stream):
        with context:
            if not is_capturing(stream):
                _wait(stream, on=LEGACY_STREAM)


def make_default_wait(context: Context, stream: int) -> None:
    """After such work."""
    if is_other(stream):
        with context:
            if not is_capturing(stream):
                _wait(LEGACY_STREAM, on=stream)


def _wait(stream: int, on: int) -> None:
    """Make a stream wait for the work that another holds now."""
    event = call("cuEventCreate", driver.api().CUevent_flags.CU_EVENT_DISABLE_TIMING)
    try:
        call("cuEventRecord", event, on)
        call("cuStreamWaitEvent", stream, event, 0)
    finally:
        driver.api().cuEventDestroy(event)
