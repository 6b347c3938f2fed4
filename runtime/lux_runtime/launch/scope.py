"""Options that hold for a thread or a task, and the environment variables behind them."""

from __future__ import annotations

import os
from contextvars import ContextVar

from ..model.errors import ArgumentError
from ..model.record import Record


class Scope(Record):
    backend: str | None = None
    profile: str | None = None
    jit: bool | None = None


_scope = ContextVar("lux.options", default=Scope())  # noqa: B039  (a record is immutable)
_outer: ContextVar[tuple[Scope, ...]] = ContextVar("lux.outer", default=())
_interned = {_scope.get(): _scope.get()}
current = _scope.get


class options:
    """Choose the backend for host arrays, the compile profile, or whether compiling is allowed.

    Scopes nest: an option left out keeps the value that it has outside.
    """

    def __init__(self, *, backend: str | None = None, profile: str | None = None, jit: bool | None = None):
        from .. import backends

        if backend is not None:
            backends.check_name(backend)
        if not isinstance(profile, str | None) or not isinstance(jit, bool | None):
            raise ArgumentError(f"profile needs a name and jit a bool; got {profile!r} and {jit!r}")
        self._changes = Scope(backend, profile, jit).to_plain()

    def __enter__(self) -> None:
        _outer.set((*_outer.get(), current()))
        scope = current().replace(**self._changes)
        # Equal scopes are one object, so that a specialised launcher can test for its own with `is`.
        _scope.set(_interned.setdefault(scope, scope))

    def __exit__(self, *exception: object) -> None:
        *rest, outer = _outer.get()
        _outer.set(tuple(rest))
        _scope.set(outer)


def preferred_backend() -> str | None:
    return current().backend or os.environ.get("LUX_BACKEND", "").strip().lower() or None


def jit_ban() -> str | None:
    """What forbids compiling at run time, if anything does."""
    jit = current().jit
    if jit is not None:
        return None if jit else "lux.options(jit=False)"
    return "LUX_JIT=0" if os.environ.get("LUX_JIT", "").strip().lower() in ("0", "false", "no", "off") else None
