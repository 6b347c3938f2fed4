"""Reads a project's files: its settings, and its kernels with their headers and libraries.

Files go by portable names, which are the same on every machine. `mount` gives one to an absolute folder.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from lux_runtime.model.compilation import FILE_TYPES, Library, Request, Sources
from lux_runtime.model.errors import CompileError

from .. import readers
from ..includes import Search, mount, mounted
from ..text import files
from ..text.files import line_that_includes
from ..text.folders import FolderIndex
from ..text.folders import contents as index_folder
from ..text.libraries import find as find_library
from ..text.tree import Tree

__all__ = [
    "FolderIndex",
    "ReadTriton",
    "SourceReader",
    "find_library",
    "has_triton_kernels",
    "includes_other_files",
    "index_folder",
    "line_that_includes",
    "missing_headers",
    "mount",
    "mounted",
    "read_text",
]

ReadTriton = Callable[[str, Sequence[str]], Sources]  # It takes a file, and the folders that its imports start from.

_ROOT = "."
_OF_THE_TOOLCHAIN = re.compile(
    r"(?:cub|thrust|cuda|nv|crt|cooperative_groups|metal)/.*|metal_\w+|c?assert(?:\.h)?"
    r"|(?:cuda|cuda_(?:runtime|runtime_api|[bf][fp]\d+|pipeline)|cuComplex|cooperative_groups|mma|vector_types)\.h"
)


def read_text(path: str | os.PathLike[str]) -> str:
    """Return a file's text, with Unix line ends. Raise CompileError if it cannot be read, or is no text."""
    name = os.path.basename(path)
    return files.decode(files.read_bytes(path, name, files.MAX_TEXT_BYTES), name)


def has_triton_kernels(path: str | os.PathLike[str]) -> bool:
    """Tell whether a Python file is a kernel file. A damaged one that may be is, so that reading it gives the error."""
    try:
        if b"triton" not in files.read_bytes(path, "", files.MAX_TEXT_BYTES):
            return False
    except CompileError:
        return False
    from ..triton.scan import has_kernels

    try:
        return has_kernels(read_text(path))
    except CompileError:
        return True


class SourceReader:
    """Reads kernel files with their headers. It reads each file once, and remembers where it has looked."""

    def __init__(self, locate: Callable[[str], str | os.PathLike[str]]) -> None:
        """Make a reader for which `locate` turns a portable name into a path."""
        self._tree = Tree(locate)

    def read(
        self,
        name: str,
        file_type: str,
        include_dirs: Sequence[str],
        libraries: Sequence[Library],
        requests_for: Callable[[Sources], Iterable[Request]],
    ) -> Sources:
        """Return a kernel file with every header that some variant of it could include.

        `requests_for` gives each way in which the file may be compiled. It is called only if a macro may name a header.
        """
        traits = FILE_TYPES[file_type]
        if traits.magic:
            return Sources(name, data=files.read_bytes(self.path_of(name), name, files.MAX_BINARY_BYTES))

        def macro_sets() -> Iterator[dict[str, str]]:
            alone = Sources(name, ((name, self._tree.read(name)),))
            return map(readers.get(file_type).macros, requests_for(alone))

        if traits.has_libraries:
            search = Search(self._tree, include_dirs, _ROOT, libraries=libraries)
        else:
            search = Search(self._tree, include_dirs, has_imports=traits.has_imports)
        return search.gather(name, macro_sets)

    def triton_reader(self, generated_package: str, absent_modules: Sequence[str]) -> ReadTriton:
        """Return a function that takes the kernels of a Python file, with what they reach, and with no host code."""
        from ..triton.slicing import Slicer

        return Slicer(self._tree, generated_package, absent_modules).gather

    def path_of(self, name: str) -> str:
        return self._tree.path_of(name)

    def paths_looked_at(self) -> set[str]:
        """Return the paths of the text files that were found, and those where a header was looked for in vain."""
        return {*self._tree.paths.values(), *self._tree.absent}


def includes_other_files(sources: Sources) -> bool:
    """Tell whether any #include may lead beyond the gathered files, to a library's or a compiler's."""
    return any(_includes_beyond(sources))


def missing_headers(sources: Sources) -> Iterator[tuple[str, str]]:
    """Yield each header that is neither among the gathered files nor a compiler's, after the file that includes it."""
    for includer, spelled in _includes_beyond(sources):
        header = files.unquoted(spelled).replace("\\", "/")
        if files.is_header_name(spelled) and not _comes_with_a_compiler(header):
            yield includer, header


def _includes_beyond(sources: Sources) -> Iterator[tuple[str, str]]:
    gathered = files.Gathered(sources)
    for name, text in sources.files:
        for spelled in files.header_names(text).included:
            if not gathered.find(spelled, name):
                yield name, spelled


def _comes_with_a_compiler(header: str) -> bool:
    from ..cuda.include import host_headers, shims  # Only `lux init` asks.

    has_a_shim = shims.is_standard(header) or header == shims.CUPY_HEADER or host_headers.shims_for([header])
    return bool(has_a_shim or _OF_THE_TOOLCHAIN.fullmatch(header))
