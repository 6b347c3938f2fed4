"""The declarations of a WGSL module, and which of them each one uses."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ...model.signature import TemplateParameter
from ...model.variants import Value
from ..text.expressions import literal
from ..text.tokens import Token, closing, inside, is_open, outermost, spell, split, tokenize

Attributes = dict[str, Sequence[Token]]
_STAGES = ("compute", "vertex", "fragment")
_DIRECTIVES = ("requires", "diagnostic")
_KINDS = ("fn", "struct", "var", "const", "override", "alias", "const_assert", "enable", *_DIRECTIVES)


class Item(NamedTuple):
    """`@attributes kind<qualifiers> name: type = value;` with whichever parts the kind has."""

    kind: str
    tokens: Sequence[Token]
    attributes: Attributes
    qualifiers: list[str]
    type: Sequence[Token]
    value: Sequence[Token]  # For a function or a struct, all that follows the name.


def read_attributes(tokens: Sequence[Token], at: int) -> tuple[Attributes, int]:
    found: Attributes = {}
    while at + 2 < len(tokens) and tokens[at].text == "@":
        called = tokens[at + 2].text == "("
        found[tokens[at + 1].text] = inside(tokens, at + 2) if called else ()
        at = closing(tokens, at + 2) + 1 if called else at + 2
    return found, at


class Module:
    def __init__(self, tokens: Sequence[Token], lenient: bool) -> None:
        self.items: dict[str, Item] = {}
        self.enabled: set[str] = set()
        self._directives: list[Token] = []
        self._assertions: list[Token] = []
        self._uses: dict[str, set[str]] = {}
        self._lenient = lenient
        at = 0
        while at < len(tokens):
            at = at + 1 if tokens[at].text == ";" else self._read_item(tokens, at)
        self.stages = {name: s for name, item in self.items.items() for s in _STAGES if s in item.attributes}

    def _complain(self, token: Token, message: str) -> None:
        if not self._lenient:
            raise token.error(message)

    def _read_item(self, tokens: Sequence[Token], start: int) -> int:
        attributes, at = read_attributes(tokens, start)
        word = tokens[min(at, len(tokens) - 1)]
        if word.text not in _KINDS:
            self._complain(word, f"expected a declaration, and found {word.text!r}")
            return at + 1
        last = "{" if word.text in ("fn", "struct") else ";"
        end = next((index for index in outermost(tokens, at, False) if tokens[index].text == last), len(tokens) - 1)
        end = closing(tokens, end)
        whole, rest = tokens[start : end + 1], tokens[at + 1 : end + (last == "{")]
        if not rest or tokens[end].text != ("}" if last == "{" else ";") or is_open(whole):
            self._complain(word, f"this {word.text} never ends: a bracket or a semicolon is missing")
        elif word.text == "enable":
            self.enabled |= {spell(part) for part in split(rest)}
        elif word.text in _DIRECTIVES:
            self._directives += whole
        elif word.text == "const_assert":
            self._assertions += whole
        else:
            self._declare(word, whole, attributes, rest)
        return end + 1

    def _declare(self, word: Token, whole: Sequence[Token], attributes: Attributes, rest: Sequence[Token]) -> None:
        texts = [token.text for token in rest]
        named = texts.index(">") + 1 if texts[0] == "<" and ">" in texts[:-1] else 0
        name, qualifiers = texts[named], [text for text in texts[:named] if text.isidentifier()]
        if name in self.items:
            first = self.items[name].tokens[0]
            self._complain(word, f"{name} is already declared at {first.file}:{first.line}")
        if word.text in ("fn", "struct"):
            self.items[name] = Item(word.text, whole, attributes, [], (), rest[1:])
        else:
            equals = texts.index("=") if "=" in texts else len(texts)
            self.items[name] = Item(
                word.text, whole, attributes, qualifiers, rest[named + 2 : equals], rest[equals + 1 :]
            )

    def tokens(self) -> list[Token]:
        """The module, less its `enable` directives."""
        return [*self._directives, *(token for item in self.items.values() for token in item.tokens), *self._assertions]

    @property
    def template_parameters(self) -> tuple[TemplateParameter, ...]:
        overrides = ((name, item) for name, item in self.items.items() if item.kind == "override")
        return tuple(TemplateParameter(name, "value", spell(item.value) or None) for name, item in overrides)

    def set_overrides(self, values: Mapping[str, Value]) -> None:
        """Write the values into the text, where wgpu checks them. As pipeline constants it would truncate them."""
        for name, value in values.items():
            item = self.items[name]
            kind = self._type_of(item.type or item.value) or "i32"
            if kind in ("i32", "u32") and not isinstance(value, int | str):
                raise item.tokens[0].error(f"the override {name} is an {kind}, and cannot be {value!r}")
            text = str(bool(value)).lower() if kind == "bool" and value in (0, 1) else str(value).removesuffix(".0")
            first = item.tokens[0]
            written = tokenize(f"override {name}: {kind} = {int(value) if text in ('True', 'False') else text};")
            placed = [token._replace(file=first.file, line=first.line) for token in written]
            equals = [token.text for token in placed].index("=")
            self.items[name] = item._replace(tokens=placed, type=placed[3:equals], value=placed[equals + 1 : -1])

    def _type_of(self, tokens: Sequence[Token]) -> str | None:
        """The scalar type that a type or an initialiser comes to; None for an abstract integer."""
        abstract = None
        for word in (token.text for token in tokens):
            item = self.items.get(word)
            if word in ("i32", "u32", "f32", "f16", "bool", "true", "false"):
                return word if word[-1] != "e" else "bool"
            if item and (found := self._type_of(item.type or item.value)):
                return found
            if word.lstrip(".")[:1].isdigit():
                is_float = isinstance(literal(word), float)
                if word[-1] in ("fh" if is_float else "iu"):
                    return {"i": "i32", "u": "u32", "f": "f32", "h": "f16"}[word[-1]]
                abstract = "f32" if is_float else abstract
        return abstract

    def reach(self, name: str) -> list[str]:
        """The declarations that this one uses, directly or not, in the module's order."""
        found, waiting = {name}, [name]
        while waiting:
            current = waiting.pop()
            if current not in self._uses:
                self._uses[current] = _free_names(self.items[current]) & self.items.keys()
            waiting += self._uses[current] - found
            found |= self._uses[current]
        return [name for name in self.items if name in found]


