"""The hot path: a function written for one signature and one kind of call.

A launch costs the driver about 5 microseconds, and a loop over parameters would cost several times that. So for
a kind of call that repeats, this writes the checks out as one expression, the arguments as one
`struct.pack_into`, and the launch as one foreign call. The result never reports anything. Whatever it is not
sure of goes to `fallback`, and in the end to `CudaKernel._prepare`, which has the messages.

For `axpy(2.0, x, y, out, n, threads=n)` on PyTorch tensors, the checks and the values come to this:

    type(a0) is T0 and a1.dtype is D1 and is_contiguous(a1) and a1.is_cuda and ... and 0 < threads <= 1073741823
    a0, data_ptr(a1), data_ptr(a2), data_ptr(a3), a4, (threads + 255) // 256, b"...", current(0)
"""

from __future__ import annotations

import struct
import sys
from functools import lru_cache

from ...interop import cuda_arrays as foreign
from ...launch import scope
from ...launch.options import Launch
from ...model import dtypes
from . import driver
from . import launch_buffer as launch_block

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ...launch.kernel import Call
    from ...model.signature import Parameter
    from .program import CudaKernel

_TEMPLATE = """\
def launch({arguments} *more, {keywords}, **rest):
    try:
        if not (more or rest) and {checks}:
            buffer, pointers = block_in_use = pool.pop() if pool else new()
            pack(buffer, 0, {values})
        else:
            pointers = None
    except Exception:
        pointers = None
    if pointers is None:
        if not (more or rest or {last} is ABSENT):
            return fallback({plain}{forwarded})
        return fallback(*given({names}), *more, {forwarded}, **rest)
    if status := driver_launch(*pointers):
        kernel._recover(status, block_in_use)
    pool.append(block_in_use)
"""
_SMALL = 2**30 - 1  # Python compares larger numbers slowly, and a launch of that size has time for the long way.
# The types of value that `struct` packs as `arguments.pack` would, range check included.
_DIRECT = {name: (name, name.rstrip("0123456789").lstrip("u")) for name in dtypes.SCALARS if name != "bfloat16"}
_ABSENT = object()


class _Unsupported(Exception):
    """This kind of call has no shortcut."""


@lru_cache(maxsize=256)
def _compiled(source: str) -> Any:
    return compile(source, "<lux launch>", "exec")


def specialise(kernel: CudaKernel, args: tuple[Any, ...], options: dict[str, Any], fallback: Call) -> Call:
    writer, launch = _Writer(kernel), Launch("", options)
    try:
        for index, (parameter, value) in enumerate(zip(kernel.parameters, args, strict=True)):
            writer.argument(index, parameter, value)
        writer.options(options, launch)
    except _Unsupported:
        return fallback
    extras = launch_block.attributes(launch.cooperative, launch.cluster)
    layout = "".join(f"{code}{launch_block.slot(size) - size}x" for code, size in writer.slots) + writer.config
    namespace = {
        **writer.names,
        "pack": struct.Struct(f"<{layout}").pack_into,
        # Each launch takes a block for itself, so no thread sees another's arguments.
        "pool": [],
        "new": lambda: launch_block.new(kernel._function, [size for _, size in writer.slots], extras),
        "driver_launch": kernel._driver_launch(),
        "fallback": fallback,
        "ABSENT": _ABSENT,
        "given": lambda *values: [value for value in values if value is not _ABSENT],
    }
    names = [f"a{index}" for index in range(len(args))]
    source = _TEMPLATE.format(
        arguments="".join(f"{name}=ABSENT, " for name in names) + "/," * bool(names),
        keywords=", ".join(f"{name}=None" for name in options),
        forwarded=", ".join(f"{name}={name}" for name in options),
        names=", ".join(names),
        plain="".join(f"{name}, " for name in names),
        last=names[-1] if names else "None",
        # Holding `code` keeps the module loaded, should another thread close the kernel meanwhile.
        checks=" and ".join((*writer.checks, "scope() is SCOPE", "(code := kernel._code) is not None")),
        values=", ".join(writer.values),
    )
    exec(_compiled(source), namespace)
    shortcut: Call = namespace["launch"]
    # The interpreter tunes a code object to one namespace, so kernels with equal checks must not share one.
    shortcut.__code__ = shortcut.__code__.replace()
    return shortcut


