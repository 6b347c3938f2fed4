"""What the archives must hold: an sdist all that its wheel is built from, and a wheel the generated package."""

import os
import re
import shutil
import zipfile
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from ..config.project import PARITY_RECORD, Project, top_package_folder
from ..config.variant_record import VARIANT_RECORD
from ..emit import output
from ..errors import BuildError, ConfigError
from ..plan import discover

_LIBRARY_FOLDER = re.compile(r"^[^/]+\.data/(?:purelib|platlib)/")


def generated_files(project: Project) -> set[Path]:
    """Return all that builds have left in the tree. An sdist takes none of it."""
    folders = (project.output, *output.old_packages(project))
    return {path for folder in folders for path in (*output.existing(folder), *output.unfinished(folder))}


def is_generated(place: PurePosixPath, content: bytes) -> bool:
    """Tell whether a build or an import left this file, which an archive has in a generated package's folder."""
    return "__pycache__" in place.parts or output.is_our_content(place.name, content)


def sdist_inputs(project: Project) -> dict[str, Path]:
    """Return the path of every input, by its place in an sdist."""
    inputs = discover.inputs(project)
    paths = inputs.by_name
    for record in (PARITY_RECORD, VARIANT_RECORD):
        if (project.root / record).exists():
            paths[record] = project.root / record
    for name, path in paths.items():
        if not os.path.isfile(path):
            raise inputs.errors.get(name) or ConfigError(f"{name} is not a regular file")
    return {project.in_sdist(name): path for name, path in paths.items()}


def copy_inputs(project: Project, tree: Path) -> list[str]:
    """Copy every input to its place below `tree`, and return those places."""
    paths = sdist_inputs(project)
    for place, path in paths.items():
        destination = tree / place
        destination.parent.mkdir(parents=True, exist_ok=True)
        destination.unlink(missing_ok=True)  # setuptools fills its tree with hard links to the originals.
        shutil.copyfile(path, destination)
    return sorted(paths)


def places_of_inputs(project: Project, names: Iterable[str]) -> list[str]:
    """Return the place in a wheel of each of these inputs that lies in the package. A backend may ship it as data."""
    package = top_package_folder(project.module, project.output)
    top_name = project.module.partition(".")[0]
    paths = [path for path in map(project.locate, names) if path.is_relative_to(package)]
    return [f"{top_name}/{path.relative_to(package).as_posix()}" for path in paths]


def installed_place(name: str) -> str:
    """Return the path that a wheel's member has below site-packages."""
    return _LIBRARY_FOLDER.sub("", name)


def check_wheel(wheel: str, places: Iterable[str], advice: str) -> None:
    """Delete the wheel and raise, unless it has a file at each of these places."""
    with zipfile.ZipFile(wheel) as archive:
        installed = set(map(installed_place, archive.namelist()))
    missing = {place.replace(os.sep, "/") for place in places} - installed
    if missing:
        os.unlink(wheel)
        raise BuildError(f"the wheel would lack its kernels, since it has no {min(missing)}. {advice}")