def _free_names(item: Item) -> set[str]:
    """The names that no parameter or local declaration shadows."""
    tokens = item.tokens
    words = ["", "", *(token.text for token in tokens), ""]
    found: set[str] = set()
    scopes: list[set[str]] = [set()]
    loop_ends: set[int] = set()
    parameters: set[str] = set()
    declared = None  # A name comes into scope only after its own initialiser.
    declaring = False
    for index, (second_last, last, word, after) in enumerate(zip(words, words[1:], words[2:], words[3:], strict=False)):
        if word == "{":
            scopes.append(parameters)
            parameters = set()
        elif word == "for" and after == "(" and closing(tokens, index + 1) + 1 < len(tokens):
            scopes.append(set())
            loop_ends.add(closing(tokens, closing(tokens, index + 1) + 1))
        elif word == "}":
            del scopes[max(1, len(scopes) - 1 - (index in loop_ends)) :]
        elif word == ";" and declared:
            scopes[-1].add(declared)
            declared = None
        elif word in ("let", "var", "const"):
            declaring = True
        elif declaring and after in (":", "=", ";"):
            declared, declaring = word, False
        elif after == ":" and (len(scopes) == 1 or item.kind == "struct"):
            parameters.add(word)
        elif last not in (".", "@") and not (last == "(" and second_last in ("builtin", "interpolate")):
            found |= set() if any(word in scope for scope in scopes) else {word}
    return found
