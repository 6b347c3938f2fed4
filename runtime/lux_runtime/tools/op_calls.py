"""Runs the calls that are drawn for an op, and compares each with the reference or a twin.

That proves the contract as well as the kernel. Each array lies in poison, which follows it and fills any gaps between
its rows. The kernel may change only the elements that the contract says are written, and must get its results from
nothing but the inputs.
"""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from math import log2, prod
from typing import Any

import numpy
from numpy.random import Generator

from ..backends.arrays import to_device
from ..backends.host import for_a_reference
from ..backends.reference import AuthorFunction, run_reference
from ..launch.checked import check_call
from ..launch.kernel import Kernel, program_of
from ..launch.program import Program
from ..model import dtypes
from ..model.contract import ArraySpec
from ..model.description import EntryPointInfo
from ..model.errors import ArgumentError
from ..model.signature import Strided
from ..model.variants import Variant
from ..ops.layouts import ArrayLayout, contiguous_strides, span
from ..ops.libraries import NumpyArrays
from ..ops.tables.binding import is_floating
from ..ops.tables.info import OpInfo
from ..ops.tables.kernels import bound_kernel
from ..ops.tables.values import CallValues
from .comparison import (
    Arrays,
    Comparisons,
    Finding,
    Oracle,
    Tolerances,
    between_twins,
    compare_output,
    count_unpoisoned,
    forgive_padding,
    guard_elements,
    of_case,
    poison,
    same_bits,
)
from .drawn_calls import CallDrawer, OneKernel
from .launches import as_the_twin, launch
from .special_values import SpecialCall, SpecialValues, names_nan

_OR_ZEROED = ". If those are to be zero, list the output in `zeroed`"
_MAX_INTEGER = 100  # In an array.
_INDEPENDENT_CALL_COUNT = 3
_SPECIAL_CALL_COUNT = 2  # For each input.
_SPECIAL_ELEMENTS = 1000  # Enough for a kernel's wide path, and few enough to run the reference many times.


def drawn_calls(kernel: Kernel, info: EntryPointInfo, variant: Variant, rng: Generator) -> Iterator[CallValues]:
    assert info.contract is not None
    op = OpInfo(info, info.contract)
    return CallDrawer(op, OneKernel(variant, bound_kernel(op, program_of(kernel))), rng).calls()


def compare_drawn_calls(
    kernel: Kernel, oracle: Oracle, info: EntryPointInfo, variant: Variant, rng: Generator, tolerances: Tolerances
) -> Comparisons:
    assert info.contract is not None
    program = program_of(kernel)
    calls = list(drawn_calls(kernel, info, variant, rng))
    for values in calls:
        start = _starting_arrays(values, rng)
        if isinstance(oracle, AuthorFunction):
            findings = _compare_with_reference(program, oracle, values, start, tolerances)
        else:
            findings = _compare_with_kernel(program, program_of(oracle or kernel), values, start, tolerances)
        yield from of_case(_described(values), findings)

    if isinstance(oracle, AuthorFunction):  # Nothing else tells which values an op takes.
        for spec in info.contract.inputs:
            for values in _for_special_values(calls, spec.name):
                yield from _compare_special_values(program, oracle, values, spec.name, rng, tolerances)


def compare_independent_rows(
    kernel: Kernel, info: EntryPointInfo, variant: Variant, rng: Generator, tolerances: Tolerances
) -> Comparisons:
    """Test `independent`: a row's results may not depend on its place, on the other rows or on their count."""
    assert info.contract is not None
    program, rows = program_of(kernel), str(info.contract.independent)
    calls = drawn_calls(kernel, info, variant, rng)
    with_several_rows = (values for values in calls if values.of_name(rows) > 1 and not values.writes_nothing())
    for values in islice(with_several_rows, _INDEPENDENT_CALL_COUNT):
        case = f'{_described(values)}, in a test of independent = "{rows}"'
        yield from of_case(case, _compare_rows(program, values, rng, tolerances))


