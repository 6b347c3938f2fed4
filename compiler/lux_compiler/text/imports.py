"""WGSL's `#import name`, as Vello has it: the text of shared/name.wgsl, anywhere in a line."""

import re
from collections.abc import Iterator

from . import GAP

_NAME = r"\w+\b"
# What other preprocessors write after the first name. To take any of it for code would misread the import.
_OTHER_DIALECT = r"""
    [ \t]* ::                                           # a::b::{c}
  | [./-] \w                                            # a.wgsl, a/b
  | [ \t]+ (?:as|from) \b                               # a as b
  | [ \t]+ \w+ (?>(?: [ \t]* , [ \t]* \w+ )*) [ \t]* $  # a B, C
"""
# Code may follow a plain name. Any other import takes the rest of its line, and is refused where it is run.
_IMPORT = re.compile(
    rf"\#[ \t]*import\b (?: [ \t]+ {_NAME} (?!{_OTHER_DIALECT}) | .* )",
    re.VERBOSE | re.MULTILINE,
)
_IMPORTED_NAME = re.compile(rf"#{GAP}import\b{GAP}({_NAME})")


def header_for(name: str) -> str:
    """The operand of an #include that would mean the same, if it stood in the kernel's own file."""
    return f'"shared/{name}.wgsl"'


def headers_in(text: str) -> list[str]:
    """Find the headers that a text imports. This is quick and generous: it takes in skipped branches and comments."""
    return [header_for(name) for name in _IMPORTED_NAME.findall(text)]


def is_name(word: str) -> bool:
    return re.fullmatch(_NAME, word) is not None


def split(text: str, start: int, end: int, is_directive: bool) -> Iterator[tuple[int, int, bool]]:
    """A span of a text that has no comments, cut so that each import is a directive of its own."""
    is_another_directive = is_directive and not _IMPORT.match(text[start:end].lstrip())
    if is_another_directive:
        yield start, end, True
        return
    position = start
    for match in _IMPORT.finditer(text, start, end):
        yield position, match.start(), False
        yield match.start(), match.end(), True
        position = match.end()
    yield position, end, False
