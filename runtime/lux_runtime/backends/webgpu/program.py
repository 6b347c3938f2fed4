"""A kernel on a WebGPU device. wgpu aborts on some mistakes instead of raising, so all of those are caught first."""

from __future__ import annotations

from functools import partial

import wgpu

from ...interop.view import ArrayView, Mismatch
from ...launch.checked import argument_error
from ...launch.checks import Check
from ...launch.images import HostImage
from ...launch.launcher import untraced
from ...launch.plan import make_plan, without_cuda_options
from ...launch.program import Program
from ...model.errors import LaunchError
from ...model.signature import Pointer, is_writable
from . import fast_path, internals
from .arguments import SAME_DEVICE, WebGpuReader
from .staging import Staging

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ...launch.checked import Launch
    from ...launch.device_array import Allocator
    from ...launch.options import Triple
    from ...launch.plan import LaunchPlan, Slot
    from ...launch.program import Call, Step
    from ...model.description import KernelInfo
    from ...model.signature import Signature
    from .pipeline import Pipeline
    from .submit import Submitter

_NO_PADDING = "one or more times 4 bytes: a buffer is padded to that, which would mislead arrayLength"
_FOR_KERNELS_THAT_MEASURE = (
    Check("nbytes", "is at least", 4, _NO_PADDING, "{value} bytes", unless_empty=True),
    Check("nbytes", "is a multiple of", 4, _NO_PADDING, "{value} bytes", unless_empty=True),
)


def _plan(device: Allocator, signature: Signature, info: KernelInfo) -> LaunchPlan:
    max_bytes = device.native.limits["max-storage-buffer-binding-size"]
    fits = f"at most the device's max-storage-buffer-binding-size, {max_bytes:,} bytes"
    array_checks = (
        Check("device", "equals", device.native, SAME_DEVICE, "one on another"),
        Check("nbytes", "is at most", max_bytes, fits, "{value:,}"),
        *(_FOR_KERNELS_THAT_MEASURE if signature.measures_arrays else ()),
    )
    max_groups = device.native.limits["max-compute-workgroups-per-dimension"]
    need = f"the grid must be within the device's max-compute-workgroups-per-dimension of {max_groups}"
    grid_checks = [Check(f"grid_{axis}", "is at most", max_groups, need, "{subject.grid}") for axis in "xyz"]
    return make_plan(
        f"{info.label} on {device.backend}",
        signature,
        order=info.order,
        array_checks=lambda parameter: array_checks,
        geometry_checks=(*without_cuda_options(device.backend), *grid_checks),
    )


class WebGpuProgram(Program):
    """Its `code` is the pipeline."""

    def __init__(
        self, device: Allocator, submitter: Submitter, pipeline: Pipeline, signature: Signature, info: KernelInfo
    ) -> None:
        plan, reader = _plan(device, signature, info), WebGpuReader(device.native)
        super().__init__(device=device, info=info, signature=signature, plan=plan, reader=reader, code=pipeline)
        self._submitter = submitter
        self._writes = [is_writable(slot.parameter.type) for slot in plan.slots]

    def fast_path(self, sample: Launch, fallback: Call, follows_environment: bool) -> Call | None:
        return None if follows_environment else fast_path.remembering(self, WebGpuProgram.dispatch, sample, fallback)

    def _bind(self, code: Pipeline, launch: Launch) -> Step:
        values = [self._to_bind(slot, value) for slot, value in zip(self.plan.slots, launch.values, strict=True)]
        return partial(untraced(self.dispatch), code, values, launch.geometry.grid)

    def _to_bind(self, slot: Slot, value: Any) -> Any:
        pointer = slot.parameter.type
        if not isinstance(value, ArrayView) or not isinstance(pointer, Pointer):
            return value
        if not value.nbytes:  # A binding cannot be empty, so it gets one element that no result depends on.
            buffer, _ = self.device.allocate(pointer.min_bytes)
            return buffer
        return value if value.is_numpy else value.memory

    def dispatch(self, pipeline: Pipeline, values: list[Any], grid: Triple) -> None:
        """Each value is the bytes of a uniform, one of wgpu's objects, or a host array or image to be copied."""
        internals.check_process()
        uniforms = {binding: bytearray(size) for binding, size in pipeline.uniform_sizes.items()}
        resources, on_host = [], []
        written: dict[Any, bool] = {}
        for position, (slot, value) in enumerate(zip(self.plan.slots, values, strict=True)):
            if type(value) is bytes:
                uniforms[slot.parameter.binding][slot.offset : slot.offset + len(value)] = value
            elif isinstance(value, (ArrayView, HostImage)):
                on_host.append((slot.parameter, value))
            else:
                self._check_can_bind(position, value, written)
                resources.append((slot.parameter.binding, value))
        try:
            if on_host:
                staging = Staging(self.device)
                resources += [(parameter.binding, staging.upload(parameter, value)) for parameter, value in on_host]
            self._submitter.dispatch(pipeline, resources, uniforms, grid)
            if on_host:
                staging.copy_back()
        except wgpu.GPUError as error:
            message = " ".join(str(error).split())
            raise LaunchError(f"{self.plan.label}: {type(error).__name__}: {message}") from None

    def _check_can_bind(self, position: int, resource: Any, written: dict[Any, bool]) -> None:
        """What a plan cannot check: it may change before each dispatch, or it concerns two arguments."""
        if getattr(resource, "map_state", "unmapped") != "unmapped":
            raise argument_error(self.plan, position, Mismatch("an unmapped buffer", "a mapped one"))
        writes = self._writes[position]
        if written.setdefault(resource, writes) != writes:
            need = "a buffer of its own, since WebGPU cannot bind one as both read and read_write"
            raise argument_error(self.plan, position, Mismatch(need, "one that is given twice"))
