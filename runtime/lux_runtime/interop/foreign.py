"""The arrays of libraries that an op has no code for: what their numbers are, and when those are not all they mean."""

from collections.abc import Iterator
from itertools import product
from typing import Any

from . import host, protocols
from .view import ArrayView, Mismatch, describe

_NUMPY_PROTOCOLS = ("__array__", "__array_interface__", "__array_struct__")
_ARROW_PROTOCOLS = ("__arrow_c_array__", "__arrow_c_stream__")
# What a library raises if it will not hand its values over.
_REFUSALS = (BufferError, RuntimeError, TypeError, ValueError)
# By the attribute that shows it, why an array's numbers are not taken.
_REASONS = {
    "mask": "whose mask would be lost. Pass a NumPy array with the masked values filled in",
    "unit": "whose unit would be lost. Pass its bare numbers",
    "units": "whose unit would be lost. Pass its bare numbers",
    "nnz": "which is sparse. Pass a dense copy",
    "dask": "which is lazy, and may not fit in memory. Pass its `.compute()`, or give the op to `map_blocks`",
}


def _attribute(value: Any, name: str) -> Any:
    """Return an attribute, or None. `__getattr__` is not asked, since xarray and pandas answer it with their labels."""
    is_declared = hasattr(type(value), name) or name in getattr(value, "__dict__", ())
    return getattr(value, name, None) if is_declared else None


def _dimension_names(value: Any) -> tuple[Any, ...] | None:
    names = _attribute(value, "dims")
    return names if isinstance(names, tuple) and hasattr(type(value), "data") else None


def bare(value: Any) -> Any:
    """Return the array within an xarray, and any other as it is. Raises Mismatch if it means more than its numbers."""
    holders = value, _attribute(value, "dtype")  # A column of pandas has its unit in its dtype.
    for holder, (name, reason) in product(holders, _REASONS.items()):
        found = _attribute(holder, name)
        if found is not None and not callable(found):
            raise Mismatch("plain numbers", f"{describe(value)}, {reason}")
    return value if _dimension_names(value) is None else bare(value.data)


def cuda_view(array: Any, is_written: bool) -> ArrayView | None:
    """Return the view of an array on CUDA, and None for any other. Raises Mismatch."""
    try:
        view = protocols.view_of(array)
    except _REFUSALS as error:
        raise _refusal(array, error) from error
    if view is not None and is_written and (view.is_copy or not view.writable):
        raise Mismatch("a writable array", f"{describe(array)}, which is read-only or hands over only a copy")
    return view


def numpy_array(value: Any, is_written: bool) -> Any:
    """Return a NumPy array of the same values, in this machine's byte order. Raises Mismatch.

    For a value that is written, it is over the same memory.
    """
    array = _read(value)
    host.check_is_plain(array)
    if is_written and not (array.dtype.isnative and _is_a_view(array, value)):
        need = "memory that can be written in place, in this machine's byte order"
        remedy = "Pass a NumPy array, and assign that to it afterwards"
        raise Mismatch(need, f"{describe(value)}, whose copy would lose the writes. {remedy}")
    if _may_be_converted(value, array.dtype) and not _is_a_view(array, value):
        need = "values of one dtype of NumPy, with none missing"
        remedy = "Convert it yourself, as with `.to_numpy()`"
        raise Mismatch(need, f"{describe(value)}, whose values could change as {array.dtype}. {remedy}")
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _read(value: Any) -> Any:
    import numpy

    array = bare(value)
    try:
        if any(hasattr(array, name) for name in _NUMPY_PROTOCOLS):
            return numpy.asanyarray(array)
        if hasattr(array, "__dlpack__"):
            return numpy.from_dlpack(array)
        return numpy.asarray(memoryview(array))
    except _REFUSALS as error:
        raise _refusal(array, error) from error


def _refusal(array: Any, error: Exception) -> Mismatch:
    return Mismatch("an array that hands its values over", f"{describe(array)}, which does not: {error}")


def _is_a_view(array: Any, value: Any) -> bool:
    """Tell whether an array is over a value's own memory. While it lives, a second copy must lie somewhere else."""
    return not array.size or array.ctypes.data == _read(value).ctypes.data


def _may_be_converted(value: Any, dtype: Any) -> bool:
    """Tell whether a value has elements of another type than NumPy has made of them, or of one with missing values."""
    if hasattr(type(value), "__array_interface__"):  # It describes its own bytes.
        return False
    stated = _attribute(value, "dtype")
    if stated is not None:
        stated_dtypes = [stated]
    elif _attribute(value, "dtypes") is not None:  # A table has one for each column.
        stated_dtypes = list(value.dtypes)
    else:
        return any(hasattr(value, name) for name in _ARROW_PROTOCOLS)
    # pandas and Polars spell a type that may have missing values in another way, such as "Float32".
    names = {str(getattr(own, "name", own)).rpartition(".")[2] for own in stated_dtypes}
    return names != {dtype.name}


def check_same_order(value: Any, other: Any, other_name: str) -> None:
    """Raise Mismatch if two arrays order the same labels differently. Their library would align them."""
    names, other_names = _dimension_names(value) or (), _dimension_names(other) or ()
    shared = [name for name in names if name in other_names]
    if shared != [name for name in other_names if name in names]:
        need = f"its dimensions in the order that {other_name} has, {other_names}"
        raise Mismatch(need, f"{names}. Transpose it, or pass its `.data` to go by position")
    for name, labels in _labels(value):
        for other_axis, other_labels in _labels(other):
            if name == other_axis and _is_a_reordering(labels, other_labels):
                need = f"the labels of its {name} in the order that {other_name} has"
                raise Mismatch(need, "another order. Reindex it, or pass its `.values` to go by position")


def _labels(value: Any) -> Iterator[tuple[Any, Any]]:
    """Yield each axis of xarray or pandas that has labels, as its name and its `pandas.Index`."""
    if _dimension_names(value) is not None:
        yield from (_attribute(value, "indexes") or {}).items()
    elif hasattr(type(value), "reindex"):
        for labels in _attribute(value, "axes") or ():
            yield "index or columns", labels


def _is_a_reordering(labels: Any, others: Any) -> bool:
    return len(labels) == len(others) and not labels.equals(others) and bool(labels.isin(others).all())
