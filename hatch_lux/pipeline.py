"""The one pipeline behind the build hooks, the wrapping backend and the command line."""

import os
import sys
import time
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import partial
from itertools import count

from lux_compiler.build_time import languages
from lux_runtime.model.compilation import Request
from lux_runtime.model.errors import CompileError, LuxError
from lux_runtime.model.signature import Signature
from lux_runtime.model.variants import Specialization

from .compile import schedule
from .compile.jobs import Say
from .compile.schedule import Results
from .config.project import PARITY_RECORD, Project
from .emit import output, receipt
from .emit.parity_record import ParityRecord
from .emit.receipt import Summary
from .errors import BuildError, counted
from .plan import (
    checks,
    discover,
    dry_runs,
    optional_variants,
    recorded,
    recorded_compiles,
    runnable,
    scan,
    tuning,
    wheels,
)
from .plan.entry_points import plan
from .plan.model import KernelFile, PlannedCompile, PlannedEntryPoint


@dataclass(frozen=True)
class Checked:
    """What was planned and compiled, and what went wrong."""

    files: list[KernelFile]
    entry_points: list[PlannedEntryPoint]
    results: Results
    errors: dict[str, LuxError]  # The first error of each file that failed, by the file's name.
    notes: list[str]

    def signatures(self) -> dict[tuple[str, str], Signature]:
        """Return the first that each entry point was compiled with, by its file's name and its own."""
        signatures: dict[tuple[str, str], Signature] = {}
        for request, outcome in self.results.outcomes.items():
            if compiled := outcome.compiled:
                for signature in (*compiled.signatures, *(instance.signature for instance in compiled.instances)):
                    signatures.setdefault((request.sources.main, signature.name), signature)
        return signatures


@dataclass(frozen=True)
class Built:
    """What a build has read and written."""

    # The portable names of the kernel files and their headers, but for Python's. Those hold host code.
    inputs: list[str]
    read_by_compilers: dict[str, set[str]]  # For each kernel file, the paths that nvcc has read for itself.
    outputs: list[str]  # Paths below the generated package.
    summary: Summary


def to_stderr(message: str) -> None:
    print(f"lux: {message}", file=sys.stderr, flush=True)


def build(project: Project, say: Say = to_stderr) -> Built:
    """Generate the package. Nothing is written unless every kernel compiled."""
    started = time.monotonic()
    project = _with_an_obtainable_launcher(project, say)
    parity_record = ParityRecord.read(project.root / PARITY_RECORD)
    checked = _check_or_raise(project, discover.find(project), say, warn=say)
    discover.check_each_folder(project, [file for file in checked.files if file.declarations])

    for folder in output.remove_old_packages(project):
        say(f"removed the package that an earlier build generated in {folder}")
    entry_points, results = _with_cpu_libraries(project, checked, say)
    key = receipt.key_of(project, checked.files, results)
    written = receipt.read(key, project)
    if written is None:
        from .emit.package import generate  # A rebuild with no change has no need of it.

        written = generate(project, entry_points, results.outcomes, parity_record)
        receipt.write(key, project, written)

    summary = written.summary | {"jobs": len(results.outcomes), "cache_hits": results.cache_hits}
    say(f"{project.module}: {_counts(summary)}, in {time.monotonic() - started:.1f} s")
    inputs = dict.fromkeys(name for file in checked.files if not file.is_triton for name in file.inputs)
    return Built(list(inputs), _read_by_compilers(results), written.outputs, summary)


def build_family(project: Project, files: list[KernelFile], module: str, warn: Say) -> set[str]:
    """Generate one family's module anew, and leave the rest. Return the paths that nvcc has read for itself.

    `warn` gets the warnings, without the reports of progress.
    """
    from .emit.package import generate_family

    parity_record = ParityRecord.read(project.root / PARITY_RECORD)
    checked = _check_or_raise(project, files, to_stderr, warn)
    entry_points, results = _with_cpu_libraries(project, checked, to_stderr)
    generate_family(project, module, entry_points, results.outcomes, parity_record)
    return set().union(*_read_by_compilers(results).values())


