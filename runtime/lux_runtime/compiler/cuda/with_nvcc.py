"""A compilation by nvcc, which takes a file whole."""

from __future__ import annotations

from collections import Counter

from ..text.tokens import words_of
from . import cuts, nvcc, toolkit
from .compilers import Output
from .edits import Changes
from .options import for_nvcc
from .passes import Compilation


class WithNvcc(Compilation):
    def version(self) -> str:
        return toolkit.nvcc_version()

    def run_compiler(self, files: dict[str, str], options: list[str]) -> Output:
        return nvcc.compile(files, self.request.target, [*for_nvcc(self.request), *options])

    def changes(self) -> Changes:
        """A kernel that was not asked for stays as an empty one, if host code may launch it."""
        changes: Changes = {}
        mentions = Counter(words_of(self.outline.tokens)) if self.omitted else Counter()
        for kernel in self.omitted:
            statement = kernel.statement
            is_named_elsewhere = mentions[statement.name.rpartition("::")[2]] > 1
            changes |= cuts.with_body(statement, "{}") if is_named_elsewhere else cuts.whole(statement)
        return changes
