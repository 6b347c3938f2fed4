"""`lux bench`: prints each op's time, bandwidth and host cost on its cases."""

import json
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from lux_runtime.tools.results import aligned

from ..emit import output
from ..errors import ConfigError
from ..pipeline import to_stderr
from .packages import importable
from .timing import chart
from .timing.messages import BenchResult, Case, Subject, Unusable, in_words
from .timing.station import Station
from .timing.supervisor import Crashed, Supervisor

_HEADINGS = ("kernel", "backend", "variant", "call", "time (us)", "GB/s", "host (us)")


def run(options: Namespace) -> int:
    package = importable(options.package)
    if options.svg and not Path(options.svg).parent.is_dir():
        raise ConfigError(f"--svg: there is no folder {Path(options.svg).parent}")

    with Supervisor(package, options.timeout) as supervisor:
        subjects = supervisor.ask(Station.subjects, options.kernels, options.backends)
        outcomes = [outcome for subject in subjects for outcome in _bench(supervisor, subject)]
    results = [outcome for outcome in outcomes if outcome is not None]
    if not outcomes:
        raise ConfigError(f"{package} has nothing to time here. A kernel needs an op or a timing.function, and cases")

    if options.json:
        print(json.dumps({"results": [vars(result) for result in results]}, indent=2))
    else:
        print("\n".join(aligned([_HEADINGS, *map(_row, results)])))
    if options.svg:
        output.replace_file(Path(options.svg), chart.svg(results).encode())
    return 0 if len(results) == len(outcomes) else 1


def _bench(supervisor: Supervisor, subject: Subject) -> Iterator[BenchResult | None]:
    """Yield a result for each case that can be called, and None for each that fails."""
    try:
        cases = supervisor.ask(Station.cases, subject)
    except Unusable as error:
        to_stderr(f"{subject} is not timed, since {error}")
        return
    if cases:
        to_stderr(f"timing {subject}")
    for case in cases:
        try:
            yield _result(supervisor, subject, case)
        except Unusable as error:
            to_stderr(f"warning: {subject} skips the case {case.call}: {error}")
        except Crashed as crash:
            to_stderr(f"error: {subject} crashed or hung on {case.call}: {crash}")
            yield None


def _result(supervisor: Supervisor, subject: Subject, case: Case) -> BenchResult:
    supervisor.ask(Station.load, subject, case)
    supervisor.ask(Station.prepare_call)
    measurement = supervisor.within(supervisor.timeout, Station.measure_call)
    return BenchResult(
        kernel=subject.kernel,
        backend=subject.backend,
        device=subject.device,
        named=in_words(case.start),
        variant=measurement.variant,
        call=case.call,
        nbytes=measurement.nbytes,
        microseconds=measurement.microseconds,
        gigabytes_per_second=measurement.nbytes / measurement.microseconds / 1000,
        host_microseconds=measurement.host_microseconds,
    )


def _row(result: BenchResult) -> tuple[str, ...]:
    figures = result.microseconds, result.gigabytes_per_second, result.host_microseconds
    texts = ["" if figure is None else f"{figure:,.1f}" for figure in figures]
    return result.kernel, result.backend, result.variant, result.call, *texts
