"""The part of XLA's FFI that a handler needs, as `xla/ffi/api/c_api.h` lays it out. ctypes needs no compiler."""

from __future__ import annotations

import ctypes
import struct

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

Handler = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)  # It returns an error, or null.

# XLA refuses a handler whose version it no longer lays out in this way. Later ones have only added to the structs.
_VERSION = 0, 1
_METADATA_EXTENSION = 1
_INVALID_ARGUMENT = 3
_DTYPES = {
    1: "bool",
    2: "int8",
    3: "int16",
    4: "int32",
    5: "int64",
    6: "uint8",
    7: "uint16",
    8: "uint32",
    9: "uint64",
    10: "float16",
    11: "float32",
    12: "float64",
    15: "complex64",
    16: "bfloat16",
    18: "complex128",
    19: "float8_e5m2",
    20: "float8_e4m3fn",
    24: "float8_e5m2fnuz",
    25: "float8_e4m3fnuz",
}

# Most structs begin with their size and a pointer to an extension, which "16x" passes over.
_LIST = "16xq8xP"  # XLA_FFI_Args and XLA_FFI_Rets: the count, and the buffers.
_ATTRIBUTES = "16xq16xP"  # The count, and the values.
_FRAME = struct.Struct(f"8xPPP8x{_LIST}{_LIST}{_ATTRIBUTES}")  # First the extension, the API and the context.
_EXTENSION = struct.Struct("8xi12xP")  # Its type, and for metadata where that goes.
_METADATA_VERSION_AT = 24
_METADATA_TRAITS_AT = 32
_BUFFER = struct.Struct("16xiPqP")  # The dtype, the address, the rank, and the lengths.
_BYTE_SPAN = struct.Struct("PN")
_POINTER = struct.Struct("P")
_ERROR_CREATE_AT = 48  # In XLA_FFI_Api.
_STREAM_GET_AT = 80


class _ErrorArguments(ctypes.Structure):
    _fields_ = (
        ("size", ctypes.c_size_t),
        ("extension", ctypes.c_void_p),
        ("message", ctypes.c_char_p),
        ("code", ctypes.c_int),
    )


class _StreamArguments(ctypes.Structure):
    _fields_ = (
        ("size", ctypes.c_size_t),
        ("extension", ctypes.c_void_p),
        ("context", ctypes.c_void_p),
        ("stream", ctypes.c_void_p),
    )


class XlaError(Exception):
    """XLA has made an error of its own, which the handler must return."""

    def __init__(self, handle: int) -> None:
        self.handle = handle


class Buffer:
    def __init__(self, address: int) -> None:
        code, self.address, rank, lengths = _read(_BUFFER, address)
        self.dtype = _DTYPES[code]
        self.shape: tuple[int, ...] = struct.unpack(f"{rank}q", ctypes.string_at(lengths, 8 * rank)) if rank else ()


def _read(layout: struct.Struct, address: int) -> tuple[int, ...]:
    return layout.unpack(ctypes.string_at(address, layout.size))


def _pointers(count: int, address: int) -> tuple[int, ...]:
    return struct.unpack(f"{count}P", ctypes.string_at(address, _POINTER.size * count)) if count else ()


class Frame:
    """An XLA_FFI_CallFrame."""

    def __init__(self, address: int) -> None:
        self._extension, self._api, self._context, *self._lists = _read(_FRAME, address)

    def answer_if_asked_for_metadata(self) -> bool:
        """XLA asks when a handler is registered. With no traits, it never captures ours in a command buffer."""
        kind, metadata = _read(_EXTENSION, self._extension) if self._extension else (None, 0)
        if kind != _METADATA_EXTENSION:
            return False
        ctypes.memmove(metadata + _METADATA_VERSION_AT, struct.pack("ii", *_VERSION), 8)
        ctypes.memset(metadata + _METADATA_TRAITS_AT, 0, 4)
        return True

    def buffers(self) -> list[Buffer]:
        """The inputs, and then the outputs."""
        return [Buffer(address) for address in (*_pointers(*self._lists[0:2]), *_pointers(*self._lists[2:4]))]

    def attribute(self) -> bytes:
        """The call's only one, which is a string."""
        (span,) = _pointers(*self._lists[4:6])
        return ctypes.string_at(*_read(_BYTE_SPAN, span))

    def _function(self, offset: int) -> Callable[..., int | None]:
        (address,) = _read(_POINTER, self._api + offset)
        return Handler(address)

    def stream(self) -> int:
        arguments = _StreamArguments(size=ctypes.sizeof(_StreamArguments), context=self._context)
        if error := self._function(_STREAM_GET_AT)(ctypes.addressof(arguments)):
            raise XlaError(error)
        return int(arguments.stream or 0)

    def error(self, message: str) -> int | None:
        text = message.encode(errors="replace")
        arguments = _ErrorArguments(size=ctypes.sizeof(_ErrorArguments), message=text, code=_INVALID_ARGUMENT)
        return self._function(_ERROR_CREATE_AT)(ctypes.addressof(arguments))
