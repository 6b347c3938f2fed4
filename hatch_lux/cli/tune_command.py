"""`lux tune`: times each kernel's candidates on this machine, and writes the results to lux-variants.json."""

import json
import statistics
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ..config.recorded_times import RecordedTimes
from ..config.recorded_variant import RecordedVariant
from ..config.variant_record import VARIANT_RECORD, VariantRecord
from ..errors import ConfigError
from ..pipeline import to_stderr
from ..plan.thresholds import best_choice
from . import record_file
from .packages import importable, project_root
from .timing.messages import Case, Subject, Unusable, in_words
from .timing.search import Search
from .timing.station import Station
from .timing.supervisor import Crashed, Supervisor


def run(options: Namespace) -> int:
    package = importable(options.package)
    path = project_root(package, "lux tune") / VARIANT_RECORD
    earlier = VariantRecord.read(path).times  # A damaged record is reported before any kernel runs.

    results, has_failed = [], False
    with Supervisor(package, options.timeout) as supervisor:
        subjects = supervisor.ask(Station.subjects, options.kernels, options.backends)
        for subject in (subject for subject in subjects if subject.is_tuned):
            try:
                for search in _searches(supervisor, subject):
                    for times in () if options.again else earlier:
                        search.resume(times)
                    search.run(save=partial(_save, path))
                    results.append((search.label, search.times()))
            except Unusable as error:
                to_stderr(f"{subject} is not tuned, since {error}")
            except Crashed as crash:
                to_stderr(f"error: {subject} cannot be tuned: {crash}")
                has_failed = True
    if not results and not has_failed:
        need = (
            "an op or a timing.function, cases, and `tuning` params, several `sizes` for its block or Triton's configs"
        )
        raise ConfigError(f"{package} has nothing to tune here. A kernel needs {need}")

    if options.json:
        print(json.dumps({"results": [_as_json(times) for _, times in results]}, indent=2))
    else:
        for label, times in results:
            print("\n".join(_report(label, times)))
    if any(times.kept for _, times in results):
        to_stderr(f"the results are in {path}; commit it, and build again")
    has_a_bad_default = any(times.candidates[0].rejected for _, times in results)
    return 1 if has_failed or has_a_bad_default else 0


def _searches(supervisor: Supervisor, subject: Subject) -> list[Search]:
    """Return a search for each variant that the cases get by default."""
    groups: dict[tuple[RecordedVariant, ...], dict[Case, int]] = defaultdict(dict)
    for case in supervisor.ask(Station.cases, subject):
        try:
            pick = supervisor.ask(Station.pick, subject, case)
        except Unusable as error:
            to_stderr(f"warning: {subject} skips the case {case.call}: {error}")
        else:
            groups[pick.candidates][case] = pick.size
    return [Search(supervisor, subject, cases, candidates) for candidates, cases in groups.items() if candidates[1:]]


def _save(path: Path, times: RecordedTimes) -> None:
    """Add an entry to the record, and drop those that its device has for an earlier text of the kernel."""

    def is_outdated(other: RecordedTimes) -> bool:
        is_alike = (other.kernel, other.backend, other.device) == (times.kernel, times.backend, times.device)
        return is_alike and other.digest != times.digest

    def change(record: VariantRecord) -> VariantRecord:
        current = tuple(other for other in record.times if not is_outdated(other))
        return replace(record, times=current).with_times([times])

    record_file.update(path, change)


def _speedups(times: RecordedTimes) -> list[float]:
    """Return, for each case, the default's time over that of its winner."""
    default = times.candidates[0]
    if default.rejected or not times.kept:
        return []
    winners = dict(best_choice(times.cases, times.kept).by_size)
    cases = enumerate(times.cases)
    return [default.microseconds[index] / winners[case.size].microseconds[index] for index, case in cases]


def _steps(times: RecordedTimes) -> Iterator[tuple[int | None, RecordedVariant]]:
    """Yield each winner, after the size from which it serves."""
    if times.kept:
        starts, winners = best_choice(times.cases, times.kept).steps()
        yield from zip((None, *starts), (winner.variant for winner in winners), strict=True)


def _report(label: str, times: RecordedTimes) -> Iterator[str]:
    summary = f"{label}: kept {len(times.kept)} of {len(times.candidates)} candidates"
    if speedups := _speedups(times):
        mean = statistics.geometric_mean(speedups)
        summary += f", {mean:.2f}x as fast as the default, and up to {max(speedups):.2f}x"
    yield summary
    for start, variant in _steps(times):
        yield f"  from {start or 0:,}: {in_words(variant, times.default)}"
    for candidate in times.candidates:
        if candidate.rejected:
            yield f"  rejected {in_words(candidate.variant, times.default)}, as {candidate.rejected}"


def _as_json(times: RecordedTimes) -> dict[str, Any]:
    speedups = _speedups(times)
    return json.loads(times.text()) | {  # type: ignore[no-any-return]
        "picks": [{"from": start or 0, "variant": variant.to_json()} for start, variant in _steps(times)],
        "speedup": statistics.geometric_mean(speedups) if speedups else None,
    }
