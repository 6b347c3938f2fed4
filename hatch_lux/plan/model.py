"""The values of a plan: files, the entry points in them, and the compiles that those need."""

import re
from dataclasses import dataclass
from functools import cached_property

from lux_runtime.model.compilation import FILE_TYPES, Request, Sources
from lux_runtime.model.description import Guard
from lux_runtime.model.errors import CompileError
from lux_runtime.model.signature import Declaration
from lux_runtime.model.variants import INTEGER_KINDS, Axes, Variant

from ..config.backend_tables import Validate
from ..config.tables import KernelTable
from ..config.variant_keys import values_by_param
from .recipe import Recipe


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
    def texts(self) -> dict[str, str]:
        """Its own text and that of its headers, by name. A binary file has none."""
        return dict(self.sources.files) if self.sources else {}

    @property
    def inputs(self) -> list[str]:
        """Its own name, then those of its headers."""
        headers = [name for name in self.texts if name != self.name]
        return [self.name, *headers]

    def mentions(self, word: str) -> bool:
        if word not in self._mentions:
            pattern = re.compile(rf"\b{re.escape(word)}\b")
            self._mentions[word] = any(word in text and pattern.search(text) for text in self.texts.values())
        return self._mentions[word]

    @cached_property
    def _mentions(self) -> dict[str, bool]:
        """Each entry point asks about the same words, so the answers are kept."""
        return {}


@dataclass(frozen=True, eq=False)
class PlannedCompile:
    """One compile, shared by all the entry points in it.

    It is compared by identity. A request lists its entry points, so hashing it for each one would take quadratic time.
    """

    request: Request
    validate: Validate


@dataclass(frozen=True)
class PlannedImplementation:
    """One entry point in one file."""

    file: KernelFile
    declaration: Declaration
    recipe: Recipe
    group: tuple[str, ...] = ()  # The entry points of its file that are compiled with it, itself included.
    compiles: tuple[tuple[Variant, PlannedCompile], ...] = ()

    @property
    def missing_parameters(self) -> list[str]:
        """The template parameters and overrides that its table gives no value."""
        return self.recipe.default_specialization.missing(self.declaration.template_parameters)

    @property
    def has_only_instances(self) -> bool:
        """Whether all that can be precompiled of it is what its source instantiates."""
        return self.declaration.has_instances and bool(self.missing_parameters)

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
        if has_type_parameter or self.file.mentions("LUX_DTYPE"):
            return True
        values = values_by_param(self.recipe.axes)
        return any("LUX_DTYPE" in str(values[name]) and self.file.mentions(name) for name in values)


@dataclass(frozen=True)
class PlannedEntryPoint:
    """One callable: the implementations in a family that have one name."""

    family: str
    name: str
    table_names: tuple[str, ...]  # The names that the configuration may call it by, widest first.
    table: KernelTable  # The project's options and all of those tables, merged.
    guards: tuple[Guard, ...]
    implementations: tuple[PlannedImplementation, ...]

    @property
    def full_name(self) -> str:
        return f"{self.family}.{self.name}"

    @property
    def axes(self) -> Axes:
        return self.table.axes()

    @property
    def variant_names(self) -> list[str]:
        """All that a variant can set, but for its dtype."""
        parameters = [each for twin in self.implementations for each in twin.declaration.template_parameters]
        names = [*dict(self.axes.params), *self.axes.flags, *(parameter.name for parameter in parameters)]
        has_a_size = self.axes.sizes or any(parameter.kind in INTEGER_KINDS for parameter in parameters)
        return list(dict.fromkeys([*names, "size"] if has_a_size else names))
