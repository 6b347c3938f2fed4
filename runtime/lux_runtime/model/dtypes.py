"""The element types, by NumPy's names."""

from __future__ import annotations

import sys

from .errors import ArgumentError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# name: (bytes, code for the struct module)
SCALARS = {
    "float16": (2, "e"),
    "bfloat16": (2, "H"),
    "float32": (4, "f"),
    "float64": (8, "d"),
    "int8": (1, "b"),
    "int16": (2, "h"),
    "int32": (4, "i"),
    "int64": (8, "q"),
    "uint8": (1, "B"),
    "uint16": (2, "H"),
    "uint32": (4, "I"),
    "uint64": (8, "Q"),
    "bool": (1, "?"),
}
_BY_KIND = {"f": "float", "i": "int", "u": "uint", "c": "complex"}


def name_of(dtype: Any) -> str:
    """The name of a string, or of a dtype or scalar type of NumPy, CuPy, PyTorch or JAX."""
    if isinstance(dtype, type) and dtype.__module__ == "numpy":
        dtype = sys.modules["numpy"].dtype(dtype)
    kind = getattr(dtype, "kind", None)
    if kind in _BY_KIND and dtype.isbuiltin == 1:  # NumPy takes microseconds to format a name.
        return f"{_BY_KIND[kind]}{dtype.itemsize * 8}"
    if kind == "V" and dtype.names:
        return "struct"
    name = dtype.__name__ if isinstance(dtype, type) else str(dtype)
    return name.removeprefix("torch.")


def parse(dtype: object) -> str:
    name = name_of(dtype)
    if name not in SCALARS:
        raise ArgumentError(f"unknown dtype {dtype!r}; the dtypes are {', '.join(SCALARS)}")
    return name


def to_numpy(name: str) -> Any:
    """NumPy's dtype. Raises ImportError for bfloat16 and float8 without the ml_dtypes package."""
    import numpy

    if name.startswith(("bfloat", "float8")):
        import ml_dtypes

        return numpy.dtype(getattr(ml_dtypes, name))
    return numpy.dtype(name)
