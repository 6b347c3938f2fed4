"""PTX: entry points, parameter sizes and the target."""

from __future__ import annotations

import re

from ..model.compilation import Compiled, Request
from ..model.signature import Declaration, Field, Opaque, Pointer, Scalar, Signature
from .reading import compiler as compiler
from .reading import declared, reads, source_names
from .reading import is_current as is_current

_COMMENT_OR_STRING = re.compile(r'//[^\n]*|/\*.*?(?:\*/|\Z)|"[^"\n]*"?', re.DOTALL)
_ENTRY = re.compile(r"\.entry\s++([\w$%]++)\s*+(?:\(([^(){};]*+)\))?([^{;()]{0,500}+)\{")
_TYPE = re.compile(r"\.([bsuf])(8|16|32|64|128)\b")
_NAME = re.compile(r"(?<![.\w$%])([A-Za-z_$%][\w$]*+)\s*+(?:\[\s*(\d+)\s*\])?\s*$")


def version(text: str) -> str | None:
    match = re.search(r"^[ \t]*\.version\s+(\d{1,3}\.\d{1,3})\b", text, re.MULTILINE)
    return match[1] if match else None


def entry_symbols(text: str) -> list[str]:
    return [match[1] for match in _ENTRY.finditer(text)]


def _parameter(text: str, index: int) -> Field:
    kind, name = _TYPE.search(text), _NAME.search(text)
    if not kind or not name:
        raise ValueError(f"cannot read the parameter {text.strip()[:80]!r}")
    label = f"arg{index}" if "_param_" in name[1] else name[1].lstrip("$%")
    width = int(kind[2]) // 8
    if kind[1] == "f" and not name[2] and width in (4, 8):
        return Field(label, Scalar(dtype=f"float{kind[2]}", size=width, align=width))
    if ".ptr" in text:
        return Field(label, Pointer(element=Opaque(), writable=True))
    # Compilers write .u32 for int, and .u64 for long and for pointers alike.
    align = re.search(r"\.align\s+([1-9]\d{0,3})\b", text)
    return Field(label, Opaque(size=width * int(name[2] or 1), align=int(align[1]) if align else width))


def read(text: str) -> tuple[str, tuple[Signature, ...]]:
    """The target and the entry points."""
    code = _COMMENT_OR_STRING.sub(" ", text)
    target = re.search(r"\.target\s+(?:sm|compute)_([1-9]\d{1,2}[af]?)\b", code)
    if not target or not version(code):
        raise ValueError("it has no .version or no .target directive")
    if code.count("{") != code.count("}"):
        raise ValueError("its braces do not match; is it cut short?")
    names = source_names(entry_symbols(code))
    signatures = []
    for symbol, listed, directives in _ENTRY.findall(code):
        parts = [part for part in listed.split(",") if part.strip()]
        required = re.search(r"\.reqntid\s+([\d\s,]+)", directives)
        block = (*map(int, required[1].split(",")), 1, 1)[:3] if required else ()
        parameters = tuple(_parameter(part, index) for index, part in enumerate(parts))
        signatures.append(Signature(names[symbol], symbol, parameters, block))
    return f"compute_{target[1]}", tuple(signatures)


@reads("PTX")
def compile(request: Request) -> Compiled:
    text = dict(request.sources.files)[request.sources.main]
    target, signatures = read(text)
    # The driver takes only ASCII, even in comments.
    return Compiled(text.encode("ascii", "replace"), signatures, (target,))


def declarations(request: Request) -> tuple[Declaration, ...]:
    return declared(compile(request))
