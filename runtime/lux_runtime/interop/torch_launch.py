"""PyTorch does not see a plain launch or a replay. This does for their tensors what its dispatcher would."""

from __future__ import annotations

import sys
from functools import cache

from ..model.errors import ArgumentError, LaunchError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping, Sequence
    from typing import Any

    Constant = Callable[[Any], str]  # It gives a fast path's expression for a value.

# ruff: noqa: SLF001  (PyTorch has no public way to do these things, or none that is quick)


def is_tensor(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


class Tensors:
    """The tensors of a launch whose addresses have been taken."""

    def __init__(self, label: str, tensors: Iterable[tuple[str, Any, bool]], refuses_gradients: bool) -> None:
        """Each comes with its parameter's path, and whether the kernel may write it."""
        self.label = label
        self._refuses_gradients = refuses_gradients
        self.by_path: dict[str, Any] = {}
        written = {}
        for path, tensor, is_written in tensors:
            self.by_path[path] = tensor
            if is_written:
                written[id(tensor)] = tensor
        self.written = tuple(written.values())
        self.addresses = [(tensor, tensor.data_ptr()) for tensor in self.by_path.values()]
        # While these live, no other tensor can get one of the addresses.
        self._storages = [tensor.untyped_storage() for tensor in self.by_path.values()]

    def check_addresses(self) -> None:
        for path, (tensor, address) in zip(self.by_path, self.addresses, strict=True):
            if tensor.data_ptr() != address:
                raise LaunchError(
                    f"{self.label}: {path} has moved to other memory since it was bound or captured, as after "
                    "Module.to() or resize_(). Bind it or capture it again"
                )

    def check_no_gradients(self) -> None:
        if self._refuses_gradients:
            check_no_gradients(self.label, self.by_path)

    def check_not_traced(self) -> None:
        internals = sys.modules["torch"]._C
        has_modes = internals._len_torch_dispatch_stack()
        if internals._is_tracing() or (
            has_modes and internals._get_dispatch_mode(internals._TorchDispatchModeKey.PROXY)
        ):
            raise ArgumentError(f"{self.label}: a trace of PyTorch would lack this launch. Call an op, or a torch_op")

    def mark_written(self) -> None:
        version_bumper(sys.modules["torch"])(self.written)


def check_no_gradients(label: str, tensors: Mapping[str, Any]) -> None:
    """Raise ArgumentError if autograd would miss the launch."""
    torch = sys.modules["torch"]
    forward_ad = torch.autograd.forward_ad
    for name, tensor in tensors.items():
        has_a_tangent = forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None
        if has_a_tangent or (tensor.requires_grad and torch.is_grad_enabled()):
            raise ArgumentError(
                f"{label}: {name} requires a gradient, and autograd cannot follow a plain launch. Pass "
                f"{name}.detach(), launch under torch.no_grad(), or call an op that has a `backward`"
            )


def unwatched_source(variables: Sequence[str], constant: Constant) -> list[str]:
    """Return the conditions under which `check_no_gradients` and `check_not_traced` are sure to pass."""
    torch = sys.modules["torch"]
    requires_grad = " or ".join(f"{variable}.requires_grad" for variable in variables)
    questions = [f"({requires_grad})", f"{constant(torch.is_grad_enabled)}()"]
    if not torch.is_grad_enabled():  # Then this one is likely to settle it.
        questions.reverse()
    return [
        f"not ({' and '.join(questions)})",
        f"{constant(torch.autograd.forward_ad)}._current_level < 0",
        # These two are quicker than to ask about tracers. Under `jit.trace`, a size is a tensor.
        f"not {constant(torch.utils._python_dispatch)}._is_in_torch_dispatch_mode",
        f"type({constant(torch.Tensor.numel)}({variables[0]})) is int",
    ]


def mark_written_source(variables: Sequence[str], constant: Constant) -> list[str]:
    bump = constant(version_bumper(sys.modules["torch"]))
    return [f"{bump}(({', '.join(variables)},))"] if variables else []


@cache
def version_bumper(torch: Any) -> Callable[[tuple[Any, ...]], object]:
    """Return a function that tells autograd that these tensors were written."""
    try:
        torch._C._increment_version(())
    except (AttributeError, TypeError):  # Before PyTorch 2.5, it takes one tensor.
        return lambda tensors: list(map(torch.autograd.graph.increment_version, tensors))
    bump: Callable[[tuple[Any, ...]], object] = torch._C._increment_version
    return bump
