"""`Launcher`: what an entry point and a loaded kernel share, which is being called."""

from __future__ import annotations

import sys

from ..model.log import debug
from .untraced import untraced

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Mapping
    from typing import Any

    from ..model.signature import Field
    from .checked import Launch
    from .program import Program

MAX_KINDS_OF_CALL = 32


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

    def _program_for(self, args: tuple[Any, ...], keywords: Mapping[str, Any]) -> Program:
        """`args` are all of a call's arguments. `keywords` are its options, and those that it gives by name."""
        raise NotImplementedError

    def _follows_environment(self, args: tuple[Any, ...]) -> bool:
        """Whether the same arguments could get another program when LUX_BACKEND or the current device changes."""
        return False

    def _fields(self) -> tuple[Field, ...]:
        raise NotImplementedError

    def _written_names(self) -> set[str]:
        """The parameters that it may write."""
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
        if "torch" not in sys.modules:
            return self._check_arrays(args, keywords)
        from .checked import tensors_of
        from .cpu_tensors import as_host_arrays

        program, launch = self._check_arrays(*as_host_arrays(self._label(), (args, keywords)))
        launch.tensors = tensors_of(program.plan, (*args, *map(keywords.get, launch.names)), is_plain=True)
        return program, launch

    def _check_arrays(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Program, Launch]:
        from .options import NAMES as OPTION_NAMES  # Not before the first call, to keep imports quick.

        named = {name: value for name, value in keywords.items() if name not in OPTION_NAMES}
        if not named:
            program = self._program_for(args, keywords)
            return program, program.check(args, keywords)
        from .named import arranged

        options = {name: value for name, value in keywords.items() if name in OPTION_NAMES}
        # Only the program knows its parameters for sure. The likely ones are enough to choose it.
        likely_names = self._parameter_names(named)[len(args) :]
        likely_names = [name for name in likely_names if name in named]
        guessed = (*args, *(named[name] for name in dict.fromkeys([*likely_names, *named])))
        program = self._program_for(guessed, keywords)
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

        return register(name, self, self._fields(), self._written_names(), options)
