"""An op under PyTorch's dispatcher. Its operator is registered when a call first needs it."""

from __future__ import annotations

import json
import threading
from collections.abc import Callable
from contextvars import ContextVar
from functools import lru_cache, partial
from operator import itemgetter
from typing import Any
from weakref import WeakKeyDictionary

import torch

from ...interop.torch_op import schema_name
from ...launch.scope import untraced
from ...model.errors import ArgumentError
from ..arithmetic import class_of
from ..call import Argument, Call, as_outputs, as_result, map_outputs
from ..definition import Definition
from ..frameworks import digest, parts_of_function
from .autograd import Autograd, read, run, run_fast, with_casts
from .batches import whole_batch
from .jit_trace import check_can_be_recorded, plain_sizes
from .tensors import device_of

# The arguments of an operator, and the names of the outputs that it returns. Those are the ones that are not None.
Schema = tuple[tuple[Argument, ...], tuple[str, ...]]

# A `Scalar` keeps the class of its number, which a template's parameter needs.
_SCHEMA_TYPES = {"bool": "bool", "int": "SymInt", "str": "str", "constant": "str"}
_AUTOCAST_KEYS = {"cuda": "AutocastCUDA", "cpu": "AutocastCPU"}
# Inductor must hand an input over as it was traced. Before PyTorch 2.8 it can keep only the order of the strides.
_LAYOUT_TAG = getattr(torch.Tag, "needs_exact_strides", torch.Tag.needs_fixed_stride_order)
_CONSTANTS = (bool, int, float, complex, str, bytes, type(None))
_lock = threading.RLock()
_by_name: dict[tuple[str, str], Operator] = {}  # PyTorch's graphs refer to them, so they stay for good.
_by_definition: WeakKeyDictionary[Definition, dict[Schema, Operator]] = WeakKeyDictionary()


def operator_for(definition: Definition, call: Call | None) -> tuple[Operator, Any]:
    """Return the operator that takes a call, or the usual one. For a function's call, return its traced result too.

    A table has one operator. A function has one for each kind of arguments that it gets, and of outputs that it gives.
    """
    if call is None or not definition.function:
        return _operator(definition, (definition.arguments_of(None), definition.output_names)), None
    result = _traced_result(definition, call)
    names = [definition.output_name(index) for index, output in enumerate(as_outputs(result)) if output is not None]
    return _operator(definition, (definition.arguments_of(call), tuple(names))), result


def through_operator(definition: Definition, *values: Any) -> Any:
    """Make a call, of all of an op's arguments in order, through its operator."""
    if not definition.function:
        return operator_for(definition, None)[0].call_for(definition, *values)
    call, library = read(definition, values)
    device_type = library.torch_device.type
    if device_type in _AUTOCAST_KEYS and torch.is_autocast_enabled(device_type):  # The casts decide the outputs.
        return with_casts(definition, partial(through_operator, definition), *values)
    operator, result = operator_for(definition, call)
    # Inductor's cache knows a graph by its calls, and a function's outputs may depend on more than its arguments.
    layouts = [output for output in as_outputs(result) if output is not None]
    traced = " ".join(output.dtype for output in layouts) + f"; {[(item.shape, item.strides) for item in layouts]}"
    given = [_encoded(argument, (call.arrays | call.scalars)[argument.name]) for argument in operator.arguments]
    outputs = iter(as_outputs(operator.call_for(definition, *given, traced)))
    return map_outputs(lambda _: next(outputs), result)


def _encoded(argument: Argument, value: Any) -> Any:
    return json.dumps(value, default=_as_constant) if argument.kind == "constant" else value


def _as_constant(number: Any) -> Any:
    return class_of(number)(number)


@lru_cache(1024)
def _dtypes_in(traced: str) -> list[Any]:
    return [getattr(torch, name) for name in traced.partition(";")[0].split()]


def _traced_result(definition: Definition, call: Call) -> Any:
    first = next(iter(call.arrays.values()))
    with plain_sizes():
        return definition.traced_outputs(call, partial(device_of, first.device))[0]


