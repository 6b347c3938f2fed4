"""Metal, through PyObjC. It was written from Apple's documentation, and has not run on Apple hardware."""

from __future__ import annotations

import os
import sys

from ..interop import host, resident
from ..interop.view import Mismatch, describe
from ..launch.checked import ArgumentReader
from ..launch.checks import Check
from ..launch.plan import make_plan, without_cuda_options
from ..launch.program import Program
from ..model.errors import BackendUnavailable, CompileError, KernelNotFound, LaunchError
from ..model.signature import Field, Opaque, Struct, is_writable
from .host_memory import HostMemoryDevice

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ..interop.view import ArrayView
    from ..launch.checked import Launch
    from ..launch.plan import Slot
    from ..launch.program import Step
    from ..model.compilation import Compiled
    from ..model.description import KernelInfo
    from ..model.signature import Signature
    from .device import Device

_STORAGE_MODE_SHARED = 0
_PIPELINE_OPTION_ARGUMENT_INFO = 1
_ARGUMENT_TYPE_BUFFER = 0
_ARGUMENT_ACCESS_READ_ONLY = 0
_COMMAND_BUFFER_STATUS_ERROR = 5
_MAX_INLINE_BYTES = 4096
_IS_ALIGNED = Check("first_byte", "is a multiple of", 16, "a slice that starts at a multiple of 16 bytes", "{value}")

_devices: dict[tuple[int, Any], MetalDevice] = {}  # By process too: a child must not use its parent's.


def open_device(wanted: Any) -> Device:
    try:
        import Metal
    except ImportError:
        remedy = "pip install pyobjc-framework-Metal" if sys.platform == "darwin" else "it needs macOS"
        raise BackendUnavailable(f"Metal's bindings are not installed: {remedy}") from None
    native = wanted or Metal.MTLCreateSystemDefaultDevice()
    if native is None:
        raise BackendUnavailable("this Mac has no Metal device")
    key = os.getpid(), native
    if key not in _devices:
        _devices[key] = MetalDevice(native)
    return _devices[key]


def device_of(value: Any) -> None:
    return None


class MetalDevice(HostMemoryDevice):
    backend = "metal"

    def __init__(self, native: Any) -> None:
        super().__init__(native, str(native.name()))
        self.queue = native.newCommandQueue()

    def allocate(self, nbytes: int) -> tuple[Any, None]:
        buffer = self.native.newBufferWithLength_options_(max(nbytes, 4), _STORAGE_MODE_SHARED)
        if buffer is None:
            raise LaunchError(f"{self.name} cannot allocate {nbytes:,} bytes")
        return buffer, None

    def bytes_of(self, memory: Any, nbytes: int) -> memoryview:
        return memoryview(memory.contents().as_buffer(nbytes))

    def load(self, compiled: Compiled, signature: Signature, info: KernelInfo) -> Program:
        library = self._binary_library(compiled.data) if compiled.targets else self._source_library(compiled, info.path)
        function = library.newFunctionWithName_(signature.symbol)
        if function is None:
            raise KernelNotFound(f"{info.path} has no function {signature.symbol}")
        make_pipeline = self.native.newComputePipelineStateWithFunction_options_reflection_error_
        pipeline, reflection, error = make_pipeline(function, _PIPELINE_OPTION_ARGUMENT_INFO, None, None)
        if pipeline is None:
            raise CompileError.at(info.path, None, str(error.localizedDescription()))
        parameters = _completed(signature.parameters, reflection)
        for parameter in parameters:
            if not parameter.binding:
                takes = "buffers and values, with a plain number in any [[buffer()]]"
                raise BackendUnavailable(f"{info.label}: Metal kernels can take {takes}; not {parameter}")
        signature = signature.replace(parameters=parameters, shared_bytes=pipeline.staticThreadgroupMemoryLength())
        max_threads = pipeline.maxTotalThreadsPerThreadgroup()
        need = f"a block can have {max_threads} threads"
        block_fits = Check("threads_per_block", "is at most", max_threads, need, "{subject.block}")
        plan = make_plan(
            f"{info.label} on {self.backend}",
            signature,
            order=info.order,
            configured_block=info.block,
            max_threads=max_threads,
            array_checks=lambda _: (
                Check("device", "equals", self.native, "an array on this Metal device", "another"),
                _IS_ALIGNED,
            ),
            geometry_checks=(*without_cuda_options(self.backend), block_fits),
        )
        return _MetalProgram(
            device=self, info=info, signature=signature, plan=plan, reader=_MetalReader(), code=pipeline
        )

    def _source_library(self, compiled: Compiled, path: str) -> Any:
        import Metal

        from ..compiler.metal import locate

        options = Metal.MTLCompileOptions.new()
        options.setFastMathEnabled_(False)
        library, error = self.native.newLibraryWithSource_options_error_(compiled.data.decode(), options, None)
        if library is None:
            raise locate(str(error.localizedDescription()), path)
        return library

    def _binary_library(self, data: bytes) -> Any:
        import tempfile

        import Metal

        # Loading from memory needs dispatch data, and so one more package. Metal has read the file when it returns.
        with tempfile.NamedTemporaryFile(suffix=".metallib") as file:
            file.write(data)
            file.flush()
            library, error = self.native.newLibraryWithURL_error_(Metal.NSURL.fileURLWithPath_(file.name), None)
        if library is None:
            raise BackendUnavailable(f"Metal refuses the library: {error.localizedDescription()}")
        return library


