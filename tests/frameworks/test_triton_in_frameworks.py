"""Triton's kernels in PyTorch and JAX."""

import numpy as np
import pytest

import lux_runtime as lux
from support import CPU, CUDA, assert_close

torch = pytest.importorskip("torch")
jax = pytest.importorskip("jax")
pytest.importorskip("triton")
pytestmark = pytest.mark.parametrize("backend", [CPU, CUDA])


@pytest.fixture
def add(basics):
    @lux.function(backward=lambda grad_out: {"x": grad_out, "y": grad_out})
    def add(x, y):
        out = lux.empty(x.shape, x.dtype)
        basics.add[lambda meta: (lux.ceil_div(x.size, meta["BLOCK"]),)](
            lux.contiguous(x), lux.contiguous(y), out, x.size
        )
        return out

    return add


def test_a_plain_launch_follows_pytorchs_rules(basics, device):
    x, y = torch.randn(2, 96, device=device)
    out = torch.full_like(x, torch.nan)
    for _ in range(4):
        basics.add[(1,)](x, y, out, 96)
    assert_close(out.cpu(), (x + y).cpu())
    assert (x._version, out._version) == (0, 4)
    with pytest.raises(lux.ArgumentError, match="x_ptr requires a gradient"):
        basics.add[(1,)](x.clone().requires_grad_(), y, out, 96)

    def twice(x):
        out = torch.empty_like(x)
        basics.add[(1,)](x + 1, x, out, 96)
        return out - 1

    assert_close(torch.compile(twice, backend="eager")(x).cpu(), 2 * x.cpu())


def test_tritons_own_descriptor_is_taken(basics, device):
    from triton.tools.tensor_descriptor import TensorDescriptor

    x, out = torch.randn(20, 32, device=device), torch.zeros(20, 32, device=device)
    for _ in range(3):
        basics.double_tiles[(3,)](*(TensorDescriptor.from_tensor(tensor, [8, 32]) for tensor in (x, out)))
    assert_close(out.cpu(), 2 * x.cpu())
    assert (x._version, out._version) == (0, 3)


def test_ops_train_under_torch_compile(basics, add, device):
    model = torch.compile(lambda x, b: add(basics.scale_rows.op(x, b, 3.0), x), fullgraph=True, backend="aot_eager")
    for rows in (2, 5):
        x, bias = torch.randn(rows, 40, device=device, requires_grad=True), torch.randn(40, device=device)
        out = model(x, bias)
        out.sum().backward()
        assert_close(out.detach().cpu(), (4 * x + bias).detach().cpu())
        assert_close(x.grad.cpu(), np.full((rows, 40), 4.0))


def test_ops_are_differentiated_under_jax_jit(basics, add, device):
    with jax.default_device(jax.devices("gpu" if device == "cuda" else "cpu")[0]):
        x, bias = jax.random.normal(jax.random.key(0), (3, 40)), jax.numpy.ones(40)
        loss = jax.jit(jax.value_and_grad(lambda x: (add(basics.scale_rows.op(x, bias, 3.0), x) ** 2).sum()))
        value, gradient = loss(x)
        assert_close(value, ((4 * x + 1) ** 2).sum(), 1e-3)
        assert_close(gradient, 8 * (4 * x + 1), 1e-4)
        with pytest.raises(lux.ArgumentError, match="JAX's arrays cannot be written"):
            basics.add[(1,)](x, x, x, 1)
