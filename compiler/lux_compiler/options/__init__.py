"""Compiler options as people write them, and the macros and the values that they give."""

from __future__ import annotations

import re
from collections.abc import Sequence

from lux_runtime.model.record import Record
from lux_runtime.model.variants import Value

_SHORT_FLAGS_WITH_A_VALUE = ("-D", "-U", "-I")
_LONG_FLAGS_WITH_A_VALUE = ("-Xptxas", "-Xcompiler", "-maxrregcount", "--maxrregcount", "-std", "--std")

_ESCAPE_OR_QUOTATION = r"""\\.|"(?:\\.|[^"\\])*"|(?<!\d)'(?:\\.|[^'\\])*'"""
# With an equals sign between them, `<` and `>` are comparisons in two macros.
_INNERMOST_BRACKETS = r"\([^()]*\)|\[[^\[\]]*\]|\{[^{}]*\}|<[^<>=]*>"

_INTEGER = r"(?P<number>[-+]?(?:0[xX][0-9a-fA-F]+|0|[1-9]\d*))[iuU]?"
_FLOAT = r"(?P<number>[-+]?(?:\d+\.\d*|\.\d+|0|[1-9]\d*)(?:[eE][-+]?\d+)?)[fF]?"


class Macro(Record):
    """What one -D or -U does."""

    head: str  # The name, with the parameters if it has any.
    body: str | None  # None undefines it.

    @classmethod
    def defined_by(cls, definition: str) -> Macro:
        head, equals_sign, body = definition.partition("=")
        return cls(head, body if equals_sign else "1")

    @property
    def name(self) -> str:
        return self.head.partition("(")[0].strip()


def joined_options(options: list[str]) -> tuple[str, ...]:
    """Make each option one word, as NVRTC wants: `-D N=4` becomes `-DN=4`, and `-Xptxas -v` `-Xptxas=-v`.

    Parity digests cover the result, so this is fixed for good. All further reading is done when compiling.
    """
    words = iter(option.strip() for option in options)
    joined = []
    for word in words:
        flag, _, value = word.partition(" ")
        if flag in _SHORT_FLAGS_WITH_A_VALUE:
            word = flag + (value.strip() or next(words, ""))
        elif flag in _LONG_FLAGS_WITH_A_VALUE:
            word = f"{flag}={value.strip() or next(words, '')}"
        joined.append(word.replace("--include-path=", "-I", 1))
    return tuple(joined)


def masked(text: str) -> str:
    """The text with each escape, quotation and pair of brackets overwritten, so that a search passes over those."""

    def filler(match: re.Match[str]) -> str:
        return "#" * len(match[0])

    text = re.sub(_ESCAPE_OR_QUOTATION, filler, text)
    count = 1
    while count:
        text, count = re.subn(_INNERMOST_BRACKETS, filler, text)
    return text


def split_outside_brackets(text: str, separator: str) -> list[str]:
    """Split as `re.split` does, but not within quotes or brackets."""
    pieces = []
    start = 0
    for match in re.finditer(separator, masked(text)):
        pieces.append(text[start : match.start()])
        start = match.end()
    return [*pieces, text[start:]]


def clang_macros(options: Sequence[str]) -> list[Macro]:
    """The macros of options that follow clang's rules, under which a comma is part of the body."""
    macros = []
    for option in options:
        for word in split_outside_brackets(option, r"\s+(?=-[DU]\s*[A-Za-z_])"):
            if match := re.match(r"(?:-D|--define-macro[=\s])\s*", word):
                macros.append(Macro.defined_by(word[match.end() :]))
            elif match := re.match(r"(?:-U|--undefine-macro[=\s])\s*", word):
                macros.append(Macro(word[match.end() :], None))
    return macros


def value_of(body: str) -> Value:
    """Return what `-DNAME=body` sets an override or a specialization constant to: a number, a bool, or else text."""
    body = body.strip()
    if match := re.fullmatch(_INTEGER, body):
        return int(match["number"], 0)
    if match := re.fullmatch(_FLOAT, body):
        return float(match["number"])
    return {"true": True, "false": False}.get(body, body)
