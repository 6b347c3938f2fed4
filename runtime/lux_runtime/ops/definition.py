"""`Definition`: what stands behind an `Op`. It makes plans from a body, keeps them, and finds the one for a call."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cached_property, partial
from threading import Lock
from typing import TYPE_CHECKING, Any

from ..backends.device import Device
from ..interop.view import ArrayView, Mismatch, describe
from ..launch import capture, scope
from ..launch.checked import on_a_backend_with_room
from ..model import dtypes
from ..model.errors import ArgumentError, debug
from .call import Call, FastCall
from .libraries import ArrayLibrary
from .plan import Plan, Run
from .spec import OpSpec
from .symbols import Symbols
from .trace import Trace

if TYPE_CHECKING:
    from .frameworks import Backward

MAX_PLANS = 128  # Of one op. Beyond that, the oldest goes.
_MAX_SPELLINGS = 8  # Of the calls of one plan, each of which may get a fast path.


def decline(args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    return NotImplemented


class Definition(OpSpec):
    def __init__(self, backward: Callable[..., Any] | str | None) -> None:
        self.given_backward = backward
        self.fast_path: FastCall = decline
        self.on_fast_path: Callable[[FastCall], None] = lambda fast_path: None
        self._wrappers: list[Callable[[Definition, FastCall], FastCall]] = []  # Of the fast path.
        self._plans: dict[object, list[Plan]] = {}  # By key, the newest first.
        self._keys: dict[Plan, object] = {}  # The oldest first.
        self._lock = Lock()

    @cached_property
    def operator_name(self) -> tuple[str, str]:
        from .frameworks import operator_name

        return operator_name(self)

    @cached_property
    def backward(self) -> Backward:
        from .frameworks import Backward

        return Backward(self)

    def stream_of(self, call: Call, library: ArrayLibrary) -> AbstractContextManager[Any]:
        """Make a call's stream current, so that what is made and copied for the call belongs to it too."""
        if call.stream is None or not library.has_current_stream:
            return nullcontext()
        try:
            return library.using(call.stream)
        except Mismatch as mismatch:
            raise ArgumentError(f"{self.label}: stream {mismatch}") from None

    def check_backend(self, backend: str | None, device: Device | None) -> None:
        if device and device.is_a_gpu() and backend not in (None, device.backend):
            raise ArgumentError(f"{self.label}: its arrays are on {device.backend}, and backend={backend!r}")

    def run(self, call: Call, library: ArrayLibrary) -> Any:
        """Run a call by the checked path. Its arrays must have real memory, which a tracer's do not."""
        with self.stream_of(call, library):
            run = self.prepared(call, library)
            result = run.execute(written=self.written(run.plan, call))
        if run.launches and not scope.is_warming_up():
            self._learn(run)
        return result

    def prepared(self, call: Call, library: ArrayLibrary) -> Run:
        """Return a call's run, with all checked and nothing done. The body is traced if no plan serves."""
        return on_a_backend_with_room(partial(self._prepared, call, library))

    def _prepared(self, call: Call, library: ArrayLibrary) -> Run:
        call.views = {name: self._view(name, call, library) for name in list(call.arrays)}
        arrays = tuple([(name, view.dtype, view.rank) for name, view in call.views.items()])
        environment = id(scope.current()), scope.preferred_backend(), scope.wants_checks()
        key = arrays, call.kinds_of_scalars(), type(library), library.device, call.backend, environment
        for plan in self._plans.get(key, ()):
            with suppress(Exception):  # The body raises it again, at its own line, or catches it.
                values = plan.values_for(call)
                if values is not None and not plan.is_stale():
                    return Run(self.label, plan, values, call, library).prepare_all()
        plan = self._trace(call, library)
        if plan.is_reusable and not scope.too_small.get():  # That plan would take small arrays too.
            self._keep(key, plan)
        return Run(self.label, plan, plan.symbols.values, call, library).prepare_all()

    def _view(self, name: str, call: Call, library: ArrayLibrary) -> ArrayView:
        array = call.arrays[name]
        try:
            view = library.view(array)
            if view.dtype not in dtypes.SIZES:
                raise Mismatch("an array of numbers", describe(array))
            if self.writes(name) and not view.writable:
                raise Mismatch("a writable array", "a read-only one")
            if self.writes(name) and not view.has_whole_strides:
                raise Mismatch("to be contiguous, or to have strides of whole elements", f"{view.byte_strides} bytes")
        except Mismatch as mismatch:
            raise ArgumentError(f"{self.label}: {name} {mismatch}") from None
        if not view.has_whole_strides:  # As a field of records has. Only NumPy and CuPy make those.
            if capture.current():
                library.check_can_be_captured(self.label, copied=name)
            call.arrays[name] = library.empty(view.shape, view.dtype)
            library.copy(call.arrays[name], array)
            view = library.view(call.arrays[name])
        return view

    def _trace(self, call: Call, library: ArrayLibrary) -> Plan:
        plan = Plan(Symbols())
        run = Run(self.label, plan, plan.symbols.values, call, library.for_tracing())
        trace = Trace(plan, call, lambda: library.device, run)
        trace.record(self, trace.placeholders_for(call), call.map_scalars(plan.symbols.read))
        return plan

    def _keep(self, key: object, plan: Plan) -> None:
        """Add a plan. Threads that read the lists meanwhile see the old ones."""
        with self._lock:
            dropped = [other for other in self._plans.get(key, ()) if other.is_stale()]
            if not dropped and len(self._keys) >= MAX_PLANS:
                dropped.append(next(iter(self._keys)))
            for other in dropped:
                other_key = self._keys.pop(other)
                self._plans[other_key] = [kept for kept in self._plans[other_key] if kept is not other]
                if not self._plans[other_key]:
                    del self._plans[other_key]
            self._keys[plan] = key
            self._plans[key] = [plan, *self._plans.get(key, ())]
            if any(other.fast_paths for other in dropped):
                self._renew_fast_path()

    def _learn(self, run: Run) -> None:
        """Count a call that has run, and make a fast path for the second of its plan that is spelled so."""
        call, plan = run.call, run.plan
        spelling = tuple(call.keywords), tuple(map(_spelling_of, (*call.args, *call.keywords.values())))
        is_too_many = spelling not in plan.times_seen and len(plan.times_seen) >= _MAX_SPELLINGS
        if is_too_many or any(launch.options.is_empty for launch in run.launches.values()):
            return
        plan.times_seen[spelling] = plan.times_seen.get(spelling, 0) + 1
        if plan.times_seen[spelling] != 2:
            return
        try:
            from .fast_path import generate

            if fast_path := generate(self, run):
                with self._lock:
                    plan.fast_paths.append(fast_path)
                    self._renew_fast_path()
        except Exception as error:  # The kernels have run, and the checked path can run them again.
            debug("%s: no fast path: %r", self.label, error)

    def _renew_fast_path(self) -> None:
        from .dispatch import dispatcher

        fast_paths = [fast_path for plan in reversed(self._keys) for fast_path in plan.fast_paths]
        function = dispatcher(fast_paths) if fast_paths else decline
        for wrapper in self._wrappers:
            function = wrapper(self, function)
        self.fast_path = function
        self.on_fast_path(function)

    def wrap_fast_path(self, wrapper: Callable[[Definition, FastCall], FastCall]) -> None:
        """Put something in front of the fast path from now on. Programs that never need it do not pay for it."""
        with self._lock:
            if wrapper not in self._wrappers:
                self._wrappers.append(wrapper)
                self._renew_fast_path()


def _spelling_of(value: Any) -> object:
    return (type(value), *map(type, value)) if isinstance(value, (tuple, list)) else type(value)


def plain_number(value: Any) -> Any:
    """Return one of NumPy's numbers, or an array of one with no axes, as Python's. Any other value stays."""
    is_of_numpy = type(value).__module__ in ("numpy", "ml_dtypes")
    return value.item() if is_of_numpy and getattr(value, "shape", None) == () else value
