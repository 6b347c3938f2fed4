"""WGSL. To compile is to preprocess and reflect: the driver does the rest when the pipeline is made."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ...model.compilation import FILE_TYPES, Compiled, Request
from ...model.errors import CompileError
from ...model.signature import Declaration
from ..bindings import SPELLINGS
from ..reading import compiler as compiler
from ..reading import is_current as is_current
from ..reading import reads
from ..text.preprocessor import macros_of, preprocess
from ..text.tokens import Token, comment_above
from .module import Module
from .reflect import Reflection

_COMMENT_MARK = re.compile(r"//|/\*|\*/|\n")


def _without_comments(text: str) -> str:
    """Blanks in their place. WGSL's block comments nest, and a backslash does not continue a line comment."""
    parts, depth, in_line, start = [], 0, False, 0
    at = 0
    while mark := _COMMENT_MARK.search(text, at):
        was_open, at = bool(depth or in_line), mark.end()
        if mark[0] == "\n":
            in_line = False
        elif mark[0] == "/*" and not in_line:
            depth += 1
        elif mark[0] == "*/" and depth:
            depth -= 1
        elif mark[0] == "//" and not was_open:
            in_line = True
        else:
            at -= 1  # Its second character may begin a mark that counts.
        if was_open != bool(depth or in_line):
            cut = at if was_open else mark.start()
            parts.append(text[start:cut])
            start = cut
    parts.append(text[start:])
    return "".join(re.sub(r"[^\n]", " ", part) if index % 2 else part for index, part in enumerate(parts))


def _read(request: Request, lenient: bool = False) -> Module:
    sources = request.sources.replace(
        files=tuple((name, _without_comments(text)) for name, text in request.sources.files)
    )
    dtype = (
        SPELLINGS[request.specialization.dtype or ""]
        if request.specialization.dtype in FILE_TYPES["wgsl"].dtypes
        else None
    )
    # A param is a macro unless an override has its name.
    overrides = [name for _, text in sources.files for name in re.findall(r"\boverride\s+(\w+)", text)]
    given = {name for name, _ in request.specialization.params} | {"LUX_SIZE"}
    macros = macros_of(request, dtype or "f32", [name for name in overrides if name in given])
    return Module(preprocess(sources, macros, lenient=lenient, modular=True), lenient)


@reads("WGSL")
def declarations(request: Request) -> tuple[Declaration, ...]:
    if not _read(request, lenient=True).stages and not _mentions_stage(request):
        return ()
    module = _read(request)
    reflection, texts = Reflection(module), dict(request.sources.files)
    found = []
    for name, stage in module.stages.items():
        first = module.items[name].tokens[0]
        doc = comment_above(texts[first.file], first.start)
        found.append(Declaration(name, reflection.parameters(name), reflection.template_parameters(name), stage, doc))
    return tuple(found)


def _mentions_stage(request: Request) -> bool:
    """A file too broken to show its entry point is an error, not a header."""
    text = dict(request.sources.files)[request.sources.main]
    return bool(re.search(r"@\s*(?:compute|vertex|fragment)\b", _without_comments(text)))


@reads("WGSL")
def compile(request: Request) -> Compiled:
    choice = request.specialization
    module = _read(request)
    module.set_overrides(choice.assign(module.template_parameters))
    reflection = Reflection(module)
    signatures = []
    for name, stage in module.stages.items():
        missing = choice.missing(reflection.template_parameters(name))
        if stage == "compute" and name in request.entry_points and missing:
            raise module.items[name].tokens[0].error(f"{name} needs a value for the override {', '.join(missing)}")
        if stage == "compute" and not missing and name in (request.entry_points or (name,)):
            signatures.append(reflection.signature(name))
    # An included file's directives must come first too. wgpu has subgroups, but refuses to have them enabled.
    enabled = (module.enabled | ({"f16"} if choice.dtype == "float16" else set())) - {"subgroups"}
    head = "".join(f"enable {name};\n" for name in sorted(enabled))
    return Compiled((head + _render(module.tokens())).encode(), tuple(signatures))


def _render(tokens: Sequence[Token]) -> str:
    """The code, with each line saying where it came from, for `locate`."""
    lines: list[tuple[Token, list[str]]] = []
    previous = Token("")
    for token in tokens:
        if (token.file, token.line) != (previous.file, previous.line):
            lines.append((token, []))
        apart = token.space or " " * (previous.expanded and not token.expanded and token.text[0] not in ",;)].(<")
        lines[-1][1].append(apart + token.text)
        previous = token
    return "".join(f"{''.join(words)}  // {first.file!a}:{first.line}\n" for first, words in lines)


def locate(code: str, message: str, path: str) -> CompileError:
    """wgpu's message about rendered code, as an error in the user's own file and line."""
    import ast

    lines = code.split("\n")
    places = []

    def translate(match: re.Match[str]) -> str:
        origin = re.search(r"  // (['\"].*['\"]):(\d+)$", "".join(lines[int(match[1]) - 1 : int(match[1])]))
        if origin:
            places.append((ast.literal_eval(origin[1]), int(origin[2])))
        return "┌─ {}:{}".format(*places[-1]) if origin else match[0]

    message = re.sub(r"┌─ .*?:(\d+):\d+", translate, message)
    message = re.sub(r"(?m)^ *(\d+) │(.*?)(?:  // ['\"].*['\"]:(\d+))?$", r"\3 │\2", message)
    message = re.sub(r"^Validation Error\s+Caused by:\s+In \w+\s+(Shader (?:'.*?' )?)?", "", message).strip()
    # The last place is the narrowest: wgpu names the function first, then the expression.
    file, line = places[-1] if places else (path, None)
    return CompileError.at(file, line, message)
