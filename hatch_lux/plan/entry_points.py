"""From files and tables to the callables that will exist, and the compiles that they need."""

from collections import defaultdict
from dataclasses import replace

from lux_runtime.model import dtypes
from lux_runtime.model.compilation import FILE_TYPES
from lux_runtime.model.description import Guard
from lux_runtime.model.signature import Declaration

from ..config.model import Config
from ..config.tables import KernelTable
from . import groups, mistakes, names
from .model import KernelFile, PlannedEntryPoint, PlannedImplementation
from .recipe import recipe_for

# The files of a family that declare one entry point, each with its declaration.
_Twins = list[tuple[KernelFile, Declaration]]


def plan(config: Config, files: list[KernelFile]) -> list[PlannedEntryPoint]:
    """The entry points of files that have been scanned. This reads and writes no file."""
    mistakes.check_names(files)
    entry_points = configured(config, files)
    mistakes.check_config(config, entry_points, files)
    return groups.with_compiles(entry_points)


def configured(config: Config, files: list[KernelFile]) -> list[PlannedEntryPoint]:
    """The entry points with their tables, which are not checked yet, and with no compiles."""
    by_name = _twins(files)
    entry_points = [_configure(config, family, name, twins) for (family, name), twins in by_name.items()]
    return [_without_anothers_op(config, each) if (each.family,) * 2 in by_name else each for each in entry_points]


def _without_anothers_op(config: Config, entry_point: PlannedEntryPoint) -> PlannedEntryPoint:
    """Where an entry point has its family's name, the family's `op` is that one's alone."""
    table = entry_point.table
    if (
        entry_point.name == entry_point.family
        or not table.op
        or table.op is not config.kernel_table(entry_point.family).op
    ):
        return entry_point
    return replace(entry_point, table=replace(table, op=None))


def _twins(files: list[KernelFile]) -> dict[tuple[str, str], _Twins]:
    """The twins of each callable, by its family and its name. They are in the order of FILE_TYPES."""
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
    """A twin that was written for one dtype must not be given arrays of the others."""
    if not table.dtypes or not any(implementation.uses_dtype for implementation in implementations):
        return []
    other_dtypes = tuple(dtype for dtype in dtypes.SIZES if dtype != table.dtypes[0])
    files_of_one_dtype = [implementation.file for implementation in implementations if not implementation.uses_dtype]
    return [
        Guard(backend=file.backend, reason=f"{file.name} does not use LUX_DTYPE", dtypes=other_dtypes)
        for file in files_of_one_dtype
    ]
