"""The setups in which to compile a file that includes PyTorch's headers, best first.

Such a file may want PyTorch's names and types. But it may also have the headers only for its host code, and be written
for `__half`, or define those names for itself. So one of its setups always has neither.
"""

from __future__ import annotations

import re
from itertools import pairwise
from typing import NamedTuple

from ...model.compilation import Request
from ...model.variants import Value
from ..defines import macros_of
from ..text.tokens import words_of
from . import host_code, usage
from .declared_names import declared_names
from .diagnostics import Error, errors_in
from .dtype_spellings import PYTORCH_TYPES, has_pytorch_types
from .outline import Outline
from .stand_ins import pytorch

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
    has_pytorch_names: bool = False  # Otherwise, the stand-ins for PyTorch's headers are next to empty.


def setups(request: Request, outline: Outline) -> list[Setup]:
    without_names = Setup(request)
    with_names = Setup(request, has_pytorch_names=True)
    if has_pytorch_types(request):
        return [with_names]
    if not _may_include_pytorch(request, outline):
        return [without_names]
    if _defines_pytorchs_types(outline):
        return [without_names, with_names]
    if not _has_a_choice_of_types(request, outline):
        return [with_names, without_names]

    with_types = Setup(_with_defines(request, {PYTORCH_TYPES: 1}), has_pytorch_names=True)
    if _uses_pytorchs_types(Outline(request, keep_dtype=True)):
        return [with_types, without_names]
    return [with_names, without_names, with_types]


def with_build_macros(setup: Setup, failure: Exception) -> Setup | None:
    """The same with the macros that PyTorch builds with, if this failure may come of their absence."""
    if not setup.has_pytorch_names or not any(map(_clashes_with_cudas_overloads, errors_in(str(failure)))):
        return None
    if any(name in option for name in _BUILD_MACROS for option in setup.request.settings.options):
        return None  # The user has decided.
    return setup._replace(request=_with_defines(setup.request, dict.fromkeys(_BUILD_MACROS, 1)))


def _clashes_with_cudas_overloads(error: Error) -> bool:
    message, _, _ = error.text.partition("\n")
    return bool(_CLASH.search(message)) and ("half" in error.text or "nv_bfloat16" in error.text)


def difference(setup: Setup, first: Setup) -> str:
    """For a warning: how a file came to be compiled, where its first setup failed."""
    if has_pytorch_types(setup.request) != has_pytorch_types(first.request):
        ours, others = ("PyTorch's", "CUDA's") if has_pytorch_types(setup.request) else ("CUDA's", "PyTorch's")
        return f"with {ours} types for its dtypes (see {PYTORCH_TYPES}), since with {others} it"
    if setup.has_pytorch_names:
        return "with PyTorch's device-side names, since without them it"
    return "without PyTorch's device-side names, since with them it"


def _with_defines(request: Request, defines: dict[str, Value]) -> Request:
    all_defines = defines | dict(request.settings.defines)
    return request.replace(settings=request.settings.replace(defines=tuple(all_defines.items())))


def _may_include_pytorch(request: Request, outline: Outline) -> bool:
    """The real headers count too, and so does an arm that only the compiler takes."""
    headers = usage.included_headers(request.sources, outline.preprocessed.outside_headers)
    return any(map(pytorch.is_header, headers))


def _defines_pytorchs_types(outline: Outline) -> bool:
    statements = [each for each in outline.statements if each.namespace and each.namespace[0] in _NAMESPACES]
    definitions = [each for each in statements if not each.is_specialization and not each.is_function]
    names = {name for statement in definitions for name in declared_names(statement)}
    return any(name in pytorch.NUMBER_TYPES or _OTHER_TYPES.fullmatch(name) for name in names)


def _has_a_choice_of_types(request: Request, outline: Outline) -> bool:
    return (
        PYTORCH_TYPES not in macros_of(request, dtype=None)
        and not usage.dtypes_of(request.specialization).isdisjoint(pytorch.DTYPE_HEADERS)
        and any(map(pytorch.is_header, outline.preprocessed.outside_headers))
    )


def _uses_pytorchs_types(outline: Outline) -> bool:
    """`outline` must not have LUX_DTYPE expanded, since its spelling would count as a use."""
    if not _QUALIFIED_NUMBER_TYPES.isdisjoint(host_code.device_names(outline.statements)):
        return True
    words = words_of(outline.tokens)
    if _names_cudas_types(words):
        return False
    if not _HEADERS_OF_TYPES.isdisjoint(outline.preprocessed.outside_headers):
        return True
    return any(
        word in pytorch.NUMBER_TYPES or _OTHER_TYPES.fullmatch(word) or _OTHER_SIGN_OF_PYTORCHS_TYPES.fullmatch(word)
        for word in set(words)
    )


def _names_cudas_types(words: list[str]) -> bool:
    """In `int half = n / 2`, it is no type."""
    variables = {word for before, word in pairwise(words) if word == "half" and _TYPE_OF_A_COUNT.fullmatch(before)}
    return any(map(_CUDAS_TYPE_OR_INTRINSIC.fullmatch, set(words) - variables))
