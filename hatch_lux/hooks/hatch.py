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


class LuxBuildHook(BuildHookInterface):  # type: ignore[type-arg]  # Their number differs between releases.
    PLUGIN_NAME = "lux"

    def _project(self) -> "Project":
        from ..config.project import Project

        return Project.load(self.root)

    def dependencies(self) -> list[str]:
        from . import requirements

        try:
            return requirements.needed(self._project()) if self.target_name == "wheel" else []
        except LuxError:
            return []  # `initialize` reports it.

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = TemporaryDirectory(prefix="lux-")
        try:
            if self.target_name == "sdist":
                self._sdist(self._project(), build_data)
            else:
                self._wheel(self._project(), version == "editable", build_data)
        except LuxError as error:
            self._scratch.cleanup()
            self.app.abort(f"lux: error: {error}")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()

    def clean(self, versions: list[str]) -> None:
        from ..emit import output

        output.write(self._project().output, {}, for_git=False)

    def _wheel(self, project: "Project", is_editable: bool, build_data: dict[str, Any]) -> None:
        from .. import pipeline
        from ..emit import output
        from . import editable

        built = editable.build(project) if is_editable else pipeline.build(project)
        build_data["artifacts"].append(f"/{glob.escape(project.output.relative_to(project.root).as_posix())}/")
        self._leave_out(project.output / output.IGNORE_FILE)
        if not project.config.embed_sources:
            for name in built.inputs:
                self._leave_out(project.locate(name))
        if is_editable:
            # Hatch takes this table in place of the ordinary one, if there is anything in it.
            key = "force_include_editable" if build_data["force_include_editable"] else "force_include"
            build_data[key] |= {
                str(path): path.name for path in editable.write_watcher(project, Path(self._scratch.name))
            }

    def _sdist(self, project: "Project", build_data: dict[str, Any]) -> None:
        from ..emit import output
        from . import sdist

        for name in sdist.copy_inputs(project, Path(self._scratch.name)):
            build_data["force_include"][os.path.join(self._scratch.name, name)] = name
        for path in output.existing(project.output):
            self._leave_out(path)

    def _leave_out(self, path: Path) -> None:
        # Hooks have no way to exclude a file, but Hatch passes over the paths that it has reserved.
        if path.is_relative_to(self.root):
            config = self.build_config
            config.build_reserved_paths.add(config.get_distribution_path(os.path.relpath(path, self.root)))


@hookimpl
def hatch_register_build_hook() -> type[LuxBuildHook]:
    return LuxBuildHook
