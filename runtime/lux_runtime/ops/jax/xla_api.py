"""The part of XLA's FFI that a handler needs, as `xla/ffi/api/c_api.h` lays it out. ctypes needs no compiler."""

import ctypes
import struct
import sys
from functools import cache
from typing import Any, NamedTuple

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
_FRAME = struct.Struct(f"16xPP8x{_LIST}{_LIST}{_ATTRIBUTES}")  # First the API and the context.
_EXTENSION_AT = 8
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


_STREAM_ARGUMENTS = struct.Struct("N8xP8x")  # Their size, the context, and room for the stream.
_StreamArguments = ctypes.c_uint64 * 4
_function_at = cache(ctypes.PYFUNCTYPE(ctypes.c_void_p))  # XLA's never wait, so they are called with the GIL held.


class XlaError(Exception):
    """XLA has made an error of its own, which the handler must return."""

    def __init__(self, handle: int) -> None:
        self.handle = handle


class XlaBuffer(NamedTuple):
    address: int
    shape: tuple[int, ...]
    dtype: str


# Each function here takes the address of an XLA_FFI_CallFrame.


def answer_if_asked_for_metadata(frame: int, traits: int) -> bool:
    """Answer XLA, which asks as a handler is registered."""
    extension = _WORDS[(frame + _EXTENSION_AT) // _WORD]
    kind, metadata = _EXTENSION.unpack_from(_MEMORY, extension) if extension else (None, 0)
    if kind != _METADATA_EXTENSION:
        return False
    # JAX 0.8 does not tell its version here.
    major, minor = _MAJOR_VERSION, _FIRST_MINOR_VERSION
    api, *_ = _FRAME.unpack_from(_MEMORY, frame)
    if api:
        major, minor = _VERSION.unpack_from(_MEMORY, api + _API_VERSION_AT)
    # With no answer, XLA refuses the handler.
    if major == _MAJOR_VERSION and _LIST_SIZES.unpack_from(_MEMORY, frame) == _EXPECTED_LIST_SIZES:
        _VERSION.pack_into(_MEMORY, metadata + _METADATA_VERSION_AT, major, minor)
        struct.pack_into("I", _MEMORY, metadata + _METADATA_TRAITS_AT, traits)
    return True


def read_call(frame: int, has_a_stream: bool) -> tuple[bytes, list[int], int]:
    """Return the call's only attribute, which is a string, the addresses of its buffers, and its stream.

    This is all that a settled call needs. It is one function, since each further one would show in a call's time.
    """
    api, context, input_count, inputs, output_count, outputs, _, attributes = _FRAME.unpack_from(_MEMORY, frame)
    start, length = _BYTE_SPAN.unpack_from(_MEMORY, _WORDS[attributes // _WORD])
    addresses = []
    for first, count in ((inputs // _WORD, input_count), (outputs // _WORD, output_count)):
        for buffer in _WORDS[first : first + count]:
            addresses.append(_WORDS[(buffer + _BUFFER_ADDRESS_AT) // _WORD])
    arguments = _StreamArguments.from_buffer_copy(_STREAM_ARGUMENTS.pack(_STREAM_ARGUMENTS.size, context))
    if has_a_stream and (error := _function_at(_WORDS[(api + _STREAM_GET_AT) // _WORD])(arguments)):
        raise XlaError(error)
    return _MEMORY[start : start + length].tobytes(), addresses, arguments[-1]


def read_buffers(frame: int) -> list[XlaBuffer]:
    """Return the inputs, and then the outputs."""
    _, _, input_count, inputs, output_count, outputs, _, _ = _FRAME.unpack_from(_MEMORY, frame)
    buffers = []
    for buffer in _words(inputs, input_count) + _words(outputs, output_count):
        code, address, rank, lengths = _BUFFER.unpack_from(_MEMORY, buffer)
        buffers.append(XlaBuffer(address, _words(lengths, rank), _DTYPES[code]))
    return buffers


def _words(address: int, count: int) -> tuple[int, ...]:
    return struct.unpack_from(f"{count}Q", _MEMORY, address)


def new_error(frame: int, message: str) -> Any:
    api, *_ = _FRAME.unpack_from(_MEMORY, frame)
    text = message.encode(errors="replace")
    arguments = _ErrorArguments(size=ctypes.sizeof(_ErrorArguments), message=text, code=_INVALID_ARGUMENT)
    return _function_at(_WORDS[(api + _ERROR_CREATE_AT) // _WORD])(ctypes.byref(arguments))
