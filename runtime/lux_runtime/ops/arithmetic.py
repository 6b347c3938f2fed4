"""The operations that a plan can record, as functions and as Python source.

Each function takes plain numbers, and PyTorch's symbolic ones, with which a compiled graph gets its shapes.
"""

import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

from ..interop.view import tuple_source

_PYTORCH_SYMBOLS: dict[str, type] = {"SymBool": bool, "SymInt": int, "SymFloat": float}


def is_concrete(*numbers: Any) -> bool:
    """Tell whether none is a symbol of PyTorch. To compare one would tie the graph to its present value."""
    return not any(type(number).__name__ in _PYTORCH_SYMBOLS for number in numbers)


def class_of(value: Any) -> type:
    """Return the class of a value, or of what a symbol stands for."""
    return _PYTORCH_SYMBOLS.get(type(value).__name__, value.__class__)


def ceil_div(dividend: Any, divisor: Any) -> Any:
    return -(-dividend // divisor)


def minimum(first: Any, second: Any) -> Any:
    return min(first, second) if is_concrete(first, second) else sys.modules["torch"].sym_min(first, second)


def maximum(first: Any, second: Any) -> Any:
    return max(first, second) if is_concrete(first, second) else sys.modules["torch"].sym_max(first, second)


def bit_length(number: Any) -> int:
    if is_concrete(number):
        return operator.index(number).bit_length()
    bits = 0
    while abs(number) >= 1 << bits:  # This ties the graph to a range, and `index` would to one value.
        bits += 1
    return bits


def next_power_of_2(number: Any) -> int:
    return 1 << bit_length(max(number - 1, 0))


def exactly(number: Any) -> str:
    """Return a text that tells any two floats apart, as `==` does not do for the two zeros."""
    return repr(number if is_concrete(number) else float(number))


def as_tuple(*items: Any) -> tuple[Any, ...]:
    return items


def is_none(value: Any) -> bool:
    return value is None


def are_apart(start: int, nbytes: int, other_start: int, other_nbytes: int) -> bool:
    return start + nbytes <= other_start or other_start + other_nbytes <= start


COMPARISONS = (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)
# The native launcher has an instruction for each of these. A fast path calls any other function.
_SOURCES: dict[Callable[..., Any], str] = {
    operator.add: "{} + {}",
    operator.sub: "{} - {}",
    operator.mul: "{} * {}",
    operator.floordiv: "{} // {}",
    operator.mod: "{} % {}",
    operator.and_: "{} & {}",
    operator.or_: "{} | {}",
    operator.neg: "-{}",
    operator.eq: "{} == {}",
    operator.ne: "{} != {}",
    operator.lt: "{} < {}",
    operator.le: "{} <= {}",
    operator.gt: "{} > {}",
    operator.ge: "{} >= {}",
    operator.getitem: "{}[{}]",
    minimum: "min({}, {})",
    maximum: "max({}, {})",
    ceil_div: "-(-{} // {})",
    is_none: "{} is None",
    are_apart: "{0} + {1} <= {2} or {2} + {3} <= {0}",
}


def source_of(function: Callable[..., Any], operands: Sequence[str], constant: Callable[[Any], str]) -> str:
    """Return an operation as Python source. `constant` gives the source of any object."""
    if function is as_tuple:
        return tuple_source(operands)
    if function in _SOURCES:
        return f"({_SOURCES[function].format(*operands)})"
    return f"{constant(function)}({', '.join(operands)})"
