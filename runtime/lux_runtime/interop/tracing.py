"""Whether torch.compile is reading our code, and a way out of its sight."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


def is_traced() -> bool:
    return "torch._dynamo" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling()


def untraced(function: Callable[..., Any]) -> Any:
    """A call of it ends the graph, and runs as it would without torch.compile."""
    return sys.modules["torch"].compiler.disable(function)
