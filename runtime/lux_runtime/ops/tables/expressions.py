"""What the trees of a contract mean."""

import operator
from collections.abc import Callable, Iterator
from typing import Any

from ...model.contract import NAMED_AXES, Node
from .. import arithmetic
from ..symbols import apply

_MAX_BITS = 256  # Of a power or a shift. A larger one is an error, and could take for ever to work out.
ATTRIBUTES = ("stride", "itemsize", "alignment", "is none")  # Their first operand is an array's name.
COMPARISONS = ("==", "!=", "<", "<=", ">", ">=", "not")
LEAVES = (*NAMED_AXES, *ATTRIBUTES)


def _log2(number: Any) -> int:
    if number < 1:
        raise ValueError(f"log2({number}) is not defined")
    return arithmetic.bit_length(number) - 1


def _power(base: Any, exponent: Any) -> Any:
    if isinstance(base, int) and isinstance(exponent, int) and (base.bit_length() - 1) * exponent > _MAX_BITS:
        raise OverflowError(f"{base} ** {exponent} has more than {_MAX_BITS} bits")
    return base**exponent


def _shift_left(number: Any, bits: Any) -> Any:
    if bits > _MAX_BITS:
        raise OverflowError(f"{number} << {bits} has more than {_MAX_BITS} bits")
    return number << bits


# `and`, `or` and `if` are not here, since they do not always evaluate each operand.
OPERATORS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": _power,
    "<<": _shift_left,
    ">>": operator.rshift,
    "&": operator.and_,
    "|": operator.or_,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "negative": operator.neg,
    "min": arithmetic.minimum,
    "max": arithmetic.maximum,
    "ceil_div": arithmetic.ceil_div,
    "log2": _log2,
    "next_power_of_2": arithmetic.next_power_of_2,
}


def evaluate(tree: Node, leaf_value: Callable[[Node], Any]) -> Any:
    kind, *operands = tree
    if kind == "literal":
        return operands[0]
    if kind in LEAVES:
        return leaf_value(tree)
    if kind == "and":
        return evaluate(operands[0], leaf_value) and evaluate(operands[1], leaf_value)
    if kind == "or":
        return evaluate(operands[0], leaf_value) or evaluate(operands[1], leaf_value)
    if kind == "if":
        condition, if_true, if_false = operands
        return evaluate(if_true if evaluate(condition, leaf_value) else if_false, leaf_value)
    values = [evaluate(operand, leaf_value) for operand in operands]
    if kind == "list":
        return tuple(values)
    if kind == "not":
        return not values[0]
    return apply(OPERATORS[kind], *values)


def nodes_in(tree: Node) -> Iterator[Node]:
    yield tree
    if tree[0] not in ("literal", *LEAVES):
        for operand in tree[1:]:
            yield from nodes_in(operand)


def leaves_in(tree: Node) -> list[Node]:
    """Return the names and the attributes of arrays that a tree reads."""
    return list(dict.fromkeys([node for node in nodes_in(tree) if node[0] in LEAVES]))


def computed_from(tree: Node) -> Iterator[Node]:
    """Yield the leaves that a value is computed from, and not just chosen by: those in no comparison or condition."""
    kind, *operands = tree
    if kind in LEAVES:
        yield tree
    elif kind not in ("literal", "%", "&", *COMPARISONS):
        for operand in operands[1:] if kind == "if" else operands:
            yield from computed_from(operand)


def leaf_text(leaf: Node) -> str:
    kind, name, *axis = leaf
    if kind in NAMED_AXES:
        return str(name)
    if kind == "is none":
        return f"({name} is None)"
    return f"{name}.stride({axis[0]})" if axis else f"{name}.{kind}"


def conjuncts(tree: Node) -> list[Node]:
    """Return the conditions that `and` joins."""
    return conjuncts(tree[1]) + conjuncts(tree[2]) if tree[0] == "and" else [tree]
