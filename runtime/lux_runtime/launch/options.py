"""Launch options, as a caller spells them."""

from __future__ import annotations

from ..interop import resident
from ..model.errors import ArgumentError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any, Literal, SupportsIndex, TypedDict

    from .device_array import Array

    Triple = tuple[int, int, int]
    Sizes = SupportsIndex | Sequence[SupportsIndex] | None

    class Options(TypedDict, total=False):
        """For generated stubs."""

        threads: Sizes
        grid: Sizes | Array
        block: Sizes
        shared: SupportsIndex | None
        stream: object
        backend: Literal["cuda", "webgpu", "metal", "host"] | str | None
        cooperative: bool | None
        cluster: Sizes


NAMES = ("threads", "grid", "block", "shared", "stream", "backend", "cooperative", "cluster")


class LaunchOptions:
    """The options of one call, each in one form. An option that is None counts as not given."""

    def __init__(self, label: str, given: dict[str, Any]) -> None:
        if unknown := given.keys() - NAMES:
            raise ArgumentError(f"{label}: unknown option {min(unknown)!r}; the options are {', '.join(NAMES)}")
        self.given = given
        self.threads = _sizes(label, "threads", given.get("threads"), least=0)
        grid = given.get("grid")
        self.grid_array = grid if resident.place_of(grid) or hasattr(grid, "map_state") else None
        self.grid = _sizes(label, "grid", grid, least=0) if self.grid_array is None else (1,)
        self.block = _sizes(label, "block", given.get("block"), least=1)
        self.cluster = _sizes(label, "cluster", given.get("cluster"), least=1)
        self.stream = given.get("stream")
        self.cooperative = bool(given.get("cooperative"))
        shared = given.get("shared")
        if shared is not None and not _is_count(shared, least=0):
            raise ArgumentError(f"{label}: shared needs a number of bytes; got {shared!r}")
        self.shared = int(shared or 0)
        if bool(self.threads) == bool(self.grid):
            raise ArgumentError(f"{label}: give either threads= (how many in all) or grid= (how many blocks)")
        self.is_empty = 0 in (self.threads or self.grid)


def _is_count(value: Any, least: int) -> bool:
    try:
        return not isinstance(value, bool) and bool(value.__index__() >= least)
    except (AttributeError, TypeError):  # An array has __index__, and refuses.
        return False


def _sizes(label: str, name: str, value: Any, least: int) -> tuple[int, ...]:
    if value is None:
        return ()
    sizes = value if isinstance(value, (tuple, list)) else (value,)
    if not 1 <= len(sizes) <= 3 or not all(_is_count(size, least) for size in sizes):
        raise ArgumentError(f"{label}: {name} needs one to three integers of at least {least}; got {value!r}")
    return tuple(map(int, sizes))
