"""Backends load and launch. A new one is a module that satisfies `Backend`, and a word in NAMES."""

from __future__ import annotations

import os
from _thread import RLock

from ..launch.memory_cache import KernelCache
from ..launch.values import is_host_array, resident
from ..model import dtypes
from ..model.errors import ArgumentError, BackendUnavailable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Hashable, Iterable
    from typing import Any, Protocol

    from ..launch.kernel import Identity, Kernel
    from ..model.signature import Compiled, Signature
    from . import cuda, host, metal, webgpu

    class Backend(Protocol):
        def native_device(self, wanted: Any) -> Hashable:
            """The backend's own value for a device, or for the default one. Raises BackendUnavailable."""

        def create(self, native: Any) -> Device: ...

        def device_of(self, value: Any) -> Hashable | None:
            """The native device that an argument lives on, if it is this backend's. Imports nothing."""

    _BACKENDS: tuple[Backend, ...] = (cuda, host, metal, webgpu)

NAMES = ("cuda", "webgpu", "metal", "host")
AUTOMATIC = ("cuda", "webgpu", "host")  # Metal has not run on Apple hardware, so it must be asked for.
_PLAIN = frozenset((bool, int, float, complex, tuple, list, dict, bytes, type(None)))


class Device:
    backend: str

    def __init__(self, native: Any, name: str) -> None:
        self.native = native
        self.name = name
        self.cache = KernelCache()

    def describe(self) -> str:
        return self.name

    def rank(self, targets: Iterable[str]) -> list[str]:
        """The targets that it can load, best first."""
        return list(targets)

    def target(self, configured: Iterable[str]) -> str:
        """The target of a run-time compile."""
        return ""

    def dtype_of(self, value: Any) -> str | None:
        return dtypes.name_of(value.dtype) if hasattr(value, "dtype") else None

    def load(self, compiled: Compiled, signature: Signature, identity: Identity) -> Kernel:
        raise NotImplementedError

    def allocate(self, nbytes: int) -> tuple[Any, object]:
        """Native memory, and an object that frees it when dropped."""
        raise NotImplementedError

    def write(self, memory: Any, array: Any) -> None:
        raise NotImplementedError

    def read(self, memory: Any, array: Any) -> None:
        raise NotImplementedError


_lock = RLock()
_modules: dict[str, Backend] = {}
_devices: dict[tuple[str, Hashable], Device] = {}
_unavailable: dict[str, str] = {}


def _forget_devices() -> None:
    global _lock
    _lock = RLock()
    _inherited.extend(_devices.values())  # The parent's handles must be neither used nor freed here.
    _devices.clear()


_inherited: list[Device] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_devices)


def check_name(name: str) -> None:
    if name not in NAMES:
        raise ArgumentError(f"unknown backend {name!r}; the backends are {', '.join(NAMES)}")


def _module(name: str) -> Backend:
    if name not in _modules:
        check_name(name)
        _modules[name] = __import__(name, globals(), None, ["create"], 1)
    return _modules[name]


def open_device(backend: str, wanted: Any = None) -> Device:
    module = _module(backend)
    with _lock:
        if wanted is None and backend in _unavailable:
            raise BackendUnavailable(_unavailable[backend])
        try:
            native = module.native_device(wanted)
        except BackendUnavailable as error:
            if wanted is None:  # Looking for a driver is slow, and the answer holds for the process.
                _unavailable[backend] = str(error)
            raise
        if (backend, native) not in _devices:
            _devices[backend, native] = module.create(native)
        return _devices[backend, native]


def owner(value: Any) -> Device | None:
    """The device that an argument lives on."""
    if type(value) in _PLAIN or is_host_array(value):
        return None
    if array := resident(value):
        return open_device(array.backend, array.device)
    for name in NAMES:
        if (native := _module(name).device_of(value)) is not None:
            return open_device(name, native)
    return None


def first_available(backend: str | None, wanted: Any = None) -> Device:
    from ..launch.scope import preferred_backend

    if wanted is not None and backend is None:
        backend = "cuda" if isinstance(wanted, int) else "webgpu"
    if backend := backend or preferred_backend():
        return open_device(backend, wanted)
    for name in AUTOMATIC[:-1]:
        try:
            return open_device(name)
        except BackendUnavailable:
            continue
    return open_device(AUTOMATIC[-1])


def kernel_cache(backend: str | None = None, device: Any = None) -> KernelCache:
    """The memory cache that the runtime uses for a device."""
    return first_available(backend, device).cache
