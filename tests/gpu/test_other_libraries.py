"""Ops on the real arrays of numba, xarray and h5py. ops/test_any_array.py has the rules, on fakes."""

import numpy as np
import pytest

import lux_runtime as lux
from support import AXPY_CU, EXTERNAL, arrays, assert_close

pytestmark = pytest.mark.gpu

N = 96
SLOW_FILL = """
    // Takes a while, so that whatever is not ordered after it reads the old values.
    __global__ void slow_fill(float* x, float value) {
      for (long long start = clock64(); clock64() - start < 40000000;) {}
      x[threadIdx.x] = value;
    }
"""


@pytest.fixture(scope="module")
def project(sample):
    return sample({"kernels/axpy.cu": AXPY_CU, "kernels/slow_fill.cu": SLOW_FILL}, EXTERNAL)


@pytest.fixture
def add(project):
    table = {"inputs": {"x": "*n", "y": "*n"}, "outputs": {"out": "*n"}, "values": {"a": 1.0}, "threads": "n"}
    return lux.op(project.entry("axpy"), **table)


@pytest.fixture
def cuda():
    return pytest.importorskip("numba.cuda")


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


class DLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_numbas_arrays_are_read_and_written_in_place(add, cuda):
    for n in range(N, N + 4):
        x, y, out = arrays(n)
        on_device = [cuda.to_device(array) for array in (x, y, out)]
        total = add(*on_device[:2])
        assert add(total, on_device[1], out=on_device[2]) is on_device[2]
        assert_close(cuda.as_cuda_array(total).copy_to_host(), x + y)
        assert_close(on_device[2].copy_to_host(), x + 2 * y)


def test_numbas_arrays_may_be_strided_or_broadcast(add, cuda):
    x = arrays(N)[0].reshape(8, 12)
    repeated = np.broadcast_to(x[0], x.shape)
    for given, values in (
        (cuda.to_device(x)[1:, ::2], x[1:, ::2]),
        (cuda.to_device(np.asfortranarray(x)), x),
        (cuda.to_device(repeated), repeated),
    ):
        assert_close(add(given, given).numpy(), 2 * values)


def test_a_call_is_in_order_with_streams_that_do_not_wait_for_the_default_one(project, add, cuda, cupy):
    own_streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(3)]
    streams = [cuda.external_stream(stream.ptr) for stream in own_streams]
    x, y, out = (cuda.to_device(array, stream=stream) for array, stream in zip(arrays(N), streams, strict=True))
    for value in range(4):
        project.entry("slow_fill")(x, float(value), grid=1, block=N, stream=own_streams[0])
        project.entry("slow_fill")(y, 10.0 * value, grid=1, block=N, stream=own_streams[1])
        add(x, y, out=out)
        seen = out.copy_to_host(stream=streams[2])
        streams[2].synchronize()
        assert (seen == 11 * value).all()


def test_an_array_with_only_dlpack_is_in_order_with_its_producer(project, add, cupy):
    with cupy.cuda.Stream(non_blocking=True):
        x, _, out = map(cupy.asarray, arrays(N))
        for value in range(4):
            project.entry("slow_fill")(x, float(value), grid=1, block=N)
            add(DLPack(x), DLPack(x[::-1]), out=DLPack(out))
            assert (out.get() == 2 * value).all()


def test_an_xarray_gives_what_its_data_would(add, cupy):
    xarray = pytest.importorskip("xarray")
    x = arrays(64)[0].reshape(8, 8)
    for library in (np, cupy):
        image = xarray.DataArray(library.asarray(x), dims=("y", "x"), attrs={"units": "K"})
        total = add(image, image)
        assert type(total) is library.ndarray
        assert_close(cupy.asnumpy(total), 2 * x)
        with pytest.raises(lux.ArgumentError, match="dimensions in the order"):
            add(image, image.T)


def test_a_dataset_of_h5py_is_read_and_never_written(add, tmp_path):
    h5py = pytest.importorskip("h5py")
    x, y, _ = arrays(N)
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file["x"], file["y"] = x.astype(">f4"), y
        assert_close(add(file["x"], file["y"]), x + y)
        with pytest.raises(lux.ArgumentError, match="would lose the writes"):
            add(x, x, out=file["y"])
