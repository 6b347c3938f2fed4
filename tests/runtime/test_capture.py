"""`lux.capture`: what it keeps, and what it refuses."""

import contextvars
import gc
import threading
import weakref

import numpy as np
import pytest

import lux_runtime as lux
from fakes import kernels
from fakes.arrays import CupyArray, Tensor, on_device
from support import (
    AXPY,
    AXPY_TABLE,
    ONE_TARGET,
    arrays,
    assert_close,
    needs_nvrtc,
    on_cuda_cpu_and_host,
    on_every_backend,
)

pytestmark = needs_nvrtc
N = 300


def on(backend, *host_arrays):
    return [lux.to_device(array, backend) for array in host_arrays]


def test_steps_are_kept_with_their_own_scalars_and_run_in_order(anywhere, twins):
    x, y, poison = arrays(N)
    source, first, second, snapshot = on(anywhere, x, y, poison, poison)
    bound = twins.bind(0.5, source, second, first, N, threads=N)
    for _ in range(3):  # There is a fast path now, which must not run them.
        twins(1.0, source, first, snapshot, N, threads=N)
    with lux.capture() as steps:
        for factor in range(20):
            twins(float(factor), source, first, second, N, threads=N)
            bound()
        snapshot.write(first)
        twins(1.0, source, first, second, N, threads=0)
        second[1:].fill(7)
    assert np.array_equal(first, y) and np.isnan(second).all()
    for replay in (1, 2):
        steps()
        assert_close(snapshot.numpy(), y + replay * 200 * x, 1e-4)
        assert (second.numpy()[1:] == 7).all()


def test_fast_paths_and_bound_launches_of_each_launcher_are_kept_in_one_graph(machine, launcher, twins, ops):
    driver = kernels.install(machine(80))
    x, y, out = on("cuda", *arrays(N))
    calls = [
        twins.bind(1.0, x, y, out, N, threads=N),
        lambda: twins(2.0, x, y, out, N, threads=N),
        lambda: ops.square.op(x),
    ]
    for call in calls * 3:
        call()
    del driver.launches[:]
    with lux.capture() as steps:
        for call in calls:
            call()
        assert not driver.launches
    for contexts in ([], [0]):
        driver.contexts[:] = contexts
        steps()
    assert (len(driver.launches), driver.graph_launches) == (3, [1, 1])


@on_every_backend
def test_what_ops_make_holds_its_results_after_each_replay(backend, ops):
    x, labels = lux.empty((7, 9), "float32", backend), lux.empty(500, "int32", backend)
    with lux.capture() as steps:
        total = lux.zeros((7, 9), "float32", backend)
        for factor in (1.0, 2.0, 3.0):
            ops.accumulate.op(total, ops.square.op(ops.square.op(x), factor))
        counts = ops.histogram.op(labels, 5)
    others = [lux.zeros((7, 9), "float32", backend) for _ in range(12)]  # They would get any memory that was let go.
    for rng in map(np.random.default_rng, range(3)):
        x.write(values := rng.random((7, 9), np.float32))
        labels.write(drawn := rng.integers(0, 5, 500, np.int32))
        steps()
        assert_close(total.numpy(), 6 * values**4)
        assert np.array_equal(counts, np.bincount(drawn))
    assert not np.any(others)


def test_it_keeps_its_arrays_and_kernels_alive_and_no_longer(anywhere, twins):
    x, y, poison = arrays(N)
    (out,), inputs, kernel = on(anywhere, poison), on(anywhere, x, y), twins.load(anywhere)
    with lux.capture() as steps:
        kernel(2.0, *inputs, out, N, threads=N)
    alive = weakref.ref(inputs[0])
    kernel.close()
    del inputs
    steps()
    assert_close(out.numpy(), 2 * x + y)
    assert alive()
    del steps
    assert not alive()


def test_what_cannot_be_kept_is_refused_at_once_and_the_capture_goes_on(anywhere, twins, ops):
    x, y, poison = arrays(N)
    *inputs, out = on(anywhere, x, y, poison)
    counts = np.ones(3, "i")
    refused = [
        ("argument 2 .* a host array", lambda: twins(2.0, x, y, poison, N, threads=N, backend=anywhere)),
        ("a call on host arrays", lambda: ops.histogram.op(np.zeros(4, "i"), 3, counts=counts, backend=anywhere)),
        ("a read of a device array", out.numpy),
        ("a read of a device array", lambda: np.sum(out)),
        ("a copy from the host", lambda: out.write(x)),
        ("a copy from the host", lambda: lux.to_device(x, anywhere)),
        ("a wait", lux.synchronize),
        ("another library", lambda: out.native),
        ("stream=", lambda: twins(2.0, *inputs, out, N, threads=N, stream=5)),
        ("stream=", lambda: ops.square.op(out, stream=5)),
        ("needs 5 arguments", lambda: twins(2.0, *inputs, threads=N)),
    ]
    with lux.capture() as steps:
        for message, call in refused:
            with pytest.raises(lux.LuxError, match=message):
                call()
        twins(2.0, *inputs, out, N, threads=N)
    steps()
    lux.synchronize()
    assert_close(out.numpy(), 2 * x + y)
    assert np.isnan(poison).all() and counts.all()


def test_a_block_that_fails_gives_no_steps_and_leaves_the_device_usable(anywhere):
    array = lux.zeros(4, "int32", anywhere)
    with pytest.raises(lux.LaunchError, match="has not been entered"):
        lux.capture()()
    with pytest.raises(lux.LaunchError, match="still open"), lux.capture() as steps:
        array.fill(1)
        steps()
    with pytest.raises(lux.LaunchError, match="ended with an error"):
        steps()
    with pytest.raises(lux.LaunchError, match="entered once"), steps:
        pass
    array[2:].fill(2)
    assert list(array.numpy()) == [0, 0, 2, 2]


