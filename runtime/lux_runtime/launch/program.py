"""`Program`: a backend's side of a loaded kernel. Callers hold a `Kernel`, which hides it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from ..interop.view import Mismatch, is_tensor_map, unwrapped
from ..model.description import KernelInfo
from ..model.errors import ArgumentError, BackendUnavailable, KernelNotFound, LaunchError
from ..model.signature import Signature, Strided
from . import capture, scope
from .allocator import Allocator
from .capture import Step as Step
from .capture import Use, open_captures, use_of
from .checked import ArgumentReader, Launch, StructArgument, argument_error, arrays_of, check_call, is_on_host
from .checks import NOT_A_COPY
from .plan import Geometry, LaunchPlan, Slot
from .scope import untraced

if TYPE_CHECKING:
    from .device_array import DeviceArray
    from .fast_source import PathWriter

Call = Callable[..., None]


class Program:
    has_variables = False  # Then unloading it would lose their values.
    delegate: Callable[[Any, Any], None] | None = None  # If it has no code of its own: adds its launch to a trace.

    def __init__(
        self,
        *,
        device: Allocator,
        info: KernelInfo,
        signature: Signature,
        plan: LaunchPlan,
        reader: ArgumentReader,
        code: Any,
    ) -> None:
        self.device = device
        self.info = info
        self.signature = signature
        self.plan = plan
        self.reader = reader
        # The backend's loaded object, or None once closed. It unloads with its last reference, so never mid-launch.
        self.code = code
        self.bound_contracts: Any = None  # Ops keep these here, so that they go when the program does.
        self.generic_paths: Any = None  # Likewise for its fast paths, which hold its plan, and so its device.
        self.token = object()  # Stands for this program, without keeping it or its device alive.

    def open_code(self) -> Any:
        code = self.code
        if code is None:
            raise LaunchError(f"{self.plan.label}: the kernel is closed")
        return code

    def close(self) -> None:
        self.code = None

    def check(self, args: tuple[Any, ...], options: dict[str, Any]) -> Launch:
        self.open_code()
        return check_call(self.plan, self.reader, args, options)

    def bind(self, launch: Launch) -> Step:
        """Return a function that runs the launch or adds it to a capture, and keeps its code and arguments alive."""
        code = self.open_code()
        if launch.options.is_empty:
            return _do_nothing
        run = self._bind(code, launch)
        tensors = launch.tensors

        def step() -> None:
            if tensors:
                tensors.check_addresses()
                tensors.check_no_gradients()
                tensors.check_not_traced()
            if open_captures:
                capture.note(self._uses(launch))
            if open_capture := capture.current():
                self._check_can_be_captured(launch)
                open_capture.add(self.device, self._command(code, launch))
                return
            run()
            if tensors:
                tensors.mark_written()

        return untraced(step) if tensors else step

    def _uses(self, launch: Launch) -> Iterator[Use]:
        for array in arrays_of(self.plan, launch.args):
            if array.is_for_an_array or self.reader.is_array(array.slot, array.value):
                view = self.reader.array(array.value)
                if view and not view.is_numpy:
                    yield use_of(view, array.value, array.slot.is_written)

    def bind_for_reuse(self, launch: Launch) -> Step:
        """Bind a launch that is worth making quick."""
        return self.bind(launch)

    def _bind(self, code: Any, launch: Launch) -> Step:
        raise NotImplementedError

    def run(self, code: Any, launch: Launch) -> None:
        """Run a launch of a generic fast path. It is not empty, and no capture is open."""
        self._bind(code, launch)()

    def _command(self, code: Any, launch: Launch) -> Any:
        """Return the launch as a command of its device."""
        return self._bind(code, launch)

    def check_can_be_repeated(self, launch: Launch) -> None:
        """Refuse an input that came as a copy, which would miss each later change to its array."""
        for position, value in enumerate(launch.values):
            if any(getattr(part, "is_copy", False) for part in _parts_of(value)):
                raise argument_error(self.plan, position, Mismatch(NOT_A_COPY.need, NOT_A_COPY.got))

    def _check_can_be_captured(self, launch: Launch) -> None:
        self.check_can_be_repeated(launch)
        if launch.options.stream is not None:
            raise ArgumentError(f"{self.plan.label}: lux.capture cannot keep stream=: its steps run in one order")
        for position, value in enumerate(launch.values):
            if any(map(is_on_host, _parts_of(value))):
                need = "to be on the device, since lux.capture cannot keep a copy from the host"
                raise argument_error(self.plan, position, Mismatch(need, "a host array; see lux.to_device"))

    def kind_of_call(self, launch: Launch) -> object:
        """Return a key that is equal for the calls that one fast path can serve."""
        options = launch.options
        arguments = tuple(map(_kind_of_argument, self.plan.slots, launch.given or launch.args))
        spellings = tuple([(name, type(value)) for name, value in options.given.items()])
        axes = len(options.threads), len(options.grid), len(options.block)
        scope_id = id(scope.current())  # Equal scopes are one object, which lives for good.
        return self.token, scope_id, arguments, launch.names, spellings, axes, options.attributes

    def shares_staging(self, launch_count: int) -> bool:
        """Tell whether it is to find its host arrays in one `Staging`, in an op's call of so many launches."""
        return False

    def needs_generic_path(self, sample: Launch) -> bool:
        """Tell whether calls like the sample get the generic fast path, behind any that `fast_path` gives."""
        return True

    def fast_path(self, sample: Launch, fallback: Call, follows_environment: bool) -> Call | None:
        """Return a function for calls like the sample, or None if there is none for them.

        It never raises for a bad argument. It passes any call that it is not sure of to `fallback`.
        With `follows_environment`, no array chose this program: LUX_BACKEND and the current device did.
        """
        return None

    def path_writers(self) -> Sequence[PathWriter]:
        """List what an op can write its fast path with, best first, if the backend has writers of its own."""
        return ()

    def round_trip_writer(self) -> Any:
        """Return a `HostArrayReader` that launches on the addresses of copies, if the backend has one."""
        return None

    def launcher(self) -> str | None:
        """Say which launcher runs its fast paths, if the backend has more than one."""
        return None

    def registers(self) -> int | None:
        return None

    def shared_bytes(self) -> int:
        return self.signature.shared_bytes

    def occupancy(self, geometry: Geometry) -> int:
        raise BackendUnavailable(f"{self.plan.label}: only CUDA tells occupancy, on a GPU")

    def variable(self, name: str) -> DeviceArray:
        raise KernelNotFound(f"{self.plan.label}: only CUDA has device variables")


def _parts_of(checked: Any) -> list[Any]:
    """List the arrays and images within a struct argument, or else the argument itself."""
    if isinstance(checked, StructArgument):
        return [part for _, _, part in checked.resources]
    return [checked]


def _kind_of_argument(slot: Slot, value: Any) -> object:
    array = unwrapped(value)
    kind = type(value), type(array), getattr(array, "dtype", None)
    if isinstance(slot.parameter.type, Strided) or is_tensor_map(value):
        return kind, len(getattr(value, "shape", ()))
    if slot.members:
        from .structs import parts_of

        parts = parts_of(slot, value) or ()
        return kind, frozenset((part.key, _kind_of_argument(part.slot, part.value)) for part in parts)
    return kind


def _do_nothing() -> None:
    """Launch no threads."""
