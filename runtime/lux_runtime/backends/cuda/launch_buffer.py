"""The memory that cuLaunchKernelEx reads.

It holds the parameter block, a CUlaunchConfig, the launch attributes, and a pointer to each parameter.
What changes between launches comes first, so that one `struct.pack_into` writes all of it.
"""

from __future__ import annotations

import ctypes
import struct

from ...launch.plan import ADDRESS_BYTES
from ...model.signature import triple

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from ...launch.checked import Geometry
    from ...launch.plan import LaunchPlan

    # The memory, and the four arguments of cuLaunchKernelEx. A tuple is the fastest thing to unpack.
    LaunchBuffer = tuple[bytearray, tuple[Any, ...]]

# A CUlaunchConfig is seven sizes (the grid, the block and the shared memory), the stream, and the attributes.
_SIZE_COUNT = 7
_CONFIG_HEAD = f"{_SIZE_COUNT}I4xQ"
_STREAM_AT = 32
_CONFIG_HEAD_BYTES = 40
_CONFIG_TAIL = "QI4x"
_CONFIG_BYTES = 56
_ATTRIBUTE_BYTES = 72
_ATTRIBUTE_COOPERATIVE = 2
_ATTRIBUTE_CLUSTER_DIMENSION = 4


def as_pointer(address: int) -> Any:
    """An address in the form that ctypes passes on with no conversion."""
    return ctypes.c_void_p.from_param(address)


def attribute_bytes(geometry: Geometry) -> bytes:
    attributes = []
    if geometry.cooperative:
        attributes.append(struct.pack("<I4xi60x", _ATTRIBUTE_COOPERATIVE, 1))
    if geometry.cluster:
        attributes.append(struct.pack("<I4x3I52x", _ATTRIBUTE_CLUSTER_DIMENSION, *triple(geometry.cluster)))
    return b"".join(attributes)


def parameter_offsets(plan: LaunchPlan) -> list[int]:
    """In the order in which the kernel was compiled."""
    return sorted([slot.offset for slot in plan.slots])


def new(plan: LaunchPlan, function: Any, geometry: Geometry) -> LaunchBuffer:
    """A buffer with its attributes and its pointers in place. The parameters, sizes and stream are yet to come."""
    attributes = attribute_bytes(geometry)
    config_at = plan.parameter_bytes
    attributes_at = config_at + _CONFIG_BYTES
    pointers_at = attributes_at + len(attributes)
    memory = bytearray(pointers_at + ADDRESS_BYTES * len(plan.slots))  # A ctypes array would need a new class.
    base = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    struct.pack_into(
        f"<{_CONFIG_TAIL}{len(attributes)}s{len(plan.slots)}Q",
        memory,
        config_at + _CONFIG_HEAD_BYTES,
        base + attributes_at,
        len(attributes) // _ATTRIBUTE_BYTES,
        attributes,
        *[base + offset for offset in parameter_offsets(plan)],
    )
    return memory, (as_pointer(base + config_at), function, as_pointer(base + pointers_at), None)


def parameter_layout(plan: LaunchPlan, values: Sequence[tuple[int, str, str]]) -> tuple[str, list[str]]:
    """For a fast path, given each value's offset, code and expression: the block's format, and its expressions.

    What lies between the values is written as zeros.
    """
    layout, ordered, end = "<", [], 0
    for offset, code, expression in sorted(values):
        layout += f"{offset - end}x{code}" if offset != end else code
        ordered.append(expression)
        end = offset + struct.calcsize(f"<{code}")
    return f"{layout}{plan.parameter_bytes - end}x", ordered


def config_layout(varying_count: int, constant_sizes: Sequence[int]) -> tuple[str, bytes]:
    """The head of the config for a fast path: the sizes that vary, one value for the rest, then the stream."""
    constants = struct.pack(f"<{_SIZE_COUNT - varying_count}I4x", *constant_sizes)
    return f"{varying_count}I{len(constants)}sQ", constants


def config_values(plan: LaunchPlan, sizes: Sequence[str], stream: str) -> list[tuple[int, str, str]]:
    """The head of the config for the native launcher: the offset, the code and the expression of each value."""
    placed_sizes = [(plan.parameter_bytes + 4 * index, "I", size) for index, size in enumerate(sizes)]
    return [*placed_sizes, stream_value(plan, stream)]


def stream_value(plan: LaunchPlan, stream: str) -> tuple[int, str, str]:
    return plan.parameter_bytes + _STREAM_AT, "Q", stream


def varying_bytes(plan: LaunchPlan) -> int:
    """Of the part that changes between launches: the parameters, the sizes and the stream."""
    return plan.parameter_bytes + _CONFIG_HEAD_BYTES


def filled(
    plan: LaunchPlan, function: Any, geometry: Geometry, values: Sequence[tuple[int, bytes]], stream: int
) -> LaunchBuffer:
    """Each value comes with its offset."""
    memory, _ = buffer = new(plan, function, geometry)
    for offset, value in values:
        memory[offset : offset + len(value)] = value
    sizes = *geometry.grid, *geometry.block, geometry.shared
    struct.pack_into(f"<{_CONFIG_HEAD}", memory, plan.parameter_bytes, *sizes, stream)
    return buffer


def with_block(plan: LaunchPlan, function: Any, geometry: Geometry, block: bytes, stream: int) -> LaunchBuffer:
    """`block` is the part that `varying_bytes` counts."""
    memory, _ = buffer = new(plan, function, geometry)
    memory[: len(block)] = block
    struct.pack_into("<Q", memory, plan.parameter_bytes + _STREAM_AT, stream)
    return buffer
