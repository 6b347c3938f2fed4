"""What each kernel computes, in NumPy. These run where there is no GPU, and `lux verify` compares with them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def _first(array: Array, *shape: int) -> Array:
    """A view of the part that a kernel sees."""
    return array.reshape(-1)[: np.prod(shape, dtype=int)].reshape(shape)


def axpy(a: float, x: Array, y: Array, out: Array, n: int) -> None:
    _first(out, n)[:] = np.float32(a) * _first(x, n) + _first(y, n)


def _elementwise(operation: np.ufunc) -> Callable[[Array, Array, Array, int], None]:
    def reference(a: Array, b: Array, out: Array, n: int) -> None:
        wide = np.promote_types(out.dtype, np.float32)
        _first(out, n)[:] = operation(_first(a, n).astype(wide), _first(b, n).astype(wide))

    return reference


add, sub, mul, div = map(_elementwise, (np.add, np.subtract, np.multiply, np.divide))


def sum(x: Array, totals: Array, n: int, chunk: int) -> None:
    if n and chunk:
        starts = np.arange(0, n, chunk)
        _first(totals, len(starts))[:] = np.add.reduceat(_first(x, n).astype(np.float64), starts)


def softmax(x: Array, out: Array, rows: int, columns: int) -> None:
    wide = _first(x, rows, columns).astype(np.float64)
    powers = np.exp(wide - wide.max(axis=1, keepdims=True, initial=-np.inf))
    _first(out, rows, columns)[:] = powers / powers.sum(axis=1, keepdims=True)


def softmax_backward(out: Array, grad_out: Array, grad_x: Array, rows: int, columns: int) -> None:
    values, gradients = (_first(array, rows, columns).astype(np.float64) for array in (out, grad_out))
    _first(grad_x, rows, columns)[:] = values * (gradients - (values * gradients).sum(axis=1, keepdims=True))


def matmul(a: Array, b: Array, c: Array, m: int, n: int, k: int) -> None:
    _first(c, m, n)[:] = _first(a, m, k).astype(np.float64) @ _first(b, k, n).astype(np.float64)


def blur(image: Array, out: Array, rows: int, columns: int) -> None:
    weights = np.array([1, 4, 6, 4, 1], np.uint16)
    padded = np.pad(_first(image, rows, columns), 2, mode="edge")
    across = np.lib.stride_tricks.sliding_window_view(padded, 5, axis=1) @ weights
    total = np.lib.stride_tricks.sliding_window_view(across, 5, axis=0) @ weights
    _first(out, rows, columns)[:] = (total + 128) // 256


def histogram(image: Array, counts: Array, n: int) -> None:
    counts += np.bincount(_first(image, n), minlength=256).astype(np.uint32)


def levels(counts: Array, table: Array) -> None:
    below = (counts.cumsum(dtype=np.int64) - counts[np.argmax(counts > 0)]).clip(0)
    if below[-1] >> 24:  # As the kernels do, which have 32 bits.
        below >>= 8
    table[:] = (255 * below + below[-1] // 2) // below[-1] if below[-1] else np.arange(256)


def remap(image: Array, table: Array, out: Array, n: int) -> None:
    _first(out, n)[:] = table[_first(image, n)]


def _along_both(rows: Array, columns: Array, image: Array) -> Array:
    """Mix an image's rows by one matrix, and its columns by another."""
    mixed: Array = np.einsum("yr,xc,rc...->yx...", rows, columns, image, optimize=True)
    return mixed


def _box_weights(size: int) -> Array:
    edges, texels = np.linspace(0, size, max(size // 2, 1) + 1), np.arange(size)
    overlap = np.minimum(edges[1:, None], texels + 1) - np.maximum(edges[:-1, None], texels)
    weights: Array = overlap.clip(0) / edges[1]
    return weights


def downsample(above: Array, below: Array, width: int, height: int, CHANNELS: int) -> None:
    """It takes CHANNELS to say that it serves any. The arrays' shapes tell it the same."""
    below[:] = _along_both(_box_weights(height), _box_weights(width), above)


def _linear_weights(pixels: int, texels: int) -> Array:
    places = ((np.arange(pixels) + 0.5) / pixels * texels - 0.5).clip(0, texels - 1)
    weights: Array = (1 - np.abs(places[:, None] - np.arange(texels))).clip(0)
    return weights


def sample_level(chain: list[Array], out: Array, width: int, height: int, level: float, CHANNELS: int) -> None:
    level = min(max(level, 0), len(chain) - 1)
    near, far = (
        _along_both(_linear_weights(height, image.shape[0]), _linear_weights(width, image.shape[1]), image)
        for image in (chain[int(level)], chain[min(int(level) + 1, len(chain) - 1)])
    )
    _first(out, *near.shape)[:] = near + (far - near) * (level % 1)
