"""The array protocols. They read a CUDA array of any other library, and hand ours over through DLPack."""

import ctypes
import struct
from typing import Any

from ..model import dtypes
from .view import LEGACY_STREAM, ArrayView, Location, Mismatch, RecordFields, Stream, fields_of

_INTERFACE_DTYPES = {
    "i": "int{bits}",
    "u": "uint{bits}",
    "f": "float{bits}",
    "c": "complex{bits}",
    "b": "bool",
    "V": dtypes.RECORDS,
}
_FIRST_VERSION_WITH_STREAMS = 3

CPU_DEVICE_TYPE = 1
CUDA_DEVICE_TYPE = 2
_CUDA_DEVICE_TYPES = (CUDA_DEVICE_TYPE, 13)  # Managed memory too.
_DLPACK_DTYPES = {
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
_VERSIONED_NAME = b"dltensor_versioned"
_FLAGS_BYTES = 8
_READ_ONLY_FLAG = 1
_COPIED_FLAG = 2
_TENSOR_HEAD = "<QiiiBBH"  # The data, the device's type and ordinal, the rank, and the dtype's code, bits and lanes.
_TENSOR = f"{_TENSOR_HEAD}QQQ"  # Then the shape, the strides and the offset.

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def locate(value: Any) -> Location | None:
    ordinal = dlpack_device(value)
    if ordinal is not None:
        return ordinal, 0
    interface = _interface(value)
    return (None, interface["data"][0]) if interface else None


def view_of(value: Any) -> ArrayView | None:
    """Read the array interface, or else DLPack. The first names no device, which the driver must tell by address."""
    interface = _interface(value)
    if not interface:
        return None if dlpack_device(value) is None else _dlpack_view(value)
    typestr = interface["typestr"]
    byte_order, kind, itemsize = typestr[0], typestr[1], int(typestr[2:])
    if interface.get("mask") is not None or byte_order == ">":
        raise Mismatch("a plain little-endian array", "a masked or big-endian one")
    address, read_only = interface["data"]
    return ArrayView(
        address=address,
        device=None,
        dtype=_INTERFACE_DTYPES.get(kind, kind).format(bits=8 * itemsize),
        itemsize=itemsize,
        shape=tuple(interface["shape"]),
        strides=tuple(interface.get("strides") or ()) or _broadcast_strides(value, interface["shape"]),
        writable=not read_only,
        stream=_stream(value, interface),
        fields=_fields(interface.get("descr")) if kind == "V" else None,
    )


def fast_reader(sample: Any) -> None:
    return None


# The CUDA array interface


def _interface(value: Any) -> dict[str, Any]:
    try:
        return dict(value.__cuda_array_interface__)
    except (AttributeError, RuntimeError, TypeError):  # A library may have it, and raise for some dtypes.
        return {}


def _broadcast_strides(value: Any, shape: tuple[int, ...]) -> tuple[int, ...] | None:
    """Return an array's own strides if it repeats its elements. numba's interface calls such an array contiguous."""
    strides = getattr(value, "strides", None)
    if not isinstance(strides, tuple):
        return None
    repeats = any(length > 1 and not stride for length, stride in zip(shape, strides, strict=False))
    return strides if repeats else None


def _fields(description: list[Any] | None) -> RecordFields | None:
    """Return the fields of records, which the interface describes as NumPy does. Padding has no name there."""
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
    if says_nothing_of_streams and dlpack_device(value) is not None:
        return _dlpack_stream(value)
    return None


# DLPack


def dlpack_device(value: Any) -> int | None:
    """Return the device of a DLPack array on CUDA, and None for any other value."""
    if not hasattr(value, "__dlpack_device__"):
        return None
    device_type, ordinal = value.__dlpack_device__()
    return int(ordinal) if device_type in _CUDA_DEVICE_TYPES else None


def _export(value: Any, stream: int) -> Any:
    """Return a capsule. The producer makes `stream` wait for the array's values."""
    try:
        return value.__dlpack__(stream=stream or LEGACY_STREAM, max_version=_VERSION)
    except TypeError:  # Before DLPack 1.0.
        return value.__dlpack__(stream=stream or LEGACY_STREAM)


def _dlpack_stream(value: Any) -> Stream:
    """Order a launch with a producer's work. DLPack cannot make its later work wait, so the call waits."""
    return Stream(announce=lambda stream: _export(value, stream), must_finish=True)


def _dlpack_view(value: Any) -> ArrayView:
    view = _exported_view(value)
    # cuda.core's Buffer is bare memory, which it exports as bytes. It has no work of its own to order.
    if type(value).__name__.endswith("Buffer") and not hasattr(value, "dtype"):
        view.dtype = None
        if type(value).__module__.startswith("cuda.core"):
            return view
    view.stream = _dlpack_stream(value)
    # An old capsule has no flags. While it lives, a second copy must lie somewhere else.
    if view.nbytes and not view.is_copy:
        view.is_copy = _exported_view(value).address != view.address
    return view


def _exported_view(value: Any) -> ArrayView:
    try:
        capsule = _export(value, _DO_NOT_SYNCHRONIZE)
    except (RuntimeError, ValueError):  # Not every producer knows that value.
        capsule = _export(value, LEGACY_STREAM)
    return read_capsule(capsule)


def _read(layout: str, address: int) -> tuple[Any, ...]:
    return struct.unpack(layout, ctypes.string_at(address, struct.calcsize(layout)))


def _tensor_in(capsule: Any) -> tuple[int, int]:
    """Return the address of a capsule's DLTensor, and its flags."""
    name = _capsule_name(capsule)
    address = _capsule_pointer(capsule, name)
    if name != _VERSIONED_NAME:
        return address, 0
    major, minor = _read("<II", address)
    if major != _VERSION[0]:  # Nothing else in it can be read.
        got = f"one of DLPack {major}.{minor}. Upgrade the package of the kernel, or pass another library's array"
        raise Mismatch(f"an array of DLPack {_VERSION[0]} or older", got)
    (flags,) = _read(_VERSIONED_HEAD, address)
    return address + struct.calcsize(_VERSIONED_HEAD), flags


def read_capsule(capsule: Any) -> ArrayView:
    """Make a view of a capsule, which stays unconsumed in it. So dropping the view releases the tensor."""
    address, flags = _tensor_in(capsule)
    data, _, device, ndim, code, bits, lanes, shape, strides, byte_offset = _read(_TENSOR, address)
    itemsize = bits * lanes // 8
    byte_strides = None
    if strides:
        # They wrap, as addresses do. CuPy divides a negative stride as if it were unsigned.
        byte_strides = tuple(ctypes.c_int64(stride * itemsize).value for stride in _read(f"<{ndim}q", strides))
    return ArrayView(
        address=data + byte_offset,
        device=device,
        dtype=_DLPACK_DTYPES.get(code, f"DLPack type {code}").format(bits=bits),
        itemsize=itemsize,
        shape=_read(f"<{ndim}q", shape) if ndim else (),
        strides=byte_strides,
        writable=not flags & _READ_ONLY_FLAG,
        is_copy=bool(flags & _COPIED_FLAG),
        memory=capsule,
    )


class _Placeholder:
    """What NumPy makes an array of that has a view's shape and itemsize. Nothing may read that array."""

    def __init__(self, view: ArrayView) -> None:
        self.view = view
        self.__array_interface__ = {
            "version": 3,
            "data": (view.address or view.itemsize, False),  # NumPy takes no null pointer.
            "shape": view.shape,
            "typestr": "<c16" if view.itemsize == 16 else f"<u{view.itemsize}",
        }


def capsule_of(view: ArrayView, max_version: tuple[int, int] | None, is_a_copy: bool) -> Any:
    """Export a contiguous array, of NumPy or on CUDA. The capsule keeps the view alive.

    A consumer may release it in any thread, and while the interpreter goes down, so its deleter must be C.
    NumPy has one. So NumPy exports a placeholder for the array, and the device and the dtype are written over that.
    """
    import numpy

    bits = 8 * view.itemsize
    code = next((code for code, name in _DLPACK_DTYPES.items() if name.format(bits=bits) == view.dtype), None)
    if code is None or view.dtype not in dtypes.SIZES:
        raise BufferError(f"DLPack has no {view.dtype}: view the array as uint8")
    placeholder: Any = numpy.asarray(_Placeholder(view))
    try:
        capsule = placeholder.__dlpack__(max_version=max_version)
    except TypeError:  # Before NumPy 2.1. A consumer must take the old kind of capsule too.
        capsule = placeholder.__dlpack__()
    if view.is_numpy:
        place = view.memory.ctypes.data, CPU_DEVICE_TYPE, 0
    else:
        place = view.address if view.nbytes else 0, CUDA_DEVICE_TYPE, view.device
    head = struct.pack(_TENSOR_HEAD, *place, view.rank, code, bits, 1)
    tensor, _ = _tensor_in(capsule)
    ctypes.memmove(tensor, head, len(head))
    if is_a_copy and _capsule_name(capsule) == _VERSIONED_NAME:
        ctypes.c_uint64.from_address(tensor - _FLAGS_BYTES).value |= _COPIED_FLAG
    return capsule
