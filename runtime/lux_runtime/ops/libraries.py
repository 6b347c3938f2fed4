"""What an op needs of an array library: to read, make, copy and clear its arrays. A call has one library."""

from __future__ import annotations

import re
import sys
from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

from ..backends import BACKENDS, devices
from ..backends.device import Device
from ..interop import cuda_objects, host, resident
from ..interop.view import ArrayView, describe
from ..launch.array_types import array_type
from ..launch.device_array import copy_of, new_array
from ..model import dtypes
from ..model.errors import ArgumentError, BackendUnavailable
from .layouts import Ints
from .tables.info import OpInfo
from .tables.kernels import KernelsOn

if TYPE_CHECKING:
    from ..launch.fast_source import FastPathSource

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


class ArrayLibrary:
    """The arrays of one library on one device."""

    device: Device | None = None  # None for host arrays.
    has_current_stream = False  # Then `stream=` makes that stream current. Otherwise it goes to the launch.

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

    def copy(self, array: Any) -> Any:
        """Return a contiguous copy, in new memory."""
        raise NotImplementedError

    def clear(self, array: Any, stream: int = 0) -> None:
        """Fill with zeros what `argument` has made of an array."""
        raise NotImplementedError

    def check_can_allocate(self, label: str, stream: Any) -> None:
        """Raise if no array may be made now. `stream` is the launch's, or None."""

    def check_can_be_captured(self, label: str, copied: Collection[str]) -> None:
        """Raise if `lux.capture` cannot keep a call that copies these inputs."""
        if self.device is None:
            raise ArgumentError(f"{label}: lux.capture cannot keep a call on host arrays; see lux.to_device")
        if copied:
            name = min(copied)
            raise ArgumentError(f"{label}: lux.capture cannot keep the copy of {name} that its layout or address needs")

    def using(self, stream: Any) -> AbstractContextManager[Any]:
        return nullcontext()

    def argument(self, array: Any, lengths: Ints, is_written: bool) -> Any:
        """Return what the launch is given for an array. `lengths` are those of its axes in the contract."""
        return array

    def finish(self, array: Any, argument: Any) -> None:
        """Bring one of the caller's arrays up to date, once the launch has written its `argument`."""

    def write_conditions(
        self, source: FastPathSource, op: OpInfo, kernels: KernelsOn, samples: Mapping[str, Any], variables: list[str]
    ) -> None:
        """Add the library's own conditions to a fast path, whose `variables` hold arrays like `samples`."""

    def empty_source(self, source: FastPathSource, lengths: list[str], dtype: str) -> str:
        """Return a fast path's expression for `empty`."""
        return f"{source.constant(self.empty)}({tuple_source(lengths)}, {source.constant(dtype)})"

    def finish_source(self, source: FastPathSource, variables: list[str]) -> list[str]:
        """Return a fast path's lines for `finish`."""
        return []


def tuple_source(items: list[str]) -> str:
    return f"({''.join(f'{item}, ' for item in items)})"


class NumpyArrays(ArrayLibrary):
    """NumPy's arrays. A GPU gets copies of them anyway, so a kernel and a reference always see them contiguous."""

    def owns(self, value: Any) -> bool:
        return host.is_array(value)

    def view(self, array: Any) -> ArrayView:
        return host.view_of(array)

    def empty(self, shape: Ints, dtype: str) -> Any:
        import numpy

        return numpy.empty(shape, dtypes.to_numpy(dtype))

    def copy(self, array: Any) -> Any:
        return array  # `argument` copies it.

    def clear(self, array: Any, stream: int = 0) -> None:
        array[...] = 0

    def argument(self, array: Any, lengths: Ints, is_written: bool) -> Any:
        argument = sys.modules["numpy"].ascontiguousarray(array).reshape(lengths)
        argument.flags.writeable = is_written  # So an input is not copied back, nor changed by a reference.
        return argument

    def finish(self, array: Any, argument: Any) -> None:
        if not array.flags.c_contiguous:
            array[...] = argument.reshape(array.shape)


class DeviceArrays(ArrayLibrary):
    device: Device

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

    def copy(self, array: Any) -> Any:
        return copy_of(self.device, array)

    def clear(self, array: Any, stream: int = 0) -> None:
        if array.nbytes:
            self.device.clear(self.view(array), stream)

    def argument(self, array: Any, lengths: Ints, is_written: bool) -> Any:
        # A reference sees the shape, and gets one axis for a `*name`.
        return array.reshape(lengths) if BACKENDS[self.device.backend].runs_reference else array

    def check_can_allocate(self, label: str, stream: Any) -> None:
        if self.device.is_in_a_graph_capture(None if stream is None else cuda_objects.stream_handle(stream)):
            raise ArgumentError(
                f"{label}: its stream is being captured into a graph, which could not keep a new device array alive. "
                "Give each output, or use lux.capture"
            )

    def check_can_be_captured(self, label: str, copied: Collection[str]) -> None:
        """Accept any call, since the copies of device arrays are commands too."""


class BorrowedArrays(DeviceArrays):
    """Device arrays over XLA's buffers."""

    def copy(self, array: Any) -> Any:
        return array  # It is contiguous. If it is not aligned, the launch says so.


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

    def copy(self, array: Any) -> Any:
        with self._cupy.cuda.Device(self._ordinal):
            return array.copy(order="C")

    def clear(self, array: Any, stream: int = 0) -> None:
        with self._cupy.cuda.Device(self._ordinal):
            array.fill(0)

    def using(self, stream: Any) -> AbstractContextManager[Any]:
        from ..interop import cupy

        return cupy.using(cuda_objects.stream_handle(stream), self._ordinal)
