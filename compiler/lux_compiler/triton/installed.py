"""The versions of Triton and of other installed packages, found without importing them."""

import os
import re
import sys
from importlib.machinery import PathFinder
from importlib.util import find_spec

from lux_runtime import disk_cache
from lux_runtime.model.errors import BackendUnavailable

_VERSION = re.compile(r"""^__version__ = ['"](?P<version>[^'"]+)""", re.MULTILINE)
_ABSENT = "Triton is not installed, and only it can compile a Triton kernel: `pip install triton`, on Linux"


def triton_folder() -> str:
    spec = find_spec("triton")
    if spec is None or spec.origin is None:
        raise BackendUnavailable(_ABSENT)
    return os.path.dirname(spec.origin)


def triton_version() -> str:
    """Return a text such as "triton 3.6.0". The package itself is asked, since its distributions have many names."""
    try:
        with open(os.path.join(triton_folder(), "__init__.py"), encoding="utf-8") as file:
            match = _VERSION.search(file.read())
    except OSError:
        match = None
    if match is None:
        raise BackendUnavailable(_ABSENT)
    return f"triton {match['version']}"


def version_of(module: str) -> str:
    """Return the version of a top-level module, or a digest of one that has none. It is empty for an absent one."""
    from importlib import metadata

    spec = PathFinder.find_spec(module, sys.path)
    if spec is None:
        return ""
    try:
        return metadata.version(module)
    except metadata.PackageNotFoundError:
        distributions = metadata.packages_distributions().get(module)
    if distributions:
        return " ".join(sorted(map(metadata.version, distributions)))
    return _digest_of_code(list(spec.submodule_search_locations or [str(spec.origin)]))


def _digest_of_code(locations: list[str]) -> str:
    from pathlib import Path

    digests = []
    for location in map(Path, locations):
        paths = [location] if location.is_file() else sorted(location.rglob("*.py"))
        digests += [disk_cache.digest_of(path.read_bytes()) for path in paths]
    return disk_cache.digest(digests)
