"""Narrows a plan to what one machine can run. Each kernel runs there just as it would from the whole wheel."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from lux_compiler import readers
from lux_compiler.build_time import languages
from lux_runtime.model import targets
from lux_runtime.model.compilation import FILE_TYPES
from lux_runtime.model.errors import CompileError
from lux_runtime.model.variants import Variant

from . import tuning
from .model import PlannedEntryPoint, PlannedImplementation


def narrowed(entry_points: list[PlannedEntryPoint], gpus: Sequence[int]) -> list[PlannedEntryPoint]:
    """Return the plan with only the targets that GPUs of these compute capabilities, or the CPU, would choose."""
    whole_files = _files_that_need_every_target(entry_points)
    result = []
    for entry_point in entry_points:
        twins = []
        for twin in entry_point.implementations:
            has_cuda_targets = FILE_TYPES[twin.file.file_type].needs_target
            twins.append(_narrowed(twin, gpus) if has_cuda_targets and twin.file.name not in whole_files else twin)
        result.append(replace(entry_point, implementations=tuple(twins)))
    return result


def _narrowed(twin: PlannedImplementation, gpus: Sequence[int]) -> PlannedImplementation:
    if twin.is_triton:  # Its compiles are planned later, from its recipe.
        return replace(twin, recipe=replace(twin.recipe, targets=_chosen(twin.recipe.targets, gpus)))
    planned_targets: dict[Variant, list[str]] = defaultdict(list)
    for variant, planned in twin.compiles:
        planned_targets[variant].append(planned.request.target)
    chosen = {variant: _chosen(listed, gpus) for variant, listed in planned_targets.items()}
    compiles = [(variant, planned) for variant, planned in twin.compiles if planned.request.target in chosen[variant]]
    return replace(twin, compiles=tuple(compiles))


def _chosen(listed: Sequence[str], gpus: Sequence[int]) -> tuple[str, ...]:
    """Return the best target for each device. If none fits, one is compiled all the same, for its signature."""
    best = targets.ranked_for_cpu(listed)[:1]
    for capability in gpus:
        best += targets.ranked(listed, capability)[:1]
    return tuple(target for target in listed if target in (best or listed[:1]))


def _files_that_need_every_target(entry_points: list[PlannedEntryPoint]) -> set[str]:
    """Return the files for which the other targets change what the package says, and not just its binaries."""
    names = set()
    twins = {}  # One for each way in which a file is compiled.
    for entry_point in entry_points:
        # What a twin or a reference may ignore of a variant is judged by the code for all targets.
        has_a_stand_in = len(entry_point.implementations) > 1 or entry_point.table.reference
        for twin in entry_point.implementations:
            twins[twin.file.name, twin.recipe] = twin
            if has_a_stand_in and entry_point.variant_names and _depends_on_target(twin):
                names.add(twin.file.name)
            if twin.is_triton and tuning.thresholds_of(entry_point):  # A winner may not fit another GPU's target.
                names.add(twin.file.name)
    return names | {twin.file.name for twin in twins.values() if _depends_on_target(twin) and _kernels_differ(twin)}


def _depends_on_target(twin: PlannedImplementation) -> bool:
    assert twin.file.sources is not None
    return languages.get(twin.file.file_type).depends_on_target(twin.file.sources)


def _kernels_differ(twin: PlannedImplementation) -> bool:
    """Tell whether the file has other kernels for one target than for another."""
    file, recipe = twin.file, twin.recipe
    assert file.sources is not None
    for specialization in dict.fromkeys(recipe.with_no_flag_and_with_all):
        requests = [recipe.request(file.file_type, file.sources, target, specialization) for target in recipe.targets]
        try:
            if len(set(map(readers.get(file.file_type).declarations, requests))) > 1:
                return True
        except CompileError:
            return True  # A compile will report it, for the target that has it.
    return False
