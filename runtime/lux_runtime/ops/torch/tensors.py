"""PyTorch's tensors as an op's library, and what autocast does to them."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from ...backends import devices
from ...backends.device import Device
from ...interop import cuda_objects, host
from ...interop import torch as tensors
from ...interop.view import ArrayView, Mismatch, describe
from ...model import dtypes
from ..layouts import Ints
from ..libraries import ArrayLibrary, NumpyArrays, tuple_source
from ..runner import Runner
from ..tables.info import Call, OpInfo
from ..tables.kernels import KernelsOn

if TYPE_CHECKING:
    from ...launch.fast_source import FastPathSource

# ruff: noqa: SLF001  (PyTorch has no public way to ask these things, or none that is quick)

_BACKENDS = {"cuda": "cuda"}  # By the type of a PyTorch device.
_CASTABLE = ("float16", "bfloat16", "float32")  # As for PyTorch's own ops.


def device_of(torch_device: Any) -> Device | None:
    backend = _BACKENDS.get(torch_device.type)
    return devices.open_device(backend, torch_device.index) if backend else None


class TorchArrays(ArrayLibrary):
    """Tensors on one device. Those on the CPU are run as NumPy's arrays, over the same memory."""

    def __init__(self, device: Any) -> None:
        self._torch = sys.modules["torch"]
        self.torch_device = device
        self._on_host = NumpyArrays() if device.type == "cpu" else None
        self.has_current_stream = device.type in _BACKENDS

    def run(self, runner: Runner, call: Call) -> Any:
        self.device = device_of(self.torch_device)  # Not earlier, since a fake tensor's device need not exist.
        return runner.run(call, self)

    def is_plain(self, call: Call) -> bool:
        """Tell whether a call's tensors give PyTorch's dispatcher no use for seeing it."""
        torch, given = self._torch, call.arrays.values()
        return all(
            type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensors.is_readable(tensor) for tensor in given
        )

    def needs_gradients(self, call: Call) -> bool:
        return self._torch.is_grad_enabled() and any(tensor.requires_grad for tensor in call.arrays.values())

    def is_autocasting(self) -> bool:
        return bool(self._torch._C._is_any_autocast_enabled())

    def write_conditions(
        self, source: FastPathSource, op: OpInfo, kernels: KernelsOn, samples: Mapping[str, Any], variables: list[str]
    ) -> None:
        """Require that nothing watches, and that the call is plain. Autocast matters only if it would cast."""
        from ...launch.fast_source import NoFastPath

        torch = self._torch
        if any(type(sample) not in (torch.Tensor, torch.nn.Parameter) for sample in samples.values()):
            raise NoFastPath
        watchers = list(tensors.watchers())
        sample_dtypes = {name: dtypes.name_of(sample.dtype) for name, sample in samples.items()}
        if any(casts(op, kernels, sample_dtypes, narrow) for narrow in ("float16", "bfloat16")):
            watchers.append(torch._C._is_any_autocast_enabled)
        source.conditions += [f"not {source.constant(watcher)}()" for watcher in watchers]
        requires_grad = " or ".join(f"{variable}.requires_grad" for variable in variables)
        source.conditions.append(f"not (({requires_grad}) and {source.constant(torch.is_grad_enabled)}())")

    def owns(self, value: Any) -> bool:
        return isinstance(value, self._torch.Tensor) and value.device == self.torch_device

    def view(self, array: Any) -> ArrayView:
        view = host.view_of(tensors.as_numpy(array)) if self._on_host else tensors.view_of(array)
        if view is None:
            raise Mismatch("a tensor on the CPU or on a CUDA device", describe(array))
        return view

    def empty(self, shape: Ints, dtype: str) -> Any:
        return self._torch.empty(shape, dtype=getattr(self._torch, dtype), device=self.torch_device)

    def empty_source(self, source: FastPathSource, lengths: list[str], dtype: str) -> str:
        """Use Inductor's allocator, which skips the dispatcher and takes half the time, on the current device."""
        torch, anywhere = self._torch, super().empty_source(source, lengths, dtype)
        allocate = getattr(getattr(getattr(torch._C, "_dynamo", None), "guards", None), "_empty_strided_cuda", None)
        if allocate is None:
            return anywhere
        strides = [" * ".join(lengths[axis + 1 :]) or "1" for axis in range(len(lengths))]
        arguments = tuple_source(lengths), tuple_source(strides), source.constant(getattr(torch, dtype))
        on_current_device = f"{source.constant(allocate)}({', '.join(arguments)})"
        if torch.cuda.device_count() == 1:
            return on_current_device
        is_current = f"{source.constant(torch._C._cuda_getDevice)}() == {self.torch_device.index}"
        return f"({on_current_device} if {is_current} else {anywhere})"

    def copy(self, array: Any) -> Any:
        return array if self._on_host else array.clone(memory_format=self._torch.contiguous_format)

    def clear(self, array: Any, stream: int = 0) -> None:
        if self._on_host:
            self._on_host.clear(array)
        else:
            array.zero_()

    def using(self, stream: Any) -> AbstractContextManager[Any]:
        return tensors.using(cuda_objects.stream_handle(stream), self.torch_device)

    def argument(self, array: Any, lengths: Ints, is_written: bool) -> Any:
        return self._on_host.argument(tensors.as_numpy(array), lengths, is_written) if self._on_host else array

    def finish(self, array: Any, argument: Any) -> None:
        if self._on_host:
            self._on_host.finish(tensors.as_numpy(array), argument)
        self._torch.autograd.graph.increment_version(array)

    def finish_source(self, source: FastPathSource, variables: list[str]) -> list[str]:
        return tensors.mark_written_source(variables, source.constant)


def casts(op: OpInfo, kernels: KernelsOn, array_dtypes: Mapping[str, str], narrow_dtype: str) -> dict[str, str]:
    """Return, by input, the dtype that autocast gives it. `narrow_dtype` is autocast's own.

    It casts the inputs that the kernel could not take together, and no others.
    """
    variant = kernels.variant(_common_dtype(op, array_dtypes, narrow_dtype))
    castable = [name for name, dtype in array_dtypes.items() if dtype in _CASTABLE and not op.specs[name].is_written]
    wanted = {name: op.dtypes.likely(op.specs[name], variant) for name in castable}
    return {name: dtype for name, dtype in wanted.items() if dtype in _CASTABLE and dtype != array_dtypes[name]}


def _common_dtype(op: OpInfo, array_dtypes: Mapping[str, str], narrow_dtype: str) -> str | None:
    """Return the widest dtype among the arrays that have the variant's, as far as the table lists it."""
    followers = [name for name in op.dtypes.followers if name in array_dtypes]
    fixed = [name for name in followers if op.specs[name].is_written or array_dtypes[name] not in _CASTABLE]
    if fixed or not followers:
        return op.dtypes.chosen_by(op.label, {name: array_dtypes[name] for name in fixed})
    given = {array_dtypes[name] for name in followers}
    widest = given.pop() if len(given) == 1 else "float32"
    listed = op.entry_point.axes.dtypes
    return next((dtype for dtype in (widest, "float32", narrow_dtype, *_CASTABLE) if dtype in listed), widest)
