"""Making device arrays. In the body of a function, these make the arrays of its call."""

from typing import Any, TypeVar

from ..interop import host, resident
from ..interop.view import Mismatch, describe
from ..launch import capture
from ..launch.array_types import array_type
from ..launch.device_array import DeviceArray, Shape, new_array
from ..launch.scope import current_trace
from ..model.errors import ArgumentError
from .devices import device_for, owner

Like = TypeVar("Like")


def empty(shape: Shape, dtype: Any, backend: str | None = None, device: Any = None) -> DeviceArray:
    """Make a device array whose values are not set. In a function, it is of the caller's library, device and stream.

    By default it is on the first available of CUDA, WebGPU and the host. A software adapter counts.

    Args:
        shape: An integer, or a tuple of them.
        dtype: A name, or a dtype of NumPy or PyTorch. Records are allowed.
        backend: "cuda", "webgpu", "metal", "host" or "cpu". By default, the first that is available.
        device: A CUDA ordinal, or a wgpu device or adapter. By default, the backend's default device.

    Returns:
        The array. Its memory may be that of an array that was dropped.

    Example:
        frame = lux.empty((480, 640), "uint8")
    """
    if trace := current_trace():
        if backend is not None or device is not None:
            raise ArgumentError(f"{trace.label}: its arrays are where its call runs, so they take no backend or device")
        return trace.empty(shape, dtype)  # type: ignore[no-any-return]
    return new_array(device_for(backend, device), array_type(shape, dtype))


def zeros(shape: Shape, dtype: Any, backend: str | None = None, device: Any = None) -> DeviceArray:
    """Make a device array that is cleared on the device.

    Args:
        shape, dtype, backend, device: As for `empty`.

    Returns:
        The array.

    Example:
        counts = lux.zeros(256, "uint32")
    """
    array = empty(shape, dtype, backend, device)
    return _cleared(array)  # type: ignore[no-any-return]


def _cleared(array: Any) -> Any:
    if trace := current_trace():
        return trace.cleared(array)
    if array.nbytes:
        array.reshape(-1).view("uint8").fill(0)
    return array


def empty_like(array: Like, dtype: Any = None) -> Like:
    """Make an array of the same shape, whose axes lie in memory in the same order. Its values are not set.

    Args:
        array: An array in the body of a function, or a device array.
        dtype: By default, that of `array`.

    Returns:
        The new array, which is where `array` is.

    Example:
        out = lux.empty_like(x)
    """
    given: Any = array
    if trace := _trace_of("empty_like", array):
        return trace.empty_like(array, dtype or given.dtype)  # type: ignore[no-any-return]
    return empty(given.shape, dtype or given.dtype, given.backend, given.device)  # type: ignore[return-value]


def zeros_like(array: Like, dtype: Any = None) -> Like:
    """Make an array as `empty_like` does, and clear it on the device.

    Args:
        array, dtype: As for `empty_like`.

    Returns:
        The new array.

    Example:
        gradient = lux.zeros_like(weight, "float32")
    """
    return _cleared(empty_like(array, dtype))  # type: ignore[no-any-return]


def contiguous(array: Like) -> Like:
    """Copy an array, unless it is contiguous.

    Args:
        array: An array in the body of a function, or a device array, which is always contiguous.

    Returns:
        The array or its copy. The copy of a function's argument cannot be written.

    Example:
        rows = lux.contiguous(x.transpose())
    """
    trace = _trace_of("contiguous", array)
    return trace.contiguous(array) if trace else array


def _trace_of(function: str, array: Any) -> Any:
    """Return the trace that an array belongs to, or None for a device array."""
    trace = current_trace()
    if trace:
        trace.check_owns(f"lux.{function}", array)
    elif not resident.place_of(array):
        raise ArgumentError(f"lux.{function} needs a device array, or to be in a lux.function; got {describe(array)}")
    return trace


def to_device(array: Any, backend: str | None = None, device: Any = None) -> DeviceArray:
    """Copy a host array to a device.

    Args:
        array: A NumPy array, or nested lists of numbers.
        backend, device: As for `empty`.

    Returns:
        A device array of the same shape and dtype.

    Example:
        x = lux.to_device(numpy.ones(1000, "float32"))
    """
    if owner(array) is not None:
        raise ArgumentError(f"to_device needs a host array; got {describe(array)}, which kernels take as it is")
    capture.refuse("a copy from the host", "call to_device before the block, and `write` before each replay")
    try:
        values = host.plain_array(array)
    except Mismatch as mismatch:
        raise ArgumentError(f"to_device {mismatch}") from None
    except ValueError as error:
        raise ArgumentError(f"to_device needs an array: {error}") from None
    if values.dtype.hasobject or not values.dtype.isnative or values.dtype.kind in "SU":
        raise ArgumentError(f"to_device needs plain numbers in this machine's byte order; got dtype {values.dtype}")
    target = device_for(backend, device)
    # An upload waits for the device anyway, so it would gain little from the pool.
    memory, memory_owner = target.pool.allocate_with_room(values.nbytes, target.allocate)
    if values.nbytes:
        target.write(memory, values)
    return DeviceArray(target, memory, array_type(values.shape, values.dtype), memory_owner)


def empty_cache() -> None:
    """Free the memory that is kept for new arrays, on every device, so that other libraries can have it.

    Example:
        del frame
        lux.empty_cache()
    """
    for device in list(capture.devices_in_use):
        device.empty_cache()
