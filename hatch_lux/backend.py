"""A build backend that runs the one in `tool.lux.wraps`, and adds the kernels to what that builds.

The hooks are those of PEP 517 and PEP 660. A frontend calls them in the project's folder.
"""

import os
import pkgutil
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from . import pipeline
from .config.project import Project
from .errors import ConfigError, exiting_on_an_error
from .hooks import editable, parent, requirements, sdist_file, wheel_file

ConfigSettings = dict[str, Any] | None

# The kernels change no metadata. A frontend does without these hooks where the wrapped backend lacks them.
_METADATA_HOOKS = ("prepare_metadata_for_build_wheel", "prepare_metadata_for_build_editable")


def __getattr__(name: str) -> Any:
    if name not in _METADATA_HOOKS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with _project_or_exit() as project:
        return getattr(_wrapped(project), name)


def get_requires_for_build_sdist(config_settings: ConfigSettings = None) -> list[str]:
    with _project_or_exit() as project:
        return _wrapped_requirements(project, "get_requires_for_build_sdist", config_settings)


def get_requires_for_build_wheel(config_settings: ConfigSettings = None) -> list[str]:
    with _project_or_exit() as project:
        wrapped = _wrapped_requirements(project, "get_requires_for_build_wheel", config_settings)
        return wrapped + requirements.needed(project)


def get_requires_for_build_editable(config_settings: ConfigSettings = None) -> list[str]:
    with _project_or_exit() as project:
        wrapped = _wrapped_requirements(project, "get_requires_for_build_editable", config_settings)
        return wrapped + requirements.needed(project)


def build_sdist(sdist_directory: str, config_settings: ConfigSettings = None) -> str:
    with _project_or_exit() as project, _scratch_for(sdist_directory) as scratch:
        name: str = _wrapped(project).build_sdist(str(scratch), config_settings)
        sdist_file.add_inputs(project, scratch / name)
    return name


def build_wheel(
    wheel_directory: str, config_settings: ConfigSettings = None, metadata_directory: str | None = None
) -> str:
    with _project_or_exit() as project:
        backend = _wrapped(project)
        with parent.ending_with_the_frontend():
            built = pipeline.build(project)
        with _scratch_for(wheel_directory) as scratch:
            name: str = backend.build_wheel(str(scratch), config_settings, metadata_directory)
            wheel_file.add_kernels(project, built, scratch / name)
    return name


def build_editable(
    wheel_directory: str, config_settings: ConfigSettings = None, metadata_directory: str | None = None
) -> str:
    with _project_or_exit() as project:
        backend = _wrapped(project)
        if not hasattr(backend, "build_editable"):
            raise ConfigError(f"tool.lux.wraps: {project.config.wraps} cannot make an editable install")
        with parent.ending_with_the_frontend():
            editable.build(project)
        with _scratch_for(wheel_directory) as scratch:
            name: str = backend.build_editable(str(scratch), config_settings, metadata_directory)
            wheel_file.add_watcher(project, scratch / name)
    return name


@contextmanager
def _project_or_exit() -> Iterator[Project]:
    """Load the project. An error of hatch-lux, here or in the body, ends the process with its message."""
    with exiting_on_an_error():
        yield Project.load(os.curdir)


@contextmanager
def _scratch_for(directory: str) -> Iterator[Path]:
    """Give a folder whose archive moves to `directory` if the block succeeds. So none without kernels gets there."""
    destination = Path(directory).absolute()
    with TemporaryDirectory(prefix="lux-") as scratch:
        yield Path(scratch)
        destination.mkdir(parents=True, exist_ok=True)
        for path in Path(scratch).iterdir():
            shutil.move(path, destination / path.name)


def _wrapped(project: Project) -> Any:
    name = project.config.wraps
    if name is None or name.partition(":")[0] == __name__:
        raise ConfigError(f'tool.lux.wraps: {__name__} needs the backend that it is to run, such as wraps = "mesonpy"')
    try:
        backend = pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise ConfigError(
            f"tool.lux.wraps: cannot import {name} ({error}). "
            "Is it spelled as `build-backend` would be, and is its package in build-system.requires?"
        ) from None
    if not hasattr(backend, "build_wheel"):
        raise ConfigError(f"tool.lux.wraps: {name} is no build backend. Spell it as `build-backend` would be")
    return backend


def _wrapped_requirements(project: Project, hook_name: str, config_settings: ConfigSettings) -> list[str]:
    hook = getattr(_wrapped(project), hook_name, None)
    return list(hook(config_settings)) if hook else []
