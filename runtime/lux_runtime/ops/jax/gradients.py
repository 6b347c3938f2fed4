"""A `backward` as JAX's VJP. For complex numbers it follows PyTorch, whose gradients are conjugate to JAX's."""

from collections.abc import Sequence
from typing import Any

import jax

from ...launch import scope
from ...model.errors import ArgumentError
from ..definition import Definition
from ..frameworks import gradient_name
from . import meshes
from .primitive import primitive
from .site import Site

Arrays = dict[str, Any]


def differentiable_call(op: Definition, site: Site, scalars: dict[str, Any], inputs: Sequence[Any]) -> Any:
    if not any(map(_is_inexact, site.outputs)):
        return primitive.bind(*jax.lax.stop_gradient(inputs), site=site)
    call = _Vjp(op, site, scalars, inputs).call
    if jax.sharding.get_abstract_mesh().manual_axes:  # An eager `shard_map` refuses a VJP with symbolic zeros.
        return jax.jit(call)(*inputs)
    return call(*inputs)


class _Vjp:
    def __init__(self, op: Definition, site: Site, scalars: dict[str, Any], inputs: Sequence[Any]) -> None:
        self._op = op
        self._site = site
        self._scalars = scalars
        self._scope = scope.current()
        self._types = {operand.name: jax.typeof(array) for operand, array in zip(site.inputs, inputs, strict=True)}
        self._output_names = [output.name for output in site.outputs]

    def call(self, *inputs: Any) -> Any:
        function = jax.custom_vjp(self._run)
        function.defvjp(self._forward, self._backward, symbolic_zeros=True)
        return function(*inputs)

    def _run(self, *inputs: Any) -> Any:
        return primitive.bind(*inputs, site=self._site)

    def _forward(self, *primals: Any) -> tuple[Any, Any]:
        by_name = dict(zip(self._types, primals, strict=True))
        inputs = {name: primal.value for name, primal in by_name.items()}
        outputs = self.call(*inputs.values())
        arrays = inputs | dict(zip(self._output_names, outputs, strict=True))
        saved = {name: arrays[name] for name in self._op.backward.needed if name in arrays}
        # The keys of a dict are not traced, so these reach the backward pass as they are.
        wanted = {name: None for name, primal in by_name.items() if primal.perturbed and _is_inexact(primal.value)}
        return outputs, (saved, wanted)

    def _backward(self, residuals: Any, cotangents: list[Any]) -> tuple[Any, ...]:
        backward, (saved, wanted) = self._op.backward, residuals
        values = self._scalars | saved
        given = [cotangent for cotangent in cotangents if _is_inexact(cotangent) and not _is_zero(cotangent)]
        if not given:  # As behind `stop_gradient`, where an op needs no `backward`.
            return (None,) * len(self._types)
        for name, cotangent in zip(self._output_names, cotangents, strict=True):
            if not _is_inexact(cotangent):
                continue
            if _is_zero(cotangent):
                zeros = jax.numpy.zeros(cotangent.shape, cotangent.dtype)
                values[gradient_name(name)] = _of_type(cotangent.aval, given, zeros)
            elif name in backward.outputs_with_no_gradient:
                problem = f"{name} cannot be differentiated, since its `backward` does not take {gradient_name(name)}"
                raise ArgumentError(f"{self._op.label}: {problem}")
            else:
                values[gradient_name(name)] = _conjugate(cotangent)
        with scope.entered(self._scope):
            gradients = backward.gradients(values, {name: self._types[name].shape for name in wanted})
        found = {}
        for name, gradient in gradients.items():
            if gradient is not None:
                found[name] = _of_type(self._types[name], given, _conjugate(gradient))
        return tuple(map(found.get, self._types))


def _of_type(type_: Any, cotangents: list[Any], array: Any) -> Any:
    """Give an array the dtype and the sharding of an abstract value, and make it vary as the cotangents do."""
    if array.dtype != type_.dtype:
        array = array.astype(type_.dtype)
    mesh = meshes.type_on_the_mesh([type_, jax.typeof(array)]).sharding.mesh
    return meshes.varying_like(cotangents, meshes.resharded(array, mesh, meshes.spec_of(type_)))


def _conjugate(array: Any) -> Any:
    return array.conj() if array.dtype.kind == "c" else array


def _is_inexact(array: Any) -> bool:
    return bool(jax.numpy.issubdtype(array.dtype, jax.numpy.inexact))


def _is_zero(cotangent: Any) -> bool:
    """Tell whether a cotangent is known to be zero, as that of an output that nothing has used is."""
    return isinstance(cotangent, jax.custom_derivatives.SymbolicZero)
