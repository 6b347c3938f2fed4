"""Arrays that speak DLPack."""

from __future__ import annotations

import ctypes
import struct

from .view import LEGACY_STREAM, ArrayView, Stream

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_CUDA_DEVICE_TYPES = (2, 13)  # Device memory and managed memory.
_DTYPES = {
    0: "int{bits}",
    1: "uint{bits}",
    2: "float{bits}",
    4: "bfloat{bits}",
    5: "complex{bits}",
    6: "bool",
    10: "float8_e4m3fn",
    11: "float8_e4m3fnuz",
    12: "float8_e5m2",
    13: "float8_e5m2fnuz",
}
_DO_NOT_SYNCHRONIZE = -1
_VERSIONED_HEAD = "<24xQ"  # The version, the context and the deleter, then the flags.
_READ_ONLY_FLAG = 1
_TENSOR = "<QiiiBBHQQQ"

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def device_of(value: Any) -> int | None:
    """The CUDA device, or None for anything but a DLPack array on one."""
    if not hasattr(value, "__dlpack_device__"):
        return None
    device_type, ordinal = value.__dlpack_device__()
    return int(ordinal) if device_type in _CUDA_DEVICE_TYPES else None


def export(value: Any, stream: int) -> Any:
    """A capsule. The producer makes `stream` wait for the array's values."""
    try:
        return value.__dlpack__(stream=stream or LEGACY_STREAM, max_version=(1, 0))
    except TypeError:  # Before DLPack 1.0.
        return value.__dlpack__(stream=stream or LEGACY_STREAM)


def view_of(value: Any) -> ArrayView:
    try:
        capsule = export(value, _DO_NOT_SYNCHRONIZE)
    except (RuntimeError, ValueError):  # Not every producer knows that value.
        capsule = export(value, LEGACY_STREAM)
    view = read_capsule(capsule)
    view.stream = Stream(announce=lambda stream: export(value, stream))
    # cuda.core's Buffer is bare memory, which it exports as bytes.
    if type(value).__name__.endswith("Buffer") and not hasattr(value, "dtype"):
        view.dtype = None
    return view


def _read(layout: str, address: int) -> tuple[Any, ...]:
    return struct.unpack(layout, ctypes.string_at(address, struct.calcsize(layout)))


def read_capsule(capsule: Any) -> ArrayView:
    """The capsule stays unconsumed in the view, so dropping the view releases the tensor."""
    name = _capsule_name(capsule)
    address = _capsule_pointer(capsule, name)
    flags = 0
    if name == b"dltensor_versioned":
        (flags,) = _read(_VERSIONED_HEAD, address)
        address += struct.calcsize(_VERSIONED_HEAD)
    data, _, device, ndim, code, bits, lanes, shape, strides, byte_offset = _read(_TENSOR, address)
    itemsize = bits * lanes // 8
    return ArrayView(
        address=data + byte_offset,
        device=device,
        dtype=_DTYPES.get(code, f"DLPack type {code}").format(bits=bits),
        itemsize=itemsize,
        shape=_read(f"<{ndim}q", shape) if ndim else (),
        strides=tuple(stride * itemsize for stride in _read(f"<{ndim}q", strides)) if strides else None,
        writable=not flags & _READ_ONLY_FLAG,
        memory=capsule,
    )
