"""What a repeated call of an op does in the real PyTorch, beside what its first call does."""

import contextlib
import gc
import weakref

import pytest

import lux_runtime as lux
from support import fresh, needs_nvrtc

torch = pytest.importorskip("torch")
checkpoint = pytest.importorskip("torch.utils.checkpoint").checkpoint
pytestmark = [needs_nvrtc, pytest.mark.filterwarnings("ignore::UserWarning")]
close = torch.testing.assert_close
SQUARE = {"inputs": {"x": "*n"}, "outputs": {"out": "*n"}, "scalars": {"factor": 1.0}, "threads": "n"}
REPEATS = range(4)


@pytest.fixture
def randn(device, backend, monkeypatch):
    if backend == "host":
        monkeypatch.setenv("LUX_BACKEND", "host")
    torch.manual_seed(0)
    return lambda *shape, **options: torch.randn(*shape, device=device, **options)


def test_a_fast_path_records_the_gradients_that_the_checked_path_does(ops, functions, randn, checked_calls):
    add_bias, largest = (fresh(ops, name, has_op=True).op for name in ("add_bias", "largest"))
    shifted = lux.function(functions.shifted.__wrapped__, outputs=["out", "twice"], backward=functions.shifted_gradient)
    for turn in range(8):
        x, bias = randn(3 + turn, 5, requires_grad=turn != 5), randn(5, requires_grad=turn != 6)
        wanted = [tensor for tensor in (x, bias) if tensor.requires_grad]
        out, twice = shifted(add_bias(x.T.contiguous().T, bias), bias)
        value, where = largest(out)
        assert (twice, where.requires_grad, type(value.grad_fn).__name__) == (None, False, "k_largestBackward")
        expected = torch.autograd.grad((x + 2 * bias).max(1).values.sin().sum(), wanted)
        close(torch.autograd.grad(value.sin().sum(), wanted), expected)
    assert len(checked_calls) == 6


def test_a_recorded_call_is_like_any_other_of_autograd(ops, randn):
    square = fresh(ops, "square", has_op=True).op
    for factor in (1.0, 2.0, 3.0, 4.0):
        x = randn(5, requires_grad=True)
        (first,) = torch.autograd.grad(square(x, factor).mul_(2).sum(), x, create_graph=True)
        close(torch.autograd.grad(first.sum(), x)[0], torch.full_like(x, 4 * factor))
        checkpointed = checkpoint(square, x, factor, use_reentrant=False)
        close(torch.autograd.grad(checkpointed.sum(), x)[0], 2 * factor * x)
        changed = x * 1
        out = square(changed, factor)
        changed.add_(1)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            out.sum().backward()
    gc.disable()
    try:
        gone = weakref.ref(square(x, 1.0))
        assert gone() is None
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (lambda x: {"x": x[None]}, "needs to return shape"),
        (lambda x: {"y": x}, "not one of the inputs"),
        (lambda x: {}, "returned no gradient for x"),
        (lambda x: x, "needs to return a dict"),
    ],
)
def test_what_backward_returns_is_checked_each_time(ops, randn, wrong, message):
    op = lux.op(ops.square, **SQUARE, backward=lambda grad_out: wrong(grad_out))
    for _ in REPEATS:
        with pytest.raises(lux.ArgumentError, match=message):
            op(randn(4, requires_grad=True)).sum().backward()


def test_no_setting_of_a_thread_costs_the_fast_path(ops, randn, device, checked_calls):
    add_bias = fresh(ops, "add_bias", has_op=True).op
    settings = [contextlib.nullcontext, torch.no_grad, torch.inference_mode, lambda: torch.autocast(device)]
    with torch.device(device):
        add_bias(randn(4), randn(4))
    for setting in [*settings, lambda: torch.device(device)] * 2:
        with setting():
            x, bias = randn(4), randn(4)
            close((add_bias(x, bias), add_bias(x, x)), (x + bias, 2 * x))
    assert len(checked_calls) == 2


def test_an_odd_tensor_never_takes_the_fast_path(ops, randn):
    square, x = fresh(ops, "square", has_op=True).op, randn(3, 4)
    for _ in REPEATS:
        square(x)
    for odd in (x.to_sparse(), x.to_sparse_csr(), torch.nested.nested_tensor([x[0], x[1, :2]]), x._neg_view(), x.int()):
        assert square._fast_path((odd,), {}) is NotImplemented


