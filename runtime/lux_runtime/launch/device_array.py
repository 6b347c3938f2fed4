"""Arrays that stay on a device, for programs that have no array library there."""

from __future__ import annotations

from .. import backends
from ..model import dtypes
from ..model.errors import ArgumentError
from .values import describe

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Protocol

    from ..backends import Device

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


class DeviceArray:
    """Made by `to_device` and `Kernel.variable`. On CUDA, PyTorch and CuPy take it without a copy."""

    def __init__(self, device: Device, handle: Any, dtype: Any, shape: tuple[int, ...], owner: object = None) -> None:
        self.backend = device.backend
        self.dtype = dtype
        self.shape = shape
        self.size = 1
        for length in shape:
            self.size *= length
        self.nbytes: int = self.size * dtype.itemsize
        self._device, self._handle, self._owner = device, handle, owner
        # Each bundled runtime has its own DeviceArray class, so this tuple is how they know each other's.
        # Its layout is fixed for good, and `arguments.Resident` reads it.
        self.__lux_array__ = device.backend, device.native, handle, dtypes.name_of(dtype), shape, self.nbytes

    def numpy(self) -> Any:
        """A copy on the host, once the launches so far have finished."""
        import numpy

        array = numpy.empty(self.shape, self.dtype)
        if self.nbytes:
            self._device.read(self._handle, array)
        return array

    def write(self, values: Any) -> None:
        """Replace the content with as many values of the same dtype. Python numbers take the dtype."""
        import numpy

        array = numpy.asarray(values, order="C")
        if not hasattr(values, "dtype") and array.dtype.kind in "biuf" and self.dtype.kind != "V":
            with numpy.errstate(all="ignore"):
                converted = array.astype(self.dtype)
            rounds = array.dtype.kind == self.dtype.kind == "f" and numpy.isinf(converted) == numpy.isinf(array)
            array = converted if ((converted == array) | rounds).all() else array
        # Bytes stand for a struct, whose fields only the kernel knows.
        fits = array.dtype == self.dtype or (self.dtype == numpy.uint8 and array.dtype.names)
        if not fits or array.nbytes != self.nbytes:
            raise ArgumentError(f"write needs {self.size} values of {self.dtype}; got {array.size} of {array.dtype}")
        if self.nbytes:
            self._device.write(self._handle, array)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self.backend != "cuda":
            raise AttributeError(f"this array is on {self.backend}")
        layout = {"shape": self.shape, "typestr": self.dtype.str, "descr": self.dtype.descr, "strides": None}
        return {"version": 3, "data": (self._handle, False), "stream": 1, **layout}

    def __len__(self) -> int:
        return self.shape[0]

    def __reduce__(self) -> tuple[Any, ...]:
        return to_device, (self.numpy(), self.backend)  # A copy of the pointer would dangle.

    def __repr__(self) -> str:
        return f"<DeviceArray {self.dtype}{list(self.shape)} on {self._device.name}>"


def to_device(array: Any, backend: str | None = None, device: Any = None) -> DeviceArray:
    """Copy a host array to a backend: by default, the one that host arrays would run on."""
    import numpy

    if backends.owner(array) is not None:
        raise ArgumentError(f"to_device needs a host array; got {describe(array)}, which kernels take as it is")
    try:
        host = numpy.asarray(array, order="C")
    except ValueError as error:
        raise ArgumentError(f"to_device needs an array: {error}") from None
    if host.dtype.hasobject or not host.dtype.isnative or host.dtype.kind in "SU":
        raise ArgumentError(f"to_device needs plain numbers in this machine's byte order; got dtype {host.dtype}")
    chosen = backends.first_available(backend, device)
    handle, owner = chosen.allocate(host.nbytes)
    if host.nbytes:
        chosen.write(handle, host)
    return DeviceArray(chosen, handle, host.dtype, host.shape, owner)
