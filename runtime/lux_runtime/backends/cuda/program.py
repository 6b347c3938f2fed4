"""A CUDA launch with every check spelled out. `shortcut` generates the same launch for a call that repeats."""

from __future__ import annotations

from functools import partial

from ...interop import cuda_arrays as foreign
from ...interop.cuda_arrays import Memory
from ...launch import scope
from ...launch import values as arguments
from ...launch.kernel import Kernel, nothing
from ...launch.values import Mismatch, describe
from ...model import dtypes
from ...model.errors import ArgumentError, KernelNotFound, LaunchError
from . import driver
from . import launch_buffer as launch_block
from .driver import call

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from ...launch.device_array import DeviceArray
    from ...launch.kernel import Call, Identity, Step
    from ...launch.options import Launch, Triple
    from ...model.signature import Parameter, Signature
    from . import CudaDevice, Owned
    from .launch_buffer import Block

_DEFAULT_SHARED_BYTES = 48 << 10
_PORTABLE_CLUSTER = 8
_MOST_BLOCKS = (2**31 - 1, 65535, 65535)
_INVALID_CONTEXT, _INVALID_HANDLE = 201, 400


class Hosted:
    """A host array or image, to be copied over for the launch."""

    def __init__(self, parameter: Parameter, levels: list[Any], writable: bool) -> None:
        self.parameter, self.levels, self.writable = parameter, levels, writable


