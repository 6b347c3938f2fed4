"""Decisions go to the logger "lux" at DEBUG level."""

from __future__ import annotations

import sys


def debug(message: str, *values: object) -> None:
    # Nobody can be listening before `logging` is imported, and importing it takes longer than a kernel's load.
    if logging := sys.modules.get("logging"):
        logging.getLogger("lux").debug(message, *values)
