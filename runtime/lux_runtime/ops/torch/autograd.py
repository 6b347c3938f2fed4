"""An op under PyTorch's autograd. Whatever cannot be differentiated is an error, and never a silent zero."""

from __future__ import annotations

import torch

from ...launch import scope
from ...launch.launcher import untraced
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


class Autograd:
    def __init__(self, runner: Runner, overload: Any) -> None:
        self._runner = runner
        self._op = runner.op
        self._overload = overload
        self._inputs = runner.op.contract.inputs
        name = overload.__name__.partition(".")[0]
        self._function = self._function_class(name, forward=self._forward_and_save)
        # torch.func needs the two steps apart, which makes each call slower.
        self._transformable = self._function_class(name, forward=self._forward, setup_context=self._save)
        self._transformable.generate_vmap_rule = True

    def _function_class(self, name: str, **methods: Callable[..., Any]) -> Any:
        methods |= {"backward": self._backward, "jvp": self._jvp}
        return type(name, (torch.autograd.Function,), {key: staticmethod(each) for key, each in methods.items()})

    def call(self, *args: Any) -> Any:
        """`torch.func.grad` must see a Function before the dispatcher does."""
        transforms = torch._C._functorch.get_interpreter_stack() or ()
        if not any(transform.key() == torch._C._functorch.TransformType.Grad for transform in transforms):
            return self._overload(*args)
        if self._needs_gradients(args):
            self._check_mutated(args)
        elif any(spec.is_written for spec in self._inputs):
            return self._overload(*args)
        return self._transformable.apply(*args)

    def _tensors(self, args: tuple[Any, ...]) -> list[Any]:
        return [tensor for tensor in args[: len(self._inputs)] if tensor is not None]

    def _needs_gradients(self, args: tuple[Any, ...]) -> bool:
        return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in self._tensors(args))

    @untraced
    def kernel(self, *args: Any) -> Any:
        result = self._runner.run_fast(args, {})  # It takes only calls that nothing below here has a use for.
        if result is not NotImplemented:
            return result
        tensors, forward_ad = self._tensors(args), torch.autograd.forward_ad
        if forward_ad._current_level >= 0 and any(forward_ad.unpack_dual(each).tangent is not None for each in tensors):
            self._jvp()
        if not self._needs_gradients(args):
            return self._below_autograd(args)
        self._check_mutated(args)
        return self._function.apply(*args)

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
            result = self._overload(*args)
        for tensor, version in versions:
            if tensor._version == version:
                torch.autograd.graph.increment_version(tensor)
        return result

    def _forward(self, *args: Any) -> Any:
        return self._overload(*args)

    def _forward_and_save(self, context: Any, *args: Any) -> Any:
        result = self._below_autograd(args)
        self._save(context, args, result)
        return result

    def _save(self, context: Any, args: tuple[Any, ...], result: Any) -> None:
        values = dict(zip([argument.name for argument in self._op.arguments], args, strict=True))
        values |= zip([spec.name for spec in self._op.contract.outputs], as_outputs(result), strict=True)
        backward = self._runner.backward
        context.save_for_backward(*[values[name] for name in backward.saved])
        context.mark_non_differentiable(*[values[name] for name in backward.outputs_with_no_gradient])
        context.scalars = {scalar.name: values[scalar.name] for scalar in self._op.scalars}
        context.shapes = [getattr(values[spec.name], "shape", None) for spec in self._inputs]
        context.scope = scope.current()  # The backward pass runs later, and maybe in another thread.

    @untraced
    def _backward(self, context: Any, *output_gradients: Any) -> tuple[Any, ...]:
        backward = self._runner.backward
        values = context.scalars | dict(zip(backward.saved, context.saved_tensors, strict=True))
        values |= zip([gradient_name(spec.name) for spec in self._op.contract.outputs], output_gradients, strict=True)
        inputs = zip(self._inputs, context.shapes, context.needs_input_grad, strict=False)
        with scope.entered(context.scope):
            gradients = backward.gradients(values, {spec.name: shape for spec, shape, is_needed in inputs if is_needed})
        constants = [values[name] for name in backward.outputs_with_no_gradient if name in backward.saved]
        if torch.is_grad_enabled() and any(tensor.is_floating_point() or tensor.is_complex() for tensor in constants):
            # A second derivative would take those for constants.
            gradients = {
                name: self._only_once(gradient) for name, gradient in gradients.items() if gradient is not None
            }
        return tuple([gradients.get(argument.name) for argument in self._op.arguments])

    def _only_once(self, gradient: Any) -> Any:
        return _Undifferentiable.apply(gradient, self._op.label) if gradient.requires_grad else gradient

    def _jvp(self, *_: Any) -> None:
        raise ArgumentError(f"{self._op.label} cannot be differentiated in forward mode")
