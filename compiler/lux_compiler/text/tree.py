"""Text files on disk, under their portable names."""

import os
import posixpath
from collections.abc import Callable
from functools import cache

from lux_runtime.model.errors import CompileError

from . import files


class Tree:
    """The text files of a project, each of which is read once."""

    def __init__(self, locate: Callable[[str], str | os.PathLike[str]]) -> None:
        self._locate = locate
        self._goes_up_from_a_link = cache(_goes_up_from_a_link)
        self.texts: dict[str, str] = {}
        self.paths: dict[str, str] = {}  # Of each file that was found or read, by its name.
        self.absent: set[str] = set()  # Where a header was looked for in vain. One that appears there would count.
        self._names: dict[tuple[str, str, str], str | None] = {}

    def read(self, name: str) -> str:
        if name not in self.texts:
            path = self.paths.setdefault(name, self.path_of(name))
            self.texts[name] = files.decode(files.read_bytes(path, name, files.MAX_TEXT_BYTES), name, is_code=True)
        return self.texts[name]

    def path_of(self, name: str) -> str:
        return self.paths.get(name) or os.fspath(self._locate(name))

    def look_in(self, folder: str, folder_path: str, header: str) -> str | None:
        """The name of the header, if this folder has it."""
        key = folder, folder_path, header
        if key not in self._names:
            name = posixpath.normpath(posixpath.join(folder, header))
            self._names[key] = name if self._exists(name, os.path.join(folder_path, header)) else None
        return self._names[key]

    def _exists(self, name: str, path_as_written: str) -> bool:
        candidates = [os.fspath(self._locate(name))]
        if self._goes_up_from_a_link(os.path.dirname(path_as_written)):
            candidates.insert(0, path_as_written)
        for path in candidates:
            if os.path.isfile(path):
                self._remember(name, path)
                return True
            self.absent.add(path)
        return False

    def _remember(self, name: str, path: str) -> None:
        known_path = self.paths.setdefault(name, path)
        if known_path != path and not os.path.samefile(known_path, path):
            message = f"through a symbolic link, this name stands for both {known_path} and {path}; rename one"
            raise CompileError.at(name, None, message)


def _goes_up_from_a_link(path: str) -> bool:
    """Tell whether a path has `link/..`, which to a compiler is the parent of where the link leads."""
    return ".." in path and os.path.realpath(path) != os.path.realpath(os.path.normpath(path))
