"""What makes the plan of a function stale, and what does not."""

import sys

import pytest

from lux_runtime.ops.watch import Watch

SETTINGS = """
import collections, contextvars, ctypes, dataclasses, enum, functools, itertools, logging, math, os, random, sys, time
import pytest, types, unittest.mock

N, SCALE, SHAPE = 1, 0.0, (1, 2)
small, large, queue = {"a": 1, "b": [0.0]}, dict.fromkeys(range(20), 1), collections.deque([1])
proxy, members = types.MappingProxyType(small), {1}
variable, raw, counter = contextvars.ContextVar("variable", default=1), ctypes.c_int(1), itertools.count()
logger, mock, log, runs = logging.getLogger("watched"), unittest.mock.Mock(), [], 0

def add(number=0): return number + N

helpers = types.ModuleType("helpers")
helpers.add, helpers.size = add, 1
lazy = types.ModuleType("lazy")
lazy.__getattr__ = lambda name: small[name]

class Base:
    size = 1
    def tile(self): return N
    @property
    def doubled(self): return [2 * self.size]
    @functools.cached_property
    def once(self): return SCALE
    @staticmethod
    def fixed(): return N

class Tuning(Base):
    def tile(self): return super().tile()
    def __mul__(self, other): return other * SHAPE[0]

@dataclasses.dataclass
class Config:
    block: int = 1
    warps: int = 1

class Mode(enum.Enum):
    FAST = 1
    def cost(self): return N

class Options(dict):
    size = 1

tuning, config, mode, options = Tuning(), Config(), Mode.FAST, Options()
configs = [Config()]

def block_of(config): return config.block
def matched(config):
    match config:
        case Config(warps=warps): return warps
def imported():
    from helpers_of_the_test import size
    return lambda: size
@functools.lru_cache(0)
def cached(): return N
bound = functools.partial(block_of, config)
def counted():
    global runs
    runs += 1
    small["has_run"] = True
    log.append("ran")
"""

# What a body evaluates, and a change that gives that another value.
CHANGES = [
    ("N", "N = True"),
    ("N", "N = 1.0"),
    ("N", "del N"),
    ("SCALE", "SCALE = -0.0"),
    ("SHAPE", "SHAPE = (1.0, 2)"),
    ("[N for _ in range(2)]", "N = 2"),
    ("small['a']", "small['a'] = 1.0"),
    ("small.get('c')", "small['c'] = 1"),
    ("small['b'][0]", "small['b'][0] = -0.0"),
    ("large[7]", "large[7] = True"),
    ("proxy['a']", "small['a'] = 2"),
    ("queue[0]", "queue.appendleft(2)"),
    ("2 in members", "members.add(2)"),
    ("configs[0].block", "configs[0] = Config()"),
    ("add()", "N = 2"),
    ("SCALE * add()", "SCALE = 1.0"),
    ("helpers.add()", "N = 2"),
    ("helpers.size", "helpers.size = 2"),
    ("(helpers if N else None).size", "helpers.size = 2"),
    ("lazy.a", "small['a'] = 2"),
    ("imported()", "helpers.size = 2"),
    ("tuning.size", "Base.size = 2"),
    ("tuning.size", "tuning.size = 2"),
    ("tuning.tile()", "N = 2"),
    ("tuning.tile()", "Tuning.tile = lambda self: 2"),
    ("tuning.doubled", "tuning.size = 2"),
    ("tuning.once", "tuning.once = 2"),
    ("tuning * 2", "SHAPE = (2, 2)"),
    ("Tuning().tile()", "N = 2"),
    ("Tuning().doubled", "Base.size = 2"),
    ("Tuning().once", "SCALE = 1.0"),
    ("Tuning.fixed()", "N = 2"),
    ("options.get('a', options.size)", "options.size = 2"),
    ("block_of(config)", "config.block = 2"),
    ("bound()", "config.block = 2"),
    ("matched(config)", "config.warps = 2"),
    ("dataclasses.astuple(config)", "config.warps = 2"),
    ("getattr(tuning, 'si' + str('ze'))", "Base.size = 2"),
    ("getattr(tuning, 'extra', 1)", "tuning.extra = 2"),
    ("vars(helpers)['size']", "helpers.size = 2"),
    ("mode.value", "mode = None"),
    ("mode.cost()", "N = 2"),
    ("cached()", "N = 2"),
    ("variable.get()", "variable.set(2)"),
    ("bytes(raw)", "raw.value = 2"),
    ("os.environ.get('LUX_WATCHED')", "os.environ['LUX_WATCHED'] = '2'"),
    ("os.getenv('LUX_WATCHED')", "os.environ['LUX_WATCHED'] = '2'"),
]
# What a body evaluates, something that cannot change that, and the most conditions that it may cost.
OTHERS = [
    ("SCALE", "SCALE = float('0')", 1),
    ("SHAPE", "SHAPE = tuple([1, 2])", 1),
    ("config.block", "config.warps = 2", 2),
    ("math.prod(SHAPE), sys.maxsize, tuning.size, config.shape.name", "Base.name = 1", 8),
    ("logger.debug('%s', logger.name)", "logger.debug('')", 1),
    ("print(file=sys.stderr)", "print(end='', file=sys.stderr)", 3),
    ("pytest.approx(N), pytest.main", "pass", 5),
    ("counted()", "counted()", 3),
    ("block_of(mock)", "mock.other", 40),
]


@pytest.fixture
def watched(monkeypatch):
    """A function that watches a body, and returns that watch with the body's globals."""
    monkeypatch.setenv("LUX_WATCHED", "1")

    def watch(expression):
        variables = {"__name__": __name__}
        exec(f"{SETTINGS}\ndef body(): return {expression}", variables)
        monkeypatch.setitem(sys.modules, "helpers_of_the_test", variables["helpers"])
        return Watch(variables["body"]), variables

    return watch


@pytest.mark.parametrize(("expression", "change"), CHANGES)
def test_a_change_to_what_a_body_reads_is_seen(watched, expression, change):
    watch, variables = watched(expression)
    assert watch.is_current()
    exec(change, variables)
    assert not watch.is_current()


@pytest.mark.parametrize(("expression", "change", "most"), OTHERS)
def test_little_else_is_watched(watched, expression, change, most):
    watch, variables = watched(expression)
    exec(change, variables)
    assert watch.is_current()
    assert len(watch.conditions(lambda value: "constant")) <= most


@pytest.mark.parametrize("expression", ["random.random()", "time.time()", "next(counter)", "os.urandom(8)"])
def test_a_clock_or_a_generator_is_never_the_same(watched, expression):
    assert not watched(expression)[0].is_current()


def test_a_body_that_reaches_too_much_is_run_at_each_call():
    many = [[number] for number in range(5000)]
    assert not Watch(lambda: many).is_current()
