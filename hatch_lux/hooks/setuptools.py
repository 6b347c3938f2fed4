"""Makes setuptools build the kernels of any project that has `[tool.lux]`.

setuptools calls `finalize` for every project, before it has read that project's own commands. So instead of
registering commands that those would replace, this extends whichever classes are chosen in the end.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from setuptools.command.bdist_wheel import bdist_wheel as _BdistWheelBase
    from setuptools.command.build_py import build_py as _BuildPyBase
    from setuptools.command.sdist import sdist as _SdistBase

    from ..config.model import Config
    from ..config.project import Project
else:
    _BdistWheelBase = _BuildPyBase = _SdistBase = object


def finalize(dist: Any) -> None:
    if not _is_configured():
        return
    _extend_commands(dist)
    dist.has_pure_modules = lambda: True  # Or a project that lists no package would skip build_py.
    _hide_kernel_folders()
    is_asked_for_requirements = type(dist).__module__ == "setuptools.build_meta"
    if is_asked_for_requirements:
        _ask_for_compilers(dist)


def _is_configured() -> bool:
    import tomllib

    try:
        document = tomllib.loads(Path("pyproject.toml").read_text("utf-8-sig"))
    except (OSError, ValueError):
        return False
    table = document.get("tool", {}).get("lux")
    if isinstance(table, dict) and "wraps" in table:  # Another backend may run setuptools, for an extension.
        return str(table["wraps"]).startswith("setuptools")
    build_backend = document.get("build-system", {}).get("build-backend", "")
    return table is not None and "hatchling" not in build_backend


def _extend_commands(dist: Any) -> None:
    extensions = {"build_py": _BuildPy, "bdist_wheel": _BdistWheel, "sdist": _Sdist}
    get_chosen_class = dist.get_command_class

    def get_extended_class(name: str) -> Any:
        chosen = get_chosen_class(name)
        extension = extensions.get(name)
        if extension is None or issubclass(chosen, extension):
            return chosen
        return type(name, (extension, chosen), {})

    dist.get_command_class = get_extended_class


def _unchecked_config() -> "Config":
    """Return as much of the configuration as can be read. The build reports its errors."""
    from ..config import pyproject

    config, _ = pyproject.load(pyproject.read(Path()))
    return config


def _hide_kernel_folders() -> None:
    """Keep automatic discovery from taking `kernels/` for a second top-level package, and refusing the layout."""
    from setuptools.discovery import FlatLayoutPackageFinder

    config = _unchecked_config()
    libraries = [library.path for library in config.system_include_dirs if not library.package]
    folders = [Path(folder) for folder in (*config.source, *config.include_dirs, *libraries)]
    top_level_names = {folder.parts[0] for folder in folders if folder.parts}
    for name in top_level_names:
        is_package = Path(name, "__init__.py").exists()
        if not is_package:
            FlatLayoutPackageFinder.DEFAULT_EXCLUDE += (name, f"{name}.*")


def _ask_for_compilers(dist: Any) -> None:
    from ..config.project import Project
    from ..errors import ConfigError
    from . import requirements

    with suppress(ConfigError):  # The build reports it.
        project = Project(Path.cwd(), _unchecked_config())
        if needed := requirements.needed(project):
            dist.fetch_build_eggs(needed)


@contextmanager
def _project_or_exit(dist: Any) -> Iterator["Project"]:
    """Load the project. An error of hatch-lux, here or in the body, ends the process with its message."""
    import setuptools

    from ..config.project import Project
    from ..errors import exiting_on_an_error
    from . import requirements

    with exiting_on_an_error():
        requirements.check_backend("setuptools", setuptools.__version__)
        yield Project.load(os.curdir, dist.package_dir)


class _BuildPy(_BuildPyBase):
    editable_mode = False  # setuptools sets it only on a command that has it, and one derived from distutils' does not.
    _generated: tuple[str, ...] = ()

    def finalize_options(self) -> None:
        from ..emit import output

        super().finalize_options()
        with _project_or_exit(self.distribution) as project:
            # An earlier build's output may have been discovered, and may be about to change.
            discovered = [name for name in self.packages or () if not _is_within(name, project.module)]
            old_packages = output.old_packages(project)
            self.packages = [name for name in discovered if not self._is_only_generated(name, old_packages)]

    def _is_only_generated(self, package: str, old_packages: list[Path]) -> bool:
        from ..emit import output

        folder = Path(os.path.abspath(self.get_package_dir(package)))
        return any(map(folder.is_relative_to, old_packages)) and all(map(output.is_ours, folder.glob("*.py")))

    def run(self) -> None:
        from .. import pipeline
        from . import editable, kept_tools, parent

        with _project_or_exit(self.distribution) as project:
            with parent.ending_with_the_frontend():
                built = editable.build(project) if self.editable_mode else pipeline.build(project)
            # The watcher comes first. In an editable build, setuptools goes on after an exception in the project's own
            # command, such as an old versioneer's, and the install would then never see an edit.
            if self.editable_mode:
                install: Any = self.get_finalized_command("install")  # editable_wheel points it at the wheel's tree.
                kept_tools.write_watcher(project, Path(install.install_lib))
            self._remove_earlier_copies()
            super().run()
            if not self.editable_mode:
                self._copy_generated(project, built.outputs)
                if not project.config.embed_sources:
                    self._remove_sources(project, built.inputs)

    def get_outputs(self, include_bytecode: bool = True) -> list[str]:
        return [*super().get_outputs(include_bytecode), *self._generated]

    def _remove_earlier_copies(self) -> None:
        """Remove what earlier builds left in setuptools' folders, since it ships whatever lies there."""
        from ..emit import output

        build: Any = self.get_finalized_command("build")
        for folder in (Path(self.build_lib), *Path(build.build_base).glob("bdist.*/wheel")):
            # `--build-lib` may name any folder, even the project's own.
            if folder.resolve().is_relative_to(Path(build.build_base).resolve()):
                output.remove(folder)

    def _copy_generated(self, project: "Project", names: list[str]) -> None:
        from ..emit import output

        folder = Path(self.build_lib, *project.module.split("."))
        texts = {name: (project.output / name).read_text("utf-8") for name in names}
        output.write(folder, texts)
        self._generated = tuple(str(folder / name) for name in names)

    def _remove_sources(self, project: "Project", names: list[str]) -> None:
        """Remove the inputs that lie in the package, which setuptools may have copied as its data."""
        from . import archives

        for place in archives.places_of_inputs(project, names):
            Path(self.build_lib, place).unlink(missing_ok=True)


