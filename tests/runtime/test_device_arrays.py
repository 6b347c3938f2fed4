"""Device arrays against NumPy's, on every backend."""

import copy
import gc
import pickle

import ml_dtypes
import numpy as np
import pytest

import lux_runtime as lux
from lux_runtime.launch.allocator import Pool
from support import ANYWHERE, arrays, assert_close, needs_nvrtc, on_cuda_cpu_and_host, on_devices

pytestmark = needs_nvrtc
on_metal_too = pytest.mark.parametrize("anywhere", [*ANYWHERE, "fake-metal"], indirect=True)
RECORD = np.dtype([("id", "u1"), ("weight", "<f4"), ("pair", "<i2", 2)])  # Of 9 bytes.
VALUES = {
    "uint8": 201,
    "bool": True,
    "int16": -259,
    "float16": 1.5,
    ml_dtypes.bfloat16: -2.5,
    "float32": np.nan,
    "int64": -1,
    "float64": 1 / 3,
    "complex128": 1 - 2j,
    RECORD: (7, 0.5, (1, -1)),
}


def noise(shape, dtype, seed=0):
    count = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.random.default_rng(seed).integers(1, 256, count, np.uint8).view(dtype).reshape(shape)


def assert_same(array, expected):
    got = np.asarray(array)
    assert (got.dtype, got.shape, got.tobytes()) == (expected.dtype, expected.shape, expected.tobytes())


@on_metal_too
def test_a_new_array_has_what_was_asked_for(anywhere):
    for shape, dtype in [((2, 3), "float16"), ([4], np.int64), (np.int32(5), RECORD), ((), "bfloat16"), ((3, 0), bool)]:
        expected = np.zeros(shape, dtype)
        lux.empty(shape, dtype, anywhere).write(noise(expected.shape, dtype))  # The next one gets this memory.
        array = lux.zeros(shape, dtype, backend=anywhere)
        assert (array.backend, array.ndim, array.size) == (anywhere, expected.ndim, expected.size)
        assert_same(array, expected)


@on_metal_too
def test_numpy_reads_the_values(anywhere):
    x = np.random.default_rng(0).random((3, 4), np.float32)
    array = lux.to_device(x, anywhere)
    assert_same(array, x)
    assert np.sum(array) == x.sum()
    assert_same(np.array(list(array), "d"), x.astype("d"))
    assert_same(np.asarray(array, "d"), x.astype("d"))
    with pytest.raises(ValueError, match="without a copy"):
        np.asarray(array, copy=False)


@on_metal_too
def test_there_is_no_arithmetic_and_no_comparison(anywhere):
    array = lux.zeros(2, "int32", anywhere)
    for use in (lambda: array + 1, lambda: array[0] == 0, lambda: array == [0, 0], lambda: 0 in array):
        with pytest.raises(TypeError):
            use()
    assert array in [None, array]


@on_metal_too
def test_a_flag_is_as_true_as_its_value(anywhere):
    flags = lux.to_device(np.array([0, 3], "u4"), anywhere)
    assert [bool(array) for array in (flags[0], flags[:1], flags[1], flags, flags[:0])] == [0, 0, 1, 1, 1]


@on_metal_too
def test_large_integers_are_written_exactly_or_refused(anywhere):
    array = lux.zeros(2, "uint64", anywhere)
    for values in ([0x9E3779B97F4A7C15, 1], [np.uint64(2**62 + 1), 1], [2**62 + 1, 2.0]):
        array.write(values)
        assert array.numpy().tolist() == [int(value) for value in values]
    for values in ([2**63, -1], [2**63, 0.5], [1, np.nan]):
        with pytest.raises(lux.ArgumentError, match="2 values of uint64"):
            array.write(values)


@pytest.mark.parametrize("dtype", VALUES, ids=lambda dtype: np.dtype(dtype).name)
def test_work_on_any_slice_leaves_its_neighbours_alone(anywhere, dtype):
    rng, expected, other = np.random.default_rng(1), noise((23, 3), dtype), noise((23, 3), dtype, seed=1)
    array, other_array = lux.to_device(expected, anywhere), lux.to_device(other, anywhere)
    for turn in range(15):
        length = int(rng.integers(0, 12))
        to, from_ = (slice(start, start + length) for start in rng.integers(0, 24 - length, 2))
        if turn % 5 < 2:
            value = VALUES[dtype] if turn % 5 else np.zeros((), dtype)[()]
            array[to].fill(value)
            expected[to] = value
        else:
            source, values = [(other[from_], other), (other_array[from_], other), (array[from_], expected)][
                turn % 5 - 2
            ]
            array[to].write(source)
            expected[to] = values[from_].copy()
        assert_same(array, expected)
        assert_same(array[from_], expected[from_])
        assert_same(array[to].copy(), expected[to])


