"""`lux.capture`, with a guard for each library whose own work it cannot keep."""

from __future__ import annotations

import sys

from ..interop import cupy, torch
from ..launch.capture import Capture, current, refuse
from ..model.errors import BackendUnavailable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from contextlib import AbstractContextManager
    from typing import Any


def capture() -> Capture:
    """`with lux.capture() as steps:` keeps the launches and ops in its block. `steps()` runs them."""
    return Capture(_guards)


def _guards() -> Iterator[AbstractContextManager[Any]]:
    if "wgpu.backends.wgpu_native" in sys.modules:
        from ..interop.wgpu_guard import guard_queues

        guard_queues(_refuse_if_ours)
    uses_pytorch = "torch" in sys.modules and sys.modules["torch"].cuda.is_initialized()
    libraries = [torch.using] if uses_pytorch else []
    if "cupy" in sys.modules:
        libraries.append(cupy.using)
    if libraries:
        from .cuda.stream_guard import refusing_work

        try:
            yield refusing_work(libraries)
        except BackendUnavailable:
            pass  # With no NVIDIA GPU, there is no such work.
    if uses_pytorch:
        from ..interop.torch_guard import CaptureGuard

        yield CaptureGuard()


def _refuse_if_ours(what: str) -> None:
    """Each copy of the runtime guards wgpu, and raises its own class of error."""
    if isinstance(current(), Capture):
        refuse(what)
