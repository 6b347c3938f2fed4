"""Device arrays.

Each bundled runtime has a DeviceArray class of its own. They know each other's arrays by `__lux_resident__`, a tuple
to which a later release may only add:

    backend, device, memory, dtype, shape, nbytes, offset, is_last, is_ordered

`device` and `memory` are the backend's own values. Memory that is an integer is the array's address. In any other,
the array begins at `offset`. `is_last` says that no other array's bytes follow it there. `is_ordered` says that all
work on it is ordered with CUDA's default stream. The first release has `__lux_array__`, with the first six.

A view that is not contiguous has that tuple as `__lux_strided__`, so that a release which knows no such views refuses
it. It has `strides` in bytes too, and `span`: the contiguous array from its lowest byte to its highest.
"""

from typing import Any

from .view import ArrayView, FastReader, Stream, fields_of

_DEFAULT_STREAM = Stream(is_default=True)


def _described(value: Any) -> Any:
    if described := getattr(value, "__lux_resident__", None) or getattr(value, "__lux_strided__", None):
        return described
    described = getattr(value, "__lux_array__", None)
    return described and (*described, 0, True, True)


def place_of(value: Any) -> tuple[str, Any] | None:
    """Return the backend and the device of a device array, and None for any other value."""
    described = _described(value)
    return (described[0], described[1]) if described else None


def view_of(value: Any, backend: str) -> ArrayView | None:
    """Return the view of a device array on this backend, and None for any other value."""
    described = _described(value)
    return described_view(described, value) if described and described[0] == backend else None


def span_of(value: Any) -> Any:
    """Return the contiguous array that a strided view lies in, and any other value as it is."""
    return value.span if hasattr(value, "__lux_strided__") else value


def described_view(described: tuple[Any, ...], value: Any) -> ArrayView:
    _, device, memory, dtype, shape, _, offset, is_last, is_ordered, *_ = described
    has_address = isinstance(memory, int)
    return ArrayView(
        address=memory if has_address else None,
        device=device,
        dtype=dtype,
        itemsize=value.dtype.itemsize,
        shape=shape,
        strides=getattr(value, "strides", None),
        stream=_DEFAULT_STREAM if has_address and is_ordered else None,
        fields=fields_of(value.dtype),
        memory=memory,
        offset=offset,
        is_last=is_last,
        array=value,
    )


def overlap(first: ArrayView, second: ArrayView) -> bool:
    """Tell whether two contiguous arrays on one device share a byte."""
    if first.address is None and first.memory is not second.memory:
        return False
    one, other = first.address or first.offset, second.address or second.offset
    return max(one, other) < min(one + first.nbytes, other + second.nbytes)


def _element_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return ArrayView(address=None, device=None, dtype=None, itemsize=1, shape=shape).element_strides


def fast_reader(sample: Any) -> FastReader | None:
    if hasattr(sample, "__lux_strided__"):
        return None
    described = "{array}.__lux_resident__" if hasattr(sample, "__lux_resident__") else "{array}.__lux_array__"
    return FastReader(
        guard="type({array}) is {cls} and {array}.dtype is {dtype} and {array}.backend == {backend}",
        attributes={
            "address": f"{described}[2]",
            "device": f"{described}[1]",
            "is_contiguous": "True",
            "nbytes": "{array}.nbytes",
            "shape": "{array}.shape",
            "element_strides": "{element_strides}({array}.shape)",
        },
        values={
            "cls": type(sample),
            "dtype": sample.dtype,
            "backend": sample.backend,
            "element_strides": _element_strides,
        },
    )
