"""The `lux` command. It exits with 0 on success, 1 on a failed kernel, and 2 on bad usage or configuration."""

import sys
from collections.abc import Sequence
from importlib import import_module

from lux_runtime.model.errors import ArgumentError, LuxError

from ..errors import ConfigError
from .arguments import make_parser

_FAILED = 1
_BAD_USAGE = 2
_INTERRUPTED = 130  # A shell gives this status to a command that SIGINT ended.


def main(arguments: Sequence[str] | None = None) -> int:
    options = make_parser().parse_args(arguments)
    try:
        # Only the chosen command is imported, so that none waits for the imports of another.
        command = import_module(f".{options.command}_command", __name__)
        status: int = command.run(options)
    except LuxError as error:
        print(f"lux: error: {error}", file=sys.stderr)
        return _BAD_USAGE if isinstance(error, ConfigError | ArgumentError) else _FAILED
    except KeyboardInterrupt:
        return _INTERRUPTED
    return status
