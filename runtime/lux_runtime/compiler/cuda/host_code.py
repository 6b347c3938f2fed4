"""Finding the host code of a CUDA file, which NVRTC cannot compile, and blanking statements out."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from ..text.cpp import Statement
from ..text.tokens import words_of
from .declared_names import declared_names
from .outline import Outline

_DEVICE_ANNOTATIONS = frozenset(("__global__", "__device__", "__constant__", "__shared__", "__managed__"))
# Statements with these words act by being there, or declare names that are not plain to see.
_ALWAYS_KEPT = frozenset(("enum", "namespace", "operator", "static_assert"))
_DIRECTIVE_OR_CODE = re.compile(r"^(?P<directive>[ \t]*#(?:\\\n|/\*[\s\S]*?\*/|.)*)|.+", re.MULTILINE)


def launches_a_kernel(statement: Statement) -> bool:
    return "<<<" in "".join(words_of(statement.tokens))


def find_host_code(statements: Sequence[Statement], also_used: Iterable[str]) -> list[Statement]:
    """The statements that have no device annotation, and that no device code refers to."""
    used_words = list(also_used)
    host_indices: set[int] = set()
    indices_by_name: dict[str, list[int]] = {}  # Of the statements that device code would need if it used the name.
    for index, statement in enumerate(statements):
        names = declared_names(statement)
        if _is_marked_as_host_only(statement):
            host_indices.add(index)
        elif not names or _must_be_kept(statement):
            used_words += words_of(statement.tokens)
        else:
            host_indices.add(index)
            for name in names:
                indices_by_name.setdefault(name, []).append(index)

    while used_words:
        for index in indices_by_name.pop(used_words.pop(), ()):
            if index in host_indices and not launches_a_kernel(statements[index]):
                host_indices.remove(index)
                used_words += words_of(statements[index].tokens)
    return [statements[index] for index in sorted(host_indices)]


def _is_marked_as_host_only(statement: Statement) -> bool:
    return "__host__" in statement.head_words and "__device__" not in statement.head_words


def _must_be_kept(statement: Statement) -> bool:
    has_device_annotation = not _DEVICE_ANNOTATIONS.isdisjoint(words_of(statement.tokens))
    return has_device_annotation or bool(statement.head_words & _ALWAYS_KEPT)


def texts_without(outline: Outline, removed: Sequence[Statement]) -> dict[str, str]:
    """The files with these statements blanked. Line numbers and directives stay as they are."""
    removed_ids = {id(statement) for statement in removed}
    # One macro call, or one header that is included twice, may stand for a statement that stays as well.
    needed_places: set[tuple[str, int]] = set()
    for statement in outline.statements:
        if id(statement) not in removed_ids:
            needed_places |= _places_of_ends(statement)

    spans: dict[str, list[tuple[int, int]]] = {name: [] for name in outline.texts}
    for statement in removed:
        first, last = statement.tokens[0], statement.tokens[-1]
        if first.file == last.file and needed_places.isdisjoint(_places_of_ends(statement)):
            spans[first.file].append((first.start, last.end))
    return {name: _blanked(text, spans[name]) for name, text in outline.texts.items()}


def _places_of_ends(statement: Statement) -> set[tuple[str, int]]:
    ends = statement.tokens[0], statement.tokens[-1]
    return {(token.file, token.start) for token in ends}


def _blanked(text: str, spans: Sequence[tuple[int, int]]) -> str:
    if not spans:
        return text
    characters = list(text)  # Changing a string would copy the whole file for each span.
    for start, end in spans:
        if start <= end:
            characters[start:end] = _DIRECTIVE_OR_CODE.sub(_blank_unless_directive, "".join(characters[start:end]))
        else:
            # The statement runs from one inclusion of this file into the next. What lies between is repeated.
            characters[start:start] = characters[end:start]
    return "".join(characters)


def _blank_unless_directive(line: re.Match[str]) -> str:
    return line["directive"] or " " * len(line[0])
