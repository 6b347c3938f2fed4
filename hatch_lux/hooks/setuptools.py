"""setuptools, from `[tool.lux]` alone.

setuptools calls `finalize` for every project, before it has read that project's own commands. So instead of
registering commands that those would replace, this extends whichever classes are chosen in the end.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from setuptools.command.build_py import build_py as _BuildPyBase
    from setuptools.command.sdist import sdist as _SdistBase

    from ..config.project import Project
else:
    _BuildPyBase = _SdistBase = object


def finalize(dist: Any) -> None:
    if not _is_configured():
        return
    chosen = dist.get_command_class

    def extended(name: str) -> Any:
        base, extension = chosen(name), {"build_py": _BuildPy, "sdist": _Sdist}.get(name)
        return type(name, (extension, base), {}) if extension and not issubclass(base, extension) else base

    dist.get_command_class = extended
    _hide_kernel_folders()
    if type(dist).__module__ == "setuptools.build_meta":  # A frontend is asking what the build requires.
        _ask_for_compilers(dist)


def _is_configured() -> bool:
    import tomllib

    try:
        document = tomllib.loads(Path("pyproject.toml").read_text("utf-8-sig"))
    except (OSError, ValueError):
        return False
    backend = document.get("build-system", {}).get("build-backend", "")
    return "lux" in document.get("tool", {}) and "hatchling" not in backend


def _hide_kernel_folders() -> None:
    """Automatic discovery would take `kernels/` for a second top-level package, and refuse the layout."""
    from setuptools.discovery import FlatLayoutPackageFinder

    from ..config import load, pyproject

    config, _ = load.load(pyproject.read(Path()))
    tops = {top for path in (*config.source, *config.include_dirs) for top in Path(path).parts[:1]}
    hidden = [pattern for top in tops if not Path(top, "__init__.py").exists() for pattern in (top, f"{top}.*")]
    FlatLayoutPackageFinder.DEFAULT_EXCLUDE += tuple(hidden)


def _ask_for_compilers(dist: Any) -> None:
    from ..config import load, pyproject
    from ..config.project import Project
    from ..errors import ConfigError
    from . import requirements

    with suppress(ConfigError):  # The build reports it.
        if needed := requirements.needed(Project(Path.cwd(), load.load(pyproject.read(Path()))[0])):
            dist.fetch_build_eggs(needed)


@contextmanager
def _loaded(dist: Any) -> Iterator["Project"]:
    from lux_runtime.model.errors import LuxError

    from ..config.project import Project

    try:
        yield Project.load(os.curdir, dist.package_dir)
    except LuxError as error:
        sys.exit(f"lux: error: {error}")


class _BuildPy(_BuildPyBase):
    _generated: tuple[str, ...] = ()

    def finalize_options(self) -> None:
        super().finalize_options()
        with _loaded(self.distribution) as project:
            # An earlier build's output may have been discovered, and may be about to change.
            self.packages = [name for name in self.packages or () if not f"{name}.".startswith(f"{project.module}.")]

    def run(self) -> None:
        from .. import pipeline
        from ..emit import output
        from . import editable

        with _loaded(self.distribution) as project:
            built = editable.build(project) if self.editable_mode else pipeline.build(project)
            super().run()
            if self.editable_mode:
                # editable_wheel points `install` at the wheel's tree.
                install: Any = self.get_finalized_command("install")
                editable.write_watcher(project, Path(install.install_lib))
                return
            folder = Path(self.build_lib, *project.module.split("."))
            texts = {name: (project.output / name).read_text("utf-8") for name in built.outputs}
            output.write(folder, texts, for_git=False)
            self._generated = tuple(str(folder / name) for name in built.outputs)
            if not project.config.embed_sources:
                top = project.output.parents[project.module.count(".") - 1]
                copy = Path(self.build_lib, project.module.partition(".")[0])
                for path in (path for path in map(project.locate, built.inputs) if path.is_relative_to(top)):
                    (copy / path.relative_to(top)).unlink(missing_ok=True)

    def get_outputs(self, include_bytecode: bool = True) -> list[str]:
        return [*super().get_outputs(include_bytecode), *self._generated]


class _Sdist(_SdistBase):
    def make_release_tree(self, base_dir: Any, files: Any) -> None:
        from ..emit import output
        from . import sdist

        with _loaded(self.distribution) as project:
            generated = set(output.existing(project.output))
            super().make_release_tree(base_dir, [name for name in files if project.root / name not in generated])
            sdist.copy_inputs(project, Path(base_dir))
