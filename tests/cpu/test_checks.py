"""Each planted bug is found, at its lines."""

import re

import numpy as np
import pytest

from lux_runtime import LaunchError
from lux_runtime.backends.cpu.module import Module
from support.cpu_kernels import launch, library_of, poisoned, random_ints, text_of

FAULTS = {
    "writes_after": "thread (63, 0, 0) of block (1, 0, 0) writes 4 bytes out of bounds, at byte 512 of the argument arg1",
    "reads_before": "thread (0, 0, 0) of block (0, 0, 0) reads 4 bytes out of bounds, at byte -4 of the argument arg0",
    "overruns_a_variable": "at byte 16 of the variable table, which has 16",
    "overruns_shared": "at byte 256 of the shared variable first, which has 256",
    "underruns_dynamic": "at byte -4 of the dynamic shared memory",
    "overruns_local": "outside its own local memory",
    "writes_a_constant": "writes constant memory, at byte 4 of the variable constants",
    "is_misaligned": "must be a multiple of 16: byte 4 of the argument arg0",
    "lacks_a_barrier": "of the shared variable values, which has 256, in a race with thread",
    "lacks_a_warp_sync": "They are in one warp, so a GPU may hide it",
    "overwrites_for_an_earlier_reader": "in a race with thread",
    "blocks_write_one_place": "in a race with thread (0, 0, 0) of block (0, 0, 0), which writes it",
    "bytes_overlap": "writes byte 3 of the argument arg1",
    "clears_during_atomics": "atomically updates byte 0 of the argument arg1",
    "lacks_a_fence": "in a race with thread (0, 0, 0) of block (0, 0, 0)",
    "skips_a_barrier": "a barrier that not all threads reach: thread (40, 0, 0) went past it",
    "has_two_barriers": "a barrier that not all threads reach",
    "deadlocks": "waits for threads that never come",
    "is_not_in_its_mask": "is not in the mask",
    "reads_unwritten": "of block (1, 0, 0) reads shared memory that nothing wrote, at byte 252",
    "lacks_a_wait": "reads the target of a cp.async before its wait",
    "copies_over_a_copy": "writes the target of a cp.async before its wait",
    "recurses": "ran out of stack",
}


def lines_of(name):
    lines = enumerate(text_of("faulty.cu").splitlines(), 1)
    return {f"k.cu:{number}" for number, line in lines if line.endswith(f"// {name}")}


def run(name, checks=True, **options):
    x, out = random_ints(128), poisoned(128)
    launch(Module(library_of("faulty.cu", checks)), name, x, out, 1, grid=2, block=64, shared_bytes=256, **options)
    return x, out


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_bug_is_found_at_its_lines(name):
    with pytest.raises(LaunchError) as error:
        run(name)
    assert FAULTS[name] in str(error.value)
    assert set(re.findall(r"k\.cu:\d+", str(error.value))) == lines_of(name)


@pytest.mark.parametrize("line", sorted(lines_of("lacks_a_barrier")))
def test_either_line_allows_a_race_and_no_other_does(line):
    run("lacks_a_barrier", allowed_races=[line])
    with pytest.raises(LaunchError, match="race"):
        run("lacks_a_barrier", allowed_races=[line[:-1], line[1:], f"{line}0"])


def test_a_race_between_blocks_is_not_put_down_to_a_warp():
    with pytest.raises(LaunchError, match=r"which writes it at \S+ If that is harmless"):
        run("blocks_write_one_place")


def test_a_read_of_unwritten_memory_is_allowed_as_its_error_says():
    with pytest.raises(LaunchError) as error:
        run("reads_unwritten")
    (line,) = re.findall(r'add "(.*)" to allow-races', str(error.value))
    run("reads_unwritten", allowed_races=[line])


def test_a_race_that_a_gpu_hides_by_running_warps_together_is_hidden_too_but_still_found():
    x, out = run("reuses_a_slot", checks=False)
    totals = [32 * (x[0] ^ np.bitwise_xor.reduce(np.resize(x, steps))) for steps in (500, 1000)]
    assert (out.reshape(2, 2, 32) == np.reshape(totals, (2, 1))).all()
    with pytest.raises(LaunchError, match="race"):
        run("reuses_a_slot")


def test_a_skipped_barrier_can_be_allowed():
    _, out = run("skips_a_barrier", allowed_races=lines_of("skips_a_barrier"))
    assert (out == 1).all()


def test_two_arguments_in_the_same_memory_share_their_history():
    x = random_ints(129)
    with pytest.raises(LaunchError, match="race"):
        launch(Module(library_of("faulty.cu", True)), "reads_before", x[:-1], x[1:], 0, block=64)


def test_without_checks_a_deadlock_is_still_an_error_and_a_missing_wait_still_shows():
    with pytest.raises(LaunchError, match="never come"):
        run("deadlocks", checks=False)
    x, out = run("lacks_a_wait", checks=False)
    assert not np.array_equal(x, out)
