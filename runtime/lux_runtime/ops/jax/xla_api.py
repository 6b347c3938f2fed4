"""The part of XLA's FFI that a handler needs, as `xla/ffi/api/c_api.h` lays it out. ctypes needs no compiler."""

import ctypes
import struct
import sys
from functools import cache
from typing import NamedTuple

Handler = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)  # It returns an error, or null.

# XLA only adds to its structs until it raises the major version. It refuses a handler whose minor version is newer
# than its own, or too old. So we claim the minor version that it has.
_MAJOR_VERSION = 0
_FIRST_MINOR_VERSION = 1
_METADATA_EXTENSION = 1
_INVALID_ARGUMENT = 3
COMMAND_BUFFER_COMPATIBLE = 1  # A handler's trait: XLA may record its work once, and replay that.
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

# All of the process's memory, by address. That is several times as quick to read as through ctypes' own classes.
_MEMORY = memoryview((ctypes.c_char * sys.maxsize).from_address(0)).cast("B")
_WORD = 8
_WORDS = _MEMORY[: -(sys.maxsize % _WORD)].cast("Q")

# Most structs begin with their size and a pointer to an extension, which "16x" passes over.
_LIST = "16xq8xP"  # XLA_FFI_Args and XLA_FFI_Rets: the count, and the buffers.
_ATTRIBUTES = "16xq16xP"  # The count, and the values.
_FRAME = struct.Struct(f"8xPPP8x{_LIST}{_LIST}{_ATTRIBUTES}")  # First the extension, the API and the context.
_LIST_SIZES = struct.Struct("40xN32xN32xN")  # Within the frame, the size that each of its three lists states.
_EXPECTED_LIST_SIZES = 40, 40, 48
_VERSION = struct.Struct("ii")
_EXTENSION = struct.Struct("8xi12xP")  # Its type, and for metadata where that goes.
_METADATA_VERSION_AT = 24
_METADATA_TRAITS_AT = 32
_BUFFER = struct.Struct("16xiPqP")  # The dtype, the address, the rank, and the lengths.
_BUFFER_ADDRESS_AT = 24
_BYTE_SPAN = struct.Struct("PN")
_API_VERSION_AT = 32  # This and the next are in XLA_FFI_Api.
_ERROR_CREATE_AT = 48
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


class XlaBuffer(NamedTuple):
    address: int
    shape: tuple[int, ...]
    dtype: str


_function_at = cache(Handler)
_STREAM_ARGUMENTS_BYTES = ctypes.sizeof(_StreamArguments)


def _words(address: int, count: int) -> list[int]:
    start = address // _WORD
    return _WORDS[start : start + count].tolist()


class Frame:
    """An XLA_FFI_CallFrame."""

    def __init__(self, address: int) -> None:
        self._address = address
        self._extension, self._api, self._context, *self._lists = _FRAME.unpack_from(_MEMORY, address)

    def answer_if_asked_for_metadata(self, traits: int) -> bool:
        """Answer XLA, which asks as a handler is registered."""
        kind, metadata = _EXTENSION.unpack_from(_MEMORY, self._extension) if self._extension else (None, 0)
        if kind != _METADATA_EXTENSION:
            return False
        # JAX 0.8 does not tell its version here.
        major, minor = _MAJOR_VERSION, _FIRST_MINOR_VERSION
        if self._api:
            major, minor = _VERSION.unpack_from(_MEMORY, self._api + _API_VERSION_AT)
        # With no answer, XLA refuses the handler.
        if major == _MAJOR_VERSION and _LIST_SIZES.unpack_from(_MEMORY, self._address) == _EXPECTED_LIST_SIZES:
            _VERSION.pack_into(_MEMORY, metadata + _METADATA_VERSION_AT, major, minor)
            struct.pack_into("I", _MEMORY, metadata + _METADATA_TRAITS_AT, traits)
        return True

    def _buffer_structs(self) -> list[int]:
        input_count, inputs, output_count, outputs, _, _ = self._lists
        return _words(inputs, input_count) + _words(outputs, output_count)

    def addresses(self) -> list[int]:
        """Return the addresses of the inputs, and then of the outputs."""
        return [_WORDS[(buffer + _BUFFER_ADDRESS_AT) // _WORD] for buffer in self._buffer_structs()]

    def buffers(self) -> list[XlaBuffer]:
        """Return the inputs, and then the outputs."""
        buffers = []
        for buffer in self._buffer_structs():
            code, address, rank, lengths = _BUFFER.unpack_from(_MEMORY, buffer)
            buffers.append(XlaBuffer(address, tuple(_words(lengths, rank)), _DTYPES[code]))
        return buffers

    def attribute(self) -> bytes:
        """Return the call's only attribute, which is a string."""
        start, length = _BYTE_SPAN.unpack_from(_MEMORY, _WORDS[self._lists[-1] // _WORD])
        return _MEMORY[start : start + length].tobytes()

    def _call(self, function_at: int, arguments: ctypes.Structure) -> int | None:
        function = _function_at(_WORDS[(self._api + function_at) // _WORD])
        return function(ctypes.addressof(arguments))  # type: ignore[no-any-return]

    def stream(self) -> int:
        arguments = _StreamArguments(_STREAM_ARGUMENTS_BYTES, None, self._context)
        if error := self._call(_STREAM_GET_AT, arguments):
            raise XlaError(error)
        return arguments.stream or 0

    def error(self, message: str) -> int | None:
        text = message.encode(errors="replace")
        arguments = _ErrorArguments(size=ctypes.sizeof(_ErrorArguments), message=text, code=_INVALID_ARGUMENT)
        return self._call(_ERROR_CREATE_AT, arguments)
