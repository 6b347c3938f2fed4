"""What JAX's programs hold for an op: under vmap, on meshes, in eager calls, and in XLA's command buffers."""

import ctypes
import os
import random
import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import lux_runtime as lux
from support import CPU, CUDA, EXTERNAL, assert_close, needs_nvrtc
from support.hopper import dropped

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Other tests share the GPU.
jax = pytest.importorskip("jax")
jnp = jax.numpy
pytestmark = needs_nvrtc
STREAM = 77
UNUSUAL = """
__device__ float factor;
__global__ void scaled(const float* x, float* out, int n) {
  if (threadIdx.x < n) out[threadIdx.x] = factor * x[threadIdx.x];
}
__global__ void sum_of_planes(const float* x, float* out, int planes, int rows) {
  const int row = blockIdx.x * blockDim.x + threadIdx.x;
  float total = 0;
  for (int plane = 0; row < rows && plane < planes; ++plane) total += x[plane * rows + row];
  if (row < rows) out[row] = total;
}
"""
UNUSUAL_TABLES = f"""{EXTERNAL}cuda.targets = ["compute_75"]
[tool.lux.kernels.k]
scaled.op = {{ inputs.x = "n", outputs.out = "n", threads = "n" }}
sum_of_planes.op = {{ inputs.x = "planes *rows", outputs.out = "*rows", independent = "rows", threads = "rows" }}
"""


@pytest.fixture
def normal(device):
    rng = np.random.default_rng(0)
    with jax.default_device(jax.devices(device)[0]):
        yield lambda *shape: jnp.asarray(rng.standard_normal(shape, np.float32))


@pytest.fixture
def compiles():
    """The list of programs that XLA compiles from now on."""
    found = []

    def note(event, seconds, **details):
        if event.endswith("backend_compile_duration"):
            found.append(details)

    jax.monitoring.register_event_duration_secs_listener(note)
    yield found
    jax.monitoring.unregister_event_duration_listener(note)


def targets_in(function, *args):
    return re.findall(r"custom_call @([\w.]+)", jax.jit(function).lower(*args).as_text())


def test_vmap_of_an_independent_op_is_one_call(ops, normal):
    x, bias = normal(3, 4, 2, 5), normal(5)
    twice = jax.vmap(jax.vmap(ops.add_bias.op, (1, None)), (1, None), out_axes=2)
    assert_close(twice(x, bias), (x + bias).transpose(2, 0, 1, 3))
    value, where = jax.vmap(ops.largest.op, -1)(x)
    assert (value == x.max(2).transpose(2, 0, 1)).all() and (where == x.argmax(2).transpose(2, 0, 1)).all()
    gradients = jax.vmap(jax.grad(lambda x, bias: ops.square.op(ops.add_bias.op(x, bias)).sum(), (0, 1)), (0, None))
    jax.tree.map(assert_close, gradients(x, bias), (2 * (x + bias), 2 * (x + bias).sum((1, 2))))
    assert jax.vmap(ops.square.op)(x[:0]).shape == (0, 4, 2, 5)
    for function in (twice, gradients):
        assert "while" not in jax.jit(function).lower(x, bias).as_text()
    assert len(targets_in(twice, x, bias)) == 1


def test_vmap_repeats_an_input_that_has_no_batch_and_loops_over_a_shared_one(ops, example, normal):
    x, y, biases = normal(4, 3), normal(3), normal(4, 3)
    assert_close(jax.vmap(example.add, (None, 0))(y, x), x + y)
    assert_close(jax.grad(lambda y: (jax.vmap(example.add, (None, 0))(y, x) * x).sum())(y), x.sum(0))
    assert_close(jax.vmap(ops.add_bias.op, (None, 0))(x, biases), x + biases[:, None])


