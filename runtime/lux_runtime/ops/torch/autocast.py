"""What autocast does to an op's inputs: it casts those that the kernel could not take together, and no others."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

    from ..contract.description import OpInfo
    from ..kernels import KernelsOn

_CASTABLE = ("float16", "bfloat16", "float32")  # As for PyTorch's own ops.


def casts(op: OpInfo, kernels: KernelsOn, array_dtypes: Mapping[str, str], narrow_dtype: str) -> dict[str, str]:
    """By input, the dtype that it is cast to. `narrow_dtype` is autocast's."""
    variant = kernels.variant(_common_dtype(op, array_dtypes, narrow_dtype))
    castable = [name for name, dtype in array_dtypes.items() if dtype in _CASTABLE and not op.specs[name].is_written]
    wanted = {name: op.dtypes.likely(op.specs[name], variant) for name in castable}
    return {name: dtype for name, dtype in wanted.items() if dtype in _CASTABLE and dtype != array_dtypes[name]}


def _common_dtype(op: OpInfo, array_dtypes: Mapping[str, str], narrow_dtype: str) -> str | None:
    """For the arrays that have the variant's dtype: the widest of theirs, as far as the table lists it."""
    followers = [name for name in op.dtypes.followers if name in array_dtypes]
    fixed = [name for name in followers if op.specs[name].is_written or array_dtypes[name] not in _CASTABLE]
    if fixed or not followers:
        return op.dtypes.chosen_by(op.label, {name: array_dtypes[name] for name in fixed})
    given = {array_dtypes[name] for name in followers}
    widest = given.pop() if len(given) == 1 else "float32"
    listed = op.entry_point.axes.dtypes
    return next((dtype for dtype in (widest, "float32", narrow_dtype, *_CASTABLE) if dtype in listed), widest)