def build_index(project: Project, files: list[KernelFile]) -> None:
    """Generate all of the package but for the families, which are those of these files. This compiles nothing."""
    from .emit.package import generate_index

    generate_index(_with_an_obtainable_launcher(project, to_stderr), files)


def _check_or_raise(project: Project, files: list[KernelFile], say: Say, warn: Say) -> Checked:
    checked = check(project, files, say)
    for note in checked.notes:
        warn(note)
    if checked.errors:
        raise _failure(checked.errors)
    return checked


def _read_by_compilers(results: Results) -> dict[str, set[str]]:
    paths: dict[str, set[str]] = defaultdict(set)
    for request, compiled in results.compiles.items():
        paths[request.sources.main].update(path for path, _ in compiled.system_headers if os.path.isabs(path))
    return dict(paths)


def _with_an_obtainable_launcher(project: Project, say: Say) -> Project:
    config = project.config
    if config.cuda.launcher != "native":
        return project
    from .compile import native_launcher  # It loads a part of the CUDA backend.

    if native_launcher.is_obtainable():
        return project
    say("warning: ziglang has no wheel for this system, so the package gets the Python launcher and not the native one")
    return replace(project, config=replace(config, cuda=replace(config.cuda, launcher="python")))


def _with_cpu_libraries(project: Project, checked: Checked, say: Say) -> tuple[list[PlannedEntryPoint], Results]:
    if cpu_targets := project.config.cpu.targets:
        from .compile import cpu_libraries  # It loads what runs workers.

        if wheels.has_zig(wheels.this_system()) or cpu_libraries.has_compiler():
            return cpu_libraries.add(cpu_targets, checked.entry_points, checked.results, say)
        say("warning: ziglang has no wheel for this system, so nothing is precompiled for cpu.targets")
    return checked.entry_points, checked.results


def check(project: Project, unread_files: list[KernelFile], say: Say = to_stderr, is_thorough: bool = False) -> Checked:
    """Compile every file, going on past those that fail.

    With `is_thorough`, what a build would not ship is compiled too, and its failure is an error.
    """
    used_languages = dict.fromkeys(languages.get(file.file_type) for file in unread_files)
    for language in used_languages:
        language.prepare()
    config = project.config
    files = [scan.scan(config, file) for file in discover.gather(project, unread_files)]
    results = _run(dry_runs.for_unknown_names(config, files), Results(), say)
    files = scan.reconcile(files, results.compiles)
    while True:  # Where a compiler finds other entry points than the scan did, plan again.
        entry_points = plan(config, files, project.recorded, project.times)
        if project.gpus is not None:
            entry_points = runnable.narrowed(entry_points, project.gpus)
        compiles = _distinct_compiles(entry_points)
        compiles += dry_runs.for_the_uncompiled(config, files, entry_points, is_thorough)
        results = _run(compiles, results, say)
        corrected = scan.reconcile(files, results.compiles)
        if corrected == files:
            break
        files = corrected

    errors: dict[str, LuxError] = {file.name: file.error for file in files if file.error}
    errors |= scan.false_headers(config, files, results.errors)
    notes = list(checks.warnings(config, files, entry_points))
    if any(file.is_triton for file in files):
        entry_points, results = _with_triton_compiles(entry_points, results, errors, notes, say)
    notes += recorded.warnings(config, files, entry_points, project.recorded)
    notes += tuning.warnings(entry_points, project.times)
    entry_points, about_optional_variants = optional_variants.settle(entry_points, results.compiles, results.errors)
    notes += about_optional_variants
    _add_outcomes(compiles, results, is_thorough, errors, notes)
    entry_points, errors_of_recorded, about_recorded = recorded_compiles.settle(entry_points, results.errors)
    errors = errors_of_recorded | errors
    notes += about_recorded
    for error in scan.lost_kernels(entry_points, results.compiles):
        errors.setdefault(str(error.path), error)
    if is_thorough:  # A build checks them as it writes the package.
        _check_contracts(project, entry_points, results, errors)
    for language in used_languages:
        notes += language.warnings(results.compiles.values())
    if results.validation_note:
        notes.append(results.validation_note)
    return Checked(files, entry_points, results, errors, notes=list(dict.fromkeys(notes)))


