"""What a build asks its frontend to install, for the kernels that the project has."""

import os
from importlib import metadata

from lux_runtime.compiler.cuda import toolkit

from ..config.project import Project
from ..plan import discover, recipe


def needed(project: Project) -> list[str]:
    config = project.config
    recipes = [
        (file.file_type, made)
        for file in discover.find(project)
        for made in recipe.of_each_table(config, file.family, file.file_type)
    ]
    found: list[str] = []
    if any(file_type == "cuda" and made.targets and made.settings.compiler != "nvcc" for file_type, made in recipes):
        # The extra cuda13 among the build's requirements is as good as asking for toolkit 13.
        installed = [it.version.partition(".")[0] for it in metadata.distributions(name="cuda-bindings")]
        found += toolkit.REQUIREMENTS[config.cuda.toolkit or ("13" if installed[:1] == ["13"] else "12")]
    if any(made.validate for _, made in recipes):
        found.append("wgpu>=0.33")
    if os.environ.get("LUX_SCHEDULER"):
        found.append("distributed")
    return found
