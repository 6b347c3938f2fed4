"""The worker processes. Each serves one thread at a time, and stays for the next job, since Triton is slow to import.

A job and its results are files in a folder of their own. The worker is sent the folder's name, and answers with the
exit status of the job.
"""

import atexit
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from lux_runtime.model.errors import BackendUnavailable

from .. import processes
from . import installed, worker
from .worker import files

# The worker's folder becomes a package of its own, so that nothing around it is imported. It may be in a zip file.
_START = """
import sys, types
package = sys.modules["lux_worker"] = types.ModuleType("lux_worker")
package.__path__ = [sys.argv[1]]
sys.path += sys.argv[2:]
from lux_worker import server
server.serve()
"""
_NEEDED_TO_START_PYTHON = ("PYTHONHOME", "LD_LIBRARY_PATH", "SYSTEMROOT")
_FIXED_VARIABLES = {"PATH": os.defpath, "PYTHONHASHSEED": "0", "PYTHONUTF8": "1", "TRITON_BACKENDS_IN_TREE": "1"}


class Outcome(NamedTuple):
    status: int  # The exit status, or minus a signal's number.
    reply: dict[str, Any]  # Empty after a crash.
    cubin: bytes
    log: str  # All that was printed.


class _Setup(NamedTuple):
    """What a worker cannot change once it has imported Triton."""

    variables: dict[str, str]
    import_path: list[str]


class _Worker:
    def __init__(self, setup: _Setup) -> None:
        self.setup = setup
        self._scratch = Path(tempfile.mkdtemp(prefix="lux-triton-"))
        inherited = {name: os.environ[name] for name in _NEEDED_TO_START_PYTHON if name in os.environ}
        environment = {**inherited, **_FIXED_VARIABLES, "HOME": str(self._scratch), **setup.variables}
        flags = "-SPB" if sys.dont_write_bytecode else "-SP"
        command = [sys.executable, flags, "-c", _START, os.path.abspath(worker.__path__[0]), *setup.import_path]
        with open(self._scratch / files.LOG, "wb") as log:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log, "bufsize": 0}
            self.child = processes.Child(command, str(self._scratch), environment, cwd=self._scratch, **pipes)

    def run(self, job: Mapping[str, Any]) -> Outcome:
        with tempfile.TemporaryDirectory(dir=self._scratch, ignore_cleanup_errors=True) as name:
            folder = Path(name)
            (folder / files.JOB).write_text(json.dumps(job))
            answer = self._ask(folder.name)
            if not answer:
                log = _content(self._scratch / files.LOG) + _content(folder / files.LOG)
                return Outcome(self.child.process.wait(), {}, b"", log.decode(errors="replace"))
            status = int(answer)
            reply = b"" if status else _content(folder / files.REPLY)
            log = _content(folder / files.LOG)
            cubin = _content(folder / files.CUBIN)
            return Outcome(status, json.loads(reply or "{}"), cubin, log.decode(errors="replace"))

    def _ask(self, line: str) -> bytes:
        process = self.child.process
        assert process.stdin and process.stdout
        try:
            process.stdin.write(f"{line}\n".encode())
        except BrokenPipeError:
            return b""
        return process.stdout.readline()

    def is_alive(self) -> bool:
        return self.child.process.poll() is None and self._scratch.is_dir()

    def stop(self) -> None:
        with self.child.process:
            self.child.kill()
        shutil.rmtree(self._scratch, ignore_errors=True)


_lock = threading.Lock()
_workers: list[_Worker] = []
_idle: list[_Worker] = []


def run(job: Mapping[str, Any], variables: dict[str, str]) -> Outcome:
    """Run a job in a worker that has these environment variables, and none of the user's."""
    if getattr(sys, "frozen", False) or not sys.executable:
        raise BackendUnavailable("this program has no Python interpreter to run Triton in: precompile the variant")
    import_path = [*map(os.path.abspath, sys.path), os.path.dirname(installed.triton_folder())]
    taken = _take(_Setup(variables, import_path))
    try:
        outcome = taken.run(job)
    except BaseException:
        with _lock:
            _stop(taken)
        raise
    with _lock:
        _idle.append(taken)
    return outcome


def _take(setup: _Setup) -> _Worker:
    """Return an idle worker with this setup, or else a new one in place of the longest idle."""
    with _lock:
        for candidate in _idle:
            if candidate.setup == setup and candidate.is_alive():
                _idle.remove(candidate)
                return candidate
        if _idle:
            _stop(_idle.pop(0))
        _workers.append(_Worker(setup))
        return _workers[-1]


def _stop(unwanted: _Worker) -> None:
    _workers.remove(unwanted)
    unwanted.stop()


def _content(path: Path) -> bytes:
    return path.read_bytes() if path.exists() else b""


@atexit.register
def stop_idle_workers() -> None:
    with _lock:
        while _idle:
            _stop(_idle.pop())


def _leave_the_workers_to_the_parent() -> None:
    for inherited in _workers:
        inherited.child.disown()
    _workers.clear()
    _idle.clear()
    _lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_leave_the_workers_to_the_parent
    )
