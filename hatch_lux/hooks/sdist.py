"""What an sdist must hold for its wheel to equal the direct one."""

import shutil
from pathlib import Path

from ..config.project import PARITY_RECORD, Project
from ..plan import discover


def copy_inputs(project: Project, tree: Path) -> list[str]:
    """Copy every input to its place below `tree`, and return those places."""
    names = {name for file in discover.gather(project, discover.find(project)) for name in file.inputs}
    names |= {PARITY_RECORD} if (project.root / PARITY_RECORD).exists() else set()
    for name in names:
        target = tree / project.in_sdist(name)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)  # setuptools fills its tree with hard links to the originals.
        shutil.copyfile(project.locate(name), target)
    return sorted(map(project.in_sdist, names))
