"""The fast path for contiguous host arrays that fit in one arena: copy them in, launch on their twins, copy back.

It is CUDA's own fast path, with other addresses. What it declines, the generic path takes, by way of a `Staging`.
"""

from __future__ import annotations

from collections.abc import Sequence
from ctypes import CFUNCTYPE, byref, c_int, c_uint64, c_void_p, memmove
from functools import partial
from itertools import combinations
from textwrap import indent
from typing import Any

from ...interop import host
from ...interop.view import ArrayView, tuple_source, unwrapped
from ...launch import scope
from ...launch.checked import Launch, StructArgument, is_on_host
from ...launch.fast_source import ArraySource, NoFastPath, write_tensors
from ...launch.generic_path import HostArrayReader
from ...launch.program import Call, Program
from ...launch.staging import ALIGNMENT
from ...model.errors import LaunchError
from . import driver
from .fast_path import Action, CudaWriter
from .staging import ARENA_BYTES, take_arena

_MAX_BYTES = 16 << 20  # Beyond that, chunks and threads are quicker.
_MAX_BYTES_AS_ONE = 128 << 10  # Beyond that, each array moves by itself, while the host copies the next.
_PIECE_BYTES = 1 << 20


class _DriverCalls:
    """The driver's functions with no binding in between, which would double the cost of a small call."""

    def __init__(self) -> None:
        def function(name: str, *parameters: Any) -> Any:
            return CFUNCTYPE(c_int, *parameters)(driver.address_of(name))

        self.current_context = function("cuCtxGetCurrent", c_void_p)
        self.push_context = function("cuCtxPushCurrent", c_uint64)
        self.pop_context = function("cuCtxPopCurrent", c_void_p)
        self.upload = function("cuMemcpyHtoDAsync", *[c_uint64] * 4)
        self.download = function("cuMemcpyDtoHAsync", *[c_uint64] * 4)
        self.synchronize = function("cuStreamSynchronize", c_uint64)


class RoundTrip:
    """The arrays of one call, side by side in an arena. Inside `with`, they are on the device, for the default stream.

    Args:
        device, calls: Where they go, and how.
        roles: The indices of the first array that is written, of the first that is new, and of the first workspace.
        arrays: In that order, after the inputs.

    Raises:
        NoFastPath: An array is empty, they are too large, or the caller is in a context of its own.
    """

    def __init__(self, device: Any, calls: _DriverCalls, roles: tuple[int, int, int], *arrays: Any) -> None:
        self._calls, self._roles, self._arrays = calls, roles, arrays
        self.starts = starts = [0]
        for array in arrays:
            nbytes = array.nbytes
            if not nbytes:
                raise NoFastPath
            starts.append(starts[-1] + nbytes + -nbytes % ALIGNMENT)
        self._context, self._current = device.context.address, c_uint64()
        calls.current_context(byref(self._current))
        if starts[-1] > _MAX_BYTES or self._current.value not in (0, self._context):
            raise NoFastPath
        self._lease = take_arena(device, max(ARENA_BYTES, 1 << (starts[-1] - 1).bit_length()))
        self._pinned, self.address = self._lease.block.memory.address, self._lease.block.memory.twin_address

    def __enter__(self) -> None:
        if not self._current.value:
            self._calls.push_context(self._context)
        try:
            self._upload()
        except BaseException as error:
            self.__exit__(type(error))
            raise

    def __exit__(self, error_class: object, *error: object) -> None:
        is_done = False
        try:
            if error_class is None:
                self._download()
                is_done = True
        finally:
            if not is_done:
                self._calls.synchronize(0)  # Only then may another call have the arena.
            if not self._current.value:
                self._calls.pop_context(byref(c_uint64()))

    def _upload(self) -> None:
        _, first_new, _ = self._roles
        upload, starts, end = self._calls.upload, self.starts, self.starts[first_new]
        for array, start in zip(self._arrays[:first_new], starts, strict=False):
            source, pinned, nbytes = host.address_of(array), self._pinned + start, array.nbytes
            if end <= _MAX_BYTES_AS_ONE:
                memmove(pinned, source, nbytes)
                continue
            for done in range(0, nbytes, _PIECE_BYTES):
                size = min(_PIECE_BYTES, nbytes - done)
                memmove(pinned + done, source + done, size)
                _check(upload(self.address + start + done, pinned + done, size, 0))
        if 0 < end <= _MAX_BYTES_AS_ONE:
            _check(upload(self.address, self._pinned, end, 0))

    def _download(self) -> None:
        first_written, _, first_workspace = self._roles
        calls, first, end = self._calls, self.starts[first_written], self.starts[first_workspace]
        written = zip(self._arrays[first_written:first_workspace], self.starts[first_written:], strict=False)
        if end - first > _MAX_BYTES_AS_ONE:
            # Into pageable memory, the driver copies one piece while the next comes.
            for array, start in written:
                _check(calls.download(host.address_of(array), self.address + start, array.nbytes, 0))
            _check(calls.synchronize(0))
            return
        if end > first:
            _check(calls.download(self._pinned + first, self.address + first, end - first, 0))
        _check(calls.synchronize(0))
        for array, start in written:
            memmove(host.address_of(array), self._pinned + start, array.nbytes)


