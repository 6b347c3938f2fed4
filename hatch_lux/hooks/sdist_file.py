"""Edits the sdist that another backend has built, so that it holds every input and no output."""

import gzip
import io
import json
import os
import tarfile
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from tarfile import TarFile, TarInfo

from ..config import pyproject
from ..config.project import Project
from ..emit import output
from ..errors import ConfigError
from ..pipeline import to_stderr
from . import archives

_SETTINGS = ("build-system.build-backend", pyproject.MAIN_TABLE)


def add_inputs(project: Project, sdist: Path) -> None:
    """Write the sdist anew. The added files take the date of its pyproject.toml, so a reproducible sdist stays so."""
    inputs = {place: path.read_bytes() for place, path in archives.sdist_inputs(project).items()}
    original = sdist.replace(sdist.with_suffix(".original"))
    with (
        tarfile.open(original) as source,
        gzip.GzipFile(sdist, "wb", mtime=0) as stream,
        tarfile.open(fileobj=stream, mode="w", format=tarfile.PAX_FORMAT) as target,
    ):
        settings = _checked_settings(project, source)
        _warn_of_other_versions(project, source, inputs)
        for member in _kept_members(project, source, inputs):
            target.addfile(member, source.extractfile(member) if member.isfile() else None)
        top_folder = PurePosixPath(settings.name).parent
        for place, data in sorted(inputs.items()):
            member = TarInfo(str(top_folder / place))
            member.size = len(data)
            member.mtime = settings.mtime
            target.addfile(member, io.BytesIO(data))
    original.unlink()


def _place(member: TarInfo) -> PurePosixPath:
    """Return the member's path from the project's root."""
    return PurePosixPath(*PurePosixPath(member.name).parts[1:])


def _content(archive: TarFile, member: TarInfo) -> bytes:
    file = archive.extractfile(member) if member.isfile() else None
    return file.read() if file else b""


def _checked_settings(project: Project, archive: TarFile) -> TarInfo:
    """Return the sdist's pyproject.toml. Refuse one that would build other kernels, or none."""
    own = pyproject.read(project.root)
    for member in archive:
        if _place(member) == PurePosixPath("pyproject.toml"):
            packed = tomllib.loads(_content(archive, member).decode("utf-8-sig"))
            # As text, since a NaN in a table equals nothing.
            if all(_as_text(packed, key) == _as_text(own, key) for key in _SETTINGS):
                return member
    raise ConfigError(
        f"the sdist from {project.config.wraps} lacks this pyproject.toml's build-backend and [tool.lux], so its wheel "
        "would lack these kernels. If that backend packs the last commit, as Meson does, commit pyproject.toml"
    )


def _as_text(document: pyproject.TomlTable, key: str) -> str:
    return json.dumps(pyproject.lookup(document, key), sort_keys=True, default=str)


def _warn_of_other_versions(project: Project, archive: TarFile, inputs: Mapping[str, bytes]) -> None:
    for member in archive:
        place = str(_place(member))
        if member.isfile() and place in inputs and _content(archive, member).splitlines() != inputs[place].splitlines():
            to_stderr(
                f"warning: the sdist gets {place} as it is now. {project.config.wraps} had packed another version, "
                "so the sdist may lack other changes that are not committed"
            )


def _kept_members(project: Project, archive: TarFile, inputs: Mapping[str, bytes]) -> Iterator[TarInfo]:
    generated_folders = []
    for folder in (project.output, *output.old_packages(project)):
        generated_folders.append(Path(os.path.relpath(folder, project.root)).as_posix())
    input_folders = {folder for place in inputs for folder in PurePosixPath(place).parents}
    for member in archive:
        place = _place(member)
        if str(place) in inputs or (member.issym() and place in input_folders):
            continue
        is_among_outputs = any(map(place.is_relative_to, generated_folders))
        if is_among_outputs and (member.isdir() or archives.is_generated(place, _content(archive, member))):
            continue
        yield member
