"""A kernel on a CUDA device: its plan, and the launch of a call that has passed the checks."""

from __future__ import annotations

from ...launch.checked import placed_values
from ...launch.checks import Check
from ...launch.images import is_on_host
from ...launch.launcher import untraced
from ...launch.plan import make_plan
from ...launch.program import Program
from ...model import dtypes
from ...model.errors import KernelNotFound
from ...model.signature import Pointer, Strided
from . import driver, launch_buffer
from .arguments import CudaReader, address_bytes
from .function import Function
from .streams import Streams, make_default_wait, wait_for_default

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ...launch.allocator import Allocator
    from ...launch.checked import Geometry, Launch, Placed
    from ...launch.device_array import DeviceArray
    from ...launch.plan import LaunchPlan
    from ...launch.program import Call, Step
    from ...model.compilation import Variables
    from ...model.description import KernelInfo
    from ...model.signature import Field, Signature
    from .commands import Command
    from .context import Context, Owned
    from .fast_path import CudaWriter
    from .launch_buffer import LaunchBuffer
    from .native.writer import NativeWriter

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
        variables: Variables,
        signature: Signature,
        info: KernelInfo,
    ) -> None:
        label = f"{info.label} on {device.backend}"
        self._context = context
        self._variables = variables
        self.has_variables = bool(variables)
        self._function = Function(context, module, signature.symbol, label, max_shared_bytes)
        plan = _plan(label, device, self._function, signature, info)
        reader = CudaReader(context.ordinal)
        super().__init__(device=device, info=info, signature=signature, plan=plan, reader=reader, code=module)

    def registers(self) -> int:
        _module = self.open_code()
        with self._context:
            return self._function.attribute("NUM_REGS")

    def shared_bytes(self) -> int:
        return self._function.static_shared_bytes

    def occupancy(self, geometry: Geometry) -> int:
        _module = self.open_code()
        return self._function.occupancy(geometry)

    def variable(self, name: str) -> DeviceArray:
        from ...launch.array_types import array_type
        from ...launch.device_array import DeviceVariable

        module = self.open_code()
        symbol, dtype_name = self._find_variable(name)
        with self._context:
            status, address, nbytes = driver.api().cuModuleGetGlobal(module.handle, symbol.encode())
        if status:
            listed = f"; it has {', '.join(full for full, _, _ in self._variables)}" if self._variables else ""
            raise KernelNotFound(f"{self.plan.label} has no device variable {name!r}{listed}")
        self.has_variables = True  # A bare binary lists none.
        dtype = dtypes.to_numpy(dtype_name)
        return DeviceVariable(self.device, int(address), array_type(nbytes // dtype.itemsize, dtype), owner=module)

    def _find_variable(self, name: str) -> tuple[str, str]:
        """Its symbol and its dtype. A namespace may be left out where that is not ambiguous."""
        known = {full_name: (symbol, dtype) for full_name, symbol, dtype in self._variables}
        matches = [name] if name in known else [full_name for full_name in known if full_name.endswith(f"::{name}")]
        if len(matches) > 1:
            raise KernelNotFound(f"{self.plan.label} has {' and '.join(matches)}; give the namespace of {name!r}")
        return known[matches[0]] if matches else (name, "uint8")  # A bare binary lists none.

    def fast_path(self, sample: Launch, fallback: Call, follows_environment: bool) -> Call | None:
        from ...launch.fast_source import first_made
        from .fast_path import generate

        return first_made(self.launch_writers(sample), lambda writer: generate(writer, fallback, follows_environment))

    def launch_writers(self, sample: Launch) -> list[CudaWriter]:
        from .fast_path import CudaWriter

        self._function.opt_in(sample.geometry)  # An empty sample has not done so.
        return [*self._native_writers(sample), CudaWriter(self, self._function, sample)]

    def _native_writers(self, sample: Launch) -> list[NativeWriter]:
        """One, or none."""
        from .native import loading

        launcher = loading.launcher_for(self.info.package)
        if isinstance(launcher, str):
            return []
        from .native.writer import NativeWriter

        return [NativeWriter(launcher, self, self._function, sample)]

    def launcher(self) -> str:
        from .native import loading

        return loading.describe(self.info.package)

    def bind_for_reuse(self, launch: Launch) -> Step:
        from ...launch.fast_source import first_made

        step = self.bind(launch)
        if launch.options.is_empty:
            return step
        placed, streams, is_direct = self._placed(launch)
        if not is_direct or streams.may_leave_the_default:
            return step

        def natively(writer: NativeWriter) -> Step:
            memory, _ = self._buffer(launch, placed, stream=0)
            block = bytes(memory[: launch_buffer.varying_bytes(self.plan)])
            if streams.libraries:
                stream = f"{writer.constant(streams.libraries[0])}({self._context.ordinal})"
            else:
                stream = writer.constant(streams.choose()[0])
            return writer.bound_function(block, stream, fallback=step)

        return first_made(self._native_writers(launch), natively) or step

    def _placed(self, launch: Launch) -> tuple[list[Placed], Streams, bool]:
        """Its values, its streams, and whether it has nothing to copy and no streams to order."""
        placed = placed_values(self.plan, launch)
        values = [value for _, _, value in placed]
        streams = Streams(launch.geometry.stream, values, self._context)
        return placed, streams, not (streams.need_ordering or any(map(is_on_host, values)))

    def _bind(self, code: Owned, launch: Launch) -> Step:
        self._function.opt_in(launch.geometry)
        placed, streams, is_direct = self._placed(launch)
        if not is_direct:
            return self._ordered_step(launch, placed, streams)
        step = self._direct_step(launch, placed, streams)
        return self._in_order_with_default(step, streams) if streams.may_leave_the_default else step

    def _command(self, code: Owned, launch: Launch) -> Command:
        from .commands import Command

        placed = placed_values(self.plan, launch)

        def enqueue(stream: int) -> None:
            self._function.launch(self._buffer(launch, placed, stream))

        return Command(enqueue, [value for _, _, value in placed], kept=(code, launch))

    def _buffer(self, launch: Launch, placed: list[Placed], stream: int) -> LaunchBuffer:
        packed = [
            (offset, value if type(value) is bytes else address_bytes(value.address if value else 0))
            for offset, _, value in placed
        ]
        return launch_buffer.filled(self.plan, self._function.pointer, launch.geometry, packed, stream)

    def _ordered_step(self, launch: Launch, placed: list[Placed], streams: Streams) -> Step:
        from .staging import Staging

        @untraced
        def step() -> None:
            stream, others = streams.choose()
            with self._context, Staging(stream) as staging:
                uploaded = staging.upload(placed)
                streams.before_launch(stream, others)
                self._function.launch(self._buffer(launch, uploaded, stream))
                streams.after_launch(stream, others)
                staging.copy_back()

        return step

    def _in_order_with_default(self, step: Step, streams: Streams) -> Step:
        @untraced
        def ordered() -> None:
            stream, _ = streams.choose()
            wait_for_default(self._context, stream)
            step()
            make_default_wait(self._context, stream)

        return ordered

    def _direct_step(self, launch: Launch, placed: list[Placed], streams: Streams) -> Step:
        """With nothing to copy and no streams to order, a launch is one driver call on a buffer made beforehand."""
        function, ordinal = self._function, self._context.ordinal
        current_stream = streams.libraries[0] if streams.libraries else None
        stream, _ = streams.choose()
        buffer = self._buffer(launch, placed, stream)
        driver_launch, arguments = function.driver_launch(), buffer[1]

        def step() -> None:
            if current_stream is not None and current_stream(ordinal) != stream:
                function.launch(self._buffer(launch, placed, current_stream(ordinal)))
            elif status := driver_launch(*arguments):
                function.recover(status, buffer)

        return step
