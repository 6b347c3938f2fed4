"""How an array lies in memory: whether that fits a contract, and whether two arrays share an element."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from math import prod
from typing import Any, TypeVar

from .arithmetic import is_concrete

T = TypeVar("T")
Ints = tuple[int, ...]
Steps = list[tuple[int, int]]  # The length and the stride of each axis along which an index can move.
# Of a contract's shape: the index of its `*name`, the number of its axes, and those that may have any stride.
StrideRule = tuple[int | None, int, frozenset[int]]

LARGE = 2**31  # An array of this many elements cannot be indexed with an `int`.
MAX_ELEMENTS = 2**58  # No memory could hold more.
MAX_ALIGNMENT = 256  # That of newly allocated memory on a GPU.
_MAX_REMEMBERED = 1024  # A fast path calls the cached functions here.


class ArrayLayout:
    """What a contract can read of an array, or a tracer must know of an output."""

    def __init__(self, dtype: str, shape: Ints, strides: Ints | None = None, alignment: int = MAX_ALIGNMENT) -> None:
        self.dtype = dtype
        self.shape = shape
        self.strides = strides  # In elements. A contract has one for a `*name`. None stands for a contiguous array's.
        self.alignment = alignment


def differ(first: Sequence[Any], second: Sequence[Any]) -> bool:
    """Tell whether two shapes are known to differ. Symbols are compared when the op really runs."""
    if len(first) != len(second):
        return True
    return any(is_concrete(one, other) and one != other for one, other in zip(first, second, strict=True))


def alignment_of(address: int) -> int:
    address |= MAX_ALIGNMENT
    return address & -address


def grouped(numbers: Sequence[T], star: int | None, count: int) -> list[tuple[T, ...]]:
    """Return an array's lengths or strides in one group for each of the `count` axes of its contract."""
    groups: list[tuple[T, ...]] = [(number,) for number in numbers]
    if star is not None:
        end = len(numbers) - (count - star - 1)
        groups[star:end] = [tuple(numbers[star:end])]
    return groups


def contiguous_strides(lengths: Sequence[int]) -> Ints:
    return tuple([prod(lengths[axis + 1 :]) for axis in range(len(lengths))])


@lru_cache(_MAX_REMEMBERED)
def is_contiguous(shape: Ints, strides: Ints) -> bool:
    pairs = zip(shape, strides, contiguous_strides(shape), strict=True)
    return 0 in shape or all(length == 1 or stride == expected for length, stride, expected in pairs)


@lru_cache(_MAX_REMEMBERED)
def axis_order(shape: Ints, strides: Ints) -> Ints:
    """Return the axes from the one with the largest stride. An array that repeats elements keeps its own order."""
    order = list(range(len(shape)))
    moving = [axis for axis in order if shape[axis] > 1]
    if all(strides[axis] for axis in moving):
        for place, axis in zip(moving, sorted(moving, key=lambda axis: -abs(strides[axis])), strict=True):
            order[place] = axis
    return tuple(order)


@lru_cache(_MAX_REMEMBERED)
def reshaped_strides(shape: Ints, strides: Ints, lengths: Ints) -> Ints | None:
    """Return the strides that give an array, which is not empty, another shape. None stands for the need of a copy."""
    runs: Steps = []  # Axes that follow each other in memory count as one.
    for length, stride in _steps(shape, strides):
        if runs and runs[-1][1] == length * stride:
            length *= runs.pop()[0]
        runs.append((length, stride))
    reshaped, remaining, stride = [], 1, 1
    for length in reversed(lengths):
        if remaining == 1 and runs:
            remaining, stride = runs.pop()
        if remaining % length:
            return None
        reshaped.append(stride)
        remaining //= length
        stride *= length
    return tuple(reversed(reshaped))


@lru_cache(_MAX_REMEMBERED)
def span(lengths: Ints, strides: Ints | None) -> int:
    """Return how many elements an array has, or how many lie between its first and its last, if those are more."""
    if strides is None or 0 in lengths:
        return prod(lengths)
    return max(prod(lengths), 1 + _reach(_steps(lengths, strides)))


def _steps(shape: Sequence[int], strides: Sequence[int], itemsize: int = 1) -> Steps:
    return [(length, stride * itemsize) for length, stride in zip(shape, strides, strict=True) if length > 1]


def _reach(steps: Steps, row: int | None = None) -> int:
    """Return the distance from an array's lowest element to its highest. With `row`, that within one such row."""
    return sum((length - 1) * abs(stride) for length, stride in steps if row is None or stride % row)


@lru_cache(_MAX_REMEMBERED)
def fitted_strides(rule: StrideRule, shape: Ints, strides: Ints) -> Ints | None:
    """Return the stride of each axis of the contract, or None if the array does not fit. All are in elements.

    A kernel that is not told a stride works it out: from the lengths of the later axes, or from the next stride.
    We cannot know which, so the array fits only where the two agree.
    """
    star, count, free_axes = rule
    lengths = grouped(shape, star, count)
    if 0 in shape:
        return contiguous_strides(list(map(prod, lengths)))
    fitted, from_lengths, from_next_stride = [], 1, 1
    for axis, group_strides in reversed(list(enumerate(grouped(strides, star, count)))):
        steps = _steps(lengths[axis], group_strides)
        stride = steps[-1][1] if steps else from_next_stride
        is_one_axis = all(outer == length * inner for (_, outer), (length, inner) in pairwise(steps))
        is_as_expected = not steps or axis in free_axes or stride == from_lengths == from_next_stride
        if not (is_one_axis and is_as_expected):
            return None
        fitted.append(stride)
        from_lengths *= prod(lengths[axis])
        from_next_stride = stride * prod(lengths[axis])
    return tuple(reversed(fitted))


@lru_cache(_MAX_REMEMBERED)
def has_a_negative_stride(shape: Ints, strides: Ints) -> bool:
    return any(stride < 0 for _, stride in _steps(shape, strides))


@lru_cache(_MAX_REMEMBERED)
def overlaps_itself(shape: Ints, strides: Ints) -> bool:
    reach = 1
    for length, stride in sorted(_steps(shape, strides), key=lambda step: abs(step[1])):
        if abs(stride) < reach:
            return True
        reach += (length - 1) * abs(stride)
    return False


@lru_cache(_MAX_REMEMBERED)
def may_overlap(distance: int, first: tuple[Ints, Ints, int], second: tuple[Ints, Ints, int]) -> bool:
    """Tell whether two arrays may share a byte. The second begins `distance` bytes after the first.

    Each is its shape, its strides and its item size.
    """
    if 0 in first[0] or 0 in second[0]:
        return False
    first_steps, second_steps = _steps(*first), _steps(*second)
    gap = distance + _lowest(second_steps) - _lowest(first_steps)
    if gap >= _reach(first_steps) + first[2] or -gap >= _reach(second_steps) + second[2]:
        return False
    # Slices of one array may lie between each other's rows. They are apart if they are apart within every row.
    for row in {abs(stride) for _, stride in first_steps + second_steps if stride}:
        if _reach(first_steps, row) + first[2] <= gap % row <= row - _reach(second_steps, row) - second[2]:
            return False
    return True


def _lowest(steps: Steps) -> int:
    """Return the offset of an array's lowest element from its first."""
    return sum((length - 1) * min(stride, 0) for length, stride in steps)
