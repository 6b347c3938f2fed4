"""Random views of an array, as NumPy has them and as `backends.strided` does."""

import numpy as np

import lux_runtime as lux
from lux_runtime.backends.strided import strided_view

DTYPES = ["uint8", "float16", "float32", "int64", "complex128"]


def random_bytes(rng, shape, dtype):
    return rng.integers(0, 256, (*shape, np.dtype(dtype).itemsize), "uint8").view(dtype).reshape(shape)


def random_view(rng, dtype):
    """An array of up to 9 axes, and a view that slices, reverses, repeats and transposes those."""
    rank = rng.integers(10)
    whole = random_bytes(rng, rng.choice([1, 2, 3] if rank > 3 else [1, 4, 7, 16], rank), dtype)
    slices = [slice(None)] * 5 + [slice(None, None, -1), slice(None, None, 2), slice(-3, None), slice(None, None, -3)]
    view = whole[(*rng.choice(slices, rank), ...)]
    if rng.random() < 0.2:
        view = np.broadcast_to(view, (3, *view.shape))
    return whole, view.transpose(rng.permutation(view.ndim)) if rng.random() < 0.5 else view


def view_like(base, whole, view):
    """The view of `base` that `view` is of `whole`."""
    strides = tuple(stride // view.itemsize for stride in view.strides)
    return strided_view(base, view.dtype.name, view.ctypes.data - whole.ctypes.data, view.shape, strides)


def check_random_copies(backend, copy, count=40):
    """Each target lies among other bytes, which must stay as they are."""
    rng = np.random.default_rng(26)
    for dtype in DTYPES * (count // len(DTYPES)):
        whole, view = random_view(rng, dtype)
        start = rng.choice([0, 1, 16])
        expected = random_bytes(rng, [start + view.size + 3], dtype)
        around = lux.to_device(expected, backend)
        copy(around[start:-3].reshape(view.shape), view_like(lux.to_device(whole, backend), whole, view))
        expected[start:-3] = view.reshape(-1)
        assert around.numpy().tobytes() == expected.tobytes(), (dtype, view.shape, view.strides)
