"""`lux.Kernel`: one variant of an entry point, ready on one device."""

from __future__ import annotations

from ..model.errors import ArgumentError
from .checked import Geometry
from .launcher import Launcher
from .options import LaunchOptions

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any, Self

    from ..model.parameter import Parameter
    from ..model.signature import Field
    from .device_array import DeviceArray
    from .options import Sizes
    from .program import Program


class Kernel(Launcher):
    """One variant of an entry point, ready on one device. Call it with its arguments, then launch options."""

    def __init__(self, program: Program, on_close: Callable[[], None]) -> None:
        super().__init__()
        self.entry_point = program.info.entry_point
        self.backend = program.device.backend
        self.origin = program.info.origin
        self.nbytes = program.info.nbytes
        self._program = program
        self._on_close = on_close

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        from ..model.parameter import summarize

        return tuple(map(summarize, self._fields()))

    @property
    def closed(self) -> bool:
        return self._program.code is None

    @property
    def registers(self) -> int | None:
        """Registers a thread, where the backend tells."""
        return self._program.registers()

    @property
    def shared_bytes(self) -> int:
        """The shared memory that the source declares, without that of `shared=`."""
        return self._program.shared_bytes()

    @property
    def constants(self) -> Mapping[str, Any]:
        """The table's `constants`, as the compiler worked them out for this variant."""
        from types import MappingProxyType

        return MappingProxyType(dict(self._program.signature.constants))

    def occupancy(self, block: Sizes, shared: int = 0) -> int:
        """How many such blocks one multiprocessor can hold at once. `shared` is as for a launch."""
        label = self._program.plan.label
        options = LaunchOptions(label, {"grid": 1, "block": block, "shared": shared})
        return self._program.occupancy(Geometry(self._program.plan, options))

    def variable(self, name: str) -> DeviceArray:
        """A `__constant__` or `__device__` variable, as a flat array."""
        return self._program.variable(name)

    def close(self) -> None:
        """Unload it, and take it out of the cache. Launches that are bound already keep working."""
        self._program.close()
        self._forget_fast_paths()
        self._on_close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a loaded Kernel belongs to its process; pickle the entry point or the KernelSource")

    def __repr__(self) -> str:
        parameters = ", ".join(map(str, self._fields()))
        state = "closed" if self.closed else self.origin
        return f"<Kernel {self.entry_point}({parameters}) on {self._program.device.name}, {state}>"

    def _fields(self) -> tuple[Field, ...]:
        return tuple([slot.parameter for slot in self._program.plan.slots])

    def _written_names(self) -> set[str]:
        return {slot.parameter.name for slot in self._program.plan.slots if slot.is_written}

    def _label(self) -> str:
        return self._program.info.label

    def _program_for(self, args: tuple[Any, ...], keywords: Mapping[str, Any]) -> Program:
        backend = keywords.get("backend")
        if backend not in (None, self.backend):
            label = self._program.plan.label
            raise ArgumentError(f"{label}: it is loaded there, and cannot run with backend={backend!r}")
        return self._program


def program_of(kernel: Kernel) -> Program:
    """For the rest of the runtime. As an attribute, it would be a public name for good."""
    return kernel._program  # noqa: SLF001  (this module's own class)
