"""What a build requires: a recent enough backend, and the tools that it asks its frontend to install."""

import re
from collections import defaultdict
from functools import partial

from lux_compiler.build_time.inputs import includes_other_files

from ..compile import native_launcher, workers
from ..config import backends
from ..config.project import Project
from ..errors import ConfigError
from ..plan import discover, wheels
from ..plan.discover import gather
from ..plan.model import KernelFile, Recipe, possible_recipes
from ..plan.precompilers import PRECOMPILERS

OLDEST = {
    "hatchling": "1.19",  # Before that, it ships the files that a hook has left out.
    "setuptools": "64",  # Before that, it has no editable wheels.
}
_HATCHLING_THAT_ASKS_HOOKS = backends.ADVISED_VERSIONS["hatchling"]


def needed(project: Project) -> list[str]:
    """Return the tools that the project needs, and that have a wheel for this system. The build warns of the rest."""
    kernel_files = discover.find(project)
    by_file_type: dict[str, list[Recipe]] = defaultdict(list)
    for file in kernel_files:
        by_file_type[file.file_type] += possible_recipes(project.config, file.family, file.file_type)

    requirements: list[str] = []
    for file_type, precompiler in PRECOMPILERS.items():
        recipes = [recipe for recipe in by_file_type[file_type] if recipe.targets]
        if recipes:
            of_this_type = [file for file in kernel_files if file.file_type == file_type]
            may_need_headers = partial(_may_need_headers, project, of_this_type, recipes)
            settings = [recipe.settings for recipe in recipes]
            requirements += precompiler.requirements(project.config, settings, may_need_headers)
    system = wheels.this_system()
    if wheels.has_wgpu(system) and any(recipe.validate for recipes in by_file_type.values() for recipe in recipes):
        requirements.append("wgpu>=0.33")
    if wheels.has_zig(system) and (project.config.cuda.launcher == "native" or project.config.cpu.targets):
        requirements.append(native_launcher.REQUIREMENT)
    if workers.scheduler_address():
        requirements.append("distributed")
    return requirements


def _may_need_headers(project: Project, kernel_files: list[KernelFile], recipes: list[Recipe]) -> bool:
    """Tell whether these files may use any header that is not the project's own."""
    # A dtype such as float16 brings a header with it, and a param may name a dtype.
    if any(recipe.axes.dtypes or recipe.axes.params for recipe in recipes):
        return True
    try:
        gathered = gather(project, kernel_files)
    except ConfigError:
        return True  # A library is yet to be installed.
    return any(file.sources and includes_other_files(file.sources) for file in gathered)


def check_backend(backend: str, version: str) -> None:
    if _numbers(version) < _numbers(OLDEST[backend]):
        raise ConfigError(
            f"hatch-lux needs {backend} {OLDEST[backend]} or later, and this is {version}. "
            "Upgrade it, and let build-system.requires allow that"
        )


def why_nothing_was_installed(hatchling_version: str) -> str:
    """Return a line to add to an error about a missing tool, if this hatchling is the cause."""
    if _numbers(hatchling_version) >= _numbers(_HATCHLING_THAT_ASKS_HOOKS):
        return ""
    return (
        f"\nThis is hatchling {hatchling_version}. "
        f'With "hatchling>={_HATCHLING_THAT_ASKS_HOOKS}" in build-system.requires, a build installs its tools itself.'
    )


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]
