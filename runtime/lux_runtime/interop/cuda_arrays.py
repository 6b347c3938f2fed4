"""Finds the reader for a CUDA array of another library. A reader is imported when its first array comes."""

from __future__ import annotations

import sys

from .view import Mismatch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Protocol

    from . import cupy, jax, protocols, torch
    from .view import ArrayView, FastReader, Location

    class Reader(Protocol):
        def locate(self, value: Any, /) -> Location | None:
            """None if the value is no CUDA array."""

        def view_of(self, value: Any, /) -> ArrayView | None:
            """None if the value is no CUDA array. Raises Mismatch for one that no kernel can take."""

        def fast_reader(self, sample: Any, /) -> FastReader | None: ...

    _READERS: tuple[Reader, ...] = (cupy, jax, protocols, torch)

# A library, which is also the name of its reader here, and the class of its arrays.
_ARRAY_CLASSES = {"torch": "Tensor", "cupy": "ndarray", "jax": "Array"}
_readers: dict[str, Reader] = {}


def library_of(value: Any) -> str:
    for library, class_name in _ARRAY_CLASSES.items():
        if isinstance(value, getattr(sys.modules.get(library), class_name, ())):
            return library
    return "protocols"


def reader_for(value: Any) -> Reader:
    name = library_of(value)
    if name not in _readers:
        _readers[name] = __import__(name, globals(), None, ["view_of"], 1)
    return _readers[name]


def dtype_of(value: Any) -> str | None:
    try:
        view = reader_for(value).view_of(value)
    except Mismatch:
        return None  # The launch refuses it, and names the parameter.
    return view.dtype if view else None
