"""kernels/ and the example, against NumPy."""

import importlib
import json

import numpy as np
import pytest

from support import ROOT, arrays, assert_close, needs_nvrtc, on_cuda_and_cpu, on_devices, on_every_backend

pytestmark = needs_nvrtc


@pytest.fixture(scope="module")
def kernels(example):
    return example._kernels


@pytest.fixture
def checks(monkeypatch):
    """On cpu, a bad access or a race fails the test."""
    monkeypatch.setenv("LUX_CHECK", "1")


def entry(family, name=None):
    return getattr(importlib.import_module(f"lux_example._kernels.{family}"), name or family)


@on_devices
def test_every_variant_matches_its_reference(kernels, backend):
    with kernels.lux.options(jit=False):
        results = kernels.lux.verify(kernels, [backend])
    untried = {result.variant.split()[0] for result in results if result.status != "pass"}
    assert len({(result.kernel, result.variant.split()[0]) for result in results}) == 35  # Tuning adds to these.
    assert untried == ({"bfloat16"} if backend == "webgpu" else set())


@on_devices
def test_each_contract_of_the_kernel_set_is_proved_on_drawn_shapes(kernels, backend, monkeypatch):
    for family in kernels.registry("cuda" if backend == "cpu" else backend)._family_names:
        stored = importlib.import_module(f"lux_example._kernels.{family}")._family
        for name in stored.entry_point_names():
            monkeypatch.setitem(stored._infos, name, stored.info(name).replace(cases=None))
    results = [result for result in kernels.lux.verify(kernels, [backend]) if result.status == "pass"]
    assert len({result.kernel for result in results}) == 13


@pytest.mark.webgpu
def test_a_matmul_past_a_software_adapters_limit_on_loops_is_right_or_an_error(example, kernels):
    ones = np.ones((1, 65_536), np.float32)
    try:
        with kernels.lux.options(backend="webgpu"):
            product = example.matmul(ones, ones.T)
    except kernels.lux.LaunchError as error:
        assert "65,535 turns" in str(error)
    else:
        assert product == 65_536


@on_every_backend
@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (1, 1), (70_000, 2), (2, 3, 5000)])
def test_the_examples_functions_work_for_any_size(example, kernels, backend, shape):
    a, b = np.random.default_rng(0).standard_normal((2, *shape), dtype=np.float32)
    rows, powers = a.reshape(np.prod(shape[:-1]), shape[-1]), np.exp(a.astype("d"))
    with kernels.lux.options(backend=backend, jit=False):
        assert_close(example.add(a, b), a + b)
        assert_close(example.sum(a), a.sum(dtype="d"), 1e-3)
        assert_close(example.softmax(a), powers / powers.sum(axis=-1, keepdims=True))
        assert_close(example.matmul(rows[:300], rows[:130].T), rows[:300].astype("d") @ rows[:130].T, 1e-3)


@on_devices
def test_the_examples_sum_matches_its_reference(example, kernels, backend):
    def cases(rng):
        for n in (0, 1, 4096, 4097, 100_003):
            yield kernels.lux.Case(rng.random(n, np.float32))
        yield kernels.lux.Case(rng.random((70, 301)).astype(np.float16))
        yield kernels.lux.Case(rng.random((70, 301), np.float32)[::-2, 1:].T)

    with kernels.lux.options(jit=False):
        results = kernels.lux.verify(example.sum, [backend], reference=lambda x: x.sum(dtype="d"), cases=cases)
    assert [result.status for result in results] == ["pass"] * 7


@on_devices
def test_the_examples_add_goes_past_the_most_workgroups_of_webgpu(example, backend):
    a = np.random.default_rng(0).random(4097 * 4096, dtype=np.float32)
    assert (example.add(a, a, backend=backend) == 2 * a).all()


def enhanced(image):
    """In floats, and with none of the example's code."""
    rows, columns = image.shape
    padded, weights = np.pad(image, 2, mode="edge").astype("f"), np.array([1, 4, 6, 4, 1], "f") / 16
    across = sum(weight * padded[:, shift : shift + columns] for shift, weight in enumerate(weights))
    smooth = (sum(weight * across[shift : shift + rows] for shift, weight in enumerate(weights)) + 0.5).astype("B")
    below = np.bincount(smooth.ravel()).cumsum() - (smooth == smooth.min()).sum()
    return (255 * below[smooth] / below[-1] + 0.5).astype("B") if below[-1] else smooth


