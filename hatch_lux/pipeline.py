"""The one pipeline behind the Hatch hook, the setuptools command and the command line."""

import sys
import time
from dataclasses import dataclass

from lux_runtime.model.errors import LuxError

from .compile import schedule as compile
from .compile.schedule import Results, Say
from .config.project import PARITY_RECORD, Project
from .emit import output
from .emit import package as emit
from .emit.assemble import Assembled, assemble
from .emit.parity_record import Record
from .errors import BuildError
from .plan import discover
from .plan import entry_points as plan
from .plan.discover import File


def to_stderr(message: str) -> None:
    print(f"lux: {message}", file=sys.stderr, flush=True)


@dataclass(frozen=True)
class Checked:
    files: list[File]
    planned: list[plan.Planned]
    results: Results
    errors: dict[str, LuxError]  # The first of each file that failed.
    notes: list[str]


def check(project: Project, found: list[File], say: Say = to_stderr) -> Checked:
    """Compile every file, going on past those that fail."""
    files = [discover.scan(project, file) for file in discover.gather(project, found)]
    discover.check_names([file for file in files if file.declarations])
    planned = plan.plan(project.config, files)
    parts = [part for item in planned for part in item.parts]
    requests = {request: part.recipe.validate for part in parts for _, request in part.compiles}
    results = compile.run(requests, say)
    errors: dict[str, LuxError] = {file.name: file.error for file in files if file.error}
    notes = [*discover.warnings(files), *plan.warnings(planned)]
    for request in requests:
        outcome = results.outcomes[request]
        notes += (*outcome.notes, *(outcome.compiled.notes if outcome.compiled else ()))
        if outcome.error:
            errors.setdefault(request.sources.main, outcome.error)
    notes += filter(None, [results.validation])
    return Checked(files, planned, results, errors, list(dict.fromkeys(notes)))


@dataclass(frozen=True)
class Built:
    inputs: list[str]
    outputs: list[str]  # Below the generated package.
    summary: dict[str, int | list[str]]


def build(project: Project, say: Say = to_stderr) -> Built:
    """Generate the package. Nothing is written unless every kernel compiled."""
    started = time.monotonic()
    record = Record.read(project.root / PARITY_RECORD)
    checked = check(project, discover.find(project), say)
    for note in checked.notes:
        say(note)
    if checked.errors:
        messages = dict.fromkeys(map(str, checked.errors.values()))
        raise BuildError("\n\n".join((*messages, f"failed to compile {', '.join(checked.errors)}")))
    if not checked.planned:
        raise discover.nothing_in(project)
    families = assemble(project.config, checked.planned, checked.results.outcomes, record)
    texts = emit.package(families, bundled=project.config.runtime == "bundled")
    output.write(project.output, texts)
    summary = _summary(families, checked.results, texts)
    counts = ", ".join(
        f"{len(value) if isinstance(value, list) else value:,} {key.replace('_', ' ')}"
        for key, value in summary.items()
    )
    say(f"{project.module}: {counts}, in {time.monotonic() - started:.1f} s")
    return Built(list(dict.fromkeys(name for file in checked.files for name in file.inputs)), list(texts), summary)


def _summary(families: list[Assembled], results: Results, texts: dict[str, str]) -> dict[str, int | list[str]]:
    entries = [entry for family in families for entry in family.entry_points]
    builds = [[build for found in entry.implementations for build in found.builds] for entry in entries]
    return {
        "families": len(families),
        "entry_points": len(entries),
        "variants": sum(len({build.variant for build in some}) for some in builds),
        "targets": list(dict.fromkeys(target for some in builds for build in some for target, _ in build.binaries)),
        "bytes": sum(map(len, texts.values())),
        "jobs": len(results.outcomes),
        "cache_hits": results.cache_hits,
    }