@on_devices
def test_large_fills_and_copies_reach_every_byte(backend):
    values = noise((34 << 20) + 3, "uint8")
    array, target = lux.to_device(values, backend), lux.empty(values.size, "uint8", backend)
    target.fill(5)
    target[2:].write(array[1:-1])
    assert np.array_equal(target, np.concatenate([np.array([5, 5], "B"), values[1:-1]]))
    wide = array[: 34 << 20].view("float64")
    wide.fill(1 / 3)
    assert (wide.numpy() == 1 / 3).all() and np.array_equal(array[-3:], values[-3:])


@on_metal_too
def test_views_share_their_memory_and_keep_it_alive(anywhere):
    expected = noise((4, 6), "uint16")
    array = lux.empty((4, 6), "uint16", anywhere)
    array.write(expected)
    views = [
        lambda each: each.reshape(-1),
        lambda each: each.reshape((2, -1, 3))[1][-2],
        lambda each: each[np.int64(-1)][2],
        lambda each: each[1:][:100].view("uint32"),
        lambda each: each[3:1],
        lambda each: each[2].view(np.uint8)[1:],
    ]
    made = [view(array) for view in views]
    array[2].fill(9)
    expected[2] = 9
    del array
    lux.zeros((4, 6), "uint16", anywhere)
    for view, each in zip(views, made, strict=True):
        assert_same(each, np.asarray(view(expected)))
        assert_same(pickle.loads(pickle.dumps(copy.deepcopy(each))), np.asarray(view(expected)))


MISTAKES = [
    ("a shape is an integer", lambda a: lux.empty((2.5,), "f", "host")),
    ("at least 0", lambda a: lux.empty((2, -1), "f", "host")),
    ("too large", lambda a: lux.empty((2**40, 2**40), "f", "host")),
    ("unknown dtype 'flaot32'", lambda a: lux.empty(2, "flaot32", "host")),
    ("unknown dtype None", lambda a: lux.empty(2, None, "host")),
    ("plain numbers", lambda a: lux.empty(2, object, "host")),
    ("unknown backend", lambda a: lux.zeros(2, "f", "gpu")),
    (r"\(2, 3\) cannot be reshaped to \(4, -1\)", lambda a: a.reshape(4, -1)),
    ("no whole number of uint16", lambda a: a.view("uint16")),
    ("start at a multiple of 2", lambda a: a[1][:2].view("uint16")),
    ("a step of 1", lambda a: a[::2]),
    ("first axis; got a tuple", lambda a: a[0, 1]),
    ("first axis; got True", lambda a: a[True]),
    ("fill needs .* 255; got 256", lambda a: a.fill(256)),
    ("fill needs .*; got 1.5", lambda a: a.fill(1.5)),
    ("write needs 6 values of uint8; got 6 of int8", lambda a: a.write(a.view("int8"))),
]


@pytest.mark.parametrize(("message", "mistake"), MISTAKES)
def test_a_mistake_is_named(message, mistake):
    with pytest.raises(lux.ArgumentError, match=message):
        mistake(lux.zeros((2, 3), "uint8", "host"))


@on_metal_too
def test_an_array_that_does_not_fit_is_an_error_and_the_device_goes_on(anywhere):
    with pytest.raises(lux.LuxError, match=r"1,125,899,906,842,624 bytes"):
        lux.empty(2**50, "uint8", anywhere)
    assert_same(lux.zeros(3, "f", anywhere), np.zeros(3, "f"))


def test_an_array_tells_its_strides_in_elements():
    array = lux.empty((2, 3, 5), "float16", "host")
    assert ([array.stride(axis) for axis in (0, 1, 2, -1, -3)], array.itemsize) == ([15, 5, 1, 1, 15], 2)
    with pytest.raises(IndexError):
        array.stride(3)


def test_kernels_take_slices(anywhere, twins):
    x, y, out = (array.reshape(8, 64) for array in arrays(512))
    on_device = [lux.to_device(array, anywhere) for array in (x, y, out)]
    for row in range(1, 7):
        twins(2.0, on_device[0][row - 1], on_device[1][row + 1 :].reshape(-1), on_device[2][row], 64, threads=64)
    got = on_device[2].numpy()
    assert_close(got[1:7], 2 * x[:6] + y[2:])
    assert np.isnan(got[[0, 7]]).all()


