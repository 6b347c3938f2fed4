"""Making device arrays."""

from __future__ import annotations

from ..interop import host
from ..interop.view import Mismatch, describe
from ..launch import capture
from ..launch.array_types import array_type
from ..launch.device_array import DeviceArray, new_array
from ..launch.shared import devices_in_use
from ..model.errors import ArgumentError
from .devices import device_for, owner

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ..launch.device_array import Shape


def empty(shape: Shape, dtype: Any, backend: str | None = None, device: Any = None) -> DeviceArray:
    """A device array whose values are not set. By default it is on the first available backend."""
    return new_array(device_for(backend, device), array_type(shape, dtype))


def zeros(shape: Shape, dtype: Any, backend: str | None = None, device: Any = None) -> DeviceArray:
    """As `empty`, cleared on the device."""
    array = empty(shape, dtype, backend, device)
    if array.nbytes:
        array.reshape(-1).view("uint8").fill(0)
    return array


def to_device(array: Any, backend: str | None = None, device: Any = None) -> DeviceArray:
    """Copy a host array to a backend: by default, the first available one."""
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
    """Free the memory that is kept for new arrays, on every device, so that other libraries can have it."""
    for device in list(devices_in_use):
        device.empty_cache()
