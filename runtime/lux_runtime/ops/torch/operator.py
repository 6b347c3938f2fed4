"""An op as an operator of PyTorch's dispatcher. It is registered when a call first needs it."""

from __future__ import annotations

import threading
from functools import partial

import torch

from ...interop.torch_op import schema_name
from ...launch.launcher import untraced
from ...model import dtypes
from ...model.errors import ArgumentError
from ..contract.layouts import Layout
from ..contract.values import CallValues
from ..interface import as_outputs, as_result
from ..names import free_name
from . import autocast
from .autograd import Autograd
from .tensors import Tensors, device_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from ..contract.description import Argument
    from ..interface import Call
    from ..runner import Runner

# A `Scalar` keeps the class of its number, which a template's parameter needs.
_SCHEMA_TYPES = {"bool": "bool", "int": "SymInt", "str": "str"}
_AUTOCAST_KEYS = {"cuda": "AutocastCUDA", "cpu": "AutocastCPU"}
_lock = threading.RLock()
_operators: dict[Runner, Operator] = {}  # PyTorch's graphs refer to them by name, so they stay for good.


def operator_of(runner: Runner) -> Operator:
    with _lock:
        if runner not in _operators:
            _operators[runner] = Operator(runner)
        return _operators[runner]


def operator_named(namespace: str, name: str) -> Operator:
    with _lock:
        return next(each for each in _operators.values() if (each.namespace, each.name) == (namespace, name))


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
    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self.op = runner.op
        self.namespace, self.name = free_name(runner, lambda space, name: hasattr(getattr(torch.ops, space), name))
        library = self._library = torch.library.Library(self.namespace, "FRAGMENT")
        library.define(self.name + self._schema(), tags=(torch.Tag.pt2_compliant_tag,))
        self.overload = getattr(getattr(torch.ops, self.namespace), self.name).default
        self.autograd = Autograd(runner, self.overload)
        library.impl(self.name, self._kernel, "CompositeExplicitAutograd")
        library.impl(self.name, self.autograd.kernel, "Autograd")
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

    def call(self, call: Call) -> Any:
        args = [call.arrays.get(spec.name) for spec in self.op.contract.inputs] + list(call.scalars.values())
        names = [spec.name for spec in self.op.contract.outputs]
        return into_given_outputs(self.op.label, names, call.arrays, self.autograd.call(*args))

    def _read(self, args: tuple[Any, ...]) -> tuple[Call, Tensors]:
        call = self.runner.read_call(args, {})
        first = next(iter(call.arrays))
        library = Tensors(call.arrays[first].device)
        library.check_owns(self.op.label, call.arrays, first)
        return call, library

    @untraced
    def _kernel(self, *args: Any) -> Any:
        result = self.runner.run_fast(args, {})
        if result is not NotImplemented:
            return result
        call, library = self._read(args)
        return library.run(self.runner, call)

    def _fake(self, *args: Any) -> Any:
        call, _ = self._read(args)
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
        named = dict(zip([argument.name for argument in self.op.arguments], args, strict=True))
        given = {name: dtypes.name_of(value.dtype) for name, value in named.items() if isinstance(value, torch.Tensor)}
        narrow_dtype = dtypes.name_of(torch.get_autocast_dtype(device_type))
        for name, dtype in autocast.casts(
            self.op, self.runner.kernels_on(None, lambda: None), given, narrow_dtype
        ).items():
            named[name] = named[name].to(getattr(torch, dtype))
        with torch.autocast(device_type, enabled=False):
            return self.overload(*named.values())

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
