"""Records the gradient of a call that a fast path has run, by code that is generated for that fast path.

Like the fast path, this only accepts. What it is not sure of goes to `Autograd`, which has the rules and the messages.
"""

from functools import partial
from typing import Any

import torch

from ...interop.view import tuple_source
from ...launch import scope
from ..call import as_outputs
from ..definition import Definition
from .autograd import Autograd, OpFunction, Saving, run

# The result goes to `forward` in a tuple, or it would count as an input.
_TEMPLATE = """\
def record(result, values):
    {arguments} = values
    {outputs} = result
    return apply((result, {saved}, (saving, {scalars}, {shapes}, scope)), {inputs})

def forward(context, made, *inputs):
    result, saved, context.kept = made
    context.save_for_backward(*saved)
    {marking}
    return result

def backward(context, {output_gradients}):
    if {is_unusual}:
        return checked_backward(context, {output_gradient_names})
    {saved} = context.saved_tensors
    _, {scalars}, {shapes_kept}, _ = context.kept
    returned = function({keywords})
    try:
        if type(returned) is dict and are_inputs(returned) and {conditions}:
            return None, {gradients}
    except (KeyError, AttributeError):
        pass
    return saving.autograd.gradients_of(context, returned)
"""


def first_record(recorders: list[Any], definition: Definition, result: Any, arguments: tuple[Any, ...]) -> Any:
    """Make the function that records a fast path's calls, put it in this one's place, and call it."""
    autograd = Autograd(definition, partial(run, definition), definition.output_names)
    values = (*arguments, *as_outputs(result))
    inputs = [name for name, value in zip(definition.argument_names, arguments, strict=True) if torch.is_tensor(value)]
    saving = Saving(autograd, values, inputs)
    namespace: dict[str, Any] = {"saving": saving, "scope": scope.current(), "function": saving.backward.function}
    namespace["are_inputs"] = frozenset(definition.input_names).issuperset
    namespace |= {"checked_backward": OpFunction.backward, "is_grad_enabled": torch.is_grad_enabled}
    exec(_source(saving, len(arguments), len(values), isinstance(result, tuple)), namespace)

    function = type(definition.name.replace(".", "_"), (OpFunction,), {"forward": staticmethod(namespace["forward"])})
    namespace["apply"] = super(torch.autograd.Function, function).apply  # Its Python part is for torch.func.
    if saving.backward.function and scope.current() is scope.OUTERMOST:
        function._backward_cls.apply = namespace["backward"]  # type: ignore[attr-defined]  # noqa: SLF001  (the engine calls it)
    recorders[0] = namespace["record"]
    return recorders[0](result, arguments)


def _source(saving: Saving, argument_count: int, value_count: int, is_a_tuple: bool) -> str:
    variables = [f"v{position}" for position in range(value_count)]
    by_name = {name: variables[position] for name, position in saving.positions.items()}
    by_name |= {name: f"g{index}" for index, name in enumerate(saving.gradient_names)}
    inputs = [name for name, _ in saving.inputs]
    constants = ", ".join(f"result[{position - argument_count}]" for position in saving.constants)
    keywords = [f"{keyword}={by_name.get(name)}" for keyword, name in saving.backward.keywords.items()]
    conditions = [f"(r{index} := returned[{name!r}]).shape == s{index}" for index, name in enumerate(inputs)]
    marking, unusual = [], []
    if constants:
        marking.append(f"context.mark_non_differentiable({constants})")
    if saving.only_gradient is not None and is_a_tuple:
        marking.append("context.set_materialize_grads(False)")
        unusual.append(f"g{saving.only_gradient} is None")
    if saving.uses_constants:
        unusual.append("is_grad_enabled()")
    gradients = [f"g{index}" for index in range(len(saving.gradient_names))]
    return _TEMPLATE.format(
        is_unusual=" or ".join(unusual) or "False",
        output_gradient_names=", ".join(gradients),
        arguments=tuple_source(variables[:argument_count]),
        outputs=tuple_source(variables[argument_count:]) if is_a_tuple else f"v{argument_count}",
        inputs=", ".join(by_name[name] for name in inputs),
        saved=tuple_source(by_name[name] for name in saving.saved),
        scalars=tuple_source(by_name[name] for name in saving.scalars),
        shapes=tuple_source(f"{by_name[name]}.shape" for name in inputs),
        shapes_kept=tuple_source(f"s{index}" for index in range(len(inputs))),
        marking="; ".join(marking),
        output_gradients=", ".join(f"{gradient}=None" for gradient in gradients),
        keywords=", ".join(keywords),
        conditions=" and ".join(conditions),
        gradients=", ".join(f"r{index}" for index in range(len(inputs))),
    )