def _operator(definition: Definition, schema: Schema) -> Operator:
    """Return the operator that an op shares with all others that are defined alike."""
    with _lock:
        operators = _by_definition.setdefault(definition, {})
        if schema not in operators:
            namespace, name = definition.operator_name
            if callable(definition.given_backward):
                parts = parts_of_function(definition.given_backward)
                name += "_" + digest([part for part in parts if type(part) in _CONSTANTS])
            if definition.function:
                name += "_" + digest(schema)
            if (namespace, name) not in _by_name:
                _by_name[namespace, name] = Operator(definition, schema, namespace, name)
            operators[schema] = _by_name[namespace, name]
            operators[schema].serve(definition)
        return operators[schema]


def _objects_in_backward(definition: Definition) -> list[int]:
    """Identify the parts of its `backward` that no name can cover."""
    return [id(part) for part in parts_of_function(definition.given_backward) if type(part) not in _CONSTANTS]


class Operator:
    def __init__(self, definition: Definition, schema: Schema, namespace: str, name: str) -> None:
        while hasattr(getattr(torch.ops, namespace), name):  # This very op, of a runtime that was imported before.
            name += "_"
        self.namespace, self.name = namespace, name
        self.definition = definition
        self.arguments, self.output_names = schema
        self._has_constants = any(argument.kind == "constant" for argument in self.arguments)
        self._has_one_backward = True
        self._caller: ContextVar[Definition | None] = ContextVar(name, default=None)
        library = self._library = torch.library.Library(self.namespace, "FRAGMENT")
        library.define(self.name + self._schema(), tags=(torch.Tag.pt2_compliant_tag, _LAYOUT_TAG))
        self.overload = getattr(getattr(torch.ops, self.namespace), self.name).default
        library.impl(self.name, self._kernel, "CompositeExplicitAutograd")
        library.impl(self.name, self._autograd, "Autograd")
        for key in _AUTOCAST_KEYS.values():
            library.impl(self.name, self._autocast, key)
        torch.library.register_fake(self.overload, self._fake, lib=library)
        torch.library.register_vmap(self.overload, self._vmap, lib=library)
        if dispatch := vars(self.overload).get("_op"):  # What a call of the overload calls, as in Inductor's graphs.
            self.overload._op = partial(self._without_dispatcher, dispatch)  # noqa: SLF001

    def _schema(self) -> str:
        arguments = [self._declared(index, argument) for index, argument in enumerate(self.arguments)]
        if self.definition.function:
            arguments.append('str lux_traced=""')
        return f"({', '.join(arguments)}) -> ({', '.join(['Tensor'] * len(self.output_names))})"

    def _declared(self, index: int, argument: Argument) -> str:
        if argument.kind == "array":
            type_ = f"Tensor(a{index}!)" if argument.name in self.definition.mutated else "Tensor"
            suffix = "?" if argument.has_default else ""
        else:
            type_ = _SCHEMA_TYPES.get(argument.kind, "Scalar")
            suffix = "[]" if argument.is_list else ""
        return f"{type_}{suffix} {schema_name(argument.name)}"

    def serve(self, definition: Definition) -> None:
        """Run calls from graphs with this op from now on. An earlier one may have a kernel that was closed."""
        if _objects_in_backward(definition) != _objects_in_backward(self.definition):
            self._has_one_backward = False
        self.definition = definition

    def _values(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """Return the op's own arguments, from the operator's."""
        if not self._has_constants:
            return args[: len(self.arguments)]
        pairs = zip(self.arguments, args, strict=False)
        return tuple([json.loads(value) if argument.kind == "constant" else value for argument, value in pairs])

    def _returned(self, args: tuple[Any, ...], result: Any) -> Any:
        """Return the operator's result. A graph counts on what a function gave when it was traced."""
        if not self.definition.function or result is NotImplemented:
            return result
        traced = args[-1] if len(args) > len(self.arguments) else ""
        if type(result) is torch.Tensor and _dtypes_in(traced) == [result.dtype]:
            return result
        outputs = [output for output in as_outputs(result) if output is not None]
        if len(outputs) != len(self.output_names) or (
            traced and _dtypes_in(traced) != [item.dtype for item in outputs]
        ):
            raise ArgumentError(
                f"{self.definition.label} gives other outputs than when PyTorch traced it. If a value that it reads "
                "has changed, compile the model again. For `torch_op`, give it the arguments of such a call"
            )
        return as_result(outputs)

    def _gradients(self, definition: Definition, is_ambiguous: bool = False) -> Autograd:
        return Autograd(definition, self.overload, self.output_names, self._values, is_ambiguous)

    def call_for(self, definition: Definition, *args: Any) -> Any:
        check_can_be_recorded(definition.label, self.arguments)
        token = self._caller.set(definition)
        try:
            return self._gradients(definition).call(*args)
        finally:
            self._caller.reset(token)

    def _fast(self, args: tuple[Any, ...]) -> Any:
        """Run a call by the op's fast path, which takes only those that the dispatcher has no use for."""
        definition = self._caller.get() or (self._has_one_backward and self.definition)
        if not definition or len(args) < len(self.arguments):
            return NotImplemented
        if not definition.function:
            return definition.fast_path(args, {})
        return self._returned(args, run_fast(definition, self._values(args)))

    @untraced
    def _without_dispatcher(self, dispatch: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
        """Spare a call the way through the dispatcher, which converts each argument twice to reach Python again."""
        result = NotImplemented if keywords else self._fast(args)
        return dispatch(*args, **keywords) if result is NotImplemented else result

    @untraced
    def _kernel(self, *args: Any) -> Any:
        return self._returned(args, run(self._caller.get() or self.definition, *self._values(args)))

    @untraced
    def _autograd(self, *args: Any) -> Any:
        result = self._fast(args)
        if result is not NotImplemented:
            return result
        caller = self._caller.get()
        definition = caller or self.definition
        return self._gradients(definition, is_ambiguous=not (caller or self._has_one_backward)).kernel(*args)

    def _fake(self, *args: Any) -> Any:
        call, _ = read(self.definition, self._values(args))
        first, outputs = next(iter(call.arrays.values())), []
        for layout in filter(None, as_outputs(_traced_result(self.definition, call))):
            dtype = getattr(torch, layout.dtype)
            if layout.strides:
                outputs.append(first.new_empty_strided(layout.shape, layout.strides, dtype=dtype))
            else:
                outputs.append(first.new_empty(layout.shape, dtype=dtype))
        return self._returned(args, as_result(outputs))

    @untraced
    def _autocast(self, *args: Any) -> Any:
        def call(*values: Any) -> Any:
            tensors = {index: value for index, value in enumerate(values) if isinstance(value, torch.Tensor)}
            return self.overload(*[tensors.get(index, argument) for index, argument in enumerate(args)])

        return with_casts(self.definition, call, *self._values(args))

    def _vmap(self, info: Any, dimensions: tuple[Any, ...], *args: Any) -> tuple[Any, Any]:
        """Make the batch one more of the op's independent axes. If a batched input has none, call it in a loop."""
        for name, tensor, dimension in zip(self.definition.argument_names, args, dimensions, strict=False):
            if name in self.definition.mutated and tensor is not None and dimension is None:
                raise ArgumentError(f"{self.definition.label}: {name} is written, so under vmap it needs a batch too")
        whole = whole_batch(self.definition, args, dimensions, info.batch_size)
        if whole is None:
            return self._on_each_member(info.batch_size, dimensions, args)
        positions = [self.definition.independent_axes[name][0] for name in self.output_names]
        return self.overload(*whole), as_result(positions)

    def _on_each_member(self, size: int, dimensions: tuple[Any, ...], args: tuple[Any, ...]) -> tuple[Any, Any]:
        batched = {}
        for index, axis in enumerate(dimensions):
            if isinstance(axis, int):
                batched[index] = args[index].movedim(axis, 0)

        def call_with(member_of: Callable[[Any], Any]) -> list[Any]:
            members = list(args)
            for index, batch in batched.items():
                members[index] = member_of(batch)
            return as_outputs(self.overload(*members))

        if size:
            rows = [call_with(itemgetter(row)) for row in range(size)]
            outputs = [torch.stack(column) for column in zip(*rows, strict=True)]
        else:
            samples = call_with(lambda batch: batch.new_zeros(batch.shape[1:]))
            outputs = [sample.new_empty((0, *sample.shape)) for sample in samples]
        return as_result(outputs), as_result([0] * len(outputs))
