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
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from ...interop.cuda_objects import current_stream, current_stream_source, stream_handle
from ...launch import scope
from ...launch.capture import open_captures
from ...launch.checked import Launch
from ...launch.fast_source import Attributes, NoFastPath
from ...launch.program import Call, Program, Step
from ...model.signature import triple
from . import driver
from .fast_arguments import ArgumentWriter
from .function import SIZE_BYTES, BufferLayout, Function
from .streams import Streams, make_default_wait, wait_for_default

# Holding `module` keeps it loaded, should another thread close the kernel meanwhile.
# Each launch takes a buffer from the pool for itself, so that no thread sees another's arguments.
_TEMPLATE = """\
def launch({parameters}):
    try:
        if {conditions} and (module := program.code) is not None:
            memory, arguments = buffer = pool.pop() if pool else new_buffer()
            pack(memory, 0, {values})
        else:
            arguments = None
    except Exception:
        arguments = None
    if arguments is None:
        {declining}
    {before}
    if status := driver_launch(*arguments):
        recover(status, buffer)
    pool.append(buffer)
    {after}
"""
_BOUND_TEMPLATE = """\
def launch():
    try:
        buffer = {conditions} and buffer_for({stream})
    except Exception:
        buffer = None
    if not buffer:
        return fallback()
    {before}
    if status := driver_launch(*buffer[1]):
        recover(status, buffer)
    {after}
"""
_MAX_STREAMS = 16  # For which a bound launch keeps a buffer.
_ABSENT = object()  # The default of each argument, so that a call with too few reaches the checked path.
_SIZE_OPTIONS = ("threads", "grid", "block")


def generate(writer: CudaWriter, fallback: Call, follows_environment: bool) -> Call:
    """Generate the function for a plain launch, whose arguments are the kernel's. Raises NoFastPath."""
    names = writer.read_arguments()
    for name, slot, argument in zip(names, writer.program.plan.slots, writer.sample.args, strict=True):
        writer.write_argument(name, slot, slot.offset, argument)
    writer.write_options(follows_environment)
    return writer.launch_function(_write_tensors(writer, writer.tensors), fallback)


def generate_bound(writer: CudaWriter, head: bytes, streams: Streams, fallback: Step) -> Step:
    """Generate a bound launch, whose parameters and sizes are in `head`. `fallback` keeps its arguments alive."""
    writer.conditions.append(f"not {writer.constant(open_captures)}")
    is_written = {}
    if tensors := writer.sample.tensors:
        for tensor, address in tensors.addresses:
            writer.conditions.append(f"{writer.constant(tensor.data_ptr)}() == {address}")
            is_written[writer.constant(tensor)] = id(tensor) in map(id, tensors.written)
    after = _write_tensors(writer, is_written)
    writer.has_device_arrays = bool(streams.device_arrays)
    if streams.libraries == [current_stream]:
        stream = current_stream_source(writer.ordinal, writer.constant)
    elif streams.libraries:
        stream = f"{writer.constant(streams.libraries[0])}({writer.ordinal})"
    else:
        stream = writer.constant(streams.choose()[0])
    return writer.bound_function(head, writer.write_stream(stream), after, fallback)


def _write_tensors(writer: CudaWriter, is_written: dict[str, bool]) -> list[str]:
    """Add the conditions for these variables, which hold PyTorch's tensors. Return what follows the launch."""
    if not is_written:
        return []
    from ...interop.torch import mark_written_source, unwatched_source

    writer.conditions += unwatched_source(list(is_written), writer.constant)
    return mark_written_source([name for name in is_written if is_written[name]], writer.constant)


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


def _is_constant(expression: str) -> bool:
    return not any(character.isalpha() for character in expression)


