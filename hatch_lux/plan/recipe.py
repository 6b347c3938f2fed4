"""What a kernel table means for a file of one type."""

from collections.abc import Iterator
from dataclasses import dataclass

from lux_runtime.model.compilation import FILE_TYPES, Request, Settings, Sources
from lux_runtime.model.variants import Axes, Specialization

from ..config.backend_tables import Validate
from ..config.model import Config
from ..config.tables import KernelTable
from .precompilers import PRECOMPILERS

MAX_VARIANTS = 1024  # This limit is for each entry point.
NO_TARGET = ""  # A request has this target if its recipe has none.


@dataclass(frozen=True)
class Recipe:
    axes: Axes
    settings: Settings
    settings_with_profile: Settings  # The build compiles with these.
    targets: tuple[str, ...]  # Empty for a file type that has none, and for CUDA that is embedded as source only.
    validate: Validate
    constants: tuple[tuple[str, str], ...] = ()  # Empty for a file type whose compiler cannot work them out.

    @property
    def default_specialization(self) -> Specialization:
        return self.axes.specialize(self.axes.default(name=""))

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
    return Recipe(
        axes=table.axes(),
        settings=settings,
        settings_with_profile=settings_with_profile,
        targets=precompiler.targets(table) if precompiler else (),
        validate=backend_table.wants_validation(),
        constants=table.constants if FILE_TYPES[file_type].has_templates else (),
    )


def possible_recipes(config: Config, family: str, file_type: str) -> list[Recipe]:
    """The recipes for a file whose entry points are not known yet: its family's, and each entry point table's."""
    entry_point_names = [name for name, _ in config.kernels if name.startswith(f"{family}.")]
    tables = [config.kernel_table(family, name) for name in (family, *entry_point_names)]
    return [recipe_for(config, table, file_type) for table in tables]


def possible_requests(config: Config, family: str, file_type: str, sources: Sources) -> Iterator[Request]:
    """One for each variant and target that such a file may be compiled for."""
    for recipe in possible_recipes(config, family, file_type):
        if recipe.axes.count() > MAX_VARIANTS:
            continue  # The plan refuses it.
        for variant in recipe.axes.variants(name=""):
            for target in recipe.targets or (NO_TARGET,):
                yield recipe.request(file_type, sources, target, recipe.axes.specialize(variant))