class CudaKernel(Kernel):
    _device: CudaDevice

    def __init__(
        self, device: CudaDevice, identity: Identity, signature: Signature, module: Owned, nbytes: int
    ) -> None:
        super().__init__(device, identity, signature, module, nbytes)
        status, self._handle = driver.api().cuModuleGetFunction(module.handle, signature.symbol.encode())
        if status:
            raise LaunchError(f"{self._label}: loading {signature.symbol} failed: {driver.explain(status)}")
        self._function = launch_block.pointer(int(self._handle))
        self._most_threads = self._attribute("MAX_THREADS_PER_BLOCK")
        self._most_shared = 0  # The dynamic shared memory that is known to be allowed.

    def _attribute(self, name: str, value: int | None = None) -> Any:
        _keep = self._open_code()
        key = getattr(driver.api().CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
        with self._device:
            if value is None:
                return call("cuFuncGetAttribute", key, self._handle)
            return call("cuFuncSetAttribute", self._handle, key, value)

    @property
    def registers(self) -> int:
        return int(self._attribute("NUM_REGS"))

    @property
    def shared_bytes(self) -> int:
        return int(self._attribute("SHARED_SIZE_BYTES"))

    def variable(self, name: str) -> DeviceArray:
        from ...launch.device_array import DeviceArray

        module, known = self._open_code(), self._signature.variables
        found = next((it for it in known if it.name == name or it.name.endswith(f"::{name}")), None)
        with self._device:
            status, pointer, nbytes = driver.api().cuModuleGetGlobal(
                module.handle, (found.symbol if found else name).encode()
            )
        if status:
            listed = f"; it has {', '.join(it.name for it in known)}" if known else ""
            raise KernelNotFound(f"{self._label} has no device variable {name!r}{listed}")
        dtype = dtypes.to_numpy((found and found.parameters[0].dtype) or "uint8")
        return DeviceArray(self._device, int(pointer), dtype, (nbytes // dtype.itemsize,), module)

    def _shape(self, launch: Launch) -> tuple[Triple, Triple]:
        grid, block = launch.shape(self._identity.block, self._signature.block, self._most_threads)
        if block[0] * block[1] * block[2] > self._most_threads or block[2] > 64:
            raise ArgumentError(
                f"{self._label}: a block can have {self._most_threads} threads, 64 along z; got {block}"
            )
        if any(size > most for size, most in zip(grid, _MOST_BLOCKS, strict=True)):
            raise ArgumentError(f"{self._label}: a grid can have {_MOST_BLOCKS} blocks; got {grid}")
        if launch.shared > self._most_shared:
            self._allow_shared(launch.shared)
        if launch.cluster:
            x, y, z = cluster = (*launch.cluster, 1, 1)[:3]
            if any(size % group for size, group in zip(grid, cluster, strict=True)):
                raise ArgumentError(f"{self._label}: the grid {grid} must be whole clusters of {cluster}")
            if x * y * z > _PORTABLE_CLUSTER:
                self._attribute("NON_PORTABLE_CLUSTER_SIZE_ALLOWED", 1)
        return grid, block

    def _allow_shared(self, wanted: int) -> None:
        static = self.shared_bytes
        most = _DEFAULT_SHARED_BYTES - static
        if wanted > most:
            most = self._device.attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN") - static
            if wanted > most:
                raise ArgumentError(f"{self._label}: shared can be {most} bytes on {self._device.name}; got {wanted}")
            self._attribute("MAX_DYNAMIC_SHARED_SIZE_BYTES", most)
        self._most_shared = most

    def _convert(self, parameter: Parameter, value: Any) -> bytes | Memory | Hosted:
        kind = parameter.kind
        handle = foreign.handle_kind(value)
        if kind in ("texture", "surface") or (handle and parameter.size == 8 and kind in ("scalar", "opaque")):
            return self._texture(parameter, value, handle)
        if kind == "opaque" and parameter.size == 8 and (value is None or _is_array(value)):
            parameter = parameter.replace(kind="buffer", size=0)
        if parameter.kind != "buffer":
            return arguments.pack(parameter, foreign.descriptor_bytes(value) or value)
        if value is None:
            return bytes(8)
        if arguments.is_host_array(value):
            view = arguments.host_view(value)
            arguments.check_buffer(parameter, view)
            return Hosted(parameter, [value], parameter.writable or (kind == "opaque" and view.writable))
        memory = foreign.memory_of(value)
        if memory is None:
            raise Mismatch("a CUDA array or a NumPy array", describe(value))
        if memory.device not in (None, self._device.native):
            raise Mismatch(f"an array on cuda:{self._device.native}, like the launch", f"one on cuda:{memory.device}")
        arguments.check_buffer(parameter, memory.view)
        if memory.pointer % (parameter.align or 1):
            raise Mismatch(
                f"an address aligned to {parameter.align} bytes", f"{memory.pointer:#x}, as of an offset view"
            )
        return memory

    def _texture(self, parameter: Parameter, value: Any, handle: str | None) -> bytes | Hosted:
        if levels := arguments.texture_levels(parameter, value):
            return Hosted(parameter, levels, parameter.writable)
        if not handle or parameter.kind not in (handle, "scalar", "opaque"):
            if type(value) is int and 0 < value < 1 << 64:
                return value.to_bytes(8, "little")
            raise Mismatch(f"a {parameter.kind} object of cuda.core or CuPy, or a NumPy image", describe(value))
        number = int(value.handle if hasattr(value, "handle") else value.ptr)
        if not number or foreign.device_of(value) != self._device.native:
            raise Mismatch(f"an open {handle} on cuda:{self._device.native}", "a closed one, or one on another device")
        return number.to_bytes(8, "little")

    def _prepare(self, code: Owned, args: tuple[Any, ...], launch: Launch) -> Step:
        given = None if launch.stream is None else foreign.stream_handle(launch.stream, self._label)
        values = self._each(self._convert, args)
        grid, block = self._shape(launch)
        if launch.is_empty:
            return nothing
        extras = launch_block.attributes(launch.cooperative, launch.cluster)

        def block_for(stream: int, ready: list[Any] = values) -> Block:
            packed = [it.pointer.to_bytes(8, "little") if isinstance(it, Memory) else it for it in ready]
            return launch_block.filled(self._function, packed, extras, *grid, *block, launch.shared, stream)

        memories = [(arg, value) for arg, value in zip(args, values, strict=True) if isinstance(value, Memory)]
        libraries = list(dict.fromkeys(it.current_stream for _, it in memories if it.current_stream and given is None))
        exported = [arg for arg, it in memories if it.keep or it.pending_on]
        if len(libraries) > 1 or exported or any(isinstance(value, Hosted) for value in values):
            step: Step = partial(self._launch_in_order, values, block_for, given, libraries, exported)
        else:
            step = self._direct(block_for, libraries[0] if libraries else None, given or 0)
        vars(step)["keep"] = code, args
        return step

    def _launch_in_order(
        self,
        values: list[Any],
        block_for: Callable[[int, list[Any]], Block],
        given: int | None,
        libraries: list[Callable[[int], int]],
        exported: list[Any],
    ) -> None:
        """The first stream that an array names takes the launch, after whatever the others hold."""
        from .staging import staged

        streams = [current(self._device.native) for current in libraries]
        streams += filter(None, map(foreign.pending_stream, exported))
        stream = given if given is not None else next(iter(streams), 0)
        others = {it or foreign.LEGACY_STREAM for it in streams} - {stream or foreign.LEGACY_STREAM}
        _ordered = [foreign.memory_of(array, stream) for array in exported]  # A DLPack producer does it itself.
        with self._device, staged(self._device, values, stream) as ready:
            for other in others:
                driver.order(other, stream)
            self._launch(block_for(stream, ready))
            for other in others:
                driver.order(stream, other)

    def _direct(self, block_for: Callable[[int], Block], current: Callable[[int], int] | None, stream: int) -> Step:
        """A launch with nothing to copy and no streams to order: one driver call."""
        launch, ordinal = self._driver_launch(), self._device.native
        stream = current(ordinal) if current else stream
        block = _, pointers = block_for(stream)

        def step() -> None:
            if current is not None and current(ordinal) != stream:
                self._launch(block_for(current(ordinal)))
            elif status := launch(*pointers):
                self._recover(status, block)

        return step

    def _driver_launch(self) -> Callable[..., int]:
        """If our context is current now, it most likely will be later, and launches save asking.

        The driver refuses a launch in the wrong context, and `_recover` then repeats it.
        """
        is_current = driver.current_context() == int(self._device.context)
        return driver.launch_function() if is_current else self._launch_in_context

    def _launch_in_context(self, *pointers: Any) -> int:
        with self._device:
            return int(driver.launch_function()(*pointers))

    def _launch(self, block: Block) -> None:
        if status := self._driver_launch()(*block[1]):
            self._recover(status, block)

    def _recover(self, status: int, block: Block) -> None:
        if status in (_INVALID_CONTEXT, _INVALID_HANDLE):
            status = self._launch_in_context(*block[1])
        if status:
            raise LaunchError(f"{self._label}: the launch failed: {driver.explain(status)}")

    def _kind_of_call(self, args: tuple[Any, ...], options: dict[str, Any]) -> object:
        types = tuple((type(value), getattr(value, "dtype", None)) for value in args)
        shapes = tuple((name, len(value) if type(value) is tuple else type(value)) for name, value in options.items())
        return self, scope.current(), types, shapes, bool(options.get("cooperative")), repr(options.get("cluster"))

    def _specialise(self, args: tuple[Any, ...], options: dict[str, Any], fallback: Call) -> Call:
        from .fast_path import specialise

        return specialise(self, args, options, fallback)


def _is_array(value: Any) -> bool:
    if arguments.is_host_array(value):
        return bool(value.ndim)
    return bool(arguments.resident(value) or foreign.library_of(value)) or foreign.device_of(value) is not None
