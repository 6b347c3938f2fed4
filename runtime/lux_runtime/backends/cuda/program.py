"""A kernel on a CUDA device: its plan, and the launch of a call that has passed the checks."""

from __future__ import annotations

from ...launch.checked import placed_values
from ...launch.checks import Check
from ...launch.images import is_on_host
from ...launch.plan import make_plan
from ...launch.program import Program
from ...launch.untraced import untraced
from ...model.signature import Pointer, Strided
from . import launch_buffer
from .arguments import CudaReader, address_bytes
from .function import Function
from .holdings import Holdings
from .streams import Streams, is_capturing

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ...launch.allocator import Allocator
    from ...launch.checked import Geometry, Launch, Placed
    from ...launch.device_array import DeviceArray
    from ...launch.plan import LaunchPlan
    from ...launch.program import Call, Step
    from ...model.compilation import Compiled
    from ...model.description import KernelInfo
    from ...model.signature import Field, Signature
    from .commands import Command
    from .context import Context, Owned
    from .fast_path import CudaWriter
    from .holdings import Kept
    from .launch_buffer import LaunchBuffer
    from .native.writer import NativeWriter
    from .variables import KernelVariables

_MAX_GRID = (2**31 - 1, 65535, 65535)
_MAX_BLOCK_Z = 64
_LIMITS_OF_EVERY_GPU = (
    Check("block_z", "is at most", _MAX_BLOCK_Z, f"a block can have {_MAX_BLOCK_Z} along z", "{subject.block}"),
    *(
        Check(axis, "is at most", limit, f"a grid can have {_MAX_GRID} blocks", "{subject.grid}")
        for axis, limit in zip(("grid_x", "grid_y", "grid_z"), _MAX_GRID, strict=True)
    ),
)


def _plan(label: str, device: Allocator, function: Function, signature: Signature, info: KernelInfo) -> LaunchPlan:
    ordinal, max_threads, max_shared = device.native, function.max_threads, function.max_dynamic_shared_bytes
    on_this_device = Check(
        "device", "equals", ordinal, f"an array on cuda:{ordinal}, like the launch", "one on cuda:{value}"
    )

    def array_checks(parameter: Field) -> tuple[Check, ...]:
        align = parameter.type.element.align if isinstance(parameter.type, (Pointer, Strided)) else 1
        if align <= 1:
            return (on_this_device,)
        need = f"an address aligned to {align} bytes"
        return on_this_device, Check("address", "is aligned to", align, need, "{value:#x}, as of an offset view")

    geometry_checks = (
        Check(
            "threads_per_block", "is at most", max_threads, f"a block can have {max_threads} threads", "{subject.block}"
        ),
        Check("shared", "is at most", max_shared, f"shared can be {max_shared} bytes on {device.name}"),
        *_LIMITS_OF_EVERY_GPU,
    )
    return make_plan(
        label,
        signature,
        order=info.order,
        configured_block=info.block,
        max_threads=max_threads,
        array_checks=array_checks,
        geometry_checks=geometry_checks,
    )


class CudaProgram(Program):
    """Its `code` is the module."""

    def __init__(
        self,
        *,
        device: Allocator,
        context: Context,
        max_shared_bytes: int,
        module: Owned,
        compiled: Compiled,
        kept: Kept,
        signature: Signature,
        info: KernelInfo,
    ) -> None:
        label = f"{info.label} on {device.backend}"
        self._context = context
        self.has_variables = bool(compiled.variables)
        self._function = Function(context, module, signature.symbol, label, max_shared_bytes)
        plan = _plan(label, device, self._function, signature, info)
        reader = CudaReader(context.ordinal)
        super().__init__(device=device, info=info, signature=signature, plan=plan, reader=reader, code=module)
        self.holdings = Holdings(self, context, compiled, kept)

    def registers(self) -> int:
        _module = self.open_code()
        with self._context.primary:
            return self._function.attribute("NUM_REGS")

    def shared_bytes(self) -> int:
        return self._function.static_shared_bytes

    def occupancy(self, geometry: Geometry) -> int:
        _module = self.open_code()
        return self._function.occupancy(geometry)

    def variable(self, name: str) -> DeviceArray:
        _module = self.open_code()
        self.has_variables = True  # A bare binary lists none.
        return self.holdings.variable(name)

    def close(self) -> None:
        self.holdings.release()
        super().close()

    def fast_path(self, sample: Launch, fallback: Call, follows_environment: bool) -> Call | None:
        from ...launch.fast_source import first_made
        from .fast_path import generate

        return first_made(self.launch_writers(sample), lambda writer: generate(writer, fallback, follows_environment))

    def launch_writers(self, sample: Launch) -> list[CudaWriter]:
        from .fast_path import CudaWriter

        self._function.opt_in(sample.geometry)  # An empty sample has not done so.
        return [*self._native_writers(sample), CudaWriter(self, self._function, self.holdings, sample)]

    def _native_writers(self, sample: Launch) -> list[NativeWriter]:
        """One, or none."""
        from .native import loading

        launcher = loading.launcher_for(self.info.package)
        if isinstance(launcher, str):
            return []
        from .native.writer import NativeWriter

        return [NativeWriter(launcher, self, self._function, self.holdings, sample)]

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
        memory, _ = self._buffer(launch, placed, stream=0)
        block = bytes(memory[: launch_buffer.varying_bytes(self.plan)])
        writers = self.launch_writers(launch)
        return first_made(writers, lambda writer: generate_bound(writer, block, streams, fallback=step)) or step

    def _bind(self, code: Owned, launch: Launch) -> Step:
        self._function.opt_in(launch.geometry)
        placed = placed_values(self.plan, launch)
        values = [value for _, _, value in placed]
        streams = Streams(launch.geometry.stream, values, self._context)
        variables = self.holdings.variables

        def launch_in_order(stream: int, others: set[int], on_device: list[Placed]) -> None:
            streams.before_launch(stream, others)
            streams.keep_if_captured(stream, [code, variables])
            self._enqueue(self._buffer(launch, on_device, stream), stream, variables)
            streams.after_launch(stream, others)

        @untraced
        def step() -> None:
            if variables:
                variables.check()
            stream, others = streams.choose()
            with self._context:
                if not any(map(is_on_host, values)):
                    return launch_in_order(stream, others, placed)
                from .staging import Staging

                with Staging(stream) as staging:
                    launch_in_order(stream, others, staging.upload(placed))
                    return staging.copy_back()

        return step

    def _enqueue(self, buffer: LaunchBuffer, stream: int, variables: KernelVariables | None) -> None:
        if variables is None:
            self._function.launch(buffer)
            return
        if is_capturing(stream):
            variables.settle()
        variables.copy_in(stream)
        self._function.launch(buffer)
        variables.copy_out(stream)

    def _command(self, code: Owned, launch: Launch) -> Command:
        from .commands import Command

        placed, variables = placed_values(self.plan, launch), self.holdings.variables

        def enqueue(stream: int) -> None:
            self._enqueue(self._buffer(launch, placed, stream), stream, variables)

        values = [value for _, _, value in placed]
        return Command(enqueue, values, kept=(code, launch), tensors=launch.tensors, variables=variables)

    def _buffer(self, launch: Launch, placed: list[Placed], stream: int) -> LaunchBuffer:
        packed = [
            (offset, value if type(value) is bytes else address_bytes(value.address if value else 0))
            for offset, _, value in placed
        ]
        return launch_buffer.filled(self.plan, self._function.pointer, launch.geometry, packed, stream)
