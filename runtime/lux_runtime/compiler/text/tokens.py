"""Tokens of the C-like languages, and the ways to walk them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from ...model.errors import CompileError

# Every alternative that can run long also accepts the end of input, so damaged text takes linear time.
_TOKEN = re.compile(
    r"""
    (?P<space> (?: [^\S\n]++ | \\\n | //(?:\\\n|[^\n])*+ | /\*.*?(?:\*/|\Z) )*+ )
    (?P<text> \n
      | (?:u8|[uUL])?R"(?P<fence>[^\s()\\]{0,16})\(.*?(?:\)(?P=fence)"|\Z)
      | "(?:\\.|[^"\\\n])*+"? | '(?:\\.|[^'\\\n]){1,10}'
      | \.?\d(?:[eEpP][+-]|'\w|[\w.])*+ | \w++
      | \#\# | :: | -> | \.\.\. | . | \Z )
    """,
    re.VERBOSE | re.DOTALL,
)
_OPENERS = frozenset("([{")
_CLOSERS = frozenset(")]}")


class Token(NamedTuple):
    """Operators come one character a token, so that `>>` can close two templates."""

    text: str
    space: str = " "  # What stands before it on its line.
    file: str = ""
    line: int = 0
    start: int = 0  # A token made by a macro has the place of the whole invocation.
    end: int = 0
    expanded: bool = False

    def error(self, message: str) -> CompileError:
        return CompileError.at(self.file, self.line, message)


@lru_cache(maxsize=64)
def lines(text: str, file: str) -> tuple[tuple[Token, ...], ...]:
    """The logical lines that hold tokens."""
    found: list[tuple[Token, ...]] = []
    current: list[Token] = []
    line = 1
    for match in _TOKEN.finditer(text):
        space, word = match["space"], match["text"]
        line += space.count("\n")
        if word and word != "\n":
            space = space if space.isspace() or not space else " "
            current.append(Token(word, space, file, line, match.start("text"), match.end()))
        elif current:
            found.append(tuple(current))
            current = []
        line += word.count("\n")
    return tuple(found)


def tokenize(text: str) -> list[Token]:
    return [token for line in lines.__wrapped__(text, "") for token in line]


def spell(tokens: Sequence[Token]) -> str:
    """The tokens on one line."""
    parts: list[str] = []
    for index, token in enumerate(tokens):
        touches = index and token.text[0].isalnum() and tokens[index - 1].text[-1].isalnum()
        parts += " " if token.space or touches else "", token.text
    return "".join(parts).strip()


def closing(tokens: Sequence[Token], start: int) -> int:
    """The index of what closes the bracket at `start`, which may be `<`; the last index if nothing does."""
    angled = tokens[start].text == "<"
    depth = angles = 0
    for index in range(start, len(tokens)):
        text = tokens[index].text
        if text in _OPENERS:
            depth += 1
        elif text in _CLOSERS:
            depth -= 1
        elif angled and not depth:
            angles += (text == "<" and opens_template(tokens, index)) - (text == ">")
        if depth <= 0 and angles <= 0:
            return index
    return len(tokens) - 1


def is_open(tokens: Sequence[Token]) -> bool:
    return sum((token.text in _OPENERS) - (token.text in _CLOSERS) for token in tokens) != 0


def opens_template(tokens: Sequence[Token], index: int) -> bool:
    """Whether this `<` follows a name and is no part of `<<` or `<=`."""
    after = tokens[index + 1].text if index + 1 < len(tokens) else ""
    return index > 0 and tokens[index - 1].text.isidentifier() and after not in ("<", "=")


def outermost(tokens: Sequence[Token], start: int = 0, templates: bool = True) -> Iterator[int]:
    """The indices of the tokens outside brackets, with each opening bracket but not its partner."""
    index = start
    while index < len(tokens):
        yield index
        text = tokens[index].text
        if text in _OPENERS or (templates and text == "<" and opens_template(tokens, index)):
            index = closing(tokens, index)
        index += 1


def split(tokens: Sequence[Token], separator: str = ",", templates: bool = True) -> list[Sequence[Token]]:
    """The non-empty parts between outermost separators."""
    cuts = [index for index in outermost(tokens, 0, templates) if tokens[index].text == separator]
    parts = (tokens[after + 1 : end] for after, end in zip([-1, *cuts], [*cuts, len(tokens)], strict=True))
    return [part for part in parts if part]


def inside(tokens: Sequence[Token], start: int) -> Sequence[Token]:
    return tokens[start + 1 : closing(tokens, start)]


def comment_above(text: str, offset: int) -> str:
    """The comment that ends on the line above `offset`, without its markers and rulers."""
    end = text.rfind("\n", 0, offset) + 1
    above = text[max(0, end - 20_000) : end].split("\n")[:-1]
    taken: list[str] = []
    if above and above[-1].rstrip().endswith("*/"):
        while above and not (taken and "/*" in taken[0]):
            taken.insert(0, above.pop())
        if not taken[0].lstrip().startswith("/*"):
            return ""
    else:
        while above and above[-1].lstrip().startswith("//"):
            taken.insert(0, above.pop())
    bare = (re.sub(r"^(?://+!?|/\*+!?|\*+(?!/)) ?", "", line.strip().removesuffix("*/")) for line in taken)
    return "\n".join(line.rstrip() for line in bare if not line or line.strip("=-*/ ")).strip()
