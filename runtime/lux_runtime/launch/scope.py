"""Options that hold for a thread or a task, and the environment variables behind them."""

from __future__ import annotations

import os
from _contextvars import ContextVar  # `contextvars` only wraps it, and would be one more file to read.

from ..model.record import Record


class Scope(Record):
    backend: str | None = None
    profile: str | None = None
    jit: bool | None = None


_OUTERMOST = Scope()
_scope = ContextVar("lux.options", default=_OUTERMOST)
_outer_scopes: ContextVar[tuple[Scope, ...]] = ContextVar("lux.outer", default=())
# Equal scopes are one object, so that a fast path can test for its own with `is`.
_interned = {_OUTERMOST: _OUTERMOST}
current = _scope.get


def enter(changes: Scope) -> None:
    """What `changes` leaves at None keeps its value."""
    _outer_scopes.set((*_outer_scopes.get(), current()))
    scope = current().replace(**changes.given())
    _scope.set(_interned.setdefault(scope, scope))


def leave() -> None:
    *rest, outer = _outer_scopes.get()
    _outer_scopes.set(tuple(rest))
    _scope.set(outer)


class entered:
    def __init__(self, changes: Scope) -> None:
        self._changes = changes

    def __enter__(self) -> None:
        enter(self._changes)

    def __exit__(self, *exception: object) -> None:
        leave()


def preferred_backend() -> str | None:
    return current().backend or os.environ.get("LUX_BACKEND", "").strip().lower() or None


def jit_ban() -> str | None:
    """What forbids compiling at run time, if anything does."""
    jit = current().jit
    if jit is not None:
        return None if jit else "lux.options(jit=False)"
    is_off = os.environ.get("LUX_JIT", "").strip().lower() in ("0", "false", "no", "off")
    return "LUX_JIT=0" if is_off else None
