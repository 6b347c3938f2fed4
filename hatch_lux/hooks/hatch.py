"""The Hatch build hook. Hatch imports every plugin for every project, so the pipeline is imported late."""

import glob
import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.plugin import hookimpl

from lux_runtime.model.errors import LuxError

if TYPE_CHECKING:
    from ..config.project import Project


class LuxBuildHook(BuildHookInterface):  # type: ignore[type-arg]  # Hatch's releases differ in their number.
    PLUGIN_NAME = "lux"
    _scratch: TemporaryDirectory[str] | None = None
    _places: tuple[str, ...] = ()  # Of the generated files, in the wheel.

    def dependencies(self) -> list[str]:
        from . import requirements

        if self.target_name != "wheel":
            return []
        try:
            return requirements.needed(self._project())
        except LuxError:
            return []  # `initialize` reports it.

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        from hatchling.__about__ import __version__ as hatchling_version

        from . import parent, requirements

        try:
            requirements.check_backend("hatchling", hatchling_version)
            if self.target_name == "sdist":
                self._prepare_sdist(self._project(), build_data)
            else:
                with parent.ending_with_the_frontend():
                    self._prepare_wheel(self._project(), build_data, is_editable=version == "editable")
        except LuxError as error:
            self._remove_scratch()
            message = f"lux: error: {error}"
            if "pip install" in message:
                message += requirements.why_nothing_was_installed(hatchling_version)
            # Hatch's own `abort` prints to stdout in some versions, and fails there on what the encoding lacks.
            print(message, file=sys.stderr)
            self.app.abort()

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        from . import archives

        self._remove_scratch()
        if self.target_name != "wheel" or not self._places:
            return
        advice = 'Another build hook must add to build_data["force_include"], and not replace it.'
        try:
            archives.check_wheel(artifact_path, self._places, advice)
        except LuxError as error:
            print(f"lux: error: {error}", file=sys.stderr)
            self.app.abort()

    def clean(self, versions: list[str]) -> None:
        from ..emit import output

        project = self._project()
        output.remove_old_packages(project)
        output.remove(project.output)

    def _project(self) -> "Project":
        from ..config.project import Project

        return Project.load(self.root)

    def _new_scratch(self) -> Path:
        """Make a temporary folder. Call this once the kernels have compiled, so that a killed build leaves none."""
        self._scratch = TemporaryDirectory(prefix="lux-")
        return Path(self._scratch.name)

    def _remove_scratch(self) -> None:
        if self._scratch:
            self._scratch.cleanup()

    def _prepare_wheel(self, project: "Project", build_data: dict[str, Any], *, is_editable: bool) -> None:
        from .. import pipeline
        from ..emit import output
        from . import editable, kept_tools

        built = editable.build(project) if is_editable else pipeline.build(project)
        self._leave_out(project.output / output.IGNORE_FILE)
        if not project.config.embed_sources:
            for name in built.inputs:
                self._leave_out(project.locate(name))
        if is_editable:
            # Hatch takes the table for editable wheels in place of the ordinary one, if there is anything in it.
            included = build_data["force_include_editable"] or build_data["force_include"]
            for path in kept_tools.write_watcher(project, self._new_scratch()):
                included[str(path)] = path.name
            # This shows Hatch a package that holds nothing but the generated one. The watcher imports that in place.
            output_folder = Path(os.path.relpath(project.output, project.root)).as_posix()
            build_data["artifacts"].append(f"/{glob.escape(output_folder)}/")
        else:
            self._ship(project, built.outputs, build_data)

    def _ship(self, project: "Project", outputs: list[str], build_data: dict[str, Any]) -> None:
        """Force each generated file into the wheel, so that no rule for selecting files can leave it out."""
        config = self.build_config
        folder = self._target_folder(project)
        targets = {str(project.output / name): str(folder / name) for name in outputs}
        build_data["force_include"].update(targets)
        self._places = tuple(map(config.get_distribution_path, targets.values()))
        config.build_reserved_paths.update(self._places)  # Or a folder that the project forces in would add them again.

    def _target_folder(self, project: "Project") -> Path:
        """Return the generated package's folder as `force-include` takes it: beside the package around it."""
        from ..config.project import top_package_folder
        from ..errors import ConfigError

        config = self.build_config
        place = Path(*project.module.split("."))
        has_forced_parent = str(project.output.parent / "__init__.py") in config.force_include
        if has_forced_parent or place in map(Path, self._forced_places(project.output)):
            return place
        folder = Path(os.path.relpath(project.output, project.root))
        if folder != place and config.get_distribution_path(str(folder)) == str(folder):
            package = Path(os.path.relpath(top_package_folder(project.module, project.output), project.root))
            raise ConfigError(
                f"Hatch would not ship {folder.as_posix()} as {project.module}. "
                f'In [tool.hatch.build.targets.wheel], set packages = ["{package.as_posix()}"]'
            )
        return folder

    def _prepare_sdist(self, project: "Project", build_data: dict[str, Any]) -> None:
        from . import archives

        scratch = self._new_scratch()
        for name in archives.copy_inputs(project, scratch):
            build_data["force_include"][os.path.join(scratch, name)] = name
        for path in archives.generated_files(project):
            self._leave_out(path)

    def _forced_places(self, path: Path) -> list[str]:
        """Return each place at which `force-include` puts this path, as a part of a folder."""
        return [
            os.path.join(target, path.relative_to(source))
            for source, target in self.build_config.force_include.items()
            if path.parent.is_relative_to(source)
        ]

    def _leave_out(self, path: Path) -> None:
        # Hooks have no way to exclude a file, but Hatch passes over the paths that it has reserved.
        places = self._forced_places(path)
        if path.is_relative_to(self.root):
            places.append(os.path.relpath(path, self.root))
        self.build_config.build_reserved_paths.update(map(self.build_config.get_distribution_path, places))


@hookimpl
def hatch_register_build_hook() -> type[LuxBuildHook]:
    return LuxBuildHook
