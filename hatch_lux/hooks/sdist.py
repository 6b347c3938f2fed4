"""What an sdist must hold for its wheel to equal one that is built directly."""

import shutil
from pathlib import Path

from ..config.project import PARITY_RECORD, Project
from ..plan import discover


def copy_inputs(project: Project, tree: Path) -> list[str]:
    """Copy every input to its place below `tree`, and return those places."""
    names = discover.input_names(project)
    if (project.root / PARITY_RECORD).exists():
        names.add(PARITY_RECORD)
    for name in names:
        destination = tree / project.in_sdist(name)
        destination.parent.mkdir(parents=True, exist_ok=True)
        destination.unlink(missing_ok=True)  # setuptools fills its tree with hard links to the originals.
        shutil.copyfile(project.locate(name), destination)
    return sorted(map(project.in_sdist, names))
