"""Reading and decoding kernel files, and finding the headers that they include.

A hit in the disk cache loads this module, so it does without tokens, whose patterns are slow to compile.
"""

import json
import os
import posixpath
import re
import stat
from collections.abc import Container, Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from lux_runtime.model.compilation import Sources
from lux_runtime.model.errors import CompileError

from . import GAP

MAX_TEXT_BYTES = 16 << 20
MAX_BINARY_BYTES = 256 << 20
MAX_INCLUDE_DEPTH = 100

_HEADER_NAME = r'"[^"\n]+"|<[^>\n]+>'
# The name keeps its quotes or angle brackets. One that has neither is a macro's.
_INCLUDE_ANYWHERE = re.compile(rf"#{GAP}include\b{GAP}(?P<name>{_HEADER_NAME}|\w+)")
INCLUDE = re.compile(rf"^{GAP}{_INCLUDE_ANYWHERE.pattern}", re.MULTILINE)
INCLUDE_NEXT = rf"(?m)^{GAP}#{GAP}include_next{GAP}(?P<name>{_HEADER_NAME})"
_STRING_MACRO = re.compile(rf"#[ \t]*define[ \t]+\w+[ \t]+(?P<name>{_HEADER_NAME})")
_QUERY = re.compile(rf"__has_include\s*\(\s*(?P<name>{_HEADER_NAME})")

_UNREADABLE = "\N{REPLACEMENT CHARACTER}"
_DECODED_BYTE_ORDER_MARK = "\ufeff"
_TRAILING_PADDING = "\x1a\0"  # DOS's end-of-file mark, and C's terminator.


def check_size(name: str, size: int, limit: int) -> None:
    if size > limit:
        raise CompileError.at(name, None, f"has {size:,} bytes; the limit is {limit >> 20} MiB")


def read_bytes(path: str | os.PathLike[str], name: str, limit: int) -> bytes:
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):  # Reading a FIFO or a device may never end.
            raise CompileError.at(name, None, "cannot be read: it is not a regular file")
        check_size(name, status.st_size, limit)
        with open(path, "rb") as file:
            return file.read()
    except OSError as error:
        raise CompileError.at(name, None, f"cannot be read: {error.strerror}") from None


