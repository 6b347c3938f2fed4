"""`lux.function`. A module that defines functions imports this, so all else is imported at the first call."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar, overload

from ..model.errors import ArgumentError
from .op import Op

if TYPE_CHECKING:
    from .definition import Definition

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


class FunctionOp(Op, Generic[Parameters, Result]):
    __wrapped__: Callable[Parameters, Result]
    __name__ = ""  # Each instance has its function's.

    if TYPE_CHECKING:

        def __call__(self, /, *args: Parameters.args, **keywords: Parameters.kwargs) -> Result: ...

    def __init__(self, body: Callable[Parameters, Result], options: dict[str, Any]) -> None:
        super().__init__(body)  # type: ignore[arg-type]
        self.__wrapped__ = body
        self._options = options
        for name in ("__module__", "__name__", "__qualname__", "__doc__"):
            vars(self)[name] = getattr(body, name, "function")

    def _define(self) -> Definition:
        from .function import Function

        return Function(self.__wrapped__, **self._options)

    def __reduce__(self) -> Any:
        """Pickle it by its name, as a function is, if that has taken the name of its body."""
        found: Any = sys.modules.get(self.__module__)
        for name in vars(self)["__qualname__"].split("."):
            found = getattr(found, name, None)
        return vars(self)["__qualname__"] if found is self else (FunctionOp, (self.__wrapped__, self._options))


@overload
def function(
    body: Callable[Parameters, Result],
    /,
    *,
    backward: Callable[..., Any] | str | None = None,
    mutates: Sequence[str] = (),
    outputs: Sequence[str] | None = None,
    large: bool = False,
) -> FunctionOp[Parameters, Result]: ...


@overload
def function(
    *,
    backward: Callable[..., Any] | str | None = None,
    mutates: Sequence[str] = (),
    outputs: Sequence[str] | None = None,
    large: bool = False,
) -> Callable[[Callable[Parameters, Result]], FunctionOp[Parameters, Result]]: ...


def function(
    body: Callable[..., Any] | None = None,
    /,
    *,
    backward: Callable[..., Any] | str | None = None,
    mutates: Sequence[str] = (),
    outputs: Sequence[str] | None = None,
    large: bool = False,
) -> Any:
    """Make an op of a launcher that is written in Python. It is a decorator, with or without its keywords.

    The body runs on placeholders, once for each path through it. Later calls do its work without it.

    Args:
        body: The launcher. It returns an array that it has made, None, or a tuple of those.
        backward: The function that gives the gradients, or its path, as in "mypkg.gradients:matmul".
        mutates: The parameters whose arrays it writes.
        outputs: A name for each value that it returns. One value is "out" by default.
        large: Whether its kernels are right for arrays of 2**31 elements or more, though they take 32-bit sizes.

    Returns:
        A `lux.Op` with the signature and the docstring of the body.

    Example:
        @lux.function
        def double(x):
            out = lux.empty(x.shape, x.dtype)
            axpy(1.0, x, x, out, x.size, threads=x.size)
            return out
    """
    options = {
        "backward": backward,
        "mutates": _names(mutates),
        "outputs": None if outputs is None else _names(outputs),
        "large": large,
    }

    def decorator(body: Callable[..., Any]) -> FunctionOp[..., Any]:
        if not callable(body):
            raise ArgumentError(f"lux.function needs a function, and its options by name; got {body!r}")
        return FunctionOp(body, options)

    return decorator if body is None else decorator(body)


def _names(names: Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)
