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
from ..runner import Runner
from ..tables.info import by_name
from .operator import into_given_outputs, operator_of

_runners: WeakValueDictionary[str, Runner] = WeakValueDictionary()  # Those that were traced, by the op's key.


def _describe(runner_with: Callable[[str], Runner], key: str) -> tuple[Any, ...]:
    runner = _runners[key] = runner_with(key)
    operator, op = operator_of(runner), runner.op
    has_backward = bool(op.contract.backward)
    return op.interface, len(op.contract.inputs), op.output_names, has_backward, operator.namespace, operator.name


def _choose_variant(variant_with: Callable[..., EntryPoint], key: str, arguments: dict[str, Any]) -> str:
    variant = variant_with(key, arguments)
    name = f"variant_{id(variant)}"
    setattr(_variants, name, variant)
    return name


def _call_with_backward(key: str, *values: Any) -> Any:
    """Call an op as a Python function in the graph, which keeps that graph out of AOTAutograd's cache on disk.

    That cache knows an operator only by its name. It would give another process a `backward` that is out of date, and
    one whose own operators that process has not registered. Inductor's own cache still works.
    """
    runner = _runners[key]
    return operator_of(runner).call_for(runner, *values)


torch.compiler.allow_in_graph(_call_with_backward)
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
    op: Any, runner_with: Callable[[str], Runner], key: str, args: tuple[Any, ...], keywords: dict[str, Any]
) -> Any:
    interface, input_count, outputs, has_backward, namespace, name = _described(runner_with, key)
    given = by_name(interface, args, keywords)
    values = [given[argument] for argument in interface[1]]
    inputs = [value for value in values[:input_count] if value is not None]
    has_only_tensors = len(inputs) > 0 and all(isinstance(value, torch.Tensor) for value in inputs)
    has_plain_scalars = not any(isinstance(value, torch.Tensor) for value in values[input_count:])
    if not (has_only_tensors and has_plain_scalars and given.get("stream") is None and given.get("backend") is None):
        return torch.compiler.disable(op.__call__)(*args, **keywords)
    if has_backward and torch.is_grad_enabled():
        result = _call_with_backward(key, *values)
    else:
        result = getattr(getattr(torch.ops, namespace), name).default(*values)
    return into_given_outputs(interface[0], outputs, given, result)
