"""Python source without what only its maintainers read. Each line keeps its number, for the sake of tracebacks."""

import ast
import io
import tokenize
from collections.abc import Iterator

Position = tuple[int, int]  # A line, from 1, and a column in bytes, as `ast` counts them.


def stripped(source: str) -> str:
    """Remove the comments, and the docstrings and functions' annotations of all that is not public.

    What is public is known by the example in its docstring. A type checker also needs the special methods of a public
    class, and what has only `...` for a body.
    """
    lines = source.encode().split(b"\n")
    spans = [*_comments(source), *_private_parts(ast.parse(source))]
    for (first, start), (last, end) in sorted(spans, reverse=True):
        rest = lines[first - 1][:start] + lines[last - 1][end:]
        lines[first - 1 : last] = [rest.rstrip()] + [b""] * (last - first)
    return b"\n".join(lines).decode()


def _comments(source: str) -> Iterator[tuple[Position, Position]]:
    for token in tokenize.generate_tokens(io.StringIO(source).readline):
        if token.type == tokenize.COMMENT:
            line, column = token.start
            yield (line, len(token.line[:column].encode())), (line, len(token.line.encode()))


def _private_parts(tree: ast.Module) -> Iterator[tuple[Position, Position]]:
    special_methods: set[ast.AST] = set()
    for node in ast.walk(tree):  # A class comes before its methods.
        if not isinstance(node, (ast.Module, ast.ClassDef, ast.FunctionDef)):
            continue
        docstring = ast.get_docstring(node) or ""
        if "Example:" in docstring:
            special_methods.update(filter(_is_a_special_method, node.body))
            continue
        if node in special_methods or _is_a_declaration(node):
            continue
        if docstring and len(node.body) > 1:
            yield (node.body[0].lineno, node.body[0].col_offset), _end(node.body[0])
        if isinstance(node, ast.FunctionDef):
            for parameter in ast.walk(node.args):
                if isinstance(parameter, ast.arg):
                    yield (parameter.lineno, parameter.col_offset + len(parameter.arg)), _end(parameter)
            if node.returns:
                yield (node.returns.lineno, node.returns.col_offset - len(" -> ")), _end(node.returns)


def _is_a_special_method(node: ast.AST) -> bool:
    return isinstance(node, ast.FunctionDef) and node.name.endswith("__")


def _is_a_declaration(node: ast.AST) -> bool:
    return isinstance(node, ast.FunctionDef) and ast.unparse(node.body[0]) == "..."


def _end(node: ast.stmt | ast.expr | ast.arg) -> Position:
    assert node.end_lineno is not None and node.end_col_offset is not None
    return node.end_lineno, node.end_col_offset
