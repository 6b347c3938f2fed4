"""The few functions of the driver that a first result needs, through ctypes.

Importing `cuda.bindings.driver` takes as long as all the rest of a first call. `stand_in` gives an object that behaves
as that module, and imports it only for a name that is not listed here, or to name a failure.
"""

from collections.abc import Callable
from ctypes import POINTER, c_char, c_char_p, c_int, c_uint, c_uint8, c_uint64
from typing import Any

LIBRARY = "libcuda.so.1"
MAX_NAME_BYTES = 128

_Word = c_uint64  # A handle, an address or a size.
_INT_RESULT = POINTER(c_int)
_WORD_RESULT = POINTER(_Word)
_NAME_RESULT = POINTER(c_char * MAX_NAME_BYTES)
_RESULTS = (_INT_RESULT, _WORD_RESULT, _NAME_RESULT)

# By symbol, the parameters that cuda.h declares. A function's name is its symbol without the version.
FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "cuInit": (c_uint,),
    "cuGetProcAddress_v2": (c_char_p, _WORD_RESULT, c_int, _Word, _INT_RESULT),
    "cuDeviceGetCount": (_INT_RESULT,),
    "cuDeviceGet": (_INT_RESULT, c_int),
    "cuDeviceGetName": (_NAME_RESULT, c_int, c_int),
    "cuDeviceGetAttribute": (_INT_RESULT, c_int, c_int),
    "cuDevicePrimaryCtxRetain": (_WORD_RESULT, c_int),
    "cuCtxGetCurrent": (_WORD_RESULT,),
    "cuCtxGetDevice": (_INT_RESULT,),
    "cuCtxPushCurrent_v2": (_Word,),
    "cuCtxPopCurrent_v2": (_WORD_RESULT,),
    "cuCtxSynchronize": (),
    "cuModuleLoadData": (_WORD_RESULT, c_char_p),
    "cuModuleGetFunction": (_WORD_RESULT, _Word, c_char_p),
    "cuFuncGetAttribute": (_INT_RESULT, c_int, _Word),
    "cuFuncSetAttribute": (_Word, c_int, c_int),
    "cuStreamIsCapturing": (_Word, _INT_RESULT),
    "cuStreamSynchronize": (_Word,),
    "cuMemAlloc_v2": (_WORD_RESULT, _Word),
    "cuMemHostAlloc": (_WORD_RESULT, _Word, c_uint),
    "cuMemcpyHtoDAsync_v2": (_Word, _Word, _Word, _Word),
    "cuMemcpyDtoHAsync_v2": (_Word, _Word, _Word, _Word),
    "cuMemsetD8Async": (_Word, c_uint8, _Word, _Word),
}
# These are plain integers, so only the functions above take them.
ENUMS = {
    "CUdevice_attribute": {
        "CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT": 16,
        "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR": 75,
        "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR": 76,
        "CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": 97,
    },
    "CUfunction_attribute": {
        "CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK": 0,
        "CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES": 1,
        "CU_FUNC_ATTRIBUTE_PTX_VERSION": 5,
        "CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES": 8,
    },
}


class _Partial:
    """Some attributes of an object that is slow to load. Any other comes from the whole."""

    def __init__(self, known: dict[str, Any], load_whole: Callable[[], Any]) -> None:
        vars(self).update(known)
        self._load_whole = load_whole

    def __getattr__(self, name: str) -> Any:
        value = vars(self)[name] = getattr(self._load_whole(), name)
        return value


def stand_in(library: Any, bindings: Callable[[], Any]) -> Any:
    """Return a stand-in for the module that `bindings` imports. Raise AttributeError if the library is too old."""
    known: dict[str, Any] = {}
    for symbol, parameters in FUNCTIONS.items():
        known[symbol.removesuffix("_v2")] = _binding(getattr(library, symbol), parameters, bindings)
    for name in ENUMS:
        known[name] = _enum(name, bindings)
    return _Partial(known, bindings)


def _enum(name: str, bindings: Callable[[], Any]) -> _Partial:
    return _Partial(ENUMS[name], lambda: getattr(bindings(), name))


def _binding(function: Any, parameters: tuple[Any, ...], bindings: Callable[[], Any]) -> Callable[..., Any]:
    """Wrap a C function, so that it takes only its inputs, and returns its status and then its results."""
    function.argtypes = parameters
    result_types = {index: parameter._type_ for index, parameter in enumerate(parameters) if parameter in _RESULTS}

    def call(*inputs: Any) -> tuple[Any, ...]:
        arguments: list[Any] = []
        for value in inputs:
            arguments.append(value if type(value) is bytes else int(value))
        for index, result_type in result_types.items():
            arguments.insert(index, result_type())
        status = function(*arguments)
        returned = [status and bindings().CUresult(status)]
        for index in result_types:
            returned.append(arguments[index].value)
        return tuple(returned)

    return call
