"""`Program`: a backend's side of a loaded kernel. Callers hold a `Kernel`, which hides it."""

from __future__ import annotations

from ..interop.view import Mismatch, unwrapped
from ..model.errors import ArgumentError, BackendUnavailable, KernelNotFound, LaunchError
from ..model.signature import Strided
from . import capture, scope
from .checked import argument_error, arrays_of, check_call
from .checks import NOT_A_COPY
from .shared import open_captures
from .untraced import untraced

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence
    from typing import Any

    from ..model.description import KernelInfo
    from ..model.signature import Signature
    from .allocator import Allocator
    from .checked import ArgumentReader, Geometry, Launch
    from .device_array import DeviceArray
    from .fast_source import LaunchWriter
    from .other_threads import Use
    from .plan import LaunchPlan, Slot

    Call = Callable[..., None]
    Step = Callable[[], None]


class Program:
    has_variables = False  # Then unloading it would lose their values.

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
        self.op_plans: Any = None  # The ops that use it keep their plans here, so that those go when it does.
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
        """A function that runs the launch, or adds it to a capture. It keeps the code and the arguments alive."""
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
        from .other_threads import use_of

        for _, slot, array in arrays_of(self.plan, launch.args):
            view = self.reader.array(array) if self.reader.is_array(slot, array) or _is_strided(slot, array) else None
            if view and not view.is_numpy:
                yield use_of(view, array, slot.is_written)

    def bind_for_reuse(self, launch: Launch) -> Step:
        """As `bind`, for a launch that is worth making quick."""
        return self.bind(launch)

    def _bind(self, code: Any, launch: Launch) -> Step:
        raise NotImplementedError

    def _command(self, code: Any, launch: Launch) -> Any:
        """The launch as a command of its device."""
        return self._bind(code, launch)

    def check_can_be_repeated(self, launch: Launch) -> None:
        """Refuse an input that came as a copy, which would miss each later change to its array."""
        for position, value in enumerate(launch.values):
            if any(getattr(part, "is_copy", False) for part in _parts_of(value)):
                raise argument_error(self.plan, position, Mismatch(NOT_A_COPY.need, NOT_A_COPY.got))

    def _check_can_be_captured(self, launch: Launch) -> None:
        from .images import is_on_host

        self.check_can_be_repeated(launch)
        if launch.options.stream is not None:
            raise ArgumentError(f"{self.plan.label}: lux.capture cannot keep stream=: its steps run in one order")
        for position, value in enumerate(launch.values):
            if any(map(is_on_host, _parts_of(value))):
                need = "to be on the device, since lux.capture cannot keep a copy from the host"
                raise argument_error(self.plan, position, Mismatch(need, "a host array; see lux.to_device"))

    def kind_of_call(self, launch: Launch) -> object:
        """Calls that one fast path can serve have the same kind."""
        options = launch.options
        arguments = tuple(map(_kind_of_argument, self.plan.slots, launch.args))
        spellings = tuple([(name, type(value)) for name, value in options.given.items()])
        axes = len(options.threads), len(options.grid), len(options.block)
        scope_id = id(scope.current())  # Equal scopes are one object, which lives for good.
        return self.token, scope_id, arguments, launch.names, spellings, axes, options.cooperative, options.cluster

    def fast_path(self, sample: Launch, fallback: Call, follows_environment: bool) -> Call | None:
        """A function for calls like the sample, or None if the backend has none for them.

        It never raises for a bad argument. It passes any call that it is not sure of to `fallback`.
        With `follows_environment`, no array chose this program: LUX_BACKEND and the current device did.
        """
        return None

    def launch_writers(self, sample: Launch) -> Sequence[LaunchWriter]:
        """What an op can write its fast path with, if the backend generates those. The best comes first."""
        return ()

    def launcher(self) -> str | None:
        """Which one runs its fast paths, in words, if the backend has more than one."""
        return None

    def registers(self) -> int | None:
        return None

    def shared_bytes(self) -> int:
        return self.signature.shared_bytes

    def occupancy(self, geometry: Geometry) -> int:
        raise BackendUnavailable(f"{self.plan.label}: only CUDA tells occupancy")

    def variable(self, name: str) -> DeviceArray:
        raise KernelNotFound(f"{self.plan.label}: only CUDA has device variables")


def _is_strided(slot: Slot, value: Any) -> bool:
    from .composites import is_mirror

    return isinstance(slot.parameter.type, Strided) and not is_mirror(slot.parameter.type, value)


def _parts_of(checked: Any) -> list[Any]:
    """List the arrays and images within a struct argument, or else the argument itself."""
    return [part for _, _, part in checked.resources] if hasattr(checked, "resources") else [checked]


def _kind_of_argument(slot: Slot, value: Any) -> object:
    array = unwrapped(value)
    kind = type(value), type(array), getattr(array, "dtype", None)
    if isinstance(slot.parameter.type, Strided):
        return kind, len(getattr(value, "shape", ()))
    if slot.members:
        from .composites import parts_of

        return kind, frozenset(
            (part.key, _kind_of_argument(part.slot, part.value)) for part in parts_of(slot, value) or ()
        )
    return kind


def _do_nothing() -> None:
    """A launch of no threads."""
