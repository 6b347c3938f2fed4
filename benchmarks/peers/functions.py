"""Our side of in_pytorch.py, in the package that it builds."""

from ._kernels import lux
from ._kernels.axpy import axpy
from ._kernels.scale import scale


def scale_gradient(x, y, grad_out):
    return {"x": scale.op(grad_out, y), "y": scale.op(grad_out, x)}


def check(x, y):
    if x.shape != y.shape:
        raise ValueError("the shapes differ")


@lux.function
def one_launch(x, y, a):
    check(x, y)
    out = lux.empty(x.shape, x.dtype)
    axpy(a, lux.contiguous(x), lux.contiguous(y), out, x.size, threads=x.size)
    return out


@lux.function
def three_launches(x, y, a):
    check(x, y)
    n = x.size
    workspace, out = lux.empty((2, n), x.dtype), lux.empty(x.shape, x.dtype)
    axpy(a, x, y, workspace[0], n, threads=n)
    axpy(a, x, workspace[0], workspace[1], n, threads=n)
    axpy(-a, x, workspace[1], out, n, threads=n)
    return out


def product_gradient(x, y, grad_out):
    return {"x": product(grad_out, y), "y": product(grad_out, x)}


@lux.function(backward=product_gradient)
def product(x, y, K=1):
    check(x, y)
    out = lux.empty(x.shape, x.dtype)
    scale.variant(K=K)(x, y, out, x.size, threads=x.size)
    return out
