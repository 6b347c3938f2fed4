"""Fakes of the arrays of PyTorch, CuPy and JAX, and of those that only speak a protocol.

Each wraps a NumPy array that lies in the fake driver's memory. They behave as the real ones were seen to,
and tests/gpu/test_interop.py puts the same odd arrays through the real libraries.
"""

import ctypes
import math
import threading
import warnings
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import numpy as np

from lux_runtime.backends.cuda import driver as drivers
from lux_runtime.interop import host

_DLPACK_CUDA = 2
_DLPACK_CODES = {"i": 0, "u": 1, "f": 2, "V": 4, "c": 5, "b": 6}  # ml_dtypes gives bfloat16 the kind "V".


def on_device(driver, array, device=0):
    """A copy of a NumPy array in the driver's memory."""
    copy = driver.allocate(array.nbytes, device).view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def _allocated(shape, dtype, device):
    """As a library's allocator gives it: in the memory of the driver that is in place, and not cleared."""
    return drivers.api().allocate(int(np.prod(shape)) * np.dtype(dtype).itemsize, device).view(dtype).reshape(shape)


def _array_at(address, dtype, shape, strides):
    return host.array_at(address, dtype, shape, tuple(stride * dtype.itemsize for stride in strides), owner=None)


class Interface:
    """An array that has `__cuda_array_interface__` and nothing else."""

    def __init__(self, values, **changes):
        self.values = values
        self.__cuda_array_interface__ = {**values.__array_interface__, "version": 3, **changes}


class _DLTensor(ctypes.Structure):
    _fields_ = [
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    ]


class _Versioned(ctypes.Structure):
    _fields_ = [
        ("version", ctypes.c_uint32 * 2),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _DLTensor),
    ]


_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
_CAPSULE_NAMES = {False: b"dltensor", True: b"dltensor_versioned"}


