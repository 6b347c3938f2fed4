"""PyTorch's tensors as an op's library."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

from ...backends import devices
from ...backends.device import Device
from ...interop import cuda_objects, host
from ...interop import torch as tensors
from ...interop.view import ArrayView, Mismatch, describe, tuple_source
from ...model import dtypes
from ..call import Call
from ..definition import Definition
from ..layouts import Ints, contiguous_strides
from ..libraries import ArrayLibrary, NumpyArrays, Start, strides_source

if TYPE_CHECKING:
    from ...launch.fast_source import FastPathSource

# ruff: noqa: SLF001  (PyTorch has no public way to ask these things, or none that is quick)

_BACKENDS = {"cuda": "cuda"}  # By the type of a PyTorch device.


def device_of(torch_device: Any) -> Device | None:
    backend = _BACKENDS.get(torch_device.type)
    return devices.open_device(backend, torch_device.index) if backend else None


def is_plain_class(value: Any) -> bool:
    torch = sys.modules["torch"]
    return type(value) in (torch.Tensor, torch.nn.Parameter)


def _first_record(*args: Any) -> Any:
    """Load what records gradients, which inference has no need of."""
    return import_module(".recording", __package__).first_record(*args)


class TorchArrays(ArrayLibrary):
    """Tensors on one device. Those on the CPU are run as NumPy's arrays, over the same memory."""

    guards_its_arrays = True

    def __init__(self, device: Any) -> None:
        self._torch = sys.modules["torch"]
        self.torch_device = device
        self._on_host = NumpyArrays() if device.type == "cpu" else None
        self.has_current_stream = device.type in _BACKENDS

    def run(self, definition: Definition, call: Call) -> Any:
        self.device = device_of(self.torch_device)  # Not earlier, since a fake tensor's device need not exist.
        return definition.run(call, self)

    def is_plain(self, call: Call) -> bool:
        """Tell whether a call's tensors give PyTorch's dispatcher no use for seeing it."""
        return all(is_plain_class(tensor) and tensors.is_readable(tensor) for tensor in call.arrays.values())

    def needs_gradients(self, call: Call) -> bool:
        return self._torch.is_grad_enabled() and tensors.autograd_sees_any(call.arrays.values())

    def is_autocasting(self) -> bool:
        return bool(self._torch._C._is_any_autocast_enabled())

    def write_conditions(
        self, source: FastPathSource, op: Definition, call: Call, variables: Mapping[str, str]
    ) -> Callable[[str, str], str] | None:
        """Require that nothing watches, and that the call is plain. Autocast matters only if it would cast."""
        from ...launch.fast_source import NoFastPath
        from .guards import TensorGuards

        torch = self._torch
        if not all(map(is_plain_class, call.arrays.values())):
            raise NoFastPath
        guards = TensorGuards(list(call.arrays.values()), op.may_cast(call))
        guard = source.variable(f"({guards.source(list(variables.values()), source.constant)})")
        # The guard shows none of these for sure. It leaves out the keys of the modes that PyTorch itself traces with.
        source.conditions.append(f"not {source.constant(torch._C._len_torch_dispatch_stack)}()")
        source.conditions.append(f"not {source.constant(torch._C._is_torch_function_mode_enabled)}()")
        source.conditions.append(f"{source.constant(torch.autograd.forward_ad)}._current_level < 0")
        needs_gradients = f"({guard}[1] and {source.constant(torch.is_grad_enabled)}())"
        if not op.backward_path or any(map(op.writes, variables)):
            source.conditions.append(f"not {needs_gradients}")
            return None
        recorders: list[Any] = []
        recorders.append(partial(_first_record, recorders, op))
        is_recorded, recorder = source.variable(needs_gradients), f"{source.constant(recorders)}[0]"
        return lambda result, arguments: f"{recorder}({result}, {arguments}) if {is_recorded} else {result}"

    def owns(self, value: Any) -> bool:
        return isinstance(value, self._torch.Tensor) and value.device == self.torch_device

    def view(self, array: Any) -> ArrayView:
        view = host.view_of(tensors.as_numpy(array)) if self._on_host else tensors.view_of(array)
        if view is None:
            raise Mismatch("a tensor on the CPU or on a CUDA device", describe(array))
        return view

    def empty(self, shape: Ints, dtype: str) -> Any:
        return self._torch.empty(shape, dtype=getattr(self._torch, dtype), device=self.torch_device)

    def empty_source(self, source: FastPathSource, lengths: list[str], strides: list[str] | None, dtype: str) -> str:
        """Use Inductor's allocator, which skips the dispatcher and takes half the time, on the current device."""
        torch, anywhere = self._torch, super().empty_source(source, lengths, strides, dtype)
        allocate = getattr(getattr(getattr(torch._C, "_dynamo", None), "guards", None), "_empty_strided_cuda", None)
        if allocate is None or self._on_host:
            return anywhere
        strides = strides or strides_source(lengths)
        arguments = tuple_source(lengths), tuple_source(strides), source.constant(getattr(torch, dtype))
        on_current_device = f"{source.constant(allocate)}({', '.join(arguments)})"
        if torch.cuda.device_count() == 1:
            return on_current_device
        is_current = f"{source.constant(torch._C._cuda_getDevice)}() == {self.torch_device.index}"
        return f"({on_current_device} if {is_current} else {anywhere})"

    def part(self, base: Any, start: Start, shape: Ints, strides: Ints | None) -> Any:
        """Return a tensor that autograd does not know for a view, so that a caller may change it in place."""
        dtype, offset = start
        if 0 in shape:
            return self.empty(shape, dtype)
        first = (base.storage_offset() * base.itemsize + offset) // dtypes.SIZES[dtype]
        with self._torch._C._DisableTorchDispatch():  # The guard of a capture would take `set_` for work.
            return self.empty((0,), dtype).set_(
                base.untyped_storage(), first, shape, strides or contiguous_strides(shape)
            )

    def copy(self, target: Any, source: Any, stream: Any = None) -> None:
        if self._on_host:
            self._on_host.copy(tensors.as_numpy(target), tensors.as_numpy(source))
        else:
            target.copy_(source.detach() if source.requires_grad else source)

    def clear(self, array: Any, stream: Any = None) -> None:
        if self._on_host:
            self._on_host.clear(tensors.as_numpy(array))
        else:
            array.zero_()

    def using(self, stream: Any) -> AbstractContextManager[Any]:
        return tensors.using(cuda_objects.stream_handle(stream), self.torch_device)

    def argument(self, array: Any, is_writable: bool) -> Any:
        return self._on_host.argument(tensors.as_numpy(array), is_writable) if self._on_host else array

    def mark_written(self, array: Any) -> None:
        self._torch.autograd.graph.increment_version(array)

    def mark_written_source(self, source: FastPathSource, variables: list[str]) -> list[str]:
        return tensors.mark_written_source(variables, source.constant)
