"""Jobs and their outcomes. They are plain values, so a worker can be anywhere."""

from collections.abc import Callable
from typing import NamedTuple

from lux_runtime.model.compilation import Compiled, Request
from lux_runtime.model.errors import LuxError

Say = Callable[[str], None]


class Job(NamedTuple):
    request: Request
    # The compiler's version and the cache key show whether a worker would make what this machine would.
    compiler: str
    key: str

    @property
    def path(self) -> str:
        return self.request.sources.main


class Outcome(NamedTuple):
    compiled: Compiled | None = None
    error: LuxError | None = None
    notes: tuple[str, ...] = ()
    is_validated: bool = False  # A device has taken it.
