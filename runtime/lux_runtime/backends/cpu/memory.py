"""Memory that is aligned as a GPU's is."""

import ctypes
from collections.abc import Iterable

from ...interop.host import ALL_OF_MEMORY
from ...model.errors import LaunchError

ALIGNMENT = 256  # That of each allocation on a GPU.
_MIN_MARGIN = 1024 * 16  # What one block stores if its kernel lacks a bounds check, which a GPU mostly forgives.
_MAX_MARGIN = 1 << 20
SMALL_BYTES = 1 << 16  # A smaller array costs little to copy, and an overrun of it would spoil Python's heap.
_MAX_SPARE = 16


class Buffer:
    """Bytes whose values are not set. An access that runs over them lands in a margin, and in no other array."""

    def __init__(self, nbytes: int) -> None:
        import numpy

        margin = min(max(nbytes, _MIN_MARGIN), _MAX_MARGIN)
        try:
            self._array = numpy.empty(margin + ALIGNMENT + nbytes + margin, numpy.uint8)
        except (MemoryError, ValueError):
            raise LaunchError(f"the CPU cannot allocate {nbytes:,} bytes") from None
        start = ctypes.addressof(ctypes.c_char.from_buffer(self._array, margin))  # type: ignore[arg-type]
        self.address = start + -start % ALIGNMENT
        self.nbytes = nbytes


_spare: list[Buffer] = []


def recycled(nbytes: int) -> Buffer:
    """Return a buffer of at least this size. A small one may have served before."""
    if nbytes > SMALL_BYTES:
        return Buffer(nbytes)
    try:
        return _spare.pop()
    except IndexError:
        return Buffer(SMALL_BYTES)


def recycle(buffers: Iterable[Buffer]) -> None:
    for buffer in buffers:
        if buffer.nbytes == SMALL_BYTES and len(_spare) < _MAX_SPARE:
            _spare.append(buffer)


def bytes_at(address: int, nbytes: int) -> memoryview:
    """View memory that something else keeps alive."""
    return memoryview(ALL_OF_MEMORY.from_address(address)).cast("B")[:nbytes]
