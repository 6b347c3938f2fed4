"""Ops in the real JAX: on the CPU, with the references and with the kernels, and on a GPU."""

import gc
import os
import re
import weakref
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import lux_runtime as lux
from support import CPU, EXTERNAL, WEBGPU, assert_close, needs_nvrtc, run

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Other tests share the GPU.
jax = pytest.importorskip("jax")
jnp = jax.numpy
pytestmark = needs_nvrtc
SQUARE = {"inputs": {"x": "*n"}, "outputs": {"out": "*n"}, "scalars": {"factor": 1.0}, "threads": "n"}
eagerly_and_under_jit = pytest.mark.parametrize("prepare", [lambda function: function, jax.jit], ids=["eager", "jit"])


@pytest.fixture
def normal(device):
    rng = np.random.default_rng(0)
    with jax.default_device(jax.devices(device)[0]), jax.default_matmul_precision("highest"):
        yield lambda *shape: jnp.asarray(rng.standard_normal(shape, np.float32))


@eagerly_and_under_jit
def test_an_op_returns_jaxs_arrays(ops, normal, prepare):
    function = prepare(lambda x, bias: ops.largest.op(ops.square.op(ops.add_bias.op(x.T, bias), 2.0)))
    for shape in [(5, 3, 2)] * 4 + [(5, 0), (700, 1)]:
        x, bias = normal(*shape), normal(shape[0])
        value, where = function(x, bias)
        assert isinstance(value, jax.Array) and (value.devices(), where.dtype) == (x.devices(), jnp.int32)
        assert_close(value, (2 * (x.T + bias) ** 2).max(axis=-1))
        assert (where == abs(x.T + bias).argmax(axis=-1)).all()


@eagerly_and_under_jit
def test_structs_vectors_zeroed_outputs_and_other_dtypes(ops, example, normal, prepare):
    x, weight = normal(2, 3, 16), normal(3, 2)
    for _ in range(4):
        expected = ops.conv.op(np.asarray(x), np.asarray(weight), activate=True, backend="host")
        assert_close(prepare(partial(ops.conv.op, activate=True))(x, np.asarray(weight)), expected)
        assert_close(
            prepare(partial(ops.lengths.op, origin=(1, 2.0)))(weight), jnp.hypot(*(weight - jnp.array([1, 2])).T)
        )
        values = abs(x).astype("int32")
        assert (
            prepare(lambda values: ops.histogram.op(values, 9))(values) == jnp.bincount(values.ravel(), length=9)
        ).all()
    narrow = x.astype("bfloat16")
    assert (prepare(example.add)(narrow, narrow) == 2 * narrow).all()


@eagerly_and_under_jit
def test_grad_and_vmap(ops, normal, prepare):
    def ours(x, bias):
        return ops.largest.op(ops.square.op(ops.add_bias.op(x, bias), 3.0))[0].sum() + ops.add_bias.op(x)[0, 0]

    def theirs(x, bias):
        return (3 * (x + bias) ** 2).max(axis=-1).sum() + x[0, 0]

    x, bias = normal(3, 4, 5), normal(5)
    for transform in (
        lambda function: jax.vmap(function, (1, None)),
        lambda function: jax.vmap(jax.grad(function, (0, 1)), (0, None)),
        lambda function: jax.grad(lambda *args: jax.vmap(jax.checkpoint(function), (0, None))(*args).sum(), 1),
    ):
        jax.tree.map(assert_close, prepare(transform(ours))(x, bias), transform(theirs)(x, bias))
    assert_close(prepare(jax.grad(jax.grad(ops.square.op)))(bias[0]), 2)
    values = jnp.array([[0, 0, 1], [2, 2, 2]])
    assert prepare(jax.vmap(lambda row: ops.histogram.op(row, 3)))(values).tolist() == [[2, 1, 0], [0, 0, 3]]


