"""An op under autograd and autocast, with or without PyTorch's dispatcher.

Whatever cannot be differentiated is an error, and never a silent zero.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import cache, partial
from typing import Any

import torch
from torch._functorch.utils import enable_single_level_autograd_function

from ...interop.view import with_replaced
from ...launch import scope
from ...launch.scope import untraced
from ...model import dtypes
from ...model.errors import ArgumentError
from ..arithmetic import is_concrete
from ..call import Call, as_outputs, as_result
from ..definition import Definition
from ..frameworks import gradient_name
from .tensors import TorchArrays, device_of

# ruff: noqa: SLF001  (`torch.library.register_autograd` refuses ops that mutate, and drops forward-mode tangents)


def read(definition: Definition, values: tuple[Any, ...]) -> tuple[Call, TorchArrays]:
    """Read a call that gives all of an op's arguments in order, as each function here takes them."""
    given = definition.read(*definition.spelled(values))
    first = next(iter(given.arrays))
    library = TorchArrays(given.arrays[first].device)
    library.check_owns(definition.label, given.arrays, first)
    return given, library


def run_fast(definition: Definition, values: tuple[Any, ...]) -> Any:
    if len(values) == definition.interface[2]:
        return definition.fast_path(values, {})
    return definition.fast_path(*definition.spelled(values))


def run(definition: Definition, *values: Any) -> Any:
    result = run_fast(definition, values)
    if result is not NotImplemented:
        return result
    given, library = read(definition, values)
    return library.run(definition, given)


def without_dispatcher(definition: Definition, *values: Any) -> Any:
    """Do what an operator would, for plain tensors that only autograd and autocast need to see."""
    kernel = Autograd(definition, partial(run, definition), definition.output_names).kernel
    return with_casts(definition, kernel, *values)


def with_casts(definition: Definition, function: Callable[..., Any], *values: Any) -> Any:
    """Call a function with an op's arguments as autocast has them."""
    call, library = read(definition, values)
    device_type = library.torch_device.type
    if not torch.is_autocast_enabled(device_type):
        return function(*values)
    named = dict(zip(definition.argument_names, values, strict=True))
    narrow_dtype = dtypes.name_of(torch.get_autocast_dtype(device_type))
    for name, dtype in definition.casts(call, narrow_dtype, partial(_takes, definition, named)).items():
        named[name] = named[name].to(getattr(torch, dtype))
    with torch.autocast(device_type, enabled=False):
        return function(*named.values())


def _takes(definition: Definition, named: Mapping[str, Any], casts: Mapping[str, str]) -> bool:
    """Tell whether a call would pass its checks with these casts. Another thread is under no mode and no tracer."""

    def example(number: Any) -> Any:
        return number if is_concrete(number) else number.node.hint

    def check() -> None:
        values = []
        for name, value in examples.items():
            if name in places:
                dtype, device = places[name]
                values.append(torch.empty(value, dtype=dtype, device=device))
            else:
                values.append(value)
        call, library = read(definition, tuple(values))
        library.device = device_of(library.torch_device)
        definition.prepared(call, library)

    examples, places = {}, {}
    for name, value in named.items():
        if isinstance(value, torch.Tensor):
            places[name] = getattr(torch, casts[name]) if name in casts else value.dtype, value.device
            value = tuple(value.shape)
        examples[name] = with_replaced(value, example)
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(copy_context().run, check).exception() is None


def into_given_outputs(label: str, names: Sequence[str], given: dict[str, Any], result: Any) -> Any:
    """Copy the outputs that a call has made into those that it gives. torch.compile traces this too."""
    outputs = as_outputs(result)
    for index, name in enumerate(names):
        target, made = given.get(name), outputs[index] if index < len(outputs) else None
        if target is None:
            continue
        if made is None:
            raise ArgumentError(f"{label}: {name} is given, and the call makes none")
        if target.shape != made.shape or target.dtype != made.dtype or target.device != made.device:
            raise ArgumentError(f"{label}: {name} needs shape {tuple(made.shape)} and {made.dtype}, on {made.device}")
        outputs[index] = target.copy_(made)
    return tuple(outputs) if isinstance(result, tuple) else as_result(outputs)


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


class OpFunction(torch.autograd.Function):  # type: ignore[misc]
    """The Function of every op. Its first argument is the op's `Autograd`."""

    @staticmethod
    def forward(context: Any, autograd: Autograd, *args: Any) -> Any:
        result = autograd._below_autograd(args)
        autograd._save(context, args, result)
        return result

    @staticmethod
    def backward(context: Any, *output_gradients: Any) -> tuple[Any, ...]:
        saving, _, _, call_scope = context.kept
        if call_scope is scope.OUTERMOST:
            return saving.autograd._backward(context, output_gradients)  # type: ignore[no-any-return]
        return saving.autograd._backward_in_scope(context, output_gradients)  # type: ignore[no-any-return]

    @staticmethod
    def jvp(context: Any, *tangents: Any) -> None:
        context.kept[0].autograd._refuse_forward_mode()


