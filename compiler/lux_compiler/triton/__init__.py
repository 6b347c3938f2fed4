"""Triton. A worker process runs it, with no GPU. Each part is imported when it is needed, as a cache hit needs few."""

from lux_runtime.model.compilation import Compiled, Request
from lux_runtime.model.signature import Declaration

from . import installed


def declarations(request: Request) -> tuple[Declaration, ...]:
    from . import scan

    return scan.declarations(request)


def macros(request: Request) -> dict[str, str]:
    """Give no macros, since Python is not preprocessed."""
    return {}


def compile(request: Request) -> Compiled:
    from . import front_end

    return front_end.compile(request)


def compiler(request: Request) -> str:
    return installed.triton_version()


def is_current(request: Request, compiled: Compiled) -> bool:
    """Check the other packages that the sources imported, or looked for in vain."""
    return all(installed.version_of(module) == version for module, version in compiled.system_headers)
