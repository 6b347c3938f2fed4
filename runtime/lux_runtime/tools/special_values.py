"""Puts large and special values into one input of a call, and works out what a right kernel may give for them.

Right kernels differ on such values. They round sums in their own order, flush denormals, drop a NaN in `fmaxf`, and
make one from `0 * inf`. So the reference is run on other inputs nearby, and an element is held to its result only as
far as those show that the result is meant. These calls look for a wrong branch, and ordinary ones for a lost digit.
"""

import warnings
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from types import CodeType
from typing import Any, NamedTuple

import numpy
from numpy.random import Generator

from ..model import dtypes
from ..ops.tables.binding import is_floating
from .comparison import Arrays, Tolerances, largest_finite, same_bits, widened

_SHARE = 1 / 8  # Of an input's elements get the special values.
_MARGIN = 8  # Tolerances are this many times as wide as for ordinary values.
_NOISE_COUNT = 4
_MAX_NOISE = 0.05
_MAGNITUDES = ((8, 80), (80, 2**13), (2**13, 2**24))  # The first ends before `exp` overflows.
_ELEMENTWISE_MAGNITUDES = (2**24, 2**40)  # A float32 still holds their cubes.
_HUGE = 2**30
_LARGE_INTEGER = 2**12  # Sums of these fit in 32 bits.


class Expectation(NamedTuple):
    """What a kernel may give for one array."""

    values: Any  # The reference's.
    slack: Any  # How far off each element may be. With infinity, it may be anything.
    may_be_nan: bool

    def forgiven(self, actual: Any) -> Any:
        """Return a kernel's results, with the reference's value in place of each that is acceptable."""
        with numpy.errstate(all="ignore"):
            got, want = widened(actual), widened(self.values)
            is_acceptable = numpy.isinf(self.slack) | (_gaps(got, want) < self.slack)
            is_acceptable |= self.may_be_nan & ~numpy.isfinite(got)
            if _is_floating(actual):
                # An infinity may have saturated, or have met another in a compensated sum.
                has_saturated = (abs(got) >= _huge(actual.dtype)) & (got.real * want.real > 0)
                is_acceptable |= numpy.isinf(want) & (has_saturated | numpy.isnan(got))
        forgiven = actual.copy()
        forgiven[is_acceptable] = self.values[is_acceptable]
        return forgiven


class SpecialCall(NamedTuple):
    kind: str
    start: Arrays
    expectations: dict[str, Expectation]


class _Refused(Exception):
    """The reference does not take these values."""


def names_nan(code: CodeType | None) -> bool:
    """Tell whether a function deals with NaN by name, as with `isnan`, `nanmax` or `fmax`."""
    names = code.co_names if code else ()
    return any(name in ("isnan", "isfinite", "fmax", "fmin") or name.startswith("nan") for name in {*names} - {"nan"})


