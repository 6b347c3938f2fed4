"""Keeps an editable install's kernels current. A copy of this file is installed, and imported at start-up.

It does nothing until the generated package is imported. Then it compares the inputs with the stamp of the
last build, and builds again if any changed. It imports nothing that start-up has not.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec

STAMP = os.path.join("__pycache__", "lux-inputs")  # No wheel, sdist or commit takes that folder.
_REBUILD = "import sys; sys.path.insert(0, sys.argv[1]); from hatch_lux.hooks.editable import main; main(*sys.argv[2:])"


def stamp(paths: list[str]) -> bytes:
    """Each path followed by its state, all separated by NUL."""
    fields = []
    for path in paths:
        fields += [path, _state(path)]
    return os.fsencode("\0".join(fields))


def _state(path: str) -> str:
    try:
        status = os.stat(path)
    except OSError:
        return "absent"
    return f"{status.st_mtime_ns} {status.st_ctime_ns} {status.st_size}"


class Watcher:
    """An import finder for one generated package."""

    def __init__(self, module: str, root: str, output: str, tools: str) -> None:
        self.module = module
        self.root = root
        self.output = output
        self.tools = tools

    def is_current(self) -> bool:
        try:
            with open(os.path.join(self.output, STAMP), "rb") as file:
                recorded = file.read()
            os.stat(os.path.join(self.output, "__init__.py"))
        except OSError:
            return False
        fields = os.fsdecode(recorded).split("\0")
        return recorded == stamp(paths=fields[::2])

    def rebuild(self) -> None:
        import importlib
        import subprocess

        command = [sys.executable, "-P", "-c", _REBUILD, self.tools, self.root, self.module, self.output]
        process = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
        if process.returncode:
            message = f"cannot rebuild {self.module}:\n{process.stderr.strip()}"
            if not os.path.isdir(self.tools):
                message += f"\nThe build tools in {self.tools} are gone: install again."
            raise ImportError(message, name=self.module)
        importlib.invalidate_caches()

    def find_spec(self, name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        if name != self.module:
            return None
        from importlib.util import spec_from_file_location

        if not self.is_current():
            self.rebuild()
        return spec_from_file_location(name, os.path.join(self.output, "__init__.py"))
