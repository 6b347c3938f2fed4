"""A CUDA kernel on the CPU: what it takes for each parameter, its plan, and the launch of a checked call."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from ...interop import host, resident
from ...interop.view import ArrayView, Mismatch, describe
from ...launch import capture
from ...launch.allocator import Allocator
from ...launch.checked import AddressReader, Launch, arrays_of
from ...launch.device_array import DeviceArray, is_on_a_software_adapter
from ...launch.images import HostImage, cuda_image
from ...launch.plan import LaunchPlan, Slot, make_cuda_plan, without_cuda_options
from ...launch.program import Program, Step
from ...launch.scope import untraced
from ...model.compilation import Compiled
from ...model.description import KernelInfo
from ...model.signature import Signature
from ..device import ModuleFunction, Modules
from . import images
from .module import Function
from .parameters import ParameterBlock

if TYPE_CHECKING:
    from ..variables import KernelVariables

_MAX_SHARED_BYTES = 99 << 10  # What every GPU from compute capability 8.0 on gives a block.
_NOT_PASSED = "that a pointer in memory leads to"  # Messages put "the argument" before a region's name.


class _CpuReader(AddressReader):
    def array(self, value: Any) -> ArrayView | None:
        """Take the device arrays of the host and of a software adapter too. With no GPU, `to_device` gives those."""
        if value is None:
            return None
        if host.is_array(value):
            return host.view_of(value)
        backend, _ = resident.place_of(value) or ("", None)
        if backend not in ("cpu", "host") and not is_on_a_software_adapter(value):
            raise Mismatch("a NumPy array, or a device array that is on no GPU", describe(value))
        return resident.view_of(value, backend)

    def image(self, slot: Slot, value: Any) -> HostImage:
        image = cuda_image(slot, value, need="a NumPy image")
        images.check_size(image)
        return image


class _CpuFunction(ModuleFunction):
    def _find(self, symbol: str) -> None:
        self.kernel: Function = self.module.function(symbol)


def _plan(label: str, device: Allocator, kernel: Function, signature: Signature, info: KernelInfo) -> LaunchPlan:
    """Plan as for a GPU. Its driver packs the parameters, so here each slot moves to where the kernel reads it."""
    plan = make_cuda_plan(
        label,
        signature,
        info,
        device_name=device.name,
        max_threads=kernel.max_threads,
        max_shared=_MAX_SHARED_BYTES - kernel.static_shared_bytes,
        address="start",  # An array that it borrows has no address.
        geometry_checks=without_cuda_options(device.backend, ("stream", "cluster")),
    )
    packed = dict(zip(sorted(slot.offset for slot in plan.slots), kernel.parameter_offsets, strict=True))
    slots = [slot.replace(offset=packed[slot.offset]) for slot in plan.slots]
    return plan.replace(
        slots=tuple(slots), parameter_bytes=kernel.parameter_bytes, copies_host_arrays=not info.is_triton
    )


class CpuProgram(Program):
    """A program whose `code` is its kernel, which holds the module."""

    def __init__(
        self, device: Allocator, modules: Modules, compiled: Compiled, signature: Signature, info: KernelInfo
    ) -> None:
        label = f"{info.label} on {device.backend}"
        self._function = function = _CpuFunction(modules, compiled, signature, info, label)
        self.has_variables = bool(compiled.variables)
        plan = _plan(label, device, function.kernel, signature, info)
        super().__init__(
            device=device, info=info, signature=signature, plan=plan, reader=_CpuReader(), code=function.kernel
        )

    def shared_bytes(self) -> int:
        return self._function.kernel.static_shared_bytes

    def variable(self, name: str) -> DeviceArray:
        self.open_code()
        self.has_variables = True  # A bare binary lists none.
        return self._function.variable(self.device, name)

    def close(self) -> None:
        self._function.release()
        super().close()

    def shares_staging(self, launch_count: int) -> bool:
        """One launch is quicker by itself. The checks need to know each argument's own bounds."""
        return launch_count > 1 and not self.info.has_checks and self.plan.copies_host_arrays

    def _bind(self, code: Function, launch: Launch) -> Step:
        """Hold the variables too, since a bound launch outlasts `close`."""
        return partial(untraced(self._run), code, launch, self._function.variables)

    def run(self, code: Function, launch: Launch) -> None:
        self._run(code, launch, self._function.variables)

    def _run(self, kernel: Function, launch: Launch, variables: KernelVariables | None) -> None:
        info, geometry = self.info, launch.geometry
        if variables:
            variables.check()
            variables.copy_in()
        block = ParameterBlock(self.plan, launch, copies_all=info.has_checks)
        regions = _regions(self.device, block, self._names(launch)) if info.has_checks else ()
        kernel.run(block.data, geometry.grid, geometry.block, geometry.shared, regions, info.allowed_races)
        block.copy_back()
        if variables:
            variables.copy_out()

    def _names(self, launch: Launch) -> dict[int, str]:
        """Return what each array of a launch is given for, by its `id`."""
        names: dict[int, str] = {}
        for array in arrays_of(self.plan, launch.args):
            is_known = id(array.value) in names
            names[id(array.value)] = f"{names[id(array.value)]} or {array.name}" if is_known else array.name
        return names


def _regions(own_device: Allocator, block: ParameterBlock, names: dict[int, str]) -> list[tuple[str, int, int]]:
    """List the memory that a kernel may use: the arrays that it is given, and device arrays of which it has no part."""
    given = []
    for view, (address, nbytes) in block.extents:
        array = view.memory if view.is_numpy else view.array
        given.append((names[id(array)], address, nbytes))
    others = []
    for device in {own_device, *capture.devices_in_use}:  # Those of other packages' runtimes too.
        for start, nbytes in getattr(device, "allocations", list)():
            if not any(start <= address < start + nbytes for _, address, _ in given):
                others.append((_NOT_PASSED, start, nbytes))
    return given + others
