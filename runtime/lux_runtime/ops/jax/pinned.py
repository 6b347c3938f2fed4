"""A function's call, pinned to the plan that its body gave as JAX traced it.

XLA runs a program later, and any number of times. By then, what the body reads from outside may have changed.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy

from ...backends import devices
from ...backends.device import Device
from ...launch import scope
from ...model.errors import LaunchError, debug
from ..call import Call
from ..libraries import ArrayLibrary, BorrowedArrays, NumpyArrays
from ..plan import Plan, Run
from .buffers import are_aligned, device_arrays, sample_buffers
from .runner import Runner, backend_for_cpu
from .site import Site, definition_of, is_current, watch_too
from .xla_api import XlaBuffer

Pin = tuple[Plan, dict[int, Any]]  # With the values of its symbols.
Ordinal = int | None  # Of a GPU. None stands for the CPU.

_MAX_REMEMBERED = 4096


class PinnedRunner(Runner):
    def __init__(self, site: Site, environment: str, skipped: int) -> None:
        super().__init__(site.description, skipped)
        self._site = site
        self._environment = environment
        self._pins = _pins_in(site, environment)  # The runners of a site share them.

    def pin(self, ordinals: Iterable[Ordinal]) -> None:
        """Make the plans now that are missing."""
        with self._leaving_errors_for_the_call():
            for device in map(_device, ordinals):
                self._pinned(device)

    def pin_as_traced(self, ordinals: Iterable[Ordinal]) -> None:
        """Make the plans while JAX traces the call, when whatever the body reads is right."""
        with self._leaving_errors_for_the_call():
            for device in map(_device, ordinals):
                if device not in self._pins:
                    self._pins[device] = self._new_pin(device)
                plan, _ = self._pins[device]
                watch_too(self._name, plan.watches)

    @contextmanager
    def _leaving_errors_for_the_call(self) -> Iterator[None]:
        """Only log an error, since the call may never run. If it does, it tries again."""
        try:
            yield
        except Exception as error:
            debug("%s is not pinned: %r", self._name, error)

    def _pinned(self, device: Device | None) -> Pin:
        pin = self._pins.get(device)
        if pin is None or pin[0].has_a_closed_kernel():
            with self._reading_what_was_traced():
                pin = self._new_pin(device)
            self._pins[device] = pin
        return pin

    @contextmanager
    def _reading_what_was_traced(self) -> Iterator[None]:
        """Let the body run late, which is right only if it still reads what it did when JAX traced it."""
        self._check_is_current()
        yield
        self._check_is_current()  # The caller's thread runs on meanwhile.

    def _check_is_current(self) -> None:
        if not is_current(self._name, self._version):
            raise LaunchError(
                f"{definition_of(self._name).label}: a value that it reads from outside has changed since JAX "
                "traced it. Make that value an argument, or call jax.clear_caches() and trace it again"
            )

    def _new_pin(self, device: Device | None) -> Pin:
        """Plan the call on arrays that are never read. Like XLA's, NumPy's are aligned to 16 bytes."""
        op = definition_of(self._name)
        if device:
            library = BorrowedArrays(device).for_tracing()
            keywords = self._keywords(device_arrays(device, sample_buffers(self._site)))
        else:
            library = NumpyArrays()
            arrays = [numpy.empty(item.shape, item.dtype) for item in (*self._site.inputs, *self._site.results)]
            keywords = self._keywords(arrays) | {"backend": backend_for_cpu(op, self._scope)}
        with scope.entered(self._scope):
            call = op.read((), keywords)
            plan = op.prepared(call, library).plan
        values = plan.values_for(call)
        assert values is not None
        return plan, values

    def on_cuda(self, ordinal: int, buffers: list[XlaBuffer], stream: int) -> None:
        if are_aligned(buffers[self._skipped :], len(self._site.inputs)):
            super().on_cuda(ordinal, buffers, stream)
            return
        with self._reading_what_was_traced():  # The pinned plan may rely on an alignment that these lack.
            Runner(self._site.description, self._skipped).on_cuda(ordinal, buffers, stream)

    def _prepared(self, call: Call, library: ArrayLibrary) -> Run:
        plan, values = self._pinned(library.device)
        call.views = {name: library.view(array) for name, array in call.arrays.items()}
        return Run(definition_of(self._name).label, plan, values, call, library).prepare_all()

    def _run(self, library: ArrayLibrary, arrays: list[Any], **options: Any) -> None:
        plan, _ = self._pinned(library.device)
        op, keywords = definition_of(self._name), self._keywords(arrays) | options
        with scope.entered(self._scope):
            for fast_path in plan.fast_paths:
                if fast_path.function((), keywords) is not NotImplemented:
                    return
            run = self._prepared(op.read((), keywords), library)
            run.execute(written=[])
            if run.launches and self._environment == environment() and not scope.is_warming_up():
                op._learn(run)  # noqa: SLF001  (it gives the plan a fast path, as the op's own calls do)


def ordinal_of(device: Any) -> Ordinal:
    """Return the ordinal of one of JAX's devices."""
    return None if device.platform == "cpu" else int(device.local_hardware_id)


def _device(ordinal: Ordinal) -> Device | None:
    return None if ordinal is None else devices.open_device("cuda", ordinal)


def environment() -> str:
    """Return what a plan depends on beside its site. That has the scope, which may have ended since the trace."""
    return repr([os.environ.get(name) for name in ("LUX_BACKEND", "LUX_CHECK")])


def pinned_runner(site: Site, skipped: int = 0) -> PinnedRunner:
    """Return the runner of a function's site, to which XLA gives `skipped` more inputs first."""
    return _runner_in(site, environment(), skipped)


_runner_in = lru_cache(_MAX_REMEMBERED)(PinnedRunner)


@lru_cache(_MAX_REMEMBERED)
def _pins_in(site: Site, environment: str) -> dict[Device | None, Pin]:
    return {}
