"""The oldest build backends that the hooks work with."""

import re

from ..errors import ConfigError

OLDEST = {
    "hatchling": "1.19",  # Before that, it ships the files that a hook has left out.
    "setuptools": "64",  # Before that, it has no editable wheels.
}
_HATCHLING_THAT_ASKS_HOOKS = "1.22"  # Before that, it does not ask a hook what to install.


def check(backend: str, version: str) -> None:
    if _numbers(version) < _numbers(OLDEST[backend]):
        raise ConfigError(
            f"hatch-lux needs {backend} {OLDEST[backend]} or later, and this is {version}. "
            "Upgrade it, and let build-system.requires allow that"
        )


def why_nothing_was_installed(hatchling_version: str) -> str:
    """A line to add to an error about a missing tool, if this hatchling is the cause."""
    if _numbers(hatchling_version) >= _numbers(_HATCHLING_THAT_ASKS_HOOKS):
        return ""
    return (
        f"\nThis is hatchling {hatchling_version}. "
        f'With "hatchling>={_HATCHLING_THAT_ASKS_HOOKS}" in build-system.requires, a build installs its tools itself.'
    )


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]
