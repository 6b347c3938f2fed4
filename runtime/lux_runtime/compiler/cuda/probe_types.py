"""Types, from the facts that a probe has written into the PTX."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from ...model.signature import Field, Opaque, Pointer, Scalar, Struct, Texture, Type, Vector, dtype_in
from .probe_library import NUMBER_KINDS

_FACTS = re.compile(r"// lux (?P<numbers>[\d ]+);")
_HALF_BITS = 16


class _TypeFacts(NamedTuple):
    """What `lux_tell` writes. For a pointer, all but the first are of the type that it points to."""

    is_pointer: int
    is_const: int
    kind_index: int
    lanes: int
    size: int
    align: int


def _facts_in(probe: str) -> list[_TypeFacts]:
    return [_TypeFacts(*map(int, numbers.split())) for numbers in _FACTS.findall(probe)]


def variable_dtype(probe: str) -> str:
    return dtype_in(_value_type(_facts_in(probe)[0])) or "uint8"


def parameters(probe: str, declared: Sequence[Field]) -> tuple[Field, ...]:
    """`probe` is its function in the PTX."""
    types = _facts_in(probe)
    if len(declared) != len(types):  # There is a parameter pack, or the text does not show this kernel.
        declared = [Field(f"arg{position}", Opaque()) for position in range(len(types))]
    return tuple(map(_parameter, declared, types))


def _parameter(declared: Field, facts: _TypeFacts) -> Field:
    type_ = _value_type(facts)
    if facts.is_pointer:
        type_ = Pointer(element=type_, writable=not facts.is_const, stride=facts.size)
    elif isinstance(declared.type, Texture):  # To the compiler, a handle is just an integer.
        type_ = declared.type.replace(size=facts.size, align=facts.align)
    return Field(declared.name, type_.replace(spelling=declared.type.spelling))


def _value_type(facts: _TypeFacts) -> Type:
    kind = NUMBER_KINDS[facts.kind_index]
    if not kind or kind.startswith("float8"):  # Python has no number to pass for these.
        return Struct(dtype=kind or None, size=facts.size, align=facts.align)
    lane_size = facts.size // facts.lanes
    bits = 8 * lane_size if lane_size else _HALF_BITS  # Without its header, a half has no size.
    dtype = "bool" if kind == "bool" else f"{kind}{bits}"
    if facts.lanes == 1:
        return Scalar(dtype=dtype, size=facts.size, align=facts.align)
    lane = Scalar(dtype=dtype, size=lane_size)
    return Vector(element=lane, count=facts.lanes, stride=lane_size, size=facts.size, align=facts.align)
