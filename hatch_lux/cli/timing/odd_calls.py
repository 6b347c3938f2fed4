"""Calls of other shapes than those that are timed. Timed ones tend to be round, and so to suit any tile."""

from collections.abc import Callable, Iterator
from itertools import islice
from math import prod
from typing import Any

from lux_runtime.ops.tables.binding import is_floating

from .cases import Arguments, RandomArray, is_an_array

_STEPS = tuple(1 << bits for bits in range(13))
_MAX_ELEMENTS = 1 << 18  # Of an array that has grown far.
_MAX_ELEMENTS_ON_A_GPU = 1 << 24


def has_values_that_matter(arguments: Arguments) -> bool:
    """Tell whether an author has made integers for a call, such as offsets. Random ones would not do."""
    made = [value for value in arguments.values() if is_an_array(value) and not isinstance(value, RandomArray)]
    return not all(is_floating(value.dtype.name) for value in made)


def from_the_contract(trial: Any) -> Iterator[Arguments]:
    """Yield the calls that `lux verify` would draw for a table's op."""
    for values in trial.drawn_calls():
        arguments = dict(values.scalars)
        for spec in values.op.contract.inputs:
            if layout := values.layouts.get(spec.name):
                arguments[spec.name] = RandomArray(layout.shape, layout.dtype)
        yield arguments


def beside(arguments: Arguments, is_taken: Callable[[Arguments], bool], is_on_a_gpu: bool) -> Iterator[Arguments]:
    """Yield a function's call with one length grown: by the least step that it takes, and by the greatest."""
    max_elements = _MAX_ELEMENTS_ON_A_GPU if is_on_a_gpu else _MAX_ELEMENTS
    lengths = {length for shape in _shapes(arguments) for length in shape}
    for length in sorted(lengths):
        grown = [_with_length(arguments, length, length + step) for step in _STEPS]
        for position, call in enumerate(grown):
            if is_taken(call):
                yield call
                longer = [other for other in grown[position + 1 :] if max(map(prod, _shapes(other))) <= max_elements]
                yield from islice(filter(is_taken, reversed(longer)), 1)
                break


def _shapes(arguments: Arguments) -> list[tuple[int, ...]]:
    return [value.shape for value in arguments.values() if is_an_array(value)]


def _with_length(arguments: Arguments, old: int, new: int) -> Arguments:
    """Change a length wherever it occurs, since two that are equal may have to be."""
    changed = dict(arguments)
    for name, value in arguments.items():
        if is_an_array(value):
            shape = tuple(new if length == old else length for length in value.shape)
            changed[name] = RandomArray(shape, str(value.dtype))
        elif type(value) is int and value == old:
            changed[name] = new
    return changed
