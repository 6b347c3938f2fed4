"""PyTorch's tensors. They are read directly, since the array protocols take ten times as long."""

from __future__ import annotations

import sys
from functools import cache, partial

from ..model import dtypes
from .view import ArrayView, FastReader, Mismatch, Stream, on_an_amd_gpu

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from contextlib import AbstractContextManager
    from typing import Any

    from .view import Location

# ruff: noqa: SLF001  (PyTorch has no public way to ask some things, or none that is quick)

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


def _public_current_stream(device: int) -> int:
    return int(sys.modules["torch"].cuda.current_stream(device).cuda_stream)


def _current_stream_function() -> Callable[[int], int]:
    """PyTorch's private function is ten times as fast as its public one."""
    return getattr(sys.modules["torch"]._C, "_cuda_getCurrentRawStream", _public_current_stream)


def using(stream: int, device: Any) -> AbstractContextManager[Any]:
    """Make a stream PyTorch's current one, inside `with`."""
    cuda = sys.modules["torch"].cuda
    native = cuda.ExternalStream(stream, device) if stream else cuda.default_stream(device)
    context: AbstractContextManager[Any] = cuda.stream(native)
    return context


def watchers() -> tuple[Callable[[], object], ...]:
    """Each is true while something must see every op: a mode, a tracer, a transform or forward-mode AD."""
    torch = sys.modules["torch"]
    internals, forward_ad = torch._C, torch.autograd.forward_ad
    return (
        internals._len_torch_dispatch_stack,
        internals._is_torch_function_mode_enabled,
        internals._is_tracing,
        internals._are_functorch_transforms_active,
        lambda: forward_ad._current_level >= 0,
        partial(internals._dispatch_tls_is_dispatch_key_included, internals.DispatchKey.Functionalize),
    )


def watch_test() -> Callable[[], object]:
    """A function that is true while any of the watchers is."""
    dispatch_modes, function_modes, jit_tracing, transforms, forward_mode, functional = watchers()
    return lambda: (
        dispatch_modes() or function_modes() or jit_tracing() or transforms() or forward_mode() or functional()
    )


def is_watched_in_a_capture() -> bool:
    """By anything but the guard that `lux.capture` has set."""
    count_modes, *others = watchers()
    mode_at = getattr(sys.modules["torch"]._C, "_get_dispatch_stack_at", None)
    modes = [mode_at(index) for index in range(count_modes())] if mode_at else []  # type: ignore[call-overload]
    return not all(hasattr(mode, "is_lux_guard") for mode in modes) or any(watcher() for watcher in others)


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
    """Whether its values are at its address."""
    return _is_dense(tensor) and _has_memory(tensor)


def _check_readable(tensor: Any) -> None:
    if not _is_dense(tensor):
        raise Mismatch("a dense tensor with its values in memory", "a sparse, nested, conjugated or negated one")
    if not _has_memory(tensor):
        kinds = "a fake tensor, a wrapper, one whose storage was freed, or one inside a torch.func transform"
        raise Mismatch("a tensor with memory behind it", kinds)


class _HostMemory:
    """What NumPy makes an array of. `Tensor.numpy` would run an op, and forbid resizing the storage for good."""

    def __init__(self, tensor: Any) -> None:
        self.tensor = tensor
        self.__array_interface__ = {
            "version": 3,
            "data": (tensor.data_ptr(), False),
            "shape": tuple(tensor.shape),
            "strides": tuple([stride * tensor.itemsize for stride in tensor.stride()]),
            "typestr": f"|V{tensor.itemsize}",
        }


def as_numpy(tensor: Any) -> Any:
    """A NumPy array over the memory of a tensor on the CPU. Raises Mismatch."""
    import numpy

    _check_readable(tensor)
    name = dtypes.name_of(tensor.dtype)
    try:
        dtype = dtypes.to_numpy(name)
    except (ImportError, AttributeError, TypeError):
        remedy = ", unless the package ml_dtypes is installed" if name in dtypes.SIZES else ""
        raise Mismatch("a dtype that NumPy has", f"{name}, which it lacks{remedy}") from None
    if not tensor.nbytes:
        return numpy.empty(tuple(tensor.shape), dtype)
    return numpy.asarray(_HostMemory(tensor)).view(dtype)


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
    """Asked in a thread of its own. In the caller's, a tracer or a checkpoint would take these ops for the model's."""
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
    """The tensor type of a dtype, if this PyTorch has one that can be relied on."""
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