@pytest.mark.cpu
def test_the_independent_axes_need_not_be_the_first(sample):
    op = sample({"kernels/k.cu": UNUSUAL}, UNUSUAL_TABLES).module("k").sum_of_planes.op
    x = np.random.default_rng(0).standard_normal((4, 3, 2), np.float32)
    with lux.options(backend="cpu"):
        assert_close(jax.vmap(op)(jax.device_put(x, jax.devices("cpu")[0])), x.sum(1))


def test_sharding_is_kept_along_independent_axes_and_is_right_along_others(op_project):
    code = """
        import jax, numpy as np
        from jax.sharding import AxisType, NamedSharding, PartitionSpec as P
        from PKG._kernels.k import add_bias, lengths, square
        from PKG.functions import quartic
        x, bias = np.random.default_rng(0).standard_normal((8, 4, 2), "f"), np.array([1, 2], "f")
        ours = lambda x, bias: square.op(add_bias.op(x, bias))
        gradient = jax.grad(lambda x, bias: ours(x, bias).sum(), (0, 1))
        close = lambda got, wanted: np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-5)
        for kind in (AxisType.Explicit, AxisType.Auto):
            mesh = jax.make_mesh((2, 2), ("a", "b"), axis_types=(kind,) * 2)
            split = lambda *spec: jax.device_put(x, NamedSharding(mesh, P(*spec)))
            rows, tiles = split(("a", "b")), split("a", "b")
            assert ours(tiles, bias).sharding.is_equivalent_to(tiles.sharding, 3)
            close(ours(tiles, bias), (x + bias) ** 2)
            close(ours(split("a", None, "b"), bias), (x + bias) ** 2)
            with jax.set_mesh(mesh):
                for function in (ours, jax.vmap(ours, (0, None)), lambda *args: gradient(*args)[0]):
                    compiled = jax.jit(function).lower(rows, bias).compile()
                    assert compiled(rows, bias).sharding.is_equivalent_to(rows.sharding, 3)
                    assert "all-gather" not in compiled.as_text()
                close(jax.jit(jax.vmap(ours, (0, None)))(rows, bias), (x + bias) ** 2)
                for function, given in ((gradient, rows), (jax.jit(gradient), split("a", None, "b"))):
                    jax.tree.map(close, function(given, bias), (2 * (x + bias), 2 * (x + bias).sum((0, 1))))
                scanned, _ = jax.lax.scan(lambda x, _: (add_bias.op(x, bias), None), rows, length=3)
                close(scanned, x + 3 * bias)
                close(jax.jit(jax.vmap(lengths.op))(rows), np.hypot(x[..., 0], x[..., 1]))
                close(jax.jit(jax.grad(lambda x: quartic(x).sum()))(rows), 4 * x**3)
        print("done")
    """
    assert op_project.python(code, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES=4).split()[-1] == "done"


def test_an_eager_call_compiles_nothing_for_a_new_scalar(ops, functions, normal, compiles):
    x = normal(7)
    gradient = jax.grad(lambda x, factor: ops.square.op(x, factor).sum())

    def step(factor):
        return ops.square.op(x, factor), functions.quartic(x, factor), gradient(x, factor)

    step(0.5)
    jax.jit(lambda x: x + 1)(x)
    assert compiles
    compiles.clear()
    factors = [1.5, -0.0, 0.0, 1.5, 1.5, *np.linspace(2, 3, 30).tolist()]
    with ThreadPoolExecutor(3) as threads:
        from_threads = list(threads.map(partial(ops.square.op, jax.device_put(x, x.device)), factors))
    assert len(compiles) <= 2  # Another placement has its own.
    compiles.clear()
    results = list(map(step, factors))
    assert not compiles
    x = np.asarray(x)
    for factor, result, from_a_thread in zip(factors, results, from_threads, strict=True):
        assert_close([*result, from_a_thread], [factor * x**2, factor * x**4, 2 * factor * x, factor * x**2])
    assert np.signbit(results[1][0]).all() and not np.signbit(results[2][0]).any()


