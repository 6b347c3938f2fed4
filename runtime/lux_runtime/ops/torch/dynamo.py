"""What torch.compile traces in place of an op's call: a call of its operator.

It really runs the functions that are marked as constant, once, while it traces. That is when the operator is
registered. They take an op's key, which is a string, so that the graph is guarded by it.
"""

from collections.abc import Callable
from operator import index
from types import ModuleType
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch.fx.experimental.symbolic_shapes import guard_scalar

from ...package.entry_point import EntryPoint
from ..call import by_name
from ..definition import Definition
from .autograd import into_given_outputs
from .operator import operator_for, through_operator

_TRACEABLE = (torch.Tensor, torch.dtype, int, float, complex, str, tuple, list)  # As a function's arguments.
_definitions: WeakValueDictionary[str, Definition] = WeakValueDictionary()  # Those that were traced, by the op's key.


def _describe(definition_with: Callable[[str], Definition], key: str) -> tuple[Any, ...]:
    """Describe an op. Last come the namespace and the name of its operator, if it has just one."""
    op = _definitions[key] = definition_with(key)
    operator = None if op.function else operator_for(op, None)[0]
    names = (operator.namespace, operator.name) if operator else ()
    return op.interface, op.input_names, op.output_names, bool(op.backward_path), names


def _choose_variant(variant_with: Callable[..., EntryPoint], key: str, arguments: dict[str, Any]) -> str:
    variant = variant_with(key, arguments)
    name = f"variant_{id(variant)}"
    setattr(_variants, name, variant)
    return name


def _call_in_python(key: str, *values: Any) -> Any:
    """Call an op as a Python function in the graph, which keeps that graph out of AOTAutograd's cache on disk.

    That cache knows an operator only by its name. It would give another process a `backward` or a function's outputs
    that are out of date, and operators that the process has not registered. Inductor's own cache still works.
    """
    return through_operator(_definitions[key], *values)


torch.compiler.allow_in_graph(_call_in_python)
_described = torch.compiler.assume_constant_result(_describe)
_chosen_variant = torch.compiler.assume_constant_result(_choose_variant)
# Dynamo can call an object only if it can find it again, to guard it. So a variant reaches it by way of this module.
_variants = ModuleType("variants")


def _made_constant(value: Any) -> Any:
    """Guard the graph by a number's value. Before PyTorch 2.8, `guard_scalar` ends the graph."""
    if isinstance(value, float):
        return guard_scalar(value)
    if isinstance(value, bool):
        return True if value else False  # noqa: SIM210  (`bool` would stay symbolic)
    return index(value) if isinstance(value, int) else value


def traced_variant(variant_with: Callable[..., EntryPoint], key: str, arguments: dict[str, Any]) -> EntryPoint:
    constants = {name: _made_constant(value) for name, value in arguments.items()}
    variant: EntryPoint = getattr(_variants, _chosen_variant(variant_with, key, constants))
    return variant


def traced_call(
    op: Any, definition_with: Callable[[str], Definition], key: str, args: tuple[Any, ...], keywords: dict[str, Any]
) -> Any:
    interface, input_names, outputs, has_backward, operator = _described(definition_with, key)
    given = by_name(interface, args, keywords)
    values = [given[name] for name in interface[1]]
    tensors = [name for name in interface[1] if isinstance(given[name], torch.Tensor)]
    if operator:
        has_right_classes = tensors == [name for name in input_names if given[name] is not None]
    else:
        has_right_classes = all(value is None or isinstance(value, _TRACEABLE) for value in values)
    if not (tensors and has_right_classes and given.get("stream") is None and given.get("backend") is None):
        return torch.compiler.disable(op.__call__)(*args, **keywords)
    if operator and not (has_backward and torch.is_grad_enabled()):
        result = getattr(getattr(torch.ops, operator[0]), operator[1]).default(*values)
    else:
        result = _call_in_python(key, *values)
    return into_given_outputs(interface[0], outputs, given, result)
