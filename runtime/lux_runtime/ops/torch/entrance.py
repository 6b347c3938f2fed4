"""A call on tensors goes through PyTorch's dispatcher only if PyTorch has a use for seeing it."""

from __future__ import annotations

from ...launch import scope
from ...model.errors import ArgumentError
from .tensors import device_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ..interface import Call
    from ..runner import Runner
    from .tensors import Tensors


def call(runner: Runner, given: Call, library: Tensors) -> Any:
    has_an_input = any(spec.name in given.arrays for spec in runner.op.contract.inputs)
    if library.is_plain(given) and not (has_an_input and library.is_autocasting()):
        return library.run(runner, given)
    if not has_an_input:
        raise ArgumentError(f"{runner.op.label} has no input, so PyTorch can neither trace it nor differentiate it")
    from .operator import operator_of

    # The operator has no such arguments, so the backend goes by the scope, and the stream is made current.
    if given.backend is not None:
        runner.kernels_on(given.backend, lambda: device_of(library.torch_device)).check_backend()
    with scope.entered(scope.Scope(backend=given.backend)), runner.stream_of(given, library):
        return operator_of(runner).call(given)
