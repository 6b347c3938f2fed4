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
from functools import lru_cache, partial

from ...interop import cuda_objects
from ...launch import scope
from ...launch.checked import default_block
from ...model.signature import triple
from . import driver, launch_buffer
from .fast_arguments import ArgumentWriter
from .fast_source import NoFastPath, Source

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ...launch.checked import Launch
    from ...launch.program import Call, Program
    from .function import Function

# Holding `module` keeps it loaded, should another thread close the kernel meanwhile.
# Each launch takes a buffer from the pool for itself, so that no thread sees another's arguments.
_TEMPLATE = """\
def launch({parameters} *more, {keywords}, **rest):
    try:
        if {has_no_others} and {conditions} and (module := program.code) is not None:
            memory, arguments = buffer = pool.pop() if pool else new_buffer()
            pack(memory, 0, {values})
        else:
            arguments = None
    except Exception:
        arguments = None
    if arguments is None:
        if not (more or rest or {last_argument} is ABSENT):
            return fallback({names}{forwarded})
        return fallback(*present({names}), *more, {forwarded}, **rest)
    if status := driver_launch(*arguments):
        recover(status, buffer)
    pool.append(buffer)
"""
_ABSENT = object()  # The default of each argument, so that a call with too few reaches the checked path.
_SIZE_OPTIONS = ("threads", "grid", "block")


def generate(
    program: Program, function: Function, sample: Launch, fallback: Call, follows_environment: bool
) -> Call | None:
    writer = _Writer(program, function, sample)
    try:
        writer.write_arguments()
        writer.write_options()
    except NoFastPath:
        return None
    writer.write_environment(follows_environment)
    plan = program.plan
    namespace = {
        **writer.constants,
        "program": program,
        "pool": [],
        "new_buffer": partial(launch_buffer.new, plan, function.pointer, sample.geometry),
        "pack": struct.Struct(writer.layout).pack_into,
        "driver_launch": function.driver_launch(),
        "recover": function.recover,
        "fallback": fallback,
        "ABSENT": _ABSENT,
        "present": lambda *values: [value for value in values if value is not _ABSENT],
    }
    exec(_compiled(writer.source()), namespace)
    fast_path: Call = namespace["launch"]
    # The interpreter tunes a code object to one namespace, so kernels with equal source must not share one.
    fast_path.__code__ = fast_path.__code__.replace()
    return fast_path


@lru_cache(maxsize=256)
def _compiled(source: str) -> Any:
    return compile(source, "<lux launch>", "exec")


def _is_constant(expression: str) -> bool:
    return not any(character.isalpha() for character in expression)


