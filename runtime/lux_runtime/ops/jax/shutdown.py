"""Keeps the process alive until XLA has no more calls of our handler to make."""

import threading
import time
from contextlib import suppress
from pathlib import Path

import jax
import numpy

_PAUSE_SECONDS = 0.002
_IDLE_LOOKS = 5  # One look can miss work that passes from thread to thread.
_PATIENCE_SECONDS = 10  # A thread may have nothing to do with XLA, and never rest.
running_calls: set[int] = set()  # The handler's call frames.


def finish_pending_calls() -> None:
    """Wait for XLA as the process ends.

    XLA runs programs in threads of its own, also those whose results were dropped. If one called the handler while the
    interpreter goes down, Python would end that thread, and XLA would wait for it for good.
    """
    for array in jax.live_arrays():
        with suppress(RuntimeError):
            array.block_until_ready()
    with suppress(RuntimeError):  # JAX may have been told to leave the CPU out.
        _wait_for_this_threads_programs()
    _wait_for_other_threads_programs()


def _wait_for_this_threads_programs() -> None:
    """Run one more program on each CPU device, and one on all. XLA keeps the order in which a thread gives them."""
    cpus = jax.local_devices(backend="cpu")
    on_all = jax.NamedSharding(jax.sharding.Mesh(cpus, "cpus"), jax.sharding.PartitionSpec())
    for place in (*cpus, on_all):
        jax.numpy.negative(jax.device_put(numpy.float32(0), place)).block_until_ready()


def _wait_for_other_threads_programs() -> None:
    """Wait until Linux shows no native thread at work. JAX has no way to wait for another thread's programs."""
    # `threading` lists a native thread as a dummy, once that has run Python code that asks for its thread.
    of_python = {str(thread.native_id) for thread in threading.enumerate() if not thread.name.startswith("Dummy")}
    deadline = time.monotonic() + _PATIENCE_SECONDS
    idle_looks = 0
    while idle_looks < _IDLE_LOOKS and time.monotonic() < deadline:
        time.sleep(_PAUSE_SECONDS)
        others = [task for task in Path("/proc/self/task").glob("[0-9]*") if task.name not in of_python]
        is_busy = running_calls or any(map(_is_at_work, others))
        idle_looks = 0 if is_busy else idle_looks + 1


def _is_at_work(task: Path) -> bool:
    try:
        _, _, state = (task / "stat").read_bytes().rpartition(b") ")
    except OSError:  # It has ended.
        return False
    return not state.startswith(b"S")
