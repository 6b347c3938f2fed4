"""What the driver is given for an op, on the checked path and on the fast one."""

import gc
import itertools
import struct
import weakref

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lux_runtime as lux
from fakes.arrays import ODDITIES, CupyArray, Tensor, odd_tensor, on_device
from fakes.driver import MULTIPROCESSORS
from lux_runtime.ops import layouts
from support import fresh, launcher_of, needs_nvrtc

pytestmark = needs_nvrtc
with_each_library = pytest.mark.parametrize("wrap", [Tensor, CupyArray])
CONV = "<3i?3xI4x5Q"


@pytest.fixture
def driver(machine, libraries, launcher):
    return machine(90)


def fresh_op(ops, name):
    return fresh(ops, name, has_op=True).op


def counting(driver, *shape, dtype="f", device=0):
    return on_device(driver, np.arange(np.prod(shape), dtype=dtype).reshape(shape), device)


@with_each_library
def test_a_call_that_repeats_takes_the_fast_path_whatever_its_sizes(
    ops, driver, libraries, checked_calls, launcher, wrap
):
    op = fresh_op(ops, "square")
    for library in ("torch", "cupy"):
        libraries[library].stream = 77
    for n in (5, 6, 700, 1):
        x = wrap(counting(driver, 2, n))
        out = op(x, 0.5)
        launch = driver.launches[-1]
        assert launch.values("QQfi") == [x.values.ctypes.data, out.values.ctypes.data, 0.5, 2 * n]
        assert (type(out), out.shape, launch.grid[0], launch.stream) == (wrap, (2, n), -(-2 * n // 256), 77)
    assert (len(checked_calls), launcher_of(op._fast_path)) == (2, launcher)


@with_each_library
def test_the_fast_path_follows_the_variant_that_values_choose(ops, driver, checked_calls, wrap):
    op = fresh_op(ops, "conv")
    for round_, taps, length in itertools.product(range(4), (2, 3), (8, 9)):
        x, weight = wrap(counting(driver, 4, 3, length * (8 * round_ + 1))[::2]), wrap(counting(driver, 3, taps))
        out = op(x, weight, activate=True)
        launch, is_vector = driver.launches[-1], length == 8
        assert f"ILi{taps}ELb{is_vector:d}EfE" in launch.symbol
        assert (launch.grid, launch.block[0], launch.shared) == ((2, 3, 1), 64 if is_vector else 32, 4 * taps)
        addresses = [array.values.ctypes.data for array in (x, weight)] + [0, out.values.ctypes.data, 0]
        assert struct.unpack(CONV, launch.parameters[0]) == (*x.shape, True, 6 * x.shape[2], *addresses)
    assert len(checked_calls) == 8


@with_each_library
def test_an_input_that_does_not_fit_is_copied_on_either_path(ops, driver, checked_calls, wrap):
    op = fresh_op(ops, "square")
    for _ in range(4):
        x = wrap(counting(driver, 3, 4).T)
        op(x)
        assert (driver.memory(driver.launches[-1].values("QQfi")[0], 12, "f") == x.values.ravel()).all()
    assert len(checked_calls) == 2


@with_each_library
def test_an_input_that_is_not_aligned_for_its_type_is_copied(ops, driver, wrap):
    op, flat = fresh_op(ops, "lengths"), counting(driver, 9)
    for start in (0, 0, 0, 1, 1, 1):
        op(wrap(flat[start : start + 8].reshape(4, 2)))
        address = struct.unpack("Q", driver.launches[-1].parameters[0])[0]
        assert (address % 8, driver.memory(address, 8, "f")[0]) == (0, start)


@with_each_library
def test_no_array_outlives_its_call_in_a_cycle(ops, driver, wrap):
    """PyTorch's CUDA graphs count on that, and so does anyone who is short of memory."""
    entry_point = fresh(ops, "square", has_op=True)
    gc.disable()
    try:
        for _ in range(3):
            x = wrap(counting(driver, 4))
            out = entry_point.op(x)
            entry_point(x, out, 1.0, 4, threads=4)
            references = weakref.ref(x), weakref.ref(out)
            del x, out
            assert [reference() for reference in references] == [None, None]
    finally:
        gc.enable()


def test_only_a_stride_that_the_kernel_is_told_may_be_any(ops, driver):
    def passed_as_they_are(x, **changes):
        values = {"x_row": "columns", "out_row": "columns", "has_bias": 0} | changes.pop("values", {})
        arrays = {"inputs": {"x": "rows columns", "bias": "rows columns"}, "outputs": {"out": "rows columns"}}
        lux.op(ops.add_bias, **arrays, values=values, threads="rows", **changes)(Tensor(x), Tensor(x))
        return [address == x.ctypes.data for address in driver.launches[-1].values("QQQiiiii")[1:3]]

    x, told = counting(driver, 3, 8)[:, :4], {"x_row": "x.stride(0)"}
    assert passed_as_they_are(x, requires="x.stride(0) % 4 == 0") == [False, False]
    assert passed_as_they_are(x, values={"has_bias": "x.stride(0) > 100"}) == [False, False]
    assert passed_as_they_are(x, values=told) == [True, False]
    assert passed_as_they_are(x, values=told, requires="bias.stride(0) == x.stride(0)") == [True, True]
    assert passed_as_they_are(x, values=told, requires="x.alignment >= 16") == [True, False]
    assert passed_as_they_are(x[:, 1:], values=told, requires="x.alignment >= 16") == [False, False]


def test_an_expression_can_read_an_arrays_alignment(ops, driver):
    table = {"inputs": {"x": "n"}, "outputs": {"out": "n"}, "threads": "n"}
    op, flat = lux.op(ops.square, **table, values={"factor": "x.alignment"}), counting(driver, 99)
    for start in (0, 1, 2, 4, 6, 64):
        op(Tensor(flat[start:]))
    assert [launch.values("QQfi")[2] for launch in driver.launches] == [256, 4, 8, 16, 8, 256]


def test_what_is_written_has_its_version_bumped_and_what_is_zeroed_is_cleared(ops, driver):
    op, values, counts = (
        fresh_op(ops, "histogram"),
        Tensor(counting(driver, 50, dtype="i")),
        Tensor(counting(driver, 4, dtype="i")),
    )
    for version in range(1, 5):
        counts.values[:] = 9
        assert op(values, 4, counts=counts) is counts
        made = op(values, 4)
        driver.finish(1)
        assert (counts._version, values._version) == (version, 0)
        assert not (counts.values.any() or made.values.any())
    assert {launch.grid[0] for launch in driver.launches} == {MULTIPROCESSORS}


def test_our_own_arrays_are_cleared_on_the_stream_of_the_launch(ops, driver, checked_calls):
    op, values = fresh_op(ops, "histogram"), lux.to_device(np.zeros(3, "i"))
    kept = []  # To free one would wait for the device.
    for _ in range(4):
        kept.append(op(values, 4, stream=55))
        memory = driver.memory(kept[-1].native, 4, "i")
        assert memory.all()
        driver.finish(55)
        assert (memory.any(), driver.launches[-1].stream) == (False, 55)
    assert len(checked_calls) == 2


def test_a_tensor_that_pytorch_must_see_leaves_the_fast_path(ops, driver, libraries):
    op, x = fresh_op(ops, "lengths"), Tensor(counting(driver, 4, 2))
    for _ in range(2):
        op(x)
    assert op._fast_path((x,), {}) is not NotImplemented
    libraries["torch"].modes.append("a dispatch mode")
    assert op._fast_path((x,), {}) is NotImplemented
    libraries["torch"].modes.clear()
    for oddity in ODDITIES:
        assert op._fast_path((odd_tensor(x.values, oddity),), {}) is NotImplemented
    x.requires_grad = True
    assert op._fast_path((x,), {}) is NotImplemented


@with_each_library
def test_an_output_is_on_the_device_of_the_inputs(ops, machine, libraries, wrap):
    driver, op = machine(90, 80), fresh_op(ops, "add_bias")
    for device in (1, 1, 1, 0, 0, 0, 1):
        out = op(wrap(counting(driver, 2, 3, device=device), device))
        assert (driver.launches[-1].device, driver.allocations[out.values.ctypes.data][0]) == (device, device)
    with pytest.raises(lux.ArgumentError, match="bias needs to be of the library and on the device of x"):
        op(wrap(counting(driver, 2, 3)), wrap(counting(driver, 3, device=1), 1))


# For each kernel, from what the driver was given: each array's address, shape and strides, as the kernel sees them.
def _square(launch):
    x, out, _, n = launch.values("QQfi")
    return {"x": (x, (n,), (1,)), "out": (out, (n,), (1,))}


def _add_bias(launch):
    out, x, bias, rows, columns, x_row, out_row, has_bias = launch.values("QQQiiiii")
    seen = {"x": (x, (rows, columns), (x_row, 1)), "out": (out, (rows, columns), (out_row, 1))}
    return seen | ({"bias": (bias, (columns,), (1,))} if has_bias else {})


def _accumulate(launch):
    total, x, n = launch.values("QQi")
    return {"total": (total, (n,), (1,)), "x": (x, (n,), (1,))}


def _conv(launch):
    batch, dim, length, _, stride, x, weight, bias, out, _ = struct.unpack(CONV, launch.parameters[0])
    taps, shape = launch.shared // 4, (batch, dim, length)
    seen = {"x": (x, shape, (stride, length, 1)), "out": (out, shape, (dim * length, length, 1))}
    return seen | {"weight": (weight, (dim, taps), (taps, 1))} | ({"bias": (bias, (dim,), (1,))} if bias else {})


# By op: how the kernel sees its arrays, the shape of each for three lengths, and the one that is written.
KERNELS = {
    "square": (_square, lambda a, b, c: {"x": (a, b), "out": (a, b)}, "out"),
    "add_bias": (_add_bias, lambda a, b, c: {"x": (a, b, c), "bias": (c,), "out": (a, b, c)}, "out"),
    "accumulate": (_accumulate, lambda a, b, c: {"total": (a, b), "x": (a, b)}, "total"),
    "conv": (_conv, lambda a, b, c: {"x": (a, b, c), "weight": (b, 2), "bias": (b,), "out": (a, b, c)}, "out"),
}
# Most leave an array as it should be, so that many calls get as far as a launch.
DISTORTIONS = [
    None
] * 8 + "padded outer_step inner_step reversed transposed broadcast short long rank alias half absent".split()


def distorted(driver, shape, distortion, earlier):
    if distortion in ("short", "long", "rank"):
        shape = {
            "short": (max(shape[0] - 1, 0), *shape[1:]),
            "long": (*shape[:-1], shape[-1] + 1),
            "rank": (1, *shape),
        }[distortion]
    if distortion == "alias" and earlier and earlier[0].size >= np.prod(shape):
        return earlier[0].reshape(-1)[: np.prod(shape)].reshape(shape) if earlier[0].flags.c_contiguous else earlier[0]
    views = {
        "padded": lambda: counting(driver, *shape[:-1], shape[-1] + 3)[..., 1:-2],
        "outer_step": lambda: counting(driver, 2 * shape[0], *shape[1:])[::2],
        "inner_step": lambda: counting(driver, *shape[:-1], 2 * shape[-1])[..., ::2],
        "reversed": lambda: counting(driver, *shape)[::-1],
        "transposed": lambda: counting(driver, *shape[::-1]).T,
        "broadcast": lambda: np.broadcast_to(counting(driver, *shape[1:], 1)[..., 0], shape),
        "half": lambda: counting(driver, *shape, dtype="e"),
    }
    return views.get(distortion, lambda: counting(driver, *shape))()


def addresses(start, shape, strides, itemsize):
    return [start + itemsize * int(np.dot(index, strides)) for index in np.ndindex(*shape)]


def addresses_of(array):
    return addresses(array.ctypes.data, array.shape, array.strides, 1)


def outcome(driver, op, arrays, wrap, seen_by, written):
    """Its refusal, or what the kernel reads. This asserts that the kernel reaches only memory that it may."""
    count = len(driver.launches)
    try:
        result = op(**{name: wrap(array) for name, array in arrays.items()})
    except lux.ArgumentError as error:
        assert len(driver.launches) == count
        return str(error)
    target = arrays[written] if result is None else result.values
    if len(driver.launches) == count:
        assert not target.size
        return "empty"
    launch, dtype = driver.launches[-1], target.dtype
    if dtype != "f":
        return launch.symbol
    reached = {name: addresses(*layout, 4) for name, layout in seen_by(launch).items()}
    assert reached.keys() == {*arrays, written} and reached[written] == addresses_of(target)
    assert len(set(reached[written])) == target.size
    for name in arrays.keys() - {written}:
        assert [driver.memory(address, 1, dtype)[0] for address in reached[name]] == arrays[name].ravel().tolist()
        assert not set(addresses_of(arrays[name])) & set(reached[written])
    return launch.symbol, launch.grid, launch.block, [layout[1:] for layout in seen_by(launch).values()]


@pytest.mark.parametrize("name", KERNELS)
@with_each_library
@pytest.mark.untraced
def test_no_call_hands_a_kernel_less_memory_than_its_contract_states(ops, driver, checked_calls, name, wrap):
    seen_by, shapes_for, written = KERNELS[name]
    warm, outcomes = fresh_op(ops, name), []

    @settings(max_examples=120)
    @given(st.randoms(use_true_random=True))
    def check(random):
        driver.allocations.clear()
        arrays = {}
        for array, shape in shapes_for(*random.choices((0, 1, 1, 2, 2, 3, 3, 8), k=3)).items():
            distortion = random.choice(DISTORTIONS)
            is_left_out = distortion == "absent" or (array == "out" and random.random() < 0.5)
            if not is_left_out:
                arrays[array] = distorted(driver, shape, distortion, list(arrays.values()))
        if wrap is Tensor and any(stride < 0 for array in arrays.values() for stride in array.strides):
            return
        expected = outcome(driver, fresh_op(ops, name), arrays, wrap, seen_by, written)
        assert outcome(driver, warm, arrays, wrap, seen_by, written) == expected
        outcomes.append(expected)

    check()
    assert sum(isinstance(each, tuple) for each in outcomes) > 15 < sum("needs" in each for each in outcomes) * 3
    assert len(checked_calls) < 2 * len(outcomes) - 15  # The fast path has taken the others.


@given(st.data())
def test_arrays_that_are_said_to_be_apart_share_no_byte(data):
    def view():
        shape = tuple(data.draw(st.lists(st.integers(0, 3), max_size=3)))
        strides = tuple(data.draw(st.sampled_from([-12, -1, 0, 1, 2, 4, 6, 12, 24])) for _ in shape)
        return shape, strides, data.draw(st.sampled_from([1, 2, 4]))

    def bytes_of(start, shape, strides, itemsize):
        return {address + byte for address in addresses(start, shape, strides, itemsize) for byte in range(itemsize)}

    first, second, distance = view(), view(), data.draw(st.integers(-20, 20))
    assert layouts.may_overlap(distance, first, second) or not bytes_of(0, *first) & bytes_of(distance, *second)


@with_each_library
def test_slices_that_lie_between_each_others_rows_do_not_overlap(ops, driver, checked_calls, wrap):
    op, whole = fresh_op(ops, "add_bias"), counting(driver, 4, 10)
    for _ in range(3):
        op(wrap(whole[:, :5]), out=wrap(whole[:, 5:]))
    assert (len(driver.launches), len(checked_calls)) == (3, 2)
    with pytest.raises(lux.ArgumentError, match="must not overlap"):
        op(wrap(whole[:, :5]), out=wrap(whole[:, 4:9]))
