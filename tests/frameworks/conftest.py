from types import SimpleNamespace

import pytest

from lux_runtime.family import Family
from support import CPU, CUDA, triton_kernels


@pytest.fixture(params=["host", CPU, CUDA])
def backend(request):
    """What runs a kernel: its reference, the kernel itself on the CPU, or a GPU."""
    return request.param


@pytest.fixture
def device(backend, monkeypatch):
    """The name that PyTorch and JAX have for where that backend's arrays are."""
    if backend == "cpu":
        monkeypatch.setenv("LUX_BACKEND", "cpu")
    return "cuda" if backend == "cuda" else "cpu"


@pytest.fixture
def compiled(device):
    """`torch.compile`. Inductor needs a C++ compiler on the CPU, and takes long there."""
    torch = pytest.importorskip("torch")
    backend = "inductor" if device == "cuda" else "aot_eager"
    return lambda function, **options: torch.compile(function, **{"fullgraph": True, "backend": backend, **options})


@pytest.fixture(scope="session")
def triton_project(sample):
    project = sample(triton_kernels.FILES, triton_kernels.TABLES)
    project.build()
    return project


@pytest.fixture
def basics(triton_project):
    """The kernels of `support.triton_kernels`, as callables that have seen no call."""
    module = triton_project.module("basics")
    family = Family({**vars(module), "_family": None})
    names = family.entry_point_names()
    return SimpleNamespace(**{name: family.triton_kernel(name, bool(family.info(name).contract)) for name in names})
