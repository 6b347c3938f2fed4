"""Clocks. Each times one piece of work on a device, after pushing all else out of the device's cache."""

import time
from collections.abc import Callable
from typing import Any, Protocol

from .runtime import Runtime

Work = Callable[[], None]

_LEAST_MICROSECONDS = 0.01
_FLUSH_BYTES = 32 << 20  # Where a device does not tell the size of its cache.
_FLUSHED_CACHES = 4
_FLUSH_COUNTS = (2, 8, 32)


class Clock(Protocol):
    def microseconds(self, restore: Work, work: Work) -> float:
        """Time `work`. `restore` undoes its changes to its inputs, and is not timed."""


def clock_for(runtime: Runtime, device: Any) -> Clock:
    return EventClock(runtime, device) if device.has_cuda_addresses else WallClock(runtime, device)


class WallClock:
    """Times from the host, so each figure includes a submit and a wait."""

    def __init__(self, runtime: Runtime, device: Any) -> None:
        self._device = device
        self._flushed = runtime.lux.empty(_FLUSH_BYTES, "uint8", device.backend)

    def microseconds(self, restore: Work, work: Work) -> float:
        restore()
        self._flushed.fill(0)
        self._device.synchronize()
        started = time.perf_counter()
        work()
        self._device.synchronize()
        return max(1e6 * (time.perf_counter() - started), _LEAST_MICROSECONDS)


class EventClock:
    """Times between two of CUDA's events. While the GPU flushes its L2 cache, the host queues those and the work."""

    def __init__(self, runtime: Runtime, device: Any) -> None:
        self._driver = driver = runtime.module("backends.cuda.driver")
        self._stream = runtime.module("interop.view").LEGACY_STREAM
        self._context = context = device.context
        nbytes = _FLUSHED_CACHES * context.device_attribute("L2_CACHE_SIZE")
        self._flushed = runtime.lux.empty(nbytes, "uint8", device.backend)
        self._address = self._flushed.native
        with context:
            self._start = driver.Owned(context, driver.call("cuEventCreate", 0), "cuEventDestroy")
            self._end = driver.Owned(context, driver.call("cuEventCreate", 0), "cuEventDestroy")

    def microseconds(self, restore: Work, work: Work) -> float:
        """Time the work. If the GPU had to wait for the host, do it again behind more flushes."""
        call, start, end = self._driver.call, self._start.handle, self._end.handle
        with self._context:
            for flush_count in _FLUSH_COUNTS:
                restore()
                for _ in range(flush_count):
                    call("cuMemsetD8Async", self._address, 0, self._flushed.nbytes, self._stream)
                call("cuEventRecord", start, self._stream)
                work()
                call("cuEventRecord", end, self._stream)
                (is_still_flushing,) = self._driver.api().cuEventQuery(start)
                call("cuEventSynchronize", end)
                if is_still_flushing:
                    break
            return max(1000 * float(call("cuEventElapsedTime", start, end)), _LEAST_MICROSECONDS)
