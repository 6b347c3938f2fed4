"""Opening devices, finding the one that an array is on, and copying an array to one."""

from __future__ import annotations

import copyreg
import os
from _thread import RLock

from ..interop import host as host_arrays
from ..interop import resident
from ..interop.view import describe, held_values
from ..launch import scope
from ..launch.device_array import DeviceArray
from ..model import dtypes
from ..model.errors import ArgumentError, BackendUnavailable
from . import AUTOMATIC, BACKENDS, check_name

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Protocol

    from ..launch.memory_cache import KernelCache
    from . import cuda, host, metal, webgpu
    from .device import Device

    class Backend(Protocol):
        def open_device(self, wanted: Any) -> Device:
            """The same object each time. None asks for the default device. Raises BackendUnavailable."""

        def device_of(self, value: Any) -> Any:
            """The backend's own value for the device of an argument, or None. Imports no GPU library."""

    _BACKENDS: tuple[Backend, ...] = (cuda, host, metal, webgpu)

_NEVER_ON_A_DEVICE = frozenset((bool, int, float, complex, tuple, list, dict, bytes, type(None)))
_lock = RLock()
_modules: dict[str, Backend] = {}
_unavailable: dict[str, str] = {}  # Looking for a driver is slow, and the answer holds for the process.


def _renew_lock() -> None:
    """Another thread of the parent may have held it."""
    global _lock
    _lock = RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


def _module(name: str) -> Backend:
    if name not in _modules:
        _modules[name] = __import__(name, globals(), None, ["open_device"], 1)
    return _modules[name]


def open_device(backend: str, wanted: Any = None) -> Device:
    check_name(backend)
    module = _module(backend)
    with _lock:
        if wanted is not None:
            return module.open_device(wanted)
        if backend in _unavailable:
            raise BackendUnavailable(_unavailable[backend])
        try:
            return module.open_device(None)
        except BackendUnavailable as error:
            _unavailable[backend] = str(error)
            raise


def owner(value: Any) -> Device | None:
    """The device that an argument is on."""
    if type(value) in _NEVER_ON_A_DEVICE or host_arrays.is_array(value):
        return None
    if place := resident.place_of(value):
        return open_device(*place)
    for name in BACKENDS:
        native = _module(name).device_of(value)
        if native is not None:
            return open_device(name, native)
    return None


def first_owner(args: tuple[Any, ...]) -> Device | None:
    """The device of the first array that is on one, be it an argument or a field of one."""
    return next(filter(None, map(owner, held_values(args))), None)


def dtype_of(value: Any) -> str | None:
    """The dtype of an array, if it has one. Only a CUDA array can have one and no attribute for it."""
    if hasattr(value, "dtype"):
        return dtypes.name_of(value.dtype)
    if type(value) in _NEVER_ON_A_DEVICE:
        return None
    from ..interop import cuda_arrays

    return cuda_arrays.dtype_of(value)


def default_device(backend: str | None, wanted: Any = None) -> Device:
    """The device that is asked for, or else the first that host arrays could run on."""
    if wanted is not None and backend is None:
        backend = "cuda" if isinstance(wanted, int) else "webgpu"
    if backend := backend or scope.preferred_backend():
        return open_device(backend, wanted)
    reasons = []
    for name in AUTOMATIC:
        try:
            return open_device(name)
        except BackendUnavailable as error:
            reasons.append(str(error))
    raise BackendUnavailable("; ".join(reasons))


def kernel_cache(backend: str | None = None, device: Any = None) -> KernelCache:
    """The memory cache that the runtime uses for a device."""
    return default_device(backend, device).cache


def to_device(array: Any, backend: str | None = None, device: Any = None) -> DeviceArray:
    """Copy a host array to a backend: by default, the one that host arrays would run on."""
    import numpy

    if owner(array) is not None:
        raise ArgumentError(f"to_device needs a host array; got {describe(array)}, which kernels take as it is")
    try:
        values = numpy.asarray(array, order="C")
    except ValueError as error:
        raise ArgumentError(f"to_device needs an array: {error}") from None
    if values.dtype.hasobject or not values.dtype.isnative or values.dtype.kind in "SU":
        raise ArgumentError(f"to_device needs plain numbers in this machine's byte order; got dtype {values.dtype}")
    target = default_device(backend, device)
    memory, memory_owner = target.allocate(values.nbytes)
    if values.nbytes:
        target.write(memory, values)
    return DeviceArray(target, memory, values.dtype, values.shape, memory_owner)


# A device array is pickled and copied by its values. A copy of its address would dangle.
copyreg.pickle(DeviceArray, lambda array: (to_device, (array.numpy(), array.backend)))
