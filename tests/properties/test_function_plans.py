"""A function does what its body does on real arrays: the same launches, bytes and exceptions.

The real arrays are NumPy's views of the fake driver's memory, and their launches are plain ones. A kernel writes a
digest of all that it is given, so a wrong number or a wrong element anywhere changes the result.
"""

import itertools
import os
import struct
import zlib
from collections import Counter
from random import Random
from types import SimpleNamespace

import numpy as np
import pytest

import lux_runtime as lux
from fakes import kernels
from fakes.arrays import CupyArray, Tensor
from fakes.driver import MULTIPROCESSORS
from lux_runtime.backends.cuda import driver as drivers
from lux_runtime.interop import host
from lux_runtime.ops.definition import Definition
from lux_runtime.ops.dispatch import FastPath
from support import bodies, examples, fresh, needs_nvrtc

pytestmark = [needs_nvrtc, pytest.mark.untraced]
BODIES = int(os.environ.get("BODIES_TO_DRAW", examples(9)))  # For each library and launcher.
CALLS = 5  # Of each body. Each is made three times, and the third takes a fast path.
BYTES = 2048  # Of the memory that each argument lies in.


class Real(CupyArray):
    """An array with what a body may ask of it. NumPy works its views out."""

    def __init__(self, values):
        super().__init__(values)
        self.ndim, self.size, self.is_contiguous = values.ndim, values.size, values.flags.c_contiguous
        self.alignment = max(1 << bits for bits in range(9) if self.data.ptr % (1 << bits) == 0)

    def stride(self, axis=slice(None)):
        return tuple(stride // self.itemsize for stride in self.strides)[axis]

    def __len__(self):
        return len(self.values)

    def __getitem__(self, index):
        return Real(self.values[index])

    def transpose(self, *axes):
        return Real(self.values.swapaxes(*axes) if axes else self.values.T)

    def reshape(self, *shape):
        try:
            values = self.values.reshape(*shape)
        except ValueError:
            raise lux.ArgumentError from None
        if not self.size or np.shares_memory(values, self.values):
            return Real(values)
        if self.flags.writeable:
            raise lux.ArgumentError
        return copy_of(values, is_writable=False)

    def view(self, dtype):
        try:
            values = self.values.view(dtype)
        except ValueError:
            raise lux.ArgumentError from None
        steps = [stride for length, stride in zip(self.shape[:-1], self.strides, strict=False) if length > 1]
        if any(number % values.itemsize for number in (self.data.ptr, *steps)):
            raise lux.ArgumentError
        return Real(values)


def empty(shape, dtype):
    if np.min(shape) < 0:
        raise lux.ArgumentError
    nbytes = np.prod(shape, dtype=int) * np.dtype(dtype).itemsize
    return Real(drivers.api().allocate(nbytes, 0).view(dtype).reshape(shape))


def empty_like(array, dtype=None):
    layout = np.empty_like(array.values, dtype)
    return Real(np.ndarray(layout.shape, layout.dtype, empty(layout.size, layout.dtype).values, 0, layout.strides))


def cleared(array):
    array.fill(0)
    return array


def copy_of(values, is_writable=True):
    made = empty(values.shape, values.dtype).values
    made[...] = values
    made.flags.writeable = is_writable
    return Real(made)


def plain_function(mutates):
    def decorator(body):
        def call(x, y, total, n, a, pair, flag=False):
            if any(np.shares_memory(total.values, array.values) for array in (x, y)):
                raise lux.ArgumentError
            x, y = (Real(np.broadcast_to(array.values, array.shape)) for array in (x, y))  # These are read-only.
            outputs = body(x, y, total, n, a, tuple(pair), flag)
            return [None if output is None else copy_of(output.values) for output in outputs]

        return call

    return decorator


PLAIN_LUX = SimpleNamespace(
    function=plain_function,
    empty=empty,
    zeros=lambda *arguments: cleared(empty(*arguments)),
    empty_like=empty_like,
    zeros_like=lambda *arguments: cleared(empty_like(*arguments)),
    ceil_div=lambda dividend, divisor: (dividend + divisor - 1) // divisor,
    next_power_of_2=lambda number: next(1 << bits for bits in itertools.count() if 1 << bits >= number),
    multiprocessors=lambda: MULTIPROCESSORS,
    pointer=lux.pointer,
    ArgumentError=lux.ArgumentError,
)


class World:
    """The fake driver, the memory of the arguments, and a log of the launches."""

    def __init__(self, driver, module):
        self.driver, self.log = driver, []
        self.kernels = {
            name: fresh(module, name, name == "twice") for name in ("strided", "dense", "matrices", "twice")
        }
        self.device_arrays = [lux.empty(BYTES, "uint8", "cuda") for _ in range(4)]  # For x, y, total and out.
        self.memories = [driver.memory(address_of(array), BYTES) for array in self.device_arrays]
        self.initial = np.random.default_rng(0).integers(0, 256, (4, BYTES), np.uint8)
        driver.kernels |= {name: getattr(self, name) for name in self.kernels}
        enqueue = driver.enqueue
        driver.enqueue = lambda stream, work: enqueue(stream, work) or driver.finish_all()  # As the fakes' copies do.

    def is_given(self, address):
        return any(0 <= address - memory.ctypes.data < BYTES for memory in self.memories[:3])

    def contiguous(self, array):
        is_writable = array.flags.writeable and not self.is_given(array.data.ptr)
        return array if array.is_contiguous else copy_of(array.values, is_writable)

    def modules(self, source):
        """The source on real arrays, and as functions."""

        def plain_twice(x):
            out = empty(x.shape, x.dtype)
            self.kernels["twice"](self.contiguous(x), out, x.size, threads=x.size)
            return out

        plain_lux = SimpleNamespace(**vars(PLAIN_LUX), contiguous=self.contiguous)
        plain = self.kernels | {"lux": plain_lux, "twice": SimpleNamespace(op=plain_twice)}
        ours, code = self.kernels | {"lux": lux}, compile(source, "<drawn>", "exec")
        for module in (plain, ours):
            exec(code, module)
        return plain, ours

    def outcome(self, call):
        """The launches of a call, its outputs and the memory of its arguments. Or else what it raises."""
        for memory, initial in zip(self.memories, self.initial, strict=True):
            memory[:] = initial
        self.log.clear()
        self.saw_an_empty_array = False
        try:
            outputs = [None if output is None else values_of(output) for output in call()]
        except (lux.LuxError, IndexError, ArithmeticError) as error:
            return type(error)
        except (ValueError, AssertionError) as error:
            return type(error), error.args, [type(item) for item in error.args]
        described = [output if output is None else (output.shape, output.dtype, output.tobytes()) for output in outputs]
        return [list(self.log), described, [zlib.crc32(memory) for memory in self.memories[:3]]]

    def array(self, address, itemsize, lengths, strides):
        if 0 in lengths:
            self.saw_an_empty_array = True
            return np.empty(0, "u1"), None
        strides = [stride * itemsize * (length > 1) for length, stride in zip(lengths, strides, strict=True)]
        array = host.array_at(address, np.dtype(f"u{itemsize}"), tuple(lengths), tuple(strides), owner=None)
        low, high = np.lib.array_utils.byte_bounds(array)
        self.driver.memory(low, high - low)
        return array, (address if self.is_given(address) else address % 256, lengths, strides)

    def run(self, launch, x, out, *numbers):
        (x, x_layout), (out, out_layout) = self.array(*x), self.array(*out)
        options = launch.grid, launch.block, launch.shared, launch.attributes
        self.log.append((launch.symbol, options, x_layout, out_layout, repr(numbers), zlib.crc32(x.tobytes())))
        out[...] = (np.arange(out.size) + zlib.crc32(repr(self.log).encode())).reshape(out.shape)

    def strided(self, launch):
        views = [struct.unpack("<Qi4x8q", data) for data in launch.parameters[:2]]
        self.run(launch, *[(*view[:2], view[2:6], view[6:]) for view in views], launch.parameters[2])

    def dense(self, launch):
        x, out, x_bytes, out_bytes, *numbers = launch.values("QQiifh")
        self.run(launch, (x, 1, [x_bytes], [1]), (out, 1, [out_bytes], [1]), *numbers)

    def matrices(self, launch):
        views = [struct.unpack("<Q4i", data) for data in launch.parameters]
        self.run(launch, *[(view[0], 4, view[1:3], view[3:]) for view in views])

    def twice(self, launch):
        x, out, n = launch.values("QQi")
        self.run(launch, (x, 4, [n], [1]), (out, 4, [n], [1]))

    def placed(self, library, index, start, shape, view=None):
        """An array that begins `start` elements into the memory of an argument."""
        nbytes = 4 * int(np.prod(shape))
        if library == "device":
            return self.device_arrays[index][4 * start :][:nbytes].view("float32").reshape(shape)
        values = self.memories[index][4 * start :][:nbytes].view("f").reshape(shape)
        return {"torch": Tensor, "cupy": CupyArray, "real": Real}[library](view(values) if view else values)


def address_of(array):
    return array.__cuda_array_interface__["data"][0]


def values_of(array):
    return array.values if hasattr(array, "values") else array.numpy()


def draw_layout(random, library):
    views = [None]
    if library != "device":
        views += [None, np.transpose, lambda values: values[..., ::2], lambda values: values[..., 1:]]
    if library == "cupy":
        views.append(np.flipud)
    shape = [random.choice([2, 2, 3, 4, 4, 6, 1]) for _ in range(random.choice([1, 2, 2, 2, 2, 3]))]
    return random.choice([0, 0, 0, 1, 4]), shape, random.choice(views)


def draw_argument(random, library, position):
    if position < 3:
        return position, *draw_layout(random, library)
    if position == 3:
        return random.randint(-1, 6)
    if position == 4:
        return random.choice([1.5, 2.0, 0.0, 0.0, -0.0, -3.25, 0.1, 2])
    return random.choice([(1, 2), (3, 1), [2, 2], (5,)] if position == 5 else [True, False])


@pytest.fixture(scope="module")
def module(sample):
    return sample(bodies.FILES, bodies.CONFIG).module("k")


@pytest.fixture
def paths(monkeypatch):
    """A count of the calls of the checked path, and of fast paths."""
    counts, run, make = Counter(), Definition.run, FastPath.__init__

    def counted(name, function):
        return lambda *arguments: counts.update([name]) or function(*arguments)

    monkeypatch.setattr(Definition, "run", counted("checked", run))
    monkeypatch.setattr(
        FastPath, "__init__", lambda self, function, *rest: make(self, counted("fast", function), *rest)
    )
    return counts


def check_call(world, modules, paths, library, arguments, way, times):
    """Make a call several times. Tell whether the last had to take a fast path."""
    plain, ours = modules
    layouts, scalars = arguments[:3], arguments[3:]
    expected = world.outcome(lambda: plain["function"](*[world.placed("real", *item) for item in layouts], *scalars))
    has_run = isinstance(expected, list)
    args, keywords = [*[world.placed(library, *item) for item in layouts], *scalars], {}
    if way == "by name":
        keywords = {"flag": args.pop(), "pair": args.pop()}
    if way in (0, 1) and has_run and expected[1][0][1] == "float32" and len(expected[1][0][2]) < BYTES - 4:
        keywords = {"out": world.placed(library, 3, way, expected[1][0][0])}

    def captured():
        with lux.capture() as steps:
            outputs = ours["function"](*args, **keywords)
        steps()
        return outputs

    if way == "captured" and library == "device":
        assert world.outcome(captured) == expected
    for _ in range(times):
        paths.clear()
        assert world.outcome(lambda: ours["function"](*args, **keywords)) == expected
        assert has_run or not world.log  # A call that raises has done nothing.
    has_elements = has_run and not world.saw_an_empty_array and all(0 not in item[0] for item in expected[1] if item)
    must_be_fast = has_elements and times == 3
    assert not must_be_fast or paths == {"fast": 1}
    return must_be_fast


def neighbours(random, arguments):
    """Calls that differ in one number, which a plan with too few guards would take."""
    *layouts, n, a, pair, flag = arguments
    position = random.randrange(3)
    index, start, (rows, *rest), view = layouts[position]
    for layout in (index, start, [rows % 6 + 1, *rest], view), (index, start ^ 1, [rows, *rest], view):
        yield [*layouts[:position], layout, *layouts[position + 1 :], n, a, pair, flag]
    yield [*layouts, n % 3 + 1, a, pair, flag]
    yield [*layouts, n, -a, pair, flag]


def check_body(world, paths, library, random):
    """Check a drawn body in a sequence of calls. Count those that had to take a fast path."""
    source, fast_calls = bodies.source(random), 0
    modules = world.modules(source)
    arguments = [draw_argument(random, library, position) for position in range(7)]
    for _ in range(CALLS):
        way = random.choice(["plain", "plain", "plain", "by name", "captured", 0, 1])
        for given, times in [(arguments, 3), *[(other, 1) for other in neighbours(random, arguments)]]:
            try:
                fast_calls += check_call(world, modules, paths, library, given, way, times)
            except AssertionError as error:
                error.add_note(f"Called {way} with {given}:{source[source.index('@lux') - 1 :]}")
                raise
        if random.random() < 0.3:
            for change in random.sample(bodies.CHANGES, 3):
                exec(change, modules[0]), exec(change, modules[1])
        else:
            for position in random.sample(range(7), 2):
                arguments[position] = draw_argument(random, library, position)
    return fast_calls


@pytest.mark.parametrize("library", ["torch", "cupy", "device"])
def test_a_plan_does_what_its_body_does_on_real_arrays(module, machine, libraries, launcher, paths, library):
    world, fast_calls = World(kernels.install(machine(90)), module), 0
    allocations = dict(world.driver.allocations)
    for number in range(BODIES):
        fast_calls += check_body(world, paths, library, Random(f"{library} {launcher} {number}"))
        if library != "device":  # The fakes free nothing, and each launch looks through all allocations.
            world.driver.allocations = dict(allocations)
    assert fast_calls > BODIES * CALLS // 4
