"""An op on JAX's arrays: one FFI call, with the author's `backward` as its VJP.

This is imported when an op first gets such an array.
"""

from functools import partial
from operator import is_
from typing import Any

import jax

from ...backends import devices
from ...backends.device import Device
from ...interop import host
from ...interop.view import Mismatch
from ...launch import capture, scope
from ...model import dtypes
from ...model.errors import ArgumentError
from ..call import UNNAMED, WORKSPACE, Call, as_outputs, map_outputs
from ..definition import Definition
from ..libraries import ArrayLibrary
from . import meshes, repeats
from .gradients import differentiable_call
from .pinned import Ordinal, ordinal_of, pinned_runner
from .primitive import primitive
from .runner import backend_for_cpu
from .site import Operand, Site, describe, enrolled

scope.tell_jax()  # JAX may have been imported within `lux.options`.


class JaxArrays(ArrayLibrary):
    """JAX's arrays, which are only traced. The op runs when XLA calls `handler`, on arrays over its own buffers."""

    def owns(self, value: Any) -> bool:
        return isinstance(value, jax.Array) or host.is_array(value)


def call(op: Definition, given: Call, first: str) -> Any:
    if given.backend is None:
        return _call(op, given, first)
    with scope.entered(scope.Scope(backend=given.backend)):
        return _call(op, given, first)


def _call(op: Definition, given: Call, first: str) -> Any:
    if capture.open_captures:
        capture.refuse(f"a call of {op.label} on JAX's arrays", "use jax.jit")
    if given.stream is not None:
        raise ArgumentError(f"{op.label}: with JAX's arrays it runs on XLA's stream, and takes no stream=")
    for name, array in given.arrays.items():
        if not isinstance(array, jax.Array):
            JaxArrays().check_owns(op.label, given.arrays, first)
            given.arrays[name] = _from_numpy(op.label, name, array)
    inputs = list(given.arrays.values())
    types = list(map(jax.typeof, inputs))
    concrete = [array for array in inputs if not isinstance(array, jax.core.Tracer)]
    site, result = _site_of(op, given, types, concrete[0].sharding if concrete else None)
    fitted = meshes.fitted(site, inputs, types)
    if len(concrete) == len(inputs) and given.backend is None and all(map(is_, fitted, inputs)):
        repeats.remember(op, given, site, result)
    if len(concrete) == len(inputs) or all(map(_is_only_batched, inputs)):
        outputs = iter(primitive.bind(*fitted, site=site))
    else:
        outputs = iter(differentiable_call(op, site, given.scalars, fitted))
    return map_outputs(lambda _: next(outputs), result)


def _is_only_batched(array: Any) -> bool:
    """Tell an array that nothing but `vmap` traces. It needs no VJP, which would take longer than all the rest."""
    while hasattr(type(array), "batch_dim"):
        array = array.val
    return not isinstance(array, jax.core.Tracer)


def _from_numpy(label: str, name: str, array: Any) -> Any:
    """Return an input as JAX's array, unless that would change it."""
    try:
        host.view_of(array)
    except Mismatch as mismatch:
        raise ArgumentError(f"{label}: {name} {mismatch}") from None
    _check_is_not_narrowed(label, name, array.dtype)
    return jax.numpy.asarray(array)


def _check_is_not_narrowed(label: str, name: str, dtype: Any) -> None:
    narrow = jax.dtypes.canonicalize_dtype(dtype, allow_extended_dtype=True)
    if narrow != dtype:
        raise ArgumentError(
            f"{label}: {name} is of {dtype}, which JAX would narrow to {narrow}. "
            f'Use {narrow}, or jax.config.update("jax_enable_x64", True)'
        )


def _site_of(op: Definition, given: Call, types: list[Any], sharding: Any) -> tuple[Site, Any]:
    """Check a call, unless one like it has passed. Return its site, and its result as layouts."""
    version = enrolled(op)
    key = version, *given.arrays, *types, sharding, repr(given.scalars), repeats.environment()
    checked = repeats.checked.get(key)
    if checked is None:
        inputs = _inputs(op, given)
        result, workspace_bytes = op.traced_outputs(given, partial(_likely_device, op, sharding))
        results = _results(op, result, workspace_bytes)
        description = describe(version, [operand.name for operand in (*inputs, *results)], given.scalars)
        site = Site(description, inputs, results)
        if op.function:
            pinned_runner(site).pin_as_traced(_likely_ordinals(sharding))
        checked = site, result
        repeats.keep(key, checked)
    return checked


def _likely_ordinals(sharding: Any) -> set[Ordinal]:
    """Guess where a call will run. If the guess is wrong, a function is pinned as JAX compiles it."""
    if sharding:
        return set(map(ordinal_of, sharding.addressable_devices))
    default = jax.config.jax_default_device or jax.default_backend()
    platform = getattr(default, "platform", default)  # A default device may be a platform's name.
    return set(map(ordinal_of, jax.local_devices(backend=platform)))


def _likely_device(op: Definition, sharding: Any) -> Device | None:
    """Guess the device, since a tracer has none. If a wrong guess changes a shape, the op says so when it runs."""
    device = min(sharding.addressable_devices, key=lambda device: device.id) if sharding else jax.local_devices()[0]
    if device.platform == "gpu":
        return devices.open_device("cuda", device.local_hardware_id)
    backend = backend_for_cpu(op, scope.current())
    return devices.open_device(backend) if backend else None


def _inputs(op: Definition, given: Call) -> tuple[Operand, ...]:
    inputs = []
    for name, array in given.arrays.items():
        if op.writes(name):
            raise ArgumentError(f"{op.label} would write into {name}, and JAX's arrays cannot be changed")
        _check_is_not_narrowed(op.label, name, array.dtype)
        inputs.append(Operand(name, array.shape, array.dtype, op.independent_axes.get(name)))
    return tuple(inputs)


def _results(op: Definition, result: Any, workspace_bytes: int) -> tuple[Operand, ...]:
    results = []
    for position, output in enumerate(as_outputs(result)):
        if output is not None:
            name, dtype = op.output_name(position), dtypes.to_numpy(output.dtype)
            _check_is_not_narrowed(op.label, name.replace(UNNAMED, "its output "), dtype)
            results.append(Operand(name, tuple(output.shape), dtype, op.independent_axes.get(name)))
    if workspace_bytes:
        results.append(Operand(WORKSPACE, (workspace_bytes,), dtypes.to_numpy("uint8")))
    return tuple(results)