def test_a_small_network_trains_as_it_does_with_jaxs_softmax(example, normal):
    x, targets, start = normal(32, 8), jax.nn.softmax(normal(32, 5)), [normal(8, 16), normal(16, 5)]

    def losses(softmax):
        def loss_of(weights):
            return -(targets * jnp.log(softmax(jnp.tanh(x @ weights[0]) @ weights[1]))).sum(1).mean()

        step, weights, found = jax.jit(jax.value_and_grad(loss_of)), start, []
        for _ in range(20):
            loss, gradients = step(weights)
            weights = [weight - 0.2 * gradient for weight, gradient in zip(weights, gradients, strict=True)]
            found.append(float(loss))
        return found

    ours = losses(example.softmax)
    assert_close(ours, losses(jax.nn.softmax), 1e-4)
    assert ours[-1] < 0.7 * ours[0]


def test_the_compiled_program_is_one_call_with_no_copy(example, normal):
    text = jax.jit(example.softmax).lower(normal(64, 64)).compile().as_text()
    assert re.findall(r"= \S+ ([\w-]+)\(", text) == ["parameter", "custom-call"]


def test_what_cannot_be_differentiated_is_an_error_and_never_zero(ops, normal):
    x, with_no_backward = normal(4), lux.op(ops.square, **SQUARE)
    with pytest.raises(lux.ArgumentError, match="its contract has no `backward`"):
        jax.grad(lambda x: (with_no_backward(x) + x).sum())(x)
    with pytest.raises(lux.ArgumentError, match="returned no gradient for x"):
        jax.grad(lambda x: lux.op(ops.square, **SQUARE, backward=lambda grad_out: {})(x).sum())(x)
    with pytest.raises(TypeError, match="forward-mode"):
        jax.jvp(ops.square.op, (x,), (x,))
    assert_close(jax.grad(lambda y: (with_no_backward(x) * y).sum())(x), x * x)
    assert_close(jax.grad(lambda x: (ops.histogram.op(x.astype("int32") * 0, 4) * x).sum())(x), [4, 0, 0, 0])


def test_a_bad_call_is_refused_while_it_is_traced(ops, normal):
    x = normal(2, 3, 4)
    for call, message in (
        (lambda x: ops.add_bias.op(x, x[0, :, 0]), "the axis columns is 4 in x"),
        (lambda x: ops.add_bias.op(x, x[0, 0].astype("float16")), "bias needs to be of float32, like x"),
        (lambda x: ops.conv.op(x, x[0, :, :1]), "requires 2 <= taps <= 4"),
        (lambda x: ops.square.op(x, x[0, 0, 0]), "nor be traced or differentiated"),
        (lambda x: ops.square.op(x, out=x + 1), "JAX's arrays cannot be changed"),
        (lambda x: ops.accumulate.op(x, x + 1), "JAX's arrays cannot be changed"),
    ):
        with pytest.raises(lux.ArgumentError, match=message):
            jax.eval_shape(call, x)


def test_an_error_while_it_runs_comes_out_of_jax(ops, normal):
    with pytest.raises((RuntimeError, ValueError), match="columns needs an integer from -32768 to 32767"):
        jax.block_until_ready(jax.jit(ops.largest.op)(normal(1, 40_000)))


@pytest.mark.parametrize("backend", [None, CPU, WEBGPU])
def test_on_the_cpu_the_reference_runs_unless_a_backend_is_asked_for(ops, op_project, monkeypatch, backend):
    reference = __import__(f"{op_project.name}.reference", fromlist=["square"])
    monkeypatch.setattr(reference, "square", lambda x, out, factor, n: out.fill(-1))
    with lux.options(backend=backend):
        assert (
            ops.square.op(jax.device_put(np.full(2, 3, "f"), jax.devices("cpu")[0])).tolist()
            == [9 if backend else -1] * 2
        )


def test_gradients_under_shard_map(op_project):
    code = """
        import jax, numpy as np
        from jax.sharding import PartitionSpec as P
        from PKG._kernels.k import add_bias, square
        mesh = jax.make_mesh((4,), ("rows",), axis_types=(jax.sharding.AxisType.Auto,))
        x, bias = np.arange(24, dtype="f").reshape(8, 3), np.ones(3, "f")
        part = lambda x, bias: jax.lax.psum(square.op(add_bias.op(x, bias)).sum(), "rows")
        gradient = jax.grad(jax.shard_map(part, mesh=mesh, in_specs=(P("rows"), P()), out_specs=P()), (0, 1))
        for function in (gradient, jax.jit(gradient)):
            of_x, of_bias = function(x, bias)
            print(np.allclose(of_x, 2 * (x + bias)) and np.allclose(of_bias, 2 * (x + bias).sum(0)))
    """
    printed = op_project.python(code, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES=4)
    assert printed.split()[-2:] == ["True", "True"]


