"""Kernel files as people save them, and the headers that they include."""

from __future__ import annotations

import codecs
import os
import posixpath
import re
from collections.abc import Callable, Container, Iterable, Sequence

from ...model.compilation import Sources
from ...model.errors import CompileError

MAX_TEXT_BYTES = 16 << 20
MAX_BINARY_BYTES = 256 << 20
MAX_INCLUDE_DEPTH = 100

_GAP = r"(?:[ \t]|/\*[^\n*]*\*/)*+"
INCLUDE = re.compile(rf'^{_GAP}#{_GAP}include\b{_GAP}(?P<name>"[^"\n]+"|<[^>\n]+>|\w+)', re.MULTILINE)
_MAY_BE_INCLUDED = re.compile(r'(?:#[ \t]*define[ \t]+\w+[ \t]+|__has_include\s*\(\s*)("[^"\n]+"|<[^>\n]+>)')
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def check_size(name: str, size: int, limit: int) -> None:
    if size > limit:
        raise CompileError.at(name, None, f"has {size:,} bytes; the limit is {limit >> 20} MiB")


def read_bytes(path: str | os.PathLike[str], name: str, limit: int) -> bytes:
    try:
        check_size(name, os.path.getsize(path), limit)
        with open(path, "rb") as file:
            return file.read()
    except OSError as error:
        raise CompileError.at(name, None, f"cannot be read: {error.strerror}") from None


def decode(data: bytes, name: str) -> str:
    """The text, whatever the byte-order mark, encoding and line ends."""
    encoding = next((encoding for mark, encoding in _MARKS if data.startswith(mark)), "utf-8")
    if encoding == "utf-8" and data[:4].count(0) == 2:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        if encoding != "utf-8":
            raise CompileError.at(name, None, f"is not valid {encoding}; save it as UTF-8") from None
        # A legacy code page. Code is ASCII in all of them, so a wrong guess only garbles comments.
        text = data.decode("cp1252", "replace")
    return clean(text, name)


def clean(text: str, name: str) -> str:
    check_size(name, len(text), MAX_TEXT_BYTES)
    text = text.lstrip("\ufeff").rstrip("\x1a\0").replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text:
        raise CompileError.at(name, text.count("\n", 0, text.index("\0")) + 1, "has a NUL byte; is it text?")
    return text.encode("utf-8", "replace").decode()


def resolve(spelled: str, includer: str, include_dirs: Iterable[str], files: Container[str]) -> str | None:
    """The file that `#include "x"` or `#include <x>` means."""
    folders = [posixpath.dirname(includer)] if spelled.startswith('"') else []
    for folder in (*folders, *include_dirs):
        name = posixpath.normpath(posixpath.join(folder, spelled[1:-1].replace("\\", "/")))
        if name in files:
            return name
    return None


def indirect_includes(text: str) -> list[str]:
    """Names that a macro may hand to #include, or that __has_include asks about."""
    return _MAY_BE_INCLUDED.findall(text)


def mount(index: int, name: str) -> str:
    """A portable name for an absolute folder. It is nested, so that `../x.h` stays apart from the project."""
    return f"@{index}/-/-/{name}"


def mounted(name: str, folders: Sequence[str]) -> str | None:
    """The path of a name under `mount`, or None for any other name."""
    head, _, rest = name.partition("/")
    if not (head.startswith("@") and head[1:].isdecimal() and int(head[1:]) < len(folders)):
        return None
    folder = folders[int(head[1:])]
    return os.path.normpath(os.path.join(folder, posixpath.relpath(f"/{rest}", f"/-/-/{os.path.basename(folder)}")))


class Tree:
    """Text files on disk under their portable names. Each is read once."""

    def __init__(self, locate: Callable[[str], str | os.PathLike[str]]) -> None:
        self._locate = locate
        self.texts: dict[str, str] = {}

    def __contains__(self, name: object) -> bool:
        return name in self.texts or os.path.isfile(self._locate(str(name)))

    def read(self, name: str) -> str:
        if name not in self.texts:
            self.texts[name] = decode(read_bytes(self._locate(name), name, MAX_TEXT_BYTES), name)
        return self.texts[name]

    def gather(self, main: str, include_dirs: tuple[str, ...]) -> Sources:
        """`main` with every header that some variant could include, so both arms of an #if.

        A header that is not found is the compiler's to supply or to miss.
        """
        files = {main: self.read(main)}
        level = [main]
        for _ in range(MAX_INCLUDE_DEPTH + 1):
            includers, level = level, []
            for includer in includers:
                spellings = [match["name"] for match in INCLUDE.finditer(files[includer])]
                for spelled in spellings + indirect_includes(files[includer]):
                    name = resolve(spelled, includer, include_dirs, self) if spelled[0] in '"<' else None
                    if name and name not in files and (spelled in spellings or _is_header(name)):
                        files[name] = self.read(name)
                        level.append(name)
            if not level:
                return Sources(main, tuple(sorted(files.items())), include_dirs if len(files) > 1 else ())
        raise CompileError.at(main, None, f"includes nest deeper than the limit of {MAX_INCLUDE_DEPTH}")


def _is_header(name: str) -> bool:
    # A string macro may just as well name a data file, which must not end up in a wheel.
    return name.lower().endswith((".h", ".hh", ".hpp", ".cu", ".cuh", ".inc", ".inl", ".wgsl", ".metal"))
