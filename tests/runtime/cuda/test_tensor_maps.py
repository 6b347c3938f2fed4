"""`lux.tensor_map`: what the fake driver is asked to encode, and what a launch does for the map's array."""

import gc
import weakref

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import lux_runtime as lux
from fakes.arrays import CupyArray, Tensor, on_device
from fakes.driver import TensorMap
from lux_runtime.backends import devices
from lux_runtime.launch.array_types import array_type
from lux_runtime.launch.device_array import BorrowedArray
from lux_runtime.ops.call import WORKSPACE
from lux_runtime.ops.libraries import BorrowedArrays
from lux_runtime.ops.op import definition_of
from support import compiled, fresh, launcher_of, needs_nvrtc
from support.hopper import TMA
from support.launches import agree

pytestmark = needs_nvrtc
BOX = (8, 8)
TAKES_A_MAP = "#include <cuda.h>\n__global__ void k(const __grid_constant__ CUtensorMap map) {}"


def array_behind(driver, parameter):
    described = driver.tensor_map(parameter)
    dtype = np.dtype(described.data_type.removeprefix("DATA_TYPE_").lower())
    first = driver.memory(described.address, 1, dtype)
    return as_strided(first, described.lengths[::-1], (*described.strides[::-1], dtype.itemsize))


@pytest.fixture
def driver(machine, libraries):
    def copy(source, target):
        np.copyto(array_behind(made, target), array_behind(made, source))

    made = machine(90)
    made.kernels["copyI"] = lambda launch: copy(*launch.parameters[:2])
    made.kernels["copy_floats"] = lambda launch: copy(launch.parameters[0][-256:], launch.parameters[0][-128:])
    return made


@pytest.fixture
def kernel(hopper_project, launcher):
    return lambda name="copy": fresh(hopper_project.module("tma"), name)


def maps(source, target, **options):
    return lux.tensor_map(source, BOX, **options), lux.tensor_map(target, BOX, **options), BOX, None


def matrices(dtype="f"):
    return np.random.default_rng(0).standard_normal((6, 16)).astype(dtype), np.full((6, 16), np.nan, dtype)


@pytest.mark.parametrize("wrap", [Tensor, CupyArray])
def test_the_driver_gets_the_axes_in_reverse_and_encodes_once(driver, kernel, launcher, wrap):
    driver.kernels.clear()
    copy, x = kernel(), on_device(driver, np.zeros((3, 1, 10, 64), "f2"))[1:, :, ::2, 8:40]
    options = {"swizzle": 64, "steps": (1, 1, 2, 1), "l2_promotion": 128, "nan_fill": True}
    for _ in range(4):
        source = lux.tensor_map(wrap(x), box=[2, 1, np.int64(4), 16], **options)
        copy(source, source, BOX, None, grid=1)
    choices = "DATA_TYPE_FLOAT16 INTERLEAVE_NONE SWIZZLE_64B L2_PROMOTION_L2_128B FLOAT_OOB_FILL_NAN_REQUEST_ZERO_FMA"
    expected = TensorMap(x.ctypes.data, (32, 5, 1, 2), (256, 1280, 1280), (16, 4, 1, 2), (1, 2, 1, 1), *choices.split())
    assert set(driver.tensor_maps) == {expected}
    assert len(driver.tensor_maps) == 2  # For the load, and for the store.
    assert driver.launches == driver.launches[:1] * 4
    assert launcher_of(copy.__call__) == launcher


@pytest.mark.parametrize(("dtype", "data_type"), [("int8", "UINT8"), ("int32", "INT32"), ("complex64", "UINT64")])
def test_a_dtype_that_tma_lacks_goes_as_its_bits(driver, kernel, dtype, data_type):
    source = lux.tensor_map(lux.to_device(np.zeros(32, dtype), "cuda"), box=(16,))
    kernel("copy_floats")((BOX, source, source), grid=1)
    assert {(made.data_type, made.lengths) for made in driver.tensor_maps} == {(f"DATA_TYPE_{data_type}", (32,))}


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_numpy_arrays_are_copied_there_and_back_and_choose_the_dtype(driver, kernel, dtype):
    x, out = matrices(dtype)
    x.flags.writeable = False  # The code shows that it is only loaded.
    kernel()(*maps(x[:, :8], out[:, :8]), grid=1)
    np.testing.assert_array_equal(out[:, :8], x[:, :8])
    assert np.isnan(out[:, 8:]).all()
    assert ("half" in driver.launches[-1].symbol) == (dtype == "float16")
    with pytest.raises(lux.ArgumentError, match=r"target: .* needs a writable array"):
        kernel()(*maps(out, x), grid=1)


