"""What pyproject.toml says of the build backend, and of the packages that one with no hook of ours ships."""

import posixpath
import re
from collections.abc import Callable
from typing import Any

from .pyproject import TomlTable, lookup

WRAPPER = "hatch_lux.backend"
DEFAULT = "setuptools.build_meta:__legacy__"  # A frontend uses it where pyproject.toml names none.
# From these versions on, a backend makes editable wheels, and asks its hook what to install.
ADVISED_VERSIONS = {"hatchling": "1.22", "setuptools": "64"}

_Packages = list[tuple[str, str]]  # Import names, each with a folder that it may have.


def named(document: TomlTable) -> str:
    """Return the backend that a frontend calls."""
    return str(lookup(document, "build-system.build-backend", DEFAULT))


def has_a_hook(backend: str) -> bool:
    return _top_module(backend) in ("hatchling", "setuptools")


def is_in_the_tree(document: TomlTable) -> bool:
    """Tell whether the backend is the project's own code, which may call any other."""
    return bool(lookup(document, "build-system.backend-path"))


def declared_packages(document: TomlTable) -> _Packages:
    """Return the packages that the backend's own table lists. Hatch's and setuptools' are not read here."""
    backend = str(lookup(document, "tool.lux.wraps") or named(document))
    read = _PACKAGE_READERS.get(_top_module(backend))
    try:
        return read(document) if read else []
    except (AttributeError, KeyError, TypeError):
        return []  # The backend reports what is wrong with its table.


def _top_module(backend: str) -> str:
    return re.split(r"[.:]", backend)[0]


def _below(parent: str, name: str) -> _Packages:
    return [(name, posixpath.join(parent, *name.split(".")))]


def _own_name(document: TomlTable) -> str:
    return re.sub(r"[-_.]+", "_", lookup(document, "project.name", "")).lower()


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _of_scikit_build(document: TomlTable) -> _Packages:
    packages = lookup(document, "tool.scikit-build.wheel.packages", [])
    if isinstance(packages, dict):
        return [(place.replace("/", "."), posixpath.normpath(folder)) for place, folder in packages.items()]
    return [(posixpath.basename(folder.rstrip("/")), folder) for folder in packages]


def _of_uv(document: TomlTable) -> _Packages:
    parent = lookup(document, "tool.uv.build-backend.module-root", "src")
    packages: _Packages = []
    for name in _as_list(lookup(document, "tool.uv.build-backend.module-name", _own_name(document))):
        packages += _below(parent, name)
    return packages


def _of_flit(document: TomlTable) -> _Packages:
    name = lookup(document, "tool.flit.module.name")
    return [*_below("", name), *_below("src", name)] if name else []


def _of_poetry(document: TomlTable) -> _Packages:
    packages: _Packages = []
    for entry in lookup(document, "tool.poetry.packages", []):
        place = posixpath.normpath(posixpath.join(entry.get("to", ""), entry["include"]))
        packages.append((place.replace("/", "."), posixpath.join(entry.get("from", ""), entry["include"])))
    return packages


def _of_pdm(document: TomlTable) -> _Packages:
    parent = lookup(document, "tool.pdm.build.package-dir")
    return _below(parent, _own_name(document)) if parent else []


def _of_maturin(document: TomlTable) -> _Packages:
    name = lookup(document, "tool.maturin.module-name", _own_name(document))
    return _below(lookup(document, "tool.maturin.python-source", ""), name.partition(".")[0])


_PACKAGE_READERS: dict[str, Callable[[TomlTable], _Packages]] = {
    "flit_core": _of_flit,
    "maturin": _of_maturin,
    "pdm": _of_pdm,
    "poetry": _of_poetry,
    "scikit_build_core": _of_scikit_build,
    "uv_build": _of_uv,
}
