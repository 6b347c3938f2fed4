"""Programmatic dependent launch: which launches get the attribute, as the fake driver sees them."""

import numpy as np
import pytest

import lux_runtime as lux
from fakes.arrays import Tensor, on_device
from support import (
    AXPY,
    AXPY_TABLE,
    EXTERNAL,
    ONE_TARGET,
    arrays,
    assert_close,
    compiled,
    fresh,
    needs_nvrtc,
    on_every_backend,
)
from support.hopper import CHAIN

pytestmark = needs_nvrtc
EARLY = {"PROGRAMMATIC_STREAM_SERIALIZATION": 1}


def attributes_of(driver):
    return [launch.attributes for launch in driver.launches]


def arguments(n=8):
    return lux.empty(n, "float32", "cuda"), lux.empty(n, "float32", "cuda"), lux.empty(1, "int32", "cuda"), n


@pytest.mark.parametrize(("capability", "expected"), [(90, EARLY), (80, {})])
def test_every_way_to_launch_keeps_pdl_where_the_device_has_it(machine, hopper_project, launcher, capability, expected):
    driver, consume = machine(capability), fresh(hopper_project.module("chain"), "consume")
    args = arguments()
    for _ in range(4):
        consume(*args, grid=1, pdl=True)
        consume(*args, grid=1, pdl=False)
    assert attributes_of(driver) == [expected, {}] * 4

    driver.launches.clear()
    consume.bind(*args, grid=1, pdl=True)()
    with lux.capture() as replay:
        consume(*args, grid=1, pdl=True)
    replay()
    assert attributes_of(driver) == [expected] * 2


def test_a_table_works_out_pdl_at_each_call(machine, hopper_project, launcher):
    driver, consume = machine(90), fresh(hopper_project.module("chain"), "consume", has_op=True)
    for n in (8, 2) * 4:
        middle, _, started, _ = arguments(n)
        consume.op(middle, started)
    assert attributes_of(driver) == [EARLY, {}] * 4


def test_a_kernel_does_not_start_early_after_its_op_has_copied_an_input(machine, hopper_project, libraries, launcher):
    driver, consume = machine(90), fresh(hopper_project.module("chain"), "consume", has_op=True)
    middle, started = on_device(driver, np.zeros(16, "f")), Tensor(on_device(driver, np.zeros(1, "i")))
    for step in (1, 2) * 4:
        consume.op(Tensor(middle[::step]), started)
    assert attributes_of(driver) == [EARLY, {}] * 4


def test_a_function_keeps_pdl_for_the_launch_that_has_it(machine, hopper_functions, launcher):
    driver = machine(90)
    for pdl in (True, False) * 4:
        hopper_functions.chain(lux.empty(8, "float32", "cuda"), 0, pdl)
    assert attributes_of(driver) == [{}, EARLY, {}, {}] * 4


def test_a_kernel_that_never_waits_never_starts_early(machine, hopper_project):
    driver = machine(90)
    x, middle, started, n = arguments()
    fresh(hopper_project.module("chain"), "produce")(x, middle, started, started, n, 0, grid=1, pdl=True)
    assert attributes_of(driver) == [{}]


@pytest.mark.parametrize(("target", "expected"), [("compute_80", {}), ("compute_90", EARLY), ("sm_90", EARLY)])
def test_only_a_binary_for_hopper_starts_early(machine, target, expected):
    driver = machine(90)
    consume = lux.load_binary(compiled(CHAIN, target=target).data, "consume")
    consume(*arguments()[:3], np.int32(8), grid=1, pdl=True)
    assert attributes_of(driver) == [expected]


@pytest.mark.parametrize("header", ["cuda_runtime.h", "cuda_device_runtime_api.h", "cooperative_groups.h"])
def test_the_two_functions_compile_beside_cudas_headers(header):
    ptx = compiled(f"#include <{header}>\n{CHAIN}", target="compute_90").data
    assert ptx.count(b"griddepcontrol.wait;") == ptx.count(b"griddepcontrol.launch_dependents;") == 1


@pytest.mark.cpu
def test_a_chain_runs_in_order_on_the_cpu(hopper_functions):
    x, _, _ = arrays(100)
    out, overlapped = hopper_functions.chain(x, 3, True, backend="cpu")
    assert_close(out, 2 * x + 1)
    assert not overlapped


@on_every_backend
def test_one_call_with_pdl_serves_twins(axpy_twins, backend):
    x, y, out = arrays(100)
    axpy_twins(2.0, x, y, out, 100, threads=100, backend=backend, pdl=True)
    assert_close(out, 2 * x + y)


@pytest.fixture(scope="module")
def axpy_twins(sample):
    return sample(AXPY, EXTERNAL + ONE_TARGET + AXPY_TABLE).entry("axpy")
