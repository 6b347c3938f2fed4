"""A fake of `cuda.bindings.driver`.

Device memory is host memory. A launch is recorded, and runs the Python function that a test gave for its kernel.
Work waits in its stream until something synchronises with it, so a missing wait gives a wrong result.
"""

import ctypes
import itertools
import math
import os
import re
import struct
import weakref
from collections import defaultdict, deque
from dataclasses import dataclass, field
from functools import partial, partialmethod
from types import SimpleNamespace

import numpy as np
from cuda.bindings import driver as real

from fakes.driver_images import Images
from lux_compiler.binaries.cubin import Cubin

Status = real.CUresult
OK = Status.CUDA_SUCCESS
LEGACY_STREAM, PER_THREAD_STREAM = 1, 2
GREEN, FOREIGN = 50, 60  # Two more contexts on device 0, each with a default stream of its own.
GREEN_MULTIPROCESSORS = 2
MAX_GRID = (2**31 - 1, 65535, 65535)
MAX_BLOCK = (1024, 1024, 64)
DEFAULT_SHARED_BYTES = 48 << 10
MAX_SHARED_BYTES = 100 << 10
MULTIPROCESSORS = 6
L2_BYTES = 1 << 16
STATIC_SHARED_BYTES = 16  # Of every kernel.
_ALLOCATION_ALIGNMENT = 256
_ATTRIBUTES_OFFSET, _ATTRIBUTE_BYTES = 40, 72  # offsetof(CUlaunchConfig, attrs), sizeof(CUlaunchAttribute)
_CAPTURE_MODES = real.CUstreamCaptureMode


@dataclass(frozen=True)
class Launch:
    device: int
    symbol: str
    grid: tuple
    block: tuple
    shared: int
    stream: int
    attributes: dict
    parameters: tuple  # The bytes of each.
    module: int = field(default=0, compare=False)

    def values(self, codes):
        """The parameters, given a code of the struct module for each."""
        return [struct.unpack(f"<{code}", data)[0] for code, data in zip(codes, self.parameters, strict=True)]


@dataclass(frozen=True)
class TensorMap:
    """What the driver was told, with the innermost axis first and strides in bytes."""

    address: int
    lengths: tuple
    strides: tuple
    box: tuple
    steps: tuple
    data_type: str
    interleave: str
    swizzle: str
    l2_promotion: str
    fill: str


@dataclass
class Function:
    module: int
    symbol: str
    sizes: list
    attributes: dict = field(
        default_factory=lambda: {
            "MAX_THREADS_PER_BLOCK": 1024,
            "NUM_REGS": 12,
            "SHARED_SIZE_BYTES": STATIC_SHARED_BYTES,
            "MAX_DYNAMIC_SHARED_SIZE_BYTES": DEFAULT_SHARED_BYTES - STATIC_SHARED_BYTES,
            "NON_PORTABLE_CLUSTER_SIZE_ALLOWED": 0,
        }
    )


def _parameter_sizes(image, symbol):
    """None if the image has no such kernel."""
    if image.startswith(b"\x7fELF"):
        signatures = [signature for signature in Cubin(image).signatures() if signature.symbol == symbol]
        return [parameter.type.size for parameter in signatures[0].parameters] if signatures else None
    entry = re.search(rf"\.entry {re.escape(symbol)}\s*\(([^)]*)\)", image.decode())
    if entry is None:
        return None
    declared = re.findall(r"\.param[^,]*?\.[bsuf](\d+)[^,\[]*(?:\[(\d+)\])?", entry[1])
    return [int(bits) // 8 * int(count or 1) for bits, count in declared]


def _architecture(image):
    target = Cubin(image).target if image.startswith(b"\x7fELF") else image.decode().partition(".target")[2]
    return int(re.search(r"sm_(\d+)", target)[1])


def _read_attributes(config):
    attributes = {}
    first = ctypes.c_void_p.from_address(config.getPtr() + _ATTRIBUTES_OFFSET).value
    for index in range(config.numAttrs):
        attribute = real.CUlaunchAttribute(_ptr=first + index * _ATTRIBUTE_BYTES)
        name = attribute.id.name.removeprefix("CU_LAUNCH_ATTRIBUTE_")
        cluster = attribute.value.clusterDim
        values = {
            "COOPERATIVE": attribute.value.cooperative,
            "CLUSTER_DIMENSION": (cluster.x, cluster.y, cluster.z),
            "PROGRAMMATIC_STREAM_SERIALIZATION": attribute.value.programmaticStreamSerializationAllowed,
        }
        attributes[name] = values[name]
    return attributes


def _is_valid(launch, function):
    cluster = launch.attributes.get("CLUSTER_DIMENSION", (1, 1, 1))
    limits = function.attributes
    return (
        all(0 < size <= most for size, most in zip(launch.grid + launch.block, MAX_GRID + MAX_BLOCK, strict=True))
        and math.prod(launch.block) <= limits["MAX_THREADS_PER_BLOCK"]
        and launch.shared <= limits["MAX_DYNAMIC_SHARED_SIZE_BYTES"]
        and not any(size % group for size, group in zip(launch.grid, cluster, strict=True))
        and math.prod(cluster) <= (16 if limits["NON_PORTABLE_CLUSTER_SIZE_ALLOWED"] else 8)
    )


def _c_function(method, count):
    return ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_uint64] * count)(lambda *words: method(*words)[0])


