"""The packages that earlier builds generated under another `module`. They would be shipped beside the new one."""

import os
from collections.abc import Iterator
from pathlib import Path

from ..config.project import Project
from . import output

_SIGNS_OF_ANOTHER_PROJECT = {"pyproject.toml", "pyvenv.cfg"}


def old_packages(project: Project) -> list[Path]:
    """Our .gitignore shows that a build wrote such a folder here. A copy that came from a wheel has none."""
    folders = {folder for top in project.package_folders for folder in _folders_with_our_ignore_file(top, project.root)}
    real_output = project.output.resolve()
    return sorted(folder for folder in folders if not _is_same_folder(folder, real_output))


def remove(project: Project) -> None:
    for folder in old_packages(project):
        output.remove(folder)


def _is_same_folder(first: Path, second: Path) -> bool:
    """Some file systems ignore case."""
    return second.exists() and first.samefile(second)


def _folders_with_our_ignore_file(top: Path, root: Path) -> Iterator[Path]:
    for parent, subfolders, names in os.walk(top):
        subfolders[:] = [name for name in subfolders if name.isidentifier() and name != "__pycache__"]
        if Path(parent) != root and _SIGNS_OF_ANOTHER_PROJECT.intersection(names):
            subfolders.clear()
        elif output.IGNORE_FILE in names and output.is_ours(Path(parent, output.IGNORE_FILE)):
            yield Path(parent)
