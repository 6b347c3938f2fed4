"""Runs instructions on the native launcher with no kernel, behind a driver that only keeps the parameter block."""

import ctypes
import struct

from fakes.arrays import ExchangeApi, _DLTensor
from lux_runtime.backends.cuda.native.assembler import MAX_AXES, Assembler, as_words

BLOCK_BYTES, CONFIG_HEAD_BYTES = 24, 40
DECLINED = type("Declined", (), {})()
_POINTER = ctypes.c_void_p


def assembler_with(**constants):
    return Assembler(constants, bytes(BLOCK_BYTES + CONFIG_HEAD_BYTES))


def kernel(launch, config_at=BLOCK_BYTES, parameters=(0, 1), attributes=(0, 0)):
    return struct.pack("<2Q6I", launch, 0, config_at, *parameters, *attributes, 0)


class Bench:
    def __init__(self, make_function):
        self.make_function = make_function
        self.block = b""
        self._launch = ctypes.CFUNCTYPE(ctypes.c_int, _POINTER, _POINTER, ctypes.POINTER(_POINTER))(self._keep_block)
        self.addresses = [ctypes.cast(self._launch, _POINTER).value]
        self._scalar = _DLTensor(data=4096, bits=32, lanes=1)
        self.exchange_api = ExchangeApi(describe=self._describe_scalar)

    def _keep_block(self, config, function, parameters):
        self.block = ctypes.string_at(parameters[0], BLOCK_BYTES)
        return 0

    def _describe_scalar(self, anything, out):
        out[0] = self._scalar
        return 0

    def parts(self, assembled):
        """The arguments of `make_function`."""
        return *assembled, as_words([0]), b"", kernel(*self.addresses), lambda *args, **keywords: DECLINED, False

    def function(self, assembler):
        return self.make_function(*self.parts(assembler.finish()))

    def evaluating(self, source, **constants):
        assembler = assembler_with(**constants)
        assembler.returns(source)
        return self.function(assembler)

    def requiring(self, source):
        assembler = assembler_with()
        assembler.require(source)
        assembler.returns("None")
        return self.function(assembler)

    def launching(self, values, after="status", **constants):
        """`values` has a code and an expression for each offset."""
        assembler = assembler_with(**constants)
        for offset, (code, source) in values.items():
            assembler.write(offset, code, source)
        assembler.accept()
        assembler.evaluate("(status := launch_kernel(0))")
        assembler.returns(after)
        return self.function(assembler)

    def reading(self, api):
        """A function that gives what is read of a tensor: five facts, its shape and its strides."""
        shape, strides = (
            ", ".join(f"t_{key}{axis}" for axis in range(MAX_AXES)) for key in ("shape", "element_strides")
        )
        fields = f"t_address, t_device, t_nbytes, t_is_contiguous, t_rank, ({shape})[axes], ({strides})[axes]"
        return self.evaluating(f"((t := read_tensor(api, args[0])), (axes := slice(t_rank)), ({fields}))[2]", api=api)
