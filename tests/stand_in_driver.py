"""A pretend CUDA driver, for decisions that need GPUs which are not at hand: other generations, and two at once.

It runs nothing, and so proves nothing of the backend. It keeps to the driver's rule that a function
launches only in the context that loaded it.
"""

import ctypes
import struct

from cuda.bindings import driver as real

OK = real.CUresult.CUDA_SUCCESS
_SPAN = 1 << 32  # Of addresses, for each device.


class StandInDriver:
    def __init__(self, capabilities, newest_ptx=b"9.9"):
        self.capabilities, self.newest_ptx = capabilities, newest_ptx
        self.contexts = []  # The stack, by ordinal. A context's handle is one more.
        self.modules = []  # (device, image)
        self.unloaded = []
        self.launches = []  # (device, grid, block)
        self.refused = 0  # Launches in the wrong context.
        self._launch = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 4)(self._launched)

    def __getattr__(self, name):
        return getattr(real, name) if name.startswith("CU") else lambda *args: (OK, None)

    def _launched(self, config, function, parameters, extra):
        device = self.modules[function - 1][0]
        if self.contexts[-1:] != [device]:
            self.refused += 1
            return 400 if self.contexts else 201
        sizes = struct.unpack("6I", ctypes.string_at(config, 24))
        self.launches.append((device, sizes[:3], sizes[3:]))
        return 0

    def cuInit(self, flags):
        return (OK,)

    def cuDriverGetVersion(self):
        return OK, 12020

    def cuDeviceGetCount(self):
        return OK, len(self.capabilities)

    def cuDeviceGet(self, ordinal):
        return OK, ordinal

    def cuDevicePrimaryCtxRetain(self, device):
        return OK, device + 1

    def cuCtxGetCurrent(self):
        return OK, self.contexts[-1] + 1 if self.contexts else 0

    def cuDeviceGetName(self, length, device):
        return OK, b"Stand-in\0"

    def cuDeviceGetAttribute(self, key, device):
        return OK, divmod(self.capabilities[device], 10)[key.name.endswith("MINOR")]

    def cuCtxPushCurrent(self, context):
        self.contexts.append(context - 1)
        return (OK,)

    def cuCtxPopCurrent(self):
        return OK, self.contexts.pop()

    def cuCtxGetDevice(self):
        return OK, self.contexts[-1]

    def cuModuleLoadData(self, image):
        if not image.startswith(b"\x7fELF") and image.partition(b".version ")[2][:3] > self.newest_ptx:
            return real.CUresult.CUDA_ERROR_UNSUPPORTED_PTX_VERSION, None
        self.modules.append((self.contexts[-1], image))
        return OK, len(self.modules)

    def cuModuleUnload(self, module):
        self.unloaded.append(module)
        return (OK,)

    def cuModuleGetFunction(self, module, name):
        return OK, module

    def cuFuncGetAttribute(self, key, function):
        return OK, 1024

    def cuMemAlloc(self, size):
        return OK, _SPAN * (self.contexts[-1] + 1)

    def cuGetProcAddress(self, name, version, flags):
        return OK, ctypes.cast(self._launch, ctypes.c_void_p).value, None
