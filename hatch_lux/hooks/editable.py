"""Editable installs, in which an edited kernel is rebuilt by the next import.

The frontend deletes its build environment, compiler and all, and installing those beside the project could
clash with the CUDA packages there. So the build keeps a copy of its tools in the user's cache folder, shared
by all projects, and `watcher` runs them from there.
"""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from importlib import metadata
from pathlib import Path

import lux_runtime
from lux_runtime.compiler import disk_cache
from lux_runtime.model.errors import LuxError

from .. import pipeline
from ..config.project import PARITY_RECORD, Project
from ..emit import output
from ..plan import discover
from . import watcher

_TOOLS = ("pathspec", "backports-zstd", "cuda-bindings", "cuda-pathfinder", "wgpu", "cffi", "pycparser", "rendercanvas")
_COMPILER = ("nvidia-cuda-nvrtc", "nvidia-cuda-runtime", "nvidia-cuda-cccl", "nvidia-cuda-nvcc", "nvidia-cuda-crt")


def build(project: Project) -> pipeline.Built:
    """Build, and stamp the inputs as they were before, so that an edit during the build is not missed."""
    config = project.config
    files = discover.gather(project, discover.find(project))
    paths = {project.locate(name) for file in files for name in file.inputs}
    # A folder's state tells of files that came or went.
    paths |= {path.parent for path in paths} | {project.locate(project.name_of(name)) for name in config.include_dirs}
    for folder in (project.locate(project.name_of(name)) for name in config.source):
        paths |= {folder / below for below, _ in discover.walk(folder)}
    paths |= {project.root / name for name in ("pyproject.toml", "hatch.toml", PARITY_RECORD)}
    stamp = watcher.stamp(sorted(str(path) for path in paths if path.suffix or not path.is_relative_to(project.output)))
    built = pipeline.build(project)
    (project.output / watcher.STAMP).parent.mkdir(exist_ok=True)
    output.replace_file(project.output / watcher.STAMP, stamp)
    return built


def main(root: str, module: str, folder: str) -> None:
    """What the watcher runs."""
    try:
        project = Project.load(root, {module.partition(".")[0]: str(Path(folder).parents[module.count(".") - 1])})
        build(replace(project, module=module, output=Path(folder)))
    except LuxError as error:
        sys.exit(str(error))


def write_watcher(project: Project, folder: Path) -> list[Path]:
    """The two files that an editable wheel installs."""
    name = f"_lux_watch_{project.module.replace('.', '_')}".encode("ascii", "replace").decode().replace("?", "_")
    arguments = project.module, str(project.root), str(project.output), str(_keep_tools(project))
    module, pth = folder / f"{name}.py", folder / f"{name}.pth"
    module.write_text(
        f"{Path(watcher.__file__).read_text('utf-8')}\n\nsys.meta_path.insert(0, Watcher{arguments!a})\n", "utf-8"
    )
    pth.write_text(f"import {name}\n", "utf-8")
    return [module, pth]


def _tool_files() -> Iterator[tuple[Path, Path]]:
    """Each file, and its place in a folder on sys.path."""
    for name in (*_TOOLS, *_COMPILER, *(f"{name}-cu12" for name in _COMPILER)):
        found = next(iter(metadata.distributions(name=name)), None)
        for file in (found.files or ()) if found else ():
            if ".." not in file.parts and file.suffix not in (".pyc", ".a") and ".alt." not in file.name:
                yield Path(file.locate()), Path(file)


def _keep_tools(project: Project) -> Path:
    packages = [Path(__file__).parents[1], Path(lux_runtime.__file__).parent]
    own = {
        path.relative_to(top.parent): path.read_bytes()
        for top in packages
        for path in sorted(top.rglob("*"))
        if path.is_file() and path.suffix != ".pyc"
    }
    others = list(_tool_files())
    key = disk_cache.digest(sys.implementation.cache_tag, own, sorted(str(place) for _, place in others))[:16]
    try:
        home = Path(disk_cache.private_folder("editable", create=True))
    except OSError:
        home = project.output / "__pycache__"
    if not (home / key).is_dir():
        with tempfile.TemporaryDirectory(dir=home) as aside:
            tree = Path(aside, key)
            for place in (*own, *(place for _, place in others)):
                (tree / place).parent.mkdir(parents=True, exist_ok=True)
            for place, data in own.items():
                (tree / place).write_bytes(data)
            for source, place in others:
                _link_or_copy(source, tree / place)
            with suppress(OSError):  # Another install was faster.
                tree.rename(home / key)
    return home / key


def _link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source.resolve(), target)
    except (FileExistsError, FileNotFoundError):
        return  # Packages of one namespace share files, and installers leave some out.
    except OSError:
        shutil.copy2(source, target)
