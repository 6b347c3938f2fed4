"""Work on a WebGPU device, as plain data. A command is a list of operations, and what must stay alive for them."""

import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from ...interop.view import WORD_BYTES, ArrayView
from ...launch.plan import Triple
from .pipeline import Pipeline, own_pipeline

Binding = tuple[int, ...]  # (group, binding)
Resources = Sequence[tuple[Binding, Any]]

WORKGROUP_SIZE = 256
MAX_BYTES_A_DISPATCH = 32 << 20  # Within the least that a device may offer for a binding, and for a grid.
_SPAN = struct.Struct("<4I")
_COPY_SHADER = f"""
struct Span {{ to_start: u32, length: u32, from_start: u32, period: u32 }}
@group(0) @binding(0) var<storage, read_write> to_words: array<u32>;
@group(0) @binding(1) var<storage, read> from_words: array<u32>;
@group(0) @binding(2) var<uniform> span: Span;

// One thread a word. The source repeats after `period` bytes.
@compute @workgroup_size({WORKGROUP_SIZE})
fn main(@builtin(global_invocation_id) id: vec3u) {{
    let index = span.to_start / 4 + id.x;
    let end = span.to_start + span.length;
    if 4 * index >= end {{ return; }}
    var word = to_words[index];
    for (var at = max(4 * index, span.to_start); at < min(4 * index + 4, end); at++) {{
        let origin = span.from_start + (at - span.to_start) % span.period;
        word = insertBits(word, from_words[origin / 4] >> (origin % 4 * 8), at % 4 * 8, 8u);
    }}
    to_words[index] = word;
}}
"""


class Range(NamedTuple):
    """Some whole words of a buffer."""

    buffer: Any
    offset: int
    size: int

    @property
    def uid(self) -> tuple[int, int, int]:
        """A key for the range, like the one that each of wgpu's objects has."""
        return self.buffer.uid, self.offset, self.size


class Alarm(NamedTuple):
    """A buffer of four words. A shader sets the first to tell of a fault."""

    buffer: Any
    message: Callable[..., str]  # It is given the other three.


class Dispatch(NamedTuple):
    pipeline: Pipeline
    resources: Resources  # Each is one of wgpu's objects, or a Range.
    uniforms: Mapping[Binding, bytes | bytearray]
    grid: Triple | Range  # A Range holds the three numbers on the device.
    alarm: Alarm | None = None  # One whose buffer is among the resources.


class BufferClear(NamedTuple):
    target: Range


class BufferCopy(NamedTuple):
    target: Range
    source: Range


Operation = Dispatch | BufferClear | BufferCopy


class Bound(NamedTuple):
    """A dispatch whose bind groups are made."""

    pipeline: Any  # wgpu's.
    groups: list[Any]
    grid: Triple | Range


Pass = list[Bound] | BufferClear | BufferCopy


class WebGpuCommand(NamedTuple):
    label: str  # For messages.
    steps: Sequence[Operation]
    kept: object = None


def padded(nbytes: int) -> int:
    return nbytes + -nbytes % WORD_BYTES


def words_of(view: ArrayView) -> Range:
    """Return the words that hold any of the view's bytes."""
    start = view.offset - view.offset % WORD_BYTES
    return Range(view.memory, start, padded(view.offset + view.nbytes) - start)


def bindable(device: Any, buffer: Any, start: int, length: int) -> Range:
    """Return the least range that holds these bytes and can be bound."""
    offset = start - start % device.limits["min-storage-buffer-offset-alignment"]
    return Range(buffer, offset, padded(start + length) - offset)


