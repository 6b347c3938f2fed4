"""Ops take the arrays of other libraries, where no value changes and no write is lost. Each fake has one protocol."""

import array
import ctypes
import gc
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import lux_runtime as lux
from fakes import kernels
from fakes.arrays import DLPack, Interface, on_device
from fakes.driver import FOREIGN
from support import WEBGPU, arrays, assert_close, needs_nvrtc

pytestmark = needs_nvrtc

N = 12
PRODUCER, SIDE = 70, 80


class Viewed:
    """NumPy gets its memory, as from an xarray or a Series."""

    def __init__(self, values, **attributes):
        self.values = values
        vars(self).update(attributes)

    def __array__(self, dtype=None, copy=None):
        return self.values


class Stored(Viewed):
    """NumPy gets a new copy each time, as from a dataset of h5py."""

    def __array__(self, dtype=None, copy=None):
        return self.values.copy()


class Unwilling:
    def __array__(self, dtype=None, copy=None):
        raise RuntimeError("it is closed")


class HostDLPack:
    def __init__(self, values):
        self.__dlpack__, self.__dlpack_device__ = values.__dlpack__, values.__dlpack_device__


class Labels(list):
    def equals(self, other):
        return self == other

    def isin(self, other):
        return np.isin(self, other)


class Named:
    """An xarray, which answers for its `attrs` as if they were attributes."""

    def __init__(self, data, dims=("x",), **labels):
        self._data, self.dims = data, dims
        self.indexes = {name: Labels(values) for name, values in labels.items()}

    @property
    def data(self):
        return self._data

    def __array__(self, dtype=None, copy=None):
        return np.asarray(self._data)

    def __getattr__(self, name):
        if name == "units":
            return "K"
        raise AttributeError(name)


class Series(Viewed):
    def mask(self, condition):
        raise NotImplementedError

    reindex = mask


VIEWS = {
    "__array__": Viewed,
    "__array_interface__": lambda values: SimpleNamespace(__array_interface__=values.__array_interface__, of=values),
    "DLPack": HostDLPack,
    "memoryview": memoryview,
    "ctypes": lambda values: (ctypes.c_float * values.size).from_buffer(values),
    "xarray": Named,
    "nullable, with none missing": lambda values: Series(values, dtype="Float32"),
}
COPIES = {
    "dataset": lambda values: Stored(values, dtype=values.dtype),
    "table": lambda values: Stored(values, dtypes=[values.dtype] * 2),
    "big-endian": lambda values: values.astype(">f4"),
    "big-endian dataset": lambda values: Stored(values.astype(">f4"), dtype=np.dtype(">f4")),
    "xarray of a dataset": lambda values: Named(Stored(values)),
}
REFUSED = {
    "mask would be lost": lambda x: Viewed(x, mask=x > 0),
    "MaskedArray of float32, whose mask": lambda x: Stored(np.ma.array(x, mask=True)),
    "MaskedArray of >f4, whose mask": lambda x: np.ma.array(x.astype(">f4"), mask=True),
    "unit would be lost": lambda x: Named(Viewed(x, units="km")),
    "whose unit": lambda x: Series(x, dtype=SimpleNamespace(units="km")),
    "is sparse": lambda x: Viewed(x, nnz=0),
    "is lazy": lambda x: Named(Stored(x, dask={})),
    "none missing; got .* of Float32": lambda x: Stored(x, dtype=type("Nullable", (str,), {"kind": "f"})("Float32")),
    "one dtype": lambda x: Stored(x, dtypes=[np.dtype("f4"), np.dtype("i8")]),
    "could change": lambda x: Stored(x, __arrow_c_array__=None),
    "does not: it is closed": lambda x: Unwilling(),
    "plain numbers in this machine's": lambda x: Viewed(x.astype(object)),
}


@pytest.mark.parametrize("backend", [WEBGPU, "host"])
@pytest.mark.parametrize("kind", [*VIEWS, *COPIES])
def test_a_host_array_of_any_kind_gives_numpys(ops, functions, backend, kind):
    for seed in range(3):  # The last takes a fast path.
        x = arrays(N + seed)[0]
        given = (VIEWS | COPIES)[kind](x)
        results = ops.square.op(given, 2.0, backend=backend), functions.quartic(x=given, backend=backend)
        assert {type(result) for result in results} == {np.ndarray}
        assert_close(results, [2 * x**2, x**4])


