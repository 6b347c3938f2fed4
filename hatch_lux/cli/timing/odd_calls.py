"""Calls of other shapes than those that are timed. Timed ones tend to be round, and so to suit any tile."""

from collections.abc import Callable, Iterator
from typing import Any

from lux_runtime.ops.tables.binding import is_floating

from .cases import Arguments, RandomArray, is_an_array

_STEPS = tuple(1 << bits for bits in range(13))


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


def beside(arguments: Arguments, is_taken: Callable[[Arguments], bool]) -> Iterator[Arguments]:
    """Yield a function's call once for each of its lengths, with that grown by the least step that it takes."""
    lengths = {length for value in arguments.values() if is_an_array(value) for length in value.shape}
    for length in sorted(lengths):
        for step in _STEPS:
            grown = {name: _with_length(value, length, length + step) for name, value in arguments.items()}
            if is_taken(grown):
                yield grown
                break


def _with_length(value: Any, old: int, new: int) -> Any:
    """Change a length wherever it occurs, since two that are equal may have to be."""
    if is_an_array(value):
        dtype = value.dtype if isinstance(value, RandomArray) else value.dtype.name
        return RandomArray(tuple(new if length == old else length for length in value.shape), dtype)
    return new if type(value) is int and value == old else value
