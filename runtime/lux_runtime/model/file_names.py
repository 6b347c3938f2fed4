"""File names that Windows keeps for devices, whatever their case and their suffix."""

from __future__ import annotations

_DEVICES = frozenset(
    ("con", "prn", "aux", "nul", *(f"{port}{digit}" for port in ("com", "lpt") for digit in range(10)))
)


def is_reserved(file_name: str) -> bool:
    stem, _, _ = file_name.partition(".")
    return stem.lower() in _DEVICES


def module_of(family: str) -> str:
    """The name of a family's generated module. It is the same on every system, since wheels travel."""
    return f"{family}_" if is_reserved(family) else family
