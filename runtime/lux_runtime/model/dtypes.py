"""The element types, by NumPy's names."""

from __future__ import annotations

import sys

from .errors import ArgumentError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# The dtypes that a variant or a scalar argument can have, and their sizes in bytes.
SIZES = {
    "float16": 2,
    "bfloat16": 2,
    "float32": 4,
    "float64": 8,
    "int8": 1,
    "int16": 2,
    "int32": 4,
    "int64": 8,
    "uint8": 1,
    "uint16": 2,
    "uint32": 4,
    "uint64": 8,
    "bool": 1,
    "complex64": 8,
    "complex128": 16,
    "float8_e4m3fn": 1,
    "float8_e5m2": 1,
    "float8_e4m3fnuz": 1,
    "float8_e5m2fnuz": 1,
}
PARTS = {"complex64": "float32", "complex128": "float64"}  # The dtype of a complex number's two parts.
# For the struct module, which has no bfloat16: "H" stands for its bits. It has no code for the last dtypes.
STRUCT_CODES = dict(zip(SIZES, "eHfdbhiqBHIQ?", strict=False))
WIDE_INTEGERS = ("int128", "uint128")  # A scalar can have these, and no array.
RECORDS = "struct"  # The dtype of an array of records.
# By their last names, the C++ classes of libraries that hold floats as their bits.
FLOAT_CLASSES = {
    **dict.fromkeys(("half_t", "half", "float16", "float16_t", "__half_raw", "__half2_raw"), "float16"),
    **dict.fromkeys(("bfloat16_t", "bfloat16", "__nv_bfloat16_raw", "__nv_bfloat162_raw"), "bfloat16"),
    **dict.fromkeys(("float_e4m3_t", "__nv_fp8x2_e4m3", "__nv_fp8x4_e4m3"), "float8_e4m3fn"),
    **dict.fromkeys(("float_e5m2_t", "__nv_fp8x2_e5m2", "__nv_fp8x4_e5m2"), "float8_e5m2"),
    "tfloat32_t": "float32",
}
_BY_NUMPY_KIND = {"f": "float", "i": "int", "u": "uint", "c": "complex"}


def name_of(dtype: Any) -> str:
    """The name of a string, or of a dtype or scalar type of NumPy, CuPy, PyTorch or JAX."""
    if isinstance(dtype, type) and dtype.__module__ == "numpy":
        dtype = sys.modules["numpy"].dtype(dtype)
    kind = getattr(dtype, "kind", None)
    if kind in _BY_NUMPY_KIND and getattr(dtype, "isbuiltin", 0) == 1:  # NumPy takes microseconds to format a name.
        return f"{_BY_NUMPY_KIND[kind]}{dtype.itemsize * 8}"
    if kind == "V" and dtype.names:
        return RECORDS
    name = dtype.__name__ if isinstance(dtype, type) else str(dtype)
    return name.removeprefix("torch.")


def parse(dtype: object) -> str:
    name = name_of(dtype)
    if name not in SIZES:
        raise ArgumentError(f"unknown dtype {dtype!r}; the dtypes are {', '.join(SIZES)}")
    return name


def integer_range(dtype: str, bits: int = 0) -> tuple[int, int]:
    """The lowest and the highest value. `bits` are for a bit-field, which has fewer than its dtype."""
    count = 1 << (bits or int(dtype.removeprefix("u").removeprefix("int")))
    low = 0 if dtype.startswith("u") else -count // 2
    return low, low + count - 1


def to_numpy(name: str) -> Any:
    """NumPy's dtype. Raises ImportError for bfloat16 and float8 without the ml_dtypes package."""
    import numpy

    if name.startswith(("bfloat", "float8")):
        import ml_dtypes

        return numpy.dtype(getattr(ml_dtypes, name))
    return numpy.dtype(name)
