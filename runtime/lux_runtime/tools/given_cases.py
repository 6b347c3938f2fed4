"""Compares the launches that an author's `cases` gives, with the outputs poisoned and a guard band behind each."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy

from ..backends.host import for_a_reference
from ..backends.reference import AuthorFunction, run_reference
from ..interop import host
from ..interop.view import unwrapped, with_replaced
from ..launch.checked import arranged
from ..launch.kernel import Kernel, program_of
from ..launch.plan import LaunchPlan
from ..launch.structs import leaves
from ..model.signature import Pointer, Strided, Type, is_writable
from .comparison import (
    POISON,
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
from .launches import as_the_twin, launch


class _CaseArrays:
    """The arrays of a case, wherever they lie in its arguments. The case must have passed the checks of a launch."""

    def __init__(self, plan: LaunchPlan, args: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        self._args, self.options, _ = arranged(plan, args, keywords)
        self.paths: list[str] = []
        self.types: list[Type] = []
        self.arrays: list[Any] = []
        for slot, argument in zip(plan.slots, self._args, strict=True):
            for path, leaf, value in leaves(slot, argument, slot.parameter.name):
                if host.is_array(unwrapped(value)):
                    self.paths.append(path)
                    self.types.append(leaf.parameter.type)
                    self.arrays.append(unwrapped(value))
        self.outputs = [index for index, type_ in enumerate(self.types) if is_writable(type_)]

    def arguments(self, arrays: Sequence[Any]) -> list[Any]:
        """Return the case's arguments, with these arrays in place of its own."""
        by_id = dict(zip(map(id, self.arrays), arrays, strict=True))
        return [with_replaced(argument, lambda value: by_id.get(id(value), value)) for argument in self._args]

    def run(self, kernel: Kernel, arrays: Sequence[Any]) -> None:
        launch(kernel.backend, partial(kernel, *self.arguments(arrays), **self.options))


def compare_cases(kernel: Kernel, oracle: Oracle, cases: Iterable[Any], tolerances: Tolerances) -> Comparisons:
    for number, case in enumerate(cases, 1):
        args, keywords = case if isinstance(case, tuple) else (case.args, case.options)
        yield from of_case(f"case {number}", _compare_case(kernel, oracle, tuple(args), keywords, tolerances))


def _compare_case(
    kernel: Kernel, oracle: Oracle, args: tuple[Any, ...], keywords: Any, tolerances: Tolerances
) -> Iterator[Finding]:
    kernel.bind(*args, **keywords)  # A case that does not fit the kernel should say so, before anything else fails.
    case = _CaseArrays(program_of(kernel).plan, args, keywords)
    if isinstance(oracle, AuthorFunction):
        yield from _compare_with_reference(kernel, oracle, case, tolerances)
        return
    actual = _copies(case.arrays)
    yield from _run_guarded(kernel, case, actual)
    if oracle is not None:
        expected = _copies(case.arrays)
        with as_the_twin():
            case.run(oracle, expected)
        for index in case.outputs:
            widened = between_twins(tolerances, expected[index])
            yield from compare_output(case.paths[index], actual[index], expected[index], widened)


def _compare_with_reference(
    kernel: Kernel, reference: AuthorFunction, case: _CaseArrays, tolerances: Tolerances
) -> Iterator[Finding]:
    slots = program_of(kernel).plan.slots

    def after_reference(inputs: Sequence[Any]) -> list[Any]:
        copies = _copies(inputs)
        run_reference(reference, list(map(for_a_reference, slots, case.arguments(copies))), case.options)
        return copies

    expected = after_reference(case.arrays)
    for path, before, after in zip(case.paths, case.arrays, expected, strict=True):
        is_output = any(before is case.arrays[index] for index in case.outputs)
        if not is_output and not same_bits(before, after).all():
            yield 0.0, f"the reference writes {path}, which the kernel declares read-only"
    actual = _poisoned(after_reference, case.arrays, case.outputs, expected)
    yield from _run_guarded(kernel, case, actual)
    for index in case.outputs:
        yield from compare_output(case.paths[index], actual[index], expected[index], tolerances)


def _run_guarded(kernel: Kernel, case: _CaseArrays, arrays: list[Any]) -> Iterator[Finding]:
    """Run the kernel, and leave its results in `arrays`."""
    banded = _with_guard_bands(case.types, arrays, guard_elements(program_of(kernel)))
    case.run(kernel, banded)
    yield 0.0, ""  # The case counts, even if it has no output.
    for index in case.outputs:
        array = arrays[index]
        forgive_padding(case.types[index], banded[index], array.size)
        output, band = numpy.split(banded[index].reshape(-1), [array.size])
        array[...] = output.reshape(array.shape)
        if overwritten := count_unpoisoned(band):
            yield 0.0, f"{overwritten} elements were written past the end of {case.paths[index]}"


def _copies(arrays: Sequence[Any]) -> list[Any]:
    """Copy each array. One that is given twice stays one array."""
    copies = {id(array): _copy(array) for array in arrays}
    return [copies[id(array)] for array in arrays]


def _copy(array: Any) -> Any:
    """Copy an array with its strides, since the kernel may be told them."""
    if array.flags.c_contiguous:
        return array.copy()
    start, nbytes = host.extent(array)
    memory = numpy.full(nbytes, POISON, numpy.uint8)
    copy = numpy.ndarray(array.shape, array.dtype, memory, array.ctypes.data - start, array.strides)
    copy[...] = array
    return copy


def _poisoned(
    after_reference: Callable[[Sequence[Any]], list[Any]], args: Sequence[Any], outputs: list[int], expected: list[Any]
) -> list[Any]:
    """Copy the arrays, with poison wherever the reference writes without reading. An accumulator keeps its start."""
    inputs = _copies(args)
    for index in outputs:
        candidate = _copies(inputs)
        output = candidate[index]
        output[...] = poison(output.dtype, output.shape)
        try:
            with numpy.errstate(all="ignore"):
                was_read = ~same_bits(after_reference(candidate)[index], expected[index]).reshape(output.shape)
                output[was_read] = inputs[index][was_read]
                result = after_reference(candidate)
        except (LookupError, ValueError, OverflowError):
            continue  # The reference reads this array, and poison is no valid input.
        if all(same_bits(result[other], expected[other]).all() for other in outputs):
            inputs = candidate
    return inputs


def _with_guard_bands(types: list[Type], arrays: list[Any], elements: int) -> list[Any]:
    """Add a band behind each contiguous output. That makes it flat, so one whose shape the kernel is told gets none."""
    with_shapes = {id(array) for type_, array in zip(types, arrays, strict=True) if isinstance(type_, Strided)}
    banded = {}
    for type_, array in zip(types, arrays, strict=True):
        if isinstance(type_, Pointer) and type_.writable and array.flags.c_contiguous and id(array) not in with_shapes:
            items_per_element = max(1, type_.stride // array.itemsize)
            band = poison(array.dtype, elements * items_per_element)
            banded[id(array)] = numpy.concatenate([array.reshape(-1), band])
    return [banded.get(id(array), array) for array in arrays]