class _Writer:
    def __init__(self, kernel: CudaKernel) -> None:
        self.kernel = kernel
        self.ordinal: int = kernel._device.native
        self.names: dict[str, Any] = {"kernel": kernel, "scope": scope.current, "SCOPE": scope.current()}
        self.checks: list[str] = []
        self.values: list[str] = []
        self.slots: list[tuple[str, int]] = []
        self.config = ""  # The layout of the values that follow the arguments.
        self.libraries: dict[str, Any] = {}

    def argument(self, index: int, parameter: Parameter, value: Any) -> None:
        name, converted = f"a{index}", self.kernel._convert(parameter, value)
        self.names[f"T{index}"] = type(value)
        if foreign.library_of(value) != "torch":  # PyTorch's methods check the type themselves.
            self.checks.append(f"type({name}) is T{index}")
        if isinstance(converted, foreign.Memory):
            self.array(index, parameter, value, converted)
        elif not isinstance(converted, bytes):
            raise _Unsupported
        elif parameter.kind == "scalar" and type(value).__name__ in _DIRECT.get(dtype := parameter.dtype or "", ()):
            self.add(name, dtypes.SCALARS[dtype][1], len(converted))
        else:
            self.names[f"P{index}"] = lambda value: self.kernel._convert(parameter, value)
            self.add(f"P{index}({name})", f"{len(converted)}s", len(converted))

    def add(self, expression: str, code: str, size: int) -> None:
        self.values.append(expression)
        self.slots.append((code, size))

    def array(self, index: int, parameter: Parameter, value: Any, memory: foreign.Memory) -> None:
        name, library, align = f"a{index}", foreign.library_of(value), parameter.align
        if library is None and not hasattr(value, "__lux_array__"):
            raise _Unsupported
        is_only_device = driver.device_count() == 1
        self.names[f"D{index}"] = value.dtype
        self.checks.append(f"{name}.dtype is D{index}")
        if library == "torch" and not value.is_complex():
            tensor = sys.modules["torch"].Tensor
            self.names |= {"is_contiguous": tensor.is_contiguous, "data_ptr": tensor.data_ptr}
            where = f"{name}.is_cuda" if is_only_device else f"{name}.get_device() == {self.ordinal}"
            self.checks += f"is_contiguous({name})", where
            # A tensor's offset is counted in elements, so it is aligned to one.
            pointer, align = f"data_ptr({name})", align if align > value.itemsize else 1
        elif library == "cupy":
            self.checks.append(f"{name}.{'_c_contiguous' if hasattr(value, '_c_contiguous') else 'flags.c_contiguous'}")
            self.checks += [] if is_only_device else [f"{name}.data.device_id == {self.ordinal}"]
            pointer = f"{name}.data.ptr"
        elif library is None:
            self.checks.append(f"(m := {name}.__lux_array__)[0] == 'cuda' and m[1] == {self.ordinal}")
            pointer = f"{name}.__lux_array__[2]"
        else:
            raise _Unsupported
        if library:
            self.libraries[library] = memory.current_stream
        if align > 1:
            self.checks.append(f"not (p{index} := {pointer}) & {align - 1}")
        if parameter.kind == "buffer" and parameter.size > 1 and parameter.dtype is None:
            self.checks.append(f"not {name}.nbytes % {parameter.size}")
        self.add(f"p{index}" if align > 1 else pointer, "Q", 8)

    def sizes(self, name: str, value: Any, most: tuple[int, ...]) -> list[str]:
        """Check an option of one to three numbers, and name them."""
        if type(value) is int:
            parts = [name]
        elif type(value) is tuple:
            parts = [f"{name}[{axis}]" for axis in range(len(value))]
            self.checks.append(f"type({name}) is tuple and len({name}) == {len(value)}")
        else:
            raise _Unsupported
        self.checks += [
            f"type({part}) is int and 0 < {part} <= {limit}" for part, limit in zip(parts, most, strict=False)
        ]
        return [*parts, "1", "1"][:3]

    def options(self, options: dict[str, Any], launch: Launch) -> None:
        kernel = self.kernel
        if launch.cluster and launch.is_empty:
            raise _Unsupported
        grid, block = ([str(size) for size in sizes] for sizes in kernel._shape(launch))
        # A grid must be whole clusters, so with those only the sizes that the long way has checked will do.
        may_vary = {"shared", "stream"} if launch.cluster else {"shared", "stream", "threads", "grid", "block"}
        may_vary -= {"block"} if kernel._signature.block else set()
        varying = {name for name in may_vary if options.get(name) is not None}
        for name in (name for name in options if name not in varying):
            self.names[name.upper()] = tuple(options[name]) if type(options[name]) is list else options[name]
            self.checks.append(f"{name} == {name.upper()}")
        least = [1, 1, 1] if "block" in varying else [int(size) for size in block]
        if "block" in varying:
            block = self.sizes("block", options["block"], (1024, 1024, 64))
            self.checks.append(f"{' * '.join(block)} <= {kernel._most_threads}")
        if "grid" in varying:
            grid = self.sizes("grid", options["grid"], (_SMALL, 65535, 65535))
        elif "threads" in varying:
            totals = self.sizes("threads", options["threads"], (_SMALL, 65535 * least[1], 65535 * least[2]))
            grid = [it if it == "1" else f"({it} + ({by} - 1)) // {by}" for it, by in zip(totals, block, strict=True)]
        if "shared" in varying:
            self.checks.append("type(shared) is int and 0 <= shared <= kernel._most_shared")
        self.configure([*grid, *block, "shared" if "shared" in varying else "0"], self.stream("stream" in varying))

    def configure(self, sizes: list[str], stream: str) -> None:
        """Write `launch_block.CONFIG`. The constant sizes at its end go as one value, since each has its cost."""
        varying = max((index + 1 for index, size in enumerate(sizes) if not size.isdecimal()), default=0)
        constants = struct.pack(f"<{len(sizes) - varying}I4x", *map(int, sizes[varying:]))
        self.config = f"{varying}I{len(constants)}sQ"
        self.values += *sizes[:varying], repr(constants), stream

    def stream(self, is_given: bool) -> str:
        if is_given:
            self.names["handle"] = foreign.stream_handle
            return "handle(stream)"
        if len(self.libraries) > 1:
            raise _Unsupported
        if "cupy" in self.libraries:
            self.names["current"] = sys.modules["cupy"].cuda.get_current_stream
            return f"current({self.ordinal}).ptr"
        self.names["current"] = self.libraries.get("torch")
        return f"current({self.ordinal})" if self.libraries else "0"