@on_every_backend
@pytest.mark.parametrize("shape", [(1, 1), (3, 5), (201, 301), (1024, 1024)])
def test_the_captured_pipeline_equals_numpy(example, kernels, backend, shape):
    with kernels.lux.options(jit=False):
        enhancer = example.Enhancer(shape, backend)
    for low, high in ((0, 256), (90, 130), (7, 8)):
        image = np.random.default_rng(low).integers(low, high, shape, np.uint8)
        assert np.array_equal(enhancer(image), enhanced(image))
    with kernels.lux.options(backend=backend):
        assert np.array_equal(example.enhance(image // 2), enhanced(image // 2))


@on_devices
def test_the_pipeline_and_axpy_go_past_the_most_workgroups_of_webgpu(example, kernels, backend):
    x = np.random.default_rng(0).random((4096, 4096), np.float32)
    assert np.array_equal(entry("axpy").op(x, x, a=2.0, backend=backend), 3 * x)
    image = x.view(np.uint8).reshape(-1)
    image = np.append(image, image[:999])
    table = np.random.default_rng(1).permutation(256).astype(np.uint8)
    assert np.array_equal(entry("gray", "remap").op(image, table, backend=backend), table[image])


@pytest.mark.parametrize("family", ["matmul", "softmax"])
def test_the_record_of_tuning_is_of_these_kernels(kernels, family):
    """After an edit of one, run `lux tune lux_example` on a GPU."""
    record = json.loads((ROOT / "example_project/lux-variants.json").read_text())
    (digest,) = {times["digest"] for times in record["tuning"] if times["kernel"] == f"{family}.{family}"}
    fingerprints = entry(family)._info.timing.fingerprints
    assert digest in [fingerprint.digest for fingerprint in fingerprints]


def test_the_matrix_product_copies_asynchronously(kernels):
    for binary in kernels.registry("cuda").find("matmul").binaries:
        assert b"cp.async.cg.shared.global" in binary.data


def test_the_elementwise_kernels_have_metal_twins_with_the_same_call(kernels):
    twins = list(kernels.registry("metal"))
    assert [twin.entry_point for twin in twins] == ["add", "div", "mul", "sub"]
    assert {tuple(it.name for it in twin.parameters) for twin in twins} == {("a", "b", "out", "n")}


@on_every_backend
@pytest.mark.parametrize("channels", [1, 2, 4])
def test_a_pyramid_in_one_mipmapped_texture_keeps_the_mean(kernels, backend, checks, channels):
    if backend == "cuda":
        pytest.importorskip("cuda.core.texture")
    views = importlib.import_module("lux_example.pyramid").views
    image = np.random.default_rng(0).random((43, 75, channels), dtype=np.float32)
    top, middle, last = views(image, [0, 1.5, 6], backend)
    assert_close(top, image, 1e-2)
    assert_close(middle, views(image, [1.5], "host")[0], 1e-2)
    assert_close(last, np.broadcast_to(image.mean(axis=(0, 1)), image.shape))


@on_cuda_and_cpu
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("offset", [0, 1, 3])
def test_unaligned_views_on_the_device(kernels, backend, checks, dtype, offset):
    m, k = 40, 136
    x, y, out = (kernels.lux.to_device(array, backend)[offset:] for array in arrays(m * k + offset, dtype))
    left, right, tolerance = x.numpy().astype("d"), y.numpy().astype("d"), 1e-4 if dtype == "float32" else 2e-3
    entry("binary_add", "add")(x, y, out, m * k, threads=m * k)
    assert_close(out.numpy(), left + right, tolerance)
    totals = kernels.lux.to_device(np.full(m, np.nan, "f"), backend)
    entry("sum")(x, totals, m * k, k, grid=m)
    assert_close(totals.numpy(), left.reshape(m, k).sum(axis=1), tolerance)
    entry("softmax")(x, out, m, k, grid=m)
    powers = np.exp(left.reshape(m, k))
    assert_close(out.numpy().reshape(m, k), powers / powers.sum(axis=1, keepdims=True), tolerance)
    for stages, columns in ((1, 128), (2, 64), (3, 128), (4, 64)):
        out.fill(np.nan)
        entry("matmul").variant(STAGES=stages, COLUMNS=columns)(x, y, out, m, m, k, grid=1)
        assert_close(out[: m * m].numpy().reshape(m, m), left.reshape(m, k) @ right.reshape(k, m), tolerance)


@on_cuda_and_cpu
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("columns", [3, 61, 127, 257, 4111])
def test_softmax_takes_rows_that_start_anywhere(kernels, backend, checks, dtype, columns):
    rows = 9
    for x_offset, out_offset in ((0, 0), (1, 1), (1, 2)):
        x, _, out = (kernels.lux.to_device(array, backend) for array in arrays(rows * columns + 2, dtype))
        entry("softmax")(x[x_offset:], out[out_offset:], rows, columns, grid=2, block=64)
        powers = np.exp(x.numpy()[x_offset:][: rows * columns].reshape(rows, columns).astype("d"))
        result = out.numpy()[out_offset:][: rows * columns].reshape(rows, columns)
        np.testing.assert_allclose(result, powers / powers.sum(axis=1, keepdims=True), rtol=2e-3, atol=1e-7)
        assert np.isnan(out.numpy()).sum() == 2


@on_cuda_and_cpu
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_the_matrix_product_covers_several_bands_of_tiles(example, kernels, backend, dtype):
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((1300, 24)).astype(dtype), rng.standard_normal((24, 136)).astype(dtype)
    c = np.full((1300, 136), np.nan, dtype)
    assert_close(example.matmul(a, b, c=c, backend=backend), a.astype("d") @ b, 2e-2)
