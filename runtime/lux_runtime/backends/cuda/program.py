"""A kernel on a CUDA device: what it takes for each parameter, its plan, and the launch of a checked call.

A first launch loads this module. Fast paths, captures, images and NumPy arrays import what they need when they come.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ...interop import cuda_objects, host, resident
from ...interop.view import ADDRESS_BYTES, ArrayView, Mismatch, address_bytes, describe
from ...launch.allocator import Allocator
from ...launch.checked import AddressReader, Launch, Placed, is_on_host, packed_values, placed_values
from ...launch.checks import Check
from ...launch.plan import Geometry, LaunchPlan, Slot, make_cuda_plan
from ...launch.program import Call, Program, Step
from ...launch.scope import untraced
from ...model.compilation import Compiled
from ...model.description import KernelInfo
from ...model.signature import Opaque, Scalar, Signature, Texture
from . import driver
from .driver import Context, Owned
from .function import BufferLayout, CudaModules, Function, LaunchBuffer
from .streams import Streams, is_capturing

if TYPE_CHECKING:
    from ...interop.tensor_map import Tiling
    from ...launch.device_array import DeviceArray
    from ...launch.images import HostImage
    from ..variables import KernelVariables
    from .commands import StreamCommand
    from .fast_path import CudaWriter


def device_of(value: Any) -> int | None:
    """Return the ordinal of the device that another library's array, texture or surface is on."""
    if cuda_objects.image_kind(value):
        return _or_current(cuda_objects.image_device(value))
    place = cuda_objects.reader_for(value).locate(value)
    if place is None:
        return None
    ordinal, address = place
    return _or_current(driver.device_at(address)) if ordinal is None else ordinal


def _or_current(ordinal: int | None) -> int:
    return driver.current_device() if ordinal is None else ordinal


class CudaReader(AddressReader):
    def __init__(self, context: Context) -> None:
        self._context = context
        self._ordinal = context.ordinal

    def _is_foreign_array(self, value: Any) -> bool:
        return not cuda_objects.image_kind(value) and device_of(value) is not None

    def array(self, value: Any) -> ArrayView | None:
        if value is None:
            return None
        if host.is_array(value):
            return host.view_of(value)
        if resident.place_of(value):
            view = resident.view_of(value, "cuda")
        else:
            view = cuda_objects.reader_for(value).view_of(value)
        if view is None:
            raise Mismatch("a CUDA array or a NumPy array", describe(value))
        if view.device is None:
            view.device = driver.device_at(view.address or 0)
        return view

    def image(self, slot: Slot, value: Any) -> bytes | HostImage:
        texture = slot.parameter.type
        kind = "surface" if isinstance(texture, Texture) and texture.is_surface else "texture"
        if cuda_objects.image_kind(value) == kind:
            return self._image_handle(value)
        if type(value) is int and 0 < value < 1 << 64:
            return address_bytes(value)
        from ...launch.images import cuda_image

        return cuda_image(slot, value, need=f"a {kind} object of cuda.core or CuPy, or a NumPy image")

    def _image_handle(self, image: Any) -> bytes:
        handle = cuda_objects.image_handle(image)
        if not handle or device_of(image) != self._ordinal:
            need = f"an open {cuda_objects.image_kind(image)} on cuda:{self._ordinal}"
            raise Mismatch(need, "a closed one, or one on another device")
        return address_bytes(handle)

    def value(self, slot: Slot, value: Any) -> bytes:
        # To the compiler, a texture under another name is just a 64-bit integer.
        could_be_a_handle = slot.size == ADDRESS_BYTES and isinstance(slot.parameter.type, (Scalar, Opaque))
        if could_be_a_handle and cuda_objects.image_kind(value):
            return self._image_handle(value)
        packed: bytes = super().value(slot, cuda_objects.descriptor_bytes(value) or value)
        return packed

    def tensor_map(self, view: ArrayView, tiling: Tiling, is_written: bool) -> Callable[[int], bytes]:
        from .tensor_maps import encoder

        return encoder(self._context, view, tiling, is_written)

    def stream(self, value: Any) -> int:
        return cuda_objects.stream_handle(value)


def _plan(label: str, device: Allocator, function: Function, signature: Signature, info: KernelInfo) -> LaunchPlan:
    need = f"an array on cuda:{device.native}, like the launch"
    return make_cuda_plan(
        label,
        signature,
        info,
        device_name=device.name,
        max_threads=function.max_threads,
        max_shared=function.max_dynamic_shared_bytes,
        array_checks=(Check("device", "equals", device.native, need, "one on cuda:{value}"),),
    )


