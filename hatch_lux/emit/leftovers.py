"""The packages that earlier builds generated under another `module`. They would be shipped beside the new one.

A generated package's .gitignore names the project that built it, and its place in that project. So another project's
package is never taken for a leftover, and nor is a copy that someone has made.
"""

import json
import os
from collections.abc import Iterator
from pathlib import Path

from ..config.project import Project
from . import output


def ownership_note(project: Project, folder: Path) -> str:
    """A line for the .gitignore in that folder."""
    try:
        place = Path(os.path.relpath(folder, project.root)).as_posix()
    except ValueError:  # It is on another drive.
        place = folder.as_posix()
    return f"# The project {json.dumps(project.name)} built this in {json.dumps(place)}."


def old_packages(project: Project) -> list[Path]:
    folders = {folder for top in project.package_folders for folder in _generated_folders(top)}
    real_output = project.output.resolve()
    others = [folder for folder in folders if not _is_same_folder(folder, real_output)]
    return sorted(folder for folder in others if _was_built_by(project, folder))


def remove(project: Project) -> list[Path]:
    """Returns the folders that they were in."""
    folders = old_packages(project)
    for folder in folders:
        output.remove(folder)
    return folders


def _is_same_folder(first: Path, second: Path) -> bool:
    """Some file systems ignore case."""
    return second.exists() and first.samefile(second)


def _was_built_by(project: Project, folder: Path) -> bool:
    lines = (folder / output.IGNORE_FILE).read_text("utf-8", errors="replace").splitlines()
    return ownership_note(project, folder) in lines


def _generated_folders(top: Path) -> Iterator[Path]:
    for parent, subfolders, names in os.walk(top):
        subfolders[:] = [name for name in subfolders if name.isidentifier() and name != "__pycache__"]
        if output.IGNORE_FILE in names and output.is_ours(Path(parent, output.IGNORE_FILE)):
            yield Path(parent)
