"""Inside `lux.capture`, wgpu's own work would run once, too early, and be missing from each replay."""

from __future__ import annotations

from functools import cache, wraps

from wgpu.backends.wgpu_native import GPUQueue

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


@cache
def guard_queues(refuse: Callable[[str], None]) -> None:
    """From now on, `refuse` is called before any work reaches a queue. A read is a submit too."""
    for name in ("submit", "write_buffer", "write_texture"):
        setattr(GPUQueue, name, _guarded(getattr(GPUQueue, name), refuse))


def _guarded(method: Callable[..., Any], refuse: Callable[[str], None]) -> Callable[..., Any]:
    @wraps(method)
    def guarded(*args: Any, **keywords: Any) -> Any:
        refuse(f"wgpu's own queue.{method.__name__}")
        return method(*args, **keywords)

    return guarded
