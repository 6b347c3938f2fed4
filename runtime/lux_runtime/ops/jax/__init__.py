"""An op on JAX's arrays: one FFI call, with the author's `backward` as its VJP.

This is imported when an op first gets such an array.
"""

from collections.abc import Callable, Iterable
from copy import copy
from functools import lru_cache, partial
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
from ..frameworks import gradient_name
from ..libraries import ArrayLibrary
from . import handler

Arrays = dict[str, Any]
Types = tuple[tuple[str, Any], ...]  # Names, each with its array's shape and dtype.

_MAX_REMEMBERED = 1024
_latest_functions: dict[tuple[str, str], tuple[Any, Any]] = {}  # By an op's name, with the `backward` that they have.

scope.tell_jax()  # JAX may have been imported within `lux.options`.


class JaxArrays(ArrayLibrary):
    """JAX's arrays, which are only traced. The op runs when XLA calls `handler`, on arrays over its own buffers."""

    def owns(self, value: Any) -> bool:
        return isinstance(value, jax.Array) or host.is_array(value)


def call(op: Definition, given: Call, first: str) -> Any:
    JaxArrays().check_owns(op.label, given.arrays, first)
    capture.refuse(f"a call of {op.label} on JAX's arrays", "use jax.jit")
    for name in filter(op.writes, given.arrays):
        raise ArgumentError(f"{op.label} would write into {name}, and JAX's arrays cannot be changed")
    if given.stream is not None:
        raise ArgumentError(f"{op.label}: with JAX's arrays it runs on XLA's stream, and takes no stream=")
    inputs = given.arrays = {name: _as_it_is(op.label, name, array) for name, array in given.arrays.items()}
    with scope.entered(scope.Scope(backend=given.backend)):
        result, workspace_bytes = op.traced_outputs(given, partial(_likely_device, op, inputs))
        results = _results(op, result, workspace_bytes)
        attribute = handler.attribute_for(op, given.scalars, [*inputs, *dict(results)])
        if any(isinstance(array, jax.core.Tracer) for array in inputs.values()):
            types = tuple([(name, jax.ShapeDtypeStruct(array.shape, array.dtype)) for name, array in inputs.items()])
            function = _functions_of(op)(attribute, tuple(given.scalars.items()), scope.current(), types, results)
        else:
            function = _forward(attribute, tuple(inputs), results)
    outputs = iter(function(_varying_alike(inputs, like=inputs.values())))
    return map_outputs(lambda _: next(outputs), result)


def _as_it_is(label: str, name: str, array: Any) -> Any:
    """Return an input as JAX's array, unless that would change it."""
    if host.is_array(array):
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


def _varying_alike(arrays: Any, like: Iterable[Any]) -> Any:
    """Make arrays vary along each axis of the mesh that one of `like` does, as a call under `shard_map` needs.

    For the inputs, this must be outside of the VJP, so that JAX sums their gradients along the axes that are added.
    """
    axes = frozenset().union(*map(_varying_axes, like))

    def varying(array: Any) -> Any:
        missing = axes - _varying_axes(array)
        return jax.lax.pcast(array, tuple(missing), to="varying") if missing else array

    return jax.tree.map(varying, arrays) if axes else arrays


def _varying_axes(array: Any) -> frozenset[Any]:
    type_ = jax.typeof(array)
    manual = getattr(type_, "manual_axis_type", None)
    return frozenset(manual.varying if manual else type_.vma)


def _likely_device(op: Definition, inputs: Arrays) -> Device | None:
    """Guess the device, since a tracer has none. If a wrong guess changes a shape, the op says so when it runs."""
    concrete = [array for array in inputs.values() if not isinstance(array, jax.core.Tracer)]
    device = min(concrete[0].devices(), key=lambda device: device.id) if concrete else jax.local_devices()[0]
    if device.platform == "gpu":
        return devices.open_device("cuda", device.local_hardware_id)
    backend = handler.backend_for_cpu(op, scope.current())
    return devices.open_device(backend) if backend else None


def _results(op: Definition, result: Any, workspace_bytes: int) -> Types:
    """Return the buffers that XLA must give: each output that is not None, and then any workspace."""
    results = []
    for position, output in enumerate(as_outputs(result)):
        if output is not None:
            name, dtype = op.output_name(position), dtypes.to_numpy(output.dtype)
            _check_is_not_narrowed(op.label, name.replace(UNNAMED, "its output "), dtype)
            results.append((name, jax.ShapeDtypeStruct(output.shape, dtype)))
    if workspace_bytes:
        results.append((WORKSPACE, jax.ShapeDtypeStruct((workspace_bytes,), "uint8")))
    return tuple(results)


