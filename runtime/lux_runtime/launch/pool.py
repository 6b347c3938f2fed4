"""`Pool`: the memory of dropped arrays, kept for new ones.

All work on a device's arrays is in one order: that of its queue, or of its default stream. So memory can be
given out again at once, while the device is still using it. Nothing waits.
"""

from __future__ import annotations

from ..model.errors import LaunchError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Allocate = Callable[[int], tuple[Any, object]]  # It gives the memory, and an object that frees it when dropped.

# When a new block is needed and more than this lies idle, all that is idle is freed first.
_MAX_IDLE_BYTES = 256 << 20
_MAX_IDLE_PEAKS = 4  # Or this many times the most that was in use. A loop's arrays may have several sizes in turn.
_MAX_IDLE_SIZES = 1024
# A review looks at every block. So a large pool has one only after a share of its blocks, or many bytes, were added.
_BLOCKS_TO_A_REVIEW = 64


class Block:
    def __init__(self, size: int, memory: Any, owner: object) -> None:
        self.size = size
        self.memory = memory
        self.owner = owner
        self.idle: list[Block] | None = None  # Where it waits between two arrays. None if it is not in the pool.


class Lease:
    """An array and its views hold one. With the last of them, the block goes back."""

    __slots__ = ("block",)
    block: Block

    def __del__(self) -> None:
        try:
            block = self.block
        except AttributeError:  # The allocation has failed.
            return
        if block.idle is not None:
            block.idle.append(block)


class Pool:
    """It has no lock, since a lease may end at any moment. A block moves by one atomic step of a list."""

    def __init__(self) -> None:
        self._idle: dict[int, list[Block]] = {}  # By size.
        # The leased ones too. Were a block garbage along with its array, the collector would have it freed.
        self._blocks: set[Block] = set()
        self._peak_bytes = 0  # The most that was leased at once, as far as the reviews saw.
        self._unreviewed_blocks = 0
        self._unreviewed_bytes = 0

    def take(self, size: int, allocate: Allocate) -> Lease:
        lease = Lease()  # An `__init__` would add a tenth to the cost of an array.
        try:
            lease.block = self._idle[size].pop()
        except LookupError:
            self._add_block(lease, size, allocate)
        return lease

    def _add_block(self, lease: Lease, size: int, allocate: Allocate) -> None:
        self._review_if_due(size)
        # In this order, an interrupt loses no memory.
        block = lease.block = Block(size, *self.allocate_with_room(size, allocate))
        self._blocks.add(block)
        block.idle = self._idle.setdefault(size, [])

    def _review_if_due(self, new_bytes: int) -> None:
        """Free what is idle, if that is too much. Nothing is counted as it goes, so no count can go wrong."""
        self._unreviewed_blocks += 1
        self._unreviewed_bytes += new_bytes
        has_grown = self._unreviewed_blocks * _BLOCKS_TO_A_REVIEW >= len(self._blocks)
        if not has_grown and self._unreviewed_bytes <= _MAX_IDLE_BYTES:
            return
        self._unreviewed_blocks = self._unreviewed_bytes = 0
        held_sizes = [block.size for block in self._blocks.copy()]
        idle_bytes_by_size = [size * len(blocks) for size, blocks in self._idle.copy().items() if blocks]
        idle_bytes = sum(idle_bytes_by_size)
        self._peak_bytes = max(self._peak_bytes, sum(held_sizes) - idle_bytes + new_bytes)
        # An entry of `_idle` stays when its last block has left the pool.
        idle_sizes = max(len(idle_bytes_by_size), len(self._idle) - len(held_sizes))
        if idle_bytes > max(_MAX_IDLE_BYTES, _MAX_IDLE_PEAKS * self._peak_bytes) or idle_sizes > _MAX_IDLE_SIZES:
            self.free_idle()

    def allocate_with_room(self, size: int, allocate: Allocate) -> tuple[Any, object]:
        """If the device is out of memory, the idle blocks make room."""
        try:
            return allocate(size)
        except LaunchError:
            self.free_idle()
            return allocate(size)

    def let_go(self, block: Block) -> None:
        """It is freed when nothing holds it. That waits for the device, so others may use it in any order."""
        block.idle = None
        self._blocks.discard(block)

    def free_idle(self) -> None:
        for block in self._blocks.copy():
            idle = block.idle
            if idle is None:  # An interrupt has left it behind.
                self._blocks.discard(block)
            while idle:
                try:
                    self._blocks.discard(idle.pop())
                except IndexError:  # Another thread has just taken the last one.
                    break
        self._idle = {block.size: block.idle for block in self._blocks.copy() if block.idle is not None}
