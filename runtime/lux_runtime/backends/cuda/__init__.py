"""CUDA, through cuda-bindings 12 or 13, in each device's primary context."""

from __future__ import annotations

import os
from weakref import WeakValueDictionary

from ...interop.cuda_arrays import device_of as device_of
from ...interop.cuda_arrays import dtype_of
from ...model import targets
from ...model.errors import ArgumentError, BackendUnavailable, CompileError, LaunchError
from .. import Device
from . import driver
from .driver import call
from .program import CudaKernel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    from ...launch.kernel import Identity, Kernel
    from ...model.signature import Compiled, Signature


def native_device(wanted: Any) -> int:
    count = driver.device_count()
    if wanted is None:
        return driver.current_device()
    if not isinstance(wanted, int) or not 0 <= wanted < count:
        raise ArgumentError(f"a CUDA device is an ordinal from 0 to {count - 1} here; got {wanted!r}")
    return wanted


def create(native: int) -> Device:
    return CudaDevice(native)


class Owned:
    """A driver object, released with its last reference."""

    def __init__(self, device: CudaDevice, handle: Any, release: str) -> None:
        self.device, self.handle, self._release, self._process = device, handle, release, os.getpid()

    def __del__(self) -> None:
        try:
            if self._process == os.getpid():
                with self.device:
                    driver.call_during_capture(self._release, self.handle)
        except Exception:  # The context is broken, or the interpreter is going down. Either way it is gone.
            return


class CudaDevice(Device):
    """As a context manager it is the thread's current device, and puts the caller's back afterwards."""

    backend = "cuda"

    def __init__(self, ordinal: int) -> None:
        self.handle = call("cuDeviceGet", ordinal)
        self.context = call("cuDevicePrimaryCtxRetain", self.handle)
        self.capability = 10 * self.attribute("COMPUTE_CAPABILITY_MAJOR") + self.attribute("COMPUTE_CAPABILITY_MINOR")
        model = call("cuDeviceGetName", 128, self.handle).partition(b"\0")[0].decode()
        super().__init__(ordinal, f"{model} (cuda:{ordinal}, sm_{self.capability})")
        # Kernels of one binary share its module, and so its device variables.
        self._modules: WeakValueDictionary[bytes, Owned] = WeakValueDictionary()

    def __enter__(self) -> None:
        call("cuCtxPushCurrent", self.context)

    def __exit__(self, *exception: object) -> None:
        driver.api().cuCtxPopCurrent()

    def attribute(self, name: str) -> int:
        key = getattr(driver.api().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(call("cuDeviceGetAttribute", key, self.handle))

    def describe(self) -> str:
        import cuda.bindings

        versions = f"driver for CUDA {driver.version()}, cuda-bindings {cuda.bindings.__version__}"
        return f"{self.name}, 1 of {driver.device_count()}; {versions}"

    def rank(self, found: Iterable[str]) -> list[str]:
        return targets.ranked(found, self.capability)

    def target(self, configured: Iterable[str]) -> str:
        return targets.native(configured, self.capability)

    def dtype_of(self, value: Any) -> str | None:
        return super().dtype_of(value) or dtype_of(value)

    def load(self, compiled: Compiled, signature: Signature, identity: Identity) -> Kernel:
        with self:
            module = self._modules.get(compiled.data)
            if module is None:
                module = self._modules.setdefault(compiled.data, self._module(compiled, identity.path))
            return CudaKernel(self, identity, signature, module, len(compiled.data))

    def _module(self, compiled: Compiled, path: str) -> Owned:
        api = driver.api()
        status, handle = api.cuModuleLoadData(compiled.data)  # PTX ends at the NUL that follows all `bytes`.
        if not status:
            return Owned(self, handle, "cuModuleUnload")
        what = f"{path} for {', '.join(compiled.targets)}"
        if status.name == "CUDA_ERROR_UNSUPPORTED_PTX_VERSION":
            from ...compiler import ptx

            version = ptx.version(compiled.data.decode("latin-1")) or "unknown"
            raise BackendUnavailable(
                f"{what} is PTX of version {version}, too new for this driver, which is for CUDA {driver.version()}"
            )
        if status.name in ("CUDA_ERROR_NO_BINARY_FOR_GPU", "CUDA_ERROR_INVALID_IMAGE"):
            raise BackendUnavailable(f"the driver, for CUDA {driver.version()}, refuses {what}: {status.name}")
        if status.name == "CUDA_ERROR_INVALID_PTX":
            log, option = bytearray(4096), api.CUjit_option
            wanted = [option.CU_JIT_ERROR_LOG_BUFFER, option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
            api.cuModuleLoadDataEx(compiled.data, 2, wanted, [log, len(log)])
            raise CompileError.at(path, None, f"{status.name}: {log.partition(bytes(1))[0].decode(errors='replace')}")
        raise LaunchError(f"loading {what} failed: {driver.explain(status)}")

    def allocate(self, nbytes: int) -> tuple[int, Owned | None]:
        if not nbytes:
            return 0, None
        with self:
            pointer = call("cuMemAlloc", nbytes)
        return int(pointer), Owned(self, pointer, "cuMemFree")

    def write(self, memory: int, array: Any) -> None:
        with self:
            # Launches on any stream may be using it, and may use it next.
            call("cuCtxSynchronize")
            call("cuMemcpyHtoD", memory, array.ctypes.data, array.nbytes)
            call("cuStreamSynchronize", 0)

    def read(self, memory: int, array: Any) -> None:
        with self:
            call("cuCtxSynchronize")
            call("cuMemcpyDtoH", array.ctypes.data, memory, array.nbytes)
