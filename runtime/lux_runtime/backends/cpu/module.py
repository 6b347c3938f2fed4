"""A translated module: its variables, and its kernels."""

import ctypes
import math
from collections.abc import Collection, Sequence
from typing import Any

from ...launch.plan import MAX_GRID
from ...model.errors import BackendUnavailable, KernelNotFound, LaunchError
from . import library, structs, workers
from .events import Events
from .regions import NamedRegion
from .structs import Launch, Memory
from .system_calls import Heap

_MAX_SHARED_BYTES = 227 * 1024  # The most that a GPU gives a block.
_STACK_RESERVE = 1 << 16  # More than LUX_STACK_RESERVE.
_STACK_STAGGER = 768  # So that the tops of the stacks fall into different sets of the processor's cache.
_BATCHES_PER_CORE = 32
_MAX_BATCH = 64
_MAX_LAYOUTS = 256


class Module:
    """A library that `translate` made, with its own copy of the variables."""

    def __init__(self, binary: bytes) -> None:
        self.library = library.load(binary)
        description = self.library.description
        self.heap = Heap() if description["uses_heap"] else None
        self.has_checks: bool = description["checks"]
        self._variables: dict[str, dict[str, Any]] = description["variables"]
        self.memory = Memory(description["variable_bytes"])
        for variable in self._variables.values():
            self._write(variable["offset"], bytes.fromhex(variable["data"]))
            for offset, nbytes, target, shift in variable["relocations"]:
                address = (self.memory.address + target) >> shift
                self._write(offset, address.to_bytes(8, "little")[:nbytes])

    def variable(self, symbol: str) -> tuple[int, int]:
        """Return the address and the size of a `__device__` or `__constant__` variable. It lives as long as this."""
        if symbol not in self._variables:
            raise KernelNotFound(f"the module has no variable {symbol}")
        variable = self._variables[symbol]
        return self.memory.address + variable["offset"], variable["nbytes"]

    def function(self, symbol: str) -> "Function":
        """Return a kernel. Raises BackendUnavailable for one that could not be translated."""
        kernel = self.library.description["kernels"].get(symbol)
        if kernel is None:
            raise KernelNotFound(f"the module has no kernel {symbol}")
        if "error" in kernel:
            raise BackendUnavailable(kernel["error"])
        return Function(self, kernel)

    def regions(self) -> list[NamedRegion]:
        """Return the memory that any of the module's kernels may use."""
        regions = [
            NamedRegion(f"the variable {variable['name']}", *self.variable(symbol), variable["space"])
            for symbol, variable in self._variables.items()
        ]
        if self.heap:
            regions.append(NamedRegion("the heap", self.heap.memory.address, self.heap.memory.nbytes))
        return regions

    def _write(self, offset: int, data: bytes) -> None:
        self.memory.data[offset : offset + len(data)] = data


