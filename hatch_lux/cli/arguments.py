"""The commands of `lux` and their arguments. The command X is run by the module `X_command`."""

from argparse import ArgumentParser

from lux_runtime import __version__, backends


def make_parser() -> ArgumentParser:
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

    verify = add_command("verify", "run every variant on every backend against its reference")
    verify.add_argument("package", metavar="MODULE")
    verify.add_argument(
        "--backend",
        dest="backends",
        action="append",
        choices=backends.ON_GPUS,
        help="try only this backend",
    )
    verify.add_argument("--record", action="store_true", help="write the results to the project's lux-parity.json")

    add_command("doctor", "show drivers, devices, compilers and caches")

    cache = add_command("cache", "show or clear the disk cache")
    cache.add_argument("action", choices=("info", "clear"))
    return parser
