"""`Station`: all that touches a device. It lives in a child process, and a command calls its methods one by one."""

import os
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from lux_runtime.backends import AUTOMATIC, BACKENDS, WITH_KERNELS, backend_of_files
from lux_runtime.launch.scope import preferred_backend
from lux_runtime.model.timing import Fingerprint

from ...config.recorded_variant import RecordedVariant
from ...errors import ConfigError, suggestion
from . import clocks, odd_calls
from .cases import Arguments, calls_of, named
from .kernels import TimedKernel, timed_kernels
from .messages import Case, Measurement, Pick, Subject, Unusable
from .runs import CaseRuns
from .runtime import Runtime

_SAMPLES_IN_A_ROUND = 3
_LONG_MICROSECONDS = 1000  # A run that takes so long is steady enough to be timed once in a round.
_BENCH_ROUNDS = 7
_HOST_CALLS = 24  # The first eight or so have no fast path yet.


class Station:
    _kernel: TimedKernel  # These are of the case that was loaded last.
    _device: Any
    _start: RecordedVariant

    def __init__(self, package: str) -> None:
        self._runtime = Runtime(package)
        self._kernels = {kernel.name: kernel for kernel in timed_kernels(self._runtime, package)}
        self._clocks: dict[str, clocks.Clock] = {}
        self._calls: dict[RecordedVariant, list[Arguments]] = {}  # Only the last, as they may be large.
        self._runs: list[CaseRuns] = []  # Likewise.

    # What there is to time

    def subjects(self, names: list[str], backends: list[str]) -> list[Subject]:
        known = {name: [kernel.name] for name, kernel in self._kernels.items()}
        for name in self._kernels:
            known.setdefault(name.partition(".")[0], []).append(name)
        for name in names:
            if name not in known:
                raise ConfigError(
                    f"no kernel with an op or a timing.function is called {name}; {suggestion(name, known)}"
                )
        chosen = dict.fromkeys(kernel for name in names or self._kernels for kernel in known[name])
        backends = backends or list(filter(None, [preferred_backend()]))
        return [subject for name in chosen for subject in self._subjects_of(self._kernels[name], backends)]

    def _subjects_of(self, kernel: TimedKernel, backends: list[str]) -> Iterator[Subject]:
        own_backends = {twin.backend for twin in kernel.info.implementations}
        devices = []
        for backend in backends or [name for name in AUTOMATIC if name in WITH_KERNELS]:
            try:
                if backend not in BACKENDS or backend_of_files(backend) in own_backends:
                    devices.append(self._open(backend))
            except self._runtime.lux.LuxError as error:
                if backends:
                    raise ConfigError(f"cannot time on {backend}: {error}") from None
        if not backends:
            devices = [device for device in devices if device.is_a_gpu()] or devices[:1]
        fingerprints = {fingerprint.backend: fingerprint for fingerprint in kernel.timing.fingerprints}
        for device in devices:
            fingerprint = fingerprints.get(backend_of_files(device.backend), Fingerprint("", ""))
            place = device.backend, device.model, device.architecture
            build = fingerprint.digest, fingerprint.compiler
            yield Subject(kernel.name, *place, *build, is_tuned=kernel.is_tuned(), is_a_function=kernel.table is None)

    def _open(self, backend: str) -> Any:
        return self._runtime.module("backends.devices").open_device(backend)

    def cases(self, subject: Subject) -> list[Case]:
        """Return the cases of each variant that the backend has code for."""
        kernel, found = self._kernels[subject.kernel], []
        for start in kernel.starts():
            if self._has_code_for(kernel, start, subject.backend):
                found += [Case(start, index, call) for index, call in enumerate(named(self._calls_of(start)))]
        return found

    def _has_code_for(self, kernel: TimedKernel, start: RecordedVariant, backend: str) -> bool:
        """Tell whether the table lets a variant run on a backend, as a guard or a language's dtypes may not."""
        choice = self._runtime.module("package.choice")
        query = choice.KernelQuery(kernel.variant(start), backend=backend, is_named=True)
        file = self._runtime.module("tools.trial").file_on(kernel.info, backend)
        with suppress(self._runtime.lux.ArgumentError):  # The call may yet give what the variant lacks.
            try:
                choice.Candidate(kernel.info, query, backend, file).check(self._open(backend))
            except self._runtime.lux.BackendUnavailable:
                return False
        return True

    def _calls_of(self, start: RecordedVariant) -> list[Arguments]:
        if start not in self._calls:
            self._calls.clear()
            self._calls[start] = calls_of(self._kernels[start.kernel], start)
        return self._calls[start]

    def pick(self, subject: Subject, case: Case) -> Pick:
        return self._allocate(subject, case.start, self._call_of(case)).pick()

    def _call_of(self, case: Case) -> Arguments:
        return self._calls_of(case.start)[case.index]

    def odd_calls(self, subject: Subject, case: Case, default: RecordedVariant) -> list[Arguments]:
        """Return calls of other shapes than a case's, which get the same default and which that takes."""

        def is_taken(arguments: Arguments) -> bool:
            try:
                runs = self._allocate(subject, case.start, arguments)
                runs.prepared(default)
                return runs.pick().candidates[0] == default
            except Exception:  # A function's body may refuse a shape in any way.
                return False

        arguments = self._call_of(case)
        if odd_calls.has_values_that_matter(arguments):
            return []
        if subject.is_a_function:
            return list(odd_calls.beside(arguments, is_taken, self._open(subject.backend).is_a_gpu()))
        return list(filter(is_taken, odd_calls.from_the_contract(self._trial(subject, default))))

    # One case

    def _allocate(self, subject: Subject, start: RecordedVariant, arguments: Arguments) -> CaseRuns:
        self._kernel, self._device, self._start = self._kernels[subject.kernel], self._open(subject.backend), start
        self._runs.clear()
        self._runs.append(CaseRuns(self._kernel, self._device, start, arguments))
        return self._runs[0]

    def load(self, subject: Subject, case: Case) -> None:
        self.load_call(subject, case.start, self._call_of(case))
        if subject.backend not in self._clocks:
            self._clocks[subject.backend] = clocks.clock_for(self._runtime, self._device)

    def load_call(self, subject: Subject, start: RecordedVariant, arguments: Arguments) -> None:
        self._allocate(subject, start, arguments).arrays.fill_inputs()

    def compile_ahead(self, candidates: list[RecordedVariant]) -> None:
        """Compile on all cores what was not precompiled. `prepare` then tells of any error."""
        if BACKENDS[backend_of_files(self._device.backend)].has_targets:
            with ThreadPoolExecutor(os.cpu_count()) as threads:
                for candidate in candidates:
                    threads.submit(self._runs[0].prepared, candidate)

    def prepare(self, candidate: RecordedVariant) -> None:
        try:
            self._runs[0].replay(candidate)
        except Unusable as error:
            raise Unusable(f"it does not fit: {error}") from None

    def check(self, candidate: RecordedVariant) -> None:
        self._runs[0].check(candidate)

    def verify(self, subject: Subject, candidate: RecordedVariant) -> bool:
        """Give a candidate the test of `lux verify`. Tell whether that had a reference or a twin to compare it with."""
        trial = self._trial(subject, candidate)
        result = trial.run()
        if result.status == "fail":
            raise Unusable(f"it fails the test of `lux verify`: {result.detail}")
        if result.status == "untried" and (problem := trial.problem_in_place()):
            raise Unusable(f"it fails in place: {problem}")
        return result.status == "pass" and bool(result.compared_with)

    def _trial(self, subject: Subject, candidate: RecordedVariant) -> Any:
        kernel = self._kernels[subject.kernel]
        trial = self._runtime.module("tools.trial").Trial
        return trial(kernel.family, kernel.info, kernel.variant(candidate), subject.backend)

    def time(self, candidate: RecordedVariant | None) -> list[float]:
        """Return the microseconds of a candidate's runs in one round."""
        runs, clock = self._runs[0], self._clocks[self._device.backend]
        times = [clock.microseconds(runs.arrays.restore, runs.replay(candidate).run)]
        while len(times) < _SAMPLES_IN_A_ROUND and times[0] < _LONG_MICROSECONDS:
            times.append(clock.microseconds(runs.arrays.restore, runs.replay(candidate).run))
        return times

    def prepare_call(self) -> None:
        self._runs[0].replay(None)

    def measure_call(self) -> Measurement:
        """Time the case as a user would call it."""
        runs = self._runs[0]
        replay = runs.replay(None)
        self.time(None)  # To warm up.
        times = [microseconds for _ in range(_BENCH_ROUNDS) for microseconds in self.time(None)]
        variants = dict.fromkeys(_variant_of(launch.program) for launch in replay.launches)
        return Measurement(
            variant="; ".join(variants),
            nbytes=sum(array.nbytes for array in (*runs.arrays.inputs.values(), *replay.written.values())),
            microseconds=statistics.median(times),
            host_microseconds=self._host_microseconds() if self._device.is_a_gpu() else None,
        )

    def _host_microseconds(self) -> float:
        op, definition = self._kernel.op(self._start), self._kernel.definition(self._start)
        given = definition.read((), self._runs[0].arrays.arguments).given
        args, keywords = definition.spelled(tuple(given[name] for name in definition.argument_names))
        times = []
        for _ in range(_HOST_CALLS):
            started = time.perf_counter()
            op(*args, **keywords)
            times.append(time.perf_counter() - started)
        self._device.synchronize()
        return 1e6 * statistics.median(times[_HOST_CALLS // 2 :])


def _variant_of(program: Any) -> str:
    return str(program.info.specialization)
