"""Resolve, compile, cache and launch GPU kernels.

This package is copied into downstream wheels, so it imports itself relatively and requires nothing.
Its public names load on first use: importing it costs next to nothing and starts nothing.
"""

from __future__ import annotations

__version__ = "0.1.0"

_HOMES = {
    "ArgumentError": "errors",
    "Array": "arrays",
    "BackendUnavailable": "errors",
    "Binary": "registry",
    "Case": "parity",
    "CompileError": "errors",
    "DeviceArray": "arrays",
    "EmbeddedKernel": "registry",
    "EntryPoint": "entry_point",
    "Kernel": "kernel",
    "KernelCache": "memory_cache",
    "KernelNotFound": "errors",
    "KernelSource": "loader",
    "Language": "loader",
    "LaunchError": "errors",
    "LuxError": "errors",
    "Parameter": "model",
    "ParityError": "errors",
    "Registry": "registry",
    "Variant": "model",
    "compile": "loader",
    "kernel_cache": "backends",
    "load_binary": "loader",
    "options": "scope",
    "to_device": "arrays",
    "verify": "parity",
}

TYPE_CHECKING = False
if TYPE_CHECKING:
    # Freezers such as PyInstaller find the lazy modules through these imports too.
    from .arrays import Array as Array
    from .arrays import DeviceArray as DeviceArray
    from .arrays import to_device as to_device
    from .backends import kernel_cache as kernel_cache
    from .entry_point import EntryPoint as EntryPoint
    from .errors import ArgumentError as ArgumentError
    from .errors import BackendUnavailable as BackendUnavailable
    from .errors import CompileError as CompileError
    from .errors import KernelNotFound as KernelNotFound
    from .errors import LaunchError as LaunchError
    from .errors import LuxError as LuxError
    from .errors import ParityError as ParityError
    from .kernel import Kernel as Kernel
    from .loader import KernelSource as KernelSource
    from .loader import Language as Language
    from .loader import compile as compile
    from .loader import load_binary as load_binary
    from .memory_cache import KernelCache as KernelCache
    from .model import Parameter as Parameter
    from .model import Variant as Variant
    from .parity import Case as Case
    from .parity import verify as verify
    from .registry import Binary as Binary
    from .registry import EmbeddedKernel as EmbeddedKernel
    from .registry import Registry as Registry
    from .scope import options as options
else:
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(__import__(_HOMES[name], globals(), None, [name], 1), name)
        return value

    def __dir__() -> list[str]:
        return [*_HOMES, "__version__"]
