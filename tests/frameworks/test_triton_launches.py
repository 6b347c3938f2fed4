"""Triton's kernels as a caller sees them: their results on `cpu` and on a GPU, and what the fake driver is given."""

import gc
import pickle
import weakref
from collections import namedtuple
from types import SimpleNamespace

import numpy as np
import pytest

import lux_runtime as lux
from fakes.arrays import CupyArray, Tensor, on_device
from support import CPU, CUDA, arrays, assert_close

pytest.importorskip("triton")

Weights = namedtuple("Weights", "first second")


@pytest.fixture(params=[CPU, CUDA])
def anywhere(request):
    with lux.options(backend=request.param):
        yield request.param


@pytest.fixture
def no_jit(monkeypatch, cold_cache):
    monkeypatch.setenv("LUX_JIT", "0")


def blocks_for(n):
    return lambda meta: (lux.ceil_div(n, meta["BLOCK"]),)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype("f")


def test_any_length_runs_from_the_wheel_with_each_kind_of_grid(basics, anywhere, monkeypatch):
    monkeypatch.setenv("LUX_JIT", "0")
    for n in (1024, 1, 250, 16, 1000, 2048) * 2:
        for grid in ((lux.ceil_div(n, 512),), [np.array(lux.ceil_div(n, 512)), 1], blocks_for(n)):
            x, y, out = arrays(n)
            basics.add[grid](x, y, out, n)
            assert_close(out, x + y)


@pytest.mark.cpu
def test_no_hint_is_taken_for_granted(basics):
    with lux.options(backend="cpu", check=True):
        for start, n in [(0, 64), (0, 62), (1, 64), (3, 61)] * 2:
            x, y, out = (lux.to_device(array) for array in arrays(80))
            basics.add[(1,)](x[start:], y[start:], out[start:], n)
            result = out.numpy()
            assert_close(result[start : start + n], (x.numpy() + y.numpy())[start : start + n])
            assert np.isnan(result[:start]).all() and np.isnan(result[start + n :]).all()


