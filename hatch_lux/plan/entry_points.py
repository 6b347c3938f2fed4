"""From files and tables to the callables that will exist, and the compiles that they need."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

from lux_runtime.model import dtypes
from lux_runtime.model.compilation import FILE_TYPES, Request
from lux_runtime.model.description import Guard
from lux_runtime.model.signature import Declaration

from ..config.model import Config
from ..config.recorded_times import RecordedTimes
from ..config.recorded_variant import RecordedVariant
from ..config.tables import KernelTable
from . import checks, names, recorded, recorded_compiles, tuning
from .model import (
    NO_TARGET,
    KernelFile,
    PlannedCompile,
    PlannedEntryPoint,
    PlannedImplementation,
    recipe_for,
    rules_out,
)

# The files of a family that declare one entry point, each with its declaration.
_Twins = list[tuple[KernelFile, Declaration]]


@dataclass(frozen=True)
class _Group:
    """The entry points of a file that are configured alike, and so share their compiles."""

    names: tuple[str, ...]  # As the file declares them.
    compiles: list[tuple[int, PlannedCompile]]  # Each comes with its variant's place in `Axes.variants`.


def plan(
    config: Config, files: list[KernelFile], record: Sequence[RecordedVariant] = (), times: Sequence[RecordedTimes] = ()
) -> list[PlannedEntryPoint]:
    """Return the entry points of files that have been scanned. This reads and writes none of the project's files."""
    checks.check_names(files)
    entry_points = configured(config, files, record)
    checks.check_config(config, entry_points, files)
    entry_points = [tuning.with_timing(entry_point, times) for entry_point in entry_points]
    entry_points = list(map(tuning.with_unlisted_winners, entry_points))
    entry_points = recorded_compiles.add(config, _with_compiles(entry_points))
    return list(map(tuning.without_losers, entry_points))


def configured(
    config: Config, files: list[KernelFile], record: Sequence[RecordedVariant] = ()
) -> list[PlannedEntryPoint]:
    """Return the entry points with their tables, which are not checked yet, and with no compiles."""
    by_name = _twins(files)
    entry_points = []
    for (family, name), twins in by_name.items():
        entry_point = _configure(config, family, name, twins)
        if name != family and (family, family) in by_name:
            entry_point = _without_the_familys_op(config, entry_point)
        entry_points.append(entry_point)
    return recorded.with_recorded(config, entry_points, record)


def _without_the_familys_op(config: Config, entry_point: PlannedEntryPoint) -> PlannedEntryPoint:
    """Drop an `op` that comes from the family's table. That is only for the entry point with the family's name."""
    table = entry_point.table
    if table.op and table.op is config.kernel_table(entry_point.family).op:
        return replace(entry_point, table=replace(table, op=None))
    return entry_point


def _twins(files: list[KernelFile]) -> dict[tuple[str, str], _Twins]:
    """Return the twins of each callable, by its family and its name. They are in the order of FILE_TYPES."""
    file_types = list(FILE_TYPES)
    twins = defaultdict(list)
    for file in sorted(files, key=lambda file: (file.family, file_types.index(file.file_type))):
        python_names = names.entry_points(file.declarations, file.family)
        for declaration in file.declarations:
            twins[file.family, python_names[declaration.name]].append((file, declaration))
    return twins


def _configure(config: Config, family: str, name: str, twins: _Twins) -> PlannedEntryPoint:
    # A table may spell an entry point as the source does, or as Python does.
    as_in_the_source = [f"{family}.{declaration.name}" for _, declaration in twins]
    table_names = (family, *as_in_the_source, f"{family}.{name}")
    table = config.kernel_table(*table_names)
    implementations = tuple(
        PlannedImplementation(file, declaration, recipe_for(config, table, file.file_type))
        for file, declaration in twins
    )
    return PlannedEntryPoint(
        family=family,
        name=name,
        table_names=table_names,
        table=table,
        guards=(*_configured_guards(config, table_names), *_dtype_guards(table, implementations)),
        implementations=implementations,
    )


def _configured_guards(config: Config, table_names: tuple[str, ...]) -> list[Guard]:
    guard_tables = [config.guards[index] for index in config.guard_indices(*table_names)]
    return [
        Guard(backend=guard.backend, reason=guard.reason, targets=guard.targets, dtypes=guard.dtypes)
        for guard in guard_tables
    ]


def _dtype_guards(table: KernelTable, implementations: tuple[PlannedImplementation, ...]) -> list[Guard]:
    """Return guards that keep the other dtypes from a twin that was written for just one."""
    if not table.dtypes or not any(implementation.uses_dtype for implementation in implementations):
        return []
    other_dtypes = tuple(dtype for dtype in dtypes.SIZES if dtype != table.dtypes[0])
    files_of_one_dtype = [implementation.file for implementation in implementations if not implementation.uses_dtype]
    return [
        Guard(backend=file.backend, reason=f"{file.name} does not use LUX_DTYPE", dtypes=other_dtypes)
        for file in files_of_one_dtype
    ]


def _with_compiles(entry_points: list[PlannedEntryPoint]) -> list[PlannedEntryPoint]:
    """Return the entry points with the `group` and the `compiles` of each implementation filled in."""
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
    """Yield a request for each variant and target that no guard rules out, after the variant's index."""
    if not _is_precompiled(implementation):
        return
    file, recipe = implementation.file, implementation.recipe
    file_type = FILE_TYPES[file.file_type]
    assert file.sources is not None
    for index, variant in enumerate(recipe.axes.variants(name="")):
        if variant.dtype is not None and variant.dtype not in file_type.dtypes:
            continue
        for target in recipe.targets or (NO_TARGET,):
            if any(rules_out(guard, file.backend, variant.dtype, target) for guard in guards):
                continue
            request = Request(file.file_type, file.sources)
            if not file_type.is_compiled:
                request = recipe.request(file.file_type, file.sources, target, recipe.axes.specialize(variant))
                request = request.replace(entry_points=group_names, only_instances=implementation.has_only_instances)
            yield index, request


def _is_precompiled(implementation: PlannedImplementation) -> bool:
    if implementation.is_source_only or implementation.is_triton:
        return False
    if implementation.is_compute:
        return implementation.has_only_instances or not implementation.missing_parameters
    # Vertex and fragment stages are compiled only to be validated.
    return bool(implementation.recipe.validate)
