"""The stream that a program has made current in PyTorch or in CuPy."""

from __future__ import annotations

from sys import modules

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# ruff: noqa: SLF001  (PyTorch's public ways take ten times as long)


def current_stream(device: int) -> int:
    """Return it, or 0. It is for a launch whose arguments do not tell their library."""
    torch = modules.get("torch")
    if torch and torch.cuda._initialized and (stream := torch._C._cuda_getCurrentRawStream(device)):
        return stream  # type: ignore[no-any-return]
    cupy = modules.get("cupy")
    return cupy.cuda.get_current_stream(device).ptr if cupy else 0


def source_of(device: int, constant: Callable[[Any], str]) -> str:
    """Return a fast path's expression for `current_stream`. It asks the libraries that are in use now directly."""
    in_full = f"{constant(current_stream)}({device})"
    torch, cupy, module_of = modules.get("torch"), modules.get("cupy"), constant(modules.get)
    if torch and torch.cuda._initialized:
        of_torch = f"{constant(torch._C._cuda_getCurrentRawStream)}({device})"
    elif torch:
        of_torch = f"({constant(torch.cuda)}._initialized and {in_full})"
    else:
        of_torch = f"({module_of}('torch') and {in_full})"
    if cupy:
        return f"({of_torch} or {constant(cupy.cuda.get_current_stream)}({device}).ptr)"
    return f"({of_torch} or ({module_of}('cupy') and {in_full}) or 0)"
