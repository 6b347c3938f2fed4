"""`Runner`: all that stands behind an `Op`. It runs calls, and makes a fast path for a kind that repeats."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ..backends.device import Device
from ..interop.view import Mismatch
from ..launch import scope
from ..launch.checked import Launch
from ..launch.launcher import MAX_KINDS_OF_CALL
from ..model.errors import ArgumentError, debug
from .libraries import ArrayLibrary
from .run import Run
from .tables.info import Call, OpInfo
from .tables.kernels import KernelsOn, variants_of

if TYPE_CHECKING:
    from .fast_path import FastPath
    from .frameworks import Backward


class Runner:
    def __init__(
        self, kernel: Any, table: dict[str, Any] | None, on_fast_path: Callable[[FastPath | None], None]
    ) -> None:
        self.variants = variants_of(kernel)
        contract = self.variants.info.contract
        if contract is None or table is not None:
            from .tables.checks import contract_for_op

            contract = contract_for_op(self.variants.info, table or {})
        self.op = OpInfo(self.variants.info, contract)
        self.fast_path: FastPath | None = None
        self.given_backward = (table or {}).get("backward")
        self.jax_functions: Callable[..., Any] | None = None  # Kept here, so that they go when the op does.
        self._on_fast_path = on_fast_path
        self._times_seen: dict[object, int] = {}  # By kind of call.

    @cached_property
    def name(self) -> tuple[str, str]:
        from .frameworks import name_of

        return name_of(self.variants, self.op.contract)

    @cached_property
    def backward(self) -> Backward:
        from .frameworks import Backward

        return Backward(self.op, self.given_backward)

    def kernels_on(self, backend: str | None, device: Callable[[], Device | None]) -> KernelsOn:
        return KernelsOn(self.op, self.variants, backend, device)

    def run(self, call: Call, library: ArrayLibrary) -> Any:
        """Run a call by the checked path. Its arrays must have real memory, which a tracer's do not."""
        with self.stream_of(call, library):
            run = Run(self.op, self.kernels_on(call.backend, lambda: library.device), call, library)
            result = run.result()
        if run.launch is not None and library.device is not None:
            self._learn(run, run.launch)
        return result

    def run_fast(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """Run a call by a fast path. Return NotImplemented if none takes it."""
        return self.fast_path(args, keywords) if self.fast_path else NotImplemented

    def stream_of(self, call: Call, library: ArrayLibrary) -> AbstractContextManager[Any]:
        """Make a call's stream current, so that what is made and copied for the call belongs to it too."""
        if call.stream is None or not library.has_current_stream:
            return nullcontext()
        try:
            return library.using(call.stream)
        except Mismatch as mismatch:
            raise ArgumentError(f"{self.op.label}: stream {mismatch}") from None

    def _learn(self, run: Run, launch: Launch) -> None:
        kind = _kind_of_call(run, launch)
        if len(self._times_seen) >= MAX_KINDS_OF_CALL and kind not in self._times_seen:
            self._times_seen.clear()
            self.fast_path = None
        times = self._times_seen[kind] = self._times_seen.get(kind, 0) + 1
        if times == 2:
            try:
                from .fast_path import generate

                self.fast_path = generate(run, launch, self.fast_path) or self.fast_path
            except Exception as error:  # The kernel has run, and the checked path can run it again.
                debug("%s: no fast path: %r", self.op.label, error)
        self._on_fast_path(self.fast_path)


def _kind_of_call(run: Run, launch: Launch) -> object:
    """Return a key that is equal for the calls that one fast path can serve."""
    call, options = run.call, launch.options
    arguments = tuple(map(_kind_of_argument, (*call.args, *call.keywords.values())))
    chosen = run.kernels.program.token, id(scope.current()), repr(run.values.params), call.backend
    return chosen, arguments, tuple(call.keywords), frozenset(run.copied), options.attributes


def _kind_of_argument(value: Any) -> object:
    if isinstance(value, (tuple, list)):
        return type(value), tuple(map(type, value))
    return type(value), getattr(value, "dtype", None), len(getattr(value, "shape", ()))