class Function:
    def __init__(self, module: Module, kernel: dict[str, Any]) -> None:
        self._module = module
        self._kernel = kernel
        self._entry = module.library.address_of(kernel["entry"])
        self._stack_bytes = structs.aligned(kernel["stack_bytes"] + _STACK_RESERVE, structs.PAGE_BYTES) + _STACK_STAGGER
        self._dynamic_offset: int = module.library.description["dynamic_shared_offset"]
        self._layouts: dict[object, workers.Layout] = {}  # By the sizes of a launch, which have passed the checks.
        self.name: str = kernel["name"]
        self.parameter_offsets: list[int] = kernel["parameter_offsets"]
        self.parameter_bytes: int = kernel["parameter_bytes"]
        self.static_shared_bytes: int = kernel["static_shared_bytes"]
        self.max_threads: int = kernel["max_threads"]
        self.max_dynamic_shared_bytes = _MAX_SHARED_BYTES - self.static_shared_bytes

    def run(
        self,
        parameters: bytes | bytearray | memoryview,
        grid: Sequence[int],
        block: Sequence[int],
        shared_bytes: int,
        regions: Sequence[tuple[str, int, int]] = (),
        allowed_races: Collection[str] = (),
    ) -> None:
        """Run a grid to its end. Raises LaunchError for an assert, a trap or a failed check.

        Args:
            parameters: CUDA's parameter block.
            grid: The blocks along x, y and z.
            block: The threads of a block along x, y and z.
            shared_bytes: A block's dynamic shared memory.
            regions: The name, the address and the size of each argument's memory. Only the checks use them.
            allowed_races: "file:line" of accesses whose races the checks let pass.
        """
        module, needed_bytes = self._module, self.parameter_bytes
        sizes = tuple(grid), tuple(block), shared_bytes
        layout = self._layouts.get(sizes) or self._new_layout(*sizes)
        if len(parameters) < needed_bytes:
            problem = f"its parameters take {needed_bytes} bytes, and it was given {len(parameters)}"
            raise LaunchError(f"{self.name}: {problem}")
        if not layout.blocks:
            return
        job = workers.Job(layout, parameters)
        # The checks keep one history of all accesses, and should find the same fault each time. So they use one core.
        if not module.has_checks and job.try_alone():
            return
        events = Events(self.name, module.library.description, grid, block, module.heap)
        if module.has_checks:
            events.start_checks(job.launch, self._regions(regions, shared_bytes, job.launch), allowed_races)
        job.run(events.handle)
        events.raise_unwritten_read()

    def _new_layout(self, grid: tuple[int, ...], block: tuple[int, ...], shared_bytes: int) -> workers.Layout:
        self._check_launch(grid, block, shared_bytes)
        blocks, threads, waits = math.prod(grid), math.prod(block), self._kernel["waits"]
        batch = 1 if waits else min(_MAX_BATCH, 1 + blocks // (_BATCHES_PER_CORE * workers.core_count()))
        sizes = self.static_shared_bytes, shared_bytes, self.parameter_bytes, self._stack_bytes
        head = structs.LAUNCH_HEAD.pack(self._entry, self._module.memory.address, *grid, *block, *sizes, batch, waits)
        if len(self._layouts) >= _MAX_LAYOUTS:
            self._layouts.clear()
        layout = self._layouts[grid, block, shared_bytes] = workers.Layout(
            self._module.library,
            head.ljust(structs.PARAMETERS_OFFSET, b"\0"),
            blocks,
            threads,
            stack_bytes=self._stack_bytes * (threads if waits else 1),
            shared_bytes=self._dynamic_offset + shared_bytes,
        )
        return layout

    def _regions(
        self, arguments: Sequence[tuple[str, int, int]], shared_bytes: int, launch: Launch
    ) -> list[NamedRegion]:
        regions = [NamedRegion(f"the argument {name}", address, nbytes) for name, address, nbytes in arguments]
        for name, offset, nbytes in self._kernel["shared"]:
            regions.append(NamedRegion(f"the shared variable {name}", offset, nbytes, "shared"))
        regions.append(NamedRegion("the dynamic shared memory", self._dynamic_offset, shared_bytes, "shared"))
        barrier = Launch.grid_barrier
        regions.append(NamedRegion("the grid's barrier", ctypes.addressof(launch) + barrier.offset, barrier.size))
        return regions + self._module.regions()

    def _check_launch(self, grid: Sequence[int], block: Sequence[int], shared_bytes: int) -> None:
        if len(grid) != 3 or min(grid) < 0 or any(map(int.__gt__, map(int, grid), MAX_GRID)):
            problem = f"the grid is {tuple(grid)}, and must be three sizes up to {MAX_GRID}"
        elif len(block) != 3 or min(block) < 1 or math.prod(block) > self.max_threads:
            problem = f"the block is {tuple(block)}, and must be three sizes that make 1 to {self.max_threads} threads"
        elif not 0 <= shared_bytes <= self.max_dynamic_shared_bytes:
            problem = f"it can have {self.max_dynamic_shared_bytes} bytes of dynamic shared memory, not {shared_bytes}"
        elif self._kernel["is_cooperative"] and math.prod(grid) > workers.most_blocks_at_once(math.prod(block)):
            most = workers.most_blocks_at_once(math.prod(block))
            problem = f"it synchronizes its whole grid, so it can have at most {most} blocks of this size"
        else:
            return
        raise LaunchError(f"{self.name}: {problem}")
