"""An op on a mesh of devices. Each device runs it on its own part of the independent axes, and has all of the rest."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
from jax.experimental.custom_partitioning import custom_partitioning
from jax.sharding import NamedSharding, PartitionSpec

from .site import Operand, Site

Spec = tuple[Any, ...]  # For each axis of an array, the axes of the mesh that it is split along.


def spec_of(type_: Any) -> Spec:
    """Return the spec of an abstract value, or of a ShapeDtypeStruct."""
    spec = tuple(type_.sharding.spec)
    return spec + (None,) * (len(type_.shape) - len(spec))


def independent_spec(site: Site, types: Sequence[Any]) -> Spec:
    """Return how the independent axes are split. The first input that splits them decides."""
    for operand, type_ in zip(site.inputs, types, strict=True):
        spec = tuple([spec_of(type_)[axis] for axis in operand.independent_axes])
        if any(spec):
            return spec
    return (None,) * len(site.independent_lengths)


def spec_for(operand: Operand, independent: Spec) -> Spec:
    by_axis = dict(zip(operand.independent_axes, independent, strict=False))
    return tuple(map(by_axis.get, range(len(operand.shape))))


def type_on_the_mesh(types: Sequence[Any]) -> Any:
    """Return the first of these abstract values that is on a mesh, or else the first."""
    for type_ in types:
        if not type_.sharding.mesh.empty:
            return type_
    return types[0]


# Meshes with explicit or manual axes, which show in an array's type


def fitted(site: Site, inputs: Sequence[Any], types: Sequence[Any]) -> Sequence[Any]:
    """Return the inputs as the primitive takes them.

    This must be outside of the VJP, so that JAX itself sums and reshards their gradients.
    """
    mesh = type_on_the_mesh(types).sharding.mesh
    if mesh.empty:
        return inputs
    independent = independent_spec(site, types)
    pairs = zip(site.inputs, inputs, strict=True)
    split = [resharded(array, mesh, spec_for(operand, independent)) for operand, array in pairs]
    return [varying_like(inputs, array) for array in split]


def resharded(array: Any, mesh: Any, spec: Spec) -> Any:
    if spec_of(jax.typeof(array)) == spec:
        return array
    if not isinstance(array, jax.core.Tracer) and isinstance(array.sharding, NamedSharding):
        mesh = array.sharding.mesh  # Eagerly, an abstract one would need `jax.set_mesh`.
    return jax.sharding.reshard(array, NamedSharding(mesh, PartitionSpec(*spec)))


def varying_like(others: Iterable[Any], array: Any) -> Any:
    """Make an array vary along each axis of the mesh that one of the others does, as `shard_map` needs."""
    missing = frozenset().union(*map(_varying_axes, others)) - _varying_axes(array)
    return jax.lax.pcast(array, tuple(missing), to="varying") if missing else array


def _varying_axes(array: Any) -> frozenset[Any]:
    type_ = jax.typeof(array)
    manual = getattr(type_, "manual_axis_type", None)
    return frozenset(manual.varying if manual else type_.vma)


# Any mesh, as XLA splits a program


def partitioned(site: Site, call: Callable[..., Any]) -> Callable[..., Any]:
    """Return a function of the inputs, which XLA may split along the independent axes. `call` takes a site first."""

    def on_a_shard(*inputs: Any) -> Any:
        operand, array = next(pair for pair in zip(site.inputs, inputs, strict=True) if pair[0].around)
        lengths = tuple([array.shape[axis] for axis in operand.independent_axes])
        return tuple(call(site.with_independent_lengths(lengths), *inputs))

    def shardings(operands: Iterable[Operand], mesh: Any, types: Sequence[Any]) -> tuple[Any, ...]:
        independent = independent_spec(site, types) if not mesh.empty else ()
        return tuple([NamedSharding(mesh, PartitionSpec(*spec_for(operand, independent))) for operand in operands])

    def infer(mesh: Any, types: Sequence[Any], _: Any) -> tuple[Any, ...]:
        return shardings(site.outputs, mesh, types)

    def partition(mesh: Any, types: Sequence[Any], _: Any) -> tuple[Any, ...]:
        return mesh, on_a_shard, shardings(site.outputs, mesh, types), shardings(site.inputs, mesh, types)

    function = custom_partitioning(on_a_shard)
    function.def_partition(partition, infer, sharding_rule=_sharding_rule(site))
    return function  # type: ignore[no-any-return]


def _sharding_rule(site: Site) -> str:
    """Return a rule as einsum writes them, in which arrays share only the independent axes."""

    def factors(index: int, operand: Operand) -> str:
        shared = [f"i{position}" for position in range(len(operand.independent_axes))]
        spec = spec_for(operand, tuple(shared))
        return " ".join(factor or f"a{index}_{axis}" for axis, factor in enumerate(spec))

    arrays = [factors(index, operand) for index, operand in enumerate((*site.inputs, *site.outputs))]
    return f"{', '.join(arrays[: len(site.inputs)])} -> {', '.join(arrays[len(site.inputs) :])}"
