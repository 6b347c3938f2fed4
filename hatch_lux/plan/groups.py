"""Groups the entry points of a file that are configured alike, and plans the compiles that each group shares."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace

from lux_runtime.model.compilation import FILE_TYPES, Request
from lux_runtime.model.description import Guard

from .model import PlannedCompile, PlannedEntryPoint, PlannedImplementation
from .recipe import NO_TARGET


@dataclass(frozen=True)
class _Group:
    names: tuple[str, ...]  # As the file declares them.
    compiles: list[tuple[int, PlannedCompile]]  # Each comes with its variant's place in `Axes.variants`.


def with_compiles(entry_points: list[PlannedEntryPoint]) -> list[PlannedEntryPoint]:
    """The entry points, with the `group` and the `compiles` of each implementation filled in."""
    groups = _groups(entry_points)
    completed = []
    for entry_point in entry_points:
        implementations = []
        for implementation in entry_point.implementations:
            group = groups[_group_key(implementation, entry_point.guards)]
            variants = implementation.recipe.axes.variants(entry_point.name)
            compiles = tuple((variants[index], planned) for index, planned in group.compiles)
            implementations.append(replace(implementation, group=group.names, compiles=compiles))
        completed.append(replace(entry_point, implementations=tuple(implementations)))
    return completed


def _group_key(implementation: PlannedImplementation, guards: tuple[Guard, ...]) -> Hashable:
    stands_alone = implementation.missing_parameters or not implementation.is_compute
    if stands_alone:
        return implementation.file.name, implementation.declaration.name
    return _shared_key(implementation, guards)


def _shared_key(implementation: PlannedImplementation, guards: tuple[Guard, ...]) -> Hashable:
    return implementation.file.name, implementation.recipe, guards


def _groups(entry_points: list[PlannedEntryPoint]) -> dict[Hashable, _Group]:
    names: dict[Hashable, list[str]] = {}
    # The members of a group need the same compiles, so the first of them speaks for all.
    first_members: dict[Hashable, tuple[PlannedImplementation, tuple[Guard, ...]]] = {}
    for entry_point in entry_points:
        for implementation in entry_point.implementations:
            key = _group_key(implementation, entry_point.guards)
            names.setdefault(key, []).append(implementation.declaration.name)
            first_members.setdefault(key, (implementation, entry_point.guards))

    # Any compile of a file has all of its explicit instances, so one serves the templates that have no others.
    with_only_instances: dict[Hashable, list[str]] = defaultdict(list)
    for implementation, guards in first_members.values():
        if implementation.has_only_instances:
            with_only_instances[_shared_key(implementation, guards)].append(implementation.declaration.name)

    groups = {}
    # A finished binary has the same request for all of its groups and variants.
    by_request: dict[Request, PlannedCompile] = {}
    for key, (implementation, guards) in first_members.items():
        group = groups[key] = _Group(tuple(names[key]), compiles=[])
        compiled_names = group.names
        if implementation.has_only_instances:
            compiled_names = tuple(with_only_instances[_shared_key(implementation, guards)])
        for index, request in _requests(implementation, guards, compiled_names):
            planned = by_request.setdefault(request, PlannedCompile(request, implementation.recipe.validate))
            group.compiles.append((index, planned))
    return groups


def _requests(
    implementation: PlannedImplementation, guards: tuple[Guard, ...], group_names: tuple[str, ...]
) -> Iterator[tuple[int, Request]]:
    """A request for each variant and target that no guard rules out, with the variant's place in `Axes.variants`."""
    if not _is_precompiled(implementation):
        return
    file, recipe = implementation.file, implementation.recipe
    file_type = FILE_TYPES[file.file_type]
    assert file.sources is not None
    for index, variant in enumerate(recipe.axes.variants(name="")):
        if variant.dtype is not None and variant.dtype not in file_type.dtypes:
            continue
        for target in recipe.targets or (NO_TARGET,):
            if any(_rules_out(guard, file.backend, variant.dtype, target) for guard in guards):
                continue
            request = Request(file.file_type, file.sources)
            if not file_type.is_compiled:
                request = recipe.request(file.file_type, file.sources, target, recipe.axes.specialize(variant))
                request = request.replace(entry_points=group_names, only_instances=implementation.has_only_instances)
            yield index, request


def _is_precompiled(implementation: PlannedImplementation) -> bool:
    if implementation.is_source_only:
        return False
    if implementation.is_compute:
        return implementation.has_only_instances or not implementation.missing_parameters
    # Vertex and fragment stages are compiled only to be validated.
    return bool(implementation.recipe.validate)


def _rules_out(guard: Guard, backend: str, dtype: str | None, target: str) -> bool:
    return guard.covers(backend, dtype) and (not guard.targets or target in guard.targets)
