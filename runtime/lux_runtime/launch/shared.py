"""What all copies of the runtime in a process have in common. Each package may bundle a copy of its own.

Later releases read these too, so their names and their meanings are fixed for good.
"""

from __future__ import annotations

import os
import sys
from _contextvars import ContextVar
from _weakrefset import WeakSet

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_shared: dict[str, Any] = vars(sys).setdefault("_lux_shared", {})

# Those of all threads. It is nearly always empty, and a fast path asks no more than that.
open_captures: list[Any] = _shared.setdefault("open_captures", [])
# That of this thread or task. It has `add(device, command)`, and gives the commands to `device.replay_of`.
# One that has `uses` is told through `uses.add` of the memory that is used while it is open.
innermost_capture: ContextVar[Any] = _shared.setdefault("innermost_capture", ContextVar("lux.capture", default=None))
# Each has `synchronize()` and `empty_cache()`.
devices_in_use: WeakSet[Any] = _shared.setdefault("devices_in_use", WeakSet())

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=devices_in_use.clear)
