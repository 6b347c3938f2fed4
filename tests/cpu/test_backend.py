"""The backend cpu, through the runtime's public names."""

import sys
import warnings
from contextlib import suppress

import numpy as np
import pytest

import lux_runtime as lux
from lux_runtime.backends import devices
from lux_runtime.model import targets
from lux_runtime.package.choice import Candidate, KernelQuery
from support import (
    AXPY,
    AXPY_CU,
    EXTERNAL,
    ONE_TARGET,
    UNVALIDATED,
    WEBGPU,
    arrays,
    assert_close,
    cpu_package,
    fresh,
    needs_nvrtc,
    run,
)

pytestmark = [needs_nvrtc, pytest.mark.timeout(120)]
REPEATS = range(4)  # The third call takes the fast path.


@pytest.fixture(scope="module")
def project(sample):
    return sample(cpu_package.FILES, cpu_package.CONFIG)


@pytest.fixture
def k(project):
    with lux.options(backend="cpu"):
        yield project.module("k")


def random(n, seed=0):
    return np.random.default_rng([n, seed]).standard_normal(n, np.float32)


def poisoned(shape):
    return np.full(shape, np.nan, np.float32)


def at_offset(array, offset):
    """A copy whose address is this far past a multiple of 256."""
    memory = np.empty(array.nbytes + 512, np.uint8)
    start = -memory.ctypes.data % 256 + offset
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


# Launches


@pytest.mark.parametrize("offset", [0, 4])
def test_calls_that_repeat_give_numpys_result(k, offset):
    scale = fresh(k, "scale")
    for n in (1, 300, 300, 300, 70_001, 0, 5):
        x, out = at_offset(random(n), offset), at_offset(poisoned(n + 1), offset)
        scale(3, x, -700, out=out, n=n, threads=n)
        np.testing.assert_array_equal(out, [*(-697 * x), np.nan])


def test_a_fast_path_refuses_what_the_checked_path_does(k):
    scale, x, out = fresh(k, "scale"), random(8), poisoned(8)
    for _ in REPEATS:
        scale(1, x, 1, out, 8, threads=8)
    assert scale.__call__.__name__ == "fast_path"
    for arguments, options, message in [
        ((1, x.astype("int32"), 1, out, 8), {}, "float32"),
        ((1, x[::2], 1, out, 4), {}, "contiguous"),
        ((1, x, 1, np.broadcast_to(out, 8), 8), {}, "writable"),
        ((300, x, 1, out, 8), {}, "argument 1"),
        ((1, x, 1, out, 8), {"threads": 8.0}, "integers"),
        ((1, x, 1, out, 8), {"block": 1025}, "1024 threads"),
        ((1, x, 1, out, 8), {"block": (1, 1, 65)}, "64 along z"),
        ((1, x, 1, out, 8), {"threads": (8, 2**30)}, "a grid can have"),
        ((1, x, 1, out, 8), {"shared": 100 << 10}, "101376 bytes"),
        ((1, x, 1, out, 8), {"stream": 1}, "stream= is for CUDA"),
        ((1, x, 1, out, 8), {"cluster": 1}, "cluster= is for CUDA"),
    ]:
        with pytest.raises(lux.ArgumentError, match=message):
            scale(*arguments, **{"threads": 8, **options})


def test_an_array_is_used_in_place_only_where_it_is_aligned_as_on_a_gpu(k):
    large = np.zeros(1 << 16, "int8")
    aligned, other, out = at_offset(large, 0), at_offset(large, 64), np.ones(1, "uint64")
    k.where(aligned, out, grid=1, block=1)
    assert out[0] == aligned.ctypes.data
    k.where(other, out, grid=1, block=1)
    assert out[0] % 256 == 0
    k.where(None, out, grid=1, block=1)
    assert out[0] == 0


def test_an_input_that_overlaps_an_output_in_part_is_a_copy_as_on_a_gpu(k):
    memory = at_offset(random(20_064), 0)
    expected = 2 * memory[:-64]
    k.scale(1, memory[:-64], 1, memory[64:], 20_000, threads=20_000)
    np.testing.assert_array_equal(memory[64:], expected)


def test_a_block_that_runs_over_a_small_array_spoils_nothing_else(k):
    memory = at_offset(np.zeros(4096, "float32"), 0)
    k.fours(random(4096), memory[:4], threads=1, block=1024)
    np.testing.assert_array_equal(memory, [*random(4096)[:4], *np.zeros(4092)])