class SpecialValues:
    """The special calls for one input. `reference` takes all of a call's arrays, and returns those that it writes."""

    def __init__(
        self,
        reference: Callable[[Arrays], Arrays],
        start: Arrays,
        inputs: list[str],
        name: str,
        rng: Generator,
        tolerances: Tolerances,
    ) -> None:
        self._reference = reference
        self._start = start
        self._inputs = inputs
        self._name = name
        self._array = start[name]
        self._rng = rng
        self._tolerances = tolerances
        self._one_place = numpy.arange(self._array.size).reshape(self._array.shape) == rng.integers(self._array.size)
        self._places = self._one_place | (rng.random(self._array.shape) < _SHARE)

    def calls(self, is_nan_meant: bool) -> Iterator[SpecialCall]:
        """Yield each call that the reference takes, and that leaves something to compare."""
        if _is_floating(self._array):
            recipes = self._for_floats(is_nan_meant)
        else:
            recipes = self._for_integers()
        for recipe in recipes:
            try:
                with numpy.errstate(all="ignore"):
                    call = recipe()
            except _Refused:
                continue
            if not all(numpy.isinf(expectation.slack).all() for expectation in call.expectations.values()):
                yield call

    # Which values

    def _for_floats(self, is_nan_meant: bool) -> Iterator[Callable[[], SpecialCall]]:
        dtype = self._array.dtype
        for low, high in (*_MAGNITUDES, _ELEMENTWISE_MAGNITUDES) if self._is_elementwise else _MAGNITUDES:
            high = min(high, int(_limits(dtype).max) // _MARGIN)
            if low < high:
                magnitudes = low * (high / low) ** self._rng.random(self._array.shape)
                yield partial(self._large, f"values from {low} to {high}", magnitudes)
                yield partial(self._large, f"values from -{high} to -{low}", -magnitudes)
        yield partial(self._zeros, 0.0)
        yield partial(self._zeros, -0.0)
        if dtype.kind == "c":  # Each way to multiply complex numbers has its own results for the rest.
            return
        yield self._denormals
        if numpy.isinf(numpy.array(numpy.inf).astype(dtype)):
            yield partial(self._infinities, numpy.inf)
            yield partial(self._infinities, -numpy.inf)
        yield partial(self._nans, is_nan_meant)

    def _for_integers(self) -> Iterator[Callable[[], SpecialCall]]:
        if self._array.dtype.kind == "b" or not self._holds_data():
            return
        dtype, shape = self._array.dtype, self._array.shape
        lowest, highest = dtypes.integer_range(dtype.name)
        low, high = max(lowest, -_LARGE_INTEGER), min(highest, _LARGE_INTEGER)
        yield partial(self._large, f"values from {low} to {high}", self._rng.integers(low, high + 1, shape))
        if dtype.itemsize == 1 or self._is_elementwise:  # A sum of wider ones would overflow in any kernel.
            extremes = self._rng.choice(numpy.array([lowest, highest], dtype), shape)
            yield partial(self._large, f"{lowest} and {highest}", extremes)

    def _holds_data(self) -> bool:
        """Tell integers from indices and lengths. For one past every array, NumPy raises, or gives all one result."""
        if self._array.itemsize == 1:
            return True
        others = [self._start[name] for name in self._inputs]
        if any(other.size > self._array.size or other.ndim > self._array.ndim for other in others):
            return False
        try:
            first, second = self._probe(self._far), self._probe(2 * self._far + 1)
        except _Refused:
            return False
        return not all(same_bits(first[name], second[name]).all() for name in first)

    @cached_property
    def _far(self) -> float:
        """A value far above the ordinary ones. As an integer, it lies past the end of every array."""
        if _is_floating(self._array):
            return _huge(self._array.dtype)
        longest = max(array.size for array in self._start.values())
        return int(min(max(longest, _LARGE_INTEGER), dtypes.integer_range(self._array.dtype.name)[1] // 2))

    @cached_property
    def _is_elementwise(self) -> bool:
        """Whether an element of the input reaches only the results at its own place."""
        try:
            changed = self._probe(self._far)
        except _Refused:
            return False
        for name, ordinary in self._ordinary.items():
            has_changed = ~same_bits(ordinary, changed[name])
            if ordinary.size == self._array.size:
                has_changed &= ~self._places.reshape(-1)
            if has_changed.any():
                return False
        return any(ordinary.size == self._array.size for ordinary in self._ordinary.values())

    @cached_property
    def _ordinary(self) -> Arrays:
        return self._run(self._start)

    @cached_property
    def _untied_places(self) -> Any:
        """The places for a value that repeats. An integer result may be the index of any of several that are equal."""
        has_indices = not all(map(_is_floating, self._ordinary.values())) and not self._is_elementwise
        return self._one_place if has_indices else self._places

    # What a kernel may give for each

    def _large(self, kind: str, values: Any) -> SpecialCall:
        """Allow for what rounding the inputs could change, as where a sum cancels."""
        start = self._with(values, self._places)
        expected = self._expected(start)
        nearby = [self._run(noisy) for noisy in self._with_noise(start)]
        slacks = {}
        for name, want in expected.items():
            gaps = [_gaps(widened(results[name]), widened(want)) for results in nearby]
            slacks[name] = _MARGIN * numpy.max(gaps, axis=0)
            if _is_floating(want):  # A scan that subtracts leaves the error of a large result in a small one.
                slacks[name] += 4 * float(_limits(want.dtype).eps) * largest_finite(want)
        return self._call(kind, start, expected, slacks)

    def _zeros(self, zero: float) -> SpecialCall:
        start = self._with(zero, self._untied_places)
        expected = self._expected(start)
        return self._call(str(zero), start, expected, dict.fromkeys(expected, 0.0))

    def _denormals(self) -> SpecialCall:
        """Compare only what is the same if they are flushed to zero."""
        values = float(_limits(self._array.dtype).tiny) * self._rng.uniform(-0.9, 0.9, self._array.shape)
        start = self._with(values, self._untied_places)
        expected = self._expected(start)
        flushed = self._run(self._with(numpy.copysign(0.0, values), self._untied_places))
        slacks = {}
        for name, want in expected.items():
            slacks[name] = _only(_gaps(widened(flushed[name]), widened(want)) <= self._tolerance(want) / 2)
        return self._call("denormals", start, expected, slacks)

    def _infinities(self, infinity: float) -> SpecialCall:
        """Compare only what they change. Where elements meet, padding or a running maximum may make a NaN of one."""
        start = self._with(infinity, self._untied_places)
        expected = self._expected(start)
        slacks = {}
        for name, want in expected.items():
            is_compared = self._is_elementwise | (want != self._ordinary[name])
            slacks[name] = _only(is_compared & (self._is_elementwise | numpy.isfinite(widened(want))))
        return self._call(str(infinity), start, expected, slacks, may_be_nan=not self._is_elementwise)

    def _nans(self, is_meant: bool) -> SpecialCall:
        """Compare only where the reference replaces a NaN.

        One that merely fails a comparison gives what a huge value of some sign gives, and a kernel may compare the
        other way round.
        """
        start = self._with(numpy.nan, self._untied_places)
        expected = self._expected(start)
        above, below = (self._run(self._with(far, self._untied_places)) for far in (self._far, -self._far))
        combine = numpy.logical_or if is_meant else numpy.logical_and
        slacks = {name: _only(combine(want != above[name], want != below[name])) for name, want in expected.items()}
        return self._call("NaN", start, expected, slacks)

    def _call(
        self, kind: str, start: Arrays, expected: Arrays, slacks: Arrays, may_be_nan: bool = False
    ) -> SpecialCall:
        """Add the tolerances. Where the reference gives NaN, a kernel may give anything."""
        expectations = {}
        for name, want in expected.items():
            slack = slacks[name] + self._tolerance(want) + _only(~numpy.isnan(widened(want)))
            expectations[name] = Expectation(want, slack, may_be_nan)
        return SpecialCall(kind, start, expectations)

    def _tolerance(self, want: Any) -> Any:
        if not _is_floating(want):
            return 0.0
        rtol, atol = self._tolerances.get(dtypes.name_of(want.real.dtype), (0.0, 0.0))
        sizes = numpy.nan_to_num(abs(widened(want)), posinf=0.0)
        return _MARGIN * (atol + rtol * sizes) + float(_limits(want.dtype).tiny)

    # Running the reference

    def _with(self, values: Any, places: Any) -> Arrays:
        array = self._array.copy()
        array[places] = numpy.broadcast_to(values, array.shape)[places].astype(array.dtype)
        return self._start | {self._name: array}

    def _with_noise(self, start: Arrays) -> Iterator[Arrays]:
        """Yield inputs that are off by a tolerance. Each noise comes with its opposite, so one crosses any step."""
        floats = [array for array in start.values() if _is_floating(array)]
        sizes = [2 * float(_limits(array.dtype).eps) for array in floats]
        for array in floats:
            sizes += self._tolerances.get(dtypes.name_of(array.real.dtype), ())
        size = min(max(sizes, default=0.0), _MAX_NOISE)
        names = [name for name in self._inputs if _is_floating(start[name])]
        for _ in range(_NOISE_COUNT if names else 1):
            noises = {name: self._noise(start[name].shape) * size for name in names}
            for sign in (1, -1):
                yield start | {name: _scaled(start[name], 1 + sign * noise) for name, noise in noises.items()}

    def _noise(self, shape: tuple[int, ...]) -> Any:
        return self._rng.uniform(0.5, 1, shape) * self._rng.choice((-1, 1), shape)

    def _probe(self, value: float) -> Arrays:
        return self._run(self._with(value, self._places))

    def _run(self, start: Arrays) -> Arrays:
        return self._with_warnings(start)[0]

    def _expected(self, start: Arrays) -> Arrays:
        results, warned = self._with_warnings(start)
        if any(map(_spoils_results, warned)):
            raise _Refused
        return results

    def _with_warnings(self, start: Arrays) -> tuple[Arrays, list[warnings.WarningMessage]]:
        with warnings.catch_warnings(record=True) as warned, numpy.errstate(all="warn", under="ignore"):
            warnings.simplefilter("always")
            try:
                return self._reference(start), warned
            except Exception:
                raise _Refused from None


def _spoils_results(warning: warnings.WarningMessage) -> bool:
    """Tell whether a warning means that results may be wrong without being NaN, or is the author's own."""
    if not issubclass(warning.category, RuntimeWarning):
        return not issubclass(warning.category, DeprecationWarning)
    message = str(warning.message)
    return message.startswith("invalid" if message.endswith("in cast") else "overflow")


def _scaled(array: Any, factors: Any) -> Any:
    return numpy.asarray(widened(array) * factors).astype(array.dtype)


def _only(is_compared: Any) -> Any:
    """Return a slack that leaves the other elements free."""
    return numpy.where(is_compared, 0.0, numpy.inf)


def _gaps(first: Any, second: Any) -> Any:
    """Return the distances. Equal infinities have none, and a NaN is infinitely far from all."""
    distances = numpy.nan_to_num(abs(first - second), nan=numpy.inf, posinf=numpy.inf)
    return numpy.where(first == second, 0.0, distances)


def _is_floating(array: Any) -> bool:
    return is_floating(dtypes.name_of(array.dtype))


def _limits(dtype: Any) -> Any:
    if dtype.isbuiltin == 1:
        return numpy.finfo(dtype)
    import ml_dtypes

    return ml_dtypes.finfo(dtype)


def _huge(dtype: Any) -> float:
    return min(float(_limits(dtype).max) / 2, _HUGE)
