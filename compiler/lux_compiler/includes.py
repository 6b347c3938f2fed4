"""Gathering the headers of a kernel file from the files on disk."""

import json
import os
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from lux_runtime import disk_cache
from lux_runtime.model.compilation import Library, Request, Sources
from lux_runtime.model.errors import CompileError
from lux_runtime.model.param_text import HEADER_SUFFIXES

from . import cached
from .text import files
from .text.tree import Tree

# Gives each set of macros that a file will be compiled with. It is called only where a macro may name a header.
MacroSets = Callable[[], Iterable[Mapping[str, str]]]

_MOUNT_PADDING = "-/-"


def mount(index: int, name: str) -> str:
    """A portable name for an absolute folder. It is nested, so that `../x.h` stays apart from the project."""
    return f"@{index}/{_MOUNT_PADDING}/{name}"


def mounted(name: str, folders: Sequence[str]) -> str | None:
    """The path of a name under `mount`, or None for any other name."""
    head, _, rest = name.partition("/")
    index = head.removeprefix("@")
    is_mounted = head.startswith("@") and index.isdecimal() and int(index) < len(folders)
    if not is_mounted:
        return None
    folder = folders[int(index)]
    mount_point = f"/{_MOUNT_PADDING}/{os.path.basename(folder)}"
    relative_path = posixpath.relpath(f"/{rest}", mount_point)
    return os.path.normpath(os.path.join(folder, relative_path))


