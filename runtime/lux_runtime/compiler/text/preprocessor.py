"""A C preprocessor whose tokens remember their file and line.

WGSL has none of its own, so for WGSL this is the real thing. For CUDA and Metal it only shows the readers
what the compiler will see, and is lenient: the compiler has the last word, and the better messages.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ...model.compilation import Request, Sources
from ...model.errors import CompileError
from ...model.variants import Value
from . import files
from .expressions import evaluate
from .macros import Macros
from .tokens import Token, closing, inside, lines, spell, tokenize

MAX_INCLUDES = 20_000


def macro_text(value: Value) -> str:
    return str(int(value) if isinstance(value, bool) else value)


def macros_of(request: Request, dtype: str | None, knobs: Sequence[str] = ()) -> dict[str, str]:
    """The macros that settings and variant define. `dtype` is in the language's spelling."""
    found: dict[str, Value] = {}
    for option in request.settings.options:
        if option.startswith(("-D", "--define-macro=")):
            name, equals, value = option.removeprefix("-D").removeprefix("--define-macro=").partition("=")
            found[name] = value if equals else 1
    choice = request.specialization
    found |= dict(request.settings.defines) | dict.fromkeys(choice.flags, 1) | dict(choice.params)
    found |= {name: value for name, value in (("LUX_DTYPE", dtype), ("LUX_SIZE", choice.size)) if value}
    return {name: macro_text(value) for name, value in found.items() if name not in knobs}


def preprocess(sources: Sources, defines: Mapping[str, str], *, lenient: bool, modular: bool = False) -> list[Token]:
    """With `modular`, a header that would only repeat its own declarations needs no include guard."""
    run = _Run(sources, lenient, modular)
    for name, value in defines.items():
        run.macros.define(tokenize(f"{name} {value}"))
    try:
        run.include(sources.main)
    except RecursionError:
        raise CompileError.at(sources.main, None, "macros or expressions nest too deeply") from None
    return run.output


class _Run:
    def __init__(self, sources: Sources, lenient: bool, modular: bool) -> None:
        self.texts = dict(sources.files)
        self.include_dirs = sources.include_dirs
        self.lenient = lenient
        self.modular = modular
        self.macros = Macros()
        self.output: list[Token] = []
        self.stack: list[str] = []
        self.once: set[str] = set()
        self.declared: set[tuple[str, ...]] = set()
        self.braces = self.includes = 0

    def include(self, name: str) -> None:
        self.stack.append(name)
        start, at_module_scope = len(self.output), not self.braces
        pending: list[Token] = []
        conditions: list[tuple[Token, str]] = []  # Each is "on", "waiting" for a true arm, or "done".
        for line in lines(self.texts[name], name):
            active = not conditions or conditions[-1][1] == "on"
            if line[0].text != "#":
                pending += line if active else ()
            elif len(line) > 1:
                if line[1].text.startswith(("if", "el", "endif")):
                    self.conditional(line[1], line[2:], conditions, active)
                elif active:
                    self.emit(pending)
                    self.directive(line[1], line[2:])
        self.emit(pending)
        if conditions:
            self.complain(conditions[-1][0].error(f"#{conditions[-1][0].text} has no #endif"))
        self.stack.pop()
        if self.modular and at_module_scope:
            own = (name, *(token.text for token in self.output[start:] if token.file == name))
            if own in self.declared:
                self.output[start:] = [token for token in self.output[start:] if token.file != name]
            self.declared.add(own)

    def emit(self, pending: list[Token]) -> None:
        tokens = self.macros.expand(pending)
        if self.modular:
            self.braces += sum((token.text == "{") - (token.text == "}") for token in tokens)
        self.output += tokens
        pending.clear()

    def complain(self, error: CompileError) -> None:
        if not self.lenient:
            raise error

    def conditional(self, word: Token, rest: Sequence[Token], stack: list[tuple[Token, str]], active: bool) -> None:
        if word.text in ("if", "ifdef", "ifndef"):
            stack.append((word, "done" if not active else "on" if self.holds(word, rest) else "waiting"))
        elif word.text not in ("elif", "elifdef", "elifndef", "else", "endif"):
            self.complain(word.error(f"unknown directive #{word.text}"))
        elif not stack or (stack[-1][0].text == "else" and word.text != "endif"):
            self.complain(word.error(f"#{word.text} {'after #else' if stack else 'has no #if'}"))
        elif word.text == "endif":
            stack.pop()
        elif stack[-1][1] != "waiting":
            stack[-1] = word, "done"
        else:
            stack[-1] = word, "on" if word.text == "else" or self.holds(word, rest) else "waiting"

    def holds(self, word: Token, rest: Sequence[Token]) -> bool:
        if word.text.endswith("def") and rest:
            return (rest[0].text in self.macros) != word.text.endswith("ndef")
        tokens: list[Token] = []
        index = 0
        while index < len(rest):
            token = rest[index]
            if token.text in ("defined", "__has_include") and index + 1 < len(rest):
                bracketed = rest[index + 1].text == "("
                operand = spell(inside(rest, index + 1)) if bracketed else rest[index + 1].text
                index = closing(rest, index + 1) if bracketed else index + 1
                if token.text == "defined":
                    answer = operand in self.macros
                else:  # A system header is the compiler's to find.
                    answer = bool(self.find(operand, word)) or (self.lenient and operand.startswith("<"))
                token = token._replace(text=str(int(answer)))
            tokens.append(token)
            index += 1
        try:
            return bool(evaluate(self.macros.expand(tokens), lambda name, arguments: 0, word))
        except CompileError as error:
            self.complain(error)
            return False

    def find(self, spelled: str, where: Token) -> str | None:
        return files.resolve(spelled, where.file, self.include_dirs, self.texts)

    def directive(self, word: Token, rest: Sequence[Token]) -> None:
        if word.text in ("define", "undef") and not (rest and rest[0].text.isidentifier()):
            self.complain(word.error(f"#{word.text} needs a name"))
        elif word.text == "define":
            self.macros.define(rest)
        elif word.text == "undef":
            self.macros.pop(rest[0].text, None)
        elif word.text == "include":
            self.follow(word, spell(self.macros.expand(rest) if rest and rest[0].text in self.macros else rest))
        elif word.text == "pragma":
            self.once |= {word.file} if spell(rest) == "once" else set()
        elif word.text == "error":
            self.complain(word.error(f"#error {spell(rest)}"))
        elif word.text not in ("warning", "line"):
            self.complain(word.error(f"unknown directive #{word.text}"))

    def follow(self, word: Token, spelled: str) -> None:
        name = self.find(spelled.rstrip("; "), word)
        self.includes += 1
        if name is None:
            self.complain(word.error(f"cannot find {spelled}; is its folder in include-dirs?"))
        elif name in self.once or (self.modular and name in self.stack):
            return
        elif len(self.stack) > files.MAX_INCLUDE_DEPTH:
            raise word.error(f"includes nest deeper than the limit of {files.MAX_INCLUDE_DEPTH}")
        elif self.includes > MAX_INCLUDES:
            raise word.error(f"more #includes than the limit of {MAX_INCLUDES:,}")
        else:
            self.include(name)
