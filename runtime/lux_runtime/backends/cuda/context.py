"""A device's primary context, and the driver's objects that live in it."""

from __future__ import annotations

import os

from . import driver
from .driver import call

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Context:
    """Inside `with`, it is the thread's current context. The caller's own comes back afterwards."""

    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        self.device_handle = call("cuDeviceGet", ordinal)
        self.handle = call("cuDevicePrimaryCtxRetain", self.device_handle)

    def __enter__(self) -> None:
        call("cuCtxPushCurrent", self.handle)

    def __exit__(self, *exception: object) -> None:
        driver.api().cuCtxPopCurrent()

    def is_current(self) -> bool:
        return driver.current_context() == int(self.handle)

    def device_attribute(self, name: str) -> int:
        key = getattr(driver.api().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(call("cuDeviceGetAttribute", key, self.device_handle))


class Owned:
    """An object of the driver, which is released with its last reference."""

    def __init__(self, context: Context, handle: Any, release: str) -> None:
        self.handle = handle
        self._context = context
        self._release = release
        self._process = os.getpid()

    def __del__(self) -> None:
        try:
            if self._process == os.getpid():  # A forked child must not free what is its parent's.
                with self._context:
                    driver.call_during_capture(self._release, self.handle)
        except Exception:  # The context is broken, or the interpreter is going down. Either way the object is gone.
            return
