"""Which params cannot be macros, since the source declares their names.

A param that is no template parameter is a macro, which a library's header may test where we cannot see it. But a macro
`kWidth` would wreck a file that has a `constexpr int kWidth`. If another param names it, it is filled in there instead.
"""

import re
from collections.abc import Collection, Sequence
from functools import lru_cache

from lux_runtime.model import param_text
from lux_runtime.model.compilation import Request

from ...text.pieces import pieces
from ...text.tokens import words_of
from ..toolchain.diagnostics import PROBE_FILE, UNDEFINED_NAME, errors_in

_CONDITIONALS = ("if", "ifdef", "ifndef", "elif", "elifdef", "elifndef")
_BEFORE_AN_EXPRESSION = frozenset("return case else do sizeof alignof throw new unroll and or not".split())
_BEFORE_A_TYPE = frozenset(
    """const volatile constexpr static extern inline typedef mutable register __shared__ __device__ __constant__
    __host__ __forceinline__ __grid_constant__""".split()
)
_AFTER_A_DECLARED_NAME = frozenset("=;,>)[{(:")
_WORD_OR_SIGN = re.compile(r"\w+|::|\S")


def named_by_params(request: Request) -> set[str]:
    """Return the params that another names, in this variant or in another of its table."""
    specialization = request.specialization
    named = set(specialization.operands)
    for name, value in specialization.params:
        named.update(other for other in param_text.names_in(value) if other != name)
    return named.intersection(dict(specialization.params))


def without_macros(request: Request) -> set[str]:
    """Guess which params can have no macro. A wrong guess fails the compile, and `corrections` tells what to try."""
    settings = request.settings
    in_settings = {name for text in settings.options for name in param_text.names_in(text)}
    in_settings.update(name for _, body in settings.defines for name in param_text.names_in(body))
    candidates = named_by_params(request) - in_settings
    return {name for name in candidates if _is_declared_and_never_tested(name, request.sources.files)}


def corrections(request: Request, dropped: Collection[str], failure: str) -> dict[str, bool]:
    """Return whether each param that this failure blames is to be a macro. Those in `dropped` had none."""
    params = dict(request.specialization.params)
    undefined = set(UNDEFINED_NAME.findall(failure))
    # The file may declare a name in one place and use it as a macro in another, or use the macro to name something.
    is_a_macro = {name: True for name in dropped if name in undefined or params[name] in undefined}
    own_files = dict(request.sources.files)
    for error in errors_in(failure):
        if error.location.path not in own_files and error.location.path != PROBE_FILE:
            words = _WORD_OR_SIGN.findall(error.source_line)
            declared = {word for index, word in enumerate(words) if declares(words, index)}
            is_a_macro |= dict.fromkeys(declared & named_by_params(request), False)
    return is_a_macro


@lru_cache(maxsize=256)
def _is_declared_and_never_tested(name: str, files: tuple[tuple[str, str], ...]) -> bool:
    is_declared = False
    for path, text in files:
        if name not in text:
            continue
        for piece in pieces(text, path):
            words = words_of(piece.tokens) if name in piece.text else []
            if piece.directive in _CONDITIONALS and name in words:
                return False
            if not piece.is_directive:
                is_declared |= any(word == name and declares(words, index) for index, word in enumerate(words))
    return is_declared


def declares(words: Sequence[str], index: int) -> bool:
    before = words[index - 1] if index else ""
    after, after_that = (*words[index + 1 : index + 3], "", "")[:2]
    if before in ("*", "&", ">"):
        return after == "=" and after_that != "="
    follows_a_type = before.isidentifier() and before not in _BEFORE_AN_EXPRESSION and before not in _BEFORE_A_TYPE
    return follows_a_type and after in _AFTER_A_DECLARED_NAME
