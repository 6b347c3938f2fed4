"""An op as an operator of PyTorch's dispatcher. It is registered when a call first needs it."""

from __future__ import annotations

import threading
from contextvars import ContextVar
from functools import partial
from weakref import WeakKeyDictionary

import torch

from ...interop.torch_op import schema_name
from ...launch.untraced import untraced
from ...model import dtypes
from ...model.errors import ArgumentError
from ..backward import definition_of
from ..contract.layouts import Layout
from ..contract.values import CallValues
from ..interface import as_outputs, as_result
from ..names import digest
from . import autocast
from .autograd import Autograd
from .tensors import Tensors, device_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    from ..contract.description import Argument
    from ..interface import Call
    from ..runner import Runner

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
    contract = runner.op.contract
    args = [given.arrays.get(spec.name) for spec in contract.inputs] + list(given.scalars.values())
    return into_given_outputs(runner.op.label, [spec.name for spec in contract.outputs], given.arrays, function(*args))


def without_dispatcher(runner: Runner, device_type: str, *args: Any) -> Any:
    """Do what the operator would, for plain tensors that only autograd and autocast need to see."""
    kernel = Autograd(runner, partial(_run, runner)).kernel
    if torch.is_autocast_enabled(device_type):
        return _with_casts(runner, kernel, device_type, args)
    return kernel(*args)


def _read(runner: Runner, args: tuple[Any, ...]) -> tuple[Call, Tensors]:
    given = runner.read_call(args, {})
    first = next(iter(given.arrays))
    library = Tensors(given.arrays[first].device)
    library.check_owns(runner.op.label, given.arrays, first)
    return given, library


def _run(runner: Runner, *args: Any) -> Any:
    result = runner.run_fast(args, {})
    if result is not NotImplemented:
        return result
    given, library = _read(runner, args)
    return library.run(runner, given)


def _with_casts(runner: Runner, function: Callable[..., Any], device_type: str, args: tuple[Any, ...]) -> Any:
    named = dict(zip([argument.name for argument in runner.op.arguments], args, strict=True))
    given = {name: dtypes.name_of(value.dtype) for name, value in named.items() if isinstance(value, torch.Tensor)}
    narrow_dtype = dtypes.name_of(torch.get_autocast_dtype(device_type))
    for name, dtype in autocast.casts(runner.op, runner.kernels_on(None, lambda: None), given, narrow_dtype).items():
        named[name] = named[name].to(getattr(torch, dtype))
    with torch.autocast(device_type, enabled=False):
        return function(*named.values())


def into_given_outputs(label: str, names: Sequence[str], given: dict[str, Any], result: Any) -> Any:
    """The operator makes all of its outputs. torch.compile traces this too."""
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
        arguments = [
            f"{self._type(index, each)} {schema_name(each.name)}" for index, each in enumerate(self.op.arguments)
        ]
        returned = ", ".join(["Tensor"] * len(self.op.contract.outputs))
        return f"({', '.join(arguments)}) -> ({returned})"

    def _type(self, index: int, argument: Argument) -> str:
        spec = self.op.specs.get(argument.name)
        if spec is None:
            return _SCHEMA_TYPES.get(argument.kind, "Scalar") + ("[]" if argument.is_list else "")
        return (f"Tensor(a{index}!)" if spec.is_written else "Tensor") + ("?" if spec.is_optional else "")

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
        layouts = {name: Layout(dtypes.name_of(each.dtype), tuple(each.shape)) for name, each in call.arrays.items()}
        kernels = self.runner.kernels_on(None, partial(device_of, first.device))
        values = CallValues(self.op, layouts, call.scalars, kernels)
        values.check_while_tracing()
        outputs = self.op.contract.outputs
        return as_result(
            [first.new_empty(values.shape(each), dtype=getattr(torch, values.dtype(each))) for each in outputs]
        )

    @untraced
    def _autocast(self, device_type: str, *args: Any) -> Any:
        return _with_casts(self.runner, self.overload, device_type, args)

    def _vmap(self, info: Any, dimensions: tuple[Any, ...], *args: Any) -> tuple[Any, Any]:
        """One launch for each member of the batch. A contract does not say that a kernel keeps its rows apart."""
        for spec, tensor, dimension in zip(self.op.contract.inputs, args, dimensions, strict=False):
            if spec.is_written and tensor is not None and dimension is None:
                raise ArgumentError(f"{self.op.label}: {spec.name} is written, so under vmap it needs a batch too")
        batched = {
            index: args[index].movedim(axis, 0) for index, axis in enumerate(dimensions) if isinstance(axis, int)
        }

        def call_with(members: dict[int, Any]) -> list[Any]:
            return as_outputs(self.overload(*[members.get(index, value) for index, value in enumerate(args)]))

        if info.batch_size:
            rows = [call_with({index: each[row] for index, each in batched.items()}) for row in range(info.batch_size)]
            outputs = [torch.stack(column) for column in zip(*rows, strict=True)]
        else:
            samples = call_with({index: each.new_zeros(each.shape[1:]) for index, each in batched.items()})
            outputs = [sample.new_empty((0, *sample.shape)) for sample in samples]
        return as_result(outputs), as_result([0] * len(outputs))