class DLPack:
    """An array that has DLPack 1.0 and nothing else. Its values are being made on the stream `producer`."""

    def __init__(self, driver, values, device=0, producer=None):
        self.driver, self.values, self.device, self.producer = driver, values, device, producer
        self._exports = []

    def __dlpack_device__(self):
        return _DLPACK_CUDA, self.device

    def __dlpack__(self, *, stream=None, max_version=None):
        return self._export(stream, versioned=max_version is not None)

    def _export(self, stream, versioned):
        if stream == 0:
            raise ValueError("DLPack forbids stream 0")
        if stream != -1 and self.producer is not None:
            self.driver.order(self.producer, stream or 1)
        values = self.values
        sizes = ctypes.c_int64 * values.ndim
        offset = 64  # So that a reader that ignores it is caught.
        tensor = _DLTensor(
            data=values.ctypes.data - offset,
            device_type=_DLPACK_CUDA,
            device_id=self.device,
            ndim=values.ndim,
            code=_DLPACK_CODES[values.dtype.kind],
            bits=8 * values.itemsize,
            lanes=1,
            shape=sizes(*values.shape),
            strides=sizes(*(stride % 2**64 // values.itemsize for stride in values.strides)),  # Unsigned, as in CuPy.
            byte_offset=offset,
        )
        exported = _Versioned(version=(1, 0), flags=not values.flags.writeable, tensor=tensor) if versioned else tensor
        self._exports.append(exported)
        return _new_capsule(ctypes.addressof(exported), _CAPSULE_NAMES[versioned], None)


class OldDLPack(DLPack):
    def __dlpack__(self, stream=None):
        return self._export(stream, versioned=False)


class _Library:
    """A module whose arrays follow a current stream."""

    def __init__(self):
        self.stream = 0

    @contextmanager
    def using(self, stream):
        outer, self.stream = self.stream, stream
        try:
            yield
        finally:
            self.stream = outer


class _TorchDtype:
    def __init__(self, name):
        self.name = name

    def __repr__(self):
        return f"torch.{self.name}"


_TORCH_DTYPES = {name: _TorchDtype(name) for name in "float16 float32 float64 int32 int64 uint16 complex64".split()}


class _TorchDevice(str):
    type = property(lambda self: self.partition(":")[0])
    index = property(lambda self: int(self.partition(":")[2]))


def _describe_tensor(tensor, out):
    """As PyTorch's `dltensor_from_py_object_no_sync`. The tensor keeps its shape and its strides alive."""
    try:
        sizes = ctypes.c_int64 * len(tensor.shape)
        tensor.described = out[0] = _DLTensor(
            data=tensor.data_ptr(),
            device_type=_DLPACK_CUDA,
            device_id=tensor.get_device(),
            ndim=len(tensor.shape),
            bits=8 * tensor.itemsize,
            lanes=1,
            shape=sizes(*tensor.shape),
            strides=sizes(*tensor.stride()),
        )
    except (RuntimeError, AttributeError):
        return -1
    return 0


class ExchangeApi(ctypes.Structure):
    _Describe = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.POINTER(_DLTensor))
    _NAME = b"dlpack_exchange_api"
    _fields_ = [("version", ctypes.c_uint32 * 2), ("others", ctypes.c_void_p * 4), ("describe", _Describe)]

    def __init__(self, version=(1, 3), describe=_describe_tensor):
        super().__init__(version=version, describe=self._Describe(describe))
        self.capsule = _new_capsule(ctypes.addressof(self), self._NAME, None)


_EXCHANGE_API = ExchangeApi()


class Tensor:
    """`oddity` is one of the ways in which a tensor's values are not where and what its attributes say."""

    __dlpack_c_exchange_api__ = _EXCHANGE_API.capsule

    def __init__(self, values, device=0, oddity=None):
        self.values, self._device, self.oddity = values, device, oddity
        self.dtype = _TORCH_DTYPES[values.dtype.name]
        self.is_cuda = device >= 0
        self.device = _TorchDevice(f"cuda:{device}" if self.is_cuda else "cpu")
        self.requires_grad, self._version = False, 0
        self.is_nested = oddity in ("nested", "jagged")
        self.layout = {"sparse": "sparse_coo", "jagged": "jagged"}.get(oddity, "strided")
        self.itemsize, self.nbytes = values.itemsize, values.nbytes

    @property
    def shape(self):
        if self.oddity == "nested":
            raise RuntimeError("Internal error: NestedTensorImpl doesn't support sizes")
        return self.values.shape

    def stride(self):
        return tuple(stride // self.itemsize for stride in self.values.strides)

    def numel(self):
        return math.prod(self.shape)

    def get_device(self):
        return -1 if self.oddity == "fake" else self._device

    def is_contiguous(self):
        return self.values.flags.c_contiguous and self.oddity != "sparse"

    def is_conj(self):
        return self.oddity == "conjugated"

    def is_neg(self):
        return self.oddity == "negated"

    def data_ptr(self):
        if self.oddity in ("sparse", "batched"):
            raise RuntimeError("Cannot access data pointer of Tensor that doesn't have storage")
        if self.oddity == "fake":
            warnings.warn("Accessing the data pointer of FakeTensor is deprecated", stacklevel=2)
        if self.oddity == "view of freed":
            return 4096  # Its offset from a null pointer.
        has_no_memory = self.oddity in ("fake", "wrapper", "jagged", "freed", "functional")
        return 0 if has_no_memory or not self.values.size else self.values.ctypes.data

    def untyped_storage(self):
        if self.oddity in ("sparse", "batched"):
            raise NotImplementedError("Cannot access storage")

        def data_ptr():
            if self.oddity in ("wrapper", "jagged", "functional"):
                raise RuntimeError("Attempted to access the data pointer on an invalid python storage")
            return 0 if self.oddity in ("fake", "freed", "view of freed") else self.values.ctypes.data

        return SimpleNamespace(data_ptr=data_ptr, values=self.values)

    def storage_offset(self):
        return 0

    def set_(self, storage, offset, shape, strides):
        self.__init__(
            _array_at(storage.data_ptr() + offset * self.itemsize, self.values.dtype, shape, strides), self._device
        )
        self.storage = storage
        return self

    def copy_(self, source):
        self.values[...] = source.values

    def zero_(self):
        self.values[...] = 0

    def conj(self):
        negated = Tensor(self.values.imag, self._device, "negated")
        return SimpleNamespace(imag=negated)


class TensorSubclass(Tensor):
    pass


def odd_tensor(values, oddity):
    is_subclass = oddity in ("fake", "wrapper", "jagged")
    return (TensorSubclass if is_subclass else Tensor)(values, oddity=oddity)


ODDITIES = [
    "negated",
    "nested",
    "jagged",
    "sparse",
    "fake",
    "wrapper",
    "freed",
    "view of freed",
    "batched",
    "functional",
]


class _TensorType(type):
    """As torch.cuda.FloatTensor, whose instances are the tensors of one dtype and one plain dispatch key."""

    def __instancecheck__(cls, value):
        if not isinstance(value, Tensor) or value.oddity in ("negated", "conjugated", "nested", "jagged", "sparse"):
            return False
        return value.dtype is cls.dtype and value.is_cuda == cls.is_cuda


class Torch(_Library):
    __version__ = "2.11.0"
    Tensor = Tensor
    strided = "strided"
    float16, float32, float64, int32, int64, uint16, complex64 = _TORCH_DTYPES.values()
    nn = SimpleNamespace(Parameter=type("Parameter", (Tensor,), {}))
    compiler = SimpleNamespace(is_dynamo_compiling=lambda: False)

    def __init__(self):
        super().__init__()
        self.version = SimpleNamespace(hip=None)
        self.ops_seen = []
        names = {"HalfTensor": "float16", "FloatTensor": "float32", "DoubleTensor": "float64", "IntTensor": "int32"}
        self.FloatTensor = _TensorType("FloatTensor", (), {"dtype": _TORCH_DTYPES["float32"], "is_cuda": False})
        self.cuda = SimpleNamespace(current_stream=lambda device: SimpleNamespace(cuda_stream=self.stream))
        self.cuda.is_initialized = lambda: False  # Otherwise a capture would need the real dispatch modes.
        self.cuda._initialized = True
        for name, dtype in names.items():
            setattr(self.cuda, name, _TensorType(name, (), {"dtype": _TORCH_DTYPES[dtype], "is_cuda": True}))
        self.modes = []
        self._C = SimpleNamespace(
            _cuda_getCurrentRawStream=lambda device: self.stream,
            _len_torch_dispatch_stack=lambda: len(self.modes),
            _is_torch_function_mode_enabled=lambda: False,
            _are_functorch_transforms_active=lambda: False,
            _increment_version=self._increment_version,
            _DisableTorchDispatch=nullcontext,
            _get_dispatch_stack_at=self.modes.__getitem__,
            _dynamo=SimpleNamespace(guards=SimpleNamespace(TensorGuards=self._tensor_guards)),
            _is_tracing=lambda: False,
            _dispatch_tls_is_dispatch_key_included=lambda key: False,
            DispatchKey=SimpleNamespace(Functionalize="functionalize", PreDispatch="pre-dispatch"),
            _is_any_autocast_enabled=lambda: False,
        )
        self.utils = SimpleNamespace(_python_dispatch=SimpleNamespace(_is_in_torch_dispatch_mode=False))
        graph = SimpleNamespace(increment_version=self._increment_version)
        self.autograd = SimpleNamespace(forward_ad=SimpleNamespace(_current_level=-1), graph=graph)

    def _increment_version(self, tensors):
        for tensor in tensors if isinstance(tensors, tuple) else (tensors,):
            tensor._version += 1

    def _tensor_guards(self, *samples, dynamic_dims_sizes, dynamic_dims_strides):
        def state(tensors):
            if any(tensor.oddity in ("nested", "sparse") for tensor in tensors):
                raise SystemExit("PyTorch would abort")
            facts = [(type(t), t.oddity, t.dtype, t.device, t.requires_grad, len(t.shape)) for t in tensors]
            return facts, bool(self.modes), len(set(map(id, tensors)))

        expected = state(samples)
        return SimpleNamespace(check=lambda *tensors: state(tensors) == expected)

    def is_grad_enabled(self):
        return True

    def empty(self, shape, dtype, device):
        return Tensor(_allocated(shape, dtype.name, device.index), device.index)

    def zeros(self, count, dtype, device):
        self.ops_seen.append(threading.current_thread())  # A dispatch mode sees the ops of its own thread.
        return Tensor(np.zeros(count, dtype.name), device=-1)


class _MemoryPointer(SimpleNamespace):
    def __add__(self, offset):
        return _MemoryPointer(ptr=self.ptr + offset, device_id=self.device_id)


class CupyArray:
    def __init__(self, values, device=0, pointer=None, strides=None):
        if pointer:  # As `cupy.ndarray(shape, dtype, pointer, strides)`.
            values, device = host.array_at(pointer.ptr, device, values, strides, owner=None), pointer.device_id
        self.values = values
        self.dtype, self.shape, self.strides = values.dtype, values.shape, values.strides
        self.itemsize, self.nbytes, self.flags = values.itemsize, values.nbytes, values.flags
        self._c_contiguous = values.flags.c_contiguous
        self.data = _MemoryPointer(ptr=values.ctypes.data, device_id=device)

    def __setitem__(self, index, source):
        self.values[index] = source.values

    def fill(self, value):
        self.values[...] = value


class Cupy(_Library):
    ndarray = CupyArray

    def __init__(self):
        super().__init__()
        self.cuda = SimpleNamespace(get_current_stream=lambda device: SimpleNamespace(ptr=self.stream))
        self.cuda.Device = self._on
        self.cuda.Stream = SimpleNamespace(from_external=lambda stream: self.using(stream.__cuda_stream__()[1]))
        self.cuda.runtime = SimpleNamespace(is_hip=False, getDevice=lambda: self.device)
        self.device = 0

    @contextmanager
    def _on(self, device):
        outer, self.device = self.device, device
        yield
        self.device = outer

    def empty(self, shape, dtype):
        return CupyArray(_allocated(shape, dtype, self.device), self.device)


class JaxArray(DLPack):
    """Its interface names no stream and does not wait. Its DLPack refuses -1, and has no read-only flag."""

    is_deleted = False

    @property
    def dtype(self):
        return self.values.dtype

    @property
    def __cuda_array_interface__(self):
        if self.values.dtype.name == "bfloat16":
            raise RuntimeError("__cuda_array_interface__ is not supported for BF16 buffers")
        return {**self.values.__array_interface__, "version": 2, "data": (self.values.ctypes.data, True)}

    def block_until_ready(self):
        self.__dlpack_device__()
        if self.producer is not None:
            self.driver.finish(self.producer)
        return self

    def __dlpack_device__(self):
        if self.is_deleted:
            raise RuntimeError("Array has been deleted")
        return super().__dlpack_device__()

    def __dlpack__(self, *, stream=None, max_version=None):
        if stream == -1:
            raise RuntimeError("INTERNAL: CUDA error: CUDA_ERROR_INVALID_HANDLE")
        return self._export(stream, versioned=False)


class Jax:
    __version__ = "0.11.0"
    Array = JaxArray
