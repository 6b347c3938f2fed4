"""A device's memory: `Allocator`, which each backend subclasses, and `Pool`, which keeps that of dropped arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from ..interop.view import ArrayView
from ..model.errors import LaunchError
from ..model.record import Record
from . import capture

if TYPE_CHECKING:
    from .staging import Staging

Allocate = Callable[[int], tuple[Any, object]]  # It gives the memory, and an object that frees it when dropped.

_USUAL_MULTIPROCESSORS = 32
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
    """What an array and its views hold of a block. With the last of them, the block goes back to the pool."""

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
    """The memory of dropped arrays, kept for new ones.

    All work on a device's arrays is in one order: that of its queue, or of its default stream. So memory can be given
    out again at once, while the device is still using it. The pool has no lock, since a lease may end at any moment.
    A block moves by one atomic step of a list.
    """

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
        """Allocate. If the device is out of memory, free the idle blocks and try again."""
        try:
            return allocate(size)
        except LaunchError:
            self.free_idle()
            return allocate(size)

    def let_go(self, block: Block) -> None:
        """Take a block out of the pool. Freeing it waits for the device, so others may use it in any order."""
        block.idle = None
        self._blocks.discard(block)

    def idle_blocks(self) -> list[Block]:
        return [block for blocks in self._idle.copy().values() for block in blocks.copy()]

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


class Gather(Record):
    """A copy into a contiguous array from one with any strides, as moves that are all of one width and aligned."""

    target: ArrayView
    span: ArrayView  # The contiguous memory that the source lies in.
    first: int  # The bytes before the source's first element there.
    width: int  # In bytes.
    axes: tuple[tuple[int, int], ...]  # Of the source, from the innermost: a number of moves, and a stride in bytes.


class Allocator(capture.InTurn):
    """A device, as far as arrays and captures need it.

    `memory` is whatever its backend has for a buffer. Unless the backend says otherwise, a command is a function.
    No array or view that is given to these methods is empty.
    """

    backend: str
    is_software = False  # Whether it is a driver that imitates a GPU on the CPU.
    has_cuda_addresses = False  # Whether `memory` is an address that other CUDA libraries can use.
    widest_move = 8  # The most bytes that a `Gather` may move as one.

    def __init__(self, native: Any, name: str) -> None:
        self.native = native  # The backend's own value for the device.
        self.name = name
        self.pool = Pool()
        capture.devices_in_use.add(self)

    def allocate(self, nbytes: int) -> tuple[Any, object]:
        """Return new memory, and an object that frees it when dropped."""
        raise NotImplementedError

    def block_size(self, nbytes: int) -> int:
        """Round up the size that the pool allocates. Arrays that get the same can take each other's place."""
        return nbytes

    def empty_cache(self) -> None:
        self.pool.free_idle()

    def hand_over(self, memory: Any) -> None:
        """Prepare for another library's use of the memory. Raises LaunchError if work on it is known to have failed."""

    def write(self, memory: Any, array: Any) -> None:
        """Copy a host array into the start of the memory."""
        raise NotImplementedError

    def read(self, memory: Any, array: Any) -> None:
        """Fill a host array from the start of the memory."""
        raise NotImplementedError

    def upload(self, view: ArrayView, array: Any) -> None:
        """Copy a host array into a view, which may be a slice."""
        raise NotImplementedError

    def download(self, view: ArrayView, array: Any) -> None:
        """Fill a host array from a view, which may be a slice."""
        raise NotImplementedError

    def new_staging(self, outputs: Sequence[Any] = (), workspaces: Sequence[Any] = ()) -> Staging:
        """Begin to keep host arrays here, for programs that can share a staging."""
        raise NotImplementedError

    def is_the_default(self) -> bool:
        """Tell whether host arrays that go to its backend would run here now, as they once have."""
        return True

    def fill_command(self, view: ArrayView, element: bytes) -> Any:
        """Make a command that sets each element, and keeps the view alive."""
        raise NotImplementedError

    def copy_command(self, target: ArrayView, source: ArrayView) -> Any:
        """Make a command that copies between two views of one size, which are not in one buffer."""
        raise NotImplementedError

    def run(self, command: Any) -> None:
        command()

    def submit(self, command: Any) -> None:
        """Run a command, or keep it if a capture is open."""
        if open_capture := capture.current():
            open_capture.add(self, command)
        else:
            self.run(command)

    def clear(self, view: ArrayView, stream: int) -> None:
        """Write zeros, in order with the launches of a stream, where the backend has streams."""
        self.submit(self.fill_command(view, b"\0"))

    def gather(self, gather: Gather, stream: int) -> None:
        """Copy in order with the launches of a stream, where the backend has streams. A capture keeps the copy."""
        raise NotImplementedError

    def make_stream_wait(self, stream: int) -> None:
        """Make a stream wait for the work so far on this device's arrays."""

    def is_in_a_graph_capture(self, stream: int | None) -> bool:
        """Tell whether another library is making a graph of a stream. None stands for its current one."""
        return False

    def synchronize(self) -> None:
        """Wait for all its work. Raises LaunchError for any that has failed."""

    def multiprocessors(self) -> int:
        """Count them on CUDA, and guess elsewhere. A kernel that is sized by this number has to be right for any."""
        return _USUAL_MULTIPROCESSORS
