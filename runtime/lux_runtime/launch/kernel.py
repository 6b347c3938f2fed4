"""A kernel that is loaded on a device, and what it shares with an entry point: being called."""

from __future__ import annotations

from ..model.errors import ArgumentError, KernelNotFound, LaunchError
from ..model.record import Record
from . import values as arguments
from .options import Launch
from .values import Mismatch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, Self, TypeVar

    from ..backends import Device
    from ..model.signature import Parameter, Signature
    from .device_array import DeviceArray

    Call = Callable[..., None]
    Step = Callable[[], None]
    T = TypeVar("T")

_MOST_SHORTCUTS = 32


class Launcher:
    # A slot, so that a specialised function can be the instance's own __call__, with no frame in between.
    __slots__ = ("__call__", "__dict__", "__weakref__")
    __call__: Call

    def __init__(self) -> None:
        self.__call__ = self._call_in_full
        self._shortcuts: dict[object, bool] = {}

    def _kernel_for(self, args: tuple[Any, ...], backend: str | None) -> Kernel:
        raise NotImplementedError

    def _parameters(self) -> tuple[Parameter, ...]:
        raise NotImplementedError

    def _call_in_full(self, *args: Any, **options: Any) -> None:
        kernel = self._kernel_for(args, options.get("backend"))
        kernel._step(args, options)()
        kind = kernel._kind_of_call(args, options)
        if kind is None or self._shortcuts.get(kind):
            return
        if len(self._shortcuts) >= _MOST_SHORTCUTS:
            self.__call__, self._shortcuts = self._call_in_full, {}
        # Only a kind of call that comes a second time is worth generating code for.
        seen = self._shortcuts[kind] = kind in self._shortcuts
        if seen:
            self.__call__ = kernel._specialise(args, options, self.__call__)

    def bind(self, *args: Any, **options: Any) -> Step:
        """Check the arguments once, and return a function that launches with them. It keeps them alive."""
        return self._kernel_for(args, options.get("backend"))._step(args, options)

    def torch_op(self, name: str, **options: Any) -> Any:
        """Register a `torch.library` custom op. A launch option may be a function of the kernel's arguments."""
        from ..interop.torch_op import register

        return register(self, name, options)


class Identity(Record):
    """What a kernel is, beyond its code."""

    label: str  # For messages.
    entry_point: str
    origin: str
    path: str = ""
    block: tuple[int, ...] = ()


class Kernel(Launcher):
    """One variant of an entry point, ready on one device. Each backend has its subclass."""

    def __init__(self, device: Device, identity: Identity, signature: Signature, code: Any, nbytes: int) -> None:
        super().__init__()
        self.entry_point = identity.entry_point
        self.backend = device.backend
        self.origin = identity.origin
        self.parameters = signature.parameters
        self.nbytes = nbytes
        self._device, self._identity, self._signature = device, identity, signature
        self._label = f"{identity.label} on {device.backend}"
        # The backend's loaded object. It unloads with its last reference, so never under a launch.
        self._code = code
        self._on_close: Callable[[], None] | None = None

    @property
    def closed(self) -> bool:
        return self._code is None

    @property
    def registers(self) -> int | None:
        """Registers a thread, where the backend tells."""
        return None

    @property
    def shared_bytes(self) -> int:
        """The shared memory that the source declares, without that of `shared=`."""
        return self._signature.shared

    def variable(self, name: str) -> DeviceArray:
        """A `__constant__` or `__device__` variable, as a flat array."""
        raise KernelNotFound(f"{self._label}: only CUDA has device variables")

    def close(self) -> None:
        """Unload it, and take it out of the cache. Launches that are bound already keep working."""
        self._code = None
        self.__call__, self._shortcuts = self._call_in_full, {}
        if self._on_close:
            self._on_close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a loaded Kernel belongs to its process; pickle the entry point or the KernelSource")

    def __repr__(self) -> str:
        state = "closed" if self.closed else self.origin
        return f"<Kernel {self.entry_point}({', '.join(map(str, self.parameters))}) on {self._device.name}, {state}>"

    def _open_code(self) -> Any:
        code = self._code
        if code is None:
            raise LaunchError(f"{self._label}: the kernel is closed")
        return code

    def _parameters(self) -> tuple[Parameter, ...]:
        return self.parameters

    def _kernel_for(self, args: tuple[Any, ...], backend: str | None) -> Kernel:
        if backend not in (None, self.backend):
            raise ArgumentError(f"{self._label}: it is loaded there, and cannot run with backend={backend!r}")
        return self

    def _step(self, args: tuple[Any, ...], options: dict[str, Any]) -> Step:
        code = self._open_code()
        if len(args) != len(self.parameters):
            listed = ", ".join(map(str, self.parameters))
            raise ArgumentError(f"{self._label}: needs {len(self.parameters)} arguments ({listed}); got {len(args)}")
        launch = Launch(self._label, options)
        self._check_host_arrays(args)
        return self._prepare(code, args, launch)

    def _each(self, convert: Callable[[Parameter, Any], T], args: tuple[Any, ...]) -> list[T]:
        converted = []
        for position, (parameter, value) in enumerate(zip(self.parameters, args, strict=True)):
            try:
                converted.append(convert(parameter, value))
            except Mismatch as mismatch:
                raise mismatch.of(self._label, position, parameter) from None
        return converted

    def _check_host_arrays(self, args: tuple[Any, ...]) -> None:
        """Copies to the device and back must neither hide in a device launch, nor undo each other."""
        hosted, resident = [], None
        for position, (parameter, value) in enumerate(zip(self.parameters, args, strict=True)):
            if parameter.kind == "buffer" and arguments.is_host_array(value):
                hosted.append((position, parameter, value))
            elif parameter.kind == "buffer" and (hasattr(value, "dtype") or hasattr(value, "map_state")):
                resident = parameter, value
        for index, (position, parameter, value) in enumerate(hosted):
            if resident:
                need = f"to be where {resident[0].name} is ({arguments.describe(resident[1])})"
                raise Mismatch(need, "a NumPy array; see lux.to_device").of(self._label, position, parameter)
            for _, other, earlier in hosted[:index]:
                both_write = parameter.writable and other.writable and value.flags.forc and earlier.flags.forc
                if (
                    both_write
                    and arguments.overlap(value, earlier)
                    and arguments.extent(value) != arguments.extent(earlier)
                ):
                    raise Mismatch("memory of its own", f"part of {other.name}").of(self._label, position, parameter)

    def _prepare(self, code: Any, args: tuple[Any, ...], launch: Launch) -> Step:
        """Check every argument, and return the launch."""
        raise NotImplementedError

    def _kind_of_call(self, args: tuple[Any, ...], options: dict[str, Any]) -> object:
        """A key that calls share if one specialised function can serve them; None if there can be none."""
        return None

    def _specialise(self, args: tuple[Any, ...], options: dict[str, Any], fallback: Call) -> Call:
        return fallback


def nothing() -> None:
    """An empty launch."""
