"""`Runner`: does one site's work on XLA's buffers, by the op's checked path or as a settled call."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import TYPE_CHECKING, Any

import numpy

from ...backends import devices
from ...backends.device import Device
from ...launch import scope
from ...launch.array_types import array_type
from ...launch.device_array import BorrowedArray
from ...model import dtypes
from ...model.errors import debug
from ..definition import Definition
from ..libraries import ArrayLibrary, BorrowedArrays, NumpyArrays
from .site import Site, definition_of, read_description
from .xla_api import XlaBuffer

if TYPE_CHECKING:
    from .settled import SettledCall

_numpy_dtype = lru_cache(None)(dtypes.to_numpy)


def backend_for_cpu(op: Definition, call_scope: scope.Scope) -> str | None:
    """Return the backend for arrays that JAX has put on the CPU: one that is asked for, or else the reference."""
    with scope.entered(call_scope):
        return scope.preferred_backend() or ("host" if op.prefers_host else None)


class Runner:
    def __init__(self, description: str | bytes, skipped: int = 0) -> None:
        op, self._buffer_names, self._scalars, self._scope = read_description(description)
        self._name, self._version = op
        self._skipped = skipped  # Of XLA's inputs, which come before the op's.
        self.settled: dict[int, SettledCall] = {}  # By the ordinal of a GPU. The buffers' types must then never change.

    def on_cpu(self, buffers: list[XlaBuffer]) -> None:
        backend = backend_for_cpu(definition_of(self._name), self._scope)
        self._run(NumpyArrays(), list(map(_host_array, buffers[self._skipped :])), backend=backend)

    def on_cuda(self, ordinal: int, buffers: list[XlaBuffer], stream: int) -> None:
        device = devices.open_device("cuda", ordinal)
        self._run(BorrowedArrays(device), _device_arrays(device, buffers[self._skipped :]), stream=stream)

    def _keywords(self, arrays: list[Any]) -> dict[str, Any]:
        return dict(zip(self._buffer_names, arrays, strict=True)) | self._scalars

    def _run(self, library: ArrayLibrary, arrays: list[Any], **options: Any) -> None:
        op, keywords = definition_of(self._name), self._keywords(arrays) | options
        with scope.entered(self._scope):
            if op.fast_path((), keywords) is NotImplemented:
                op.run(op.read((), keywords), library)

    def settle(self, site: Site, ordinals: Sequence[int]) -> bool:
        """Settle the call on each of these GPUs, or on none. Tell whether that could be done."""
        try:
            settled = {ordinal: self._settled_on(ordinal, site) for ordinal in ordinals}
        except Exception as error:  # If the call is wrong, the checked path says so when it runs.
            debug("%s is not settled: %r", self._name, error)
            return False
        self.settled |= settled
        return bool(settled)

    def _settled_on(self, ordinal: int, site: Site) -> SettledCall:
        from .settled import sample_address, settled_call  # A minimal bundle has it only for CUDA.

        op, device = definition_of(self._name), devices.open_device("cuda", ordinal)
        buffers = []
        for index, operand in enumerate((*site.inputs, *site.results)):
            address = sample_address(index, len(site.inputs)) if prod(operand.shape) else 0
            buffers.append(XlaBuffer(address, operand.shape, dtypes.name_of(operand.dtype)))
        with scope.entered(self._scope):
            call = op.read((), self._keywords(_device_arrays(device, buffers)))
            run = op.prepared(call, BorrowedArrays(device).for_tracing())
            return settled_call(run, self._skipped, len(site.inputs))


def _device_arrays(device: Device, buffers: list[XlaBuffer]) -> list[BorrowedArray]:
    return [BorrowedArray(device, buffer.address, array_type(buffer.shape, buffer.dtype)) for buffer in buffers]


def _host_array(buffer: XlaBuffer) -> Any:
    dtype = _numpy_dtype(buffer.dtype)
    nbytes = prod(buffer.shape) * dtype.itemsize
    memory = (ctypes.c_char * nbytes).from_address(buffer.address) if nbytes else bytearray()
    return numpy.frombuffer(memory, dtype).reshape(buffer.shape)
