"""Finding the generated package that a command line names."""

import ast
import os
import sys
import zipfile
from functools import cache
from importlib import import_module
from typing import Any

from ..emit.output import BANNER
from ..errors import ConfigError

_LITERALS = ("_FORMAT", "_FAMILIES", "_DESCRIPTION", "_CONTENT", "_ELSEWHERE")


def importable(name: str) -> str:
    """`mypkg._kernels`, given that or `mypkg`: installed, or else in the current folder or its src/."""
    sys.path += [os.getcwd(), os.path.abspath("src")]
    try:
        module = import_module(name)
        return name if hasattr(module, "_FAMILIES") else import_module(f"{name}._kernels").__name__
    except (ImportError, ValueError, TypeError) as error:
        raise ConfigError(
            f"cannot import the kernels of {name}: {error}. Is it installed, or built with `lux build`?"
        ) from None


class Wheel:
    """Reads generated modules as data. None of the wheel's code runs."""

    def __init__(self, path: str) -> None:
        try:
            self._archive = zipfile.ZipFile(path)
        except (OSError, zipfile.BadZipFile) as error:
            raise ConfigError(f"cannot read the wheel {path}: {error}") from None
        self.read = cache(self._read)
        self._modules = {
            name.removesuffix(".py").removesuffix("/__init__").replace("/", "."): name
            for name in self._archive.namelist()
        }
        indexes = (module for module, name in self._modules.items() if name.endswith("/__init__.py"))
        self.packages = [module for module in indexes if "_FAMILIES" in self.read(module)]
        if not self.packages:
            raise ConfigError(f"{path} holds no package that hatch-lux generated")

    def _read(self, module: str) -> dict[str, Any]:
        names: dict[str, Any] = {"__name__": module}
        try:
            data = self._archive.read(self._modules[module])
            for node in ast.parse(data).body if data.startswith(BANNER.encode()) else ():
                if isinstance(node, ast.Assign) and (target := ast.unparse(node.targets[0])) in _LITERALS:
                    names[target] = ast.literal_eval(node.value)
        except (KeyError, SyntaxError, ValueError, zipfile.BadZipFile) as error:
            raise ConfigError(f"the wheel's module {module} is missing or damaged: {error}") from None
        return names
