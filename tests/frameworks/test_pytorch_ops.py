"""Ops and plain launches in the real PyTorch: on the CPU, with the references and with the kernels, and on a GPU."""

import gc
import importlib
import io
import shutil
import sys
import threading
import weakref
from textwrap import dedent

import numpy as np
import pytest

import lux_runtime as lux
from fakes.plans import DECLINED, Bench
from support import CUDA, EXTERNAL, ONE_TARGET, needs_nvrtc, on_cuda_and_cpu, on_every_backend

torch = pytest.importorskip("torch")
pytestmark = [needs_nvrtc, pytest.mark.filterwarnings("ignore::DeprecationWarning")]
close = torch.testing.assert_close
SQUARE = {"inputs": {"x": "*n"}, "outputs": {"out": "*n"}, "scalars": {"factor": 1.0}, "threads": "n"}
REPEATS = range(4)  # The third call takes the fast path.


@pytest.fixture
def device(device, backend, monkeypatch):
    if backend != "cpu":
        monkeypatch.setenv("LUX_BACKEND", "host")
    torch.manual_seed(0)
    torch.compiler.reset()
    return device


@pytest.fixture
def randn(device):
    return lambda *shape, **options: torch.randn(*shape, device=device, **options)


class Recorder(torch.utils._python_dispatch.TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.seen.append(function)
        return function(*args, **(kwargs or {}))


def test_an_op_returns_tensors_on_the_device_of_its_inputs(ops, randn):
    for _ in REPEATS:
        x, bias = randn(3, 4, 10)[..., :6], randn(6)
        close(ops.add_bias.op(x, bias), x + bias)
        close(ops.square.op(x.transpose(0, 2), 2), 2 * x.transpose(0, 2) ** 2)
        close(ops.square.op(torch.nn.Parameter(x, requires_grad=False)[:0]), x[:0])
        value, where = ops.largest.op(x)
        close((value, where.long()), tuple(x.max(dim=-1)))


def test_inference_skips_the_dispatcher_unless_something_watches(ops, randn):
    op, x = lux.op(ops.square, **SQUARE), randn(5, requires_grad=True)
    operator = op.torch_op()
    for context in (torch.no_grad, torch.inference_mode):
        with context(), torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            for _ in REPEATS:
                close(op(x), x * x)
        assert operator.name() not in {event.name for event in profile.events()}
    with Recorder() as recorder:
        op(x.detach())
    assert operator in recorder.seen


def test_tensors_whose_values_are_not_in_their_memory(ops, randn, device):
    for _ in REPEATS:
        x = randn(4)
        close(ops.add_bias.op(x), x)
    close(ops.add_bias.op(torch._neg_view(x)), -x)
    assert ops.largest.op(torch.empty(3, 4, device="meta"))[1].dtype == torch.int32
    with torch._subclasses.FakeTensorMode():
        assert ops.add_bias.op(torch.empty(2, 4, device=device)).shape == (2, 4)
    x.untyped_storage().resize_(0)
    with pytest.raises(lux.ArgumentError, match="x needs a tensor with memory behind it"):
        ops.add_bias.op(x)


def test_operators_pass_opcheck(ops, op_project, randn, device):
    x = randn(2, 3, 8, requires_grad=True)
    for op, args in (
        (ops.square.op, (x, 2.0)),
        (ops.add_bias.op, (x, randn(8, requires_grad=True))),
        (ops.add_bias.op, (x, None)),
        (ops.largest.op, (x,)),
        (ops.accumulate.op, (randn(5), randn(5))),
        (ops.histogram.op, (torch.randint(9, (50,), device=device, dtype=torch.int32), 9)),
        (ops.lengths.op, (randn(4, 2), [1.0, 2.0])),
        (ops.conv.op, (x.detach(), randn(3, 2), None, True)),
        (op_project.module("views").transpose.op, (randn(6, 4)[::2],)),
    ):
        assert set(torch.library.opcheck(op.torch_op(), args).values()) == {"SUCCESS"}


def test_gradients_pass_gradcheck(ops, randn):
    x, bias = (randn(*shape, dtype=torch.float64, requires_grad=True) for shape in ((2, 3, 4), (4,)))
    assert torch.autograd.gradcheck(lambda x: ops.square.op(x, 3.0), x, check_batched_grad=False)
    assert torch.autograd.gradgradcheck(ops.square.op, x)
    assert torch.autograd.gradcheck(ops.add_bias.op, (x, bias))
    assert torch.autograd.gradcheck(ops.add_bias.op, x)
    assert torch.autograd.gradcheck(lambda x: ops.largest.op(x)[0], x)


def test_only_what_backward_names_is_saved(ops, randn):
    x, saved = randn(3, 4, requires_grad=True), []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: saved.append(tensor.shape) or tensor, lambda it: it):
        ops.add_bias.op(x)
        ops.largest.op(x)
    assert saved == [(3, 4), (3,)]


