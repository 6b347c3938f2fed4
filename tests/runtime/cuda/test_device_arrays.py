"""Device arrays on CUDA: the pool, other streams, and other libraries. First with the fake driver, then for real."""

import gc
import weakref

import numpy as np
import pytest

import lux_runtime as lux
from fakes import kernels
from fakes.arrays import Tensor, on_device
from lux_runtime.interop import protocols
from lux_runtime.launch import allocator
from support import arrays, assert_close, fresh, needs_nvrtc

pytestmark = needs_nvrtc
OTHER_STREAM = 55


@pytest.fixture
def driver(machine):
    return kernels.install(machine(80))


def held_bytes(driver):
    return sum(data.nbytes for _, data in driver.allocations.values())


def test_a_launch_on_another_stream_sees_each_change_to_a_variable(driver, libraries):
    driver.variables["gain"] = gain = driver.allocate(4, 0)
    driver.kernels["k"] = lambda launch: np.copyto(driver.memory(launch.values("Q")[0], 1, "f"), gain.view("f"))
    source = '__constant__ float gain; extern "C" __global__ void k(float* out) { *out = gain; }'
    kernel = lux.compile(lux.KernelSource.from_string(source, lux.Language.CUDA))
    libraries["torch"].stream = OTHER_STREAM
    variable, out = kernel.variable("gain"), Tensor(on_device(driver, np.full(1, np.nan, "f")))
    four = lux.to_device(np.full(1, 4, "f"))
    for change, expected in ((lambda: variable[:1].fill(3), 3), (lambda: variable.write(four), 4)):
        change()
        kernel(out, grid=1, block=1)
        driver.finish(OTHER_STREAM)
        assert driver.memory(out.data_ptr(), 1, "f") == expected


def test_an_op_in_a_loop_neither_waits_nor_grows(driver, ops, launcher):
    square, x = fresh(ops, "square", has_op=True).op, lux.zeros(1000, "f")
    for _ in range(3):
        x = square(square(x))
    before = driver.waits, set(driver.allocations)
    for _ in range(50):
        x = square(square(x))
    assert (driver.waits, set(driver.allocations)) == before


def test_sizes_that_keep_changing_do_not_fill_the_device(driver, monkeypatch):
    monkeypatch.setattr(allocator, "_MAX_IDLE_BYTES", 0)
    for size in range(1000, 1_000_000, 1000):
        lux.empty(size, "uint8")
        assert held_bytes(driver) <= 6 * max(size, 2048)
    lux.empty_cache()
    assert not driver.allocations


def test_idle_memory_makes_room_when_the_device_is_full(driver):
    driver.max_bytes = 100_000
    for make in (lambda: lux.empty(70_000, "B"), lambda: lux.to_device(np.zeros(70_000, "B"))):
        lux.empty(60_000, "B")
        assert make().nbytes == 70_000
        lux.empty_cache()


@pytest.mark.parametrize("way", ["stream=", "bound", "beside a tensor", "bound beside a tensor"])
def test_work_on_another_stream_is_ordered_with_the_default_one(driver, libraries, launcher, twins, way):
    x, y, out = arrays(8)
    ours, out = lux.to_device(x), lux.to_device(out)
    libraries["torch"].stream = OTHER_STREAM
    theirs = Tensor(on_device(driver, y)) if "tensor" in way else lux.to_device(y)
    options = {"threads": 8} if "tensor" in way else {"threads": 8, "stream": OTHER_STREAM}
    bound = twins.bind(2.0, ours, theirs, out, 8, **options)
    for value in range(4):
        ours.fill(value)
        bound() if "bound" in way else twins(2.0, ours, theirs, out, 8, **options)
        ours.fill(-1)
        result = out.copy()
        # The fake runs only the stream that is waited for, and what that waits for.
        driver.finish(OTHER_STREAM if value % 2 else 0)
        driver.finish(0)
        assert_close(result.numpy(), 2 * value + y)
        assert driver.launches[-1].stream == OTHER_STREAM


def test_an_op_makes_no_array_for_the_graph_of_another_library(driver, ops, launcher):
    square, x, out = fresh(ops, "square", has_op=True).op, lux.zeros(4, "f"), lux.zeros(4, "f")
    for _ in range(3):
        square(x, stream=OTHER_STREAM)
    driver.cuStreamBeginCapture(OTHER_STREAM, None)
    with pytest.raises(lux.ArgumentError, match="Give each output"):
        square(x, stream=OTHER_STREAM)
    square(x, out=out, stream=OTHER_STREAM)
    assert driver.objects[driver.cuStreamEndCapture(OTHER_STREAM)[1]] == []  # No event, and the kernel has no fake.


