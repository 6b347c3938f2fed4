"""Finds the generated package that a command line names."""

import ast
import os
import sys
import zipfile
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from ..emit.output import BANNER
from ..errors import ConfigError

_LITERALS = ("_FORMAT", "_FAMILIES", "_DESCRIPTION", "_CONTENT", "_ELSEWHERE")
_MARK_OF_AN_INDEX = "_FAMILIES"  # Only the `__init__.py` of a generated package defines this.


def importable(name: str) -> str:
    """Return `mypkg._kernels`, given that or `mypkg`. It is installed, or lies in the current folder or its src/."""
    sys.path += [os.getcwd(), os.path.abspath("src")]
    try:
        if hasattr(import_module(name), _MARK_OF_AN_INDEX):
            return name
        return import_module(f"{name}._kernels").__name__
    except (ImportError, ValueError, TypeError) as error:
        raise ConfigError(f"cannot import the kernels of {name}: {_with_advice(name, error)}") from None


def _with_advice(name: str, error: Exception) -> str:
    if hasattr(error, "is_a_failed_rebuild"):
        return str(error)
    package = name.partition(".")[0]
    is_of_another_package = isinstance(error, ImportError) and (error.name or "").partition(".")[0] != package
    if is_of_another_package:
        return (
            f"{str(error).strip()}\nImporting {package} fails on that, and its kernels lie inside it. "
            "Install what it needs, or import that only in the functions that use it"
        )
    return f"{error}. Is it installed, or built with `lux build`?"


def project_root(package: str, writer: str) -> Path:
    """Return the project around the current folder, or else around the package if that is installed in place."""
    package_folder = Path(import_module(package).__path__[0])
    for start in (Path.cwd(), package_folder):
        for folder in (start, *start.parents):
            if (folder / "pyproject.toml").exists():
                return folder
    raise ConfigError(f"{writer} writes beside pyproject.toml: run it in the project's folder")


class Wheel:
    """Reads generated modules as data. None of the wheel's code runs."""

    def __init__(self, path: str) -> None:
        try:
            self._archive = zipfile.ZipFile(path)
        except (OSError, zipfile.BadZipFile) as error:
            raise ConfigError(f"cannot read the wheel {path}: {error}") from None
        self.read = cache(self._read)
        self._paths = {_module_name(path): path for path in self._archive.namelist()}
        packages = [module for module, path in self._paths.items() if path.endswith("/__init__.py")]
        self.packages = [package for package in packages if _MARK_OF_AN_INDEX in self.read(package)]
        if not self.packages:
            raise ConfigError(f"{path} holds no package that hatch-lux generated")

    def _read(self, module: str) -> dict[str, Any]:
        """Return those of a module's globals that describe its kernels."""
        try:
            source = self._archive.read(self._paths[module])
            return {"__name__": module, **_literals_in(source)}
        except (KeyError, SyntaxError, ValueError, zipfile.BadZipFile) as error:
            raise ConfigError(f"the wheel's module {module} is missing or damaged: {error}") from None


def _module_name(path: str) -> str:
    return path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def _literals_in(source: bytes) -> dict[str, Any]:
    if not source.startswith(BANNER.encode()):
        return {}
    literals = {}
    for statement in ast.parse(source).body:
        if isinstance(statement, ast.Assign):
            name = ast.unparse(statement.targets[0])
            if name in _LITERALS:
                literals[name] = ast.literal_eval(statement.value)
    return literals
