"""Ops on NumPy's arrays and on ours, on every backend."""

import copy
import inspect
import pickle
import pydoc

import numpy as np
import pytest

import lux_runtime as lux
from support import (
    AXPY_CU,
    AXPY_WGSL,
    assert_close,
    needs_nvrtc,
    normal,
    on_cuda_cpu_and_host,
    on_devices,
    on_every_backend,
)

pytestmark = needs_nvrtc


def refusal(op, *args, **keywords):
    with pytest.raises(lux.ArgumentError) as caught:
        op(*args, **{"backend": "host", **keywords})
    return str(caught.value)


@on_every_backend
@pytest.mark.parametrize("shape", [(), (1,), (1000,), (3, 5, 7), (0,), (4, 0)])
def test_an_op_makes_its_output_or_fills_the_one_that_is_given(ops, backend, shape):
    x, out = normal(*shape), np.full(shape, np.nan, np.float32)
    made = ops.square.op(x, 3, backend=backend)
    assert (type(made), made.shape, made.dtype) == (np.ndarray, shape, np.float32)
    assert_close(made, 3 * x * x)
    assert ops.square.op(factor=np.float32(2), x=x, out=out, backend=backend) is out
    assert_close(out, 2 * x * x)


@on_every_backend
def test_device_arrays_give_device_arrays(ops, backend):
    x = normal(5, 9)
    for _ in range(3):
        made = ops.add_bias.op(lux.to_device(x, backend), lux.to_device(x[0], backend))
        assert (type(made), made.backend) == (lux.DeviceArray, backend)
        assert_close(made.numpy(), x + x[0])
        assert_close(ops.add_bias.op(lux.to_device(x, backend)).numpy(), x)


@on_every_backend
def test_any_layout_of_an_input_works_and_the_input_is_left_alone(ops, backend):
    whole = normal(6, 8, 10)
    whole.flags.writeable = False
    for x in (whole, whole[:, :, :7], whole[::2], whole.T, whole[::-1, :, ::-2], np.broadcast_to(whole[0, 0], (3, 10))):
        bias = x[(0,) * (x.ndim - 1)]
        assert_close(ops.add_bias.op(x, bias, backend=backend), x + bias)


@on_every_backend
def test_an_output_may_have_the_strides_that_the_kernel_is_told(ops, backend):
    whole = normal(4, 10)
    before = whole.copy()
    ops.add_bias.op(whole[:, :5], before[0, :5], out=whole[:, 5:], backend=backend)
    assert_close(whole, np.hstack([before[:, :5], before[:, :5] + before[0, :5]]))


@on_every_backend
def test_an_op_that_mutates_returns_none(ops, backend):
    total, x = np.ones(70, np.float32), normal(70)
    assert ops.accumulate.op(total, x, backend=backend) is None
    assert_close(total, 1 + x)


@on_every_backend
@pytest.mark.parametrize("count", [0, 1000])
def test_a_zeroed_output_starts_at_zero_whether_it_is_made_or_given(ops, backend, count):
    values = np.random.default_rng(0).integers(0, 9, count, np.int32)
    values.flags.writeable = False
    expected = np.bincount(values, minlength=9)
    assert (ops.histogram.op(values, 9, backend=backend) == expected).all()
    for _ in range(3):
        counts = lux.to_device(np.full(9, -7, np.int32), backend)
        ops.histogram.op(in_=lux.to_device(values, backend), bins=9, counts=counts)
        assert (counts.numpy() == expected).all()


@on_cuda_cpu_and_host
def test_several_outputs_come_as_a_tuple_each_with_its_parameters_dtype(ops, backend):
    x = normal(2, 3, 50, dtype=np.float64)
    value, where = ops.largest.op(x, backend=backend)
    assert (value.dtype, where.dtype) == (np.float64, np.int32)
    assert (value == x.max(axis=2)).all() and (where == x.argmax(axis=2)).all()


@on_cuda_cpu_and_host
def test_vectors_accessors_and_an_op_with_no_input(ops, op_project, backend):
    points = normal(9, 2)
    assert_close(ops.lengths.op(points, (1, 0.5), backend=backend), np.hypot(points[:, 0] - 1, points[:, 1] - 0.5))
    assert_close(ops.lengths.op(points, backend=backend), np.hypot(*points.T))
    assert_close(op_project.module("views").transpose.op(points[::2], backend=backend), points[::2].T)
    assert_close(ops.ramp.op(is_=0.5, n=5, backend=backend), 0.5 * np.arange(5))


