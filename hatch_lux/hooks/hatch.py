"""The Hatch build hook. Hatch imports every plugin for every project, so the pipeline is imported late."""

import glob
import os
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

    def dependencies(self) -> list[str]:
        from . import requirements

        if self.target_name != "wheel":
            return []
        try:
            return requirements.needed(self._project())
        except LuxError:
            return []  # `initialize` reports it.

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = TemporaryDirectory(prefix="lux-")
        try:
            if self.target_name == "sdist":
                self._prepare_sdist(self._project(), build_data)
            else:
                self._prepare_wheel(self._project(), build_data, is_editable=version == "editable")
        except LuxError as error:
            self._scratch.cleanup()
            self.app.abort(f"lux: error: {error}")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()

    def clean(self, versions: list[str]) -> None:
        from ..emit import output

        output.write(self._project().output, {}, for_git=False)

    def _project(self) -> "Project":
        from ..config.project import Project

        return Project.load(self.root)

    def _prepare_wheel(self, project: "Project", build_data: dict[str, Any], *, is_editable: bool) -> None:
        from .. import pipeline
        from ..emit import output
        from . import editable

        built = editable.build(project) if is_editable else pipeline.build(project)
        output_folder = project.output.relative_to(project.root).as_posix()
        build_data["artifacts"].append(f"/{glob.escape(output_folder)}/")
        self._leave_out(project.output / output.IGNORE_FILE)
        if not project.config.embed_sources:
            for name in built.inputs:
                self._leave_out(project.locate(name))
        if is_editable:
            # Hatch takes the table for editable wheels in place of the ordinary one, if there is anything in it.
            included = build_data["force_include_editable"] or build_data["force_include"]
            for path in editable.write_watcher(project, Path(self._scratch.name)):
                included[str(path)] = path.name

    def _prepare_sdist(self, project: "Project", build_data: dict[str, Any]) -> None:
        from ..emit import output
        from . import sdist

        for name in sdist.copy_inputs(project, Path(self._scratch.name)):
            build_data["force_include"][os.path.join(self._scratch.name, name)] = name
        for path in output.existing(project.output):
            self._leave_out(path)

    def _leave_out(self, path: Path) -> None:
        # Hooks have no way to exclude a file, but Hatch passes over the paths that it has reserved.
        if path.is_relative_to(self.root):
            distribution_path = self.build_config.get_distribution_path(os.path.relpath(path, self.root))
            self.build_config.build_reserved_paths.add(distribution_path)


@hookimpl
def hatch_register_build_hook() -> type[LuxBuildHook]:
    return LuxBuildHook
