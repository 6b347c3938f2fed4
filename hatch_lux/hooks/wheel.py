"""The last check of a build: that its wheel holds the generated package."""

import os
import zipfile
from collections.abc import Iterable

from ..errors import BuildError


def check(wheel: str, places: Iterable[str], advice: str) -> None:
    """Delete the wheel and raise, unless it has a file at each of these places."""
    with zipfile.ZipFile(wheel) as archive:
        installed = {name.rpartition(".data/purelib/")[2] for name in archive.namelist()}
    missing = {place.replace(os.sep, "/") for place in places} - installed
    if missing:
        os.unlink(wheel)
        raise BuildError(f"the wheel would lack its kernels, since it has no {min(missing)}. {advice}")
