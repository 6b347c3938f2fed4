"""Inside `lux.capture`, PyTorch's own work on a GPU would run once, too early, and be missing from each replay."""

from __future__ import annotations

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ..model.errors import LaunchError
from .view import held_values

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class CaptureGuard(TorchDispatchMode):  # type: ignore[misc]
    """It refuses that work. Views and new empty tensors need none."""

    is_lux_guard = True  # Each bundled runtime has this class. They know each other's by this.

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Otherwise the first call would import Dynamo, which takes a second."""
        return False

    def __torch_dispatch__(self, operator: Any, types: Any, args: tuple[Any, ...] = (), keywords: Any = None) -> Any:
        keywords = keywords or {}
        does_no_work = operator.is_view or operator.__name__.startswith(("empty", "new_empty"))
        if not does_no_work and any(map(_is_on_a_gpu, held_values((args, keywords)))):
            raise LaunchError(
                f"lux.capture cannot keep PyTorch's {operator}: do it before or after the block. "
                "torch.cuda.graph captures PyTorch's work and kernels together"
            )
        return operator(*args, **keywords)


def _is_on_a_gpu(value: Any) -> bool:
    device = value.device if isinstance(value, torch.Tensor) else value
    return isinstance(device, torch.device) and device.type not in ("cpu", "meta")
