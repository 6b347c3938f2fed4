"""A fake of libcuda itself, for a process that must not import cuda-bindings. It records calls, and runs nothing."""

import ctypes

CONTEXT, MODULE, FUNCTION, MEMORY = (number << 40 for number in range(1, 5))  # None fits in a C int.
_DEVICE_ATTRIBUTES = {16: 6, 75: 9, 76: 0, 97: 100 << 10}
_FUNCTION_ATTRIBUTES = {0: 1024, 1: 0, 5: 90}


class FakeLibrary:
    def __init__(self, functions):
        self.calls = []  # The symbol of each, and its inputs.
        self.status = 0
        self.launches = 0
        self._launch = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 4)(self._count_a_launch)
        for symbol, parameters in functions.items():
            setattr(self, symbol, ctypes.CFUNCTYPE(ctypes.c_int, *parameters)(self._function(symbol)))

    def _count_a_launch(self, *arguments):
        self.launches += 1
        return 0

    def _function(self, symbol):
        def function(*arguments):
            inputs = [argument for argument in arguments if not hasattr(argument, "contents")]
            results = [argument.contents for argument in arguments if hasattr(argument, "contents")]
            self.calls.append((symbol, *inputs))
            if results:
                results[0].value = self._result(symbol, inputs)
            return self.status

        return function

    def _result(self, symbol, inputs):
        if symbol == "cuDeviceGetAttribute":
            return _DEVICE_ATTRIBUTES[inputs[0]]
        if symbol == "cuFuncGetAttribute":
            return _FUNCTION_ATTRIBUTES[inputs[0]]
        results = {
            "cuGetProcAddress_v2": ctypes.cast(self._launch, ctypes.c_void_p).value,
            "cuDeviceGetCount": 1,
            "cuDeviceGetName": b"Fake",
            "cuModuleLoadData": MODULE,
            "cuModuleGetFunction": FUNCTION,
            "cuMemAlloc_v2": MEMORY + (len(self.calls) << 20),
        }
        results |= dict.fromkeys(("cuDevicePrimaryCtxRetain", "cuCtxGetCurrent", "cuCtxPopCurrent_v2"), CONTEXT)
        return results.get(symbol, 0)
