"""JAX's arrays on a GPU, as inputs.

They are read through DLPack, which has bfloat16 where the array interface does not. Neither protocol would do by
itself: JAX's DLPack does not say that an array is read-only, and XLA reuses an array's memory as soon as it is
dropped, whatever another stream is doing with it.
"""

from __future__ import annotations

from . import dlpack
from .view import ArrayView, Mismatch, Stream

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .view import Location

# What JAX raises for an array that is deleted, sharded or being traced.
_ERRORS = (AttributeError, BufferError, RuntimeError, TypeError)


def locate(array: Any) -> Location | None:
    try:
        ordinal = dlpack.device_of(array)
    except _ERRORS:
        return None
    return None if ordinal is None else (ordinal, 0)


def view_of(array: Any) -> ArrayView | None:
    try:
        array.block_until_ready()
        if dlpack.device_of(array) is None:
            return None
        view = dlpack.read_capsule(array.__dlpack__())
    except _ERRORS as error:
        reason = str(error).partition("\n")[0]
        raise Mismatch("a JAX array that has its values on one device", f"one that does not: {reason}") from None
    view.writable = False
    view.stream = Stream(must_finish=True)
    return view


def fast_reader(sample: Any) -> None:
    return None
