"""The files of a request as a compiler gets them: under plain names, so that it needs no real tree.

Each #include of one of them is resolved here. Any other can lead only to a shim or to a folder that is accounted
for. Line numbers stay as they are, and messages keep the user's names.
"""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from ...text import files, libraries
from ...text.pieces import Piece, pieces
from ...text.preprocessor import DirectiveLocation
from ...text.tokens import Token, spell, string_literal, word_at
from ..toolchain.compilers import MAIN
from .preprocessor_probe import PreprocessorProbe
from .scanner import Reading, Scan

# NVRTC looks on the disk beside a file that includes "x". With no folder in its name, that is the current folder.
# Its --no-source-include would stop that for the toolkit's own headers too.
_FOLDER = "lux-no-such-folder"
_OTHER_READING_DIRECTIVES = ("include_next", "import", "embed")
_HAS_INCLUDE = re.compile(r'__has_include\s*\(\s*(?P<name>"[^"\n]+"|<[^>\n]+>)\s*\)')
_HAS_COMPUTED_INCLUDE = re.compile(r"__has_include ?\( ?\w+ ?(?:\([^()]*\))? ?\)")

Changes = dict[int, str]  # By a token's index in the scan, the text that takes its place.
Rewrite = Callable[[Piece, str], str]  # From a directive and its text so far, the lines that take its place.


class _Edit(NamedTuple):
    start: int
    end: int
    text: str


class Flattening:
    def __init__(self, scan: Scan, probe: PreprocessorProbe, rewrite: Rewrite) -> None:
        self._scan = scan
        self._probe = probe
        self._rewrite = rewrite
        self._sources = scan.request.sources
        self._gathered = files.Gathered(self._sources)
        self._plain_names = {name: f"{_FOLDER}/{index}.h" for index, (name, _) in enumerate(self._sources.files)}

    def files(self, changes: Changes) -> dict[str, str]:
        """Return the texts by name, with these changes made, and with all of the probe but its end."""
        flat = {}
        inserted: dict[DirectiveLocation, str] = {}
        for include, text in self._probe.before_includes().items():
            inserted[include] = f"{_FOLDER}/inserted-{len(inserted)}.h"
            flat[inserted[include]] = text
        edits = _edits_for(self._scan.reading, tuple(changes.items()))
        for name, text in self._sources.files:
            text = "".join(self._rewritten(pieces(text, name), edits.get(name, ()), inserted))
            flat[self._plain_names[name]] = f"#line 1 {string_literal(name)}\n{text}\n"
        for name, includer in self._names_that_stay():
            if self._redirected(name, includer) != name:
                flat[files.unquoted(name)] = f"{self._include(name, includer)}\n"
        flat[MAIN] = f'#include "{self._plain_names[self._sources.main]}"\n'
        return flat

    def _names_that_stay(self) -> Iterator[tuple[str, str]]:
        """Yield each header, with its includer, whose #include cannot be rewritten: a library's, or one of several."""
        for name in libraries.headers_asked_for(self._sources, list(self._scan.macros.values())):
            yield name, ""
        for (includer, _), names in self._scan.preprocessed.computed_names.items():
            if len(names) > 1:
                for name in sorted(names):
                    yield name, includer

    def _rewritten(
        self, file: Sequence[Piece], edits: Sequence[_Edit], inserted: Mapping[DirectiveLocation, str]
    ) -> Iterator[str]:
        line_shift = 0  # From a #line of the user's.
        for piece in file:
            if not piece.is_directive:
                yield _edited(piece, edits)
                continue
            location = piece.file, piece.start
            line_count = piece.text.count("\n") + 1
            if location in inserted:
                yield f'#include "{inserted[location]}"\n#line {piece.line + line_shift}\n'
            redirected = self._redirected_directive(piece)
            directive = self._rewrite(piece, redirected)
            yield directive + "\n" * (line_count - 1 - directive.count("\n"))
            if piece.directive == "line" and word_at(piece.operands, 0).isdecimal():
                line_shift = int(piece.operands[0].text) - piece.line - line_count
            is_branch = location in self._probe.branches
            if is_branch:
                yield f"\n{self._probe.marker(location)}"
            if is_branch or piece.directive == "endif" or directive != redirected:
                yield f"\n#line {piece.line + line_count + line_shift}"

    def _redirected_directive(self, piece: Piece) -> str:
        preprocessed = self._scan.preprocessed
        computed_names = preprocessed.computed_names.get((piece.file, piece.start), set())
        only_name = min(computed_names) if len(computed_names) == 1 else None
        if piece.directive == "include":
            spelled = only_name or files.header_name(spell(piece.operands))
            is_in_a_skipped_branch = not computed_names and piece.file in preprocessed.readings
            if is_in_a_skipped_branch and not files.is_header_name(spelled):
                return ""  # If the compiler takes that branch, its report brings us there too.
            return self._include(spelled, piece.file)
        if piece.directive in _OTHER_READING_DIRECTIVES:
            header = files.unquoted(files.header_name(spell(piece.operands)))
            if files.leaves_its_folder(header):
                return f"#error #{piece.directive} would hide a file from the wheel and the cache; use #include"
        if "__has_include" not in piece.text:
            return piece.text
        directive = spell(piece.tokens)
        if only_name:
            directive = _HAS_COMPUTED_INCLUDE.sub(lambda _: f"__has_include({only_name})", directive)
        return _HAS_INCLUDE.sub(lambda query: self._has_include(query["name"], piece.file), directive)

    def _has_include(self, spelled: str, includer: str) -> str:
        redirected = self._redirected(spelled, includer)
        return f"__has_include({redirected})" if redirected else "0"

    def _include(self, spelled: str, includer: str) -> str:
        if redirected := self._redirected(spelled, includer):
            return f"#include {redirected}"
        return f'#error cannot open source file "{files.unquoted(spelled)}"'

    def _redirected(self, spelled: str, includer: str) -> str | None:
        """Return the name by which the compiler is to look for a header, or None if it must not look at all."""
        if not files.is_header_name(spelled):
            return spelled  # It is for the compiler to expand.
        if header := self._gathered.find(spelled, includer):
            return f'"{self._plain_names[header]}"'
        for name in files.candidates(spelled, includer, self._sources.include_dirs):
            if path := libraries.path_of(name, self._sources.libraries):
                return f'"{path}"'
        return None if files.leaves_its_folder(files.unquoted(spelled)) else spelled


