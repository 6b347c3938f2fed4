"""The driver's functions with errors as exceptions, a device's context, and the driver's objects that live in it."""

import ctypes
import os
import sys
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from typing import Any

from ...model.errors import BackendUnavailable, LaunchError
from . import direct

_ReturnsStatus = ctypes.CFUNCTYPE(ctypes.c_int)
_WITH_THE_LEGACY_STREAM = 1  # CU_GET_PROC_ADDRESS_LEGACY_STREAM


@cache
def api() -> Any:
    """Return `cuda.bindings.driver`. If that is installed and not yet imported, a stand-in puts its import off."""
    if "cuda.bindings.driver" not in sys.modules:
        with suppress(ImportError, ValueError, OSError, AttributeError):  # The bindings then say what is missing.
            if find_spec("cuda.bindings"):
                return direct.stand_in(ctypes.CDLL(direct.LIBRARY), _bindings)
    return _bindings()


def _bindings() -> Any:
    try:
        from cuda.bindings import driver
    except ImportError:
        from ...model import cuda_packages

        advice = f"With an NVIDIA GPU: {cuda_packages.for_bindings()}"
        raise BackendUnavailable(f"cuda-bindings is not installed. {advice}") from None
    return driver


@cache
def device_count() -> int:
    driver = api()
    try:
        (status,) = driver.cuInit(0)
    except (RuntimeError, OSError):
        raise BackendUnavailable("there is no NVIDIA driver: install one, and check it with nvidia-smi") from None
    if not status and (count := int(call("cuDeviceGetCount"))):
        return count
    failure = driver.CUresult(status).name
    if failure == "CUDA_ERROR_NOT_INITIALIZED":
        raise BackendUnavailable('CUDA was used before this process forked; use multiprocessing\'s "spawn"')
    raise BackendUnavailable(f"the NVIDIA driver has no device to offer ({failure}); check nvidia-smi")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=device_count.cache_clear)


def call(name: str, *args: Any) -> Any:
    """Call a function, and return its result, or its results if it has several."""
    status, *results = getattr(api(), name)(*args)
    if status:
        raise LaunchError(f"{name} failed: {explain(status)}")
    return results[0] if len(results) == 1 else results


def call_during_capture(name: str, *args: Any) -> None:
    """Make a call that would otherwise end a graph capture, should one be under way in any thread."""
    relaxed = api().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    previous = call("cuThreadExchangeStreamCaptureMode", relaxed)
    try:
        call(name, *args)
    finally:
        call("cuThreadExchangeStreamCaptureMode", previous)


def explain(status: int) -> str:
    code = api().CUresult(status)
    text = api().cuGetErrorString(code)[1]
    return f"{code.name} ({text.decode()})" if text else str(code.name)


def version() -> str:
    number = call("cuDriverGetVersion")
    return f"{number // 1000}.{number % 1000 // 10}"


def current_context() -> int:
    _, context = api().cuCtxGetCurrent()
    return int(context or 0)


def current_green_context() -> int:
    """Return the current context as a green one, or 0 if it is none."""
    try:
        status, green = api().cuStreamGetGreenCtx(0)
    except (AttributeError, RuntimeError):  # They came with CUDA 12.4.
        return 0
    return 0 if status else int(green)


def current_device() -> int:
    return int(call("cuCtxGetDevice")) if current_context() else 0


def device_at(address: int) -> int | None:
    """Return the device that holds an address. It is None for a null pointer, and for memory that all can reach."""
    device_count()  # Starts the driver.
    if not address:
        return None
    attributes = api().CUpointer_attribute
    wanted = [attributes.CU_POINTER_ATTRIBUTE_MEMORY_TYPE, attributes.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL]
    memory_type, ordinal = call("cuPointerGetAttributes", len(wanted), wanted, address)
    return int(ordinal) if int(memory_type) == int(api().CUmemorytype.CU_MEMORYTYPE_DEVICE) else None


def address_of(name: str) -> int:
    """Return the address of a function as it is in CUDA 12, to be called with no binding in between."""
    return int(call("cuGetProcAddress", name.encode(), 12000, _WITH_THE_LEGACY_STREAM)[0])


@cache
def launch_function() -> Any:
    """Return cuLaunchKernelEx, to be called with four prepared pointers. That halves the cost of the binding."""
    return _ReturnsStatus(address_of("cuLaunchKernelEx"))


class Pushed:
    """A context that is the thread's current one inside `with`. The caller's own comes back afterwards."""

    def __init__(self, handle: Any) -> None:
        self._handle = handle

    def __enter__(self) -> None:
        call("cuCtxPushCurrent", self._handle)

    def __exit__(self, *exception: object) -> None:
        api().cuCtxPopCurrent()


class Context:
    """A device's context. Inside `with`, work goes to this device, in order with the caller's own.

    That is in the primary context, or in the caller's green context, which is a part of it with streams of its own.
    Memory and modules are made `with context.primary`, so that they outlive a green context.
    """

    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        self.device_handle = call("cuDeviceGet", ordinal)
        self.handle = call("cuDevicePrimaryCtxRetain", self.device_handle)
        self.primary = Pushed(self.handle)
        self.address = int(self.handle)
        self._multiprocessors = self.device_attribute("MULTIPROCESSOR_COUNT")

    def __enter__(self) -> None:
        other = self._other_on_this_device()
        if other and current_green_context():
            call("cuCtxPushCurrent", other)
            return
        if other:  # It shares no stream with ours, so only the host can keep the two in order.
            call("cuCtxSynchronize")
        call("cuCtxPushCurrent", self.handle)

    def __exit__(self, *exception: object) -> None:
        _, left = api().cuCtxPopCurrent()
        if int(left) == self.address and self._other_on_this_device():
            with self.primary:
                call("cuCtxSynchronize")

    def _other_on_this_device(self) -> int:
        """Return the current context if it is on this device and is not the primary one. Otherwise return 0."""
        current = current_context()
        return current if current not in (0, self.address) and current_device() == self.ordinal else 0

    def is_green(self) -> bool:
        """Tell whether the caller is in a green context of this device."""
        return bool(self._other_on_this_device() and current_green_context())

    def multiprocessors(self) -> int:
        """Count the multiprocessors that the caller's work can use."""
        if current_context() == self.address or not self.is_green():
            return self._multiprocessors
        kind = api().CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM
        return int(call("cuGreenCtxGetDevResource", current_green_context(), kind).sm.smCount)

    def is_current(self) -> bool:
        return current_context() == self.address

    def device_attribute(self, name: str) -> int:
        key = getattr(api().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(call("cuDeviceGetAttribute", key, self.device_handle))


class Owned:
    """An object of the driver, which is released with its last reference."""

    def __init__(self, context: Context, handle: Any, release: str) -> None:
        self.handle = handle
        self._context = context
        self._release = release
        self.is_handed_over = False  # For memory: whether other libraries may use it, on any stream.
        self._process = os.getpid()

    def __del__(self) -> None:
        try:
            if self._process == os.getpid():  # A forked child must not free what is its parent's.
                with self._context.primary:
                    call_during_capture(self._release, self.handle)
        except Exception:  # The context is broken, or the interpreter is going down. Either way the object is gone.
            return
