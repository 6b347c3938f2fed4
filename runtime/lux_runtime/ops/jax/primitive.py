"""The JAX primitive of every op, with its rules for types, for `vmap` and for lowering. Its parameter is a `Site`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir
from jax.sharding import PartitionSpec

from . import eager, handler, meshes
from .site import Site

primitive = Primitive(handler.TARGET.replace(".", "_"))
primitive.multiple_results = True


def _output_types(*types: Any, site: Site) -> list[Any]:
    for operand, type_ in zip(site.inputs, types, strict=True):
        if (type_.shape, type_.dtype) != (operand.shape, operand.dtype):  # A settled call does not look again.
            raise TypeError(
                f"an op was traced with {operand.dtype}{list(operand.shape)} for {operand.name}; got {type_}"
            )
    model, independent = meshes.type_on_the_mesh(types), meshes.independent_spec(site, types)
    outputs = []
    for output in site.outputs:
        sharding = model.sharding.update(spec=PartitionSpec(*meshes.spec_for(output, independent)))
        outputs.append(model.update(shape=output.shape, dtype=output.dtype, weak_type=False, sharding=sharding))
    return outputs


# vmap


def _batched(inputs: Sequence[Any], axes: Sequence[int | None], *, site: Site) -> tuple[Any, list[int]]:
    """Make the batch one more of the op's independent axes. If a batched input has none, call it in a loop."""
    batched = {index: axis for index, axis in enumerate(axes) if axis is not None}
    first = min(batched)
    if not all(site.inputs[index].around for index in batched):
        batches = {index: jax.numpy.moveaxis(inputs[index], axis, 0) for index, axis in batched.items()}
        shared = {index: array for index, array in enumerate(inputs) if index not in batched}
        return _on_each_member(site, batches, shared), [0] * len(site.outputs)

    site = site.with_independent_lengths((inputs[first].shape[batched[first]], *site.independent_lengths))
    whole = []
    for operand, array, axis in zip(site.inputs, inputs, axes, strict=True):
        position = operand.independent_axes.start
        if operand.around and axis is None:
            array = jax.numpy.broadcast_to(jax.numpy.expand_dims(array, position), operand.shape)
        elif operand.around and axis != position:
            array = jax.numpy.moveaxis(array, axis, position)
        whole.append(array)
    outputs = primitive.bind(*meshes.fitted(site, whole, list(map(jax.typeof, whole))), site=site)
    return outputs, [output.independent_axes.start for output in site.outputs]


@partial(jax.jit, static_argnums=0)
def _on_each_member(site: Site, batches: dict[int, Any], shared: dict[int, Any]) -> list[Any]:
    """Loop over a batch. The inputs are by their positions. If a mesh splits the batch, each device does all of it."""

    def on_one(members: dict[int, Any]) -> Any:
        inputs = members | shared
        return primitive.bind(*[inputs[index] for index in sorted(inputs)], site=site)

    def split(along: Any, array: Any) -> Any:
        return meshes.resharded(array, model.sharding.mesh, (along, *meshes.spec_of(jax.typeof(array))[1:]))

    model = meshes.type_on_the_mesh([jax.typeof(batch) for batch in batches.values()])
    outputs = jax.lax.map(on_one, {index: split(None, batch) for index, batch in batches.items()})
    return [split(meshes.spec_of(model)[0], output) for output in outputs]


# Lowering


def _ffi_call(choose_target: Callable[[Site], tuple[str, str]], site: Site, *inputs: Any) -> Any:
    target, attribute = choose_target(site)
    results = [jax.ShapeDtypeStruct(result.shape, result.dtype) for result in site.results]
    return jax.ffi.ffi_call(target, results)(*inputs, call=attribute)[: len(site.outputs)]


def _plain_target(site: Site) -> tuple[str, str]:
    return handler.TARGET, site.description


def _lower(choose_target: Callable[[Site], tuple[str, str]], context: Any, *operands: Any, site: Site) -> Any:
    call = partial(_ffi_call, _plain_target if site.description == handler.BY_TICKET else choose_target)
    devices = getattr(context.module_context.axis_context, "device_assignment", None) or ()
    is_split = len(devices) > 1 and site.independent_lengths
    function = meshes.partitioned(site, call) if is_split else partial(call, site)

    def with_their_types(*inputs: Any) -> list[Any]:
        pairs = zip(function(*inputs), context.avals_out, strict=True)
        return [meshes.resharded(output, type_.sharding.mesh, meshes.spec_of(type_)) for output, type_ in pairs]

    return mlir.lower_fun(with_their_types, multiple_results=True)(context, *operands)


def _ask_for_devices() -> None:
    """Have JAX tell the lowering its devices. There is no public way. If this one goes, XLA gathers every input."""
    from jax._src import dispatch

    getattr(dispatch, "prim_requires_devices_during_lowering", set()).add(primitive)


primitive.def_impl(partial(eager.run, primitive))
primitive.def_abstract_eval(_output_types)
batching.primitive_batchers[primitive] = _batched
mlir.register_lowering(primitive, partial(_lower, _plain_target))
mlir.register_lowering(primitive, partial(_lower, handler.target_on_cpu), platform="cpu")
mlir.register_lowering(primitive, partial(_lower, handler.target_on_cuda), platform="cuda")
_ask_for_devices()
