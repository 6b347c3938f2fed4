"""What `@triton.heuristics` and `@triton.autotune` add to a call. Nothing is timed: configs are taken in order."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

from ...model import dtypes
from ...model.errors import ArgumentError
from ...model.triton import OPTIONS, Dtype, HostCode, TritonDecorator, TritonInterface, constant_value
from ...model.variants import DTYPE, Specialization
from .. import numbers
from ..arithmetic import class_of
from ..symbols import sample_of
from .arguments import normalized
from .host_arguments import HostArguments, Tensor, without_tensors

ByName = dict[str, Any]


def _next_power_of_2(number: int) -> int:
    return numbers.next_power_of_2(number) if number > 0 else 0  # As Triton's.


_HELPERS = {
    "lux_ceil_div": numbers.ceil_div,
    "lux_next_power_of_2": _next_power_of_2,
    "lux_Array": Tensor,
    "type": class_of,  # A number may be a symbol.
}


@lru_cache(maxsize=1024)
def _value_of(code: HostCode) -> Any:
    namespace = _HELPERS | {need.name: _value_of(need) for need in code.needs}
    exec(code.text, namespace)
    return namespace[code.name]


def constants_in(specialization: Specialization) -> ByName:
    """Return the constants that a table or `.variant` means. Those have only strings for dtypes, None and tuples."""
    constants: ByName = dict(specialization.params)
    for name, value in specialization.params:
        if value == DTYPE:
            constants[name] = Dtype(specialization.dtype)
        elif value in dtypes.SIZES:
            constants[name] = Dtype(value)
        elif isinstance(value, str):
            with suppress(ValueError):
                constants[name] = constant_value(value)
    return constants


def defaults_of(interface: TritonInterface) -> ByName:
    texts = {parameter.name: parameter.default for parameter in interface.parameters if parameter.default}
    return {name: constant_value(text) for name, text in (OPTIONS | texts).items()}


def completions(label: str, interface: TritonInterface, given: ByName) -> Iterator[ByName]:
    """Yield all of a call's arguments, once for each config that may serve it."""
    defaults = defaults_of(interface)

    def through(decorators: Sequence[TritonDecorator], arguments: ByName) -> Iterator[ByName]:
        if not decorators:
            yield defaults | arguments
            return
        decorator, *inner = decorators
        for heuristic in decorator.heuristics:
            result = _value_of(heuristic)(HostArguments(arguments, defaults))
            arguments = arguments | {heuristic.name: normalized(without_tensors(result))}
        configs = configs_for(decorator, arguments)
        if decorator.prune and len(decorator.configs) > 1:
            configs = _pruned(label, decorator.prune, configs, HostArguments(defaults | arguments, {}))
        for config in configs:
            yield from through(inner, config | arguments)

    return through(interface.decorators, given)


def agreeing_with(
    label: str, interface: TritonInterface, relied_on: ByName, calls: Iterator[ByName]
) -> Iterator[ByName]:
    """Yield the calls whose decorators give the values from which a table has worked out its grid and its shapes."""
    configs = [config for decorator in interface.decorators for config in decorator.configs]
    decided = interface.computed_names.union(*map(dict, configs))
    first_conflict, has_agreed = "", False
    for call in calls:
        name = next((name for name in relied_on if name in decided and call.get(name) != relied_on[name]), None)
        if name is None:
            has_agreed = True
            yield call
        elif not first_conflict:
            wanted, got = (f"{name}={sample_of(values.get(name))!r}" for values in (relied_on, call))
            first_conflict = f"its table counts on {wanted}, and its decorators give this call {got}"
    if not has_agreed:
        raise ArgumentError(f"{label}: {first_conflict}. Launch it in a lux.function, with a function for its grid")


def configs_for(decorator: TritonDecorator, given: Mapping[str, Any]) -> list[ByName]:
    """Return the configs that agree with what is given. If none does, return all, with what is given laid over them."""
    agreeing, changed = [], []
    for texts in decorator.configs or ((),):
        config = {name: constant_value(text) for name, text in texts}
        with_given = config | {name: given[name] for name in config if name in given}
        if with_given == config:
            agreeing.append(config)
        elif with_given not in changed:
            changed.append(with_given)
    return agreeing or changed


def _pruned(label: str, prune: HostCode, configs: list[ByName], arguments: ByName) -> list[ByName]:
    objects = []
    for config in configs:
        constants = {name: value for name, value in config.items() if name not in OPTIONS}
        options = {name: config.get(name, arguments[name]) for name in OPTIONS}
        objects.append(SimpleNamespace(kwargs=constants, pre_hook=None, **options))
    kept = _value_of(prune)(objects, arguments, **arguments)
    if not kept:
        raise ArgumentError(f"{label}: its early_config_prune leaves no config for this call")
    return [{name: getattr(config, name) for name in OPTIONS} | config.kwargs for config in kept]