def test_strides_none_and_heuristics_mean_what_they_do_to_triton(basics, anywhere):
    wide, bias = normal(5, 96), normal(48)
    for x in (wide[:, :48], wide[:, 1:49], wide[::-1, :48]) * 2:
        for given in (bias, None):
            out = np.full((5, 48), np.nan, "f")
            basics.scale_rows[(5,)](x, given, out, 5, 48, x.strides[0] // 4, scale=0.5)
            assert_close(out, x * 0.5 + (0 if given is None else bias))


def test_an_array_may_be_both_read_and_written(basics, anywhere):
    x, y, _ = arrays(600)
    expected = x + 4 * y
    for _ in range(4):
        basics.add[(2,)](x, y, x, 600)
    assert_close(x, expected)


def test_a_grid_sees_the_config_and_a_keyword_chooses_another(basics, anywhere):
    seen = []

    def grid(meta):
        seen.append((meta["BLOCK"], meta["EVEN"], len(meta["x_ptr"])))
        return (lux.ceil_div(meta["n"], meta["BLOCK"]),)

    for n, keywords in [(128, {}), (100, {}), (512, {"BLOCK": 256})] * 3:
        x, out = normal(n), np.zeros(1, "f")
        basics.total[grid](x, out, n, **keywords)
        assert_close(out[0], x.sum(), 1e-4)
        assert seen[-1] == (keywords.get("BLOCK", 64), n != 100, n)


def test_numbers_get_tritons_types(basics, anywhere):
    out = np.zeros(1, "int64")
    for value, bits in [(7, 32), (2**31, 64), (-(2**31), 32), (2**63, 64), (True, 1), (0.5, 32), (None, 0)] * 3:
        out[0] = -1
        basics.store[(1,)](out, value, "bits")
        assert out[0] == bits
    with pytest.raises(lux.ArgumentError, match="size needs an integer of 64 bits or fewer"):
        basics.store[(1,)](out, 2**64)


def test_constants_may_be_dtypes_and_constexprs_of_any_library(basics, anywhere):
    import triton.language as tl

    out = np.zeros(1, "int64")
    for dtype, expected in [(tl.int8, 44), (np.int16, 300), (np.dtype("int8"), 44), (tl.constexpr(tl.int16), 300)] * 3:
        basics.store[(1,)](out, np.int32(300), DTYPE=dtype)
        assert out[0] == expected


def test_tuples_hold_arrays_and_numbers(basics, anywhere):
    for first in (2.0, 3.0, 4.0):
        x, y, out = arrays(16)
        basics.weigh[(1,)]((x, y), Weights(first, 0.5), out, N=16)
        assert_close(out, first * x + 0.5 * y)


def descriptor(array, shape=None):
    """What `triton.tools.tensor_descriptor.TensorDescriptor` holds."""
    shape = shape or array.shape
    return SimpleNamespace(base=array, shape=list(shape), strides=[shape[1], 1], block_shape=[8, 32], padding="zero")


def test_descriptors_come_from_triton_or_from_tensor_map(basics, anywhere):
    for describe in (descriptor, lambda array: lux.tensor_map(array, box=(8, 32))) * 3:
        x, out = normal(20, 32), np.full((20, 32), np.nan, "f")
        basics.double_tiles[(3,)](describe(x), describe(out))
        assert_close(out, 2 * x)
    with pytest.raises(lux.ArgumentError, match=r"source has the shape \(21, 32\), which reaches beyond its array"):
        basics.double_tiles[(3,)](descriptor(x, (21, 32)), descriptor(out))
    basics.double_with_own_descriptor[(3,)](x, 20)
    assert_close(x, out)


def test_an_op_of_a_table_has_its_reference_and_its_config(basics, backend):
    with lux.options(backend=backend, jit=False):
        for rows, columns in [(3, 64), (1, 50), (7, 512)] * 2:
            x, bias = normal(rows, 2, columns), normal(columns)
            assert_close(basics.scale_rows.op(x, bias, 2), 2 * x + bias)
            assert_close(basics.scale_rows.op(x[:, 0]), x[:, 0])
            if backend != "host":
                assert_close(basics.total.op(x), [x.sum()], 1e-3)


def test_a_function_launches_as_triton_does(basics, anywhere):
    @lux.function
    def sum_of_sum(x, y):
        both, out = lux.empty_like(x), lux.zeros(1, x.dtype)
        basics.add[blocks_for(x.size)](x, y, both, x.size)
        basics.total[blocks_for(x.size)](both, out, x.size)
        return out

    for n in (640, 100, 1) * 3:
        x, y, _ = arrays(n)
        assert_close(sum_of_sum(x, y), [(x + y).sum()], 1e-3)
    with pytest.raises(lux.ArgumentError, match="writes its out_ptr, which is the argument y"):
        lux.function(lambda x, y: basics.add[(1,)](x, x, y, 1))(x, y)


@pytest.mark.cpu
def test_verify_runs_the_ops_with_checks(triton_project):
    results = lux.verify(triton_project.module(), ["cpu"])
    passed = {result.kernel: result.compared_with for result in results if result.status == "pass"}
    assert passed == {"basics.scale_rows": "the reference", "basics.total": ""}


@pytest.mark.cpu
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda add, x: add[(1,)](x, x, x, 1, num_wraps=8), "has no argument 'num_wraps'"),
        (lambda add, x: add[(1,)](x, x, x), "no argument is given for n"),
        (lambda add, x: add[(1,)](x, x, x, 1, 512, 4), "takes 5 arguments"),
        (lambda add, x: add(x, x, x, 1), "needs a grid of one to three integers"),
        (lambda add, x: add[(1.0,)](x, x, x, 1), "needs a grid of one to three integers"),
        (lambda add, x: add[(1,)](x, x, x, {}), "takes arrays, numbers, bools"),
        (lambda add, x: add[(1,)](x, x, x, 1, BLOCK=x), "BLOCK needs a number, a bool"),
        (lambda add, x: add[(1,)](x, x, np.broadcast_to(x, 4), 1), "writable"),
    ],
)
def test_a_bad_call_names_its_cause(basics, call, message):
    with lux.options(backend="cpu"), pytest.raises(lux.ArgumentError, match=message):
        call(basics.add, normal(4))


@pytest.mark.cpu
def test_a_variant_that_is_missing_says_how_to_get_it(basics, no_jit):
    x = np.zeros(4, "int16")
    with pytest.raises(lux.KernelNotFound, match=r"(?s)x_ptr=\*int16:16.*LUX_JIT=0 forbids.*lux record"):
        basics.add[(1,)](x, x, x, 4, backend="cpu")


def test_a_plan_keeps_no_array_alive(basics, anywhere):
    x, y, out = arrays(32)
    for _ in range(3):
        basics.add[blocks_for(32)](x, y, out, 32)
    alive = weakref.ref(out)
    del out
    gc.collect()
    assert alive() is None


