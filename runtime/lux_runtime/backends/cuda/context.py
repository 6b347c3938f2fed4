"""A device's context, and the driver's objects that live in it."""

from __future__ import annotations

import os

from . import driver
from .driver import call

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Pushed:
    """Inside `with`, a context is the thread's current one. The caller's own comes back afterwards."""

    def __init__(self, handle: Any) -> None:
        self._handle = handle

    def __enter__(self) -> None:
        call("cuCtxPushCurrent", self._handle)

    def __exit__(self, *exception: object) -> None:
        driver.api().cuCtxPopCurrent()


class Context:
    """Inside `with`, work goes to this device, in order with the caller's own.

    That is in the primary context, or in the caller's green context, which is a part of it with streams of its own.
    Memory and modules are made `with context.primary`, so that they outlive a green context.
    """

    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        self.device_handle = call("cuDeviceGet", ordinal)
        self.handle = call("cuDevicePrimaryCtxRetain", self.device_handle)
        self.primary = Pushed(self.handle)
        self._address = int(self.handle)
        self._multiprocessors = self.device_attribute("MULTIPROCESSOR_COUNT")

    def __enter__(self) -> None:
        other = self._other_on_this_device()
        if other and driver.current_green_context():
            call("cuCtxPushCurrent", other)
            return
        if other:  # It shares no stream with ours, so only the host can keep the two in order.
            call("cuCtxSynchronize")
        call("cuCtxPushCurrent", self.handle)

    def __exit__(self, *exception: object) -> None:
        _, left = driver.api().cuCtxPopCurrent()
        if int(left) == self._address and self._other_on_this_device():
            with self.primary:
                call("cuCtxSynchronize")

    def _other_on_this_device(self) -> int:
        """Return the current context if it is on this device and is not the primary one. Otherwise return 0."""
        current = driver.current_context()
        return current if current not in (0, self._address) and driver.current_device() == self.ordinal else 0

    def is_green(self) -> bool:
        """Tell whether the caller is in a green context of this device."""
        return bool(self._other_on_this_device() and driver.current_green_context())

    def multiprocessors(self) -> int:
        """Return how many the caller's work can use."""
        if driver.current_context() == self._address or not self.is_green():
            return self._multiprocessors
        kind = driver.api().CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM
        return int(call("cuGreenCtxGetDevResource", driver.current_green_context(), kind).sm.smCount)

    def is_current(self) -> bool:
        return driver.current_context() == self._address

    def device_attribute(self, name: str) -> int:
        key = getattr(driver.api().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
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
                    driver.call_during_capture(self._release, self.handle)
        except Exception:  # The context is broken, or the interpreter is going down. Either way the object is gone.
            return
