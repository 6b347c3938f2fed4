"""What an sdist must hold for its wheel to equal one that is built directly."""

import os
import shutil
from pathlib import Path

from ..config.project import PARITY_RECORD, Project
from ..emit import leftovers, output
from ..errors import ConfigError
from ..plan import gather


def generated_files(project: Project) -> set[Path]:
    """All that builds have left in the tree. An sdist takes none of it."""
    folders = (project.output, *leftovers.old_packages(project))
    return {path for folder in folders for path in (*output.existing(folder), *output.unfinished(folder))}


def copy_inputs(project: Project, tree: Path) -> list[str]:
    """Copy every input to its place below `tree`, and return those places."""
    inputs = gather.inputs(project)
    paths = inputs.by_name
    if (project.root / PARITY_RECORD).exists():
        paths[PARITY_RECORD] = project.root / PARITY_RECORD
    for name, path in paths.items():
        if not os.path.isfile(path):
            raise inputs.errors.get(name) or ConfigError(f"{name} is not a regular file")
        destination = tree / project.in_sdist(name)
        destination.parent.mkdir(parents=True, exist_ok=True)
        destination.unlink(missing_ok=True)  # setuptools fills its tree with hard links to the originals.
        shutil.copyfile(path, destination)
    return sorted(map(project.in_sdist, paths))
