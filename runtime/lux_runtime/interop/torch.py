"""PyTorch's tensors. They are read directly, since the array protocols take ten times as long.

PyTorch does not see a plain launch or a replay. So `LaunchTensors` does for their tensors what its dispatcher would.
"""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

from ..model import dtypes
from ..model.errors import ArgumentError, LaunchError
from . import host
from .view import ArrayView, FastReader, Location, Mismatch, Stream, held_values, on_an_amd_gpu, with_replaced

# ruff: noqa: SLF001  (PyTorch has no public way to ask some things, or none that is quick)

Constant = Callable[[Any], str]  # It gives a fast path's expression for a value.

# `isinstance(tensor, torch.cuda.FloatTensor)` tests the dtype and the dispatch key at once. The key tells a CUDA
# tensor from a CPU one, and also from a sparse, nested or negated one. That takes a third of the time of asking.
_TENSOR_TYPES = {
    "float16": "HalfTensor",
    "bfloat16": "BFloat16Tensor",
    "float32": "FloatTensor",
    "float64": "DoubleTensor",
    "int8": "CharTensor",
    "int16": "ShortTensor",
    "int32": "IntTensor",
    "int64": "LongTensor",
    "uint8": "ByteTensor",
    "bool": "BoolTensor",
}
# Without memory, a tensor's address is its offset from zero. No GPU is large enough for an offset like this one.
_BEYOND_ANY_OFFSET = 1 << 40


