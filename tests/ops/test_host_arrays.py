"""NumPy's arrays on every backend: how often they move, and their fast path against the checked one."""

import itertools
import threading
import weakref

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lux_runtime as lux
from fakes import kernels
from fakes.driver import FOREIGN, GREEN
from lux_runtime.backends.cuda.device import CudaDevice
from lux_runtime.launch import launcher
from lux_runtime.ops.definition import Definition
from support import ANYWHERE, arrays, assert_close, examples, fresh, needs_nvrtc, on_every_backend
from support.launches import agree

pytestmark = needs_nvrtc
ALIGNED = 64  # So many float32 are 256 bytes.
# On CUDA they move as one, each by itself, in pieces, and in chunks. The first two calls are checked.
SIZES = [2, 70_001, 100, 10_001, 70_001, 500_001, 5_000_003]


@pytest.fixture
def driver(machine):
    return kernels.install(machine(80))


@pytest.fixture
def checked_calls(monkeypatch):
    """A list that grows with each launch, and each call of an op, that takes the checked path."""
    calls, run, check = [], Definition.run, launcher.Launcher._check
    monkeypatch.setattr(Definition, "run", lambda *call: calls.append(call) or run(*call))
    monkeypatch.setattr(launcher.Launcher, "_check", lambda *call: calls.append(call) or check(*call))
    return calls


def axpy_op(axpy):
    return lux.op(axpy, inputs={"x": "*n", "y": "*n"}, outputs={"out": "*n"}, threads="n")


def thrice(axpy):
    """A function of three launches and two workspaces, which gives 3 * a * x + y."""
    op = axpy_op(axpy)
    return lux.function(lambda x, y, a: op(x, op(x, op(x, y, a), a), a))


def moved(driver, call):
    """The bytes that a call moves up and down, which must be the same on the checked path and on the fast one."""
    counts = set()
    for _ in range(3):
        driver.transfers.clear()
        call()
        counts.add(tuple(sum(nbytes for way, nbytes in driver.transfers if way == own) for own in ("up", "down")))
    (count,) = counts
    return count


# What moves


def test_a_function_moves_each_argument_once_and_no_workspace(driver, twins):
    x, y, _ = arrays(100_000)
    function = thrice(twins)
    assert moved(driver, lambda: assert_close(function(x, y, 2.0), 6 * x + y)) == (2 * x.nbytes, x.nbytes)


def test_slices_of_a_workspace_stay_on_the_device(driver, twins):
    @lux.function
    def by_rows(x):
        rows, out = lux.empty((2, x.size), x.dtype), lux.empty(x.shape, x.dtype)
        for index in range(2):
            twins(float(index), x, x, rows[index], x.size, threads=x.size)
        twins(1.0, rows[0], rows[1], out, x.size, threads=x.size)
        return out

    x = arrays(100_001)[0]
    assert moved(driver, lambda: assert_close(by_rows(x), 3 * x)) == (x.nbytes, x.nbytes)


def test_a_slice_is_as_aligned_on_the_device_as_the_body_was_told(driver, twins):
    @lux.function
    def function(x):
        out = lux.empty(x.shape, x.dtype)
        for part in (x[1:], x[4:]):
            twins(float(part.alignment), part, part, out, part.size, threads=part.size)
        return out

    for _ in range(3):
        function(arrays(100)[0])
    told_and_given = [launch.values("fQQQi")[:2] for launch in driver.launches]
    assert [(told, address % told) for told, address in told_and_given] == [(4, 0), (16, 0)] * 3


def test_small_arrays_move_as_one_and_need_no_new_memory(driver, twins):
    x, y, out = arrays(ALIGNED)
    twins(2.0, x, y, out, x.size, threads=x.size)
    held = set(driver.allocations), set(driver.pinned)
    driver.transfers.clear()
    twins(3.0, x, y, out, x.size, threads=x.size)
    assert driver.transfers == [("up", 3 * x.nbytes), ("down", x.nbytes)]
    assert held == (set(driver.allocations), set(driver.pinned))
    assert_close(out, 3 * x + y)


@pytest.mark.parametrize("contexts", [[], [0], [GREEN], [FOREIGN]], ids=str)
def test_a_repeated_call_needs_no_staging_unless_the_caller_has_a_context_of_its_own(
    driver, twins, contexts, monkeypatch
):
    x, y, out = arrays(100)
    function, stagings, new_staging = thrice(twins), [], CudaDevice.new_staging
    monkeypatch.setattr(CudaDevice, "new_staging", lambda *args: stagings.append(args) or new_staging(*args))
    for factor, current in ((1.0, []), (2.0, []), (3.0, contexts)):
        driver.contexts[:], stagings[:] = current, []
        twins(factor, x, y, out, x.size, threads=x.size)
        assert_close(out, factor * x + y)
        assert_close(function(x, y, factor), 3 * factor * x + y)
        assert driver.contexts == current
    assert len(stagings) == (0 if contexts in ([], [0]) else 2)
    assert not driver.refused


