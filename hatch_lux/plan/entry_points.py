"""From files and tables to the callables that will exist, and the compiles that they need. Pure."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from lux_runtime.model import dtypes
from lux_runtime.model.compilation import FILE_TYPES, Request
from lux_runtime.model.description import Guard
from lux_runtime.model.signature import Declaration
from lux_runtime.model.variants import Variant

from ..config.kinds import key_path
from ..config.model import Config
from ..config.nested_tables import NestedKernelTable
from ..config.tables import KernelTable
from ..errors import ConfigError, suggestion
from . import names, recipe
from .discover import File
from .recipe import Recipe

MAX_VARIANTS = 1024  # Of one entry point.


@dataclass(frozen=True)
class Part:
    """One entry point in one file."""

    file: File
    declaration: Declaration
    recipe: Recipe
    group: tuple[str, ...] = ()
    compiles: tuple[tuple[Variant, Request], ...] = ()

    @property
    def missing(self) -> list[str]:
        """The template parameters and overrides that its table gives no value."""
        axes = self.recipe.axes
        return axes.specialize(axes.default("")).missing(self.declaration.template_parameters)

    @property
    def is_source_only(self) -> bool:
        """Then it is first compiled on a user's device."""
        return FILE_TYPES[self.file.file_type].needs_target and not self.recipe.targets

    @property
    def uses_dtype(self) -> bool:
        return any(knob.kind == "type" for knob in self.declaration.template_parameters) or _mentions(
            self.file, "LUX_DTYPE"
        )


@dataclass(frozen=True)
class Planned:
    """One callable: the entry points of a family that have one name."""

    family: str
    name: str
    tables: tuple[str, ...]  # The names that the configuration may call it by, widest first.
    kernel: KernelTable
    guards: tuple[Guard, ...]
    parts: tuple[Part, ...]


def _mentions(file: File, word: str) -> bool:
    return any(
        word in text and re.search(rf"\b{word}\b", text) for _, text in (file.sources.files if file.sources else ())
    )


def plan(config: Config, found: list[File]) -> list[Planned]:
    declared: dict[tuple[str, str], list[tuple[File, Declaration]]] = defaultdict(list)
    for file in sorted(found, key=lambda file: (file.family, list(FILE_TYPES).index(file.file_type))):
        called = names.entry_points([it.name for it in file.declarations], file.family)
        for declaration in file.declarations:
            declared[file.family, called[declaration.name]].append((file, declaration))
    planned = [_configured(config, family, name, pairs) for (family, name), pairs in declared.items()]
    known = {table for item in planned for table in item.tables}
    if problems := [*_unknown_tables(config, known, found), *_mistakes(config, planned)]:
        raise ConfigError.listing("The configuration of hatch-lux", problems)

    def alike(item: Planned, part: Part) -> object:
        """The entry points of a file that are configured alike are compiled together."""
        is_alone = part.missing or part.declaration.stage != "compute"
        return part.file.name, part.declaration.name if is_alone else (part.recipe, item.guards)

    groups = defaultdict(list)
    for item in planned:
        for part in item.parts:
            groups[alike(item, part)].append(part.declaration.name)

    def completed(item: Planned, part: Part) -> Part:
        part = replace(part, group=tuple(groups[alike(item, part)]))
        return replace(part, compiles=tuple(_compiles(item, part)))

    return [replace(item, parts=tuple(completed(item, part) for part in item.parts)) for item in planned]


def _configured(config: Config, family: str, name: str, pairs: list[tuple[File, Declaration]]) -> Planned:
    # A table may spell an entry point as the source does, or as Python does.
    tables = family, *(f"{family}.{it.name}" for _, it in pairs), f"{family}.{name}"
    kernel = config.kernel_table(*tables)
    parts = tuple(Part(file, declaration, recipe.of(config, kernel, file.file_type)) for file, declaration in pairs)
    guards = [Guard(it.backend, it.reason, it.targets, it.dtypes) for it in config.guards if {*it.kernels} & {*tables}]
    # A twin that was written for one dtype must not be given arrays of the others.
    if kernel.dtypes and any(part.uses_dtype for part in parts):
        others = tuple(dtype for dtype in dtypes.SIZES if dtype != kernel.dtypes[0])
        fixed = (part.file for part in parts if not part.uses_dtype)
        guards += [Guard(file.backend, f"{file.name} does not use LUX_DTYPE", (), others) for file in fixed]
    return Planned(family, name, tables, kernel, tuple(guards), parts)


