"""`lux.function`. A module that defines functions imports this, so all else is imported at the first call."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

from ..model.errors import ArgumentError
from .op import Op

if TYPE_CHECKING:
    from .definition import Definition

Body = TypeVar("Body", bound=Callable[..., Any])

_WRAPPED = ".__wrapped__"


class FunctionOp(Op, Generic[Body]):
    __wrapped__: Body
    __call__: Body  # So a checker sees all of the body's type, with its type variables.
    __name__ = ""  # Each instance has its function's.

    def __init__(self, body: Body, options: dict[str, Any]) -> None:
        super().__init__(body)  # type: ignore[arg-type]
        self.__wrapped__ = body
        self._options = options
        for name in ("__module__", "__name__", "__qualname__"):
            vars(self)[name] = getattr(body, name, "function")
        self.__doc__ = body.__doc__ or "It has no docstring."  # With none, `help` would describe this class.

    def _define(self) -> Definition:
        from .function import Function

        return Function(self.__wrapped__, **self._options)

    def __deepcopy__(self, memo: Any) -> FunctionOp[Body]:
        """Return the op itself, unless its body is a method or an object. That must read the copy's attributes."""
        from copy import deepcopy

        body = deepcopy(self.__wrapped__, memo)
        return self if body is self.__wrapped__ else FunctionOp(body, self._options)

    def __reduce__(self) -> Any:
        """Pickle it as its body would be: by its name, unless cloudpickle finds that another process lacks that."""
        name = vars(self)["__qualname__"].removesuffix(_WRAPPED)
        if _named(self.__module__, name) is self:
            if self.__module__ != "__main__":
                return name
            self.__wrapped__.__qualname__ = name + _WRAPPED  # The op has taken its name, and pickle needs to find it.
        return _restore, (self.__wrapped__, self._options)


def _named(module: str, qualified_name: str) -> Any:
    found = sys.modules.get(module)
    for name in qualified_name.split("."):
        found = getattr(found, name, None)
    return found


def _restore(body: Body, options: dict[str, Any]) -> FunctionOp[Body]:
    name = getattr(body, "__qualname__", "")
    owner = _named(body.__module__, name.removesuffix(_WRAPPED))
    return owner if isinstance(owner, FunctionOp) and owner.__wrapped__ is body else FunctionOp(body, options)


@overload
def function(
    body: Body,
    /,
    *,
    backward: Callable[..., Any] | str | None = None,
    mutates: Sequence[str] = (),
    outputs: Sequence[str] | None = None,
    large: bool = False,
) -> FunctionOp[Body]: ...


@overload
def function(
    *,
    backward: Callable[..., Any] | str | None = None,
    mutates: Sequence[str] = (),
    outputs: Sequence[str] | None = None,
    large: bool = False,
) -> Callable[[Body], FunctionOp[Body]]: ...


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

    It cannot take an enum or a list of arrays, cast an array, or call the kernels of another bundled runtime.

    The op pickles as its body would. For a type checker, annotate arrays as `Any`, or with a `TypeVar(bound=Any)` where
    `empty_like` makes the result. Checkers see `lux.empty` give a `lux.DeviceArray`, and do not know of the keywords
    `out`, `stream` and `backend`.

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

    def decorator(body: Callable[..., Any]) -> FunctionOp[Any]:
        if not callable(body):
            raise ArgumentError(f"lux.function needs a function, and its options by name; got {body!r}")
        return FunctionOp(body, options)

    return decorator if body is None else decorator(body)


def _names(names: Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)
