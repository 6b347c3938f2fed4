"""How the dtypes of a variant are spelled in a file's C++, and the headers that those spellings need."""

from __future__ import annotations

from collections.abc import Mapping

from ...model.compilation import Request
from . import usage

SPELLINGS = {
    "float16": "__half",
    "bfloat16": "__nv_bfloat16",
    "float32": "float",
    "float64": "double",
    "int8": "signed char",
    "int16": "short",
    "int32": "int",
    "int64": "long long",
    "uint8": "unsigned char",
    "uint16": "unsigned short",
    "uint32": "unsigned int",
    "uint64": "unsigned long long",
    "bool": "bool",
}
_HEADERS = {"float16": "cuda_fp16.h", "bfloat16": "cuda_bf16.h"}


def spellings(request: Request) -> Mapping[str, str]:
    """By dtype."""
    return SPELLINGS


def includes(request: Request) -> str:
    """The lines that precede the file, for the dtypes of this variant."""
    values = usage.dtypes_of(request.specialization)
    return "".join(f"#include <{header}>\n" for dtype, header in _HEADERS.items() if dtype in values)
