"""Imports the author's files from memory, under their portable names."""

import importlib
import linecache
import posixpath
import sys
import traceback
from collections.abc import Collection, Mapping, Sequence
from importlib.machinery import ModuleSpec
from itertools import takewhile
from types import FrameType, ModuleType

from .errors import Refusal
from .files import ABSENT_MODULES

_PACKAGE_FILE = "/__init__.py"


class SourceImporter:
    """A finder and a loader. It comes before all others, so that no installed package hides a source."""

    def __init__(self, files: Mapping[str, str], roots: Sequence[str], main: str) -> None:
        self.outside_modules: set[str] = set()  # The top-level ones that were looked for, but for Python's own.
        self._texts = {path: _normalized(text) for path, text in files.items()}
        self._absent_modules = self._texts.pop(ABSENT_MODULES, "").split()
        self._paths: dict[str, str] = {}  # By module. It is empty for a package with no __init__.py.
        holding_main = [root for root in roots if _within(main, root)]
        main_root = holding_main[0] if holding_main else posixpath.dirname(main)
        for root in (main_root, *roots):
            self._add_modules(root)
        self._main = _module_name(_within(main, main_root))
        if self._paths.get(self._main) != main:  # Its name is taken, as that of math.py is.
            self._main = f"lux_{self._main.replace('.', '_')}"
            self._paths[self._main] = main

    def _add_modules(self, root: str) -> None:
        for path in self._texts:
            name = _module_name(_within(path, root))
            top = name.partition(".")[0]
            if not name or top in sys.modules or top == "torch":
                continue
            if not self._paths.get(name):
                self._paths[name] = path
            while name := name.rpartition(".")[0]:
                self._paths.setdefault(name, "")

    def import_main(self) -> ModuleType:
        for path, text in self._texts.items():
            # An entry with no time is never checked against the disk.
            linecache.cache[path] = (len(text), None, [f"{line}\n" for line in text.split("\n")], path)
        sys.modules.update(dict.fromkeys(self._absent_modules))  # type: ignore[arg-type]
        sys.meta_path[:] = self, *sys.meta_path, _Unfound(self._texts, self._paths)
        return importlib.import_module(self._main)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name in self._paths:
            origin = self._paths[name]
            is_package = not origin or origin.endswith(_PACKAGE_FILE)
            return ModuleSpec(name, self, origin=origin, is_package=is_package)  # type: ignore[arg-type]
        if "." not in name and name not in sys.stdlib_module_names:
            self.outside_modules.add(name)
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        """Run a module. It has no `__file__`, since the files beside it are no part of the sources."""
        if path := self._paths[module.__name__]:
            exec(compile(self._texts[path], path, "exec", dont_inherit=True), vars(module))


class _Unfound:
    """The last finder. Where the author's code looks for a module in vain, a kernel must not change in silence."""

    def __init__(self, files: Collection[str], modules: Collection[str]) -> None:
        self._files = files
        self._modules = modules

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        frames = [frame for frame, _ in traceback.walk_stack(sys._getframe().f_back)]  # noqa: SLF001
        machinery = list(takewhile(_is_importlibs, frames))
        if frames[len(machinery)].f_code.co_filename not in self._files:
            return
        if "." not in name and name not in sys.stdlib_module_names:
            raise Refusal(
                f"the kernels look for the module {name}, which is not installed. Add the requirement that provides"
                f" {name} to build-system.requires, or list it in absent-modules to compile them without it"
            )
        is_by_a_call = machinery[-1].f_globals["__name__"] in ("importlib", "importlib.util")
        if is_by_a_call and name.partition(".")[0] in self._modules:
            raise Refusal(f"the kernels look for {name} by its name. The build follows only import statements")


def _is_importlibs(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] == "importlib"


def _normalized(text: str) -> str:
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _within(path: str, root: str) -> str:
    """Return the way from a root to a file, or an empty text if the file is elsewhere."""
    prefix = "" if root in ("", ".") else f"{root.rstrip('/')}/"
    return path.removeprefix(prefix) if path.startswith(prefix) else ""


def _module_name(relative_path: str) -> str:
    stem = relative_path.removesuffix(_PACKAGE_FILE).removesuffix(".py")
    return stem.replace(".", "_").replace("/", ".")
