"""The fast path: a Python function that is generated from a plan, for calls like one sample.

A launch costs the driver about 5 microseconds, and the checked path costs many times that. So the generated
function has the plan's checks as one expression, the arguments as one `struct.pack_into`, and the launch as one
foreign call. It never raises for a bad argument. It falls back to the checked path, which does.

No rule is stated here. Each check of the plan is written out through the source of its test, or is left out
because it must give what it gave for the sample. If neither can be done, there is no fast path.

For `axpy(2.0, x, y, out, n, threads=n)` on PyTorch tensors, the conditions and the values come to about this:

    type(a0) is float and is_float_tensor(a1) and (p1 := data_ptr(a1)) > ... and is_contiguous(a1) and not p1 & 3 ...
    a0, p1, p2, p3, a4, (threads + 255) // 256, b"...", current_stream(0)
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

from ...interop.cuda_objects import current_stream, current_stream_source, stream_handle
from ...launch import scope
from ...launch.capture import open_captures
from ...launch.checked import Launch
from ...launch.fast_source import LaunchWriter, NoFastPath, write_tensors
from ...launch.program import Call, Program, Step
from . import driver
from .driver import Context
from .fast_arguments import ArrayReader
from .fast_launch import CudaLaunch
from .streams import Streams, clear, make_default_wait, wait_for_default

Action = str | LaunchWriter

_TEMPLATE = """\
def launch({parameters}):
    try:
        if {conditions}:
            {packing}
        else:
            arguments{last} = None
    except Exception:
        arguments{last} = None
    if arguments{last} is None:
        {declining}
    {actions}
"""
# Each launch takes a buffer from its pool for itself, so that no thread sees another's arguments.
_PACKING = """\
memory, arguments{0} = buffer{0} = pool{0}.pop() if pool{0} else new_buffer{0}()
            pack{0}(memory, 0, {values})"""
_LAUNCHING = """\
if status := driver_launch{0}(*arguments{0}):
        recover{0}(status, buffer{0})
    pool{0}.append(buffer{0})"""
_BOUND_TEMPLATE = """\
def launch():
    try:
        buffer = {conditions} and buffer_for({stream})
    except Exception:
        buffer = None
    if not buffer:
        return fallback()
    {actions}
"""
_BOUND_LAUNCHING = """\
if status := driver_launch0(*buffer[1]):
        recover0(status, buffer)"""
_MAX_STREAMS = 16  # For which a bound launch keeps a buffer.
_ABSENT = object()  # The default of each argument, so that a call with too few reaches the checked path.


def generate(path: CudaWriter, program: Program, sample: Launch, fallback: Call, follows_environment: bool) -> Call:
    """Generate the function for a plain launch, whose arguments are the kernel's. Raises NoFastPath."""
    launch = path.launch(program, sample)
    for name, slot, argument in zip(path.read_arguments(sample), program.plan.slots, sample.args, strict=True):
        launch.write_argument(name, slot, slot.offset, argument)
    launch.read_options()
    path.write_stream(None if sample.geometry.stream is None else "stream")
    if follows_environment:
        path.follow_environment(has_a_backend=sample.options.given.get("backend") is not None)
    return path.launch_function(sample, [launch, *write_tensors(path, launch.tensors)], fallback)


def generate_bound(
    path: CudaWriter, program: Program, sample: Launch, head: bytes, streams: Streams, fallback: Step
) -> Step:
    """Generate a bound launch, whose parameters and sizes are in `head`. `fallback` keeps its arguments alive."""
    launch = path.launch(program, sample)
    path.conditions.append(f"not {path.constant(open_captures)}")
    is_written = {}
    if tensors := sample.tensors:
        for tensor, address in tensors.addresses:
            path.conditions.append(f"{path.constant(tensor.data_ptr)}() == {address}")
            is_written[path.constant(tensor)] = id(tensor) in map(id, tensors.written)
    after = write_tensors(path, is_written)
    path.has_device_arrays = bool(streams.device_arrays)
    if streams.libraries == [current_stream]:
        path.use_stream(current_stream_source(path.ordinal, path.constant))
    elif streams.libraries:
        path.use_stream(f"{path.constant(streams.libraries[0])}({path.ordinal})")
    else:
        path.use_stream(path.constant(streams.choose()[0]))
    return path.bound_function(head, [launch, *after], fallback)