def test_what_cannot_be_differentiated_is_an_error_and_never_zero(ops, randn):
    x, with_no_backward = randn(4, requires_grad=True), lux.op(ops.square, **SQUARE)
    for _ in REPEATS:
        with_no_backward(x.detach())
        ops.square.op(x.detach())
    with pytest.raises(lux.ArgumentError, match="its contract has no `backward`"):
        (with_no_backward(x) + x).sum().backward()
    with pytest.raises(lux.ArgumentError, match="writes into total, which cannot be differentiated"):
        ops.accumulate.op(randn(4), x)
    with pytest.raises(lux.ArgumentError, match="forward mode"), torch.autograd.forward_ad.dual_level():
        ops.square.op(torch.autograd.forward_ad.make_dual(x.detach(), randn(4)))
    with pytest.raises(lux.ArgumentError, match="forward mode"):
        torch.func.jvp(ops.square.op, (x.detach(),), (randn(4),))
    with pytest.raises(lux.ArgumentError, match="nor be traced or differentiated"):
        ops.square.op(x, x[0])


@pytest.mark.parametrize(
    ("backward", "message"),
    [
        (lambda grad_out: {}, "returned no gradient for x"),
        (lambda grad_out: grad_out, "needs to return a dict"),
        (lambda grad_out: {"x": grad_out, "y": None}, "returned 'y', which is not one of the inputs"),
        (lambda grad_out: {"x": grad_out.expand(2, 4)}, r"needs to return shape \(4,\) for x; got shape \(2, 4\)"),
        (lambda grad: {}, "takes grad. It can be given these by name: x, out, factor, grad_out"),
        ("nowhere:backward", "cannot import nowhere:backward"),
    ],
)
def test_a_wrong_backward_is_named(ops, backward, message):
    x = torch.randn(4, requires_grad=True)
    with pytest.raises(lux.LuxError, match=message):
        lux.op(ops.square, **SQUARE, backward=backward)(x, backend="host").sum().backward()


def test_an_op_that_overwrites_a_saved_tensor_gets_pytorchs_error(ops, randn):
    for _ in REPEATS:
        for overwrite in (
            lambda saved: ops.accumulate.op(saved, randn(4)),
            lambda saved: ops.square.op(randn(4), out=saved),
        ):
            weight, saved = randn(4, requires_grad=True), randn(4)
            loss = (weight * saved).sum()
            overwrite(saved)
            with pytest.raises(RuntimeError, match="modified by an inplace operation"):
                loss.backward()


def test_so_does_one_under_a_tracer_or_a_transform(ops, randn, compiled):
    def loss_of(weight, saved):
        loss = (weight * saved).sum()
        ops.accumulate.op(saved, torch.ones_like(saved))
        return loss

    for function in (compiled(loss_of), torch.func.grad(lambda weight, saved: loss_of(weight, saved.clone()))):
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            function(randn(4, requires_grad=True), randn(4)).sum().backward()


def test_an_output_whose_gradient_is_not_named_has_none(ops, randn):
    op = lux.op(
        ops.conv,
        inputs={"x_ptr": "batch dim length", "weight_ptr": "dim WIDTH"},
        outputs={"out_ptr": "batch dim length", "bias_ptr": "dim"},
        zeroed="bias_ptr",
        unset=["activate", "x_batch_stride", "unused"],
        values={"VECTOR": "length % 8 == 0"},
        grid=["batch", "dim"],
        block="team",
        shared="smem",
        backward=lambda x_ptr, bias_ptr, grad_out_ptr: {"x_ptr": grad_out_ptr * x_ptr * bias_ptr[:, None]},
    )
    x = randn(1, 2, 3, requires_grad=True)
    out, statistic = op(x, randn(2, 2))
    assert (out.requires_grad, statistic.requires_grad) == (True, False)
    with pytest.raises(lux.ArgumentError, match="cannot be differentiated twice"):
        torch.autograd.grad(out.sum(), x, create_graph=True)[0].sum().backward()


def test_an_op_with_no_input_is_refused_where_pytorch_would_miss_it(ops, randn):
    close(ops.ramp.op(2.0, 3, out=randn(3)).cpu(), torch.tensor([0.0, 2, 4]))
    with pytest.raises(lux.ArgumentError, match="has no input"):
        ops.ramp.op(2.0, 3, out=2 * randn(3, requires_grad=True))


def test_a_given_output_gets_a_gradient_too(ops, randn):
    x, out = randn(4, requires_grad=True), randn(4)
    assert ops.square.op(x, out=out) is out
    close(torch.autograd.grad(out.sum(), x)[0], 2 * x)
    with pytest.raises(lux.ArgumentError, match=r"out needs shape \(4,\)"):
        ops.square.op(x, out=randn(2, 4))


