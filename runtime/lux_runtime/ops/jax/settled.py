"""A call on CUDA that is worked out in full, but for its buffers' addresses and its stream.

The checked path prepares the call once, on arrays at addresses that no memory has. Each pointer that comes out then
tells its buffer and its offset. To run the call is to fill those in and to launch, which a stream capture allows.
"""

import struct
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from ...backends.cuda import driver, streams
from ...backends.cuda.device import CudaDevice
from ...backends.cuda.function import BufferLayout, Function
from ...backends.strided import gather_of
from ...interop.view import ArrayView, address_bytes
from ...launch.checked import Launch, Placed, is_on_host, packed_values, placed_values
from ...launch.fast_source import FastPathSource
from ...launch.program import Program
from ..plan import Copy, KernelLaunch, Run, Step
from .buffers import SPACING, alignment, sample_address
from .xla_api import addresses_source, read_stream

# It takes XLA's call frame, and returns True. If a buffer is less aligned than was promised, it does nothing.
SettledCall = Callable[[int], bool]
Value = tuple[int, str, str]  # A position in a launch's head, a code of the struct module, and an expression.

_TEMPLATE = """\
def settled_call(frame):
    {reading}
    if {misaligned}:
        return False
    stream = read_stream(frame)
    {steps}
    return True
"""
# A launch takes a buffer from its pool for itself, so that no thread sees another's arguments.
_LAUNCH = """\
memory, arguments = buffer = {pool}.pop() if {pool} else {new_buffer}()
{pack}(memory, 0, {values})
if status := {driver_launch}(*arguments):
    {recover}(status, buffer)
{pool}.append(buffer)"""


class CannotSettle(Exception):
    """The call needs more than XLA's buffers, or something that a replay would miss."""


def settled_call(run: Run, skipped: int, input_count: int) -> SettledCall:
    """Write out a run whose buffers are at `sample_address`. XLA gives `skipped` more inputs before those.

    Raises CannotSettle.
    """
    return _Writer(run, input_count).function(skipped)


class _Writer(FastPathSource):
    """Writes straight-line code. XLA's work between two calls leaves the caches cold, so each bytecode counts."""

    def __init__(self, run: Run, input_count: int) -> None:
        super().__init__()
        assert isinstance(run.library.device, CudaDevice)
        self._run = run
        self._device = run.library.device
        self._input_count = input_count
        self._addresses = [f"address{index}" for index in range(len(run.call.arrays))]
        self._misalignments: list[str] = []
        self._statements: list[str] = []

    def function(self, skipped: int) -> SettledCall:
        if not self._run.plan.is_reusable:
            raise CannotSettle("its body has caught an error")
        for step in self._run.plan.steps:
            self._write_step(step)
        if not self._statements:
            raise CannotSettle("it does nothing")  # XLA may refuse an empty graph.
        inputs, outputs = self._addresses[: self._input_count], self._addresses[self._input_count :]
        source = _TEMPLATE.format(
            reading="\n    ".join(addresses_source(skipped, inputs, outputs, self.constant)),
            misaligned=" or ".join(dict.fromkeys(self._misalignments)) or "False",
            steps="\n    ".join(self._statements),
        )
        namespace: dict[str, Any] = self.constants | {"read_stream": read_stream}
        exec(source, namespace)
        function: SettledCall = namespace["settled_call"]
        return function

    def _write_step(self, step: Step) -> None:
        run = self._run
        if isinstance(step, KernelLaunch):
            if not run.launches[step].options.is_empty:
                self._write_launch(step.program, run.launches[step])
            return
        target = run.array(step.target)
        if target.nbytes and isinstance(step, Copy):
            gather = gather_of(self._device, target, run.array(step.source))
            self._write_launch(*self._device.gather_launch(gather))
        elif target.nbytes:
            clear = self.constant(partial(streams.clear, self._device.context))
            self._statements.append(f"{clear}({self._address_of(run.library.view(target))}, {target.nbytes}, stream)")

    def _address_of(self, view: ArrayView) -> str:
        """Return an expression for an array's address, and require its buffer to be aligned."""
        address = view.address or 0
        index = address // SPACING - 1
        if index < 0:
            raise CannotSettle("it allocates an array")
        start, offset = self._addresses[index], address - sample_address(index, self._input_count)
        self._misalignments.append(f"{start} & {alignment(index, self._input_count) - 1}")
        return f"{start} + {offset}" if offset else start

    def _write_launch(self, program: Program, launch: Launch) -> None:
        if program.device is not self._device:
            raise CannotSettle(f"it runs a kernel on {program.device.name}")
        function: Function = vars(program)["function"]
        if function.variables:
            raise CannotSettle("its kernel uses device variables")
        self.constant(program.open_code())  # So the module stays loaded while the function lives.
        function.opt_in(launch.geometry)
        layout, placed = BufferLayout(function, program.plan, launch.geometry), placed_values(program.plan, launch)
        variables = sorted([*self._pointers_in(placed), (layout.stream_at, "Q", "stream")])
        codes, values = self._with_constants(variables, layout.head(packed_values(placed)))
        statements = _LAUNCH.format(
            pool=self.constant([]),
            new_buffer=self.constant(layout.new_buffer),
            pack=self.constant(struct.Struct(codes).pack_into),
            values=", ".join(values),
            driver_launch=self.constant(driver.launch_function()),
            recover=self.constant(function.recover),
        )
        self._statements += statements.splitlines()

    def _pointers_in(self, placed: list[Placed]) -> Iterator[Value]:
        for position, _, value in placed:
            if is_on_host(value):
                raise CannotSettle("it copies from the host")
            if not (isinstance(value, ArrayView) and value.nbytes):
                continue
            if value.encode is address_bytes:
                yield position, "Q", self._address_of(value)
            else:  # As a tensor map is.
                size = len(value.encode(value.address or 0))
                yield position, f"{size}s", f"{self.constant(value.encode)}({self._address_of(value)})"

    def _with_constants(self, variables: list[Value], head: bytes) -> tuple[str, list[str]]:
        """Return a format for a whole head, and its expressions. What lies between the variables is as in `head`."""
        codes, expressions, end = "<", [], 0
        for position, code, expression in variables:
            if position > end:
                codes += f"{position - end}s"
                expressions.append(self.constant(head[end:position]))
            codes += code
            expressions.append(expression)
            end = position + struct.calcsize(f"<{code}")
        return codes, expressions
