"""Arguments for launches on the fake driver, and comparisons of a fast path with the checked one."""

import ctypes
import enum

import numpy as np

import lux_runtime as lux
from fakes.arrays import ODDITIES, CupyArray, DLPack, Interface, Tensor, TensorSubclass, odd_tensor, on_device
from fakes.kernels import POINT


class Mode(enum.IntEnum):
    FOUR = 4


NUMBERS = [0, 1, 4, -1, 2**24 + 1, 2**31 - 1, 2**31, 2**64, 0.5, 4.0, 7e4, 1e39, float("nan"), True, None, "4", 1j]
NUMBERS += [np.float32(2), np.float64(1e39), np.float16(2), np.int32(4), np.int64(2**40), np.bool_(True), Mode.FOUR]
NUMBERS += [(1, 2, 3), (1, 2), np.zeros(1, POINT)[0], bytes(16), bytes(15)]
SIZES = [None, 0, 1, 2, 8, 256, 257, 1025, 2**31, 2**40, -1, 8.0, 2.0, True, np.int64(8), (), (8,), [8], (8, 1), (8, 2)]
SIZES += [(8.0, True), (8, True), (8, 0), (8, 70_000), (1, 2**21), (8, 1, 65), (2, 2, 2), (1, 1, 1, 1), (256, 1, 1)]
OPTIONS = {
    "threads": SIZES,
    "grid": SIZES,
    "block": SIZES,
    "cluster": SIZES,
    "shared": [None, 0, 64, 49_136, 49_137, 102_384, 102_385, -1, 64.0, False],
    "stream": [None, 0, 77, -1, True, 77.0, "default"],
    "cooperative": [None, False, True, 1],
    "pdl": [None, False, True, 1],
    "backend": [None, "cuda", "host", "opencl"],
    "thread": [8],
}
STARTS = [
    {"threads": 8},
    {"threads": (8, 1)},
    {"grid": 2},
    {"grid": (8, 1), "block": (8, 1)},
    {"grid": 8, "cluster": 2, "pdl": True},
]
STARTS += [{"threads": (2, 2, 2), "block": 8}, {"grid": 2, "shared": 64, "stream": 77, "cooperative": True}]
CUDA_SETTINGS = {
    "contexts": [[], [1]],
    "streams": [(70, 70), (70, 80)],
    "LUX_BACKEND": ["host"],
    "scope": [{"backend": "host"}, {"profile": "absent"}, {"profile": "other", "jit": False}],
}
CUDA_CALLS = {
    "axpy": lambda x: (2.0, x, x, x, 4),
    "twice": lambda x: (x, x, 4),
    "pointers": lambda x: (x, None, x, None, x),
    "values": lambda x: (True, 1, 4, 0.5, 0.5, 0.5, (1, 2, 3), bytes(16)),
}


def cuda_arrays(driver):
    """Arrays of float32 that fit, one of each kind; and all the others."""
    dtypes = ["float32", "float16", "float64", "uint16", "complex64"]
    memory = {dtype: on_device(driver, np.zeros(16, dtype)) for dtype in dtypes}
    x, elsewhere = memory["float32"], on_device(driver, np.zeros(16, "f"), 1)
    fitting = [Tensor(x), TensorSubclass(x), CupyArray(x), lux.to_device(x, "cuda", 0), None]
    views = [*memory.values(), x[1:], x[4:], x[::2], x[:0], x[:3], x.reshape(4, 4).T]
    others = [make(view) for make in (Tensor, CupyArray) for view in views]
    others += [odd_tensor(memory[dtype], oddity) for oddity in ODDITIES for dtype in ("float32", "uint16")]
    others += [Tensor(memory["complex64"], oddity="conjugated"), Tensor(x, device=-1), Interface(x), DLPack(driver, x)]
    others += [Tensor(elsewhere, 1), CupyArray(elsewhere, 1), lux.to_device(x, "cuda", 1), lux.to_device(x, "host")]
    others += [lux.to_device(array, "cuda", 0) for array in (x[:3], memory["float16"], np.zeros(2, POINT))]
    return fitting, others


def raw_struct(*fields, base=ctypes.Structure):
    return type("Raw", (base,), {"_fields_": list(fields)})()


def tensor(driver, dtype="f", device=0):
    return Tensor(on_device(driver, np.zeros(16, dtype), device), device)


def passed(driver, kernel, *args, **named):
    """The bytes of each parameter, which must be the same on the checked path and on the fast one."""
    for _ in range(3):
        kernel(*args, **named, threads=1)
    first, _, third = driver.launches[-3:]
    assert first == third
    assert kernel.__call__ != kernel._checked_call
    return third.parameters


def changed(call, change):
    args, options, around = call
    what, key, value = change
    if what == "argument":
        return (*args[:key], value, *args[key + 1 :]), options, around
    if what == "option":
        return args, {**options, key: value}, around
    return args, options, {**around, key: value}


def agree(fresh, outcome, start, steps):
    """Warm a callable with `start`. Then each step changes that call, or the last one, and repeats it."""
    warm, call = fresh(), start
    for _ in range(3):
        outcome(warm, start)
    for from_start, change, repeats in steps:
        call = changed(start if from_start else call, change)
        expected = outcome(fresh(), call)
        assert [outcome(warm, call) for _ in range(repeats)] == [expected] * repeats, call


def launch_on_host(kernel, x, out):
    """A task for another process, which cannot import a test module."""
    kernel(x, out, len(x), threads=len(x), backend="host")
    return out
