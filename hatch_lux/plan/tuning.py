"""What the times in lux-variants.json mean for a build: the thresholds of each kernel, and the variants to ship."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from lux_compiler import readers
from lux_runtime import disk_cache
from lux_runtime.backends import BACKENDS, backend_of_files
from lux_runtime.model import targets
from lux_runtime.model.errors import BackendUnavailable
from lux_runtime.model.timing import Fingerprint, Thresholds, Timing, without_names
from lux_runtime.model.variants import SIZE, Variant
from lux_runtime.ops.tables.reader import TableReader
from lux_runtime.package.choice import KernelQuery, variant_for

from ..config.recorded_times import RecordedTimes
from ..config.recorded_variant import RecordedVariant
from ..config.tables import TimingTable
from ..config.variant_record import VARIANT_RECORD
from .model import NO_TARGET, PlannedEntryPoint, PlannedImplementation
from .recorded import kernel_name
from .thresholds import best_choice

_KEYS_OF_NO_LAUNCH = ("backward", "independent", "may_alias")  # Of an op's table.


def with_timing(entry_point: PlannedEntryPoint, record: Sequence[RecordedTimes]) -> PlannedEntryPoint:
    """Return the entry point with its `timing`, if it can be tuned or its table says how to time it."""
    table, names = entry_point.table, _tuned_names(entry_point)
    has_candidates = bool(names) or entry_point.implementations[0].is_triton
    if not table.timing and not (table.op and has_candidates):
        return entry_point
    given = table.timing or TimingTable()
    backends = dict.fromkeys(twin.file.backend for twin in entry_point.implementations)
    fingerprints = tuple(_fingerprint(entry_point, backend) for backend in backends)
    timing = Timing(names, given.cases, given.function, fingerprints)
    thresholds = []
    for times in record:
        if times.kernel == kernel_name(entry_point) and not _why_unused(entry_point, timing, times):
            thresholds.append(_thresholds(entry_point, times))
    return replace(entry_point, timing=timing.replace(thresholds=tuple(thresholds)))


def _tuned_names(entry_point: PlannedEntryPoint) -> tuple[str, ...]:
    """Return the names that have several values and change only the speed, less those that the op chooses."""
    table, axes = entry_point.table, entry_point.axes
    names = list(table.tuning or ())
    if table.block == SIZE:
        names.append(SIZE)
    chosen = TableReader(table.op.keys).contract().names() if table.op else []
    with_a_choice = [name for name in names if name in axes.flags or len(axes.values(name)) > 1]
    return tuple(sorted(set(with_a_choice) - (set(chosen) & axes.params.keys())))


def _fingerprint(entry_point: PlannedEntryPoint, backend: str) -> Fingerprint:
    """Digest all that shapes a launch on a backend. Committed records hold the result, so what goes in is fixed."""
    table = entry_point.table
    twins = [twin for twin in entry_point.implementations if twin.file.backend == backend]
    other_backends = [name for name in BACKENDS if backend_of_files(name) != backend]
    op_keys = table.op.keys if table.op else {}
    launch = sorted((key, value) for key, value in op_keys.items() if key not in (*_KEYS_OF_NO_LAUNCH, *other_backends))
    function = table.timing.function if table.timing else ""
    parts: list[object] = [entry_point.axes.to_plain(), _tuned_names(entry_point), table.block, launch, function]
    for twin in twins:
        sources = twin.file.sources
        assert sources is not None
        parts += [sorted(twin.file.texts.values()), sources.data, [library.digest for library in sources.libraries]]
        parts += [twin.recipe.settings_with_profile.to_plain(), twin.recipe.constants]
    return Fingerprint(backend, disk_cache.digest(*parts)[:16], _compiler_release(twins[0]))


def _compiler_release(twin: PlannedImplementation) -> str:
    """Name the compiler that this build has for a file, as in "NVRTC 12.9", or none."""
    file = twin.file
    assert file.sources is not None
    if twin.is_source_only:
        return ""
    request = twin.recipe.request(file.file_type, file.sources, NO_TARGET, twin.recipe.default_specialization)
    try:
        version = readers.get(file.file_type).compiler(request)
    except BackendUnavailable:
        return ""
    return version.partition(" (")[0]  # What follows tells one machine's copy from another's.


def _why_unused(entry_point: PlannedEntryPoint, timing: Timing, times: RecordedTimes) -> str | None:
    by_backend = {fingerprint.backend: fingerprint for fingerprint in timing.fingerprints}
    now = by_backend.get(backend_of_files(times.backend)) if times.backend in BACKENDS else None
    if now is None or now.digest != times.digest:
        return "is stale, since the kernel or its table has changed"
    if now.compiler and times.compiler and now.compiler != times.compiler:
        return f"is stale, since it is for {times.compiler} and this build has {now.compiler}"
    if not times.kept:
        return "is not finished"
    if BACKENDS[times.backend].has_targets and not re.fullmatch(r"sm_[0-9]+", times.architecture):
        return f"has the unknown architecture {times.architecture!r}"
    for candidate in (times.candidates[0], *times.kept):
        if not candidate.variant.is_of(entry_point.axes):
            return f"has {candidate.variant}, which is no variant of the kernel"
        if not _can_stand_in(candidate.variant, times.default, entry_point, timing.names):
            return f"has {candidate.variant}, which differs from its default in more than what is tuned"
    return None


def _can_stand_in(
    winner: RecordedVariant, default: RecordedVariant, entry_point: PlannedEntryPoint, names: tuple[str, ...]
) -> bool:
    """Tell whether a winner has the default's untuned values, as after a careless merge it may not."""
    name, axes = entry_point.name, entry_point.axes
    own = without_names(winner.as_variant(name, axes), names, axes)
    wanted = without_names(default.as_variant(name, axes), names, axes)
    has_its_params = set(wanted.params) <= set(own.params)  # A config of Triton's adds more.
    return has_its_params and own.replace(params=()) == wanted.replace(params=())