def test_a_repeated_eager_call_gives_what_the_first_does(ops, normal):
    x, other = normal(3, 3), normal(3)
    calls = [
        ((x, other), {}),
        ((x, None), {}),
        ((x,), {"bias": other}),
        ((other, other), {}),
        ((x, np.ones(3, "f")), {}),
    ]
    for args, keywords in calls * 3:
        bias = (*args, *keywords.values())[1]
        assert_close(ops.add_bias.op(*args, **keywords), args[0] + (0 if bias is None else bias))
    for _ in range(3):
        assert_close(ops.square.op(x, factor=2.0) - ops.square.op(x, factor=3.0), -x * x)
        with pytest.raises(lux.ArgumentError, match="bias needs to be of float32"):
            ops.add_bias.op(x, other.astype("float16"))
        with pytest.raises(lux.ArgumentError, match="cannot be changed"):
            ops.square.op(x, out=x)
    with pytest.raises(lux.LuxError, match=r"use jax\.jit"), lux.capture():
        ops.add_bias.op(x, other)


def test_an_eager_call_follows_jaxs_settings(ops, normal):
    x = normal(3)
    assert not ops.square.op(x).committed
    with jax.disable_jit():
        assert_close(ops.square.op(x), x * x)
    with jax.debug_nans(), pytest.raises(FloatingPointError):
        ops.square.op(x, float("nan")).block_until_ready()
    assert_close(jax.jit(lambda: ops.square.op(x, 2.0))(), 2 * x * x)


def test_an_eager_call_works_after_all_arrays_were_deleted(ops, normal):
    from lux_runtime.ops.jax import eager

    ops.square.op(normal(3)).block_until_ready()
    for tickets in eager._idle_tickets.values():
        for ticket in tickets:
            ticket.array.delete()
    x = normal(3)
    assert_close(ops.square.op(x), x * x)


def test_an_eager_function_reads_what_was_there_when_it_was_called(ops, normal):
    x, factor = normal(5), 1.0
    function = lux.function(lambda x: ops.square.op(x, factor))
    delayed = jax.jit(lambda x, big: x + 0 * (big @ big @ big)[0, 0])
    for _ in range(3):
        factor = 2.0
        result = function(delayed(x, normal(400, 400)))
        factor = 3.0
        assert_close(result, 2 * x * x)


def test_a_function_follows_what_it_reads_until_it_is_jitted(ops, normal):
    x, factor = normal(5), 1.0

    @lux.function
    def inner(x):
        return ops.square.op(x, factor)

    @lux.function
    def outer(x):
        return inner(x)

    for factor in (2.0, 3.0):
        for function in (outer, outer, outer, jax.vmap(outer), jax.jit(lambda x: outer(x))):
            assert_close(function(x), factor * x * x)


def on_a_mesh_of_one(function):
    mesh, whole = jax.sharding.Mesh([jax.config.jax_default_device], "rows"), jax.sharding.PartitionSpec()
    return jax.shard_map(function, mesh=mesh, in_specs=whole, out_specs=whole)


@pytest.fixture(params=["host", CPU, CUDA, pytest.param("cuda, never settled", marks=pytest.mark.gpu)])
def ones(request, monkeypatch):
    backend, _, is_never_settled = request.param.partition(", ")
    monkeypatch.setenv("LUX_BACKEND", backend)
    if is_never_settled:
        monkeypatch.setattr("lux_runtime.ops.jax.runner.Runner.settle", lambda *args: False)
    with jax.default_device(jax.devices("cuda" if backend == "cuda" else "cpu")[0]):
        yield jnp.ones((4, 3))


@pytest.mark.parametrize("transform", [jax.jit, jax.vmap, on_a_mesh_of_one])
def test_a_function_that_runs_late_has_the_values_of_its_trace(ops, ones, transform):
    factor = 2.0
    function = transform(lux.function(lambda x: ops.square.op(x, factor)))
    delayed = jax.jit(lambda x, big: x + 0 * (big @ big @ big)[0, 0])
    for _ in range(4):
        factor = 2.0
        result = function(delayed(ones, jnp.ones((800, 800))))
        factor = 3.0
        assert_close(result, 2 * ones)


