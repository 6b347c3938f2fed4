"""Which params only serve the expressions of others, and so get no macro.

A macro `kWidth` would wreck a file that has a `constexpr int kWidth`. But a file may use such a param as a macro too,
and then it has to stay one.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

from ...model import param_text
from ...model.compilation import Request
from ..text.pieces import pieces
from ..text.tokens import Token, word_at

_CONDITIONALS = ("if", "ifdef", "ifndef", "elif", "elifdef", "elifndef")
_BEFORE_AN_EXPRESSION = frozenset("return case else do sizeof alignof throw new unroll and or not".split())
_BEFORE_A_TYPE = frozenset(
    """const volatile constexpr static extern inline typedef mutable register __shared__ __device__ __constant__
    __host__ __forceinline__ __grid_constant__""".split()
)
_AFTER_A_DECLARED_NAME = frozenset("=;,>)[{(:")


def without_macros(request: Request) -> set[str]:
    """Where this wrongly leaves a name with no macro, the compiler finds it undefined, and it gets one after all."""
    specialization = request.specialization
    named = set(specialization.operands)
    for name, value in specialization.params:
        named.update(other for other in param_text.names_in(value) if other != name)
    for _, expression in request.constants:
        named.update(param_text.names_in(expression))
    settings = request.settings
    in_settings = {name for text in settings.options for name in param_text.names_in(text)}
    in_settings.update(name for _, body in settings.defines for name in param_text.names_in(body))
    candidates = named.intersection(dict(specialization.params)) - in_settings
    return {name for name in candidates if not _is_used_as_a_macro(name, request.sources.files)}


@lru_cache(maxsize=256)
def _is_used_as_a_macro(name: str, files: tuple[tuple[str, str], ...]) -> bool:
    """It is if a condition tests it, or if the files use it and never declare it."""
    is_used = is_declared = False
    for path, text in files:
        for piece in pieces(text, path) if name in text else ():
            tokens = piece.tokens if name in piece.text else []
            for index in (index for index, token in enumerate(tokens) if token.text == name):
                if piece.directive in _CONDITIONALS:
                    return True
                is_used = True
                is_declared = is_declared or (not piece.is_directive and _declares(tokens, index))
    return is_used and not is_declared


def _declares(tokens: Sequence[Token], index: int) -> bool:
    before, after = word_at(tokens, index - 1), word_at(tokens, index + 1)
    if before in ("*", "&", ">"):
        return after == "=" and word_at(tokens, index + 2) != "="
    follows_a_type = before.isidentifier() and before not in _BEFORE_AN_EXPRESSION and before not in _BEFORE_A_TYPE
    return follows_a_type and after in _AFTER_A_DECLARED_NAME
