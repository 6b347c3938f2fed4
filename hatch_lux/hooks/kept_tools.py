"""What an editable install needs once its build has ended: the watcher, and the tools that it rebuilds with.

The frontend deletes its build environment, compiler and all, and installing those beside the project could clash with
the CUDA packages there. So the build keeps a copy of its tools in the user's cache folder, shared by all projects.
Below, a file's place is its path from a folder on sys.path.
"""

import compileall
import os
import re
import shutil
import sys
import tempfile
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import lux_compiler
import lux_runtime
from lux_compiler.build_time.inputs import index_folder
from lux_runtime import disk_cache

from ..compile import native_launcher
from ..config.project import Project
from . import watcher

_TOOLS = ("pathspec", "backports-zstd", "cuda-bindings", "cuda-pathfinder", "wgpu", "cffi", "pycparser", "rendercanvas")
_CUDA_13 = ("nvidia-cuda-nvrtc", "nvidia-cuda-runtime", "nvidia-cuda-cccl", "nvidia-cuda-nvcc", "nvidia-cuda-crt")
_CUDA_12 = tuple(f"{name}-cu12" for name in _CUDA_13)
_NVCC_BACK_END = "nvidia-nvvm"
_KEY_LENGTH = 16


def watcher_files(project: Project) -> dict[str, bytes]:
    """Return the two files that an editable wheel installs: a copy of the watcher, and a .pth file that imports it."""
    name = "_lux_watch_" + re.sub(r"\W", "_", project.module, flags=re.ASCII)
    arguments = (project.module, str(project.root), str(project.output), str(keep_tools(project)))
    watcher_text = Path(watcher.__file__).read_text("utf-8")
    return {
        f"{name}.py": f"{watcher_text}\n\nsys.meta_path.insert(0, Watcher{arguments!a})\n".encode(),
        f"{name}.pth": f"import {name}\n".encode(),
    }


def write_watcher(project: Project, folder: Path) -> list[Path]:
    """Write those two files into a folder, and return their paths."""
    files = watcher_files(project)
    for name, data in files.items():
        (folder / name).write_bytes(data)
    return [folder / name for name in files]


def keep_tools(project: Project) -> Path:
    """Return a folder for sys.path that holds the tools. It is made unless an equal one exists."""
    own_files = _own_files() | _launcher_files(project)
    installed_files = _installed_files()
    library_files, library_digests = _library_files(project)
    installed_places = sorted(str(place) for place, _ in installed_files)
    key = disk_cache.digest(sys.implementation.cache_tag, own_files, installed_places, library_digests)[:_KEY_LENGTH]
    home = _home_of_tools(project)
    if not (home / key).is_dir():
        with tempfile.TemporaryDirectory(dir=home) as aside:
            tree = Path(aside, key)
            _fill(tree, own_files, installed_files + library_files)
            with suppress(OSError):  # Another install was faster.
                tree.rename(home / key)
    return home / key


def _home_of_tools(project: Project) -> Path:
    try:
        return Path(disk_cache.private_folder("editable", create=True))
    except OSError:
        return project.output / "__pycache__"


def _own_files() -> dict[Path, bytes]:
    """Return the content of each file of our three packages, by its place."""
    contents = {}
    for package in (Path(__file__).parents[1], Path(lux_compiler.__file__).parent, Path(lux_runtime.__file__).parent):
        for path in sorted(package.rglob("*")):
            if path.is_file() and path.suffix != ".pyc":
                contents[path.relative_to(package.parent)] = path.read_bytes()
    return contents


def _launcher_files(project: Project) -> dict[Path, bytes]:
    """Return the native launcher, ready made, by its place. Its compiler is too large to keep."""
    if project.config.cuda.launcher != "native" or not native_launcher.is_obtainable():
        return {}
    top = Path(__file__).parents[2]
    binaries = native_launcher.binaries().items()
    return {native_launcher.ready_path(processor).relative_to(top): binary for processor, binary in binaries}


def _installed_files() -> list[tuple[Path, Path]]:
    """Return the place and the present path of each file of the other tools, as far as those are installed."""
    files = []
    for name in (*_TOOLS, *_CUDA_13, *_CUDA_12, _NVCC_BACK_END):
        distribution = next(iter(metadata.distributions(name=name)), None)
        if distribution and distribution.files:
            files += [(Path(file), Path(file.locate())) for file in distribution.files if _is_needed(file)]
    return files


def _library_files(project: Project) -> tuple[list[tuple[Path, Path]], list[str]]:
    """Return the place and the path of each header of the libraries in Python packages, and those libraries' digests.

    With no __init__.py, such a copy gives way to the package itself wherever that is installed.
    """
    files = []
    digests = []
    for library in project.config.system_include_dirs:
        if library.package and (folder := project.find_library(library)):
            contents = index_folder(folder)
            place = Path(*library.package.split("."), library.path)
            for path in contents.files:
                file_place = Path(os.path.normpath(place / path))
                is_within_the_tools = not file_place.is_absolute() and ".." not in file_place.parts
                if is_within_the_tools and file_place.name != "__init__.py":
                    files.append((file_place, Path(folder, path)))
            digests.append(contents.digest)
    return files, digests


def _is_needed(file: metadata.PackagePath) -> bool:
    is_outside_site_packages = ".." in file.parts
    is_bytecode_or_static_library = file.suffix in (".pyc", ".a")
    is_alternative_build = ".alt." in file.name  # NVRTC's wheel has a second build of its libraries.
    return not (is_outside_site_packages or is_bytecode_or_static_library or is_alternative_build)


def _fill(tree: Path, own_files: dict[Path, bytes], installed_files: list[tuple[Path, Path]]) -> None:
    for place, data in own_files.items():
        (tree / place).parent.mkdir(parents=True, exist_ok=True)
        (tree / place).write_bytes(data)
    compileall.compile_dir(tree, quiet=2)  # Or the first edit would wait for that.
    for place, source in installed_files:
        (tree / place).parent.mkdir(parents=True, exist_ok=True)
        _link_or_copy(source, tree / place)


def _link_or_copy(source: Path, destination: Path) -> None:
    try:
        os.link(source.resolve(), destination)
    except (FileExistsError, FileNotFoundError):
        return  # Packages of one namespace share files, and installers leave some out.
    except OSError:
        shutil.copy2(source, destination)
