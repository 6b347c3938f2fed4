"""Finds a project's Python package, in the layouts that build backends know."""

import os
import posixpath
import re
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath

from ..errors import ConfigError
from . import backends
from .model import Config
from .pyproject import TomlTable, lookup

NOT_PACKAGES = ("tests", "test", "docs", "examples", "benchmarks", "scripts", "tools", "build")
_ELSEWHERE = "If it lies elsewhere, set package-folder in [tool.lux]"


class PackageLayout:
    """What pyproject.toml says about where packages lie."""

    def __init__(
        self, root: Path, document: TomlTable, config: Config, package_dirs: Mapping[str, str] | None = None
    ) -> None:
        """Read the layout. `package_dirs` is setuptools' mapping, if the project gives it outside pyproject.toml."""
        self._root = root
        self._project_name = str(lookup(document, "project.name", lookup(document, "tool.poetry.name", "")))
        self._declared = _declared_packages(root, document, config)
        self._package_dirs = {**_setuptools_package_dirs(document), **(package_dirs or {})}
        hatch_packages = _hatch_paths(document, "packages")
        # If Hatch is given any such paths, it ships nothing else.
        self._shipped = [root / path for path in (*hatch_packages, *_hatch_paths(document, "only-include"))]
        self._forced = _force_included(root, document)
        self._forced_sources = [source for source, _ in self._forced]
        # A top-level package may lie in any of these folders.
        self._parents = [
            *map(posixpath.dirname, hatch_packages),
            *_hatch_paths(document, "sources"),
            *lookup(document, "tool.setuptools.packages.find.where", ()),
            self._package_dirs.get("", ""),
            "src",
        ]
        if not backends.has_a_hook(config.wraps or backends.named(document)):
            self._parents.append("python")

    def folder_of(self, package: str) -> Path:
        """Return the folder of a package that the configuration names."""
        if folder := self._find(package):
            return folder
        raise ConfigError(
            f"tool.lux.module: cannot find the package {package}; create {package.replace('.', '/')}/__init__.py. "
            + _ELSEWHERE
        )

    def own_package(self) -> tuple[str, Path]:
        """Return the name and the folder of the package that is named like the project, or else of its only one."""
        underscored = re.sub(r"[-_.]+", "_", self._project_name)
        dotted = re.sub(r"[-_]+", ".", self._project_name)
        for package in filter(None, (underscored.lower(), underscored, dotted.lower())):
            folder = self._find(package)
            if folder and self._is_shipped(folder) and (package in self._declared or not self._declared):
                return package, folder
        packages = dict(self._declared) or self._top_level_packages()
        if len(packages) == 1:
            return packages.popitem()
        among = f" among {', '.join(sorted(packages))}" if packages else ""
        raise ConfigError(
            f"tool.lux.module: cannot tell the project's package{among}; "
            f'create src/{underscored.lower() or "mypkg"}/__init__.py, or set module = "mypkg._kernels". {_ELSEWHERE}'
        )

    def package_folders(self) -> list[Path]:
        """Return the folders within the project that hold its packages, or may."""
        folders = [
            self._root / "src",
            *self._declared.values(),
            *self._shipped,
            *self._forced_sources,
            *(self._root / path for path in self._package_dirs.values()),
            *self._folders_with_an_init(),
        ]
        real_root = self._root.resolve()
        return [path for path in folders if _may_be_the_package(path) and path.resolve().is_relative_to(real_root)]

    def _find(self, package: str) -> Path | None:
        """Return a package's folder, if it has one. One with an `__init__.py` is preferred to a namespace package."""
        for name, folder in self._declared.items():
            if f"{package}.".startswith(f"{name}."):
                inner_folder = folder.joinpath(*package.removeprefix(name).split("."))
                return inner_folder if inner_folder.is_dir() else None
        top_name, *inner_names = package.split(".")
        if top_name in self._package_dirs:
            top_folders = [self._root / self._package_dirs[top_name]]
        else:
            top_folders = [self._root / parent / top_name for parent in self._parents]
        folders: list[Path] = []
        for top_folder in top_folders:
            folder = top_folder.joinpath(*inner_names)
            if folder.is_dir() and _is_spelled_as_on_disk(top_folder):
                folders.append(folder)
        folders += self._forced_folders(package)
        # A folder that is not shipped may be a namesake, of a package that is force-included.
        folders.sort(key=lambda folder: (not (folder / "__init__.py").exists(), not self._is_shipped(folder)))
        return folders[0] if folders else None

    def _forced_folders(self, package: str) -> Iterator[Path]:
        """Yield the folders that `force-include` ships as this package, or as a part of it."""
        place = PurePosixPath(*package.split("."))
        for source, target in self._forced:
            if place.is_relative_to(target) and (source / place.relative_to(target)).is_dir():
                yield source / place.relative_to(target)

    def _is_shipped(self, folder: Path) -> bool:
        return not self._shipped or any(map(folder.is_relative_to, self._shipped + self._forced_sources))

    def _folders_with_an_init(self) -> list[Path]:
        return [init.parent for parent in self._parents for init in (self._root / parent).glob("*/__init__.py")]

    def _top_level_packages(self) -> dict[str, Path]:
        mapped = {name: self._root / path for name, path in self._package_dirs.items() if name and "." not in name}
        if mapped:
            return mapped
        folders = self._shipped or self._folders_with_an_init()
        packages = {folder.name: folder for folder in folders if _may_be_the_package(folder)}
        forced = self._forced_packages()
        # A folder that is force-included goes by the name that it has in the wheel.
        return {name: folder for name, folder in packages.items() if folder not in forced.values()} or forced

    def _forced_packages(self) -> dict[str, Path]:
        packages: dict[str, Path] = {}
        for source, target in self._forced:
            if target.parts:
                candidates = {".".join(target.parts): source}
            else:
                candidates = {init.parent.name: init.parent for init in source.glob("*/__init__.py")}
            packages |= {name: folder for name, folder in candidates.items() if (folder / "__init__.py").exists()}
        # One that lies in another is only a part of that.
        return {name: folder for name, folder in packages.items() if name.rpartition(".")[0] not in packages}


