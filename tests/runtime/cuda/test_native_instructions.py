"""The native launcher by itself: it gives what Python would, refuses a damaged plan, and leaks nothing."""

import ctypes
import gc
import math
import random
import re
import struct
import sys
import weakref

import numpy as np
import pytest

from fakes.arrays import ExchangeApi, Tensor
from fakes.plans import BLOCK_BYTES, DECLINED, Bench, assembler_with, kernel
from hatch_lux.compile import native_launcher
from lux_runtime import disk_cache
from lux_runtime.backends.cuda.native import assembler as assembling
from lux_runtime.backends.cuda.native import loading
from lux_runtime.launch.fast_source import NoFastPath

EDGES = [sign * 2**bits + step for bits in (7, 8, 31, 32, 62, 63, 64) for sign in (1, -1) for step in (-1, 0, 1)]
FLOATS = [0.0, -0.0, 0.1, -2.5, 65520.0, 3.4028235e38, 3.4028236e38, 1e-46, 1e300, math.inf, math.nan]
VALUES = [*range(-3, 4), 256, *EDGES, *FLOATS, True, False, None, "a", (1, 2), np.int32(3), np.float32(0.5)]
BINARY = "+ - * / // % >> & | == != < <= > >= and or".split()
FORMS = [f"({{}} {operator} {{}})" for operator in BINARY] + ["min({}, {})", "max({}, {})", "({}, {})"]
FORMS += ["(-{})", "(not {})", "abs({})", "({} is None)", "({} is not True)", "(type({}) is int)", "(type({}) is bool)"]
FORMS += [
    "({} if {} else {})",
    "({} < {} <= {})",
    "({} and {} or {})",
    "({} in (1, 2))",
    "len({})",
    "{}[1]",
    "({}).real",
]
# Repeating a text or a tuple 2**31 times would fill the memory.
NUMBERS = [value for value in VALUES if not isinstance(value, (str, tuple))]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::SyntaxWarning")  # Overflow, and `2 is None`.


@pytest.fixture
def bench(make_function):
    return Bench(make_function)


def in_python(source, args):
    try:
        return eval(source, {"args": args})
    except Exception:
        return DECLINED


def test_the_runtime_and_the_launcher_have_the_same_instructions():
    source = (native_launcher.SOURCES / "plan.h").read_text()
    assert re.findall(r"^  X\((\w+),", source, re.MULTILINE) == assembling.OPCODES
    assert f"MAX_AXES = {assembling.MAX_AXES}," in source


def test_a_change_to_the_launcher_is_noticed():
    """An external runtime meets the launchers of older wheels. If instructions act otherwise now, raise the version."""
    sources = [path.read_text("utf-8") for path in sorted(native_launcher.SOURCES.glob("*.[ch]"))]
    assert (loading.VERSION, disk_cache.digest(sources)[:12]) == (3, "20fe4b9ef39f")


@pytest.mark.parametrize("form", [form for form in FORMS if form.count("{}") <= 2])
def test_each_operator_gives_what_python_does(bench, form):
    source = form.format("args[0]", "args[1]")
    function, code = bench.evaluating(source), compile(source, "", "eval")
    values = NUMBERS if "*" in form else VALUES
    for args in [(left, right) for left in values for right in values]:
        assert repr(function(*args)) == repr(in_python(code, args)), args


def random_expression(chance, depth):
    if not depth or chance.random() < 0.2:
        return chance.choice(["args[0]", "args[1]", "args[2]", "args[0]", "(2)", "True"])
    form = chance.choice([form for form in FORMS if form != "({}, {})"])
    return form.format(*[random_expression(chance, depth - 1) for _ in range(form.count("{}"))])


def test_any_expression_gives_what_python_does(bench):
    chance = random.Random(0)
    for source in [random_expression(chance, depth=3) for _ in range(1000)]:
        function, code = bench.evaluating(source), compile(source, "", "eval")
        as_condition = bench.requiring(source)
        for args in [chance.choices(NUMBERS, k=3) for _ in range(10)]:
            expected = in_python(code, args)
            assert repr(function(*args)) == repr(expected), (source, args)
            assert (as_condition(*args) is None) == bool(expected is not DECLINED and expected), (source, args)