def test_captures_nest_and_span_backends(anywhere, twins):
    x, y, poison = arrays(N)
    (source, total, next_total), other = on(anywhere, x, y, poison), lux.zeros(1, "int32", "host")
    with lux.capture() as nothing:
        pass
    with lux.capture() as outer:
        total.fill(1)
        with lux.capture() as inner:
            twins(1.0, source, total, next_total, N, threads=N)
            other.fill(4)
            total.write(next_total)
        for step in (inner, nothing, inner):
            step()
        twins(1.0, source, total, next_total, N, threads=N)
    outer()
    assert_close(next_total.numpy(), 3 * x + 1)
    assert other.numpy() == 4


def test_other_threads_and_later_tasks_run_as_usual():
    array = lux.zeros(2, "int32", "host")
    with lux.capture() as steps:
        thread = threading.Thread(target=array[0].fill, args=(1,))
        thread.start()
        thread.join()
        task = contextvars.copy_context()
    with lux.capture():
        task.run(array[1].fill, 2)
    assert list(array.numpy()) == [1, 2]
    array.fill(0)
    steps()
    assert not array.numpy().any()


def test_a_reference_gets_the_values_that_were_given_then(ops):
    points, origin, out = lux.zeros((1, 2), "f", "host"), [0.0, 0.0], lux.zeros((2, 1), "f", "host")
    with lux.capture() as steps:
        for row in range(2):
            origin[0] = 3.0 + row
            ops.lengths(points, out[row], origin, 1, threads=1)
    steps()
    assert out.numpy().tolist() == [[3], [4]]


@on_every_backend
def test_the_kernels_of_a_package_with_its_own_runtime_are_kept_too(backend, twins, bundling):
    x, y, poison = arrays(N)
    source, first = on(backend, x, y)
    second = bundling.lux.to_device(poison, backend)
    with lux.capture() as steps:
        for _ in range(3):
            bundling.entry("axpy")(1.0, source, first, second, N, threads=N)
            twins(2.0, source, second, first, N, threads=N)
    assert np.array_equal(first, y)
    steps()
    assert_close(first.numpy(), 9 * x + y)


@pytest.fixture(scope="module")
def bundling(sample):
    return sample(AXPY, ONE_TARGET + AXPY_TABLE)


@on_cuda_cpu_and_host
def test_only_webgpu_reads_a_grid_from_the_device(backend, twins):
    with pytest.raises(lux.ArgumentError, match=r"grid needs .* only WebGPU"):
        twins(2.0, *on(backend, *arrays(N)), N, grid=lux.zeros(3, "uint32", backend))


@pytest.mark.parametrize(("library", "wrap"), [("torch", Tensor), ("cupy", CupyArray)])
def test_the_arrays_of_other_libraries_are_cleared_at_each_replay_on_their_stream(
    machine, libraries, ops, library, wrap
):
    driver = machine(80)
    values, counts = (wrap(on_device(driver, np.ones(8, "i"))) for _ in range(2))
    with lux.capture() as steps:
        ops.histogram.op(values, 8, counts=counts)
        with pytest.raises(lux.ArgumentError, match="cannot keep the copy of in"):
            ops.histogram.op(wrap(values.values[::2]), 8)
    assert counts.values.all()
    with libraries[library].using(77):
        steps()
    driver.finish(77)
    assert (counts.values.any(), driver.graph_launches) == (False, [77])


@pytest.mark.gpu
def test_tensors_are_kept_and_pytorchs_own_work_is_refused(ops):
    torch = pytest.importorskip("torch")
    x, labels = torch.rand(4, 50, device="cuda"), torch.randint(5, (500,), dtype=torch.int32, device="cuda")
    with lux.capture() as steps:
        out = ops.square.op(ops.square.op(x[1:].view(-1)), out=torch.empty(150, device="cuda"))
        counts = ops.histogram.op(labels, 5)
        assert torch.ones(2).sum() == 2
        for work in (lambda: out + 1, out.cpu, lambda: torch.zeros(2, device="cuda")):
            with pytest.raises(lux.LaunchError, match="cannot keep PyTorch's"):
                work()
        with pytest.raises(lux.LaunchError, match="PyTorch must see"):
            ops.square.op(torch.empty(4, device="cuda", requires_grad=True))
    gc.collect()
    for _ in range(2):
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(20_000_000)
            x.uniform_()
            steps()
            torch.testing.assert_close(out, x[1:].view(-1) ** 4)
            assert counts.tolist() == torch.bincount(labels).tolist()


@pytest.mark.gpu
def test_cupy_arrays_are_kept(ops):
    cupy = pytest.importorskip("cupy")
    x = cupy.zeros(100, "f")
    with lux.capture() as steps:
        out = ops.square.op(ops.square.op(x))
    x += 2
    steps()
    assert (out == 16).all()


@pytest.mark.webgpu
def test_a_read_may_come_while_another_thread_ends_a_capture(monkeypatch):
    """A read through wgpu destroys a buffer, and each capture is asked whether that is one of its own."""
    from lux_runtime.backends.webgpu.replay import Replay

    array, captures = lux.zeros(4, "f", "webgpu"), []

    def capture_a_fill():
        with lux.capture() as steps:
            array.fill(len(captures))
        captures.append(steps)

    def may_hold(self, handle):
        if other.ident is None:
            other.start()
            other.join(0.2)
        return False

    capture_a_fill()
    other = threading.Thread(target=capture_a_fill)
    monkeypatch.setattr(Replay, "may_hold", may_hold)
    assert not any(array.device.queue.read_buffer(array.native))
    other.join()
    captures[1]()
    assert (array.numpy() == 1).all()