def _declared_packages(root: Path, document: TomlTable, config: Config) -> dict[str, Path]:
    """Return the folder of each package that `package-folder` names, or else the table of a backend with no hook."""
    if config.package_folder is None:
        folders = [(name, Path(os.path.normpath(root / path))) for name, path in backends.declared_packages(document)]
        return {name: folder for name, folder in folders if folder.is_dir() and name not in NOT_PACKAGES}
    folder = Path(os.path.normpath(root / config.package_folder))
    if not folder.is_dir():
        raise ConfigError(f"tool.lux.package-folder: there is no folder {config.package_folder} (from {root})")
    name = config.module.partition(".")[0] if config.module else folder.name
    if not name.isidentifier():
        raise ConfigError(f'tool.lux.package-folder: {name} is no import name; set module = "mypkg._kernels" too')
    return {name: folder}


def _setuptools_package_dirs(document: TomlTable) -> dict[str, str]:
    key = "tool.setuptools.package-dir"
    package_dirs = lookup(document, key, {})
    if not isinstance(package_dirs, dict):
        raise ConfigError(f"{key}: needs a table; got {package_dirs!r}")
    return package_dirs


def _hatch_paths(document: TomlTable, key: str) -> list[str]:
    for_wheels = lookup(document, f"tool.hatch.build.targets.wheel.{key}")
    paths = for_wheels or lookup(document, f"tool.hatch.build.{key}", ())
    return [path.strip("/") for path in paths if isinstance(path, str)]


def _force_included(root: Path, document: TomlTable) -> list[tuple[Path, PurePosixPath]]:
    """Return each folder that `force-include` ships, with its place in the wheel."""
    for_all_targets = lookup(document, "tool.hatch.build.force-include", {})
    table = lookup(document, "tool.hatch.build.targets.wheel.force-include", for_all_targets)
    if not isinstance(table, dict):
        return []  # Hatch reports it.
    folders = []
    for source_text, target_text in table.items():
        source = Path(os.path.normpath(root / os.path.expanduser(source_text)))
        target = PurePosixPath(str(target_text).strip("/"))
        if target.name == "__init__.py":  # It stands for its folder.
            source, target = source.parent, target.parent
        if source.is_dir():
            folders.append((source, target))
    return folders


def _is_spelled_as_on_disk(folder: Path) -> bool:
    """Compare the name's case too. Some file systems ignore that, and Python's imports do not."""
    return folder.name in os.listdir(folder.parent)


def _may_be_the_package(folder: Path) -> bool:
    return folder.is_dir() and folder.name.isidentifier() and folder.name not in NOT_PACKAGES