def test_autocast_casts_only_what_the_kernel_could_not_take(ops, randn, device):
    x, bias = randn(3, 4, dtype=torch.float16), randn(4, requires_grad=True)
    points = randn(3, 2, dtype=torch.float16)
    with torch.autocast(device, torch.float16):
        for _ in REPEATS:
            assert (ops.square.op(x).dtype, ops.square.op(x.float()).dtype) == (torch.float16, torch.float32)
            close(ops.lengths.op(points), points.float().norm(dim=1))
            assert ops.largest.op(x)[0].dtype == torch.float32  # Its table lists no float16.
        mixed = ops.add_bias.op(x, bias)
    close(mixed, x + bias)
    close(torch.autograd.grad(mixed.sum(), bias)[0], torch.full_like(bias, 3))
    with pytest.raises(lux.ArgumentError, match="bias needs to be of float16, like x"):
        ops.add_bias.op(x, bias)


def test_an_op_compiles_whole_at_its_first_use_and_once_for_all_sizes(ops, randn, compiled):
    square = lux.op(ops.square, **SQUARE, backward=lambda x, factor, grad_out: {"x": 2 * factor * x * grad_out})

    def ours(x, bias):
        return ops.largest.op(square(ops.add_bias.op(x.sin(), bias=bias), 3.0))[0] + ops.add_bias.op(x)[:, 0]

    function = compiled(ours, dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for rows, columns in ((3, 5), (16, 8), (7, 130)):
            x, bias = randn(rows, columns, requires_grad=True), randn(columns, requires_grad=True)
            result, expected = function(x, bias), (3 * (x.sin() + bias) ** 2).amax(1) + x[:, 0]
            close(result, expected)
            close(*(torch.autograd.grad(each.sum(), (x, bias)) for each in (result, expected)))
            for _ in REPEATS:
                square(x.detach())  # A new fast path is no reason to compile again.


def test_a_compiled_op_chooses_variants_mutates_and_fills_given_outputs(ops, randn, compiled):
    def ours(x, weight, total, out):
        ops.accumulate.op(total, ops.conv.op(x, weight, activate=True))
        ops.square.variant(dtype=x.dtype).op(total, out=out)
        return total + 1

    function = compiled(ours, dynamic=True)
    for length, taps in ((16, 2), (9, 3)):
        x, weight, total, out = randn(4, 5, length), randn(5, taps), randn(4, 5, length), randn(4, 5, length)
        expected = total + ops.conv.op(x, weight).relu()
        close((function(x, weight, total, out), total, out), (expected + 1, expected, expected**2))
    with pytest.raises(lux.ArgumentError, match="requires 2 <= taps <= 4"):
        function(x, randn(5, 6), total, out)


def test_torch_func_and_variants_that_change_inside_a_compiled_function(ops, randn, compiled):
    x = randn(2, 3, 8)
    close(compiled(torch.func.grad(lambda x: ops.square.op(x).sum()))(x), 2 * x)

    def chosen(x, weight):
        return ops.conv.variant(WIDTH=weight.shape[1], VECTOR=x.shape[2] % 8 == 0).op(x, weight)

    function = compiled(chosen, dynamic=True)
    for x, weight in ((randn(2, 3, 8), randn(3, 2)), (randn(2, 3, 8), randn(3, 3)), (randn(2, 3, 9), randn(3, 3))):
        close(function(x, weight), ops.conv.op(x, weight))


@pytest.mark.gpu
def test_a_second_process_gets_its_own_backward_from_a_warm_cache(op_project, tmp_path):
    """That cache is Inductor's, which takes too long on a CPU."""
    code = """
        import sys, torch
        from PKG._kernels import lux
        from PKG._kernels.k import add_bias, square
        backward = lambda grad_out: {{"x": add_bias.op({factor} * grad_out)}}
        op = lux.op(square, inputs={{"x": "n"}}, outputs={{"out": "n"}}, threads="n", backward=backward)
        x = torch.ones(1, device="cuda", requires_grad=True)
        torch.compile(lambda x: op(x, 1.0), fullgraph=True)(x).backward()
        print(x.grad.item())
    """
    for factor in (2.0, 5.0):
        printed = op_project.python(code.format(factor=factor), TORCHINDUCTOR_CACHE_DIR=tmp_path)
        assert printed.split()[-1] == str(factor)


def test_a_compiled_function_tells_one_op_from_another(ops, randn, compiled):
    function, x = compiled(lambda op, x: op(x) + 1), randn(2, 3)
    close((function(ops.square.op, x), function(ops.add_bias.op, x)), (x * x + 1, x + 1))


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_holds_the_op_and_runs_for_other_sizes(ops, randn, strict):
    class Model(torch.nn.Module):
        def forward(self, x):
            return ops.square.op(x + 1, 2.0)

    exported = torch.export.export(
        Model(), (randn(3, 4),), dynamic_shapes=[{0: torch.export.Dim("rows")}], strict=strict
    )
    assert f"{ops.__package__.replace('.', '_')}.k_square" in str(exported.graph)
    torch.export.save(exported, saved := io.BytesIO())
    x = randn(9, 4)
    close(torch.export.load(saved).module()(x), 2 * (x + 1) ** 2)


def test_vmap_and_the_gradients_of_torch_func(ops, randn):
    x, biases, vmap = randn(3, 5, 4), randn(5, 4), torch.func.vmap
    close(vmap(ops.add_bias.op, in_dims=(1, 0), out_dims=1)(x, biases), x + biases)
    close(vmap(vmap(ops.add_bias.op, in_dims=(None, 0)), in_dims=(0, None))(x, biases), x[:, None] + biases[:, None])
    close(vmap(ops.largest.op)(x)[0], x.amax(2))
    close(vmap(torch.func.grad(lambda row: ops.square.op(row).sum()))(x), 2 * x)
    close(torch.func.grad(lambda x: vmap(ops.square.op)(x).sum())(x), 2 * x)
    close(torch.autograd.grad(vmap(ops.square.op)(x.requires_grad_()).sum(), x)[0], 2 * x)
    totals = torch.zeros_like(biases)
    vmap(lambda total, row: ops.accumulate.op(total, row) or total)(totals, biases)
    close(totals, biases)
    assert vmap(ops.square.op)(biases[:0]).shape == (0, 4)


def test_no_grad_within_torch_func_hides_an_op_from_outer_gradients_too(ops, randn):
    x, grad = randn(5), torch.func.grad

    def slope(x):
        def loss(scale):
            with torch.no_grad():
                target = ops.square.op(x)
            return (scale * target * x).sum()

        return grad(loss)(x.new_ones(()))

    close(grad(slope)(x), x * x)
    close(torch.autograd.grad(slope(x.requires_grad_()), x)[0], x * x)


def test_a_subclass_sees_an_independent_op_under_vmap(ops, randn):
    class Negated(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            result = super().__torch_function__(function, types, args, kwargs)
            return -result if function is ops.add_bias.op.torch_op() else result

    x = randn(3, 2, 5)
    for _ in REPEATS:
        result = torch.func.vmap(lambda member: ops.add_bias.op(member.as_subclass(Negated)))(x)
        close(result.as_subclass(torch.Tensor), -x)


def test_vmap_of_an_independent_op_is_one_call(ops, example, randn, monkeypatch):
    from lux_runtime.ops.torch.operator import Operator

    loop = Operator._on_each_member
    monkeypatch.delattr(Operator, "_on_each_member")
    x, bias, vmap = randn(3, 4, 2, 5), randn(5), torch.func.vmap
    for _ in REPEATS:
        close(vmap(vmap(ops.add_bias.op, (1, None)), (1, None), 2)(x, bias), (x + bias).permute(2, 0, 1, 3))
        close(vmap(ops.largest.op, -1)(x)[1], x.argmax(2).permute(2, 0, 1).int())
        close(vmap(example.add, (None, 0))(x[0], x), x[0] + x)
        close(vmap(ops.square.op)(x, factor=2.0), 2 * x * x)
        close(torch.func.grad(lambda x: vmap(ops.square.op)(x).sum())(x), 2 * x)
        leaf = x.clone().requires_grad_()
        close(torch.autograd.grad(vmap(ops.square.op, 1)(leaf).sum(), leaf)[0], 2 * x)
    gradient = torch.func.grad(lambda x, bias: ops.square.op(ops.add_bias.op(x, bias)).sum(), (0, 1))
    close(vmap(gradient, (0, None))(x, bias), (2 * (x + bias), 2 * (x + bias).sum((1, 2))))
    add_to_each = vmap(lambda total, row: ops.accumulate.op(total, row) or total, (0, None))
    totals = add_to_each(torch.zeros(4, 5, device=x.device), bias)
    monkeypatch.setattr(Operator, "_on_each_member", loop, raising=False)  # A batch with gaps needs it.
    add_to_each(totals[::2], bias)
    with pytest.raises(lux.ArgumentError, match="x needs 1 or more axes"):
        vmap(ops.largest.op)(bias)
    close(totals, torch.stack([2 * bias, bias] * 2))


def test_vmap_keeps_the_members_of_a_batch_apart(ops, device):
    values = torch.tensor([[0, 0, 1], [2, 2, 2]], device=device, dtype=torch.int32)
    assert torch.func.vmap(lambda row: ops.histogram.op(row, 3))(values).tolist() == [[2, 1, 0], [0, 0, 3]]


def test_tracers_record_the_op(ops, randn):
    from torch.fx.experimental.proxy_tensor import make_fx

    for _ in REPEATS:
        ops.square.op(randn(4))
    x = randn(4)
    close(torch.jit.trace(lambda x: ops.square.op(x), randn(4))(x), x * x)
    close(make_fx(lambda x: ops.square.op(x), pre_dispatch=True)(randn(4))(x), x * x)
    close(torch.func.functionalize(ops.square.op)(x), x * x)
    close(torch.func.grad(lambda weight: (weight * ops.square.op(x)).sum())(x), x * x)


@pytest.mark.filterwarnings("error::torch.jit.TracerWarning")
def test_jit_trace_records_a_function_for_any_size(functions, randn):
    def model(x):
        out, _ = functions.shifted(functions.quartic(x, 2.0), x[0])
        return out

    for rows in REPEATS:
        saved = io.BytesIO()
        torch.jit.save(torch.jit.trace(model, randn(2, 3)), saved)
        saved.seek(0)
        x = randn(rows + 1, 5, requires_grad=True)
        actual, expected = torch.jit.load(saved)(x), 2 * x**4 + x[0]
        close(actual, expected)
        close(torch.autograd.grad(actual.sum(), x), torch.autograd.grad(expected.sum(), x))


def test_jit_trace_says_what_it_cannot_record(ops, functions, monkeypatch):
    monkeypatch.setenv("LUX_BACKEND", "host")
    x = torch.randn(4, 2)
    with pytest.raises(lux.ArgumentError, match=r"torch\.jit\.trace cannot record .* Use torch\.export"):
        torch.jit.trace(lambda x: ops.lengths.op(x, [1.0, 2.0]), x)
    with pytest.raises(lux.ArgumentError, match=r"factor may be a size, which torch\.jit\.trace makes a tensor"):
        torch.jit.trace(lambda x: functions.quartic(x, x.shape[0]), x)
    with pytest.warns(torch.jit.TracerWarning):
        traced = torch.jit.trace(lambda x: functions.quartic(x, int(x.shape[0])), x)
    close(traced(x[:1]), 4 * x[:1] ** 4)


@pytest.mark.parametrize("how", ["eager", "compiled"])
def test_a_small_network_trains_as_it_does_with_pytorchs_softmax(example, randn, compiled, how):
    x, targets, start = randn(32, 8), randn(32, 5).softmax(1), [randn(8, 16), randn(16, 5)]

    def losses(softmax, prepare):
        weights = [weight.clone().requires_grad_() for weight in start]
        loss_of = prepare(lambda first, second: -(targets * softmax((x @ first).tanh() @ second).log()).sum(1).mean())
        optimizer, found = torch.optim.SGD(weights, lr=0.2), []
        for _ in range(20):
            optimizer.zero_grad()
            found.append(loss_of(*weights))
            found[-1].backward()
            optimizer.step()
        return torch.stack(found).detach()

    ours = losses(example.softmax, compiled if how == "compiled" else lambda function: function)
    close(ours, losses(lambda x: x.softmax(-1), lambda function: function), rtol=1e-4, atol=1e-5)
    assert ours[-1] < 0.7 * ours[0]


def test_the_examples_other_gradients(example, randn):
    a, b = randn(5, 7, requires_grad=True), randn(7, 3, requires_grad=True)
    ours, theirs = example.matmul(example.add(a, a), b), (a + a) @ b
    close(*(torch.autograd.grad(each.square().sum(), (a, b)) for each in (ours, theirs)), rtol=1e-4, atol=1e-4)


@on_every_backend
def test_cpu_tensors_are_host_arrays(ops, backend):
    x, out = torch.randn(2, 50)
    out.fill_(torch.nan)
    ops.square(x, out=out, factor=2.0, n=50, threads=50, backend=backend)
    close(out, 2 * x * x)
    x.requires_grad_()
    close(torch.autograd.grad(ops.square.op(x, backend=backend).sum(), x)[0], 2 * x)
    x.detach().resize_(1000)  # `Tensor.numpy` would have forbidden this.
    with pytest.raises(lux.ArgumentError, match="a CPU tensor needs a dense tensor"):
        ops.square(torch._neg_view(out), out, 1.0, 50, threads=50, backend=backend)


def test_cpu_tensors_in_a_struct_and_of_bfloat16(ops, example):
    x, out = torch.ones(2, 1, 1, 8)
    p = {"batch": 1, "dim": 1, "length": 8, "x_ptr": x, "weight_ptr": torch.ones(1, 2), "out_ptr": lux.pointer(out)}
    ops.conv(p, grid=1, backend="host")
    assert out.flatten().tolist() == [1] + [2] * 7
    close(example.add(x.bfloat16(), x.bfloat16(), backend="host"), 2 * x.bfloat16())


def test_a_plain_launch_runs_inside_torch_compile(ops, randn, compiled):
    kernel = ops.square.variant(dtype="float32")

    def launches(x):
        out = torch.full_like(x, torch.nan)
        kernel(x.sin(), out, 2.0, x.numel(), threads=x.numel())
        kernel.bind(out.clone(), out, 1.0, x.numel(), threads=x.numel())()
        return out + 1

    function = compiled(launches, fullgraph=False)
    for size in (5, 5, 5, 9, 300):
        x = randn(size)
        close(function(x), 4 * x.sin() ** 4 + 1)


def test_numpy_arrays_and_options_end_the_graph_and_run(ops):
    function = torch.compile(lambda x: ops.square.op(x + 1, backend="host") + 1, backend="aot_eager")
    assert function(np.ones(2, "f")).tolist() == function(torch.ones(2)).tolist() == [5, 5]


def test_torch_op_takes_parameters_that_are_called_in_or_is(ops, backend, device, compiled):
    ramp = ops.ramp.torch_op(f"tests::ramp_{backend}", threads=lambda out, step, n: n)
    histogram = ops.histogram.torch_op(f"tests::histogram_{backend}", grid=1)

    def both():
        out, counts = torch.empty(3, device=device), torch.zeros(5, device=device, dtype=torch.int32)
        ramp(out, 2.0, 3)
        histogram(in_=out.int(), counts=counts, n=3, bins=5)
        return counts

    assert both().tolist() == compiled(both)().tolist() == [1, 0, 1, 0, 1]


def test_torch_op_bumps_versions_and_is_seen_by_modes_however_often_it_is_called(ops, randn, backend, device):
    op = ops.accumulate.torch_op(f"tests::accumulate_{backend}", threads=lambda total, x, n: n)
    total, x = torch.zeros(4, device=device), randn(4)
    for count in range(1, 5):
        op(total, x, 4)
        assert total._version == count
    op(total, torch._neg_view(x), 4)
    with Recorder() as recorder:
        op(total, x, 4)
    close(total, 4 * x)
    assert isinstance(op, torch.library.CustomOpDef) and op._opoverload in recorder.seen
    op.register_kernel(device, lambda total, x, n: total.zero_() is None or None)
    op(total, x, 4)
    assert not total.any()


@on_cuda_and_cpu
def test_torch_op_takes_accessors_and_complex_numbers(op_project, backend, device):
    views, x = op_project.module("views"), torch.randn(3, 4, device=device)
    transpose = views.transpose.torch_op(f"tests::transpose_{backend}", grid=lambda x, out: tuple(x.shape), block=1)
    rotate = views.rotate.torch_op(f"tests::rotate_{backend}", grid=lambda values, by: len(values), block=1)
    for _ in REPEATS:
        out, values = torch.full((4, 3), torch.nan, device=device), torch.view_as_complex(x.reshape(6, 2).clone())
        transpose(x, out)
        rotate(values, 1j)
        close((out, values), (x.T, torch.view_as_complex(x.reshape(6, 2)) * 1j))


@pytest.mark.gpu
@pytest.mark.parametrize("is_given", [False, True])
def test_an_op_and_its_copies_and_zeros_are_on_the_callers_stream(ops, is_given):
    stream, values = torch.cuda.Stream(), torch.zeros(40, 50, device="cuda", dtype=torch.int32)
    for round_ in range(1, 5):
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            torch.cuda._sleep(20_000_000)
            values.fill_(round_)
            counts = None if is_given else ops.histogram.op(values.T, 5)
        counts = ops.histogram.op(values.T, 5, stream=stream) if is_given else counts
        stream.synchronize()
        assert counts.tolist() == [2000 * (index == round_) for index in range(5)]


@pytest.mark.gpu
@pytest.mark.parametrize("calls_before", [0, 3])
def test_an_op_is_captured_in_a_cuda_graph(ops, calls_before):
    square, x = lux.op(ops.square, **SQUARE), torch.zeros(30, 20, device="cuda")
    for _ in range(calls_before):
        square(x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        counts = ops.histogram.op(square(square(x).T).int(), 20)
    for value in (2, 1):
        x.fill_(value)
        graph.replay()
        assert counts[value**4] == counts.sum() == 600


@pytest.mark.gpu
def test_an_op_trains_under_inductors_cuda_graphs(example):
    function = torch.compile(lambda x: example.softmax(2 * x).square().sum(), fullgraph=True, mode="reduce-overhead")
    for _ in REPEATS:
        x = torch.randn(64, 100, device="cuda", requires_grad=True)
        close(*(torch.autograd.grad(loss, x)[0].clone() for loss in (function(x), (2 * x).softmax(1).square().sum())))


@on_cuda_and_cpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("shape", [(3, 1), (1000, 7), (2, 50, 128), (9, 1024), (5, 4099), (2, 40_000)])
def test_softmax_and_its_gradient_match_pytorchs(example, device, dtype, shape):
    x, gradient = torch.randn(2, *shape, device=device, dtype=dtype)
    wide = x.float().requires_grad_()
    for _ in REPEATS:
        ours, theirs = example.softmax(x.requires_grad_()), wide.softmax(-1)
        close(ours, theirs.to(dtype))
        tolerance = 8 * torch.finfo(dtype).eps * theirs.max().item()
        expected = torch.autograd.grad(theirs, wide, gradient.float())[0]
        close(torch.autograd.grad(ours, x, gradient)[0].float(), expected, rtol=0, atol=4 * tolerance)


@on_cuda_and_cpu
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_the_migrated_extension_matches_pytorch(migrated_extension, device, dtype):
    project, python = migrated_extension
    exec(python, names := {})
    for columns, activation in [(100, "none"), (1000, "relu")] * 3:
        x = torch.randn(9, 1024, device=device, dtype=getattr(torch, dtype))[:, 3 : 3 + columns]
        torch.full_like(x, torch.nan)  # The allocator gives this memory to the output next.
        expected = torch.nn.functional.rms_norm(x.float(), (columns,), eps=1e-6)
        expected = expected.relu() if activation == "relu" else expected
        with project.lux.options(jit=False):
            close(names["rms_norm"].op(x, activation), expected.to(x.dtype))
            close(names["forward"](x, activation == "relu"), expected.to(x.dtype))


@pytest.mark.gpu
def test_cupys_arrays_give_cupys_arrays_on_its_stream(ops):
    cupy = pytest.importorskip("cupy")
    stream = cupy.cuda.Stream(non_blocking=True)
    for _ in REPEATS:
        x = cupy.random.randint(0, 5, (40, 50), cupy.int32)
        expected = cupy.bincount(x.ravel()).tolist()
        with stream:
            current = ops.histogram.op(x.T, 5)
        given = ops.histogram.op(x[::-1], 5, stream=stream)
        stream.synchronize()
        assert (type(current), current.tolist(), given.tolist()) == (cupy.ndarray, expected, expected)
        wide = x.astype("f")[:, 3:20]
        assert (ops.add_bias.op(wide, wide[0]) == wide + wide[0]).all()


@pytest.mark.parametrize("backend", ["host", CUDA])
def test_the_native_launcher_reads_a_tensor_as_its_attributes_say(make_function, device):
    if not hasattr(torch.Tensor, "__dlpack_c_exchange_api__"):
        pytest.skip("this PyTorch has no exchange API")
    read = Bench(make_function).reading(torch.Tensor.__dlpack_c_exchange_api__)
    for dtype in (torch.float16, torch.bool, torch.complex128, torch.float8_e4m3fn):
        whole = torch.empty(2, 3, 4, dtype=dtype, device=device)
        views = [whole, whole[1], whole[:, :1], whole[:1, :1], whole[..., ::2], whole.permute(2, 1, 0), whole[0, 0, 1]]
        for view in [*views, whole[:0].mT, whole[:1].expand(5, 3, 4), whole.as_strided((1, 4, 1), (99, 1, 7))]:
            address, _, *others = read(view)
            assert address == view.data_ptr()
            assert others == [view.nbytes, view.is_contiguous(), view.ndim, tuple(view.shape), view.stride()]
    assert read(torch.eye(2, device=device).to_sparse()) is DECLINED


def doubling(result_type):
    """The files and the table of a package, one of whose releases changes the type of an output."""
    files = {
        "kernels/k.cu": f"__global__ void k(const float* x, {result_type}* out) {{ *out = 2 * *x; }}",
        "PKG/reference.py": "def k(x, out):\n    out[:] = 2 * x",
    }
    table = (
        '[tool.lux.kernels.k]\nreference = "PKG.reference:k"\nop = { inputs.x = "1", outputs.out = "1", threads = 1 }'
    )
    return files, EXTERNAL + ONE_TARGET + table


def test_an_operators_name_changes_with_its_kernel_and_not_with_its_targets(sample, monkeypatch):
    project = sample(*doubling("float"))
    module = project.module("k")

    def rebuilt():
        project.build()
        shutil.rmtree(project.output / "__pycache__", ignore_errors=True)
        return importlib.reload(module).k.op.torch_op()

    first = module.k.op.torch_op()
    monkeypatch.setenv("LUX_CUDA_TARGETS", "compute_80")
    assert rebuilt() is first
    project.write(doubling("int")[0])
    upgraded = rebuilt()
    assert upgraded.name() != first.name()
    with lux.options(backend="host"):
        close((first(torch.ones(1)), upgraded(torch.ones(1))), (torch.tensor([2.0]), torch.tensor([2]).int()))


@pytest.mark.gpu
def test_an_upgrade_is_right_under_inductors_warm_cache(sample, tmp_path):
    code = """
        import torch
        from PKG._kernels.k import k
        print(float(torch.compile(lambda x: k.op(x) + 4, fullgraph=True)(torch.ones(1, device="cuda"))))
    """
    project = sample(*doubling("float"))
    for result_type in ("float", "int"):
        project.write(doubling(result_type)[0])
        project.build()
        assert project.python(code, TORCHINDUCTOR_CACHE_DIR=tmp_path).split()[-1] == "6.0"


def test_operators_have_the_same_names_in_each_process_whatever_their_order(op_project):
    code = f"""
        from {op_project.name}._kernels import k, lux

        def scaling(factor):
            backward = lambda grad_out: {{"x": factor * grad_out}}
            return lux.op(k.square, inputs={{"x": "n"}}, outputs={{"out": "n"}}, threads="n", backward=backward)

        ops = [scaling(2), scaling(5), k.square.op, k.square.variant(dtype="float16").op]
    """
    exec(dedent(code), namespace := {"__name__": "__main__"})
    names = [op.torch_op().name() for op in namespace["ops"]]
    printed = op_project.python(code + "    import torch; print(*[op.torch_op().name() for op in ops[::-1]])")
    assert printed.split()[-4:] == names[::-1] and len(set(names)) == 4


@pytest.mark.webgpu
def test_compiled_kernels_with_one_signature_have_their_own_operators():
    def adding(number):
        text = f"""
            @group(0) @binding(0) var<storage, read> x: array<f32>;
            @group(0) @binding(1) var<storage, read_write> out: array<f32>;
            @compute @workgroup_size(1) fn main() {{ out[0] = x[0] + {number}; }}
        """
        kernel = lux.compile(lux.KernelSource.from_string(text, lux.Language.WGSL))
        return kernel, lux.op(kernel, inputs={"x": "1"}, outputs={"out": "1"}, threads=1).torch_op()

    (kernel, add_one), (_, add_two) = adding(1), adding(2)
    assert (add_one(torch.ones(1)).item(), add_two(torch.ones(1)).item()) == (2, 3)
    kernel.close()
    assert adding(1)[1] is add_one and add_one(torch.ones(1)).item() == 2


def test_ops_that_share_an_operator_keep_their_own_backward(ops, randn, compiled):
    def scaling(layer):
        return lux.op(ops.square, **SQUARE, backward=lambda grad_out: {"x": layer["weight"] * grad_out})

    x, first, second = randn(3, requires_grad=True), scaling({"weight": 2.0}), scaling({"weight": 5.0})
    assert first.torch_op() is second.torch_op()
    for prepare in (lambda op: op, torch.func.vmap, lambda op: compiled(lambda x: op(x))):
        for op, weight in ((first, 2.0), (second, 5.0)):
            assert torch.autograd.grad(prepare(op)(x[None]).sum(), x)[0].tolist() == [weight] * 3
    with pytest.raises(lux.ArgumentError, match="differs only in the objects that it holds"):
        first.torch_op()(x, 1.0).sum().backward()


def test_an_op_that_is_made_for_each_call_is_not_kept(ops, randn, device):
    x, made = randn(3, requires_grad=True), []

    def step(factor):
        table = {"inputs": {"x": "n"}, "outputs": {"out": "n"}, "values": {"factor": factor}, "threads": "n"}
        op = lux.op(ops.square, **table, backward=lambda x, grad_out: {"x": 2 * factor * x * grad_out})
        close(torch.autograd.grad(op(x).sum(), x)[0], 2 * factor * x)
        made.append(weakref.ref(op))

    step(1.0)
    with torch.autocast(device):
        step(2.0)
    for _ in REPEATS:
        with Recorder():
            step(3.0)
    gc.collect()
    assert [op() for op in made[:-1]] == [None] * 5


@pytest.mark.parametrize("options", [{}, {"jit": True}])
def test_compiled_autograd_runs_an_ops_backward(ops, randn, device, options):
    compiler = torch.compile(backend="aot_eager", fullgraph=not options)
    for factor in (2.0, 3.0):
        x = randn(3, 4, requires_grad=True)
        with lux.options(**options):
            loss = ops.square.op(ops.add_bias.op(x), factor).sum()
        with torch._dynamo.compiled_autograd._enable(compiler):
            loss.backward()
        close(x.grad, 2 * factor * x)


def test_an_op_notices_functionalization_however_often_it_was_called(ops, randn):
    x = randn(4)
    for _ in REPEATS:
        ops.square.op(x)
    torch._enable_functionalization(reapply_views=True)
    try:
        result = ops.square.op(x)
    finally:
        torch._disable_functionalization()
    close(result, x * x)


def test_inductor_is_told_to_keep_the_layouts_of_inputs(ops):
    assert {tag.name for tag in ops.accumulate.op.torch_op().tags} & {"needs_exact_strides", "needs_fixed_stride_order"}


def test_another_thread_may_import_while_an_op_is_compiled(ops, randn, compiled):
    def keep_importing():
        while not is_done.wait(1e-4):
            names.append(f"imported_{len(names)}")
            sys.modules[names[-1]] = sys

    x, names, is_done = randn(5), [], threading.Event()
    thread, interval = threading.Thread(target=keep_importing), sys.getswitchinterval()
    function = compiled(lambda x: ops.square.variant().op(x), backend="eager")
    sys.setswitchinterval(1e-4)
    thread.start()
    try:
        close(function(x), x * x)
    finally:
        is_done.set()
        thread.join()
        sys.setswitchinterval(interval)
        for name in names:
            del sys.modules[name]
