"""Metal's `[[name(argument)]]` attributes."""

from __future__ import annotations

from collections.abc import Sequence

from ..text.brackets import inside, outermost, split
from ..text.tokens import Token, word_at


def attributes_in(tokens: Sequence[Token]) -> dict[str, str]:
    """The argument of each attribute outside other brackets, by its name. A string's quotes are left out."""
    attributes = {}
    for index in outermost(tokens):
        if tokens[index].text != "[":
            continue
        inner = inside(tokens, index)
        if word_at(inner, 0) != "[":
            continue  # A single bracket belongs to an array.
        for attribute in split(inner[1:-1]):
            name, argument = attribute[0], attribute[2:-1]
            attributes[name.text] = "".join(token.text.strip('"') for token in argument)
    return attributes
