"""One launch against its reference, with the outputs poisoned and a guard band behind each."""

from __future__ import annotations

import numpy

from ..backends.host import run_reference
from ..interop import host
from ..launch.kernel import program_of
from ..model import dtypes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    from ..backends.host import AuthorFunction
    from ..launch.kernel import Kernel

    Tolerances = dict[str, tuple[float, float]]

# (rtol, atol). Other dtypes must match exactly.
TOLERANCES = {"float16": (2e-3, 1e-3), "bfloat16": (1.6e-2, 1e-2), "float32": (1e-5, 1e-6), "float64": (1e-12, 1e-13)}
_GUARD_ELEMENTS = 4096
_POISON = 0x6B  # As a float it is huge but finite, so that it survives arithmetic that NaN would hide.


def compare(
    kernel: Kernel, reference: AuthorFunction, args: tuple[Any, ...], options: Any, tolerances: Tolerances
) -> tuple[float, str]:
    """The largest difference, and what is wrong, if anything is."""

    def after_reference(inputs: Sequence[Any]) -> list[Any]:
        copies = _copies(inputs)
        run_reference(reference, copies, options)
        return copies

    kernel.bind(*args, **options)  # A case that does not fit the kernel should say so, before anything else fails.
    parameters = kernel.parameters
    outputs = [index for index, parameter in enumerate(parameters) if parameter.writable and host.is_array(args[index])]
    expected = after_reference(args)
    for parameter, before, after in zip(parameters, args, expected, strict=True):
        is_output = any(before is args[index] for index in outputs)
        if host.is_array(before) and not is_output and not _same_bits(before, after).all():
            return 0.0, f"the reference writes {parameter.name}, which the kernel declares read-only"
    actual = _with_guard_bands(kernel, _poisoned(after_reference, args, outputs, expected), outputs)
    kernel(*actual, **options)
    worst = 0.0
    for index in outputs:
        difference, problem = _compare_output(parameters[index].name, actual[index], expected[index], tolerances)
        worst = max(worst, difference)
        if problem:
            return worst, problem
    return worst, ""


def _copies(args: Sequence[Any]) -> list[Any]:
    """An array that is given twice stays one array."""
    copies = {id(value): value.copy() for value in args if host.is_array(value)}
    return [copies.get(id(value), value) for value in args]


def _poison_like(array: Any, count: int) -> Any:
    return numpy.full(count * array.itemsize, _POISON, numpy.uint8).view(array.dtype)


def _same_bits(first: Any, second: Any) -> Any:
    """For each element, flattened."""
    bits = [numpy.frombuffer(array.tobytes(), numpy.uint8).reshape(-1, array.itemsize) for array in (first, second)]
    return (bits[0] == bits[1]).all(axis=1)


def _poisoned(
    after_reference: Callable[[Sequence[Any]], list[Any]], args: Sequence[Any], outputs: list[int], expected: list[Any]
) -> list[Any]:
    """The arguments, with poison wherever the reference writes without reading. An accumulator keeps its start."""
    inputs = _copies(args)
    for index in outputs:
        trial = _copies(inputs)
        flat = trial[index].reshape(-1)
        flat[:] = _poison_like(flat, flat.size)
        try:
            with numpy.errstate(all="ignore"):
                was_read = ~_same_bits(after_reference(trial)[index], expected[index])
                flat[was_read] = inputs[index].reshape(-1)[was_read]
                result = after_reference(trial)
        except (LookupError, ValueError, OverflowError):
            continue  # The reference reads this array, and poison is no valid input.
        if all(_same_bits(result[other], expected[other]).all() for other in outputs):
            inputs = trial
    return inputs


def _with_guard_bands(kernel: Kernel, inputs: list[Any], outputs: list[int]) -> list[Any]:
    # A kernel that measures its buffers would take a guard band for data. WebGPU confines it anyway.
    if program_of(kernel).signature.measures_arrays:
        return inputs
    parameters, banded = kernel.parameters, {}
    for index in outputs:
        if parameters[index].kind == "buffer":
            array = inputs[index]
            items_per_element = max(1, parameters[index].size // array.itemsize)
            band = _poison_like(array, _GUARD_ELEMENTS * items_per_element)
            banded[id(array)] = numpy.concatenate([array.reshape(-1), band])
    return [banded.get(id(value), value) for value in inputs]


def _compare_output(name: str, actual: Any, expected: Any, tolerances: Tolerances) -> tuple[float, str]:
    want = expected.reshape(-1)
    got, band = numpy.split(actual.reshape(-1), [want.size])
    overwritten = ~_same_bits(band, _poison_like(band, band.size))
    if overwritten.any():
        return 0.0, f"{overwritten.sum()} elements were written past the end of {name}"
    unwritten = _same_bits(got, _poison_like(got, got.size)) & ~_same_bits(got, want)
    if unwritten.any():
        count = f"{unwritten.sum()} of {got.size} elements"
        return 0.0, f"{count} of {name} were never written, from [{unwritten.argmax()}]"
    worst = 0.0
    for field in want.dtype.names or (None,):
        got_values, wanted_values = ((array[field] if field else array).reshape(-1) for array in (got, want))
        difference, wrong = _differences(got_values, wanted_values, tolerances)
        worst = max(worst, difference)
        if wrong.any():
            first = int(wrong.argmax())
            count = f"{wrong.sum()} of {wrong.size} elements"
            return worst, f"{count} differ: {name}[{first}] is {got_values[first]}, not {wanted_values[first]}"
    return worst, ""


def _differences(got: Any, want: Any, tolerances: Tolerances) -> tuple[float, Any]:
    """The largest finite difference, and which elements are out of tolerance."""
    wide_dtype = numpy.complex128 if want.dtype.kind == "c" else numpy.float64
    wide_got, wide_want = got.astype(wide_dtype), want.astype(wide_dtype)
    with numpy.errstate(invalid="ignore"):
        gaps = numpy.abs(wide_got - wide_want)
    largest = float(gaps[numpy.isfinite(gaps)].max(initial=0.0))
    dtype = dtypes.name_of(want.real.dtype)
    if dtype not in tolerances:
        return largest, got != want
    rtol, atol = tolerances[dtype]
    return largest, ~numpy.isclose(wide_got, wide_want, rtol=rtol, atol=atol, equal_nan=True)
