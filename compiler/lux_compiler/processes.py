"""Child processes that end, with all of their own children, when we stop them or when this process dies.

On POSIX they share a process group with a shell, which waits for a pipe from this process to close. That needs
nothing of this process, so it works after SIGKILL. On Windows they share a job object, whose processes end when its
handle is closed.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import Any

_TEMPORARY_FOLDER_VARIABLES = ("TMPDIR", "TEMP", "TMP")

if sys.platform == "win32":
    import ctypes

    _EXTENDED_LIMIT_INFORMATION = 9
    _KILL_ON_JOB_CLOSE = 0x2000
    _PROCESS_TERMINATE = 0x0001
    _PROCESS_SET_QUOTA = 0x0100

    _kernel32 = ctypes.WinDLL("kernel32")
    _kernel32.CreateJobObjectW.restype = ctypes.c_void_p
    _kernel32.OpenProcess.restype = ctypes.c_void_p

    class _BasicLimits(ctypes.Structure):
        """JOBOBJECT_BASIC_LIMIT_INFORMATION"""

        _fields_ = (
            ("time_limits", ctypes.c_int64 * 2),
            ("flags", ctypes.c_uint32),
            ("working_set_sizes", ctypes.c_size_t * 2),
            ("process_limit", ctypes.c_uint32),
            ("affinity", ctypes.c_size_t),
            ("classes", ctypes.c_uint32 * 2),
        )

    class _ExtendedLimits(ctypes.Structure):
        """JOBOBJECT_EXTENDED_LIMIT_INFORMATION"""

        _fields_ = (
            ("basic", _BasicLimits),
            ("io_counters", ctypes.c_uint64 * 6),
            ("memory_sizes", ctypes.c_size_t * 4),
        )

    class _Group:
        """A job object. Where Windows refuses a step, as a sandbox may, the process runs, and `kill` ends it alone."""

        def __init__(self, scratch: str) -> None:
            self._process: subprocess.Popen[bytes] | None = None
            self._job = ctypes.c_void_p(_kernel32.CreateJobObjectW(None, None))
            limits = _ExtendedLimits(_BasicLimits(flags=_KILL_ON_JOB_CLOSE))
            size = ctypes.sizeof(limits)
            _kernel32.SetInformationJobObject(self._job, _EXTENDED_LIMIT_INFORMATION, ctypes.byref(limits), size)

        def start(self, command: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
            self._process = subprocess.Popen(command, **options)
            access = _PROCESS_TERMINATE | _PROCESS_SET_QUOTA
            handle = ctypes.c_void_p(_kernel32.OpenProcess(access, False, self._process.pid))
            _kernel32.AssignProcessToJobObject(self._job, handle)
            _kernel32.CloseHandle(handle)
            return self._process

        def kill(self) -> None:
            if self._process:
                self._process.kill()
            _kernel32.CloseHandle(self._job)

        def disown(self) -> None:
            """Do nothing, since Windows has no fork."""

else:
    # SIGTERM comes first, since the shell must outlive the others to remove their folder.
    _WAIT_THEN_END_THE_GROUP = 'trap "" TERM; read -r _; kill -s TERM 0; command -p rm -rf -- "$1"; kill -s KILL 0'

    class _Group:
        def __init__(self, scratch: str) -> None:
            self._leader = subprocess.Popen(
                [_WAIT_THEN_END_THE_GROUP, "lux", scratch],
                shell=True,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                process_group=0,
            )

        def start(self, command: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
            return subprocess.Popen(command, process_group=self._leader.pid, **options)

        def kill(self) -> None:
            with self._leader:
                try:
                    os.killpg(self._leader.pid, signal.SIGKILL)
                except (ProcessLookupError, PermissionError):
                    pass  # All have ended. macOS gives the second error for that.

        def disown(self) -> None:
            _close_inherited(self._leader)


def _close_inherited(process: subprocess.Popen[bytes]) -> None:
    for pipe in filter(None, (process.stdin, process.stdout, process.stderr)):
        pipe.close()
    process.returncode = 0  # It is no child of this process, and so is never waited for.


class Child:
    """A process, and all that it starts."""

    def __init__(
        self, command: Sequence[str], scratch: str, env: Mapping[str, str] = os.environ, **options: Any
    ) -> None:
        """Start `command` with these `options` of Popen, and with its temporary files in the folder `scratch`.

        The caller removes that folder. If the caller dies first, it is removed for it, except on Windows.
        """
        environment = {**env, **dict.fromkeys(_TEMPORARY_FOLDER_VARIABLES, scratch)}
        self._group: _Group | None = _Group(scratch)
        try:
            self.process = self._group.start(command, env=environment, **options)
        except BaseException:
            self.kill()
            raise

    def kill(self) -> None:
        # The group's number may be another's afterwards, so it is killed only once.
        group, self._group = self._group, None
        if group:
            group.kill()

    def disown(self) -> None:
        """Let go of the child in a fork of its parent, so that it still ends with that parent and only then."""
        group, self._group = self._group, None
        if group:
            group.disown()
        _close_inherited(self.process)


def run(command: Sequence[str], scratch: str, **options: Any) -> tuple[int, bytes]:
    """Return the exit status, and what the command printed to stdout and then to stderr."""
    child = Child(command, scratch, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options)
    with child.process as process:
        try:
            output, errors = process.communicate()
        finally:
            child.kill()
    return process.returncode, output + errors
