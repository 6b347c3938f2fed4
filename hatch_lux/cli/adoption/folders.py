"""Finds the folders of a project's own kernels, and those of the headers that they include."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from pathspec import GitIgnoreSpec

from lux_compiler.build_time.inputs import missing_headers
from lux_runtime.model.compilation import FILE_TYPES, file_type_by_suffix

from ...config.layout import NOT_PACKAGES
from ...config.project import Project
from ...errors import ConfigError
from ...plan import checks, discover, names, scan
from ...plan.model import KernelFile

_BUILT = ("build", "builddir", "_build", "_skbuild", "dist", "node_modules", "site-packages")
_OTHER_PEOPLES = ("3rdparty", "extern", "external", "subprojects", "third_party", "thirdparty", "vendor", "vendored")
_NOT_SHIPPED = ("archive", "bench", "benchmark", "demo", "demos", "doc", "example", "samples", "tutorial", "tutorials")
_CUDA_KERNEL = re.compile(rb"__global__\s+(?:void|static|__launch_bounds__)")


@dataclass(frozen=True)
class Tree:
    """A project's files, by their paths from its root."""

    files: list[str]  # All that may be headers.
    kernel_files: list[str]
    passed_over: list[str]  # The folders and the files with kernels that are hardly meant for its wheel.


def read(project: Project) -> Tree:
    is_ignored = _ignored_by_git(project.root)
    files, kernel_files, passed_over = [], [], []
    for name in discover.files_below(project.root):
        if built := _built_folder(name):
            file_type = file_type_by_suffix(name)
            if file_type and not FILE_TYPES[file_type].is_triton:  # To read each Python file there would take long.
                passed_over.append(built)
            continue
        files.append(name)
        if not discover.file_type_of(project.root / name):
            continue
        if folder := _foreign_folder(project, name):
            passed_over.append(folder)
        elif is_ignored(name):
            passed_over.append(name)
        else:
            kernel_files.append(name)
    return Tree(files, kernel_files, list(dict.fromkeys(passed_over)))


def with_cuda_in_strings(project: Project, tree: Tree) -> list[str]:
    """Return the package's Python files that hold a CUDA kernel's text, as those for CuPy and PyCUDA do."""
    found = []
    for name in tree.files:
        path = project.root / name
        is_in_the_package = path.is_relative_to(project.output.parent) and not path.is_relative_to(project.output)
        is_own_module = is_in_the_package and path.suffix == ".py" and not _foreign_folder(project, name)
        if is_own_module and os.access(path, os.R_OK) and _CUDA_KERNEL.search(path.read_bytes()):
            found.append(name)
    return found


def _ignored_by_git(root: Path) -> Callable[[str], bool]:
    path = root / ".gitignore"
    lines = path.read_text("utf-8-sig", errors="replace").splitlines() if path.is_file() else []
    return GitIgnoreSpec.from_lines(lines).match_file


def _built_folder(name: str) -> str | None:
    """Return the folder around this file that some tool has filled, if there is one."""
    return next((f"{folder}/" for folder in reversed(PurePosixPath(name).parents) if folder.name in _BUILT), None)


def _foreign_folder(project: Project, name: str) -> str | None:
    """Return the folder around this file that holds tests, examples or another project, if there is one."""
    for folder in reversed(PurePosixPath(name).parents[:-1]):
        path = project.root / folder
        if project.output.is_relative_to(path):
            continue
        word = folder.name.lower().replace("-", "_")
        is_in_the_package = path.is_relative_to(project.output.parent)
        is_beside_the_product = not is_in_the_package and word in (*NOT_PACKAGES, *_NOT_SHIPPED)
        if is_beside_the_product or word in ("test", "tests", *_OTHER_PEOPLES) or (path / ".git").exists():
            return f"{folder}/"
    return None


def sources(kernel_files: Sequence[str]) -> list[str]:
    """Return the outermost folders that hold kernels. Where two would give one family name, a folder above both."""
    folders = _outermost(posixpath.dirname(name) or "." for name in kernel_files)
    while clash := _clashing(folders, kernel_files):
        folders = _outermost([*folders, posixpath.commonpath(clash) or "."])
    return folders


