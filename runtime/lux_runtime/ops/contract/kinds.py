"""The kind of value that an expression has, as far as that can be told before a call."""

from __future__ import annotations

from .expressions import ATTRIBUTES, COMPARISONS, leaf_text

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

    from ...model.contract import Node

NUMBERS = ("bool", "int", "float", "complex", "number")  # A "number" may be any of the others.
INTEGERS = ("bool", "int", "number")
WORDS = {
    "bool": "a bool",
    "int": "an integer",
    "float": "a float",
    "complex": "a complex number",
    "number": "a number",
    "str": "a string",
    "list": "a list",
    "array": "an array",
    "NoneType": "None",
}
_ON_INTEGERS = ("<<", ">>", "&", "|", "ceil_div", "log2", "next_power_of_2")


class WrongKind(Exception):
    pass


def kind_of(tree: Node, kinds: Mapping[str, str]) -> str:
    """`kinds` has that of each name. One that it lacks counts as a number, and is reported elsewhere."""
    operator, *operands = tree
    if operator == "literal":
        return type(operands[0]).__name__
    if operator in ("name", "star"):
        return kinds.get(operands[0], "number")
    if operator in ATTRIBUTES:
        return "bool" if operator == "is none" else "int"
    found = [kind_of(operand, kinds) for operand in operands]
    compares_strings = operator in ("==", "!=") and set(found) <= {"str", "number"}
    chooses_a_string = operator == "if" and found[0] in NUMBERS and set(found[1:]) == {"str"}
    if compares_strings or chooses_a_string:
        return "bool" if compares_strings else "str"
    for operand, kind in zip(operands, found, strict=True):
        if kind not in (INTEGERS if operator in _ON_INTEGERS else NUMBERS):
            what = leaf_text(operand) if operand[0] == "name" else "an operand"
            raise WrongKind(f"`{operator}` cannot take {what}, which is {WORDS[kind]}")
    return _result(operator, found[1:] if operator == "if" else found)


def _result(operator: str, operands: list[str]) -> str:
    if operator == "list":
        return "list"
    if operator in COMPARISONS:
        return "bool"
    if operator == "/" or "float" in operands:
        return "float"
    if operator in ("and", "or", "if") and set(operands) == {"bool"}:
        return "bool"
    return "int" if set(operands) <= {"bool", "int"} else "number"
