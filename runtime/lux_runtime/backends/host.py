"""The host: it runs the author's NumPy reference, behind the same checks as a kernel."""

import sys
from functools import cached_property, partial
from typing import Any

from ..interop import host, resident
from ..interop.view import ArrayView, Mismatch, describe, held_values, unwrapped, with_replaced
from ..launch.checked import ArgumentReader, Launch, arrays_of
from ..launch.device_array import DeviceArray, is_on_a_software_adapter
from ..launch.images import HostImage, host_image, is_sampled
from ..launch.plan import Slot, make_plan, without_cuda_options
from ..launch.program import Program, Step
from ..launch.scope import untraced
from ..launch.structs import defaults_for, parts_of
from ..launch.values import unpack
from ..model.compilation import Compiled
from ..model.description import KernelInfo
from ..model.errors import BackendUnavailable, LaunchError
from ..model.signature import BitField, Sampler, Scalar, Signature, Vector, in_order, is_value
from ..model.variants import ignored_name_message
from .device import Device, HostMemoryDevice
from .reference import GEOMETRY_KEYWORDS, AuthorFunction, run_checked


class HostDevice(HostMemoryDevice):
    backend = "host"

    def is_a_gpu(self) -> bool:
        return False

    def allocate(self, nbytes: int) -> tuple[bytearray, None]:
        try:
            return bytearray(nbytes), None
        except MemoryError:
            raise LaunchError(f"{self.name} cannot allocate {nbytes:,} bytes") from None

    def bytes_of(self, memory: bytearray, nbytes: int) -> memoryview:
        return memoryview(memory)[:nbytes]

    def load(self, compiled: Compiled, signature: Signature, info: KernelInfo) -> Program:
        """Load a reference, whose path is the compiled code."""
        names = [parameter.name for parameter in in_order(signature.parameters, info.order)]
        reference = AuthorFunction(compiled.data.decode(), info.specialization, names)
        for name in info.significant:
            keyword = "flags" if name in info.specialization.flags else name
            if not reference.heeds(keyword):
                raise BackendUnavailable(
                    ignored_name_message(reference.path, name, f"It takes no `{keyword}`: add that parameter")
                )
        # A reference has no blocks, so it takes any.
        signature = signature.replace(fixed_block=())
        label = f"{info.label} on {self.backend}"
        plan = make_plan(label, signature, order=info.order, geometry_checks=without_cuda_options(self.backend))
        return _HostProgram(
            device=self, info=info, signature=signature, plan=plan, reader=_HostReader(), code=reference
        )


_DEVICE = HostDevice("host", "the host")


def open_device(wanted: Any) -> Device:
    return _DEVICE


def device_of(value: Any) -> None:
    return None


def _as_numpy(value: Any) -> Any:
    """Return a NumPy array for a device array on the host or a `lux.pointer`, and any other value as it is."""
    value = unwrapped(value)
    if host.is_array(value) and isinstance(value, sys.modules["numpy"].matrix):
        return value.A  # A reference's `*` would multiply matrices.
    view = resident.view_of(value, HostDevice.backend)
    if view is None:
        return value
    import numpy

    return numpy.ndarray(value.shape, value.dtype, view.memory, view.offset, view.strides)


def _as_it_is_now(value: Any) -> Any:
    """Copy a value. A kernel gets its bytes when it is bound or captured, so a reference must see no later change."""
    return with_replaced(value, lambda item: item.copy() if _is_numpy_memory(item) else item)


def _is_numpy_memory(value: Any) -> bool:
    return host.is_array(value) or type(value).__name__ == "void"


def for_a_reference(slot: Slot, value: Any) -> Any:
    """Return an argument as a reference gets it. A struct in parts is a dict of all its fields, with their defaults."""
    if not slot.has_parts:
        return _as_given(slot, value)
    return _with_all_fields(slot, value, defaults_for(slot, value).ljust(slot.size, b"\0"))


def _as_given(slot: Slot, value: Any) -> Any:
    if is_sampled(value):
        return value.image
    return _as_it_is_now(value) if is_value(slot.parameter.type) else _as_numpy(value)