def _compare_rows(program: Program, values: CallValues, rng: Generator, tolerances: Tolerances) -> Iterator[Finding]:
    """Run the last rows of a call again: before new ones, and then alone."""
    contract = values.op.contract
    axes = {name: before for name, (before, _) in contract.independent_axes().items()}
    count = values.of_name(str(contract.independent))
    first = (count // 2) | 1 if count > 2 else 1  # It is odd, so that neighbours part.

    def rows_of(arrays: Arrays, rows: range) -> Arrays:
        return {name: arrays[name].take(rows, axes[name]) for name in arrays.keys() & axes}

    start = _starting_arrays(values, rng)
    expected = rows_of(_KernelRun(program, values, start).written, range(first, count))
    last, new = rows_of(start, range(first, count)), rows_of(_starting_arrays(values, rng), range(first))
    moved = {name: numpy.concatenate((last[name], new[name]), axes[name]) for name in last}
    runs = [_KernelRun(program, values, start | moved)]
    alone = values.with_layouts(
        {name: ArrayLayout(values.layouts[name].dtype, array.shape) for name, array in (start | last).items()}
    )
    if _is_for_the_same_kernel(alone, values):
        runs.append(_KernelRun(program, alone, start | last))
    for run in runs:
        for name, actual in rows_of(run.written, range(count - first)).items():
            for _, problem in compare_output(name, actual, expected[name], between_twins(tolerances, expected[name])):
                yield 0.0, problem  # The figure is for differences from the reference.


def compare_in_place(
    kernel: Kernel, info: EntryPointInfo, variant: Variant, rng: Generator, tolerances: Tolerances
) -> Comparisons:
    """Test `may_alias`: an output that is an input must get what it would get in memory of its own."""
    assert info.contract is not None
    program = program_of(kernel)
    aliases = [(spec.name, name) for spec in info.contract.outputs for name in spec.aliases]
    for drawn in drawn_calls(kernel, info, variant, rng):
        layouts = {name: ArrayLayout(layout.dtype, layout.shape) for name, layout in drawn.layouts.items()}
        values = drawn.with_layouts(layouts)
        for output, name in aliases if _is_for_the_same_kernel(values, drawn) else ():
            is_alike = name in layouts and layouts[name].dtype == layouts[output].dtype
            if is_alike and output not in values.plan.cleared:  # If it is cleared, a call copies the input.
                case = f'{_described(values)}, in a test of may_alias.{output} = "{name}"'
                yield from of_case(case, _compare_aliased(program, values, {output: name}, rng, tolerances))


def _compare_aliased(
    program: Program, values: CallValues, aliases: dict[str, str], rng: Generator, tolerances: Tolerances
) -> Iterator[Finding]:
    """Run on device arrays, since a host array that is given twice may get two copies."""
    start = _starting_arrays(values, rng)
    arrays = {name: to_device(array, program.device.backend) for name, array in start.items()}
    arrays |= {output: arrays[name] for output, name in aliases.items()}
    _launch_with(program, values, arrays)
    for name, expected in _KernelRun(program, values, start).written.items():
        for _, problem in compare_output(name, arrays[name].numpy(), expected, between_twins(tolerances, expected)):
            yield 0.0, problem  # The figure is for differences from the reference.


def _is_for_the_same_kernel(values: CallValues, other: CallValues) -> bool:
    try:
        values.check_conditions(values.op.contract.requires)
    except ArgumentError:
        return False
    return values.params == other.params


def _described(values: CallValues) -> str:
    shapes = [f"{name} of shape {layout.shape}" for name, layout in values.layouts.items()]
    scalars = [f"{name}={scalar!r}" for name, scalar in values.scalars.items()]
    return ", ".join(shapes + scalars)


def _compare_with_reference(
    program: Program, reference: AuthorFunction, values: CallValues, start: Arrays, tolerances: Tolerances
) -> Iterator[Finding]:
    with numpy.errstate(all="ignore"):
        expected = _after_reference(reference, values, start)
        from_zero = {}
        for output in values.op.output_names:
            from_zero[output] = _after_reference(reference, values, start | {output: numpy.zeros_like(start[output])})
    for output, results in from_zero.items():
        if not all(same_bits(expected[name], results[name]).all() for name in expected):
            yield 0.0, f"the reference reads {output} or leaves some of it unwritten, and it is not in `zeroed`"
    run = _KernelRun(program, values, start)
    yield from run.breaches()
    for name in expected:
        yield from compare_output(name, run.written[name], expected[name], tolerances, _OR_ZEROED)


def _compare_with_kernel(
    program: Program, twin: Program, values: CallValues, start: Arrays, tolerances: Tolerances
) -> Iterator[Finding]:
    """The twin's outputs start at zero, so even the kernel itself can serve to show what it leaves unwritten."""
    run = _KernelRun(program, values, start)
    yield from run.breaches()
    op = values.op
    from_zero = start | {name: numpy.zeros_like(start[name]) for name in op.output_names}
    if twin is program:
        expected = _KernelRun(program, values, from_zero).written
    else:
        with as_the_twin():
            for_twin = CallValues(op, values.layouts, values.scalars, OneKernel(values.variant, bound_kernel(op, twin)))
            for_twin.check_shapes()
            for_twin.check_dtypes(for_twin.plan.dtypes)
            for_twin.check_conditions(for_twin.plan.conditions)
            expected = _KernelRun(twin, for_twin, from_zero).written
    for name in expected:
        widened_tolerances = between_twins(tolerances, expected[name])
        yield from compare_output(name, run.written[name], expected[name], widened_tolerances, _OR_ZEROED)


def _for_special_values(calls: list[CallValues], name: str) -> list[CallValues]:
    """Choose calls in which an input is neither short nor long."""

    def misfit(values: CallValues) -> float:
        sizes = {array: prod(layout.shape) for array, layout in values.layouts.items()}
        return abs(log2(sizes[name] / _SPECIAL_ELEMENTS)) + log2(max(sizes.values()) / sizes[name]) / 2

    having_it = [values for values in calls if name in values.layouts and 0 not in values.layouts[name].shape]
    return sorted(having_it, key=misfit)[:_SPECIAL_CALL_COUNT]


def _compare_special_values(
    program: Program, reference: AuthorFunction, values: CallValues, name: str, rng: Generator, tolerances: Tolerances
) -> Comparisons:
    start = _starting_arrays(values, rng)
    inputs = [spec.name for spec in values.op.contract.inputs if spec.name in start]
    special_values = SpecialValues(partial(_after_reference, reference, values), start, inputs, name, rng, tolerances)
    for call in special_values.calls(is_nan_meant=names_nan(reference.code)):
        case = f"{_described(values)}, with {call.kind} in {name}"
        yield from of_case(case, _compare_special_call(program, values, call, tolerances))


def _compare_special_call(
    program: Program, values: CallValues, call: SpecialCall, tolerances: Tolerances
) -> Iterator[Finding]:
    run = _KernelRun(program, values, call.start)
    yield from run.breaches()
    for name, expectation in call.expectations.items():
        forgiven = expectation.forgiven(run.written[name])
        for _, problem in compare_output(name, forgiven, expectation.values, tolerances):
            yield 0.0, problem  # The errors of large values would swamp the figure for ordinary ones.


def _starting_arrays(values: CallValues, rng: Generator) -> Arrays:
    return {name: _start(values, values.op.specs[name], rng) for name in values.layouts}


def _start(values: CallValues, spec: ArraySpec, rng: Generator) -> Any:
    """Return what an array holds before the call."""
    layout = values.layouts[spec.name]
    dtype = dtypes.to_numpy(layout.dtype)
    if spec.is_zeroed:
        return numpy.zeros(layout.shape, dtype)
    if spec in values.op.contract.outputs:
        return poison(dtype, layout.shape)
    lengths = [length for other in values.layouts.values() for length in other.shape]
    return random_array(rng, layout.dtype, layout.shape, lengths)


def random_array(rng: Generator, dtype: str, shape: tuple[int, ...], lengths: list[int]) -> Any:
    """Draw an input. Integers may be indices, so they are below each of `lengths`."""
    if is_floating(dtype):
        real, imaginary = rng.standard_normal((2, *shape))
        values = real + 1j * imaginary if dtype in dtypes.PARTS else real
    else:
        limit = 2 if dtype == "bool" else min([*filter(None, lengths), _MAX_INTEGER])
        values = rng.integers(0, limit, shape)
    return numpy.asarray(values).astype(dtypes.to_numpy(dtype))


def _arguments(values: CallValues, arrays: Arrays) -> tuple[Any, ...]:
    return values.plan.arguments(values.numbers(), arrays, NumpyArrays().empty)


def _launch_with(program: Program, values: CallValues, arrays: Arrays) -> None:
    checked = check_call(values.plan.launch, program.reader, _arguments(values, arrays), values.options())
    launch(program.device.backend, lambda: program.bind(checked)())


def _after_reference(reference: AuthorFunction, values: CallValues, start: Arrays) -> Arrays:
    """Return what the reference writes. As on the host, it gets contiguous arrays, and cannot write into an input."""
    arrays = {name: array.copy() for name, array in start.items()}
    for name, array in arrays.items():
        array.flags.writeable = values.op.specs[name].is_written
    layouts = {name: ArrayLayout(layout.dtype, layout.shape) for name, layout in values.layouts.items()}
    contiguous = values.with_layouts(layouts)
    args = list(map(for_a_reference, values.plan.launch.slots, _arguments(contiguous, arrays)))
    run_reference(reference, args, contiguous.options())
    return {name: array for name, array in arrays.items() if values.op.specs[name].is_written}


class _KernelRun:
    """A kernel that has run one call, on guarded copies of the arrays."""

    def __init__(self, program: Program, values: CallValues, start: Arrays) -> None:
        op, plan, band = values.op, values.plan, guard_elements(program)
        self._values = values
        self._start = start
        self._guarded = {name: _GuardedArray(values.layouts[name], content, band) for name, content in start.items()}
        arrays = {}
        for name, array in self._guarded.items():
            # A pointer gets the whole buffer, so that all of it comes back. An accessor has to be told the shape.
            has_an_accessor = any(isinstance(path.type, Strided) for path in plan.binding.paths_of(name))
            arrays[name] = array.elements if has_an_accessor else array.buffer
        _launch_with(program, values, arrays)
        self.written = {name: array.elements for name, array in self._guarded.items() if op.specs[name].is_written}

    def breaches(self) -> Iterator[Finding]:
        """Yield what it has written that the contract does not allow."""
        plan = self._values.plan
        for name, array in self._guarded.items():
            for path in plan.binding.paths_of(name):
                forgive_padding(plan.slots[path].parameter.type, array.buffer, array.extent)
            if strays := array.count_strays():
                yield 0.0, f"{strays} elements were written outside of {name}"
            if name not in self.written and not same_bits(array.elements, self._start[name]).all():
                yield 0.0, f"the kernel writes {name}, which is not in `mutates`"


class _GuardedArray:
    """An array with the strides of a layout, in a flat buffer of poison that has `band` more elements."""

    def __init__(self, layout: ArrayLayout, content: Any, band: int) -> None:
        self._shape = layout.shape
        self._strides = [stride * content.itemsize for stride in layout.strides or contiguous_strides(layout.shape)]
        self.extent = span(layout.shape, layout.strides)
        self.buffer = poison(content.dtype, self.extent + band)
        self.elements = self._within(self.buffer)
        self.elements[...] = content

    def _within(self, buffer: Any) -> Any:
        return numpy.ndarray(self._shape, buffer.dtype, buffer, 0, self._strides)

    def count_strays(self) -> int:
        """Count the elements of the buffer that were written, and are not the array's."""
        rest = self.buffer.copy()
        self._within(rest)[...] = poison(rest.dtype, self._shape)
        return count_unpoisoned(rest)