@pytest.mark.webgpu
def test_a_slice_that_webgpu_cannot_bind_is_an_error_that_names_the_rule(twins, ops):
    x, y, out = (lux.to_device(array, "webgpu") for array in arrays(512))
    for _ in range(3):
        twins(2.0, x[64:], y, out, 8, threads=8)
    for call in (lambda: twins(2.0, x[1:], y, out, 8, threads=8), lambda: ops.square.op(x[1:])):
        with pytest.raises(lux.ArgumentError, match=r"min-storage-buffer-offset-alignment.*starts at byte 4"):
            call()
    with pytest.raises(lux.ArgumentError, match="both read and read_write"):
        twins(2.0, x[:64], y, x[64:], 8, threads=8)


@pytest.mark.webgpu
def test_array_length_is_that_of_the_slice():
    source = """
        @group(0) @binding(0) var<storage, read_write> x: array<u32>;
        @compute @workgroup_size(1) fn main() { x[0] = arrayLength(&x); }
    """
    kernel, x = lux.compile(lux.KernelSource.from_string(source, "wgsl")), lux.zeros(200, "uint32", "webgpu")
    for part in (x[:10], x[64:71], x[128:]):
        kernel(part, threads=1)
    assert list(x.numpy()[::64]) == [10, 7, 72, 0]


@on_cuda_cpu_and_host
def test_an_op_tells_slices_that_overlap_from_those_that_do_not(backend, ops):
    x = np.arange(8, dtype="f")
    array = lux.to_device(x, backend)
    with pytest.raises(lux.ArgumentError, match="must not overlap"):
        ops.square.op(array[:4], out=array[3:7])
    ops.square.op(array[:4], out=array[4:])
    assert_close(array.numpy()[4:], x[:4] ** 2)


@on_metal_too
def test_memory_is_reused_also_after_a_garbage_collection(anywhere):
    lux.empty_cache()
    cycle = [lux.empty(1000, "f", anywhere)]
    memory = cycle[0].__lux_resident__[2]
    cycle.append(cycle)
    del cycle
    gc.collect(0)
    again = lux.empty((10, 100), "int32", anywhere)
    assert again.__lux_resident__[2] == memory
    again.fill(3)
    assert (again.numpy() == 3).all()


def test_a_bound_launch_keeps_its_arrays_out_of_the_pool(anywhere, twins):
    x, y, out = arrays(100)
    out = lux.to_device(out, anywhere)
    step = twins.bind(2.0, *[lux.to_device(array, anywhere).copy() for array in (x, y)], out, 100, threads=100)
    _others = [lux.zeros(100, "f", anywhere) for _ in range(8)]
    step()
    assert_close(out.numpy(), 2 * x + y)


class OfTheFirstRelease:
    """Its kernels read `__lux_array__`, and its arrays have nothing newer."""

    def __init__(self, array):
        self.__lux_array__ = backend, _, _, _, shape, nbytes = array.__lux_array__
        self.backend, self.dtype, self.shape, self.nbytes, self._array = backend, array.dtype, shape, nbytes, array


def test_arrays_pass_to_and_from_the_first_release(anywhere, twins):
    x, y, out = arrays(64)
    ours = [lux.to_device(array, anywhere).copy() for array in (x, y, out)]
    for _ in range(3):
        twins(2.0, *map(OfTheFirstRelease, ours), 64, threads=64)
    assert_close(ours[2].numpy(), 2 * x + y)
    if anywhere == "webgpu":
        with pytest.raises(lux.ArgumentError, match="takes no slice"):
            OfTheFirstRelease(ours[0][:8])
    else:
        ours[2][:8].write(OfTheFirstRelease(ours[0][8:16]))
        assert_same(ours[2][:8], x[8:16])


def test_only_cuda_arrays_can_be_handed_over():
    array = lux.zeros(2, "f", "host")
    assert not hasattr(array, "__cuda_array_interface__")
    with pytest.raises(BufferError, match="on host"):
        array.__dlpack__()


def test_the_work_for_new_sizes_grows_linearly_and_their_blocks_are_reused():
    class Size(int):
        additions = 0

        def __radd__(self, other):
            Size.additions += 1
            return int(self) + other

    def additions_for(count):
        pool, Size.additions = Pool(), 0
        memory = pool.take(0, lambda _: (object(), None)).block.memory
        leases = [pool.take(Size(size), lambda _: (None, None)) for size in range(1, count)]
        assert len(leases) == count - 1 and pool.take(0, None).block.memory is memory
        return Size.additions

    assert 0 < additions_for(8000) < 5 * additions_for(2000)
