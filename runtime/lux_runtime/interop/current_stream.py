"""The stream that a program has made current in PyTorch or in CuPy."""

from __future__ import annotations

from sys import modules

# ruff: noqa: SLF001  (PyTorch's public ways take ten times as long)


def current_stream(device: int) -> int:
    """Return it, or 0. It is for a launch whose arguments do not tell their library."""
    torch = modules.get("torch")
    if torch and torch.cuda._initialized and (stream := torch._C._cuda_getCurrentRawStream(device)):
        return stream  # type: ignore[no-any-return]
    cupy = modules.get("cupy")
    return cupy.cuda.get_current_stream(device).ptr if cupy else 0
