"""Reads an op's table into a `Contract`, for the build and for `lux.op`.

Python's parser reads the text of expressions and shapes, and nothing runs it.
"""

import ast
import keyword
import math
import re
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from typing import Any

from ...backends import BACKENDS
from ...model import dtypes
from ...model.contract import ArraySpec, Contract, Expression, NamedExpression, Node

SIZE_OPTIONS = ("threads", "grid", "block", "cluster")
BOOL_OPTIONS = ("cooperative", "pdl")
OPTIONS = (*SIZE_OPTIONS, "shared", *BOOL_OPTIONS)
_LISTS_OF_ARRAYS = {"optional": "inputs", "mutates": "inputs", "zeroed": "outputs"}  # And what each may list.
_OTHER_KEYS = ("values", "scalars", "unset", "requires", "large", "independent", "tune_by", "may_alias")
_KEYS = ("inputs", "outputs", *_LISTS_OF_ARRAYS, *_OTHER_KEYS, *OPTIONS, "backward", *BACKENDS)
FUNCTION_PATH = r"^[^\W\d][\w.]*:[^\W\d][\w.]*$"

_MAX_ENTRIES = 1000  # Of one table or list.
_MAX_CHARACTERS = 1000
_MAX_DEPTH = 40
_UNREADABLE = Expression("", ("literal", 1))  # It takes the place of an expression that has an error.
_SYMBOLS = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Pow: "**",
    ast.LShift: "<<",
    ast.RShift: ">>",
    ast.BitAnd: "&",
    ast.BitOr: "|",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
}
# The fewest and the most arguments of each function.
_FUNCTIONS = {"min": (2, 16), "max": (2, 16), "ceil_div": (2, 2), "log2": (1, 1), "next_power_of_2": (1, 1)}
_AS_IN_TOML = {"true": True, "false": False}

# C++ code may call a parameter `in` or `lambda`. Python's parser is given such a name with this in front.
_ESCAPE = "lux_keyword_"
_OTHER_KEYWORDS = sorted(set(keyword.kwlist) - {"and", "or", "not", "if", "else", "is", "None", "True", "False"})
_STRING_OR_KEYWORD = re.compile(rf"""('[^']*'|"[^"]*")|\b(?:{"|".join(_OTHER_KEYWORDS)})\b""")


class _BadSyntax(Exception):
    pass


def _check_length(text: str) -> None:
    if len(text) > _MAX_CHARACTERS:
        raise _BadSyntax(f"has {len(text):,} characters; the limit is {_MAX_CHARACTERS:,}")


def parse_expression(text: str) -> Node:
    _check_length(text)
    if "#" in text:
        raise _BadSyntax(f"{text!r} has a #, which is not part of an expression")
    escaped = _STRING_OR_KEYWORD.sub(lambda match: match[1] or _ESCAPE + match[0], " ".join(text.split()))
    try:
        parsed = ast.parse(escaped, mode="eval")
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise _BadSyntax(f"{text!r} is not an expression, as Python writes them") from None
    return _tree(parsed.body, depth=0)


def _shown(node: ast.AST) -> str:
    return ast.unparse(node).replace(_ESCAPE, "")


def _tree(node: ast.expr, depth: int) -> Node:
    if depth > _MAX_DEPTH:
        raise _BadSyntax(f"is nested more than {_MAX_DEPTH} deep; give a part of it a name in `values`")

    def trees(*nodes: ast.expr) -> list[Node]:
        return [_tree(operand, depth + 1) for operand in nodes]

    match node:
        case ast.BinOp(left, symbol, right) if type(symbol) in _SYMBOLS:
            return (_SYMBOLS[type(symbol)], *trees(left, right))
        case ast.UnaryOp(ast.USub() | ast.Not() as symbol, operand):
            return ("not" if isinstance(symbol, ast.Not) else "negative", *trees(operand))
        case ast.BoolOp(symbol, operands):
            return _in_pairs("and" if isinstance(symbol, ast.And) else "or", trees(*operands))
        case ast.IfExp(condition, if_true, if_false):
            return ("if", *trees(condition, if_true, if_false))
        case ast.Compare(left, symbols, others) if all(type(symbol) in _SYMBOLS for symbol in symbols):
            sides = trees(left, *others)
            pairs = zip(symbols, sides, sides[1:], strict=False)
            return _in_pairs("and", [(_SYMBOLS[type(symbol)], first, second) for symbol, first, second in pairs])
        case ast.Call(ast.Name(name), arguments, []) if name in _FUNCTIONS:
            return _call(name, trees(*arguments))
        case ast.Tuple(items) | ast.List(items) if items and not depth:
            return ("list", *trees(*items))
    return _leaf(node)


