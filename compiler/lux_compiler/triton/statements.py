"""A Python file as the list of its module-level statements, and which of those define jit functions."""

from __future__ import annotations

import ast
import sys
import warnings
from collections.abc import Iterator
from functools import cached_property, lru_cache

from lux_runtime.model.errors import CompileError

from . import names
from .names import STAR, Import, Path

Try = ast.Try | ast.TryStar
Loop = ast.For | ast.While
_Compound = ast.If | ast.With | ast.Match | Loop | Try
_Clause = ast.ExceptHandler | ast.match_case

END = sys.maxsize  # A line after the last.
_JIT = {("triton", "jit"), ("triton", "runtime", "jit"), ("triton", "runtime", "jit", "jit")}


class Statement:
    """The least that a slice can keep: a simple statement, a definition, one name of an import, or a block's header."""

    def __init__(self, node: ast.stmt, parent: Statement | None, imported: Import | None = None) -> None:
        self.node = node
        self.parent = parent
        self.imported = imported
        self.parts = _header_of(node) if blocks_of(node) else [node]
        self.binds = {imported.bound_name} if imported else names.bound_names(self.parts)

    @cached_property
    def reads(self) -> names.Reads:
        return names.reads(self.parts)

    def ancestors(self) -> Iterator[Statement]:
        if self.parent:
            yield self.parent
            yield from self.parent.ancestors()


class File:
    """A parsed file. It leaves out what only runs as a script, under `if __name__ == "__main__"`."""

    def __init__(self, text: str, tree: ast.Module) -> None:
        self.text = text
        self.tree = tree
        self.statements = list(_statements_in(tree.body, None))
        self._binders: dict[str, list[Statement]] = {}
        for statement in self.statements:
            for name in statement.binds:
                self._binders.setdefault(name, []).append(statement)

    def binders(self, name: str) -> list[Statement]:
        return self._binders.get(name, [])

    def next_rebinding(self, reader: Statement, name: str) -> int:
        """Return the line from which a name is sure to mean something other than it did to a statement."""
        if name in reader.reads.deferred:
            return END
        *_, outermost = reader, *reader.ancestors()
        for binder in self.binders(name):
            is_sure = binder.parent is None and isinstance(binder.node, ast.Assign | ast.For | names.Definition)
            if is_sure and binder.node.lineno > (outermost.node.end_lineno or 0):
                return binder.node.lineno
        return END

    @cached_property
    def jit_functions(self) -> list[ast.FunctionDef]:
        functions = [statement.node for statement in self.statements if isinstance(statement.node, ast.FunctionDef)]
        return [function for function in functions if any(map(self._is_jit, function.decorator_list))]

    def meanings(self, path: Path, seen: frozenset[str] = frozenset()) -> set[Path]:
        """Return the path, and each that it stands for through this file's imports and aliases."""
        found = {path}
        if not path or path[0] in seen:
            return found
        for statement in self.binders(path[0]) or self.binders(STAR):
            if statement.imported:
                found.add(statement.imported.qualified(path))
            elif isinstance(statement.node, ast.Assign) and (value := names.path_of(statement.node.value)):
                found |= self.meanings((*value, *path[1:]), seen | {path[0]})
        return found

    def _is_jit(self, decorator: ast.expr) -> bool:
        if isinstance(decorator, ast.Call):
            decorator = decorator.func
        return not _JIT.isdisjoint(self.meanings(names.path_of(decorator)))


@lru_cache(maxsize=128)
def parse(text: str, name: str) -> File:
    """Parse a file, or raise CompileError. `name` is for the message."""
    try:
        with warnings.catch_warnings(action="ignore"):  # Such as for "\d" in a docstring.
            return File(text, ast.parse(text.removeprefix("\ufeff")))
    except SyntaxError as error:
        raise CompileError.at(name, error.lineno, f"is not valid Python: {error.msg}") from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise CompileError.at(name, None, f"cannot be parsed as Python: {error}") from None


def blocks_of(node: ast.AST) -> list[list[ast.stmt]]:
    """Return the blocks of an `if`, `try`, `for`, `while`, `with` or `match`, in order."""
    if not isinstance(node, _Compound | _Clause):
        return []
    blocks = []
    for _, value in ast.iter_fields(node):
        if not isinstance(value, list) or not value:
            continue
        if isinstance(value[0], ast.stmt):
            blocks.append(value)
        elif isinstance(value[0], _Clause):
            blocks += [clause.body for clause in value]
    return blocks


def _header_of(node: ast.AST) -> list[ast.AST]:
    """Return the parts of a compound statement that are outside of its blocks."""
    parts = []
    for child in ast.iter_child_nodes(node):
        if isinstance(child, _Clause):
            parts += _header_of(child)
        elif not isinstance(child, ast.stmt):
            parts.append(child)
    return parts


def _statements_in(block: list[ast.stmt], parent: Statement | None) -> Iterator[Statement]:
    for node in block:
        if imports := names.imports_of(node):
            for imported in imports:
                yield Statement(node, parent, imported)
            continue
        statement = Statement(node, parent)
        yield statement
        blocks = blocks_of(node)
        for inner in blocks[1:] if _is_for_a_script(node) else blocks:
            yield from _statements_in(inner, statement)


def _is_for_a_script(node: ast.stmt) -> bool:
    tests = ("__name__ == '__main__'", "'__main__' == __name__")
    return isinstance(node, ast.If) and ast.unparse(node.test) in tests
