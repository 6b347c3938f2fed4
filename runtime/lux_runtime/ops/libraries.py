"""What an op needs of an array library: to read, make, view, copy and clear its arrays. A call has one library."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

from ..backends import devices
from ..backends.device import Device
from ..interop import cuda_objects, host, resident
from ..interop.view import ArrayView, describe, tuple_source
from ..launch.array_types import array_type
from ..launch.device_array import BorrowedArray, new_array
from ..model import dtypes
from ..model.errors import ArgumentError, BackendUnavailable
from .call import Call
from .layouts import Ints, contiguous_strides

if TYPE_CHECKING:
    from ..launch.fast_source import FastPathSource

Start = tuple[str, int]  # The dtype of a view, and its offset in bytes from the first element of its base.

_NO_MEMORY = 1 << 40  # An aligned address, for an array that is checked and never used.
# PyTorch 2.5 lets Inductor transpose an input that is written. JAX 0.8.1 lacks what `shard_map` needs.
_OLDEST = {"torch": "2.6", "jax": "0.8.2"}


def require(framework: str) -> None:
    """Raise if a framework, which the program has imported, is too old for ops."""
    found, oldest = str(sys.modules[framework].__version__), _OLDEST[framework]
    if _numbers(found) < _numbers(oldest):
        needed = f"{framework}>={oldest}"
        raise BackendUnavailable(f"ops need {needed}, and this is {found}. Run: pip install --upgrade '{needed}'")


def _numbers(version: str) -> list[int]:
    return list(map(int, re.findall(r"\d+", version)))


def is_foreign(value: Any) -> bool:
    """Tell whether ops have no code for a value as it is. NumPy's array in the other byte order counts too."""
    if host.is_array(value):
        return not value.dtype.isnative
    is_a_placeholder = type(value).__name__ == "Placeholder"  # It may be of another bundled runtime.
    return cuda_objects.library_of(value) == "protocols" and not resident.place_of(value) and not is_a_placeholder


class ArrayLibrary:
    """The arrays of one library on one device. A `stream` is what the call gave, or None."""

    device: Device | None = None  # None for host arrays.
    has_current_stream = False  # Then `stream=` makes that stream current. Otherwise it goes to the launch.
    guards_its_arrays = False  # Whether `write_conditions` sees to their dtypes, devices and kinds of memory.
    has_strides = True  # Whether an op can return an array that is not contiguous.

    def for_tracing(self) -> ArrayLibrary:
        """Return the library for a trace, whose arrays are only checked."""
        return self

    def owns(self, value: Any) -> bool:
        raise NotImplementedError

    def check_owns(self, label: str, arrays: Mapping[str, Any], first: str) -> None:
        """Raise unless each array is of this library, which was chosen by the array `first`."""
        for name, array in arrays.items():
            if not self.owns(array):
                need = f"to be of the library and on the device of {first}, which is {describe(arrays[first])}"
                raise ArgumentError(f"{label}: {name} needs {need}; got {describe(array)}")

    def view(self, array: Any) -> ArrayView:
        """Return a view of an array, or raise Mismatch."""
        raise NotImplementedError

    def empty(self, shape: Ints, dtype: str) -> Any:
        raise NotImplementedError

    def part(self, base: Any, start: Start, shape: Ints, strides: Ints | None) -> Any:
        """Return a view of an array's memory. Strides are in elements, and None stands for a contiguous array's."""
        raise NotImplementedError

    def copy(self, target: Any, source: Any, stream: Any = None) -> None:
        target[...] = source

    def clear(self, array: Any, stream: Any = None) -> None:
        array[...] = 0

    def check_can_allocate(self, label: str, stream: Any) -> None:
        """Raise if no array may be made now."""

    def check_can_be_captured(self, label: str, copied: str | None) -> None:
        """Raise if `lux.capture` cannot keep a step. `copied` names the array that it copies, if any."""
        if self.device is None:
            raise ArgumentError(f"{label}: lux.capture cannot keep a call on host arrays; see lux.to_device")
        if copied:
            raise ArgumentError(
                f"{label}: lux.capture cannot keep the copy of {copied} that its layout or address needs"
            )

    def using(self, stream: Any) -> AbstractContextManager[Any]:
        return nullcontext()

    def argument(self, array: Any, is_writable: bool) -> Any:
        """Return what a launch is given for an array."""
        return array

    def mark_written(self, array: Any) -> None:
        """Tell the library that one of the caller's arrays has changed."""

    # The same in a fast path, as source

    def write_conditions(
        self, source: FastPathSource, op: Any, call: Call, variables: Mapping[str, str]
    ) -> Callable[[str, str], str] | None:
        """Add the library's own conditions. `variables` hold arrays like the call's, which have been read.

        It may return a function that gives the source of the result, from that of the plan's and of the arguments.
        """

    def empty_source(self, source: FastPathSource, lengths: list[str], strides: list[str] | None, dtype: str) -> str:
        shape = tuple_source(lengths)
        made = f"{source.constant(self.empty)}({shape}, {source.constant(dtype)})"
        if strides is None:
            return made
        return f"{source.constant(self.part)}({made}, {source.constant((dtype, 0))}, {shape}, {tuple_source(strides)})"

    def mark_written_source(self, source: FastPathSource, variables: list[str]) -> list[str]:
        return []


