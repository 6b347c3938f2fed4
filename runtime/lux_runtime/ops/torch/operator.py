"""An op under PyTorch's dispatcher and autograd. Its operator is registered when a call first needs it.

Whatever cannot be differentiated is an error, and never a silent zero.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import cache, partial
from operator import itemgetter
from typing import Any
from weakref import WeakKeyDictionary

import torch

from ...interop.torch_op import schema_name
from ...launch import scope
from ...launch.scope import untraced
from ...model import dtypes
from ...model.errors import ArgumentError
from ..frameworks import definition_of, digest, gradient_name, traced_outputs
from ..runner import Runner
from ..tables.info import Argument, Call, as_outputs, as_result
from .tensors import TorchArrays, casts, device_of

# ruff: noqa: SLF001  (`torch.library.register_autograd` refuses ops that mutate, and drops forward-mode tangents)

# A `Scalar` keeps the class of its number, which a template's parameter needs.
_SCHEMA_TYPES = {"bool": "bool", "int": "SymInt", "str": "str"}
_AUTOCAST_KEYS = {"cuda": "AutocastCUDA", "cpu": "AutocastCPU"}
# Inductor must hand an input over as it was traced. Before PyTorch 2.8 it can keep only the order of the strides.
_LAYOUT_TAG = getattr(torch.Tag, "needs_exact_strides", torch.Tag.needs_fixed_stride_order)
_CONSTANTS = (bool, int, float, complex, str, bytes, type(None))
_lock = threading.RLock()
_by_name: dict[tuple[str, str], Operator] = {}  # PyTorch's graphs refer to them, so they stay for good.
_by_runner: WeakKeyDictionary[Runner, Operator] = WeakKeyDictionary()


def operator_of(runner: Runner) -> Operator:
    """Return the operator that the op shares with all others of its definition."""
    with _lock:
        if runner not in _by_runner:
            namespace, name = runner.name
            if callable(runner.given_backward):
                parts = definition_of(runner.given_backward)
                name += "_" + digest([part for part in parts if type(part) in _CONSTANTS])
            if (namespace, name) not in _by_name:
                _by_name[namespace, name] = Operator(runner, namespace, name)
            _by_runner[runner] = _by_name[namespace, name]
            _by_runner[runner].serve(runner)
        return _by_runner[runner]


def _objects_in_backward(runner: Runner) -> list[int]:
    """Identify the parts of its `backward` that no name can cover."""
    return [id(part) for part in definition_of(runner.given_backward) if type(part) not in _CONSTANTS]


def call_through(runner: Runner, given: Call, function: Callable[..., Any]) -> Any:
    """Run a call through a function that takes the arguments of an operator."""
    op = runner.op
    inputs = [given.arrays.get(spec.name) for spec in op.contract.inputs]
    return into_given_outputs(op.label, op.output_names, given.arrays, function(*inputs, *given.scalars.values()))


def without_dispatcher(runner: Runner, device_type: str, *args: Any) -> Any:
    """Do what the operator would, for plain tensors that only autograd and autocast need to see."""
    kernel = Autograd(runner, partial(_run, runner)).kernel
    if torch.is_autocast_enabled(device_type):
        return _with_casts(runner, kernel, device_type, args)
    return kernel(*args)


def _read(runner: Runner, args: tuple[Any, ...]) -> tuple[Call, TorchArrays]:
    given = Call(runner.op, args, {})
    first = next(iter(given.arrays))
    library = TorchArrays(given.arrays[first].device)
    library.check_owns(runner.op.label, given.arrays, first)
    return given, library


def _run(runner: Runner, *args: Any) -> Any:
    result = runner.run_fast(args, {})
    if result is not NotImplemented:
        return result
    given, library = _read(runner, args)
    return library.run(runner, given)


def _with_casts(runner: Runner, function: Callable[..., Any], device_type: str, args: tuple[Any, ...]) -> Any:
    named = dict(zip(runner.op.argument_names, args, strict=True))
    given = {name: dtypes.name_of(value.dtype) for name, value in named.items() if isinstance(value, torch.Tensor)}
    narrow_dtype = dtypes.name_of(torch.get_autocast_dtype(device_type))
    for name, dtype in casts(runner.op, runner.kernels_on(None, lambda: None), given, narrow_dtype).items():
        named[name] = named[name].to(getattr(torch, dtype))
    with torch.autocast(device_type, enabled=False):
        return function(*named.values())


def into_given_outputs(label: str, names: Sequence[str], given: dict[str, Any], result: Any) -> Any:
    """Copy the outputs that an operator has made into those that a call gives. torch.compile traces this too."""
    outputs = []
    for name, made in zip(names, as_outputs(result), strict=True):
        target = given.get(name)
        if target is None:
            outputs.append(made)
        elif target.shape != made.shape or target.dtype != made.dtype or target.device != made.device:
            raise ArgumentError(f"{label}: {name} needs shape {tuple(made.shape)} and {made.dtype}, on {made.device}")
        else:
            outputs.append(target.copy_(made))
    return as_result(outputs)


class Operator:
    def __init__(self, runner: Runner, namespace: str, name: str) -> None:
        while hasattr(getattr(torch.ops, namespace), name):  # This very op, of a runtime that was imported before.
            name += "_"
        self.namespace, self.name = namespace, name
        self.runner = runner
        self.op = runner.op
        self._has_one_backward = True
        self._caller: ContextVar[Runner | None] = ContextVar(name, default=None)
        library = self._library = torch.library.Library(self.namespace, "FRAGMENT")
        library.define(self.name + self._schema(), tags=(torch.Tag.pt2_compliant_tag, _LAYOUT_TAG))
        self.overload = getattr(getattr(torch.ops, self.namespace), self.name).default
        library.impl(self.name, self._kernel, "CompositeExplicitAutograd")
        library.impl(self.name, self._autograd, "Autograd")
        for device_type, key in _AUTOCAST_KEYS.items():
            library.impl(self.name, partial(self._autocast, device_type), key)
        torch.library.register_fake(self.overload, self._fake, lib=library)
        torch.library.register_vmap(self.overload, self._vmap, lib=library)

    def _schema(self) -> str:
        arguments = ", ".join(self._declared(index, argument) for index, argument in enumerate(self.op.arguments))
        returned = ", ".join(["Tensor"] * len(self.op.output_names))
        return f"({arguments}) -> ({returned})"

    def _declared(self, index: int, argument: Argument) -> str:
        spec = self.op.specs.get(argument.name)
        if spec is None:
            type_ = _SCHEMA_TYPES.get(argument.kind, "Scalar")
            suffix = "[]" if argument.is_list else ""
        else:
            type_ = f"Tensor(a{index}!)" if spec.is_written else "Tensor"
            suffix = "?" if spec.is_optional else ""
        return f"{type_}{suffix} {schema_name(argument.name)}"

    def serve(self, runner: Runner) -> None:
        """Run calls from graphs with this op from now on. An earlier one may have a kernel that was closed."""
        if _objects_in_backward(runner) != _objects_in_backward(self.runner):
            self._has_one_backward = False
        self.runner = runner

    def call_for(self, runner: Runner, *args: Any) -> Any:
        token = self._caller.set(runner)
        try:
            return Autograd(runner, self.overload).call(*args)
        finally:
            self._caller.reset(token)

    @untraced
    def _kernel(self, *args: Any) -> Any:
        return _run(self._caller.get() or self.runner, *args)

    @untraced
    def _autograd(self, *args: Any) -> Any:
        caller = self._caller.get()
        runner = caller or self.runner
        result = runner.run_fast(args, {})  # It takes only calls that nothing below here has a use for.
        if result is not NotImplemented:
            return result
        return Autograd(runner, self.overload, is_ambiguous=not (caller or self._has_one_backward)).kernel(*args)

    def _fake(self, *args: Any) -> Any:
        call, _ = _read(self.runner, args)
        first = next(iter(call.arrays.values()))
        kernels = self.runner.kernels_on(None, partial(device_of, first.device))
        outputs = traced_outputs(self.op, kernels, call, call.arrays).values()
        return as_result([first.new_empty(output.shape, dtype=getattr(torch, output.dtype)) for output in outputs])

    @untraced
    def _autocast(self, device_type: str, *args: Any) -> Any:
        return _with_casts(self.runner, self.overload, device_type, args)

    def _vmap(self, info: Any, dimensions: tuple[Any, ...], *args: Any) -> tuple[Any, Any]:
        """Launch once for each member of the batch. A contract does not say that a kernel keeps its rows apart."""
        for spec, tensor, dimension in zip(self.op.contract.inputs, args, dimensions, strict=False):
            if spec.is_written and tensor is not None and dimension is None:
                raise ArgumentError(f"{self.op.label}: {spec.name} is written, so under vmap it needs a batch too")
        batched = {}
        for index, axis in enumerate(dimensions):
            if isinstance(axis, int):
                batched[index] = args[index].movedim(axis, 0)

        def call_with(member_of: Callable[[Any], Any]) -> list[Any]:
            members = list(args)
            for index, batch in batched.items():
                members[index] = member_of(batch)
            return as_outputs(self.overload(*members))

        if info.batch_size:
            rows = [call_with(itemgetter(row)) for row in range(info.batch_size)]
            outputs = [torch.stack(column) for column in zip(*rows, strict=True)]
        else:
            samples = call_with(lambda batch: batch.new_zeros(batch.shape[1:]))
            outputs = [sample.new_empty((0, *sample.shape)) for sample in samples]
        return as_result(outputs), as_result([0] * len(outputs))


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


class _OpFunction(torch.autograd.Function):  # type: ignore[misc]
    """The Function of every op. Its first argument is the op's `Autograd`."""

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


