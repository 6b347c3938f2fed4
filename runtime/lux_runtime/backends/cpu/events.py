"""What a running kernel asks of the runtime, and the faults that it reports."""

import ctypes
import sys
from collections.abc import Collection, Sequence
from typing import Any

from ...model.errors import LaunchError
from . import regions
from .regions import NamedRegion
from .structs import READ, SHARED, STRONG, WRITE, Event, Launch, Memory
from .system_calls import Heap, Printf, read, text_at

_ARENA_BYTES = 16 << 20
_LARGEST_SHARED_OFFSET = 1 << 31  # Any more is a negative index, in 32 bits.
_ACTIONS = {
    READ: "reads",
    WRITE: "writes",
    READ | STRONG: "atomically reads",
    WRITE | STRONG: "atomically writes",
    READ | WRITE | STRONG: "atomically updates",
}
_HOW_TO_ALLOW = 'If that is harmless, add "{line}" to allow-races'
_WARP_SIZE = 32
_WITHIN_A_WARP = (
    "They are in one warp, so a GPU may hide it where the CPU gives wrong results. "
    "Put __syncwarp() or __syncthreads() between the two. "
)
# What the thread did, for each event that is a fault.
_FAULTS = {
    "trap": "ran into a trap",
    "bad jump": "called a pointer that is to no function, or jumped past the end of a table",
    "stack overflow": "ran out of stack. Does its recursion end?",
    "not in mask": "is not in the mask that it gave to an instruction of its warp",
    "part of a warp": "ran a matrix instruction, which needs all 32 threads of its warp",
    "no image": "used a texture or a surface whose handle is 0",
    "outside surface": "went outside a surface",
    "misaligned in surface": "gave a surface an x, in bytes, that is no multiple of the size of the access",
    "bad barrier": "named a barrier above 15, or a count of threads that is no multiple of 32",
    "bad copy": "gave cp.async more bytes to read than to write",
    "deadlock": "waits for threads that never come, so not all threads reach this barrier. "
    "{Other} waits at {elsewhere}",
    "different barriers": "is at a barrier that not all threads reach: {other} is at another, at {elsewhere}",
    "skipped barrier": "is at a barrier that not all threads reach: {other} went past it, to {elsewhere}",
    "misaligned": "{action} at a misaligned address, which must be a multiple of {nbytes}: {place}",
    "out of bounds": "{action} {nbytes} bytes out of bounds, at {place}",
    "outside local memory": "{action} {nbytes} bytes out of bounds, outside its own local memory",
    "constant": "{action} constant memory, at {place}",
    "pending copy": "{action} the target of a cp.async before its wait, at {place}. {Other} began it at {elsewhere}",
    "unwritten": "{action} shared memory that nothing wrote, at {place}. " + _HOW_TO_ALLOW,
    "race": "{action} {place}, in a race with {other}, which {other_action} it at {elsewhere}. {about_warps}"
    + _HOW_TO_ALLOW,
}


