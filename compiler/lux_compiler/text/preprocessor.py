"""A C preprocessor whose tokens remember their file and line.

WGSL has none of its own, so for WGSL this is the real thing. For CUDA and Metal it only shows the readers
what the compiler will see, and is lenient: the compiler has the last word, and the better messages.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from lux_runtime.model.compilation import Sources
from lux_runtime.model.errors import CompileError

from . import conditions, files, imports
from .brackets import closing, inside
from .macros import Macros
from .pieces import Piece, pieces
from .tokens import Token, spell, tokenize, word_at, words_of

MAX_INCLUDES = 20_000

OPENING_CONDITIONALS = ("if", "ifdef", "ifndef")
CONTINUING_CONDITIONALS = ("elif", "elifdef", "elifndef", "else")
_CONDITIONAL_PREFIXES = ("if", "el", "endif")
_IGNORED_DIRECTIVES = ("", "warning", "line")
_DECLARATION_ENDS = (";", "}")

DirectiveLocation = tuple[str, int]  # Its file, and its offset there.


class Condition(NamedTuple):
    """A condition that asked about a name that was no macro, or about a header that the files do not have."""

    piece: Piece
    tokens: Sequence[Token]  # With its macros expanded. Each such name or header is a token of its own.
    outside_headers: int  # How many of `Preprocessed.outside_headers` had been included by then.


class MacroDirective(NamedTuple):
    """A #define or an #undef."""

    piece: Piece
    tokens_before: int
    was_used: bool  # Whether a macro of that name had been expanded by then, or a library may have done that.


class OutsideInclude(NamedTuple):
    place: DirectiveLocation
    tokens_before: int


class Preprocessed:
    """The tokens, and how they came about."""

    def __init__(self) -> None:
        self.tokens: list[Token] = []
        self.branches: dict[
            DirectiveLocation, bool
        ] = {}  # Each branch of an #if that was reached, and whether it was ever taken.
        self.computed_names: dict[DirectiveLocation, set[str]] = defaultdict(
            set
        )  # Of headers, where a macro gave them.
        self.outside_headers: dict[str, None] = {}  # Those that were included and not found, in order.
        self.outside_includes: list[OutsideInclude] = []  # Each time that one was.
        self.own_macros: set[str] = set()  # The names that the files define.
        self.macro_directives: dict[str, list[MacroDirective]] = defaultdict(list)
        self.expanded_macros: set[str] = set()
        self.conditions: list[Condition] = []
        self.pragmas: list[list[Token]] = []  # Each `unroll` and `pack`, with its macros expanded.
        self.popped: dict[DirectiveLocation, set[str | None]] = defaultdict(
            set
        )  # What `Macros.pop` gave, at each reading.
        self.readings: Counter[str] = Counter()  # For each file, how many of its inclusions gave tokens.


def preprocess(
    sources: Sources, defines: Mapping[str, str], *, lenient: bool, modular: bool = False, fixed: Iterable[str] = ()
) -> list[Token]:
    """Return a file's tokens. `fixed` are the macros of a variant, which the files must not replace.

    `modular` is for WGSL. It adds Vello's `#import` and `#enable`, and a header that would only repeat its own
    declarations needs no guard.
    """
    preprocessed = Preprocessor(sources, defines, lenient=lenient, modular=modular).run()
    check_not_replaced(preprocessed, defines, fixed)
    return preprocessed.tokens


def check_not_replaced(read: Preprocessed, defines: Mapping[str, str], names: Iterable[str]) -> None:
    """Refuse a file that gives one of these macros another body, unless it has used and undefined that."""
    for name in names:
        directives = read.macro_directives.get(name)
        if not directives or name not in defines:
            continue
        if directives[0].piece.directive == "undef" and directives[0].was_used:
            continue
        given = words_of(tokenize(f"{name} {defines[name]}"))
        for piece, _, _ in directives:
            if piece.directive == "define" and words_of(piece.operands) != given:
                raise piece.tokens[1].error(
                    f"error: this replaces the variant's {name} = {defines[name]}. "
                    f"To keep it as a default, put it between #ifndef {name} and #endif"
                )