def test_structs_accessors_and_pointers(k):
    x, out = random(32), poisoned(32)
    k.paired({"x": x, "gain": 3, "out": out}, grid=1, block=32)
    np.testing.assert_array_equal(out, 3 * x)

    whole = poisoned((6, 8))
    k.number(whole[::-2, 1::2], grid=3, block=4)
    np.testing.assert_array_equal(whole[::-2, 1::2], np.arange(12).reshape(3, 4))
    assert np.isnan(whole).sum() == 36

    k.scale(1, lux.pointer(x.view("uint8")), 1, out, 32, threads=32)
    np.testing.assert_array_equal(out, 2 * x)


def test_a_texture_is_a_copy_though_its_image_is_the_surface_too(k):
    image = random(35).reshape(5, 7)
    expected = image[:, ::-1].copy()
    k.flip(lux.texture(image, normalized=False, filter="nearest"), image, grid=5, block=7)
    np.testing.assert_array_equal(image, expected)
    with pytest.raises(lux.ArgumentError, match="a NumPy image"):
        k.flip(1, image, grid=5, block=7)


def test_a_bound_launch_sees_its_arrays_change_and_outlives_its_kernel(k):
    x, out, kernel = random(9), poisoned(9), k.scale.load()
    step = kernel.bind(1, x, 1, out, 9, threads=9)
    kernel.close()
    x += 1
    step()
    np.testing.assert_array_equal(out, 2 * x)


def test_a_kernels_attributes(k):
    kernel = k.scale.load()
    assert (kernel.backend, kernel.registers, kernel.shared_bytes) == ("cpu", None, 0)
    with pytest.raises(lux.BackendUnavailable, match="occupancy"):
        kernel.occupancy(32)


# Device arrays, captures, variables and ops


@pytest.mark.parametrize("backend", ["cpu", "host", WEBGPU])
def test_device_arrays_that_are_on_no_gpu_run_and_are_captured(project, backend):
    if devices.open_device(backend).is_a_gpu():
        pytest.skip("needs a software adapter")
    k, x = project.module("k"), lux.to_device(random(128), backend)
    out = lux.to_device(poisoned(192), backend)
    with warnings.catch_warnings(action="ignore"), lux.capture() as steps:
        k.scale(1, k.square.op(x), 1, out[64:], 128, threads=128)
    assert np.isnan(out.numpy()).all()
    for seed in REPEATS:
        x.write(random(128, seed))
        steps()
        np.testing.assert_array_equal(out.numpy(), [*poisoned(64), *(2 * random(128, seed) ** 2)])


@pytest.mark.parametrize("backend", ["cpu", "host"])
def test_a_slice_that_is_not_aligned_is_refused_by_a_launch_and_copied_by_an_op(project, backend):
    fours, x = project.module("k").fours, lux.to_device(random(9), backend)[1:]
    with pytest.raises(lux.ArgumentError, match="aligned to 16 bytes"):
        fours(x, lux.empty(8, "float32", backend), grid=1, block=2, backend="cpu")
    op = lux.op(fours, inputs={"x": "n"}, outputs={"out": "n"}, grid=1, block="n // 4")
    np.testing.assert_array_equal(op(x, backend="cpu").numpy(), random(9)[1:])


def test_with_no_gpu_the_default_arrays_serve_a_package_with_cuda_alone(project, no_gpu):
    x = lux.to_device(random(50))
    if devices.owner(x).is_a_gpu():
        pytest.skip("needs a machine with no GPU")
    with warnings.catch_warnings(action="ignore"):
        np.testing.assert_array_equal(project.module("k").square.op(x).numpy(), random(50) ** 2)


def test_a_files_variants_share_its_variables_with_checks_or_without(project):
    tally = project.entry("tally")
    with pytest.raises(lux.LaunchError, match="gain, which has not been given a value"):
        tally(np.zeros(1, "int32"), grid=1, block=1, backend="cpu")
    tally.load("cpu").variable("gain").write([5])
    for turn, (dtype, check) in enumerate([("int32", False), ("int64", False), ("int64", True)] * 3, 1):
        with lux.options(check=check):
            tally(out := np.zeros(1, dtype), grid=1, block=1, backend="cpu")
        assert out[0] == 5 * turn
    assert tally.load("cpu").variable("total").numpy().tolist() == [45]
    with pytest.raises(lux.KernelNotFound, match="it has"):
        tally.load("cpu").variable("absent")


@pytest.mark.parametrize(("options", "threads"), [({"cuda": {"grid": 2}}, 6), ({"cpu": {"threads": 10}}, 12)])
def test_an_op_has_cudas_launch_options_unless_the_cpu_has_its_own(k, options, threads):
    table = {"outputs": {"out": "1"}, "zeroed": ["out"], "grid": 1, "block": 3, "cuda": {"grid": 7}}
    assert lux.op(k.count, **table | options)().tolist() == [threads]


# Checks


