"""Finds the files that may hold kernels, reads them with their headers, and lists all that a build depends on."""

import os
import posixpath
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import filterfalse
from pathlib import Path

from lux_compiler.build_time.inputs import FolderIndex, ReadTriton, SourceReader, has_triton_kernels, index_folder
from lux_runtime.model.compilation import FILE_TYPES, Library, Sources, file_type_by_suffix
from lux_runtime.model.errors import CompileError

from ..config.project import Project
from ..errors import ConfigError
from . import names
from .model import KernelFile, possible_requests

# Editors and operating systems leave these behind.
_HIDDEN_PREFIXES = (".", "~$")
_SKIPPED_FOLDERS = ("__pycache__", "__MACOSX")
_USUAL_IMPORT_ROOTS = ("src", ".")


def walk(top: Path) -> Iterator[tuple[str, list[str]]]:
    """Yield each folder from `top` down, by its path from there, with the names of its files."""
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
    """Yield the POSIX path of each file, from `top`."""
    for folder, file_names in walk(top):
        for file_name in file_names:
            yield posixpath.join(folder, file_name)


def find(project: Project) -> list[KernelFile]:
    """Return the files that have a kernel's suffix. They are not read yet."""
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
            if FILE_TYPES[file_type].is_triton and not _is_a_triton_file(project, project.locate(name)):
                continue
            file = KernelFile(name=name, folder=folder, family=names.family(path), file_type=file_type)
            by_name.setdefault(name, file)
    found = list(by_name.values())
    check_each_folder(project, found)
    return found


def file_type_of(path: Path) -> str | None:
    """Return the type of a file that may hold kernels. Python's suffix does not tell, so such a file is read."""
    file_type = file_type_by_suffix(path.name)
    if file_type and FILE_TYPES[file_type].is_triton and not has_triton_kernels(path):
        return None
    return file_type


def _is_a_triton_file(project: Project, path: Path) -> bool:
    is_generated = bool(project.module) and path.is_relative_to(project.output)
    return not is_generated and has_triton_kernels(path)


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


@dataclass(frozen=True)
class Inputs:
    """All that a build reads."""

    by_name: dict[str, Path]  # The files that an sdist needs, by their portable names.
    watched: set[Path]  # All that would change the build by changing, coming or going.
    errors: dict[str, CompileError]  # Of the kernel files that cannot be read, by their names.


def gather(project: Project, kernel_files: list[KernelFile]) -> list[KernelFile]:
    """Return the files with their content and their headers. A file that cannot be read carries its error."""
    return list(map(_Gatherer(project).gather, kernel_files))


def inputs(project: Project, kernel_files: list[KernelFile] | None = None) -> Inputs:
    """Return what a build of these files reads. The default is all of the project's."""
    gatherer = _Gatherer(project)
    kernel_files = list(map(gatherer.gather, kernel_files or find(project)))
    by_name = {name: Path(gatherer.reader.path_of(name)) for file in kernel_files for name in file.inputs}
    watched = {*by_name.values(), *map(Path, gatherer.reader.paths_looked_at())}
    for library, index in gatherer.libraries.items():
        watched.update(Path(library.folder, path) for path in index.watched)
        is_part_of_the_project = not library.package and not os.path.isabs(library.path)
        if is_part_of_the_project:
            for path in filterfalse(os.path.isabs, index.files):
                by_name[posixpath.normpath(f"{library.path}/{path}")] = Path(library.folder, path)
    errors = {file.name: file.error for file in kernel_files if file.error}
    return Inputs(by_name=by_name, watched=watched, errors=errors)


def _as_text(name: str) -> str:
    """Return the name with an escape for each byte that Python could not decode."""
    if name.isprintable():
        return name
    return name.encode(errors=sys.getfilesystemencodeerrors()).decode(errors="backslashreplace")


class _Gatherer:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._include_dirs = tuple(map(project.name_of, project.config.include_dirs))
        self.reader = SourceReader(project.locate)

    @cached_property
    def libraries(self) -> dict[Library, FolderIndex]:
        """Each library as it is on this machine, in the order of the search."""
        libraries = {}
        for library in self._project.config.system_include_dirs:
            folder = self._project.find_library(library)
            if folder is None and library.package:
                raise ConfigError(
                    f"tool.lux.system-include-dirs: there is no {library}. "
                    f"Is what provides the package {library.package} in build-system.requires?"
                )
            if folder is not None:  # An sdist has no empty folders.
                index = index_folder(folder)
                libraries[library.replace(folder=folder, digest=index.digest)] = index
        return libraries

    def gather(self, file: KernelFile) -> KernelFile:
        shown = _as_text(file.name)
        if shown != file.name:
            error = CompileError.at(shown, None, "its name is not valid UTF-8; rename it")
            return replace(file, name=shown, folder=_as_text(file.folder), error=error)
        try:
            return replace(file, sources=self._sources_of(file))
        except CompileError as error:
            return replace(file, error=error)

    def _sources_of(self, file: KernelFile) -> Sources:
        if file.is_triton:
            return self._read_triton(file.name, (*self._include_dirs, *_USUAL_IMPORT_ROOTS))
        include_dirs = (*self._include_dirs, file.folder)
        libraries = tuple(self.libraries) if FILE_TYPES[file.file_type].has_libraries else ()
        requests_for = partial(possible_requests, self._project.config, file.family, file.file_type)
        return self.reader.read(file.name, file.file_type, include_dirs, libraries, requests_for)

    @cached_property
    def _read_triton(self) -> ReadTriton:
        return self.reader.triton_reader(self._project.module, self._project.config.absent_modules)
