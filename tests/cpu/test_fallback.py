"""A call that falls back on the CPU is checked, since a race that a GPU hides would give wrong numbers there."""

import importlib

import numpy as np
import pytest

import lux_runtime as lux
from lux_runtime.backends import devices
from lux_runtime.launch.kernel import program_of
from lux_runtime.model import targets
from support import EXTERNAL, ONE_TARGET, needs_nvrtc, tuned

pytestmark = [needs_nvrtc, pytest.mark.usefixtures("no_gpu"), pytest.mark.filterwarnings("ignore:.* not on a GPU")]
FILES = {
    "kernels/k.cu": """
        __global__ void total(const float* x, float* out) {
          __shared__ float sums[32];
          sums[threadIdx.x] = x[threadIdx.x];
          __syncthreads();
          for (int step = 16; step; step /= 2)
            if (threadIdx.x < step) sums[threadIdx.x] += sums[threadIdx.x + step];
          if (threadIdx.x == 0) *out = sums[0];
        }
    """,
    "PKG/functions.py": """
        from ._kernels import k, lux

        @lux.function
        def total(x):
            out = lux.empty_like(x)
            k.total(x, out, grid=1, block=32)
            return out
    """,
}
TABLE = """
[tool.lux.kernels.k.total.op]
inputs.x = "32"
outputs.out = "1"
grid = 1
block = 32
"""
CONFIG = EXTERNAL + ONE_TARGET


@pytest.fixture(scope="module")
def project(sample):
    return sample(FILES, CONFIG + TABLE)


def has_checks(kernel):
    return program_of(kernel).info.has_checks


@pytest.mark.parametrize("place", [np.array, lambda x: lux.to_device(x, "host")], ids=["host arrays", "device arrays"])
@pytest.mark.parametrize("interface", ["launch", "op", "function"])
def test_a_race_within_a_warp_is_an_error(project, interface, place):
    total, x = project.module("k").total, place(np.random.default_rng(0).random(32, "float32"))
    call = {
        "launch": lambda x: total(x, place(np.full(1, np.nan, "float32")), grid=1, block=32),
        "op": total.op,
        "function": importlib.import_module(f"{project.name}.functions").total,
    }[interface]
    for _ in range(4):
        with pytest.raises(lux.LaunchError, match=r"k\.cu:\d+: .*race"):
            call(x)


def test_the_warning_says_how_to_get_full_speed(project, monkeypatch):
    monkeypatch.setattr("lux_runtime.package.entry_point._warned_for", set())
    with pytest.warns(RuntimeWarning, match='checked for races, which is slow. For full speed, ask for backend="cpu"'):
        assert has_checks(project.module("k").total.load())


@pytest.mark.parametrize(("variable", "value"), [("LUX_BACKEND", "cpu"), ("LUX_CHECK", "0")])
def test_a_caller_may_choose_to_run_unchecked(project, monkeypatch, variable, value):
    total = project.module("k").total
    assert not has_checks(total.load("cpu"))
    with lux.options(check=False):
        assert not has_checks(total.load())
    monkeypatch.setenv(variable, value)
    assert not has_checks(total.load())


def test_a_library_that_the_author_has_shipped_runs_as_it_is(sample):
    kernel = sample(FILES, f'{CONFIG}[tool.lux.cpu]\ntargets = ["{targets.of_this_cpu()}"]\n').module("k").total.load()
    assert (kernel.origin, has_checks(kernel)) == ("embedded", False)


def test_a_tuned_winner_is_checked_as_its_default_is(sample):
    racy = tuned.FILES["kernels/twice.cu"].replace("out[i] =", "out[ITEMS == 4 ? 0 : i] =")
    project, cpu = sample(tuned.FILES | {"kernels/twice.cu": racy}, tuned.CONFIG), devices.open_device("cpu")
    times = tuned.times(project.entry("twice")._info, "cpu", cpu.model, cpu.architecture)
    twice = tuned.rebuilt(project, times).twice
    x = np.random.default_rng(0).random(2000, "float32")
    np.testing.assert_array_equal(twice.op(x[:100]), 2 * x[:100])
    with pytest.raises(lux.LaunchError, match="race"):
        twice.op(x)