def test_a_buffer_may_be_a_default_or_have_a_name_that_python_reserves(ops):
    @lux.function
    def squared(x=array.array("f", [2, 3])):  # noqa: B008
        return ops.square.op(x)

    assert squared(backend="host").tolist() == [4, 9]
    values = np.array([0, 1, 1], np.int32)
    assert ops.histogram.op(in_=Viewed(values), bins=2, backend="host").tolist() == [1, 2]


@pytest.mark.parametrize("kind", VIEWS)
def test_a_view_is_written_in_place_and_comes_back_as_it_was_given(ops, functions, kind):
    x, total, out = arrays(N)
    expected, given = total + x**2, VIEWS[kind](out)
    assert ops.square.op(x, out=given, backend="host") is given
    functions.add_square(VIEWS[kind](total), x, backend="host")
    assert_close([out, total], [x**2, expected])


@pytest.mark.parametrize("kind", COPIES)
def test_what_can_only_be_copied_is_never_written(ops, functions, kind):
    x, y, _ = arrays(N)
    given = COPIES[kind](y)
    with pytest.raises(lux.ArgumentError, match=r"out needs .* would lose the writes"):
        ops.square.op(x, out=given, backend="host")
    with pytest.raises(lux.ArgumentError, match=r"total needs .* would lose the writes"):
        functions.add_square(given, x, backend="host")


def test_two_views_of_one_memory_are_seen_to_overlap(ops):
    x = arrays(N)[0]
    with pytest.raises(lux.ArgumentError, match="must not overlap"):
        ops.square.op(Viewed(x), out=memoryview(x), backend="host")


@pytest.mark.parametrize("message", REFUSED)
def test_an_array_that_means_more_than_its_numbers_is_refused(ops, functions, message):
    x, _, out = arrays(N)
    for op in (ops.square.op, functions.quartic):
        with pytest.raises(lux.ArgumentError, match=f"x needs .*{message}"):
            op(REFUSED[message](x), out=out, backend="host")
    assert np.isnan(out).all()


def test_labels_in_another_order_are_refused(ops):
    x, total = np.random.default_rng(0).random((2, 2, 2), np.float32)
    expected, dims = total + x, ("y", "x")
    for first, second, message in (
        (Named(total, dims), Named(x, ("x", "y")), r"x needs its dimensions in the order that total has, \('y', 'x'\)"),
        (Named(total, dims, y=[1, 2]), Named(x, dims, y=[2, 1]), "x needs the labels of its y in the order"),
        (Series(total, axes=[Labels("ab")]), Series(x, axes=[Labels("ba")]), "labels of its index or columns"),
    ):
        with pytest.raises(lux.ArgumentError, match=message):
            ops.accumulate.op(first, second, backend="host")
    ops.accumulate.op(Named(total, dims, y=[2, 1], x=[1, 2]), Named(x, dims, y=[2, 1], x=[2, 3]), backend="host")
    assert_close(total, expected)


# On CUDA


class NumbaArray(Interface):
    """NumPy could copy it to the host. Its interface has no strides if only an axis that repeats makes them differ."""

    def __init__(self, values, stream=None):
        super().__init__(values, stream=stream)
        self.shape, self.dtype, self.strides = values.shape, values.dtype, values.strides
        if 0 in values.strides:
            self.__cuda_array_interface__["strides"] = None

    def __array__(self, dtype=None, copy=None):
        raise AssertionError("it was copied to the host")


class CopyingDLPack(DLPack):
    def _export(self, stream, versioned):
        self._exports.append(DLPack(self.driver, on_device(self.driver, self.values)))
        return self._exports[-1]._export(stream, versioned)


@pytest.fixture
def driver(machine):
    return kernels.install(machine(80, 80))


@pytest.fixture
def add(driver, twins):
    return lux.op(twins, inputs={"x": "*n", "y": "*n"}, outputs={"out": "*n"}, values={"a": 1.0}, threads="n")


@pytest.fixture(params=["PyCUDA", "numba", "DLPack", "xarray"])
def wrap(request, driver):
    return {
        "PyCUDA": lambda values: Interface(values, strides=values.strides, stream=None),
        "numba": NumbaArray,
        "DLPack": lambda values: DLPack(driver, values),
        "xarray": lambda values: Named(NumbaArray(values)),
    }[request.param]


