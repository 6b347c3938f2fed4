"""A kernel's function in a loaded module: what keeps that loaded, and the buffer and the call that launch it."""

from __future__ import annotations

import ctypes
import re
import struct
from collections.abc import Callable, Iterable
from math import prod
from typing import Any

from ...interop.view import ADDRESS_BYTES
from ...launch.plan import Geometry, LaunchPlan
from ...model.compilation import Compiled
from ...model.description import KernelInfo
from ...model.errors import BackendUnavailable, CompileError, LaunchError, LuxError
from ...model.signature import Signature, triple
from ..device import ModuleFunction, Modules
from . import driver
from .driver import Context, Owned, call
from .streams import explicit, is_capturing_in

# The memory, and the four arguments of cuLaunchKernelEx. A tuple is the fastest thing to unpack.
LaunchBuffer = tuple[bytearray, tuple[Any, ...]]

_DEFAULT_SHARED_BYTES = 48 << 10  # A function that needs more must opt in.
_MAX_PORTABLE_CLUSTER = 8  # A larger cluster needs that too.
_FIRST_WITH_PDL = 90
WRONG_CONTEXT_STATUSES = (201, 400)  # CUDA_ERROR_INVALID_CONTEXT and CUDA_ERROR_INVALID_HANDLE
_MAX_LOG_BYTES = 4096
_WHY_NO_PTX = {
    "CUDA_ERROR_JIT_COMPILATION_DISABLED": "CUDA_DISABLE_PTX_JIT or CUDA_DISABLE_JIT forbids that: unset it",
    "CUDA_ERROR_JIT_COMPILER_NOT_FOUND": "its library libnvidia-ptxjitcompiler is missing: reinstall the driver",
}

# A CUlaunchConfig is seven sizes (the grid, the block and the shared memory), the stream, and the attributes.
SIZE_BYTES = 4
_STREAM_AT = 32
_CONFIG_HEAD_BYTES = 40
_CONFIG_TAIL = "QI4x"
_CONFIG_BYTES = 56
_ATTRIBUTE_BYTES = 72
_ATTRIBUTE_COOPERATIVE = 2
_ATTRIBUTE_CLUSTER_DIMENSION = 4
_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION = 6


class CudaModules(Modules):
    def __init__(self, context: Context) -> None:
        super().__init__()
        self.context = context
        self.max_shared_bytes = context.device_attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")

    def _new_module(self, compiled: Compiled, path: str) -> Owned:
        """Load a binary. The context must be current."""
        status, handle = driver.api().cuModuleLoadData(compiled.data)  # PTX ends at the NUL that follows all `bytes`.
        if status:
            raise _load_error(status, compiled, path)
        return Owned(self.context, handle, "cuModuleUnload")

    def locate(self, module: Owned, symbol: str) -> tuple[int, int]:
        with self.context.primary:
            status, address, nbytes = driver.api().cuModuleGetGlobal(module.handle, symbol.encode())
        if status:
            raise LookupError
        return int(address), int(nbytes)

    def copy(self, target: int, source: int, nbytes: int, stream: int) -> None:
        with self.context:
            call("cuMemcpyDtoDAsync", target, source, nbytes, explicit(stream))


def _load_error(status: Any, compiled: Compiled, path: str) -> LuxError:
    """Make the error for a binary that does not load. It is BackendUnavailable where another binary might."""
    binary = f"{path} for {', '.join(compiled.targets)}"
    if status.name == "CUDA_ERROR_UNSUPPORTED_PTX_VERSION":
        declared = re.search(rb"^\s*\.version\s+([\d.]+)", compiled.data, re.MULTILINE)
        version = declared[1].decode() if declared else "unknown"
        return BackendUnavailable(
            f"{binary} is PTX of version {version}, too new for this driver, which is for CUDA {driver.version()}"
        )
    if status.name in _WHY_NO_PTX:
        return BackendUnavailable(f"{binary} is PTX, which the driver must compile, but {_WHY_NO_PTX[status.name]}")
    if status.name in ("CUDA_ERROR_NO_BINARY_FOR_GPU", "CUDA_ERROR_INVALID_IMAGE"):
        return BackendUnavailable(f"the driver, for CUDA {driver.version()}, refuses {binary}: {status.name}")
    if status.name == "CUDA_ERROR_INVALID_PTX":
        return CompileError.at(path, None, f"{status.name}: {_assembler_log(compiled.data)}")
    return LaunchError(f"loading {binary} failed: {driver.explain(status)}")


