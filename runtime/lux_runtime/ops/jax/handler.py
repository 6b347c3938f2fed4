"""The function that XLA calls for every op. It wraps XLA's buffers as arrays, and calls the op with those.

So each check of an op holds here too, on the very buffers that the kernel gets.
"""

import atexit
import ctypes
import json
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from math import prod
from pathlib import Path
from typing import Any

import jax
import numpy

from ...backends import devices
from ...launch import scope
from ...launch.array_types import array_type
from ...launch.device_array import BorrowedArray
from ...model import dtypes
from ...model.errors import BackendUnavailable, KernelNotFound
from ..definition import Definition
from ..libraries import ArrayLibrary, BorrowedArrays, NumpyArrays, require
from .xla_api import Frame, Handler, XlaBuffer, XlaError

TARGET = __name__.removesuffix(".ops.jax.handler")  # Each copy of the runtime has its own.
_COMPLEX = "a complex number"  # JSON has none. No scalar can have this name.
_MAX_REMEMBERED = 4096
_PAUSE_SECONDS = 0.002
_IDLE_LOOKS = 5  # One look can miss work that passes from thread to thread.
_PATIENCE_SECONDS = 10  # A thread may have nothing to do with XLA, and never rest.
_running_calls: set[int] = set()  # The handler's call frames.
_definitions: dict[
    str, Definition
] = {}  # Compiled programs refer to them by name, so the latest of each stays for good.


def attribute_for(op: Definition, scalars: dict[str, Any], names: list[str]) -> str:
    """Return all that the handler needs, as text. A program from another process would misread an index."""
    name = "::".join(op.operator_name)
    _definitions[name] = op
    described = {"op": name, "buffers": names, "scalars": scalars, "scope": scope.current().to_plain()}
    return json.dumps(described, default=lambda number: {_COMPLEX: [number.real, number.imag]})


def backend_for_cpu(op: Definition, call_scope: scope.Scope) -> str | None:
    """Return the backend for arrays that JAX has put on the CPU: one that is asked for, or else the reference."""
    with scope.entered(call_scope):
        return scope.preferred_backend() or ("host" if op.prefers_host else None)


def _with_complex_numbers(table: dict[str, Any]) -> Any:
    return complex(*table[_COMPLEX]) if _COMPLEX in table else table


class _Site:
    """One call in a compiled program."""

    def __init__(self, attribute: bytes) -> None:
        described = json.loads(attribute, object_hook=_with_complex_numbers)
        if described["op"] not in _definitions:
            raise KernelNotFound(f"{described['op']} has not been called with JAX's arrays in this process")
        self._name = described["op"]
        self.names = described["buffers"]
        self.scalars = described["scalars"]
        self.scope = scope.Scope(**described["scope"])

    @property
    def op(self) -> Definition:
        return _definitions[self._name]

    def run(self, library: ArrayLibrary, arrays: list[Any], **options: Any) -> None:
        keywords = dict(zip(self.names, arrays, strict=True)) | self.scalars | options
        with scope.entered(self.scope):
            if self.op.fast_path((), keywords) is NotImplemented:
                self.op.run(self.op.read((), keywords), library)


_site = lru_cache(_MAX_REMEMBERED)(_Site)
_numpy_dtype = lru_cache(None)(dtypes.to_numpy)


def _on_cuda(frame: Frame) -> None:
    buffers = frame.buffers()
    address = next((buffer.address for buffer in buffers if 0 not in buffer.shape), None)
    if address is None:
        return
    from ...backends.cuda import driver  # A minimal bundle has it only for CUDA.

    ordinal = 0 if driver.device_count() == 1 else driver.device_at(address)
    device = devices.open_device("cuda", driver.current_device() if ordinal is None else ordinal)
    arrays = [BorrowedArray(device, buffer.address, array_type(buffer.shape, buffer.dtype)) for buffer in buffers]
    _site(frame.attribute()).run(BorrowedArrays(device), arrays, stream=frame.stream())


def _host_array(buffer: XlaBuffer) -> Any:
    dtype = _numpy_dtype(buffer.dtype)
    nbytes = prod(buffer.shape) * dtype.itemsize
    memory = (ctypes.c_char * nbytes).from_address(buffer.address) if nbytes else bytearray()
    return numpy.frombuffer(memory, dtype).reshape(buffer.shape)


def _on_cpu(frame: Frame) -> None:
    site = _site(frame.attribute())
    site.run(NumpyArrays(), list(map(_host_array, frame.buffers())), backend=backend_for_cpu(site.op, site.scope))


def _handle(run: Callable[[Frame], None], address: int) -> int | None:
    _running_calls.add(address)
    frame = Frame(address)
    try:
        if not frame.answer_if_asked_for_metadata():
            run(frame)
    except XlaError as error:
        return error.handle
    except BaseException as error:  # ctypes would print it and go on, and XLA would take the outputs for results.
        return frame.error(f"{type(error).__name__}: {error}")
    finally:
        _running_calls.discard(address)
    return None


def _register() -> None:
    try:
        for platform, handler in _handlers.items():
            jax.ffi.register_ffi_target(TARGET, jax.ffi.pycapsule(handler), platform=platform)
    except jax.errors.JaxRuntimeError as error:
        raise BackendUnavailable(
            f"{TARGET} cannot use the FFI of JAX {jax.__version__}. Upgrade its package, or use an older JAX: {error}"
        ) from None


def _finish_pending_calls() -> None:
    """Wait for XLA as the process ends.

    XLA runs programs in threads of its own, also those whose results were dropped. If one called the handler while the
    interpreter goes down, Python would end that thread, and XLA would wait for it for good.
    """
    for array in jax.live_arrays():
        with suppress(RuntimeError):
            array.block_until_ready()
    with suppress(RuntimeError):  # JAX may have been told to leave the CPU out.
        _wait_for_this_threads_programs()
    _wait_for_other_threads_programs()


def _wait_for_this_threads_programs() -> None:
    """Run one more program on each CPU device, and one on all. XLA keeps the order in which a thread gives them."""
    cpus = jax.local_devices(backend="cpu")
    on_all = jax.NamedSharding(jax.sharding.Mesh(cpus, "cpus"), jax.sharding.PartitionSpec())
    for place in (*cpus, on_all):
        jax.numpy.negative(jax.device_put(numpy.float32(0), place)).block_until_ready()


def _wait_for_other_threads_programs() -> None:
    """Wait until Linux shows no native thread at work. JAX has no way to wait for another thread's programs."""
    # `threading` lists a native thread as a dummy, once that has run Python code that asks for its thread.
    of_python = {str(thread.native_id) for thread in threading.enumerate() if not thread.name.startswith("Dummy")}
    deadline = time.monotonic() + _PATIENCE_SECONDS
    idle_looks = 0
    while idle_looks < _IDLE_LOOKS and time.monotonic() < deadline:
        time.sleep(_PAUSE_SECONDS)
        others = [task for task in Path("/proc/self/task").glob("[0-9]*") if task.name not in of_python]
        is_busy = _running_calls or any(map(_is_at_work, others))
        idle_looks = 0 if is_busy else idle_looks + 1


def _is_at_work(task: Path) -> bool:
    try:
        _, _, state = (task / "stat").read_bytes().rpartition(b") ")
    except OSError:  # It has ended.
        return False
    return not state.startswith(b"S")


# The CPU's comes first, since XLA judges that one at once.
_handlers = {"cpu": Handler(partial(_handle, _on_cpu)), "CUDA": Handler(partial(_handle, _on_cuda))}
require("jax")
_register()
atexit.register(_finish_pending_calls)