def test_a_program_keeps_the_values_and_the_shapes_of_its_trace(ops, ones):
    x, factor, rows = ones, 2.0, 2
    function = lux.function(lambda x: ops.square.op(x[:rows], factor))
    jitted, jaxpr = jax.jit(lambda x: function(x)), jax.make_jaxpr(lambda x: function(x))(x)
    traced = jitted.trace(x)
    for factor, rows in [(3.0, 2), (4.0, 3)] * 3:
        assert_close(function(x), factor * x[:rows])
        assert_close(traced.lower().compile()(x), 2 * x[:2])
        assert_close(jitted(x), 2 * x[:2])
        assert_close(jax.core.eval_jaxpr(jaxpr.jaxpr, [], x)[0], 2 * x[:2])


def test_each_call_in_a_program_has_the_values_of_its_own_line(ops, ones):
    settings = {"factor": 1.0}
    function = lux.function(lambda x: ops.square.op(x, settings["factor"]))

    def scaled(x, factor):
        settings["factor"] = factor
        return function(x)

    assert_close(jax.jit(lambda x: scaled(x, 2.0) + scaled(x, 3.0))(ones), 5 * ones)


def test_an_eager_call_follows_a_function_that_only_a_trace_can_find(ops, ones, monkeypatch):
    x, factor = ones, 1.0
    monkeypatch.setitem(globals(), "hidden", lux.function(lambda x: ops.square.op(x, factor)))
    outer = lux.function(lambda x: globals()["hidden"](x))
    for factor in (2.0, 2.0, 2.0, 3.0):
        assert_close(outer(x), factor * x)


def test_a_program_draws_a_random_number_only_as_it_is_traced(ops, ones):
    function = lux.function(lambda x: ops.square.op(x, random.random()))
    for call, count in ((function, 4), (jax.jit(function), 1)):
        assert len({call(ones)[0, 0].item() for _ in range(4)}) == count


def test_a_program_loads_a_closed_kernel_again_unless_its_values_are_gone(ops, ones):
    x, factor = ones, 2.0
    jitted = jax.jit(lux.function(lambda x: ops.square.op(x, factor)))
    for _ in range(4):
        assert_close(jitted(x), 2 * x)
        ops.square.variant(dtype="float32").load().close()
    factor = 3.0
    if targets_in(jitted, x) == ["lux_runtime.replayed"]:  # A settled call keeps its kernels loaded.
        assert_close(jitted(x), 2 * x)
        return
    with pytest.raises(Exception, match="has changed since JAX traced it"):
        jitted(x).block_until_ready()


def test_a_repeated_program_takes_a_fast_path(ops, ones, monkeypatch):
    jitted = jax.jit(lux.function(lambda x: ops.square.op(x, 2.0)))
    for _ in range(2):
        jitted(ones).block_until_ready()
    monkeypatch.setattr("lux_runtime.ops.plan.Run.execute", None)
    assert_close(jitted(ones), 2 * ones)


# Settled calls


@ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.POINTER(ctypes.c_uint64))
def get_stream(arguments):
    arguments[3] = STREAM


API = np.full(11, ctypes.cast(get_stream, ctypes.c_void_p).value, np.uint64)


class Frame:
    """Those parts of XLA's call frame that a settled call reads."""

    def __init__(self, site, addresses):
        self.buffers = np.zeros((len(addresses), 6), np.uint64)
        self.buffers[:, 3] = addresses
        self.pointers = np.array([buffer.ctypes.data for buffer in self.buffers], np.uint64)
        self.words = np.zeros(22, np.uint64)
        self.words[[2, 9, 14]] = [
            array.ctypes.data for array in (API, self.pointers, self.pointers[len(site.inputs) :])
        ]
        self.address = self.words.ctypes.data