class Search:
    """The search for the headers of one kernel file."""

    def __init__(
        self,
        tree: Tree,
        include_dirs: Sequence[str],
        last_resort: str | None = None,
        libraries: Sequence[Library] = (),
        has_imports: bool = False,
    ) -> None:
        """Prepare a search. `last_resort` is a folder for quoted names that no other folder or library has."""
        self._tree = tree
        self._include_dirs = tuple(include_dirs)
        self._last_resort = last_resort
        self._libraries = libraries
        self._has_imports = has_imports
        self._texts: dict[str, str] = {}
        self._uses_last_resort = False
        self._has_computed_include = False
        self._used_libraries: set[Library] = set()

    def gather(self, main: str, macro_sets: MacroSets) -> Sources:
        """Return `main` with every header that some variant could include, so from both branches of an #if."""
        self._add([main], main)
        while self._has_computed_include or self._used_libraries:
            names = self._names_beyond_the_text(self._sources(main), macro_sets)
            library_count = len(self._used_libraries)
            headers = {self._find(spelled, includer) for includer, spelled in names}
            new_headers = [header for header in headers if header and header not in self._texts]
            if new_headers:
                self._add(sorted(new_headers), main)
            elif len(self._used_libraries) == library_count:
                break
        return self._sources(main)

    def _names_beyond_the_text(self, sources: Sources, macro_sets: MacroSets) -> list[tuple[str, str]]:
        """The headers that macros name and that libraries ask for, each after the file that asks."""
        from .text.libraries import headers_asked_for  # Few files have libraries or computed includes.

        all_macros = list(macro_sets())
        names = _computed_names(sources, all_macros, self._has_imports) if self._has_computed_include else []
        bodies = {body for macros in all_macros for body in macros.values()}
        return names + [(sources.main, name) for name in headers_asked_for(sources, bodies)]

    def _sources(self, main: str) -> Sources:
        include_dirs = self._include_dirs
        if self._last_resort and self._uses_last_resort:
            include_dirs += (self._last_resort,)
        if len(self._texts) == 1 and not self._used_libraries:  # It has no headers.
            include_dirs = ()
        return Sources(
            main=main,
            files=tuple(sorted(self._texts.items())),
            include_dirs=include_dirs,
            libraries=tuple(library for library in self._libraries if library in self._used_libraries),
        )

    def _add(self, names: list[str], main: str) -> None:
        """Read these files, and the headers that they name."""
        first = names[0]
        for _ in range(files.MAX_INCLUDE_DEPTH + 2):
            new_files = {name: self._tree.read(name) for name in names if name not in self._texts}
            if not new_files:
                return
            self._texts |= new_files
            names = [header for includer in new_files for header in self._headers_of(includer)]
            if self._has_imports:
                names += [header for text in new_files.values() for header in self._imports_of(text, main)]
        raise CompileError.at(first, None, f"includes nest deeper than the limit of {files.MAX_INCLUDE_DEPTH}")

    def _find(self, spelled: str, includer: str) -> str | None:
        """Return a header's name, or None if it is left to the compiler."""
        name = self._first_match(spelled, includer) if files.is_header_name(spelled) else None
        owners = [library for library in self._libraries if name and library.within(name)]
        self._used_libraries.update(owners[:1])
        return None if owners else name

    def _first_match(self, spelled: str, includer: str) -> str | None:
        tree = self._tree
        header = files.unquoted(spelled).replace("\\", "/")
        is_quoted = spelled.startswith('"')
        beside = posixpath.dirname(includer), os.path.dirname(tree.path_of(includer))
        if is_quoted and (name := tree.look_in(*beside, header)):
            return name
        for folder in self._include_dirs:
            if name := tree.look_in(folder, tree.path_of(folder), header):
                return name
        has_last_resort = is_quoted or os.path.isabs(header)
        having = [library for library in self._libraries if os.path.isfile(os.path.join(library.folder, header))]
        self._used_libraries.update(having[:1])
        if self._last_resort is None or not has_last_resort or having:
            return None
        name = tree.look_in(self._last_resort, tree.path_of(self._last_resort), header)
        self._uses_last_resort |= name is not None
        return name

    def _imports_of(self, text: str, main: str) -> Iterator[str]:
        """Yield the files that a text imports. Wherever an import stands, it is looked for from the kernel's file."""
        from .text.imports import headers_in  # Only WGSL has them.

        for spelled in headers_in(text):
            if header := self._find(spelled, main):
                yield header

    def _check_include_next(self, includer: str) -> None:
        """Refuse an #include_next of a user's file. A compiler gets those in no folders, and would take another."""
        text, tree = self._texts[includer], self._tree
        for directive in re.finditer(files.INCLUDE_NEXT, text) if "include_next" in text else ():
            for folder in self._include_dirs:
                header = tree.look_in(folder, tree.path_of(folder), files.unquoted(directive["name"]))
                if header not in (None, includer):
                    message = f"#include_next cannot find {header}; #include it by its path"
                    raise CompileError.at(includer, files.line_number(text, directive.end()), message)

    def _headers_of(self, includer: str) -> Iterator[str]:
        self._check_include_next(includer)
        names = files.header_names(self._texts[includer])
        for spelled in (*names.included, *names.queried):
            if not files.is_header_name(spelled):
                self._has_computed_include = True
            elif header := self._find(spelled, includer):
                yield header
        for spelled in names.in_macros:
            # A string macro may just as well name a data file, which must not end up in a wheel.
            if files.unquoted(spelled).lower().endswith(HEADER_SUFFIXES) and (header := self._find(spelled, includer)):
                yield header


def _computed_names(
    sources: Sources, macro_sets: Iterable[Mapping[str, str]], has_imports: bool
) -> list[tuple[str, str]]:
    """Return the headers that macros name, as in `#include HEADER`, each after the file that asks for it.

    Only preprocessing can tell them. For a large library that is slow, so they are kept in the cache.
    """
    distinct_sets = list(dict.fromkeys(tuple(macros.items()) for macros in macro_sets))
    key = disk_cache.digest(cached.key_of(Request("", sources), "computed includes"), distinct_sets, has_imports)
    if payload := disk_cache.get(key):
        return list(map(tuple, json.loads(payload)))
    from .text.preprocessor import Preprocessor  # A cache hit does without it.

    names = set()
    for macros in distinct_sets:
        preprocessed = Preprocessor(sources, dict(macros), lenient=True, modular=has_imports, skips_code=True).run()
        names |= {(file, name) for (file, _), found in preprocessed.computed_names.items() for name in found}
    disk_cache.put(key, json.dumps(sorted(names)).encode())
    return sorted(names)