def _assembler_log(ptx: bytes) -> str:
    api = driver.api()
    log = bytearray(_MAX_LOG_BYTES)
    options = [api.CUjit_option.CU_JIT_ERROR_LOG_BUFFER, api.CUjit_option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
    api.cuModuleLoadDataEx(ptx, len(options), options, [log, len(log)])
    return log.partition(b"\0")[0].decode(errors="replace")


class Function(ModuleFunction):
    """A kernel as the driver has it."""

    def __init__(
        self, modules: CudaModules, compiled: Compiled, signature: Signature, info: KernelInfo, label: str
    ) -> None:
        """Load the function. The context must be current."""
        self.context = modules.context
        super().__init__(modules, compiled, signature, info, label)
        self.is_pinned = False
        self.address = int(self._handle)
        self.pointer = _as_pointer(self.address)
        self.max_threads = self.attribute("MAX_THREADS_PER_BLOCK")
        self.static_shared_bytes = self.attribute("SHARED_SIZE_BYTES")
        self.max_dynamic_shared_bytes = modules.max_shared_bytes - self.static_shared_bytes
        # What a launch may ask for now, without opting in first.
        self.allowed_shared_bytes = _DEFAULT_SHARED_BYTES - self.static_shared_bytes
        # A bare binary does not show whether it waits. If its code is for an older target, it cannot.
        self.may_start_early = signature.may_wait_for_grid and self.attribute("PTX_VERSION") >= _FIRST_WITH_PDL

    def _find(self, symbol: str) -> None:
        status, self._handle = driver.api().cuModuleGetFunction(self.module.handle, symbol.encode())
        if status:
            raise LaunchError(f"{self._label}: loading {symbol} failed: {driver.explain(status)}")

    def attribute(self, name: str) -> int:
        """Ask the driver for an attribute. The context must be current."""
        return int(call("cuFuncGetAttribute", _attribute_key(name), self._handle))

    def _set_attribute(self, name: str, value: int) -> None:
        with self.context.primary:
            call("cuFuncSetAttribute", self._handle, _attribute_key(name), value)

    def opt_in(self, geometry: Geometry) -> None:
        """Allow the shared memory and the cluster size of a launch."""
        if geometry.shared > self.allowed_shared_bytes:
            self._set_attribute("MAX_DYNAMIC_SHARED_SIZE_BYTES", self.max_dynamic_shared_bytes)
            self.allowed_shared_bytes = self.max_dynamic_shared_bytes
        if prod(geometry.cluster) > _MAX_PORTABLE_CLUSTER:
            self._set_attribute("NON_PORTABLE_CLUSTER_SIZE_ALLOWED", 1)

    def occupancy(self, geometry: Geometry) -> int:
        """Count the blocks that fit on a multiprocessor. One that could not be launched fits no times."""
        threads, shared = geometry.threads_per_block, geometry.shared
        if threads > self.max_threads or shared > self.max_dynamic_shared_bytes:
            return 0
        self.opt_in(geometry)
        with self.context.primary:
            return int(call("cuOccupancyMaxActiveBlocksPerMultiprocessor", self._handle, threads, shared))

    def driver_launch(self) -> Callable[..., int]:
        """Return the function to call with a buffer's arguments. That returns a status, for `recover`.

        If our context is current now, it most likely will be later too, so launches do not ask again.
        """
        return driver.launch_function() if self.context.is_current() else self._launch_in_context

    def _launch_in_context(self, *arguments: Any) -> int:
        with self.context:
            return int(driver.launch_function()(*arguments))

    def recover(self, status: int, buffer: LaunchBuffer) -> None:
        """Repeat a launch that the driver has refused in the wrong context. Raise for any other failure."""
        if status in WRONG_CONTEXT_STATUSES:
            status = self._launch_in_context(*buffer[1])
        self.check(status)

    def check(self, status: int) -> None:
        if status:
            raise LaunchError(f"{self._label}: the launch failed: {driver.explain(status)}")

    def launch(self, buffer: LaunchBuffer) -> None:
        if status := self.driver_launch()(*buffer[1]):
            self.recover(status, buffer)

    def is_plain_on(self, stream: int, has_device_arrays: bool) -> bool:
        """Tell whether a launch on this stream leaves nothing that a graph would have to keep alive.

        To ask the driver takes time. So the module of a package, which has only so many, is pinned instead.
        """
        if self._is_of_a_package and self.module and not (has_device_arrays or self.variables):
            self._modules.pinned.add(self.module)
            self.is_pinned = True
            return True
        return not is_capturing_in(self.context, stream)


def _attribute_key(name: str) -> Any:
    return getattr(driver.api().CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")


class BufferLayout:
    """The memory that cuLaunchKernelEx reads, for launches of one function with one set of attributes.

    It holds the parameter block, a CUlaunchConfig, the launch attributes, and a pointer to each parameter.
    Its *head* is what changes between launches: the parameters, the sizes and the stream. So one `pack_into` writes it.
    """

    def __init__(self, function: Function, plan: LaunchPlan, geometry: Geometry) -> None:
        self._function_pointer = function.pointer
        self._sizes = *geometry.grid, *geometry.block, geometry.shared
        self.config_at = plan.parameter_bytes
        self.stream_at = self.config_at + _STREAM_AT
        self.head_bytes = self.config_at + _CONFIG_HEAD_BYTES
        self.parameter_offsets = sorted([slot.offset for slot in plan.slots])  # As the kernel was compiled.
        self.attributes = b""
        if geometry.cooperative:
            self.attributes += struct.pack("<I4xi60x", _ATTRIBUTE_COOPERATIVE, 1)
        if geometry.cluster:
            self.attributes += struct.pack("<I4x3I52x", _ATTRIBUTE_CLUSTER_DIMENSION, *triple(geometry.cluster))
        if geometry.pdl and function.may_start_early:
            self.attributes += struct.pack("<I4xi60x", _ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 1)

    def head(self, values: Iterable[tuple[int, bytes]]) -> bytes:
        """Lay out these values, each of which comes with its offset, and the geometry's sizes. The stream is 0."""
        head = bytearray(self.head_bytes)
        for offset, value in values:
            head[offset : offset + len(value)] = value
        struct.pack_into(f"<{len(self._sizes)}I", head, self.config_at, *self._sizes)
        return bytes(head)

    def new_buffer(self, head: bytes = b"", stream: int = 0) -> LaunchBuffer:
        attributes, offsets = self.attributes, self.parameter_offsets
        attributes_at = self.config_at + _CONFIG_BYTES
        pointers_at = attributes_at + len(attributes)
        memory = bytearray(pointers_at + ADDRESS_BYTES * len(offsets))  # A ctypes array would need a new class.
        memory[: len(head)] = head
        base = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        struct.pack_into(
            f"<Q{_CONFIG_TAIL}{len(attributes)}s{len(offsets)}Q",
            memory,
            self.stream_at,
            stream,
            base + attributes_at,
            len(attributes) // _ATTRIBUTE_BYTES,
            attributes,
            *[base + offset for offset in offsets],
        )
        arguments = _as_pointer(base + self.config_at), self._function_pointer, _as_pointer(base + pointers_at), None
        return memory, arguments


def _as_pointer(address: int) -> Any:
    """Return an address in the form that ctypes passes on with no conversion."""
    return ctypes.c_void_p.from_param(address)
