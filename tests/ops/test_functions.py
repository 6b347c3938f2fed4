"""Functions on NumPy's arrays and on ours, on every backend."""

import copy
import ctypes
import functools
import inspect
import math
import os
import pickle
import random
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from types import SimpleNamespace

import numpy as np
import pytest

import lux_runtime as lux
from fakes.kernels import POINT
from lux_runtime.launch import capture
from lux_runtime.ops.definition import MAX_PLANS
from lux_runtime.ops.op import definition_of
from support import assert_close, fresh, launcher_of, needs_nvrtc, normal, on_cuda_and_cpu, on_every_backend

pytestmark = needs_nvrtc
FACTOR = 2.0


@pytest.fixture(params=["NumPy", "device"])
def place(request, backend):
    """A function that gives an array of that kind. NumPy's run on the backend too."""
    with lux.options(backend=backend):
        yield np.asarray if request.param == "NumPy" else lambda array: lux.to_device(array, backend)


@pytest.fixture
def on_the_host():
    with lux.options(backend="host"):
        yield


@pytest.fixture
def scaled(ops, on_the_host):
    """A function that gives factor * x * x, for the body of another."""
    return lambda x, factor: ops.square.op(x, factor)


@on_every_backend
def test_a_function_makes_its_workspace_and_its_output(functions, place):
    for shape, factor in [((5,), 2.0), ((7,), 0.5), ((300,), 3), ((2, 3), 1.5), ((0, 3), 1.0), ((6,), -1.0)]:
        x = place(normal(*shape))
        out = functions.quartic(x, factor)
        assert (type(out), out.shape) == (type(x), shape)
        assert_close(np.asarray(out), factor * np.asarray(x) ** 4)


@on_every_backend
def test_a_function_calls_ops_and_may_return_none_for_an_output(functions, place):
    x, bias = normal(4, 5), normal(5)
    for _ in range(3):
        out, twice = functions.shifted(place(x), place(bias), with_twice=True)
        assert_close(np.asarray(twice), 2 * (x + bias))
        out, twice = functions.shifted(place(x))
        assert (np.array_equal(np.asarray(out), x), twice) == (True, None)


@on_every_backend
def test_views_reach_the_right_elements(functions, place):
    for rows, columns, count in [(6, 8, 2), (6, 8, 2), (5, 7, 3), (3, 1, 9), (4, 4, 0)]:
        x = normal(rows, columns)
        assert_close(np.asarray(functions.corner(place(x), count)), (x[-count:, ::2] ** 2).T)


@on_every_backend
def test_what_is_in_mutates_is_written_and_an_output_may_be_given(functions, place):
    x, total, out = normal(9), place(np.ones(9, "f")), place(np.full(9, np.nan, "f"))
    for _ in range(3):
        assert functions.add_square(total, place(x)) is None
        assert functions.quartic(place(x), out=out) is out
    assert_close(np.asarray(total), 1 + 3 * x**2)
    assert_close(np.asarray(out), x**4)


@on_every_backend
def test_a_capture_keeps_a_function(functions, backend):
    x = lux.to_device(normal(6, 8), backend)
    with lux.capture() as steps:
        out = functions.quartic(functions.corner(x, 3))
    for values in (normal(6, 8), normal(8, 6).T.copy() / 2):
        x.write(values)
        steps()
        assert_close(out.numpy(), values[-3:, ::2].T ** 8, 1e-4)


@on_cuda_and_cpu
def test_a_variant_a_struct_and_the_loaded_kernels_constants(functions, ops, backend):
    for length, taps, mode in [(8, 2, "plain"), (16, 2, "plain"), (9, 3, "relu"), (24, 2, "plain")]:
        x, weight = normal(4, 3, length)[::2], normal(3, taps)
        expected = ops.conv.op(x, weight, activate=mode == "relu", backend="host")
        assert_close(functions.convolve(x, weight, mode, backend=backend), expected)


@on_cuda_and_cpu
def test_an_array_like_another_has_its_layout(functions, backend):
    for order in [(0, 1, 2), (2, 0, 1), (1, 0, 2)]:
        x = normal(2, 3, 4).transpose(order)
        out = functions.squared_like(x, backend=backend)
        assert out.strides == x.strides
        assert_close(out, x**2)


def test_the_body_runs_once_for_each_path(scaled):
    runs = []

    @lux.function
    def function(x, factor):
        runs.append(1)
        return scaled(x, factor * x.size if x.size > 10 else math.ceil(factor))

    for n in (3, 20, 4, 30, 5, 40):
        assert_close(function(normal(n), n / 8), normal(n) ** 2 * (n * n / 8 if n > 10 else 1))
    assert len(runs) == 2


