"""Keeps an editable install's kernels current. A copy of this file is installed, and imported at start-up.

It does nothing until the generated package or one of its families is imported or reloaded. Then it compares the
inputs with the stamp of the last build, and builds again if any changed. It imports nothing that start-up has not.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec

STAMP = os.path.join("__pycache__", "lux-inputs")  # No wheel, sdist or commit takes that folder.
_REBUILD = "import sys; sys.path.insert(0, sys.argv[1]); from hatch_lux.hooks.editable import main; main(*sys.argv[2:])"
_NOT_FAMILIES = ("lux", "_parts", "__main__")


def stamp(paths: list[str]) -> bytes:
    """Return each path followed by its state, all separated by NUL."""
    fields = []
    for path in paths:
        fields += [path, _state(path)]
    return os.fsencode("\0".join(fields))


def _state(path: str) -> str:
    try:
        status = os.stat(path)
    except OSError:
        return "absent"
    return f"{status.st_mtime_ns} {status.st_ctime_ns} {status.st_size} {status.st_ino}"


class Watcher:
    """An import finder for one generated package."""

    def __init__(self, module: str, root: str, output: str, tools: str) -> None:
        self.module = module
        self.root = root
        self.output = output
        self.tools = tools
        self._imported_stamp: bytes | None = None  # Of the build that this process last imported from.

    def _recorded_stamp(self) -> bytes | None:
        try:
            with open(os.path.join(self.output, STAMP), "rb") as file:
                return file.read()
        except OSError:
            return None

    def is_current(self) -> bool:
        recorded = self._recorded_stamp()
        if recorded is None or not os.path.exists(os.path.join(self.output, "__init__.py")):
            return False
        fields = os.fsdecode(recorded).split("\0")
        return recorded == stamp(paths=fields[::2])

    def rebuild(self) -> None:
        import subprocess

        command = [sys.executable, "-P", "-c", _REBUILD, self.tools, self.root, self.module, self.output]
        environment = {**os.environ, "PYTHONIOENCODING": "utf-8"}
        process = subprocess.run(
            command, env=environment, capture_output=True, encoding="utf-8", errors="replace", check=False
        )
        if process.returncode:
            message = f"cannot rebuild {self.module}:\n{process.stderr.strip()}"
            if not os.path.isdir(self.tools):
                message += f"\nThe build tools in {self.tools} are gone: install again."
            raise ImportError(message, name=self.module)

    def find_spec(self, name: str, path: "Sequence[str] | None" = None, target: object = None) -> "ModuleSpec | None":
        if name == "sitecustomize":  # Start-up looks for it last, when every editable install has added its finder.
            self._go_first()
        if name == self.module:
            from importlib.util import spec_from_file_location

            self._update()
            return spec_from_file_location(name, os.path.join(self.output, "__init__.py"))
        if not name.startswith(f"{self.module}."):
            return None
        from importlib.machinery import PathFinder

        if self._is_family(name):
            self._update()
        return PathFinder.find_spec(name, path)

    def _go_first(self) -> None:
        """Get ahead of the finder of a backend such as meson-python, which would import the package as it is."""
        sys.meta_path.remove(self)
        sys.meta_path.insert(0, self)

    def _is_family(self, name: str) -> bool:
        package, _, last_name = name.rpartition(".")
        return package == self.module and last_name not in _NOT_FAMILIES

    def _update(self) -> None:
        if not self.is_current():
            self._keep_parts_in_families()
            self.rebuild()
        recorded = self._recorded_stamp()
        if recorded != self._imported_stamp:  # The build may have been another process's.
            self._imported_stamp = recorded
            self._keep_parts_in_families()
            self._forget_earlier_build()

    def _keep_parts_in_families(self) -> None:
        """Read the parts of each imported family now. A rebuild may remove them before their first use."""
        from importlib import import_module

        for name in filter(self._is_family, list(sys.modules)):
            namespace = getattr(sys.modules[name], "__dict__", {})
            for key, part_name in namespace.get("_ELSEWHERE", {}).items():
                if key in namespace["_CONTENT"]:
                    continue
                try:
                    part = import_module(f"{self.module}._parts.{part_name}")
                except ImportError:
                    continue  # Another process has rebuilt the package. The family says so if it needs the part.
                namespace["_CONTENT"][key] = vars(part)["_CONTENT"][key]

    def _forget_earlier_build(self) -> None:
        import importlib

        importlib.invalidate_caches()
        # The package lists the families for its registry.
        package = sys.modules.get(self.module)
        if package and package.__spec__ and package.__spec__.loader:
            package.__spec__.loader.exec_module(package)
