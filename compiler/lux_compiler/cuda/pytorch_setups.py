"""Whether a file that includes PyTorch's headers gets PyTorch's names, and its types for the dtypes.

The file's text decides, as it is preprocessed: each branch of an #if may be written for other types. But a file may
have the headers only for its host code, or define those names for itself, and not show it. Only a compiler can tell
that, so the other setups follow as fallbacks.
"""

import re
from collections.abc import Mapping
from itertools import pairwise, takewhile
from typing import NamedTuple

from lux_runtime.model import param_text
from lux_runtime.model.compilation import Request
from lux_runtime.model.variants import Value

from ..options.defines import macros_of
from ..text.statement import Statement
from ..text.tokens import words_of
from . import host_code
from .include import needs, pytorch
from .include.dtype_spellings import PYTORCH_TYPES, dtypes_of, has_pytorch_types
from .scan.declarations import declared_names
from .scan.scanner import Scan
from .toolchain.diagnostics import Error, errors_in

# PyTorch builds extensions with these. Many extensions undo them, and need to.
_BUILD_MACROS = (
    "__CUDA_NO_HALF_OPERATORS__",
    "__CUDA_NO_HALF_CONVERSIONS__",
    "__CUDA_NO_HALF2_OPERATORS__",
    "__CUDA_NO_BFLOAT16_CONVERSIONS__",
)
_CLASH = re.compile(r"more than one|ambiguous|already been (?:defined|declared)")

_NAMESPACES = ("at", "c10", "torch", "headeronly")
_QUALIFIED_NUMBER_TYPES = frozenset(
    f"{namespace}::{name}" for namespace in _NAMESPACES for name in (*pytorch.NUMBER_TYPES, "complex")
)
_OTHER_TYPES = re.compile(r"acc_type|opmath_type|\w*TensorAccessor\d*|\w+PtrTraits|TensorInfo|IndexToOffset")
_WIDER_TYPES = ("acc_type", "opmath_type")
_Spellings = Mapping[str, tuple[str, ...]]  # By dtype.
_CUDAS_16_BIT_TYPES = {"float16": ("__half", "half"), "bfloat16": ("__nv_bfloat16", "nv_bfloat16")}
_PYTORCHS_16_BIT_TYPES = {"float16": ("Half",), "bfloat16": ("BFloat16",)}
_MAX_WORDS_OF_IS_SAME = 16
_OTHER_SIGN_OF_PYTORCHS_TYPES = re.compile(r"(?:AT|THO)_DISPATCH_\w+|(?:gpu|fast)Atomic\w+")
_HEADERS_OF_TYPES = frozenset(header for dtype, header in pytorch.DTYPE_HEADERS.items() if dtype != "int64")
_CUDAS_TYPE_OR_INTRINSIC = re.compile(
    r"half2?|half_t|bfloat16_t|nv_(?:half|bfloat16)2?|__\w*(?:half|bfloat16|fp8)\w*"
    r"|__h(?:add|sub|mul|div|fma|neg|abs|max|min|eq|ne|lt|le|gt|ge|isnan|isinf)\w*"
    r"|h2?(?:exp|log|sqrt|rsqrt|rcp|sin|cos|tanh|floor|ceil|rint|trunc)\d*"
)
_TYPE_OF_A_COUNT = re.compile(r"int|long|unsigned|auto|float|double|\w+_t")


class Setup(NamedTuple):
    request: Request
    has_pytorch_names: bool = False  # Otherwise, the shims for PyTorch's headers are next to empty.
    error: str = ""  # Why its types may not be those that the file's own build uses. It is then not compiled.


def setups(request: Request, scan: Scan) -> list[Setup]:
    """Return the setup that a file's text asks for, and then its fallbacks."""
    without_names = Setup(request)
    with_names = Setup(request, has_pytorch_names=True)
    if has_pytorch_types(request):
        return [with_names]
    # The real headers count too, and so does a branch that only the compiler takes.
    if not any(map(pytorch.is_header, needs.included_headers(request.sources, scan.preprocessed.outside_headers))):
        return [without_names]
    if _defines_pytorchs_types(scan):
        return [without_names, with_names]
    if not _has_a_choice_of_types(request, scan):
        return [with_names, without_names]

    as_written = Scan(request, keep_dtype=True)  # The spelling of LUX_DTYPE would count as a use of its type.
    special = _specially_treated_words(request, as_written)
    with_types = Setup(
        _with_defines(request, {PYTORCH_TYPES: 1}),
        has_pytorch_names=True,
        error=_type_error(request, special, given=_PYTORCHS_16_BIT_TYPES, other=_CUDAS_16_BIT_TYPES),
    )
    error = _type_error(request, special, given=_CUDAS_16_BIT_TYPES, other=_PYTORCHS_16_BIT_TYPES)
    if _uses_pytorchs_types(as_written):
        return [with_types, without_names._replace(error=error)]
    return [with_names._replace(error=error), without_names._replace(error=error), with_types]


def with_build_macros(setup: Setup, failure: Exception) -> Setup | None:
    """Return the setup with the macros that PyTorch builds with, if this failure may come of their absence."""
    if not setup.has_pytorch_names or not any(map(_clashes_with_cudas_overloads, errors_in(str(failure)))):
        return None
    if any(name in option for name in _BUILD_MACROS for option in setup.request.settings.options):
        return None  # The user has decided.
    return setup._replace(request=_with_defines(setup.request, dict.fromkeys(_BUILD_MACROS, 1)))