def _check(status: int) -> None:
    if status:
        raise LaunchError(f"a launch on host arrays, or a copy for it, has failed: {driver.explain(status)}")


class RoundTripWriter(CudaWriter, HostArrayReader):
    read_array = HostArrayReader.read_array

    def __init__(self, device: Any) -> None:
        super().__init__(device.context)
        self._device = device
        self._trip = ""  # The variable of the `RoundTrip`.

    def begin_round_trip(
        self, inputs: list[str], mutated: list[str], outputs: list[str], workspaces: list[str]
    ) -> dict[str, str]:
        arrays = [*inputs, *mutated, *outputs, *workspaces]
        roles = len(inputs), len(inputs) + len(mutated), len(arrays) - len(workspaces)
        begin = self.constant(partial(RoundTrip, self._device, _DriverCalls(), roles))
        self._trip = self.variable(f"{begin}{tuple_source(arrays)}")
        first, starts = self.variable(f"{self._trip}.address"), self.variable(f"{self._trip}.starts")
        return {name: self.variable(f"{first} + {starts}[{index}]") for index, name in enumerate(arrays)}

    def write_stream(self, given: str | None) -> None:
        if given:
            raise NoFastPath
        self.use_stream("0")
        self.follow_scope()

    def _statements(self, actions: Sequence[Action], launching: str) -> str:
        with self.context.primary:  # As it will be current, launches need not ask.
            statements = super()._statements(actions, launching)
        return f"with {self._trip}:\n" + indent(f"    {statements}", "    ")


def generate(
    path: RoundTripWriter, program: Program, sample: Launch, fallback: Call, follows_environment: bool
) -> Call:
    """Generate the function for a plain launch. Raises NoFastPath unless its arrays are bare, apart and contiguous."""
    launch, names = path.launch(program, sample), path.read_arguments(sample)
    arrays: dict[str, str] = {}  # By the variable of each argument that is an array, that of NumPy's.
    written, tensors = [], {}
    all_given = sample.given or sample.args
    for name, slot, argument, value in zip(names, program.plan.slots, all_given, sample.values, strict=True):
        if isinstance(value, ArrayView) and unwrapped(argument) is argument:
            path.require_class(name, type(argument))
            path.read_array(name, argument, value)
            arrays[name] = path.as_numpy(name)
            path.conditions.append(f"{arrays[name]}.flags.c_contiguous")
            written += [arrays[name]] * slot.is_written
            if not host.is_array(argument):
                tensors[name] = slot.is_written
        elif (
            is_on_host(value) or (isinstance(value, StructArgument) and value.resources) or hasattr(argument, "is_cpu")
        ):
            raise NoFastPath
    path.conditions += [f"{array}.flags.writeable" for array in written]
    for first, second in combinations(arrays.values(), 2):
        if first in written or second in written:
            path.conditions.append(f"not {path.constant(host.may_overlap)}({first}, {second})")
    addresses = path.begin_round_trip([array for array in arrays.values() if array not in written], written, [], [])

    for name, slot, argument in zip(names, program.plan.slots, sample.args, strict=True):
        if name in arrays:
            shape = path.axes({"shape": f"{arrays[name]}.shape"}, "shape", argument.ndim)
            launch.write_array(ArraySource(addresses[arrays[name]], shape, [], None), slot, slot.offset, argument)
        else:
            launch.write_argument(name, slot, slot.offset, argument)
    launch.read_options()
    path.write_stream(None if sample.geometry.stream is None else "stream")
    if follows_environment:
        path.follow_environment(has_a_backend=True)  # `follow_scope` has seen to LUX_BACKEND.
    return scope.untraced(path.launch_function(sample, [launch, *write_tensors(path, tensors)], fallback))
