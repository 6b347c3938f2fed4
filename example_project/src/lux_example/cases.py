"""The inputs that `lux verify` tries. It passes each function those of `rng`, `dtype` and the params that it names."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.random import Generator

from ._kernels import lux
from .reference import Array

Cases = Iterator[lux.Case]
LENGTHS = (1, 7, 255, 1024, 100_003)


def _normal(rng: Generator, dtype: Any, *shape: int) -> Array:
    return rng.standard_normal(shape).astype(dtype)


def axpy(rng: Generator) -> Cases:
    for n in LENGTHS:
        x, y, out = _normal(rng, np.float32, 3, n)
        yield lux.Case(2.5, x, y, out, n, threads=n)


def elementwise(rng: Generator, dtype: Any) -> Cases:
    for n in LENGTHS:
        a, out = _normal(rng, dtype, 2, n)
        b = (rng.uniform(0.5, 2, n) * rng.choice([-1, 1], n)).astype(dtype)  # Away from zero, for div.
        yield lux.Case(a, b, out, n, threads=n)
        yield lux.Case(a, b, out, n, grid=3)
    yield lux.Case(a, b, a, n, threads=n)


def sum(rng: Generator, dtype: Any) -> Cases:
    for n, chunk in (*((n, 4096) for n in LENGTHS), (5000, 333), (9, 1)):
        totals = np.zeros(-(-n // chunk), np.float32)
        yield lux.Case(_normal(rng, dtype, n), totals, n, chunk, grid=min(len(totals), 5))


def softmax(rng: Generator, dtype: Any) -> Cases:
    for rows, columns in ((1, 1), (3, 7), (300, 16), (70, 333), (9, 1024), (3, 4096), (5, 4099), (2, 20_000)):
        x, out = (3 * rng.standard_normal((2, rows, columns)) + 100).astype(dtype)
        x[0, 1::2] = -np.inf
        yield lux.Case(x, out, rows, columns, grid=min(rows, 4))


def matmul(rng: Generator, dtype: Any) -> Cases:
    for m, n, k in ((1, 1, 1), (3, 5, 7), (128, 128, 64), (130, 259, 101), (257, 136, 200)):
        a, b, c = _normal(rng, dtype, m, k), _normal(rng, dtype, k, n), _normal(rng, dtype, m, n)
        yield lux.Case(a, b, c, m, n, k, grid=4)


def _image(rng: Generator, width: int, height: int, channels: int) -> Array:
    return rng.random((max(height, 1), max(width, 1), channels), dtype=np.float32)


def downsample(rng: Generator, CHANNELS: int) -> Cases:
    for width, height in ((64, 32), (37, 21), (1, 9), (2, 1), (301, 100)):
        above, below = _image(rng, width, height, CHANNELS), _image(rng, width // 2, height // 2, CHANNELS)
        yield lux.Case(above, below, width, height, threads=(below.shape[1], below.shape[0]))


def sample_level(rng: Generator, CHANNELS: int) -> Cases:
    levels = [_image(rng, 75 >> level, 43 >> level, CHANNELS) for level in range(7)]
    chain = lux.texture(levels, normalized=True, filter="linear")
    for level in (0, 1, 2.5, 6, 9):
        yield lux.Case(chain, _image(rng, 50, 31, CHANNELS), 50, 31, level, threads=(50, 31))