def test_a_cuda_array_gives_a_device_array_or_is_written_in_place(driver, add, wrap, launcher):
    for n in (0, N, N + 1, N + 2):
        x, y, out = (on_device(driver, values) for values in arrays(n))
        total = add(wrap(x), wrap(y))
        assert type(total) is lux.DeviceArray
        given = wrap(out)
        assert add(total, y=wrap(y), out=given) is given
        assert not [way for way, _ in driver.transfers if way == "up"]
        assert_close(total.numpy(), x + y)
        assert_close(out, x + 2 * y)


def test_a_cuda_array_may_have_any_strides(driver, add, wrap):
    @lux.function
    def add_ends(x):
        return add(x[:2], x[-2:])

    x = on_device(driver, arrays(24)[0].reshape(4, 6))
    for view in (x.T, x[::-1, 1::2], np.broadcast_to(x[0], (3, 6))):
        assert_close(add(wrap(view), wrap(view)).numpy(), 2 * view)
        assert_close(add_ends(wrap(view)).numpy(), view[:2] + view[-2:])


@pytest.mark.parametrize("stream", [None, 0, SIDE])
@pytest.mark.parametrize("protocol", ["interface", "DLPack"])
def test_a_call_is_in_order_with_the_streams_of_its_arrays(driver, add, protocol, stream):
    def wrap(values, producer):
        return NumbaArray(values, producer) if protocol == "interface" else DLPack(driver, values, producer=producer)

    x, y, out = (on_device(driver, values.reshape(3, 4)) for values in arrays(N))
    seen = []
    for value in range(4):
        out[:] = np.nan
        driver.enqueue(PRODUCER, lambda value=value: x.fill(value))
        driver.enqueue(PRODUCER + 1, lambda value=value: y.fill(10 * value))
        add(wrap(x, PRODUCER), wrap(y[::-1], PRODUCER + 1), out=wrap(out, PRODUCER + 2), stream=stream)
        driver.enqueue(PRODUCER + 2, lambda: seen.append(out.copy()))
        driver.finish(PRODUCER + 2)
        assert (seen[-1] == 11 * value).all()
        driver.enqueue(PRODUCER, lambda: x.fill(1))
        assert (add(wrap(x, PRODUCER), wrap(x, PRODUCER), stream=stream).numpy() == 2).all()


def test_a_call_from_a_context_of_pycudas_own_is_in_order_with_it(driver, add):
    x, y, out = (on_device(driver, values) for values in arrays(N))
    driver.contexts[:] = [FOREIGN]
    for value in range(4):
        driver.enqueue(0, lambda value=value: x.fill(value))
        add(Interface(x), Interface(y), out=Interface(out))
        driver.finish(0)
        assert_close(out, value + y)
    assert driver.contexts == [FOREIGN]


def test_a_call_keeps_no_cuda_array_alive(driver, add):
    given = NumbaArray(on_device(driver, arrays(N)[0]))
    dropped = weakref.ref(given)
    results = [add(given, given) for _ in range(3)]
    del given
    gc.collect()
    assert dropped() is None and results[-1].numpy().any()


def test_what_a_cuda_array_cannot_do_is_refused(driver, add):
    x, y, out = (on_device(driver, values) for values in arrays(N))
    first, second = Interface(x), Interface(y)
    for options, message in (
        ({"y": second, "out": CopyingDLPack(driver, out)}, "out needs a writable array"),
        ({"y": second, "out": Interface(out, data=(out.ctypes.data, True))}, "out needs a writable array"),
        ({"y": second, "out": second}, "must not overlap"),
        ({"y": Interface(y, mask=second)}, "y needs a plain little-endian array"),
        ({"y": Interface(y, typestr="|V4")}, "y needs an array of numbers"),
        ({"y": Interface(y, strides=(2,))}, "y needs an address and strides that are multiples of 4"),
        ({"y": Interface(on_device(driver, y, device=1))}, "y needs to be of the library and on the device of x"),
        ({"y": y.copy()}, "y needs to be of the library and on the device of x"),
        ({"y": second, "stream": "mine"}, "stream needs a CUDA stream"),
    ):
        with pytest.raises(lux.ArgumentError, match=message):
            add(first, **options)
    with lux.capture(), pytest.raises(lux.LaunchError, match="arrays of another CUDA library"):
        add(first, second)
    assert not driver.launches
    assert_close(add(CopyingDLPack(driver, x), second).numpy(), x + y)
