"""Triton's types and constants, to and from the texts that `lux_runtime.model.triton` describes."""

import math
from types import SimpleNamespace
from typing import Any

import triton.language as tl

from .errors import Refusal

_TRITON_NAMES = {
    "float16": "fp16",
    "bfloat16": "bf16",
    "float32": "fp32",
    "float64": "fp64",
    "int8": "i8",
    "int16": "i16",
    "int32": "i32",
    "int64": "i64",
    "uint8": "u8",
    "uint16": "u16",
    "uint32": "u32",
    "uint64": "u64",
    "bool": "u1",
    "float8_e4m3fn": "fp8e4nv",
    "float8_e5m2": "fp8e5",
    "float8_e4m3fnuz": "fp8e4b8",
    "float8_e5m2fnuz": "fp8e5b16",
}
_OUR_NAMES = {theirs: ours for ours, theirs in _TRITON_NAMES.items()}
_DTYPES = {ours: tl.str_to_ty(theirs, None) for ours, theirs in _TRITON_NAMES.items()}


def triton_type(text: str, is_const: bool = False) -> str:
    """Return "*fp32" for "*float32", or "*kfp32" if it is const."""
    dtype = text.removeprefix("*")
    if dtype not in _TRITON_NAMES:
        raise Refusal(f"Triton has no {dtype}")
    if dtype == text:
        return _TRITON_NAMES[dtype]
    return f"{'*k' if is_const else '*'}{_TRITON_NAMES[dtype]}"


def our_type(text: str) -> str:
    name = text.removeprefix("*k").removeprefix("*")
    if name not in _OUR_NAMES:
        raise Refusal(f"no array library has Triton's {name}")
    return "*" * text.startswith("*") + _OUR_NAMES[name]


def constant_value(text: str) -> Any:
    """Return the value of a text that the parent process has found to be a constant."""
    return eval(text, {"tl": SimpleNamespace(**_DTYPES), "inf": math.inf, "nan": math.nan})


def constant_text(value: Any) -> str:
    if isinstance(value, tl.constexpr):
        return constant_text(value.value)
    if value is None or type(value) in (bool, int, float, str):
        return repr(value)
    if type(value) is tuple:
        items = ", ".join(map(constant_text, value))
        return f"({items},)" if len(value) == 1 else f"({items})"
    for name, dtype in _DTYPES.items():
        if type(value) is tl.dtype and value == dtype:
            return f"tl.{name}"
    raise Refusal(f"a {type(value).__name__} is no number, string, dtype or tuple of those")
