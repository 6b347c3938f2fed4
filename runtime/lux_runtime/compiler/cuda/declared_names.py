"""The names that a statement declares, where they are plain to see."""

from __future__ import annotations

from collections.abc import Sequence

from ..text.brackets import before, closing, outermost, split
from ..text.declarators import ATTRIBUTES, name_and_type
from ..text.statement import CLASS_KEYS, Statement
from ..text.tokens import Token, words_of


def declared_names(statement: Statement) -> list[str]:
    """It is empty where they are not plain to see. For a member's definition, its class counts too."""
    without_semicolon = statement.tokens[:-1]
    if "using" in statement.head_words:
        return _alias_names(statement)
    if statement.is_function:
        return statement.name.split("::")[::-1] if statement.name else []
    if statement.is_class:
        return _class_names(statement)
    if "enum" in statement.head_words and statement.has_body:
        return []
    return _variable_names(without_semicolon)


def _alias_names(statement: Statement) -> list[str]:
    """`name`, for `using name = type` and for `using scope::name`."""
    name = statement.tokens[statement.head[-1]].text
    return [name] if name.isidentifier() and "namespace" not in statement.head_words else []


def _class_names(statement: Statement) -> list[str]:
    """The class's own name, and those of the variables or typedefs that follow its body."""
    assert statement.body_start is not None
    head = [statement.tokens[index].text for index in statement.head]
    if ":" in head:
        head = head[: head.index(":")]
    after_key = head[
        max(index for index, word in enumerate([*CLASS_KEYS, *head]) if word in CLASS_KEYS) - len(CLASS_KEYS) + 1 :
    ]
    names = [word for word in after_key if word.isidentifier() and word != "final" and word not in ATTRIBUTES]
    declarators = split(statement.tokens[closing(statement.tokens, statement.body_start) + 1 : -1], templates=False)
    names = [*names[-1:], *map(_first_identifier, declarators)]
    return names if all(names) else []


def _variable_names(tokens: Sequence[Token]) -> list[str]:
    declarators = [_without_initialiser(part) for part in split(tokens)]
    if not declarators:
        return []
    # Only the first one has the type before it.
    first_name, _ = name_and_type(declarators[0])
    names = [first_name, *map(_first_identifier, declarators[1:])]
    return names if all(names) else []


def _without_initialiser(tokens: Sequence[Token]) -> Sequence[Token]:
    return before(before(tokens, "="), "{")


def _first_identifier(tokens: Sequence[Token]) -> str:
    words = words_of(tokens[index] for index in outermost(tokens))
    return next((word for word in words if word.isidentifier() and word not in ("const", *ATTRIBUTES)), "")
