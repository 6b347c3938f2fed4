"""What a kernel's table means for one file."""

import sys
from dataclasses import dataclass

from lux_runtime.compiler import metal
from lux_runtime.model.compilation import FILE_TYPES, Settings
from lux_runtime.model.errors import BackendUnavailable
from lux_runtime.model.variants import Axes

from ..config.model import Config
from ..config.tables import KernelTable

HAS_CUDA_COMPILERS = sys.platform != "darwin"


@dataclass(frozen=True)
class Recipe:
    axes: Axes
    settings: Settings
    with_profile: Settings
    targets: tuple[str, ...]  # Empty for a format that has none, and for CUDA that is embedded as source only.
    validate: str | bool


def of(config: Config, kernel: KernelTable, file_type: str) -> Recipe:
    backend = FILE_TYPES[file_type].backend
    options = kernel.for_backend(backend)
    settings = options.settings()
    profile = dict(config.profiles).get(kernel.profile or "")
    with_profile = settings.overlaid(profile.for_backend(backend).settings()) if profile else settings
    return Recipe(kernel.axes(), settings, with_profile, _targets(kernel, file_type), options.wants_validation())


def of_each_table(config: Config, family: str, file_type: str) -> list[Recipe]:
    """Under the family's table, and under each of its entry points'. For use before those are known."""
    tables = family, *(name for name, _ in config.kernels if name.startswith(f"{family}."))
    return [of(config, config.kernel_table(family, table), file_type) for table in tables]


def _targets(kernel: KernelTable, file_type: str) -> tuple[str, ...]:
    if file_type == "cuda":
        return (kernel.cuda.targets or ()) if HAS_CUDA_COMPILERS else ()
    if file_type == "metal" and (kernel.metal.precompile is True or (kernel.metal.precompile and _has_xcrun())):
        return (metal.LIBRARY,)
    return ()


def _has_xcrun() -> bool:
    try:
        return bool(metal.toolchain())
    except BackendUnavailable:
        return False
