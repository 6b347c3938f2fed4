"""What the CUDA driver is given, as the fake one sees that."""

import ctypes
import gc
import struct
import weakref

import numpy as np
import pytest

import lux_runtime as lux
from fakes import kernels
from fakes.kernels import POINT
from support import EXTERNAL, ONE_TARGET, arrays, assert_close, fresh, needs_nvrtc

pytestmark = needs_nvrtc
REPEATS = range(4)  # The later calls take the fast path.


@pytest.fixture
def driver(machine):
    return kernels.install(machine(90))


@pytest.fixture
def kernel(fake_module, driver):
    return lambda name: fresh(fake_module, name)


def address(array):
    return array.__cuda_array_interface__["data"][0]


def test_the_fake_has_only_names_that_the_real_driver_has(driver):
    from cuda.bindings import driver as real

    assert [name for name in dir(driver) if name.startswith("cu") and not hasattr(real, name)] == []
    with pytest.raises(AttributeError):
        driver.cuMemCopy(0, 0, 0)


def test_each_argument_reaches_the_driver(driver, kernel):
    axpy, (x, y, out) = kernel("axpy"), arrays(300)
    on_device = [lux.to_device(array, "cuda") for array in (x, y, out)]
    for a in REPEATS:
        axpy(a + 0.5, *on_device, 300, threads=300)
        launch = driver.launches[-1]
        assert launch.values("fQQQi") == [a + 0.5, *map(address, on_device), 300]
        assert (launch.grid, launch.block) == ((2, 1, 1), (256, 1, 1))
        assert (launch.stream, launch.shared, launch.attributes) == (0, 0, {})
        assert_close(on_device[2].numpy(), (a + 0.5) * x + y)


class Point(ctypes.Structure):
    _fields_ = [("id", ctypes.c_char), ("weight", ctypes.c_double)]


@pytest.mark.parametrize("point", [Point(b"\x07", 0.25), np.array([(7, 0.25)], POINT)[0]], ids=["ctypes", "numpy"])
def test_values_are_laid_out_as_the_compiler_has_them(driver, kernel, point):
    values = kernel("values")
    for _ in REPEATS:
        values(True, -3, 2**64 - 1, 1.5, 3.14159, np.float64(0.1), (1, 2, 3.5), point, grid=1, backend="cuda")
        *numbers, record = driver.launches[-1].parameters
        expected = struct.pack("<?bQe", True, -3, 2**64 - 1, 1.5) + b"\x49\x40" + struct.pack("<d3f", 0.1, 1, 2, 3.5)
        assert (b"".join(numbers), struct.unpack("<b7xd", record)) == (expected, (7, 0.25))


@pytest.mark.parametrize(
    ("options", "grid", "block", "rest"),
    [
        ({"threads": (33, 17)}, (3, 2, 1), (16, 16, 1), {}),
        ({"threads": (9, 9, 9)}, (2, 2, 3), (8, 8, 4), {}),
        ({"threads": 2**31}, (2**23, 1, 1), (256, 1, 1), {}),
        ({"grid": (2, 3), "block": (4, 5, 6)}, (2, 3, 1), (4, 5, 6), {}),
        ({"grid": 1, "shared": 64}, (1, 1, 1), (256, 1, 1), {"shared": 64}),
        ({"grid": 1, "shared": 100_000}, (1, 1, 1), (256, 1, 1), {"shared": 100_000}),
        ({"grid": 1, "stream": 77}, (1, 1, 1), (256, 1, 1), {"stream": 77}),
        ({"grid": 2, "cooperative": True}, (2, 1, 1), (256, 1, 1), {"attributes": {"COOPERATIVE": 1}}),
        ({"threads": 1, "cluster": 16}, (16, 1, 1), (256, 1, 1), {"attributes": {"CLUSTER_DIMENSION": (16, 1, 1)}}),
    ],
    ids=str,
)
def test_each_option_reaches_the_driver(driver, kernel, options, grid, block, rest):
    bare = kernel("bare")
    for _ in REPEATS:
        bare(**options, backend="cuda")
    bare.bind(**options, backend="cuda")()
    expected = {"grid": grid, "block": block, "shared": 0, "stream": 0, "attributes": {}, **rest}
    assert [{name: getattr(launch, name) for name in expected} for launch in driver.launches] == [expected] * 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grid": 1, "block": 2048}, "can have 1024 threads"),
        ({"grid": 1, "block": (1, 1, 65)}, "64 along z"),
        ({"grid": (1, 70_000)}, "65535"),
        ({"threads": 2**39}, "2147483647"),
        ({"grid": 1, "shared": 1 << 20}, "shared can be 102384 bytes"),
        ({"grid": 6, "cluster": 4}, "whole clusters"),
        ({"grid": 1, "stream": "default"}, "stream needs"),
    ],
    ids=str,
)
def test_a_launch_past_the_devices_limits_is_refused_by_name(driver, kernel, options, message):
    with pytest.raises(lux.ArgumentError, match=message):
        kernel("bare")(**options, backend="cuda")
    assert driver.launches == []