def _with_triton_compiles(
    entry_points: list[PlannedEntryPoint], results: Results, errors: dict[str, LuxError], notes: list[str], say: Say
) -> tuple[list[PlannedEntryPoint], Results]:
    """Plan and compile in turn, until the plan needs nothing more. Then add what it has to say."""
    from .plan.triton.rounds import Round

    for number in count(1):
        failures = {request: outcome.error for request, outcome in results.outcomes.items() if not outcome.compiled}
        round_ = Round(results.compiles, failures)
        completed = list(map(round_.completed, entry_points))
        if not round_.wanted:
            break
        results = results.followed_by(
            schedule.run(dict.fromkeys(round_.wanted, False), partial(_say_in_round, say, number))
        )
    errors |= round_.errors
    notes += round_.all_notes()
    return completed, results


def _say_in_round(say: Say, number: int, progress: str) -> None:
    say(f"Triton, round {number}: {progress}")


def _add_outcomes(
    compiles: list[PlannedCompile], results: Results, is_thorough: bool, errors: dict[str, LuxError], notes: list[str]
) -> None:
    """Add what each compile has to say to the errors and the notes. A failure that is allowed is only a warning."""
    for planned in compiles:
        request = planned.request
        path, outcome = request.sources.main, results.outcomes[request]
        notes += outcome.notes
        if outcome.compiled:
            notes += outcome.compiled.notes
        has_a_warning = request.is_optional and not request.is_dry_run  # `optional_variants` has given that.
        if not outcome.error or has_a_warning or planned.is_recorded:
            continue
        is_allowed = request.is_optional or (request.may_fail and not is_thorough)
        if is_allowed and path not in errors:
            notes.append(f"{path}: warning: it does not compile as it stands:\n{outcome.error}")
        else:
            errors.setdefault(path, _naming_the_variant(outcome.error, request))


def _check_contracts(
    project: Project, entry_points: list[PlannedEntryPoint], results: Results, errors: dict[str, LuxError]
) -> None:
    """Raise ConfigError if the table of an op does not fit its compiled kernel."""
    with_ops = []
    for entry_point in entry_points:
        has_failed = any(twin.file.name in errors for twin in entry_point.implementations)
        if entry_point.table.op and not has_failed:
            with_ops.append(entry_point)
    if with_ops:
        from .emit.assemble import assemble

        assemble(project, with_ops, results.outcomes, ParityRecord())


def _run(compiles: list[PlannedCompile], earlier: Results, say: Say) -> Results:
    """Run the compiles that are not among the earlier results, and return all results."""
    requests = {planned.request: planned.validate for planned in compiles if planned.request not in earlier.outcomes}
    return earlier.followed_by(schedule.run(requests, say)) if requests else earlier


def _distinct_compiles(entry_points: list[PlannedEntryPoint]) -> list[PlannedCompile]:
    compiles = []
    for entry_point in entry_points:
        for implementation in entry_point.implementations:
            compiles += [planned for _, planned in implementation.compiles]
    return list(dict.fromkeys(compiles))


def _naming_the_variant(error: LuxError, request: Request) -> LuxError:
    variant = f"variant {request.specialization}"
    if request.specialization == Specialization() or variant in str(error) or not isinstance(error, CompileError):
        return error
    return CompileError(f"{error}\n({request.sources.main}, {variant})", error.path, error.line)


def _failure(errors: dict[str, LuxError]) -> BuildError:
    # Files that share a broken header have the same message.
    messages = dict.fromkeys(map(str, errors.values()))
    return BuildError("\n\n".join((*messages, f"failed to compile {', '.join(errors)}")))


def _counts(summary: Summary) -> str:
    """Return the summary as text, such as "9 families, 10 entry points"."""
    counts = []
    for key, value in summary.items():
        count = len(value) if isinstance(value, list) else value
        counts.append(counted(count, key.replace("_", " ")))
    return ", ".join(counts)
