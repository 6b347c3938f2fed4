"""The byte of a number in one of the 8-bit floating-point formats."""

from __future__ import annotations

import math
from typing import NamedTuple

from ..interop.view import Mismatch, describe

_SIGN = 0x80


class _Format(NamedTuple):
    fraction_bits: int
    bias: int
    largest: int  # The byte of the largest finite number.
    nan: int  # A format whose NaN is the sign bit has no negative zero.
    infinity: int | None = None


_FORMATS = {
    "float8_e4m3fn": _Format(fraction_bits=3, bias=7, largest=0x7E, nan=0x7F),
    "float8_e5m2": _Format(fraction_bits=2, bias=15, largest=0x7B, nan=0x7F, infinity=0x7C),
    "float8_e4m3fnuz": _Format(fraction_bits=3, bias=8, largest=0x7F, nan=_SIGN),
    "float8_e5m2fnuz": _Format(fraction_bits=2, bias=16, largest=0x7F, nan=_SIGN),
}


def pack_float8(dtype: str, number: float) -> bytes:
    """A float is rounded to the nearest, and ties to even."""
    format_ = _FORMATS[dtype]
    if number != number:
        return bytes([format_.nan])
    magnitude = abs(number)
    if magnitude == math.inf and format_.infinity:
        byte = format_.infinity
    else:
        byte, rounded = _rounded(format_, min(magnitude, 2**32))
        if byte > format_.largest:
            raise Mismatch(f"a number within the range of {dtype}", describe(number))
        if isinstance(number, int) and rounded != magnitude:
            raise Mismatch(f"a float, or an integer that {dtype} holds exactly", describe(number))
    has_sign = math.copysign(1, number) < 0 and (byte or format_.nan != _SIGN)
    return bytes([byte | _SIGN if has_sign else byte])


def _rounded(format_: _Format, magnitude: float) -> tuple[int, float]:
    """The byte, and the value that it stands for."""
    lowest_exponent = 1 - format_.bias
    exponent = max(math.frexp(magnitude)[1] - 1, lowest_exponent) if magnitude else lowest_exponent
    step = math.ldexp(1, exponent - format_.fraction_bits)
    steps = round(magnitude / step)  # A normal number's leading bit is among these, and adds one to its exponent.
    return ((exponent - lowest_exponent) << format_.fraction_bits) + steps, steps * step
