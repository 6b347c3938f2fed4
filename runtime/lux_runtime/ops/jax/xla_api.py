"""The part of XLA's FFI that a handler needs, as `xla/ffi/api/c_api.h` lays it out. ctypes needs no compiler."""

import ctypes
import struct
import sys
from collections.abc import Callable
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

# Most structs begin with their size and a pointer to an extension, which "16x" passes over.
_LIST = "16xq8xP"  # XLA_FFI_Args and XLA_FFI_Rets: the count, and the buffers.
_ATTRIBUTES = "16xq16xP"  # The count, and the values.
_FRAME = struct.Struct(f"8xPPP8x{_LIST}{_LIST}{_ATTRIBUTES}")  # First the extension, the API and the context.
# Parts of the frame, for what a call's time depends on.
_FRAME_HEAD = struct.Struct("16xPP")  # The API and the context.
_FRAME_LISTS = struct.Struct("72xP32xP")  # The inputs and the outputs.
_FRAME_ATTRIBUTES = struct.Struct(f"120x{_ATTRIBUTES}")
_LIST_SIZES = struct.Struct("40xN32xN32xN")  # Within the frame, the size that each of its three lists states.
_EXPECTED_LIST_SIZES = 40, 40, 48
_VERSION = struct.Struct("ii")
_EXTENSION = struct.Struct("8xi12xP")  # Its type, and for metadata where that goes.
_METADATA_VERSION_AT = 24
_METADATA_TRAITS_AT = 32
_BUFFER = struct.Struct("16xiPqP")  # The dtype, the address, the rank, and the lengths.
_BUFFER_ADDRESS = struct.Struct("24xP")
_POINTER = struct.Struct("P")
_STREAM_ARGUMENTS = struct.Struct("N8xPP")  # Their size, the context, and the stream.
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


@cache
def _function_in(api: int, offset: int) -> Callable[[Any], Any]:
    """Return a function of an XLA_FFI_Api. None of them waits, so it is called with the GIL held."""
    (address,) = _POINTER.unpack_from(_MEMORY, api + offset)
    return ctypes.PYFUNCTYPE(ctypes.c_void_p)(address)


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
    extension, api, *_ = _FRAME.unpack_from(_MEMORY, frame)
    kind, metadata = _EXTENSION.unpack_from(_MEMORY, extension) if extension else (None, 0)
    if kind != _METADATA_EXTENSION:
        return False
    # JAX 0.8 does not tell its version here.
    major, minor = _MAJOR_VERSION, _FIRST_MINOR_VERSION
    if api:
        major, minor = _VERSION.unpack_from(_MEMORY, api + _API_VERSION_AT)
    # With no answer, XLA refuses the handler.
    if major == _MAJOR_VERSION and _LIST_SIZES.unpack_from(_MEMORY, frame) == _EXPECTED_LIST_SIZES:
        _VERSION.pack_into(_MEMORY, metadata + _METADATA_VERSION_AT, major, minor)
        struct.pack_into("I", _MEMORY, metadata + _METADATA_TRAITS_AT, traits)
    return True


def read_attribute(frame: int) -> bytes | None:
    """Return a call's only attribute, which is a string. A frame that asks for metadata has none."""
    count, values = _FRAME_ATTRIBUTES.unpack_from(_MEMORY, frame)
    if not count:
        return None
    (span,) = _POINTER.unpack_from(_MEMORY, values)
    start, length = _BYTE_SPAN.unpack_from(_MEMORY, span)
    return _MEMORY[start : start + length].tobytes()


def read_stream(frame: int) -> int:
    api, context = _FRAME_HEAD.unpack_from(_MEMORY, frame)
    arguments = _STREAM_ARGUMENTS.pack(_STREAM_ARGUMENTS.size, context, 0)  # XLA writes into these new bytes.
    if error := _function_in(api, _STREAM_GET_AT)(arguments):
        raise XlaError(error)
    stream: int = _STREAM_ARGUMENTS.unpack(arguments)[-1]
    return stream


def read_first_address(frame: int) -> int:
    inputs, _ = _FRAME_LISTS.unpack_from(_MEMORY, frame)
    (buffer,) = _POINTER.unpack_from(_MEMORY, inputs)
    address: int = _BUFFER_ADDRESS.unpack_from(_MEMORY, buffer)[0]
    return address


def addresses_source(skipped: int, inputs: list[str], outputs: list[str], constant: Callable[[Any], str]) -> list[str]:
    """Return statements that put the addresses of `frame`'s buffers into these variables, less its first inputs."""

    def read(layout: struct.Struct, address: str, variables: list[str]) -> str:
        return f"[{', '.join(variables)}] = {constant(layout.unpack_from)}({memory}, {address})"

    memory = constant(_MEMORY)
    return [
        read(_FRAME_LISTS, "frame", ["inputs", "outputs"]),
        read(struct.Struct(f"{skipped * _POINTER.size}x{len(inputs)}P"), "inputs", inputs),
        read(struct.Struct(f"{len(outputs)}P"), "outputs", outputs),
        *[read(_BUFFER_ADDRESS, variable, [variable]) for variable in (*inputs, *outputs)],
    ]


def read_buffers(frame: int) -> list[XlaBuffer]:
    """Return the inputs, and then the outputs."""
    *_, input_count, inputs, output_count, outputs, _, _ = _FRAME.unpack_from(_MEMORY, frame)
    buffers = []
    for buffer in _words(inputs, input_count) + _words(outputs, output_count):
        code, address, rank, lengths = _BUFFER.unpack_from(_MEMORY, buffer)
        buffers.append(XlaBuffer(address, _words(lengths, rank), _DTYPES[code]))
    return buffers


def _words(address: int, count: int) -> tuple[int, ...]:
    return struct.unpack_from(f"{count}Q", _MEMORY, address)


def new_error(frame: int, message: str) -> Any:
    api, _ = _FRAME_HEAD.unpack_from(_MEMORY, frame)
    text = message.encode(errors="replace")
    arguments = _ErrorArguments(size=ctypes.sizeof(_ErrorArguments), message=text, code=_INVALID_ARGUMENT)
    return _function_in(api, _ERROR_CREATE_AT)(ctypes.byref(arguments))
