"""From an op's table to a `Contract`. The build and `lux.op` both read it here."""

from __future__ import annotations

import re
from difflib import get_close_matches

from ...backends import BACKENDS
from ...model import dtypes
from ...model.contract import ArraySpec, Contract, Expression, NamedExpression
from . import syntax
from .keys import FUNCTION_PATH, KEYS, LISTS_OF_ARRAYS, OPTIONS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import Any

    from ...model.contract import Node

_MAX_ENTRIES = 1000  # Of one table or list.
_IN_PLACE_OF_A_MISTAKE = ("literal", 1)


def read(table: dict[str, Any]) -> tuple[Contract, list[str]]:
    """What could be read, and each mistake after the key that has it."""
    reader = _Reader(table)
    return reader.contract(), reader.mistakes


def nearest(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown word."""
    words = list(known)
    if close := get_close_matches(word, words, n=1):
        return f"did you mean {close[0]}?"
    return f"there are {', '.join(words)}" if words else "there are none"


def _is_constant(value: object) -> bool:
    return type(value) in (bool, int, float) and value == value


class _Reader:
    def __init__(self, table: dict[str, Any]) -> None:
        self.table = table
        self.mistakes: list[str] = []

    def wrong(self, key: str, wanted: str, value: object) -> None:
        self.mistakes.append(f"{key}: needs {wanted}; got {value!r:.80}")

    def contract(self) -> Contract:
        self.mistakes += [f"{key}: unknown key; {nearest(key, KEYS)}" for key in self.table if key not in KEYS]
        listed = {key: self.array_names(key) for key in LISTS_OF_ARRAYS}
        return Contract(
            inputs=tuple(self.arrays("inputs", listed)),
            outputs=tuple(self.arrays("outputs", listed)),
            values=tuple(self.values(self.table.get("values", {}), prefix="")),
            scalars=tuple(self.scalars()),
            requires=tuple(self.expression("requires", each) for each in self.items("requires")),
            options=tuple(self.options()),
            backward=self.backward(),
            unset=tuple(self.items("unset")),
            is_large=self.flag("large"),
        )

    def flag(self, key: str) -> bool:
        given = self.table.get(key, False)
        if not isinstance(given, bool):
            self.wrong(key, "true or false", given)
        return given is True

    def entries(self, key: str, table: Any) -> dict[str, Any]:
        if isinstance(table, dict) and len(table) <= _MAX_ENTRIES and all(isinstance(name, str) for name in table):
            return table
        self.wrong(key, f"a table of at most {_MAX_ENTRIES:,} names", table)
        return {}

    def named_entries(self, key: str) -> Iterator[tuple[str, Any]]:
        for name, value in self.entries(key, self.table.get(key, {})).items():
            if name.isidentifier():
                yield name, value
            else:
                self.wrong(key, "names such as a parameter has", name)

    def items(self, key: str) -> list[str]:
        """A lone string stands for a list of it."""
        given = self.table.get(key, [])
        items = [given] if isinstance(given, str) else given
        is_list = isinstance(items, (list, tuple)) and len(items) <= _MAX_ENTRIES
        if is_list and all(isinstance(item, str) for item in items):
            return list(items)
        self.wrong(key, f"a list of at most {_MAX_ENTRIES:,} strings", given)
        return []

    def array_names(self, key: str) -> list[str]:
        group = LISTS_OF_ARRAYS[key]
        known = self.table.get(group, {})
        names = self.items(key)
        for name in names if isinstance(known, dict) else ():
            if name not in known:
                self.mistakes.append(f"{key}: {name} is not one of the {group}; {nearest(name, known)}")
        return names

    def arrays(self, key: str, listed: dict[str, list[str]]) -> Iterator[ArraySpec]:
        is_input = key == "inputs"
        for name, text in self.named_entries(key):
            dtype, axes = self.shape(f"{key}.{name}", name, text)
            yield ArraySpec(
                name=name,
                text=" ".join(str(text).split()),
                axes=axes,
                dtype=dtype if dtype in dtypes.SIZES else None,
                dtype_from=dtype if dtype and dtype not in dtypes.SIZES else "",
                is_optional=is_input and name in listed["optional"],
                is_written=not is_input or name in listed["mutates"],
                is_zeroed=not is_input and name in listed["zeroed"],
            )

    def shape(self, key: str, name: str, text: Any) -> tuple[str | None, tuple[Node, ...]]:
        if not isinstance(text, str):
            self.wrong(key, 'a shape in quotes, such as "rows columns"', text)
        else:
            try:
                return syntax.shape(text, name)
            except syntax.BadSyntax as error:
                self.mistakes.append(f"{key}: {error}")
        # Its words count as axes all the same, so that no other key is blamed for naming them.
        return None, tuple([("name", word) for word in re.findall(r"[^\W\d]\w*", str(text)[:1000].rpartition(":")[2])])

    def expression(self, key: str, given: Any, may_be_a_list: bool = True) -> Expression:
        if isinstance(given, (list, tuple)) and may_be_a_list and 0 < len(given) <= _MAX_ENTRIES:
            items = [self.expression(key, item, may_be_a_list=False) for item in given]
            return Expression(f"[{', '.join(item.text for item in items)}]", ("list", *(item.tree for item in items)))
        if _is_constant(given):
            return Expression(repr(given), ("literal", given))
        if not isinstance(given, str):
            self.wrong(key, "an expression in quotes, or a number", given)
            return Expression("", _IN_PLACE_OF_A_MISTAKE)
        try:
            return Expression(" ".join(given.split()), syntax.expression(given))
        except syntax.BadSyntax as error:
            self.mistakes.append(f"{key}: {error}")
            return Expression("", _IN_PLACE_OF_A_MISTAKE)

    def values(self, table: Any, prefix: str) -> Iterator[NamedExpression]:
        """To TOML, `values.p.x` is a table within a table. It means what `values."p.x"` does."""
        for name, given in self.entries("values", table).items():
            if isinstance(given, dict):
                yield from self.values(given, f"{prefix}{name}.")
            else:
                yield NamedExpression(prefix + name, self.expression(f"values.{prefix}{name}", given))

    def scalars(self) -> Iterator[tuple[str, Any]]:
        for name, default in self.named_entries("scalars"):
            if isinstance(default, (list, tuple)) and default and all(map(_is_constant, default)):
                yield name, tuple(default)
            elif _is_constant(default) or isinstance(default, str):
                yield name, default
            else:
                self.wrong(f"scalars.{name}", "a number, a bool, a label or a list of numbers", default)
                yield name, 1

    def options(self) -> Iterator[NamedExpression]:
        for name in OPTIONS:
            if name in self.table:
                yield NamedExpression(name, self.expression(name, self.table[name]))
        for backend in BACKENDS:
            for name, given in self.entries(backend, self.table.get(backend, {})).items():
                if name in OPTIONS:
                    yield NamedExpression(name, self.expression(f"{backend}.{name}", given), backend)
                else:
                    self.mistakes.append(f"{backend}.{name}: unknown key; {nearest(name, OPTIONS)}")

    def backward(self) -> str | None:
        path = self.table.get("backward")
        if path is None or (isinstance(path, str) and re.fullmatch(FUNCTION_PATH, path)):
            return path
        self.wrong("backward", '"package.module:function"', path)
        return None
