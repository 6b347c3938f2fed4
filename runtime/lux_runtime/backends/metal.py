"""Metal, through PyObjC. Written from Apple's documentation; it has not run on Apple hardware."""

from __future__ import annotations

import sys

from ..launch import values as arguments
from ..launch.kernel import Kernel, nothing
from ..launch.values import Mismatch
from ..model.errors import ArgumentError, BackendUnavailable, CompileError, KernelNotFound, LaunchError
from ..model.signature import Parameter
from . import Device

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ..launch.kernel import Identity, Step
    from ..launch.options import Launch
    from ..model.signature import Compiled, Signature

_SHARED_STORAGE, _ARGUMENT_INFO, _BUFFER_ARGUMENT, _READ_ONLY, _STATUS_ERROR = 0, 1, 0, 0, 5
_MOST_INLINE_BYTES = 4096


def native_device(wanted: Any) -> Any:
    try:
        import Metal
    except ImportError:
        mend = "pip install pyobjc-framework-Metal" if sys.platform == "darwin" else "it needs macOS"
        raise BackendUnavailable(f"Metal's bindings are not installed: {mend}") from None
    device = wanted or Metal.MTLCreateSystemDefaultDevice()
    if device is None:
        raise BackendUnavailable("this Mac has no Metal device")
    return device


def device_of(value: Any) -> None:
    return None


def create(native: Any) -> Device:
    return MetalDevice(native)


class MetalDevice(Device):
    backend = "metal"

    def __init__(self, native: Any) -> None:
        super().__init__(native, str(native.name()))
        self.queue = native.newCommandQueue()

    def allocate(self, nbytes: int) -> tuple[Any, None]:
        buffer = self.native.newBufferWithLength_options_(max(nbytes, 4), _SHARED_STORAGE)
        if buffer is None:
            raise LaunchError(f"{self.name} cannot allocate {nbytes:,} bytes")
        return buffer, None

    def write(self, memory: Any, array: Any) -> None:
        memory.contents().as_buffer(array.nbytes)[:] = array.tobytes()

    def read(self, memory: Any, array: Any) -> None:
        arguments.fill(array, memory.contents().as_buffer(array.nbytes))

    def _library(self, compiled: Compiled, path: str) -> Any:
        import Metal

        if not compiled.targets:
            from ..compiler.metal import locate

            options = Metal.MTLCompileOptions.new()
            options.setFastMathEnabled_(False)
            library, error = self.native.newLibraryWithSource_options_error_(compiled.data.decode(), options, None)
            if library is None:
                raise locate(str(error.localizedDescription()), path)
            return library
        import tempfile

        # The way from memory needs dispatch data, and so one more package. Metal has read the file on return.
        with tempfile.NamedTemporaryFile(suffix=".metallib") as file:
            file.write(compiled.data)
            file.flush()
            library, error = self.native.newLibraryWithURL_error_(Metal.NSURL.fileURLWithPath_(file.name), None)
        if library is None:
            raise BackendUnavailable(f"Metal refuses the library: {error.localizedDescription()}")
        return library

    def load(self, compiled: Compiled, signature: Signature, identity: Identity) -> Kernel:
        function = self._library(compiled, identity.path).newFunctionWithName_(signature.symbol)
        if function is None:
            raise KernelNotFound(f"{identity.path} has no function {signature.symbol}")
        make = self.native.newComputePipelineStateWithFunction_options_reflection_error_
        pipeline, reflection, error = make(function, _ARGUMENT_INFO, None, None)
        if pipeline is None:
            raise CompileError.at(identity.path, None, str(error.localizedDescription()))
        reflected = sorted(map(_reflected, reflection.arguments()), key=lambda parameter: parameter.binding)
        # The text tells types, and Metal tells sizes. A library has no text.
        sizes = {parameter.binding: parameter.size for parameter in reflected}
        read = [it.replace(size=sizes.get(it.binding, 0)) if it.kind == "struct" else it for it in signature.parameters]
        parameters = tuple(read or reflected)
        for parameter in parameters:
            if not parameter.binding:
                raise BackendUnavailable(
                    f"{identity.label}: Metal kernels can take buffers and values, not {parameter}"
                )
        signature = signature.replace(parameters=parameters, shared=pipeline.staticThreadgroupMemoryLength())
        return MetalKernel(self, identity, signature, pipeline, len(compiled.data))


def _reflected(argument: Any) -> Parameter:
    if argument.type() != _BUFFER_ARGUMENT:
        return Parameter(str(argument.name()), "opaque")
    writable = argument.access() != _READ_ONLY
    return Parameter(
        str(argument.name()), "opaque", None, writable, size=argument.bufferDataSize(), binding=(argument.index(),)
    )


class MetalKernel(Kernel):
    _device: MetalDevice

    def _convert(self, parameter: Parameter, value: Any) -> Any:
        """Bytes for a value, or the array itself, or a Metal buffer."""
        array, hosted = arguments.resident(value, self.backend), arguments.is_host_array(value)
        if parameter.kind != "buffer" and not (parameter.kind == "opaque" and (array or hosted)):
            packed = arguments.pack(parameter, value)
            if len(packed) > _MOST_INLINE_BYTES:
                raise Mismatch(f"at most {_MOST_INLINE_BYTES} bytes by value", f"{len(packed)}")
            return packed
        if not hosted and not (array and array.device == self._device.native):
            raise Mismatch("a NumPy array, or one from lux.to_device on metal", arguments.describe(value))
        arguments.check_buffer(parameter, array.view if array else arguments.host_view(value))
        return array.memory if array else value

    def _prepare(self, code: Any, args: tuple[Any, ...], launch: Launch) -> Step:
        launch.refuse_cuda_options(self.backend)
        values, device, most = self._each(self._convert, args), self._device, code.maxTotalThreadsPerThreadgroup()
        grid, block = launch.shape(self._identity.block, most=most)
        if block[0] * block[1] * block[2] > most:
            raise ArgumentError(f"{self._label}: a block can have {most} threads; got {block}")

        def step() -> None:
            commands = device.queue.commandBuffer()
            encoder = commands.computeCommandEncoder()
            encoder.setComputePipelineState_(code)
            staged, written = {}, []
            for parameter, value in zip(self.parameters, values, strict=True):
                if isinstance(value, bytes):
                    encoder.setBytes_length_atIndex_(value, len(value), parameter.binding[0])
                    continue
                if arguments.is_host_array(value):
                    array, key = value, arguments.extent(value)
                    if key not in staged:
                        staged[key] = device.allocate(array.nbytes)[0]
                        device.write(staged[key], array)
                    value = staged[key]
                    written += [(value, array)] if parameter.writable else []
                encoder.setBuffer_offset_atIndex_(value, 0, parameter.binding[0])
            encoder.dispatchThreadgroups_threadsPerThreadgroup_(grid, block)
            encoder.endEncoding()
            commands.commit()
            commands.waitUntilCompleted()
            if commands.status() == _STATUS_ERROR:
                raise LaunchError(f"{self._label}: {commands.error().localizedDescription()}")
            for buffer, array in written:
                device.read(buffer, array)

        return nothing if launch.is_empty else step
