"""From files and tables to the callables that will exist, and the compiles that they need. Pure."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from lux_runtime import dtypes, languages
from lux_runtime.model import Declaration, Request, Variant
from lux_runtime.stored import Guard

from . import names, recipe
from .config.kinds import below
from .config.model import Config, Kernel
from .discover import File
from .errors import ConfigError, nearest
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


@dataclass(frozen=True)
class Callable:
    family: str
    name: str
    kernel: Kernel
    guards: tuple[Guard, ...]
    parts: tuple[Part, ...]


def uses_dtype(file: File, declaration: Declaration) -> bool:
    return any(knob.kind == "type" for knob in declaration.knobs) or _mentions(file, "LUX_DTYPE")


def _mentions(file: File, word: str) -> bool:
    return any(
        word in text and re.search(rf"\b{word}\b", text) for _, text in (file.sources.files if file.sources else ())
    )


def plan(config: Config, found: list[File]) -> list[Callable]:
    declared: dict[tuple[str, str], list[tuple[File, Declaration]]] = defaultdict(list)
    for file in sorted(found, key=lambda file: (file.family, list(languages.FORMATS).index(file.format))):
        called = names.entry_points([it.name for it in file.declarations], file.family)
        for declaration in file.declarations:
            declared[file.family, called[declaration.name]].append((file, declaration))
    # A table may spell an entry point as the source does, or as Python does.
    spellings = {
        (family, name): (family, *(f"{family}.{it.name}" for _, it in pairs), f"{family}.{name}")
        for (family, name), pairs in declared.items()
    }
    problems = list(_unknown_tables(config, {name for known in spellings.values() for name in known}, found))
    kernels = {key: config.kernel(*known) for key, known in spellings.items()}
    for index, guard in enumerate(config.guards):
        covered = [key for key, known in spellings.items() if {*guard.kernels} & {*known}]
        has_dtypes = (kernels[key].dtypes or any(uses_dtype(*pair) for pair in declared[key]) for key in covered)
        if guard.dtypes and covered and not any(has_dtypes):
            problems.append(f"tool.lux.guards[{index}].dtypes: its kernels have no dtype variants to tell apart")
    for (family, name), kernel in kernels.items():
        if (count := recipe.axes_of(kernel).count()) > MAX_VARIANTS:
            problems.append(
                f"{family}.{name} has {count:,} variants; the limit is {MAX_VARIANTS:,}. Others compile on first use"
            )
        if not config.embed_sources and any(
            file.format == "cuda" and not recipe.of(config, kernel, "cuda").targets
            for file, _ in declared[family, name]
        ):
            problems.append(f"{family}.{name} would ship nothing: it has no CUDA targets, and embed-sources is false")
    if problems:
        raise ConfigError.listing("The configuration of hatch-lux", problems)

    guards = {key: _guards(config, spellings[key], kernels[key], pairs) for key, pairs in declared.items()}
    # The entry points of a file that are configured alike are compiled together.
    groups: dict[object, list[str]] = defaultdict(list)
    placed = defaultdict(list)
    for key, pairs in declared.items():
        for file, declaration in pairs:
            made = recipe.of(config, kernels[key], file.format)
            is_complete = declaration.stage == "compute" and not made.axes.choice(made.axes.default("")).missing(
                declaration.knobs
            )
            alike = (file.name, made, guards[key]) if is_complete else (file.name, declaration.name)
            groups[alike].append(declaration.name)
            placed[key].append((file, declaration, made, alike, is_complete))
    planned = []
    for key, places in placed.items():
        parts = []
        for file, declaration, made, alike, is_complete in places:
            group = tuple(groups[alike])
            # A file with only vertex and fragment stages is compiled all the same, to be validated.
            compiles = (
                _compiles(file, key[1], made, group, guards[key])
                if is_complete or (made.validate and declaration.stage != "compute")
                else ()
            )
            parts.append(Part(file, declaration, made, group, tuple(compiles)))
        planned.append(Callable(*key, kernels[key], guards[key], tuple(parts)))
    return planned


def _unknown_tables(config: Config, known: set[str], found: list[File]) -> Iterator[str]:
    unreadable = {file.family for file in found if file.error}
    wanted = [(below("tool.lux.kernels", name), name) for name, _ in config.kernels]
    wanted += [
        (f"tool.lux.guards[{index}].kernels", name)
        for index, guard in enumerate(config.guards)
        for name in guard.kernels
    ]
    for path, name in wanted:
        if name not in known and name.partition(".")[0] not in unreadable:
            yield f"{path}: no family or entry point is called {name}; {nearest(name, sorted(known))}"


def _guards(
    config: Config, spellings: tuple[str, ...], kernel: Kernel, pairs: list[tuple[File, Declaration]]
) -> tuple[Guard, ...]:
    found = [
        Guard(it.backend, it.reason, it.targets, it.dtypes) for it in config.guards if {*it.kernels} & {*spellings}
    ]
    # A twin that was written for one dtype must not be given arrays of the others.
    if kernel.dtypes and any(uses_dtype(*pair) for pair in pairs):
        others = tuple(name for name in dtypes.SCALARS if name != kernel.dtypes[0])
        fixed = (file for file, declaration in pairs if not uses_dtype(file, declaration))
        found += [Guard(file.backend, f"{file.name} does not use LUX_DTYPE", (), others) for file in fixed]
    return tuple(found)


def _compiles(
    file: File, name: str, made: Recipe, group: tuple[str, ...], guards: tuple[Guard, ...]
) -> Iterator[tuple[Variant, Request]]:
    assert file.sources is not None
    # CUDA with no targets waits for a device. Other formats are read now, whatever they are loaded from.
    targets = made.targets or (() if file.format == "cuda" else ("",))
    for variant in made.axes.variants(name):
        if variant.dtype not in (None, *languages.FORMATS[file.format].dtypes):
            continue
        applying = [it for it in guards if it.backend == file.backend and (not it.dtypes or variant.dtype in it.dtypes)]
        for target in targets:
            if not any(not guard.targets or target in guard.targets for guard in applying):
                if languages.FORMATS[file.format].final:
                    yield variant, Request(file.format, file.sources)
                else:
                    yield (
                        variant,
                        Request(file.format, file.sources, target, group, made.axes.choice(variant), made.with_profile),
                    )


def warnings(planned: list[Callable]) -> Iterator[str]:
    """What is legal, and probably not meant."""
    by_family: dict[str, list[Part]] = defaultdict(list)
    for item in planned:
        by_family[item.family] += item.parts
    for item in planned:
        parts, axes = by_family[item.family], item.parts[0].recipe.axes
        knobs = {knob.name for part in parts for knob in part.declaration.knobs}
        for name in (*axes.flags, *dict(axes.params)):
            if name not in knobs and not any(_mentions(part.file, name) for part in parts):
                yield f"warning: no source of {item.family} mentions {name}"
        for flag in axes.flags:  # A param may tune one twin alone, but a flag tends to change the result.
            if 0 < len(without := [part for part in item.parts if not _mentions(part.file, flag)]) < len(item.parts):
                yield f"warning: {without[0].file.name} ignores the flag {flag}, which its twin uses"
        if axes.dtypes and not any(uses_dtype(part.file, part.declaration) for part in parts):
            yield f"warning: {item.family} lists dtypes, but is no template and does not use LUX_DTYPE"
        for part in item.parts:
            if missing := axes.choice(axes.default("")).missing(part.declaration.knobs):
                yield f"{part.file.name}: {item.name} is not precompiled, since its table gives no {', '.join(missing)}"
            if part.file.format == "cuda" and item.kernel.cuda.targets and not part.recipe.targets:
                yield "warning: NVIDIA has no compiler for this system, so CUDA is embedded as source only"
