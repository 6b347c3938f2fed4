"""Functions in the real PyTorch and JAX."""

import copy
import io
import os

import numpy as np
import pytest

import lux_runtime as lux
from support import assert_close, needs_nvrtc, on_cuda_and_cpu

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Other tests share the GPU.
torch = pytest.importorskip("torch")
jax = pytest.importorskip("jax")
jnp = jax.numpy
pytestmark = [needs_nvrtc, pytest.mark.filterwarnings("ignore::DeprecationWarning")]
close = torch.testing.assert_close
REPEATS = range(4)  # The third call takes the fast path.


@pytest.fixture
def randn(device, backend, monkeypatch):
    if backend == "host":
        monkeypatch.setenv("LUX_BACKEND", "host")
    torch.manual_seed(0)
    torch.compiler.reset()
    return lambda *shape, **options: torch.randn(*shape, device=device, **options)


class Counter:
    """A backend of torch.compile that counts its graphs."""

    def __init__(self):
        self.count = 0

    def __call__(self, graph, inputs):
        self.count += 1
        return graph


class Model(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def test_eager_calls_with_views_layouts_and_mutation(functions, randn):
    for n in (4, 5, 6, 200, 7):
        x, total = randn(n, 6), randn(6, n)
        close(functions.quartic(x.T, 0.5), 0.5 * x.T**4)
        close(functions.corner(x, 3), x[-3:, ::2].T ** 2)
        expected, version = total + x.T**2, total._version
        functions.add_square(total, x.T)
        close(total, expected)
        assert total._version > version


@pytest.mark.parametrize("is_compiled", [False, True])
def test_gradients_with_optional_inputs_and_outputs(functions, randn, compiled, is_compiled):
    def loss(x, bias, with_twice, shifted=functions.shifted, quartic=functions.quartic):
        out, twice = shifted(x, bias, with_twice=with_twice)
        return quartic(out, 0.5).sum() + (0 if twice is None else twice.sin().sum())

    def plain_shifted(x, bias, with_twice):
        out = x if bias is None else x + bias
        return out, 2 * out if with_twice else None

    ours = compiled(loss, dynamic=True) if is_compiled else loss
    for rows, has_bias, with_twice in [(3, True, True), (4, True, True), (30, True, True), (5, False, False)]:
        inputs = [randn(rows, 7, requires_grad=True), randn(7, requires_grad=True)][: 1 + has_bias]
        arguments = (*inputs, None)[:2]
        expected = loss(*arguments, with_twice, plain_shifted, lambda x, factor: factor * x**4)
        gradients = torch.autograd.grad(ours(*arguments, with_twice), inputs)
        close(gradients, torch.autograd.grad(expected, inputs), rtol=1e-4, atol=1e-4)


def test_compiled_calls_with_views_tuples_and_mutation(functions, randn, compiled):
    def step(total, x, count):
        functions.add_square(total, x)
        return functions.corner(total, count) + 1, *functions.row_maxima(x)

    ours = compiled(step, dynamic=True)
    for rows, count in [(5, 2), (6, 3), (9, 4)]:
        total, x = randn(rows, 8), randn(rows, 8)
        expected = total + x**2
        corner, value, where = ours(total, x, count)
        close((total, corner, value), (expected, expected[-count:, ::2].T ** 2 + 1, x.max(1).values))
        assert torch.equal(where.long(), x.argmax(1))


def test_only_a_branch_that_can_change_an_output_costs_a_compile(functions, randn):
    head = lux.function(lambda x: functions.quartic(x if x.shape[0] < 100 else x[:100]))
    for n in (5, 500) * 4:  # The choice between two fast paths must not cost one either.
        functions.quartic(randn(n), 1.0)
    for function, count in ((functions.quartic, 1), (head, 2)):
        counter = Counter()
        ours = torch.compile(Model(function), backend=counter, dynamic=True, fullgraph=True)
        for n in (5, 50, 500, 7, 700):
            x = randn(n)
            close(ours(x), x[: 100 if function is head else n] ** 4)
        assert counter.count == count
        torch.compiler.reset()


@on_cuda_and_cpu
@pytest.mark.parametrize(("sizes_the_output", "graphs"), [(False, 1), (True, 2)])
def test_a_compile_loads_no_variant_of_a_branch_that_is_not_taken(ops, randn, monkeypatch, sizes_the_output, graphs):
    def team_for(n):
        return ops.conv.variant(WIDTH=2, VECTOR=n % 8 == 0).load().constants["team"]

    @lux.function
    def squares(x):
        team = team_for(x.size)
        return ops.square.op(x[: team // 32] if sizes_the_output else x)

    loaded, load = [], type(ops.conv)._kernel

    def noting_load(variant, *args, **keywords):
        loaded.append(variant)
        return load(variant, *args, **keywords)

    monkeypatch.setattr(type(ops.conv), "_kernel", noting_load)
    counter = Counter()
    ours = torch.compile(Model(squares), backend=counter, dynamic=True, fullgraph=True)
    ours(randn(16))
    assert ops.conv.variant(WIDTH=2, VECTOR=True) in loaded
    assert ops.conv.variant(WIDTH=2, VECTOR=False) not in loaded
    for n in (24, 9, 11):
        x = randn(n)
        close(ours(x), squares(x))
    assert counter.count == graphs


@on_cuda_and_cpu
def test_a_dynamic_export_serves_each_branch_and_a_minimum(functions, ops, randn):
    table = {"inputs": {"x": "count"}, "outputs": {"out": "m"}, "threads": "m"}
    head = lux.op(ops.square, **table, values={"m": "min(count, 64)", "n": "m", "factor": 1})
    model, saved = Model(lambda x: head(functions.quartic(x))), io.BytesIO()
    torch.export.save(torch.export.export(model, (randn(8),), dynamic_shapes=[{0: torch.export.Dim("n")}]), saved)
    loaded = torch.export.load(io.BytesIO(saved.getvalue())).module()
    for n in (5, 300):
        x = randn(n)
        close(loaded(x), x[:64] ** 8)


def test_the_operator_passes_opcheck_and_vmap(functions, randn):
    x = randn(3, 5, requires_grad=True)
    torch.library.opcheck(functions.quartic.torch_op(), (x, 2.0))
    close(torch.func.vmap(torch.func.grad(lambda row: functions.quartic(row).sum()))(x), 4 * x**3)


def test_copies_of_a_layer_share_one_compile(functions, ops, randn):
    op = lux.op(ops.square, inputs={"x": "*n"}, outputs={"out": "*n"}, scalars={"factor": 1.0}, threads="n")
    for function, power in ((op, 2), (functions.quartic, 4)):
        counter, layer, x = Counter(), Model(function), randn(4)
        for _ in range(12):
            close(torch.compile(copy.deepcopy(layer), backend=counter, fullgraph=True)(x), x**power)
        assert counter.count == 1


def test_autocast_casts_only_what_the_body_refuses(functions, randn, device, compiled):
    x, bias = randn(3, 4).half(), randn(4)
    for shifted in (functions.shifted, compiled(functions.shifted.__call__)):
        for _ in REPEATS:
            with torch.autocast(device, torch.float16):
                close(shifted(x, bias)[0], x.float() + bias)
                close(shifted(x, bias.half())[0], x + bias.half())


def test_a_body_follows_pytorchs_settings_its_seed_and_a_layers_state(ops, randn, device):
    layer, ones = torch.nn.Linear(1, 1, bias=False), torch.ones(1, device=device)

    @lux.function
    def function(x):
        factor = layer.weight.item() + 10 * layer.training + 100 * (torch.get_default_dtype() == torch.float64)
        return ops.square.op(x, factor)

    def results(function=function):
        return {function(ones).item() for _ in REPEATS}

    for weight, is_training in [(1, True), (2, True), (2, False)]:
        torch.nn.init.constant_(layer.train(is_training).weight, weight)
        assert results() == {weight + 10 * is_training}
    torch.set_default_dtype(torch.float64)
    try:
        assert results() == {102}
    finally:
        torch.set_default_dtype(torch.float32)
    drawing = lux.function(lambda x: ops.square.op(x, torch.rand(()).item()))
    assert len(results(drawing)) == len(REPEATS)


def test_a_compiled_graph_never_misreads_an_output_whose_dtype_has_changed(ops, randn, compiled):
    dtype = "float32"
    function = lux.function(lambda x: ops.square.op(x).view(dtype))
    ours, x = compiled(lambda x: function(x) + 1), randn(4)
    close(ours(x), x**2 + 1)
    dtype = "int32"
    with pytest.raises(lux.ArgumentError, match="compile the model again"):
        ours(x)


@pytest.mark.gpu
def test_a_cuda_graph_replays_a_function(functions):
    x, graph = torch.randn(6, 8, device="cuda"), torch.cuda.CUDAGraph()
    for _ in REPEATS:
        functions.shifted(functions.corner(x, 3), with_twice=True)
    with torch.cuda.graph(graph):
        _, twice = functions.shifted(functions.corner(x, 3), with_twice=True)
    for _ in REPEATS:
        x.normal_()
        graph.replay()
        close(twice, 2 * x[-3:, ::2].T ** 2)


@pytest.mark.gpu
def test_cupys_arrays_on_either_path(functions):
    cupy = pytest.importorskip("cupy")
    for n in (4, 5, 6, 7):
        x = cupy.asarray(np.random.default_rng(n).standard_normal((n, 6), np.float32))
        assert_close(functions.quartic(x.T).get(), x.get().T ** 4)
        assert_close(functions.corner(x[::-1], 3).get(), x.get()[::-1][-3:, ::2].T ** 2)
        assert functions.squared_like(x.T).strides == x.T.strides


@pytest.fixture
def normal(device, randn):
    rng = np.random.default_rng(0)
    with jax.default_device(jax.devices(device)[0]):
        yield lambda *shape: jnp.asarray(rng.standard_normal(shape, np.float32))


@pytest.mark.parametrize("prepare", [lambda function: function, jax.jit], ids=["eager", "jit"])
def test_jax_runs_and_differentiates_a_function(functions, normal, prepare):
    def loss(x, bias):
        out, twice = functions.shifted(x, bias, with_twice=True)
        return functions.quartic(out, 0.5).sum() + jnp.sin(twice).sum()

    gradients = prepare(jax.grad(loss, (0, 1)))
    others = prepare(lambda x: (functions.corner(x, 3), functions.row_maxima(x), functions.shifted(x)))
    for rows in (4, 4, 4, 4, 30):
        x, bias = normal(rows, 7), normal(7)
        expected = 2 * (x + bias) ** 3 + 2 * jnp.cos(2 * (x + bias))
        for got, wanted in zip(gradients(x, bias), (expected, expected.sum(0)), strict=True):
            assert_close(got, wanted, 1e-4)
        corner, (value, where), (_, twice) = others(x)
        assert_close(corner, x[-3:, ::2].T ** 2)
        assert ((value == x.max(1)).all(), (where == x.argmax(1)).all(), twice) == (True, True, None)


def test_jax_needs_no_backward_behind_stop_gradient(functions, ops, normal):
    x = normal(3, 2)
    for constant in (ops.lengths.op, lambda x: functions.row_maxima(x)[0]):
        gradient = jax.grad(lambda x, constant=constant: (jax.lax.stop_gradient(constant(x))[:, None] * x).sum())
        assert_close(gradient(x), np.broadcast_to(constant(x)[:, None], x.shape))
        with pytest.raises(lux.ArgumentError, match="has no `backward`"):
            jax.grad(lambda x, constant=constant: constant(x).sum())(x)