@lru_cache(maxsize=4)
def _edits_for(reading: Reading, changed_tokens: tuple[tuple[int, str], ...]) -> Mapping[str, Sequence[_Edit]]:
    """Turn changes to preprocessed tokens into edits of the text that they came from, by file and in order.

    A macro's call is written out if only some of its tokens change. In a file that was read more than once, a place
    stays as it is unless each reading changes it alike.
    """
    tokens, changes = reading.tokens, dict(changed_tokens)

    def place_of(index: int) -> tuple[str, int]:
        return tokens[index].file, tokens[index].start

    places = set(map(place_of, changes))
    if not places:
        return {}
    outcomes: dict[tuple[str, int], set[_Edit | None]] = defaultdict(set)
    for place, indices in groupby(range(len(tokens)), key=place_of):
        if place in places:
            file, _ = place
            is_read_once = reading.preprocessed.readings[file] == 1
            outcomes[place].add(_edit(tokens, list(indices), changes, is_read_once))

    edits = defaultdict(list)
    for (file, _), (edit, *others) in sorted(outcomes.items()):
        if edit and not others:
            edits[file].append(edit)
    return edits


def _edit(tokens: Sequence[Token], indices: list[int], changes: Changes, is_read_once: bool) -> _Edit | None:
    """Return the edit for the tokens that stand at one place: a single one, or all that a macro gave."""
    if changes.keys().isdisjoint(indices):
        return None
    changed = []
    for index in indices:
        if index not in changes:
            changed.append(tokens[index])
        elif changes[index]:
            changed.append(Token(changes[index]))
    text = spell(changed)
    if text and len(indices) > 1 and not is_read_once:
        return None  # These may be the tokens of two readings in a row.
    return _Edit(start=tokens[indices[0]].start, end=max(tokens[index].end for index in indices), text=text)


def _edited(code: Piece, edits: Sequence[_Edit]) -> str:
    """Apply to one piece the edits of its whole file. One may reach across directives, and so into several pieces."""
    text = code.text
    parts = []
    position = 0
    for index in range(bisect_left(edits, code.start + 1, key=lambda edit: edit.end), len(edits)):
        edit = edits[index]
        if edit.start >= code.end:
            break
        start, end = max(edit.start - code.start, position), edit.end - code.start
        replacement = edit.text if edit.start >= code.start else ""
        parts += [text[position:start], f" {replacement} ", "\n" * text.count("\n", start, end)]
        position = max(end, position)
    parts.append(text[position:])
    return "".join(parts)
