"""XLA's buffers as arrays, and the samples that stand for them while a call is planned.

A sample lies at an address that no memory has, and is aligned no better than XLA's buffer is sure to be.
"""

import ctypes
from functools import lru_cache
from math import prod
from typing import Any

import numpy

from ...backends.device import Device
from ...launch.array_types import array_type
from ...launch.device_array import BorrowedArray
from ...model import dtypes
from ..layouts import MAX_ALIGNMENT
from .site import Site
from .xla_api import XlaBuffer

SPACING = 1 << 42  # Between the addresses of two samples. Any other array lies below the first.
_INPUT_ALIGNMENT = 16  # All that XLA asks of a program's arguments. What it allocates itself has `MAX_ALIGNMENT`.

_numpy_dtype = lru_cache(None)(dtypes.to_numpy)


def alignment(index: int, input_count: int) -> int:
    return _INPUT_ALIGNMENT if index < input_count else MAX_ALIGNMENT


def sample_address(index: int, input_count: int) -> int:
    return (index + 1) * SPACING + alignment(index, input_count)


def sample_buffers(site: Site) -> list[XlaBuffer]:
    buffers = []
    for index, operand in enumerate((*site.inputs, *site.results)):
        address = sample_address(index, len(site.inputs)) if prod(operand.shape) else 0
        buffers.append(XlaBuffer(address, operand.shape, dtypes.name_of(operand.dtype)))
    return buffers


def are_aligned(buffers: list[XlaBuffer], input_count: int) -> bool:
    """Tell whether buffers are aligned as well as their samples."""
    for index, buffer in enumerate(buffers):
        if buffer.address % alignment(index, input_count) and 0 not in buffer.shape:
            return False
    return True


def device_arrays(device: Device, buffers: list[XlaBuffer]) -> list[BorrowedArray]:
    return [BorrowedArray(device, buffer.address, array_type(buffer.shape, buffer.dtype)) for buffer in buffers]


def host_array(buffer: XlaBuffer) -> Any:
    dtype = _numpy_dtype(buffer.dtype)
    nbytes = prod(buffer.shape) * dtype.itemsize
    memory = (ctypes.c_char * nbytes).from_address(buffer.address) if nbytes else bytearray()
    return numpy.frombuffer(memory, dtype).reshape(buffer.shape)
