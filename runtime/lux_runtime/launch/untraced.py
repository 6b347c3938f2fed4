"""Keeps torch.compile out of the runtime."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar

    Function = TypeVar("Function", bound=Callable[..., Any])


def untraced(function: Function) -> Function:
    """Under torch.compile, a call of it ends the graph and runs as it is. Dynamo could not trace what it does."""

    def wrapper(*args: Any, **keywords: Any) -> Any:
        if "torch._dynamo" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling():
            return sys.modules["torch"].compiler.disable(function)(*args, **keywords)
        return function(*args, **keywords)

    wrapper.__code__ = wrapper.__code__.replace()  # Dynamo limits how often it compiles one code object.
    for name in ("__name__", "__qualname__", "__module__", "__doc__"):  # As `functools.wraps`, which is slow to import.
        setattr(wrapper, name, getattr(function, name))
    vars(wrapper)["__wrapped__"] = function
    return wrapper  # type: ignore[return-value]
