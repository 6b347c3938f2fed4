"""Ctrl-C may come at any line. What is kept for later calls must still be right."""

import gc
import itertools
import linecache
import sys
from contextlib import suppress
from functools import partial

import numpy as np
import pytest

import lux_runtime as lux
from lux_runtime.launch.allocator import Pool
from support import ROOT
from support.shaders import wgsl

# An interrupt in a finalizer is printed, and goes no further.
pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")

RUNTIME = ROOT / "runtime" / "lux_runtime"
PARTS = ("backends/webgpu", "launch/allocator", "launch/device_array", "launch/generic_path")
WATCHED = tuple(str(RUNTIME / path) for path in PARTS)
FILL = """
    @group(0) @binding(0) var<storage, read_write> out: array<f32>;
    @group(0) @binding(1) var<uniform> value: f32;
    @compute @workgroup_size(1) fn main() { for (var i = 0u; i < arrayLength(&out); i++) { out[i] = value; } }
"""


def interrupt_at(line_count, action):
    """Return whether the action reached that many lines."""
    lines = itertools.count(1)

    def trace(frame, event, _):
        # A tracer is also called between a `with` block and the release of its lock. No signal is handled there.
        is_with = linecache.getline(frame.f_code.co_filename, frame.f_lineno or 0).lstrip().startswith("with ")
        if event == "line" and not is_with and next(lines) == line_count:
            raise KeyboardInterrupt
        return trace if frame.f_code.co_filename.startswith(WATCHED) else None

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        with suppress(KeyboardInterrupt):
            action()
    finally:
        sys.settrace(previous)
    return next(lines) > line_count


def after_each_interrupt(action):
    for line_count in itertools.count(1):
        if not interrupt_at(line_count, action):
            assert line_count > 1
            return
        yield


def zeros():
    return lux.zeros(2, "f", "webgpu")


@pytest.mark.webgpu
@pytest.mark.parametrize("way", ["device array", "new array", "host array", "grid on the device", "capture"])
def test_a_launch_after_an_interrupted_one_has_its_own_scalars_and_arrays(way):
    kernel, scratch, grid = wgsl(FILL), zeros(), lux.to_device(np.ones(3, "I"), "webgpu")
    with lux.capture() as steps:
        kernel(scratch, 2.0, grid=1)
    actions = {
        "device array": partial(kernel, scratch, 2.0, grid=1),
        "new array": lambda: kernel(lux.empty(2, "f", "webgpu"), 2.0, grid=1),
        "host array": partial(kernel, np.zeros(2, "f"), 2.0, grid=1),
        "grid on the device": partial(kernel, scratch, 2.0, grid=grid),
        "capture": steps,
    }
    for _ in range(3):
        actions[way]()
        kernel(scratch, 1.0, grid=1)
    for _ in after_each_interrupt(actions[way]):
        out = zeros()
        kernel(out, 1.0, grid=1)
        assert out.numpy().tolist() == [1, 1]


@pytest.mark.webgpu
def test_a_fill_after_an_interrupted_one_has_its_own_range():
    scratch, out = lux.zeros(8, "B", "webgpu"), lux.zeros(8, "B", "webgpu")
    out[1:3].fill(1)
    for value, _ in enumerate(after_each_interrupt(partial(scratch[2:7].fill, 9))):
        out[1:3].fill(value % 256)
        assert out.numpy().tolist() == [0, value % 256, value % 256, 0, 0, 0, 0, 0]


@pytest.mark.webgpu
def test_an_array_is_not_taken_for_a_dropped_one_that_had_its_id(monkeypatch):
    monkeypatch.setattr("lux_runtime.launch.generic_path.id", lambda _: 0, raising=False)
    kernel, whole = wgsl(FILL), lux.zeros((2, 64), "f", "webgpu")
    dropped = [whole[0]]
    for _ in range(3):
        kernel(dropped[0], 2.0, grid=1)
    assert interrupt_at(1, dropped.clear)
    kernel(whole[1], 1.0, grid=1)
    assert whole.numpy()[:, 0].tolist() == [2, 1]


@pytest.mark.webgpu
def test_an_interrupted_read_does_not_lose_a_fault():
    kernel, out, grid = wgsl(FILL), zeros(), lux.to_device(np.array([2**31, 1, 1], "I"), "webgpu")
    for line_count in itertools.count(1):
        kernel(out, 1.0, grid=grid)
        try:
            interrupt_at(line_count, out.numpy)
        except lux.LaunchError:
            break
        with pytest.raises(lux.LaunchError, match="did not run"):
            out.numpy()
    assert line_count > 1


def test_an_interrupted_pool_gives_no_block_twice_and_can_free_them_all():
    class Memory:
        count = 0

        def __init__(self):
            Memory.count += 1

        def __del__(self):
            Memory.count -= 1

    pool, leases = Pool(), []

    def take(size):
        return pool.take(size, lambda _: (Memory(), None))

    def use():
        for size in (1, 1, 2):
            leases.append(take(size))
        pool.let_go(leases[-1].block)
        pool.free_idle()

    take(1), take(3)
    gc.freeze()  # The collections below then look only at new objects.
    for _ in after_each_interrupt(use):
        leases += [take(1), take(1), take(2)]
        assert len({lease.block.memory for lease in leases}) == len(leases)
        leases.clear()
        pool.free_idle()
        gc.collect()
        assert Memory.count == 0
        take(1), take(3)
    gc.unfreeze()