def line_number(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1


def is_header_name(spelled: str) -> bool:
    """Tell whether the operand of an #include is `"x"` or `<x>`, and so not a macro."""
    return spelled.startswith(('"', "<"))


def unquoted(spelled: str) -> str:
    """Return `x` for `"x"` or `<x>`."""
    return spelled[1:-1]


def leaves_its_folder(header: str) -> bool:
    """Tell whether this name leads out of any folder that it is looked for in."""
    path = header.replace("\\", "/")
    return path.startswith("/") or path[1:2] == ":" or posixpath.normpath(path).startswith("../")


def header_name(operand: str) -> str:
    """Return `"x"` or `<x>`, without what follows it in the directive. Any other operand stays as it is."""
    match = re.match(_HEADER_NAME, operand)
    return match[0] if match else operand


def candidates(spelled: str, includer: str, include_dirs: Iterable[str]) -> Iterator[str]:
    """The files that `#include "x"` or `#include <x>` may mean, in order."""
    folders = list(include_dirs)
    if spelled.startswith('"'):
        folders.insert(0, posixpath.dirname(includer))
    relative_path = unquoted(spelled).replace("\\", "/")
    for folder in folders:
        yield posixpath.normpath(posixpath.join(folder, relative_path))


def resolve(spelled: str, includer: str, include_dirs: Iterable[str], files: Container[str]) -> str | None:
    return next((name for name in candidates(spelled, includer, include_dirs) if name in files), None)


class HeaderNames(NamedTuple):
    included: list[str]  # The operands of #include. One that has no quotes or angle brackets is a macro.
    queried: list[str]  # By __has_include.
    in_macros: list[str]  # Strings that a macro may hand to either.


@lru_cache(maxsize=512)
def header_names(text: str) -> HeaderNames:
    """Find the headers that a text names, quickly and generously: skipped branches and some comments count too."""
    text = text.replace("\\\n", "")
    # Searching for the `#` is ten times as fast as trying INCLUDE on each line.
    included = [match["name"] for match in _INCLUDE_ANYWHERE.finditer(text) if _starts_a_line(text, match.start())]
    return HeaderNames(included, queried=_QUERY.findall(text), in_macros=_STRING_MACRO.findall(text))


def _starts_a_line(text: str, offset: int) -> bool:
    """Tell whether only blanks and comments precede this offset on its line."""
    while offset and text[offset - 1] in " \t\f\v":
        offset -= 1
    return offset == 0 or text.endswith(("\n", "*/"), 0, offset)


def line_that_includes(sources: Sources, path: str) -> int | None:
    """The first line of the main file that brings in this header, by itself or through the gathered headers."""
    gathered = Gathered(sources)
    seen = {sources.main}
    text = gathered.read(sources.main)
    for directive in INCLUDE.finditer(text):
        waiting = [(directive["name"], sources.main)]
        while waiting:
            spelled, includer = waiting.pop()
            header = gathered.find(spelled, includer)
            is_the_outside_header = not header and f"/{path}".replace("\\", "/").endswith(f"/{unquoted(spelled)}")
            if header == path or is_the_outside_header:
                return line_number(text, directive.end())
            if header and header not in seen:
                seen.add(header)
                waiting += [(inner, header) for inner in header_names(gathered.read(header)).included]
    return None


class Gathered:
    """The files of a request, as an #include finds them."""

    def __init__(self, sources: Sources) -> None:
        self._texts = dict(sources.files)
        self._include_dirs = sources.include_dirs
        self._names_by_text: dict[str, list[str]] = {}
        for name, text in sources.files:
            self._names_by_text.setdefault(text, []).append(name)

    def find(self, spelled: str, includer: str) -> str | None:
        name = self._resolve(spelled, includer)
        if name is None or "#pragma once" not in self._texts[name]:
            return name
        # Through a symbolic link, one header can have two names. To a compiler it is still included once.
        copies = self._names_by_text[self._texts[name]]
        return next(copy for copy in copies if copy == name or self._included_texts(copy) == self._included_texts(name))

    def _resolve(self, spelled: str, includer: str) -> str | None:
        return resolve(spelled, includer, self._include_dirs, self._texts) if is_header_name(spelled) else None

    def _included_texts(self, name: str) -> list[str | None]:
        included = header_names(self._texts[name]).included
        return [self._texts.get(self._resolve(spelled, name) or "") for spelled in included]

    def read(self, name: str) -> str:
        return self._texts[name]


def decode(data: bytes, name: str, is_code: bool = False) -> str:
    """Decode UTF-8, UTF-16 or UTF-32. In code, a comment may hold bytes of another encoding."""
    text = _clean(data.decode(json.detect_encoding(data), "replace"), name)
    if _UNREADABLE in text:
        _check_readable(_without_harmless_comments(text) if is_code else text, name)
    return text


def _without_harmless_comments(code: str) -> str:
    """Empty the comments, and keep the lines.

    In Shift JIS and GBK, a character can end in the byte of a backslash. That would join the next line to its comment.
    """
    from .pieces import comments

    parts = []
    position = 0
    for comment in comments(code):
        swallows_a_line = comment[0].startswith("//") and f"{_UNREADABLE}\\\n" in comment[0]
        if not swallows_a_line:
            parts += [code[position : comment.start()], "\n" * comment[0].count("\n")]
            position = comment.end()
    return "".join([*parts, code[position:]])


def _check_readable(text: str, name: str) -> None:
    if _UNREADABLE in text:
        line = line_number(text, text.index(_UNREADABLE))
        raise CompileError.at(name, line, "has a character that is not valid UTF-8; save the file as UTF-8")


def _clean(text: str, name: str) -> str:
    """The text with Unix line ends, and with nothing in it that a compiler could not be handed."""
    check_size(name, len(text), MAX_TEXT_BYTES)
    text = text.lstrip(_DECODED_BYTE_ORDER_MARK).rstrip(_TRAILING_PADDING)
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text:
        raise CompileError.at(name, line_number(text, text.index("\0")), "has a NUL byte; is it text?")
    return text
