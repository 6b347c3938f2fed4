"""Arrays that stay on a device, for programs that have no array library there."""

from __future__ import annotations

from ..interop.view import LEGACY_STREAM
from ..model import dtypes
from ..model.errors import ArgumentError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Protocol

    class _Shaped(Protocol):
        @property
        def shape(self) -> Any: ...

    class _WebGpuBuffer(Protocol):
        @property
        def map_state(self) -> Any: ...

    class _CudaArray(Protocol):
        @property
        def __cuda_array_interface__(self) -> Any: ...

    class _DLPackArray(Protocol):
        def __dlpack_device__(self) -> Any: ...

    Array = _Shaped | _WebGpuBuffer | _CudaArray | _DLPackArray
else:
    Array = object

_USUAL_MULTIPROCESSORS = 32


class Allocator:
    """A device, as far as arrays need it. `memory` is whatever its backend has for a buffer."""

    backend: str
    has_cuda_addresses = False  # Whether `memory` is an address that other CUDA libraries can use.

    def __init__(self, native: Any, name: str) -> None:
        self.native = native  # The backend's own value for the device.
        self.name = name

    def allocate(self, nbytes: int) -> tuple[Any, object]:
        """The memory, and an object that frees it when dropped."""
        raise NotImplementedError

    def write(self, memory: Any, array: Any) -> None:
        raise NotImplementedError

    def read(self, memory: Any, array: Any) -> None:
        raise NotImplementedError

    def clear(self, memory: Any, nbytes: int, stream: int) -> None:
        """Write zeros, in order with the launches of a stream, where the backend has streams."""
        import numpy

        self.write(memory, numpy.zeros(nbytes, numpy.uint8))

    def multiprocessors(self) -> int:
        """Only CUDA tells. A kernel that is sized by this number has to be right for any."""
        return _USUAL_MULTIPROCESSORS


class DeviceArray:
    """Made by `to_device` and `Kernel.variable`. On CUDA, PyTorch and CuPy take it without a copy."""

    def __init__(
        self, device: Allocator, memory: Any, dtype: Any, shape: tuple[int, ...], owner: object = None
    ) -> None:
        self.backend = device.backend
        self.dtype = dtype
        self.shape = shape
        self.size = 1
        for length in shape:
            self.size *= length
        self.nbytes: int = self.size * dtype.itemsize
        self._device = device
        self._memory = memory
        self._owner = owner
        # Every copy of the runtime reads this, so its layout is fixed for good. See `interop.resident`.
        self.__lux_array__ = device.backend, device.native, memory, dtypes.name_of(dtype), shape, self.nbytes

    def numpy(self) -> Any:
        """A copy on the host, once the launches so far have finished."""
        import numpy

        array = numpy.empty(self.shape, self.dtype)
        if self.nbytes:
            self._device.read(self._memory, array)
        return array

    def write(self, values: Any) -> None:
        """Replace the content with as many values of the same dtype. Python numbers take the dtype."""
        import numpy

        array = numpy.asarray(values, order="C")
        if not hasattr(values, "dtype"):
            array = _converted_if_exact(array, self.dtype)
        # Bytes stand for a struct, whose fields only the kernel knows.
        is_struct_as_bytes = self.dtype == numpy.uint8 and array.dtype.names
        if not (array.dtype == self.dtype or is_struct_as_bytes) or array.nbytes != self.nbytes:
            raise ArgumentError(f"write needs {self.size} values of {self.dtype}; got {array.size} of {array.dtype}")
        if self.nbytes:
            self._device.write(self._memory, array)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if not self._device.has_cuda_addresses:
            raise AttributeError(f"this array is on {self.backend}")
        return {
            "version": 3,
            "data": (self._memory, False),
            "stream": LEGACY_STREAM,
            "shape": self.shape,
            "typestr": self.dtype.str,
            "descr": self.dtype.descr,
            "strides": None,
        }

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<DeviceArray {self.dtype}{list(self.shape)} on {self._device.name}>"


def _converted_if_exact(array: Any, dtype: Any) -> Any:
    """The array in this dtype, if that loses nothing but the rounding of floats. Otherwise the array as it is."""
    import numpy

    if array.dtype.kind not in "biuf" or dtype.kind == "V":
        return array
    with numpy.errstate(all="ignore"):
        converted = array.astype(dtype)
    is_rounded = array.dtype.kind == dtype.kind == "f" and numpy.isinf(converted) == numpy.isinf(array)
    return converted if ((converted == array) | is_rounded).all() else array
