import lux_runtime as lux

from ._kernels.k import accumulate, add_bias, conv, largest, square


def quartic_gradient(x, factor, grad_out):
    return {"x": 4 * factor * x**3 * grad_out}


@lux.function(backward=quartic_gradient)
def quartic(x, factor: float = 1.0):
    """Return factor * x**4, by two launches and a workspace."""
    if x.ndim > 3:
        raise ValueError(f"x has the shape {x.shape}")
    n = x.size
    squares, out = lux.empty(x.shape, x.dtype), lux.empty(x.shape, x.dtype)
    square(lux.contiguous(x), squares, 1.0, n, threads=n, pdl=n < 100)
    square(squares, out, factor, n, threads=n)
    return out


def shifted_gradient(bias, grad_out, grad_twice):
    total = grad_out if grad_twice is None else grad_out + 2 * grad_twice
    return {"x": total, "bias": None if bias is None else total.sum(0)}


@lux.function(outputs=["out", "twice"], backward=shifted_gradient)
def shifted(x, bias=None, *, with_twice=False):
    """Return x + bias, and maybe twice that."""
    out = add_bias.op(x, bias)
    if not with_twice:
        return out, None
    twice = lux.zeros_like(out)
    for _ in range(2):
        accumulate.op(twice, out)
    return out, twice


@lux.function(mutates=["total"])
def add_square(total, x):
    accumulate(total, square.op(x), total.size, threads=total.size)


@lux.function
def squared_like(x):
    """Square a dense array in the order of its memory."""
    out = lux.empty_like(x)
    square(lux.pointer(x), lux.pointer(out), 1.0, x.size, threads=x.size)
    return out


@lux.function
def corner(x, count):
    """Return the squares of every second column of the last rows, transposed."""
    return square.op(x[-count:, ::2]).transpose()


@lux.function
def row_maxima(x):
    value, where = largest.op(x)
    return value, where


@lux.function
def convolve(x, weight, mode="plain"):
    batch, dim, length = x.shape
    kernel = conv.variant(dtype=x.dtype, WIDTH=weight.shape[1], VECTOR=length % 8 == 0)
    constants = kernel.load().constants
    out = lux.empty(x.shape, x.dtype)
    parameters = {"batch": batch, "dim": dim, "length": length, "activate": mode == "relu"}
    parameters |= {"x_batch_stride": x.stride(0), "x_ptr": lux.pointer(x), "weight_ptr": weight, "out_ptr": out}
    kernel(parameters, grid=(batch, dim), block=constants["team"], shared=constants["smem"])
    return out
