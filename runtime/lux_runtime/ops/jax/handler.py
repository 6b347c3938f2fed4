"""The function that XLA calls for every op. It wraps XLA's buffers as arrays, and calls the op with those.

So each check of an op holds here too, on the very buffers that the kernel gets.
"""

from __future__ import annotations

import atexit
import ctypes
import json
import threading
from functools import lru_cache, partial
from math import prod

import jax
import numpy

from ...backends import devices
from ...backends.cuda import driver
from ...launch import scope
from ...launch.array_types import array_type
from ...launch.device_array import BorrowedArray
from ...model import dtypes
from ...model.errors import KernelNotFound
from ..libraries import BorrowedArrays, NumpyArrays
from ..names import free_name
from .xla_api import Frame, Handler, XlaError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from ..libraries import Library
    from ..runner import Runner
    from .xla_api import Buffer

TARGET = __name__.removesuffix(".ops.jax.handler")  # Each copy of the runtime has its own.
_COMPLEX = "a complex number"  # JSON has none. No scalar can have this name.
_MAX_REMEMBERED = 4096
_lock = threading.Lock()
_runners: dict[str, Runner] = {}  # Compiled programs refer to them by name, so they stay for good.
_names: dict[Runner, str] = {}


def attribute_for(runner: Runner, scalars: dict[str, Any], inputs: list[str]) -> str:
    """All that the handler needs, as text. An index would be misread by a program that another process compiled."""
    with _lock:
        if runner not in _names:
            _names[runner] = "::".join(free_name(runner, lambda *name: "::".join(name) in _runners))
            _runners[_names[runner]] = runner
    described = {"op": _names[runner], "inputs": inputs, "scalars": scalars, "scope": scope.current().to_plain()}
    return json.dumps(described, default=lambda number: {_COMPLEX: [number.real, number.imag]})


def backend_for_cpu(runner: Runner, call_scope: scope.Scope) -> str | None:
    """JAX has put these arrays on the CPU, so the reference runs, unless there is none or a backend is asked for."""
    with scope.entered(call_scope):
        return scope.preferred_backend() or ("host" if runner.op.entry_point.reference else None)


class _Site:
    """One call in a compiled program."""

    def __init__(self, attribute: bytes) -> None:
        described = json.loads(
            attribute, object_hook=lambda each: complex(*each[_COMPLEX]) if _COMPLEX in each else each
        )
        if described["op"] not in _runners:
            raise KernelNotFound(f"{described['op']} has not been called with JAX's arrays in this process")
        self.runner = _runners[described["op"]]
        self.names = [*described["inputs"], *(spec.name for spec in self.runner.op.contract.outputs)]
        self.scalars = described["scalars"]
        self.scope = scope.Scope(**described["scope"])

    def run(self, library: Library, arrays: list[Any], **options: Any) -> None:
        keywords = dict(zip(self.names, arrays, strict=True)) | self.scalars | options
        with scope.entered(self.scope):
            if self.runner.run_fast((), keywords) is NotImplemented:
                self.runner.run(self.runner.read_call((), keywords), library)


_site = lru_cache(_MAX_REMEMBERED)(_Site)
_numpy_dtype = lru_cache(None)(dtypes.to_numpy)


def _on_cuda(frame: Frame) -> None:
    buffers = frame.buffers()
    address = next((buffer.address for buffer in buffers if 0 not in buffer.shape), None)
    if address is None:
        return
    ordinal = 0 if driver.device_count() == 1 else driver.device_at(address)
    device = devices.open_device("cuda", driver.current_device() if ordinal is None else ordinal)
    arrays = [BorrowedArray(device, buffer.address, array_type(buffer.shape, buffer.dtype)) for buffer in buffers]
    _site(frame.attribute()).run(BorrowedArrays(device), arrays, stream=frame.stream())


def _host_array(buffer: Buffer) -> Any:
    dtype = _numpy_dtype(buffer.dtype)
    nbytes = prod(buffer.shape) * dtype.itemsize
    memory = (ctypes.c_char * nbytes).from_address(buffer.address) if nbytes else bytearray()
    return numpy.frombuffer(memory, dtype).reshape(buffer.shape)


def _on_cpu(frame: Frame) -> None:
    site = _site(frame.attribute())
    site.run(NumpyArrays(), list(map(_host_array, frame.buffers())), backend=backend_for_cpu(site.runner, site.scope))


def _handle(run: Callable[[Frame], None], address: int) -> int | None:
    frame = Frame(address)
    try:
        if not frame.answer_if_asked_for_metadata():
            run(frame)
    except XlaError as error:
        return error.handle
    except BaseException as error:  # ctypes would print it and go on, and XLA would take the outputs for results.
        return frame.error(f"{type(error).__name__}: {error}")
    return None


def _finish_pending_calls() -> None:
    """XLA runs programs in threads of its own, which must not call an interpreter that is going down."""
    for array in jax.live_arrays():
        try:
            array.block_until_ready()
        except RuntimeError:
            continue


_handlers = {"CUDA": Handler(partial(_handle, _on_cuda)), "cpu": Handler(partial(_handle, _on_cpu))}
for _platform, _handler in _handlers.items():
    jax.ffi.register_ffi_target(TARGET, jax.ffi.pycapsule(_handler), platform=_platform)
atexit.register(_finish_pending_calls)