def test_only_a_map_that_is_stored_through_needs_whole_pieces_in_its_rows(driver, kernel):
    driver.kernels.clear()
    copy, x = kernel(), on_device(driver, matrices()[0])
    for _ in range(3):
        copy(*maps(Tensor(x[:, :7]), Tensor(x)), grid=1)
    with pytest.raises(lux.ArgumentError, match=r"target: .* a TMA store would write past its end; got one of 28"):
        copy(*maps(Tensor(x), Tensor(x[:, :7])), grid=1)
    assert len(driver.launches) == 3


def test_maps_of_two_dtypes_need_the_variant_named(driver, kernel):
    with pytest.raises(lux.ArgumentError, match=r"source is float32, target is float16.*variant\(dtype"):
        kernel()(*maps(matrices("f")[0], matrices("f2")[1]), grid=1)


def test_fields_bound_launches_and_captures_take_maps_and_keep_their_arrays(driver, kernel):
    copy, (x, poison) = kernel("copy_floats"), matrices()
    for way in ("call", "call", "call", "bind", "capture"):
        source, out = lux.to_device(x, "cuda"), lux.to_device(poison, "cuda")
        job, kept = {"source": lux.tensor_map(source, BOX), "target": lux.tensor_map(out, BOX)}, weakref.ref(source)
        if way == "call":
            copy(job, grid=1)
        else:
            step = copy.bind(job, grid=1)
            if way == "capture":
                with lux.capture() as step:
                    copy(job, grid=1)
            del job, source
            gc.collect()
            assert kept() is not None
            step()
        np.testing.assert_array_equal(out.numpy(), x)


def test_a_launch_follows_the_stream_of_a_tensor_and_marks_it_written(driver, kernel, libraries):
    libraries["torch"].stream = 70
    copy, (x, out) = kernel(), (Tensor(on_device(driver, array)) for array in matrices())
    for count in range(1, 5):
        copy(*maps(x, out), grid=1)
        assert (driver.launches[-1].stream, x._version, out._version) == (70, 0, count)


@pytest.mark.parametrize("wrap", [Tensor, CupyArray, lambda array: lux.to_device(array, "cuda"), np.array])
def test_a_function_maps_its_arguments_their_views_and_its_own_arrays(driver, hopper_functions, launcher, wrap):
    def values(array):
        driver.finish_all()
        return array.numpy() if isinstance(array, lux.DeviceArray) else np.array(getattr(array, "values", array))

    for rows in (9, 10, 11, 12, 30):
        x = np.random.default_rng(rows).standard_normal((rows, 4 * rows), np.float32)
        source, out = wrap(on_device(driver, x)), wrap(on_device(driver, np.full_like(x, np.nan)))
        np.testing.assert_array_equal(values(hopper_functions.copied(source, 32)), x)
        assert driver.tensor_map(driver.launches[-1].parameters[1]).swizzle == "SWIZZLE_32B"
        hopper_functions.copy_rows(source, out, rows - 5)
        np.testing.assert_array_equal(values(out)[-5:], x[-5:])
        assert np.isnan(values(out)[:-5]).all()
    if wrap is not np.array:
        assert hopper_functions.copied._fast_path((source, 32), {}) is not NotImplemented
        assert hopper_functions.copy_rows._fast_path((source, out, 1), {}) is not NotImplemented
        assert launcher_of(hopper_functions.copied._fast_path) == launcher
    with pytest.raises(lux.ArgumentError, match="strides that are multiples of 16 bytes"):
        hopper_functions.copied(wrap(on_device(driver, np.zeros((9, 37), "f"))), 32)


def test_a_function_must_list_an_argument_that_tma_stores_into(driver, hopper_functions):
    with pytest.raises(lux.ArgumentError, match=r"writes its job.target, which is the argument out.*mutates"):
        lux.function(hopper_functions.copy_rows.__wrapped__)(*matrices(), 0)