def test_checks_name_the_line_and_the_argument_though_the_call_has_a_fast_path(k, monkeypatch):
    scale, x = fresh(k, "scale"), random(8)
    for _ in REPEATS:
        scale(1, x, 1, poisoned(9), 9, threads=9)
    message = r"k\.cu:7: .* reads 4 bytes out of bounds, at byte 32 of the argument x, which has 32"
    with lux.options(check=True), pytest.raises(lux.LaunchError, match=message):
        scale(1, x, 1, poisoned(9), 9, threads=9)
    monkeypatch.setenv("LUX_CHECK", "1")
    with pytest.raises(lux.LaunchError, match=message):
        scale(1, x, 1, poisoned(9), 9, threads=9)
    with lux.options(check=False):
        scale(1, x, 1, poisoned(9), 9, threads=9)


def test_checks_know_fields_and_slices(k):
    whole = lux.zeros(64, "float32")
    with lux.options(check=True), pytest.raises(lux.LaunchError, match=r"byte 128 of the argument pair\.out,"):
        k.paired({"x": lux.zeros(64, "float32"), "gain": 1, "out": whole[:32]}, grid=1, block=33)


def test_checks_let_a_pointer_in_memory_lead_to_a_live_device_array_and_nowhere_else(k):
    target, on_host = lux.zeros(32, "float32"), poisoned(32)
    with lux.options(check=True):
        k.follow(np.array([target.native], "uint64"), grid=1, block=32)
        np.testing.assert_array_equal(target.numpy(), np.arange(32))
        for address, threads in [(target.native, 33), (on_host.ctypes.data, 1)]:
            with pytest.raises(lux.LaunchError, match="out of bounds"):
                k.follow(np.array([address], "uint64"), grid=1, block=threads)


def test_a_table_may_allow_a_race(k):
    with lux.options(check=True):
        with pytest.raises(lux.LaunchError, match=r"k\.cu:13"):
            k.race(np.zeros(1, "int32"), grid=2, block=1)
        k.harmless(out := np.full(1, -1, "int32"), grid=2, block=1)
    assert out[0] in (0, 1)


def test_check_needs_a_bool():
    with pytest.raises(lux.ArgumentError, match="check needs a bool"):
        lux.options(check="yes")


# The choice, and where the code comes from


def test_host_arrays_fall_to_the_cpu_with_one_warning(project, no_gpu):
    count, out = project.module("k").count, np.zeros(1, "uint32")
    with pytest.warns(RuntimeWarning, match="runs its CUDA kernel on the CPU, not on a GPU") as caught:
        count(out, grid=2, block=3)
        count(out, grid=2, block=3)
    assert (out[0], len(caught)) == (12, 1)
    assert count.explain().splitlines()[0].endswith("runs on cpu")


GUARD = '[[tool.lux.guards]]\nkernels = ["axpy"]\nbackend = "{}"\nreason = "it drifts"\n'


@pytest.mark.webgpu
@pytest.mark.parametrize(
    ("config", "backend"),
    [
        ('[tool.lux.kernels.axpy]\nreference = "PKG.reference:axpy"\n', "host"),
        ("", "cpu"),
        (GUARD.format("cpu"), "webgpu"),
        (GUARD.format("cuda"), "webgpu"),
    ],
)
@pytest.mark.filterwarnings("ignore:axpy runs")
def test_the_cpu_comes_between_the_reference_and_a_software_adapter(sample, no_gpu, monkeypatch, config, backend):
    monkeypatch.setattr(devices.open_device("webgpu"), "is_software", True)
    assert sample(AXPY, EXTERNAL + ONE_TARGET + UNVALIDATED + config).entry("axpy").load().backend == backend


def test_with_compiling_forbidden_embedded_ptx_still_runs_and_is_checked(sample):
    files = {"kernels/k.cu": "__global__ void k(int* out) { out[threadIdx.x] = 7; }"}
    k = sample(files, EXTERNAL + ONE_TARGET).entry("k")
    with lux.options(backend="cpu", jit=False):
        k(out := np.zeros(2, "int32"), grid=1, block=2)
        assert (k.load().origin, out.tolist()) == ("ptx", [7, 7])
        with (
            lux.options(check=True),
            pytest.raises(lux.LaunchError, match=r"of the PTX of kernels/k\.cu.* out of bounds"),
        ):
            k(out, grid=1, block=3)


def test_with_no_c_compiler_the_error_asks_for_that_alone(sample, monkeypatch):
    k = sample({"kernels/k.cu": "__global__ void k() {}"}, EXTERNAL + ONE_TARGET).entry("k")
    monkeypatch.setenv("PATH", "")
    monkeypatch.setitem(sys.modules, "ziglang", None)
    with pytest.raises(lux.BackendUnavailable, match=r"^k cannot run on the CPU: [^;]*pip install ziglang[^;]*$"):
        k.load("cpu")


