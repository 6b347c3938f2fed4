"""Macros from headers that only the compiler reads. In a statement's head, one can make a kernel of it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ..text import cpp
from ..text.brackets import closing
from ..text.declarators import ATTRIBUTES
from ..text.statement import Statement
from ..text.tokens import Token, spell, tokenize, word_at
from . import spaces

# We know what these mean. The last few are operators, which #ifdef refuses.
_KNOWN_WORDS = frozenset(
    """__forceinline__ __grid_constant__ __inline__ __noinline__ __restrict__ bool char class const constexpr double
    float inline int long operator short static struct template typedef typename unsigned using void
    and and_eq bitand bitor compl defined not not_eq or or_eq xor xor_eq""".split()
).union(ATTRIBUTES, spaces.DEVICE, [spaces.HOST])


class Use(NamedTuple):
    """A name, with the arguments that follow it if there are any."""

    start: int  # These two are indices into the file's tokens.
    end: int
    name: str
    text: str


def candidates(statements: Iterable[Statement]) -> Iterator[Use]:
    """Each name in a head, in order. Any of them may be a macro."""
    for statement in statements:
        tokens = statement.tokens
        for index in range(statement.head_end):
            name = tokens[index].text
            if not name.isidentifier() or name in _KNOWN_WORDS:
                continue
            last = closing(tokens, index + 1) if word_at(tokens, index + 1) == "(" else index
            text = spell(tokens[index : last + 1])
            is_closed = last == index or tokens[last].text == ")"
            if is_closed and "\n" not in text:
                yield Use(start=statement.start + index, end=statement.start + last + 1, name=name, text=text)
        yield from candidates(cpp.members(statement))


def expand(tokens: Sequence[Token], uses: Iterable[Use], expansions: Mapping[str, str]) -> list[Token]:
    """The tokens, with the compiler's expansion in the place of each use that has one."""
    expanded: list[Token] = []
    position = 0
    for use in uses:
        if use.text not in expansions or use.start < position:
            continue
        first, last = tokens[use.start], tokens[use.end - 1]
        expanded += tokens[position : use.start]
        expanded += [
            first._replace(text=token.text, space=token.space if token.start else " ", end=last.end, is_from_macro=True)
            for token in tokenize(expansions[use.text])
        ]
        position = use.end
    return [*expanded, *tokens[position:]]
