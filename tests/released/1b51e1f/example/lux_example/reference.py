import numpy as np


def axpy(a, x, y, out, n):
    out[:n] = a * x[:n] + y[:n]


def axpy_cases(rng):
    from ._kernels import lux

    for n in (1, 255, 100_003):
        x, y, out = rng.standard_normal((3, n), dtype=np.float32)
        yield lux.Case(2.5, x, y, out, n, threads=n)


def matmul(a, b, c, m, n, k):
    c[:] = a @ b
