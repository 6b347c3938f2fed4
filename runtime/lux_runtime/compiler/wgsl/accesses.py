"""What an entry point of a WGSL module does with its storage buffers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from ...model.signature import Access
from ..bindings import POINTER, READ, READ_AND_WRITE, UPDATE, WRITE, access_of
from ..text.brackets import closing
from ..text.tokens import Token, word_at, words_of
from .module import Definition
from .usage import free_words

_BY_FUNCTION = {"arrayLength": "", "atomicLoad": READ, "atomicStore": WRITE, "atomicExchange": WRITE}
_COMPOUND_ASSIGNMENTS = ("+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "<<=", ">>=", "++;", "--;", "++)", "--)")


def accesses(used: Iterable[Definition]) -> tuple[Access, ...]:
    """`used` are the entry point and all that it uses. A buffer that is declared read-only needs no entry."""
    definitions = list(used)
    writable = [definition.name for definition in definitions if "read_write" in definition.qualifiers]
    kinds: dict[str, set[str]] = defaultdict(set)
    for function in definitions:
        if function.kind == "fn":
            for index in free_words(function):
                if function.tokens[index].text in writable:
                    kinds[function.tokens[index].text].add(_kind_of_use(function.tokens, index))
    return tuple(access_of(name, kinds[name]) for name in writable)


def _kind_of_use(tokens: Sequence[Token], index: int) -> str:
    start, end = _reference_at(tokens, index)
    takes_address = word_at(tokens, start - 1) == "&" and word_at(tokens, start - 2) in ("(", ",", "=", "*")
    if takes_address:
        function = word_at(tokens, start - 3) if word_at(tokens, start - 2) == "(" else ""
        return _BY_FUNCTION.get(function, UPDATE if function.startswith("atomic") else POINTER)
    following = "".join(words_of(tokens[end : end + 3]))
    if following.startswith(_COMPOUND_ASSIGNMENTS):
        return READ_AND_WRITE
    if not following.startswith("=") or following.startswith("=="):
        return READ
    reference = " ".join(words_of(tokens[start:end]))
    assigned, _, _ = " ".join(words_of(tokens[end:])).partition(";")
    return READ_AND_WRITE if f" {reference} " in assigned else WRITE


def _reference_at(tokens: Sequence[Token], index: int) -> tuple[int, int]:
    """Return where a reference such as `(rows[i]).x` starts and ends, given the index of its variable."""
    start, end = index, index + 1
    while True:
        word = word_at(tokens, end)
        if word == "[":
            end = closing(tokens, end) + 1
        elif word == ".":
            end += 2
        elif word == ")" and word_at(tokens, start - 1) == "(" and not word_at(tokens, start - 2).isidentifier():
            start, end = start - 1, end + 1
        else:
            return start, end
