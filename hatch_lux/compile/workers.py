"""Executors for jobs: child processes here, or a Dask cluster.

`ProcessPoolExecutor` will not do. It imports the main module again, which may be a setup.py. And when wgpu or
a compiler kills a worker, it fails every job, where we want to name the one file and go on.
"""

import os
import pickle
import queue
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, ParamSpec, TypeVar

from ..errors import BuildError, ConfigError

P = ParamSpec("P")
T = TypeVar("T")
_START = """\
import pickle, sys
sys.path[:] = pickle.load(sys.stdin.buffer)
from hatch_lux.compile.workers import serve
serve()
"""


class WorkerDied(Exception):
    """Its argument is what the worker printed."""


def serve() -> None:
    # Libraries print, and must not do so into the replies.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    with suppress(EOFError, KeyboardInterrupt):
        while True:
            function, args, kwargs = pickle.load(sys.stdin.buffer)
            pickle.dump(function(*args, **kwargs), replies)
            replies.flush()


class _Worker:
    def __init__(self) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115  (it lives as long as the worker)
        pipe, environment = subprocess.PIPE, {**os.environ, "RUST_BACKTRACE": "0"}
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _START], stdin=pipe, stdout=pipe, stderr=self._log, env=environment
        )
        self._send(sys.path)

    def _send(self, message: object) -> None:
        assert self._process.stdin
        self._process.stdin.write(pickle.dumps(message))
        self._process.stdin.flush()

    def call(self, *message: object) -> Any:
        assert self._process.stdout
        try:
            self._send(message)
            return pickle.load(self._process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            status = self._process.wait()
            self._log.seek(0)
            printed = self._log.read().decode(errors="replace")[-4000:]
            self.stop()
            raise WorkerDied(f"{printed}\n(exit status {status})".strip()) from None

    def stop(self) -> None:
        with suppress(OSError), self._process, self._log:
            self._process.kill()


class ChildProcesses(ThreadPoolExecutor):
    """Each thread drives a child process, started when it is first needed."""

    def __init__(self, count: int) -> None:
        super().__init__(count)
        self.count = count
        self._idle: queue.SimpleQueue[_Worker] = queue.SimpleQueue()

    def submit(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        return super().submit(self._call, function, args, kwargs)

    def _call(self, *message: object) -> Any:
        try:
            worker = self._idle.get_nowait()
        except queue.Empty:
            worker = _Worker()
        result = worker.call(*message)
        self._idle.put(worker)
        return result

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = True) -> None:
        super().shutdown(wait, cancel_futures=cancel_futures)
        while not self._idle.empty():
            self._idle.get().stop()


def local() -> ChildProcesses:
    setting = os.environ.get("LUX_JOBS", "").strip()
    if setting and not (setting.isdecimal() and int(setting) > 0):
        raise ConfigError(f"LUX_JOBS needs a positive integer; got {setting!r}")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return ChildProcesses(int(setting or cores or 1))


@contextmanager
def for_compiling(here: Executor) -> Iterator[Executor]:
    address = os.environ.get("LUX_SCHEDULER", "").strip()
    if not address:
        yield here
        return
    try:
        from distributed import Client
    except ImportError:
        raise BuildError("LUX_SCHEDULER needs Dask: pip install distributed") from None
    try:
        client = Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise BuildError(f"cannot reach the scheduler {address} of LUX_SCHEDULER: {error}") from None
    with client:
        yield client.get_executor(pure=False)