class Events:
    """The runtime's side of one launch."""

    def __init__(
        self, kernel: str, description: dict[str, Any], grid: Sequence[int], block: Sequence[int], heap: Heap | None
    ) -> None:
        self._kernel = kernel
        self._sites: list[list[str]] = description["sites"]
        self._after_barriers: dict[str, str] = description["after_barriers"]
        self._grid = grid
        self._block = block
        self._heap = heap
        self._regions: Sequence[NamedRegion] = ()
        self._allowed_races: Collection[str] = ()
        self._unwritten_reads: dict[int, LaunchError] = {}  # By site.
        self._sites_of_races: set[int] = set()

    def start_checks(self, launch: Launch, named: Sequence[NamedRegion], allowed_races: Collection[str]) -> None:
        self._launch = launch
        self._regions = named
        self._allowed_races = allowed_races
        self._arenas: list[Memory] = []
        self._table = regions.for_the_library(named)
        launch.regions = ctypes.addressof(self._table)
        launch.region_count = len(self._table)

    def handle(self, name: str, event: Event) -> None:
        """Do what the kernel asks, or raise its fault. The kernel goes on if this returns."""
        if name == "needs memory":
            self._arenas.append(Memory(max(event.needed_bytes, _ARENA_BYTES)))
            self._launch.arena = self._arenas[-1].address
            self._launch.arena_end = self._launch.arena + self._arenas[-1].nbytes
        elif name not in _FAULTS:
            self._system_call(name, event)
        elif self._is_harmless(name, event):
            if name == "race":
                self._sites_of_races |= {event.site, event.other_site}
        elif name == "unwritten":  # If another thread writes it later, the race says more.
            self._unwritten_reads.setdefault(event.site, self._fault(name, event))
        else:
            if name != "race":
                self.raise_unwritten_read()  # It is the likelier cause.
            raise self._fault(name, event)

    def raise_unwritten_read(self) -> None:
        """Raise the first read of shared memory that nothing wrote, unless an allowed race explains it."""
        for site, error in self._unwritten_reads.items():
            if site not in self._sites_of_races:
                raise error

    def _system_call(self, name: str, event: Event) -> None:
        def address(position: int) -> int:
            """Return where a result or an argument is. The result comes first."""
            return read("Q", event.address + 8 * position)

        def argument(position: int, format_: str = "Q") -> int:
            return read(format_, address(position))

        if name == "vprintf":
            call = Printf(text_at(argument(1)), argument(2))
            print(call.text, end="", file=sys.stdout, flush=True)
            ctypes.c_int32.from_address(address(0)).value = call.argument_count
        elif name == "__assertfail":
            where = f"{text_at(argument(1))}:{argument(2, 'I')}"
            raise self._error(where, event, f"failed the assertion `{text_at(argument(0))}`")
        elif name == "malloc":
            assert self._heap
            ctypes.c_uint64.from_address(address(0)).value = self._heap.allocate(argument(1))
        elif not self._heap or not self._heap.free(argument(0)):
            raise self._error(self._where(event.site), event, "freed memory that is not from malloc, or freed it twice")

    def _is_harmless(self, name: str, event: Event) -> bool:
        if name in ("race", "unwritten", "skipped barrier") and self._is_allowed(event):
            return True
        if name == "different barriers":  # The compiler may have made two of one.
            return self._sites[event.site] == self._sites[event.other_site]
        if name == "skipped barrier":  # A thread that ends before a barrier is not waited for.
            return not int(self._after_barriers[str(event.site)], 16) >> event.other_site & 1
        return False

    def _is_allowed(self, event: Event) -> bool:
        lines = self._sites[event.site] + self._sites[event.other_site]
        return any(f"/{line}".endswith(f"/{allowed}") for line in lines for allowed in self._allowed_races)

    def _fault(self, name: str, event: Event) -> LaunchError:
        other = f"thread {_position(event.other_thread, self._block)}"
        if name == "race" and event.other_block != event.block:
            other += f" of block {_position(event.other_block, self._grid)}"
        warp, other_warp = event.thread // _WARP_SIZE, event.other_thread // _WARP_SIZE
        is_one_warp = event.block == event.other_block and warp == other_warp
        is_shared = bool(event.access & SHARED)
        address = event.address - event.shared if is_shared else event.address
        if is_shared and address >= _LARGEST_SHARED_OFFSET:
            address -= 2 * _LARGEST_SHARED_OFFSET
        text = _FAULTS[name].format(
            action=_action(event.access),
            nbytes=event.nbytes,
            place=regions.describe(self._regions, address, is_shared),
            line=self._sites[event.site][0],
            other=other,
            Other=other.capitalize(),
            other_action=_action(event.other_access),
            elsewhere=self._where(event.other_site),
            about_warps=_WITHIN_A_WARP if is_one_warp else "",
        )
        return self._error(self._where(event.site), event, text)

    def _error(self, where: str, event: Event, text: str) -> LaunchError:
        thread, block = _position(event.thread, self._block), _position(event.block, self._grid)
        return LaunchError(f"{where}: in {self._kernel}, thread {thread} of block {block} {text}")

    def _where(self, site: int) -> str:
        line, *callers = self._sites[site]
        return f"{line} (called from {', '.join(callers)})" if callers else line


def _action(access: int) -> str:
    return _ACTIONS.get(access & (READ | WRITE | STRONG), "uses")


def _position(index: int, sizes: Sequence[int]) -> tuple[int, int, int]:
    rest, x = divmod(index, sizes[0])
    z, y = divmod(rest, sizes[1])
    return x, y, z
