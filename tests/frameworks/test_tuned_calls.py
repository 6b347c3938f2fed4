"""Tuning for Triton's configs, and tuned calls and `explain` in PyTorch and JAX."""

import sys
from dataclasses import replace

import numpy as np
import pytest

import lux_runtime as lux
from hatch_lux.cli import main
from hatch_lux.config.recorded_times import RecordedTimes, TimedCandidate, TimedCase
from hatch_lux.config.recorded_variant import RecordedVariant
from hatch_lux.config.variant_record import VARIANT_RECORD, VariantRecord
from support import CPU, CUDA, EXTERNAL, assert_close, tuned

torch = pytest.importorskip("torch")
jnp = pytest.importorskip("jax.numpy")
pytest.importorskip("triton")

TRITON = {
    "kernels/twice.py": """
        import triton
        import triton.language as tl

        CONFIGS = [triton.Config({"BLOCK": 64}), triton.Config({"BLOCK": 256}, num_warps=2), triton.Config({"BLOCK": 3})]

        @triton.autotune(CONFIGS, key=["n"])
        @triton.jit
        def twice(x, out, n, BLOCK: tl.constexpr):
            offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
            tl.store(out + offsets, 2 * tl.load(x + offsets, offsets < n), offsets < n)
    """,
}
TRITON_TABLE = f"""{EXTERNAL}cuda.targets = ["sm_90", "compute_80"]
[tool.lux.kernels.twice]
timing.cases = [{{ x = [128] }}, {{ x = [8192] }}]
[tool.lux.kernels.twice.op]
inputs.x = "n"
outputs.out = "n"
tune_by = "n"
grid = "ceil_div(n, BLOCK)"
"""


@pytest.mark.parametrize("backend", [CUDA, CPU])
def test_tritons_configs_are_the_candidates_and_a_winner_is_precompiled(sample, backend, monkeypatch):
    project = sample(TRITON, TRITON_TABLE)
    project.module()
    with monkeypatch.context() as patch:
        patch.chdir(project.root)
        patch.setattr(sys, "path", list(sys.path))
        assert main(["tune", project.name, "--backend", backend]) == 0
    (times,) = VariantRecord.read(project.root / VARIANT_RECORD).times
    default, first, second, third = times.candidates
    assert [dict(each.variant.params).get("BLOCK") for each in times.candidates] == [None, 64, 256, 3]
    assert len(first.microseconds) == len(second.microseconds) == 2 and "power of 2" in third.rejected

    chosen = replace(default, microseconds=(1, 9), is_kept=True), replace(second, microseconds=(9, 1), is_kept=True)
    twice = tuned.rebuilt(project, replace(times, candidates=chosen)).twice

    @lux.function
    def double(x):
        out = lux.empty_like(x)
        twice.tuned(x.size)[lambda meta: (lux.ceil_div(x.size, meta["BLOCK"]),)](x, out, x.size)
        return out

    for n, grid, threads in ((1023, 16, 128), (1024, 4, 64), (5001, 20, 64)):
        x, out = np.random.default_rng(n).standard_normal(n, np.float32), np.full(n, np.nan, np.float32)
        with lux.options(backend=backend, jit=False):
            for op in (twice.op, double):
                out[:] = np.nan
                assert_close(op(x, out=out), 2 * x)
                assert f"grid ({grid}, 1, 1), block ({threads}, 1, 1)" in op.explain(x)


def test_a_recorded_call_gets_the_winner_and_no_untuned_call_gets_one_that_may_not_fit(sample, machine):
    source = """
        import triton
        import triton.language as tl

        @triton.autotune([triton.Config({}, num_stages=5), triton.Config({}, num_stages=2)], key=[])
        @triton.jit
        def product(a, out, steps):
            tile = tl.arange(0, 64)[:, None] * 128 + tl.arange(0, 128)[None, :]
            total = tl.zeros([64, 64], tl.float32)
            for step in range(steps):
                total += tl.dot(tl.load(a + step * 8192 + tile), tl.load(a + step * 16384 + tile).T)
            tl.store(out + tl.arange(0, 64), tl.sum(total, 1))
    """
    table = f'{EXTERNAL}cuda.targets = ["sm_80"]\n[tool.lux.kernels.product]\ntiming.function = "PKG.functions:f"'
    project, name = sample({"kernels/product.py": source}, table), "product.product"
    (fingerprint,) = project.entry("product")._info.timing.fingerprints
    call = RecordedVariant(
        name, params=(("a", "*float16:16"), ("num_stages", "5"), ("out", "*float32:16"), ("steps", "int32"))
    )
    default = RecordedVariant(name, "float16")
    winner = TimedCandidate(default.replace(params=(("num_stages", 5),)), (1.0,), is_kept=True)
    head = name, "cuda", "Fake", "sm_80", fingerprint.digest, fingerprint.compiler
    times = RecordedTimes(*head, (TimedCase("", 1),), (TimedCandidate(default, (2.0,)), winner))
    project.write({VARIANT_RECORD: VariantRecord((call,), (times,)).text()})
    product = tuned.rebuilt(project, family="product").product

    builds = project.find("cuda", "product").binaries
    assert {dict(binary.variant.params)["num_stages"] for binary in builds} == {"2", "5"}
    driver = machine(80)
    a, out = lux.empty(1 << 16, "float16", "cuda"), lux.empty(64, "float32", "cuda")
    with lux.options(jit=False):
        product[(1,)](a, out, 3)
        assert driver.launches[-1].shared <= 99 << 10
        with pytest.raises(lux.ArgumentError, match="shared"):  # The fake has less than a real sm_80.
            product.variant(dtype="float16").tuned(1)[(1,)](a, out, 3)


@pytest.fixture(scope="module")
def project(sample):
    project = sample(tuned.FILES, tuned.CONFIG.replace('"sm_90", ', "").replace(', "int32"', ""))
    tuned.rebuilt(project, tuned.times(project.entry("twice")._info, "cpu", "the CPU", "the CPU"))
    return project


@pytest.mark.cpu
@pytest.mark.parametrize("is_a_function", [False, True])
def test_one_graph_with_dynamic_shapes_serves_both_sides_of_a_threshold(project, is_a_function, monkeypatch):
    from torch._dynamo.testing import CompileCounterWithBackend

    from lux_runtime.backends.cpu.program import CpuProgram

    ran, bind = [], CpuProgram._bind

    def noting_bind(program, *args):
        ran.append(dict(program.info.specialization.params)["ITEMS"])
        return bind(program, *args)

    monkeypatch.setattr(CpuProgram, "_bind", noting_bind)
    monkeypatch.setenv("LUX_BACKEND", "cpu")
    op = tuned.function_of(project) if is_a_function else project.entry("twice").op
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(lambda x: op(x) + 1, backend=counter, fullgraph=True, dynamic=True)
    for n in (500, 5000):
        x = torch.randn(n)
        assert_close(compiled(x), 2 * x + 1)
    assert (counter.frame_count, ran) == (1, [2, 4])
    torch._dynamo.reset()


@pytest.mark.cpu
@pytest.mark.parametrize("framework", [torch, jnp], ids=["torch", "jax"])
def test_explain_takes_a_frameworks_arrays(project, framework):
    x = framework.ones(2000)
    if framework == "torch":
        x.requires_grad_()
    assert "launch twice (float32 ITEMS=4) with grid (16, 1, 1)" in project.entry("twice").op.explain(x, backend="cpu")
