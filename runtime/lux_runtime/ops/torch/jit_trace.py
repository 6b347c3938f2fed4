"""An op under `torch.jit.trace`, where a tensor's sizes are tensors too."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from ...model.errors import ArgumentError
from ..call import Argument

# ruff: noqa: SLF001  (PyTorch has no public way to pause a trace)


@contextmanager
def plain_sizes() -> Iterator[None]:
    """Pause any trace, so that sizes are integers."""
    state = torch._C._get_tracing_state()
    if state is None:  # Under a dispatch mode, even to set this fails.
        yield
        return
    torch._C._set_tracing_state(None)
    try:
        yield
    finally:
        torch._C._set_tracing_state(state)


def check_can_be_recorded(label: str, arguments: Iterable[Argument]) -> None:
    """Raise under a trace, if an operator takes what that cannot record."""
    if not torch.jit.is_tracing():
        return
    for argument in arguments:
        if argument.is_list and argument.kind != "int":
            raise ArgumentError(
                f"{label}: torch.jit.trace cannot record {argument.name}, which is a list of other than integers. "
                "Use torch.export or torch.compile"
            )


@contextmanager
def explaining_sizes(arrays: dict[str, Any]) -> Iterator[None]:
    """Add a note to an error under a trace, for each array that may be a size."""
    is_tracing = torch.jit.is_tracing()  # An error in an operator's kernel ends the trace.
    try:
        yield
    except Exception as error:
        for name, array in arrays.items():
            if is_tracing and array.ndim == 0 and array.dtype == torch.int64:
                error.add_note(
                    f"{name} may be a size, which torch.jit.trace makes a tensor. "
                    f"Pass int({name}) to keep it at this value, or use torch.export"
                )
        raise
