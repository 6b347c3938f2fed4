"""Which stream a launch goes to, and how it is ordered with the streams of its arrays."""

from contextlib import nullcontext
from typing import Any

from ...interop.cuda_objects import current_stream
from ...interop.view import LEGACY_STREAM, ArrayView
from ...launch.checked import is_on_host
from . import driver
from .driver import Context, call


class Streams:
    """The streams that one launch's arrays name."""

    def __init__(self, given: int | None, values: list[Any], context: Context) -> None:
        self._context = context
        self._given = given
        views = [value for value in values if isinstance(value, ArrayView)]
        streams = [view.stream for view in views if view.stream]
        # With `stream=`, ordering against a library's current stream is the caller's business.
        libraries = [stream.current for stream in streams if stream.current and self._given is None]
        self.libraries = list(dict.fromkeys(libraries))
        self._exported = [stream for stream in streams if not (stream.current or stream.is_default)]
        self.device_arrays = [view.array for view in views if view.stream and view.stream.is_default]
        names_a_stream = given is not None or libraries or any(stream.pending for stream in self._exported)
        if not names_a_stream and not any(map(is_on_host, values)):
            self.libraries = [current_stream]

    @property
    def need_ordering(self) -> bool:
        """Whether they must be ordered against each other. The default stream is another matter."""
        return len(self.libraries) > 1 or bool(self._exported)

    def choose(self) -> tuple[int, set[int]]:
        """Return the stream for a launch now, which is the given one or the first that is named, and the others."""
        named = [library(self._context.ordinal) for library in self.libraries]
        named += filter(None, [stream.pending() for stream in self._exported if stream.pending])
        if self._given is not None:
            chosen = self._given
        else:
            chosen = named[0] if named else 0
        return chosen, set(map(explicit, named)) - {explicit(chosen)}

    def before_launch(self, chosen: int, others: set[int]) -> None:
        """Make the launch wait for earlier work on the other streams."""
        for stream in self._exported:
            if stream.announce:
                stream.announce(chosen)
        for other in others:
            _wait(chosen, on=other)
        if self.device_arrays:
            wait_for_default(self._context, chosen)

    def after_launch(self, chosen: int, others: set[int]) -> None:
        """Make later work on the other streams wait for the launch."""
        for other in others:
            _wait(other, on=chosen)
        if self.device_arrays:
            make_default_wait(self._context, chosen)
        must_finish = any(stream.must_finish for stream in self._exported)
        if must_finish and not is_capturing(chosen):
            call("cuStreamSynchronize", explicit(chosen))


def explicit(stream: int) -> int:
    """Return the handle to give cuda-bindings, which can be set to take 0 for each thread's own stream."""
    return stream or LEGACY_STREAM


def is_other(stream: int) -> bool:
    """Tell whether a handle is a stream, and not the default one. DLPack has -1 for none."""
    return stream > LEGACY_STREAM


def is_capturing(stream: int) -> bool:
    return is_other(stream) and bool(int(call("cuStreamIsCapturing", stream)))


def is_capturing_in(context: Context, stream: int) -> bool:
    """Tell whether a stream is being captured, whichever context is current."""
    if not is_other(stream):
        return False
    with context:
        return is_capturing(stream)


def wait_for_default(context: Context, stream: int) -> None:
    """Order a stream's next work after that on device arrays, unless it is being captured, which forbids that."""
    if is_other(stream):
        with context:
            if not is_capturing(stream):
                _wait(stream, on=LEGACY_STREAM)


def make_default_wait(context: Context, stream: int) -> None:
    """Order later work on device arrays after a stream's, unless it is being captured."""
    if is_other(stream):
        with context:
            if not is_capturing(stream):
                _wait(LEGACY_STREAM, on=stream)


def clear(context: Context, address: int, nbytes: int, stream: int) -> None:
    """Write zeros, in the order of a stream. To push the context would take as long as that."""
    if not nbytes:
        return
    with nullcontext() if context.is_current() else context:
        call("cuMemsetD8Async", address, 0, nbytes, explicit(stream))


def _wait(stream: int, on: int) -> None:
    """Make a stream wait for the work that another holds now."""
    event = call("cuEventCreate", driver.api().CUevent_flags.CU_EVENT_DISABLE_TIMING)
    try:
        call("cuEventRecord", event, explicit(on))
        call("cuStreamWaitEvent", explicit(stream), event, 0)
    finally:
        driver.api().cuEventDestroy(event)
