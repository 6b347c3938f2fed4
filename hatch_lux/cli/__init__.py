"""The `lux` command. It exits with 0 on success, 1 on a failed kernel, and 2 on bad usage or configuration.

The command X is run by the module `X_command`.
"""

import errno
import io
import os
import sys
from argparse import REMAINDER, ArgumentParser, ArgumentTypeError
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module

from lux_runtime import __version__, backends
from lux_runtime.model.errors import ArgumentError, LuxError

from ..errors import ConfigError

_FAILED = 1
_BAD_USAGE = 2
_INTERRUPTED = 130  # A shell gives this status to a command that SIGINT ended.
_PIPE_CLOSED = 141  # And this to one that SIGPIPE ended.
_MAX_TIMEOUT_SECONDS = 86_400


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
    options = _parser().parse_args(arguments)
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
    """Discard what cannot be written. Python would try again as it exits, and print that failure."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _parser() -> ArgumentParser:
    parser = ArgumentParser(prog="lux", description="Build, inspect and verify a Python package's GPU kernels.")
    parser.add_argument("--version", action="version", version=f"hatch-lux {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add_command(name: str, summary: str, *, has_json: bool = True) -> ArgumentParser:
        command = commands.add_parser(name, help=summary, description=summary)
        if has_json:
            command.add_argument("--json", action="store_true", help="print JSON")
        return command

    init = add_command("init", "add the configuration and a first kernel to a project", has_json=False)
    init.add_argument("project", nargs="?", default=".")
    init.add_argument(
        "--from",
        dest="url",
        help="the URL or path that builds get hatch-lux from (default: where this one came from)",
    )

    build = add_command("build", "generate the kernels' package in the source tree")
    build.add_argument("project", nargs="?", default=".")

    check = add_command("check", "compile a project, a folder or files, and write nothing")
    check.add_argument("paths", nargs="*", default=["."], metavar="PATH")
    check.add_argument(
        "-I",
        dest="include_dirs",
        action="append",
        default=[],
        metavar="FOLDER",
        help="look for headers here too",
    )
    check.add_argument(
        "-D",
        dest="defines",
        action="append",
        default=[],
        metavar="NAME[=VALUE]",
        help="define a macro",
    )
    check.add_argument("-v", "--verbose", action="store_true", help="show the host code that is left out")
    check.add_argument(
        "--target",
        dest="targets",
        action="append",
        default=[],
        help="a CUDA target (default: the project's, or sm_80)",
    )

    list_ = add_command("list", "show what a generated package or a wheel holds")
    list_.add_argument("package", metavar="MODULE|WHEEL")

    verify = add_command("verify", "run every variant on every backend against its reference or its twin")
    verify.add_argument("package", metavar="MODULE")
    verify.add_argument(
        "--backend",
        dest="backends",
        action="append",
        choices=backends.WITH_KERNELS,
        help="try only this backend",
    )
    verify.add_argument("--record", action="store_true", help="write the results to the project's lux-parity.json")

    record = add_command("record", "run a command, and add the variants it needs to lux-variants.json", has_json=False)
    record.usage = "lux record [-h] [--project FOLDER] -- COMMAND"
    record.add_argument("--project", default=".", metavar="FOLDER", help="that of pyproject.toml (default: this one)")
    record.add_argument("words", nargs=REMAINDER, metavar="COMMAND", help="the command, such as pytest")

    tune = add_command("tune", "time each kernel's candidates here, and write the results to lux-variants.json")
    _add_timing_arguments(tune)
    tune.add_argument("--again", action="store_true", help="measure anew what is recorded already")

    bench = add_command("bench", "print each op's time, bandwidth and host cost on its cases")
    _add_timing_arguments(bench)
    bench.add_argument("--svg", metavar="FILE", help="draw time against size there")

    add_command("doctor", "show drivers, devices, compilers and caches")

    cache = add_command("cache", "show or clear the disk cache")
    cache.add_argument("action", choices=("info", "clear"))
    return parser


def _add_timing_arguments(command: ArgumentParser) -> None:
    command.add_argument("package", metavar="MODULE")
    command.add_argument(
        "--kernel",
        dest="kernels",
        action="append",
        default=[],
        metavar="NAME",
        help="time only this family, or family.entry_point",
    )
    command.add_argument(
        "--backend",
        dest="backends",
        action="append",
        default=[],
        choices=backends.WITH_KERNELS,
        help="time on this backend (default: each that has a GPU, or else the first that runs)",
    )
    command.add_argument(
        "--timeout",
        type=_seconds,
        default=30.0,
        metavar="SECONDS",
        help="after which a kernel counts as hung (default: 30)",
    )


def _seconds(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) <= _MAX_TIMEOUT_SECONDS:
            return float(text)
    raise ArgumentTypeError(f"needs a positive number of seconds, up to {_MAX_TIMEOUT_SECONDS:,}; got {text!r}")