def test_one_backward_serves_complex_numbers_and_names_the_outputs_that_have_gradients(sample):
    source = """
        #include <complex>
        using Z = std::complex<float>;
        __global__ void k(const Z* x, Z* out, float* size, Z by) {}
    """
    files = {
        "kernels/k.cu": source,
        "PKG/reference.py": "def k(x, out, size, by):\n    out[:], size[:] = x * by, abs(x)",
    }
    kernel = sample(files, f'{EXTERNAL}cuda.targets = ["compute_75"]\nkernels.k.reference = "PKG.reference:k"').entry(
        "k"
    )
    shapes = {"inputs": {"x": "n"}, "outputs": {"out": "n", "size": "n"}, "threads": "n"}
    op = lux.op(kernel, **shapes, backward=lambda by, grad_out: {"x": grad_out * by.conjugate()})
    with jax.default_device(jax.devices("cpu")[0]):
        x = jnp.array([1 + 2j, 3 - 1j])
        ours, theirs = (
            jax.grad(lambda x, f=f: (f(x) ** 2).real.sum())(x)
            for f in (lambda x: op(x, 2 + 1j)[0], lambda x: x * (2 + 1j))
        )
        assert_close(ours, theirs)
        with pytest.raises(
            lux.ArgumentError, match="size cannot be differentiated, since its `backward` does not take grad_size"
        ):
            jax.grad(lambda x: op(x, 1j)[1].sum())(x)


@pytest.mark.parametrize("caller", ["run()", "threading.Thread(target=run).start()"], ids=["main", "thread"])
def test_a_process_ends_cleanly_with_calls_still_running(op_project, caller):
    code = f"""
        import faulthandler, jax, threading
        faulthandler.dump_traceback_later(120, exit=True)
        from PKG._kernels.k import square
        function = jax.jit(lambda x: square.op(jax.numpy.sort(x)))
        kept = function(jax.numpy.ones(300_000))
        def run():
            for _ in range(5):
                function(kept)
        {caller}
        print("done")
    """
    assert op_project.python(code).split()[-1] == "done"


def test_our_offsets_are_those_of_xlas_own_header(tmp_path):
    from lux_runtime.ops.jax import xla_api

    facts = {
        "offsetof(XLA_FFI_CallFrame, attrs.attrs) + 8": xla_api._FRAME.size,
        "sizeof(XLA_FFI_Metadata_Extension)": xla_api._EXTENSION.size,
        "offsetof(XLA_FFI_CallFrame, ctx) + 8": xla_api._FRAME_HEAD.size,
        "offsetof(XLA_FFI_CallFrame, rets.rets) + 8": xla_api._FRAME_LISTS.size,
        "offsetof(XLA_FFI_CallFrame, future)": xla_api._FRAME_ATTRIBUTES.size,
        "offsetof(XLA_FFI_Buffer, data) + 8": xla_api._BUFFER_ADDRESS.size,
        "sizeof(XLA_FFI_Stream_Get_Args)": xla_api._STREAM_ARGUMENTS.size,
        "XLA_FFI_HANDLER_TRAITS_COMMAND_BUFFER_COMPATIBLE": xla_api.COMMAND_BUFFER_COMPATIBLE,
        "sizeof(XLA_FFI_Buffer)": xla_api._BUFFER.size,
        "offsetof(XLA_FFI_Metadata, api_version.major_version)": xla_api._METADATA_VERSION_AT,
        "offsetof(XLA_FFI_Metadata, traits)": xla_api._METADATA_TRAITS_AT,
        "offsetof(XLA_FFI_CallFrame, attrs) + 8": xla_api._LIST_SIZES.size,
        "offsetof(XLA_FFI_Api, api_version.major_version)": xla_api._API_VERSION_AT,
        "offsetof(XLA_FFI_Api, XLA_FFI_Error_Create)": xla_api._ERROR_CREATE_AT,
        "offsetof(XLA_FFI_Api, XLA_FFI_Stream_Get)": xla_api._STREAM_GET_AT,
    }
    short = {"bfloat": "BF", "complex": "C", "float": "F", "uint": "U", "int": "S", "bool": "PRED", "_": ""}
    for code, dtype in xla_api._DTYPES.items():
        facts["XLA_FFI_DataType_" + re.sub("|".join(short), lambda match: short[match[0]], dtype).upper()] = code
    lines = [f'_Static_assert({fact} == {value}, "");' for fact, value in facts.items()]
    (tmp_path / "facts.c").write_text("\n".join(['#include "xla/ffi/api/c_api.h"', *lines]))
    assert "error" not in run("gcc", "-fsyntax-only", "-I", Path(jax.ffi.include_dir()), tmp_path / "facts.c")


