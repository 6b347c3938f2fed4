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
_MAX_SIZES = 1024


class Block:
    def __init__(self, size: int, memory: Any, owner: object, idle: list[Block]) -> None:
        self.size = size
        self.memory = memory
        self.owner = owner
        self.idle: list[Block] | None = idle  # Where it waits between two arrays. None once it has left the pool.


class Lease:
    """An array and its views hold one. With the last of them, the block goes back."""

    __slots__ = ("block",)
    block: Block

    def __del__(self) -> None:
        block = self.block
        if block.idle is not None:
            block.idle.append(block)


class Pool:
    """It has no lock, since a lease may end at any moment. A block moves by one atomic step of a list."""

    def __init__(self) -> None:
        self._idle: dict[int, list[Block]] = {}  # By size.
        # The leased ones too. Were a block garbage along with its array, the collector would have it freed.
        self._blocks: set[Block] = set()
        self._held_bytes = 0
        self._peak_bytes = 0  # The most that was leased at once.

    def take(self, size: int, allocate: Allocate) -> Lease:
        try:
            block = self._idle[size].pop()
        except LookupError:
            block = self._new_block(size, allocate)
        lease = Lease()  # An `__init__` would add a tenth to the cost of an array.
        lease.block = block
        return lease

    def _new_block(self, size: int, allocate: Allocate) -> Block:
        idle_bytes = sum([each * len(blocks) for each, blocks in self._idle.copy().items()])
        self._peak_bytes = max(self._peak_bytes, self._held_bytes - idle_bytes + size)
        if idle_bytes > max(_MAX_IDLE_BYTES, _MAX_IDLE_PEAKS * self._peak_bytes) or len(self._idle) > _MAX_SIZES:
            self.free_idle()
        block = Block(size, *self.allocate_with_room(size, allocate), idle=self._idle.setdefault(size, []))
        self._blocks.add(block)
        self._held_bytes += size
        return block

    def allocate_with_room(self, size: int, allocate: Allocate) -> tuple[Any, object]:
        """If the device is out of memory, the idle blocks make room."""
        try:
            return allocate(size)
        except LaunchError:
            self.free_idle()
            return allocate(size)

    def let_go(self, block: Block) -> None:
        """It is freed when nothing holds it. That waits for the device, so others may use it in any order."""
        if block.idle is not None:
            block.idle = None
            self._blocks.discard(block)
            self._held_bytes -= block.size

    def free_idle(self) -> None:
        for block in self._blocks.copy():
            idle = block.idle
            while idle:
                try:
                    self.let_go(idle.pop())
                except IndexError:  # Another thread has just taken the last one.
                    break
        self._idle = {block.size: block.idle for block in self._blocks.copy() if block.idle is not None}
