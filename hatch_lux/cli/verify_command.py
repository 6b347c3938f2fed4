"""`lux verify`: runs every variant on every backend, against its reference or its twin."""

import json
import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from importlib import import_module
from types import ModuleType

from lux_runtime.backends import BACKENDS, WITH_KERNELS
from lux_runtime.tools import parity
from lux_runtime.tools.results import NO_ANSWER, NOTHING_TO_COMPARE, REFERENCE, Result, table, unverified

from ..config.project import PARITY_RECORD
from ..emit import output
from ..emit.parity_record import ParityRecord
from .packages import importable, project_root


def run(options: Namespace) -> int:
    package = importable(options.package)
    record_path = project_root(package, "--record") / PARITY_RECORD if options.record else None
    # A damaged record is reported before any kernel runs.
    record = ParityRecord.read(record_path) if record_path else ParityRecord()

    results = list(_verify(package, options.backends))
    counts = Counter(result.status for result in results)
    if options.json:
        print(json.dumps({"results": [vars(result) for result in results]}, indent=2))
    else:
        print(table(results))
        print(f"{counts['pass']} passed, {counts['fail']} failed, {counts['untried']} untried")

    comparable = [result for result in results if not result.detail.startswith((NOTHING_TO_COMPARE, NO_ANSWER))]
    is_asked_for = options.backends or comparable
    has_run_nothing = counts["untried"] == len(results)
    if has_run_nothing:
        print("lux: nothing could be verified; each untried check has its reason beside it", file=sys.stderr)
    if missed := unverified(results):
        print(f"lux: {missed}", file=sys.stderr)
    if record_path:
        output.replace_file(record_path, record.updated(results).text().encode())
        print(f"lux: wrote {record_path}; commit it, and build again", file=sys.stderr)
    return 1 if counts["fail"] or missed or (has_run_nothing and is_asked_for) else 0


def verifiers(package: str, backends: list[str] | None) -> dict[ModuleType, list[str]]:
    """Return the `parity` of each runtime that verifies a package, with the backends that it serves.

    That is the package's own runtime, since its users get that one. Ours serves where that one cannot: a minimal one
    has no `run`, and one from before the checks on the CPU has no `trials`.
    """
    own_parity = import_module(import_module(package).lux.verify.__module__)
    served: dict[ModuleType, list[str]] = {}
    for backend in backends or WITH_KERNELS:
        is_able = hasattr(own_parity, "trials" if BACKENDS[backend].emulates else "run")
        verifier = own_parity if is_able else parity
        served.setdefault(verifier, []).append(backend)
    return served


def _verify(package: str, backends: list[str] | None) -> Iterator[Result]:
    for verifier, served in verifiers(package, backends).items():
        for result in verifier.run(package, served):
            fields = {name: value for name, value in vars(result).items() if name in Result.__annotations__}
            # An older runtime compares with nothing but the reference, and has its own words for the lack of one.
            if result.status != "untried":
                fields.setdefault("compared_with", REFERENCE)
            elif result.detail == getattr(verifier, "NOTHING_TO_COMPARE", None):
                fields["detail"] = NOTHING_TO_COMPARE
            yield Result(**fields)
