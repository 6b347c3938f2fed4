"""Other libraries' arrays, streams, textures and descriptors. None of those libraries is imported here."""

from __future__ import annotations

import ctypes
import struct
import sys

from ..backends.cuda import driver
from ..launch.values import Mismatch, View, describe, resident
from ..model import dtypes
from ..model.errors import ArgumentError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_DLPACK_CUDA = (2, 13)  # Device and managed memory.
_DLPACK_TYPES = {
    0: "int{}",
    1: "uint{}",
    2: "float{}",
    4: "bfloat{}",
    5: "complex{}",
    6: "bool",
    10: "float8_e4m3fn",
    12: "float8_e5m2",
}
_INTERFACE_TYPES = {"i": "int{}", "u": "uint{}", "f": "float{}", "c": "complex{}", "b": "bool", "V": "struct"}
_HANDLE_KINDS = {"TextureObject": "texture", "SurfaceObject": "surface"}
LEGACY_STREAM = 1
_NO_STREAM = -1  # Tells a DLPack producer not to synchronise.


class Memory:
    """An array on a GPU."""

    __slots__ = ("current_stream", "device", "keep", "pending_on", "pointer", "view")

    def __init__(self, pointer: int, device: int | None, view: View, keep: object = None) -> None:
        self.pointer, self.device, self.view, self.keep = pointer, device, view, keep
        self.current_stream: Callable[[int], int] | None = None  # Its library's, by device.
        self.pending_on: int | None = None  # The stream that its interface says to wait for.


def library_of(value: Any) -> str | None:
    """ "torch" or "cupy", whose arrays are read directly: the protocols take ten times as long."""
    for name, kind in (("torch", "Tensor"), ("cupy", "ndarray")):
        if isinstance(value, getattr(sys.modules.get(name), kind, ())):
            return name
    return None


def _cupy_stream(device: int) -> int:
    return int(sys.modules["cupy"].cuda.get_current_stream(device).ptr)


def _torch_stream(device: int) -> int:
    return int(sys.modules["torch"].cuda.current_stream(device).cuda_stream)


def _interface(value: Any) -> dict[str, Any] | None:
    try:
        return dict(value.__cuda_array_interface__)
    except (AttributeError, RuntimeError, TypeError):  # JAX has the attribute, and raises for bfloat16.
        return None


def _has_dlpack(value: Any) -> bool:
    return hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] in _DLPACK_CUDA


def _holder(pointer: int) -> int | None:
    """The device of a pointer. None for an empty array, and for memory that all devices can reach."""
    if not pointer:
        return None
    driver.device_count()
    api = driver.api()
    keys = api.CUpointer_attribute
    wanted = [keys.CU_POINTER_ATTRIBUTE_MEMORY_TYPE, keys.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL]
    kind, ordinal = driver.call("cuPointerGetAttributes", 2, wanted, pointer)
    return int(ordinal) if int(kind) == int(api.CUmemorytype.CU_MEMORYTYPE_DEVICE) else None


def handle_kind(value: Any) -> str | None:
    """ "texture" or "surface" for such an object of cuda.core or CuPy."""
    return _HANDLE_KINDS.get(type(value).__name__) if type(value).__module__.startswith(("cuda.", "cupy")) else None


def device_of(value: Any) -> int | None:
    library = library_of(value)
    if library == "torch":
        return int(value.get_device()) if value.is_cuda else None
    if library == "cupy":
        return int(value.data.device_id)
    if handle_kind(value):
        return int(value.device.device_id) if hasattr(value, "device") else driver.current_device()
    if _has_dlpack(value):
        return int(value.__dlpack_device__()[1])
    if interface := _interface(value):
        holder = _holder(interface["data"][0])
        return driver.current_device() if holder is None else holder
    return None


def dtype_of(value: Any) -> str | None:
    found = memory_of(value) if value is not None else None
    return found.view.dtype if found else None


def pending_stream(value: Any) -> int | None:
    return (_interface(value) or {}).get("stream")


def memory_of(value: Any, stream: int = _NO_STREAM) -> Memory | None:
    """`stream` is the one that will use it, which DLPack's producer must be told."""
    library = library_of(value)
    if library == "torch":
        return _of_tensor(value)
    if library == "cupy":
        view = View(dtypes.name_of(value.dtype), value.shape, value.nbytes, value.flags.c_contiguous, True)
        memory = Memory(value.data.ptr, value.data.device_id, view)
        memory.current_stream = _cupy_stream
        return memory
    if array := resident(value):
        return Memory(array.memory, array.device, array.view) if array.backend == "cuda" else None
    if interface := _interface(value):
        return _of_interface(interface)
    return _of_dlpack(value, stream) if _has_dlpack(value) else None