class _Writer(Source):
    """Adds the launch options and the environment to what the arguments need."""

    def __init__(self, program: Program, function: Function, sample: Launch) -> None:
        super().__init__()
        self.program = program
        self.function = function
        self.sample = sample
        self.ordinal: int = program.device.native
        self.positional_count = len(sample.args) - len(sample.names)
        self.layout = ""  # The format that packs the values.
        self.values: list[str] = []
        self.current_streams: list[str] = []

    def write_arguments(self) -> None:
        writer = ArgumentWriter(self, self.program, self.sample.options.is_empty)
        names = [f"a{position}" for position in range(self.positional_count)]
        names += [self.variable(f"rest[{self.constant(name)}]") for name in self.sample.names]
        for name, slot, argument in zip(names, self.program.plan.slots, self.sample.args, strict=True):
            writer.write(name, slot, slot.offset, argument)
        self.layout, self.values = launch_buffer.parameter_layout(self.program.plan, writer.values())
        self.current_streams = list(writer.current_streams.values())

    def source(self) -> str:
        names = [f"a{position}" for position in range(self.positional_count)]
        options, named_count = self.sample.options.given, len(self.sample.names)
        return _TEMPLATE.format(
            parameters="".join(f"{name}=ABSENT, " for name in names) + ("/," if names else ""),
            keywords=", ".join(f"{name}=None" for name in options),
            has_no_others=f"not more and len(rest) == {named_count}" if named_count else "not (more or rest)",
            conditions=" and ".join(self.conditions),
            values=", ".join(self.values),
            last_argument=names[-1] if names else "None",
            names="".join(f"{name}, " for name in names),
            forwarded=", ".join(f"{name}={name}" for name in options),
        )

    def write_options(self) -> None:
        options, geometry = self.sample.options, self.sample.geometry
        sizes = {}
        for name, value in options.given.items():
            if value is not None and name in _SIZE_OPTIONS:
                sizes[name] = self.positive_sizes(name, value)
            elif value is None or name not in ("shared", "stream"):
                self.write_same_option(name, value)
        block = sizes.get("block") or [str(size) for size in default_block(self.program.plan, options)]
        grid = sizes.get("grid") or self.grid_for(sizes["threads"], block, options.cluster)
        shared = "0" if options.given.get("shared") is None else self.shared_bytes()
        attributes = {
            "grid_x": grid[0],
            "grid_y": grid[1],
            "grid_z": grid[2],
            "block": ", ".join(block),
            "block_z": block[2],
            "threads_per_block": " * ".join(block),
            "shared": shared,
        }
        varying = {key: None if _is_constant(source) else source for key, source in attributes.items()}
        self.write_checks(self.program.plan.checks_with(options.cluster), varying)
        self.write_config([*grid, *block, shared], self.stream(is_given=geometry.stream is not None))

    def write_same_option(self, name: str, value: Any) -> None:
        """The option must be as in the sample. Its class counts too, since 2 == 2.0 and 1 == True."""
        if value is None or type(value) is bool:
            self.conditions.append(f"{name} is {value}")
        elif type(value) is str:
            self.conditions.append(f"{name} == {self.constant(value)}")
        else:
            sizes = value if type(value) is tuple else (value,)
            for part, size in zip(self.integer_parts(name, value), sizes, strict=True):
                self.conditions.append(f"{part} == {self.constant(size)}")

    def integer_parts(self, name: str, value: Any) -> list[str]:
        """An expression for each number of an option that is an int or a tuple of them, as the sample's is."""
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
        """Three expressions. An empty launch is left to the checked path."""
        parts = self.integer_parts(name, value)
        self.conditions += [f"{part} > 0" for part in parts]
        return [*parts, "1", "1"][:3]

    def grid_for(self, threads: list[str], block: list[str], cluster: tuple[int, ...]) -> list[str]:
        """Enough whole clusters of whole blocks, as on the checked path."""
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
        """Only the checked path opts in to more shared memory."""
        self.conditions.append(
            f"type(shared) is int and 0 <= shared <= {self.constant(self.function)}.allowed_shared_bytes"
        )
        return "shared"

    def stream(self, is_given: bool) -> str:
        if is_given:
            return f"{self.constant(cuda_objects.stream_handle)}(stream)"
        if len(self.current_streams) > 1:
            raise NoFastPath  # The libraries' streams need ordering.
        return next(iter(self.current_streams), "0")

    def write_config(self, sizes: list[str], stream: str) -> None:
        """The constant sizes at the end go as one value, since each value has its cost."""
        varying_count = len(sizes)
        while varying_count and sizes[varying_count - 1].isdecimal():
            varying_count -= 1
        constant_sizes = [int(size) for size in sizes[varying_count:]]
        layout, constants = launch_buffer.config_layout(varying_count, constant_sizes)
        self.layout += layout
        self.values += [*sizes[:varying_count], repr(constants), stream]

    def write_environment(self, follows_environment: bool) -> None:
        """What chose this program, other than the arguments, must be as it was."""
        self.conditions.append(f"{self.constant(scope.current)}() is {self.constant(scope.current())}")
        if not follows_environment:
            return
        if self.sample.options.given.get("backend") is None:
            preferred = scope.preferred_backend
            self.conditions.append(f"{self.constant(preferred)}() == {self.constant(preferred())}")
        if driver.device_count() > 1:
            self.conditions.append(f"{self.constant(driver.current_device)}() == {self.ordinal}")
