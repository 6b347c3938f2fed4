"""The views of device arrays that a function's body makes: in launches, and copied."""

import gc
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import lux_runtime as lux
from fakes import kernels
from lux_runtime.backends import devices
from lux_runtime.backends.cuda import gather
from lux_runtime.backends.strided import copy_into, strided_view
from lux_runtime.launch.array_types import array_type
from lux_runtime.launch.device_array import BorrowedArray
from support import ANYWHERE, AXPY, AXPY_TABLE, CPU, CUDA, EXTERNAL, UNVALIDATED, WEBGPU, needs_nvrtc
from support.views import check_random_copies, view_like

FILES = {
    "kernels/k.cu": """
        #include <torch/extension.h>
        template <class T> using Matrix = torch::PackedTensorAccessor64<T, 2>;
        __global__ void by_accessor(Matrix<const float> x, Matrix<float> out) {
          out[blockIdx.x][blockIdx.y] += x[blockIdx.x][blockIdx.y];
        }
        __global__ void by_pointer(const float* x, float* out, int x_row, int x_column, int row, int column) {
          int i = blockIdx.x, j = blockIdx.y;
          out[i * row + j * column] += x[i * x_row + j * x_column];
        }
    """,
    "PKG/reference.py": "def add(x, out, *strides):\n    out += x\n",
}
CONFIG = f"""{EXTERNAL}cuda.targets = ["compute_75"]
kernels.k.by_accessor.reference = "PKG.reference:add"
kernels.k.by_pointer.reference = "PKG.reference:add"
"""
# Each gives a view of shape (3, 4) of an array of shape (8, 12).
WRITABLE = [lambda x: x[1:4, 2:6], lambda x: x[:4, 5:8].T, lambda x: x[6:0:-2, ::-3], lambda x: x[::-2, 9:].T]
READABLE = [*WRITABLE, lambda x: np.broadcast_to(x[5, 7:3:-1], (3, 4))]
with_metal = pytest.mark.parametrize("anywhere", [*ANYWHERE, "fake-metal"], indirect=True)


def matrices(count):
    return np.random.default_rng(count).random((count, 8, 12), np.float32)


# Views


def test_a_contiguous_view_is_an_ordinary_array_over_the_same_memory(anywhere):
    base = lux.zeros((4, 4), "int64", anywhere)
    view = strided_view(base, "float32", 16, (2, 1, 3), (3, -7, 1))
    assert (type(view), view.shape) == (lux.DeviceArray, (2, 1, 3))
    view.fill(1.5)
    assert base.numpy().view("f").ravel().tolist() == [0] * 4 + [1.5] * 6 + [0] * 22
    assert strided_view(base, "float32", 4000, (0, 3), (1, 9)).numpy().shape == (0, 3)


@pytest.mark.parametrize(
    ("offset", "stride", "message"), [(8, 7, "not lie within"), (8, -2, "not lie within"), (2, 2, "multiple of 4")]
)
def test_a_view_outside_its_base_or_off_its_alignment_is_refused(offset, stride, message):
    with pytest.raises(lux.ArgumentError, match=message):
        strided_view(lux.zeros(16, "float32", "host"), "float32", offset, (3,), (stride,))


def test_a_view_keeps_its_base_out_of_the_pool():
    base = lux.empty(4, "int32", "host")
    base.write([1, 2, 3, 4])
    view = strided_view(base, "int32", 12, (2,), (-2,))
    del base
    gc.collect()
    lux.zeros(4, "int32", "host")
    assert view.numpy().tolist() == [4, 2]


# Launches


@pytest.fixture(scope="module")
def k(sample):
    return sample(FILES, CONFIG).module("k")


