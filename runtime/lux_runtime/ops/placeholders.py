"""What the body of an op sees in place of an array: its layout, in symbols, and none of its values."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from math import prod
from typing import Any, NoReturn

from ..launch import scope
from ..model import dtypes
from ..model.errors import ArgumentError
from . import layouts
from .arithmetic import are_apart, ceil_div, is_none, maximum, minimum
from .symbols import Symbols, apply, check_is_open, constant_if_fixed, holds, sample_of

Numbers = tuple[Any, ...]  # Integers, or symbols of them.


class DtypeName(str):
    """The name of a dtype. It equals that dtype of any library too, or a comparison with one would just be false."""

    def __eq__(self, other: object) -> bool:
        return str(self) == dtypes.name_of(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


class Buffer:
    """The memory of an array that a call gives, which has a name, or of one that it makes."""

    def __init__(self, shape: Numbers, dtype: str, name: str | None = None, address: Any = 0) -> None:
        self.shape = shape
        self.dtype = dtype
        self.name = name
        self.address = address  # New memory is as well aligned as zero is.
        self.is_on_host = False  # Then a kernel gets an aligned copy.
        self.may_move = False  # Then the plan may run on any other address that is aligned as well as this one.


class Placeholder:
    """An array in the body of a function. docs/reference/functions.md lists what a body may ask of it."""

    def __init__(self, symbols: Symbols, buffer: Buffer, strides: Numbers | None = None) -> None:
        self.symbols = symbols
        self.buffer = buffer
        self.dtype = DtypeName(buffer.dtype)
        self.shape = buffer.shape
        self.own_strides = strides  # In elements. None stands for those of a contiguous array.
        self.byte_offset: Any = 0
        self.is_writable = True
        self.is_whole = True  # Whether it has each byte of its buffer.
        self.is_a_view = False
        self.may_be_a_copy = False  # Whether it is from `lux.contiguous`.

    def changed(self, **changes: Any) -> Placeholder:
        check_is_open(self.symbols)
        other = object.__new__(Placeholder)
        vars(other).update(vars(self), **changes)
        return other

    def _view(self, shape: Sequence[Any], strides: Sequence[Any] | None, **changes: Any) -> Placeholder:
        own_strides = None if strides is None else tuple(strides)
        return self.changed(shape=tuple(shape), own_strides=own_strides, is_a_view=True, **changes)

    # Its layout

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Any:
        return prod(self.shape)

    @property
    def itemsize(self) -> int:
        return dtypes.SIZES[self.dtype]

    @property
    def nbytes(self) -> Any:
        return self.size * self.itemsize

    def stride(self, axis: Any = None) -> Any:
        """Return the stride of an axis, in elements, or else a tuple of them all."""
        strides = self.own_strides or layouts.contiguous_strides(self.shape)
        return strides if axis is None else strides[axis]

    @property
    def is_contiguous(self) -> bool:
        if self.own_strides is None:
            return True
        return self.is_a_view and holds(layouts.is_contiguous, self.shape, self.own_strides)

    @property
    def start(self) -> Any:
        """A number that is aligned as the address is that a kernel gets."""
        if self.buffer.is_on_host:
            return self.byte_offset
        if self.buffer.may_move:
            return self.buffer.address | self.byte_offset
        return self.buffer.address + self.byte_offset

    @property
    def alignment(self) -> Any:
        return apply(layouts.alignment_of, self.start)

    def is_aligned_to(self, nbytes: int) -> bool:
        return not self.start & (nbytes - 1)

    def span(self) -> Any:
        return self.size if self.is_contiguous else apply(layouts.span, self.shape, self.own_strides)

    def overlaps(self, other: Placeholder) -> bool:
        if self.buffer is not other.buffer and not (self.buffer.name and other.buffer.name):
            return False
        start, other_start = (array.buffer.address + array.byte_offset for array in (self, other))
        if (
            self.is_contiguous
            and other.is_contiguous
            and holds(are_apart, start, self.nbytes, other_start, other.nbytes)
        ):
            return False
        both = [(array.shape, array.stride(), array.itemsize) for array in (self, other)]
        return holds(layouts.may_overlap, other_start - start, *both)

    def coincides_with(self, other: Placeholder) -> bool:
        """Tell whether two arrays that overlap have the very same elements, in the same order."""
        start, other_start = (array.buffer.address + array.byte_offset for array in (self, other))
        if self.dtype != other.dtype or self.shape != other.shape or start != other_start:
            return False
        return (self.is_contiguous and other.is_contiguous) or self.stride() == other.stride()

    # Views

    def reshape(self, *shape: Any) -> Placeholder:
        """Return a view in another shape, or else a copy, as NumPy and PyTorch do."""
        lengths = list(lengths_of(shape[0] if len(shape) == 1 else shape))
        unknown = [axis for axis, length in enumerate(lengths) if not length >= 0]
        if len(unknown) == 1 and lengths[unknown[0]] == -1:
            known = prod(lengths[: unknown[0]] + lengths[unknown[0] + 1 :])
            if known and not self.size % known:
                lengths[unknown.pop()] = self.size // known
        if unknown or prod(lengths) != self.size:
            old, new = sample_of((self.shape, tuple(lengths)))
            raise ArgumentError(f"an array of shape {old} cannot be reshaped to {new}")
        if self.is_contiguous:
            return self.reshaped(lengths)
        strides = apply(layouts.reshaped_strides, self.shape, self.own_strides, tuple(lengths))
        if not holds(is_none, strides):
            return self._view(lengths, [apply(operator.getitem, strides, axis) for axis in range(len(lengths))])
        if self.is_writable:  # A write into a copy would be lost.
            raise ArgumentError("an array that may be written can be reshaped only where its strides need no copy")
        return scope.current_trace().contiguous(self).reshaped(lengths)  # type: ignore[no-any-return]

    def reshaped(self, lengths: Sequence[Any]) -> Placeholder:
        """Return a contiguous array in another shape, which is known to have as many elements."""
        return self._view(lengths, None)

    def view(self, dtype: Any, *more: Any) -> Placeholder:
        if more or isinstance(dtype, (int, tuple, list)):
            raise ArgumentError("in the body of a lux.function, view takes a dtype. For another shape, use reshape")
        name = DtypeName(dtypes.parse(dtype))
        itemsize = dtypes.SIZES[name]
        if itemsize == self.itemsize:
            return self._view(self.shape, self.own_strides, dtype=name)
        subject = f"a view of {self.dtype} as {name}"
        if not self.shape or (self.stride(-1) != 1 and self.shape[-1] > 1):
            raise ArgumentError(f"{subject} needs a contiguous last axis")
        outer_strides = self.own_strides[:-1] if self.own_strides else ()
        in_bytes = [number * self.itemsize for number in (self.shape[-1], *outer_strides)]
        if any(number % itemsize for number in (*in_bytes, self.buffer.address + self.byte_offset)):
            raise ArgumentError(f"{subject} needs each row to begin and end at a multiple of {itemsize} bytes")
        length, *strides = (number // itemsize for number in in_bytes)
        return self._view((*self.shape[:-1], length), self.own_strides and (*strides, 1), dtype=name)

    def transpose(self, *axes: Any) -> Placeholder:
        """Swap two axes. Or put them all in the order of a tuple, or by default in reverse."""
        order = list(range(self.ndim))
        if len(axes) == 2:
            first, second = axes
            order[first], order[second] = order[second], order[first]
        elif axes:
            order = [order[axis] for axis in lengths_of(axes[0] if len(axes) == 1 else axes)]
        else:
            order.reverse()
        if sorted(order) != list(range(self.ndim)):
            raise ArgumentError(f"transpose needs two axes, or each of the {self.ndim} once; got {axes}")
        if order == sorted(order):
            return self
        return self._view([self.shape[axis] for axis in order], [self.stride(axis) for axis in order])

    T = property(transpose)

    def __getitem__(self, index: Any) -> Placeholder:
        axes = iter(zip(self.shape, self.stride(), strict=True))
        shape: list[Any] = []
        strides, offset, stays_contiguous = [], 0, self.own_strides is None
        for item in _one_for_each_axis(index, self.ndim):
            if item is None:
                shape.append(1)
                strides.append(1)
                continue
            length, stride = next(axes)
            stays_contiguous &= not shape or _is_all(item)
            if not isinstance(item, slice):
                offset += _position(item, length) * stride
                continue
            first, count, step = _sliced(item, length)
            stays_contiguous &= item.step is None
            offset += first * stride
            shape.append(count)
            strides.append(stride * step)
        byte_offset = self.byte_offset + offset * self.itemsize
        return self._view(shape, None if stays_contiguous else strides, byte_offset=byte_offset, is_whole=False)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array with no axes has no length")
        return operator.index(self.shape[0])

    def __iter__(self) -> Iterator[Placeholder]:
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        return f"<placeholder of {self.dtype}, with {self.ndim} axes>"

    # It has no values

    def _refuse(self, *args: Any, **keywords: Any) -> NoReturn:
        check_is_open(self.symbols)
        subject = f"the array {self.buffer.name}" if self.buffer.name else "an array"
        raise ArgumentError(
            f"in the body of a lux.function {subject} has no values, so only its package's kernels and ops can take "
            "it. Use NumPy, PyTorch or JAX before or after the function, and test for None with `is`"
        )

    __array__ = __array_function__ = __array_ufunc__ = __dlpack__ = __jax_array__ = __reduce_ex__ = _refuse
    __bool__ = __int__ = __float__ = __index__ = __setitem__ = __neg__ = __matmul__ = _refuse
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _refuse
    __hash__ = object.__hash__

    @classmethod
    def __torch_function__(cls, *args: Any, **keywords: Any) -> NoReturn:
        raise ArgumentError("in the body of a lux.function an array has no values, so PyTorch cannot take it")

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"in the body of a lux.function an array has no {name}. It has shape, ndim, size, dtype, itemsize, "
            "stride(i), alignment, is_contiguous, reshape, view, transpose and slices"
        )


def lengths_of(shape: Any) -> Numbers:
    """Return a shape as a tuple of integers and their symbols."""
    lengths = shape if isinstance(shape, (tuple, list)) else (shape,)
    return tuple([_integer(length, "a shape needs integers") for length in lengths])


def _integer(value: Any, need: str) -> Any:
    if value.__class__ is int:
        return constant_if_fixed(value)
    if isinstance(value, (bool, float, Placeholder)) or not hasattr(value, "__index__"):
        raise ArgumentError(f"{need}; got {value!r}")
    return operator.index(value)


def _one_for_each_axis(index: Any, rank: int) -> list[Any]:
    items = list(index) if isinstance(index, tuple) else [index]
    dots = [position for position, item in enumerate(items) if item is ...]
    count = sum(item is not None for item in items) - len(dots)
    if count > rank or len(dots) > 1:
        raise IndexError(f"too many indices for an array with {rank} axes")
    position = dots[0] if dots else len(items)
    return items[:position] + [slice(None)] * (rank - count) + items[position + 1 :]


def _is_all(item: Any) -> bool:
    return isinstance(item, slice) and item.start is None and item.stop is None and item.step is None


def _position(item: Any, length: Any) -> Any:
    index = _integer(item, "an index needs integers and slices")
    position = index if index >= 0 else index + length
    if not (position >= 0 and position < length):
        raise IndexError(f"index {sample_of(index)} is out of range for an axis of {sample_of(length)}")
    return position


def _sliced(item: slice, length: Any) -> tuple[Any, Any, Any]:
    """Return the first index of a slice, how many it has, and its step."""
    step = 1 if item.step is None else _integer(item.step, "a slice needs integers")
    if not step > 0:
        raise ArgumentError(f"a slice needs a step above 0; got {sample_of(step)}")
    first = 0 if item.start is None else _bound(item.start, length)
    end = length if item.stop is None else _bound(item.stop, length)
    extent = end if item.start is None else apply(maximum, end - first, 0)
    return first, apply(ceil_div, extent, step), step


def _bound(value: Any, length: Any) -> Any:
    bound = _integer(value, "a slice needs integers")
    return apply(minimum, bound, length) if bound >= 0 else apply(maximum, bound + length, 0)
