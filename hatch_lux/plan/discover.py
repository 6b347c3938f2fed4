"""Finds the files that may hold kernels."""

import os
import posixpath
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from lux_runtime.model.compilation import FILE_TYPES, file_type_by_suffix

from ..config.project import Project
from ..errors import ConfigError
from . import names
from .model import KernelFile

# Editors and operating systems leave these behind.
_HIDDEN_PREFIXES = (".", "~$")
_SKIPPED_FOLDERS = ("__pycache__", "__MACOSX")


def walk(top: Path) -> Iterator[tuple[str, list[str]]]:
    """Each folder from `top` down, by its path from there, with the names of its files."""
    # Each waiting folder comes with the real paths of the folders above it.
    waiting: list[tuple[str, tuple[str, ...]]] = [("", ())]
    while waiting:
        folder, ancestors = waiting.pop()
        real_path = os.path.realpath(top / folder)
        links_in_a_circle = real_path in ancestors
        is_virtual_environment = folder != "" and os.path.exists(os.path.join(real_path, "pyvenv.cfg"))
        if links_in_a_circle or is_virtual_environment or not os.path.isdir(real_path):
            continue
        try:
            entries = [entry for entry in os.scandir(real_path) if not entry.name.startswith(_HIDDEN_PREFIXES)]
        except OSError as error:
            raise ConfigError(f"cannot read the folder {top / folder}: {error.strerror}") from None
        yield folder, sorted(entry.name for entry in entries if not _is_folder(entry))
        subfolders = [entry.name for entry in entries if _is_folder(entry) and entry.name not in _SKIPPED_FOLDERS]
        for name in sorted(subfolders, reverse=True):  # The last that is added is the next that is taken.
            waiting.append((posixpath.join(folder, name), (*ancestors, real_path)))


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:
        return False  # A link that leads in a circle.


def files_below(top: Path) -> Iterator[str]:
    """The POSIX path of each file, from `top`."""
    for folder, file_names in walk(top):
        for file_name in file_names:
            yield posixpath.join(folder, file_name)


def find(project: Project) -> list[KernelFile]:
    """The files that have a kernel's suffix. They are not read yet."""
    is_excluded = _matcher(project.config.exclude)
    by_name: dict[str, KernelFile] = {}
    for folder in map(project.name_of, project.config.source):
        for path in files_below(project.locate(folder)):
            name = posixpath.normpath(posixpath.join(folder, path))
            file_type = file_type_by_suffix(path)
            if file_type is None or is_excluded(path) or is_excluded(name):
                continue
            if any(library.within(name) for library in project.config.system_include_dirs):
                continue
            file = KernelFile(name=name, folder=folder, family=names.family(path), file_type=file_type)
            by_name.setdefault(name, file)
    found = list(by_name.values())
    check_each_folder(project, found)
    return found


def check_each_folder(project: Project, files: Sequence[KernelFile]) -> None:
    """Refuse a source folder that holds none of these files, such as a submodule that was not checked out."""
    for source in project.config.source:
        folder = project.name_of(source)
        if not any(file.folder == folder or file.name.startswith(f"{folder}/") for file in files):
            raise no_kernel_error([source])


def _matcher(patterns: Sequence[str]) -> Callable[[str], bool]:
    if not patterns:
        return lambda path: False
    from pathspec import GitIgnoreSpec  # It is slow to import.

    try:
        return GitIgnoreSpec.from_lines(patterns).match_file
    except ValueError as error:
        raise ConfigError(f"tool.lux.exclude: {error}") from None


def no_kernel_error(folders: Sequence[str]) -> ConfigError:
    suffixes = ", ".join(suffix for file_type in FILE_TYPES.values() for suffix in file_type.suffixes)
    return ConfigError(f"there is no kernel in {', '.join(folders)}: no {suffixes} file with an entry point")