def _into_word(method, address):
    status, ctypes.c_uint64.from_address(address).value = method()
    return (status,)


class Graph(list):
    """The work that a stream has captured."""

    _numbers = itertools.count(1)

    def __init__(self):
        self.number = next(self._numbers)


class FakeDriver(Images):
    def __init__(self, capabilities, newest_ptx=b"9.9"):
        self.capabilities = capabilities
        self.newest_ptx = newest_ptx
        self.kernels = {}  # Part of a symbol: a function of the Launch, which stands for the kernel.
        self.variables = {}  # Symbol: bytes.
        self._copies_of_variables = {}  # (module, symbol): bytes. The first module to ask has those above.
        self.contexts = []  # The stack, by ordinal. A context's handle is one more. Also GREEN and FOREIGN.
        self.has_per_thread_streams = False  # Whether the bindings take stream 0 for the thread's own.
        self.modules = []  # (device, image). A module's handle is one more than its index.
        self.unloaded = []
        self.launches = []
        self.tensor_maps = []  # One for each call that has encoded one.
        self.refused = 0  # Launches in the wrong context.
        self.allocations = {}  # Address: (device, its bytes).
        self.pinned = {}  # Address: its bytes.
        self.transfers = []  # ("up" or "down", its size), between the host and the device.
        self.objects = {}  # Handle: a function, an event, an image, a texture or a surface.
        self.is_capturing = False
        self._graph_of_any_stream = Graph()
        self.capture_failed = False
        self._capture_mode = _CAPTURE_MODES.CU_STREAM_CAPTURE_MODE_GLOBAL
        self._handles = itertools.count(1000)
        self._queues = defaultdict(deque)
        self._graphs_begun = {}  # Stream: the work that it has captured.
        self.graph_launches = []  # The stream of each.
        self.waits = 0  # Of the host, for the device.
        self.microseconds = 0  # The device's clock. Only a test's kernels advance it.
        self.max_bytes = 1 << 28  # Of all allocations together.
        self._c_functions = {b"cuLaunchKernelEx": ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 4)(self._launch)}
        for name, count in {
            "cuMemcpyHtoDAsync": 4,
            "cuMemcpyDtoHAsync": 4,
            "cuStreamSynchronize": 1,
            "cuCtxPushCurrent": 1,
        }.items():
            self._c_functions[name.encode()] = _c_function(getattr(self, name), count)
        for name in ("cuCtxGetCurrent", "cuCtxPopCurrent"):
            self._c_functions[name.encode()] = _c_function(partial(_into_word, getattr(self, name)), 1)

    def __getattr__(self, name):
        """Types and constants are the real ones. A name that the real driver lacks is an AttributeError."""
        value = getattr(real, name)
        if re.match(r"cu[A-Z]", name):
            raise NotImplementedError(f"the fake driver has no {name} yet")
        return value

    # For tests.

    def allocate(self, nbytes, device):
        backing = np.full(nbytes + _ALLOCATION_ALIGNMENT, 0xEE, np.uint8)
        data = backing[-backing.ctypes.data % _ALLOCATION_ALIGNMENT :][:nbytes]
        self.allocations[data.ctypes.data] = device, data
        return data

    def memory(self, address, count, dtype=np.uint8):
        """Device memory as a NumPy array. It must lie within one live allocation."""
        nbytes = count * np.dtype(dtype).itemsize
        for start, (_, data) in self.allocations.items():
            if start <= address and address + nbytes <= start + data.nbytes:
                return data[address - start :][:nbytes].view(dtype)
        raise AssertionError(f"illegal address {address:#x}")

    def _stream(self, handle):
        if int(handle) > LEGACY_STREAM:
            return int(handle)
        if self.contexts[-1:] in ([GREEN], [FOREIGN]):
            return self.contexts[-1]
        return PER_THREAD_STREAM if self.has_per_thread_streams and not int(handle) else LEGACY_STREAM

    def enqueue(self, stream, work):
        if int(stream) in self._graphs_begun:
            self._graphs_begun[int(stream)].append(work)
        else:
            self._queues[self._stream(stream)].append(work)

    def finish(self, stream):
        self.waits += 1
        queue = self._queues[self._stream(stream)]
        while queue:
            queue.popleft()()

    def finish_all(self):
        for queue in list(self._queues.values()):
            self.waits += 1
            while queue:
                queue.popleft()()

    def order(self, before, after):
        event = self.cuEventCreate(0)[1]
        self.cuEventRecord(event, before)
        self.cuStreamWaitEvent(after, event, 0)
        self.cuEventDestroy(event)

    def _new(self, value):
        handle = next(self._handles)
        self.objects[handle] = value
        return handle

    def _destroy(self, handle):
        del self.objects[int(handle)]
        return (OK,)

    def _unsafe_during_capture(self):
        if self.is_capturing and self._capture_mode != _CAPTURE_MODES.CU_STREAM_CAPTURE_MODE_RELAXED:
            self.capture_failed = True

    # Devices and contexts.

    def cuInit(self, flags):
        return (OK if self.capabilities else Status.CUDA_ERROR_NO_DEVICE,)

    def cuDriverGetVersion(self):
        return OK, 12020

    def cuGetErrorString(self, status):
        return OK, b"said the fake"

    def cuDeviceGetCount(self):
        return OK, len(self.capabilities)

    def cuDeviceGet(self, ordinal):
        return OK, ordinal

    def cuDeviceGetName(self, length, device):
        return OK, b"Fake\0"

    def cuDeviceGetAttribute(self, key, device):
        major, minor = divmod(self.capabilities[device], 10)
        attributes = {
            "COMPUTE_CAPABILITY_MAJOR": major,
            "COMPUTE_CAPABILITY_MINOR": minor,
            "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": MAX_SHARED_BYTES,
            "MULTIPROCESSOR_COUNT": MULTIPROCESSORS,
            "L2_CACHE_SIZE": L2_BYTES,
        }
        return OK, attributes[key.name.removeprefix("CU_DEVICE_ATTRIBUTE_")]

    def cuDevicePrimaryCtxRetain(self, device):
        return OK, device + 1

    def cuCtxGetCurrent(self):
        return OK, self.contexts[-1] + 1 if self.contexts else 0

    def cuCtxPushCurrent(self, context):
        self.contexts.append(context - 1)
        return (OK,)

    def cuCtxPopCurrent(self):
        return OK, self.contexts.pop() + 1

    def cuCtxGetDevice(self):
        return OK, 0 if self.contexts[-1] in (GREEN, FOREIGN) else self.contexts[-1]

    def cuStreamGetGreenCtx(self, stream):
        return OK, int(self.contexts[-1] == GREEN)

    def cuGreenCtxGetDevResource(self, green, kind):
        return OK, SimpleNamespace(sm=SimpleNamespace(smCount=GREEN_MULTIPROCESSORS))

    def cuCtxSynchronize(self):
        self.capture_failed |= self.is_capturing or bool(self._graphs_begun)
        self.finish_all()
        return (OK,)

    # Modules.

    def cuModuleLoadData(self, image):
        if not image.startswith(b"\x7fELF"):
            if os.environ.get("CUDA_DISABLE_PTX_JIT") == "1":
                return Status.CUDA_ERROR_JIT_COMPILATION_DISABLED, None
            if image.partition(b".version ")[2][:3] > self.newest_ptx:
                return Status.CUDA_ERROR_UNSUPPORTED_PTX_VERSION, None
            if b"nonsense" in image:
                return Status.CUDA_ERROR_INVALID_PTX, None
        self.modules.append((self.contexts[-1], image))
        return OK, len(self.modules)

    def cuModuleLoadDataEx(self, image, count, options, values):
        values[0][:8] = b"nonsense"
        return self.cuModuleLoadData(image)

    def cuModuleUnload(self, module):
        self._unsafe_during_capture()
        self.unloaded.append(module)
        return (OK,)

    def cuModuleGetFunction(self, module, name):
        _, image = self.modules[module - 1]
        sizes = _parameter_sizes(image, name.decode())
        if sizes is None:
            return Status.CUDA_ERROR_NOT_FOUND, None
        function = Function(module, name.decode(), sizes)
        function.attributes["PTX_VERSION"] = _architecture(image)
        return OK, self._new(function)

    def cuModuleGetGlobal(self, module, name):
        if name.decode() not in self.variables:
            return Status.CUDA_ERROR_NOT_FOUND, None, None
        data = self.variable_in(module, name.decode())
        return OK, data.ctypes.data, data.nbytes

    def variable_in(self, module, symbol):
        if (module, symbol) not in self._copies_of_variables:
            data = self.variables[symbol]
            if any(other is data for other in self._copies_of_variables.values()):
                data = self.allocate(data.nbytes, 0)
                data[:] = 0
            self._copies_of_variables[module, symbol] = data
        return self._copies_of_variables[module, symbol]

    def cuFuncGetAttribute(self, key, function):
        return OK, self.objects[function].attributes[key.name.removeprefix("CU_FUNC_ATTRIBUTE_")]

    def cuFuncSetAttribute(self, function, key, value):
        name = key.name.removeprefix("CU_FUNC_ATTRIBUTE_")
        if name == "MAX_DYNAMIC_SHARED_SIZE_BYTES" and value + STATIC_SHARED_BYTES > MAX_SHARED_BYTES:
            return (Status.CUDA_ERROR_INVALID_VALUE,)
        self.objects[function].attributes[name] = value
        return (OK,)

    def cuOccupancyMaxActiveBlocksPerMultiprocessor(self, function, threads, shared):
        if shared > self.objects[function].attributes["MAX_DYNAMIC_SHARED_SIZE_BYTES"]:
            return OK, 0  # Until the function has opted in.
        return OK, min(2048 // threads, MAX_SHARED_BYTES // (shared + STATIC_SHARED_BYTES))

    # Launches.

    def cuGetProcAddress(self, name, version, flags):
        if name not in self._c_functions:
            return Status.CUDA_ERROR_NOT_FOUND, None, None
        return OK, ctypes.cast(self._c_functions[name], ctypes.c_void_p).value, None

    def _launch(self, config_address, handle, parameters, extra):
        function = self.objects.get(handle)
        if function is None or function.module in self.unloaded:
            return Status.CUDA_ERROR_INVALID_HANDLE
        device = self.modules[function.module - 1][0]
        if self.contexts[-1:] != [device] and (self.contexts[-1:], device) != ([GREEN], 0):
            self.refused += 1
            return Status.CUDA_ERROR_INVALID_HANDLE if self.contexts else Status.CUDA_ERROR_INVALID_CONTEXT
        addresses = (ctypes.c_void_p * len(function.sizes)).from_address(parameters) if parameters else []
        if len(addresses) != len(function.sizes) or not all(addresses):
            return Status.CUDA_ERROR_INVALID_VALUE
        # NVIDIA's own class reads the struct, so its layout is not taken from the code under test.
        config = real.CUlaunchConfig(_ptr=config_address)
        launch = Launch(
            device=device,
            symbol=function.symbol,
            grid=(config.gridDimX, config.gridDimY, config.gridDimZ),
            block=(config.blockDimX, config.blockDimY, config.blockDimZ),
            shared=config.sharedMemBytes,
            stream=int(config.hStream),
            attributes=_read_attributes(config),
            parameters=tuple(map(ctypes.string_at, addresses, function.sizes)),
            module=function.module,
        )
        if not _is_valid(launch, function):
            return Status.CUDA_ERROR_INVALID_VALUE
        self.launches.append(launch)
        for name, kernel in self.kernels.items():
            if name in function.symbol:
                self.enqueue(launch.stream or LEGACY_STREAM, lambda kernel=kernel: kernel(launch))
        return OK

    # Tensor maps.

    def cuTensorMapEncodeTiled(self, kind, rank, address, lengths, strides, box, steps, *choices):
        """The map holds a handle, for `tensor_map`. All of its other bits are set."""
        if not self.contexts:
            return Status.CUDA_ERROR_INVALID_CONTEXT, None
        # The real bindings take nothing but their own integers in these lists.
        assert {*map(type, lengths + strides)} == {real.cuuint64_t} and {*map(type, box + steps)} == {real.cuuint32_t}
        lengths, strides, box, steps = (tuple(map(int, numbers)) for numbers in (lengths, strides, box, steps))
        assert len(lengths) == len(box) == len(steps) == rank and len(strides) >= max(rank - 1, 1)
        if address % 16 or any(stride % 16 for stride in strides[: rank - 1]):
            return Status.CUDA_ERROR_INVALID_VALUE, None
        names = [choice.name.removeprefix("CU_TENSOR_MAP_") for choice in (kind, *choices)]
        described = TensorMap(address, lengths, strides[: rank - 1], box, steps, *names)
        self.tensor_maps.append(described)
        descriptor = real.CUtensorMap()
        ctypes.memmove(descriptor.getPtr(), struct.pack("<Q", self.tensor_maps.index(described)) + b"\xff" * 120, 128)
        return OK, descriptor

    def tensor_map(self, parameter):
        return self.tensor_maps[int.from_bytes(parameter[:8], "little")]

    # Streams and events.

    def cuStreamSynchronize(self, stream):
        self.capture_failed |= self.is_capturing
        self.finish(stream)
        return (OK,)

    def cuStreamIsCapturing(self, stream):
        return OK, real.CUstreamCaptureStatus(int(self.is_capturing or int(stream) in self._graphs_begun))

    def cuThreadExchangeStreamCaptureMode(self, mode):
        previous, self._capture_mode = self._capture_mode, mode
        return OK, previous

    def cuEventCreate(self, flags):
        return OK, self._new({"flags": int(flags)})

    def cuEventRecord(self, event, stream):
        state = self.objects[event]
        state.update(stream=self._stream(stream), reached=False)
        self.enqueue(stream, lambda: state.update(reached=True, microseconds=self.microseconds))
        return (OK,)

    def cuEventQuery(self, event):
        return (OK if self.objects[event]["reached"] else Status.CUDA_ERROR_NOT_READY,)

    def cuEventElapsedTime(self, start, end):
        states = self.objects[start], self.objects[end]
        if any(state["flags"] & int(real.CUevent_flags.CU_EVENT_DISABLE_TIMING) for state in states):
            return Status.CUDA_ERROR_INVALID_HANDLE, None
        if not all(state["reached"] for state in states):
            return Status.CUDA_ERROR_NOT_READY, None
        return OK, (states[1]["microseconds"] - states[0]["microseconds"]) / 1000

    def cuEventSynchronize(self, event):
        state = self.objects[event]
        while not state["reached"]:
            self._queues[state["stream"]].popleft()()
        return (OK,)

    def cuStreamWaitEvent(self, stream, event, flags):
        state = self.objects[event]

        def wait():
            while not state["reached"]:
                self._queues[state["stream"]].popleft()()

        self.enqueue(stream, wait)
        return (OK,)

    def cuStreamCreate(self, flags):
        return OK, real.CUstream(self._new("stream"))

    cuEventDestroy = cuStreamDestroy = _destroy

    # Graphs.

    def cuStreamBeginCapture(self, stream, mode):
        self._graphs_begun[int(stream)] = Graph()
        return (OK,)

    def cuStreamEndCapture(self, stream):
        work = self._graphs_begun.pop(int(stream))
        return OK, self._new(work)

    def cuStreamGetCaptureInfo(self, stream):
        graph = self._graphs_begun.get(int(stream), self._graph_of_any_stream)
        return OK, 1, graph.number, graph

    def cuGraphGetNodes(self, graph, count):
        return OK, [], len(self.objects[graph])

    def cuUserObjectCreate(self, pointer, destroy, count, flags):
        return OK, partial(ctypes.CFUNCTYPE(None, ctypes.c_void_p)(destroy), pointer)

    def cuGraphRetainUserObject(self, graph, user_object, count, flags):
        weakref.finalize(graph, user_object)
        return (OK,)

    def cuGraphInstantiate(self, graph, flags):
        return OK, self._new(list(self.objects[graph]))

    def cuGraphLaunch(self, graph, stream):
        self.graph_launches.append(int(stream))
        for work in self.objects[graph]:
            self.enqueue(stream, work)
        return (OK,)

    cuGraphDestroy = cuGraphExecDestroy = _destroy

    # Memory.

    def cuMemAlloc(self, nbytes):
        self._unsafe_during_capture()
        if not 0 < nbytes < self.max_bytes - sum(data.nbytes for _, data in self.allocations.values()):
            return Status.CUDA_ERROR_OUT_OF_MEMORY, None
        return OK, self.allocate(nbytes, self.contexts[-1]).ctypes.data

    def cuMemFree(self, address):
        self._unsafe_during_capture()
        self.finish_all()
        del self.allocations[int(address)]
        return (OK,)

    def cuMemHostAlloc(self, nbytes, flags):
        self._unsafe_during_capture()
        data = np.full(nbytes, 0xDD, np.uint8)
        self.pinned[data.ctypes.data] = data
        return OK, data.ctypes.data

    def cuMemFreeHost(self, address):
        self._unsafe_during_capture()
        self.finish_all()
        del self.pinned[address]
        return (OK,)

    def cuPointerGetAttributes(self, count, keys, address):
        owners = [device for start, (device, data) in self.allocations.items() if 0 <= address - start < data.nbytes]
        attributes = {
            "MEMORY_TYPE": real.CUmemorytype.CU_MEMORYTYPE_DEVICE if owners else 0,
            "DEVICE_ORDINAL": owners[0] if owners else -2,
        }
        return OK, [attributes[key.name.removeprefix("CU_POINTER_ATTRIBUTE_")] for key in keys]

    def cuMemcpyHtoDAsync(self, target, source, nbytes, stream):
        """The driver takes the values of pageable memory at once, and those of pinned memory in the stream's turn."""
        is_pinned = any(0 <= source - start <= data.nbytes - nbytes for start, data in self.pinned.items())
        data = source if is_pinned else ctypes.string_at(source, nbytes)
        self.transfers.append(("up", nbytes))
        self.enqueue(stream, lambda: ctypes.memmove(self.memory(target, nbytes).ctypes.data, data, nbytes))
        return (OK,)

    def _memset(self, dtype, target, value, count, stream):
        if target % np.dtype(dtype).itemsize:
            return (Status.CUDA_ERROR_INVALID_VALUE,)
        self.enqueue(stream, lambda: self.memory(target, count, dtype).fill(value))
        return (OK,)

    cuMemsetD8Async = partialmethod(_memset, np.uint8)
    cuMemsetD16Async = partialmethod(_memset, np.uint16)
    cuMemsetD32Async = partialmethod(_memset, np.uint32)

    def cuMemcpyDtoDAsync(self, target, source, nbytes, stream):
        if abs(target - source) < nbytes:
            return (Status.CUDA_ERROR_INVALID_VALUE,)  # The real one gives no error, and no sure result.
        self.enqueue(stream, lambda: np.copyto(self.memory(target, nbytes), self.memory(source, nbytes)))
        return (OK,)

    def cuMemcpyDtoHAsync(self, target, source, nbytes, stream):
        self.transfers.append(("down", nbytes))
        self.enqueue(stream, lambda: ctypes.memmove(target, self.memory(source, nbytes).ctypes.data, nbytes))
        return (OK,)
