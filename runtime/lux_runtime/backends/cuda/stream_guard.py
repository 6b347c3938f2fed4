"""Inside `lux.capture`, other code's work on a GPU would run once, too early, and be missing from each replay.

No hook sees CuPy's work, or a kernel of Triton or of a C++ extension. They go to the current stream of CuPy or of
PyTorch. So in the block that is a stream which the driver captures, and which must stay empty.
"""

from __future__ import annotations

from collections import defaultdict
from contextlib import ExitStack, contextmanager

from ...model.errors import LaunchError
from . import driver
from .device import open_device
from .driver import call

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence
    from contextlib import AbstractContextManager
    from typing import Any

    from .context import Context

    Using = Callable[[int, int], AbstractContextManager[Any]]  # It makes a stream of a device a library's current one.

# By context. They are used again, since the libraries' pools keep their memory by stream.
_idle_streams: dict[Context, list[Any]] = defaultdict(list)


def refusing_work(libraries: Sequence[Using]) -> AbstractContextManager[None]:
    """Raises BackendUnavailable if there is no GPU."""
    return _guard(open_device(None).context, libraries)


@contextmanager
def _guard(context: Context, libraries: Sequence[Using]) -> Iterator[None]:
    api, idle = driver.api(), _idle_streams[context]
    with context.primary:
        stream = idle.pop() if idle else call("cuStreamCreate", api.CUstream_flags.CU_STREAM_NON_BLOCKING)
        call("cuStreamBeginCapture", stream, api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
    try:
        with ExitStack() as entered:
            for using in libraries:
                entered.enter_context(using(int(stream), context.ordinal))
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
            "lux.capture cannot keep CuPy's own work, another package's kernel, or a wait for the whole device: do it "
            "before or after the block. torch.cuda.graph and CuPy's Stream.begin_capture capture all work together"
        )
