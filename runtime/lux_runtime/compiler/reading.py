"""What the readers that run no compiler have in common."""

from __future__ import annotations

import struct
from collections.abc import Callable
from functools import wraps
from typing import TypeVar

from ..model.compilation import Compiled, Request
from ..model.errors import CompileError
from ..model.signature import Declaration

T = TypeVar("T")


def reads(what: str) -> Callable[[Callable[[Request], T]], Callable[[Request], T]]:
    """Let a reader index and unpack freely: wherever damaged input trips it, the result is a CompileError."""

    def decorate(read: Callable[[Request], T]) -> Callable[[Request], T]:
        @wraps(read)
        def guarded(request: Request) -> T:
            try:
                return read(request)
            except (LookupError, ValueError, OverflowError, RecursionError, struct.error) as error:
                detail = error if type(error) is ValueError else "it is damaged or cut short"
                raise CompileError.at(request.sources.main, None, f"not valid {what}: {detail}") from None

        return guarded

    return decorate


def declared(compiled: Compiled) -> tuple[Declaration, ...]:
    return tuple(Declaration(signature.name, signature.parameters) for signature in compiled.signatures)


def compiler(request: Request) -> str:
    """No outside compiler takes part."""
    return ""


def is_current(compiled: Compiled) -> bool:
    return True


def source_name(symbol: str) -> str:
    """`ns::kernel` for a mangled function name. A template's instance keeps its symbol as its name."""
    if not symbol.startswith("_Z"):
        return symbol
    nested = symbol[2:3] == "N"
    rest = symbol[2 + nested :].removeprefix("L")
    parts: list[str] = []
    while (digits := len(rest) - len(rest.lstrip("0123456789"))) and (nested or not parts):
        end = digits + int(rest[:digits][:6])
        parts.append(rest[digits:end])
        rest = rest[end:]
    if not parts or rest.startswith("I"):
        return symbol
    return "::".join(part for part in parts if not part.startswith("_GLOBAL__N"))


def source_names(symbols: list[str]) -> dict[str, str]:
    """Overloads keep their symbols too."""
    names = {symbol: source_name(symbol) for symbol in symbols}
    taken = list(names.values())
    return {symbol: name if taken.count(name) == 1 else symbol for symbol, name in names.items()}