def test_a_bare_binary_takes_a_map(driver):
    copy, (x, out) = lux.load_binary(compiled(TMA, target="sm_90").data, "copy_floats"), matrices()
    with pytest.raises(lux.ArgumentError, match=r"a lux\.tensor_map, which is for a CUtensorMap"):
        copy(lux.tensor_map(x, BOX), grid=1)
    source = "#include <cuda.h>\n__global__ void copyI(CUtensorMap source, CUtensorMap target) {}"
    lux.load_binary(compiled(source, target="sm_90").data, "copyI")(*maps(x, out)[:2], grid=1)
    np.testing.assert_array_equal(out, x)


REFUSED = [
    (lambda x: x[0, 0, ...], {"box": ()}, "an array of 1 to 5 axes"),
    (lambda x: x[None, None, None, None], {"box": (1, 1, 1, 1, 8, 8)}, "an array of 1 to 5 axes"),
    (lambda x: x[:0], {}, r"1 to 2\*\*32 elements along each axis"),
    (lambda x: as_strided(x, (2**32 + 1, 4), (0, 4)), {}, r"1 to 2\*\*32 elements along each axis"),
    (lambda x: x[:, 1:], {}, "an address aligned to 16 bytes"),
    (lambda x: x.T, {}, "a contiguous last axis"),
    (lambda x: x.reshape(-1, 6), {}, "strides that are multiples of 16 bytes"),
    (lambda x: as_strided(x, (2, 4), (18, 4)), {}, "strides of whole elements"),
    (lambda x: x[::-1], {}, "strides of at least 0"),
    (lambda x: as_strided(x, (2, 4), (2**40, 4)), {}, r"under 2\*\*40 bytes"),
    (lambda x: x.view("c16"), {}, "numbers of at most 8 bytes"),
    (lambda x: x.view("i4"), {"nan_fill": True}, "float64, for nan_fill"),
    (lambda x: x, {"box": (8,)}, "each of the array's 2 axes"),
    (lambda x: x, {"box": (257, 8)}, "a box of 1 to 256 elements"),
    (lambda x: x, {"box": (0, 8)}, "a box of 1 to 256 elements"),
    (lambda x: x, {"box": (8, 6)}, "last axis is a multiple of 16 bytes"),
    (lambda x: x, {"box": (8, 16), "swizzle": 32}, "fits in the swizzle's 32 bytes"),
    (lambda x: x, {"swizzle": 3}, "a swizzle of 0, 32, 64 or 128"),
    (lambda x: x, {"steps": (9, 1)}, "steps of 1 to 8"),
    (lambda x: x, {"steps": (1, 2)}, "and 1 last"),
    (lambda x: x, {"l2_promotion": 32}, "an l2_promotion of 0, 64, 128 or 256"),
]


@pytest.mark.parametrize(("view", "options", "message"), REFUSED, ids=[row[2] for row in REFUSED])
def test_what_the_driver_would_refuse_is_refused_by_name(driver, hopper_project, view, options, message):
    x = on_device(driver, matrices()[0])
    both = [lux.tensor_map(CupyArray(view(x)), **{"box": BOX, **options}), lux.tensor_map(CupyArray(x), BOX)]
    with pytest.raises(lux.ArgumentError, match=rf"job.source.* needs .*{message}"):
        fresh(hopper_project.module("tma"), "copy_floats")((BOX, *both), grid=1)
    assert driver.tensor_maps == driver.launches == []


@pytest.mark.parametrize("wrap", [Tensor, CupyArray])
def test_any_other_map_agrees_with_a_first_call(kernel, cuda_outcome, wrap):
    driver, outcome = cuda_outcome
    x, elsewhere = on_device(driver, matrices()[0]), on_device(driver, matrices()[0], 1)
    views = [(view(x), options) for view, options, _ in REFUSED] + [(x[::2], {"swizzle": 32}), (elsewhere, {})]
    if wrap is Tensor:
        views = [row for row in views if row[0].itemsize == 4 and all(s >= 0 and not s % 4 for s in row[0].strides)]
    others = [lux.tensor_map(wrap(view), **{"box": BOX, **options}) for view, options in views]
    others += [wrap(x), lux.pointer(wrap(x)), bytes(128), lux.tensor_map(x, BOX), lux.tensor_map(None, BOX)]
    steps = [(True, ("argument", position, other), 1) for position in (0, 1, 3) for other in others]
    agree(kernel, outcome, (maps(wrap(x), wrap(x)), {"grid": 1}, {}), steps)


