"""An op under PyTorch's autograd. Whatever cannot be differentiated is an error, and never a silent zero."""

from __future__ import annotations

from functools import cache

import torch

from ...launch import scope
from ...launch.untraced import untraced
from ...model.errors import ArgumentError
from ..backward import gradient_name
from ..interface import as_outputs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from ..runner import Runner

# ruff: noqa: SLF001  (`torch.library.register_autograd` refuses ops that mutate, and drops forward-mode tangents)


class _Undifferentiable(torch.autograd.Function):  # type: ignore[misc]
    generate_vmap_rule = True

    @staticmethod
    def forward(gradient: Any, label: str) -> Any:
        return gradient.clone()

    @staticmethod
    def setup_context(context: Any, args: tuple[Any, str], result: Any) -> None:
        context.label = args[1]

    @staticmethod
    def backward(context: Any, gradient: Any) -> None:
        reason = "its `backward` uses an output that has no gradient"
        raise ArgumentError(f"{context.label} cannot be differentiated twice, since {reason}")


class _Function(torch.autograd.Function):  # type: ignore[misc]
    """It serves every op. Its first argument is the op's `Autograd`."""

    @staticmethod
    def forward(context: Any, autograd: Autograd, *args: Any) -> Any:
        result = autograd._below_autograd(args)
        autograd._save(context, args, result)
        return result

    @staticmethod
    def backward(context: Any, *output_gradients: Any) -> tuple[Any, ...]:
        if context.scope is None:
            return None, *context.autograd._backward(context, output_gradients)
        return None, *context.autograd._backward_in_scope(context, output_gradients)

    @staticmethod
    def jvp(context: Any, *tangents: Any) -> None:
        context.autograd._refuse_forward_mode()


class _Transformable(_Function):
    """torch.func needs the two steps apart, which makes each call slower."""

    generate_vmap_rule = True

    @staticmethod
    def forward(autograd: Autograd, *args: Any) -> Any:  # type: ignore[override]
        return autograd._run(*args)

    @staticmethod
    def setup_context(context: Any, args: tuple[Any, ...], result: Any) -> None:
        args[0]._save(context, args[1:], result)


@cache
def _named(function: type[_Function], label: str) -> Any:
    """A `grad_fn` and the profiler show the name of the class."""
    return type(label.replace(".", "_"), (function,), {})


