"""NumPy arrays. Telling one imports nothing: a program that passes one has imported NumPy."""

import ctypes
import sys
from types import SimpleNamespace
from typing import Any

from ..model import dtypes
from .view import ArrayView, FastReader, Mismatch, address_bytes, describe, fields_of

ALL_OF_MEMORY = ctypes.c_ubyte * (sys.maxsize // 2)  # A type for each size would be slow to make.


def is_array(value: object) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and isinstance(value, numpy.ndarray)


def check_is_plain(value: object) -> None:
    """Raise Mismatch for a subclass of NumPy's array that means more than its memory holds."""
    if not is_array(value):
        return
    cls, ndarray = type(value), sys.modules["numpy"].ndarray
    if cls is ndarray:
        return
    if hasattr(cls, "mask"):
        remedy = "Pass its `.filled(value)`, or its `.data` to ignore the mask"
        raise Mismatch("an array with no mask", f"{describe(value)}, whose mask would be lost. {remedy}")
    own_attributes = getattr(value, "__dict__", ())
    has_a_unit = any(hasattr(cls, name) or name in own_attributes for name in ("unit", "units"))
    if has_a_unit or cls.__array_ufunc__ is not ndarray.__array_ufunc__:  # type: ignore[attr-defined]
        remedy = "Pass `numpy.asarray(array)`, which makes no copy"
        raise Mismatch("plain numbers", f"{describe(value)}, whose unit or arithmetic would be lost. {remedy}")


def plain_array(values: Any) -> Any:
    """Return a contiguous NumPy array of an array, or of nested lists. Raises Mismatch."""
    import numpy

    array = numpy.asanyarray(values, order="C")
    check_is_plain(array)
    _check_items(values)
    return numpy.asarray(array)


def _check_items(values: Any) -> None:
    if isinstance(values, (list, tuple)) and not set(map(type, values)) <= {int, float}:
        for item in values:
            check_is_plain(item)
            _check_items(item)


def view_of(array: Any) -> ArrayView:
    check_is_plain(array)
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


class CheckedView(ArrayView):
    """The view of an array whose layout has passed its checks before. It has only what a backend needs to launch."""

    __slots__ = ()
    address = device = stream = None
    is_numpy = True
    encode = staticmethod(address_bytes)

    def __init__(self, array: Any) -> None:
        self.memory = array

    @property
    def nbytes(self) -> int:
        return self.memory.nbytes  # type: ignore[no-any-return]

    @property
    def writable(self) -> bool:  # type: ignore[override]
        return self.memory.flags.writeable  # type: ignore[no-any-return]


def fast_reader(sample: Any) -> FastReader:
    return FastReader(
        guard="type({array}) is {cls} and {array}.dtype == {dtype}",
        attributes={
            "address": "{address_of}({array})",
            "device": "None",
            "is_contiguous": "{array}.flags.c_contiguous",
            "shape": "{array}.shape",
            "element_strides": "{whole_strides}({array})",
        },
        values={
            "cls": sys.modules["numpy"].ndarray,
            "dtype": sample.dtype,
            "address_of": address_of,
            "whole_strides": _whole_strides,
        },
    )


def _whole_strides(array: Any) -> tuple[int, ...] | None:
    view = view_of(array)
    return view.element_strides if view.has_whole_strides else None


def address_of(array: Any) -> int:
    try:  # This takes a third of the time, for an array that is contiguous and writable.
        return ctypes.addressof(ctypes.c_char.from_buffer(array)) if array.flags.carray else array.ctypes.data
    except (TypeError, ValueError):  # It is empty, or the buffer protocol lacks its dtype.
        return array.ctypes.data  # type: ignore[no-any-return]


def read_only(array: Any) -> Any:
    view = array.view()
    view.setflags(False)
    return view


def array_at(
    address: int, dtype: Any, shape: tuple[int, ...], strides: tuple[int, ...], owner: Any, is_read_only: bool = False
) -> Any:
    """Return an array over the memory of an owner, which it keeps alive. Strides are in bytes."""
    import numpy

    layout = {"shape": shape, "strides": strides, "typestr": f"|V{dtype.itemsize}"}
    interface = {"version": 3, "data": (address, is_read_only), **layout}
    return numpy.asarray(SimpleNamespace(__array_interface__=interface, owner=owner)).view(dtype)


def extent(array: Any) -> tuple[int, int]:
    """Return the address of an array's lowest byte, and the number of bytes from there to its highest."""
    if not array.size or array.flags.forc:
        return address_of(array), array.nbytes
    reaches = [(length - 1) * stride for length, stride in zip(array.shape, array.strides, strict=True)]
    return array.ctypes.data + sum(min(reach, 0) for reach in reaches), sum(map(abs, reaches)) + array.itemsize


def overlap(first: Any, second: Any) -> bool:
    return bool(sys.modules["numpy"].shares_memory(first, second))


def may_overlap(first: Any, second: Any) -> bool:
    """Tell whether the extents of two arrays overlap, though their elements may not."""
    return bool(sys.modules["numpy"].may_share_memory(first, second))


def overlap_in_part(first: Any, second: Any) -> bool:
    """Tell whether two arrays share some of their elements, and do not cover the same range of memory."""
    return extent(first) != extent(second) and overlap(first, second)


def fill_strided(array: Any, data: Any) -> None:
    """Copy its elements, and not what lies between them, from a buffer that is a copy of its extent."""
    offset = array.ctypes.data - extent(array)[0]
    array[...] = sys.modules["numpy"].ndarray(array.shape, array.dtype, data, offset, array.strides)


def as_bytes(array: Any) -> Any:
    """View a contiguous array's memory, whatever its dtype."""
    numpy = sys.modules["numpy"]
    return numpy.asarray(array).reshape(-1).view(numpy.uint8)


def bytes_in(array: Any) -> Any:
    """View an array's memory from its lowest byte to its highest."""
    if array.flags.c_contiguous:
        return as_bytes(array)
    start, nbytes = extent(array)
    return array_at(start, sys.modules["numpy"].dtype("uint8"), (nbytes,), (1,), array, not array.flags.writeable)


def fill(array: Any, data: Any) -> None:
    """Copy the start of a buffer into a contiguous array."""
    as_bytes(array)[:] = sys.modules["numpy"].frombuffer(data, "uint8", array.nbytes)
