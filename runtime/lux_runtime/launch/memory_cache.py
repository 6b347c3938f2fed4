"""Loaded kernels by variant. The runtime keeps one cache for each device."""

from __future__ import annotations

from _thread import RLock, allocate_lock
from weakref import WeakValueDictionary

from ..model.record import Record
from .kernel import Kernel, program_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from ..model.variants import Variant
    from .program import Program

_MAX_RECENT = 64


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
        self._recent: dict[Variant, None] = {}  # Those that are kept only while they are recent, oldest first.
        self._older: WeakValueDictionary[Variant, Kernel] = WeakValueDictionary()

    def get(self, variant: Variant) -> Kernel | None:
        with self._lock:
            if older := self._older.pop(variant, None):
                self._kernels.setdefault(variant, older)
        return super().get(variant)

    def clear(self) -> None:
        self._older.clear()
        super().clear()

    def keep_while_recent(self, variant: Variant) -> None:
        """Count a use of a kernel. Once enough others follow, it stays only while the program holds it."""
        with self._lock:
            self._recent.pop(variant, None)
            self._recent[variant] = None
            if len(self._recent) <= _MAX_RECENT:
                return
            oldest = next(iter(self._recent))
            del self._recent[oldest]
            kernel = self._kernels.get(oldest)  # It is unloaded on return, and so not under the lock.
            if kernel is not None and not program_of(kernel).has_variables:
                self._older[oldest] = self._kernels.pop(oldest)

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
