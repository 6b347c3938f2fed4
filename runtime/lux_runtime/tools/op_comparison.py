"""A drawn call of an op against its reference. That proves its contract as well as its kernel.

Each array lies in poison, which follows it and fills any gaps between its rows. The kernel may change only the
elements that the contract says are written, and must get its results from nothing but the inputs.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy

from ..backends.host import for_a_reference
from ..backends.reference import run_reference
from ..launch.checked import check_call
from ..model import dtypes
from ..model.signature import Strided
from ..ops.contract.array_dtypes import is_floating
from ..ops.contract.layouts import Layout, contiguous_strides
from ..ops.libraries import NumpyArrays
from .comparison import GUARD_ELEMENTS, compare_output, forgive_padding, poison_like, same_bits

if TYPE_CHECKING:
    from ..backends.reference import AuthorFunction
    from ..launch.program import Program
    from ..ops.contract.values import CallValues
    from .comparison import Tolerances

    Arrays = dict[str, Any]

_MAX_INTEGER = 100


def compare(
    program: Program, reference: AuthorFunction, values: CallValues, rng: Any, tolerances: Tolerances
) -> tuple[float, str]:
    """The largest difference, and what is wrong, if anything is."""
    op = values.op
    start = {name: _start(values, name, rng) for name in values.layouts}
    expected = _after_reference(reference, values, start)
    for spec in op.contract.outputs:
        from_zero = _after_reference(reference, values, start | {spec.name: numpy.zeros_like(start[spec.name])})
        if not all(same_bits(expected[name], from_zero[name]).all() for name in expected):
            return 0.0, f"the reference reads {spec.name} or leaves some of it unwritten, and it is not in `zeroed`"

    has_a_band = not program.signature.measures_arrays  # Such a kernel would take the band for data.
    placed = {name: _Placed(values.layouts[name], array, has_a_band) for name, array in start.items()}
    _launch(program, values, placed)
    worst = 0.0
    for name, each in placed.items():
        for place in values.plan.binding.places_of(name):
            forgive_padding(values.plan.slots[place.path][0].parameter.type, each.buffer, each.extent)
        if stray_count := each.stray_count():
            return worst, f"{stray_count} elements were written outside of {name}"
        if not op.specs[name].is_written and not same_bits(each.array, start[name]).all():
            return worst, f"the kernel writes {name}, which is not in `mutates`"
        if op.specs[name].is_written:
            difference, problem = compare_output(name, each.array, expected[name], tolerances)
            worst = max(worst, difference)
            if problem:
                return worst, problem
    return worst, ""


def _start(values: CallValues, name: str, rng: Any) -> Any:
    """What an array holds before the call. Integers may be indices, so they are below every axis's length."""
    spec, layout = values.op.specs[name], values.layouts[name]
    zeros = numpy.zeros(layout.shape, dtypes.to_numpy(layout.dtype))
    if spec.is_zeroed:
        return zeros
    if spec in values.op.contract.outputs:
        return poison_like(zeros, zeros.size).reshape(layout.shape)
    if is_floating(layout.dtype):
        real, imaginary = rng.standard_normal((2, *layout.shape))
        return numpy.asarray(real + 1j * imaginary if layout.dtype in dtypes.PARTS else real).astype(zeros.dtype)
    lengths = [length for each in values.layouts.values() for length in each.shape if length]
    limit = 2 if layout.dtype == "bool" else min([*lengths, _MAX_INTEGER])
    return numpy.asarray(rng.integers(0, limit, layout.shape)).astype(zeros.dtype)


def _arguments(values: CallValues, arrays: Arrays) -> tuple[Any, ...]:
    return values.plan.arguments(values.numbers(), arrays, NumpyArrays().empty)


def _after_reference(reference: AuthorFunction, values: CallValues, start: Arrays) -> Arrays:
    """As on the host, it gets contiguous arrays, and cannot write into an input."""
    arrays = {name: array.copy() for name, array in start.items()}
    for name, array in arrays.items():
        array.flags.writeable = values.op.specs[name].is_written
    contiguous = values.with_layouts({name: Layout(each.dtype, each.shape) for name, each in values.layouts.items()})
    args = list(map(for_a_reference, values.plan.launch.slots, _arguments(contiguous, arrays)))
    with numpy.errstate(all="ignore"):
        run_reference(reference, args, contiguous.options())
    return arrays


class _Placed:
    """An array with the strides of a layout, in a flat buffer of poison."""

    def __init__(self, layout: Layout, content: Any, has_a_band: bool) -> None:
        self._shape = layout.shape
        self._strides = layout.strides or contiguous_strides(layout.shape)
        distance = sum((length - 1) * stride for length, stride in zip(self._shape, self._strides, strict=True))
        self.extent = distance + 1 if content.size else 0
        self.buffer = poison_like(content, self.extent + (GUARD_ELEMENTS if has_a_band else 0))
        self.array = self._within(self.buffer)
        self.array[...] = content

    def _within(self, buffer: Any) -> Any:
        return numpy.ndarray(self._shape, buffer.dtype, buffer, 0, [each * buffer.itemsize for each in self._strides])

    def stray_count(self) -> int:
        rest, poison = self.buffer.copy(), poison_like(self.buffer, self.buffer.size)
        self._within(rest)[...] = self._within(poison)
        return int((~same_bits(rest, poison)).sum())


def _launch(program: Program, values: CallValues, placed: dict[str, _Placed]) -> None:
    """A pointer gets the whole buffer, so that all of it comes back. An accessor has to be told the shape."""
    plan, arrays = values.plan, {}
    for name, each in placed.items():
        has_an_accessor = any(isinstance(place.type, Strided) for place in plan.binding.places_of(name))
        arrays[name] = each.array if has_an_accessor else each.buffer
    program.bind(check_call(plan.launch, program.reader, _arguments(values, arrays), values.options()))()
