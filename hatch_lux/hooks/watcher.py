"""Keeps an editable install's kernels current. A copy of this file is installed, and imported at start-up.

It does nothing until the generated package or one of its families is imported or reloaded. Then it compares that
module's inputs with the stamp of its last build, and builds it again if any changed. Until then, it imports nothing
that start-up has not.
"""

import marshal
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence
    from importlib.machinery import ModuleSpec
    from typing import TypedDict

    class Stamp(TypedDict):
        states: dict[str, str]  # Of the inputs, by their paths.
        keys: dict[str, str]  # By a family's module: a digest of its tables and of the names of its files.
        gpus: str
        has_output: bool  # A file with no kernel gives no module.


PACKAGE = "__init__"  # As the name of a module of the generated package.
_STAMP_PREFIX = os.path.join("__pycache__", "lux-inputs.")  # No wheel, sdist or commit takes that folder.
_GPUS = "/proc/driver/nvidia/gpus"  # To ask the driver would take long, and forbid a fork.
_REBUILD = "import sys; sys.path.insert(0, sys.argv[1]); from hatch_lux.hooks.editable import main; main(*sys.argv[2:])"


class RebuildError(ImportError):
    is_a_failed_rebuild = True  # The runtime would take any other ImportError for a damaged install.


def stamp_path(output: str, module: str) -> str:
    return os.path.join(output, _STAMP_PREFIX + module)


def states(paths: "Iterable[str]") -> dict[str, str]:
    return {path: _state(path) for path in paths}


def gpus() -> str:
    """Return a text that changes when the project moves to other GPUs, such as from a login node to a job."""
    return _state(_GPUS)


def _state(path: str) -> str:
    try:
        if os.path.isdir(path):  # Its date changes whenever an editor saves a file.
            return "/".join(sorted(name for name in os.listdir(path) if name[0] != "." and name != "__pycache__"))
        status = os.stat(path)
    except OSError:
        return "/absent"
    return f"/{status.st_mtime_ns} {status.st_ctime_ns} {status.st_size} {status.st_ino}"


class Watcher:
    """An import finder for one generated package."""

    def __init__(self, module: str, root: str, output: str, tools: str) -> None:
        self.module = module
        self.root = root
        self.output = output
        self.tools = tools
        self._imported_stamp: Stamp | None = None  # The package's, when this process last imported from it.

    def find_spec(self, name: str, path: "Sequence[str] | None" = None, target: object = None) -> "ModuleSpec | None":
        if name == "sitecustomize":  # Start-up looks for it last, when every editable install has added its finder.
            self._go_first()
        if name == self.module:
            from importlib.util import spec_from_file_location

            self._update_package()
            return spec_from_file_location(name, os.path.join(self.output, "__init__.py"))
        if not name.startswith(f"{self.module}."):
            return None
        from importlib.machinery import PathFinder

        package, _, last_name = name.rpartition(".")
        if package == self.module:
            self._update_package()
            self._update_family(last_name)
            PathFinder.invalidate_caches()  # A module may have come since it listed the folder.
        return PathFinder.find_spec(name, path)

    def _go_first(self) -> None:
        """Get ahead of the finder of a backend such as meson-python, which would import the package as it is."""
        sys.meta_path.remove(self)
        sys.meta_path.insert(0, self)

    def is_current(self, module: str) -> bool:
        """Tell whether the package, and this module of it, were built from their inputs as they are now."""
        package_stamp = self._valid_stamp(PACKAGE)
        if package_stamp is None:
            return False
        if module not in package_stamp["keys"]:
            return True  # It is no family.
        stamp = self._valid_stamp(module)
        return stamp is not None and stamp["keys"][module] == package_stamp["keys"][module]

    def _stamp(self, module: str) -> "Stamp | None":
        try:
            with open(stamp_path(self.output, module), "rb") as file:
                stamp: Stamp = marshal.load(file)
        except (OSError, EOFError, ValueError, TypeError):
            return None
        return stamp

    def _valid_stamp(self, module: str) -> "Stamp | None":
        stamp = self._stamp(module)
        if stamp is None or stamp["states"] != states(stamp["states"]):
            return None
        is_deleted = stamp["has_output"] and not os.path.exists(os.path.join(self.output, f"{module}.py"))
        return None if is_deleted else stamp

    def _update_package(self) -> None:
        if not self.is_current(PACKAGE):
            self._rebuild(PACKAGE)
        stamp = self._stamp(PACKAGE)
        if stamp == self._imported_stamp:
            return
        self._imported_stamp = stamp  # The build may have been another process's.
        package = sys.modules.get(self.module)
        if package and "_FAMILIES" in vars(package) and package.__spec__ and package.__spec__.loader:
            package.__spec__.loader.exec_module(package)  # It lists the families for its registry.

    def _update_family(self, module: str) -> None:
        if not self.is_current(module):
            self._rebuild(module)
            if not self.is_current(module):  # The package was built with other environment variables.
                self._rebuild(PACKAGE)
            self._update_package()
        elif (stamp := self._stamp(module)) and stamp["gpus"] != gpus():
            try:
                self._rebuild(module)
            except RebuildError as error:  # An image may be read-only. What it holds is still of these sources.
                import warnings

                warnings.warn(f"{module} was built for other GPUs, and is used as it is: {error}", stacklevel=2)

    def _rebuild(self, module: str) -> None:
        import subprocess

        command = [sys.executable, "-P", "-c", _REBUILD, self.tools, self.root, self.module, self.output, module]
        environment = {**os.environ, "PYTHONIOENCODING": "utf-8"}
        process = subprocess.run(
            command, env=environment, capture_output=True, encoding="utf-8", errors="replace", check=False
        )
        if process.stdout:  # The build's warnings, such as that of a stale tuning.
            print(process.stdout, end="", file=sys.stderr)
        if process.returncode:
            message = f"cannot rebuild {self.module}:\n{process.stderr.strip()}"
            if not os.path.isdir(self.tools):
                message += f"\nThe build tools in {self.tools} are gone: install again."
            raise RebuildError(message, name=self.module)