@on_cuda_cpu_and_host
@pytest.mark.parametrize(("taps", "length", "dtype"), [(2, 16, "f"), (3, 21, "f"), (3, 8, "d"), (4, 5, "f")])
def test_values_fill_a_struct_and_choose_the_variant(ops, backend, taps, length, dtype):
    x, weight, bias = normal(2, 3, length, dtype=dtype), normal(3, taps, dtype=dtype), normal(3, dtype=dtype)
    expected = np.array([[np.convolve(row, weight[c])[:length] for c, row in enumerate(rows)] for rows in x])
    assert_close(ops.conv.op(x, weight, backend=backend), expected)
    assert_close(ops.conv.op(x, weight, bias, True, backend=backend), (expected + bias[:, None]).clip(0))


def test_a_variant_has_an_op_of_its_dtype(ops):
    half = ops.square.variant(dtype="float16").op
    assert half(normal(4, dtype="e"), backend="host").dtype == np.float16
    assert "x needs to be of float16; got float32" in refusal(half, normal(4))


def test_shapes_that_disagree_name_both_arrays_and_the_axis(ops):
    assert refusal(ops.add_bias.op, normal(2, 3), normal(4)) == (
        'k.add_bias.op: the axis columns is 3 in x, of shape (2, 3) ("*rows columns"), but 4 in bias, of shape (4,) ("columns")'
    )
    assert "the axis n is (2, 3) in total" in refusal(ops.accumulate.op, normal(2, 3), normal(3, 2))
    assert "the axis n is (8,) in x" in refusal(ops.square.op, normal(8), out=normal(7))
    assert "axis 1 needs to be 2, but is 3 in points" in refusal(ops.lengths.op, normal(5, 3))
    assert 'x needs 3 axes ("batch dim length"); got shape (2, 3)' in refusal(ops.conv.op, normal(2, 3), normal(3, 2))


def test_a_condition_that_fails_is_shown_with_its_values(ops):
    message = refusal(ops.conv.op, normal(1, 3, 8), normal(3, 7))
    assert message == "k.conv.op requires 2 <= taps <= 4; that is false, with taps = 7"


def test_a_size_that_overflows_its_scalar_is_refused_before_anything_is_allocated(ops):
    huge = np.broadcast_to(np.float32(1), (1 << 20, 1 << 20))
    assert "n needs an integer from -2147483648 to 2147483647; got 1099511627776" in refusal(ops.square.op, huge)
    assert "columns needs an integer from -32768 to 32767" in refusal(ops.largest.op, normal(1, 40_000))
    assert 'the shape of out ("n") would have an axis of -1' in refusal(ops.ramp.op, 1.0, -1)


def test_what_is_written_overlaps_nothing_and_is_never_copied(ops):
    x = normal(4, 6)
    before = x.copy()
    assert "out is written, and so must not overlap x" in refusal(ops.square.op, x, out=x)
    assert "total is written, and so must not overlap x" in refusal(ops.accumulate.op, x[:2], x[1:3])
    assert "out is written, so it needs to be contiguous" in refusal(ops.square.op, x, out=normal(6, 4).T)
    same_row = np.lib.stride_tricks.as_strided(normal(6), (4, 6), (0, 4))
    assert "with no element twice" in refusal(ops.add_bias.op, x, out=same_row)
    assert "total needs a writable array" in refusal(ops.accumulate.op, np.broadcast_to(x, x.shape), before)
    on_device = lux.to_device(x, "host")
    assert "must not overlap" in refusal(ops.square.op, on_device, out=on_device)
    assert (x == before).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda op, x: op(), "no argument is given for x"),
        (lambda op, x: op(x, 1.0, x), "takes 2 arguments (x, factor), and outputs only by name; got 3"),
        (lambda op, x: op(x, x=x), "x is given twice"),
        (lambda op, x: op(x, threads=4), "has no argument 'threads'"),
        (lambda op, x: op(None), "x needs an array; got None"),
        (lambda op, x: op([1.0]), "x needs an array; got a list"),
        (lambda op, x: op(x, "2"), "factor needs a number; got '2'"),
        (lambda op, x: op(x, x), "A scalar is passed by value"),
        (lambda op, x: op(x.astype("i")), "x needs to be of float32 or float16 or float64; got int32"),
        (lambda op, x: op(x, out=x.astype(">f")), "byte order"),
        (lambda op, x: op(x.astype("U1")), "x needs an array of numbers"),
        (lambda op, x: op(x, out=x.astype("d")), "out needs to be of float32, like x; got float64"),
        (lambda op, x: op(x, out=lux.to_device(x, "host")), "x needs to be of the library and on the device of out"),
        (lambda op, x: op(x, backend="vulkan"), "unknown backend 'vulkan'"),
        (lambda op, x: op(x, stream=5, backend="host"), "stream= is for CUDA"),
    ],
)
def test_a_bad_call_names_its_cause(ops, call, message):
    with pytest.raises(lux.ArgumentError) as caught:
        call(ops.square.op, normal(4))
    assert message in str(caught.value)


