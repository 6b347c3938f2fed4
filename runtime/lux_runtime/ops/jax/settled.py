"""A call on CUDA that is worked out in full, but for its buffers' addresses and its stream.

The checked path prepares the call once, on arrays at addresses that no memory has. Each pointer that comes out then
tells its buffer and its offset. To run the call is to fill those in and to launch, which a stream capture allows.
"""

import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ...backends.cuda import driver
from ...backends.cuda.device import CudaDevice
from ...backends.cuda.function import BufferLayout, Function, LaunchBuffer
from ...backends.cuda.streams import explicit
from ...backends.strided import gather_of
from ...interop.view import ArrayView, address_bytes
from ...launch.checked import Launch, is_on_host, packed_values, placed_values
from ...launch.program import Program
from ..layouts import MAX_ALIGNMENT
from ..plan import Copy, KernelLaunch, Run

Step = Callable[[list[int], int], None]  # It takes the buffers' addresses, and the stream.

_SPACING = 1 << 42  # Between the addresses of two buffers. Any other array lies below the first.
_INPUT_ALIGNMENT = 16  # All that XLA asks of a program's arguments. What it allocates itself has `MAX_ALIGNMENT`.
_write_word = struct.Struct("<Q").pack_into


class CannotSettle(Exception):
    """The call needs more than XLA's buffers, or something that a replay would miss."""


def _alignment(index: int, input_count: int) -> int:
    return _INPUT_ALIGNMENT if index < input_count else MAX_ALIGNMENT


def sample_address(index: int, input_count: int) -> int:
    """Return an address for a buffer, which is aligned no better than XLA's is sure to be."""
    return (index + 1) * _SPACING + _alignment(index, input_count)


class SettledCall:
    """The steps of a run whose buffers are at `sample_address`. It keeps their modules loaded. Raises CannotSettle."""

    def __init__(self, run: Run, input_count: int) -> None:
        device = run.library.device
        assert isinstance(device, CudaDevice)
        if not run.plan.is_reusable:
            raise CannotSettle("its body has caught an error")
        self._device = device
        self._input_count = input_count
        self._alignments: dict[int, int] = {}  # By the index of each buffer that a step uses.
        self._modules: list[object] = []
        self.steps = list(self._steps_of(run))

    def run(self, addresses: list[int], stream: int) -> bool:
        """Do the steps, unless a buffer is not aligned as they count on. Tell whether they were done."""
        for index, alignment in self._alignments.items():
            if addresses[index] % alignment:
                return False
        for step in self.steps:
            step(addresses, stream)
        return True

    def _steps_of(self, run: Run) -> Iterator[Step]:
        for step in run.plan.steps:
            if isinstance(step, KernelLaunch):
                if not run.launches[step].options.is_empty:
                    yield self._launch(step.program, run.launches[step])
                continue
            target = run.array(step.target)
            if not target.nbytes:
                continue
            if isinstance(step, Copy):
                gather = gather_of(self._device, target, run.array(step.source))
                yield self._launch(*self._device.gather_launch(gather))
            else:
                yield self._clear(run.library.view(target))

    def _locate(self, view: ArrayView) -> tuple[int, int]:
        """Return the index of the buffer that an array lies in, and its offset there."""
        address = view.address or 0
        index = address // _SPACING - 1
        if index < 0:
            raise CannotSettle("it allocates an array")
        self._alignments[index] = _alignment(index, self._input_count)
        return index, address - sample_address(index, self._input_count)

    def _clear(self, view: ArrayView) -> Step:
        (index, offset), nbytes, context = self._locate(view), view.nbytes, self._device.context

        def clear(addresses: list[int], stream: int) -> None:
            with context:
                driver.call("cuMemsetD8Async", addresses[index] + offset, 0, nbytes, explicit(stream))

        return clear

    def _launch(self, program: Program, launch: Launch) -> Step:
        if program.device is not self._device:
            raise CannotSettle(f"it runs a kernel on {program.device.name}")
        function: Function = vars(program)["function"]
        if function.variables:
            raise CannotSettle("its kernel uses device variables")
        self._modules.append(program.open_code())
        function.opt_in(launch.geometry)
        placed = placed_values(program.plan, launch)
        pointers = []
        for position, _, value in placed:
            if is_on_host(value):
                raise CannotSettle("it copies from the host")
            if isinstance(value, ArrayView) and value.nbytes:
                pointers.append((position, *self._locate(value), value.encode))
        layout = BufferLayout(function, program.plan, launch.geometry)
        return _launcher(function, layout, layout.head(packed_values(placed)), pointers)


def _launcher(function: Function, layout: BufferLayout, head: bytes, pointers: Sequence[tuple[Any, ...]]) -> Step:
    """Return a launch as a step. Each pointer is its position in the head, its buffer, its offset and its encoding."""
    pool: list[LaunchBuffer] = []  # A launch takes a buffer for itself, so that no thread sees another's arguments.
    stream_at, driver_launch = layout.stream_at, driver.launch_function()

    def launch(addresses: list[int], stream: int) -> None:
        memory, arguments = buffer = pool.pop() if pool else layout.new_buffer(head)
        for position, index, offset, encode in pointers:
            if encode is address_bytes:
                _write_word(memory, position, addresses[index] + offset)
            else:
                encoded = encode(addresses[index] + offset)
                memory[position : position + len(encoded)] = encoded
        _write_word(memory, stream_at, stream)
        if status := driver_launch(*arguments):
            function.recover(status, buffer)
        pool.append(buffer)

    return launch
