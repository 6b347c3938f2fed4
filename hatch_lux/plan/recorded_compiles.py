"""The compiles that recorded variants need beyond those of the tables, and what their failures mean. Pure."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

from lux_runtime.model.compilation import FILE_TYPES, Request
from lux_runtime.model.errors import CompileError, LuxError
from lux_runtime.model.variants import Variant

from ..config.model import Config
from ..config.variant_record import VARIANT_RECORD
from .model import NO_TARGET, PlannedCompile, PlannedEntryPoint, PlannedImplementation, recipe_for, rules_out
from .recorded import line_of


def add(config: Config, entry_points: list[PlannedEntryPoint]) -> list[PlannedEntryPoint]:
    """Return the entry points with these compiles. Those of a file that need the same variant share one."""
    needs = {}
    names: dict[Request, list[str]] = defaultdict(list)
    for entry_point in entry_points:
        for twin in entry_point.implementations:
            key = twin.file.name, twin.declaration.name
            needs[key] = dict.fromkeys(_requests(config, entry_point, twin))
            for _, request in needs[key]:
                names[request].append(twin.declaration.name)

    shared: dict[Request, PlannedCompile] = {}

    def with_compiles(twin: PlannedImplementation) -> PlannedImplementation:
        added = []
        for variant, request in needs[twin.file.name, twin.declaration.name]:
            named = request.replace(entry_points=tuple(dict.fromkeys(names[request])))
            planned = PlannedCompile(named, twin.recipe.validate, is_recorded=True)
            added.append((variant, shared.setdefault(request, planned)))
        return replace(twin, compiles=(*twin.compiles, *added), recorded=frozenset(dict(added)))

    return [
        replace(entry_point, implementations=tuple(map(with_compiles, entry_point.implementations)))
        for entry_point in entry_points
    ]


def _requests(
    config: Config, entry_point: PlannedEntryPoint, twin: PlannedImplementation
) -> Iterator[tuple[Variant, Request]]:
    """Yield a request for each target of each recorded variant that the file can serve, and its table lacks."""
    file = twin.file
    if FILE_TYPES[file.file_type].is_compiled or twin.is_triton or twin.is_source_only or not twin.is_compute:
        return
    assert file.sources is not None
    listed = dict(twin.compiles)
    for variant in filter(lambda variant: _can_serve(twin, variant), entry_point.recorded):
        profile = variant.profile or entry_point.table.profile
        recipe = recipe_for(config, replace(entry_point.table, profile=profile), file.file_type)
        if recipe.settings_with_profile == twin.recipe.settings_with_profile:
            variant = variant.replace(profile=None)  # A call passes over a profile that changes nothing.
        if variant in listed:
            continue
        for target in recipe.targets or (NO_TARGET,):
            if not any(rules_out(guard, file.backend, variant.dtype, target) for guard in entry_point.guards):
                yield variant, recipe.request(file.file_type, file.sources, target, recipe.axes.specialize(variant))


def _can_serve(twin: PlannedImplementation, variant: Variant) -> bool:
    if variant.dtype and variant.dtype not in FILE_TYPES[twin.file.file_type].dtypes:
        return False
    return not twin.recipe.axes.specialize(variant).missing(twin.declaration.template_parameters)


def settle(
    entry_points: list[PlannedEntryPoint], failures: Mapping[Request, LuxError]
) -> tuple[list[PlannedEntryPoint], dict[str, LuxError], list[str]]:
    """Return the entry points without the recorded variants that failed, each file's first error, and the warnings.

    A twin may fail where the first file has the variant, since the command may have run only that file.
    """
    settled = []
    errors: dict[str, LuxError] = {}
    warnings = []
    for entry_point in entry_points:
        twins: list[PlannedImplementation] = []
        for twin in entry_point.implementations:
            failed: dict[Variant, LuxError] = {}
            for variant, planned in twin.compiles:
                if planned.is_recorded and planned.request in failures:
                    failed.setdefault(variant, failures[planned.request])
            path = twin.file.name
            for variant, failure in failed.items():
                line = line_of(entry_point, variant)
                if twins and variant in dict(twins[0].compiles):
                    warnings.append(f"{path}: warning: it gets no variant {line} of {VARIANT_RECORD}:\n{failure}")
                else:
                    errors.setdefault(path, _naming_the_record(failure, path, str(line)))
            kept = [(variant, planned) for variant, planned in twin.compiles if variant not in failed]
            twins.append(replace(twin, compiles=tuple(kept)))
        settled.append(replace(entry_point, implementations=tuple(twins)))
    return settled, errors, warnings


def _naming_the_record(failure: LuxError, path: str, line: str) -> LuxError:
    if not isinstance(failure, CompileError):
        return failure
    cause = f"{path} does not compile with a variant that {VARIANT_RECORD} asks for. Mend it, or delete this line there"
    return CompileError(f"{failure}\n{cause}:\n  {line}", failure.path, failure.line)
