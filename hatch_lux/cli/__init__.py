"""The `lux` command. It exits with 0 on success, 1 on a failed kernel, and 2 on bad usage or configuration."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module

from lux_runtime import __version__, backends
from lux_runtime.model.errors import ArgumentError, LuxError

from ..errors import ConfigError


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="lux", description="Build, inspect and verify a Python package's GPU kernels.")
    top.add_argument("--version", action="version", version=f"hatch-lux {__version__}")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, help: str, reports: bool = True) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=help, description=help)
        if reports:
            added.add_argument("--json", action="store_true", help="print JSON")
        return added

    init = command("init", "add the configuration and a first kernel to a project", reports=False)
    init.add_argument("project", nargs="?", default=".")
    init.add_argument(
        "--from", dest="url", help="the URL or path that builds get hatch-lux from (default: where this one came from)"
    )
    command("build", "generate the kernels' package in the source tree").add_argument("project", nargs="?", default=".")
    check = command("check", "compile a project, a folder or files, and write nothing")
    check.add_argument("paths", nargs="*", default=["."], metavar="PATH")
    check.add_argument(
        "-I", dest="include_dirs", action="append", default=[], metavar="FOLDER", help="look for headers here too"
    )
    check.add_argument(
        "--target", dest="targets", action="append", default=[], help="a CUDA target (default: the project's, or sm_80)"
    )
    command("list", "show what a generated package or a wheel holds").add_argument("package", metavar="MODULE|WHEEL")
    verify = command("verify", "run every variant on every backend against its reference")
    verify.add_argument("package", metavar="MODULE")
    verify.add_argument(
        "--backend", dest="backends", action="append", choices=backends.ON_GPUS, help="try only this backend"
    )
    verify.add_argument("--record", action="store_true", help="write the results to the project's lux-parity.json")
    command("doctor", "show drivers, devices, compilers and caches")
    command("cache", "show or clear the disk cache").add_argument("action", choices=("info", "clear"))
    return top


def main(arguments: Sequence[str] | None = None) -> int:
    options = parser().parse_args(arguments)
    try:
        status: int = import_module(f".{options.command}_command", __name__).run(options)
    except LuxError as error:
        print(f"lux: error: {error}", file=sys.stderr)
        return 2 if isinstance(error, ConfigError | ArgumentError) else 1
    except KeyboardInterrupt:
        return 130
    return status
