"""The outline of a C++ file: its top-level statements, and the names in a function's head.

This is all that CUDA and Metal need from the text. Types are a compiler's business.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from ...model.signature import TemplateParameter
from .brackets import before, closing, find, inside, is_unbalanced, split
from .declarators import ATTRIBUTES, template_parameter
from .tokens import Token, spell, word_at, words_of


class Statement(NamedTuple):
    """A declaration or a definition. Its head is what comes before its body, its initialiser or its end."""

    tokens: Sequence[Token]
    namespace: tuple[str, ...]
    head_words: frozenset[str]  # Only those outside brackets.
    template_start: int | None  # The index of the `<` after `template`.
    parameters_start: int | None  # The index of the `(` that opens a function's parameters.
    has_body: bool

    @property
    def is_function(self) -> bool:
        return self.parameters_start is not None

    @property
    def name(self) -> str:
        """A function's name as written, qualifiers and all. It is empty for anything else."""
        if self.parameters_start is None:
            return ""
        start = self.parameters_start - 1
        if not word_at(self.tokens, start).isidentifier():
            return ""
        while word_at(self.tokens, start - 1) == "::" and word_at(self.tokens, start - 2).isidentifier():
            start -= 2
        return "".join(words_of(self.tokens[start : self.parameters_start]))

    def qualify(self, name: str) -> str:
        """The full name of something that this statement declares."""
        return "::".join((*self.namespace, name))

    @property
    def parameters(self) -> list[Sequence[Token]]:
        """A function's parameters, less their default values."""
        if self.parameters_start is None:
            return []
        parameters = split(inside(self.tokens, self.parameters_start))
        return [before(tokens, "=") for tokens in parameters if spell(tokens) != "void"]

    @property
    def template_parameters(self) -> tuple[TemplateParameter, ...]:
        if self.template_start is None:
            return ()
        parameters = split(inside(self.tokens, self.template_start))
        return tuple(template_parameter(tokens, position) for position, tokens in enumerate(parameters))


class _Head(NamedTuple):
    end: int  # The index of the `{`, `=` or `;` that follows it. If there is none, that of the file's last token.
    words: frozenset[str]
    template_start: int | None  # These two count from the statement's first token.
    parameters_start: int | None


def statements(tokens: Sequence[Token]) -> Iterator[Statement]:
    """The statements at the top level, and within namespaces and `extern "C" { }`."""
    scopes: list[tuple[str, ...]] = []  # The names that each open brace adds to the namespace.
    start = 0
    while start < len(tokens):
        if tokens[start].text == "}":
            if scopes:
                scopes.pop()
            start += 1
            continue
        head = _read_head(tokens, start)
        scope = _scope_opened(tokens, start, head)
        if scope is not None:
            scopes.append(scope)
            start = head.end + 1
            continue
        end = _end_of_statement(tokens, head)
        yield Statement(
            tokens=tokens[start : end + 1],
            namespace=tuple(chain.from_iterable(scopes)),
            head_words=head.words,
            template_start=head.template_start,
            parameters_start=head.parameters_start,
            has_body=tokens[head.end].text == "{",
        )
        start = end + 1


def _read_head(tokens: Sequence[Token], start: int) -> _Head:
    words: set[str] = set()
    template_start = None
    parameters_start = None
    index = start
    while index < len(tokens):
        word = tokens[index].text
        previous = tokens[index - 1].text if index > start else ""
        is_operator = "operator" in words  # Then `=` and `<` may be part of the name.
        starts_initialiser = word == "=" and parameters_start is None and not is_operator
        if word in ("{", ";") or starts_initialiser:
            break
        words.add(word)
        if word == "<" and previous == "template" and template_start is None:
            template_start = index - start
        elif word == "(" and previous not in ATTRIBUTES and parameters_start is None:
            parameters_start = index - start
        opens_template = word == "<" and previous.isidentifier() and not is_operator
        if word in ("(", "[") or opens_template:
            index = closing(tokens, index)
        index += 1
    return _Head(
        end=min(index, len(tokens) - 1),
        words=frozenset(words),
        template_start=template_start,
        parameters_start=parameters_start,
    )


def _scope_opened(tokens: Sequence[Token], start: int, head: _Head) -> tuple[str, ...] | None:
    """The names that `namespace a::b {` or `extern "C" {` adds to the namespace. None for any other head."""
    if tokens[head.end].text != "{":
        return None
    words = words_of(tokens[start : head.end])
    if "namespace" in head.words:
        names = words[words.index("namespace") + 1 :]
        return tuple(name for name in names if name not in ("::", "inline"))
    is_linkage = len(words) >= 2 and words[-2] == "extern"
    return () if is_linkage else None


def _end_of_statement(tokens: Sequence[Token], head: _Head) -> int:
    """The index of the statement's last token."""
    is_function_definition = head.parameters_start is not None and tokens[head.end].text == "{"
    if is_function_definition:
        return closing(tokens, head.end)
    return find(tokens, ";", start=head.end, templates=False, default=len(tokens) - 1)


def check_not_swallowed(all_statements: Iterable[Statement], entry_point_keyword: str) -> None:
    """Check a file that shows no entry point. An open bracket may have swallowed one, and then it is no header."""
    for statement in all_statements:
        if is_unbalanced(statement.tokens) and entry_point_keyword in words_of(statement.tokens):
            raise statement.tokens[0].error("a bracket in the declaration that starts here is never closed")
