"""An op with `independent` under `torch.func.vmap`, whose batch becomes one more of its independent axes."""

from collections.abc import Sequence
from typing import Any

import torch

from ..call import FastCall, as_result
from ..definition import Definition
from .tensors import is_plain_class

# ruff: noqa: SLF001  (the public way is through the dispatcher, which takes as long as ten launches)

_functorch = torch._C._functorch
_VMAP = _functorch.TransformType.Vmap


def whole_batch(op: Definition, args: Sequence[Any], dimensions: Sequence[Any], size: int) -> list[Any] | None:
    """Return the arguments of one call that serves a whole batch, or None if there is no such call.

    `dimensions` has, for each argument, the axis that is its batch, or None.
    """
    whole = list(args)
    for index, name in enumerate(op.input_names[: len(args)]):
        tensor, dimension = args[index], dimensions[index]
        if name not in op.independent_axes:
            if dimension is not None:
                return None
        elif tensor is not None:
            before, after = op.independent_axes[name]
            if dimension is None:
                tensor, dimension = tensor.expand(size, *tensor.shape), 0
            if tensor.ndim <= before + after:  # A member has too few axes, and the batch must not pass for one.
                return None
            whole[index] = tensor if dimension == before else tensor.movedim(dimension, before)
            if name in op.mutated and not whole[index].is_contiguous():  # Each of its members may still be.
                return None
    return whole


def call_past_vmap(
    op: Definition, transform: Any, call_again: FastCall, args: tuple[Any, ...], keywords: dict[str, Any]
) -> Any:
    """Call an op on the whole batch of the innermost transform, with no dispatcher, or return NotImplemented."""
    if not op.independent_axes or op.mutated or transform.key() != _VMAP:
        return NotImplemented
    if keywords and not all(type(value) in (bool, int, float) for value in keywords.values()):
        return NotImplemented
    level, size = transform.level(), None
    unwrapped, dimensions = list(args), [None] * len(args)
    for index, tensor in enumerate(args[: len(op.input_names)]):
        if is_plain_class(tensor):
            unwrapped[index], dimension = _functorch._unwrap_batched(tensor, level)
            if dimension is not None:
                dimensions[index], size = dimension, unwrapped[index].shape[dimension]
        elif tensor is not None:
            return NotImplemented
    whole = None if size is None else whole_batch(op, unwrapped, dimensions, size)
    if whole is None:
        return NotImplemented

    layer = _functorch.pop_dynamic_layer_stack()
    try:
        result = call_again(tuple(whole), keywords)
    finally:
        _functorch.push_dynamic_layer_stack(layer)
    outputs = list(result) if type(result) is tuple else [result]
    for index, name in enumerate(op.output_names):
        outputs[index] = _functorch._add_batch_dim(outputs[index], op.independent_axes[name][0], level)
    return as_result(outputs)
