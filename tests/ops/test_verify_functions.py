"""`lux.verify` for a function."""

import numpy as np
import pytest

import lux_runtime as lux
from support import EXTERNAL, needs_nvrtc, on_cuda_and_cpu, on_devices, on_every_backend

pytestmark = needs_nvrtc

KERNELS = """
__global__ void scribble(const float* x, float* out, float** table) {
  table[threadIdx.x] = (float*)x;  // No reader of the code can follow the pointer from here.
  *((float* volatile*)table)[0] = 7;
  *out = 1;
}
__global__ void at_most(const float* x, const float* limit, float* out) { *out = fminf(*x, *limit); }
"""


@pytest.fixture(scope="module")
def faulty(sample):
    return sample({"kernels/k.cu": KERNELS}, f'{EXTERNAL}cuda.targets = ["compute_75"]').module("k")


@pytest.fixture(autouse=True)
def _precompiled():
    """On cpu, this saves compiling each kernel again for its source lines."""
    with lux.options(jit=False):
        yield


def vectors(rng):
    for n in (1, 300):
        yield lux.Case(rng.standard_normal(n, np.float32))


def failure(body, backend, reference=np.square, **options):
    with pytest.raises(lux.ParityError, match="checks failed") as raised:
        lux.verify(lux.function(body, **options), [backend], reference=reference, cases=vectors)
    return str(raised.value)


@on_every_backend
def test_right_functions_pass_with_views_optional_outputs_and_mutation(functions, backend):
    def shifted(x, bias=None, *, with_twice=False):
        out = x if bias is None else x + bias
        return out, 2 * out if with_twice else None

    def add_square(total, x):
        total += x**2

    x, y = np.random.default_rng(0).standard_normal((2, 6, 8), np.float32)
    before = x.copy()
    for function, reference, cases in [
        (functions.quartic, lambda x, factor: factor * x.astype("d") ** 4, [lux.Case(x.T[::-2], factor=0.5)]),
        (functions.shifted, shifted, [lux.Case(x), ((x, y[0]), {"with_twice": True})]),
        (functions.add_square, add_square, lambda: [lux.Case(x, y)]),
    ]:
        results = lux.verify(function, [backend], reference=reference, cases=cases)
        assert {(result.status, result.is_checked) for result in results} == {("pass", backend == "cpu")}
    assert np.array_equal(x, before)


@on_devices
def test_an_output_or_a_workspace_that_is_left_unwritten_fails(ops, backend):
    def short(x):
        out = lux.empty_like(x)
        ops.square(x, out, 1.0, x.size - 1, threads=x.size)
        return out

    def not_zeroed(x):
        total = lux.empty_like(x)
        ops.accumulate.op(total, x)
        return ops.square.op(total)

    assert "1 of 300 elements of out were never written, from [299]" in failure(short, backend)
    assert "300 of 300 elements differ" in failure(not_zeroed, backend)


@on_cuda_and_cpu
def test_poison_that_a_minimum_would_hide_and_an_unseen_write_fail(faulty, backend):
    def limited(x):
        out = lux.empty(1, "float32")
        faulty.at_most(x, lux.empty_like(x), out, grid=1, block=1)
        return out

    def scribbling(x):
        out = lux.empty(1, "float32")
        faulty.scribble(x, out, lux.empty(1, "uint64"), grid=1, block=1)
        return out

    assert "elements differ" in failure(limited, backend, lambda x: x[:1])
    assert "it writes x, which is not in `mutates`" in failure(scribbling, backend, lambda x: np.ones(1))


@pytest.mark.cpu
def test_the_checks_are_on(ops):
    def overrun(x):
        out = lux.empty_like(x)
        ops.square(x, out, 1.0, x.size + 1, threads=x.size + 1)
        return out

    assert "out of bounds" in failure(overrun, "cpu")


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        (lambda x: x**2 * 1.001, "elements differ"),
        (lambda x: (x**2)[None], "out is float32[300], and the reference gives float32[1, 300]"),
        (lambda x: (x**2).astype("e"), "the reference gives float16[300]"),
        (lambda x: (x**2, None), "it returns 1 values, and the reference 2"),
    ],
)
def test_another_result_than_the_references_fails(ops, reference, message):
    assert message in failure(lambda x: ops.square.op(x), "host", reference)


def test_a_write_that_the_reference_lacks_fails(ops):
    def doubled(x):
        ops.accumulate.op(x, ops.square.op(x))

    assert "elements differ: x[0]" in failure(doubled, "host", lambda x: None, mutates=["x"])


@pytest.mark.parametrize("tolerance", [2e-3, {"rtol": 2e-3}])
def test_tolerances_are_as_in_a_table(ops, tolerance):
    inexact = {"reference": lambda x: x**2 * 1.001, "cases": vectors, "tolerances": {"float32": tolerance}}
    assert len(lux.verify(ops.square.op, ["host"], **inexact)) == 2


@pytest.mark.cpu
def test_each_backend_that_can_is_tried_and_one_must(functions, faulty):
    results = lux.verify(functions.quartic, reference=lambda x: x**4, cases=vectors)
    statuses = {result.backend: result.status for result in results}
    assert (list(statuses), statuses["cpu"]) == (["cuda", "webgpu", "metal", "cpu"], "pass")
    only_cuda = lux.function(lambda x: faulty.at_most(x, x, lux.empty_like(x), threads=1))
    for backends, cases in ((["webgpu", "host"], vectors), (None, [])):
        with pytest.raises(lux.ParityError, match="nothing could be verified"):
            lux.verify(only_cuda, backends, reference=lambda x: None, cases=cases)


def test_wrong_arguments_are_named(functions, op_project):
    right = {"reference": np.square, "cases": vectors}
    for subject, keywords, message in [
        (functions.quartic, {"cases": vectors}, "give reference= and cases="),
        (functions.quartic, right | {"cases": [np.ones(3)]}, "needs to give lux.Case objects"),
        (functions.quartic, right | {"tolerances": {"float32": {"rel": 1}}}, "a dict of rtol and atol"),
        (functions.quartic, right | {"backends": ["tpu"]}, "unknown backend"),
        (np.square, right, "needs a package, its name, or a function"),
        (op_project.module(), right, "are for a function"),
    ]:
        with pytest.raises(lux.ArgumentError, match=message):
            lux.verify(subject, **keywords)
