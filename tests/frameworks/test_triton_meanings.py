"""Calls that would give no error, and another result than under Triton, if a rule of Triton's were not kept."""

import numpy as np
import pytest

import lux_runtime as lux

pytest.importorskip("triton")
pytestmark = pytest.mark.cpu

KERNELS = """
import triton
import triton.language as tl


@triton.jit
def increment(x, out, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + offsets, tl.load(x + offsets, offsets < n) + 1, offsets < n)


@triton.jit
def relay(first, second, out):
    tl.store(first + 1, tl.load(first) + 5)
    tl.debug_barrier()
    tl.store(out, tl.load(second))


def keep_those_within(configs, arguments, **keywords):
    return [config for config in configs if config.kwargs["BLOCK"] <= arguments["n"]] or configs


@triton.heuristics({"BLOCK": lambda args: 32 if args["n"] < 200 else 64})
@triton.jit
def by_a_heuristic(x, out, n, BLOCK: tl.constexpr = 64):
    increment(x, out, n, BLOCK)


@triton.autotune(
    [triton.Config({"BLOCK": 64}), triton.Config({"BLOCK": 32})],
    key=["n"],
    prune_configs_by={"early_config_prune": keep_those_within},
)
@triton.jit
def report_block(out, n, BLOCK: tl.constexpr):
    tl.store(out, BLOCK)


@triton.heuristics(
    {
        "IS_SCALED": lambda args: args.get("scale") is not None,
        "IS_HALF": lambda args: str(args["x"].dtype) == "torch.float16",
        "ROW": lambda args: args["x"].numel() // args["x"].size(0) * args["x"].is_contiguous(),
    }
)
@triton.jit
def report_heuristics(x, out, IS_SCALED: tl.constexpr, IS_HALF: tl.constexpr, ROW: tl.constexpr, scale=1.0):
    tl.store(out, 100 * IS_SCALED + 10 * IS_HALF + ROW)


@triton.heuristics({"IS_WHOLE": lambda args: type(args["value"]) is int})
@triton.jit
def report_number(out, value: tl.bfloat16, IS_WHOLE: tl.constexpr):
    tl.store(out, value.to(tl.float32) + 1000 * IS_WHOLE)
"""
TABLES = """
[tool.lux]
runtime = "external"
cuda.targets = ["compute_80"]

[tool.lux.kernels."meanings.increment"]
params.BLOCK = [1, 16]

[tool.lux.kernels."meanings.by_a_heuristic".op]
inputs.x = "n"
outputs.out = "n"
grid = "ceil_div(n, BLOCK)"
"""


@pytest.fixture(scope="module")
def module(sample):
    project = sample({"kernels/meanings.py": KERNELS}, TABLES)
    project.build()
    return project.module("meanings")


@pytest.fixture
def kernels(module):
    with lux.options(backend="cpu"):
        yield module


def test_a_table_cannot_size_its_grid_by_a_value_that_a_heuristic_overrides(kernels):
    x = np.arange(300, dtype="f")
    for _ in range(4):
        assert np.array_equal(kernels.by_a_heuristic.op(x), x + 1)
    with pytest.raises(lux.ArgumentError, match=r"counts on BLOCK=64, .* give this call BLOCK=32"):
        kernels.by_a_heuristic.op(x[:100])


def test_a_table_gets_no_config_that_is_pruned(kernels):
    table = {"outputs": {"out": "1"}, "scalars": {"n": 0}}
    with_any_block = lux.op(kernels.report_block, **table, grid=1)
    assert [with_any_block(n=n)[0] for n in (100, 40) * 4] == [64, 32] * 4
    with_the_first = lux.op(kernels.report_block, **table, grid="ceil_div(n, BLOCK)")
    assert with_the_first(n=100)[0] == 64
    with pytest.raises(lux.ArgumentError, match="counts on BLOCK=64"):
        with_the_first(n=40)


def test_a_number_has_its_own_type_and_is_cut_to_a_bfloat16(kernels):
    out = np.zeros(1, "f")
    for value, expected in [(3, 1003), (1.007, 1.0), (-2.03, -2.015625)] * 4:
        kernels.report_number[(1,)](out, value)
        assert out[0] == expected


def test_a_number_beyond_its_type_is_refused_by_name(kernels):
    out = np.zeros(1, "f")
    for value in (1e39, -1e39, 10**400):
        for _ in range(3):  # The last makes a fast path.
            kernels.report_number[(1,)](out, type(value)(1))
        with pytest.raises(lux.ArgumentError, match=r"value.*range of bfloat16"):
            kernels.report_number[(1,)](out, value)


def test_a_heuristic_sees_tensors_and_no_defaults(kernels):
    half, out = np.zeros((2, 3), "float16"), np.zeros(1, "int32")
    for x, keywords, expected in [(half, {}, 13), (half.T, {}, 10), (half.astype("f"), {"scale": 2.0}, 103)] * 4:
        kernels.report_heuristics[(1,)](x, out, **keywords)
        assert out[0] == expected


@pytest.mark.parametrize("view", [np.s_[0], np.s_[:, :2], np.s_[:1, :1]])
def test_a_view_is_a_pointer_into_its_whole_array(kernels, view):
    for start in range(6):
        x, out = np.arange(start, start + 16, dtype="f").reshape(4, 4), np.full((4, 4), np.nan, "f")
        kernels.increment[(1,)](x[view], out[view], 16, 16)
        assert np.array_equal(out, x + 1)


@pytest.mark.parametrize("check", [False, True])
def test_views_that_overlap_are_one_memory_with_its_own_alignment(kernels, check):
    with lux.options(check=check):
        for start in [0] * 4 + [1, 0] * 4:
            x = np.full(520, start, "f")
            kernels.relay[(1,)](x[start:], x[start + 1 :], x[8:])
            assert x[8] == start + 5
            out = np.full(520, np.nan, "f")
            kernels.increment[(1,)](x[start:], out[start:], 512, 512)
            assert np.array_equal(out[start : start + 512], x[start : start + 512] + 1)


@pytest.mark.parametrize("block", [1, 16])
def test_a_constant_that_is_spelled_as_a_hint_is_precompiled(kernels, block, cold_cache, monkeypatch):
    monkeypatch.setenv("LUX_JIT", "0")
    for n in (16, 5, 1):
        x, out = np.arange(n, dtype="f"), np.full(n, np.nan, "f")
        kernels.increment[(lux.ceil_div(n, block),)](x, out, n, block)
        assert np.array_equal(out, x + 1)
