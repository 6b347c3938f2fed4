"""An op with `independent` under `torch.func.vmap`, whose batch becomes one more of its independent axes."""

from collections.abc import Sequence
from typing import Any

from ..spec import OpSpec


def whole_batch(op: OpSpec, args: Sequence[Any], dimensions: Sequence[Any], size: int) -> list[Any] | None:
    """Return the arguments of one call that serves a whole batch, or None if there is no such call.

    `dimensions` has, for each input, the axis that is its batch, or None.
    """
    whole = list(args)
    for index, name in enumerate(op.input_names):
        tensor, dimension = args[index], dimensions[index]
        if name not in op.independent_axes:
            if dimension is not None:
                return None
        elif tensor is not None:
            position, _ = op.independent_axes[name]
            if dimension is None:
                tensor, dimension = tensor.expand(size, *tensor.shape), 0
            whole[index] = tensor if dimension == position else tensor.movedim(dimension, position)
            if name in op.mutated and not whole[index].is_contiguous():  # Each of its members may still be.
                return None
    return whole
