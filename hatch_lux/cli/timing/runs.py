"""`CaseRuns`: one case on a device, with each candidate ready to be run, compared and timed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy

from lux_runtime.ops.call import as_outputs
from lux_runtime.tools.comparison import POISON, between_twins, compare_output
from lux_runtime.tools.results import DEFAULT_TOLERANCES

from ...config.recorded_variant import RecordedVariant
from .arrays import CaseArrays, sample_of
from .cases import Arguments
from .kernels import TimedKernel
from .messages import Pick, Unusable

Samples = dict[str, Any]  # Of the arrays that a run has written, by their names and types.

_OTHER_POISON = POISON | 0x80


class _HasPicked(Exception):
    """It ends a trace that has told all that was asked."""


@dataclass(frozen=True)
class Replay:
    """A call's steps, as a capture. So the host does the same for any of them."""

    run: Callable[[], None]
    written: dict[str, Any]
    launches: list[Any]

    def has_atomics(self) -> bool:
        return any(access.is_atomic for launch in self.launches for access in launch.program.signature.accesses)


class CaseRuns:
    def __init__(self, kernel: TimedKernel, device: Any, start: RecordedVariant, arguments: Arguments) -> None:
        self._kernel = kernel
        self._device = device
        self._start = start
        self._lux = kernel.runtime.lux
        self.arrays = CaseArrays(kernel.runtime, device, arguments, kernel.definition(start).mutated)
        self._tolerances = DEFAULT_TOLERANCES | {name: (rtol, atol) for name, rtol, atol in kernel.info.tolerances}
        self._definitions: dict[RecordedVariant | None, Any] = {}  # Each keeps its candidate's plan.
        self._replays: dict[RecordedVariant | None, Replay] = {}
        self._expected: Samples | None = None

    def pick(self) -> Pick:
        """Trace the call as far as its choice of a variant."""

        def stop(default: Any, size: Any) -> None:
            raise _HasPicked(default, int(size))

        try:
            with self._picking(stop):
                self._prepared(self._kernel.definition(self._start))
        except _HasPicked as picked:
            default, size = picked.args
            return Pick(size, self._kernel.candidates(default, self._device))
        raise Unusable(f"it picks no variant of {self._kernel.name}. A function does that with `.tuned(size)`")

    @contextmanager
    def _picking(self, choose: Callable[[Any, Any], Any]) -> Iterator[None]:
        """Have `choose` make each pick that has the default of this kernel's first. Any other gets its default."""
        defaults = []

        def pick(info: Any, default: Any, size: Any) -> Any:
            if info is not self._kernel.info:
                return default
            defaults.append(default)
            return choose(default, size) if default == defaults[0] else default

        tuner = self._kernel.runtime.module("package.tuning").tuner
        token = tuner.set(pick)
        try:
            yield
        finally:
            tuner.reset(token)

    def _prepared(self, definition: Any) -> Any:
        try:
            call = definition.read((), self.arrays.arguments | {"backend": self._device.backend})
            return definition.prepared(call, self.arrays.library())
        except (self._lux.LuxError, ValueError, AssertionError) as error:  # A function's body may raise those.
            raise Unusable(str(error)) from None

    def prepared(self, candidate: RecordedVariant | None) -> Any:
        """Return a run that has loaded its kernels and passed its checks. With None, it picks as a user's call does."""
        if candidate not in self._definitions:
            self._definitions[candidate] = self._kernel.definition(self._start)
        if candidate is None:
            return self._prepared(self._definitions[candidate])
        with self._picking(lambda default, size: self._kernel.variant(candidate)):
            return self._prepared(self._definitions[candidate])

    def replay(self, candidate: RecordedVariant | None) -> Replay:
        if candidate not in self._replays:
            with self._lux.capture() as steps:
                run = self.prepared(candidate)
                run.execute(written=[])
            written = dict(self.arrays.mutated)
            for position, output in enumerate(as_outputs(run.result)):
                if output is not None:
                    written[self._definitions[candidate].output_name(position)] = output
            self._replays[candidate] = Replay(steps, written, list(run.launches))
        return self._replays[candidate]

    def check(self, candidate: RecordedVariant) -> None:
        """Run a candidate twice. Raise Unusable unless it agrees with itself, and with the first that did so."""
        replay = self.replay(candidate)
        first, second = self._samples(replay, POISON), self._samples(replay, _OTHER_POISON)
        if not self.arrays.have_bands_of(_OTHER_POISON):
            problem = "it writes past the end of an array"
        elif self._expected is not None and (problem := self._difference(first, self._expected)):
            problem = f"its result is not the default's: {problem}"
        elif problem := self._difference(second, first, is_exact=not replay.has_atomics()):
            problem = f"it does not repeat its own result, as after a race, a stray read or no write: {problem}"
        if problem:
            self.arrays.fill_inputs()  # It may have written anywhere.
            raise Unusable(problem)
        if self._expected is None:
            self._expected = first

    def _samples(self, replay: Replay, poison: int) -> Samples:
        self.arrays.restore()
        self.arrays.poison(poison)
        replay.run()
        self._device.synchronize()
        return {
            f"{name} ({array.dtype}{list(array.shape)})": sample_of(array) for name, array in replay.written.items()
        }

    def _difference(self, actual: Samples, expected: Samples, is_exact: bool = False) -> str:
        if actual.keys() != expected.keys():
            return f"it has {', '.join(actual)}, and not {', '.join(expected)}"
        for name, sample in actual.items():
            if not numpy.array_equal(sample.view("uint8"), expected[name].view("uint8")):
                tolerances = {} if is_exact else between_twins(self._tolerances, expected[name])
                for _, problem in compare_output("sample", sample, expected[name], tolerances):
                    if problem:
                        return f"in {name}, {problem}"
        return ""
