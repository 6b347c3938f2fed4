"""Ops in PyTorch. This is imported when an op first gets a tensor."""

import sys
from typing import TYPE_CHECKING, Any

from ...interop.torch import has_only_a_default_device, is_watched
from ...launch import capture, scope
from ...model.errors import ArgumentError
from ..call import Call, FastCall
from ..definition import Definition
from ..libraries import require
from .tensors import TorchArrays, device_of, is_plain_class

# ruff: noqa: SLF001  (PyTorch has no public way to ask these things)

if TYPE_CHECKING:
    from . import recording as recording  # Freezers find it here.

require("torch")


def call(definition: Definition, given: Call, first: str) -> Any:
    """Run a call on tensors. It goes through PyTorch's dispatcher only if PyTorch has a use for seeing it."""
    if has_only_a_default_device() and all(map(is_plain_class, given.arrays.values())):
        definition.wrap_fast_path(_under_a_default_device)
        with sys.modules["torch"]._C.DisableTorchFunction():
            return call(definition, given, first)
    label, library = definition.label, TorchArrays(given.arrays[first].device)
    library.check_owns(label, given.arrays, first)
    has_an_input = any(name in given.arrays for name in definition.input_names)
    is_plain = not is_watched() and library.is_plain(given)
    if is_plain and not library.needs_gradients(given) and not (has_an_input and library.is_autocasting()):
        return library.run(definition, given)
    capture.refuse(f"a call of {label} that PyTorch must see", "use plain tensors, no_grad and no autocast")
    if not has_an_input:
        raise ArgumentError(f"{label} has no input, so PyTorch can neither trace it nor differentiate it")
    from .autograd import into_given_outputs, without_dispatcher
    from .jit_trace import explaining_sizes
    from .operator import through_operator

    if sys.modules["torch"]._C._functorch.peek_interpreter_stack() is not None:
        definition.wrap_fast_path(_under_a_transform)
    # The operator has no such arguments, so the backend goes by the scope, and the stream is made current.
    if given.backend is not None:
        definition.check_backend(given.backend, device_of(library.torch_device))
    values = [(given.arrays | given.scalars).get(name) for name in definition.argument_names]
    # An operator would stay for good, so a call gets one only if it needs one.
    run = without_dispatcher if is_plain and library.torch_device.type != "meta" else through_operator
    with scope.entered(scope.Scope(backend=given.backend)), definition.stream_of(given, library):
        with explaining_sizes(given.arrays):
            result = run(definition, *values)
        return into_given_outputs(label, definition.output_names, given.arrays, result)


def _under_a_default_device(definition: Definition, fast_path: FastCall) -> FastCall:
    """Hide a default device from a fast path. It is a mode, which would see each question about a tensor, in Python."""
    from torch.utils._device import DeviceContext

    internals = sys.modules["torch"]._C
    count_modes, mode_at = internals._len_torch_function_stack, internals._get_function_stack_at
    pop_mode, push_mode = internals._pop_torch_function_stack, internals._push_on_torch_function_stack

    def call(args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if count_modes() != 1 or type(mode := mode_at(0)) is not DeviceContext:
            return fast_path(args, keywords)
        try:
            pop_mode()  # Quicker than `DisableTorchFunction`. It is within the `try`, for an interrupt's sake.
            return fast_path(args, keywords)
        finally:
            push_mode(mode)

    return call


def _under_a_transform(definition: Definition, fast_path: FastCall) -> FastCall:
    """Keep the tensors of torch.func from a fast path, which is slow to find that they have no memory."""
    from .batches import call_past_vmap

    innermost_transform = sys.modules["torch"]._C._functorch.peek_interpreter_stack

    def call_again(args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        result = definition.fast_path(args, keywords)
        if result is NotImplemented:
            given = definition.read(args, keywords)
            return call(definition, given, next(iter(given.arrays)))
        return result

    def call_under_any(args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        transform = innermost_transform()
        if transform is None:
            return fast_path(args, keywords)
        return call_past_vmap(definition, transform, call_again, args, keywords)

    return call_under_any