def _outermost(folders: Iterable[str]) -> list[str]:
    paths = set(map(PurePosixPath, folders))
    return sorted(str(path) for path in paths if paths.isdisjoint(path.parents))


def _clashing(folders: list[str], kernel_files: Sequence[str]) -> list[str]:
    """Return folders whose files would be one family. Files in two languages may be that, since they may be twins."""
    owners: dict[tuple[str, str | None], set[str]] = defaultdict(set)
    for folder in folders:
        for name in filter(lambda name: PurePosixPath(name).is_relative_to(folder), kernel_files):
            family = names.family(posixpath.relpath(name, folder))
            owners[family.casefold(), file_type_by_suffix(name)].add(folder)
    return next((sorted(clash) for clash in owners.values() if len(clash) > 1), [])


def strays(project: Project, tree: Tree) -> list[str]:
    """Return what a build would find in the source folders, though it was passed over."""
    found = [file.name for file in discover.find(project) if file.name not in tree.kernel_files]
    return list(dict.fromkeys(_built_folder(name) or _foreign_folder(project, name) or name for name in found))


def namesakes(project: Project) -> dict[str, str]:
    """Return the files that cannot have a module beside an earlier one, each with the reason."""
    by_family = defaultdict(list)
    for file in discover.find(project):
        by_family[file.family.casefold()].append(file)
    reasons = {}
    for files in filter(lambda files: len(files) > 1, by_family.values()):
        kept: list[KernelFile] = []
        for file in discover.gather(project, files):
            scanned = scan.scan(project.config, file)
            try:
                checks.check_names([*kept, scanned])
                kept.append(scanned)
            except ConfigError as error:
                reasons[file.name] = str(error).splitlines()[-1].strip()
    return reasons


def excluding(project: Project, paths: Iterable[str]) -> Project:
    exclude = (*project.config.exclude, *map(exclude_pattern, paths))
    return replace(project, config=replace(project.config, exclude=exclude))


def exclude_pattern(name: str) -> str:
    """Return the pattern for just this path from the project's root."""
    escaped = re.sub(r"[\\*?\[\]]| $", r"\\\g<0>", name)
    return "/" + "".join(character if character.isprintable() else "?" for character in escaped)


def with_include_dirs(project: Project, tree: Tree) -> tuple[Project, dict[str, list[str]]]:
    """Add the folders in which the kernels' missing headers lie. Return too the headers that lie in several."""
    by_base_name = defaultdict(list)
    for name in tree.files:
        by_base_name[posixpath.basename(name)].append(name)
    while True:  # A header that is found may include others.
        found: dict[str, None] = {}
        ambiguous = {}
        for includer, header in _missing_headers(project):
            matches = [name for name in by_base_name[posixpath.basename(header)] if f"/{name}".endswith(f"/{header}")]
            nearest = _nearest(includer, [name for name in matches if not _foreign_folder(project, name)] or matches)
            if len(nearest) == 1:
                found[nearest[0].removesuffix(header).rstrip("/") or "."] = None
            elif nearest:
                ambiguous[header] = nearest
        include_dirs = tuple(dict.fromkeys((*project.config.include_dirs, *found)))
        if include_dirs == project.config.include_dirs:
            return project, ambiguous
        project = replace(project, config=replace(project.config, include_dirs=include_dirs))


def _missing_headers(project: Project) -> list[tuple[str, str]]:
    gathered = discover.gather(project, discover.find(project))
    return [pair for file in gathered if file.sources for pair in missing_headers(file.sources)]


def _nearest(includer: str, headers: list[str]) -> list[str]:
    """Return the headers that share the most folders with the file that includes them."""
    shared = {header: len(PurePosixPath(posixpath.commonpath([includer, header])).parts) for header in headers}
    return [header for header in headers if shared[header] == max(shared.values())]
