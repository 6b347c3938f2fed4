"""A CUDA kernel with no twin and no reference, on the CPU arrays of the real PyTorch and JAX."""

import numpy as np
import pytest

import lux_runtime as lux
from fakes import kernels
from support import cpu_package, fresh, needs_nvrtc

pytestmark = [needs_nvrtc, pytest.mark.filterwarnings("ignore::DeprecationWarning")]
X = np.random.default_rng(0).standard_normal((3, 50), np.float32)


@pytest.fixture(scope="module")
def project(sample):
    return sample(cpu_package.FILES, cpu_package.CONFIG)


@pytest.fixture
def k(project, monkeypatch):
    monkeypatch.setenv("LUX_BACKEND", "cpu")
    return project.module("k")


def test_pytorch_launches_differentiates_and_compiles(k):
    torch = pytest.importorskip("torch")
    for _ in range(4):
        k.scale(1, torch.tensor(X), 2, out := torch.full(X.shape, torch.nan), X.size, threads=X.size)
        np.testing.assert_array_equal(out, 3 * X)
    for function in (k.square.op, torch.compile(lambda x: k.square.op(x), backend="aot_eager", fullgraph=True)):
        x = torch.tensor(X, requires_grad=True)
        out = function(x.T)
        out.sum().backward()
        np.testing.assert_array_equal(out.detach(), X.T**2)
        np.testing.assert_array_equal(x.grad, 2 * X)


@pytest.mark.parametrize("is_an_op", [False, True])
def test_a_fast_path_on_tensors_does_what_a_first_call_does(project, k, is_an_op):
    torch = pytest.importorskip("torch")

    def outcome(kernel, x):
        out = torch.full(X.shape, torch.nan)
        try:
            if is_an_op:
                kernel.op(x, out=out)
            else:
                kernel(x, out, X.size, threads=X.size)
        except lux.LuxError as error:
            return str(error)
        return out.tolist(), out._version

    warm, x = fresh(k, "square", has_op=True), torch.tensor(X)
    for _ in range(2):
        outcome(warm, x)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("lux_runtime.launch.program.Program.bind", None)  # The checked path would call it.
        assert outcome(warm, x) == ((X**2).tolist(), 1)
    others = [x.double(), x.T.contiguous().T, x[:1].expand(X.shape), x._neg_view(), x.to_sparse(), x.to("meta"), X]
    for other in (*others, x.clone().requires_grad_(), torch.nn.Parameter(x, requires_grad=False)):
        assert outcome(warm, other) == outcome(fresh(k, "square", has_op=True), other)


def test_tensors_on_the_cpu_make_a_round_trip_to_cuda(machine, twins):
    torch = pytest.importorskip("torch")
    kernels.install(machine(80))
    op = lux.op(twins, inputs={"x": "*n", "y": "*n"}, outputs={"out": "*n"}, threads="n")
    for factor in (1.0, 2.0, 3.0, 4.0):
        x, y, out = torch.tensor(X[0]), torch.tensor(X[1]), torch.full((50,), torch.nan)
        twins(factor, x, y, out, 50, threads=50)
        assert out._version == 1 and torch.equal(out, factor * x + y) and torch.equal(op(x, y, factor), out)


def test_jax_traces_and_differentiates(k):
    jax = pytest.importorskip("jax")
    x = jax.device_put(X, jax.devices("cpu")[0])
    for function in (k.square.op, jax.jit(k.square.op)):
        np.testing.assert_array_equal(function(x), X**2)
    np.testing.assert_array_equal(jax.jit(jax.grad(lambda x: k.square.op(x).sum()))(x), 2 * X)


def test_jax_keeps_the_checks_of_the_scope_that_traced(k):
    jax = pytest.importorskip("jax")
    table = {"inputs": {"x": "m"}, "outputs": {"out": "m"}, "values": {"n": "m + 1"}, "threads": "n"}
    overrun = jax.jit(lux.op(k.square, **table))
    with lux.options(check=True), pytest.raises(Exception, match="out of bounds"):
        overrun(jax.device_put(X[0], jax.devices("cpu")[0])).block_until_ready()