class _Transformable(OpFunction):
    """The Function under torch.func, which needs the two steps apart. That makes each call slower."""

    generate_vmap_rule = True

    @staticmethod
    def forward(autograd: Autograd, *args: Any) -> Any:  # type: ignore[override]
        return autograd._run(*args)

    @staticmethod
    def setup_context(context: Any, args: tuple[Any, ...], result: Any) -> None:
        args[0]._save(context, args[1:], result)


class _OneLevel(OpFunction):
    """The Function of an operator that torch.func has dispatched. It records for the innermost transform only."""

    @classmethod
    def apply(cls, *args: Any) -> Any:
        with enable_single_level_autograd_function():
            return super(torch.autograd.Function, cls).apply(*args)  # Its Python part would go to torch.func again.

    @staticmethod
    def forward(context: Any, autograd: Autograd, *args: Any) -> Any:
        # A Function turns both modes off, and the outer transforms have yet to see the call.
        with torch.enable_grad(), torch.autograd.forward_ad._set_fwd_grad_enabled(True):
            return OpFunction.forward(context, autograd, *args)


@cache
def _named(function: type[OpFunction], label: str) -> Any:
    """Return a subclass with the name of an op, which a `grad_fn` and the profiler show."""
    return type(label.replace(".", "_"), (function,), {})


class Saving:
    """What a call keeps for the backward pass.

    Args:
        values: The op's arguments, and then its outputs.
        taken: The name of each argument of the Function, after its first.
    """

    def __init__(self, autograd: Autograd, values: tuple[Any, ...], taken: Sequence[str]) -> None:
        self.autograd = autograd
        self.backward = autograd.op.backward
        names = *autograd.op.argument_names, *autograd.output_names
        self.positions = dict(zip(names, range(len(values)), strict=False))
        tensors = {name: values[index] for name, index in self.positions.items() if torch.is_tensor(values[index])}
        constants = [name for name in self.backward.outputs_with_no_gradient if name in tensors]

        self.saved = [name for name in self.backward.needed if name in tensors]
        self.scalars = [name for name in self.backward.needed if name in self.positions and name not in tensors]
        self.gradient_names = list(map(gradient_name, autograd.output_names))
        self.count = 1 + len(taken)
        self.inputs = [(name, position) for position, name in enumerate(taken, 1) if name in tensors]
        self.constants = [self.positions[name] for name in constants]
        # The index of the one output that has a gradient, if it is so. PyTorch then need not make zeros for the others.
        differentiable = [name for name in autograd.output_names if name in tensors and name not in constants]
        self.only_gradient = autograd.output_names.index(differentiable[0]) if len(differentiable) == 1 else None
        self.uses_constants = any(name in self.saved and _is_inexact(tensors[name]) for name in constants)


