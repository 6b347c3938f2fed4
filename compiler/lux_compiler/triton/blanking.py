"""Writing a slice: a file's text with some of its statements, each on the line where its author put it."""

import ast
import re
from collections.abc import Iterator, Mapping
from itertools import accumulate

from .names import Definition, Import
from .statements import File, Statement, blocks_of

_BETWEEN_STATEMENTS_OF_A_LINE = re.compile(rb"(?:[ \t\f;]|\\\n)*")


def blanked(file: File, kept: Mapping[Statement, set[str]]) -> str:
    """Return the text with only these statements. A star import has the names to put in place of its star."""
    return _Writer(file, kept).text()


class _Writer:
    def __init__(self, file: File, kept: Mapping[Statement, set[str]]) -> None:
        self._tree = file.tree
        self._data = f"{file.text}\n".encode()  # The columns of a node count bytes.
        self._line_starts = [0, 0, *accumulate(len(line) + 1 for line in self._data.split(b"\n"))]
        self._imports: dict[ast.stmt, list[Import]] = {}  # It has each node that is kept.
        self._whole_lines: set[int] = set()  # Those within a kept statement, which may be within a string.
        for statement in file.statements:
            if statement in kept:
                self._add(statement, kept[statement])

    def text(self) -> str:
        parts = []
        position = 0
        for start, end, replacement in self._edits(self._tree.body, may_be_empty=True):
            padding = b"\n" * (self._data.count(b"\n", start, end) - replacement.count(b"\n"))
            parts += [self._data[position:start], replacement, padding]
            position = end
        lines = b"".join([*parts, self._data[position:]]).decode().split("\n")
        for index, line in enumerate(lines):
            if index + 1 not in self._whole_lines and line.lstrip()[:1] in ("", "#"):
                lines[index] = ""
        text = "\n".join(lines).rstrip("\n")
        return text and f"{text}\n"

    def _add(self, statement: Statement, star_names: set[str]) -> None:
        imports = self._imports.setdefault(statement.node, [])
        if statement.imported:
            explicit = [statement.imported._replace(name=name) for name in sorted(star_names)]
            imports += explicit or [statement.imported]
            return
        for part in statement.parts:
            for node in [part] if isinstance(part, ast.stmt) else ast.walk(part):
                if isinstance(node, ast.stmt | ast.expr):
                    first_line = self._data.count(b"\n", 0, self._start(node)) + 1
                    self._whole_lines.update(range(first_line, (node.end_lineno or 0) + 1))

    def _edits(self, block: list[ast.stmt], may_be_empty: bool) -> Iterator[tuple[int, int, bytes]]:
        """Yield the spans to replace, in order, each with its new text."""
        needs_pass = not may_be_empty and not any(node in self._imports for node in block)
        for line in self._logical_lines(block):
            first = line[0]
            if first in self._imports and blocks_of(first):
                for inner in blocks_of(first):
                    is_elif = self._data.startswith(b"elif", self._start(inner[0])) and isinstance(inner[0], ast.If)
                    yield from self._edits(inner, may_be_empty=is_elif)
                continue
            texts = [self._text_of(node) for node in line if node in self._imports]
            if needs_pass:
                texts, needs_pass = [b"pass"], False
            yield self._start(first), self._data.index(b"\n", self._end(line[-1])), b"; ".join(texts)

    def _logical_lines(self, block: list[ast.stmt]) -> list[list[ast.stmt]]:
        lines = [block[:1]] if block else []
        for node in block[1:]:
            if _BETWEEN_STATEMENTS_OF_A_LINE.fullmatch(self._data, self._end(lines[-1][-1]), self._start(node)):
                lines[-1].append(node)
            else:
                lines.append([node])
        return lines

    def _text_of(self, node: ast.stmt) -> bytes:
        if imports := self._imports[node]:
            return _import_statement(imports).encode()
        return self._data[self._start(node) : self._end(node)]

    def _start(self, node: ast.stmt | ast.expr) -> int:
        if isinstance(node, Definition) and node.decorator_list:
            return self._data.rindex(b"@", 0, self._start(node.decorator_list[0]))
        return self._line_starts[node.lineno] + node.col_offset

    def _end(self, node: ast.stmt) -> int:
        return self._line_starts[node.end_lineno or 0] + (node.end_col_offset or 0)


def _import_statement(imports: list[Import]) -> str:
    items = []
    for imported in imports:
        name = imported.name or ".".join(imported.module)
        items.append(f"{name} as {imported.alias}" if imported.alias else name)
    first = imports[0]
    source = f"from {'.' * first.level}{'.'.join(first.module)} " if first.name else ""
    return f"{source}import {', '.join(items)}"
