"""WebGPU skips a dispatch whose grid is on the device and over the limit. So a small shader looks at it first."""

from __future__ import annotations

import struct
from functools import partial

from ...interop.view import WORD_BYTES
from .alarms import new_alarm
from .commands import Dispatch, bindable
from .pipeline import own_pipeline

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .commands import Range

_GIVEN = struct.Struct("<2I8x")
_SHADER = """
struct Given { start: u32, limit: u32 }
@group(0) @binding(0) var<storage, read_write> alarm: vec4u;
@group(0) @binding(1) var<storage, read> words: array<u32>;
@group(0) @binding(2) var<uniform> given: Given;

@compute @workgroup_size(1)
fn main() {
    let grid = vec3(words[given.start], words[given.start + 1], words[given.start + 2]);
    if any(grid > vec3(given.limit)) && all(grid > vec3(0u)) { alarm = vec4(1u, grid); }
}
"""


class GridCheck:
    """For one kernel."""

    def __init__(self, device: Any, label: str) -> None:
        self._device = device
        self._limit = device.limits["max-compute-workgroups-per-dimension"]
        self._pipeline = own_pipeline(device, _SHADER, _GIVEN.size)
        self._alarm = new_alarm(device, (0, 0, 0), partial(_message, label, self._limit))

    def dispatch_for(self, grid: Range) -> Dispatch:
        words = bindable(self._device, *grid)
        given = _GIVEN.pack((grid.offset - words.offset) // WORD_BYTES, self._limit)
        resources = [((0, 0), self._alarm.buffer), ((0, 1), words)]
        return Dispatch(self._pipeline, resources, {(0, 2): given}, (1, 1, 1), self._alarm)


def _message(label: str, limit: int, *grid: int) -> str:
    return (
        f"{label} did not run: its grid on the device was {grid}, over the max-compute-workgroups-per-dimension of "
        f"{limit}. Cap the grid where it is written, as in min(groups, {limit}u), and loop in the kernel"
    )
