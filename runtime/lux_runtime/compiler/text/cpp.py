"""The outline of a C++ file: its top-level statements, and the names in a function's head.

This is all that CUDA and Metal need from the text. Types are a compiler's business.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ...model.signature import TemplateParameter
from .tokens import Token, closing, inside, is_open, outermost, spell, split

_ATTRIBUTES = frozenset(
    """__align__ __attribute__ __block_size__ __cluster_dims__ __declspec __launch_bounds__ __maxnreg__
    _Pragma alignas decltype noexcept requires""".split()
)
_QUALIFIERS = frozenset(
    """const volatile restrict __restrict __restrict__ __grid_constant__ struct class enum union typename
    device constant threadgroup thread""".split()
)
_INTEGERS = frozenset("char short int long signed unsigned size_t uint auto".split())
_BUILT_IN = _INTEGERS | {"bool", "float", "double", "void"}


class Statement(NamedTuple):
    tokens: Sequence[Token]
    namespace: tuple[str, ...]
    words: frozenset[str]  # Those of its head, outside brackets.
    template: int | None  # The index of the `<` after `template`.
    call: int | None  # The index of the `(` that opens a function's parameters.
    has_body: bool

    @property
    def name(self) -> str:
        """A function's name as written, qualifiers and all; empty for anything else."""
        start = (self.call or 0) - 1
        if start < 0 or not self.tokens[start].text.isidentifier():
            return ""
        while start > 1 and self.tokens[start - 1].text == "::" and self.tokens[start - 2].text.isidentifier():
            start -= 2
        return "".join(token.text for token in self.tokens[start : self.call])

    @property
    def parameters(self) -> list[Sequence[Token]]:
        """A function's parameters, less their default values."""
        parts = split(inside(self.tokens, self.call)) if self.call is not None else []
        return [before(part, "=") for part in parts if spell(part) != "void"]

    @property
    def template_parameters(self) -> tuple[TemplateParameter, ...]:
        parts = split(inside(self.tokens, self.template)) if self.template is not None else []
        return tuple(_knob(part, index) for index, part in enumerate(parts))


def statements(tokens: Sequence[Token]) -> Iterator[Statement]:
    scopes: list[tuple[str, ...]] = []
    start = 0
    while start < len(tokens):
        if tokens[start].text == "}":
            del scopes[-1:]
            start += 1
            continue
        end, words, template, call = _head(tokens, start)
        head = tokens[start:end]
        opens = tokens[end].text == "{"
        if opens and "namespace" in words:
            names = [token.text for token in head if token.text not in ("::", "inline")]
            scopes.append(tuple(names[names.index("namespace") + 1 :]))
        elif opens and len(head) >= 2 and head[-2].text == "extern":
            scopes.append(())
        else:
            if opens and call is not None:
                end = closing(tokens, end)
            elif tokens[end].text != ";":
                ends = (index for index in outermost(tokens, end, False) if tokens[index].text == ";")
                end = next(ends, len(tokens) - 1)
            yield Statement(tokens[start : end + 1], sum(scopes, ()), words, template, call, opens)
        start = end + 1


def _head(tokens: Sequence[Token], start: int) -> tuple[int, frozenset[str], int | None, int | None]:
    """Read up to a statement's body, initialiser or end."""
    words: set[str] = set()
    template = call = None
    index = start
    while index < len(tokens):
        text, previous = tokens[index].text, tokens[index - 1].text if index > start else ""
        if text in ("{", ";") or (text == "=" and call is None and "operator" not in words):
            break
        words.add(text)
        if text == "<" and previous == "template" and template is None:
            template = index - start
        elif text == "(" and call is None and previous not in _ATTRIBUTES:
            call = index - start
        if text in ("(", "[") or (text == "<" and previous.isidentifier() and "operator" not in words):
            index = closing(tokens, index)
        index += 1
    return min(index, len(tokens) - 1), frozenset(words), template, call


def check_not_swallowed(found: Iterable[Statement], marker: str) -> None:
    """For a file that shows no entry point. An open bracket may have swallowed one, and then it is no header."""
    for statement in found:
        if is_open(statement.tokens) and any(token.text == marker for token in statement.tokens):
            raise statement.tokens[0].error("a bracket in the declaration that starts here is never closed")


def before(tokens: Sequence[Token], text: str) -> Sequence[Token]:
    return tokens[: next((index for index in outermost(tokens) if tokens[index].text == text), len(tokens))]


def declarator(tokens: Sequence[Token]) -> tuple[str, list[Token]]:
    """The name that a parameter or a variable declares (empty if none), and the rest, which is its type."""
    named = []
    for index in outermost(tokens):
        text = tokens[index].text
        if text == "(" and [token.text for token in tokens[index + 1 : index + 2]] == ["*"]:
            named.append(closing(tokens, index) - 1)  # float (*rows)[4]
        elif text.isidentifier() and text not in _QUALIFIERS and text not in _ATTRIBUTES:
            named.append(index)
    if len(named) < 2:
        return "", list(tokens)
    last = named[-1]
    text = tokens[last].text
    if text in _BUILT_IN or not text.isidentifier() or tokens[last - 1].text == "::":
        return "", list(tokens)
    return text, [*tokens[:last], *tokens[last + 1 :]]


def _knob(tokens: Sequence[Token], index: int) -> TemplateParameter:
    head = before(tokens, "=")
    default = spell(tokens[len(head) + 1 :]) or None
    words = [token.text for token in head] or [""]
    if "..." in words:
        default = ""
    if words[0] in ("class", "typename") and len(words) <= 3:
        return TemplateParameter(words[-1] if words[1:] and words[-1] != "..." else f"_{index}", "type", default)
    name, kind = declarator(head)
    last = kind[-1].text if kind else ""
    integer = last in _INTEGERS or ("int" in last and last.endswith("_t"))
    return TemplateParameter(name or f"_{index}", "integer" if integer else "value", default)