def test_nothing_is_narrowed_or_unmasked_on_its_way_into_jax(ops, normal):
    x = normal(2, 3)
    with jax.enable_x64():
        wide = jnp.array([2**32 + 5])
        assert ops.add_bias.op(x.astype("float64"), np.ones(3)).dtype == "float64"
    for call, message in (
        (lambda: ops.add_bias.op(x, np.ones(3)), "bias is of float64, which JAX would narrow to float32"),
        (lambda: ops.add_bias.op(x, np.full(3, 2**32 + 5)), "would narrow to int32.*jax_enable_x64"),
        (lambda: ops.histogram.op(wide, 9), "would narrow to int32"),
        (lambda: ops.add_bias.op(x, np.ma.ones(3, "f")), "mask would be lost"),
    ):
        with pytest.raises(lux.ArgumentError, match=message):
            call()


def test_an_op_that_is_made_for_each_call_has_its_own_backward_and_is_not_kept(ops, normal):
    x, made = normal(3), []
    for factor in (1.0, 2.0, 3.0):
        op = lux.op(ops.square, **SQUARE, backward=lambda grad_out, factor_=factor: {"x": factor_ * grad_out})
        assert_close(op(x), x * x)
        assert_close(jax.grad(lambda x, op=op: op(x).sum())(x), [factor] * 3)
        made.append(weakref.ref(op))
    gc.collect()
    assert [op() for op in made[:-1]] == [None, None]


@pytest.mark.webgpu
def test_a_jitted_function_follows_the_options_of_each_call(ops, op_project, monkeypatch):
    reference = __import__(f"{op_project.name}.reference", fromlist=["square"])
    monkeypatch.setattr(reference, "square", lambda x, out, factor, n: out.fill(-1))
    function, x = jax.jit(lambda x: ops.square.op(x)), jax.device_put(np.full(1, 3, "f"), jax.devices("cpu")[0])
    for _ in range(2):
        assert function(x).item() == -1
        with lux.options(backend="webgpu"):
            assert function(x).item() == 9


@pytest.mark.parametrize(
    ("version", "list_size", "answer"),
    [((0, 41), 40, (0, 41)), (None, 40, (0, 1)), ((1, 0), 40, (0, 0)), ((0, 41), 48, (0, 0))],
)
def test_the_handler_claims_xlas_own_version_while_the_layout_holds(version, list_size, answer):
    from lux_runtime.ops.jax import xla_api

    api, metadata = np.zeros(12, np.int32), np.zeros(12, np.int32)
    api[8:10] = version or 0
    extension = np.array([32, 1, 0, metadata.ctypes.data], np.uint64)
    frame = np.zeros(22, np.uint64)
    frame[:3] = 168, extension.ctypes.data, api.ctypes.data if version else 0
    frame[[5, 10, 15]] = list_size, list_size, 48
    assert xla_api.answer_if_asked_for_metadata(frame.ctypes.data, traits=1)
    assert tuple(metadata[6:8]) == answer


def test_an_ffi_that_we_do_not_know_is_named(monkeypatch):
    from lux_runtime.ops.jax import handler, xla_api

    jax.devices("cpu")
    monkeypatch.setattr(xla_api, "_MAJOR_VERSION", -1)
    with pytest.raises(lux.BackendUnavailable, match=r"cannot use the FFI of JAX.*API version"):
        handler._register()