def _mistakes(config: Config, planned: list[Planned]) -> Iterator[str]:
    for index, guard in enumerate(config.guards):
        parts = [part for item in planned if {*guard.kernels} & {*item.tables} for part in item.parts]
        if guard.dtypes and parts and not any(part.recipe.axes.dtypes or part.uses_dtype for part in parts):
            yield f"tool.lux.guards[{index}].dtypes: its kernels have no dtype variants to tell apart"
    for item in planned:
        label, count = f"{item.family}.{item.name}", item.parts[0].recipe.axes.count()
        if count > MAX_VARIANTS:
            yield f"{label} has {count:,} variants; the limit is {MAX_VARIANTS:,}. Others compile on first use"
        if not config.embed_sources and any(part.is_source_only for part in item.parts):
            yield f"{label} would ship nothing: it has no CUDA targets, and embed-sources is false"


def _unknown_tables(config: Config, known: set[str], found: list[File]) -> Iterator[str]:
    unreadable = {file.family for file in found if file.error}
    wanted = [(key_path("tool.lux.kernels", name), name) for name, _ in config.kernels]
    wanted += [
        (f"tool.lux.guards[{index}].kernels", name)
        for index, guard in enumerate(config.guards)
        for name in guard.kernels
    ]
    tables = dict(config.kernels)
    for path, name in wanted:
        if name in known or name.partition(".")[0] in unreadable:
            continue
        problem = f"{path}: no family or entry point is called {name}; {suggestion(name, sorted(known))}"
        if isinstance(table := tables.get(name), NestedKernelTable):
            problem += f" If it is meant as a key: {'; '.join(table.mistakes_as_key)}"
        yield problem


def _compiles(item: Planned, part: Part) -> Iterator[tuple[Variant, Request]]:
    file, made, file_type = part.file, part.recipe, FILE_TYPES[part.file.file_type]
    assert file.sources is not None
    # Vertex and fragment stages are compiled only to be validated.
    if part.missing if part.declaration.stage == "compute" else not made.validate:
        return
    targets = () if part.is_source_only else made.targets or ("",)
    for variant in made.axes.variants(item.name):
        guards = [
            it for it in item.guards if it.backend == file.backend and variant.dtype in (it.dtypes or [variant.dtype])
        ]
        for target in targets if variant.dtype in (None, *file_type.dtypes) else ():
            if not any(target in (guard.targets or [target]) for guard in guards):
                request = Request(
                    file.file_type, file.sources, target, part.group, made.axes.specialize(variant), made.with_profile
                )
                yield variant, Request(file.file_type, file.sources) if file_type.is_compiled else request


def warnings(planned: list[Planned]) -> Iterator[str]:
    """What is legal, and probably not meant."""
    by_family: dict[str, list[Part]] = defaultdict(list)
    for item in planned:
        by_family[item.family] += item.parts
    for item in planned:
        parts, axes = by_family[item.family], item.parts[0].recipe.axes
        knobs = {knob.name for part in parts for knob in part.declaration.template_parameters}
        for name in (*axes.flags, *dict(axes.params)):
            if name not in knobs and not any(_mentions(part.file, name) for part in parts):
                yield f"warning: no source of {item.family} mentions {name}"
        for flag in axes.flags:  # A param may tune one twin alone, but a flag tends to change the result.
            if 0 < len(without := [part for part in item.parts if not _mentions(part.file, flag)]) < len(item.parts):
                yield f"warning: {without[0].file.name} ignores the flag {flag}, which its twin uses"
        if axes.dtypes and not any(part.uses_dtype for part in parts):
            yield f"warning: {item.family} lists dtypes, but is no template and does not use LUX_DTYPE"
        for part in item.parts:
            if missing := part.missing:
                yield f"{part.file.name}: {item.name} is not precompiled, since its table gives no {', '.join(missing)}"
            if part.is_source_only and item.kernel.cuda.targets:
                yield "warning: NVIDIA has no compiler for this system, so CUDA is embedded as source only"
