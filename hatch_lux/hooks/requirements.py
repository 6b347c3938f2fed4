"""What a build asks its frontend to install, for the kernels that the project has."""

from collections import defaultdict

from ..compile import native_launcher, workers
from ..config.project import Project
from ..plan import discover
from ..plan.precompilers import PRECOMPILERS
from ..plan.recipe import Recipe, possible_recipes


def needed(project: Project) -> list[str]:
    by_file_type: dict[str, list[Recipe]] = defaultdict(list)
    for file in discover.find(project):
        by_file_type[file.file_type] += possible_recipes(project.config, file.family, file.file_type)

    requirements: list[str] = []
    for file_type, precompiler in PRECOMPILERS.items():
        if settings := [recipe.settings for recipe in by_file_type[file_type] if recipe.targets]:
            requirements += precompiler.requirements(project.config, settings)
    if any(recipe.validate for recipes in by_file_type.values() for recipe in recipes):
        requirements.append("wgpu>=0.33")
    if project.config.cuda.launcher == "native":
        requirements.append(native_launcher.REQUIREMENT)
    if workers.scheduler_address():
        requirements.append("distributed")
    return requirements
