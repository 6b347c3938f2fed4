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
    """A contiguous array's address and size."""
    return array.ctypes.data, array.nbytes


def overlap_in_part(first: Any, second: Any) -> bool:
    """Whether two contiguous arrays share some of their memory, and not all."""
    return bool(sys.modules["numpy"].may_share_memory(first, second)) and extent(first) != extent(second)


def as_bytes(array: Any) -> Any:
    """A contiguous array's memory, whatever its dtype."""
    numpy = sys.modules["numpy"]
    return numpy.asarray(array).reshape(-1).view(numpy.uint8)


def fill(array: Any, data: Any) -> None:
    """Copy the start of a buffer into a contiguous array."""
    as_bytes(array)[:] = sys.modules["numpy"].frombuffer(data, "uint8", array.nbytes)