def is_tensor(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def _public_current_stream(device: int) -> int:
    return int(sys.modules["torch"].cuda.current_stream(device).cuda_stream)


def _current_stream_function() -> Callable[[int], int]:
    """Return PyTorch's private function if it has that, which is ten times as fast as its public one."""
    return getattr(sys.modules["torch"]._C, "_cuda_getCurrentRawStream", _public_current_stream)


def using(stream: int, device: Any) -> AbstractContextManager[Any]:
    """Make a stream PyTorch's current one, inside `with`."""
    cuda = sys.modules["torch"].cuda
    native = cuda.ExternalStream(stream, device) if stream else cuda.default_stream(device)
    context: AbstractContextManager[Any] = cuda.stream(native)
    return context


def is_watched() -> bool:
    """Tell whether a mode, a tracer, a transform or forward-mode AD must see every op. A capture's guard need not."""
    torch = sys.modules["torch"]
    internals, keys = torch._C, torch._C.DispatchKey
    modes = map(internals._get_dispatch_stack_at, range(internals._len_torch_dispatch_stack()))
    return bool(
        not all(hasattr(mode, "is_lux_guard") for mode in modes)
        or internals._is_torch_function_mode_enabled()
        or internals._is_tracing()
        or internals._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
        or any(map(internals._dispatch_tls_is_dispatch_key_included, (keys.Functionalize, keys.PreDispatch)))
    )


def autograd_sees_any(tensors: Iterable[Any]) -> bool:
    """Tell whether a tensor requires a gradient. None does below autograd, where an operator's kernel runs."""
    if not any(tensor.requires_grad for tensor in tensors):
        return False
    internals = sys.modules["torch"]._C
    return not internals._dispatch_tls_is_dispatch_key_excluded(internals.DispatchKey.AutogradFunctionality)


def has_only_a_default_device() -> bool:
    """Tell whether there are function modes, and each only gives new tensors a device. No op has a use for that."""
    internals = sys.modules["torch"]._C
    if not internals._is_torch_function_mode_enabled():
        return False
    modes = map(internals._get_function_stack_at, range(internals._len_torch_function_stack()))
    return all(type(mode).__module__ == "torch.utils._device" for mode in modes)


def _is_on_cuda(tensor: Any) -> bool:
    if tensor.is_cuda and sys.modules["torch"].version.hip:
        raise on_an_amd_gpu("PyTorch", to_the_host=".cpu()")
    return bool(tensor.is_cuda)


def locate(tensor: Any) -> Location | None:
    ordinal = tensor.get_device() if _is_on_cuda(tensor) else -1  # A fake CUDA tensor gives -1 too.
    return (ordinal, 0) if ordinal >= 0 else None


def _is_dense(tensor: Any) -> bool:
    is_strided = tensor.layout is sys.modules["torch"].strided and not tensor.is_nested
    return is_strided and not tensor.is_conj() and not tensor.is_neg()


def _has_memory(tensor: Any) -> bool:
    try:
        return bool(tensor.untyped_storage().data_ptr()) or not tensor.nbytes
    except RuntimeError:  # NotImplementedError is one too.
        return False


def is_readable(tensor: Any) -> bool:
    """Tell whether a tensor's values are at its address."""
    return _is_dense(tensor) and _has_memory(tensor)


def _check_readable(tensor: Any) -> None:
    if not _is_dense(tensor):
        raise Mismatch("a dense tensor with its values in memory", "a sparse, nested, conjugated or negated one")
    if not _has_memory(tensor):
        kinds = "a fake tensor, a wrapper, one whose storage was freed, or one inside a torch.func transform"
        raise Mismatch("a tensor with memory behind it", kinds)


def view_of(tensor: Any) -> ArrayView | None:
    if not _is_on_cuda(tensor):
        return None
    _check_readable(tensor)
    itemsize = tensor.itemsize
    return ArrayView(
        address=tensor.data_ptr(),
        device=tensor.get_device(),
        dtype=dtypes.name_of(tensor.dtype),
        itemsize=itemsize,
        shape=tuple(tensor.shape),
        strides=tuple([stride * itemsize for stride in tensor.stride()]),
        stream=Stream(current=_current_stream_function()),
    )


@cache
def _tensor_types_tell_negated_views(torch: Any) -> bool:
    """Find out in another thread. In the caller's, a tracer or a checkpoint would take these ops for the model's."""
    import threading

    answers = []

    def ask() -> None:
        negated = torch.zeros(1, dtype=torch.complex64, device="cpu").conj().imag
        answers.append(not isinstance(negated, torch.FloatTensor))

    thread = threading.Thread(target=ask)
    thread.start()
    thread.join()
    return answers == [True]


def _tensor_type(dtype: str) -> Any:
    """Return the tensor type of a dtype, if this PyTorch has one that can be relied on."""
    torch = sys.modules["torch"]
    tensor_type = getattr(torch.cuda, _TENSOR_TYPES.get(dtype, ""), None)
    return tensor_type if tensor_type is not None and _tensor_types_tell_negated_views(torch) else None


def fast_reader(sample: Any) -> FastReader:
    torch = sys.modules["torch"]
    tensor = torch.Tensor
    tensor_type = _tensor_type(dtypes.name_of(sample.dtype))
    if tensor_type is None:
        guard = "isinstance({array}, {cls}) and {array}.dtype is {dtype} and {array}.is_cuda and {is_dense}({array})"
    else:
        guard = "{has_tensor_type}({array})"
    return FastReader(
        guard=guard,
        address_guard=f"({{address}} > {_BEYOND_ANY_OFFSET} or {{has_memory}}({{array}}))",
        attributes={
            "address": "{data_ptr}({array})",
            "device": "{array}.get_device()",
            "is_contiguous": "{is_contiguous}({array})",
            "nbytes": "{array}.nbytes",
            "shape": "{array}.shape",
            "element_strides": "{array}.stride()",
        },
        stream="{current_stream}({device})",
        exchange_api=getattr(tensor, "__dlpack_c_exchange_api__", None),
        plain_classes=(tensor, torch.nn.Parameter),
        values={
            "cls": tensor,
            "has_tensor_type": tensor_type and tensor_type.__instancecheck__,  # As `isinstance`, less its look-up.
            "dtype": sample.dtype,
            "is_dense": _is_dense,
            "has_memory": _has_memory,
            "data_ptr": tensor.data_ptr,
            "is_contiguous": tensor.is_contiguous,
            "current_stream": _current_stream_function(),
        },
    )


# On the CPU, a launch treats a tensor as it does a NumPy array


def as_host_arrays(label: str, arguments: Any) -> Any:
    """Return the arguments with a NumPy array for each CPU tensor. Among device arrays, leave it for the checks."""
    values = list(held_values(arguments))
    if not any(map(_is_cpu_tensor, values)) or any(map(_is_on_a_device, values)):
        return arguments
    try:
        return with_replaced(arguments, lambda value: as_numpy(value) if _is_cpu_tensor(value) else value)
    except Mismatch as mismatch:
        raise ArgumentError(f"{label}: a CPU tensor {mismatch}") from None
    except RecursionError:
        return arguments  # One holds itself, and the checks say which.


def _is_cpu_tensor(value: Any) -> bool:
    return isinstance(value, sys.modules["torch"].Tensor) and str(value.device) == "cpu"


def _is_on_a_device(value: Any) -> bool:
    is_on_host = type(value).__module__ == "numpy" or _is_cpu_tensor(value)
    return not is_on_host and bool(getattr(value, "shape", ()))


def as_numpy(tensor: Any) -> Any:
    """Return a NumPy array over the memory of a tensor on the CPU. Raises Mismatch."""
    import numpy

    _check_readable(tensor)
    dtype = _numpy_dtype(tensor.dtype)
    if not tensor.nbytes:
        return numpy.empty(tuple(tensor.shape), dtype)
    # `Tensor.numpy` would run an op, and forbid resizing the storage for good.
    memory: Any = host.ALL_OF_MEMORY.from_address(tensor.data_ptr())
    memory.owner = tensor
    strides = None if tensor.is_contiguous() else [stride * dtype.itemsize for stride in tensor.stride()]
    return numpy.ndarray(tensor.shape, dtype, memory, 0, strides)


@cache
def _numpy_dtype(torch_dtype: Any) -> Any:
    name = dtypes.name_of(torch_dtype)
    try:
        return dtypes.to_numpy(name)
    except (ImportError, AttributeError, TypeError):
        remedy = ", unless the package ml_dtypes is installed" if name in dtypes.SIZES else ""
        raise Mismatch("a dtype that NumPy has", f"{name}, which it lacks{remedy}") from None


# What the dispatcher would do for a launch


class LaunchTensors:
    """The tensors of a launch whose addresses have been taken."""

    def __init__(self, label: str, tensors: Iterable[tuple[str, Any, bool]], refuses_gradients: bool) -> None:
        """Note each tensor, which comes with its parameter's path and whether the kernel may write it."""
        self.label = label
        self._refuses_gradients = refuses_gradients
        self.by_path: dict[str, Any] = {}
        written = {}
        for path, tensor, is_written in tensors:
            self.by_path[path] = tensor
            if is_written:
                written[id(tensor)] = tensor
        self.written = tuple(written.values())
        self.addresses = [(tensor, tensor.data_ptr()) for tensor in self.by_path.values()]
        # While these live, no other tensor can get one of the addresses.
        self._storages = [tensor.untyped_storage() for tensor in self.by_path.values()]

    def check_addresses(self) -> None:
        for path, (tensor, address) in zip(self.by_path, self.addresses, strict=True):
            if tensor.data_ptr() != address:
                raise LaunchError(
                    f"{self.label}: {path} has moved to other memory since it was bound or captured, as after "
                    "Module.to() or resize_(). Bind it or capture it again"
                )

    def check_no_gradients(self) -> None:
        if self._refuses_gradients:
            check_no_gradients(self.label, self.by_path)

    def check_not_traced(self) -> None:
        check_not_traced(self.label)

    def mark_written(self) -> None:
        version_bumper(sys.modules["torch"])(self.written)


def check_not_traced(label: str) -> None:
    internals = sys.modules["torch"]._C
    has_modes = internals._len_torch_dispatch_stack()
    is_in_make_fx = has_modes and internals._get_dispatch_mode(internals._TorchDispatchModeKey.PROXY)
    if internals._is_tracing() or is_in_make_fx:
        raise ArgumentError(f"{label}: a trace of PyTorch would lack this launch. Call an op, or a torch_op")


def check_no_gradients(label: str, tensors: Mapping[str, Any]) -> None:
    """Raise ArgumentError if autograd would miss the launch."""
    torch = sys.modules["torch"]
    forward_ad = torch.autograd.forward_ad
    for name, tensor in tensors.items():
        has_a_tangent = forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None
        if has_a_tangent or (tensor.requires_grad and torch.is_grad_enabled()):
            raise ArgumentError(
                f"{label}: {name} requires a gradient, and autograd cannot follow a plain launch. Pass "
                f"{name}.detach(), launch under torch.no_grad(), or call an op that has a `backward`"
            )


def unwatched_source(variables: Sequence[str], constant: Constant) -> list[str]:
    """Return the conditions under which `check_no_gradients` and `check_not_traced` are sure to pass."""
    torch = sys.modules["torch"]
    requires_grad = " or ".join(f"{variable}.requires_grad" for variable in variables)
    tests = [f"({requires_grad})", f"{constant(torch.is_grad_enabled)}()"]
    if not torch.is_grad_enabled():  # Then this one is likely to settle it.
        tests.reverse()
    return [
        f"not ({' and '.join(tests)})",
        f"{constant(torch.autograd.forward_ad)}._current_level < 0",
        # These two are quicker than to ask about tracers. Under `jit.trace`, a size is a tensor.
        f"not {constant(torch.utils._python_dispatch)}._is_in_torch_dispatch_mode",
        f"type({constant(torch.Tensor.numel)}({variables[0]})) is int",
    ]


def mark_written_source(variables: Sequence[str], constant: Constant) -> list[str]:
    bump = constant(version_bumper(sys.modules["torch"]))
    return [f"{bump}(({', '.join(variables)},))"] if variables else []


@cache
def version_bumper(torch: Any) -> Callable[[tuple[Any, ...]], object]:
    """Return a function that tells autograd that these tensors were written."""
    try:
        torch._C._increment_version(())
    except (AttributeError, TypeError):  # Before PyTorch 2.5, it takes one tensor.
        return lambda tensors: list(map(torch.autograd.graph.increment_version, tensors))
    bump: Callable[[tuple[Any, ...]], object] = torch._C._increment_version
    return bump
