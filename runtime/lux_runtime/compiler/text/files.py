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

_GAP = r"(?:[ \t]|/\*[^\n*]*\*/)*+"  # Blanks and comments.
_HEADER_NAME = r'"[^"\n]+"|<[^>\n]+>'
# The name keeps its quotes or angle brackets. One that has neither is a macro's.
INCLUDE = re.compile(rf"^{_GAP}#{_GAP}include\b{_GAP}(?P<name>{_HEADER_NAME}|\w+)", re.MULTILINE)
_INDIRECT_INCLUDE = re.compile(rf"(?:#[ \t]*define[ \t]+\w+[ \t]+|__has_include\s*\(\s*)(?P<name>{_HEADER_NAME})")
_SOURCE_SUFFIXES = (".h", ".hh", ".hpp", ".cu", ".cuh", ".inc", ".inl", ".wgsl", ".metal")

# UTF-32 comes first, since its little-endian mark begins with that of UTF-16.
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_DECODED_BYTE_ORDER_MARK = "\ufeff"
_TRAILING_PADDING = "\x1a\0"  # DOS's end-of-file mark, and C's terminator.
_MOUNT_PADDING = "-/-"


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
    """The text, whatever its byte-order mark, encoding and line ends."""
    encoding = _guess_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        if encoding != "utf-8":
            raise CompileError.at(name, None, f"is not valid {encoding}; save it as UTF-8") from None
        # It is in a legacy code page. Code is ASCII in all of them, so a wrong guess only garbles comments.
        text = data.decode("cp1252", "replace")
    return clean(text, name)


def _guess_encoding(data: bytes) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS:
        if data.startswith(mark):
            return encoding
    # In UTF-16, each of the first two ASCII characters has one zero byte.
    is_unmarked_utf16 = data[:4].count(0) == 2
    if is_unmarked_utf16:
        return "utf-16-be" if data[0] == 0 else "utf-16-le"
    return "utf-8"


def clean(text: str, name: str) -> str:
    """The text with Unix line ends, and with nothing in it that a compiler could not be handed."""
    check_size(name, len(text), MAX_TEXT_BYTES)
    text = text.lstrip(_DECODED_BYTE_ORDER_MARK).rstrip(_TRAILING_PADDING)
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text:
        raise CompileError.at(name, line_number(text, text.index("\0")), "has a NUL byte; is it text?")
    return text.encode("utf-8", "replace").decode()  # This replaces lone surrogates.


def line_number(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1


def is_header_name(spelled: str) -> bool:
    """Whether the operand of an #include is `"x"` or `<x>`, and so not a macro."""
    return spelled.startswith(('"', "<"))


def unquoted(spelled: str) -> str:
    """`x`, for `"x"` or `<x>`."""
    return spelled[1:-1]


def resolve(spelled: str, includer: str, include_dirs: Iterable[str], files: Container[str]) -> str | None:
    """The file that `#include "x"` or `#include <x>` means."""
    folders = list(include_dirs)
    if spelled.startswith('"'):
        folders.insert(0, posixpath.dirname(includer))
    relative_path = unquoted(spelled).replace("\\", "/")
    for folder in folders:
        name = posixpath.normpath(posixpath.join(folder, relative_path))
        if name in files:
            return name
    return None


def indirect_includes(text: str) -> list[str]:
    """Names that a macro may hand to #include, or that __has_include asks about."""
    return [match["name"] for match in _INDIRECT_INCLUDE.finditer(text)]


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


class Tree:
    """Text files on disk under their portable names. Each is read once."""

    def __init__(self, locate: Callable[[str], str | os.PathLike[str]]) -> None:
        self._locate = locate
        self.texts: dict[str, str] = {}

    def __contains__(self, name: object) -> bool:
        return name in self.texts or os.path.isfile(self._locate(str(name)))

    def read(self, name: str) -> str:
        if name not in self.texts:
            data = read_bytes(self._locate(name), name, MAX_TEXT_BYTES)
            self.texts[name] = decode(data, name)
        return self.texts[name]

    def gather(self, main: str, include_dirs: tuple[str, ...]) -> Sources:
        """`main` with every header that some variant could include, so both arms of an #if.

        A header that is not found is the compiler's to supply or to miss.
        """
        texts = {main: self.read(main)}
        includers = [main]
        for _ in range(MAX_INCLUDE_DEPTH + 1):
            new_headers = []
            for includer in includers:
                for header in self._headers_of(includer, include_dirs):
                    if header not in texts:
                        texts[header] = self.read(header)
                        new_headers.append(header)
            if not new_headers:
                has_headers = len(texts) > 1
                return Sources(main, tuple(sorted(texts.items())), include_dirs if has_headers else ())
            includers = new_headers
        raise CompileError.at(main, None, f"includes nest deeper than the limit of {MAX_INCLUDE_DEPTH}")

    def _headers_of(self, includer: str, include_dirs: tuple[str, ...]) -> Iterable[str]:
        text = self.read(includer)
        for match in INCLUDE.finditer(text):
            spelled = match["name"]
            if is_header_name(spelled) and (header := resolve(spelled, includer, include_dirs, self)):
                yield header
        for spelled in indirect_includes(text):
            header = resolve(spelled, includer, include_dirs, self)
            # A string macro may just as well name a data file, which must not end up in a wheel.
            if header and header.lower().endswith(_SOURCE_SUFFIXES):
                yield header