def test_a_tracer_of_real_tensors_sees_an_op_that_has_a_fast_path(ops, randn):
    from torch._subclasses import FakeTensor, FakeTensorMode
    from torch.fx.experimental.proxy_tensor import make_fx

    square, x = fresh(ops, "square", has_op=True).op, randn(5)
    for _ in REPEATS:
        square(x, 2.0)
    close(make_fx(lambda x: square(x, 2.0))(x)(x + 1), 2 * (x + 1) ** 2)
    with FakeTensorMode(allow_non_fake_inputs=True):
        assert isinstance(square(x, 2.0), FakeTensor)


def test_a_function_takes_meta_tensors(functions):
    out = functions.quartic(torch.empty(3, 4, device="meta"))
    assert (out.shape, out.device.type) == ((3, 4), "meta")


@pytest.mark.gpu
def test_a_capture_works_under_a_default_device(ops):
    with torch.device("cuda"):
        x = torch.randn(5)
        with lux.capture() as steps:
            out = ops.square.op(x)
        steps()
    close(out, x * x)


def test_an_output_that_gets_no_gradient_gives_its_inputs_none(ops, randn):
    class Dropped(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x.clone())
        backward = staticmethod(lambda context, gradient: None)

    largest = fresh(ops, "largest", has_op=True).op
    for _ in REPEATS:
        x = randn(3, 4, requires_grad=True)
        (Dropped.apply(largest(x)[0]).sum() + x.sum()).backward()
        close(x.grad, torch.ones_like(x))


@pytest.mark.parametrize("is_bare", [True, False])
def test_no_call_records_a_gradient_below_autograd(ops, functions, randn, is_bare):
    quartic = lux.function(functions.quartic.__wrapped__, backward=functions.quartic_gradient)
    for op in (fresh(ops, "square", has_op=True).op, quartic):
        call, x = op.torch_op() if is_bare else op, randn(5, requires_grad=True)
        for _ in REPEATS:
            with torch._C._AutoDispatchBelowAutograd():
                assert not call(x, 2.0).requires_grad
            assert call(x, 2.0).requires_grad


def test_torch_func_differentiates_a_bare_operator(ops, randn):
    square, func = fresh(ops, "square", has_op=True).op.torch_op(), torch.func
    transforms = [
        func.grad,
        func.jacrev,
        lambda loss: func.vmap(func.grad(loss)),
        lambda loss: func.grad(lambda x: func.vmap(loss)(x).sum()),
        lambda loss: func.grad(lambda x: func.grad(loss)(x).sum()),
    ]
    for _ in REPEATS:
        x = randn(3, 4, requires_grad=True)
        square(x, 2.0)
        for transform in transforms:
            actual = transform(lambda x: square(x, 2.0).sin().sum())(x)
            expected = transform(lambda x: (2 * x * x).sin().sum())(x)
            close(actual, expected, rtol=1e-3, atol=1e-3)
            close(*[torch.autograd.grad(result.sum(), x) for result in (actual, expected)], rtol=1e-3, atol=1e-3)


def test_torch_func_follows_an_ops_rules_for_a_bare_operator(ops, functions, randn):
    x, grad = randn(3, 4), torch.func.grad
    largest, quartic = ops.largest.op.torch_op(), functions.quartic.torch_op().overloadpacket
    close(grad(lambda x: largest(x)[0].sum())(x), grad(lambda x: x.amax(1).sum())(x))
    close(grad(lambda x: quartic(x, 2.0).sum())(x), 8 * x**3)
    with pytest.raises(lux.ArgumentError, match="forward mode"):
        torch.func.hessian(lambda x: quartic(x, 2.0).sum())(x)
    with pytest.raises(lux.ArgumentError, match="has no `backward`"):
        grad(lambda x: lux.op(ops.square, **SQUARE).torch_op()(x, 2.0).sum())(x)
    with pytest.raises(lux.ArgumentError, match="writes into total"):
        grad(lambda x: ops.accumulate.op.torch_op()(x * 1, x))(x[0])