def _present(*values: Any) -> list[Any]:
    return [value for value in values if value is not _ABSENT]


@lru_cache(maxsize=256)
def _compiled(source: str) -> Any:
    return compile(source, "<lux launch>", "exec")


def _pack_format(values: list[tuple[int, str, str]]) -> tuple[str, list[str]]:
    """Return a format that packs each value at its offset, with zeros between, and the expressions in its order."""
    codes, expressions, end = "<", [], 0
    for offset, code, expression in sorted(values):
        codes += f"{offset - end}x{code}"
        expressions.append(expression)
        end = offset + struct.calcsize(f"<{code}")
    return codes, expressions


class CudaWriter(ArrayReader):
    """The writer of a Python fast path: its launches, their stream, and the function around them."""

    has_addresses = True

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.launches: list[CudaLaunch] = []
        self.stream = "launch_stream"  # Its variable.

    def launch(self, program: Program, sample: Launch) -> CudaLaunch:
        if program.device.backend != "cuda" or program.device.native != self.ordinal:
            raise NoFastPath
        self.launches.append(CudaLaunch(self, program, sample))
        return self.launches[-1]

    def read_arguments(self, sample: Launch) -> list[str]:
        """Return the variable of each argument of a plain launch. Each option has a variable of its name."""
        self.conditions.append(
            f"not more and len(rest) == {len(sample.names)}" if sample.names else "not (more or rest)"
        )
        return _positional(sample) + [self.variable(f"rest[{self.constant(name)}]") for name in sample.names]

    def clear(self, address: str, nbytes: str) -> str:
        return f"{self.constant(partial(clear, self.context))}({address}, {nbytes}, {self.stream})"

    # The stream and the environment

    def write_stream(self, given: str | None) -> None:
        current_streams = list(self.current_streams.values())
        if given:
            self.use_stream(f"{self.constant(stream_handle)}({given})")
        elif len(current_streams) > 1:
            raise NoFastPath  # The libraries' streams need ordering.
        else:
            self.use_stream(
                current_streams[0] if current_streams else current_stream_source(self.ordinal, self.constant)
            )
        self.conditions.append(f"not {self.constant(open_captures)}")
        self.conditions.append(f"{self.constant(scope.current)}() is {self.constant(scope.current())}")

    def use_stream(self, expression: str) -> None:
        """Put the launches on a stream. A call that a graph must keep things for is declined."""
        stream = self.stream
        self.conditions.append(f"({stream} := {expression}) is not ...")
        for function in dict.fromkeys([launch.function for launch in self.launches]):
            name = self.constant(function)
            is_plain = f"{name}.is_plain_on({stream}, {self.has_device_arrays})"
            if not self.has_device_arrays:
                is_plain = f"{name}.is_pinned or {is_plain}"
            self.conditions.append(f"(not {stream} or {is_plain})")
            if function.variables:
                self.conditions.append(f"not {self.constant(function.variables)}.problem")

    def follow_environment(self, has_a_backend: bool) -> None:
        """Require what has chosen the program, where no array has, to be as it was."""
        if not has_a_backend:
            preferred = scope.preferred_backend
            self.conditions.append(f"{self.constant(preferred)}() == {self.constant(preferred())}")
        if driver.device_count() > 1:
            self.conditions.append(f"{self.constant(driver.current_device)}() == {self.ordinal}")

    def in_full(self, actions: Sequence[Action]) -> list[Action]:
        """Add to the actions what copies each kernel's variables, and what orders them with the default stream."""
        stream, full = self.stream, list[Action]()
        for action in actions:
            if isinstance(action, CudaLaunch) and action.function.variables:
                variables = self.constant(action.function.variables)
                copy_in, copy_out = (f"{variables}.away and {variables}.copy_{way}({stream})" for way in ("in", "out"))
                full += copy_in, action, copy_out
            else:
                full.append(action)
        if self.has_device_arrays:
            full.insert(0, f"{stream} and {self.constant(partial(wait_for_default, self.context))}({stream})")
            full.append(f"{stream} and {self.constant(partial(make_default_wait, self.context))}({stream})")
        return full

    def hold_modules(self) -> None:
        """Require each kernel to be open. Its variable keeps the module loaded, should another thread close it."""
        for index, program in enumerate(dict.fromkeys([launch.program for launch in self.launches])):
            self.conditions.append(f"(module{index} := {self.constant(program)}.code) is not None")

    # Functions

    def launch_function(self, sample: Launch, actions: Sequence[Action], fallback: Call) -> Call:
        positional, options = _positional(sample), sample.options.given
        self.constants |= {"fallback": fallback, "ABSENT": _ABSENT, "present": _present}
        by_position = [f"{name}=ABSENT" for name in positional]
        if by_position:
            by_position.append("/")
        by_name = [f"{name}=None" for name in options]
        given = "".join(f"{name}, " for name in positional)
        forwarded = ", ".join(f"{name}={name}" for name in options)
        declining = [
            f"if not (more or rest or {positional[-1] if positional else 'None'} is ABSENT):",
            f"    return fallback({given}{forwarded})",
            f"return fallback(*present({given}), *more, {forwarded}, **rest)",
        ]
        return self._python_function(", ".join((*by_position, "*more", *by_name, "**rest")), declining, actions)

    def op_function(self, actions: Sequence[Action], result: str) -> Callable[..., Any]:
        return self._python_function("args, keywords", ["return NotImplemented"], actions, result)

    def _python_function(
        self, parameters: str, declining: list[str], actions: Sequence[Action], result: str = "None"
    ) -> Callable[..., Any]:
        """Define the function. The lines of `declining` run if a condition fails, and must return."""
        self.hold_modules()
        packing = []
        for index, launch in enumerate(self.launches):
            codes, values = _pack_format([*launch.values(), (launch.layout.stream_at, "Q", self.stream)])
            packing.append(_PACKING.format(index, values=", ".join(values)))
            self.constants[f"pool{index}"] = []
            self.constants[f"new_buffer{index}"] = launch.layout.new_buffer
            self.constants[f"pack{index}"] = struct.Struct(codes).pack_into
        source = _TEMPLATE.format(
            parameters=parameters,
            conditions=" and ".join(self.conditions),
            packing="\n            ".join(packing),
            last=len(self.launches) - 1,
            declining="\n        ".join(declining),
            actions=f"{self._statements(actions, _LAUNCHING)}\n    return {result}",
        )
        return self._defined(source)

    def bound_function(self, head: bytes, actions: Sequence[Action], fallback: Step) -> Step:
        statements = self._statements(actions, _BOUND_LAUNCHING)
        new_buffer = partial(self.launches[0].layout.new_buffer, head)
        self.constants |= {"buffer_for": lru_cache(_MAX_STREAMS)(new_buffer), "fallback": fallback}
        conditions = " and ".join(self.conditions)
        return self._defined(_BOUND_TEMPLATE.format(conditions=conditions, stream=self.stream, actions=statements))

    def _statements(self, actions: Sequence[Action], launching: str) -> str:
        statements = []
        for action in self.in_full(actions):
            if isinstance(action, CudaLaunch):
                index = self.launches.index(action)
                self.constants[f"driver_launch{index}"] = action.function.driver_launch()
                self.constants[f"recover{index}"] = action.function.recover
                statements.append(launching.format(index))
            else:
                statements.append(str(action))
        return "\n    ".join(statements)

    def _defined(self, source: str) -> Callable[..., Any]:
        namespace = dict(self.constants)
        exec(_compiled(source), namespace)
        function: Call = namespace["launch"]
        # The interpreter tunes a code object to one namespace, so kernels with equal source must not share one.
        function.__code__ = function.__code__.replace()
        return function


def _positional(sample: Launch) -> list[str]:
    return [f"a{position}" for position in range(len(sample.args) - len(sample.names))]
