"""The values of a plan: files, their entry points, what a table means for each, and the compiles that they need."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from lux_runtime.model.compilation import FILE_TYPES, Request, Settings, Sources
from lux_runtime.model.description import EntryPointInfo, Guard, Implementation
from lux_runtime.model.errors import CompileError
from lux_runtime.model.signature import Declaration
from lux_runtime.model.timing import Timing
from lux_runtime.model.variants import KINDS, SIZE, Axes, Specialization, Variant

from ..config.model import Config
from ..config.tables import KernelTable, Validate
from .precompilers import PRECOMPILERS

MAX_VARIANTS = 1024  # This limit is for each entry point.
NO_TARGET = ""  # A request has this target if its recipe has none.


@dataclass(frozen=True)
class Recipe:
    """What a kernel's table means for a file of one type."""

    axes: Axes
    settings: Settings
    settings_with_profile: Settings  # The build compiles with these.
    targets: tuple[str, ...]  # Empty for a file type that has none, and for CUDA that is embedded as source only.
    validate: Validate
    constants: tuple[tuple[str, str], ...] = ()  # Empty for a file type whose compiler cannot work them out.

    @property
    def default_specialization(self) -> Specialization:
        return self.axes.specialize(self.axes.default(name=""))

    @property
    def with_no_flag_and_with_all(self) -> tuple[Specialization, Specialization]:
        default = self.default_specialization
        return default, default.replace(flags=self.axes.flags)

    def request(self, file_type: str, sources: Sources, target: str, specialization: Specialization) -> Request:
        return Request(
            file_type=file_type,
            sources=sources,
            target=target,
            specialization=specialization,
            settings=self.settings_with_profile,
            constants=self.constants,
        )


def recipe_for(config: Config, table: KernelTable, file_type: str) -> Recipe:
    backend = FILE_TYPES[file_type].backend
    backend_table = table.for_backend(backend)
    settings = backend_table.settings()
    settings_with_profile = settings
    if profile := dict(config.profiles).get(table.profile or ""):
        settings_with_profile = settings.overlaid(profile.for_backend(backend).settings())
    precompiler = PRECOMPILERS.get(file_type)
    constants = table.constants if FILE_TYPES[file_type].has_templates else ()
    return Recipe(
        axes=table.axes(),
        settings=settings,
        settings_with_profile=settings_with_profile,
        targets=precompiler.targets(table) if precompiler else (),
        validate=backend_table.wants_validation(),
        constants=constants,
    )


def rules_out(guard: Guard, backend: str, dtype: str | None, target: str) -> bool:
    return guard.covers(backend, dtype) and (not guard.targets or target in guard.targets)


def possible_recipes(config: Config, family: str, file_type: str) -> list[Recipe]:
    """Return the recipes for a file whose entry points are not known yet: its family's, and each entry point's."""
    entry_point_names = [name for name, _ in config.kernels if name.startswith(f"{family}.")]
    tables = [config.kernel_table(family, name) for name in (family, *entry_point_names)]
    return [recipe_for(config, table, file_type) for table in tables]


def possible_requests(config: Config, family: str, file_type: str, sources: Sources) -> Iterator[Request]:
    """Yield a request for each variant and target that a file of this family may be compiled for."""
    for recipe in possible_recipes(config, family, file_type):
        if recipe.axes.count() > MAX_VARIANTS:
            continue  # The plan refuses it.
        for variant in recipe.axes.variants(name=""):
            for target in recipe.targets or (NO_TARGET,):
                yield recipe.request(file_type, sources, target, recipe.axes.specialize(variant))


@dataclass(frozen=True)
class KernelFile:
    """A file with a kernel's suffix. `gather` adds its sources, and `scan` its declarations."""

    name: str
    folder: str  # The source folder that it lies in.
    family: str
    file_type: str
    sources: Sources | None = None
    declarations: tuple[Declaration, ...] = ()
    overruled: tuple[str, ...] = ()  # Entry points that the scan found, in text that the compiler skips.
    error: CompileError | None = None

    @property
    def backend(self) -> str:
        return FILE_TYPES[self.file_type].backend

    @property
    def language(self) -> str:
        return FILE_TYPES[self.file_type].language

    @property
    def is_triton(self) -> bool:
        return FILE_TYPES[self.file_type].is_triton

    @property
    def texts(self) -> dict[str, str]:
        """The file's text and that of its headers, by name. A binary file has none."""
        return dict(self.sources.files) if self.sources else {}

    @property
    def inputs(self) -> list[str]:
        """The file's name, then those of its headers."""
        headers = [name for name in self.texts if name != self.name]
        return [self.name, *headers]

    def mentions(self, word: str) -> bool:
        if word not in self._mentions:
            pattern = re.compile(rf"\b{re.escape(word)}\b")
            self._mentions[word] = any(word in text and pattern.search(text) for text in self.texts.values())
        return self._mentions[word]

    @cached_property
    def _mentions(self) -> dict[str, bool]:
        """The answers of `mentions`. They are kept, since each entry point asks about the same words."""
        return {}