def test_a_launch_on_a_stream_waits_for_the_last_use_of_pooled_memory(driver, twins):
    x, y, out = arrays(100_000)
    lux.empty(x.shape, "f", "cuda").fill(7)  # The fill is still to run when the array is dropped.
    twins(2.0, x, y, out, x.size, threads=x.size, stream=77)
    assert_close(out, 2 * x + y)
    assert not any(driver._queues.values())


def test_a_call_that_runs_out_of_memory_leaves_the_next_one_right(driver, twins):
    x, y, _ = arrays(1_000_000)
    op, driver.max_bytes = axpy_op(twins), 2 * x.nbytes
    with pytest.raises(lux.LaunchError, match="cannot allocate"):
        op(x, y, 2.0)
    assert_close(op(x[:9], y[:9], 2.0), 2 * x[:9] + y[:9])
    lux.empty_cache()
    assert driver.allocations == driver.pinned == {}


def test_no_call_keeps_its_arrays_alive(anywhere, twins):
    op = axpy_op(twins)
    function = lux.function(lambda x: op(x, lux.zeros_like(x), 2.0))
    for _ in range(3):
        x = np.ones(100_000, "f")
        held = weakref.ref(x), weakref.ref(function(x, backend=anywhere))
        del x
        assert [array() for array in held] == [None, None]


# Results


@pytest.mark.parametrize("anywhere", ANYWHERE[:1] + ANYWHERE[-1:], indirect=True)
def test_on_cuda_arrays_of_any_size_arrive_whole(anywhere, twins):
    function = thrice(twins)
    for n in SIZES:
        x, y, out = arrays(n)
        twins(2.0, x, y, out, n - 1, threads=n, backend=anywhere)
        assert np.array_equal(out[:-1], 2 * x[:-1] + y[:-1]) and np.isnan(out[-1])
        assert_close(function(x, y, 2.0, backend=anywhere), 6 * x + y)