def site_of(function, *args):
    equation = jax.make_jaxpr(lambda *args: function(*args))(*args).eqns[-1]
    inner = equation.params.get("call_jaxpr")
    return (inner.eqns[0] if inner else equation).params["site"]


@pytest.mark.parametrize("name", ["op", "struct", "cleared", "workspace", "views", "nested", "tensor maps", "philox"])
def test_a_settled_call_launches_what_the_checked_path_does(ops, functions, hopper_functions, machine, name):
    from lux_runtime.ops.jax.runner import Runner
    from lux_runtime.ops.jax.xla_api import XlaBuffer

    x = np.ones((2, 3, 16), "f")
    function, *args = {
        "op": (partial(ops.square.op, factor=2.5), x),
        "struct": (ops.conv.op, x, x[0, :, :2]),
        "cleared": (partial(ops.histogram.op, bins=9), x.astype("i")),
        "workspace": (functions.quartic, x),
        "views": (partial(functions.corner, count=2), x[0]),
        "nested": (partial(functions.shifted, with_twice=True), x, x[0, 0]),
        "tensor maps": (hopper_functions.copied, x[0]),
        "philox": (hopper_functions.dropout, x, np.ones(4, "uint32")),
    }[name]
    site, driver = site_of(function, *args), machine(90, 90)
    runner = Runner(site.description)
    assert runner.settle(site, [0, 1])

    def work_of(run, memory):
        driver.launches.clear()
        for array in memory:
            array.fill(0xEE)
        run()
        driver.finish_all()
        return list(driver.launches), [array.tobytes() for array in memory]

    operands = (*site.inputs, *site.results)
    for ordinal in (0, 1, 1):
        memory = [driver.allocate(np.prod(operand.shape) * operand.dtype.itemsize, ordinal) for operand in operands]
        addresses = [array.ctypes.data for array in memory]
        buffers = [XlaBuffer(at, item.shape, item.dtype.name) for at, item in zip(addresses, operands, strict=True)]
        frame, misaligned = (Frame(site, [addresses[0] + offset, *addresses[1:]]) for offset in (0, 4))
        before = len(driver.modules), len(driver.allocations), driver.waits
        assert runner.settled[ordinal](frame.address)
        assert (len(driver.modules), len(driver.allocations), driver.waits) == before
        settled = work_of(partial(runner.settled[ordinal], frame.address), memory)
        assert settled[0] and settled == work_of(partial(runner.on_cuda, ordinal, buffers, STREAM), memory)
        assert not runner.settled[ordinal](misaligned.address)


def test_a_function_on_cuda_keeps_the_values_of_its_trace_or_raises(ops, machine):
    from lux_runtime.ops.jax.pinned import pinned_runner
    from lux_runtime.ops.jax.xla_api import XlaBuffer

    factor = 2.0
    site = site_of(lux.function(lambda x: ops.square.op(x, factor)), np.ones(4, "f"))
    driver, runner = machine(90), pinned_runner(site)
    runner.pin([0])
    memory = [driver.allocate(32, 0) for _ in range(2)]

    def launches(offset):
        driver.launches.clear()
        runner.on_cuda(0, [XlaBuffer(array.ctypes.data + offset, (4,), "float32") for array in memory], STREAM)
        return list(driver.launches)

    first = launches(0)
    assert first and launches(4)
    factor = 3.0
    assert [launches(0) for _ in range(3)] == [first] * 3
    with pytest.raises(lux.LaunchError, match="has changed since JAX traced it"):
        launches(4)


def test_a_jaxpr_refuses_arrays_of_other_shapes(ops):
    traced = jax.make_jaxpr(lambda x: ops.square.op(x))(np.ones(4, "f"))
    with pytest.raises(TypeError, match=r"traced with float32\[4\] for x"):
        jax.core.eval_jaxpr(traced.jaxpr, [], jnp.ones(3))