@pytest.mark.parametrize("stream", [None, 77])
def test_host_arrays_are_copied_over_and_back_and_freed(driver, kernel, stream):
    x, y, out = arrays(300)
    kernel("axpy")(2.0, x, y, out, 300, threads=300, stream=stream)
    assert_close(out, 2 * x + y)
    kernel("axpy")(2.0, x, x, x, 300, threads=300, stream=stream)
    assert len(set(driver.launches[-1].parameters[1:4])) == 1
    lux.empty_cache()
    assert driver.allocations == driver.pinned == {}


def test_images_become_a_texture_with_levels_and_a_surface(driver, kernel):
    top, small, out = arrays(32)[0].reshape(4, 8), np.full((2, 4), 10, "f"), np.full((4, 8), np.nan, "f")
    kernel("images")([top, small], out, grid=1)
    assert_close(out, top + 10)
    assert len(driver.objects) == 1  # The function.
    for wrong, message in ((top.astype("d"), "float32, int32 or uint32"), ([top, top], "at level 1"), (1.5, "texture")):
        with pytest.raises(lux.ArgumentError, match=message):
            kernel("images")(wrong, out, grid=1)


FITTING = [np.zeros(8, "f"), np.zeros(2, POINT), np.zeros(3, "i2"), np.zeros(4, "u1"), np.zeros(2, "c8")]


@pytest.mark.parametrize("upload", [np.asarray, lux.to_device], ids=["host", "device"])
@pytest.mark.parametrize(
    ("position", "wrong", "message"),
    [
        (0, np.zeros(8), "an array of float32; got float64"),
        (0, np.zeros(8, "c8"), "an array of float32; got complex64"),
        (1, np.zeros(2, [("id", "i1"), ("weight", "f8")]), "records of 16 bytes; got records of 9"),
        (1, np.zeros(24, "u1"), "whole elements of 16 bytes"),
        (3, np.zeros(4, "u2"), "an array of int8"),
    ],
)
def test_an_array_of_another_type_never_reaches_the_driver(driver, kernel, upload, position, wrong, message):
    pointers, args = kernel("pointers"), [upload(array) for array in FITTING]
    for _ in REPEATS:
        pointers(*args, grid=1)
    args[position] = upload(wrong)
    with pytest.raises(lux.ArgumentError, match=f"argument {position + 1} .*{message}"):
        pointers(*args, grid=1)
    assert len(driver.launches) == len(REPEATS)


def test_none_is_a_null_pointer(driver, kernel):
    kernel("pointers")(*[None] * 5, grid=1)
    assert driver.launches[0].values("QQQQQ") == [0] * 5


def test_a_bare_binary_takes_arrays_and_typed_scalars(driver, fake_module):
    ptx = lux.Registry(fake_module.__package__, "cuda").find("k", "axpy").binaries[0].data
    axpy, (x, y, out) = lux.load_binary(ptx, "axpy"), arrays(9)
    axpy(2.0, x, y, out, np.int32(9), threads=9)
    assert_close(out, 2 * x + y)
    on_device = lux.to_device(x)
    driver.kernels.clear()
    for _ in REPEATS:
        axpy(2.0, on_device, None, np.uint64(5), np.int32(0), threads=9)
        assert driver.launches[-1].values("fQQQi") == [2, address(on_device), 0, 5, 0]
    with pytest.raises(lux.ArgumentError, match=r"numpy\.int32\(1\)"):
        axpy(2.0, x, y, out, 9, threads=9)


def test_a_tma_descriptor_is_passed_by_value(driver, kernel):
    descriptor = driver.CUtensorMap()
    ctypes.memmove(descriptor.getPtr(), bytes(range(128)), 128)
    kernel("descriptor")(descriptor, grid=1, backend="cuda")
    assert driver.launches[0].parameters == (bytes(range(128)),)


def test_a_device_variable_is_an_array_in_the_module(driver, kernel):
    driver.variables["_ZN5table4tapsE"] = driver.allocate(12, 0)
    loaded = kernel("axpy").load("cuda")
    loaded.variable("taps").write([1, 2, 3.5])
    assert driver.variables["_ZN5table4tapsE"].view("f").tolist() == [1, 2, 3.5]
    assert (loaded.registers, loaded.shared_bytes) == (12, 16)
    with pytest.raises(lux.KernelNotFound, match="no device variable 'tap'; it has table::taps"):
        loaded.variable("tap")


