"""Arrays that stay on a device. They are storage for kernels, and have no arithmetic."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from math import prod
from typing import TYPE_CHECKING, Any, Protocol, SupportsIndex

from ..interop import host, resident
from ..interop.view import LEGACY_STREAM, ArrayView, Mismatch, describe
from ..model.errors import ArgumentError
from . import capture
from .allocator import Allocator, Lease
from .array_types import ArrayType, array_type, converted_if_exact, dtype_of, element_bytes, lengths_of
from .capture import open_captures, use_of

Shape = SupportsIndex | Sequence[SupportsIndex]

if TYPE_CHECKING:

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
    """The type of any array that a kernel takes. It is for annotations: at run time it is `object`.

    Example:
        def double(x: lux.Array, out: lux.Array, n: int) -> None:
            axpy(1.0, x, x, out, n, threads=n)
    """
else:
    Array = object


class DeviceArray:
    """A C-contiguous array on a device. `lux.empty`, `lux.zeros`, `lux.to_device` and ops make them.

    NumPy reads one by a copy. On CUDA, PyTorch, CuPy and JAX take it without a copy.
    Both arrays are then one memory, which JAX takes for constant, so give JAX a `copy()` of one that you go on writing.

    `a[i]` and `a[i:j]` view a part of the first axis. There is no arithmetic: `==` asks whether two arrays are the same
    object. An array of one element is true if its value is, and any other is true.

    Attributes:
        shape, dtype, size, nbytes: As in NumPy.
        backend: "cuda", "webgpu", "metal", "host" or "cpu".

    Example:
        grid = lux.zeros((4, 64), "float32")
        grid[1:3].fill(2.5)
        assert grid.numpy().sum() == 320
    """

    dtype: Any
    shape: tuple[int, ...]
    size: int
    nbytes: int
    _is_ordered = True  # Whether all work on it is ordered with the default stream.

    def __init__(
        self,
        device: Allocator,
        memory: Any,
        type_: ArrayType,
        owner: object = None,
        offset: int = 0,
        is_last: bool = True,
    ) -> None:
        self.dtype, name, self.shape, self.size, self.nbytes = type_
        self.backend = device.backend
        self._device = device
        self._owner = owner
        # Every copy of the runtime reads this. See `interop.resident`.
        self.__lux_resident__ = (
            device.backend, device.native, memory, name, self.shape, self.nbytes, offset, is_last, self._is_ordered,
        )  # fmt: skip

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def itemsize(self) -> int:
        """The bytes of one element."""
        return int(self.dtype.itemsize)

    def stride(self, axis: int) -> int:
        """Count the elements from one item of an axis to the next.

        Args:
            axis: Its index, which may be negative.

        Returns:
            The stride.

        Example:
            assert lux.empty((4, 64), "float32").stride(0) == 64
        """
        return prod(self.shape[range(self.ndim)[axis] + 1 :])

    @property
    def device(self) -> Any:
        """The device, as `lux.empty` takes it: a CUDA ordinal, or a wgpu device."""
        return self._device.native

    def _view(self) -> ArrayView:
        view = resident.view_of(self, self.backend)
        assert view is not None
        return view

    # Views

    def reshape(self, *shape: Any) -> DeviceArray:
        """View the same memory in another shape.

        Args:
            *shape: The lengths, or one tuple of them. One may be -1, for whatever is left.

        Returns:
            The view.

        Example:
            rows = lux.empty(12, "float32").reshape(3, -1)
        """
        lengths = lengths_of(shape[0] if len(shape) == 1 else shape)
        known = prod([length for length in lengths if length != -1])
        if lengths.count(-1) == 1 and known and not self.size % known:
            axis = lengths.index(-1)
            lengths = (*lengths[:axis], self.size // known, *lengths[axis + 1 :])
        if min(lengths, default=0) < 0 or prod(lengths) != self.size:
            raise ArgumentError(f"an array of shape {self.shape} cannot be reshaped to {lengths}")
        return self._part(0, array_type(lengths, self.dtype))

    def view(self, dtype: Any) -> DeviceArray:
        """View the same bytes as another dtype.

        Args:
            dtype: The view's dtype. As in NumPy, the last axis changes its length to fit.

        Returns:
            The view.

        Example:
            raw = lux.empty(3, "float32").view("uint8")
        """
        dtype, shape = dtype_of(dtype), self.shape
        if dtype.itemsize != self.dtype.itemsize:
            if not shape or not dtype.itemsize or shape[-1] * self.dtype.itemsize % dtype.itemsize:
                raise ArgumentError(f"the last axis of {self.dtype}{list(shape)} holds no whole number of {dtype}")
            shape = (*shape[:-1], shape[-1] * self.dtype.itemsize // dtype.itemsize)
        view = self._view()
        if past := (view.address or view.offset) % dtype.alignment:
            need = f"to start at a multiple of {dtype.alignment} bytes"
            raise ArgumentError(f"a view as {dtype} needs {need}; this slice starts {past} past one")
        return self._part(0, array_type(shape, dtype))

    def __getitem__(self, index: SupportsIndex | slice) -> DeviceArray:
        """View one item of the first axis, or several in a row."""
        if not self.shape:
            raise IndexError("an array with no axes cannot be indexed")
        length, item_shape = self.shape[0], self.shape[1:]
        if isinstance(index, slice):
            items = range(length)[index]
            if items.step != 1:
                raise ArgumentError(f"a device array is contiguous, so a slice needs a step of 1; got {items.step}")
            first, shape = items.start, (len(items), *item_shape)
        else:
            first, shape = _position(index, length), item_shape
        return self._part(first * prod(item_shape) * self.dtype.itemsize, array_type(shape, self.dtype))

    def _part(self, start: int, type_: ArrayType) -> DeviceArray:
        view, nbytes = self._view(), type_[-1]
        is_last = view.is_last and start + nbytes == self.nbytes
        if view.address is not None:
            return type(self)(self._device, view.memory + start, type_, self._owner, 0, is_last)
        return type(self)(self._device, view.memory, type_, self._owner, view.offset + start, is_last)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a device array with no axes has no length")
        return self.shape[0]

    def __bool__(self) -> bool:
        """Read a single element, as NumPy would. Any other array is true, so that `if array:` tells it from None."""
        return self.size != 1 or bool(self.numpy())

    def __iter__(self) -> Iterator[DeviceArray]:
        return map(self.__getitem__, range(len(self)))

    def __eq__(self, other: object) -> bool:
        """Refuse numbers. Python would compare by identity, and call `flags[0] == 1` false whatever it holds."""
        if isinstance(other, (int, float, complex, list)):
            raise TypeError("a device array cannot be compared with numbers: read it with .numpy()")
        return NotImplemented

    __hash__ = object.__hash__

    # Work on the device

    def fill(self, value: Any) -> None:
        """Set each element, on the device.

        Args:
            value: A number, which must fit the dtype as a kernel's scalar must, or one record.

        Example:
            counts.fill(0)
        """
        element = element_bytes(value, self.dtype)
        if self.nbytes:
            self._change(self._device.fill_command(self._view(), element))

    def copy(self) -> DeviceArray:
        """Copy the array, on its device.

        Returns:
            An array with memory of its own.

        Example:
            before = state.copy()
        """
        return copy_of(self._device, self)

    def _change(self, command: Any, *sources: ArrayView) -> None:
        """Submit a command that writes this array, and reads the sources."""
        if open_captures:
            read = [use_of(source, source.array, is_written=False) for source in sources]
            capture.note([use_of(self._view(), self, is_written=True), *read], is_a_launch=False)
        self._device.submit(command)

    def _memory_owner(self) -> Any:
        return self._owner.block.owner if isinstance(self._owner, Lease) else self._owner

    def _is_used_out_of_sight(self) -> bool:
        """Tell whether there may be work on it that is not ordered with ours."""
        return getattr(self._memory_owner(), "is_handed_over", False)

    def _wait_for_other_libraries(self) -> None:
        if self._is_used_out_of_sight():
            self._device.synchronize()

    def write(self, values: Any) -> None:
        """Replace the content.

        Args:
            values: As many values of the same dtype: a host array, or an array on the same device.
                Python's numbers take the dtype, if that loses nothing but the rounding of floats.

        Raises:
            ArgumentError: The dtype or the number of values differs.

        Example:
            taps.write([0.25, 0.5, 0.25])
        """
        if resident.place_of(values) == (self.backend, self.device):
            self._check_holds(values)
            self._copy_from(values)
            return
        capture.refuse("a copy from the host", "write before each replay, or from a device array")
        try:
            array = host.plain_array(values) if hasattr(values, "dtype") else converted_if_exact(values, self.dtype)
        except Mismatch as mismatch:
            raise ArgumentError(f"write {mismatch}") from None
        self._check_holds(array)
        if self.nbytes:
            self._wait_for_other_libraries()
            self._device.upload(self._view(), array)

    def _copy_from(self, source: Any) -> None:
        """Copy from an array on this device, which may be of any copy of the runtime."""
        target_view, source_view = self._view(), resident.view_of(source, self.backend)
        assert source_view is not None
        assert source_view.is_contiguous  # `backends.strided` copies any other.
        is_one_buffer = target_view.address is None and target_view.memory is source_view.memory
        if not self.nbytes:
            return
        if is_one_buffer or resident.overlap(target_view, source_view):
            self._copy_from(copy_of(self._device, source))
        else:
            self._change(self._device.copy_command(target_view, source_view), source_view)

    def _check_holds(self, array: Any) -> None:
        # Bytes stand for a struct, whose fields only the kernel knows.
        is_struct_as_bytes = self.dtype == "uint8" and array.dtype.names
        if not (array.dtype == self.dtype or is_struct_as_bytes) or array.nbytes != self.nbytes:
            raise ArgumentError(f"write needs {self.size} values of {self.dtype}; got {array.size} of {array.dtype}")

    # Reading

    def numpy(self) -> Any:
        """Copy the array to the host, once the work so far has finished.

        Returns:
            A new NumPy array.

        Example:
            assert lux.zeros(2, "int32").numpy().tolist() == [0, 0]
        """
        import numpy

        capture.refuse("a read of a device array", "read it after a replay")
        array = numpy.empty(self.shape, self.dtype)
        if self.nbytes:
            self._wait_for_other_libraries()
            self._device.download(self._view(), array)
        return array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if copy is False:
            raise ValueError("NumPy cannot read a device array without a copy")
        return self.numpy() if dtype is None else self.numpy().astype(dtype, copy=False)

    def __copy__(self) -> DeviceArray:
        return self.copy()

    def __deepcopy__(self, memo: object) -> DeviceArray:
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle it by its values, through the public `to_device`. A copied address would dangle."""
        runtime = sys.modules[__name__.removesuffix(".launch.device_array")]
        return runtime.to_device, (self.numpy(), self.backend)

    def __repr__(self) -> str:
        return f"<DeviceArray {self.dtype}{list(self.shape)} on {self._device.name}>"

    # For other libraries

    def _export(self) -> Any:
        """Hand its memory over to code whose use of it is not seen here, and return that memory."""
        capture.refuse("what another library does with a device array", "hand it over before or after the block")
        if hasattr(owner := self._memory_owner(), "is_handed_over"):
            owner.is_handed_over = True
        if isinstance(self._owner, Lease):
            self._device.pool.let_go(self._owner.block)
        memory = self._view().memory
        self._device.hand_over(memory)
        return memory

    @property
    def native(self) -> Any:
        """The address on CUDA and on cpu. On WebGPU, the buffer that holds the array, from `offset` on."""
        return self._export()

    @property
    def offset(self) -> int:
        """The bytes that lie before the array in `native`. An address has none."""
        return self._view().offset

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if not self._device.has_cuda_addresses:
            raise AttributeError(f"this array is on {self.backend}")
        address = self._export()
        return {
            "version": 3,
            "data": (address if self.nbytes else 0, False),
            "stream": LEGACY_STREAM,
            "shape": self.shape,
            "typestr": self.dtype.str,
            "descr": self.dtype.descr,
            "strides": None,
        }

    def __dlpack_device__(self) -> tuple[int, int]:
        from ..interop.protocols import CUDA_DEVICE_TYPE

        if not self._device.has_cuda_addresses:
            raise BufferError(f"only an array on CUDA has DLPack, and this one is on {self.backend}: use numpy.asarray")
        return CUDA_DEVICE_TYPE, self.device

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        from ..interop.protocols import CPU_DEVICE_TYPE, capsule_of

        if dl_device is not None and tuple(dl_device) == (CPU_DEVICE_TYPE, 0):
            if copy is False:
                raise BufferError(f"this array is on {self._device.name}, and only a copy of it can be on the host")
            return capsule_of(host.view_of(self.numpy()), max_version, is_a_copy=True)
        if self.__dlpack_device__() != tuple(dl_device or self.__dlpack_device__()):
            raise BufferError(f"this array is on {self._device.name}, and DLPack can move it only to the host")
        array = self.copy() if copy else self
        array._export()  # noqa: SLF001  (its own class)
        capsule = capsule_of(array._view(), max_version, is_a_copy=bool(copy))  # noqa: SLF001
        self._device.make_stream_wait(stream or 0)
        return capsule

    @property
    def __lux_array__(self) -> tuple[Any, ...]:
        """The description that a kernel of the first release reads. That knows no slices, captures or pool."""
        memory, view = self._export(), self._view()
        if isinstance(memory, bytearray):
            memory = memoryview(memory)[view.offset : view.offset + self.nbytes]
        elif view.address is None and (view.offset or not view.is_last):
            raise ArgumentError(f"a package built with the first hatch-lux takes no slice on {self.backend}: copy it")
        return self.backend, self.device, memory, view.dtype, self.shape, self.nbytes


class BorrowedArray(DeviceArray):
    """An array over another library's memory. That library orders the work on it."""

    _is_ordered = False


def is_on_a_software_adapter(value: object) -> bool:
    array = resident.span_of(value)
    return isinstance(array, DeviceArray) and array._device.is_software  # noqa: SLF001  (this module's own class)


def new_array(device: Allocator, type_: ArrayType) -> DeviceArray:
    """Take an array from the pool, with whatever its memory held."""
    lease = device.pool.take(device.block_size(type_[-1]), device.allocate)
    return DeviceArray(device, lease.block.memory, type_, lease)


def copy_of(device: Allocator, array: Any) -> DeviceArray:
    """Copy an array on this device, which may be of any copy of the runtime."""
    copy = new_array(device, array_type(array.shape, array.dtype))
    copy.write(array)
    return copy


def _position(index: Any, length: int) -> int:
    has_axes = bool(getattr(index, "shape", None))
    if isinstance(index, bool) or has_axes or not hasattr(index, "__index__"):
        raise ArgumentError(f"a device array takes one integer or one slice, for its first axis; got {describe(index)}")
    if not -length <= index.__index__() < length:
        raise IndexError(f"index {index} is out of range for an axis of {length}")
    return int(index.__index__() % length)