def test_a_kernel_pickles_and_is_in_the_registry(triton_project):
    add = triton_project.entry("basics", "add").variant(BLOCK=64)
    assert pickle.loads(pickle.dumps(add)) is add
    embedded = triton_project.find("cuda", "basics", "add")
    assert embedded.language == lux.Language.TRITON
    assert [parameter.name for parameter in embedded.parameters] == ["x_ptr", "y_ptr", "out_ptr", "n", "BLOCK"]


def test_help_shows_tritons_options_and_no_type_that_is_unknown(basics):
    assert "n, BLOCK: constexpr, *, grid=None, num_warps=None," in basics.add.__doc__
    assert "threads" not in basics.add.__doc__ and "0 bytes" not in repr(basics.add)


# What the driver is given


@pytest.fixture
def driver(machine, libraries, launcher, monkeypatch, tmp_path_factory):
    monkeypatch.setenv("LUX_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "triton"))
    return machine(90)


@pytest.mark.parametrize("wrap", [Tensor, CupyArray])
def test_each_call_gets_the_binary_whose_hints_it_has(basics, driver, wrap, monkeypatch):
    monkeypatch.setenv("LUX_JIT", "0")
    x = on_device(driver, np.zeros(2048, "f"))
    calls = [(0, 1024), (0, 2000), (0, 1023), (1, 1024)]
    for start, n in calls * 4:
        basics.add[blocks_for(n)](wrap(x), wrap(x[start:]), wrap(x), n)
    assert driver.launches == driver.launches[:4] * 4
    fast, also_fast, odd, misaligned = driver.launches[:4]
    assert fast.module == also_fast.module != odd.module == misaligned.module
    assert (also_fast.grid, also_fast.block) == ((4, 1, 1), (128, 1, 1))
    assert misaligned.values("QQQiQQ") == [x.ctypes.data, x.ctypes.data + 4, x.ctypes.data, 1024, 0, 0]
    assert basics.add._fast_path(((2,), wrap(x), wrap(x), wrap(x), 64), {}) is NotImplemented


def test_a_repeated_launch_takes_a_fast_path_and_bumps_what_it_writes(basics, driver):
    x, y, out = (Tensor(on_device(driver, array)) for array in arrays(64))
    for _ in range(2):
        basics.add[(1,)](x, y, out, 64)
    assert basics.add._fast_path(((3,), x, y, out, 32), {}) is None
    assert (driver.launches[-1].grid, driver.launches[-1].values("QQQiQQ")[3]) == ((3, 1, 1), 32)
    assert (x._version, y._version, out._version) == (0, 0, 3)


def test_a_count_of_rows_does_not_cost_the_fast_binary(basics, driver, monkeypatch):
    monkeypatch.setenv("LUX_JIT", "0")
    for rows in (16, 1, 7):
        basics.scale_rows.op(CupyArray(on_device(driver, np.zeros((rows, 64), "f"))))
    basics.scale_rows.op(CupyArray(on_device(driver, np.zeros((16, 63), "f"))))
    assert [launch.module == driver.launches[0].module for launch in driver.launches] == [True, True, True, False]


def test_clusters_and_other_options_reach_the_driver(basics, driver):
    x = CupyArray(on_device(driver, np.zeros(2048, "f")))
    for _ in range(3):
        basics.add[(4, 3)](x, x, x, 2048, num_ctas=2, num_warps=2, launch_cooperative_grid=True)
    assert driver.launches == driver.launches[:1] * 3
    launch = driver.launches[0]
    assert (launch.grid, launch.block) == ((8, 3, 1), (64, 1, 1))
    assert launch.attributes == {"CLUSTER_DIMENSION": (2, 1, 1), "COOPERATIVE": 1}


def test_hopper_gets_tensor_maps_and_scratch(basics, driver):
    x, out = (on_device(driver, np.zeros((24, 32), "f")) for _ in range(2))
    for _ in range(3):
        basics.double_tiles[(3,)](descriptor(CupyArray(x), (20, 32)), descriptor(CupyArray(out)))
    assert driver.launches == driver.launches[:1] * 3
    source = driver.tensor_map(driver.launches[0].parameters[0])
    assert (source.address, source.lengths, source.strides, source.box) == (x.ctypes.data, (32, 20), (128,), (32, 8))
    assert (source.swizzle, source.l2_promotion) == ("SWIZZLE_128B", "L2_PROMOTION_L2_128B")

    basics.double_with_own_descriptor[(3,)](CupyArray(x), 24)
    _, _, scratch, profile = driver.launches[-1].values("QiQQ")
    assert (len(driver.memory(scratch, 3 * 128)), profile) == (3 * 128, 0)