class Autograd:
    """Adds an op's gradients to `run`, which may be its operator.

    Args:
        output_names: Of what `run` returns.
        values_of: Gives the op's arguments from those of `run`, which are in the same order.
        is_ambiguous: Whether the call may stand for an op that has another `backward`.
    """

    def __init__(
        self,
        definition: Definition,
        run: Callable[..., Any],
        output_names: tuple[str, ...],
        values_of: Callable[[tuple[Any, ...]], tuple[Any, ...]] = tuple,
        is_ambiguous: bool = False,
    ) -> None:
        self.op = definition
        self._run = run
        self.output_names = output_names
        self._values_of = values_of
        self._is_ambiguous = is_ambiguous

    def call(self, *args: Any) -> Any:
        """Make a call above the dispatcher, where `torch.func.grad` must see a Function."""
        if not torch.is_grad_enabled():  # A Function would turn that on again for the outer levels.
            return self._run(*args)
        transforms = torch._C._functorch.get_interpreter_stack() or ()
        if not any(transform.key() == torch._C._functorch.TransformType.Grad for transform in transforms):
            return self._run(*args)
        if _needs_gradients(args):
            self._check_mutated(args)
        elif self.op.mutated:
            return self._run(*args)
        return _named(_Transformable, self.op.name).apply(self, *args)

    def kernel(self, *args: Any) -> Any:
        """Make a call as the operator's kernel at the Autograd key does."""
        forward_ad = torch.autograd.forward_ad
        if forward_ad._current_level >= 0:
            for tensor in _tensors(args):
                if forward_ad.unpack_dual(tensor).tangent is not None:
                    self._refuse_forward_mode()
        if not _needs_gradients(args):
            return self._below_autograd(args)
        self._check_mutated(args)
        function = _OneLevel if torch._C._are_functorch_transforms_active() else OpFunction
        return _named(function, self.op.name).apply(self, *args)

    def _mutated(self, args: tuple[Any, ...]) -> dict[str, Any]:
        pairs = zip(self.op.argument_names, args, strict=False)
        return {name: value for name, value in pairs if name in self.op.mutated and isinstance(value, torch.Tensor)}

    def _check_mutated(self, args: tuple[Any, ...]) -> None:
        """Refuse to write into an input that would lose its gradient, unless the author's `backward` allows for it."""
        for name, tensor in self._mutated(args).items():
            if tensor.requires_grad or (_is_inexact(tensor) and not self.op.backward_path):
                raise ArgumentError(
                    f"{self.op.label} writes into {name}, which cannot be differentiated, and an input requires "
                    "a gradient. Call it under torch.no_grad(), or detach the inputs"
                )

    def _below_autograd(self, args: tuple[Any, ...]) -> Any:
        """Run the op, and bump the version of each wrapper or tracer that it writes. A launch bumps a plain one's."""
        versions = [(tensor, tensor._version) for tensor in self._mutated(args).values() if not tensor.is_inference()]
        with torch._C._AutoDispatchBelowAutograd():
            result = self._run(*args)
        for tensor, version in versions:
            if tensor._version == version:
                torch.autograd.graph.increment_version(tensor)
        return result

    def _save(self, context: Any, args: tuple[Any, ...], result: Any) -> None:
        values = (*self._values_of(args), *as_outputs(result))
        saving = Saving(self, values, (*self.op.argument_names, "")[: len(args)])
        by_name = {name: values[position] for name, position in saving.positions.items()}
        context.save_for_backward(*[by_name[name] for name in saving.saved])
        context.mark_non_differentiable(*[values[position] for position in saving.constants])
        context.set_materialize_grads(saving.only_gradient is None)
        scalars, shapes = [by_name[name] for name in saving.scalars], [by_name[name].shape for name, _ in saving.inputs]
        context.kept = saving, scalars, shapes, scope.current()  # The backward pass may run in another thread.

    @untraced
    def _backward_in_scope(self, context: Any, output_gradients: tuple[Any, ...]) -> tuple[Any, ...]:
        with scope.entered(context.kept[-1]):
            return self._backward(context, output_gradients)

    def _backward(self, context: Any, output_gradients: tuple[Any, ...]) -> tuple[Any, ...]:
        """Return the gradient of each argument of the Function. Compiled autograd traces this."""
        if self._is_ambiguous:
            raise ArgumentError(
                f"{self.op.label} was called by its operator's name, which several ops share whose `backward` "
                "differs only in the objects that it holds. Make those inputs or scalars of the op"
            )
        saving, scalars, _, _ = context.kept
        if saving.only_gradient is not None and output_gradients[saving.only_gradient] is None:
            return tuple([None] * saving.count)
        names = *saving.saved, *saving.scalars, *saving.gradient_names
        values = dict(zip(names, (*context.saved_tensors, *scalars, *output_gradients), strict=False))
        return self.gradients_of(context, saving.backward.call(values))

    def gradients_of(self, context: Any, returned: Any) -> tuple[Any, ...]:
        """Check what the author's `backward` has returned, and put it in the order of the Function's arguments."""
        saving, _, input_shapes, _ = context.kept
        pairs = zip(saving.inputs, input_shapes, strict=True)
        shapes = {name: shape for (name, position), shape in pairs if context.needs_input_grad[position]}
        by_name = saving.backward.checked(returned, shapes)
        gradients = [None] * saving.count
        for name, position in saving.inputs:
            gradients[position] = by_name.get(name)
        if saving.uses_constants and torch.is_grad_enabled():  # A second derivative would take those for constants.
            return tuple([None if gradient is None else self._only_once(gradient) for gradient in gradients])
        return tuple(gradients)

    def _only_once(self, gradient: Any) -> Any:
        return _Undifferentiable.apply(gradient, self.op.label) if gradient.requires_grad else gradient

    def _refuse_forward_mode(self) -> None:
        raise ArgumentError(f"{self.op.label} cannot be differentiated in forward mode")


def _tensors(values: Iterable[Any]) -> list[Any]:
    return [value for value in values if isinstance(value, torch.Tensor)]


def _needs_gradients(args: tuple[Any, ...]) -> bool:
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in _tensors(args))


def _is_inexact(tensor: Any) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()  # type: ignore[no-any-return]