@pytest.mark.parametrize("max_version", [None, (1, 0)])
def test_a_capsule_describes_the_array_and_keeps_it_alive(driver, max_version):
    for dtype, shape in [("bfloat16", (3, 2)), ("complex128", (2,)), ("bool", (2, 0)), ("float8_e5m2", ())]:
        array = lux.zeros((2, *shape), dtype)[1]
        view = protocols.read_capsule(array.__dlpack__(max_version=max_version, dl_device=array.__dlpack_device__()))
        assert (view.dtype, view.shape, view.device, view.is_contiguous) == (dtype, shape, 0, True)
        assert view.address == (array.native if array.size else 0)
        alive = weakref.ref(array)
        del array
        assert alive() is not None
        del view
        assert alive() is None
    assert not driver.allocations  # Freed, and not pooled: the consumer may use any stream.


def test_the_consumers_stream_waits_and_a_copy_is_one(driver):
    array = lux.empty(4, "int32")
    array.fill(7)
    view = protocols.read_capsule(array.__dlpack__(stream=OTHER_STREAM, copy=True))
    driver.finish(OTHER_STREAM)
    assert view.address != array.native and list(driver.memory(view.address, 4, "i")) == [7] * 4
    with pytest.raises(BufferError, match="only to the host"):
        array.__dlpack__(dl_device=(2, 1))
    for copy in (None, False, True):
        assert protocols.read_capsule(array.__dlpack__(max_version=(1, 0), copy=copy)).is_copy == bool(copy)
    with pytest.raises(BufferError, match="view the array as uint8"):
        array.view([("a", "i2"), ("b", "i2")]).__dlpack__()


def test_synchronize_waits_for_every_device_and_raises_what_failed(machine, monkeypatch):
    driver = machine(80, 90)
    made = [lux.zeros(4, "int32", device=ordinal) for ordinal in (0, 1)]
    assert [array.device for array in made] == [0, 1]
    lux.synchronize()
    assert not any(driver.memory(array.native, 4, "i").any() for array in made)
    monkeypatch.setattr(driver, "cuCtxSynchronize", lambda: (driver.CUresult.CUDA_ERROR_ILLEGAL_ADDRESS,))
    with pytest.raises(lux.LaunchError, match=r"cuda:\d.*ILLEGAL_ADDRESS"):
        lux.synchronize()


def test_the_default_device_follows_the_current_one(machine):
    driver = machine(80, 90)
    for ordinal in (0, 1, 0):
        driver.contexts[:] = [ordinal]
        assert lux.empty(1, "f").device == lux.default_device() == ordinal


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float32", "uint8", "float16", "bfloat16", "complex64", "bool"])
def test_pytorch_cupy_and_jax_take_an_array_with_no_copy(dtype):
    torch, cupy, jax = map(pytest.importorskip, ("torch", "cupy", "jax"))
    array = lux.zeros((4, 256), dtype, "cuda")[1:]
    array.fill(True if dtype == "bool" else 1)
    tensor, of_jax = torch.from_dlpack(array), jax.dlpack.from_dlpack(array)
    assert tensor.data_ptr() == of_jax.unsafe_buffer_pointer() == array.native
    assert (str(tensor.dtype), str(of_jax.dtype), tensor.shape, of_jax.shape) == (
        f"torch.{dtype}",
        dtype,
        *[(3, 256)] * 2,
    )
    if dtype != "bfloat16":
        others = cupy.from_dlpack(array), cupy.asarray(array)
        assert {each.data.ptr for each in others} == {torch.as_tensor(array, device="cuda").data_ptr(), array.native}
    del array
    gc.collect()
    lux.zeros((4, 256), dtype, "cuda")
    assert bool((tensor == 1).all()) and bool((of_jax == 1).all())
    assert torch.from_dlpack(lux.empty((0, 2), dtype, "cuda")).shape == (0, 2)


@pytest.mark.gpu
def test_streams_are_ordered_on_a_gpu(twins, launcher):
    torch = pytest.importorskip("torch")
    n, side = 1 << 20, torch.cuda.Stream()
    x, y, out = (lux.zeros(n, "float32", "cuda") for _ in range(3))
    for value in range(1, 7):
        with torch.cuda.stream(side if value % 2 else torch.cuda.default_stream()):
            torch.cuda._sleep(20_000_000)
        x.fill(value)
        twins(2.0, x, y, out, n, threads=n, stream=side)
        x.fill(-1)
        assert (out.copy().numpy() == 2 * value).all()
    torch.cuda._sleep(20_000_000)
    x.fill(5)
    with torch.cuda.stream(side):
        assert torch.from_dlpack(x).mean().item() == 5


@pytest.mark.gpu
def test_device_arrays_can_be_used_in_a_graph_of_pytorch(twins):
    torch = pytest.importorskip("torch")
    x, _, _ = arrays(100)
    ours, out, graph = lux.to_device(x, "cuda"), torch.zeros(100, device="cuda"), torch.cuda.CUDAGraph()
    twins(0.0, ours, out, out, 100, threads=100)
    with torch.cuda.graph(graph):
        for _ in range(3):
            twins(1.0, ours, out, out, 100, threads=100)
        with pytest.raises(lux.LaunchError, match="cannot keep a fill"):
            ours.fill(0)
    graph.replay()
    assert_close(out.cpu().numpy(), 3 * x)
