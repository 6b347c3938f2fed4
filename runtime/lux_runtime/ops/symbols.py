"""Numbers that record what is done with them.

A symbol has the value that it has in the call which is traced, so a body runs as it would on plain numbers.
Arithmetic gives another symbol. Whatever else reads the value adds a guard, which a later call must pass.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

from ..model.errors import ArgumentError
from . import arithmetic
from .arithmetic import COMPARISONS, as_tuple, class_of, exactly, maximum, minimum

Operation = Callable[..., Any]

_NUMBERS = (bool, int, float, complex)
_IDENTITIES = {operator.add: 0, operator.sub: 0, operator.mul: 1, operator.floordiv: 1, arithmetic.ceil_div: 1}
_COMMUTATIVE = (operator.add, operator.mul)


class Guard:
    """A symbol, and the value that it must have."""

    def __init__(self, symbol: Symbol, value: Any, is_a_branch: bool) -> None:
        self.symbol = symbol
        self.value = value
        self.is_a_branch = is_a_branch  # Whether it can have just one other value.


class Symbols:
    """The symbols and the guards of one trace.

    Args:
        keys: The key of each expression. Traces that share this give equal expressions equal keys.
    """

    def __init__(self, keys: dict[object, int] | None = None) -> None:
        self.is_open = True
        self.steps: list[Symbol | Guard] = []  # In order, since a guard may protect a division.
        self.values: dict[int, Any] = {}  # By key.
        self.fixed: dict[int, Any] = {}  # By key, each value that is the same in all calls that pass the guards.
        self.has_fixed_a_size = False
        self.has_failed = False  # Whether an operation has raised.
        self._keys = {} if keys is None else keys
        self._by_key: dict[int, Symbol] = {}

    def _key(self, function: Operation | None, operands: tuple[Any, ...]) -> int:
        parts = [operand.key if type(operand) is Symbol else repr(operand) for operand in operands]
        return self._keys.setdefault((function, *parts), len(self._keys))

    def _add(self, symbol: Symbol, value: Any) -> Symbol:
        self.values[symbol.key] = value
        self._by_key[symbol.key] = symbol
        self.steps.append(symbol)
        return symbol

    def read(self, path: tuple[Any, ...], value: Any, is_a_size: bool = False) -> Symbol:
        """Return the symbol of something that a call gives. `path` is as `Call.read` takes it."""
        symbol = self._add(Symbol(self, self._key(None, path), None, path, is_a_size), value)
        if path[1] == "shape":
            self.fixed[self._key(operator.ge, (symbol, 0))] = True
        return symbol

    def own(self, value: Any) -> Any:
        """Return a value for this trace. A cache may hold a symbol of another, which serves if a guard has fixed it."""
        if type(value) is not Symbol or value.symbols is self:
            return value
        if value.key not in value.symbols.fixed:
            check_is_open(None)
        return constant_if_fixed(value)

    def record(self, function: Operation, *operands: Any) -> Any:
        """Return the result of an operation, which each call works out anew."""
        check_is_open(self)
        operands = tuple(map(self.own, operands))
        key = self._key(function, operands)
        if key in self.fixed:
            return self.fixed[key]
        if key in self._by_key:
            return self._by_key[key]
        symbols = [operand for operand in operands if type(operand) is Symbol]
        try:
            value = function(*map(sample_of, operands))
        except Exception:
            self.has_failed = True
            for symbol in symbols:  # The body may catch it, and so branch on these.
                fix(symbol)
            raise
        return self._add(Symbol(self, key, function, operands, any(symbol.is_a_size for symbol in symbols)), value)

    def guard(self, symbol: Symbol, is_a_branch: bool) -> Any:
        """Return a symbol's value, which is a constant from here on."""
        check_is_open(self)
        value = self.values[symbol.key]
        if is_a_branch:
            value = self.way_at_a_branch(value)
        elif symbol.is_a_size:
            self.has_fixed_a_size = True
        if type(value) in (float, complex):
            fix(self.record(exactly, symbol))
        else:
            self.steps.append(Guard(symbol, value, is_a_branch))
        self.fixed[symbol.key] = value
        return value

    def way_at_a_branch(self, truth: bool) -> bool:
        return truth


def check_is_open(symbols: Symbols | None) -> None:
    if symbols is None or not symbols.is_open:
        raise ArgumentError(
            "this array or number was kept from the body of a lux.function, and means nothing outside it"
        )


def sample_of(value: Any) -> Any:
    """Return what a symbol or a tuple is in the traced call, with no guard. Any other value comes back as it is."""
    if type(value) is tuple:
        return tuple(map(sample_of, value))
    return value.symbols.values[value.key] if type(value) is Symbol else value


def fix(value: Any) -> Any:
    """Return a symbol's value, and guard the plan by it. Any other value comes back as it is."""
    value = constant_if_fixed(value)
    return value.symbols.guard(value, is_a_branch=False) if type(value) is Symbol else value


def holds(function: Operation, *operands: Any) -> bool:
    """Return a condition's truth, and guard the plan by it."""
    result = _recorded(function, operands)
    return bool(result.symbols.guard(result, is_a_branch=True) if type(result) is Symbol else result)


