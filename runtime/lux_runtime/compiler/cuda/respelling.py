"""What nvcc takes as it is written, and NVRTC only in another spelling."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from ..text.brackets import closing
from ..text.statement import CLASS_KEYS, Statement
from ..text.tokens import Token, spell, word_at, words_of
from .edits import Changes

_ATTRIBUTES = ("__attribute__", "__align__")
_TRAIT = re.compile(r"numeric_limits|common_type|iterator_traits|make_(?:un)?signed|is_\w+")
_END_OF_STATEMENT = (";", "{", "}")


def respellings(tokens: Sequence[Token], statements: Iterable[Statement]) -> list[Changes]:
    """Each is to be made whole or not at all."""
    return [*_attributes_moved_to_the_front(tokens), *filter(None, map(_moved_to_libcudacxx, statements))]


def _moved_to_libcudacxx(statement: Statement) -> Changes:
    """Our `std` only shows libcu++'s traits, so a specialization of one has to be in `cuda::std`."""
    if statement.template_start is None or not statement.is_class:
        return {}
    head = [statement.tokens[index].text for index in statement.head]
    trait = next(
        (index for index, word in enumerate(head[:-1]) if _TRAIT.fullmatch(word) and head[index + 1] == "<"), 0
    )
    if not trait or ":" in head[:trait]:
        return {}
    qualifiers = [word for word in head[:trait] if word in ("cuda", "std")]
    if not statement.namespace and qualifiers == ["std"]:
        return {statement.start + statement.head[head.index("std")]: "cuda::std"}
    if statement.namespace != ("std",) or qualifiers:
        return {}
    return {
        statement.start: "} namespace cuda { namespace std { template",
        statement.start + len(statement.tokens) - 1: "; } } namespace std {",
    }


def _attributes_moved_to_the_front(tokens: Sequence[Token]) -> Iterator[Changes]:
    """In `struct S { ... } __attribute__((packed))`, NVRTC applies it to nothing. After `struct` it does."""
    words = words_of(tokens)
    open_braces = []
    for index, word in enumerate(words):
        if word == "{":
            open_braces.append(index)
        elif word == "}" and open_braces:
            opening = open_braces.pop()
            end = _end_of_attributes(tokens, index + 1)
            if end > index + 1 and (key := _class_key(words, opening)) is not None:
                moved = f"{words[key]} {spell(tokens[index + 1 : end])}"
                yield {key: moved} | dict.fromkeys(range(index + 1, end), "")


def _end_of_attributes(tokens: Sequence[Token], start: int) -> int:
    while word_at(tokens, start) in _ATTRIBUTES and word_at(tokens, start + 1) == "(":
        start = closing(tokens, start + 1) + 1
    return start


def _class_key(words: list[str], opening: int) -> int | None:
    """The index of the `struct` whose body opens here. None if that is a function's body, or anything else."""
    parentheses = 0
    for index in range(opening - 1, -1, -1):
        word = words[index]
        parentheses += (word == ")") - (word == "(")
        opens_parameters = word == "(" and not parentheses and words[index - 1] not in (*_ATTRIBUTES, "alignas")
        if word in _END_OF_STATEMENT or opens_parameters:
            return None
        if word in CLASS_KEYS and not parentheses:
            return index
    return None
