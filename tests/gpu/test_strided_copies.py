"""Copies of views on CUDA's streams. runtime/test_strided_views.py has those that every backend makes."""

import numpy as np
import pytest

import lux_runtime as lux
from lux_runtime.backends import devices
from lux_runtime.backends.strided import copy_into, strided_view
from lux_runtime.launch.array_types import array_type
from lux_runtime.launch.device_array import BorrowedArray
from support.views import check_random_copies

pytestmark = pytest.mark.gpu


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def device(monkeypatch):
    """It has yet to load a kernel for copies."""
    opened = devices.open_device("cuda", 0)
    monkeypatch.setattr(opened, "_gathers", {})
    return opened


def transpose_into(device, out, x, stream):
    target, base = [BorrowedArray(device, t.data_ptr(), array_type(tuple(t.shape), "float32")) for t in (out, x)]
    copy_into(device, target, strided_view(base, "float32", 0, tuple(out.shape), x.T.stride()), stream.cuda_stream)


def test_a_copy_of_device_arrays_on_a_side_stream_is_in_order_with_the_default_one(device, torch):
    stream = torch.cuda.Stream()

    def copy(target, source):
        with torch.cuda.stream(stream):
            torch.cuda._sleep(1_000_000)
        copy_into(device, target, source, stream.cuda_stream)

    check_random_copies("cuda", copy, count=200)


def test_a_copy_of_borrowed_arrays_is_in_order_with_its_stream(device, torch):
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        x, out = torch.zeros(300, 70, device="cuda"), torch.zeros(70, 300, device="cuda")
        for _ in range(2):
            torch.cuda._sleep(20_000_000)
            x.normal_()
            transpose_into(device, out, x, stream)
            assert torch.equal(out, x.T)


def test_the_first_copy_may_be_in_pytorchs_graph(device, torch):
    x, out = torch.zeros(300, 70, device="cuda"), torch.ones(70, 300, device="cuda")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        transpose_into(device, out, x, torch.cuda.current_stream())
    assert out.all()
    for _ in range(2):
        x.normal_()
        graph.replay()
        assert torch.equal(out, x.T)


def test_a_copy_has_indices_of_64_bits(device):
    rows, columns = 2**16 + 1, 2**16
    row = np.random.default_rng(0).integers(0, 256, rows + columns, "uint8")
    large, corner = lux.empty((rows, columns), "uint8", "cuda"), lux.zeros((2, 3), "uint8", "cuda")
    large.fill(0)
    copy_into(device, large, strided_view(lux.to_device(row, "cuda"), "uint8", 0, (rows, columns), (1, 1)))
    np.testing.assert_array_equal(large[-1].numpy(), row[rows - 1 : -1])
    copy_into(device, corner, strided_view(large, "uint8", 2**32, (2, 3), (-(2**32), 1)))
    np.testing.assert_array_equal(corner.numpy(), [row[rows - 1 :][:3], row[:3]])
    del large
    lux.empty_cache()
