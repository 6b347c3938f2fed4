"""CUDA arrays of any other library: those with `__cuda_array_interface__`, or else DLPack."""

from __future__ import annotations

from ..model import dtypes
from . import dlpack
from .view import ArrayView, Mismatch, Stream, fields_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .view import Location, RecordFields

_DTYPES = {
    "i": "int{bits}",
    "u": "uint{bits}",
    "f": "float{bits}",
    "c": "complex{bits}",
    "b": "bool",
    "V": dtypes.RECORDS,
}
_FIRST_VERSION_WITH_STREAMS = 3


def _interface(value: Any) -> dict[str, Any]:
    try:
        return dict(value.__cuda_array_interface__)
    except (AttributeError, RuntimeError, TypeError):  # A library may have it, and raise for some dtypes.
        return {}


def locate(value: Any) -> Location | None:
    ordinal = dlpack.device_of(value)
    if ordinal is not None:
        return ordinal, 0
    interface = _interface(value)
    return (None, interface["data"][0]) if interface else None


def view_of(value: Any) -> ArrayView | None:
    """The interface names no device, so its view has none. The driver can tell it from the address."""
    interface = _interface(value)
    if not interface:
        return None if dlpack.device_of(value) is None else dlpack.view_of(value)
    typestr = interface["typestr"]
    byte_order, kind, itemsize = typestr[0], typestr[1], int(typestr[2:])
    if interface.get("mask") is not None or byte_order == ">":
        raise Mismatch("a plain little-endian array", "a masked or big-endian one")
    address, read_only = interface["data"]
    strides = interface.get("strides")
    return ArrayView(
        address=address,
        device=None,
        dtype=_DTYPES.get(kind, kind).format(bits=8 * itemsize),
        itemsize=itemsize,
        shape=tuple(interface["shape"]),
        strides=tuple(strides) if strides else None,
        writable=not read_only,
        stream=_stream(value, interface),
        fields=_fields(interface.get("descr")) if kind == "V" else None,
    )


def _fields(description: list[Any] | None) -> RecordFields | None:
    """The interface describes records as NumPy does. Padding has no name there."""
    if not description or not any(name for name, *_ in description):
        return None
    try:
        from numpy.lib.format import descr_to_dtype
    except ImportError:
        return None
    return fields_of(descr_to_dtype(description))


def _stream(value: Any, interface: dict[str, Any]) -> Stream | None:
    if interface.get("stream"):
        return Stream(pending=lambda: _interface(value).get("stream"))  # A bound launch asks again each time.
    says_nothing_of_streams = interface.get("version", 0) < _FIRST_VERSION_WITH_STREAMS
    if says_nothing_of_streams and dlpack.device_of(value) is not None:
        return dlpack.stream_of(value)
    return None


def fast_reader(sample: Any) -> None:
    return None
