"""What a fast path asks PyTorch about its tensors and its thread, in one call of C."""

import sys
from collections.abc import Callable, Sequence
from operator import call
from typing import Any

from ...interop.torch import autograd_sees_any, is_readable, is_watched

# ruff: noqa: SLF001  (PyTorch has no public way to ask these things at once)

Guard = tuple[Callable[..., bool], bool]  # The check of some tensors, and whether autograd sees any of those.

_MAX_GUARDS = 8


class TensorGuards:
    """Guards that each say: these tensors and this thread are as in a call that PyTorch had no use for.

    Dynamo's guard compares each tensor's dispatch keys, dtype, device, rank and `requires_grad`. The keys include the
    thread's, which show `jit.trace`, transforms, autocast and a call below autograd. It ends the process for a nested
    or a sparse tensor, so a fast path must have read each tensor before it asks.
    """

    def __init__(self, samples: Sequence[Any], may_cast: bool) -> None:
        self._kinds = [(sample.dtype, sample.device) for sample in samples]
        self._may_cast = may_cast
        self.guards: list[Guard] = [(lambda *tensors: False, False)] * 2  # Those that were needed last come first.

    def source(self, variables: Sequence[str], constant: Callable[[Any], str]) -> str:
        """Return an expression for the guard that passes, or else None. Training takes turns between two."""
        arguments, guards = ", ".join(variables), constant(self.guards)
        tries = [f"guard if (guard := {guards}[{index}])[0]({arguments}) else " for index in range(2)]
        return f"{''.join(tries)}{constant(self.find)}({arguments})"

    def find(self, *tensors: Any) -> Guard | None:
        for index, guard in enumerate(self.guards):
            if guard[0](*tensors):
                self.guards[:] = [guard, *self.guards[:index], *self.guards[index + 1 :]]
                return guard
        torch = sys.modules["torch"]
        is_cast = self._may_cast and torch._C._is_any_autocast_enabled()
        kinds = [(tensor.dtype, tensor.device) for tensor in tensors]
        if is_cast or kinds != self._kinds or is_watched() or not all(map(is_readable, tensors)):
            return None
        guard = _check_of(tensors), autograd_sees_any(tensors)
        self.guards[:] = [guard, *self.guards[: _MAX_GUARDS - 1]]
        return guard


def _check_of(tensors: Sequence[Any]) -> Callable[..., bool]:
    def check_of(*tensors: Any) -> Any:
        any_numbers = [[None] * len(tensor.shape) for tensor in tensors]
        guards = sys.modules["torch"]._C._dynamo.guards
        return guards.TensorGuards(*tensors, dynamic_dims_sizes=any_numbers, dynamic_dims_strides=any_numbers).check

    if len(set(map(id, tensors))) == len(tensors):
        return check_of(*tensors)  # type: ignore[no-any-return]
    checks = list(map(check_of, tensors))  # One guard refuses a tensor that it is given twice.
    return lambda *tensors: all(map(call, checks, tensors))
