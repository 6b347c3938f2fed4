"""`lux.Kernel`, which is one variant of an entry point on one device, and the memory cache that holds kernels."""

from __future__ import annotations

from _thread import RLock, allocate_lock
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self
from weakref import WeakValueDictionary

from ..model.errors import ArgumentError
from ..model.record import Record
from ..model.signature import Field
from ..model.variants import Variant
from .launcher import Launcher
from .plan import Geometry, LaunchOptions
from .program import Program

if TYPE_CHECKING:
    from ..model.parameter import Parameter
    from . import Sizes
    from .device_array import DeviceArray

_MAX_RECENT = 64


class Kernel(Launcher):
    """One variant of an entry point, ready on one device. It is called and bound as an entry point is.

    `EntryPoint.load`, `lux.compile` and `lux.load_binary` return one. As a context manager, it closes itself.
    It keeps the profile and the checks that it was loaded with, whatever `lux.options` says later.

    Attributes:
        entry_point: Its name.
        backend: "cuda", "webgpu", "metal", "host" or "cpu".
        origin: Where its code came from: "embedded", "disk-cache", "ptx", "compiled" or "reference".
        nbytes: The size of that code.

    Example:
        kernel = axpy.load("cuda")
        kernel(2.0, x, y, out, n, threads=n)
    """

    def __init__(self, program: Program, on_close: Callable[[], None]) -> None:
        super().__init__()
        self.entry_point = program.info.entry_point
        self.backend = program.device.backend
        self.origin = program.info.origin
        self.nbytes = program.info.nbytes
        self._program = program
        self._on_close = on_close

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        """The parameters, in the order of a call."""
        from ..model.parameter import summarize

        return tuple(map(summarize, self._fields()))

    @property
    def closed(self) -> bool:
        """Whether `close` has unloaded it."""
        return self._program.code is None

    @property
    def registers(self) -> int | None:
        """The registers that a thread uses, or None off CUDA."""
        return self._program.registers()

    @property
    def shared_bytes(self) -> int:
        """The shared memory that the source declares, without that of `shared=`."""
        return self._program.shared_bytes()

    @property
    def constants(self) -> Mapping[str, Any]:
        """The table's `constants`, as the compiler worked them out for this variant."""
        return MappingProxyType(dict(self._program.signature.constants))

    def occupancy(self, block: Sizes, shared: int = 0) -> int:
        """Count the blocks that one multiprocessor can hold at once.

        Args:
            block: The threads of a block, as for a launch.
            shared: Bytes of dynamic shared memory, as for a launch.

        Returns:
            The count, which is 0 for a block that could not be launched.

        Raises:
            BackendUnavailable: The kernel is not on CUDA.

        Example:
            block = max((128, 256, 512), key=lambda size: size * kernel.occupancy(size))
        """
        label = self._program.plan.label
        options = LaunchOptions(label, {"grid": 1, "block": block, "shared": shared})
        return self._program.occupancy(Geometry(self._program.plan, options))

    def variable(self, name: str) -> DeviceArray:
        """Find a `__constant__`, `__device__` or `__managed__` variable of the kernel's file.

        A file's entry points and variants share it on a device, unless its type or its initial value differs among
        them. Clearing a cache does not reset it.

        A launch raises `LaunchError` if it reads a variable that still waits for your value. One that kernels only read
        waits if it has no initializer, or if host code in the file names it in `cudaMemcpyToSymbol`. One that kernels
        also write waits only if both are so.

        Args:
            name: Its name. That needs its namespace only where two variables would match.

        Returns:
            A flat array over the variable.

        Raises:
            KernelNotFound: There is no such variable, or the kernel is not on CUDA.

        Example:
            kernel.variable("taps").write([0.25, 0.5, 0.25])
        """
        return self._program.variable(name)

    def close(self) -> None:
        """Unload the kernel, and take it out of the cache. Bound launches, captures and CUDA graphs keep working.

        Example:
            kernel.close()
            assert kernel.closed
        """
        self._program.close()
        self._forget_fast_paths()
        self._on_close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a loaded Kernel belongs to its process; pickle the entry point or the KernelSource")

    def __repr__(self) -> str:
        parameters = ", ".join(map(str, self._fields()))
        state = "closed" if self.closed else self.origin
        return f"<Kernel {self.entry_point}({parameters}) on {self._program.device.name}, {state}>"

    def _fields(self) -> tuple[Field, ...]:
        return tuple([slot.parameter for slot in self._program.plan.slots])

    def _written_names(self) -> set[str]:
        return {slot.parameter.name for slot in self._program.plan.slots if slot.is_written}

    def _label(self) -> str:
        return self._program.info.label

    def _program_for(self, args: tuple[Any, ...], keywords: Mapping[str, Any]) -> Program:
        backend = keywords.get("backend")
        if backend not in (None, self.backend):
            label = self._program.plan.label
            raise ArgumentError(f"{label}: it is loaded there, and cannot run with backend={backend!r}")
        return self._program


