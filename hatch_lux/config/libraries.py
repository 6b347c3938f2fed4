"""The entries of `system-include-dirs`."""

import posixpath
from dataclasses import dataclass

from lux_runtime.model.compilation import Library

from .kinds import converted, key, table, text_or_table
from .values import PACKAGE, PATH


@dataclass(frozen=True)
class _InAPackage:
    package: str = key(PACKAGE, default="", doc="The import name of a Python package.", required=True)
    path: str = key(PATH, default=".", doc="The folder of headers, from the package's own.")


def _folder(path: str) -> Library:
    return Library(path=posixpath.normpath(path))


def _in_a_package(entry: _InAPackage) -> Library | None:
    return Library(path=posixpath.normpath(entry.path), package=entry.package) if entry.package else None


LIBRARY = text_or_table(converted(PATH, _folder), converted(table(_InAPackage), _in_a_package))