def test_profiles_and_constants_are_cudas(sample):
    files = {"kernels/k.cu": "__global__ void k(int* out) { *out = GAIN; }"}
    config = 'cuda.defines.GAIN = 2\nprofiles.loud.cuda.defines.GAIN = 9\nkernels.k.constants.TWICE = "2 * GAIN"\n'
    k = sample(files, EXTERNAL + 'cuda.targets = ["compute_75"]\n' + config).entry("k")
    for profile, gain in [(None, 2), ("loud", 9)]:
        with lux.options(backend="cpu", profile=profile):
            k(out := np.zeros(1, "int32"), grid=1, block=1)
            assert (out[0], k.load().constants["TWICE"]) == (gain, 2 * gain)


def test_a_recorded_pass_on_the_cpu_does_not_count_for_cuda(project):
    info = project.module("k").count._info.replace(require_parity=True)
    (file,) = info.implementations

    def allowed(**passes):
        for backend in ("cuda", "cpu"):
            with suppress(lux.BackendUnavailable):
                twin = file.replace(**passes)
                query = KernelQuery(info.axes.default(info.name))
                Candidate(info.replace(implementations=(twin,)), query, backend, twin).check(devices.open_device("cpu"))
                yield backend

    assert list(allowed()) == []
    assert list(allowed(verified_on_cpu=("default",))) == ["cpu"]
    assert list(allowed(verified=("default",))) == ["cuda", "cpu"]


def test_a_fatbin_runs_by_its_ptx(nvcc, tmp_path):
    (tmp_path / "k.cu").write_text('extern "C" __global__ void k(int* out) { *out = __CUDA_ARCH__; }')
    codes = [f"-gencode=arch=compute_{number},code=compute_{number}" for number in (80, 90)]
    run(nvcc, "-fatbin", *codes, "k.cu", cwd=tmp_path)
    kernel = lux.load_binary((tmp_path / "k.fatbin").read_bytes(), "k", backend="cpu")
    kernel(out := np.zeros(1, "int32"), grid=1, block=1)
    assert out[0] == 800


def test_with_no_ptx_the_source_is_compiled_once(sample):
    files = {"kernels/k.cu": "__global__ void k(int* out) { *out = __CUDA_ARCH__; }"}
    k = sample(files, EXTERNAL + 'cuda.targets = ["sm_75"]').entry("k")
    with lux.options(jit=False), pytest.raises(lux.KernelNotFound, match=r'cuda.targets = \["sm_75", "compute_80"\]'):
        k.load("cpu")
    for origin in ("compiled", "disk-cache"):
        with k.load("cpu") as kernel:
            kernel(out := np.zeros(1, "int32"), grid=1, block=1)
            assert (kernel.origin, out[0]) == (origin, 800)


@pytest.mark.parametrize(
    ("configured", "target"),
    [
        ((), "compute_80"),
        (targets.DEFAULT, "compute_80"),
        (("sm_100", "sm_86"), "compute_86"),
        (("sm_90a",), "compute_90a"),
    ],
)
def test_a_source_is_compiled_for_its_lowest_target_from_80_on(configured, target):
    assert targets.native_for_cpu(configured) == target


def test_an_opcode_that_is_lacking_is_named_with_its_line(k):
    with pytest.raises(lux.BackendUnavailable, match=r"k\.cu:17: [^;]*pmevent"):
        k.unknown.load()


def test_sources_and_ptx_load_with_no_build_step(project):
    ptx = project.find("cuda", "k", "count").binaries[0].data
    count = lux.load_binary(ptx, "count", backend="cpu")
    count(out := np.zeros(1, "uint32"), grid=3, block=5)
    assert out[0] == 15

    source = lux.KernelSource.from_string(AXPY_CU, "cuda")
    with lux.options(backend="cpu"):
        axpy = lux.compile(source)
        with lux.options(check=True), pytest.raises(lux.LaunchError, match="out of bounds"):
            lux.compile(source)(2.0, random(4), random(4), poisoned(4), 5, threads=5)
    axpy(2.0, random(4), random(4, 1), out := poisoned(4), 4, threads=4)
    np.testing.assert_array_equal(out, 2 * random(4) + random(4, 1))
    with pytest.raises(lux.ArgumentError, match="runs on cuda or cpu"):
        lux.compile(source, backend="webgpu")


def test_the_registry_points_to_cudas_kernels(axpy_project):
    with pytest.raises(lux.ArgumentError, match=r"registry\('cuda'\)"):
        axpy_project.module().registry("cpu")
    x, y, out = arrays(100)
    axpy_project.find("cuda", "axpy")(2.0, x, y, out, 100, threads=100, backend="cpu")
    assert_close(out, 2 * x + y)