class CudaProgram(Program):
    """A program whose `code` is its module."""

    def __init__(
        self, device: Allocator, modules: CudaModules, compiled: Compiled, signature: Signature, info: KernelInfo
    ) -> None:
        label = f"{info.label} on {device.backend}"
        self._context = modules.context
        self.function = function = Function(modules, compiled, signature, info, label)
        self.has_variables = bool(compiled.variables)
        plan = _plan(label, device, function, signature, info)
        reader = CudaReader(modules.context)
        super().__init__(device=device, info=info, signature=signature, plan=plan, reader=reader, code=function.module)

    def registers(self) -> int:
        _module = self.open_code()
        with self._context.primary:
            return self.function.attribute("NUM_REGS")

    def shared_bytes(self) -> int:
        return self.function.static_shared_bytes

    def occupancy(self, geometry: Geometry) -> int:
        _module = self.open_code()
        return self.function.occupancy(geometry)

    def variable(self, name: str) -> DeviceArray:
        _module = self.open_code()
        self.has_variables = True  # A bare binary lists none.
        return self.function.variable(self.device, name)

    def close(self) -> None:
        self.function.release()
        super().close()

    def shares_staging(self, launch_count: int) -> bool:
        return True

    def needs_generic_path(self, sample: Launch) -> bool:
        return any(map(is_on_host, sample.values))

    def fast_path(self, sample: Launch, fallback: Call, follows_environment: bool) -> Call | None:
        from ...launch.fast_source import first_made

        arguments = self, sample, fallback, follows_environment
        if any(map(is_on_host, sample.values)):
            from . import round_trip

            return first_made([self.round_trip_writer()], lambda path: round_trip.generate(path, *arguments))
        from .fast_path import generate

        return first_made(self.path_writers(), lambda path: generate(path, *arguments))

    def path_writers(self) -> list[CudaWriter]:
        from .fast_path import CudaWriter
        from .native import loading

        in_python = CudaWriter(self._context)
        launcher = loading.launcher_for(self.info.package)
        if isinstance(launcher, str):
            return [in_python]
        from .native.writer import NativeWriter

        return [NativeWriter(launcher, self._context), in_python]

    def round_trip_writer(self) -> Any:
        from .round_trip import RoundTripWriter

        return RoundTripWriter(self.device)

    def launcher(self) -> str:
        from .native import loading

        return loading.describe(self.info.package)

    def bind_for_reuse(self, launch: Launch) -> Step:
        from ...launch.fast_source import first_made
        from .fast_path import generate_bound

        step = self.bind(launch)
        placed = placed_values(self.plan, launch)
        values = [value for _, _, value in placed]
        streams = Streams(launch.geometry.stream, values, self._context)
        if launch.options.is_empty or streams.need_ordering or any(map(is_on_host, values)):
            return step
        head = BufferLayout(self.function, self.plan, launch.geometry).head(packed_values(placed))
        writers = self.path_writers()
        return first_made(writers, lambda path: generate_bound(path, self, launch, head, streams, step)) or step

    def _bind(self, code: Owned, launch: Launch) -> Step:
        return untraced(self._step(code, launch))

    def run(self, code: Owned, launch: Launch) -> None:
        self._step(code, launch)()

    def _step(self, code: Owned, launch: Launch) -> Step:
        self.function.opt_in(launch.geometry)
        placed = placed_values(self.plan, launch)
        values = [value for _, _, value in placed]
        streams = Streams(launch.geometry.stream, values, self._context)
        variables = self.function.variables

        def launch_in_order(stream: int, others: set[int], on_device: list[Placed]) -> None:
            streams.before_launch(stream, others)
            if is_capturing(stream):
                from .commands import keep_for_graph

                keep_for_graph(stream, streams, [code, variables])
            self._enqueue(self._buffer(launch, on_device, stream), stream, variables)
            streams.after_launch(stream, others)

        def step() -> None:
            if variables:
                variables.check()
            if launch.staging is None and not any(map(is_on_host, values)):
                with self._context:
                    return launch_in_order(*streams.choose(), placed)
            stream = launch.geometry.stream or 0
            staging: Any = launch.staging or self.device.new_staging()
            with staging, self._context:
                return launch_in_order(stream, set(), staging.upload(placed, stream))

        return step

    def _enqueue(self, buffer: LaunchBuffer, stream: int, variables: KernelVariables | None) -> None:
        if variables is None:
            self.function.launch(buffer)
            return
        if is_capturing(stream):
            variables.settle()
        variables.copy_in(stream)
        self.function.launch(buffer)
        variables.copy_out(stream)

    def _command(self, code: Owned, launch: Launch) -> StreamCommand:
        from .commands import StreamCommand

        placed, variables = placed_values(self.plan, launch), self.function.variables

        def enqueue(stream: int) -> None:
            self._enqueue(self._buffer(launch, placed, stream), stream, variables)

        values = [value for _, _, value in placed]
        return StreamCommand(enqueue, values, kept=(code, launch), tensors=launch.tensors, variables=variables)

    def _buffer(self, launch: Launch, placed: list[Placed], stream: int) -> LaunchBuffer:
        layout = BufferLayout(self.function, self.plan, launch.geometry)
        return layout.new_buffer(layout.head(packed_values(placed)), stream)
