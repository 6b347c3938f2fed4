"""The entry points that the statements of a Metal file define or instantiate."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ...model.signature import Declaration
from ..text.brackets import before, inside, outermost, split
from ..text.doc_comments import comment_above
from ..text.statement import Statement
from ..text.tokens import Token, spell
from .attributes import attributes_in
from .parameters import parameters_of

_STAGES = {"kernel": "compute", "vertex": "vertex", "fragment": "fragment"}


class _Function(NamedTuple):
    """A function that has a stage."""

    stage: str
    statement: Statement
    template_arguments: Mapping[str, str]


def entry_points(statements: Iterable[Statement], texts: Mapping[str, str]) -> tuple[Declaration, ...]:
    """A template is no entry point. Each instance that is given a `host_name` is one."""
    declarations: dict[str, Declaration] = {}
    templates: dict[str, _Function] = {}
    for statement in statements:
        attributes = attributes_in(before(statement.tokens, "{"))
        stage = _stage(statement, attributes)
        function = _Function(stage, statement, template_arguments={}) if stage else None
        if function and statement.template_parameters:
            templates[statement.name] = function
            continue
        if "host_name" in attributes and "template" in statement.head_words:
            function = _instance(statement.tokens, templates)
        if function and _is_definition(function.statement):
            name = attributes.get("host_name") or statement.qualify(statement.name)
            declarations[name] = _declaration(name, function, texts)
    return tuple(declarations.values())


def _is_definition(statement: Statement) -> bool:
    return statement.has_body and bool(statement.name) and not statement.is_specialization


def _stage(statement: Statement, attributes: Mapping[str, str]) -> str | None:
    """It may be given as a keyword or as an attribute."""
    for keyword, stage in _STAGES.items():
        if keyword in statement.head_words or keyword in attributes:
            return stage
    return None


def _instance(tokens: Sequence[Token], templates: Mapping[str, _Function]) -> _Function | None:
    """The template that an explicit instantiation names, with its arguments."""
    for index in outermost(tokens):
        template = templates.get(tokens[index].text)
        if template and index + 1 < len(tokens):
            arguments = split(inside(tokens, index + 1)) if tokens[index + 1].text == "<" else []
            names = [parameter.name for parameter in template.statement.template_parameters]
            return template._replace(template_arguments=dict(zip(names, map(spell, arguments), strict=False)))
    return None


def _declaration(name: str, function: _Function, texts: Mapping[str, str]) -> Declaration:
    return Declaration(
        name=name,
        parameters=parameters_of(function.statement, function.template_arguments),
        stage=function.stage,
        doc=comment_above(function.statement.tokens[0], texts),
    )
