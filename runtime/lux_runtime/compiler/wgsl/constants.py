"""The values of a module's constant expressions, as far as sizes and bindings need them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from ..text.brackets import find, inside, split
from ..text.expressions import Number, evaluate
from ..text.tokens import Token, spell
from .module import Definition, Module

_LANES = ("x", "y", "z", "w")
_BUILT_IN_FUNCTIONS: dict[str, Callable[..., Number]] = {
    "i32": int,
    "u32": int,
    "f16": float,
    "f32": float,
    "f64": float,
    "bool": bool,
    "abs": abs,
    "min": min,
    "max": max,
    "pow": math.pow,
    "sqrt": math.sqrt,
    "log2": math.log2,
    "ceil": lambda x: float(math.ceil(x)),
    "floor": lambda x: float(math.floor(x)),
    "round": lambda x: float(round(x)),
    "clamp": lambda x, low, high: min(max(x, low), high),
    "select": lambda false, true, condition: true if condition else false,
    "countOneBits": int.bit_count,
    "firstLeadingBit": lambda x: int.bit_length(x) - 1,
    "countTrailingZeros": lambda x: int.bit_length(x & -x) - 1,
}


class Constants:
    """Each method reports its errors at `where`."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self._values: dict[str, Number] = {}

    def integer(self, tokens: Sequence[Token], where: Token, minimum: int = 1) -> int:
        has_trailing_comma = bool(tokens) and tokens[-1].text == ","
        value = self._evaluate(tokens[:-1] if has_trailing_comma else tokens, where)
        if isinstance(value, float) or value < minimum:
            raise where.error(f"{spell(tokens)} is {value}, where an integer of at least {minimum} is needed")
        return value

    def _evaluate(self, tokens: Sequence[Token], where: Token) -> Number:
        return evaluate(self._with_lanes_evaluated(tokens, where), self._look_up, where)

    def _with_lanes_evaluated(self, tokens: Sequence[Token], where: Token) -> list[Token]:
        """The tokens with a number for each `TILE.x`, where TILE is a constant vector. `evaluate` has only scalars."""
        tokens = list(tokens)
        for index in reversed(range(len(tokens) - 2)):
            name = tokens[index]
            vector = self._module.definitions.get(name.text)
            if vector and tokens[index + 1].text == "." and (lane := tokens[index + 2].text) in _LANES:
                value = self._evaluate(_lane_expression(vector, lane), where)
                tokens[index : index + 3] = [name._replace(text=str(value))]
        return tokens

    def _look_up(self, name: Token, arguments: Sequence[Number] | None) -> Number:
        if arguments is not None:
            return self._call(name, arguments)
        definition = self._module.definitions.get(name.text)
        if not definition or definition.kind not in ("const", "override") or not definition.value:
            raise name.error(f"{name.text} has no constant value")
        if name.text not in self._values:
            value = self._evaluate(definition.value, name)
            is_float = spell(definition.type) in ("f16", "f32", "f64")
            self._values[name.text] = float(value) if is_float else value
        return self._values[name.text]

    def _call(self, name: Token, arguments: Sequence[Number]) -> Number:
        function = self._module.resolve_type([name], name).name  # A conversion may go by an alias.
        if function not in _BUILT_IN_FUNCTIONS:
            raise name.error(f"{name.text} has no constant value")
        return _BUILT_IN_FUNCTIONS[function](*arguments)


def _lane_expression(vector: Definition, lane: str) -> Sequence[Token]:
    """The argument that a vector's constructor has for this lane."""
    opener = find(vector.value, "(", default=0)
    arguments = split(inside(vector.value, opener), templates=False)
    if len(arguments) == 1:
        return arguments[0]  # It fills every lane.
    return arguments[_LANES.index(lane)]
