"""Poison, guard bands, and the comparison of an output with what it should be."""

from collections.abc import Iterable, Iterator
from math import gcd
from typing import Any

import numpy

from ..backends.reference import AuthorFunction
from ..interop.view import WORD_BYTES
from ..launch.kernel import Kernel
from ..launch.program import Program
from ..model import dtypes
from ..model.signature import Pointer, Type
from .launches import TwinFailed

Arrays = dict[str, Any]
Oracle = AuthorFunction | Kernel | None  # What tells the right results: the reference, a twin, or nothing.
Tolerances = dict[str, tuple[float, float]]  # By dtype, (rtol, atol). Other dtypes must match exactly.
Finding = tuple[float, str]  # The largest difference that a check has seen, and what is wrong, if anything is.
Comparisons = Iterator[tuple[str, Finding]]  # Each with the name of its case.

POISON = 0x6B  # As a float it is huge but finite, so that it survives arithmetic that NaN would hide.
_GUARD_ELEMENTS = 4096


def of_case(case: str, findings: Iterable[Finding]) -> Comparisons:
    """Name the case of each finding. An exception is one too, since the kernel and the reference run in there."""
    try:
        for finding in findings:
            yield case, finding
    except TwinFailed:
        raise
    except Exception as error:
        yield case, (0.0, f"{type(error).__name__}: {error}")


def guard_elements(program: Program) -> int:
    """Return how many elements of poison should follow an array.

    A band would hide the end of an array from the checks. A kernel that measures its buffers would take one for data,
    and WebGPU confines it anyway.
    """
    if program.info.has_checks or program.signature.measures_arrays:
        return 0
    return _GUARD_ELEMENTS


def poison(dtype: Any, shape: int | tuple[int, ...], byte: int = POISON) -> Any:
    count = numpy.prod(shape, dtype=int)
    return numpy.full(count * dtype.itemsize, byte, numpy.uint8).view(dtype).reshape(shape)


def count_unpoisoned(array: Any) -> int:
    return int((~same_bits(array, poison(array.dtype, array.size))).sum())


def forgive_padding(type_: Type, banded: Any, size: int) -> None:
    """Put back the poison after a packed array's `size` elements, since a shader may write all of its last word."""
    if isinstance(type_, Pointer) and type_.packed:
        padding = banded.reshape(-1)[size:][: -size * banded.itemsize % WORD_BYTES // banded.itemsize]
        padding[...] = poison(banded.dtype, padding.size)


def same_bits(first: Any, second: Any) -> Any:
    """Return a flat array that tells for each element whether two arrays have the same bits."""
    return (_words(first) == _words(second)).all(axis=1)


def _words(array: Any) -> Any:
    """Return a row for each element, of the widest integers that fit. NumPy is slow to reduce a row of several."""
    word_bytes = gcd(array.itemsize, 8)
    return numpy.frombuffer(array.tobytes(), f"u{word_bytes}").reshape(-1, array.itemsize // word_bytes)


def widened(array: Any) -> Any:
    return array.astype(numpy.complex128 if array.dtype.kind == "c" else numpy.float64)


def largest_finite(array: Any) -> float:
    sizes = numpy.abs(widened(array))
    return float(sizes[numpy.isfinite(sizes)].max(initial=0.0))


def between_twins(tolerances: Tolerances, expected: Any) -> Tolerances:
    """Widen the tolerances to an output's scale. Neither twin is exact, and each sums in its own order."""
    scale = 0.0 if expected.dtype.names else largest_finite(expected)
    return {dtype: (rtol, atol + rtol * scale) for dtype, (rtol, atol) in tolerances.items()}


def compare_output(
    name: str, actual: Any, expected: Any, tolerances: Tolerances, advice_if_unwritten: str = ""
) -> Iterator[Finding]:
    got, want = actual.reshape(-1), expected.reshape(-1)
    unwritten = same_bits(got, poison(got.dtype, got.size)) & ~same_bits(got, want)
    if unwritten.any():
        count = f"{unwritten.sum()} of {got.size} elements"
        yield 0.0, f"{count} of {name} were never written, from [{unwritten.argmax()}]{advice_if_unwritten}"
    if want.dtype.names:
        for field in want.dtype.names:
            yield _compare_numbers(name, got[field].reshape(-1), want[field].reshape(-1), tolerances)
    else:
        yield _compare_numbers(name, got, want, tolerances)


def _compare_numbers(name: str, got: Any, want: Any, tolerances: Tolerances) -> Finding:
    with numpy.errstate(all="ignore"):
        wide_got, wide_want = widened(got), widened(want)
        largest = largest_finite(wide_got - wide_want)
    dtype = dtypes.name_of(want.real.dtype)
    if dtype in tolerances:
        rtol, atol = tolerances[dtype]
        wrong = ~numpy.isclose(wide_got, wide_want, rtol=rtol, atol=atol, equal_nan=True)
    else:
        wrong = (got != want) & ~(numpy.isnan(wide_got) & numpy.isnan(wide_want))
    if not wrong.any():
        return largest, ""
    first = int(wrong.argmax())
    return largest, f"{wrong.sum()} of {wrong.size} elements differ: {name}[{first}] is {got[first]}, not {want[first]}"
