"""Which kernels and variables a request compiles, and how a probe names each of them in C++."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from ...model.compilation import Request
from ...model.signature import TemplateParameter
from ...model.variants import Specialization, Value
from ..text.cpp import Statement
from ..text.declarators import name_and_type
from ..text.tokens import spell
from .outline import KernelDefinition, Outline
from .parameters import SPELLINGS
from .probe import Probe


class Selection(NamedTuple):
    probes: list[Probe]
    omitted: list[Statement]  # Kernels that were not asked for. They may not even compile for this target.


def select(outline: Outline, request: Request) -> Selection:
    requested = set(request.entry_points)
    probes = []
    omitted = []
    for kernel in outline.kernels:
        name, template_parameters = kernel.declaration.name, kernel.declaration.template_parameters
        missing = request.specialization.missing(template_parameters)
        is_selected = name in requested if requested else not missing
        if is_selected and missing:
            raise kernel.statement.tokens[0].error(f"the template {name} needs a value for {', '.join(missing)}")
        if is_selected:
            probes.append(_kernel_probe(kernel, request.specialization))
        elif not template_parameters:
            omitted.append(kernel.statement)

    kernels_by_name = {kernel.declaration.name: kernel for kernel in outline.kernels}
    probes += [_instance_probe(name, kernels_by_name) for name in request.entry_points if "<" in name]
    probes += [_variable_probe(name, statement) for name, statement in outline.variables()]
    return Selection(probes, omitted)


def _kernel_probe(kernel: KernelDefinition, specialization: Specialization) -> Probe:
    declaration, statement = kernel.declaration, kernel.statement
    template_parameters = declaration.template_parameters
    values = specialization.assign(template_parameters)
    arguments = _template_arguments(template_parameters, values)

    address = f"&{statement.name}"
    if template_parameters:
        # The compiler fills in the defaults that follow the last given value.
        given_positions = [index for index, parameter in enumerate(template_parameters) if parameter.name in values]
        count = max(given_positions, default=-1) + 1
        address += f"<{', '.join(list(arguments.values())[:count])}>"
    if kernel.is_overloaded:
        address = f"static_cast<void (*)({_parameter_types(statement, arguments)})>({address})"
    return Probe(
        name=declaration.name,
        address=address,
        namespace=statement.namespace,
        parameters=declaration.parameters,
        is_template=bool(template_parameters),
    )


def _template_arguments(parameters: tuple[TemplateParameter, ...], values: Mapping[str, Value]) -> dict[str, str]:
    """The C++ text of each, by its parameter's name. A default may refer to earlier parameters."""
    arguments: dict[str, str] = {}
    for parameter in parameters:
        if parameter.name in values:
            arguments[parameter.name] = _spell_argument(values[parameter.name], parameter)
        else:
            arguments[parameter.name] = _substituted(parameter.default or "", arguments)
    return arguments


def _spell_argument(value: Value, parameter: TemplateParameter) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    if parameter.kind == "type" and value in SPELLINGS:
        return SPELLINGS[str(value)]
    return str(value)


def _substituted(text: str, template_arguments: Mapping[str, str]) -> str:
    return re.sub(r"\w+", lambda word: template_arguments.get(word[0], word[0]), text)


def _parameter_types(function: Statement, template_arguments: Mapping[str, str]) -> str:
    """As the type of a pointer to this function lists them."""
    types = [spell(type_tokens) for _, type_tokens in map(name_and_type, function.parameters)]
    return _substituted(", ".join(types), template_arguments).replace("__grid_constant__", "")


def _instance_probe(name: str, kernels_by_name: Mapping[str, KernelDefinition]) -> Probe:
    """For an instance that the caller has spelled out, such as `fill<float>`."""
    template_name, _, _ = name.partition("<")
    template = kernels_by_name.get(template_name.strip())
    parameters = template.declaration.parameters if template else ()
    return Probe(name=name, address=f"&{name}", parameters=parameters, is_template=True)


def _variable_probe(name: str, statement: Statement) -> Probe:
    return Probe(name=statement.qualify(name), address=f"&{name}", namespace=statement.namespace, is_variable=True)