def program_of(kernel: Kernel) -> Program:
    """Return a kernel's program, for the rest of the runtime. As an attribute, it would be a public name for good."""
    return kernel._program  # noqa: SLF001  (this module's own class)


class CacheStats(Record):
    count: int
    memory_bytes: int
    hits: int
    misses: int


class KernelCache:
    """A thread-safe map from variants to loaded kernels. Clearing it leaves every kernel in use working.

    The runtime keeps one for each device, which `lux.kernel_cache` returns. There, threads that ask for one kernel
    cause one compile. Of the kernels from `lux.compile`, it keeps the 64 most recent, those that you hold, and those
    with device variables.

    Example:
        cache, key = lux.KernelCache(), lux.Variant("add", dtype="float32")
        cache.put(key, kernel)
        assert cache.get(key) is kernel and cache.stats().hits == 1
        cache.clear()
    """

    def __init__(self) -> None:
        self._lock = allocate_lock()
        self._kernels: dict[Variant, Kernel] = {}
        self._hits = 0
        self._misses = 0

    def get(self, variant: Variant) -> Kernel | None:
        """Look a variant up, and count a hit or a miss.

        Args:
            variant: The key.

        Returns:
            Its kernel, or None if there is none or that is closed.
        """
        with self._lock:
            kernel = self._kernels.get(variant)
            if kernel is None or _is_closed(kernel):
                self._misses += 1
                return None
            self._hits += 1
            return kernel

    def put(self, variant: Variant, kernel: Kernel) -> None:
        """Keep a kernel.

        Args:
            variant: The key. Any earlier kernel of it is dropped.
            kernel: What `get` will return.
        """
        with self._lock:
            self._kernels[variant] = kernel

    def clear(self) -> None:
        """Drop every kernel. One that nothing else holds is unloaded."""
        with self._lock:
            # They are dropped on return. Unloading may wait for the device, and must not do so under the lock.
            _dropped, self._kernels = self._kernels, {}

    def stats(self) -> CacheStats:
        """Sum up the cache.

        Returns:
            A record of `count`, `hits`, `misses`, and `memory_bytes`, which is the size of the kernels' code.
        """
        with self._lock:
            kernels = [kernel for kernel in self._kernels.values() if not _is_closed(kernel)]
            memory_bytes = sum(getattr(kernel, "nbytes", 0) for kernel in kernels)
            return CacheStats(count=len(kernels), memory_bytes=memory_bytes, hits=self._hits, misses=self._misses)


def _is_closed(kernel: object) -> bool:
    """Tell whether a kernel is closed. A program may put anything in a cache of its own."""
    return getattr(kernel, "closed", False)


class DeviceCache(KernelCache):
    """The cache of a device, which the runtime loads kernels through."""

    def __init__(self) -> None:
        super().__init__()
        self._loading: dict[Variant, RLock] = {}
        self._recent: dict[Variant, None] = {}  # The kernels that are kept only while they are recent, oldest first.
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
        """Return a variant's kernel, and load it on a miss. Threads that ask together wait for one `load`."""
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