def test_with_no_threads_an_output_that_has_elements_is_zero(ops):
    op = lux.op(ops.ramp, outputs={"out": "3"}, threads="n")
    assert op(1.0, 0, out=np.full(3, np.nan, "f"), backend="host").tolist() == [0, 0, 0]


@on_devices
def test_any_kernel_can_be_given_a_contract(backend):
    source = lux.KernelSource.from_string(*((AXPY_WGSL, "wgsl") if backend == "webgpu" else (AXPY_CU, "cuda")))
    op = lux.op(lux.compile(source, backend=backend), inputs={"x": "n", "y": "n"}, outputs={"out": "n"}, threads="n")
    x, y = normal(2, 300)
    assert_close(op(x, y, 2), 2 * x + y)
    assert "the axis n is 300 in x" in refusal(op, x, y, 2, out=normal(299), backend=None)


@pytest.mark.webgpu
def test_an_embedded_kernel_keeps_its_backend_as_an_op(op_project):
    op = lux.op(op_project.find("webgpu", "k", "square"), inputs={"x": "n"}, outputs={"out": "n"}, threads="n")
    with lux.options(backend="host"), pytest.raises(lux.BackendUnavailable, match=r"k\.wgsl"):
        op(normal(3, dtype="d"), 1.0)


def test_a_kernel_with_no_contract_says_how_to_get_one(op_project):
    with pytest.raises(AttributeError, match=r'views\.rotate has no op: .*\[tool\.lux\.kernels\."views\.rotate"\.op\]'):
        _ = op_project.module("views").rotate.op


def test_ops_pickle_and_copy_by_reference(ops):
    half = ops.square.variant(dtype="float16").op
    assert pickle.loads(pickle.dumps(half)) is half and copy.deepcopy(ops.conv.op) is ops.conv.op
    mine = pickle.loads(pickle.dumps(lux.op(ops.ramp, outputs={"out": "n"}, values={"is": 2.0}, threads="n")))
    assert mine(3, backend="host").tolist() == [0, 2, 4]


def test_signatures_and_help_have_the_real_names(ops):
    assert str(inspect.signature(ops.conv.op)) == (
        "(x: Array[batch dim length], weight: Array[dim taps], bias: Array[dim] = None, activate: bool = False, *, "
        "out=None, stream=None, backend=None) -> Array[batch dim length]"
    )
    assert list(inspect.signature(ops.histogram.op).parameters)[:2] == ["in_", "bins"]
    assert str(inspect.signature(ops.histogram)).startswith(
        "(in_: const int*, /, counts: int*, n: int, bins: int, *, threads=None"
    )
    assert list(inspect.signature(ops.square.load("host")).parameters)[:4] == ["x", "out", "factor", "n"]
    for callable_, call in ((ops.square, "k.square(x: const T*, out: T*"), (ops.square.op, "k.square.op(x: Array[*n]")):
        shown = pydoc.render_doc(callable_)
        assert call in shown and "out = factor * x * x" in shown
    assert "Requires 2 <= taps <= 4." in ops.conv.op.__doc__
    assert list(inspect.signature(lux.Op).parameters) == ["kernel", "table"] and "Call it" in lux.EntryPoint.__doc__


def test_importing_a_family_with_ops_imports_no_framework_and_no_contract(op_project):
    printed = op_project.python("import sys; from PKG._kernels.k import square; square.op; print(*sys.modules)").split()
    assert not {"torch", "jax", "numpy", "inspect", "ast", "typing"} & set(printed)
    assert [name for name in printed if ".ops." in name] == ["lux_runtime.ops.op"]


def test_a_reference_gets_one_axis_for_a_star_from_device_arrays_too(sample):
    files = {
        "kernels/k.cu": "__global__ void k(const float* x, float* out, int n) {}",
        "PKG/reference.py": "def k(x, out, n):\n    out[:] = x[::-1]",
    }
    table = """
        [tool.lux]
        runtime = "external"
        cuda.targets = []
        [tool.lux.kernels.k]
        reference = "PKG.reference:k"
        op = { inputs.x = "*n", outputs.out = "*n", threads = "n" }
    """
    op, x = sample(files, table).entry("k").op, normal(2, 3)
    for _ in range(3):
        assert (op(lux.to_device(x, "host")).numpy() == x[::-1, ::-1]).all()