class CudaWriter(ArgumentWriter):
    """The writer of a Python fast path. It adds the launch options and the environment to what the arguments need."""

    def __init__(self, program: Program, function: Function, sample: Launch) -> None:
        super().__init__(program, function.context, sample)
        self.program = program
        self.sample = sample
        self._function = function
        self._layout = BufferLayout(function, program.plan, sample.geometry)
        self._stream = "0"  # The variable of the launch's stream.

    def _positional(self) -> list[str]:
        return [f"a{position}" for position in range(len(self.sample.args) - len(self.sample.names))]

    def read_arguments(self) -> list[str]:
        """Return the variable of each argument of a plain launch. Each option has a variable of its name."""
        names = self.sample.names
        self.conditions.append(f"not more and len(rest) == {len(names)}" if names else "not (more or rest)")
        return self._positional() + [self.variable(f"rest[{self.constant(name)}]") for name in names]

    def launch_function(self, after: list[str], fallback: Call) -> Call:
        positional, options = self._positional(), self.sample.options.given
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
        parameters = ", ".join((*by_position, "*more", *by_name, "**rest"))
        return self._python_function(parameters, declining, before=[], after=after)

    def op_function(
        self, fallback: Callable[..., Any] | None, before: list[str], after: list[str], result: str
    ) -> Callable[..., Any]:
        otherwise = f"{self.constant(fallback)}(args, keywords)" if fallback else "NotImplemented"
        return self._python_function("args, keywords", [f"return {otherwise}"], before, [*after, f"return {result}"])

    def _python_function(
        self, parameters: str, declining: list[str], before: list[str], after: list[str]
    ) -> Callable[..., Any]:
        """Define the function. The lines of `declining` run if a condition fails, and must return."""
        before, after = self.around_the_launch(before, after)
        codes, values = _pack_format(self.values())
        source = _TEMPLATE.format(
            parameters=parameters,
            conditions=" and ".join(self.conditions),
            values=", ".join(values),
            declining="\n        ".join(declining),
            before="\n    ".join(before),
            after="\n    ".join(after),
        )
        return self._defined(
            source,
            program=self.program,
            pool=[],
            new_buffer=self._layout.new_buffer,
            pack=struct.Struct(codes).pack_into,
        )

    def bound_function(self, head: bytes, stream: str, after: list[str], fallback: Step) -> Step:
        before, after = self.around_the_launch([], after)
        source = _BOUND_TEMPLATE.format(
            conditions=" and ".join(self.conditions),
            stream=stream,
            before="\n    ".join(before),
            after="\n    ".join(after),
        )
        new_buffer = partial(self._layout.new_buffer, head)
        return self._defined(source, buffer_for=lru_cache(_MAX_STREAMS)(new_buffer), fallback=fallback)

    def _defined(self, source: str, **names: Any) -> Callable[..., Any]:
        launching = {"driver_launch": self._function.driver_launch(), "recover": self._function.recover}
        namespace: dict[str, Any] = self.constants | launching | names
        exec(_compiled(source), namespace)
        function: Call = namespace["launch"]
        # The interpreter tunes a code object to one namespace, so kernels with equal source must not share one.
        function.__code__ = function.__code__.replace()
        return function

    def write_options(self, follows_environment: bool) -> None:
        options, geometry = self.sample.options, self.sample.geometry
        sizes = {}
        for name, value in options.given.items():
            if value is not None and name in _SIZE_OPTIONS:
                sizes[name] = self.positive_sizes(name, value)
            elif value is None or name not in ("shared", "stream"):
                self.write_same_option(name, value)
        block = sizes.get("block") or list(map(str, self.program.plan.default_block(options)))
        grid = sizes.get("grid") or self.grid_for(sizes["threads"], block, options.cluster)
        shared = "0" if options.given.get("shared") is None else self.shared_bytes()
        attributes: Attributes = {
            "grid_x": grid[0],
            "grid_y": grid[1],
            "grid_z": grid[2],
            "block": ", ".join(block),
            "block_z": block[2],
            "threads_per_block": " * ".join(block),
            "shared": shared,
        }
        for key, source in attributes.items():
            if _is_constant(str(source)):
                attributes[key] = None  # The sample has passed that check.
        self.write_checks(self.program.plan.checks_with(options.cluster), attributes)
        stream = self.write_stream(self.stream(is_given=geometry.stream is not None))
        self.write_config([*grid, *block, shared], stream)
        self.write_environment(follows_environment)

    def write_same_option(self, name: str, value: Any) -> None:
        """Require an option to be as in the sample. Its class counts too, since 2 == 2.0 and 1 == True."""
        if value is None or type(value) is bool:
            self.conditions.append(f"{name} is {value}")
        elif type(value) is str:
            self.conditions.append(f"{name} == {self.constant(value)}")
        else:
            sizes = value if type(value) is tuple else (value,)
            for part, size in zip(self.integer_parts(name, value), sizes, strict=True):
                self.conditions.append(f"{part} == {self.constant(size)}")

    def integer_parts(self, name: str, value: Any) -> list[str]:
        """Return an expression for each number of an option that is an int or a tuple, as the sample's is."""
        if type(value) is int:
            parts = [name]
        elif type(value) is tuple:
            self.conditions.append(f"type({name}) is tuple and len({name}) == {len(value)}")
            parts = [f"{name}[{axis}]" for axis in range(len(value))]
        else:
            raise NoFastPath
        self.conditions += [f"type({part}) is int" for part in parts]
        return parts

    def positive_sizes(self, name: str, value: Any) -> list[str]:
        """Return three expressions that are above zero. An empty launch is left to the checked path."""
        parts = self.integer_parts(name, value)
        self.conditions += [f"{part} > 0" for part in parts]
        return [*parts, "1", "1"][:3]

    def grid_for(self, threads: list[str], block: list[str], cluster: tuple[int, ...]) -> list[str]:
        """Return expressions for enough whole clusters of whole blocks, as on the checked path."""
        grid = []
        for axis, total, block_size, cluster_size in zip("xyz", threads, block, triple(cluster), strict=True):
            if total == "1":
                grid.append(str(cluster_size))
                continue
            per_cluster = block_size if cluster_size == 1 else f"({block_size} * {cluster_size})"
            clusters = f"({total} + ({per_cluster} - 1)) // {per_cluster}"
            blocks = clusters if cluster_size == 1 else f"{clusters} * {cluster_size}"
            self.conditions.append(f"(grid_{axis} := {blocks})")
            grid.append(f"grid_{axis}")
        return grid

    def shared_bytes(self) -> str:
        """Require no more shared memory than is allowed now. Only the checked path opts in to more."""
        self.conditions.append(
            f"type(shared) is int and 0 <= shared <= {self.constant(self._function)}.allowed_shared_bytes"
        )
        return "shared"

    def stream(self, is_given: bool) -> str:
        if is_given:
            return f"{self.constant(stream_handle)}(stream)"
        current_streams = self.current_streams.values()
        if len(current_streams) > 1:
            raise NoFastPath  # The libraries' streams need ordering.
        return next(iter(current_streams), None) or current_stream_source(self.ordinal, self.constant)

    def write_stream(self, expression: str) -> str:
        """Return the variable of the launch's stream. A launch that a graph must keep things for is declined."""
        stream = self._stream = self.variable(expression)
        function = self.constant(self._function)
        is_plain = f"{function}.is_plain_on({stream}, {self.has_device_arrays})"
        if not self.has_device_arrays:
            is_plain = f"{function}.is_pinned or {is_plain}"
        self.conditions.append(f"(not {stream} or {is_plain})")
        if self._function.variables:
            self.conditions.append(f"not {self.constant(self._function.variables)}.problem")
        return stream

    def around_the_launch(self, before: list[str], after: list[str]) -> tuple[list[str], list[str]]:
        """Add to these expressions what copies its variables, and what orders it with the default stream."""
        stream, context = self._stream, self._function.context
        first, last = [], []
        if self.has_device_arrays:
            first.append(f"{stream} and {self.constant(partial(wait_for_default, context))}({stream})")
            last.append(f"{stream} and {self.constant(partial(make_default_wait, context))}({stream})")
        if self._function.variables:
            variables = self.constant(self._function.variables)
            first.append(f"{variables}.away and {variables}.copy_in({stream})")
            last.insert(0, f"{variables}.away and {variables}.copy_out({stream})")
        return [*first, *before], [*last, *after]

    def write_config(self, sizes: list[str], stream: str) -> None:
        """Write the sizes and the stream. The constant sizes at the end go as one value, since each has its cost."""
        offset, constants = self._layout.config_at, b""
        while sizes and sizes[-1].isdecimal():
            constants = struct.pack("<I", int(sizes.pop())) + constants
        for size in sizes:
            self._values.append((offset, "I", size))
            offset += SIZE_BYTES
        if constants:
            self._values.append((offset, f"{len(constants)}s", repr(constants)))
        self._values.append((self._layout.stream_at, "Q", stream))

    def write_environment(self, follows_environment: bool) -> None:
        """Require what chose this program, other than the arguments, to be as it was. Decline inside a capture."""
        self.conditions.append(f"not {self.constant(open_captures)}")
        self.conditions.append(f"{self.constant(scope.current)}() is {self.constant(scope.current())}")
        if not follows_environment:
            return
        if self.sample.options.given.get("backend") is None:
            preferred = scope.preferred_backend
            self.conditions.append(f"{self.constant(preferred)}() == {self.constant(preferred())}")
        if driver.device_count() > 1:
            self.conditions.append(f"{self.constant(driver.current_device)}() == {self.ordinal}")