def test_a_map_is_only_integers_and_cannot_be_changed():
    with pytest.raises(lux.ArgumentError, match=r"sequences of integers.*box=\(8.0,\)"):
        lux.tensor_map(None, box=(8.0,))
    with pytest.raises(AttributeError, match="cannot be changed"):
        lux.tensor_map(None, BOX).array = 1


@pytest.mark.parametrize("backend", ["cuda", pytest.param("cpu", marks=pytest.mark.cpu)])
def test_a_device_with_no_tma_says_so(machine, backend):
    machine(80)
    take = lux.compile(lux.KernelSource.from_string(TAKES_A_MAP, "cuda"), backend=backend)
    with pytest.raises(lux.ArgumentError, match=r"needs a GPU with TMA.*sm_90"):
        take(lux.tensor_map(matrices()[0], BOX), grid=1)


@pytest.mark.parametrize(("capability", "rows", "byte"), [(90, 8, 0xFF), (100, 8, 0xDF), (100, 2048, 0xFF)])
def test_a_small_array_on_blackwell_has_its_bit_cleared(machine, capability, rows, byte):
    driver = machine(capability)
    take = lux.load_binary(compiled(TAKES_A_MAP).data, "k")
    take(lux.tensor_map(np.zeros((rows, 16), "f"), BOX), grid=1)
    assert driver.launches[-1].parameters[0][8:12] == bytes([0xFF, 0xFF, byte, 0xFF])


def test_the_code_shows_which_maps_it_stores_through():
    store = 'asm volatile("cp.{}async.bulk.tensor.1d.global.shared::cta.{}bulk_group [%0, {{%1}}], [%1];" ::"l"({}), "r"(0));'
    source = f"""{TMA}
        #define MAP const __grid_constant__ CUtensorMap
        __global__ void adds(MAP idle, MAP sum) {{ {store.format("reduce.", "add.", "&sum")} }}
        __global__ void either(MAP a, MAP b, MAP idle, bool flag) {{ {store.format("", "", "flag ? &a : &b")} }}
        struct Maps {{ CUtensorMap maps[2]; }};
        __global__ void indexed(const __grid_constant__ Maps job, int i) {{ {store.format("", "", "job.maps + i")} }}
        __global__ void elsewhere(MAP map, CUtensorMap* copy) {{ *copy = map; {store.format("", "", "copy")} }}"""
    found = {
        f"{signature.name} {access.name}": (access.may_write, access.writes, access.is_atomic)
        for signature in compiled(source, target="compute_90").signatures
        for access in signature.accesses
    }
    never, maybe, surely = (False, False, False), (True, False, False), (True, True, False)
    assert found == {
        **dict.fromkeys(("copy_floats job.source", "adds idle", "either idle"), never),
        **dict.fromkeys(("indexed job.maps[0]", "indexed job.maps[1]", "elsewhere map"), maybe),
        **dict.fromkeys(("copy_floats job.target", "either a", "either b", "elsewhere copy"), surely),
        "adds sum": (True, True, True),
    }


@pytest.mark.parametrize(("name", "path"), [("copy", "source"), ("copy_floats", "job.source")])
def test_a_table_for_a_map_points_to_functions(hopper_project, name, path):
    with pytest.raises(lux.ArgumentError, match=rf"cannot make the CUtensorMap {path} .*lux.function"):
        lux.op(getattr(hopper_project.module("tma"), name), inputs={"x": "n"}, outputs={"seen": "n"}, grid=1)


def test_maps_of_xlas_buffers_and_of_its_workspace_are_encoded_at_each_call(driver, hopper_functions, launcher):
    """The call is as JAX's handler makes it."""
    op, device = definition_of(hopper_functions.copied), devices.open_device("cuda", 0)
    for step in range(4):
        x, out = (on_device(driver, array + step) for array in matrices())
        memory = {"x": x, "out": out, WORKSPACE: driver.allocate(512, 0)}
        keywords = {
            name: BorrowedArray(device, array.ctypes.data, array_type(array.shape, array.dtype.name))
            for name, array in memory.items()
        }
        keywords |= {"swizzle": 64, "stream": 77}
        allocated = len(driver.allocations)
        is_fast = op.fast_path((), keywords) is not NotImplemented
        if not is_fast:
            op.run(op.read((), keywords), BorrowedArrays(device))
        driver.finish(77)
        np.testing.assert_array_equal(out, x)
        assert (is_fast, len(driver.allocations)) == (step >= 2, allocated)
