"""The names that a top-level statement declares, where they are plain to see."""

from __future__ import annotations

from collections.abc import Sequence

from ..text.brackets import before, split
from ..text.cpp import Statement
from ..text.declarators import name_and_type
from ..text.tokens import Token, words_of

_CLASS_KEYS = frozenset(("struct", "class", "union"))


def declared_names(statement: Statement) -> list[str]:
    """It is empty where they are not plain to see."""
    without_semicolon = statement.tokens[:-1]
    if statement.tokens[0].text == "using":
        return _alias_names(without_semicolon)
    if statement.is_function:
        return _function_names(statement)
    if statement.has_body and statement.head_words & _CLASS_KEYS:
        return _class_names(statement)
    return _variable_names(without_semicolon)


def _alias_names(tokens: Sequence[Token]) -> list[str]:
    """`name`, for `using name = type` and for `using scope::name`."""
    head = before(tokens, "=")
    return [head[-1].text] if head else []


def _function_names(statement: Statement) -> list[str]:
    """The definition of a member belongs with its class too, so its qualifiers count."""
    if not statement.name:
        return []
    *qualifiers, name = statement.name.split("::")
    return [name, *qualifiers]


def _class_names(statement: Statement) -> list[str]:
    words = words_of(statement.tokens)
    is_typedef_of_unnamed_struct = "typedef" in statement.head_words and words[1:3] == ["struct", "{"]
    if is_typedef_of_unnamed_struct:
        *_, brace, name, _semicolon = words
        return [name] if brace == "}" else []
    declares_only_the_class = len(words) > 2 and words[-2] == "}"
    if not declares_only_the_class:
        return []
    head = before(statement.tokens, "{")
    without_bases = before(head, ":")
    name = without_bases[-1].text if without_bases else ""
    is_name = name.isidentifier() and name not in ("struct", "union", "final")
    return [name] if is_name else []


def _variable_names(tokens: Sequence[Token]) -> list[str]:
    declarators = [_without_initialiser(part) for part in split(tokens, templates=False)]
    if not declarators:
        return []
    # Only the first one has the type before it.
    first_name, _ = name_and_type(declarators[0])
    names = [first_name, *map(_first_identifier, declarators[1:])]
    return names if all(names) else []


def _without_initialiser(tokens: Sequence[Token]) -> Sequence[Token]:
    return before(before(tokens, "="), "{")


def _first_identifier(tokens: Sequence[Token]) -> str:
    return next((word for word in words_of(tokens) if word.isidentifier()), "")
