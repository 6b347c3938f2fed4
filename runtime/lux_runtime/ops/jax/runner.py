"""`Runner`: does one site's work on XLA's buffers, by the op's checked path or as a settled call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ...backends import devices
from ...launch import scope
from ...model.errors import debug
from ..call import Call
from ..definition import Definition
from ..libraries import ArrayLibrary, BorrowedArrays, NumpyArrays
from ..plan import Run
from .buffers import device_arrays, host_array, sample_buffers
from .site import Site, definition_of, read_description
from .xla_api import XlaBuffer

if TYPE_CHECKING:
    from .settled import SettledCall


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
        self._run(NumpyArrays(), list(map(host_array, buffers[self._skipped :])), backend=backend)

    def on_cuda(self, ordinal: int, buffers: list[XlaBuffer], stream: int) -> None:
        device = devices.open_device("cuda", ordinal)
        self._run(BorrowedArrays(device), device_arrays(device, buffers[self._skipped :]), stream=stream)

    def _keywords(self, arrays: list[Any]) -> dict[str, Any]:
        return dict(zip(self._buffer_names, arrays, strict=True)) | self._scalars

    def _run(self, library: ArrayLibrary, arrays: list[Any], **options: Any) -> None:
        op, keywords = definition_of(self._name), self._keywords(arrays) | options
        with scope.entered(self._scope):
            if op.fast_path((), keywords) is NotImplemented:
                op.run(op.read((), keywords), library)

    def _prepared(self, call: Call, library: ArrayLibrary) -> Run:
        return definition_of(self._name).prepared(call, library)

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
        from .settled import settled_call  # A minimal bundle has it only for CUDA.

        op, device = definition_of(self._name), devices.open_device("cuda", ordinal)
        with scope.entered(self._scope):
            call = op.read((), self._keywords(device_arrays(device, sample_buffers(site))))
            run = self._prepared(call, BorrowedArrays(device).for_tracing())
            return settled_call(run, self._skipped, len(site.inputs))
