"""What PyTorch puts between a caller and an op: a `DTensor`, autograd, `vmap` and a compiled graph."""

import importlib
import warnings

import pytest

import lux_runtime as lux
from lux_runtime.package import entry_point
from support import ROOT, blocks, fresh, needs_nvrtc

torch = pytest.importorskip("torch")
pytestmark = [needs_nvrtc, pytest.mark.filterwarnings("ignore::DeprecationWarning")]


@pytest.fixture
def mesh(tmp_path):
    distributed = torch.distributed
    if not (distributed.is_available() and distributed.is_gloo_available()):
        pytest.skip("needs gloo")
    distributed.init_process_group(
        "gloo", store=distributed.FileStore(str(tmp_path / "store"), 1), rank=0, world_size=1
    )
    yield distributed.device_mesh.init_device_mesh("cpu", (1,))
    distributed.destroy_process_group()


def test_the_manual_shows_how_an_op_takes_a_dtensor(example, mesh, monkeypatch):
    monkeypatch.setenv("LUX_BACKEND", "host")
    tensors = importlib.import_module("torch.distributed.tensor")
    softmax = importlib.import_module("lux_example._kernels.softmax").softmax.op
    x, weights = torch.randn(4, 6, requires_grad=True), torch.randn(4, 6)
    (expected,) = torch.autograd.grad(x.softmax(-1), x, weights)
    with pytest.raises(NotImplementedError, match="does not have a sharding strategy registered"):
        softmax(tensors.distribute_tensor(x.detach(), mesh, [tensors.Shard(0)]))

    (registration,) = blocks(ROOT / "docs/reference/ops.md", "py")
    exec(registration, {})
    for axis in (0, 1):
        split = tensors.distribute_tensor(x.detach(), mesh, [tensors.Shard(axis)]).requires_grad_()
        out = softmax(split)
        assert out.placements[0].is_shard(0) if axis == 0 else not out.placements[0].is_shard(1)
        out.full_tensor().backward(weights)
        torch.testing.assert_close([out.full_tensor(), split.grad.full_tensor()], [x.softmax(-1), expected])


@pytest.mark.parametrize("way", ["autograd", "vmap", "compile"])
def test_the_warning_of_no_gpu_points_past_pytorch(ops, machine, monkeypatch, way):
    machine()
    monkeypatch.setattr(entry_point, "_warned_for", set())
    table = {"inputs": {"x": "*n"}, "outputs": {"out": "*n"}, "values": {"factor": 1.0}, "threads": "n"}
    # With no WGSL twin in the running, the reference runs on any machine.
    monkeypatch.setattr("lux_runtime.package.choice.AUTOMATIC", ("cuda", "host"))
    op = lux.op(fresh(ops, "square"), **table, backward=lambda x, grad_out: {"x": 2 * x * grad_out})
    calls = {"autograd": op, "vmap": torch.vmap(op), "compile": torch.compile(lambda x: op(x), backend="eager")}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        calls[way](torch.ones(2, 3, requires_grad=way == "autograd"))
    assert [warning.filename for warning in caught if "not on a GPU" in str(warning.message)] == [__file__]
