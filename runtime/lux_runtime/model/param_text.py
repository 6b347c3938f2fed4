"""The text of a param or a constant: which names it uses, and what it comes to with their values filled in."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from .variants import Value

_BEFORE_A_MEMBER = ("::", ".", "->")
_DOUBLED_OPERATORS = frozenset("+-&|<:")  # Two of one of these mean something else with a space between them.
_OPERATORS = frozenset("+-*/%&|^!~?=<>")
HEADER_SUFFIXES = (".h", ".hh", ".hpp", ".cu", ".cuh", ".inc", ".inl", ".wgsl", ".metal")


def _is_in_a_word(character: str) -> bool:
    return character.isalnum() or character == "_"


def _pieces(text: str) -> Iterator[str]:
    """Each word, each quoted literal, and each other character."""
    start = 0
    while start < len(text):
        first, end = text[start], start + 1
        if _is_in_a_word(first):
            separators = "'" if first.isdigit() else ""
            while end < len(text) and (_is_in_a_word(text[end]) or text[end] in separators):
                end += 1
        elif first in "\"'":
            while end < len(text) and text[end] != first:
                end += 2 if text[end] == "\\" else 1
            end += 1
        yield text[start:end]
        start = end


def _pieces_and_names(text: str) -> Iterator[tuple[str, bool]]:
    """Each piece, and whether it is a name that could be a param's. That of a member is not."""
    before = ""
    for piece in _pieces(text):
        yield piece, piece.isidentifier() and not before.endswith(_BEFORE_A_MEMBER)
        before += piece.strip()


def names_in(value: Value) -> list[str]:
    if not isinstance(value, str):
        return []
    return [piece for piece, is_name in _pieces_and_names(value) if is_name]


def substituted(text: str, replacements: Mapping[str, str]) -> str:
    result = ""
    for piece, is_name in _pieces_and_names(text):
        new = replacements.get(piece, piece) if is_name else piece
        would_merge = new is not piece and new[:1] in _DOUBLED_OPERATORS and result.endswith(new[:1])
        result += f" {new}" if would_merge else new
    return result


def normalized(text: str) -> str:
    """Without the spaces that C++ does not need."""
    result, follows_a_space = "", False
    for piece in _pieces(text):
        if piece.isspace():
            follows_a_space = True
            continue
        last, first = result[-1:], piece[0]
        would_merge = (_is_in_a_word(last) and _is_in_a_word(first)) or (last == first and last in _DOUBLED_OPERATORS)
        result += f" {piece}" if follows_a_space and would_merge else piece
        follows_a_space = False
    return result


def is_arithmetic(text: str) -> bool:
    """Whether it is one expression with an operator outside all brackets, as `N + 1` is and `Tile<N + 1>*` is not."""
    outside: list[str] = []
    opened: list[int] = []  # The place in `outside` of each bracket that is still open.
    for piece in _pieces(normalized(text)):
        follows_a_name = bool(outside) and outside[-1].isidentifier()
        if piece in "([{" or (piece == "<" and follows_a_name):
            opened.append(len(outside))
        elif piece in ")]}":
            while opened and outside[opened[-1]] == "<":
                opened.pop()  # That was a comparison.
        closes_a_template = piece == ">" and bool(opened) and outside[opened[-1]] == "<"
        if opened and (piece in ")]}" or closes_a_template):
            outside[opened.pop() :] = ["()"]
        else:
            outside.append(piece)
    operators = [index for index, piece in enumerate(outside) if piece in _OPERATORS]
    if not operators or "," in outside or ";" in outside:
        return False
    return outside[-1] not in (*_OPERATORS, "const", "volatile", "__restrict__")


def parenthesized(text: str) -> str:
    """The text as one operand."""
    return f"({text})" if is_arithmetic(text) else text


def as_macro_body(text: str) -> str:
    """Put a param's value in parentheses if it is arithmetic, so that `2 * A` doubles all of `N + 1`.

    A part of a statement stays as it is, such as `+ 1` or `x = y`, and so does the name of a header.
    """
    code = normalized(text).removeprefix("-")
    first_word, space, _ = code.partition(" ")
    starts_a_declaration = bool(space) and first_word.isidentifier()
    assigns = "=" in code.replace("==", "").replace("!=", "").replace("<=", "").replace(">=", "")
    is_a_header = text.endswith(HEADER_SUFFIXES) and " " not in text
    if code[:1] in _OPERATORS - {"!", "~"} or starts_a_declaration or assigns or is_a_header:
        return text
    return f"({text})" if is_arithmetic(code) else text


def elements(text: str) -> list[str]:
    """Those of a pack: the parts between the commas that are outside all brackets."""
    parts, depth = [""], 0
    for piece in _pieces(text):
        if piece in "<([{":
            depth += 1
        elif piece in ">)]}":
            depth -= 1
        if piece == "," and depth == 0:
            parts.append("")
        else:
            parts[-1] += piece
    return [part.strip() for part in parts]


def expanded(text: str, bodies: Mapping[str, str], within: tuple[str, ...] = ()) -> str:
    """With these names filled in as macros would be. Within its own body, a name stays: `Traits` may be `Traits<4>`."""
    names = [name for name in names_in(text) if name in bodies and name not in within]
    return substituted(text, {name: expanded(bodies[name], bodies, (*within, name)) for name in names})


def literal(value: Value) -> str:
    """As C++ spells it."""
    if isinstance(value, bool):
        return "true" if value else "false"
    return str(value)


def in_cpp(value: Value, spellings: Mapping[str, str]) -> str:
    """The same as one operand, with a dtype as its type."""
    return spellings.get(literal(value)) or as_macro_body(literal(value))