@pytest.mark.parametrize("source", ["(args and (a := 1), a)", "[1]", "args ** 2", "len(args, key=1)", "unknown"])
def test_what_the_assembler_does_not_know_has_no_native_fast_path(source):
    with pytest.raises(NoFastPath):
        assembler_with().evaluate(source)


@pytest.mark.parametrize("code", "efdbhiqBHIQ?")
def test_a_value_is_written_as_the_struct_module_packs_it(bench, code):
    function = bench.launching({8: (code, "args[0]")})
    for value in VALUES:
        try:
            expected = (bytes(8) + struct.pack(f"<{code}", value)).ljust(BLOCK_BYTES, b"\0")
        except (struct.error, OverflowError):
            expected = DECLINED
        assert (function(value) or bench.block) == expected, value


def test_a_tensor_is_read_as_numpy_sees_it(bench):
    function = bench.reading(Tensor.__dlpack_c_exchange_api__)
    whole = np.zeros((2, 3, 4), "e")
    views = [whole, whole[1], whole[:, :1], whole[:1, :1], whole[..., ::2], whole.T, whole[:0].T, whole[0, 0, 0, ...]]
    for view in [*views, np.broadcast_to(whole[:1], (5, 3, 4)), np.zeros((1, 2) * 5, "f")]:
        tensor = Tensor(view, device=1)
        expected = tensor.data_ptr(), 1, view.nbytes, view.flags.c_contiguous, view.ndim, view.shape[:8]
        assert function(tensor) == (*expected, tensor.stride()[:8])


def test_an_exchange_api_that_fails_or_is_unknown_declines_the_call(bench):
    tensor, later, failing = Tensor(np.zeros(4, "f")), ExchangeApi(version=(2, 0)), ExchangeApi(describe=lambda *_: -1)
    assert [bench.reading(api)(tensor) for api in (later.capsule, failing.capsule, 1, "text")] == [DECLINED] * 4


def test_an_interrupt_is_not_swallowed_nor_is_any_error_once_the_call_is_accepted(bench):
    def raising(error):
        raise error

    assert bench.evaluating("raising(args[0])", raising=raising)(KeyError) is DECLINED
    with pytest.raises(KeyboardInterrupt):
        bench.evaluating("raising(args[0])", raising=raising)(KeyboardInterrupt)
    with pytest.raises(KeyError):
        bench.launching({}, after="raising(args[0])", raising=raising)(KeyError)


def test_other_threads_can_run_while_the_driver_has_the_launch(bench):
    bench.addresses[0] = ctypes.cast(ctypes.pythonapi.PyGILState_Check, ctypes.c_void_p).value
    assert bench.launching({})() == 0  # The status is whether the launch held the interpreter's lock.


def every_instruction(bench):
    """It declines a text, fails for -1 once it has launched, and else gives a tuple."""
    plan = assembler_with(api=bench.exchange_api.capsule, held=bench)
    plan.require("type(args[0]) is int and (t := read_tensor(api, held))")
    plan.require("(n := max(min(args[0], 1000), -5) * 3 // 2 % 7 & 7 | -t_rank + 2 - 1) is not None")
    plan.require("len(keywords) == 1 != 0 < 1 <= 1 > 0 >= 0 and (not n or n) and (wide := args[0] * args[0] * 2.0)")
    for offset, code, source in [(0, "q", "n"), (8, "f", "n / 2"), (12, "e", "n"), (16, "Q", "keywords['seed']")]:
        plan.write(offset, code, source)
    plan.accept()
    plan.returns("launch_kernel(0), held.block if n else None, 1 / (args[0] + 1), wide, t_address")
    return plan


@pytest.mark.untraced
def test_a_million_calls_leak_no_reference_and_no_memory(bench):
    plan = every_instruction(bench)
    assert {each.opcode for each in plan.instructions} == set(assembling.OPCODES)
    function, large, seed, text = bench.function(plan), 2**62, 2**64 - 1, "text"

    def rounds(count):
        for _ in range(count):
            assert function(large, seed=seed)[0] == 0
            assert function(text, seed=seed) is function(large, seed=text) is function(large) is DECLINED
            try:
                function(-1, seed=seed)
            except ZeroDivisionError:
                continue
            raise AssertionError

    def counts():
        gc.collect()
        watched = large, seed, text, bench, bench.exchange_api.capsule, DECLINED, None, True, False
        return np.array([sys.getallocatedblocks(), *map(sys.getrefcount, watched)])

    rounds(100)
    before = counts()
    rounds(200_000)
    growth = counts() - before
    assert not growth[1:-3].any()
    # Other threads and the tests' own tools come and go, and what earlier tests have left may be freed meanwhile.
    assert growth[0] < 100
    assert abs(growth[-3:]).max() < 100


