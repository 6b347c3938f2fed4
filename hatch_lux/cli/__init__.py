"""The `lux` command. It exits with 0 on success, 1 on a failed kernel, and 2 on bad usage or configuration."""

import errno
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from lux_runtime.model.errors import ArgumentError, LuxError

from ..errors import ConfigError
from .arguments import make_parser

_FAILED = 1
_BAD_USAGE = 2
_INTERRUPTED = 130  # A shell gives this status to a command that SIGINT ended.
_PIPE_CLOSED = 141  # And this to one that SIGPIPE ended.


def main(arguments: Sequence[str] | None = None) -> int:
    # A pipe on Windows has a code page, which lacks most characters. Python escapes those only on stderr.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            return _run(arguments)
        finally:
            if sys.stdout:
                sys.stdout.flush()
    except KeyboardInterrupt:
        return _INTERRUPTED
    except OSError as error:
        is_closed_pipe = _is_closed_pipe(error)
        if not is_closed_pipe:
            print(f"lux: error: {error}", file=sys.stderr)
        _drop_unwritten_output()
        return _PIPE_CLOSED if is_closed_pipe else _FAILED


def _run(arguments: Sequence[str] | None) -> int:
    options = make_parser().parse_args(arguments)
    try:
        # Only the chosen command is imported, so that none waits for the imports of another.
        command = import_module(f".{options.command}_command", __name__)
        status: int = command.run(options)
    except LuxError as error:
        print(f"lux: error: {error}", file=sys.stderr)
        return _BAD_USAGE if isinstance(error, ConfigError | ArgumentError) else _FAILED
    return status


def _is_closed_pipe(error: OSError) -> bool:
    is_as_windows_reports_it = sys.platform == "win32" and error.errno == errno.EINVAL and not error.filename
    return isinstance(error, BrokenPipeError) or is_as_windows_reports_it


def _drop_unwritten_output() -> None:
    """Python would try to write it again as it exits, and print that failure."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
