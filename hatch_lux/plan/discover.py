"""Which files are kernels, what each includes, and what entry points it has."""

import os
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from pathspec import GitIgnoreSpec

from lux_runtime.compiler import readers
from lux_runtime.compiler.text import files
from lux_runtime.model.compilation import FILE_TYPES, Request, Sources, file_type_by_suffix
from lux_runtime.model.errors import CompileError
from lux_runtime.model.signature import Declaration

from ..config.project import Project
from ..errors import ConfigError
from . import names, recipe

_BY_TARGET = re.compile(r"__CUDA_ARCH__\)?\s*[<>=!]|[<>=]\s*__CUDA_ARCH__|__CUDA_ARCH_[A-Z]")
_LOOKS_LIKE_A_KERNEL = re.compile(r"(?m)^[^/#\n]*\b__global__\b[^;]{0,999}\{")


@dataclass(frozen=True)
class File:
    name: str
    folder: str  # The source folder that it lies in.
    family: str
    file_type: str
    sources: Sources | None = None
    declarations: tuple[Declaration, ...] = ()
    error: CompileError | None = None

    @property
    def backend(self) -> str:
        return FILE_TYPES[self.file_type].backend

    @property
    def inputs(self) -> list[str]:
        return [self.name, *(name for name, _ in (self.sources.files if self.sources else ()) if name != self.name)]


def walk(folder: Path) -> Iterator[tuple[str, list[str]]]:
    """Each folder below this one, by relative name, with its files. Hidden ones are editors' and systems'."""
    waiting: list[tuple[str, tuple[str, ...]]] = [("", ())]
    while waiting:
        below, above = waiting.pop()
        real = os.path.realpath(folder / below)
        if real in above or not os.path.isdir(real) or (below and os.path.exists(os.path.join(real, "pyvenv.cfg"))):
            continue  # A link that leads in a circle, or a virtual environment.
        entries = sorted(
            (entry for entry in os.scandir(real) if not entry.name.startswith((".", "~$"))),
            key=lambda entry: entry.name,
        )
        yield below, [entry.name for entry in entries if not entry.is_dir()]
        inner = (
            entry.name
            for entry in reversed(entries)
            if entry.is_dir() and entry.name not in ("__pycache__", "__MACOSX")
        )
        waiting += [(posixpath.join(below, name), (*above, real)) for name in inner]


def find(project: Project) -> list[File]:
    """The files with a kernel's suffix, not yet read."""
    try:
        excluded = GitIgnoreSpec.from_lines(project.config.exclude)
    except ValueError as error:
        raise ConfigError(f"tool.lux.exclude: {error}") from None
    found: dict[str, File] = {}
    for folder in map(project.name_of, project.config.source):
        for below, leaves in walk(project.locate(folder)):
            for path in (posixpath.join(below, leaf) for leaf in leaves):
                name, file_type = posixpath.normpath(posixpath.join(folder, path)), file_type_by_suffix(path)
                if file_type and not excluded.match_file(path) and not excluded.match_file(name):
                    found.setdefault(name, File(name, folder, names.family(path), file_type))
    if not found:
        raise nothing_in(project)
    return list(found.values())


def nothing_in(project: Project) -> ConfigError:
    suffixes = ", ".join(suffix for file_type in FILE_TYPES.values() for suffix in file_type.suffixes)
    return ConfigError(
        f"there is no kernel in {', '.join(project.config.source)}: no {suffixes} file with an entry point"
    )


def gather(project: Project, found: list[File]) -> list[File]:
    """With their content and their headers. A file that cannot be read carries its error."""
    tree = files.Tree(project.locate)
    include_dirs = tuple(map(project.name_of, project.config.include_dirs))

    def read(file: File) -> File:
        try:
            if not FILE_TYPES[file.file_type].magic:
                return replace(file, sources=tree.gather(file.name, (*include_dirs, file.folder)))
            data = files.read_bytes(project.locate(file.name), file.name, files.MAX_BINARY_BYTES)
            return replace(file, sources=Sources(file.name, data=data))
        except CompileError as error:
            return replace(file, error=error)

    return [read(file) for file in found]


def scan(project: Project, file: File) -> File:
    """With its entry points. Some may exist only under a table's macros, with a flag, or for some targets."""
    if file.sources is None:
        return file
    reader = readers.get(file.file_type)
    by_target = any(_BY_TARGET.search(text) for _, text in file.sources.files)
    requests: dict[Request, None] = {}
    for made in recipe.of_each_table(project.config, file.family, file.file_type):
        default = made.axes.specialize(made.axes.default(""))
        for choice in (default, default.replace(flags=made.axes.flags)):
            for target in (made.targets if by_target else made.targets[:1]) or ("",):
                requests[Request(file.file_type, file.sources, target, (), choice, made.with_profile)] = None
    found: dict[str, Declaration] = {}
    errors = []
    for request in requests:
        try:
            found |= {it.name: it for it in reader.declarations(request) if it.name not in found}
        except CompileError as error:
            errors.append(error)
    return replace(file, declarations=tuple(found.values()), error=errors[0] if errors and not found else None)


def warnings(found: list[File]) -> Iterator[str]:
    for file in found:
        text = dict(file.sources.files).get(file.name, "") if file.sources else ""
        if not file.declarations and not file.error and _LOOKS_LIKE_A_KERNEL.search(text):
            yield f"{file.name}: warning: taken for a header, since the project's macros switch no kernel in it on"


def check_names(found: list[File]) -> None:
    problems = []
    by_language: dict[tuple[str, str], File] = {}
    by_spelling: dict[str, File] = {}
    for file in found:
        twin = by_language.setdefault((file.family, FILE_TYPES[file.file_type].language), file)
        alike = by_spelling.setdefault(file.family.casefold(), file)
        if twin is not file:
            problems.append(f"{twin.name} and {file.name} are both the family {file.family}; rename or exclude one")
        elif alike.family != file.family:
            problems.append(f"{alike.name} and {file.name} give names that differ only in case; rename one")
        callables = list(names.entry_points([it.name for it in file.declarations], file.family).values())
        problems += [
            f"{file.name} has two entry points called {name}" for name in {*callables} if callables.count(name) > 1
        ]
    if problems:
        raise ConfigError.listing("The naming of kernels", problems)