def _of_tensor(tensor: Any) -> Memory | None:
    torch = sys.modules["torch"]
    if not tensor.is_cuda:
        return None
    if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_conj() or tensor.is_neg():
        raise Mismatch("a dense tensor with its values in memory", "a sparse, nested, conjugated or negated one")
    view = View(dtypes.name_of(tensor.dtype), tensor.shape, tensor.nbytes, tensor.is_contiguous(), True)
    memory = Memory(tensor.data_ptr(), tensor.get_device(), view)
    memory.current_stream = getattr(torch._C, "_cuda_getCurrentRawStream", _torch_stream)
    return memory


def _view(dtype: str | None, itemsize: int, shape: tuple[int, ...], strides: Any, writable: bool) -> View:
    nbytes, contiguous = itemsize, True
    for axis in reversed(range(len(shape))):
        contiguous &= not strides or shape[axis] == 1 or strides[axis] == nbytes
        nbytes *= shape[axis]
    return View(dtype, shape, nbytes, contiguous or not nbytes, writable)


def _of_interface(interface: dict[str, Any]) -> Memory:
    order, kind, itemsize = interface["typestr"][0], interface["typestr"][1], int(interface["typestr"][2:])
    if interface.get("mask") is not None or order == ">":
        raise Mismatch("a plain little-endian array", "a masked or big-endian one")
    pointer, read_only = interface["data"]
    dtype = _INTERFACE_TYPES.get(kind, kind).format(8 * itemsize)
    view = _view(dtype, itemsize, tuple(interface["shape"]), interface.get("strides"), not read_only)
    memory = Memory(pointer, _holder(pointer), view)
    memory.pending_on = interface.get("stream")
    return memory


def _of_dlpack(value: Any, stream: int) -> Memory:
    try:
        capsule = value.__dlpack__(stream=stream or LEGACY_STREAM, max_version=(1, 0))
    except TypeError:  # Before DLPack 1.0.
        capsule = value.__dlpack__(stream=stream or LEGACY_STREAM)
    # The capsule stays unconsumed, so dropping it releases the tensor.
    name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    opener = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = opener(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name)

    def read(layout: str, at: int) -> tuple[Any, ...]:
        return struct.unpack(layout, ctypes.string_at(at, struct.calcsize(layout)))

    versioned = name == b"dltensor_versioned"
    read_only = versioned and read("<24xQ", address)[0] & 1
    data, _, device, ndim, code, bits, lanes, shape, strides, offset = read("<QiiiBBHQQQ", address + 32 * versioned)
    itemsize = bits * lanes // 8
    steps = strides and [step * itemsize for step in read(f"<{ndim}q", strides)]
    dtype = _DLPACK_TYPES.get(code, f"DLPack type {code}").format(bits)
    # cuda.core's Buffer is bare memory, which it exports as bytes.
    untyped = type(value).__name__.endswith("Buffer") and not hasattr(value, "dtype")
    view = _view(None if untyped else dtype, itemsize, read(f"<{ndim}q", shape) if ndim else (), steps, not read_only)
    return Memory(data + offset, device, view, capsule)


def stream_handle(stream: Any, label: str = "") -> int:
    if type(stream) is int and 0 <= stream < 1 << 64:
        return stream
    if protocol := getattr(stream, "__cuda_stream__", None):
        return int((protocol() if callable(protocol) else protocol)[1])
    for name in ("cuda_stream", "ptr"):  # Older PyTorch and CuPy.
        if type(stream).__name__.endswith("Stream") and hasattr(stream, name):
            return int(getattr(stream, name))
    if type(stream).__name__ in ("CUstream", "cudaStream_t"):
        return int(stream)
    raise ArgumentError(f"{label}: stream needs a CUDA stream or its handle; got {describe(stream)}")


def descriptor_bytes(value: Any) -> bytes | None:
    """A TMA descriptor of cuda-bindings or cuda.core."""
    name = type(value).__name__
    if name in ("CUtensorMap", "CUtensorMap_st"):
        return ctypes.string_at(value.getPtr(), 128)
    if name == "TensorMapDescriptor":
        # It shows its bytes only to cuda.core's own argument packer.
        package = type(value).__module__.rpartition(".")[0]
        holder = __import__(f"{package}._kernel_arg_handler", fromlist=["ParamHolder"]).ParamHolder([value])
        return ctypes.string_at(ctypes.c_uint64.from_address(holder.ptr).value, 128)
    return None
