"""Macro expansion, by C's rules."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from .tokens import Token, closing, inside, spell, tokenize

MAX_EXPANDED_TOKENS = 500_000


class Macro(NamedTuple):
    body: Sequence[Token]
    parameters: tuple[str, ...] | None = None
    variadic: bool = False


class _Spent(Token):
    """A macro's name met within its own expansion. It is never expanded again."""


class Macros(dict[str, Macro]):
    _budget = MAX_EXPANDED_TOKENS

    def define(self, tokens: Sequence[Token]) -> None:
        """Take what follows `#define`."""
        name, body = tokens[0].text, tokens[1:]
        if not body or body[0].text != "(" or body[0].space:
            self[name] = Macro(body)
            return
        words = [token.text for token in inside(body, 0)]
        names = [word for word in words if word not in (",", "...")]
        if words[-2:] in (["..."], [",", "..."]):
            names.append("__VA_ARGS__")
        self[name] = Macro(body[closing(body, 0) + 1 :], tuple(names), "..." in words)

    def expand(self, tokens: Sequence[Token], active: frozenset[str] = frozenset()) -> list[Token]:
        if self.keys().isdisjoint(token.text for token in tokens):
            return list(tokens)
        done: list[Token] = []
        # Each token waits with the names of the macros that produced it.
        waiting = [(token, active) for token in reversed(tokens)]
        while waiting:
            token, within = waiting.pop()
            macro = self.get(token.text)
            if macro and token.text in within:
                token = _Spent(*token)
            called = bool(waiting) and waiting[-1][0].text == "("
            if not macro or isinstance(token, _Spent) or not (called or macro.parameters is None):
                done.append(token)
                continue
            arguments, end = ({}, token.end) if macro.parameters is None else _arguments(macro, token, waiting)
            body = self._substitute(macro, arguments, within)
            self._budget -= len(body) + 1
            if self._budget < 0:
                raise token.error(f"macros expand to more than the limit of {MAX_EXPANDED_TOKENS:,} tokens")
            within |= {token.text}
            for index in reversed(range(len(body))):
                part = body[index]
                space = part.space if index else token.space or " "
                made = type(part)(part.text, space, token.file, token.line, token.start, end, True)
                waiting.append((made, within))
        return done

    def _substitute(self, macro: Macro, arguments: dict[str, list[Token]], active: frozenset[str]) -> list[Token]:
        result: list[Token] = []
        words = ["", *(token.text for token in macro.body), ""]
        expanded: dict[str, list[Token]] = {}
        pastable = False
        for before, token, after in zip(words, macro.body, words[2:], strict=False):
            word = token.text
            if word == "##" or (word == "#" and after in arguments):
                continue
            if word not in arguments:
                part = [token]
            elif before == "#":
                part = [Token(quoted(spell(arguments[word])))]
            elif "##" in (before, after):
                part = arguments[word]
            else:
                if word not in expanded:
                    expanded[word] = self.expand(arguments[word], active)
                part = expanded[word]
            if part and word in arguments:
                part = [part[0]._replace(space=token.space), *part[1:]]
            if before == "##" and pastable and result[-1].text == "," and word in arguments:
                result[-1:] = [result[-1], *part] if part else []  # GNU's `, ## __VA_ARGS__`
            elif before == "##" and pastable and part:
                result[-1:] = [*tokenize(result[-1].space + result[-1].text + part[0].text), *part[1:]]
            else:
                result += part
            pastable = bool(result) and (bool(part) or (pastable and before == "##"))
        return result


def quoted(text: str) -> str:
    """A C string literal."""
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def _arguments(
    macro: Macro, name: Token, waiting: list[tuple[Token, frozenset[str]]]
) -> tuple[dict[str, list[Token]], int]:
    """Take a call's arguments off `waiting`. Returns them by name, and where the call ends."""
    names = macro.parameters or ()
    values: list[list[Token]] = [[]]
    waiting.pop()
    depth = 0
    while waiting:
        token = waiting.pop()[0]
        depth += (token.text == "(") - (token.text == ")")
        if depth < 0:
            values += [[]] * (macro.variadic and len(values) < len(names))
            if len(values) != len(names) and (names or values != [[]]):
                raise name.error(f"macro {name.text} takes {len(names)} arguments, and got {len(values)}")
            return dict(zip(names, values, strict=False)), max(token.end, name.end)
        if token.text == "," and not depth and not (macro.variadic and len(values) == len(names)):
            values.append([])
        else:
            values[-1].append(token)
    raise name.error(f"the call of macro {name.text} is never closed")
