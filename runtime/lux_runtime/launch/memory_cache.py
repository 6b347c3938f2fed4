"""Loaded kernels by variant. The runtime keeps one cache a device."""

from __future__ import annotations

from _thread import RLock, allocate_lock

from ..model.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from ..model.signature import Variant
    from .kernel import Kernel


class CacheStats(Record):
    count: int
    memory_bytes: int
    hits: int
    misses: int


class KernelCache:
    """Thread-safe. It only holds references, so clearing it leaves every kernel in use working."""

    def __init__(self) -> None:
        self._lock = allocate_lock()
        self._kernels: dict[Variant, Kernel] = {}
        self._making: dict[Variant, RLock] = {}
        self._hits = self._misses = 0

    def get(self, variant: Variant) -> Kernel | None:
        with self._lock:
            kernel = self._kernels.get(variant)
            if kernel is None or getattr(kernel, "closed", False):
                self._misses += 1
                return None
            self._hits += 1
            return kernel

    def put(self, variant: Variant, kernel: Kernel) -> None:
        with self._lock:
            self._kernels[variant] = kernel

    def clear(self) -> None:
        with self._lock:
            # Dropped on return: unloading may wait for the device, and must not do so under the lock.
            _dropped, self._kernels = self._kernels, {}

    def stats(self) -> CacheStats:
        """`memory_bytes` is the size of the code that the kernels were loaded from."""
        with self._lock:
            kernels = [kernel for kernel in self._kernels.values() if not getattr(kernel, "closed", False)]
            size = sum(getattr(kernel, "nbytes", 0) for kernel in kernels)
            return CacheStats(len(kernels), size, self._hits, self._misses)

    def _obtain(self, variant: Variant, make: Callable[[], Kernel]) -> Kernel:
        """The cached kernel, or a new one. Threads that ask together wait for one `make`."""
        with self._lock:
            making = self._making.setdefault(variant, RLock())
        with making:
            try:
                kernel = self.get(variant)
                if kernel is None:
                    kernel = make()
                    kernel._on_close = lambda: self._forget(variant)
                    self.put(variant, kernel)
                return kernel
            finally:
                with self._lock:
                    self._making.pop(variant, None)

    def _forget(self, variant: Variant) -> None:
        with self._lock:
            if variant in self._kernels and self._kernels[variant].closed:
                del self._kernels[variant]
