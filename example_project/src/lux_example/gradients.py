"""The `backward` of each op that has one. Each names what it needs, and serves PyTorch and JAX alike."""

from typing import Any

from ._kernels.matmul import matmul as matmul_kernel
from ._kernels.softmax_backward import softmax_backward

Gradients = dict[str, Any]


def add(grad_out: Any) -> Gradients:
    return {"a": grad_out, "b": grad_out}


def matmul(a: Any, b: Any, grad_c: Any) -> Gradients:
    return {"a": matmul_kernel.op(grad_c, b.T), "b": matmul_kernel.op(a.T, grad_c)}


def softmax(out: Any, grad_out: Any) -> Gradients:
    return {"x": softmax_backward.op(out, grad_out)}
