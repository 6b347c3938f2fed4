"""`may_alias`, and what `op.explain` says of a call."""

import numpy as np
import pytest

import lux_runtime as lux
from lux_runtime.package.stored import load_families
from lux_runtime.tools import parity
from lux_runtime.tools.trial import Trial
from support import AXPY_CU, EXTERNAL, ONE_TARGET, arrays, assert_close, needs_nvrtc, on_every_backend

TABLE = {"inputs": {"x": "n", "y": "n"}, "outputs": {"out": "n"}, "threads": "n", "may_alias": {"out": "y"}}
REVERSE = """
__global__ void reverse(const float* x, float* out, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = x[n - 1 - i];
}
"""


@on_every_backend
@pytest.mark.parametrize("is_on_the_host", [False, True])
@pytest.mark.parametrize("zeroed", [[], ["out"]])
def test_an_output_may_be_its_input_and_nothing_else(twins, backend, is_on_the_host, zeroed):
    op = lux.op(twins, **TABLE, zeroed=zeroed)

    def placed(array):
        return array.copy() if is_on_the_host else lux.to_device(array, backend)

    for n in (192, 320, 448):  # The third call has a fast path.
        x, y, poisoned = arrays(n)
        own_x, own_y, out = placed(x), placed(y), placed(poisoned)
        assert_close(np.asarray(op(own_x, own_y, 2.0, out=out, backend=backend)), 2 * x + y)
        assert op(own_x, own_y, 2.0, out=own_y, backend=backend) is own_y
        assert_close(np.asarray(own_y), 2 * x + y)
    with pytest.raises(lux.ArgumentError, match="out is written, and so must not overlap x"):
        op(own_x, own_y, 2.0, out=own_x, backend=backend)
    with pytest.raises(lux.ArgumentError, match="out may be y itself, but must not overlap it otherwise"):
        op(own_x[64:], own_y[64:], 2.0, out=own_y[:-64], backend=backend)

    is_in_place = backend in ("cuda", "cpu") and not is_on_the_host and not zeroed
    assert ("copy y" not in op.explain(own_x, own_y, 2.0, out=own_y, backend=backend)) == is_in_place
    assert_close(np.asarray(own_y), 2 * x + y)  # Neither the errors nor `explain` have written it.


def test_a_fast_path_in_place_takes_no_other_overlap(twins, machine, launcher):
    driver, op = machine(80), lux.op(twins, **TABLE)
    x, y = lux.empty(64, "float32", "cuda"), lux.empty(128, "float32", "cuda")
    for _ in range(3):
        op(x, y[:64], 2.0, out=y[:64])
    assert op._fast_path((x, y[64:], 2.0), {"out": y[64:]}) is not NotImplemented
    _, _, given_y, out, _ = driver.launches[-1].values("fQQQi")
    assert given_y == out
    with pytest.raises(lux.ArgumentError, match="must not overlap it otherwise"):
        op(x, y[:64], 2.0, out=y[4:68])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"may_alias": {"x": "y"}}, "may_alias: x is not one of the outputs"),
        ({"may_alias": {"out": ["y", "z"]}}, "may_alias.out: z is not one of the inputs"),
        ({"may_alias": {"out": 1}}, "may_alias.out: needs a list"),
        ({"outputs": {"out": "n+1"}}, 'may_alias.out: y has the shape "n", and needs that of out'),
        ({"mutates": ["y"]}, "may_alias.out: y is in `mutates`"),
    ],
)
def test_a_wrong_alias_is_an_error(twins, changes, message):
    with pytest.raises(lux.ArgumentError, match=message):
        lux.op(twins, **TABLE | changes)


@pytest.mark.cpu
def test_verify_tests_the_claim(sample):
    tables = """
        [tool.lux.kernels."k.axpy".op]
        inputs = { x = "n", y = "n" }
        outputs.out = "n"
        may_alias.out = ["x", "y"]
        threads = "n"
        [tool.lux.kernels."k.reverse".op]
        inputs.x = "n"
        outputs.out = "n"
        may_alias.out = "x"
        threads = "n"
    """
    project = sample({"kernels/k.cu": AXPY_CU + REVERSE}, EXTERNAL + ONE_TARGET + tables)
    results = {result.kernel: result for result in parity.run(project.module().__name__, ["cpu"])}
    assert (results["k.axpy"].status, results["k.reverse"].status) == ("pass", "fail")
    assert 'in a test of may_alias.out = "x"' in results["k.reverse"].detail

    (family,) = load_families(project.module().__name__)  # `lux tune` asks for this alone, where it has no reference.
    for name, holds in (("axpy", True), ("reverse", False)):
        info = family.info(name)
        assert (Trial(family, info, info.axes.default(name), "cpu").problem_in_place() == "") == holds


@needs_nvrtc
def test_explain_lists_the_steps_of_a_call_and_does_none(twins, machine):
    driver, op = machine(80), lux.op(twins, **TABLE, zeroed=["out"], block=64, shared=16)
    x, y, _ = arrays(400)
    assert op.explain(x[::2], y[:200], 2.0).splitlines() == [
        "axpy.op runs on cuda",
        "  copy x (float32[200]) to a new array (float32[200]), since its strides are (2,)",
        "  clear a new array (float32[200])",
        "  launch axpy (default) with grid (4, 1, 1), block (64, 1, 1), 16 bytes of dynamic shared memory",
        "    from the embedded PTX for compute_75, on Fake (cuda:0, sm_80)",
        "  its arrays are on the host, so they are copied to the device, and what is written comes back",
    ]
    assert op.explain(x[:0], y[:0], 2.0) == "axpy.op launches nothing"
    assert op.explain(memoryview(x), y, 2.0, backend="host").startswith("axpy.op runs on host\n")
    with pytest.raises(lux.ArgumentError, match="the axis n is 400"):
        op.explain(x, y[:1], 2.0)
    assert driver.launches == driver.transfers == []