def _call(attribute: str, names: tuple[str, ...], results: Types, inputs: Arrays) -> list[Any]:
    # One call for each member of a batch. Nothing says that the kernels keep their rows apart.
    ffi_call = jax.ffi.ffi_call(handler.TARGET, list(dict(results).values()), vmap_method="sequential")
    buffers = ffi_call(*[inputs[name] for name in names], call=attribute)
    outputs = [buffer for (name, _), buffer in zip(results, buffers, strict=True) if name != WORKSPACE]
    return list(_varying_alike(outputs, like=inputs.values()))


@lru_cache(_MAX_REMEMBERED)
def _forward(attribute: str, names: tuple[str, ...], results: Types) -> Any:
    """Return a function from a dict of inputs to a list of outputs. Equal ops share it, and so compile once."""
    return jax.jit(partial(_call, attribute, names, results))


def _functions_of(op: Definition) -> Callable[..., Any]:
    """Return `_differentiable` for this op, with a cache. Equal ops share that, until one has another `backward`."""
    if op.jax_functions is None:
        backward, functions = _latest_functions.get(op.operator_name, (None, None))
        if functions is None or backward != op.given_backward:
            functions = lru_cache(_MAX_REMEMBERED)(partial(_differentiable, op))
            _latest_functions[op.operator_name] = op.given_backward, functions
        op.jax_functions = functions
    return op.jax_functions


def _differentiable(
    op: Definition,
    attribute: str,
    scalars: tuple[tuple[str, Any], ...],
    call_scope: scope.Scope,
    types: Types,
    results: Types,
) -> Any:
    """Return a function like `_forward`'s, with the op's rule for gradients.

    JAX keeps what it has traced while the jitted function lives. So nothing in that may refer to the function, nor
    to the op, which holds it.
    """
    bare_op = copy(op)
    vars(bare_op).update(jax_functions=None, on_fast_path=None)

    def forward(inputs: Arrays) -> list[Any]:
        return _call(attribute, tuple(dict(types)), results, inputs)

    if not any(map(_is_inexact, dict(results).values())):
        return jax.jit(lambda inputs: forward(jax.lax.stop_gradient(inputs)))
    function = jax.custom_vjp(forward)
    output_names = [name for name in dict(results) if name != WORKSPACE]
    vjp = _Vjp(bare_op, output_names, function, dict(scalars), call_scope, dict(types))
    function.defvjp(vjp.forward, vjp.backward, symbolic_zeros=True)
    return jax.jit(partial(function))


class _Vjp:
    """A `backward` as JAX's VJP. For complex numbers it follows PyTorch, whose gradients are conjugate to JAX's."""

    def __init__(
        self,
        op: Definition,
        output_names: list[str],
        function: Any,
        scalars: dict[str, Any],
        call_scope: scope.Scope,
        types: Arrays,
    ) -> None:
        self._op = op
        self._output_names = output_names
        self._function = function
        self._scalars = scalars
        self._scope = call_scope
        self._types = types

    def forward(self, primals: Arrays) -> tuple[list[Any], Any]:
        inputs = {name: primal.value for name, primal in primals.items()}
        outputs = self._function(inputs)
        arrays = inputs | dict(zip(self._output_names, outputs, strict=True))
        saved = {name: arrays[name] for name in self._op.backward.needed if name in arrays}
        # The keys of a dict are not traced, so these reach the backward pass as they are.
        wanted = {name: None for name, primal in primals.items() if primal.perturbed and _is_inexact(primal.value)}
        return outputs, (saved, wanted)

    def backward(self, residuals: Any, cotangents: list[Any]) -> tuple[Arrays]:
        backward, (saved, wanted) = self._op.backward, residuals
        values = self._scalars | saved
        given = [cotangent for cotangent in cotangents if _is_inexact(cotangent) and not _is_zero(cotangent)]
        if not given:  # As behind `stop_gradient`, where an op needs no `backward`.
            return (dict.fromkeys(self._types),)
        for name, cotangent in zip(self._output_names, cotangents, strict=True):
            if not _is_inexact(cotangent):
                continue
            if _is_zero(cotangent):
                values[gradient_name(name)] = _varying_alike(jax.numpy.zeros(cotangent.shape, cotangent.dtype), given)
            elif name in backward.outputs_with_no_gradient:
                problem = f"{name} cannot be differentiated, since its `backward` does not take {gradient_name(name)}"
                raise ArgumentError(f"{self._op.label}: {problem}")
            else:
                values[gradient_name(name)] = cotangent.conj()
        with scope.entered(self._scope):
            gradients = backward.gradients(values, {name: self._types[name].shape for name in wanted})
        found = {}
        for name, gradient in gradients.items():
            if gradient is not None:
                found[name] = gradient.conj().astype(self._types[name].dtype)
        return (dict.fromkeys(self._types) | _varying_alike(found, like=given),)


def _is_inexact(array: Any) -> bool:
    return bool(jax.numpy.issubdtype(array.dtype, jax.numpy.inexact))


def _is_zero(cotangent: Any) -> bool:
    """Tell whether a cotangent is known to be zero, as that of an output that nothing has used is."""
    return isinstance(cotangent, jax.custom_derivatives.SymbolicZero)
