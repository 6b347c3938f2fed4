"""Programmatic dependent launch: which launches get the attribute, as the fake driver sees them."""

import numpy as np
import pytest

import lux_runtime as lux
from support import EXTERNAL, fresh, needs_nvrtc

pytestmark = needs_nvrtc
EARLY = {"PROGRAMMATIC_STREAM_SERIALIZATION": 1}
SOURCE = """
__global__ void twice(const float* x, float* out, int n) {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
  if (threadIdx.x < n) out[threadIdx.x] = 2 * x[threadIdx.x];
}
"""
TABLE = """
[tool.lux.kernels."k.twice".op]
inputs.x = "n"
outputs.out = "n"
threads = "n"
pdl = "n > 4"
"""


def module_for(sample, targets):
    return sample({"kernels/k.cu": SOURCE}, f"{EXTERNAL}cuda.targets = {targets}{TABLE}").module("k")


@pytest.fixture(scope="module")
def module(sample):
    return module_for(sample, ["sm_80", "sm_90"])


def attributes_of(driver):
    return [launch.attributes for launch in driver.launches]


@pytest.mark.parametrize(("capability", "expected"), [(90, EARLY), (80, {})])
def test_every_way_to_launch_keeps_pdl_where_the_device_has_it(machine, module, capability, expected):
    driver, twice = machine(capability), fresh(module, "twice")
    x, out = lux.to_device(np.ones(8, "f"), "cuda"), lux.to_device(np.ones(8, "f"), "cuda")
    for _ in range(4):
        twice(x, out, 8, threads=8, pdl=True)
        twice(x, out, 8, threads=8, pdl=False)
    assert attributes_of(driver) == [expected, {}] * 4

    driver.launches.clear()
    twice.bind(x, out, 8, threads=8, pdl=True)()
    with lux.capture() as replay:
        twice(x, out, 8, threads=8, pdl=True)
    replay()
    assert attributes_of(driver) == [expected] * 2


def test_a_table_works_out_pdl_at_each_call(machine, module):
    driver, twice = machine(90), fresh(module, "twice", has_op=True)
    long, short = lux.to_device(np.ones(8, "f"), "cuda"), lux.to_device(np.ones(2, "f"), "cuda")
    for _ in range(4):
        twice.op(long)
        twice.op(short)
    assert attributes_of(driver) == [EARLY, {}] * 4


def test_code_for_an_older_target_never_starts_early(machine, sample):
    driver, twice = machine(90), module_for(sample, ["compute_80"]).twice
    x = lux.to_device(np.ones(8, "f"), "cuda")
    twice(x, x, 8, threads=8, pdl=True)
    assert attributes_of(driver) == [{}]