def apply(function: Operation, *operands: Any) -> Any:
    """Return the result of an operation, which is a symbol if an operand is. A tuple may hold symbols too."""
    if function in COMPARISONS and any(type(operand) is Symbol for operand in operands):
        return _compare(function, *operands)
    result = _recorded(function, operands)
    if type(result) is Symbol and _may_change_class(function, operands):
        fix(result.symbols.record(class_of, result))
    return result


def _compare(function: Operation, left: Any, right: Any) -> bool:
    if function is operator.ne:  # So that the two share a guard.
        return not holds(operator.eq, left, right)
    return holds(function, left, right)


def _may_change_class(function: Operation, operands: tuple[Any, ...]) -> bool:
    """Tell whether an operation may give an int in one call and a float in another. A symbol has one class."""
    if function in (minimum, maximum):
        return class_of(operands[0]) is not class_of(operands[1])
    return getattr(function, "__name__", "") in ("pow", "_power")


def constant_if_fixed(value: Any) -> Any:
    return value.symbols.fixed.get(value.key, value) if type(value) is Symbol else value


def _as_operand(value: Any) -> Any:
    return _recorded(as_tuple, value) if type(value) is tuple else constant_if_fixed(value)


def _recorded(function: Operation, given: Iterable[Any]) -> Any:
    operands = tuple(map(_as_operand, given))
    symbols = [operand for operand in operands if type(operand) is Symbol]
    if not symbols:
        return function(*operands)
    if function in _IDENTITIES and set(map(class_of, operands)) == {int}:
        left, right = operands
        if type(right) is int and right == _IDENTITIES[function]:
            return left
        if type(left) is int and left == _IDENTITIES[function] and function in _COMMUTATIVE:
            return right
    return symbols[0].symbols.record(function, *operands)


def _unary(function: Any) -> Operation:
    return lambda self: apply(function, self)


def _binary(function: Operation) -> Operation:
    def method(left: Any, right: Any) -> Any:
        if class_of(left) in _NUMBERS and class_of(right) in _NUMBERS:
            return apply(function, left, right)
        if left is None or right is None:
            return NotImplemented
        return function(fix(left), fix(right))

    return method


def _both_ways(function: Operation) -> tuple[Operation, Operation]:
    method = _binary(function)
    return method, lambda right, left: method(left, right)


def _of_its_value(function: Any) -> Operation:
    return lambda self, *more: function(fix(self), *more)


def _as_text(function: Any) -> Operation:
    """Make a method that works after the trace too, when an exception or a log record is shown."""
    return lambda self, *more: function(fix(self) if self.symbols.is_open else sample_of(self), *more)


class Symbol:
    """A number in a trace. It is read from the call if `function` is None, and else worked out from `operands`."""

    __slots__ = ("function", "is_a_size", "key", "operands", "symbols")

    def __init__(
        self, symbols: Symbols, key: int, function: Operation | None, operands: tuple[Any, ...], is_a_size: bool
    ) -> None:
        self.symbols = symbols
        self.key = key
        self.function = function
        self.operands = operands
        self.is_a_size = is_a_size  # Whether it is worked out from a length or a stride.

    __add__, __radd__ = _both_ways(operator.add)
    __sub__, __rsub__ = _both_ways(operator.sub)
    __mul__, __rmul__ = _both_ways(operator.mul)
    __truediv__, __rtruediv__ = _both_ways(operator.truediv)
    __floordiv__, __rfloordiv__ = _both_ways(operator.floordiv)
    __mod__, __rmod__ = _both_ways(operator.mod)
    __pow__, __rpow__ = _both_ways(operator.pow)
    __lshift__, __rlshift__ = _both_ways(operator.lshift)
    __rshift__, __rrshift__ = _both_ways(operator.rshift)
    __and__, __rand__ = _both_ways(operator.and_)
    __or__, __ror__ = _both_ways(operator.or_)
    __xor__, __rxor__ = _both_ways(operator.xor)
    __eq__, __ne__, __lt__, __le__, __gt__, __ge__ = map(_binary, COMPARISONS)
    __neg__, __pos__, __abs__, __invert__ = map(_unary, (operator.neg, operator.pos, abs, operator.invert))
    __ceil__, __floor__, __trunc__ = map(_unary, (math.ceil, math.floor, math.trunc))
    bit_length = _unary(arithmetic.bit_length)

    # Python needs a real number or text from each of these.
    __index__, __int__, __hash__ = map(_of_its_value, (operator.index, int, hash))
    __float__, __complex__ = map(_of_its_value, (float, complex))
    __repr__, __str__, __format__ = map(_as_text, (repr, str, format))

    def __bool__(self) -> bool:
        return not holds(operator.eq, self, 0)

    def __round__(self, *digits: Any) -> Any:
        return apply(round, self, *digits)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        import numpy

        return numpy.array(fix(self), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **keywords: Any) -> Any:
        return getattr(ufunc, method)(*map(fix, operands), **keywords)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return class_of(self), (fix(self),)

    def __getattr__(self, name: str) -> Any:
        getattr(class_of(self), name)  # So that `hasattr` adds no guard.
        return getattr(fix(self), name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """The class of its value, for `isinstance`. C code could read a subclass of `int` with no guard."""
        return type(sample_of(self))
