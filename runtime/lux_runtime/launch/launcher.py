"""`Launcher`: what an entry point and a loaded kernel share, which is being called."""

from __future__ import annotations

from ..model.log import debug
from . import scope

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from ..model.signature import Field
    from .checked import Launch
    from .program import Program

_MAX_KINDS_OF_CALL = 32


class Launcher:
    """A call takes the checked path. A kind of call that comes a second time gets a fast path, in front of that."""

    # `__call__` is a slot, so that a fast path can be the instance's own `__call__`, with no frame in between.
    __slots__ = ("__call__", "__dict__", "__weakref__")
    __call__: Callable[..., None]

    def __init__(self) -> None:
        self._forget_fast_paths()

    def _forget_fast_paths(self) -> None:
        self.__call__ = self._checked_call
        self._times_seen: dict[object, int] = {}  # By kind of call.

    def _program_for(self, args: tuple[Any, ...], backend: str | None) -> Program:
        raise NotImplementedError

    def _follows_environment(self, args: tuple[Any, ...]) -> bool:
        """Whether the same arguments could get another program when LUX_BACKEND or the current device changes."""
        return False

    def _fields(self) -> tuple[Field, ...]:
        raise NotImplementedError

    def _label(self) -> str:
        raise NotImplementedError

    def _checked_call(self, /, *args: Any, **options: Any) -> None:
        program = self._program_for(args, options.get("backend"))
        launch = program.check(args, options)
        program.bind(launch)()
        self._learn(program, launch)

    def _learn(self, program: Program, launch: Launch) -> None:
        kind = _kind_of_call(program, launch)
        if len(self._times_seen) >= _MAX_KINDS_OF_CALL and kind not in self._times_seen:
            self._forget_fast_paths()
        times = self._times_seen[kind] = self._times_seen.get(kind, 0) + 1
        if times != 2:
            return
        fallback = self.__call__
        try:
            self.__call__ = program.fast_path(launch, fallback, self._follows_environment(launch.args)) or fallback
        except Exception as error:  # The kernel has run, and the checked path can run it again.
            debug("%s: no fast path: %r", program.plan.label, error)

    def bind(self, /, *args: Any, **options: Any) -> Callable[[], None]:
        """Check the arguments once, and return a function that launches with them. It keeps them alive."""
        program = self._program_for(args, options.get("backend"))
        return program.bind(program.check(args, options))

    def torch_op(self, name: str, **options: Any) -> Any:
        """Register a `torch.library` custom op. A launch option may be a function of the kernel's arguments."""
        from ..interop.torch_op import register

        return register(name, self, self._fields(), options)


def _kind_of_call(program: Program, launch: Launch) -> object:
    """Calls that one fast path can serve have the same kind."""
    options = launch.options
    arguments = tuple([(type(value), getattr(value, "dtype", None)) for value in launch.args])
    spellings = tuple([(name, type(value)) for name, value in options.given.items()])
    axes = len(options.threads), len(options.grid), len(options.block)
    scope_id = id(scope.current())  # Equal scopes are one object, which lives for good.
    return program.token, scope_id, arguments, spellings, axes, options.cooperative, options.cluster
