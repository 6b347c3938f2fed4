"""An op on JAX's arrays: one FFI call, with the author's `backward` as its VJP."""

from __future__ import annotations

from functools import partial

import jax

from ...backends import devices
from ...interop import host
from ...launch import scope
from ...model import dtypes
from ...model.errors import ArgumentError
from ..backward import gradient_name, no_backward
from ..contract.array_dtypes import is_floating
from ..contract.layouts import Layout
from ..contract.values import CallValues
from ..interface import as_result
from ..libraries import Library
from . import handler

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from ...backends.device import Device
    from ..interface import Call
    from ..runner import Runner

    Arrays = dict[str, Any]


class JaxArrays(Library):
    """It only traces. The op runs when XLA calls `handler`, on arrays over XLA's own buffers."""

    def owns(self, value: Any) -> bool:
        return isinstance(value, jax.Array) or host.is_array(value)


def call(runner: Runner, given: Call, library: JaxArrays) -> Any:
    op = runner.op
    for name in given.arrays:
        if op.specs[name].is_written:
            raise ArgumentError(f"{op.label} would write into {name}, and JAX's arrays cannot be changed")
    if given.stream is not None:
        raise ArgumentError(f"{op.label}: with JAX's arrays it runs on XLA's stream, and takes no stream=")
    inputs = {name: jax.numpy.asarray(array) for name, array in given.arrays.items()}
    with scope.entered(scope.Scope(backend=given.backend)):
        results = _results(runner, given, inputs)
        forward = partial(_ffi_call, handler.attribute_for(runner, given.scalars, list(inputs)), list(inputs), results)
        if not any(is_floating(dtypes.name_of(result.dtype)) for result in results):
            return as_result(forward(jax.lax.stop_gradient(inputs)))
        if op.contract.backward is None:
            return as_result(_without_gradient(runner, forward)(inputs))
        return as_result(_with_gradient(runner, given, inputs, forward)(inputs))


def _likely_device(inputs: Arrays) -> Device | None:
    """A tracer has no device. If the guess is wrong and that changes a shape, the op says so when it runs."""
    concrete = [array for array in inputs.values() if not isinstance(array, jax.core.Tracer)]
    device = min(concrete[0].devices(), key=lambda each: each.id) if concrete else jax.local_devices()[0]
    return devices.open_device("cuda", device.local_hardware_id) if device.platform == "gpu" else None


def _results(runner: Runner, call: Call, inputs: Arrays) -> list[Any]:
    op = runner.op
    layouts = {name: Layout(dtypes.name_of(array.dtype), array.shape) for name, array in inputs.items()}

    def device() -> Device | None:
        backend = handler.backend_for_cpu(runner, scope.current())
        return _likely_device(inputs) or (devices.open_device(backend) if backend else None)

    values = CallValues(op, layouts, call.scalars, runner.kernels_on(None, device))
    values.check_while_tracing()
    results = []
    for spec in op.contract.outputs:
        dtype = dtypes.to_numpy(values.dtype(spec))
        if jax.dtypes.canonicalize_dtype(dtype) != dtype:
            raise ArgumentError(f"{op.label}: {spec.name} is of {dtype}, which JAX has only with jax_enable_x64")
        results.append(jax.ShapeDtypeStruct(values.shape(spec), dtype))
    return results


def _ffi_call(attribute: str, names: list[str], results: list[Any], inputs: Arrays) -> list[Any]:
    # One launch for each member of a batch. A contract does not say that a kernel keeps its rows apart.
    function = jax.ffi.ffi_call(handler.TARGET, results, vmap_method="sequential")
    return list(function(*[inputs[name] for name in names], call=attribute))


def _without_gradient(runner: Runner, forward: Callable[[Arrays], list[Any]]) -> Any:
    def refuse(primals: Any, tangents: Any) -> None:
        raise no_backward(runner.op)

    function = jax.custom_jvp(lambda inputs: forward(inputs))
    function.defjvp(refuse)
    return function


def _with_gradient(runner: Runner, call: Call, samples: Arrays, forward: Callable[[Arrays], list[Any]]) -> Any:
    output_names = [spec.name for spec in runner.op.contract.outputs]
    types = {name: jax.ShapeDtypeStruct(array.shape, array.dtype) for name, array in samples.items()}
    scalars, call_scope = call.scalars, scope.current()
    function = jax.custom_vjp(lambda inputs: forward(inputs))

    def forward_and_save(primals: Arrays) -> tuple[list[Any], Any]:
        inputs = {name: primal.value for name, primal in primals.items()}
        outputs = function(inputs)
        arrays = inputs | dict(zip(output_names, outputs, strict=True))
        saved = {name: arrays[name] for name in runner.backward.saved if name in arrays}
        # The keys of a dict are not traced, so these reach the backward pass as they are.
        wanted = {name: None for name, primal in primals.items() if primal.perturbed and _is_inexact(types[name])}
        return outputs, (saved, wanted)

    def backward(residuals: Any, cotangents: list[Any]) -> tuple[Arrays]:
        saved, wanted = residuals
        values = scalars | saved | dict(zip(map(gradient_name, output_names), map(_as_array, cotangents), strict=True))
        with scope.entered(call_scope):
            gradients = runner.backward.gradients(values, {name: types[name].shape for name in wanted})
        found = {name: each.astype(types[name].dtype) for name, each in gradients.items() if each is not None}
        return ({name: found.get(name) for name in types},)

    function.defvjp(forward_and_save, backward, symbolic_zeros=True)
    return function


def _is_inexact(array: Any) -> bool:
    return bool(jax.numpy.issubdtype(array.dtype, jax.numpy.inexact))


def _as_array(cotangent: Any) -> Any:
    """That of an output that was not used is zeros, and that of integers is None."""
    if not _is_inexact(cotangent):
        return None
    is_symbolic = isinstance(cotangent, jax.custom_derivatives.SymbolicZero)
    return jax.numpy.zeros(cotangent.shape, cotangent.dtype) if is_symbolic else cotangent
