"""What the archives must hold: an sdist all that its wheel is built from, and a wheel the generated package."""

import os
import shutil
import zipfile
from collections.abc import Iterable
from pathlib import Path

from ..config.project import PARITY_RECORD, Project
from ..config.variant_record import VARIANT_RECORD
from ..emit import output
from ..errors import BuildError, ConfigError
from ..plan import discover


def generated_files(project: Project) -> set[Path]:
    """Return all that builds have left in the tree. An sdist takes none of it."""
    folders = (project.output, *output.old_packages(project))
    return {path for folder in folders for path in (*output.existing(folder), *output.unfinished(folder))}


def copy_inputs(project: Project, tree: Path) -> list[str]:
    """Copy every input to its place below `tree`, and return those places."""
    inputs = discover.inputs(project)
    paths = inputs.by_name
    for record in (PARITY_RECORD, VARIANT_RECORD):
        if (project.root / record).exists():
            paths[record] = project.root / record
    for name, path in paths.items():
        if not os.path.isfile(path):
            raise inputs.errors.get(name) or ConfigError(f"{name} is not a regular file")
        destination = tree / project.in_sdist(name)
        destination.parent.mkdir(parents=True, exist_ok=True)
        destination.unlink(missing_ok=True)  # setuptools fills its tree with hard links to the originals.
        shutil.copyfile(path, destination)
    return sorted(map(project.in_sdist, paths))


def check_wheel(wheel: str, places: Iterable[str], advice: str) -> None:
    """Delete the wheel and raise, unless it has a file at each of these places."""
    with zipfile.ZipFile(wheel) as archive:
        installed = {name.rpartition(".data/purelib/")[2] for name in archive.namelist()}
    missing = {place.replace(os.sep, "/") for place in places} - installed
    if missing:
        os.unlink(wheel)
        raise BuildError(f"the wheel would lack its kernels, since it has no {min(missing)}. {advice}")
