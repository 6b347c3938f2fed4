"""NumPy arrays. NumPy is never imported here: a program that passes one has imported it."""

from __future__ import annotations

import sys

from ..model import dtypes
from .view import ArrayView, Mismatch, fields_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def is_array(value: object) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and isinstance(value, numpy.ndarray)


def view_of(array: Any) -> ArrayView:
    if array.dtype.hasobject or not array.dtype.isnative:
        raise Mismatch("an array of plain numbers in this machine's byte order", f"dtype {array.dtype}")
    return ArrayView(
        address=None,
        device=None,
        dtype=dtypes.name_of(array.dtype),
        itemsize=array.itemsize,
        shape=array.shape,
        strides=array.strides,
        writable=array.flags.writeable,
        fields=fields_of(array.dtype),
        memory=array,
    )


def extent(array: Any) -> tuple[int, int]:
    """The address of an array's lowest byte, and the number of bytes from there to its highest."""
    if not array.size or array.flags.forc:
        return array.ctypes.data, array.nbytes
    reaches = [(length - 1) * stride for length, stride in zip(array.shape, array.strides, strict=True)]
    return array.ctypes.data + sum(min(reach, 0) for reach in reaches), sum(map(abs, reaches)) + array.itemsize


def overlap(first: Any, second: Any) -> bool:
    return bool(sys.modules["numpy"].shares_memory(first, second))


def overlap_in_part(first: Any, second: Any) -> bool:
    """Whether two arrays share some of their elements, and do not cover the same range of memory."""
    return extent(first) != extent(second) and overlap(first, second)


def fill_strided(array: Any, data: Any) -> None:
    """Copy its elements, and not what lies between them, from a buffer that is a copy of its extent."""
    offset = array.ctypes.data - extent(array)[0]
    array[...] = sys.modules["numpy"].ndarray(array.shape, array.dtype, data, offset, array.strides)


def as_bytes(array: Any) -> Any:
    """A contiguous array's memory, whatever its dtype."""
    numpy = sys.modules["numpy"]
    return numpy.asarray(array).reshape(-1).view(numpy.uint8)


def fill(array: Any, data: Any) -> None:
    """Copy the start of a buffer into a contiguous array."""
    as_bytes(array)[:] = sys.modules["numpy"].frombuffer(data, "uint8", array.nbytes)
