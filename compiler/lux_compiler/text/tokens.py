"""Tokens of the C-like languages: from text to tokens, and back."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from lux_runtime.model.errors import CompileError

# Every alternative that can run long also accepts the end of input, so damaged text takes linear time.
_TOKEN = re.compile(
    r"""
    (?P<space>
      (?: [^\S\n]++
        | \\\n                      # A continued line.
        | //(?:\\\n|[^\n])*+        # A line comment, which may be continued too.
        | /\*.*?(?:\*/|\Z)
      )*+
    )
    (?P<text>
        \n
      | (?:u8|[uUL])?R"(?P<fence>[^\s()\\]{0,16})\(.*?(?:\)(?P=fence)"|\Z)  # A raw string.
      | "(?:\\.|[^"\\\n])*+"?             # A string.
      | '(?:\\.|[^'\\\n]){1,10}'          # A character.
      | \.?\d(?:[eEpP][+-]|'\w|[\w.])*+   # A number.
      | \w++                              # A name.
      | \#\# | :: | -> | \.\.\.
      | .
      | \Z
    )
    """,
    re.VERBOSE | re.DOTALL,
)
_INTEGER = re.compile(r"(?P<digits>0x[\da-f]+|0b[01]+|\d+)[uliz]*")
_OCTAL_DIGITS = re.compile(r"0\d+")
# Only after an exponent is `f` a suffix, and not a digit.
_HEX_FLOAT_SUFFIX = re.compile(r"(?P<exponent>p[+-]?\d+)[fh]$")


class Token(NamedTuple):
    """A word or a sign. Operators come one character to a token, so that `>>` can close two templates."""

    text: str
    space: str = " "  # What stands before it on its line.
    file: str = ""
    line: int = 0
    start: int = 0  # A token that comes from a macro has the place of the whole invocation.
    end: int = 0
    is_from_macro: bool = False

    @property
    def is_number(self) -> bool:
        return self.text.lstrip(".")[:1].isdigit()

    def error(self, message: str) -> CompileError:
        return CompileError.at(self.file, self.line, message)


class Comparison(Token):
    """A `<` or `>` that is known to be no bracket."""


def tokenize(text: str) -> list[Token]:
    """The tokens of a snippet."""
    return scan(text, file="", start=0, end=len(text), line=1)


def scan(source: str, file: str, start: int, end: int, line: int) -> list[Token]:
    """The tokens of a part of a file. `line` is the number of the line that it starts in."""
    tokens = []
    for match in _TOKEN.finditer(source, start, end):
        space, text = match.group("space", "text")
        if space and not space.isspace():
            line += space.count("\n")
            space = " "  # A comment or a continuation counts as one space.
        if text and text != "\n":
            tokens.append(Token(text, space, file, line, *match.span("text")))
        line += text.count("\n")
    return tokens


def words_of(tokens: Iterable[Token]) -> list[str]:
    return [token.text for token in tokens]


def word_at(tokens: Sequence[Token], index: int) -> str:
    """The text of a token, or an empty string beyond either end."""
    return tokens[index].text if 0 <= index < len(tokens) else ""


def spell(tokens: Sequence[Token]) -> str:
    """The tokens on one line."""
    parts: list[str] = []
    last_character = ""
    for token in tokens:
        would_merge = last_character.isalnum() and token.text[0].isalnum()
        if token.space or would_merge:
            parts.append(" ")
        parts.append(token.text)
        last_character = token.text[-1]
    return "".join(parts).strip()


def string_literal(text: str) -> str:
    """The C literal that stands for this text."""
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'"{escaped}"'


def parse_number(text: str) -> int | float:
    """Return the value of a literal of C or WGSL, whatever its suffix."""
    text = text.replace("'", "").lower()
    if integer := _INTEGER.fullmatch(text):
        digits = integer["digits"]
        if _OCTAL_DIGITS.fullmatch(digits):
            return int(digits, base=8)
        return int(digits, base=0)
    if "x" in text:
        return float.fromhex(_HEX_FLOAT_SUFFIX.sub(r"\g<exponent>", text))
    return float(text.removesuffix("lf").rstrip("fh"))
