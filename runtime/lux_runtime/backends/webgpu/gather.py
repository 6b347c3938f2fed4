"""The shader that copies an array with any strides."""

import struct
from typing import Any

from ...interop import resident
from ...launch.allocator import Allocator, Gather
from ...launch.device_array import copy_of
from ...model.errors import ArgumentError
from .commands import MAX_BYTES_A_DISPATCH, WORKGROUP_SIZE, Dispatch, WebGpuCommand, bindable, grid_over
from .pipeline import Pipeline, own_pipeline

_MAX_AXES = 32  # No binding can hold an array with more that are longer than 1.
_HEAD = struct.Struct("<6I8x")
_AXIS = struct.Struct("<2I8x")
_UNIFORM_BYTES = _HEAD.size + _MAX_AXES * _AXIS.size
_SHADER = f"""
struct Part {{
    to_start: u32, length: u32, done: u32, first: u32, width: u32, rank: u32,
    axes: array<vec4u, {_MAX_AXES}>,  // The length and the stride of each. A negative stride works by wrapping round.
}}
@group(0) @binding(0) var<storage, read_write> to_words: array<u32>;
@group(0) @binding(1) var<storage, read> from_words: array<u32>;
@group(0) @binding(2) var<uniform> part: Part;

fn origin_of(byte: u32) -> u32 {{
    var index = byte / part.width;
    var origin = part.first;
    for (var axis = 0u; axis < part.rank; axis++) {{
        origin += index % part.axes[axis].x * part.axes[axis].y;
        index /= part.axes[axis].x;
    }}
    return origin;
}}

// One thread a word.
@compute @workgroup_size({WORKGROUP_SIZE})
fn main(@builtin(global_invocation_id) id: vec3u) {{
    let index = part.to_start / 4 + id.x;
    let end = part.to_start + part.length;
    if 4 * index >= end {{ return; }}
    var word = to_words[index];
    for (var at = max(4 * index, part.to_start); at < min(4 * index + 4, end); at += part.width) {{
        let origin = origin_of(part.done + at - part.to_start);
        word = insertBits(word, from_words[origin / 4] >> (origin % 4 * 8), at % 4 * 8, part.width * 8);
    }}
    to_words[index] = word;
}}
"""


def load(device: Any) -> Pipeline:
    return own_pipeline(device, _SHADER, _UNIFORM_BYTES)


def with_two_buffers(device: Allocator, gather: Gather) -> Gather:
    """Copy the source first if it is in the target's buffer. WebGPU cannot bind one as both read and read_write."""
    if gather.span.memory is not gather.target.memory:
        return gather
    apart = copy_of(device, gather.span.array)
    return gather.replace(span=resident.view_of(apart, device.backend))


def command(pipeline: Pipeline, gather: Gather) -> WebGpuCommand:
    """Make the command of a copy between two buffers."""
    target, span, device = gather.target, gather.span, gather.target.device
    from_words = bindable(device, span.memory, span.offset, span.nbytes)
    nbytes, limit = max(from_words.size, target.nbytes), device.limits["max-storage-buffer-binding-size"]
    if nbytes > limit:
        need = f"a view that spans at most the device's max-storage-buffer-binding-size, {limit:,} bytes"
        raise ArgumentError(f"lux.contiguous on webgpu needs {need}; got {nbytes:,}")
    first = span.offset + gather.first - from_words.offset
    axes = b"".join([_AXIS.pack(length, stride % 2**32) for length, stride in gather.axes])
    steps = []
    for done in range(0, target.nbytes, MAX_BYTES_A_DISPATCH):
        start, length = target.offset + done, min(MAX_BYTES_A_DISPATCH, target.nbytes - done)
        to_words = bindable(device, target.memory, start, length)
        head = _HEAD.pack(start - to_words.offset, length, done, first, gather.width, len(gather.axes))
        part = (head + axes).ljust(_UNIFORM_BYTES, b"\0")
        resources = [((0, 0), to_words), ((0, 1), from_words)]
        steps.append(Dispatch(pipeline, resources, {(0, 2): part}, grid_over(start, length)))
    return WebGpuCommand("lux.contiguous", steps, gather)
