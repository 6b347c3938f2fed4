"""Launch options, and the grid and block that they come to."""

from __future__ import annotations

from ..model.errors import ArgumentError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any, Literal, SupportsIndex, TypedDict

    Triple = tuple[int, int, int]
    Sizes = SupportsIndex | Sequence[SupportsIndex] | None

    class Options(TypedDict, total=False):
        """For generated stubs."""

        threads: Sizes
        grid: Sizes
        block: Sizes
        shared: SupportsIndex | None
        stream: object
        backend: Literal["cuda", "webgpu", "metal", "host"] | str | None
        cooperative: bool | None
        cluster: Sizes


OPTIONS = ("threads", "grid", "block", "shared", "stream", "backend", "cooperative", "cluster")
_DEFAULT_BLOCKS = {1: (256, 1, 1), 2: (16, 16, 1), 3: (8, 8, 4)}


def _is_count(value: object, least: int) -> bool:
    return hasattr(value, "__index__") and not isinstance(value, bool) and value.__index__() >= least


class Launch:
    """Checked options. One that is None counts as not given."""

    def __init__(self, label: str, options: dict[str, Any]) -> None:
        self._label = label
        if unknown := options.keys() - OPTIONS:
            raise ArgumentError(
                f"{label}: unknown option {min(unknown)!r}. Kernel arguments are positional, "
                f"and the options are {', '.join(OPTIONS)}"
            )
        self.threads = self._sizes(options, "threads", 0)
        self.grid = self._sizes(options, "grid", 0)
        self.block = self._sizes(options, "block", 1)
        self.cluster = self._sizes(options, "cluster", 1)
        self.stream = options.get("stream")
        self.cooperative = bool(options.get("cooperative"))
        shared = options.get("shared")
        if shared is not None and not _is_count(shared, 0):
            raise ArgumentError(f"{label}: shared needs a number of bytes; got {shared!r}")
        self.shared = int(shared or 0)
        if bool(self.threads) == bool(self.grid):
            raise ArgumentError(f"{label}: give either threads= (how many in all) or grid= (how many blocks)")
        self.is_empty = 0 in (self.threads or self.grid)

    def _sizes(self, options: dict[str, Any], name: str, least: int) -> tuple[int, ...]:
        value = options.get(name)
        if value is None:
            return ()
        sizes = value if isinstance(value, (tuple, list)) else (value,)
        try:
            if 1 <= len(sizes) <= 3 and all(_is_count(size, least) for size in sizes):
                return tuple(map(int, sizes))
        except TypeError:
            pass  # An array has __index__, and refuses.
        raise ArgumentError(f"{self._label}: {name} needs one to three integers of at least {least}; got {value!r}")

    def shape(self, configured: tuple[int, ...], fixed: tuple[int, ...] = (), most: int = 256) -> tuple[Triple, Triple]:
        """The grid and the block. `fixed` is a block that the source dictates; `most` caps the default one."""
        if fixed and self.block and triple(self.block) != fixed:
            raise ArgumentError(f"{self._label}: its source fixes the block at {fixed}; got block={self.block}")
        block = fixed or self.block or configured
        if not block:
            block = _DEFAULT_BLOCKS[len(self.threads) or 1] if most >= 256 else (most,)
        x, y, z = block = triple(block)
        if self.grid:
            return triple(self.grid), block
        # A grid is whole blocks, and whole clusters of them.
        sizes = zip(triple(self.threads), (x, y, z), triple(self.cluster), strict=True)
        return triple(tuple(-(-total // (size * group)) * group for total, size, group in sizes)), block

    def refuse_cuda_options(self, backend: str) -> None:
        """`shared` passes, so that one call can serve twins: elsewhere the source sizes that memory."""
        for name in ("stream", "cooperative", "cluster"):
            if getattr(self, name):
                raise ArgumentError(f"{self._label}: {name}= is for CUDA, and this launch runs on {backend}")


def triple(sizes: tuple[int, ...]) -> Triple:
    x, y, z = (*sizes, 1, 1, 1)[:3]
    return x, y, z