def _in_pairs(kind: str, operands: list[Node]) -> Node:
    """Join operands in a balanced tree, so that a long chain is not deep."""
    if len(operands) == 1:
        return operands[0]
    middle = len(operands) // 2
    return kind, _in_pairs(kind, operands[:middle]), _in_pairs(kind, operands[middle:])


def _call(name: str, arguments: list[Node]) -> Node:
    fewest, most = _FUNCTIONS[name]
    if not fewest <= len(arguments) <= most:
        count = fewest if fewest == most else f"{fewest} to {most}"
        raise _BadSyntax(f"{name} takes {count} arguments; got {len(arguments)}")
    return _in_pairs(name, arguments) if most > fewest else (name, *arguments)


def _leaf(node: ast.expr) -> Node:
    match node:
        case ast.Constant(None | int() | str() as value):
            return "literal", value
        case ast.Constant(float() as value) if math.isfinite(value):
            return "literal", value
        case ast.Name(name) if name in _AS_IN_TOML:
            return "literal", _AS_IN_TOML[name]
        case ast.Name():
            return "name", _shown(node)
        case ast.Compare(ast.Name() as array, [ast.Is() | ast.IsNot() as symbol], [ast.Constant(None)]):
            is_none = "is none", _shown(array)
            return is_none if isinstance(symbol, ast.Is) else ("not", is_none)
        case ast.Attribute(ast.Name() as array, "itemsize" | "alignment" as attribute):
            return attribute, _shown(array)
        case ast.Call(ast.Attribute(ast.Name() as array, "stride"), [axis], []):
            if not re.fullmatch(r"-?\d+", _shown(axis)):
                raise _BadSyntax(f"{_shown(node)} needs a plain number for its axis")
            return "stride", _shown(array), int(_shown(axis))
    raise _BadSyntax(
        f"{_shown(node)} is not allowed. There are numbers, names, arithmetic, comparisons, and, or, not, "
        f"`a if c else b`, {', '.join(_FUNCTIONS)}, x.stride(i), x.itemsize, x.alignment and `x is None`"
    )


def _parse_shape(text: str, array: str) -> tuple[str | None, tuple[Node, ...]]:
    """Return the dtype that a shape states, and its axes. An unnamed axis gets a name that no expression can spell."""
    _check_length(text)
    dtype, colon, axes_text = map(str.strip, text.rpartition(":"))
    if colon and not dtype.isidentifier():
        raise _BadSyntax(f"unknown dtype {dtype!r}; the dtypes are {', '.join(dtypes.SIZES)}")
    axes = [_axis(word, f"axis {index} of {array}") for index, word in enumerate(_words(axes_text))]
    if sum(axis[0] == "star" for axis in axes) > 1:
        raise _BadSyntax(f"{text!r} has two names for any number of axes, and can have one")
    return dtype or None, tuple(axes)


def _words(text: str) -> list[str]:
    """Split a shape at its spaces, but not within parentheses."""
    words: list[str] = []
    for piece in text.split():
        if words and words[-1].count("(") > words[-1].count(")"):
            words[-1] += f" {piece}"
        else:
            words.append(piece)
    return words


def _axis(word: str, unspoken_name: str) -> Node:
    if word in ("_", "...", "*_"):
        return "name" if word == "_" else "star", unspoken_name
    if word.startswith("*") and word[1:].isidentifier():
        return "star", word[1:]
    if word.startswith(("#", "*#")):
        raise _BadSyntax(f"{word} would broadcast, and an op does not")
    if word.endswith(",") or word[0] in "+-*/%":
        raise _BadSyntax(f'{word!r} is not an axis. Spaces part the axes, as in "batch n+1" or "batch (n + 1)"')
    tree = parse_expression(word)
    if tree[0] == "list":
        raise _BadSyntax(f'{word!r} is not an axis. Spaces part the axes, as in "rows columns"')
    return tree


def nearest(word: str, known: Iterable[str]) -> str:
    """Return the end of a message about an unknown word."""
    words = list(known)
    if close := get_close_matches(word, words, n=1):
        return f"did you mean {close[0]}?"
    return f"there are {', '.join(words)}" if words else "there are none"


def _is_constant(value: object) -> bool:
    return type(value) in (bool, int, float) and value == value


