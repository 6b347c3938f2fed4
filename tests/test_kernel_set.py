"""kernels/ and the example, against NumPy."""

import importlib
import shutil
import sys

import numpy as np
import pytest

from hatch_lux import pipeline
from hatch_lux.config.project import Project
from support import ROOT, arrays, assert_close, needs_nvrtc, on_devices, on_every_backend

pytestmark = needs_nvrtc


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    """The example, for one target. A packaging test builds it whole."""
    top = tmp_path_factory.mktemp("example")
    for folder in ("kernels", "example_project"):
        shutil.copytree(ROOT / folder, top / folder, ignore=shutil.ignore_patterns("_kernels", ".venv*"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LUX_CUDA_TARGETS", "compute_80")
        pipeline.build(Project.load(top / "example_project"))
    sys.path.insert(0, str(top / "example_project/src"))
    return importlib.import_module("lux_example._kernels")


def entry(family, name=None):
    return getattr(importlib.import_module(f"lux_example._kernels.{family}"), name or family)


@on_devices
def test_every_variant_matches_its_reference(kernels, backend):
    with kernels.lux.options(jit=False):
        results = kernels.lux.verify(kernels, [backend])
    untried = {result.variant.split()[0] for result in results if result.status != "pass"}
    assert len(results) == 31
    assert untried == ({"bfloat16"} if backend == "webgpu" else set())


def test_the_matrix_product_copies_asynchronously(kernels):
    for binary in kernels.registry("cuda").find("matmul").binaries:
        assert b"cp.async.cg.shared.global" in binary.data


def test_the_elementwise_kernels_have_metal_twins_with_the_same_call(kernels):
    twins = list(kernels.registry("metal"))
    assert [twin.entry_point for twin in twins] == ["add", "div", "mul", "sub"]
    assert {tuple(it.name for it in twin.parameters) for twin in twins} == {("a", "b", "out", "n")}


@on_every_backend
@pytest.mark.parametrize("channels", [1, 2, 4])
def test_a_pyramid_in_one_mipmapped_texture_keeps_the_mean(kernels, backend, channels):
    if backend == "cuda":
        pytest.importorskip("cuda.core.texture")
    views = importlib.import_module("lux_example.pyramid").views
    image = np.random.default_rng(0).random((43, 75, channels), dtype=np.float32)
    top, middle, last = views(image, [0, 1.5, 6], backend)
    assert_close(top, image, 1e-2)
    assert_close(middle, views(image, [1.5], "host")[0], 1e-2)
    assert_close(last, np.broadcast_to(image.mean(axis=(0, 1)), image.shape))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("offset", [0, 1, 3])
def test_unaligned_views_on_the_device(kernels, dtype, offset):
    cupy = pytest.importorskip("cupy")
    m, k = 40, 136
    x, y, out = (cupy.asarray(array)[offset:] for array in arrays(m * k + offset, dtype))
    left, right, tolerance = x.get().astype("d"), y.get().astype("d"), 1e-4 if dtype == "float32" else 2e-3
    entry("binary_add", "add")(x, y, out, m * k, threads=m * k)
    assert_close(out.get(), left + right, tolerance)
    totals = cupy.full(m, np.nan, "f")
    entry("sum")(x, totals, m * k, k, grid=m)
    assert_close(totals.get(), left.reshape(m, k).sum(axis=1), tolerance)
    entry("softmax")(x, out, m, k, grid=m)
    powers = np.exp(left.reshape(m, k))
    assert_close(out.get().reshape(m, k), powers / powers.sum(axis=1, keepdims=True), tolerance)
    for stages in (1, 2, 3, 4):
        out[:] = np.nan
        entry("matmul").variant(STAGES=stages)(x, y, out, m, m, k, grid=1)
        assert_close(out[: m * m].get().reshape(m, m), left.reshape(m, k) @ right.reshape(k, m), tolerance)
