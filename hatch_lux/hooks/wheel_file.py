"""Edits the wheel that another backend has built, and keeps its RECORD true."""

import base64
import csv
import hashlib
import io
import stat
from collections.abc import Collection, Mapping
from pathlib import Path, PurePosixPath
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from ..config.project import Project
from ..errors import ConfigError
from ..pipeline import Built
from . import archives, kept_tools

_UNIX = 3  # A member's `create_system`. With it, the upper half of `external_attr` is the file's mode.
_PLAIN_FILE = (stat.S_IFREG | 0o644) << 16


def add_kernels(project: Project, built: Built, wheel: Path) -> None:
    """Put the generated package into the wheel, in place of whatever the backend took of it."""
    with ZipFile(wheel) as archive:
        site = _site_folder(project, archive.namelist())
        removed = _generated_members(project, archive)
    if not project.config.embed_sources:
        removed |= {site + place for place in archives.places_of_inputs(project, built.inputs)}
    folder = site + project.module.replace(".", "/")
    added = {f"{folder}/{name}": (project.output / name).read_bytes() for name in built.outputs}
    _rewrite(wheel, removed, added)


def add_watcher(project: Project, wheel: Path) -> None:
    """Put the watcher into an editable wheel. It imports the generated package from the source tree."""
    with ZipFile(wheel) as archive:
        removed = _generated_members(project, archive)
    _rewrite(wheel, removed, kept_tools.watcher_files(project))


def _site_folder(project: Project, names: list[str]) -> str:
    """Return what stands before the project's package in the wheel: "", or such as "a-1.data/purelib/"."""
    package = project.module.rpartition(".")[0]
    folder = package.replace(".", "/") + "/"
    for name in names:
        place = archives.installed_place(name)
        if place.startswith(folder):
            return name.removesuffix(place)
    raise ConfigError(
        f"{project.config.wraps} does not ship the package {package}, so {project.module} would have no place. "
        "Have it install that package, or set tool.lux.module to a name within one that it does install"
    )


def _generated_members(project: Project, archive: ZipFile) -> set[str]:
    folder = PurePosixPath(*project.module.split("."))
    names = set()
    for name in archive.namelist():
        place = PurePosixPath(archives.installed_place(name))
        if place.is_relative_to(folder) and (name.endswith("/") or archives.is_generated(place, archive.read(name))):
            names.add(name)
    return names


def _rewrite(wheel: Path, removed: Collection[str], added: Mapping[str, bytes]) -> None:
    """Write the wheel anew. The added files take the date of its RECORD, so a reproducible wheel stays so."""
    original = wheel.replace(wheel.with_suffix(".original"))
    with ZipFile(original) as source, ZipFile(wheel, "w") as target:
        record = next(member for member in source.infolist() if _is_record(member.filename))
        metadata_folder = record.filename.removesuffix("RECORD")
        replaced = {*removed, *added, record.filename}
        kept = [member for member in source.infolist() if member.filename not in replaced]

        writer = _Writer(target)
        for member in kept:
            if not member.filename.startswith(metadata_folder):
                writer.add(member, source.read(member))
        for name, data in sorted(added.items()):
            writer.add(_plain_file(name, like=record), data)
        for member in kept:  # The metadata belongs at the end.
            if member.filename.startswith(metadata_folder):
                writer.add(member, source.read(member))
        writer.finish(record)
    original.unlink()


def _is_record(name: str) -> bool:
    folder, _, rest = name.partition("/")
    return folder.endswith(".dist-info") and rest == "RECORD"


def _plain_file(name: str, like: ZipInfo) -> ZipInfo:
    member = ZipInfo(name, like.date_time)
    member.create_system = _UNIX
    member.external_attr = _PLAIN_FILE
    return member


class _Writer:
    """Writes a wheel's members, and then a RECORD of just those."""

    def __init__(self, archive: ZipFile) -> None:
        self._archive = archive
        self._rows: list[tuple[str, str, str]] = []

    def add(self, member: ZipInfo, data: bytes) -> None:
        self._write(member, data)
        if not member.is_dir():
            digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
            self._rows.append((member.filename, f"sha256={digest}", str(len(data))))

    def finish(self, record: ZipInfo) -> None:
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows([*self._rows, (record.filename, "", "")])
        self._write(record, text.getvalue().encode())

    def _write(self, member: ZipInfo, data: bytes) -> None:
        copy = ZipInfo(member.filename, member.date_time)  # The original has offsets into the other archive.
        copy.create_system = member.create_system
        copy.external_attr = member.external_attr
        self._archive.writestr(copy, data, ZIP_DEFLATED)
