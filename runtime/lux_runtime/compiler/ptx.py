"""PTX: entry points, parameter sizes, the target, and the text of each function."""

from __future__ import annotations

import re
from typing import NamedTuple

from ..model.compilation import Compiled, Request
from ..model.signature import Declaration, Field, Opaque, Pointer, Scalar, Signature, Type, triple
from .mangling import source_names
from .reading import compiler as compiler
from .reading import declarations_of, reads
from .reading import is_current as is_current
from .reading import macros as macros

_COMMENT_OR_STRING = re.compile(r'//[^\n]*|/\*.*?(?:\*/|\Z)|"[^"\n]*"?', re.DOTALL)
_VERSION = re.compile(r"^[ \t]*\.version\s+(?P<version>\d{1,3}\.\d{1,3})\b", re.MULTILINE)
_TARGET = re.compile(r"\.target\s+(?:sm|compute)_(?P<architecture>[1-9]\d{1,2}[af]?)\b")
_ENTRY_POINT = re.compile(
    r"\.entry\s++(?P<symbol>[\w$%]++)\s*+"
    r"(?:\((?P<parameters>[^(){};]*+)\))?"
    r"(?P<directives>[^{;()]{0,500}+)\{"
)
_FUNCTION_HEAD = re.compile(
    r"\.(?P<kind>entry|func)\s++(?:\([^(){};]*+\)\s*+)?(?P<symbol>[\w$%]++)\s*+"
    r"(?:\((?P<parameters>[^(){};]*+)\))?"
    r"[^{;()]{0,500}+\{"
)
_BRACE = re.compile(r"[{}]")
_REQUIRED_BLOCK = re.compile(r"\.reqntid\s+(?P<sizes>[\d\s,]+)")

# The parts of a parameter, such as `.param .align 8 .b8 name[72]`.
_ALIGN = re.compile(r"\.align\s+(?P<bytes>[1-9]\d{0,3})\b")
_TYPE = re.compile(r"\.(?P<kind>[bsuf])(?P<bits>8|16|32|64|128)\b")
_DECLARATOR = re.compile(r"(?<![.\w$%])(?P<name>[A-Za-z_$%][\w$]*+)\s*+(?:\[\s*(?P<count>\d+)\s*\])?\s*$")
_MAX_QUOTED_LENGTH = 80


class Function(NamedTuple):
    is_kernel: bool
    parameter_names: list[str]
    body: str  # With no comments.


@reads("PTX")
def compile(request: Request) -> Compiled:
    text = dict(request.sources.files)[request.sources.main]
    target, signatures = read(text)
    # The driver takes only ASCII, even in comments.
    return Compiled(data=text.encode("ascii", "replace"), signatures=signatures, targets=(target,))


def declarations(request: Request) -> tuple[Declaration, ...]:
    return declarations_of(compile(request))


def version(text: str) -> str | None:
    match = _VERSION.search(text)
    return match["version"] if match else None


def entry_symbols(text: str) -> list[str]:
    return [match["symbol"] for match in _ENTRY_POINT.finditer(text)]


def functions(text: str) -> dict[str, Function]:
    """The kernels and the device functions that a compiler's output defines, by symbol."""
    code = _COMMENT_OR_STRING.sub(" ", text)
    by_symbol = {}
    for head in _FUNCTION_HEAD.finditer(code):
        declarators = map(_DECLARATOR.search, (head["parameters"] or "").split(","))
        by_symbol[head["symbol"]] = Function(
            is_kernel=head["kind"] == "entry",
            parameter_names=[declarator["name"] for declarator in declarators if declarator],
            body=_block_from(code, head.end()),
        )
    return by_symbol


def _block_from(code: str, start: int) -> str:
    """The text up to the brace that closes the one before `start`."""
    depth = 1
    for brace in _BRACE.finditer(code, start):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return code[start : brace.start()]
    return code[start:]


def read(text: str) -> tuple[str, tuple[Signature, ...]]:
    """The target and the entry points."""
    code = _COMMENT_OR_STRING.sub(" ", text)
    target = _TARGET.search(code)
    if not target or not version(code):
        raise ValueError("it has no .version or no .target directive")
    if code.count("{") != code.count("}"):
        raise ValueError("its braces do not match; is it cut short?")
    names = source_names(entry_symbols(code))
    signatures = tuple(_signature(names[match["symbol"]], match) for match in _ENTRY_POINT.finditer(code))
    return f"compute_{target['architecture']}", signatures


def _signature(name: str, entry_point: re.Match[str]) -> Signature:
    block = _required_block(entry_point["directives"])
    parameter_list = entry_point["parameters"] or ""
    texts = [text for text in parameter_list.split(",") if text.strip()]
    parameters = tuple(_parameter(text, position) for position, text in enumerate(texts))
    return Signature(name=name, symbol=entry_point["symbol"], parameters=parameters, fixed_block=block)


def _required_block(directives: str) -> tuple[int, ...]:
    match = _REQUIRED_BLOCK.search(directives)
    if not match:
        return ()
    return triple([int(size) for size in match["sizes"].split(",")])


def _parameter(text: str, position: int) -> Field:
    element = _TYPE.search(text)
    declarator = _DECLARATOR.search(text)
    if not element or not declarator:
        raise ValueError(f"cannot read the parameter {text.strip()[:_MAX_QUOTED_LENGTH]!r}")
    is_generated_name = "_param_" in declarator["name"]
    name = f"arg{position}" if is_generated_name else declarator["name"].lstrip("$%")
    return Field(name, _parameter_type(text, element["kind"], int(element["bits"]), declarator["count"]))


def _parameter_type(text: str, kind: str, bits: int, count: str | None) -> Type:
    element_size = bits // 8
    if kind == "f" and bits in (32, 64) and count is None:
        return Scalar(dtype=f"float{bits}", size=element_size, align=element_size)
    if ".ptr" in text:
        return Pointer(element=Opaque(), writable=True)
    # Compilers write .u32 for int, and .u64 for long and for pointers alike. Some write .u16 for a half.
    align = _ALIGN.search(text)
    return Opaque(
        size=element_size * int(count or 1),
        align=int(align["bytes"]) if align else element_size,
        holds_no_float=kind in "su" and bits >= 32 and count is None,
    )
