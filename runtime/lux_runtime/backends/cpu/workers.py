"""Runs the blocks of a launch on all cores.

A worker is the memory for one block at a time, and the library runs it for a few milliseconds in each call. So Python
sees Ctrl-C between calls, and one system thread can keep several blocks going, for those that wait for each other.
"""

import os
import sys
import threading
import time
from collections.abc import Callable
from functools import cache, cached_property
from queue import SimpleQueue

from .library import Library
from .structs import PAGE_BYTES, Event, Launch, Memory, aligned

_FIRST_TURNS = 32  # A launch that ends within these wakes no other thread.
_TURNS = 1024
_SHARED_MARGIN = 1 << 16  # On each side of shared memory, so that a small overrun spoils nothing of ours.
# About what the largest GPU holds at once.
_MAX_BLOCKS_AT_ONCE = 4608
_MAX_THREADS_AT_ONCE = 144 * 2048
_MAX_SPARE_PER_CORE = 2

Handler = Callable[[str, Event], None]

_spare_workers: list[Memory] = []
_spare_launches: list[Memory] = []


@cache
def core_count() -> int:
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def most_blocks_at_once(threads: int) -> int:
    return min(_MAX_BLOCKS_AT_ONCE, _MAX_THREADS_AT_ONCE // threads)


@cache
def _helpers() -> "SimpleQueue[Job]":
    """Start a thread for each other core, and return the queue that they take jobs from."""
    jobs: SimpleQueue[Job] = SimpleQueue()

    def serve() -> None:
        while True:
            jobs.get().help()

    for _ in range(core_count() - 1):
        try:
            threading.Thread(target=serve, name="lux-cpu", daemon=True).start()
        except RuntimeError:  # The system has no more, or Python is shutting down. Launches do without.
            break
    return jobs


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_helpers.cache_clear)


class Layout:
    """All of a launch but its parameters, and where a worker has what. `head` comes before the parameters."""

    def __init__(
        self, library: Library, head: bytes, blocks: int, threads: int, stack_bytes: int, shared_bytes: int
    ) -> None:
        self.library = library
        self.head = head
        self.blocks = blocks
        self.threads = threads
        self.stacks_offset = aligned(library.worker_bytes, PAGE_BYTES)
        self.shared_offset = aligned(self.stacks_offset + stack_bytes + _SHARED_MARGIN, PAGE_BYTES)
        self.worker_bytes = self.shared_offset + shared_bytes + _SHARED_MARGIN


class Job:
    """One launch, as it runs."""

    _worker_count = 0
    _first: tuple[Memory, bytes] | None = None  # The worker that `try_alone` has begun, and the event that it is at.

    def __init__(self, layout: Layout, parameters: bytes | bytearray | memoryview) -> None:
        self._layout = layout
        launch = layout.head + parameters
        self._memory = _take(_spare_launches, len(launch))
        self._memory.data[: len(launch)] = launch

    def try_alone(self) -> bool:
        """Run a few turns in this thread. Tell whether the launch has ended, as a small one does."""
        worker = self._new_worker()
        if name := self._layout.library.work(worker.address, _FIRST_TURNS):
            self._first = worker, name
            return False
        _keep(_spare_workers, worker)
        _keep(_spare_launches, self._memory)
        return True

    @cached_property
    def launch(self) -> Launch:
        return Launch.from_buffer(self._memory.data)

    def run(self, handle: Handler) -> None:
        """Run the blocks that are left: after `try_alone` on all cores, and otherwise on one.

        `handle` gets each event. No thread is left in the kernel when this returns or raises.
        """
        self._handle = handle
        self._is_over = False
        self._is_stalled: dict[int, bool] = {threading.get_ident(): False}  # For each system thread at work.
        self._errors: list[BaseException] = []
        self._helping: list[threading.Lock] = []  # Each helper holds one while it works.
        try:
            if self._first:
                self._go_on(*self._first)
            else:
                self._work([self._new_worker()])
            self._wait_for_helpers()
        finally:
            self._is_over = True
            self._wait_for_helpers()
        if self._errors:
            raise self._errors[0]
        _keep(_spare_launches, self._memory)

    def _go_on(self, worker: Memory, name: bytes) -> None:
        if not self._handle_events(worker, name):
            _keep(_spare_workers, worker)
            return
        if self._has_blocks_left():
            for _ in range(min(core_count(), self._layout.blocks) - 1):
                _helpers().put(self)
        self._work([worker])

    def help(self) -> None:
        lock = threading.Lock()
        with lock:
            self._helping.append(lock)
            try:
                if not self._is_over and self._has_blocks_left():
                    self._work([self._new_worker()])
            except BaseException as error:
                self._errors.append(error)
                self._is_over = True

    def _wait_for_helpers(self) -> None:
        for lock in self._helping:
            while not lock.acquire(timeout=0.1):  # On Windows, only a wait that ends lets Ctrl-C through.
                pass
            lock.release()

    def _has_blocks_left(self) -> bool:
        return bool(self.launch.next_block < self._layout.blocks)

    def _work(self, workers: list[Memory]) -> None:
        """Run workers in turn until no block is left."""
        thread = threading.get_ident()
        self._is_stalled[thread] = False
        while workers and not self._is_over:
            states = list(map(self._run_worker, workers))
            for worker, state in zip(workers.copy(), states, strict=True):
                if state == "done":
                    workers.remove(worker)
                    _keep(_spare_workers, worker)
            self._is_stalled[thread] = set(states) == {"stalled"}
            if self._is_stalled[thread]:
                workers += self._more_workers()

    def _run_worker(self, worker: Memory) -> str:
        """Run a worker for some turns. Return "running", "done", or "stalled" if it only waited for other blocks."""
        event = Event.from_address(worker.address)
        progress = event.progress
        name = self._handle_events(worker, self._layout.library.work(worker.address, _TURNS))
        if name is None:
            return "done"
        return "stalled" if name == b"stalled" and event.progress == progress else "running"

    def _handle_events(self, worker: Memory, name: bytes | None) -> bytes | None:
        """Take a worker from the event that it is at to the end of its turns. Return None if it is done."""
        while name and name not in (b"running", b"stalled") and not self._is_over:
            self._handle(name.decode(), Event.from_address(worker.address))
            name = self._layout.library.work(worker.address, 0)
        return name

    def _more_workers(self) -> list[Memory]:
        """Start more blocks if all that run are waiting, since it may be for those."""
        threads = self._is_stalled.copy()
        if not all(threads.values()) or not self._has_blocks_left():
            time.sleep(0)  # They may wait for a thread that needs this core.
            return []
        self._is_stalled.update(dict.fromkeys(threads, False))
        room = most_blocks_at_once(self._layout.threads) - self._worker_count
        count = min(self._worker_count, self._layout.blocks - self.launch.next_block, room)
        return [self._new_worker() for _ in range(count)]

    def _new_worker(self) -> Memory:
        layout = self._layout
        worker = _take(_spare_workers, layout.worker_bytes)
        self._worker_count += 1
        stacks, shared = worker.address + layout.stacks_offset, worker.address + layout.shared_offset
        layout.library.begin(worker.address, self._memory.address, stacks, shared)
        return worker


def _take(spare: list[Memory], nbytes: int) -> Memory:
    try:
        memory = spare.pop()
    except IndexError:
        return Memory(nbytes)
    return memory if memory.nbytes >= nbytes else Memory(nbytes)


def _keep(spare: list[Memory], memory: Memory) -> None:
    if len(spare) < _MAX_SPARE_PER_CORE * core_count():
        spare.append(memory)
