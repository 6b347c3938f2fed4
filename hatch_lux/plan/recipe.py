"""What a kernel table means for a file of one type."""

from dataclasses import dataclass

from lux_runtime.model.compilation import FILE_TYPES, Settings
from lux_runtime.model.variants import Axes, Specialization

from ..config.backend_tables import Validate
from ..config.model import Config
from ..config.tables import KernelTable
from .precompilers import PRECOMPILERS

NO_TARGET = ""  # A request has this target if its recipe has none.


@dataclass(frozen=True)
class Recipe:
    axes: Axes
    settings: Settings
    settings_with_profile: Settings  # The build compiles with these.
    targets: tuple[str, ...]  # Empty for a file type that has none, and for CUDA that is embedded as source only.
    validate: Validate

    @property
    def default_specialization(self) -> Specialization:
        return self.axes.specialize(self.axes.default(name=""))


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
    )


def possible_recipes(config: Config, family: str, file_type: str) -> list[Recipe]:
    """The recipes for a file whose entry points are not known yet: its family's, and each entry point table's."""
    entry_point_names = [name for name, _ in config.kernels if name.startswith(f"{family}.")]
    tables = [config.kernel_table(family, name) for name in (family, *entry_point_names)]
    return [recipe_for(config, table, file_type) for table in tables]
