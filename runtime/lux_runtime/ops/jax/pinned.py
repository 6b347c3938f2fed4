"""A function's call on the CPU, pinned to the plan that its body gave as JAX traced it.

XLA runs a program later, and any number of times. By then, what the body reads from outside may have changed.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy

from ...launch import scope
from ...model.errors import LaunchError, debug
from ..libraries import ArrayLibrary, NumpyArrays
from ..plan import KernelLaunch, Plan, Run
from .runner import Runner, backend_for_cpu
from .site import Site, definition_of, is_current, watch_too

Pin = tuple[Plan, dict[int, Any]]  # With the values of its symbols.

_MAX_REMEMBERED = 4096


class PinnedRunner(Runner):
    def __init__(self, site: Site, environment: str) -> None:
        super().__init__(site.description)
        self._site = site
        self._pin: Pin | None = None
        self.attribute = f"{site.description}\n{site.types}\n{environment}"

    def pin(self) -> None:
        """Make the plan now, if there is none."""
        with self._leaving_errors_for_the_call():
            self._pinned()

    def pin_as_traced(self) -> None:
        """Make the plan while JAX traces the call, when whatever the body reads is right."""
        with self._leaving_errors_for_the_call():
            self._pin = self._pin or self._new_pin()
            watch_too(self._name, self._pin[0].watches)

    @contextmanager
    def _leaving_errors_for_the_call(self) -> Iterator[None]:
        """Only log an error, since the call may never run. If it does, it tries again."""
        try:
            yield
        except Exception as error:
            debug("%s is not pinned: %r", self._name, error)

    def _pinned(self) -> Pin:
        """Return the pin. A new one is right only if the body still reads what it did when JAX traced it."""
        if self._pin is None or _has_a_closed_kernel(self._pin[0]):
            self._check_is_current()
            pin = self._new_pin()
            self._check_is_current()  # The caller's thread runs on meanwhile.
            self._pin = pin
        return self._pin

    def _check_is_current(self) -> None:
        if not is_current(self._name, self._version):
            raise LaunchError(
                f"{definition_of(self._name).label}: a value that it reads from outside has changed since JAX "
                "traced it. Make that value an argument, or call jax.clear_caches() and trace it again"
            )

    def _new_pin(self) -> Pin:
        """Plan the call on arrays that are never read. Like XLA's, they are aligned to 16 bytes."""
        op = definition_of(self._name)
        arrays = [numpy.empty(operand.shape, operand.dtype) for operand in (*self._site.inputs, *self._site.results)]
        with scope.entered(self._scope):
            call = op.read((), self._keywords(arrays) | {"backend": backend_for_cpu(op, self._scope)})
            plan = op.prepared(call, NumpyArrays()).plan
        values = plan.values_for(call)
        assert values is not None
        return plan, values

    def _run(self, library: ArrayLibrary, arrays: list[Any], **options: Any) -> None:
        plan, values = self._pinned()
        op = definition_of(self._name)
        keywords = self._keywords(arrays[-len(self._buffer_names) :]) | options  # A ticket may come first.
        with scope.entered(self._scope):
            for fast_path in plan.fast_paths:
                if fast_path.function((), keywords) is not NotImplemented:
                    return
            call = op.read((), keywords)
            call.views = {name: library.view(array) for name, array in call.arrays.items()}
            run = Run(op.label, plan, values, call, library).prepare_all()
            run.execute(written=[])
            if run.launches and not scope.is_warming_up():
                op._learn(run)  # noqa: SLF001  (it gives the plan a fast path, as the op's own calls do)


def _has_a_closed_kernel(plan: Plan) -> bool:
    return any(isinstance(step, KernelLaunch) and step.program.code is None for step in plan.steps)


def pinned_runner(site: Site) -> PinnedRunner:
    """Return the runner of a function's site on the CPU."""
    return _runner_in(site, f"{scope.preferred_backend()} {scope.wants_checks()}")


_runner_in = lru_cache(_MAX_REMEMBERED)(PinnedRunner)
