"""What an sdist must hold for its wheel to equal one that is built directly."""

import shutil
from pathlib import Path

from ..config.project import PARITY_RECORD, Project
from ..plan import gather


def copy_inputs(project: Project, tree: Path) -> list[str]:
    """Copy every input to its place below `tree`, and return those places."""
    paths = gather.inputs(project).by_name
    if (project.root / PARITY_RECORD).exists():
        paths[PARITY_RECORD] = project.root / PARITY_RECORD
    for name, path in paths.items():
        destination = tree / project.in_sdist(name)
        destination.parent.mkdir(parents=True, exist_ok=True)
        destination.unlink(missing_ok=True)  # setuptools fills its tree with hard links to the originals.
        shutil.copyfile(path, destination)
    return sorted(map(project.in_sdist, paths))