@on_every_backend
def test_threads_do_not_see_each_others_arrays(backend, twins):
    function, results = thrice(twins), {}

    def work(n):
        x, y, _ = arrays(n)
        results[n] = all(np.allclose(function(x, y, 2.0, backend=backend), 6 * x + y, atol=1e-5) for _ in range(8))

    threads = [threading.Thread(target=work, args=(n,)) for n in (100, 101, 70_000, 70_001)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert list(results.values()) == [True] * 4


PARTS = st.tuples(st.sampled_from(["given", "mutated", "made", "zeros", "out"]), st.sampled_from([0, 1, ALIGNED]))


def test_launches_on_any_parts_of_arrays_agree_with_numpy(anywhere, twins, monkeypatch):
    """The parts are aligned or not, and overlap those of earlier launches. Some are copied on the host in between."""
    monkeypatch.setattr("lux_runtime.backends.cpu.device.SMALL_BYTES", 0)  # So that launches share their copies there.
    total = 3 * ALIGNED

    def steps_on(arrays, steps, launch, gather):
        for name in ("made", "out"):
            launch(arrays["given"], arrays["mutated"], arrays[name], total)
        for *parts, n, is_gathered in steps:
            x, y, out = (arrays[name][start : start + n] for name, start in parts)
            launch(gather(arrays[parts[0][0]][: 2 * n : 2]) if is_gathered else x, y, out, n)
        return arrays["out"]

    def is_defined(step):
        x, y, out, *_ = step
        return out[0] not in ("given", x[0], y[0])

    @settings(max_examples=examples(20))
    @given(
        st.lists(
            st.tuples(PARTS, PARTS, PARTS, st.sampled_from([3, ALIGNED]), st.booleans()).filter(is_defined), max_size=6
        )
    )
    def check(steps):
        @lux.function(mutates=["mutated"])
        def function(given, mutated):
            made = {name: lux.empty(total, "float32") for name in ("made", "out")}
            made |= {"given": given, "mutated": mutated, "zeros": lux.zeros(total, "float32")}
            return steps_on(made, steps, lambda *args: twins(1.0, *args, threads=args[-1]), lux.contiguous)

        for seed in range(3):
            first, second = np.random.default_rng(seed).integers(-9, 9, (2, total)).astype("f")
            expected = {name: np.zeros(total, "f") for name in ("made", "zeros", "out")}
            expected |= {"given": first, "mutated": second.copy()}
            steps_on(expected, steps, lambda x, y, out, n: np.add(x, y, out), np.copy)
            assert np.array_equal(function(first, second, backend=anywhere), expected["out"])
            assert np.array_equal(second, expected["mutated"])

    check()


# The fast path


@pytest.mark.parametrize("anywhere", ANYWHERE[:1] + ANYWHERE[-1:], indirect=True)
def test_on_cuda_a_repeated_call_clears_mutates_and_fills_a_given_output(anywhere, twins):
    op = axpy_op(twins)

    @lux.function(mutates=["total"])
    def function(total, x):
        twins(1.0, x, total, total, x.size, threads=x.size)
        return op(total, lux.zeros_like(x), 2.0)

    for n, has_out in itertools.product((5, 6, 7, 70_001), (False, True)):
        x, total, out = arrays(n)
        expected = total + x
        assert np.array_equal(function(total, x, out=out if has_out else None, backend=anywhere), 2 * expected)
        assert np.array_equal(total, expected)


@pytest.mark.parametrize("is_on_host", [True, False], ids=["numpy", "device"])
def test_calls_that_repeat_take_the_fast_path_whatever_their_sizes(anywhere, twins, checked_calls, is_on_host):
    op, function = axpy_op(twins), thrice(twins)
    with lux.options(backend=anywhere):
        for n in (5, 6, 300, 7, 1000):
            x, y, out = arrays(n)
            on_device = [array if is_on_host else lux.to_device(array) for array in (x, y, out)]
            twins(float(n), *on_device, n, threads=n)
            assert_close(np.asarray(on_device[2]), n * x + y, 1e-3)
            assert_close(np.asarray(op(*on_device[:2], 1 / n)), x / n + y)
            assert_close(np.asarray(function(*on_device[:2], 1 / n)), 3 * x / n + y)
    assert len(checked_calls) == 3 * 2


def odd_arrays():
    """Makers of what may take the place of an array of eight float32. Each gets the arguments before it."""

    def values(count=8, dtype="f"):
        return np.arange(count).astype(dtype)

    def read_only(_):
        array = values()
        array.flags.writeable = False
        return array

    return [
        read_only,
        lambda _: values(dtype="d"),
        lambda _: values(dtype=">f4"),
        lambda _: values(16)[::2],
        lambda _: values()[::-1],
        lambda _: values(9)[1:],
        lambda _: values().reshape(2, 4),
        lambda _: values().reshape(2, 4).T,
        lambda _: np.broadcast_to(np.float32(3), 8),
        lambda _: np.ones(8, "u1,f4")["f1"],
        lambda _: np.ma.masked_less(values(), 2),
        lambda _: values().tolist(),
        lambda _: lux.to_device(values(), "host"),
        lambda earlier: earlier[-1] if earlier else values(),
        lambda earlier: earlier[-1].base[1:] if earlier else values(),
    ]


@pytest.mark.parametrize("kind", ["launch", "op", "function"])
def test_each_change_to_a_call_agrees_with_a_first_call(anywhere, axpy_project, kind, monkeypatch):
    def new_callable():
        axpy = fresh(axpy_project.module("axpy"), "axpy")
        return {"launch": lambda _: axpy, "op": axpy_op, "function": thrice}[kind](axpy)

    def outcome(callable_, call):
        (factor, *makers), options, around = call
        made = []
        for make in makers:
            made.append(make(made))
        monkeypatch.setenv("LUX_BACKEND", around.get("LUX_BACKEND", anywhere))
        try:
            if kind == "launch":
                result = callable_(factor, *made, 8, **{"threads": 8} | options)
            else:
                result = callable_(*made[:2], factor, out=made[2], **options)
        except (lux.LuxError, ValueError) as error:  # The second is from NumPy, in the reference.
            return type(error), str(error)
        return result is made[2], [np.asarray(array).tolist() for array in made]

    def usual(earlier):
        return (np.arange(9, dtype="f") + len(earlier))[:8]

    changes = [("argument", *change) for change in itertools.product((1, 3), odd_arrays())]
    changes += [("argument", 0, factor) for factor in (3, True, 1e300, np.float32(2), "2")]
    changes += [("option", "threads", threads) for threads in (0, 8.0, True, (8, 1), -1)]
    changes += [("option", "backend", "host"), ("setting", "LUX_BACKEND", "metal")]
    agree(new_callable, outcome, ((2.0, usual, usual, usual), {}, {}), [(True, change, 1) for change in changes])


@pytest.mark.parametrize(
    ("faulty", "message"),
    [
        (lambda a, x, y, out, n: np.copyto(out[1:], x[1:]), "left 1 of the 8 elements of out unwritten"),
        (lambda a, x, y, out, n: np.add(out, x, out), "or only added"),
        (lambda a, x, y, out, n: a * x + y, "returned a new array"),
        (lambda a, x, y, out, n: np.copyto(x, y), "read-only"),
    ],
)
def test_the_fast_path_still_finds_a_faulty_reference(axpy_project, twins, checked_calls, monkeypatch, faulty, message):
    op, (x, y, _) = axpy_op(twins), arrays(8)
    for _ in range(2):
        op(x, y, 2.0, backend="host")
    monkeypatch.setattr(f"{axpy_project.name}.reference.axpy", faulty)
    with pytest.raises((lux.LaunchError, ValueError), match=message):
        op(x, y, 2.0, backend="host")
    assert len(checked_calls) == 2


# DLPack


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="needs NumPy 2.1")
def test_numpy_takes_a_copy_of_a_device_array_through_dlpack(anywhere):
    values = arrays(12)[0].reshape(3, 4)
    array = lux.to_device(values, anywhere)
    for part, expected in ((array, values), (array[1:], values[1:]), (array[:0], values[:0])):
        for copy in (None, True):
            on_host = np.from_dlpack(part, device="cpu", copy=copy)
            assert on_host.dtype == "f" and np.array_equal(on_host, expected) and on_host.flags.writeable
    with pytest.raises(BufferError, match="only a copy"):
        np.from_dlpack(array, device="cpu", copy=False)
