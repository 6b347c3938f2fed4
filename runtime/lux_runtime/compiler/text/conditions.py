"""The value of an `#if`, in which each integer has 64 bits, and is signed unless it has to be unsigned."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .expressions import Arithmetic, Number, evaluate, parse_number
from .tokens import Token

_RANGE = 1 << 64
_COMPARISONS_AND_LOGIC = ("==", "!=", "<", ">", "<=", ">=", "&&", "||")
_SHIFTS = ("<<", ">>")
_OPERATORS_BY_NAME = {"and": "&&", "or": "||", "not": "!", "not_eq": "!=", "bitand": "&", "bitor": "|", "xor": "^"}


class _Unsigned(int):
    """An integer that makes the other operand unsigned too."""


class _PreprocessorArithmetic(Arithmetic):
    def literal(self, text: str) -> Number:
        value = parse_number(text)
        is_unsigned = isinstance(value, int) and ("u" in text.lower() or value >= _RANGE // 2)
        return _unsigned(value) if is_unsigned else value

    def unary(self, sign: str, apply: Callable[[Any], Number], operand: Number) -> Number:
        value = apply(operand)
        return _unsigned(value) if isinstance(operand, _Unsigned) and sign != "!" else value

    def binary(self, sign: str, apply: Callable[[Any, Any], Number], left: Number, right: Number) -> Number:
        operands_that_count = (left,) if sign in _SHIFTS else (left, right)
        if not any(isinstance(operand, _Unsigned) for operand in operands_that_count):
            return apply(left, right)
        value = apply(_unsigned(left), _unsigned(right))
        return value if sign in _COMPARISONS_AND_LOGIC else _unsigned(value)


def _unsigned(value: Number) -> Number:
    return _Unsigned(value % _RANGE) if isinstance(value, int) else value


def is_true(condition: Sequence[Token], directive: Token, on_undefined: Callable[[Token], None]) -> bool:
    """Its macros are expanded already. A name that is left counts as 0."""

    def undefined(name: Token, arguments: Sequence[Number] | None) -> Number:
        on_undefined(name)
        return 0

    tokens = []
    for token in condition:
        if sign := _OPERATORS_BY_NAME.get(token.text):
            tokens += [token._replace(text=character, space="") for character in sign]
        else:
            tokens.append(token)
    return bool(evaluate(tokens, undefined, directive, _PreprocessorArithmetic()))