def _clashes_with_cudas_overloads(error: Error) -> bool:
    message, _, _ = error.text.partition("\n")
    return bool(_CLASH.search(message)) and ("half" in error.text or "nv_bfloat16" in error.text)


def difference(fallback: Setup, chosen: Setup) -> str:
    """Say, for a note, how a fallback differs from the setup that has failed."""
    if has_pytorch_types(fallback.request) and not has_pytorch_types(chosen.request):
        return f"with PyTorch's types for its dtypes (see {PYTORCH_TYPES}), since with CUDA's it"
    if has_pytorch_types(chosen.request):
        return f"with CUDA's types for its dtypes (see {PYTORCH_TYPES}), since with PyTorch's it"
    if fallback.has_pytorch_names:
        return "with PyTorch's device-side names, since without them it"
    return "without PyTorch's device-side names, since with them it"


def _with_defines(request: Request, defines: dict[str, Value]) -> Request:
    all_defines = defines | dict(request.settings.defines)
    return request.replace(settings=request.settings.replace(defines=tuple(all_defines.items())))


def _defines_pytorchs_types(scan: Scan) -> bool:
    for statement in scan.statements:
        is_in_pytorch = bool(statement.namespace) and statement.namespace[0] in _NAMESPACES
        is_a_definition = is_in_pytorch and not statement.is_specialization and not statement.is_function
        if is_a_definition and any(map(_is_a_last_name_of_pytorchs, declared_names(statement))):
            return True
    return False


def _has_a_choice_of_types(request: Request, scan: Scan) -> bool:
    return (
        PYTORCH_TYPES not in macros_of(request, dtype=None)
        and not dtypes_of(request).isdisjoint(pytorch.DTYPE_HEADERS)
        and any(map(pytorch.is_header, scan.preprocessed.outside_headers))
    )


def _uses_pytorchs_types(scan: Scan) -> bool:
    """Apply the rules of docs/maintainers/compiling.md, in their order."""
    if any(map(_is_a_type_of_pytorchs, host_code.device_names(scan.statements))):
        return True
    words = words_of(scan.tokens)
    if any(word in _WIDER_TYPES and after == "<" for word, after in pairwise(words)):
        return True  # PyTorch has no wider type for CUDA's 16-bit ones, so sums would be kept in 16 bits.
    if _names_cudas_types(words):
        return False
    if not _HEADERS_OF_TYPES.isdisjoint(scan.preprocessed.outside_headers):
        return True
    return any(
        _is_a_last_name_of_pytorchs(word) or _OTHER_SIGN_OF_PYTORCHS_TYPES.fullmatch(word) for word in set(words)
    )


def _is_a_last_name_of_pytorchs(word: str) -> bool:
    return word in pytorch.NUMBER_TYPES or bool(_OTHER_TYPES.fullmatch(word))


def _is_a_type_of_pytorchs(qualified_name: str) -> bool:
    namespace, _, name = qualified_name.partition("::")
    is_an_array = namespace in (*_NAMESPACES, "detail") and bool(_OTHER_TYPES.fullmatch(name))
    return is_an_array or qualified_name in _QUALIFIED_NUMBER_TYPES


def _names_cudas_types(words: list[str]) -> bool:
    """Tell whether the words name a narrow type or an intrinsic of CUDA's. `int half = n / 2` does not."""
    variables = {word for before, word in pairwise(words) if word == "half" and _TYPE_OF_A_COUNT.fullmatch(before)}
    return any(map(_CUDAS_TYPE_OR_INTRINSIC.fullmatch, set(words) - variables))


def _specially_treated_words(request: Request, scan: Scan) -> set[str]:
    """Return the words that device code has in the head of a specialization, or in an `is_same`."""
    in_params = [name for _, value in request.specialization.params for name in param_text.names_in(value)]
    special = set()
    for tokens in host_code.device_tokens(scan.statements, in_params):
        statement, words = Statement(tokens), words_of(tokens)
        if statement.is_specialization:
            special.update(words[: statement.body_start])
        for index, word in enumerate(words):
            if word in ("is_same", "is_same_v"):
                special.update(takewhile(lambda word: word != ">", words[index : index + _MAX_WORDS_OF_IS_SAME]))
    return special


def _type_error(request: Request, special: set[str], given: _Spellings, other: _Spellings) -> str:
    """Return an error if device code treats a 16-bit dtype's other type specially, and not the one that it is given."""
    for dtype in sorted(dtypes_of(request) & given.keys()):
        if special.isdisjoint(given[dtype]) and not special.isdisjoint(other[dtype]):
            pytorchs, cudas = _PYTORCHS_16_BIT_TYPES[dtype][0], _CUDAS_16_BIT_TYPES[dtype][0]
            return (
                f"{dtype} would be {given[dtype][0]} here, so what the file has for {other[dtype][0]} alone would not "
                f"apply. Choose: cuda.defines.{PYTORCH_TYPES} = 1 for {pytorchs}, or 0 for {cudas}"
            )
    return ""