def _with_all_fields(slot: Slot, value: Any, defaults: bytes) -> Any:
    """Fill in the fields that a value leaves out. `defaults` begins with the bytes of this slot."""
    parts = parts_of(slot, value) if slot.has_parts else None
    if parts is None:
        return _as_given(slot, value)
    values = [_with_all_fields(part.slot, part.value, defaults[part.offset :]) for part in parts]
    if parts and parts[0].key is None:
        return values[0]
    if isinstance(slot.parameter.type, Vector):
        return values
    fields = {member.parameter.name: _default(member, defaults[member.offset :]) for member in slot.members}
    return fields | {part.slot.parameter.name: item for part, item in zip(parts, values, strict=True)}


def _default(slot: Slot, defaults: bytes) -> Any:
    type_ = slot.parameter.type
    if isinstance(type_, Vector):
        return [_default(slot.members[0], defaults[index * type_.stride :]) for index in range(type_.count)]
    if slot.has_parts:
        return _with_all_fields(slot, {}, defaults)
    return unpack(type_, defaults[: type_.size]) if isinstance(type_, (Scalar, BitField)) else None


class _HostReader(ArgumentReader):
    def array(self, value: Any) -> ArrayView | None:
        if value is None:
            return None
        if is_on_a_software_adapter(value):
            value = value.numpy()
        view = host.view_of(value) if host.is_array(value) else resident.view_of(value, HostDevice.backend)
        if view is None:
            raise Mismatch("a NumPy array", describe(value))
        return view

    def image(self, slot: Slot, value: Any) -> HostImage | None:
        if isinstance(slot.parameter.type, Sampler):
            return None
        image = host_image(slot, value)
        if image is None:
            raise Mismatch("a NumPy image", describe(value))
        return image

    def value(self, slot: Slot, value: Any) -> None:
        """Check a value, unless its parameter's type is not known. Then a reference takes any."""
        type_ = slot.parameter.type
        if isinstance(type_, Scalar) or (is_value(type_) and type_.size):
            super().value(slot, value)


class _HostProgram(Program):
    @cached_property
    def _written(self) -> list[int]:
        return [position for position, slot in enumerate(self.plan.slots) if slot.is_written]

    def run(self, code: AuthorFunction, launch: Launch) -> None:
        if launch.is_plain:
            options = {} if code.takes_only_arguments else _geometry_of(launch)
            run_checked(code, launch.args, options, self._written, launch.outputs)
        else:
            super().run(code, launch)

    def _bind(self, code: AuthorFunction, launch: Launch) -> Step:
        on_adapter = {id(value): value for value in held_values(launch.args) if is_on_a_software_adapter(value)}
        copies = {key: array.numpy() for key, array in on_adapter.items()}
        given = with_replaced(launch.args, lambda value: copies.get(id(value), value)) if copies else launch.args
        args = list(map(for_a_reference, self.plan.slots, given))
        within = [array.value for array in arrays_of(self.plan, given) if array.path and array.slot.is_written]
        outputs, options = _outputs_among(args, launch), _geometry_of(launch)
        step = partial(untraced(run_checked), code, args, options, self._written, outputs, list(map(_as_numpy, within)))
        if copies:
            step = partial(_run_on_copies, step, list(zip(on_adapter.values(), copies.values(), strict=True)))
        vars(step)["launch"] = launch  # Its device arrays must not go back to the pool.
        return step


def _geometry_of(launch: Launch) -> dict[str, Any]:
    """Return a launch's sizes as a reference gets them."""
    options = {}
    for name in GEOMETRY_KEYWORDS:
        sizes = getattr(launch.options, name)
        options[name] = sizes[0] if len(sizes) == 1 else sizes or None
    return options


def _outputs_among(args: list[Any], launch: Launch) -> dict[str, Any]:
    """Return an op's outputs as the reference gets them. They are found by their memory."""
    arrays = list(filter(host.is_array, held_values(args)))
    outputs = {}
    for name, output in launch.outputs.items():
        extent = host.extent(_as_numpy(output))
        same = [array for array in arrays if host.extent(array) == extent]
        if same and same[0].size:
            outputs[name] = same[0]
    return outputs


def _run_on_copies(step: Step, arrays_and_copies: list[tuple[DeviceArray, Any]]) -> None:
    """Run a reference on arrays of a software adapter. With no GPU, `load()` and `to_device` give just that pair."""
    for array, copy in arrays_and_copies:
        copy[...] = array.numpy()
    before = [copy.tobytes() for _, copy in arrays_and_copies]
    step()
    for (array, copy), content in zip(arrays_and_copies, before, strict=True):
        if copy.tobytes() != content:
            array.write(copy)
