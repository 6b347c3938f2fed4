"""The memory that cuLaunchKernelEx reads: arguments, a CUlaunchConfig, attributes, and pointers to the arguments.

What changes between launches comes first, so that one `struct.pack_into` writes all of it.
"""

from __future__ import annotations

import ctypes
import struct

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    # The buffer, and the arguments of cuLaunchKernelEx. ctypes takes those faster as a tuple than one by one.
    Block = tuple[Any, tuple[Any, ...]]

CONFIG = "7I4xQ"  # Grid, block, shared memory and stream.
_COOPERATIVE, _CLUSTER_DIMENSION = 2, 4


def attributes(cooperative: bool, cluster: tuple[int, ...]) -> list[bytes]:
    found = [struct.pack("<I4xi60x", _COOPERATIVE, 1)] if cooperative else []
    return found + ([struct.pack("<I4x3I52x", _CLUSTER_DIMENSION, *(*cluster, 1, 1)[:3])] if cluster else [])


def slot(size: int) -> int:
    return -(-size // 8) * 8


def new(function: Any, sizes: Sequence[int], extras: Sequence[bytes]) -> Block:
    """A block for arguments of these sizes."""
    offsets = [0]
    for size in sizes:
        offsets.append(offsets[-1] + slot(size))
    config = offsets.pop()
    tail = config + struct.calcsize(f"<{CONFIG}")
    listed = b"".join(extras)
    pointers = tail + 16 + len(listed)
    buffer = (ctypes.c_uint64 * (pointers // 8 + len(sizes) + 1))()
    base = ctypes.addressof(buffer)
    layout = f"<QI4x{len(listed)}s{len(sizes)}Q"
    struct.pack_into(layout, buffer, tail, base + tail + 16, len(extras), listed, *(base + at for at in offsets))
    return memoryview(buffer).cast("B"), (pointer(base + config), function, pointer(base + pointers), None)


def filled(function: Any, values: Sequence[bytes], extras: Sequence[bytes], *config: int) -> Block:
    block = new(function, [len(value) for value in values], extras)
    layout = "".join(f"{slot(len(value))}s" for value in values)
    struct.pack_into(f"<{layout}{CONFIG}", block[0], 0, *values, *config)
    return block


def pointer(address: int) -> Any:
    """An address in the form that ctypes passes on with no conversion."""
    return ctypes.c_void_p.from_param(address)