def _thresholds(entry_point: PlannedEntryPoint, times: RecordedTimes) -> Thresholds:
    name, axes = entry_point.name, entry_point.axes
    starts, candidates = best_choice(times.cases, times.kept).steps()
    return Thresholds(
        backend=times.backend,
        device=times.device,
        architecture=times.architecture,
        default=times.default.as_variant(name, axes),
        starts=tuple(starts),
        variants=tuple(candidate.variant.as_variant(name, axes) for candidate in candidates),
    )


def warnings(entry_points: list[PlannedEntryPoint], record: Sequence[RecordedTimes]) -> Iterator[str]:
    """Yield a warning for each entry that the build cannot use."""
    by_name = {kernel_name(entry_point): entry_point for entry_point in entry_points}
    for times in record:
        subject = f"{VARIANT_RECORD}: warning: the tuning of {times.kernel} on {times.device}"
        entry_point = by_name.get(times.kernel)
        if entry_point is None or entry_point.timing is None:
            yield f"{subject} is for no kernel that is tuned now. Delete it"
        elif reason := _why_unused(entry_point, entry_point.timing, times):
            yield f"{subject} {reason}, so calls get the default. Run `lux tune`"


# What is shipped


def thresholds_of(entry_point: PlannedEntryPoint) -> tuple[Thresholds, ...]:
    return entry_point.timing.thresholds if entry_point.timing else ()


def with_unlisted_winners(entry_point: PlannedEntryPoint) -> PlannedEntryPoint:
    """Add to the recorded variants the winners that stand in for one of those. The table lists all others."""
    winners: list[Variant] = []
    for record in thresholds_of(entry_point):
        if record.default in entry_point.recorded and record.default not in entry_point.axes.variants(entry_point.name):
            winners += record.variants
    return replace(entry_point, recorded=tuple(dict.fromkeys((*entry_point.recorded, *winners))))


def is_always_shipped(entry_point: PlannedEntryPoint, variant: Variant) -> bool:
    """Tell whether a listed variant is needed whatever has won: it is a default, or nothing is tuned yet."""
    if entry_point.timing is None or not entry_point.timing.thresholds or variant in entry_point.recorded:
        return True
    info = entry_point.as_info()
    untuned = without_names(variant, entry_point.timing.names, entry_point.axes)
    return variant == variant_for(info, KernelQuery(untuned), info.implementations[0])


def targets_for(record: Thresholds, twin: PlannedImplementation, offered: Sequence[str]) -> Sequence[str]:
    """Return those of a file's targets that the record's devices load."""
    traits = BACKENDS[record.backend]
    if backend_of_files(record.backend) != twin.file.backend:
        return ()
    if traits.emulates:
        return targets.ranked_for_cpu(offered)[:1]
    if traits.has_targets:
        capability, _ = targets.split(record.architecture)
        return targets.ranked(offered, capability)[:1]
    return offered


def without_losers(entry_point: PlannedEntryPoint) -> PlannedEntryPoint:
    """Drop the compiles of each candidate, but where it has won."""
    if not thresholds_of(entry_point):
        return entry_point
    twins = []
    for twin in entry_point.implementations:
        won: set[tuple[Variant, str]] = set()
        for record in thresholds_of(entry_point):
            for target in targets_for(record, twin, twin.recipe.targets) if twin.recipe.targets else (NO_TARGET,):
                won.update((variant, target) for variant in record.variants)
        kept = []
        for variant, planned in twin.compiles:
            if (variant, planned.request.target) in won or is_always_shipped(entry_point, variant):
                kept.append((variant, planned))
        twins.append(replace(twin, compiles=tuple(kept)))
    return replace(entry_point, implementations=tuple(twins))