def strides_source(lengths: list[str]) -> list[str]:
    """Return the strides of a contiguous array."""
    return [" * ".join(lengths[axis + 1 :]) or "1" for axis in range(len(lengths))]


def _byte_strides(dtype: str, shape: Ints, strides: Ints | None) -> Ints:
    return tuple([stride * dtypes.SIZES[dtype] for stride in strides or contiguous_strides(shape)])


class NumpyArrays(ArrayLibrary):
    def owns(self, value: Any) -> bool:
        return host.is_array(value)

    def view(self, array: Any) -> ArrayView:
        return host.view_of(array)

    def empty(self, shape: Ints, dtype: str) -> Any:
        import numpy

        return numpy.empty(shape, dtypes.to_numpy(dtype))

    def part(self, base: Any, start: Start, shape: Ints, strides: Ints | None) -> Any:
        dtype, offset = start
        if 0 in shape:
            return self.empty(shape, dtype)
        address, is_read_only = base.__array_interface__["data"]
        layout = shape, _byte_strides(dtype, shape, strides)
        return host.array_at(address + offset, dtypes.to_numpy(dtype), *layout, base, is_read_only)

    def argument(self, array: Any, is_writable: bool) -> Any:
        argument = array.view(sys.modules["numpy"].ndarray)
        return argument if is_writable else host.read_only(argument)  # So that a reference cannot change it.

    def empty_source(self, source: FastPathSource, lengths: list[str], strides: list[str] | None, dtype: str) -> str:
        if strides is not None:
            return super().empty_source(source, lengths, strides, dtype)
        empty, numpy_dtype = source.constant(sys.modules["numpy"].empty), source.constant(dtypes.to_numpy(dtype))
        return f"{empty}({tuple_source(lengths)}, {numpy_dtype})"


class DeviceArrays(ArrayLibrary):
    device: Device
    has_strides = False

    def __init__(self, device: Device) -> None:
        self.device = device

    def owns(self, value: Any) -> bool:
        return resident.place_of(value) == (self.device.backend, self.device.native)

    def view(self, array: Any) -> ArrayView:
        view = resident.view_of(array, self.device.backend)
        assert view is not None
        return view

    def empty(self, shape: Ints, dtype: str) -> Any:
        return new_array(self.device, array_type(shape, dtype))

    def part(self, base: Any, start: Start, shape: Ints, strides: Ints | None) -> Any:
        from ..backends.strided import StridedArray, strided_view

        dtype, offset = start
        if isinstance(base, StridedArray):
            base, offset = base.span, base.first + offset
        return strided_view(base, dtype, offset, shape, strides or contiguous_strides(shape))

    def copy(self, target: Any, source: Any, stream: Any = None) -> None:
        from ..backends.strided import copy_into

        copy_into(self.device, target, source, _handle(stream))

    def clear(self, array: Any, stream: Any = None) -> None:
        if array.nbytes:
            self.device.clear(self.view(array), _handle(stream))

    def check_can_allocate(self, label: str, stream: Any) -> None:
        if self.device.is_in_a_graph_capture(None if stream is None else _handle(stream)):
            raise ArgumentError(
                f"{label}: its stream is being captured into a graph, which could not keep a new device array alive. "
                "Give each output, or use lux.capture"
            )

    def check_can_be_captured(self, label: str, copied: str | None) -> None:
        """Accept any step, since the copies of device arrays are commands too."""


def _handle(stream: Any) -> int:
    return 0 if stream is None else cuda_objects.stream_handle(stream)


class BorrowedArrays(DeviceArrays):
    """Device arrays over XLA's buffers. XLA has the device's memory, so a trace must not allocate any."""

    def for_tracing(self) -> ArrayLibrary:
        return _ArraysWithNoMemory(self.device)


class _ArraysWithNoMemory(DeviceArrays):
    def empty(self, shape: Ints, dtype: str) -> Any:
        return BorrowedArray(self.device, _NO_MEMORY, array_type(shape, dtype))


class CupyArrays(ArrayLibrary):
    has_current_stream = True

    def __init__(self, ordinal: int) -> None:
        self.device = devices.open_device("cuda", ordinal)
        self._cupy = sys.modules["cupy"]
        self._ordinal = ordinal

    def owns(self, value: Any) -> bool:
        return isinstance(value, self._cupy.ndarray) and value.data.device_id == self._ordinal

    def view(self, array: Any) -> ArrayView:
        from ..interop import cupy

        return cupy.view_of(array)

    def empty(self, shape: Ints, dtype: str) -> Any:
        with self._cupy.cuda.Device(self._ordinal):
            return self._cupy.empty(shape, dtypes.to_numpy(dtype))

    def part(self, base: Any, start: Start, shape: Ints, strides: Ints | None) -> Any:
        dtype, offset = start
        if 0 in shape:
            return self.empty(shape, dtype)
        return self._cupy.ndarray(
            shape, dtypes.to_numpy(dtype), base.data + offset, _byte_strides(dtype, shape, strides)
        )

    def copy(self, target: Any, source: Any, stream: Any = None) -> None:
        with self._cupy.cuda.Device(self._ordinal):
            target[...] = source

    def clear(self, array: Any, stream: Any = None) -> None:
        with self._cupy.cuda.Device(self._ordinal):
            array.fill(0)

    def using(self, stream: Any) -> AbstractContextManager[Any]:
        from ..interop import cupy

        return cupy.using(cuda_objects.stream_handle(stream), self._ordinal)
