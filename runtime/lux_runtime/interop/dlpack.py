"""DLPack: reading the arrays of others, and handing ours over."""

from __future__ import annotations

import ctypes
import struct

from ..model import dtypes
from .view import LEGACY_STREAM, ArrayView, Mismatch, Stream

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

CUDA_DEVICE_TYPE = 2
_CUDA_DEVICE_TYPES = (CUDA_DEVICE_TYPE, 13)  # Managed memory too.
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
_VERSION = 1, 0
_VERSIONED_HEAD = "<24xQ"  # The version, the context and the deleter, then the flags.
_READ_ONLY_FLAG = 1
_COPIED_FLAG = 2
_TENSOR_HEAD = "<QiiiBBH"  # The data, the device's type and ordinal, the rank, and the dtype's code, bits and lanes.
_TENSOR = f"{_TENSOR_HEAD}QQQ"  # Then the shape, the strides and the offset.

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
        return value.__dlpack__(stream=stream or LEGACY_STREAM, max_version=_VERSION)
    except TypeError:  # Before DLPack 1.0.
        return value.__dlpack__(stream=stream or LEGACY_STREAM)


def stream_of(value: Any) -> Stream:
    """Order a launch with a producer's work. DLPack cannot make its later work wait, so the call waits."""
    return Stream(announce=lambda stream: export(value, stream), must_finish=True)


def view_of(value: Any) -> ArrayView:
    view = _exported_view(value)
    # cuda.core's Buffer is bare memory, which it exports as bytes. It has no work of its own to order.
    if type(value).__name__.endswith("Buffer") and not hasattr(value, "dtype"):
        view.dtype = None
        if type(value).__module__.startswith("cuda.core"):
            return view
    view.stream = stream_of(value)
    # An old capsule has no flags. While it lives, a second copy must lie somewhere else.
    if view.nbytes and not view.is_copy:
        view.is_copy = _exported_view(value).address != view.address
    return view


def _exported_view(value: Any) -> ArrayView:
    try:
        capsule = export(value, _DO_NOT_SYNCHRONIZE)
    except (RuntimeError, ValueError):  # Not every producer knows that value.
        capsule = export(value, LEGACY_STREAM)
    return read_capsule(capsule)


def _read(layout: str, address: int) -> tuple[Any, ...]:
    return struct.unpack(layout, ctypes.string_at(address, struct.calcsize(layout)))


def _tensor_in(capsule: Any) -> tuple[int, int]:
    """The address of its DLTensor, and its flags."""
    name = _capsule_name(capsule)
    address = _capsule_pointer(capsule, name)
    if name != b"dltensor_versioned":
        return address, 0
    major, minor = _read("<II", address)
    if major != _VERSION[0]:  # Nothing else in it can be read.
        got = f"one of DLPack {major}.{minor}. Upgrade the package of the kernel, or pass another library's array"
        raise Mismatch(f"an array of DLPack {_VERSION[0]} or older", got)
    (flags,) = _read(_VERSIONED_HEAD, address)
    return address + struct.calcsize(_VERSIONED_HEAD), flags


def read_capsule(capsule: Any) -> ArrayView:
    """The capsule stays unconsumed in the view, so dropping the view releases the tensor."""
    address, flags = _tensor_in(capsule)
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
        is_copy=bool(flags & _COPIED_FLAG),
        memory=capsule,
    )


class _Outline:
    """What NumPy makes an array of that has a view's shape and itemsize. Nothing may read that array."""

    def __init__(self, view: ArrayView) -> None:
        self.view = view
        self.__array_interface__ = {
            "version": 3,
            "data": (view.address or view.itemsize, False),  # NumPy takes no null pointer.
            "shape": view.shape,
            "typestr": "<c16" if view.itemsize == 16 else f"<u{view.itemsize}",
        }


def capsule_of(view: ArrayView, max_version: tuple[int, int] | None) -> Any:
    """For a contiguous array on CUDA. It keeps the view alive.

    A consumer may release it in any thread, and while the interpreter goes down, so its deleter must be C.
    NumPy has one. So NumPy exports an outline of the array, and the device and the dtype are written over that.
    """
    import numpy

    bits = 8 * view.itemsize
    code = next((code for code, name in _DTYPES.items() if name.format(bits=bits) == view.dtype), None)
    if code is None or view.dtype not in dtypes.SIZES:
        raise BufferError(f"DLPack has no {view.dtype}: view the array as uint8")
    outline: Any = numpy.asarray(_Outline(view))
    try:
        capsule = outline.__dlpack__(max_version=max_version)
    except TypeError:  # Before NumPy 2.1. A consumer must take the old kind of capsule too.
        capsule = outline.__dlpack__()
    address = view.address if view.nbytes else 0
    head = struct.pack(_TENSOR_HEAD, address, CUDA_DEVICE_TYPE, view.device, view.rank, code, bits, 1)
    ctypes.memmove(_tensor_in(capsule)[0], head, len(head))
    return capsule