class Autograd:
    def __init__(self, runner: Runner, run: Callable[..., Any], is_ambiguous: bool = False) -> None:
        """`run` takes the arguments of the op's operator, and may be that operator."""
        self._is_ambiguous = is_ambiguous  # Whether the call may stand for an op that has another `backward`.
        self._runner = runner
        self._op = runner.op
        self._run = run
        self._inputs = runner.op.contract.inputs

    def call(self, *args: Any) -> Any:
        """`torch.func.grad` must see a Function before the dispatcher does."""
        transforms = torch._C._functorch.get_interpreter_stack() or ()
        if not any(transform.key() == torch._C._functorch.TransformType.Grad for transform in transforms):
            return self._run(*args)
        if self._needs_gradients(args):
            self._check_mutated(args)
        elif any(spec.is_written for spec in self._inputs):
            return self._run(*args)
        return _named(_Transformable, self._op.entry_point.label).apply(self, *args)

    def _tensors(self, args: tuple[Any, ...]) -> list[Any]:
        return [tensor for tensor in args[: len(self._inputs)] if tensor is not None]

    def _needs_gradients(self, args: tuple[Any, ...]) -> bool:
        return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in self._tensors(args))

    def kernel(self, *args: Any) -> Any:
        tensors, forward_ad = self._tensors(args), torch.autograd.forward_ad
        if forward_ad._current_level >= 0 and any(forward_ad.unpack_dual(each).tangent is not None for each in tensors):
            self._refuse_forward_mode()
        if not self._needs_gradients(args):
            return self._below_autograd(args)
        self._check_mutated(args)
        return _named(_Function, self._op.entry_point.label).apply(self, *args)

    def _check_mutated(self, args: tuple[Any, ...]) -> None:
        """What an op writes into an input has no gradient. Only an author's `backward` can say that this is right."""
        for spec, tensor in zip(self._inputs, args, strict=False):
            if not spec.is_written or tensor is None:
                continue
            could_have_a_gradient = tensor.is_floating_point() or tensor.is_complex()
            if tensor.requires_grad or (could_have_a_gradient and not self._op.contract.backward):
                raise ArgumentError(
                    f"{self._op.label} writes into {spec.name}, which cannot be differentiated, and an input requires "
                    "a gradient. Call it under torch.no_grad(), or detach the inputs"
                )

    def _below_autograd(self, args: tuple[Any, ...]) -> Any:
        """The launch bumps the version of a plain tensor. That of a wrapper or a tracer is bumped here."""
        mutated = [tensor for spec, tensor in zip(self._inputs, args, strict=False) if spec.is_written]
        versions = [(tensor, tensor._version) for tensor in mutated if tensor is not None and not tensor.is_inference()]
        with torch._C._AutoDispatchBelowAutograd():
            result = self._run(*args)
        for tensor, version in versions:
            if tensor._version == version:
                torch.autograd.graph.increment_version(tensor)
        return result

    def _save(self, context: Any, args: tuple[Any, ...], result: Any) -> None:
        values = dict(zip([argument.name for argument in self._op.arguments], args, strict=True))
        values |= zip([spec.name for spec in self._op.contract.outputs], as_outputs(result), strict=True)
        backward = self._runner.backward
        context.save_for_backward(*[values[name] for name in backward.saved])
        context.mark_non_differentiable(*[values[name] for name in backward.outputs_with_no_gradient])
        context.scalars = {scalar.name: values[scalar.name] for scalar in self._op.scalars}
        inputs = zip(self._inputs, context.needs_input_grad[1:], strict=False)
        context.shapes = {spec.name: values[spec.name].shape for spec, is_needed in inputs if is_needed}
        context.autograd = self
        # The backward pass runs later, and maybe in another thread.
        context.scope = scope.current() if scope.current().given() else None

    @untraced
    def _backward_in_scope(self, context: Any, output_gradients: tuple[Any, ...]) -> tuple[Any, ...]:
        with scope.entered(context.scope):
            return self._backward(context, output_gradients)

    def _backward(self, context: Any, output_gradients: tuple[Any, ...]) -> tuple[Any, ...]:
        """Compiled autograd traces this."""
        if self._is_ambiguous:
            raise ArgumentError(
                f"{self._op.label} was called by its operator's name, which several ops share whose `backward` "
                "differs only in the objects that it holds. Make those inputs or scalars of the op"
            )
        backward = self._runner.backward
        values = {**context.scalars, **dict(zip(backward.saved, context.saved_tensors, strict=True))}
        for spec, gradient in zip(self._op.contract.outputs, output_gradients, strict=True):
            values[gradient_name(spec.name)] = gradient
        gradients = backward.gradients(values, context.shapes)
        constants = [values[name] for name in backward.outputs_with_no_gradient if name in backward.saved]
        if torch.is_grad_enabled() and any(tensor.is_floating_point() or tensor.is_complex() for tensor in constants):
            # A second derivative would take those for constants.
            gradients = {
                name: self._only_once(gradient) for name, gradient in gradients.items() if gradient is not None
            }
        return tuple([gradients.get(argument.name) for argument in self._op.arguments])

    def _only_once(self, gradient: Any) -> Any:
        return _Undifferentiable.apply(gradient, self._op.label) if gradient.requires_grad else gradient

    def _refuse_forward_mode(self) -> None:
        raise ArgumentError(f"{self._op.label} cannot be differentiated in forward mode")