def add(k, x, out, layouts, by_pointer, **options):
    if by_pointer:
        strides = [stride // 4 for layout in layouts for stride in layout.strides]
        k.by_pointer(lux.pointer(x), lux.pointer(out), *strides, grid=(3, 4), block=1, **options)
    else:
        k.by_accessor(x, out, grid=(3, 4), block=1, **options)


def check_launches(k, place, by_pointer, **options):
    """Add each readable view to each writable one. `place` is the arrays' backend, or None for NumPy's."""
    x, expected = matrices(2)
    out = expected.copy()
    if place:
        x_base, out = lux.to_device(x, place), lux.to_device(out, place)
    for read in READABLE:
        for written in WRITABLE:
            layouts = read(x), written(expected)
            if place:
                views = view_like(x_base, x, layouts[0]), view_like(out, expected, layouts[1])
            else:
                views = read(x), written(out)
            add(k, *views, layouts, by_pointer, **options)
            written(expected)[...] += read(x)
    np.testing.assert_array_equal(np.asarray(out), expected)


@needs_nvrtc
@pytest.mark.parametrize("by_pointer", [False, True])
@pytest.mark.parametrize("backend", [CUDA, CPU, "host"])
def test_a_launch_reads_and_writes_views_of_device_arrays_and_of_numpy(k, backend, by_pointer, monkeypatch):
    monkeypatch.setenv("LUX_CHECK", "1")
    check_launches(k, backend, by_pointer, backend=backend)
    check_launches(k, None, by_pointer, backend=backend)


@needs_nvrtc
@pytest.mark.cpu
@pytest.mark.parametrize(
    ("place", "backend"),
    [("host", "cpu"), *[pytest.param("webgpu", backend, marks=pytest.mark.webgpu) for backend in ("cpu", "host")]],
)
def test_a_backend_that_borrows_arrays_takes_their_views(k, place, backend):
    if place == "webgpu" and not devices.open_device(place).is_software:
        place = "host"
    check_launches(SimpleNamespace(by_accessor=k.by_accessor.load(backend)), place, by_pointer=False)


@needs_nvrtc
@pytest.mark.parametrize("place", ["cuda", None])
def test_the_driver_gets_the_first_element_of_a_view_with_all_the_others_around_it(k, machine, place):
    def by_pointer(launch):
        x, out, *strides = launch.values("QQiiii")
        for index in np.ndindex(3, 4):
            source = driver.memory(x + 4 * int(np.dot(index, strides[:2])), 1, "f")
            driver.memory(out + 4 * int(np.dot(index, strides[2:])), 1, "f")[:] += source

    driver = machine(80)
    driver.kernels["by_pointer"] = by_pointer
    check_launches(k, place, by_pointer=True, backend="cuda")


@needs_nvrtc
@pytest.mark.parametrize("backend", [CUDA, CPU, "host"])
def test_a_capture_keeps_a_launch_on_views(k, backend):
    x, expected = matrices(2)
    out = lux.to_device(expected, backend)
    layouts = READABLE[2](x), WRITABLE[3](expected)
    views = view_like(lux.to_device(x, backend), x, layouts[0]), view_like(out, expected, layouts[1])
    with lux.capture() as steps:
        add(k, *views, layouts, by_pointer=False)
    del views
    for _ in range(2):
        steps()
        layouts[1][...] += layouts[0]
    np.testing.assert_array_equal(out.numpy(), expected)


@needs_nvrtc
def test_a_plain_pointer_refuses_a_view_even_after_many_contiguous_arrays(twins, anywhere):
    x, out = lux.zeros(8, "float32", anywhere), lux.zeros(4, "float32", anywhere)
    for _ in range(3):
        twins(2.0, x, x, out, 4, threads=4)
    view = strided_view(x, "float32", 0, (4,), (2,))
    with pytest.raises(lux.ArgumentError, match="needs a C-contiguous array"):
        twins(2.0, view, x, out, 4, threads=4)


@needs_nvrtc
@pytest.mark.webgpu
def test_webgpu_refuses_a_view_in_lux_pointer_and_as_a_grid(twins):
    x, out = lux.zeros(8, "float32", "webgpu"), lux.zeros(4, "float32", "webgpu")
    with pytest.raises(lux.ArgumentError, match="needs a C-contiguous array"):
        twins(2.0, lux.pointer(strided_view(x, "float32", 0, (4,), (2,))), x, out, 4, threads=4)
    with pytest.raises(lux.ArgumentError, match="grid needs a C-contiguous array"):
        twins(2.0, x, x, out, 4, grid=strided_view(x, "uint32", 0, (3,), (2,)))


# Copies


@with_metal
def test_a_copy_of_a_random_view_is_numpys(anywhere):
    check_random_copies(anywhere, partial(copy_into, devices.open_device(anywhere)))


@pytest.mark.cpu
def test_the_ptx_of_cuda_gives_those_copies_on_the_cpu(monkeypatch):
    device = devices.open_device("cpu")
    programs = {width: gather.load(device, width) for width in (1, 2, 4, 8, 16)}

    def run(copy, stream):
        program = programs[copy.width]
        program.bind(gather.checked_launch(program, copy, stream))()

    monkeypatch.setattr(device, "widest_move", 16)
    monkeypatch.setattr(device, "gather", run)
    check_random_copies("cpu", partial(copy_into, device), count=200)


@with_metal
def test_a_capture_keeps_copies_in_order_even_within_one_array(anywhere):
    device, (x,) = devices.open_device(anywhere), matrices(1)
    base, out = lux.zeros((8, 12), "float32", anywhere), lux.zeros((12, 8), "float32", anywhere)
    with lux.capture() as steps:
        copy_into(device, base[0].reshape(3, 4), view_like(base, x, x[6:0:-2, ::-3]))
        copy_into(device, out, view_like(base, x, x.T))
        copy_into(device, out[:0], view_like(base, x, x.T[:0]))
    base.write(x)
    assert not out.numpy().any()
    steps()
    x[0] = x[6:0:-2, ::-3].ravel()
    np.testing.assert_array_equal(out.numpy(), x.T)


@pytest.mark.webgpu
def test_webgpu_copies_a_large_view_in_parts_and_refuses_one_that_it_cannot_bind(monkeypatch):
    device = devices.open_device("webgpu")
    monkeypatch.setattr("lux_runtime.backends.webgpu.gather.MAX_BYTES_A_DISPATCH", 64)
    check_random_copies("webgpu", partial(copy_into, device), count=10)
    monkeypatch.setitem(device.native.limits, "max-storage-buffer-binding-size", 64)
    view = strided_view(lux.zeros(32, "int32", "webgpu"), "int32", 0, (2,), (31,))
    with pytest.raises(lux.ArgumentError, match="max-storage-buffer-binding-size, 64 bytes; got 128"):
        copy_into(device, lux.empty(2, "int32", "webgpu"), view)


def test_a_copy_of_borrowed_arrays_goes_to_its_stream_and_waits_for_no_other(machine):
    driver, (x,) = kernels.install(machine(80)), matrices(1)
    device, kept = devices.open_device("cuda"), lux.to_device(np.stack([x, 0 * x]), "cuda")
    base, out = [BorrowedArray(device, half.native, array_type((8, 12), "float32")) for half in kept]
    assert type(view_like(base, x, x[2:])) is BorrowedArray
    driver.cuEventRecord = None
    copy_into(device, out, view_like(base, x, x[::-1]), stream=70)
    driver.finish(70)
    np.testing.assert_array_equal(driver.memory(out.native, x.size, "f"), x[::-1].ravel())


@needs_nvrtc
@pytest.mark.parametrize("backend", [WEBGPU, "host"])
def test_a_minimal_bundle_copies_a_view_of_another_runtimes_array(sample, backend):
    files = {name: text for name, text in AXPY.items() if not name.endswith(".cu")}
    project = sample(files, f'[tool.lux]\nruntime = "minimal"\n{UNVALIDATED}{AXPY_TABLE}')
    bundled = __import__(f"{project.lux.__name__}.backends", fromlist=["devices", "strided"])
    (x,), out = matrices(1), lux.zeros((12, 8), "float32", backend)
    view = bundled.strided.strided_view(lux.to_device(x, backend), "float32", 0, (12, 8), (1, 12))
    bundled.strided.copy_into(bundled.devices.open_device(backend), out, view)
    np.testing.assert_array_equal(out.numpy(), x.T)
