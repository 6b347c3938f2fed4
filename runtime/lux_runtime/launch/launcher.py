"""`Launcher`: what an entry point and a loaded kernel share, which is being called."""

from __future__ import annotations

import sys

from ..model.log import debug

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Collection
    from typing import Any, TypeVar

    from ..model.signature import Field
    from .checked import Launch
    from .program import Program

    Function = TypeVar("Function", bound=Callable[..., Any])

MAX_KINDS_OF_CALL = 32


def untraced(function: Function) -> Function:
    """Under torch.compile, a call of it ends the graph and runs as it is. Dynamo could not trace what it does."""

    def wrapper(*args: Any, **keywords: Any) -> Any:
        if "torch._dynamo" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling():
            return sys.modules["torch"].compiler.disable(function)(*args, **keywords)
        return function(*args, **keywords)

    wrapper.__code__ = wrapper.__code__.replace()  # Dynamo limits how often it compiles one code object.
    for name in ("__name__", "__qualname__", "__module__", "__doc__"):  # As `functools.wraps`, which is slow to import.
        setattr(wrapper, name, getattr(function, name))
    vars(wrapper)["__wrapped__"] = function
    return wrapper  # type: ignore[return-value]


class PerInstance:
    """For `__doc__` and `__signature__`: an instance's is what a method of it returns, and the class keeps its own."""

    def __init__(self, method: str, of_the_class: Any = None) -> None:
        self._method = method
        self._of_the_class = of_the_class

    def __get__(self, instance: object, owner: type) -> Any:
        return self._of_the_class if instance is None else getattr(instance, self._method)()


class Launcher:
    """A call takes the checked path. A kind of call that comes a second time gets a fast path, in front of that."""

    # `__call__` is a slot, so that a fast path can be the instance's own `__call__`, with no frame in between.
    __slots__ = ("__call__", "__dict__", "__weakref__")
    __call__: Callable[..., None]

    __signature__ = PerInstance("_signature")

    def __init_subclass__(cls) -> None:
        cls.__doc__ = PerInstance("_help", cls.__doc__)  # type: ignore[assignment]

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

    def _comment(self) -> str:
        """The one above the kernel in its source."""
        return ""

    def _signature(self) -> Any:
        from .python_signature import of_launch

        return of_launch(self._fields())

    def _help(self) -> str:
        from .python_signature import help_text

        return help_text(self._label(), self._signature(), self._comment())

    def _parameter_names(self, some: Collection[str]) -> list[str]:
        """In the order of a call. Where twins name their parameters differently, `some` tell which one is meant."""
        return [field.name for field in self._fields()]

    def _check(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Program, Launch]:
        from .options import NAMES as OPTION_NAMES  # Not before the first call, to keep imports quick.

        if "torch" in sys.modules:
            from .cpu_tensors import as_host_arrays

            args, keywords = as_host_arrays(self._label(), (args, keywords))
        named = {name: value for name, value in keywords.items() if name not in OPTION_NAMES}
        if not named:
            program = self._program_for(args, keywords.get("backend"))
            return program, program.check(args, keywords)
        from .named import arranged

        options = {name: value for name, value in keywords.items() if name in OPTION_NAMES}
        # Only the program knows its parameters for sure. The likely ones are enough to choose it.
        likely_names = self._parameter_names(named)[len(args) :]
        guessed = (*args, *map(named.get, likely_names), *named.values())
        program = self._program_for(guessed, options.get("backend"))
        names = [slot.parameter.name for slot in program.plan.slots]
        launch = program.check(arranged(program.plan.label, names, args, named), options)
        launch.names = tuple(names[len(args) :])
        return program, launch

    @untraced
    def _checked_call(self, /, *args: Any, **keywords: Any) -> None:
        program, launch = self._check(args, keywords)
        program.bind(launch)()
        self._learn(program, launch)

    def _learn(self, program: Program, launch: Launch) -> None:
        kind = program.kind_of_call(launch)
        if len(self._times_seen) >= MAX_KINDS_OF_CALL and kind not in self._times_seen:
            self._forget_fast_paths()
        times = self._times_seen[kind] = self._times_seen.get(kind, 0) + 1
        if times != 2:
            return
        fallback = self.__call__
        try:
            self.__call__ = program.fast_path(launch, fallback, self._follows_environment(launch.args)) or fallback
        except Exception as error:  # The kernel has run, and the checked path can run it again.
            debug("%s: no fast path: %r", program.plan.label, error)

    @untraced
    def bind(self, /, *args: Any, **keywords: Any) -> Callable[[], None]:
        """Check the arguments once, and return a function that launches with them. It keeps them alive."""
        program, launch = self._check(args, keywords)
        program.check_can_be_repeated(launch)
        return program.bind_for_reuse(launch)

    def torch_op(self, name: str, **options: Any) -> Any:
        """Register a `torch.library` custom op. A launch option may be a function of the kernel's arguments."""
        from ..interop.torch_op import register

        return register(name, self, self._fields(), options)