def test_a_call_that_a_replay_could_get_wrong_is_not_settled(ops, sample, machine):
    from lux_runtime.ops.jax.runner import Runner

    scaled = sample({"kernels/k.cu": UNUSUAL}, UNUSUAL_TABLES).module("k").scaled
    table = {"inputs": {"x": "n"}, "outputs": {"out": "n"}, "values": {"factor": 1.0}, "threads": "n"}
    may_copy = lux.op(ops.square, **table, requires="x.alignment >= 64")
    x = np.ones(4, "f")
    sites = [site_of(scaled.op, x), site_of(may_copy, x), site_of(ops.square.op, x[:0])]
    driver = machine(80)
    driver.variables["factor"] = driver.allocate(4, 0)
    assert [Runner(site.description).settle(site, [0]) for site in sites] == [False] * 3
    assert len(driver.allocations) == 1


@pytest.mark.gpu
def test_xla_replays_a_program_of_ops_on_new_buffers(ops, functions):
    def program(x, values, weight):
        for _ in range(3):
            x = jnp.tanh(ops.add_bias.op(functions.quartic(x, 0.5), x[0, 0]))
        extras = functions.shifted(x, with_twice=True)[1], functions.corner(x[0], 2), ops.histogram.op(values, 9)
        return ops.conv.op(x, weight), *extras, ops.square.op(x[:0])

    rng, jitted = np.random.default_rng(0), jax.jit(program)
    shapes = (2, 3, 16), (50,), (3, 2)
    calls = [[rng.uniform(0, 1, shape).astype("f") for shape in shapes] for _ in range(20)]
    calls = [(x, (9 * values).astype("i"), weight) for x, values, weight in calls]
    on_gpu = jax.device_put(calls)
    results = [jitted(*call) for call in on_gpu * 2]
    assert {"lux_runtime.replayed"} <= set(targets_in(program, *on_gpu[0]))
    with jax.default_device(jax.devices("cpu")[0]):
        for call, result in zip(calls * 2, results, strict=True):
            jax.tree.map(partial(assert_close, tolerance=1e-3), result, jitted(*call))


@pytest.mark.gpu
def test_a_program_sees_a_device_variable_change_and_outlives_a_closed_kernel(sample):
    k = sample({"kernels/k.cu": UNUSUAL}, UNUSUAL_TABLES).module("k")

    @jax.jit
    def program(x):
        for _ in range(6):
            x = k.sum_of_planes.op(jnp.stack([x, x]))
        return k.scaled.op(x)

    x = jnp.arange(4.0)
    with pytest.raises((RuntimeError, ValueError), match="variable factor"):
        program(x).block_until_ready()
    for value in (1, 2, 3):
        k.scaled.load("cuda").variable("factor").fill(value)
        assert_close(program(x), 64 * value * x)
        k.sum_of_planes.load("cuda").close()


@pytest.mark.gpu
def test_xla_replays_tensor_maps_random_states_and_dependent_launches(hopper_functions):
    if float(jax.devices()[0].compute_capability) < 9:
        pytest.skip("needs compute capability 9")

    def program(x, state):
        for _ in range(6):
            x = hopper_functions.copied(x, 64)
        chained = [hopper_functions.chain(x[0], 100, pdl)[0] for pdl in (True, False)]
        return hopper_functions.dropout(x, state), *chained

    rng, jitted = np.random.default_rng(0), jax.jit(program)
    calls = [(rng.standard_normal((24, 32), "f"), rng.integers(0, 99, 4, "uint32")) for _ in range(20)]
    on_gpu = jax.device_put(calls)
    assert set(targets_in(program, *on_gpu[0])) == {"lux_runtime.replayed"}
    for (x, state), (out, early, late) in zip(calls, [jitted(*call) for call in on_gpu], strict=True):
        assert_close(out, dropped(x, state, 0.5))
        assert_close(early, late)
