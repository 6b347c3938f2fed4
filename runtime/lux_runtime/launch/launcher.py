"""`Launcher`: what an entry point and a loaded kernel share, which is being called.

Importing a family loads this module, so all that a call needs is imported at the first one.
"""

from __future__ import annotations

import sys

from ..model.errors import debug
from . import OPTION_NAMES
from .scope import current_trace, is_warming_up, too_small, untraced

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Mapping
    from inspect import Signature
    from typing import Any

    from ..model.signature import Field
    from .checked import Launch
    from .program import Program


MAX_KINDS_OF_CALL = 32


class PerInstance:
    """A `__doc__` or `__signature__` that each instance gets from a method. The class keeps its own."""

    def __init__(self, method: str, of_the_class: Any = None) -> None:
        self._method = method
        self._of_the_class = of_the_class

    def __get__(self, instance: object, owner: type) -> Any:
        return self._of_the_class if instance is None else getattr(instance, self._method)()


class Spelled(str):
    """An annotation that is shown without quotes."""

    def __repr__(self) -> str:
        return str(self)


def help_text(label: str, signature: Signature, *paragraphs: str) -> str:
    return "\n\n".join(filter(None, (f"{label}{signature}", *paragraphs)))


class Launcher:
    """A callable kernel. A call gives its arguments by position or by name, and launch options by name.

    A call returns None. It needs `threads` or `grid`, and an option that is None counts as not given.

    Args:
        threads: How many threads in all: one to three numbers, (x, y, z). They are rounded up to whole blocks.
        grid: How many blocks, in place of `threads`. On WebGPU, it may be a device array of three uint32.
        block: The threads of a block. By default, those of the source or the table, or else 256 in all.
        shared: Bytes of dynamic shared memory. Only CUDA kernels use it.
        stream: A CUDA stream, or its handle. By default, the current stream of the arrays' library.
        backend: "cuda", "webgpu", "metal", "host" or "cpu". By default, the arrays choose.
        cooperative: Whether it is a cooperative launch of CUDA.
        cluster: The blocks of a CUDA cluster: one to three numbers.
        pdl: Whether the kernel may start before the one before it ends. It is ignored where that cannot be done.

    Raises:
        ArgumentError: An argument or an option does not fit the kernel.
        LaunchError: The driver refuses the launch.

    Example:
        axpy(2.0, x, y, out, n, threads=n)
    """

    # A call takes the checked path. A kind of call that comes a second time gets a fast path, in front of that.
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
        """Choose the program of a call. `args` are all of its arguments, even those that `keywords` holds too."""
        raise NotImplementedError

    def _follows_environment(self, args: tuple[Any, ...]) -> bool:
        """Tell whether these arguments could get another program when LUX_BACKEND or the current device changes."""
        return False

    def _fields(self) -> tuple[Field, ...]:
        raise NotImplementedError

    def _option_names(self) -> Collection[str]:
        return OPTION_NAMES

    def _written_names(self) -> set[str]:
        """Name the parameters that the kernel may write."""
        raise NotImplementedError

    def _label(self) -> str:
        raise NotImplementedError

    def _comment(self) -> str:
        """Return the comment above the kernel in its source."""
        return ""

    def _signature(self) -> Signature:
        """Return what `inspect` shows. A parameter that cannot be given by name makes the earlier ones positional."""
        from inspect import Parameter, Signature
        from keyword import iskeyword

        taken, parameters, is_positional = {*self._option_names()}, [], False
        for field in reversed(self._fields()):
            name = field.name if field.name.isidentifier() else "argument"
            while name in taken or iskeyword(name):
                name += "_"
            taken.add(name)
            is_positional = is_positional or name != field.name
            kind = Parameter.POSITIONAL_ONLY if is_positional else Parameter.POSITIONAL_OR_KEYWORD
            annotation = Spelled(str(field).partition(": ")[2]) or Parameter.empty
            parameters.append(Parameter(name, kind, annotation=annotation))
        options = [Parameter(name, Parameter.KEYWORD_ONLY, default=None) for name in self._option_names()]
        return Signature([*reversed(parameters), *options], return_annotation=None)

    def _help(self) -> str:
        return help_text(self._label(), self._signature(), self._comment())

    def _parameter_names(self, some: Collection[str]) -> list[str]:
        """List the names in the order of a call. Where twins differ in them, `some` tell which twin is meant."""
        return [field.name for field in self._fields()]

    def _check(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Program, Launch]:
        if "torch" not in sys.modules:
            return self._check_arrays(args, keywords)
        from ..interop.torch import as_host_arrays
        from .checked import tensors_of

        program, launch = self._check_arrays(*as_host_arrays(self._label(), (args, keywords)))
        given = (*args, *map(keywords.get, launch.names))
        if tensors := tensors_of(program.plan, given, is_plain=True):
            launch.tensors, launch.given = tensors, given
        return program, launch

    def _check_arrays(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Program, Launch]:
        from .checked import arranged, on_a_backend_with_room

        def check() -> tuple[Program, Launch]:
            program = self._choose(args, keywords)
            all_args, options, names = arranged(program.plan, args, keywords)
            launch = program.check(all_args, options)
            launch.names = names
            launch.is_displaced = too_small.get() is not None
            return program, launch

        return on_a_backend_with_room(check)

    def _choose(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Program:
        named = {name: value for name, value in keywords.items() if name not in OPTION_NAMES}
        if not named:
            return self._program_for(args, keywords)
        # Only the program knows its parameters for sure. The likely ones are enough to choose it.
        likely_order = dict.fromkeys([*self._parameter_names(named)[len(args) :], *named])
        guessed = [named[name] for name in likely_order if name in named]
        return self._program_for((*args, *guessed), keywords)

    @untraced
    def _checked_call(self, /, *args: Any, **keywords: Any) -> None:
        if trace := current_trace():
            trace.launch(self, args, keywords)
            return
        program, launch = self._check(args, keywords)
        program.bind(launch)()
        if not (is_warming_up() or launch.is_displaced):  # Its fast path would take small arrays too.
            self._learn(program, launch)

    def _learn(self, program: Program, launch: Launch) -> None:
        """Count a call that has run, and make a fast path for the second of its kind."""
        kind = program.kind_of_call(launch)
        if len(self._times_seen) >= MAX_KINDS_OF_CALL and kind not in self._times_seen:
            self._forget_fast_paths()
        times = self._times_seen[kind] = self._times_seen.get(kind, 0) + 1
        if times != 2:
            return
        fallback = self.__call__
        try:
            follows_environment = self._follows_environment(launch.args)
            if program.needs_generic_path(launch):
                from .generic_path import for_launches

                fallback = self.__call__ = for_launches(program, launch, fallback, follows_environment) or fallback
            self.__call__ = program.fast_path(launch, fallback, follows_environment) or fallback
        except Exception as error:  # The kernel has run, and the checked path can run it again.
            debug("%s: no fast path: %r", program.plan.label, error)

    @untraced
    def bind(self, /, *args: Any, **keywords: Any) -> Callable[[], None]:
        """Check a call once, to launch it many times.

        Each launch goes to the stream that is current then. It raises `LaunchError` if a tensor has moved, as after
        `Module.to()` or `resize_`: bind again.

        Args:
            *args: The kernel's arguments, as for a call.
            **keywords: More arguments by name, and launch options.

        Returns:
            A function of no arguments that launches the kernel. It keeps the arrays alive.

        Example:
            step = axpy.bind(2.0, x, y, out, n, threads=n)
            step()
        """
        if trace := current_trace():
            trace.refuse("a bound launch")
        program, launch = self._check(args, keywords)
        program.check_can_be_repeated(launch)
        return program.bind_for_reuse(launch)

    def torch_op(self, name: str, **options: Any) -> Any:
        """Register the kernel as a `torch.library` custom op, which `torch.compile` can trace.

        Each call goes through PyTorch's dispatcher, which costs more than the launch. A table's op avoids that.

        Args:
            name: The op's name, as "namespace::name". The namespace is "lux" if it is left out.
            **options: Launch options. Each is a value, or a function of the kernel's arguments.

        Returns:
            The custom op. It mutates the arrays that the kernel may write, returns nothing and has no gradient.

        Example:
            op = axpy.torch_op("mypkg::axpy", threads=lambda a, x, y, out, n: n)
            op(2.0, x, y, out, x.numel())
        """
        from ..interop.torch_op import register

        return register(name, self, self._fields(), self._written_names(), options)
