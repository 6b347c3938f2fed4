"""Work on a CUDA device as commands, and the graph that replays them."""

from __future__ import annotations

import sys
from contextlib import ExitStack

from ...interop.current_stream import current_stream
from ...interop.torch_launch import version_bumper
from ...interop.view import ArrayView
from ...launch.untraced import untraced
from ...model.errors import LaunchError
from . import driver
from .context import Owned
from .driver import call
from .streams import Streams, explicit, is_capturing

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    from ...interop.torch_launch import Tensors
    from ...launch.program import Step
    from .context import Context
    from .variables import KernelVariables

_MEMSET_BYTES = (4, 2, 1)


class Command:
    def __init__(
        self,
        enqueue: Callable[[int], None],
        values: list[Any],
        kept: object = None,
        tensors: Tensors | None = None,
        variables: KernelVariables | None = None,
    ) -> None:
        self.enqueue = enqueue  # Puts the work on a stream. The context must be current.
        self.views = [value for value in values if isinstance(value, ArrayView)]
        self.kept = kept
        self.tensors = tensors
        self.variables = variables


def fill(view: ArrayView, element: bytes) -> Command:
    address, nbytes = int(view.address or 0), view.nbytes

    def enqueue(stream: int) -> None:
        for width in _MEMSET_BYTES:
            unit = (element * width)[:width]
            if unit * len(element) == element * width and not (address | nbytes) % width:
                call(f"cuMemsetD{8 * width}Async", address, int.from_bytes(unit, "little"), nbytes // width, stream)
                return
        # No memset is that wide. So the first element is set by its bytes, and each copy doubles what is done.
        for index, byte in enumerate(element):
            call("cuMemsetD8Async", address + index, byte, 1, stream)
        done = len(element)
        while done < nbytes:
            call("cuMemcpyDtoDAsync", address + done, address, min(done, nbytes - done), stream)
            done *= 2

    return Command(enqueue, [view])


def copy(target: ArrayView, source: ArrayView) -> Command:
    def enqueue(stream: int) -> None:
        call("cuMemcpyDtoDAsync", target.address, source.address, target.nbytes, stream)

    return Command(enqueue, [target, source])


def replay_of(context: Context, commands: Sequence[Command]) -> Step:
    """One graph. It goes to a stream, and is ordered with others, as one launch on all of its arrays would be."""
    with context.primary:
        graph = Owned(context, _instantiated(commands), "cuGraphExecDestroy")
    streams = Streams(None, [view for command in commands for view in command.views], context)

    variables = {command.variables for command in commands if command.variables}
    tensors = [command.tensors for command in commands if command.tensors]
    # Many commands may have one tensor.
    addresses = {(id(tensor), address): tensor for each in tensors for tensor, address in each.addresses}
    written = tuple({id(tensor): tensor for each in tensors for tensor in each.written}.values())

    def check() -> None:
        for each in variables:
            each.check()
        if tensors:
            tensors[0].check_not_traced()
        for (_, address), tensor in addresses.items():
            if tensor.data_ptr() != address:
                for of_one_launch in tensors:
                    of_one_launch.check_addresses()

    def replay_in_order() -> None:
        check()
        stream, others = streams.choose()
        with context:
            streams.before_launch(stream, others)
            streams.keep_if_captured(stream, [commands])
            if is_capturing(stream):  # A graph cannot be launched into another.
                for command in commands:
                    command.enqueue(stream)
            else:
                call("cuGraphLaunch", graph.handle, explicit(stream))
            streams.after_launch(stream, others)
        if written:
            version_bumper(sys.modules["torch"])(written)

    is_plain = not streams.need_ordering and streams.libraries == [current_stream] and not variables
    replay = untraced(_on_default_stream(context, graph, replay_in_order) if is_plain else replay_in_order)
    vars(replay)["commands"] = commands  # The graph holds only addresses.
    return replay


def _on_default_stream(context: Context, graph: Owned, in_any_context: Step) -> Step:
    """The driver takes only a few microseconds for a graph of any size, so this makes as few calls as it can."""
    api = driver.api()
    current_context, launch = api.cuCtxGetCurrent, api.cuGraphLaunch
    own_context, ordinal, default_stream = int(context.handle), context.ordinal, api.CUstream(explicit(0))

    def replay() -> None:
        if int(current_context()[1]) != own_context or current_stream(ordinal):
            in_any_context()
        elif status := launch(graph.handle, default_stream)[0]:
            raise LaunchError(f"cuGraphLaunch failed: {driver.explain(status)}")

    return replay


def _instantiated(commands: Sequence[Command]) -> Any:
    """The commands are captured on a stream that nothing else knows, in a mode that disturbs no other thread."""
    api = driver.api()
    with ExitStack() as cleanup:
        stream = call("cuStreamCreate", api.CUstream_flags.CU_STREAM_NON_BLOCKING)
        cleanup.callback(api.cuStreamDestroy, stream)
        call("cuStreamBeginCapture", stream, api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
        try:
            for command in commands:
                command.enqueue(int(stream))
        finally:
            status, graph = api.cuStreamEndCapture(stream)
            if not status:
                cleanup.callback(api.cuGraphDestroy, graph)
        if status:
            raise LaunchError(f"lux.capture could not make a CUDA graph: {driver.explain(status)}")
        return call("cuGraphInstantiate", graph, 0)
