"""The host: it runs the author's NumPy reference, behind the same checks as a kernel."""

from __future__ import annotations

import sys
from functools import partial

from ..interop import host, resident
from ..interop.view import Mismatch, describe, unwrapped, with_replaced
from ..launch.checked import ArgumentReader
from ..launch.images import host_image
from ..launch.launcher import untraced
from ..launch.plan import make_plan, without_cuda_options
from ..launch.program import Program
from ..model.errors import BackendUnavailable, KernelNotFound, LaunchError
from ..model.signature import BitField, Sampler, Scalar, Vector, is_value
from .host_memory import HostMemoryDevice

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    from ..interop.view import ArrayView
    from ..launch.checked import Launch
    from ..launch.images import HostImage
    from ..launch.plan import Slot
    from ..launch.program import Step
    from ..model.compilation import Compiled
    from ..model.description import KernelInfo
    from ..model.signature import Signature
    from ..model.variants import Specialization
    from .device import Device

_GEOMETRY_KEYWORDS = ("threads", "grid", "block")


class AuthorFunction:
    """A reference or a `cases` function. It gets the variant's values as keywords, as far as it names them."""

    def __init__(self, path: str, specialization: Specialization) -> None:
        self.path = path
        self.keywords = {
            "dtype": specialization.dtype,
            "size": specialization.size,
            "flags": specialization.flags,
            **dict(specialization.params),
        }

    def _function(self) -> Callable[..., Any]:
        from pkgutil import resolve_name

        try:
            function: Callable[..., Any] = resolve_name(self.path)
        except (ImportError, AttributeError) as error:
            raise KernelNotFound(f"cannot import {self.path}: {error}") from error
        return function

    def accepted(self, keywords: dict[str, Any], argument_count: int) -> dict[str, Any]:
        """Those of the keywords that the function takes after this many positional arguments."""
        import inspect

        try:
            parameters = inspect.signature(self._function()).parameters.values()
        except ValueError:
            return {}
        positional = [
            each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
        ]
        takes_any = any(each.kind == each.VAR_KEYWORD for each in parameters)
        names = set(keywords) if takes_any else {each.name for each in parameters}
        names -= set(positional[:argument_count])
        return {name: value for name, value in keywords.items() if name in names}

    def call(self, args: Sequence[Any], **more: Any) -> Any:
        return self._function()(*args, **self.accepted(self.keywords | more, len(args)))


@untraced
def run_reference(reference: AuthorFunction, args: Sequence[Any], options: dict[str, Any]) -> None:
    returned = reference.call(args, **{name: options.get(name) for name in _GEOMETRY_KEYWORDS})
    if host.is_array(returned) and not any(returned is value or returned.base is value for value in args):
        raise LaunchError(f"{reference.path} returned a new array; a reference writes into its arguments")


class HostDevice(HostMemoryDevice):
    backend = "host"

    def allocate(self, nbytes: int) -> tuple[bytearray, None]:
        try:
            return bytearray(nbytes), None
        except MemoryError:
            raise LaunchError(f"{self.name} cannot allocate {nbytes:,} bytes") from None

    def bytes_of(self, memory: bytearray, nbytes: int) -> memoryview:
        return memoryview(memory)[:nbytes]

    def load(self, compiled: Compiled, signature: Signature, info: KernelInfo) -> Program:
        """Its code is the path of the reference."""
        reference = AuthorFunction(compiled.data.decode(), info.specialization)
        takes_flags = reference.accepted({"flags": ()}, len(signature.parameters))
        if info.specialization.flags and not takes_flags:
            raise BackendUnavailable(
                f"{reference.path} takes no `flags` keyword, so it cannot honour {info.specialization}"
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
    """A device array on the host, or in a `lux.pointer`, as a NumPy array. Anything else as it is."""
    value = unwrapped(value)
    if host.is_array(value) and isinstance(value, sys.modules["numpy"].matrix):
        return value.A  # A reference's `*` would multiply matrices.
    view = resident.view_of(value, HostDevice.backend)
    if view is None:
        return value
    import numpy

    return numpy.ndarray(value.shape, value.dtype, view.memory, view.offset)


def _as_it_is_now(value: Any) -> Any:
    """A kernel gets a value's bytes when it is bound or captured. A reference must not see later changes either."""
    return with_replaced(value, lambda item: item.copy() if _is_numpy_memory(item) else item)


def _is_numpy_memory(value: Any) -> bool:
    return host.is_array(value) or type(value).__name__ == "void"


def for_a_reference(slot: Slot, value: Any) -> Any:
    """A struct that is given in parts comes as a dict of all its fields. Those left out are zero, or None."""
    if not slot.has_parts:
        return _as_it_is_now(value) if is_value(slot.parameter.type) else _as_numpy(value)
    from ..launch.composites import parts_of

    parts = parts_of(slot, value)
    if parts is None or (parts and parts[0].key is None):
        return for_a_reference(parts[0].slot, value) if parts else _as_it_is_now(value)
    if isinstance(slot.parameter.type, Vector):
        return [for_a_reference(part.slot, part.value) for part in parts]
    given = {part.slot.parameter.name: for_a_reference(part.slot, part.value) for part in parts}
    return {member.parameter.name: _zero(member) for member in slot.members} | given


def _zero(slot: Slot) -> Any:
    type_ = slot.parameter.type
    if isinstance(type_, Vector):
        return [_zero(slot.members[0]) for _ in range(type_.count)]
    if slot.has_parts:
        return for_a_reference(slot, {})
    return 0 if isinstance(type_, (Scalar, BitField)) else None


class _HostReader(ArgumentReader):
    def array(self, value: Any) -> ArrayView | None:
        if value is None:
            return None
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
        """A reference takes any value for a parameter whose type is not known."""
        type_ = slot.parameter.type
        if isinstance(type_, Scalar) or (is_value(type_) and type_.size):
            super().value(slot, value)


class _HostProgram(Program):
    def _bind(self, code: AuthorFunction, launch: Launch) -> Step:
        args = list(map(for_a_reference, self.plan.slots, launch.args))
        options = {}
        for name in _GEOMETRY_KEYWORDS:
            sizes = getattr(launch.options, name)
            options[name] = sizes[0] if len(sizes) == 1 else sizes or None
        step = partial(run_reference, code, args, options)
        vars(step)["launch"] = launch  # Its device arrays must not go back to the pool.
        return step
