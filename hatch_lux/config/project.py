"""A project on disk: its configuration, where its inputs are, and where the generated package goes."""

import os
import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from lux_runtime.compiler.text import files

from ..errors import ConfigError
from . import load
from .load import Table, lookup
from .model import Config

CARRIED = "_lux_inputs"  # Where an sdist keeps the inputs that lay outside the project.
PARITY_RECORD = "lux-parity.json"
_NOT_PACKAGES = ("tests", "test", "docs", "examples", "benchmarks", "scripts", "tools", "build")


@dataclass(frozen=True)
class Project:
    """Inputs go by portable names: POSIX paths from the root, with a stand-in for an absolute folder."""

    root: Path
    config: Config
    module: str = ""
    output: Path = Path()

    @classmethod
    def load(cls, root: str | os.PathLike[str], package_dirs: Mapping[str, str] | None = None) -> "Project":
        """`package_dirs` is setuptools' mapping, for a project that gives it outside pyproject.toml."""
        root = Path(os.path.abspath(root))
        document = load.read_document(root)
        config, problems = load.load(document)
        project = cls(root, config)
        try:
            package, folder = find_package(root, document, (config.module or "").rpartition(".")[0], package_dirs or {})
            module = config.module or f"{package}._kernels"
            project = cls(root, config, module, folder / module.rpartition(".")[2])
        except ConfigError as error:
            problems.append(str(error))
        # An sdist leaves out a folder that no kernel uses.
        if not (root / "PKG-INFO").exists():
            for key, listed in (("source", config.source), ("include-dirs", config.include_dirs)):
                absent = [path for path in listed if not project.locate(project.name_of(path)).is_dir()]
                problems += [f"tool.lux.{key}: there is no folder {path} (from {root})" for path in absent]
        if problems:
            raise ConfigError.listing("The configuration of hatch-lux", problems)
        return project

    @cached_property
    def _absolute(self) -> list[str]:
        return [
            os.path.normpath(path) for path in (*self.config.source, *self.config.include_dirs) if os.path.isabs(path)
        ]

    def name_of(self, folder: str) -> str:
        if not os.path.isabs(folder):
            return posixpath.normpath(folder)
        folder = os.path.normpath(folder)
        return files.mount(self._absolute.index(folder), os.path.basename(folder))

    def in_sdist(self, name: str) -> str:
        outside = name.partition("/")[0] == ".." or os.path.isabs(name) or files.mounted(name, self._absolute)
        return (
            "/".join((CARRIED, *("_up" if part == ".." else part for part in name.split("/") if part)))
            if outside
            else name
        )

    @cached_property
    def _is_carried(self) -> bool:
        return (self.root / CARRIED).is_dir()

    def locate(self, name: str) -> Path:
        if self._is_carried:
            return self.root / self.in_sdist(name)
        return self.root / (files.mounted(name, self._absolute) or name)


def find_package(root: Path, document: Table, named: str, package_dirs: Mapping[str, str]) -> tuple[str, Path]:
    """The import name and the folder of the package that is `named`, or else of the project's own."""
    mapped = {**lookup(document, "tool.setuptools.package-dir", {}), **package_dirs}
    listed = [*_hatch(document, "packages"), *_hatch(document, "only-include")]
    homes = [
        *(posixpath.dirname(path) for path in _hatch(document, "packages")),
        *_hatch(document, "sources"),
        *lookup(document, "tool.setuptools.packages.find.where", ()),
        *(mapped.get("", ""), "src"),
    ]

    def folder_of(package: str) -> Path | None:
        top, *rest = package.split(".")
        places = [root / mapped[top]] if top in mapped else [root / home / top for home in homes]
        found = [
            place.joinpath(*rest)
            for place in places
            if place.joinpath(*rest).is_dir() and place.name in os.listdir(place.parent)
        ]
        return next((place for place in found if (place / "__init__.py").exists()), next(iter(found), None))

    if named:
        if folder := folder_of(named):
            return named, folder
        raise ConfigError(
            f"tool.lux.module: cannot find the package {named}; create {named.replace('.', '/')}/__init__.py"
        )
    title = str(lookup(document, "project.name", ""))
    spelled = re.sub(r"[-_.]+", "_", title)
    for package in filter(None, (spelled.lower(), spelled, re.sub(r"[-_]+", ".", title).lower())):
        folder = folder_of(package)
        if folder and (not listed or any(folder.is_relative_to(root / path) for path in listed)):
            return package, folder
    candidates = [root / path for path in listed] or [
        found.parent for home in homes for found in (root / home).glob("*/__init__.py")
    ]
    packages = {
        path.name: path
        for path in candidates
        if path.is_dir() and path.name.isidentifier() and path.name not in _NOT_PACKAGES
    }
    packages = {name: root / path for name, path in mapped.items() if name and "." not in name} or packages
    if len(packages) == 1:
        return packages.popitem()
    among = f" among {', '.join(sorted(packages))}" if packages else ""
    raise ConfigError(
        f"tool.lux.module: cannot tell the project's package{among}; "
        f'create src/{spelled.lower() or "mypkg"}/__init__.py, or set module = "mypkg._kernels"'
    )


def _hatch(document: Table, key: str) -> Iterator[str]:
    given = lookup(document, f"tool.hatch.build.targets.wheel.{key}") or lookup(document, f"tool.hatch.build.{key}", ())
    return (path.strip("/") for path in given if isinstance(path, str))