def _completed(from_text: tuple[Field, ...], reflection: Any) -> tuple[Field, ...]:
    """The text tells types, and Metal tells the sizes of structs. A library has no text."""
    reflected = sorted(map(_reflected, reflection.arguments()), key=lambda parameter: parameter.binding)
    sizes = {parameter.binding: parameter.type.size for parameter in reflected}
    parameters = []
    for parameter in from_text:
        if isinstance(parameter.type, Struct):
            parameter = parameter.replace(type=parameter.type.replace(size=sizes.get(parameter.binding, 0)))
        parameters.append(parameter)
    return tuple(parameters or reflected)


def _reflected(argument: Any) -> Field:
    name = str(argument.name())
    if argument.type() != _ARGUMENT_TYPE_BUFFER:
        return Field(name, Opaque())
    opaque = Opaque(size=argument.bufferDataSize(), writable=argument.access() != _ARGUMENT_ACCESS_READ_ONLY)
    return Field(name, opaque, binding=(argument.index(),))


class _MetalReader(ArgumentReader):
    def is_array(self, slot: Slot, value: Any) -> bool:
        if isinstance(slot.parameter.type, Opaque):
            return host.is_array(value) or resident.place_of(value) is not None
        return super().is_array(slot, value)

    def array(self, value: Any) -> ArrayView:
        view = host.view_of(value) if host.is_array(value) else resident.view_of(value, MetalDevice.backend)
        if view is None:
            raise Mismatch("a NumPy array, or one from lux.to_device on metal", describe(value))
        return view

    def value(self, slot: Slot, value: Any) -> bytes:
        packed: bytes = super().value(slot, value)
        if len(packed) > _MAX_INLINE_BYTES:
            raise Mismatch(f"at most {_MAX_INLINE_BYTES} bytes by value", f"{len(packed)}")
        return packed


class _MetalProgram(Program):
    device: MetalDevice

    def _bind(self, code: Any, launch: Launch) -> Step:
        return lambda: self._run(code, launch)

    def _run(self, pipeline: Any, launch: Launch) -> None:
        commands = self.device.queue.commandBuffer()
        encoder = commands.computeCommandEncoder()
        encoder.setComputePipelineState_(pipeline)
        outputs = self._encode_arguments(encoder, launch)
        encoder.dispatchThreadgroups_threadsPerThreadgroup_(launch.geometry.grid, launch.geometry.block)
        encoder.endEncoding()
        commands.commit()
        commands.waitUntilCompleted()
        if commands.status() == _COMMAND_BUFFER_STATUS_ERROR:
            raise LaunchError(f"{self.plan.label}: {commands.error().localizedDescription()}")
        for buffer, array in outputs:
            self.device.read(buffer, array)

    def _encode_arguments(self, encoder: Any, launch: Launch) -> list[tuple[Any, Any]]:
        """Returns each buffer that must be copied back, with its host array."""
        staged: dict[tuple[int, int], Any] = {}  # An array that is given twice is one buffer.
        outputs = []
        for slot, value in zip(self.plan.slots, launch.values, strict=True):
            (index,) = slot.parameter.binding
            if isinstance(value, bytes):
                encoder.setBytes_length_atIndex_(value, len(value), index)
                continue
            buffer = value.memory
            if value.is_numpy:
                extent = host.extent(value.memory)
                if extent not in staged:
                    staged[extent], _ = self.device.allocate(value.nbytes)
                    self.device.write(staged[extent], value.memory)
                buffer = staged[extent]
                if is_writable(slot.parameter.type) and value.writable:
                    outputs.append((buffer, value.memory))
            encoder.setBuffer_offset_atIndex_(buffer, value.offset, index)
        return outputs