def test_a_plan_goes_with_its_function_even_in_a_cycle(bench):
    class Holder:
        pass

    holder = Holder()
    holder.function = bench.evaluating("holder", holder=holder)
    assert holder.function() is holder
    gone = weakref.ref(holder)
    del holder
    gc.collect()
    assert gone() is None


def words(*numbers):
    return assembling.as_words([assembling.OPCODES.index(each) if type(each) is str else each for each in numbers])


RETURNS = "RETURN", 0, 0, 1, 0
DAMAGE = {
    "an opcode is unknown": {0: words(99, 0, 0, 0, 0, *RETURNS)},
    "a condition is unknown": {0: words("RETURN", 0, 0, 1, 3)},
    "it has too many instructions": {0: words(*RETURNS) * 4097},
    "too few operands, or too many": {0: words("CALL", 2, 0, 0, 0, *RETURNS)},
    "an operand is missing": {0: words("RETURN", 0, 2**32 - 1, 1, 0)},
    "an operand is no register": {1: words(0, 0, 5)},
    "a target is no variable": {0: words("MOVE", 0, 0, 1, 0, *RETURNS)},
    "a jump leads to no later instruction": {0: words("JUMP_IF", 0, 0, 1, 0, *RETURNS)},
    "a size is no constant": {0: words("WRITE_BYTES", 0, 0, 3, 0, *RETURNS), 1: words(0, 0, 2)},
    "a value lies outside the block": {0: words("WRITE_BYTES", BLOCK_BYTES + 33, 0, 3, 0, *RETURNS)},
    "it does not end by returning": {0: b""},
    "it has too few registers": {3: 2},
    "it has too many registers": {3: -1},
    "the block has a wrong size": {4: bytes(BLOCK_BYTES + 44)},
    "a parameter lies outside the block": {5: words(BLOCK_BYTES + 40)},
    "a part is cut short": {6: bytes(71)},
    "a function of the driver is missing": {7: kernel(0)},
    "a launch lies outside the block": {7: kernel(1, config_at=BLOCK_BYTES + 8)},
    "a parameter is missing": {7: kernel(1, parameters=(1, 1))},
    "an attribute is missing": {7: kernel(1, attributes=(0, 72))},
    "a kernel is missing": {0: words("LAUNCH", 3, 0, 1, 0, *RETURNS)},
}


@pytest.mark.parametrize("fault", DAMAGE)
def test_a_damaged_plan_is_refused(bench, fault):
    whole = bench.parts((words(*RETURNS), words(0, 0, 0), (8,), 5, bytes(BLOCK_BYTES + 40)))
    assert bench.make_function(*whole)() == 8
    with pytest.raises(ValueError, match=f"the plan is refused: .*{fault}"):
        bench.make_function(*[DAMAGE[fault].get(index, part) for index, part in enumerate(whole)])


def test_no_damage_to_the_instructions_can_crash_the_process(bench):
    """What is not refused must be safe to run. The sanitizers check that."""
    whole, chance, refused = bench.parts(every_instruction(bench).finish()), random.Random(0), 0
    for _ in range(5000):
        parts, index = list(whole), chance.randrange(2)
        damaged = np.frombuffer(parts[index], "<u4").copy()
        for place in chance.sample(range(damaged.size), chance.randint(1, 3)):
            damaged[place] = chance.choice(
                [chance.randrange(whole[3] + 2), chance.randrange(4), chance.getrandbits(32)]
            )
        parts[index] = damaged.tobytes()
        try:
            function = bench.make_function(*parts)
        except ValueError:
            refused += 1
            continue
        try:
            function(3, seed=1)
        except Exception:
            continue
    assert 1000 < refused < 4500
