"""`at::PhiloxCudaState` takes an array of a seed and an offset, which the kernel reads when it runs."""

import struct

import numpy as np
import pytest

import lux_runtime as lux
from fakes.arrays import CupyArray, Tensor, on_device
from support import arrays, assert_close, fresh, launcher_of, needs_nvrtc, on_cuda_and_cpu
from support.hopper import dropped
from support.launches import agree, cuda_arrays, passed

pytestmark = needs_nvrtc
N = 300


@pytest.fixture
def module(hopper_project):
    return hopper_project.module("dropout")


def random_state(number):
    return np.random.default_rng(number).integers(-(2**63), 2**63, 2)


@on_cuda_and_cpu
@pytest.mark.parametrize("is_on_device", [False, True])
def test_launches_ops_and_functions_get_the_seed_and_the_offset(module, hopper_functions, backend, is_on_device):
    def placed(array):
        return lux.to_device(array, backend) if is_on_device else array.copy()

    x, _, poison = arrays(N)
    for number in range(3):
        rng, first, second = random_state(number), placed(poison), placed(poison)
        given = {"x": placed(x), "rng": placed(rng), "p": 0.25}
        module.drop(out=first, n=N, **given, threads=N, backend=backend)
        module.drop_fields({"out": second, "n": N, **given}, threads=N, backend=backend)
        from_ops = [kernel.op(**given, backend=backend) for kernel in (module.drop, module.drop_fields)]
        for shape in ((N,), (3, N // 3)):
            from_ops.append(hopper_functions.dropout(placed(x.reshape(shape)), placed(rng), 0.25, backend=backend))
        for out in (first, second, *from_ops):
            assert_close((out.numpy() if is_on_device else out).ravel(), dropped(x, rng, 0.25))


@on_cuda_and_cpu
def test_a_replay_reads_the_state_anew(module, backend):
    x, _, out = arrays(N)
    source, out, rng = (lux.to_device(array, backend) for array in (x, out, random_state(0)))
    with lux.capture() as replay:
        module.drop(source, out, rng, N, 0.5, threads=N)
    for number in (1, 2):
        rng.write(random_state(number))
        replay()
        assert_close(out.numpy(), dropped(x, random_state(number), 0.5))


@on_cuda_and_cpu
def test_a_state_that_is_left_out_is_zero(module, backend):
    x, _, out = arrays(N)
    module.drop_fields({"x": x, "out": out, "n": N, "p": 0.5}, threads=N, backend=backend)
    assert_close(out, dropped(x, np.zeros(2, np.int64), 0.5))


@on_cuda_and_cpu
@pytest.mark.parametrize(
    ("rng", "message"),
    [
        (np.zeros(1, np.int64), r"an array of shape \(2\)"),
        (np.zeros(4, np.int64), r"an array of shape \(2\)"),
        (np.zeros((1, 2), np.int64), "an array of rank 1"),
        (np.zeros(2, np.int32), "an array of int64"),
        (np.zeros(4, np.int64)[::2], "a C-contiguous array"),
        ((1, 2), "a .*array"),
    ],
)
def test_any_other_state_is_refused(module, backend, rng, message):
    x, _, out = arrays(N)
    with pytest.raises(lux.ArgumentError, match=rf"rng: at::PhiloxCudaState\) needs {message}"):
        module.drop(x, out, rng, N, 0.5, threads=N, backend=backend)


@pytest.mark.parametrize("wrap", [Tensor, CupyArray])
def test_a_fast_path_gives_the_captured_form(module, cuda_outcome, launcher, wrap):
    (driver, outcome), drop = cuda_outcome, fresh(module, "drop")
    x, states = wrap(on_device(driver, np.zeros(4, "f"))), on_device(driver, np.zeros(4, np.int64))
    args, address = (x, x, wrap(states[:2]), 4, 0.5), states.ctypes.data
    assert passed(driver, drop, *args)[2] == struct.pack("<QQQ?7x", address, address + 8, 0, True)
    assert launcher_of(drop.__call__) == launcher

    others = [
        *map(wrap, (states, states[2:], states[::2], states[:1], states[None, :2])),
        *cuda_arrays(driver)[1],
        None,
    ]
    steps = [(True, ("argument", 2, other), 1) for other in others]
    agree(lambda: fresh(module, "drop"), outcome, (args, {"threads": 1}, {}), steps)


@pytest.mark.parametrize("wrap", [Tensor, CupyArray])
def test_a_functions_fast_path_gives_the_captured_form(machine, libraries, hopper_functions, launcher, wrap):
    driver = machine(90)
    x, states = wrap(on_device(driver, np.zeros(4, "f"))), on_device(driver, np.zeros((4, 2), np.int64))
    for state in states:
        hopper_functions.dropout(x, wrap(state))
        address = state.ctypes.data
        assert driver.launches[-1].parameters[2] == struct.pack("<QQQ?7x", address, address + 8, 0, True)
    assert launcher_of(hopper_functions.dropout._fast_path) == launcher
    assert hopper_functions.dropout._fast_path((x, wrap(states[0])), {}) is not NotImplemented
    with pytest.raises(lux.ArgumentError, match=r"an array of shape \(2\)"):
        hopper_functions.dropout(x, wrap(states[0, :1]))