def test_a_body_that_needs_a_new_plan_at_each_call_is_right_and_keeps_few(scaled):
    function = lux.function(lambda x, factor: scaled(x, math.sqrt(factor)))
    for factor in range(MAX_PLANS + 20):
        assert_close(function(normal(3), factor), math.sqrt(factor) * normal(3) ** 2)
    assert len(definition_of(function)._keys) == MAX_PLANS


def test_what_the_body_raises_has_the_calls_numbers(functions, on_the_host):
    functions.quartic(normal(2, 2))
    for shape in [(1, 2, 3, 4), (4, 3, 2, 1)]:
        with pytest.raises(ValueError, match=rf"x has the shape \({', '.join(map(str, shape))}\)"):
            functions.quartic(normal(*shape))


def test_an_error_that_the_body_catches_is_a_branch_too(scaled):
    @lux.function
    def function(x, divisor):
        try:
            factor = 6 // divisor
        except ZeroDivisionError:
            factor = -1
        return scaled(x, factor)

    assert [function(np.ones(1, "f"), divisor)[0] for divisor in (0, 2, 0, 3)] == [-1, 3, -1, 2]


def test_no_plan_outlives_a_value_that_it_has_read(scaled, monkeypatch):
    local, table, settings = 1.0, {"factors": [1.0]}, SimpleNamespace(factor=1.0)
    monkeypatch.setenv("LUX_TEST_FACTOR", "1")

    def helper(options):
        return options.factor * float(os.environ["LUX_TEST_FACTOR"])

    function = lux.function(lambda x: scaled(x, FACTOR * local * table["factors"][0] * helper(settings)))
    results = [function(np.ones(1, "f"))[0] for _ in range(3)]
    monkeypatch.setitem(globals(), "FACTOR", 4.0)
    results.append(function(np.ones(1, "f"))[0])
    local = 2.0
    results.append(function(np.ones(1, "f"))[0])
    table["factors"][0] = 2.0
    results.append(function(np.ones(1, "f"))[0])
    settings.factor = 2.0
    results.append(function(np.ones(1, "f"))[0])
    monkeypatch.setenv("LUX_TEST_FACTOR", "2")
    results.append(function(np.ones(1, "f"))[0])
    assert results == [2, 2, 2, 4, 8, 16, 32, 64]


def test_a_body_that_counts_its_runs_into_a_launch_runs_each_time(scaled):
    count = 0

    @lux.function
    def function(x):
        nonlocal count
        count += 1
        return scaled(x, count)

    assert [function(np.ones(1, "f"))[0] for _ in range(4)] == [1, 2, 3, 4]


def test_a_body_that_draws_a_seed_draws_one_at_each_call(scaled):
    generator, expected = random.Random(0), random.Random(0)
    function = lux.function(lambda x: scaled(x, generator.randrange(1000)))
    assert [function(np.ones(1, "f"))[0] for _ in range(4)] == [expected.randrange(1000) for _ in range(4)]


def test_a_body_that_flips_what_it_reads_runs_each_time(scaled):
    state = {"sign": 1}

    @lux.function
    def function(x):
        state["sign"] = -state["sign"]
        return scaled(x, state["sign"])

    assert [function(np.ones(1, "f"))[0] for _ in range(6)] == [-1, 1] * 3


def test_a_cache_may_give_a_body_the_numbers_of_an_earlier_call(ops, on_the_host):
    block_for = functools.cache(lambda n: min(n, 1024))

    @lux.function
    def ramp(x, y):
        n = block_for(y.shape[0])
        out = lux.empty(n, "float32")
        ops.ramp(out, 1.0, n, threads=n)
        return out

    assert [len(ramp(x, normal(3))) for x in (normal(5), normal(5, 6), None, normal(5, 6, 7))] == [3] * 4


def test_an_exception_holds_real_numbers(on_the_host):
    class SizeError(Exception):
        pass

    @lux.function
    def function(x):
        error = SizeError(x.shape, {"size": x.size})
        error.rows = x.shape[0]
        raise error from KeyError(x.size)

    with pytest.raises(SizeError) as raised:
        function(normal(2, 3))
    error = raised.value
    assert (error.args, error.rows + 1, str(error.__cause__)) == (((2, 3), {"size": 6}), 3, "6")


def test_a_habit_from_pytorch_is_explained(on_the_host):
    for body in (lambda x: x.size(0), lambda x: x.is_contiguous()):
        with pytest.raises(TypeError, match="are no methods"):
            lux.function(body)(normal(3))


