"""Attributes that follow a class's closing brace, as in `struct S { ... } __attribute__((packed))`.

nvcc applies them to the class, and NVRTC only if they stand after `struct`. So they are moved there.
"""

from __future__ import annotations

from collections.abc import Sequence

from ..text.brackets import closing
from ..text.statement import CLASS_KEYS
from ..text.tokens import Token, spell, word_at, words_of
from .edits import Changes

_ATTRIBUTES = ("__attribute__", "__align__")
_END_OF_STATEMENT = (";", "{", "}")


def moved_to_the_front(tokens: Sequence[Token]) -> Changes:
    words = words_of(tokens)
    changes: Changes = {}
    open_braces = []
    for index, word in enumerate(words):
        if word == "{":
            open_braces.append(index)
        elif word == "}" and open_braces:
            opening = open_braces.pop()
            end = _end_of_attributes(tokens, index + 1)
            if end > index + 1 and (key := _class_key(words, opening)) is not None:
                changes[key] = f"{words[key]} {spell(tokens[index + 1 : end])}"
                changes |= dict.fromkeys(range(index + 1, end), "")
    return changes


def _end_of_attributes(tokens: Sequence[Token], start: int) -> int:
    while word_at(tokens, start) in _ATTRIBUTES and word_at(tokens, start + 1) == "(":
        start = closing(tokens, start + 1) + 1
    return start


def _class_key(words: list[str], opening: int) -> int | None:
    """The index of the `struct` whose body opens here. None if that is a function's body, or anything else."""
    parentheses = 0
    for index in range(opening - 1, -1, -1):
        word = words[index]
        parentheses += (word == ")") - (word == "(")
        opens_parameters = word == "(" and not parentheses and words[index - 1] not in (*_ATTRIBUTES, "alignas")
        if word in _END_OF_STATEMENT or opens_parameters:
            return None
        if word in CLASS_KEYS and not parentheses:
            return index
    return None