class _State(Enum):
    ACTIVE = auto()  # The lines of this branch count.
    WAITING = auto()  # No branch has been true so far.
    FINISHED = auto()  # An earlier branch was true, or the whole conditional stands in skipped text.


class _Branch(NamedTuple):
    """The branch that an open conditional has reached."""

    directive: Token
    state: _State


def _is_active(branches: list[_Branch]) -> bool:
    return not branches or branches[-1].state is _State.ACTIVE


class Preprocessor:
    def __init__(
        self,
        sources: Sources,
        defines: Mapping[str, str],
        *,
        lenient: bool,
        modular: bool = False,
        known_branches: Mapping[DirectiveLocation, bool] | None = None,
        checks_calls: bool = True,
        skips_code: bool = False,
    ) -> None:
        """Prepare one run. `known_branches` overrules their conditions, and `checks_calls` is as for `Macros`."""
        self._result = Preprocessed()
        self._main = sources.main
        self._has_libraries = bool(sources.libraries)
        self._headers = files.Gathered(sources)
        self._skips_code = skips_code
        self._is_lenient = lenient
        self._is_modular = modular
        self._known_branches = known_branches or {}
        self._open_files: list[str] = []
        self._files_with_pragma_once: set[str] = set()
        self._include_count = 0
        # Only modular mode keeps these two: the braces open in the output, and each file with the words that it gave.
        self._brace_depth = 0
        self._contributions: set[tuple[str, tuple[str, ...]]] = set()
        self._macros = Macros(checks_calls)
        for name, body in defines.items():
            self._macros.define(tokenize(f"{name} {body}"))

    def run(self) -> Preprocessed:
        try:
            self._read_file(self._main)
        except RecursionError:
            raise CompileError.at(self._main, None, "macros or expressions nest too deeply") from None
        self._result.expanded_macros = self._macros.expanded
        return self._result

    def _read_file(self, name: str) -> None:
        output_start = len(self._result.tokens)
        is_between_declarations = self._is_between_declarations()
        self._open_files.append(name)
        self._result.readings[name] += self._read_pieces(pieces(self._headers.read(name), name, self._is_modular))
        self._open_files.pop()
        # A file that holds only a part of a declaration, such as a type or an attribute, counts each time.
        if self._is_modular and is_between_declarations and self._is_between_declarations():
            self._drop_if_repeated(name, output_start)

    def _is_between_declarations(self) -> bool:
        output = self._result.tokens
        return self._brace_depth == 0 and (not output or output[-1].text in _DECLARATION_ENDS)

    def _read_pieces(self, file: Sequence[Piece]) -> bool:
        """Read a file's pieces, and return whether any code was among them."""
        has_code = False
        unexpanded: list[Token] = []  # A macro's arguments may span directives, so code waits until they are closed.
        open_parentheses = 0
        branches: list[_Branch] = []
        for piece in file:
            if piece.directive.startswith(_CONDITIONAL_PREFIXES):
                self._run_conditional(piece, branches)
            elif not _is_active(branches) or (self._skips_code and not piece.is_directive):
                continue
            elif not piece.is_directive:
                unexpanded += piece.tokens
                words = words_of(piece.tokens)
                open_parentheses += words.count("(") - words.count(")")
                has_code = has_code or bool(words)
            else:
                if open_parentheses <= 0 or piece.directive in ("include", "import"):
                    self._emit(unexpanded)
                    unexpanded, open_parentheses = [], 0
                self._run_directive(piece)
        self._emit(unexpanded)
        if branches:
            unclosed = branches[-1].directive
            self._fail(unclosed.error(f"#{unclosed.text} has no #endif"))
        return has_code

    def _emit(self, unexpanded: list[Token]) -> None:
        tokens = self._macros.expand(unexpanded)
        self._result.tokens += tokens
        if self._is_modular:
            words = words_of(tokens)
            self._brace_depth += words.count("{") - words.count("}")

    def _drop_if_repeated(self, name: str, output_start: int) -> None:
        """Take a file's own tokens back if it has given the very same before. Those of its headers stay."""
        output = self._result.tokens
        added = output[output_start:]
        contribution = name, tuple(token.text for token in added if token.file == name)
        if contribution in self._contributions:
            output[output_start:] = [token for token in added if token.file != name]
        self._contributions.add(contribution)

    def _fail(self, error: CompileError) -> None:
        if not self._is_lenient:
            raise error

    def _run_conditional(self, piece: Piece, branches: list[_Branch]) -> None:
        directive = piece.tokens[1]
        word = directive.text
        if word in OPENING_CONDITIONALS:
            branches.append(self._enter_branch(piece, is_eligible=_is_active(branches)))
        elif word not in (*CONTINUING_CONDITIONALS, "endif"):
            self._fail(directive.error(f"unknown directive #{word}"))
        elif not branches:
            self._fail(directive.error(f"#{word} has no #if"))
        elif word == "endif":
            branches.pop()
        elif branches[-1].directive.text == "else":
            self._fail(directive.error(f"#{word} after #else"))
        elif self._is_modular and word == "else" and word_at(piece.operands, 0) in OPENING_CONDITIONALS:
            opening = piece.operands[0].text
            self._fail(directive.error(f"#else takes no condition; write #el{opening} for `#else {opening}`"))
        else:
            branches[-1] = self._enter_branch(piece, is_eligible=branches[-1].state is _State.WAITING)

    def _enter_branch(self, piece: Piece, is_eligible: bool) -> _Branch:
        directive = piece.tokens[1]
        if not is_eligible:
            return _Branch(directive, _State.FINISHED)
        location = piece.file, piece.start
        is_taken = self._known_branches.get(location, directive.text == "else" or self._is_true(piece))
        self._result.branches[location] = self._result.branches.get(location) or is_taken
        return _Branch(directive, _State.ACTIVE if is_taken else _State.WAITING)

    def _is_true(self, piece: Piece) -> bool:
        directive = piece.tokens[1]
        try:
            condition = self._condition(piece)
            if conditions.unresolved(condition):
                self._result.conditions.append(Condition(piece, condition, len(self._result.outside_headers)))
            # A system header is the compiler's to find.
            return conditions.is_true(condition, directive, has_system_headers=self._is_lenient)
        except CompileError as error:
            self._fail(error)
            return False

    def _condition(self, piece: Piece) -> list[Token]:
        operands = piece.operands
        if operands and piece.directive in ("ifdef", "elifdef"):
            return [self._defined(operands[0])]
        if operands and piece.directive in ("ifndef", "elifndef"):
            return [Token("!"), self._defined(operands[0])]
        expanded = self._macros.expand(self._with_queries_resolved(piece, operands))
        return self._with_queries_resolved(piece, expanded)  # A macro may have brought in more queries.

    def _defined(self, name: Token) -> Token:
        if name.text in self._macros or name.text == "__has_include":
            return name._replace(text="1")
        return conditions.Unresolved(*name)

    def _with_queries_resolved(self, piece: Piece, condition: Sequence[Token]) -> list[Token]:
        """The condition with one token for each `defined` and `__has_include`, whose operands must not be expanded."""
        tokens: list[Token] = []
        index = 0
        while index < len(condition):
            token = condition[index]
            index += 1
            if token.text in ("defined", "__has_include") and index < len(condition):
                operand, index = _read_operand(condition, index)
                if token.text == "__has_include":
                    token = self._has_include(piece, operand)
                else:
                    token = self._defined(operand[0]) if operand else Token("0")
            tokens.append(token)
        return tokens

    def _has_include(self, piece: Piece, operand: Sequence[Token]) -> Token:
        spelled = self._header_name(piece, operand)
        return Token("1") if self._headers.find(spelled, piece.file) else conditions.Unresolved(spelled or "0")

    def _header_name(self, piece: Piece, operand: Sequence[Token]) -> str:
        if word_at(operand, 0) not in self._macros and not any(token.is_from_macro for token in operand):
            return files.header_name(spell(operand))
        spelled = files.header_name(spell(self._macros.expand(operand)))
        self._result.computed_names[piece.file, piece.start].add(spelled)
        return spelled

    def _run_directive(self, piece: Piece) -> None:
        word, operands = piece.directive, piece.operands
        if word in ("define", "undef") and not word_at(operands, 0).isidentifier():
            self._fail(piece.tokens[1].error(f"#{word} needs a name"))
        elif word == "define":
            self._macros.define(operands)
            self._result.own_macros.add(operands[0].text)
            self._note_macro_directive(piece)
        elif word == "undef":
            self._macros.undefine(operands[0].text)
            self._note_macro_directive(piece)
        elif word == "include":
            self._include(piece, self._header_name(piece, operands), includer=piece.file)
        elif word == "import" and self._is_modular:
            self._import(piece)
        elif word == "enable" and self._is_modular:
            self._enable(piece)
        elif word == "pragma":
            self._run_pragma(piece)
        elif word == "error":
            self._fail(piece.tokens[1].error(f"#error {spell(operands)}"))
        elif word not in _IGNORED_DIRECTIVES:
            self._fail(piece.tokens[1].error(f"unknown directive #{word}"))

    def _note_macro_directive(self, piece: Piece) -> None:
        name = piece.operands[0].text
        was_used = name in self._macros.expanded or bool(self._has_libraries and self._result.outside_headers)
        directive = MacroDirective(piece, len(self._result.tokens), was_used=was_used)
        self._result.macro_directives[name].append(directive)

    def _run_pragma(self, piece: Piece) -> None:
        match words_of(piece.operands):
            case ["once"]:
                self._files_with_pragma_once.add(piece.file)
            case ["push_macro", "(", quoted_name, ")"]:
                self._macros.push(files.unquoted(quoted_name))
            case ["pop_macro", "(", quoted_name, ")"]:
                self._result.popped[piece.file, piece.start].add(self._macros.pop(files.unquoted(quoted_name)))
            case ["unroll" | "pack", *_]:
                self._result.pragmas.append(self._macros.expand(piece.operands))

    def _import(self, piece: Piece) -> None:
        operands = piece.operands
        if len(operands) == 1 and imports.is_name(operands[0].text):
            self._include(piece, imports.header_for(operands[0].text), includer=self._main)
            return
        message = (
            f"cannot read `{spell(piece.tokens)}`: #import takes one plain name, and means shared/NAME.wgsl. "
            "Paths and modules, such as naga_oil's and Bevy's, are not supported: use #include \"FILE\""
        )
        self._fail(piece.tokens[1].error(message))

    def _enable(self, piece: Piece) -> None:
        """Emit WGSL's own `enable`, which stands behind a `#`."""
        statement = piece.tokens[1:]
        if statement[-1].text == ";":
            self._emit(statement)
        else:
            self._fail(statement[0].error("#enable needs a semicolon at its end"))

    def _include(self, piece: Piece, spelled: str, includer: str) -> None:
        directive = piece.tokens[1]
        name = self._headers.find(spelled, includer)
        self._include_count += 1
        if name is None:
            self._result.outside_headers[files.unquoted(spelled)] = None
            self._result.outside_includes.append(OutsideInclude((piece.file, piece.start), len(self._result.tokens)))
            self._fail(directive.error(f"cannot find {spelled}; is its folder in include-dirs?"))
            return
        is_harmless_cycle = self._is_modular and name in self._open_files
        if is_harmless_cycle or name in self._files_with_pragma_once:
            return
        if len(self._open_files) > files.MAX_INCLUDE_DEPTH:
            raise directive.error(f"includes nest deeper than the limit of {files.MAX_INCLUDE_DEPTH}")
        if self._include_count > MAX_INCLUDES:
            raise directive.error(f"more #includes than the limit of {MAX_INCLUDES:,}")
        self._read_file(name)


def _read_operand(tokens: Sequence[Token], start: int) -> tuple[Sequence[Token], int]:
    """The tokens of `NAME` or of `(NAME)`, and the index that follows them."""
    if tokens[start].text == "(":
        return inside(tokens, start), closing(tokens, start) + 1
    return tokens[start : start + 1], start + 1
