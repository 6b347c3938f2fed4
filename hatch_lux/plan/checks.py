"""The errors and the warnings that show only once the files have been scanned."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import combinations

from lux_runtime.model import param_text
from lux_runtime.model.file_names import module_of
from lux_runtime.model.signature import Field, in_order

from ..config.kinds import key_path
from ..config.model import Config, FamilyTable, nearest_key
from ..config.variant_record import VARIANT_RECORD
from ..errors import ConfigError, suggestion
from . import names
from .model import MAX_VARIANTS, KernelFile, PlannedEntryPoint, PlannedImplementation


def check_names(files: list[KernelFile]) -> None:
    """Refuse files, and entry points within a file, that would get the same name."""
    errors = []
    by_family_and_language: dict[tuple[str, str], KernelFile] = {}
    by_folded_family: dict[str, KernelFile] = {}
    for file in files:
        if not file.declarations:
            continue  # A header gets no name.
        namesake = by_family_and_language.setdefault((file.family, file.language), file)
        lookalike = by_folded_family.setdefault(module_of(file.family).casefold(), file)
        if namesake is not file:
            errors.append(f"{namesake.name} and {file.name} are both the family {file.family}; rename or exclude one")
        elif lookalike.family.casefold() != file.family.casefold():
            errors.append(f"{lookalike.name} and {file.name} both need the module {module_of(file.family)}; rename one")
        elif lookalike.family != file.family:
            errors.append(f"{lookalike.name} and {file.name} give names that differ only in case; rename one")
        elif lookalike is not file and (lookalike.is_triton or file.is_triton):
            errors.append(
                f"{lookalike.name} and {file.name} are one family, and Triton has no twins; rename or exclude one"
            )
        uses = Counter(names.entry_points(file.declarations, file.family).values())
        errors += [f"{file.name} has two entry points called {name}" for name, count in uses.items() if count > 1]
    if errors:
        raise ConfigError.listing("The naming of kernels", errors)


def check_config(config: Config, entry_points: list[PlannedEntryPoint], files: list[KernelFile]) -> None:
    """Refuse tables and guards that do not fit the entry points."""
    errors = [
        *_unknown_names(config, entry_points, files),
        *_ambiguous_keys(config, entry_points),
        *_idle_dtype_guards(config, entry_points),
        *_unknown_tuning(config, entry_points),
        *_unbuildable_entry_points(config, entry_points),
    ]
    if errors:
        raise ConfigError.listing("The configuration of hatch-lux", errors)


def unknown_names(config: Config, entry_points: list[PlannedEntryPoint]) -> set[str]:
    """Return the families and the entry points that the configuration names, and that are not among these."""
    return {name for _, name in _names_in(config)} - _known_names(entry_points)


def _known_names(entry_points: list[PlannedEntryPoint]) -> set[str]:
    return {name for entry_point in entry_points for name in entry_point.table_names}


def _unknown_names(config: Config, entry_points: list[PlannedEntryPoint], files: list[KernelFile]) -> Iterator[str]:
    known = _known_names(entry_points)
    unreadable_families = {file.family for file in files if file.error}
    for path, name in _names_in(config):
        family, _, entry_point = name.partition(".")
        if name in known or family in unreadable_families:
            continue
        error = f"{path}: no family or entry point is called {name}; {suggestion(name, sorted(known))}"
        if name in dict(config.kernels) and (nearest := nearest_key(entry_point)):
            error += f" If it is meant as a key, {nearest}"
        yield error


def _names_in(config: Config) -> Iterator[tuple[str, str]]:
    """Yield each family or entry point that the configuration names, after the path of the key that names it."""
    for name, _ in config.kernels:
        yield key_path("tool.lux.kernels", name), name
    for index, guard in enumerate(config.guards):
        for name in guard.kernels:
            yield f"tool.lux.guards[{index}].kernels", name


def _ambiguous_keys(config: Config, entry_points: list[PlannedEntryPoint]) -> Iterator[str]:
    known = _known_names(entry_points)
    for family, table in config.kernels:
        if not isinstance(table, FamilyTable):
            continue
        for key in table.ambiguous_keys:
            is_a_macro = key in dict(table.params)  # That would rename the entry point.
            if is_a_macro or f"{family}.{key}" in known:
                yield (
                    f"{key_path('tool.lux.kernels', family)}.{key}: is the family's {key}, but looks like the table of "
                    f'an entry point. For that, write [tool.lux.kernels."{family}.{key}"]. Or else rename one'
                )


def _idle_dtype_guards(config: Config, entry_points: list[PlannedEntryPoint]) -> Iterator[str]:
    guarded: dict[int, list[PlannedImplementation]] = defaultdict(list)
    for entry_point in entry_points:
        for index in config.guard_indices(*entry_point.table_names):
            guarded[index] += entry_point.implementations
    for index in sorted(guarded):
        if config.guards[index].dtypes and not any(map(_has_dtype_variants, guarded[index])):
            yield f"tool.lux.guards[{index}].dtypes: its kernels have no dtype variants to tell apart"


def _has_dtype_variants(implementation: PlannedImplementation) -> bool:
    return bool(implementation.recipe.axes.dtypes) or implementation.uses_dtype


def _unknown_tuning(config: Config, entry_points: list[PlannedEntryPoint]) -> Iterator[str]:
    for table_name, table in config.kernels:
        if not table.tuning:
            continue
        covered = [entry_point for entry_point in entry_points if table_name in entry_point.table_names]
        known = sorted({name for entry_point in covered for name in entry_point.variant_names})
        path = key_path("tool.lux.kernels", table_name)
        for name in table.tuning:
            if covered and name not in known:
                yield f"{path}.tuning: no param or flag is called {name}; {suggestion(name, known)}"


def _unbuildable_entry_points(config: Config, entry_points: list[PlannedEntryPoint]) -> Iterator[str]:
    for entry_point in entry_points:
        label = entry_point.full_name
        count = entry_point.axes.count()
        if count > MAX_VARIANTS:
            at_least = "at least " if entry_point.axes.combinations else ""  # Too many of those are not all read.
            limit = f"the limit is {MAX_VARIANTS:,}. Others compile on first use"
            yield f"{label} has {at_least}{count:,} variants; {limit}"
        elif (count := count + _count_only_recorded(entry_point)) > MAX_VARIANTS:
            limit = f"the limit is {MAX_VARIANTS:,}. Delete some of its lines, or list fewer in the table"
            yield f"{label} has {count:,} variants with those of {VARIANT_RECORD}; {limit}"
        needs_its_source = any(implementation.is_source_only for implementation in entry_point.implementations)
        if needs_its_source and not config.embed_sources:
            yield f"{label} would ship nothing: it has no CUDA targets, and embed-sources is false"


def _count_only_recorded(entry_point: PlannedEntryPoint) -> int:
    if not entry_point.recorded:
        return 0
    return len(set(entry_point.recorded).difference(entry_point.axes.variants(entry_point.name)))


def warnings(config: Config, files: list[KernelFile], entry_points: list[PlannedEntryPoint]) -> Iterator[str]:
    """Yield a warning for whatever is legal, and probably not meant. The same one may come more than once."""
    for file in files:
        for name in file.overruled:
            yield f"{file.name}: there is no kernel {name}, since the compiler reads the file's macros another way"

    implementations: dict[str, list[PlannedImplementation]] = defaultdict(list)
    for entry_point in entry_points:
        implementations[entry_point.family] += entry_point.implementations
    usages = {family: _FamilyUsage(members) for family, members in implementations.items()}
    for entry_point in entry_points:
        usage = usages[entry_point.family]
        yield from _unused_names(entry_point, usage)
        yield from _ignored_flags(entry_point)
        yield from _swapped_parameters(entry_point)
        if entry_point.axes.dtypes and not usage.uses_dtype:
            yield f"warning: {entry_point.family} lists dtypes, but is no template and does not use LUX_DTYPE"
        yield from _not_precompiled(config, entry_point)
        if entry_point.table.constants and not usage.has_constants:
            yield f"warning: {entry_point.family} lists constants, but has no CUDA source to work them out from"


class _FamilyUsage:
    """What any source of a family uses. It is worked out once, since each of the family's entry points asks."""

    def __init__(self, implementations: list[PlannedImplementation]) -> None:
        self._implementations = implementations
        self._files = {implementation.file.name: implementation.file for implementation in implementations}
        self.has_constants = any(implementation.recipe.constants for implementation in implementations)
        self._template_parameters = {
            parameter.name
            for implementation in implementations
            for parameter in implementation.declaration.template_parameters
        }

    def uses(self, name: str) -> bool:
        return name in self._template_parameters or any(file.mentions(name) for file in self._files.values())

    @cached_property
    def uses_dtype(self) -> bool:
        return any(implementation.uses_dtype for implementation in self._implementations)


