"""A project on disk: its configuration, where its inputs are, and where the generated package goes."""

import os
import posixpath
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from lux_compiler.build_time import inputs
from lux_runtime.model import file_names
from lux_runtime.model.compilation import Library

from ..errors import ConfigError
from . import pyproject
from .layout import PackageLayout
from .model import Config
from .recorded_times import RecordedTimes
from .recorded_variant import RecordedVariant
from .variant_record import VARIANT_RECORD, VariantRecord

PARITY_RECORD = "lux-parity.json"
_OUTSIDE_INPUTS = "_lux_inputs"  # In this folder, an sdist keeps the inputs that lay outside the project.
_INWARD_SEGMENTS = {"..": "_up"}


@dataclass(frozen=True)
class Project:
    """A project on disk.

    Its inputs go by portable names: POSIX paths from the root, with a placeholder for an absolute folder.
    """

    root: Path
    config: Config
    name: str = ""  # As `[project]` has it, if it does.
    module: str = ""  # The import name of the generated package.
    output: Path = Path()  # The folder of the generated package.
    package_folders: tuple[Path, ...] = ()  # Where a build with another `module` may have generated one.
    recorded: tuple[RecordedVariant, ...] = ()  # The lines of lux-variants.json.
    times: tuple[RecordedTimes, ...] = ()  # What `lux tune` has written there.
    gpus: tuple[int, ...] | None = None  # If set, only what the CPU and GPUs of these capabilities run is compiled.

    @classmethod
    def load(cls, root: str | os.PathLike[str], package_dirs: Mapping[str, str] | None = None) -> "Project":
        """Read the project. `package_dirs` is setuptools' mapping, if the project gives it outside pyproject.toml."""
        root = Path(os.path.abspath(root))
        document = pyproject.read(root)
        config, errors = pyproject.load(document)
        project = cls(root, config)
        try:
            project = _with_package(project, document, package_dirs)
        except ConfigError as error:
            errors.append(str(error))
        is_sdist = (root / "PKG-INFO").exists()
        if not is_sdist:  # An sdist leaves out a folder that no kernel uses.
            errors += _absent_folders(project)
        errors += _libraries_around_sources(project)
        if errors:
            raise ConfigError.listing("The configuration of hatch-lux", errors)
        record = VariantRecord.read(root / VARIANT_RECORD)
        return replace(project, recorded=record.variants, times=record.times)

    @classmethod
    def unchecked(cls, root: Path, document: pyproject.TomlTable) -> "Project":
        """Return a project whose kernels are yet to be configured. Only its package has to be there."""
        config, errors = pyproject.load(document)
        if errors:
            raise ConfigError.listing("The configuration of hatch-lux", errors)
        return _with_package(cls(root, config), document, package_dirs=None)

    def name_of(self, folder: str) -> str:
        """Return the portable name of a folder that the configuration lists."""
        if not os.path.isabs(folder):
            return posixpath.normpath(folder)
        folder = os.path.normpath(folder)
        return inputs.mount(self._absolute_folders.index(folder), os.path.basename(folder))

    def locate(self, name: str) -> Path:
        """Return the path that a portable name stands for."""
        if self._holds_outside_inputs:
            return _openable(self.root / self.in_sdist(name))
        return _openable(self.root / (inputs.mounted(name, self._absolute_folders) or name))

    def locate_folder(self, folder: str) -> Path:
        """Return the path of a folder that the configuration lists."""
        return self.locate(self.name_of(folder))

    def find_library(self, library: Library) -> str | None:
        """Return the library's folder, or None if that is absent."""
        is_in_the_project = not library.package and not os.path.isabs(library.path)
        folder = self.locate(library.path) if is_in_the_project else library.path
        return inputs.find_library(library.replace(folder=os.fspath(folder)), self.root)

    def as_stored(self, library: Library) -> Library:
        """Return the library as a generated module has it: with no path of this machine but one that the user wrote."""
        if library.package:
            return Library(path=library.path, package=library.package)
        way_to_the_root = Path(os.path.relpath(self.root, self.output)).as_posix()
        return Library(path=library.path, folder=posixpath.join(way_to_the_root, library.path))

    def in_sdist(self, name: str) -> str:
        """Return the path at which an sdist keeps the input of this name."""
        segments = name.split("/")
        is_outside = segments[0] == ".." or os.path.isabs(name) or inputs.mounted(name, self._absolute_folders)
        if not is_outside:
            return name
        inward_segments = [_INWARD_SEGMENTS.get(segment, segment) for segment in segments if segment]
        return "/".join((_OUTSIDE_INPUTS, *inward_segments))

    @cached_property
    def _absolute_folders(self) -> list[str]:
        folders = (*self.config.source, *self.config.include_dirs)
        return [os.path.normpath(folder) for folder in folders if os.path.isabs(folder)]

    @cached_property
    def _holds_outside_inputs(self) -> bool:
        return (self.root / _OUTSIDE_INPUTS).is_dir()


def _openable(path: Path) -> Path:
    """Return the path in its extended form where Windows would take it for a device, as it would `aux.cu`."""
    if sys.platform == "win32" and file_names.is_reserved(path.name):
        plain = os.path.normpath(path)
        is_on_a_share = plain.startswith("\\\\")
        return Path(rf"\\?\UNC{plain[1:]}" if is_on_a_share else rf"\\?\{plain}")
    return path


def top_package_folder(module: str, output: Path) -> Path:
    """Return the folder of the top-level package that holds a generated package."""
    return output.parents[module.count(".") - 1]


def _outermost_package(module: str, output: Path) -> Path:
    """Return the top-level package's folder, or the innermost one if `force-include` ships that under other names."""
    names = tuple(module.split("."))
    return top_package_folder(module, output) if output.parts[-len(names) :] == names else output.parent


def _with_package(project: Project, document: pyproject.TomlTable, package_dirs: Mapping[str, str] | None) -> Project:
    layout = PackageLayout(project.root, document, project.config, package_dirs)
    module, output = _module_and_output(project.config, layout)
    package_folders = tuple(sorted({_outermost_package(module, output), *layout.package_folders()}))
    name = str(pyproject.lookup(document, "project.name", ""))
    return replace(project, name=name, module=module, output=output, package_folders=package_folders)


def _module_and_output(config: Config, layout: PackageLayout) -> tuple[str, Path]:
    if config.module:
        package, _, name = config.module.rpartition(".")
        return config.module, layout.folder_of(package) / name
    package, folder = layout.own_package()
    return f"{package}._kernels", folder / "_kernels"


def _absent_folders(project: Project) -> Iterator[str]:
    for key, folders in (("source", project.config.source), ("include-dirs", project.config.include_dirs)):
        for folder in folders:
            if not project.locate_folder(folder).is_dir():
                yield f"tool.lux.{key}: there is no folder {folder} (from {project.root})"
    for library in project.config.system_include_dirs:
        if not library.package and not project.find_library(library):
            yield f"tool.lux.system-include-dirs: there is no folder {library} (from {project.root})"


def _libraries_around_sources(project: Project) -> Iterator[str]:
    for library in project.config.system_include_dirs:
        folder = None if library.package else project.find_library(library)
        for source in project.config.source:
            if folder and project.locate_folder(source).resolve().is_relative_to(folder):
                yield f"tool.lux.system-include-dirs: {library} holds the kernels of {source}; list it in include-dirs"
