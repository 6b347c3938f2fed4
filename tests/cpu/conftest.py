import pytest

from lux_runtime.backends import devices


def pytest_itemcollected(item):
    """Mark each test of this folder, so that `--require cpu` holds for it."""
    item.add_marker("cpu")


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setitem(devices._unavailable, "cuda", "there is no GPU")
    monkeypatch.setattr(devices, "_settled", {})
