"""Inside `lux.capture`, CuPy's own work would run once, too early, and be missing from each replay.

CuPy has no hook that sees its work. So its current stream is one that the driver captures, and must stay empty.
"""

from __future__ import annotations

from collections import defaultdict
from contextlib import contextmanager

from ...interop import cupy
from ...model.errors import LaunchError
from . import driver
from .device import open_device
from .driver import call

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from contextlib import AbstractContextManager
    from typing import Any

    from .context import Context

# By context. They are used again, since CuPy's pool keeps its memory by stream.
_idle_streams: dict[Context, list[Any]] = defaultdict(list)


def refusing_cupys_work() -> AbstractContextManager[None]:
    """Raises BackendUnavailable if there is no GPU."""
    return _guard(open_device(None).context)


@contextmanager
def _guard(context: Context) -> Iterator[None]:
    api, idle = driver.api(), _idle_streams[context]
    with context.primary:
        stream = idle.pop() if idle else call("cuStreamCreate", api.CUstream_flags.CU_STREAM_NON_BLOCKING)
        call("cuStreamBeginCapture", stream, api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
    try:
        with cupy.using(int(stream), context.ordinal):
            yield
    finally:
        with context.primary:
            status, graph = api.cuStreamEndCapture(stream)
            node_count = 0
            if not status:
                _, node_count = call("cuGraphGetNodes", graph, 0)
                call("cuGraphDestroy", graph)
        idle.append(stream)
    if status or node_count:
        raise LaunchError(
            "lux.capture cannot keep CuPy's own work, nor a wait for the whole device: do it before or after the "
            "block. CuPy's Stream.begin_capture captures its work and kernels together"
        )
