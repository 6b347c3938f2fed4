"""From the text of an expression or a shape to trees. Python's parser reads the text, and nothing runs it."""

from __future__ import annotations

import ast
import keyword
import math
import re

from ...model import dtypes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ...model.contract import Node

_MAX_CHARACTERS = 1000
_MAX_DEPTH = 40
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


class BadSyntax(Exception):
    pass


def expression(text: str) -> Node:
    if len(text) > _MAX_CHARACTERS:
        raise BadSyntax(f"has {len(text):,} characters; the limit is {_MAX_CHARACTERS:,}")
    if "#" in text:
        raise BadSyntax(f"{text!r} has a #, which is not part of an expression")
    escaped = _STRING_OR_KEYWORD.sub(lambda match: match[1] or _ESCAPE + match[0], " ".join(text.split()))
    try:
        parsed = ast.parse(escaped, mode="eval")
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise BadSyntax(f"{text!r} is not an expression, as Python writes them") from None
    return _tree(parsed.body, depth=0)


def _shown(node: ast.AST) -> str:
    return ast.unparse(node).replace(_ESCAPE, "")


def _tree(node: ast.expr, depth: int) -> Node:
    if depth > _MAX_DEPTH:
        raise BadSyntax(f"is nested more than {_MAX_DEPTH} deep; give a part of it a name in `values`")

    def trees(*nodes: ast.expr) -> list[Node]:
        return [_tree(each, depth + 1) for each in nodes]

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
    """A balanced tree, so that a long chain is not deep."""
    if len(operands) == 1:
        return operands[0]
    middle = len(operands) // 2
    return kind, _in_pairs(kind, operands[:middle]), _in_pairs(kind, operands[middle:])


def _call(name: str, arguments: list[Node]) -> Node:
    fewest, most = _FUNCTIONS[name]
    if not fewest <= len(arguments) <= most:
        count = fewest if fewest == most else f"{fewest} to {most}"
        raise BadSyntax(f"{name} takes {count} arguments; got {len(arguments)}")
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
                raise BadSyntax(f"{_shown(node)} needs a plain number for its axis")
            return "stride", _shown(array), int(_shown(axis))
    raise BadSyntax(
        f"{_shown(node)} is not allowed. There are numbers, names, arithmetic, comparisons, and, or, not, "
        f"`a if c else b`, {', '.join(_FUNCTIONS)}, x.stride(i), x.itemsize, x.alignment and `x is None`"
    )


def shape(text: str, array: str) -> tuple[str | None, tuple[Node, ...]]:
    """The dtype that it states, and its axes. An axis with no name gets one that no expression can spell."""
    if len(text) > _MAX_CHARACTERS:
        raise BadSyntax(f"has {len(text):,} characters; the limit is {_MAX_CHARACTERS:,}")
    dtype, colon, axes_text = (part.strip() for part in text.rpartition(":"))
    if colon and not dtype.isidentifier():
        raise BadSyntax(f"unknown dtype {dtype!r}; the dtypes are {', '.join(dtypes.SIZES)}")
    axes = [_axis(word, f"axis {index} of {array}") for index, word in enumerate(_words(axes_text))]
    if sum(axis[0] == "star" for axis in axes) > 1:
        raise BadSyntax(f"{text!r} has two names for any number of axes, and can have one")
    return dtype or None, tuple(axes)


def _words(text: str) -> list[str]:
    """Spaces part them, but not within parentheses."""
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
        raise BadSyntax(f"{word} would broadcast, and an op does not")
    if word.endswith(",") or word[0] in "+-*/%":
        raise BadSyntax(f'{word!r} is not an axis. Spaces part the axes, as in "batch n+1" or "batch (n + 1)"')
    tree = expression(word)
    if tree[0] == "list":
        raise BadSyntax(f'{word!r} is not an axis. Spaces part the axes, as in "rows columns"')
    return tree
