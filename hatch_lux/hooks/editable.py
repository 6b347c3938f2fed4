"""Editable installs, in which an edited kernel is rebuilt by the next import."""

import sys
from dataclasses import replace
from pathlib import Path

from lux_runtime.model.errors import LuxError

from .. import pipeline
from ..config.project import PARITY_RECORD, Project, top_package_folder
from ..emit import output
from ..errors import ConfigError
from ..plan import discover, gather
from . import kept_tools, parent, watcher


def build(project: Project) -> pipeline.Built:
    """Build, and stamp the inputs as they were before, so that an edit during the build is not missed."""
    stamp = watcher.stamp(_watched_paths(project))
    built = pipeline.build(project)
    if built.read_by_compilers:
        stamp += b"\0" + watcher.stamp(built.read_by_compilers)
    stamp_path = project.output / output.STAMP
    stamp_path.parent.mkdir(exist_ok=True)
    output.replace_file(stamp_path, stamp)
    return built


def _watched_paths(project: Project) -> list[str]:
    inputs = gather.inputs(project).watched
    settings = {project.root / name for name in ("pyproject.toml", "hatch.toml", PARITY_RECORD)}
    # A folder's state tells of kernel files that came or went.
    folders: set[Path] = set()
    for source in map(project.locate_folder, project.config.source):
        folders.update(source / folder for folder, _ in discover.walk(source))

    def is_generated_folder(path: Path) -> bool:
        return not path.suffix and path.is_relative_to(project.output)

    return sorted(str(path) for path in inputs | settings | folders if not is_generated_folder(path))


def main(root: str, module: str, folder: str) -> None:
    """Rebuild the package `module` in `folder`. The watcher runs this in a new process."""
    top_package = module.partition(".")[0]
    package_dirs = {top_package: str(top_package_folder(module, Path(folder)))}
    try:
        project = Project.load(root, package_dirs)
        configured = project.config.module or f"{module.rpartition('.')[0]}._kernels"
        if configured != module:
            raise ConfigError(f"tool.lux.module is {configured} now. Import that, and install the project again")
        with parent.ending_with_the_parent():
            build(replace(project, module=module, output=Path(folder)))
    except LuxError as error:
        sys.exit(str(error))


def write_watcher(project: Project, folder: Path) -> list[Path]:
    """Write the two files that an editable wheel installs: a copy of the watcher, and a .pth file that imports it."""
    ascii_module = "".join(character if character.isascii() else "_" for character in project.module)
    name = f"_lux_watch_{ascii_module.replace('.', '_')}"
    arguments = (project.module, str(project.root), str(project.output), str(kept_tools.keep(project)))
    watcher_text = Path(watcher.__file__).read_text("utf-8")

    module_path = folder / f"{name}.py"
    module_path.write_text(f"{watcher_text}\n\nsys.meta_path.insert(0, Watcher{arguments!a})\n", "utf-8")
    pth_path = folder / f"{name}.pth"
    pth_path.write_text(f"import {name}\n", "utf-8")
    return [module_path, pth_path]
