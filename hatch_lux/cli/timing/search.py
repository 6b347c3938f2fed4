"""`Search`: tries the candidates for one variant of a kernel on its cases, and keeps the few that matter."""

import statistics
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from ...config.recorded_times import RecordedTimes, TimedCandidate, TimedCase
from ...config.recorded_variant import RecordedVariant
from ...pipeline import to_stderr
from ...plan.thresholds import worth_keeping
from .cases import Arguments, described
from .messages import Case, Subject, Unusable, in_words
from .station import Station
from .supervisor import Crashed, Supervisor

_ROUNDS = 5
_ROUNDS_FOR_THE_SLOW = 2
_SLOW = 2.0  # Times the best.
_VERIFY_TIMEOUTS = 10  # `lux verify` makes many launches, and may compile.
_MAX_REASON_CHARACTERS = 400


class _Restart(Exception):
    """A candidate has taken the station down. The others need the case loaded again."""


class Search:
    """`cases` has the size of each. `candidates` begin with the default."""

    def __init__(
        self, supervisor: Supervisor, subject: Subject, cases: dict[Case, int], candidates: tuple[RecordedVariant, ...]
    ) -> None:
        self._supervisor = supervisor
        self._subject = subject
        self._cases = cases
        self._default = candidates[0]
        self.label = f"{subject.kernel} ({in_words(self._default)}) on {subject.device}"
        self._done: list[TimedCase] = []
        self._candidates = {variant: TimedCandidate(variant) for variant in candidates}
        self._verified: set[RecordedVariant] = set()
        self._passed: set[RecordedVariant] = set()  # Every test of a winner.
        self._odd_calls: list[Arguments] | None = None
        self._compiles_ahead = True

    def times(self) -> RecordedTimes:
        """Return all that is known so far."""
        subject = self._subject
        return RecordedTimes(
            kernel=subject.kernel,
            backend=subject.backend,
            device=subject.device,
            architecture=subject.architecture,
            digest=subject.digest,
            compiler=subject.compiler,
            cases=tuple(self._done),
            candidates=tuple(self._candidates.values()),
        )

    def resume(self, earlier: RecordedTimes) -> None:
        """Go on from an entry of the record, if it is for this very search."""
        own = self.times()
        is_current = (earlier.key, earlier.digest, earlier.compiler) == (own.key, own.digest, own.compiler)
        candidates = {candidate.variant: candidate for candidate in earlier.candidates}
        timed_cases = [TimedCase(case.call, size) for case, size in self._cases.items()]
        if is_current and candidates.keys() == self._candidates.keys() and set(earlier.cases) <= set(timed_cases):
            self._done = list(earlier.cases)
            self._candidates = candidates

    def run(self, save: Callable[[RecordedTimes], None]) -> None:
        """Time the cases that are left, and choose the winners. `save` gets each result as it comes."""
        for number, (case, size) in enumerate(self._cases.items(), 1):
            if TimedCase(case.call, size) in self._done:
                continue
            medians = self._measure(case)
            if not medians:
                return  # The case may be at fault, so nothing of it is saved.
            self._done.append(TimedCase(case.call, size))
            for variant, median in medians.items():
                times = (*self._candidates[variant].microseconds, float(f"{median:.4g}"))
                self._candidates[variant] = TimedCandidate(variant, times)
            save(self.times())
            best = min(medians, key=medians.__getitem__)
            result = f"{medians[best]:,.1f} us with {in_words(best, self._default)}"
            to_stderr(f"{self.label}, case {number} of {len(self._cases)}, {case.call}: {result}")
        if not self.times().kept:
            self._keep_winners()
            save(self.times())

    def _in_the_running(self) -> list[RecordedVariant]:
        return [variant for variant, candidate in self._candidates.items() if not candidate.rejected]

    def _reject(self, variant: RecordedVariant, reason: str) -> None:
        reason = " ".join(reason.split())[:_MAX_REASON_CHARACTERS]
        self._candidates[variant] = TimedCandidate(variant, rejected=reason)
        to_stderr(f"{self.label}: rejected {in_words(variant, self._default)}, as {reason}")

    def _measure(self, case: Case) -> dict[RecordedVariant, float]:
        while self._in_the_running():
            with suppress(_Restart):
                self._load(case)
                self._check_all()
                return self._time_all()
        return {}

    def _load(self, case: Case) -> None:
        self._supervisor.ask(Station.load, self._subject, case)
        if self._compiles_ahead:
            try:
                self._supervisor.ask(Station.compile_ahead, self._in_the_running())
            except Crashed:  # One by one, it shows whose fault that is.
                self._compiles_ahead = False
                raise _Restart from None

    def _check_all(self) -> None:
        """Check each candidate. The first to pass is what the others are compared with, so it is verified."""
        supervisor = self._supervisor
        for variant in self._in_the_running():
            try:
                supervisor.ask(Station.prepare, variant)
                if variant == self._in_the_running()[0]:
                    self._verify(variant)
                supervisor.within(supervisor.timeout, Station.check, variant)
            except Unusable as error:
                self._reject(variant, str(error))
            except Crashed as crash:
                self._reject(variant, f"it crashed or hung: {crash}")
                raise _Restart from None

    def _verify(self, variant: RecordedVariant) -> None:
        if variant not in self._verified:
            seconds = _VERIFY_TIMEOUTS * self._supervisor.timeout
            is_compared = self._supervisor.within(seconds, Station.verify, self._subject, variant)
            if not is_compared and self._candidates[self._default].rejected:
                raise Unusable("the default is rejected, and no reference tells what is right")
            self._verified.add(variant)

    def _time_all(self) -> dict[RecordedVariant, float]:
        """Time in rounds, each in another order. So a device that warms up or slows down favours no candidate."""
        samples: dict[RecordedVariant, list[float]] = {variant: [] for variant in self._in_the_running()}
        timed = list(samples)
        for number in range(1, _ROUNDS + 1):
            for variant in timed:
                try:
                    samples[variant] += self._supervisor.within(self._supervisor.timeout, Station.time, variant)
                except Crashed as crash:
                    self._reject(variant, f"it crashed or hung: {crash}")
                    raise _Restart from None
            if number == _ROUNDS_FOR_THE_SLOW and timed:
                best = min(map(min, samples.values()))
                timed = [variant for variant in timed if min(samples[variant]) < _SLOW * best]
            timed.reverse()
        return {variant: statistics.median(times) for variant, times in samples.items()}

    def _keep_winners(self) -> None:
        """Choose the winners, and choose again without one that fails a further test."""
        while candidates := [self._candidates[variant] for variant in self._in_the_running()]:
            winners = worth_keeping(self._done, candidates)
            if all([self._passes(winner.variant) for winner in winners]):  # noqa: C419  (each is tried)
                self._candidates |= {winner.variant: replace(winner, is_kept=True) for winner in winners}
                return

    def _passes(self, variant: RecordedVariant) -> bool:
        if variant in self._passed:
            return True
        try:
            self._verify(variant)
            if variant != self._in_the_running()[0]:
                self._check_on_odd_calls(variant)
            self._passed.add(variant)
        except Unusable as error:
            self._reject(variant, str(error))
        except Crashed as crash:
            self._reject(variant, f"it crashed or hung: {crash}")
        return variant in self._passed

    def _check_on_odd_calls(self, winner: RecordedVariant) -> None:
        """Raise Unusable unless a winner agrees with the default on shapes that were not timed."""
        smallest = min(self._cases, key=self._cases.__getitem__)
        if self._odd_calls is None:
            self._odd_calls = self._supervisor.ask(Station.odd_calls, self._subject, smallest, self._default)
            if not self._odd_calls:
                to_stderr(f"warning: {self.label}: its winners are compared with the default only on its cases")
        for call in list(self._odd_calls):
            try:
                self._supervisor.ask(Station.load_call, self._subject, smallest.start, call)
                self._supervisor.ask(Station.prepare, self._in_the_running()[0])
                self._supervisor.within(self._supervisor.timeout, Station.check, self._in_the_running()[0])
            except (Unusable, Crashed) as error:
                to_stderr(f"warning: {self.label}: the default fails on {described(call)}: {error}")
                self._odd_calls.remove(call)
                continue
            try:
                if self._takes_the_call(winner):
                    self._supervisor.within(self._supervisor.timeout, Station.check, winner)
            except (Unusable, Crashed) as error:
                raise Unusable(f"it fails on {described(call)}, which the default takes: {error}") from None

    def _takes_the_call(self, winner: RecordedVariant) -> bool:
        """Prepare a winner. It may refuse the call of a table's op, which then gets the default."""
        try:
            self._supervisor.ask(Station.prepare, winner)
        except Unusable:
            if self._subject.is_a_function:
                raise
            return False
        return True