def _is_within(module: str, package: str) -> bool:
    return module == package or module.startswith(f"{package}.")


class _BdistWheel(_BdistWheelBase):
    def run(self) -> None:
        from ..emit import output
        from . import archives

        earlier = self._wheels()  # A subclass may rename its wheel, or fetch one.
        super().run()
        with _project_or_exit(self.distribution) as project:
            generated = [file for file in output.existing(project.output) if file.name != output.IGNORE_FILE]
            names = {Path("__init__.py"), *(file.relative_to(project.output) for file in generated)}
            places = [os.path.join(*project.module.split("."), name) for name in names]
            for path, _ in self._wheels() - earlier:
                archives.check_wheel(
                    path, places, "The commands in setup.py must run build_py, and keep what it writes."
                )

    def _wheels(self) -> set[tuple[str, int]]:
        return {(str(path), path.stat().st_mtime_ns) for path in Path(self.dist_dir or "dist").glob("*.whl")}


class _Sdist(_SdistBase):
    def make_release_tree(self, base_dir: Any, files: Any) -> None:
        from . import archives

        with _project_or_exit(self.distribution) as project:
            generated = archives.generated_files(project)
            not_generated = [name for name in files if project.root / name not in generated]
            super().make_release_tree(base_dir, not_generated)
            archives.copy_inputs(project, Path(base_dir))