def grid_over(start: int, length: int) -> Triple:
    """Return the grid of one of our shaders, with a thread for each word that holds any of these bytes."""
    word_count = padded(start % WORD_BYTES + length) // WORD_BYTES
    return -(-word_count // WORKGROUP_SIZE), 1, 1


def has_its_words(view: ArrayView) -> bool:
    """Tell whether a view's words hold nothing of another array."""
    return not (view.offset % WORD_BYTES or view.shares_last_word)


def resource_for(view: ArrayView) -> Any:
    """Return what to bind for a view: the buffer itself, unless the view is a slice of it."""
    words = words_of(view)
    return view.memory if words.size == view.memory.size else words


def object_of(resource: Any) -> Any:
    return resource.buffer if type(resource) is Range else resource


def unbound_buffers(step: Operation) -> list[Any]:
    """Return the buffers that an operation uses with no bind group."""
    if isinstance(step, Dispatch):
        return [step.grid.buffer] if isinstance(step.grid, Range) else []
    return [words.buffer for words in step]


def resources_in(step: Operation) -> list[Any]:
    """Return those of wgpu's objects in an operation that a caller may have given."""
    bound = step.resources if isinstance(step, Dispatch) else ()
    return [object_of(resource) for _, resource in bound] + unbound_buffers(step)


def alarms_in(steps: Sequence[Operation]) -> list[Alarm]:
    return [step.alarm for step in steps if isinstance(step, Dispatch) and step.alarm]


def written_by(steps: Sequence[Operation]) -> Iterator[Any]:
    """Yield wgpu's objects that the steps may write."""
    for step in steps:
        if not isinstance(step, Dispatch):
            yield step.target.buffer
            continue
        for binding, resource in step.resources:
            if binding in step.pipeline.written_bindings:
                yield object_of(resource)


class ByteCopies:
    """Makes fills and copies. WebGPU's own work on whole words, and fill only with zeros. A shader does the rest."""

    def __init__(self, device: Any) -> None:
        self._device = device

    def fill(self, view: ArrayView, element: bytes) -> WebGpuCommand:
        if has_its_words(view) and not any(element):
            return WebGpuCommand("fill", [BufferClear(words_of(view))], view)
        source = self._buffer_with(element)
        chunk = max(1, MAX_BYTES_A_DISPATCH // len(element)) * len(element)
        steps = [
            self._dispatch(view.memory, view.offset + done, source, 0, min(chunk, view.nbytes - done), len(element))
            for done in range(0, view.nbytes, chunk)
        ]
        return WebGpuCommand("fill", steps, view)

    def copy(self, target: ArrayView, source: ArrayView) -> WebGpuCommand:
        if has_its_words(target) and not source.offset % WORD_BYTES:
            return WebGpuCommand("copy", [BufferCopy(words_of(target), words_of(source))], (target, source))
        return WebGpuCommand("copy", self._copying(target, source.memory, source.offset), (target, source))

    def write(self, target: ArrayView, data: Any) -> WebGpuCommand:
        return WebGpuCommand("write", self._copying(target, self._buffer_with(data), 0), target)

    def _copying(self, target: ArrayView, source: Any, source_offset: int) -> list[Dispatch]:
        steps = []
        for done in range(0, target.nbytes, MAX_BYTES_A_DISPATCH):
            length = min(MAX_BYTES_A_DISPATCH, target.nbytes - done)
            to_start, from_start = target.offset + done, source_offset + done
            steps.append(self._dispatch(target.memory, to_start, source, from_start, length, length))
        return steps

    def _dispatch(self, target: Any, to_start: int, source: Any, from_start: int, length: int, period: int) -> Dispatch:
        to_words = bindable(self._device, target, to_start, length)
        from_words = bindable(self._device, source, from_start, period)
        span = _SPAN.pack(to_start - to_words.offset, length, from_start - from_words.offset, period)
        grid = grid_over(to_start, length)
        return Dispatch(self._pipeline, [((0, 0), to_words), ((0, 1), from_words)], {(0, 2): span}, grid)

    def _buffer_with(self, data: Any) -> Any:
        return self._device.create_buffer_with_data(data=data, usage="STORAGE")

    @cached_property
    def _pipeline(self) -> Pipeline:
        return own_pipeline(self._device, _COPY_SHADER, _SPAN.size)