def test_each_launch_gets_a_raw_struct_as_it_was_then(fake_module, machine):
    class Point(ctypes.Structure):
        _fields_ = [("id", ctypes.c_char), ("weight", ctypes.c_double)]

    @lux.function
    def function(x):
        point, record = Point(), np.zeros((), POINT)
        for weight in (1, 2):
            point.weight = record["weight"] = weight
            for raw in (point, record):
                fake_module.values(True, 0, 0, 0, 0, 0, (0, 0, 0), raw, grid=1)

    driver = machine(90)
    for _ in range(3):
        function(lux.empty(1, "float32", "cuda"))
    assert [np.frombuffer(launch.parameters[-1], POINT)["weight"][0] for launch in driver.launches] == [1, 1, 2, 2] * 3


@on_every_backend
def test_a_written_slice_can_be_reshaped_where_that_needs_no_copy(ops, place):
    @lux.function(mutates=["qkv"])
    def add_to_queries(qkv, x):
        heads = qkv[:, :128].reshape(qkv.shape[0], -1, 64)
        for token in range(qkv.shape[0]):
            ops.accumulate.op(heads[token, 1], x)

    qkv, x = normal(3, 384), normal(64)
    placed = place(qkv.copy())
    add_to_queries(placed, place(x))
    qkv[:, 64:128] += x
    assert_close(np.asarray(placed), qkv)


def test_a_function_may_call_itself_and_from_many_threads(ops):
    @lux.function
    def power(x, count):
        return ops.square.op(x if count <= 1 else power(x, count - 1))

    def call(count):
        return power(np.full(count, -1.5), 1 + count % 3, backend="host")[-1]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(call, range(1, 40))) == [1.5**2 ** (1 + count % 3) for count in range(1, 40)]


def test_the_copy_of_an_object_whose_method_is_a_body_reads_its_own_attributes(scaled):
    class Layer:
        def __init__(self):
            self.factor, self.function = 2, lux.function(self.launch)

        def launch(self, x):
            return scaled(x, self.factor)

    layer = Layer()
    other = copy.deepcopy(layer)
    other.factor = 3
    assert [item.function(np.ones(1, "f"))[0] for item in (layer, other)] == [2, 3]


@on_every_backend
def test_launches_see_each_others_writes_through_views_of_a_workspace(ops, place):
    @lux.function
    def function(x):
        n = x.shape[1]
        workspace, row = lux.zeros((3, n), "float32"), lux.empty(n, "float32")
        ops.square(x[1], workspace[0], 1.0, n, threads=n)
        ops.square(workspace[0], row, 1.0, n, threads=n)
        ops.accumulate(workspace.view("int32").reshape(-1)[-n:].view("float32"), row, n, threads=n)
        return ops.square.op(workspace.T)

    for n in (64, 128, 64, 192):
        x = normal(2, n)
        assert_close(np.asarray(function(place(x))), np.stack([x[1] ** 4, 0 * x[1], x[1] ** 8], 1), 1e-4)


def test_a_plan_outlives_a_kernel_that_is_closed(ops, machine, launcher):
    driver, square = machine(90), fresh(ops, "square")
    function = lux.function(lambda x, y: square(x, y, 1.0, 4, threads=4), mutates=["y"])
    x, y = (lux.empty(4, "float32", "cuda") for _ in range(2))
    for module in (1, 2):
        for _ in range(3):
            function(x, y)
            assert driver.launches[-1].module == module
        square.load("cuda").close()


def test_each_kind_of_watch_is_a_part_of_a_fast_path(ops, machine, launcher, monkeypatch):
    table, variable, raw = dict.fromkeys(range(20), 1), ContextVar("factor", default=1), ctypes.c_int(1)

    class Settings:
        scale = 1.0
        shape = property(lambda self: (1, len(table)))
        unused = functools.cached_property(lambda self: 0)

        def factor(self):
            return self.scale * self.shape[0] if table else self.unused

    @lux.function(mutates=["y"])
    def function(x, y):
        factor = settings.factor() * table[7] * variable.get() * raw.value * len(os.getenv("LUX_TEST_FACTOR", "1"))
        square(x, y, factor, 4, threads=4)

    driver, square, settings = machine(90), fresh(ops, "square"), Settings()
    arrays = tuple(lux.empty(4, "float32", "cuda") for _ in range(2))
    changes = [lambda: setattr(Settings, "scale", 2.0), lambda: table.update({7: 2}), lambda: variable.set(2)]
    changes += [lambda: ctypes.memset(ctypes.byref(raw), 2, 1), lambda: monkeypatch.setenv("LUX_TEST_FACTOR", "12")]
    for count, change in enumerate(changes):
        function(*arrays), function(*arrays)
        assert (launcher_of(function._fast_path), function._fast_path(arrays, {})) == (launcher, None)
        assert driver.launches[-1].values("QQfi")[2] == 2**count
        change()
        assert function._fast_path(arrays, {}) is NotImplemented


