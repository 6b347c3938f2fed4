"""What the lines of lux-variants.json mean for the entry points as they are now. Pure."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from lux_runtime.model.file_names import module_of
from lux_runtime.model.triton import OPTIONS
from lux_runtime.model.variants import MACROS, Variant, alias_of

from ..config.model import Config
from ..config.recorded_variant import RecordedVariant
from ..config.variant_record import VARIANT_RECORD
from .model import KernelFile, PlannedEntryPoint, PlannedImplementation


def with_recorded(
    config: Config, entry_points: list[PlannedEntryPoint], lines: Sequence[RecordedVariant]
) -> list[PlannedEntryPoint]:
    """Return the entry points with `recorded` filled in, less the lines that no longer fit."""
    by_kernel = defaultdict(list)
    for line in lines:
        by_kernel[line.kernel].append(line)
    completed = []
    for entry_point in entry_points:
        variants = []
        for line in by_kernel[kernel_name(entry_point)]:
            if not _why_stale(config, entry_point, line):
                variants.append(_variant(entry_point, line))
        completed.append(replace(entry_point, recorded=tuple(dict.fromkeys(variants))))
    return completed


def warnings(
    config: Config, files: list[KernelFile], entry_points: list[PlannedEntryPoint], lines: Sequence[RecordedVariant]
) -> Iterator[str]:
    """Yield a warning for each reason why lines are skipped."""
    by_name = {kernel_name(entry_point): entry_point for entry_point in entry_points}
    unreadable_families = {module_of(file.family) for file in files if file.error}
    skipped = defaultdict(list)
    for line in lines:
        if line.kernel.partition(".")[0] in unreadable_families:
            continue
        if line.kernel not in by_name:
            skipped[f"there is no kernel {line.kernel}"].append(line)
        elif reason := _why_stale(config, by_name[line.kernel], line):
            skipped[f"{line.kernel} {reason}"].append(line)
    for reason, (first, *others) in skipped.items():
        and_others = f" and {len(others)} more" if others else ""
        yield f"{VARIANT_RECORD}: warning: {reason}, so the build skips {first}{and_others}"


def kernel_name(entry_point: PlannedEntryPoint) -> str:
    return f"{module_of(entry_point.family)}.{entry_point.name}"


def line_of(entry_point: PlannedEntryPoint, variant: Variant) -> RecordedVariant:
    """Return the variant as the record has it."""
    return RecordedVariant.of(kernel_name(entry_point), variant, entry_point.axes)


def _variant(entry_point: PlannedEntryPoint, line: RecordedVariant) -> Variant:
    """Return the line's variant. An axis that the table has gained since gets its default, as it does in a call."""
    if entry_point.implementations[0].is_triton:  # It has each argument, and no axis.
        return Variant(entry_point.name, params=line.params)
    axes = entry_point.axes
    variant = line.as_variant(entry_point.name, axes)
    values = axes.default(entry_point.name).by_axis() | variant.by_axis()
    for name, value in values.items():
        if isinstance(value, float) and math.isnan(value):
            values[name] = "nan"  # A generated module has no literal for it, and to a compiler the two are one.
    return variant.with_values(values.items())


def _why_stale(config: Config, entry_point: PlannedEntryPoint, line: RecordedVariant) -> str | None:
    """Return why no call could ask for this variant any more, or None if one could."""
    if entry_point.implementations[0].is_triton:
        return _why_stale_in_triton(entry_point.implementations[0], line)
    if unknown := next(_unknown_names(config, entry_point, line), None):
        return f"has no {unknown}"
    specialization = entry_point.axes.specialize(_variant(entry_point, line))
    missing = [specialization.missing(twin.declaration.template_parameters) for twin in entry_point.implementations]
    return f"needs a value for {', '.join(missing[0])}" if all(missing) else None


def _why_stale_in_triton(kernel: PlannedImplementation, line: RecordedVariant) -> str | None:
    declared = {parameter.name for parameter in kernel.declaration.parameters}
    recorded = {path.partition("[")[0] for path, _ in line.params}
    if unknown := recorded - declared - OPTIONS.keys():
        return f"has no parameter {min(unknown)}"
    return f"needs a value for {min(declared - recorded)}" if declared - recorded else None


def _unknown_names(config: Config, entry_point: PlannedEntryPoint, line: RecordedVariant) -> Iterator[str]:
    axes = entry_point.axes
    twins = entry_point.implementations
    parameters = [parameter for twin in twins for parameter in twin.declaration.template_parameters]
    for axis, chosen in zip(MACROS, (line.dtype, line.size), strict=True):
        if chosen and not axes.values(axis) and not alias_of(axis, parameters, listed=()):
            yield axis
    for flag in line.flags:
        if flag not in axes.flags:
            yield f"flag {flag}"
    for name, value in line.params:
        if name not in (*axes.params, *(parameter.name for parameter in parameters)):
            yield f"param {name}"
        elif name in axes.labels and value not in dict(axes.labels[name]):
            yield f"label {value!r} for {name}"
    if line.profile and line.profile not in dict(config.profiles):
        yield f"profile {line.profile}"