@dataclass(frozen=True, eq=False)
class PlannedCompile:
    """One compile, shared by all the entry points in it.

    It is compared by identity. A request lists its entry points, so hashing it for each one would take quadratic time.
    """

    request: Request
    validate: Validate
    is_recorded: bool = False  # It is one of those that `recorded_compiles` adds, and that reports its failure.


@dataclass(frozen=True)
class PlannedImplementation:
    """One entry point in one file."""

    file: KernelFile
    declaration: Declaration
    recipe: Recipe
    group: tuple[str, ...] = ()  # The entry points of its file that are compiled with it, itself included.
    compiles: tuple[tuple[Variant, PlannedCompile], ...] = ()
    recorded: frozenset[Variant] = frozenset()  # The variants of `compiles` that only lux-variants.json asks for.
    interfaces: str = ""  # As in `Implementation`.

    @property
    def is_triton(self) -> bool:
        """Whether its calls decide its variants. Then `triton.rounds` plans its compiles."""
        return self.file.is_triton

    @property
    def without_recorded(self) -> "PlannedImplementation":
        """What it would be with no lux-variants.json. Recording must not change which kernel a call gets."""
        listed = [(variant, planned) for variant, planned in self.compiles if variant not in self.recorded]
        return replace(self, compiles=tuple(listed), recorded=frozenset())

    @property
    def missing_parameters(self) -> list[str]:
        """The template parameters and overrides that its table gives no value."""
        if self.is_triton:
            return []
        return self.recipe.default_specialization.missing(self.declaration.template_parameters)

    @property
    def has_only_instances(self) -> bool:
        """Whether all that can be precompiled of it is what its source instantiates."""
        return self.declaration.has_instances and bool(self.missing_parameters)

    @property
    def needs_values(self) -> bool:
        """Whether nothing of it is precompiled until its table gives its template parameters values."""
        return bool(self.missing_parameters) and not self.has_only_instances and not self.recorded

    @property
    def is_compute(self) -> bool:
        return self.declaration.stage == "compute"

    @property
    def is_source_only(self) -> bool:
        """Whether it is first compiled on a user's device."""
        return FILE_TYPES[self.file.file_type].needs_target and not self.recipe.targets

    @property
    def uses_dtype(self) -> bool:
        has_type_parameter = any(parameter.kind == "type" for parameter in self.declaration.template_parameters)
        if has_type_parameter or self.is_triton or self.file.mentions("LUX_DTYPE"):
            return True
        params = self.recipe.axes.params.values()
        return any("LUX_DTYPE" in str(axis.meanings) and self.file.mentions(axis.name) for axis in params)


@dataclass(frozen=True)
class PlannedEntryPoint:
    """One callable: the implementations in a family that have one name."""

    family: str
    name: str
    table_names: tuple[str, ...]  # The names that the configuration may call it by, widest first.
    table: KernelTable  # The project's options and all of those tables, merged.
    guards: tuple[Guard, ...]
    implementations: tuple[PlannedImplementation, ...]
    recorded: tuple[Variant, ...] = ()  # Its variants in lux-variants.json. The table may list some of them too.
    timing: Timing | None = None

    @property
    def full_name(self) -> str:
        return f"{self.family}.{self.name}"

    @property
    def axes(self) -> Axes:
        return self.table.axes()

    def as_info(self) -> EntryPointInfo:
        """Return it as the runtime would see it, with its first file alone and with nothing built."""
        first = self.implementations[0]
        file = Implementation(first.file.file_type, first.file.name, first.declaration)
        hooks = self.table.skip_hooks or ()
        return EntryPointInfo(self.family, self.name, (file,), axes=self.axes, skipped_hooks=hooks)

    @property
    def variant_names(self) -> list[str]:
        """All that a variant can set, but for its dtype."""
        parameters = [parameter for twin in self.implementations for parameter in twin.declaration.template_parameters]
        names = [*self.axes.params, *self.axes.flags, *(parameter.name for parameter in parameters)]
        has_a_size = self.axes.values(SIZE) or any(parameter.kind in KINDS[SIZE] for parameter in parameters)
        return list(dict.fromkeys([*names, "size"] if has_a_size else names))
