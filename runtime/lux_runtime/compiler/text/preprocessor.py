"""A C preprocessor whose tokens remember their file and line.

WGSL has none of its own, so for WGSL this is the real thing. For CUDA and Metal it only shows the readers
what the compiler will see, and is lenient: the compiler has the last word, and the better messages.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from ...model.compilation import Sources
from ...model.errors import CompileError
from . import files
from .brackets import closing, inside
from .expressions import evaluate
from .macros import Macros
from .tokens import Token, lines, spell, tokenize, word_at, words_of

MAX_INCLUDES = 20_000

_CONDITIONAL_PREFIXES = ("if", "el", "endif")
_OPENING_CONDITIONALS = ("if", "ifdef", "ifndef")
_CONTINUING_CONDITIONALS = ("elif", "elifdef", "elifndef", "else", "endif")
_IGNORED_DIRECTIVES = ("warning", "line")


def preprocess(sources: Sources, defines: Mapping[str, str], *, lenient: bool, modular: bool = False) -> list[Token]:
    """With `modular`, a header that would only repeat its own declarations needs no include guard."""
    preprocessor = _Preprocessor(sources, defines, lenient=lenient, modular=modular)
    try:
        preprocessor.read_file(sources.main)
    except RecursionError:
        raise CompileError.at(sources.main, None, "macros or expressions nest too deeply") from None
    return preprocessor.output


class _State(Enum):
    ACTIVE = auto()  # The lines of this arm count.
    WAITING = auto()  # No arm has been true so far.
    FINISHED = auto()  # An earlier arm was true, or the whole conditional stands in skipped text.


class _Arm(NamedTuple):
    """The arm that an open conditional has reached."""

    directive: Token
    state: _State


def _is_active(arms: list[_Arm]) -> bool:
    return not arms or arms[-1].state is _State.ACTIVE


class _Preprocessor:
    def __init__(self, sources: Sources, defines: Mapping[str, str], *, lenient: bool, modular: bool) -> None:
        self.output: list[Token] = []
        self._texts = dict(sources.files)
        self._include_dirs = sources.include_dirs
        self._is_lenient = lenient
        self._is_modular = modular
        self._open_files: list[str] = []
        self._files_with_pragma_once: set[str] = set()
        self._include_count = 0
        # Only modular mode keeps these two: the braces open in the output, and each file with the words that it gave.
        self._brace_depth = 0
        self._contributions: set[tuple[str, tuple[str, ...]]] = set()
        self._macros = Macros()
        for name, body in defines.items():
            self._macros.define(tokenize(f"{name} {body}"))

    def read_file(self, name: str) -> None:
        output_start = len(self.output)
        is_at_module_scope = self._brace_depth == 0
        self._open_files.append(name)
        self._read_lines(lines(self._texts[name], name))
        self._open_files.pop()
        if self._is_modular and is_at_module_scope:
            self._drop_if_repeated(name, output_start)

    def _read_lines(self, logical_lines: Sequence[Sequence[Token]]) -> None:
        unexpanded: list[Token] = []  # A macro's arguments may span lines, so code waits for the next directive.
        arms: list[_Arm] = []
        for line in logical_lines:
            if line[0].text != "#":
                if _is_active(arms):
                    unexpanded += line
                continue
            if len(line) == 1:
                continue  # A lone `#` does nothing.
            directive, operands = line[1], line[2:]
            if directive.text.startswith(_CONDITIONAL_PREFIXES):
                self._run_conditional(directive, operands, arms)
            elif _is_active(arms):
                self._emit(unexpanded)
                unexpanded = []
                self._run_directive(directive, operands)
        self._emit(unexpanded)
        if arms:
            unclosed = arms[-1].directive
            self._complain(unclosed.error(f"#{unclosed.text} has no #endif"))

    def _emit(self, unexpanded: list[Token]) -> None:
        tokens = self._macros.expand(unexpanded)
        self.output += tokens
        if self._is_modular:
            words = words_of(tokens)
            self._brace_depth += words.count("{") - words.count("}")

    def _drop_if_repeated(self, name: str, output_start: int) -> None:
        """Take a file's own tokens back if it has given the very same before. Those of its headers stay."""
        added = self.output[output_start:]
        contribution = name, tuple(token.text for token in added if token.file == name)
        if contribution in self._contributions:
            self.output[output_start:] = [token for token in added if token.file != name]
        self._contributions.add(contribution)

    def _complain(self, error: CompileError) -> None:
        if not self._is_lenient:
            raise error

    def _run_conditional(self, directive: Token, operands: Sequence[Token], arms: list[_Arm]) -> None:
        word = directive.text
        if word in _OPENING_CONDITIONALS:
            arms.append(self._enter_arm(directive, operands, is_eligible=_is_active(arms)))
        elif word not in _CONTINUING_CONDITIONALS:
            self._complain(directive.error(f"unknown directive #{word}"))
        elif not arms:
            self._complain(directive.error(f"#{word} has no #if"))
        elif word == "endif":
            arms.pop()
        elif arms[-1].directive.text == "else":
            self._complain(directive.error(f"#{word} after #else"))
        else:
            arms[-1] = self._enter_arm(directive, operands, is_eligible=arms[-1].state is _State.WAITING)

    def _enter_arm(self, directive: Token, operands: Sequence[Token], is_eligible: bool) -> _Arm:
        if not is_eligible:
            return _Arm(directive, _State.FINISHED)
        if directive.text == "else" or self._is_true(directive, operands):
            return _Arm(directive, _State.ACTIVE)
        return _Arm(directive, _State.WAITING)

    def _is_true(self, directive: Token, condition: Sequence[Token]) -> bool:
        if condition and directive.text in ("ifdef", "elifdef"):
            return condition[0].text in self._macros
        if condition and directive.text in ("ifndef", "elifndef"):
            return condition[0].text not in self._macros
        answered = self._with_queries_answered(directive, condition)
        try:
            # A name that is left after expansion counts as 0.
            return bool(evaluate(self._macros.expand(answered), lambda name, arguments: 0, directive))
        except CompileError as error:
            self._complain(error)
            return False

    def _with_queries_answered(self, directive: Token, condition: Sequence[Token]) -> list[Token]:
        """The condition with 1 or 0 for each `defined` and `__has_include`, whose operands must not be expanded."""
        tokens: list[Token] = []
        index = 0
        while index < len(condition):
            token = condition[index]
            index += 1
            if token.text in ("defined", "__has_include") and index < len(condition):
                operand, index = _read_operand(condition, index)
                if token.text == "defined":
                    answer = operand in self._macros
                else:
                    answer = self._has_include(directive, operand)
                token = token._replace(text="1" if answer else "0")
            tokens.append(token)
        return tokens

    def _has_include(self, directive: Token, spelled: str) -> bool:
        if self._resolve(directive, spelled):
            return True
        return self._is_lenient and spelled.startswith("<")  # A system header is the compiler's to find.

    def _resolve(self, directive: Token, spelled: str) -> str | None:
        return files.resolve(spelled, directive.file, self._include_dirs, self._texts)

    def _run_directive(self, directive: Token, operands: Sequence[Token]) -> None:
        word = directive.text
        if word in ("define", "undef") and not word_at(operands, 0).isidentifier():
            self._complain(directive.error(f"#{word} needs a name"))
        elif word == "define":
            self._macros.define(operands)
        elif word == "undef":
            self._macros.undefine(operands[0].text)
        elif word == "include":
            self._include(directive, operands)
        elif word == "pragma":
            if spell(operands) == "once":
                self._files_with_pragma_once.add(directive.file)
        elif word == "error":
            self._complain(directive.error(f"#error {spell(operands)}"))
        elif word not in _IGNORED_DIRECTIVES:
            self._complain(directive.error(f"unknown directive #{word}"))

    def _include(self, directive: Token, operands: Sequence[Token]) -> None:
        if word_at(operands, 0) in self._macros:
            operands = self._macros.expand(operands)
        spelled = spell(operands)
        name = self._resolve(directive, spelled.rstrip("; "))
        self._include_count += 1
        if name is None:
            self._complain(directive.error(f"cannot find {spelled}; is its folder in include-dirs?"))
            return
        is_harmless_cycle = self._is_modular and name in self._open_files
        if is_harmless_cycle or name in self._files_with_pragma_once:
            return
        if len(self._open_files) > files.MAX_INCLUDE_DEPTH:
            raise directive.error(f"includes nest deeper than the limit of {files.MAX_INCLUDE_DEPTH}")
        if self._include_count > MAX_INCLUDES:
            raise directive.error(f"more #includes than the limit of {MAX_INCLUDES:,}")
        self.read_file(name)


def _read_operand(tokens: Sequence[Token], start: int) -> tuple[str, int]:
    """The text of `NAME` or of `(NAME)`, and the index that follows it."""
    if tokens[start].text == "(":
        return spell(inside(tokens, start)), closing(tokens, start) + 1
    return tokens[start].text, start + 1
