"""Fills and copies. WebGPU's own work on whole words, and fill only with zeros. A small shader does the rest."""

from __future__ import annotations

import struct
from functools import cached_property

from ...interop.view import WORD_BYTES
from .commands import Clear, Command, Copy, Dispatch, bindable, has_its_words, padded, words_of
from .pipeline import Pipeline, own_pipeline

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ...interop.view import ArrayView

_WORKGROUP_SIZE = 256
_MAX_BYTES_A_DISPATCH = 32 << 20  # Within the least that a device may offer for a binding, and for a grid.
_SPAN = struct.Struct("<4I")
_SHADER = f"""
struct Span {{ to_start: u32, length: u32, from_start: u32, period: u32 }}
@group(0) @binding(0) var<storage, read_write> to_words: array<u32>;
@group(0) @binding(1) var<storage, read> from_words: array<u32>;
@group(0) @binding(2) var<uniform> span: Span;

// One thread a word. The source repeats after `period` bytes.
@compute @workgroup_size({_WORKGROUP_SIZE})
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


class ByteCopies:
    def __init__(self, device: Any) -> None:
        self._device = device

    def fill(self, view: ArrayView, element: bytes) -> Command:
        if has_its_words(view) and not any(element):
            return Command("fill", [Clear(words_of(view))], view)
        source = self._buffer_with(element)
        chunk = max(1, _MAX_BYTES_A_DISPATCH // len(element)) * len(element)
        steps = [
            self._dispatch(view.memory, view.offset + done, source, 0, min(chunk, view.nbytes - done), len(element))
            for done in range(0, view.nbytes, chunk)
        ]
        return Command("fill", steps, view)

    def copy(self, target: ArrayView, source: ArrayView) -> Command:
        if has_its_words(target) and not source.offset % WORD_BYTES:
            return Command("copy", [Copy(words_of(target), words_of(source))], (target, source))
        return Command("copy", self._copying(target, source.memory, source.offset), (target, source))

    def write(self, target: ArrayView, data: Any) -> Command:
        return Command("write", self._copying(target, self._buffer_with(data), 0), target)

    def _copying(self, target: ArrayView, source: Any, source_offset: int) -> list[Dispatch]:
        steps = []
        for done in range(0, target.nbytes, _MAX_BYTES_A_DISPATCH):
            length = min(_MAX_BYTES_A_DISPATCH, target.nbytes - done)
            steps.append(
                self._dispatch(target.memory, target.offset + done, source, source_offset + done, length, length)
            )
        return steps

    def _dispatch(self, target: Any, to_start: int, source: Any, from_start: int, length: int, period: int) -> Dispatch:
        to_words = bindable(self._device, target, to_start, length)
        from_words = bindable(self._device, source, from_start, period)
        span = _SPAN.pack(to_start - to_words.offset, length, from_start - from_words.offset, period)
        word_count = padded(to_start % WORD_BYTES + length) // WORD_BYTES
        grid = -(-word_count // _WORKGROUP_SIZE), 1, 1
        return Dispatch(self._pipeline, [((0, 0), to_words), ((0, 1), from_words)], {(0, 2): span}, grid)

    def _buffer_with(self, data: Any) -> Any:
        return self._device.create_buffer_with_data(data=data, usage="STORAGE")

    @cached_property
    def _pipeline(self) -> Pipeline:
        return own_pipeline(self._device, _SHADER, _SPAN.size)
