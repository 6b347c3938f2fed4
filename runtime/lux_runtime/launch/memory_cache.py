"""Loaded kernels by variant. The runtime keeps one cache for each device."""

from __future__ import annotations

from _thread import RLock, allocate_lock

from ..model.record import Record
from .kernel import Kernel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from ..model.variants import Variant
    from .program import Program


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
        self._hits = 0
        self._misses = 0

    def get(self, variant: Variant) -> Kernel | None:
        with self._lock:
            kernel = self._kernels.get(variant)
            if kernel is None or _is_closed(kernel):
                self._misses += 1
                return None
            self._hits += 1
            return kernel

    def put(self, variant: Variant, kernel: Kernel) -> None:
        with self._lock:
            self._kernels[variant] = kernel

    def clear(self) -> None:
        with self._lock:
            # They are dropped on return. Unloading may wait for the device, and must not do so under the lock.
            _dropped, self._kernels = self._kernels, {}

    def stats(self) -> CacheStats:
        """`memory_bytes` is the size of the code that the kernels were loaded from."""
        with self._lock:
            kernels = [kernel for kernel in self._kernels.values() if not _is_closed(kernel)]
            memory_bytes = sum(getattr(kernel, "nbytes", 0) for kernel in kernels)
            return CacheStats(count=len(kernels), memory_bytes=memory_bytes, hits=self._hits, misses=self._misses)


def _is_closed(kernel: object) -> bool:
    """A program may put anything in a cache of its own."""
    return getattr(kernel, "closed", False)


class DeviceCache(KernelCache):
    """The cache of a device, which the runtime loads kernels through."""

    def __init__(self) -> None:
        super().__init__()
        self._loading: dict[Variant, RLock] = {}

    def get_or_load(self, variant: Variant, load: Callable[[], Program]) -> Kernel:
        """Threads that ask together wait for one `load`."""
        with self._lock:
            loading = self._loading.setdefault(variant, RLock())
        with loading:
            try:
                kernel = self.get(variant)
                if kernel is None:
                    kernel = Kernel(load(), on_close=lambda: self._drop_if_closed(variant))
                    self.put(variant, kernel)
                return kernel
            finally:
                with self._lock:
                    self._loading.pop(variant, None)

    def _drop_if_closed(self, variant: Variant) -> None:
        with self._lock:
            if _is_closed(self._kernels.get(variant)):
                del self._kernels[variant]
