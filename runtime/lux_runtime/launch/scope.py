"""The scope that a call runs in: `lux.options`, the environment behind those, and the tracers of JAX and PyTorch."""

from __future__ import annotations

import os
import sys
from _contextvars import ContextVar  # `contextvars` only wraps it, and would be one more file to read.
from _thread import allocate_lock

from ..model.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar

    Function = TypeVar("Function", bound=Callable[..., Any])


class Scope(Record):
    backend: str | None = None
    profile: str | None = None
    jit: bool | None = None
    check: bool | None = None


_OFF = ("0", "false", "no", "off")
OUTERMOST = Scope()
_scope = ContextVar("lux.options", default=OUTERMOST)
_outer_scopes: ContextVar[tuple[Scope, ...]] = ContextVar("lux.outer", default=())
# Equal scopes are one object, so that a fast path can test for its own with `is`.
_interned = {OUTERMOST: OUTERMOST}
current = _scope.get
trace: ContextVar[Any] = ContextVar("lux.function", default=None)  # While the body of an op runs, its `Trace`.
current_trace = trace.get
# While a call is checked again: the backend that one of its arrays is too large for, and the reason.
too_small: ContextVar[tuple[str, str] | None] = ContextVar("lux.too_small", default=None)

# The first fast path of a process takes as long to make as some forty checked calls. Yet it is made well before that
# many, so that it falls within the ten calls with which people warm up.
_WARM_UP_CALLS = 6
_warm_up = iter([True] * _WARM_UP_CALLS)

_jax_lock = allocate_lock()
_jax_contexts: list[Any] = []  # At most one. Making it empties JAX's caches, so that waits until options are set.


class entered:
    """Changes that hold inside `with`, for the thread or the task. An option that is None keeps its value."""

    def __init__(self, changes: Scope) -> None:
        self._changes = changes

    def __enter__(self) -> None:
        _outer_scopes.set((*_outer_scopes.get(), current()))
        scope = current().replace(**self._changes.given())
        _scope.set(_interned.setdefault(scope, scope))

    def __exit__(self, *exception: object) -> None:
        *rest, outer = _outer_scopes.get()
        _outer_scopes.set(tuple(rest))
        _scope.set(outer)


def preferred_backend() -> str | None:
    return current().backend or os.environ.get("LUX_BACKEND", "").strip().lower() or None


def jit_ban() -> str | None:
    """Name the setting that forbids compiling at run time, if there is one."""
    jit = current().jit
    if jit is not None:
        return None if jit else "lux.options(jit=False)"
    is_off = os.environ.get("LUX_JIT", "").strip().lower() in _OFF
    return "LUX_JIT=0" if is_off else None


def wants_checks() -> bool | None:
    """Tell whether kernels on the CPU are to look for bad accesses and races, or return None if nothing says."""
    check = current().check
    if check is not None:
        return check
    value = os.environ.get("LUX_CHECK", "").strip().lower()
    return value not in _OFF if value else None


def is_warming_up() -> bool:
    """Count a checked call. Tell whether it is one of the first few of the process, which lead to no fast path."""
    is_early = next(_warm_up, False)
    return is_early and os.environ.get("LUX_WARM_UP", "").strip().lower() not in _OFF


def conditions(constant: Callable[[Any], str]) -> list[str]:
    """Return the source of conditions that hold while the scope, `preferred_backend` and `wants_checks` stay."""
    environ: Any = os.environ
    read = constant(environ._data.get)  # noqa: SLF001  (`environ.get` takes ten times as long)
    keys = map(environ.encodekey, ("LUX_BACKEND", "LUX_CHECK"))
    same_variables = [f"{read}({constant(key)}) == {constant(environ._data.get(key))}" for key in keys]  # noqa: SLF001
    return [f"{constant(current)}() is {constant(current())}", *same_variables]


def tell_jax() -> None:
    """Make this thread's scope a part of JAX's cache key. A traced op keeps its options, so others need a new trace."""
    jax = sys.modules.get("jax")
    if jax is None:
        return
    with _jax_lock:
        if not _jax_contexts and current().given() and hasattr(jax, "make_user_context"):
            _jax_contexts.append(jax.make_user_context(repr(OUTERMOST)))
    for context in _jax_contexts:
        context(repr(current())).__enter__()  # It is never left: the next change of scope sets it anew.


# Two functions of `torch.compiler`, once `has_dynamo` has said yes.
is_dynamo_compiling: Callable[[], bool]
_disable: Callable[[Any], Any]


def has_dynamo() -> bool:
    """Tell whether torch.compile has been imported.

    Dynamo calls this, and does not trace it. It would copy `sys.modules`, and fail if any thread imported meanwhile.
    """
    global is_dynamo_compiling, _disable
    if "torch._dynamo" not in sys.modules:
        return False
    compiler = sys.modules["torch"].compiler
    is_dynamo_compiling, _disable = compiler.is_dynamo_compiling, compiler.disable
    return True


vars(has_dynamo)["_dynamo_marked_constant"] = True  # As `torch.compiler.assume_constant_result` does.


def untraced(function: Function) -> Function:
    """Keep torch.compile out of a function that Dynamo could not trace. A call ends the graph, and runs as it is."""

    def wrapper(*args: Any, **keywords: Any) -> Any:
        if has_dynamo() and is_dynamo_compiling():
            return _disable(function)(*args, **keywords)
        return function(*args, **keywords)

    wrapper.__code__ = wrapper.__code__.replace()  # Dynamo limits how often it compiles one code object.
    for name in ("__name__", "__qualname__", "__module__", "__doc__"):  # As `functools.wraps`, which is slow to import.
        setattr(wrapper, name, getattr(function, name))
    vars(wrapper)["__wrapped__"] = function
    return wrapper  # type: ignore[return-value]