class TableReader:
    """Reads what it can of a table, and gathers `errors`, each of which begins with its key."""

    def __init__(self, table: dict[str, Any]) -> None:
        self.table = table
        self.errors: list[str] = []

    def wrong(self, key: str, wanted: str, value: object) -> None:
        self.errors.append(f"{key}: needs {wanted}; got {value!r:.80}")

    def contract(self) -> Contract:
        self.errors += [f"{key}: unknown key; {nearest(key, _KEYS)}" for key in self.table if key not in _KEYS]
        listed = {key: self.array_names(key) for key in _LISTS_OF_ARRAYS}
        inputs, outputs = tuple(self.arrays("inputs", listed)), tuple(self.arrays("outputs", listed))
        aliases = self.aliases([spec.name for spec in outputs])
        return Contract(
            inputs=inputs,
            outputs=tuple([spec.replace(aliases=aliases.get(spec.name, ())) for spec in outputs]),
            values=tuple(self.values(self.table.get("values", {}), prefix="")),
            scalars=tuple(self.scalars()),
            requires=tuple(self.expression("requires", text) for text in self.items("requires")),
            options=tuple(self.options()),
            backward=self.backward(),
            unset=tuple(self.items("unset")),
            is_large=self.flag("large"),
            independent=self.independent(),
            tune_by=self.expression("tune_by", self.table["tune_by"]) if "tune_by" in self.table else None,
        )

    def aliases(self, outputs: list[str]) -> dict[str, tuple[str, ...]]:
        by_output = {}
        for name, given in self.named_entries("may_alias"):
            if name not in outputs:
                self.errors.append(f"may_alias: {name} is not one of the outputs; {nearest(name, outputs)}")
            by_output[name] = tuple(self.strings(f"may_alias.{name}", given))
        return by_output

    def independent(self) -> str | None:
        name = self.table.get("independent")
        if name is None or (isinstance(name, str) and name.isidentifier()):
            return name
        self.wrong("independent", 'the name of a *name, such as "rows"', name)
        return None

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
        return self.strings(key, self.table.get(key, []))

    def strings(self, key: str, given: Any) -> list[str]:
        """Read a list of strings. A lone string stands for a list of it."""
        items = [given] if isinstance(given, str) else given
        is_list = isinstance(items, (list, tuple)) and len(items) <= _MAX_ENTRIES
        if is_list and all(isinstance(item, str) for item in items):
            return list(items)
        self.wrong(key, f"a list of at most {_MAX_ENTRIES:,} strings", given)
        return []

    def array_names(self, key: str) -> list[str]:
        group = _LISTS_OF_ARRAYS[key]
        known = self.table.get(group, {})
        names = self.items(key)
        for name in names if isinstance(known, dict) else ():
            if name not in known:
                self.errors.append(f"{key}: {name} is not one of the {group}; {nearest(name, known)}")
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
                return _parse_shape(text, name)
            except _BadSyntax as error:
                self.errors.append(f"{key}: {error}")
        # Its words count as axes all the same, so that no other key is blamed for naming them.
        axes_text = str(text)[:_MAX_CHARACTERS].rpartition(":")[2]
        return None, tuple([("name", word) for word in re.findall(r"[^\W\d]\w*", axes_text)])

    def expression(self, key: str, given: Any, may_be_a_list: bool = True) -> Expression:
        if isinstance(given, (list, tuple)) and may_be_a_list and 0 < len(given) <= _MAX_ENTRIES:
            items = [self.expression(key, item, may_be_a_list=False) for item in given]
            text = ", ".join(item.text for item in items)
            return Expression(f"[{text}]", ("list", *(item.tree for item in items)))
        if _is_constant(given):
            return Expression(repr(given), ("literal", given))
        if not isinstance(given, str):
            self.wrong(key, "an expression in quotes, or a number", given)
            return _UNREADABLE
        try:
            return Expression(" ".join(given.split()), parse_expression(given))
        except _BadSyntax as error:
            self.errors.append(f"{key}: {error}")
            return _UNREADABLE

    def values(self, table: Any, prefix: str) -> Iterator[NamedExpression]:
        """Read `values`. To TOML, `values.p.x` is a table within a table, and here it means `values."p.x"`."""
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
                    self.errors.append(f"{backend}.{name}: unknown key; {nearest(name, OPTIONS)}")

    def backward(self) -> str | None:
        path = self.table.get("backward")
        if path is None or (isinstance(path, str) and re.fullmatch(FUNCTION_PATH, path)):
            return path
        self.wrong("backward", '"package.module:function"', path)
        return None
