"""Resolve, compile, cache and launch GPU kernels.

This package is copied into downstream wheels, so it imports itself relatively and requires nothing.
Its public names load on first use: importing it costs next to nothing and starts nothing.
"""

from __future__ import annotations

from .model import VERSION

__version__ = VERSION

_HOMES = {
    "ArgumentError": "model.errors",
    "Array": "launch.device_array",
    "BackendUnavailable": "model.errors",
    "Binary": "package.registry",
    "Capture": "backends.captures",
    "Case": "tools.case",
    "CompileError": "model.errors",
    "DeviceArray": "launch.device_array",
    "EmbeddedKernel": "package.registry",
    "EntryPoint": "package.entry_point",
    "Kernel": "launch.kernel",
    "KernelCache": "launch.kernel",
    "KernelNotFound": "model.errors",
    "KernelSource": "package.loader",
    "Language": "model.parameter",
    "LaunchError": "model.errors",
    "LuxError": "model.errors",
    "Op": "ops.op",
    "Parameter": "model.parameter",
    "ParityError": "model.errors",
    "Registry": "package.registry",
    "Variant": "model.variants",
    "capture": "backends.captures",
    "ceil_div": "ops.numbers",
    "compile": "package.loader",
    "contiguous": "backends.arrays",
    "default_device": "backends.devices",
    "empty": "backends.arrays",
    "empty_cache": "backends.arrays",
    "empty_like": "backends.arrays",
    "function": "ops.decorator",
    "kernel_cache": "backends.devices",
    "load_binary": "package.loader",
    "multiprocessors": "ops.numbers",
    "next_power_of_2": "ops.numbers",
    "op": "ops.op",
    "options": "package.options",
    "pointer": "interop.view",
    "sampler": "backends.samplers",
    "synchronize": "backends.devices",
    "tensor_map": "interop.tensor_map",
    "texture": "launch.images",
    "to_device": "backends.arrays",
    "verify": "tools.parity",
    "zeros": "backends.arrays",
    "zeros_like": "backends.arrays",
}

TYPE_CHECKING = False
if TYPE_CHECKING:
    # Freezers such as PyInstaller find the lazy modules through these imports too.
    from .backends.arrays import contiguous as contiguous
    from .backends.arrays import empty as empty
    from .backends.arrays import empty_cache as empty_cache
    from .backends.arrays import empty_like as empty_like
    from .backends.arrays import to_device as to_device
    from .backends.arrays import zeros as zeros
    from .backends.arrays import zeros_like as zeros_like
    from .backends.captures import Capture as Capture
    from .backends.captures import capture as capture
    from .backends.devices import default_device as default_device
    from .backends.devices import kernel_cache as kernel_cache
    from .backends.devices import synchronize as synchronize
    from .backends.samplers import sampler as sampler
    from .interop.tensor_map import tensor_map as tensor_map
    from .interop.view import pointer as pointer
    from .launch.device_array import Array as Array
    from .launch.device_array import DeviceArray as DeviceArray
    from .launch.images import texture as texture
    from .launch.kernel import Kernel as Kernel
    from .launch.kernel import KernelCache as KernelCache
    from .model.errors import ArgumentError as ArgumentError
    from .model.errors import BackendUnavailable as BackendUnavailable
    from .model.errors import CompileError as CompileError
    from .model.errors import KernelNotFound as KernelNotFound
    from .model.errors import LaunchError as LaunchError
    from .model.errors import LuxError as LuxError
    from .model.errors import ParityError as ParityError
    from .model.parameter import Language as Language
    from .model.parameter import Parameter as Parameter
    from .model.variants import Variant as Variant
    from .ops.decorator import function as function
    from .ops.numbers import ceil_div as ceil_div
    from .ops.numbers import multiprocessors as multiprocessors
    from .ops.numbers import next_power_of_2 as next_power_of_2
    from .ops.op import Op as Op
    from .ops.op import op as op
    from .package.entry_point import EntryPoint as EntryPoint
    from .package.loader import KernelSource as KernelSource
    from .package.loader import compile as compile
    from .package.loader import load_binary as load_binary
    from .package.options import options as options
    from .package.registry import Binary as Binary
    from .package.registry import EmbeddedKernel as EmbeddedKernel
    from .package.registry import Registry as Registry
    from .tools.case import Case as Case
    from .tools.parity import verify as verify
else:
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        home = __import__(_HOMES[name], globals(), None, [name], 1)
        globals()[name] = getattr(home, name)
        return globals()[name]

    def __dir__() -> list[str]:
        return [*_HOMES, "__version__"]
