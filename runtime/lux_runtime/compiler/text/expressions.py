"""Constant expressions, for `#if` and for WGSL's sizes."""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

from .tokens import Token, closing, inside, split

Number = int | float
# Gives the value of a name, or of a call with these arguments.
Lookup = Callable[[Token, Sequence[Number] | None], Number]


def _divide(left: Number, right: Number) -> Number:
    if not right:
        return 0  # Both sides of && and ?: are evaluated, and `N && 4 / N` is valid.
    if isinstance(left, float) or isinstance(right, float):
        return left / right
    return abs(left) // abs(right) * (-1 if (left < 0) != (right < 0) else 1)


_LEVELS: list[dict[str, Callable[[Any, Any], Any]]] = [
    {"||": lambda left, right: bool(left or right)},
    {"&&": lambda left, right: bool(left and right)},
    {"|": operator.or_},
    {"^": operator.xor},
    {"&": operator.and_},
    {"==": operator.eq, "!=": operator.ne},
    {"<": operator.lt, ">": operator.gt, "<=": operator.le, ">=": operator.ge},
    {"<<": lambda left, right: left << min(right, 64), ">>": operator.rshift},
    {"+": operator.add, "-": operator.sub},
    {"*": operator.mul, "/": _divide, "%": lambda left, right: left - right * _divide(left, right)},
]
_BINARY = {sign: (level, apply) for level, signs in enumerate(_LEVELS) for sign, apply in signs.items()}
_UNARY: dict[str, Callable[[Any], Any]] = {
    "-": operator.neg,
    "+": operator.pos,
    "!": operator.not_,
    "~": operator.invert,
}


def literal(text: str) -> Number:
    text = text.replace("'", "").lower()
    if integer := re.fullmatch(r"(0x[\da-f]+|0b[01]+|\d+)[uliz]*", text):
        return int(integer[1], 8 if re.fullmatch(r"0\d+", integer[1]) else 0)
    return float.fromhex(re.sub(r"(p[+-]?\d+)[fh]$", r"\1", text)) if "x" in text else float(text.rstrip("fh"))


def evaluate(tokens: Sequence[Token], lookup: Lookup, where: Token) -> Number:
    parser = _Parser(tokens, lookup)
    try:
        value = parser.conditional()
        if parser.at < len(tokens):
            raise ValueError(f"unexpected {tokens[parser.at].text!r}")
    except IndexError:
        raise where.error("an expression ends too soon") from None
    except (ValueError, TypeError, OverflowError) as error:
        raise where.error(f"cannot evaluate a constant expression: {error}") from None
    return value


class _Parser:
    def __init__(self, tokens: Sequence[Token], lookup: Lookup) -> None:
        self.tokens = tokens
        self.lookup = lookup
        self.at = 0

    def peek(self) -> str:
        ahead = self.tokens[self.at : self.at + 2]
        pair = "".join(token.text for token in ahead)
        return pair if not ahead or (pair in _BINARY and not ahead[-1].space) else ahead[0].text

    def conditional(self) -> Number:
        condition = self.binary(0)
        if self.peek() != "?":
            return condition
        self.at += 1
        first = self.conditional()
        self.at += 1
        second = self.conditional()
        return first if condition else second

    def binary(self, lowest: int) -> Number:
        value = self.operand()
        while (sign := self.peek()) in _BINARY and _BINARY[sign][0] >= lowest:
            level, apply = _BINARY[sign]
            self.at += len(sign)
            value = apply(value, self.binary(level + 1))
            if not math.isfinite(value) or (isinstance(value, int) and value.bit_length() > 128):
                raise OverflowError("it overflows")
        return value

    def operand(self) -> Number:
        token = self.tokens[self.at]
        self.at += 1
        if token.text in _UNARY:
            value: Number = _UNARY[token.text](self.operand())
            return value
        if token.text == "(":
            value = self.conditional()
            if self.peek() != ")":
                raise ValueError("a ')' is missing")
            self.at += 1
            return value
        if token.text in ("true", "false"):
            return token.text == "true"
        if token.text.isidentifier():
            if self.peek() != "(":
                return self.lookup(token, None)
            parts = split(inside(self.tokens, self.at), templates=False)
            self.at = closing(self.tokens, self.at) + 1
            return self.lookup(token, [evaluate(part, self.lookup, token) for part in parts])
        if len(token.text) == 3 and token.text[0] == "'":
            return ord(token.text[1])
        if not token.text.lstrip(".")[:1].isdigit():
            raise ValueError(f"unexpected {token.text!r}")
        return literal(token.text)