def _unused_names(entry_point: PlannedEntryPoint, usage: _FamilyUsage) -> Iterator[str]:
    axes = entry_point.axes
    in_constants = [name for _, expression in entry_point.table.constants for name in param_text.names_in(expression)]
    param_names = [name for name in axes.params if name not in (*axes.operands, *in_constants)]
    for name in (*axes.flags, *param_names):
        if not usage.uses(name):
            yield f"warning: no source of {entry_point.family} mentions {name}"


def _ignored_flags(entry_point: PlannedEntryPoint) -> Iterator[str]:
    files = [implementation.file for implementation in entry_point.implementations]
    for flag in entry_point.axes.flags:
        ignoring = [file for file in files if not file.mentions(flag)]
        if 0 < len(ignoring) < len(files) and flag not in (entry_point.table.tuning or ()):
            yield f"warning: {ignoring[0].name} ignores the flag {flag}, which its twin uses, and so cannot run with it"


def _swapped_parameters(entry_point: PlannedEntryPoint) -> Iterator[str]:
    """Warn of twins that take one name at different positions, since neither can then stand in for the other."""
    order = tuple(_names(entry_point.implementations[0].declaration.parameters))
    twins = [
        (implementation.file.name, in_order(implementation.declaration.parameters, order))
        for implementation in entry_point.implementations
        if implementation.is_compute
    ]
    for (path, parameters), (twin_path, twin_parameters) in combinations(twins, 2):
        names, twin_names = _names(parameters), _names(twin_parameters)
        if len(names) != len(twin_names):
            continue
        moved = [name for index, name in enumerate(names) if name in twin_names and name != twin_names[index]]
        if moved:
            yield (
                f"warning: the twins of {entry_point.full_name} take {', '.join(moved)} at different positions, "
                "so neither stands in for the other:\n"
                f"  {path}: {entry_point.name}({', '.join(map(str, parameters))})\n"
                f"  {twin_path}: {entry_point.name}({', '.join(map(str, twin_parameters))})\n"
                "Give the parameters the same names in all twins."
            )


def _names(parameters: tuple[Field, ...]) -> list[str]:
    return [parameter.name for parameter in parameters]


def _not_precompiled(config: Config, entry_point: PlannedEntryPoint) -> Iterator[str]:
    for implementation in entry_point.implementations:
        path, name = implementation.file.name, implementation.declaration.name
        if implementation.needs_values:
            missing = ", ".join(implementation.missing_parameters)
            yield f"{path}: {name} is not precompiled, since its table gives no {missing}"
        if implementation.is_source_only and implementation.is_triton and entry_point.table.cuda.targets:
            yield "warning: Triton has no wheel for this system, or none of these targets, so it ships as source only"
        elif implementation.is_source_only and entry_point.table.cuda.targets:
            yield (
                "warning: NVIDIA has no compiler for this system among the wheels that a build asks for, and none is "
                "installed, so CUDA is embedded as source only"
            )
        if implementation.is_source_only and config.runtime == "minimal":
            yield f'{path}: warning: it cannot run, since it has no targets and runtime = "minimal" has no compiler'