def test_an_interrupted_trace_leaves_nothing_behind(scaled):
    @lux.function
    def function(x, stops):
        out = scaled(x, 2)
        if stops:
            raise KeyboardInterrupt
        return out

    with pytest.raises(KeyboardInterrupt):
        function(normal(3), True)
    assert not capture.open_captures
    assert_close(function(normal(3), False), scaled(normal(3), 2))


MISUSES = {
    "has no values": lambda k, x: np.sqrt(x),
    "has no values, so": lambda k, x: x * 2,
    "test for None with `is`": lambda k, x: x or None,
    "has no numpy": lambda k, x: x.numpy(),
    "returns its argument x": lambda k, x: x[1:],
    "needs to return an array that it has made": lambda k, x: x.size,
    "writes its out, which is the argument x": lambda k, x: k.square(lux.zeros_like(x), x, 1.0, 4, threads=4),
    "writes its total, which is the argument x": lambda k, x: k.accumulate.op(x, lux.zeros_like(x)),
    "Make it an argument": lambda k, x: k.square(x, np.ones(4, "f"), 1.0, 4, threads=4),
    "cannot record a copy from the host": lambda k, x: lux.to_device(np.ones(4)),
    "cannot record a bound launch": lambda k, x: k.square.bind(x, x, 1.0, 4, threads=4),
    "is no pointer": lambda k, x: k.lengths(x, lux.empty(2, "float32"), x[:2], 2, threads=2),
    "give stream= to it": lambda k, x: k.square(x, lux.empty_like(x), 1.0, 4, threads=4, stream=0),
    "For another shape, use reshape": lambda k, x: x.view(2, 2),
    "only where its strides need no copy": lambda k, x: lux.zeros((2, 3), "float32").T.reshape(-1),
    "cannot be reshaped to": lambda k, x: x.reshape(3, -1),
}


@pytest.mark.parametrize("message", MISUSES)
def test_what_a_plan_cannot_hold_is_an_error(ops, on_the_host, message):
    misuse = MISUSES[message]
    with pytest.raises((lux.ArgumentError, AttributeError), match=message):
        lux.function(lambda x: misuse(ops, x))(normal(4))


def test_what_escapes_from_a_body_cannot_be_used(ops, on_the_host):
    kept = []
    lux.function(lambda x: kept.extend((x, x.size)))(normal(4))
    array, size = kept
    for use in (lambda: ops.square.op(array), lambda: size + 1, lambda: int(size), lambda: array[1:]):
        with pytest.raises(lux.ArgumentError, match="means nothing outside it"):
            use()


def test_each_call_checks_its_scalars_and_its_overlaps(functions, ops, on_the_host):
    @lux.function
    def ramp(x, n):
        out = lux.empty_like(x)
        ops.ramp(out, 1.0, n, threads=1)
        return out

    x = normal(4)
    ramp(x, 4), functions.add_square(normal(4), x)
    with pytest.raises(lux.ArgumentError, match="an integer from -2147483648 to 2147483647"):
        ramp(x, 2**31)
    with pytest.raises(lux.ArgumentError, match="total is written, and so must not overlap x"):
        functions.add_square(x, x)


def test_a_kernel_with_32_bit_sizes_takes_a_large_array_only_if_the_function_says_so(ops, on_the_host):
    def body(x):
        ops.ramp(lux.pointer(x), 1.0, x.shape[0], threads=0)

    wide = np.lib.stride_tricks.as_strided(normal(1), (2,), (2**33,))
    with pytest.raises(lux.ArgumentError, match="say `large=True`"):
        lux.function(body, mutates=["x"])(wide)
    assert lux.function(body, mutates=["x"], large=True)(wide) is None


def test_a_dtype_equals_that_of_any_library(scaled):
    function = lux.function(lambda x, dtype: scaled(x, 1 + (x.dtype == np.float32) + 2 * (dtype == x.dtype)))
    assert [function(np.ones(1, "f"), dtype)[0] for dtype in (np.float32, np.dtype("i4"), "float32")] == [4, 2, 4]


def test_a_function_looks_like_its_body_and_pickles(functions):
    quartic = functions.quartic
    assert isinstance(quartic, lux.Op)
    assert (quartic.__name__, str(inspect.signature(quartic))) == ("quartic", "(x, factor: float = 1.0)")
    assert quartic.__doc__.startswith("Return factor * x**4")
    assert pickle.loads(pickle.dumps(quartic)) is quartic is copy.deepcopy(quartic)
    with pytest.raises(lux.ArgumentError, match="takes 2 arguments"):
        functions.shifted(normal(1, 1), None, True)
