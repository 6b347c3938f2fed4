"""The last resort: the author's NumPy reference, behind the same checks as a kernel."""

from __future__ import annotations

from .. import backends
from ..launch import values as arguments
from ..launch.kernel import Identity, Kernel, nothing
from ..launch.values import Mismatch
from ..model import dtypes
from ..model.errors import BackendUnavailable, KernelNotFound, LaunchError
from ..model.signature import Signature
from ..package.choice import qualified
from . import Device

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    from ..launch.kernel import Step
    from ..launch.options import Launch
    from ..model.description import Entry
    from ..model.signature import Parameter, Variant
    from ..package.family import Family


def native_device(wanted: Any) -> str:
    return "host"


def device_of(value: Any) -> None:
    return None


class HostDevice(Device):
    backend = "host"

    def allocate(self, nbytes: int) -> tuple[bytearray, None]:
        return bytearray(nbytes), None

    def write(self, memory: bytearray, array: Any) -> None:
        memory[:] = array.tobytes()

    def read(self, memory: bytearray, array: Any) -> None:
        arguments.fill(array, memory)


def create(native: str) -> Device:
    return HostDevice(native, "the host")


def resolve_function(path: str) -> Callable[..., Any]:
    from pkgutil import resolve_name

    try:
        function: Callable[..., Any] = resolve_name(path)
    except (ImportError, AttributeError) as error:
        raise KernelNotFound(f"cannot import {path}: {error}") from error
    return function


def _taken(function: Callable[..., Any], count: int, offered: dict[str, Any]) -> dict[str, Any]:
    """Those of the offered keywords that the function names, after its first `count` parameters."""
    import inspect

    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:
        return {}
    filled = [it.name for it in parameters if it.kind in (it.POSITIONAL_ONLY, it.POSITIONAL_OR_KEYWORD)][:count]
    takes_all = any(it.kind == it.VAR_KEYWORD for it in parameters)
    names = {it.name for it in parameters}
    return {key: value for key, value in offered.items() if (takes_all or key in names) and key not in filled}


def call_with(function: Callable[..., Any], args: Sequence[Any], offered: dict[str, Any]) -> Any:
    return function(*args, **_taken(function, len(args), offered))


class Reference:
    def __init__(self, family: Family, entry: Entry, variant: Variant) -> None:
        self.label = qualified(family, entry)
        if entry.reference is None:
            raise BackendUnavailable(f"{self.label} has no `reference` in its table")
        self.family, self.entry, self.variant, self.reference = family, entry, variant, entry.reference
        self.choice = entry.axes.choice(variant)

    def keywords(self) -> dict[str, Any]:
        choice = self.choice
        return {"dtype": choice.dtype, "size": choice.size, "flags": choice.flags, **dict(choice.params)}

    def call(self, args: Sequence[Any], options: dict[str, Any]) -> None:
        geometry = {name: options.get(name) for name in ("threads", "grid", "block")}
        returned = call_with(resolve_function(self.reference), args, {**self.keywords(), **geometry})
        if arguments.is_host_array(returned) and not any(returned is value or returned.base is value for value in args):
            raise LaunchError(f"{self.reference} returned a new array; a reference writes into its arguments")

    def _signature(self) -> Signature:
        first, variant = self.entry.implementations[0], self.variant.replace(profile=None)
        for build in first.builds:
            if build.variant == variant or build.variant.dtype == variant.dtype:
                return build.signature
        # No compiler has seen this dtype, so whatever had the default one may have changed.
        parameters = self.entry.parameters(first)
        unsure = first.builds[0].variant.dtype if first.builds else None
        loose = [
            it.replace(kind=it.kind if it.kind == "buffer" else "opaque", dtype=None, size=0, minimum=0)
            for it in parameters
        ]
        chosen = (
            it if it.dtype != unsure or it.kind in ("texture", "surface") else other
            for it, other in zip(parameters, loose, strict=True)
        )
        return Signature("", "", tuple(chosen))

    def load(self) -> Kernel:
        device = backends.open_device("host")
        name = f"{self.family.module}.{self.entry.name}@{self.entry.implementations[0].digest}"
        return device.cache._obtain(self.variant.replace(name=name), lambda: self._load(device))

    def _load(self, device: Device) -> Kernel:
        signature = self._signature()
        function = resolve_function(self.reference)
        if self.choice.flags and not _taken(function, len(signature.parameters), {"flags": ()}):
            raise BackendUnavailable(f"{self.reference} takes no `flags` keyword, so it cannot honour {self.choice}")
        return HostKernel(device, Identity(self.label, self.entry.name, "reference"), signature, self, 0)


class HostKernel(Kernel):
    def _prepare(self, code: Reference, args: tuple[Any, ...], launch: Launch) -> Step:
        launch.refuse_cuda_options(self.backend)
        values = self._each(_checked, args)
        geometry = {name: getattr(launch, name) for name in ("threads", "grid", "block")}
        options = {name: sizes[0] if len(sizes) == 1 else sizes or None for name, sizes in geometry.items()}
        return nothing if launch.is_empty else lambda: code.call(values, options)


def _checked(parameter: Parameter, value: Any) -> Any:
    if parameter.kind in ("texture", "surface"):
        if arguments.texture_levels(parameter, value) is None:
            raise Mismatch("a NumPy image", arguments.describe(value))
    elif parameter.kind == "buffer" and value is not None:
        if array := arguments.resident(value, "host"):
            import numpy

            value = numpy.ndarray(value.shape, value.dtype, array.memory)
        if not arguments.is_host_array(value):
            raise Mismatch("a NumPy array", arguments.describe(value))
        arguments.check_buffer(parameter, arguments.host_view(value))
    elif parameter.kind in ("scalar", "vector", "struct") and (parameter.dtype in dtypes.SCALARS or parameter.size):
        arguments.pack(parameter, value)
    return value