def test_a_bound_launch_outlives_its_kernel_and_the_callers_arrays(driver, kernel):
    x, y, out = arrays(9)
    loaded, result = kernel("axpy").load("cuda"), lux.to_device(out)
    step = loaded.bind(2.0, lux.to_device(x), lux.to_device(y), result, 9, threads=9)
    loaded.close()
    gc.collect()
    step()
    assert_close(result.numpy(), 2 * x + y)
    del step, result
    gc.collect()
    assert (driver.unloaded, driver.allocations) == ([1], {})


def test_a_closed_kernel_raises_even_on_its_fast_path(driver, kernel):
    with kernel("bare").load("cuda") as loaded:
        for _ in REPEATS:
            loaded(grid=1)
        fast_path = loaded.__call__
    for call in (loaded, fast_path):
        with pytest.raises(lux.LaunchError, match="closed"):
            call(grid=1)


def test_the_drivers_errors_keep_their_names(driver, kernel):
    with pytest.raises(lux.LaunchError, match=r"allocate 268,435,456 bytes: CUDA_ERROR_OUT_OF_MEMORY \(said the"):
        lux.to_device(np.zeros(1 << 28, "u1"))
    with pytest.raises(lux.LaunchError, match="bare on cuda: the launch failed: CUDA_ERROR_INVALID_VALUE"):
        kernel("bare")(grid=32, cluster=32)
    with pytest.raises(lux.CompileError, match="CUDA_ERROR_INVALID_PTX: nonsense"):
        lux.load_binary(b".version 7.0\n.target sm_75\n.entry k() { nonsense; }", "k")
    with pytest.raises(lux.ArgumentError, match="ordinal from 0 to 0"):
        kernel("bare").load("cuda", device=1)


def test_a_driver_with_no_device_says_so(machine):
    machine()
    with pytest.raises(lux.BackendUnavailable, match=r"no device to offer \(CUDA_ERROR_NO_DEVICE\)"):
        lux.to_device(np.zeros(1), "cuda")


def test_an_array_or_a_kernel_that_is_dropped_does_not_end_a_graph_capture(driver, kernel):
    array, loaded = lux.to_device(np.zeros(4), "cuda"), kernel("bare").load("cuda")
    driver.is_capturing = True
    del array
    loaded.close()
    gc.collect()
    assert (driver.capture_failed, driver.allocations, driver.unloaded) == (False, {}, [1])


def test_a_variant_that_reorders_its_parameters_keeps_the_call_and_gets_its_own_layout(driver, sample):
    source = """
        #ifdef SWAP
        __global__ void k(char n, float* out, const float* x) {}
        #else
        __global__ void k(const float* x, float* out, char n) {}
        #endif
    """
    project = sample({"kernels/k.cu": source}, f'{EXTERNAL}{ONE_TARGET}[tool.lux.kernels.k]\nflags = ["SWAP"]')
    swapped, x, out = project.entry("k").variant(flags=["SWAP"]), *map(lux.to_device, arrays(4)[1:])
    for _ in REPEATS:
        swapped(x, out, 7, grid=1)
        assert driver.launches[-1].values("bQQ") == [7, address(out), address(x)]
    assert [parameter.name for parameter in swapped.load().parameters] == ["x", "out", "n"]


def test_a_variables_full_name_wins_and_an_ambiguous_one_is_refused(driver):
    source = "namespace a { __device__ int v, w; } namespace b { __device__ int w; } __device__ int v; __global__ void k() {}"
    driver.variables |= {symbol: driver.allocate(4, 0) for symbol in ("v", "_ZN1a1vE", "_ZN1b1wE")}
    loaded = lux.compile(lux.KernelSource.from_string(source, "cuda"))
    for name, symbol in (("v", "v"), ("a::v", "_ZN1a1vE"), ("b::w", "_ZN1b1wE")):
        assert address(loaded.variable(name)) == driver.variables[symbol].ctypes.data
    with pytest.raises(lux.KernelNotFound, match="has a::w and b::w"):
        loaded.variable("w")


def test_a_call_that_fails_does_not_keep_its_arrays(driver, kernel):
    x = np.zeros(4)  # No variant was built for its dtype.
    alive = weakref.ref(x)
    gc.disable()
    try:
        with lux.options(jit=False):
            kernel("twice")(x, x, 4, threads=4)
    except lux.KernelNotFound:
        del x
    finally:
        gc.enable()
    assert alive() is None
