"""A kernel on a WebGPU device. wgpu aborts on some errors instead of raising, so all of those are caught first."""

from functools import cached_property, partial
from typing import Any

import wgpu

from ...interop.view import ArrayView, Mismatch
from ...launch.allocator import Allocator
from ...launch.checked import Launch, argument_error, is_on_host
from ...launch.plan import Slot, Triple
from ...launch.program import Program, Step
from ...launch.scope import untraced
from ...model.compilation import Compiled
from ...model.description import KernelInfo
from ...model.errors import ArgumentError
from ...model.signature import Pointer, Signature, is_writable
from . import aborts, internals
from .arguments import WebGpuReader, plan_for
from .commands import Alarm, Dispatch, Range, WebGpuCommand, object_of, resource_for
from .limits import GridCheck, LongGrids, loop_alarm, with_loop_check
from .pipeline import Pipeline, check_fits, create, shader
from .staging import WebGpuStaging
from .submit import Submitter, launch_error


class WebGpuProgram(Program):
    """A kernel on a WebGPU device, whose `code` is the pipeline."""

    def __init__(
        self, device: Allocator, submitter: Submitter, compiled: Compiled, signature: Signature, info: KernelInfo
    ) -> None:
        native = device.native
        check_fits(native, signature, info.label)
        aborts.try_in_child_process(compiled, signature, info.path)
        module = shader(native, compiled, info.path)  # Its errors name the author's lines.
        self._compiled, self._compiled_signature = compiled, signature  # As the device has them.
        self._loop_alarm: Alarm | None = None
        if checked := with_loop_check(native, compiled, signature):
            self._compiled, self._compiled_signature = checked
            self._loop_alarm = loop_alarm(native, info.label)
            check_fits(native, self._compiled_signature, f"{info.label}, with a buffer for the check of its loops,")
            module = shader(native, self._compiled, info.path)
        pipeline = create(native, module, self._compiled, self._compiled_signature, info.path)
        plan, reader = plan_for(device, signature, info, is_wgsl=not compiled.targets), WebGpuReader(native)
        super().__init__(device=device, info=info, signature=signature, plan=plan, reader=reader, code=pipeline)
        self._submitter = submitter
        self._writes = [is_writable(slot.parameter.type) for slot in plan.slots]
        self._max_groups = device.native.limits["max-compute-workgroups-per-dimension"]

    def shares_staging(self, launch_count: int) -> bool:
        return True

    def _bind(self, code: Pipeline, launch: Launch) -> Step:
        return partial(untraced(self._dispatch), code, *self._values_and_grid(launch), launch)

    def run(self, code: Pipeline, launch: Launch) -> None:
        self._dispatch(code, *self._values_and_grid(launch), launch)

    def _command(self, code: Pipeline, launch: Launch) -> WebGpuCommand:
        dispatches = self._dispatches(code, *self._values_and_grid(launch), staging=None)
        return WebGpuCommand(self.plan.label, dispatches, launch)

    def _values_and_grid(self, launch: Launch) -> tuple[list[Any], Triple | Range]:
        values = list(map(self._to_bind, self.plan.slots, launch.values))
        return values, launch.geometry.grid_array or launch.geometry.grid

    def _to_bind(self, slot: Slot, value: Any) -> Any:
        pointer = slot.parameter.type
        if not isinstance(value, ArrayView) or not isinstance(pointer, Pointer):
            return value
        if not value.nbytes:  # A binding cannot be empty, so it gets one element that no result depends on.
            buffer, _ = self.device.allocate(pointer.min_bytes)
            return buffer
        return value if value.is_numpy else resource_for(value)

    def _dispatch(self, pipeline: Pipeline, values: list[Any], grid: Triple | Range, launch: Launch) -> None:
        """Run the kernel. Each value is the bytes of a uniform, a resource, or a host array or image to be copied."""
        internals.check_process()
        try:
            if not any(map(is_on_host, values)):
                self._submitter.run(self._dispatches(pipeline, values, grid, staging=None))
                return
            staging: Any = launch.staging or self.device.new_staging()
            with staging:
                self._submitter.run(self._dispatches(pipeline, values, grid, staging))
        except wgpu.GPUError as error:
            raise launch_error(self.plan.label, error) from None

    def _dispatches(
        self, pipeline: Pipeline, values: list[Any], grid: Triple | Range, staging: WebGpuStaging | None
    ) -> list[Dispatch]:
        uniforms = {binding: bytearray(size) for binding, size in pipeline.uniform_sizes.items()}
        resources = []
        written: dict[Any, bool] = {}
        for position, (slot, value) in enumerate(zip(self.plan.slots, values, strict=True)):
            if type(value) is bytes:
                uniforms[slot.parameter.binding][slot.offset : slot.offset + len(value)] = value
            elif staging and is_on_host(value):
                resources.append((slot.parameter.binding, staging.resource_for(slot, value)))
            else:
                self._check_can_bind(position, object_of(value), written)
                resources.append((slot.parameter.binding, value))
        if self._loop_alarm:
            resources.append((self._compiled_signature.parameters[-1].binding, self._loop_alarm.buffer))
        whole = Dispatch(pipeline, resources, uniforms, grid, self._loop_alarm)
        if isinstance(grid, Range):
            self._check_can_hold_the_grid(grid.buffer, written)
            return [self._grid_check.dispatch_for(grid), whole]
        if grid[0] > self._max_groups:
            return self._long_grids.parts_of(whole)
        return [whole]

    @cached_property
    def _long_grids(self) -> LongGrids:
        return LongGrids(self.device.native, self._compiled, self._compiled_signature, self.info.label, self.info.path)

    @cached_property
    def _grid_check(self) -> GridCheck:
        return GridCheck(self.device.native, self.plan.label)

    def _check_can_bind(self, position: int, resource: Any, written: dict[Any, bool]) -> None:
        """Check what a plan cannot: what may change before each dispatch, and what concerns two arguments."""
        if getattr(resource, "map_state", "unmapped") != "unmapped":
            raise argument_error(self.plan, position, Mismatch("an unmapped buffer", "a mapped one"))
        writes = self._writes[position]
        if written.setdefault(resource, writes) != writes:
            need = "a buffer of its own, since WebGPU cannot bind one as both read and read_write"
            raise argument_error(self.plan, position, Mismatch(need, "one that is given twice, whole or in slices"))

    def _check_can_hold_the_grid(self, buffer: Any, written: dict[Any, bool]) -> None:
        if buffer.map_state != "unmapped":
            raise ArgumentError(f"{self.plan.label}: grid needs an unmapped buffer; got a mapped one")
        if written.get(buffer):
            need = "a buffer of its own, since WebGPU cannot read a grid from one that the kernel may write"
            raise ArgumentError(f"{self.plan.label}: grid needs {need}; got one that is an argument too")
