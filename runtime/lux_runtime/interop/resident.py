"""Arrays from `lux.to_device`.

Each bundled runtime has a DeviceArray class of its own. They know each other's arrays by `__lux_array__`,
whose layout is fixed for good: (backend, device, memory, dtype, shape, nbytes).
`device` and `memory` are the backend's own values. Memory that is an integer is an address.
"""

from __future__ import annotations

from .view import ArrayView, FastReader, fields_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def place_of(value: Any) -> tuple[str, Any] | None:
    """The backend and the device, if the value is such an array."""
    described = getattr(value, "__lux_array__", None)
    return (described[0], described[1]) if described else None


def memory_of(value: Any) -> Any:
    """None unless the value is such an array."""
    described = getattr(value, "__lux_array__", None)
    return described[2] if described else None


def view_of(value: Any, backend: str) -> ArrayView | None:
    """None unless the value is such an array, on this backend."""
    described = getattr(value, "__lux_array__", None)
    if not described or described[0] != backend:
        return None
    _, device, memory, dtype, shape, _ = described
    return ArrayView(
        address=memory if isinstance(memory, int) else None,
        device=device,
        dtype=dtype,
        itemsize=value.dtype.itemsize,
        shape=shape,
        fields=fields_of(value.dtype),
        memory=memory,
    )


def _element_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return ArrayView(address=None, device=None, dtype=None, itemsize=1, shape=shape).element_strides


def fast_reader(sample: Any) -> FastReader:
    return FastReader(
        guard="type({array}) is {cls} and {array}.dtype is {dtype} and {array}.__lux_array__[0] == {backend}",
        attributes={
            "address": "{array}.__lux_array__[2]",
            "device": "{array}.__lux_array__[1]",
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
