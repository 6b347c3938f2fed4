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

# What `--help` says after each command's options.
_DETAILS = {
    "lux": """`python -m hatch_lux` is the same command. MODULE is `mypkg._kernels` or `mypkg`: installed, or else in
        the current folder or its `src/`. The exit status is 0 on success, 1 if a kernel failed, 2 if the command line
        or the configuration is wrong, 130 after Ctrl-C, and 141 if the reader of the output went away. A character
        that the output's encoding lacks is printed as an escape.""",
    "init": """It finds the kernel files and their headers, compiles them, and writes a table for each kernel, with a
        commented draft of its op. A template's values compile, but are only examples. It passes over tests, examples
        and vendored code, excludes each file that does not compile, and lists all of those. If `source` is set, it
        looks only there. A project with no kernels, in files or in strings, gets a first one. It keeps the formatting
        of `pyproject.toml`, and overwrites nothing.""",
    "check": """It validates each file, checks its contracts, and goes on past failures. Only the cache keeps the
        results. Each entry point is `compiled`, or `not compiled` if its file failed, a guard keeps it off or this
        machine has no compiler for it. A template `needs values` if its table gives none. The table that is then shown
        has only values that have compiled, and `"?"` where none did. Such a template fails only on an error that no
        values could cure. The JSON has `files`, `notes`, and the counts `compiled`, `need_values` and `not_compiled`.
        Each file has `path`, `ok`, `language`, `entry_points`, `signatures`, `status`, `tables`, `left_out`, `error`
        and `line`, which is the line that has the error or includes it, or null.""",
    "list": """It shows signatures, contracts, variants, targets, sizes and registers, which GPUs are covered, and what
        a CPU needs. A wheel's code is not run.""",
    "verify": """It fails on a mismatch, if there were checks to run and none could, or if a CUDA kernel could run
        nowhere. Each of the JSON's `results` has `kernel`, `variant`, `backend`, `path`, `digest`, the largest `error`,
        a `status` of `pass`, `fail` or `untried`, and what it was `compared_with`. `detail` is the device of a pass, or
        else the cause. `is_checked` says that it ran with the checks of bounds and races. `is_required` says that `cpu`
        could not run it, so that `cuda` must.""",
    "record": """The command runs with no shell, and `lux record` exits with its status, or with 128 plus the number of
        the signal that ended it. What was recorded is kept even then, and several may run at once. It exits with 2 if
        it cannot start the command, or if the file is damaged. Only this project's package is recorded, and that must
        be able to compile: build it without `embed-sources = false` and `runtime = "minimal"`. A tool that clears the
        environment has to pass `LUX_RECORD` on, as tox does with `pass_env`.""",
    "tune": "It goes on from the last case that it finished. It exits with 1 if it has rejected a default.",
    "bench": """It times each op as a user's call would run it, and exits with 1 if a case has crashed or hung. In the
        JSON, `variant` is the one that ran, and `microseconds` its time on the device. `gigabytes_per_second` is
        `nbytes`, the size of the arrays that are read and written, over that time. `host_microseconds` is the time
        until a repeated call on device arrays returns, and is absent with no GPU.""",
    "doctor": """It gives the command that mends each lack. `python -m mypkg._kernels` gives your users the same, and
        says which launcher the package has.""",
}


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
    parser.epilog = _DETAILS["lux"]
    parser.add_argument("--version", action="version", version=f"hatch-lux {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add_command(name: str, summary: str, *, has_json: bool = True) -> ArgumentParser:
        command = commands.add_parser(name, help=summary, description=summary, epilog=_DETAILS.get(name))
        if has_json:
            command.add_argument("--json", action="store_true", help="print JSON")
        return command

    init = add_command("init", "add hatch-lux to a project, with a table for each of its kernels", has_json=False)
    init.add_argument("project", nargs="?", default=".", help="the project's folder (default: this one)")
    init.add_argument(
        "--from",
        dest="url",
        help="the URL or path that builds get hatch-lux from (default: where this one came from)",
    )

    build = add_command("build", "generate the kernels' package in the source tree")
    build.add_argument("project", nargs="?", default=".", help="the project's folder (default: this one)")

    check = add_command("check", "compile a project, a folder or files, and write nothing")
    check.add_argument("paths", nargs="*", default=["."], metavar="PATH", help="a project, a folder or a file")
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
        metavar="TARGET",
        action="append",
        default=[],
        help="a CUDA target, for kernels that set none of their own (default: the project's, or sm_80)",
    )

    list_ = add_command("list", "show what a generated package or a wheel holds")
    list_.add_argument("package", metavar="MODULE|WHEEL", help="a generated package, or a wheel's file")

    verify = add_command("verify", "run every variant on every backend against its reference or its twin")
    verify.add_argument("package", metavar="MODULE", help="the generated package")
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
    cache.add_argument("action", choices=("info", "clear"), help="clear removes its entries, and nothing else")
    return parser


def _add_timing_arguments(command: ArgumentParser) -> None:
    command.add_argument("package", metavar="MODULE", help="the generated package")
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
        help="time on this backend (default: LUX_BACKEND, or each that has a GPU, or else the first that runs)",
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
