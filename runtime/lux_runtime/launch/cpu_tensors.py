"""PyTorch's CPU tensors in a launch, which treats them as it does NumPy's arrays."""

from __future__ import annotations

import sys

from ..interop.view import Mismatch, held_values, with_replaced
from ..model.errors import ArgumentError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _is_cpu_tensor(value: Any) -> bool:
    return isinstance(value, sys.modules["torch"].Tensor) and str(value.device) == "cpu"


def _is_on_a_device(value: Any) -> bool:
    is_on_host = type(value).__module__ == "numpy" or _is_cpu_tensor(value)
    return not is_on_host and bool(getattr(value, "shape", ()))


def as_host_arrays(label: str, arguments: Any) -> Any:
    """The arguments, with a NumPy array for each CPU tensor. Among device arrays it is left for the checks to name."""
    values = list(held_values(arguments))
    if not any(map(_is_cpu_tensor, values)) or any(map(_is_on_a_device, values)):
        return arguments
    from ..interop.torch import as_numpy

    try:
        return with_replaced(arguments, lambda value: as_numpy(value) if _is_cpu_tensor(value) else value)
    except Mismatch as mismatch:
        raise ArgumentError(f"{label}: a CPU tensor {mismatch}") from None
    except RecursionError:
        return arguments  # One holds itself, and the checks say which.
