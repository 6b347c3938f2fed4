"""The fields of the structs that kernels take, from the compiler's debugging information."""

from __future__ import annotations

from collections.abc import Callable

from ...model.signature import Signature

OPTIONS = ("-G",)


def with_fields(signatures: tuple[Signature, ...], ptx: str, debug_ptx: Callable[[], str]) -> tuple[Signature, ...]:
    return signatures
