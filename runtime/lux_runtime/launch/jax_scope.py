"""Makes `lux.options` a part of the key of JAX's caches. A traced op keeps its options, so others need a new trace."""

from __future__ import annotations

import sys
from _thread import allocate_lock

from . import scope

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_lock = allocate_lock()
_contexts: list[Any] = []  # At most one. Making it empties JAX's caches, so that waits until options are set.


def follow() -> None:
    """Tell JAX the options that now hold in this thread."""
    jax, current = sys.modules.get("jax"), scope.current()
    with _lock:
        if not _contexts and current.given() and hasattr(jax, "make_user_context"):
            _contexts.append(sys.modules["jax"].make_user_context(repr(scope.Scope())))
    for context in _contexts:
        context(repr(current)).__enter__()  # It is never left: the next change of scope sets it anew.
