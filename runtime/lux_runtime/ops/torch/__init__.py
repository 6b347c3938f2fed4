"""Ops in PyTorch. This is imported when an op first gets a tensor."""

from functools import partial
from typing import Any

from ...interop.torch import is_watched_in_a_capture, watch_test
from ...launch import capture, scope
from ...model.errors import ArgumentError
from ..libraries import require
from ..runner import Runner
from ..tables.info import Call
from .tensors import TorchArrays, device_of

require("torch")


def call(runner: Runner, given: Call, first: str) -> Any:
    """Run a call on tensors. It goes through PyTorch's dispatcher only if PyTorch has a use for seeing it."""
    library = TorchArrays(given.arrays[first].device)
    library.check_owns(runner.op.label, given.arrays, first)
    has_an_input = any(spec.name in given.arrays for spec in runner.op.contract.inputs)
    is_captured = capture.current() is not None
    is_watched = is_watched_in_a_capture() if is_captured else watch_test()()
    is_plain = not is_watched and library.is_plain(given)
    if is_plain and not library.needs_gradients(given) and not (has_an_input and library.is_autocasting()):
        return library.run(runner, given)
    capture.refuse(f"a call of {runner.op.label} that PyTorch must see", "use plain tensors, no_grad and no autocast")
    if not has_an_input:
        raise ArgumentError(f"{runner.op.label} has no input, so PyTorch can neither trace it nor differentiate it")
    from .operator import call_through, operator_of, without_dispatcher

    # The operator has no such arguments, so the backend goes by the scope, and the stream is made current.
    if given.backend is not None:
        runner.kernels_on(given.backend, lambda: device_of(library.torch_device)).check_backend()
    device_type = library.torch_device.type
    if is_plain and device_type != "meta":
        function = partial(without_dispatcher, runner, device_type)  # An operator would stay for good.
    else:
        function = partial(operator_of(runner).call_for, runner)
    with scope.entered(scope.Scope(backend=given.backend)), runner.stream_of(given, library):
        return call_through(runner, given, function)
