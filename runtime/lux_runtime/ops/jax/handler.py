"""The function that XLA calls for every op. It wraps XLA's buffers as arrays, and calls the op with those.

So each check of an op holds here too, on the very buffers that the kernel gets.
"""

from __future__ import annotations

import atexit
import ctypes
import json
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
from ...model.errors import BackendUnavailable, KernelNotFound
from ..libraries import BorrowedArrays, NumpyArrays
from .shutdown import finish_pending_calls, running_calls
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
_runners: dict[str, Runner] = {}  # Compiled programs refer to them by name, so the latest of each stays for good.


def attribute_for(runner: Runner, scalars: dict[str, Any], inputs: list[str]) -> str:
    """All that the handler needs, as text. An index would be misread by a program that another process compiled."""
    name = "::".join(runner.name)
    _runners[name] = runner
    described = {"op": name, "inputs": inputs, "scalars": scalars, "scope": scope.current().to_plain()}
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
        self._name = described["op"]
        self.names = [*described["inputs"], *(spec.name for spec in self.runner.op.contract.outputs)]
        self.scalars = described["scalars"]
        self.scope = scope.Scope(**described["scope"])

    @property
    def runner(self) -> Runner:
        return _runners[self._name]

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
    running_calls.add(address)
    frame = Frame(address)
    try:
        if not frame.answer_if_asked_for_metadata():
            run(frame)
    except XlaError as error:
        return error.handle
    except BaseException as error:  # ctypes would print it and go on, and XLA would take the outputs for results.
        return frame.error(f"{type(error).__name__}: {error}")
    finally:
        running_calls.discard(address)
    return None


def _register() -> None:
    try:
        for platform, handler in _handlers.items():
            jax.ffi.register_ffi_target(TARGET, jax.ffi.pycapsule(handler), platform=platform)
    except jax.errors.JaxRuntimeError as error:
        raise BackendUnavailable(
            f"{TARGET} cannot use the FFI of JAX {jax.__version__}. Upgrade its package, or use an older JAX: {error}"
        ) from None


# The CPU's comes first, since XLA judges that one at once.
_handlers = {"cpu": Handler(partial(_handle, _on_cpu)), "CUDA": Handler(partial(_handle, _on_cuda))}
_register()
atexit.register(finish_pending_calls)