class _Transformable(_OpFunction):
    """The Function under torch.func, which needs the two steps apart. That makes each call slower."""

    generate_vmap_rule = True

    @staticmethod
    def forward(autograd: Autograd, *args: Any) -> Any:  # type: ignore[override]
        return autograd._run(*args)

    @staticmethod
    def setup_context(context: Any, args: tuple[Any, ...], result: Any) -> None:
        args[0]._save(context, args[1:], result)


@cache
def _named(function: type[_OpFunction], label: str) -> Any:
    """Return a subclass with the name of an op, which a `grad_fn` and the profiler show."""
    return type(label.replace(".", "_"), (function,), {})


class Autograd:
    """Adds an op's gradients to `run`, which takes the arguments of the op's operator, and may be that operator."""

    def __init__(self, runner: Runner, run: Callable[..., Any], is_ambiguous: bool = False) -> None:
        self._is_ambiguous = is_ambiguous  # Whether the call may stand for an op that has another `backward`.
        self._runner = runner
        self._op = runner.op
        self._run = run
        self._inputs = runner.op.contract.inputs

    def call(self, *args: Any) -> Any:
        """Make a call above the dispatcher, where `torch.func.grad` must see a Function."""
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
        """Make a call as the operator's kernel at the Autograd key does."""
        forward_ad = torch.autograd.forward_ad
        if forward_ad._current_level >= 0:
            for tensor in self._tensors(args):
                if forward_ad.unpack_dual(tensor).tangent is not None:
                    self._refuse_forward_mode()
        if not self._needs_gradients(args):
            return self._below_autograd(args)
        self._check_mutated(args)
        return _named(_OpFunction, self._op.entry_point.label).apply(self, *args)

    def _check_mutated(self, args: tuple[Any, ...]) -> None:
        """Refuse to write into an input that would lose its gradient, unless the author's `backward` allows for it."""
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
        """Run the op, and bump the version of each wrapper or tracer that it writes. A launch bumps a plain one's."""
        mutated = [tensor for spec, tensor in zip(self._inputs, args, strict=False) if spec.is_written]
        versions = [(tensor, tensor._version) for tensor in mutated if tensor is not None and not tensor.is_inference()]
        with torch._C._AutoDispatchBelowAutograd():
            result = self._run(*args)
        for tensor, version in versions:
            if tensor._version == version:
                torch.autograd.graph.increment_version(tensor)
        return result

    def _save(self, context: Any, args: tuple[Any, ...], result: Any) -> None:
        values = dict(zip(self._op.argument_names, args, strict=True))
        values |= zip(self._op.output_names, as_outputs(result), strict=True)
        backward = self._runner.backward
        context.save_for_backward(*[values[name] for name in backward.saved])
        context.mark_non_differentiable(*[values[name] for name in backward.outputs_with_no_gradient])
        context.scalars = {name: values[name] for name in self._op.scalars}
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
        """Return the gradient of each argument. Compiled autograd traces this."""
        if self._is_ambiguous:
            raise ArgumentError(
                f"{self._op.label} was called by its operator's name, which several ops share whose `backward` "
                "differs only in the objects that it holds. Make those inputs or scalars of the op"
            )
        backward = self._runner.backward
        values = {**context.scalars, **dict(zip(backward.saved, context.saved_tensors, strict=True))}
        for name, gradient in zip(self._op.output_names, output_gradients, strict=True):
            values[gradient_name(name)] = gradient
        gradients = backward.gradients(values, context.shapes)
        constants = [values[name] for name in backward.outputs_with_no_gradient if name in backward.saved]
        if torch.is_grad_enabled() and any(tensor.is_floating_point() or tensor.is_complex() for tensor in constants):
            # A second derivative would take those for constants.
            gradients = {
                name: self._only_once(gradient) for name, gradient in gradients.items() if gradient is not None
            }
        return tuple([gradients.get(name) for name in self._op.argument_names])

    def _only_once(self, gradient: Any) -> Any:
        return _Undifferentiable.apply(gradient, self._op.label) if gradient.requires_grad else gradient

    def _refuse_forward_mode(self) -> None:
        raise ArgumentError(f"{self._op.label} cannot be differentiated in forward mode")
