"""The outputs of a function, for a framework that traces a call, and whose lengths may be symbols of its own.

PyTorch ties its graph to each comparison that it is asked. Most branches of a launcher only choose a kernel or raise,
and must not cost a compile. So the body runs on plain numbers, and takes each branch both ways. PyTorch is then asked
only about those that can change an output.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from ..backends.device import Device
from ..launch.launcher import Launcher
from ..model import dtypes
from . import layouts
from .arithmetic import class_of, is_concrete
from .call import Call, as_outputs, map_outputs
from .layouts import ArrayLayout
from .placeholders import Placeholder
from .plan import Plan
from .spec import OpSpec
from .symbols import Guard, Symbol, Symbols
from .trace import Trace, room_for

_MAX_PATHS = 64  # That are followed from one branch. With more, it counts as one that can change an output.
_MAX_STEPS = 4096  # Of one such path.
_UNKNOWN_NUMBER = 128  # For a symbol that depends on data, and so has no value. Most checks of a size pass this one.


def traced_outputs(op: OpSpec, call: Call, device: Callable[[], Device | None]) -> tuple[Any, int]:
    explorer = _Explorer(op, call, device)
    trace = explorer.trace(Symbols(explorer.keys))
    for guard in explorer.guards_of_outputs(trace.plan):
        value = explorer.in_the_framework(guard.symbol)
        bool(value if guard.is_a_branch else value == guard.value)  # To ask for its truth adds the guard.

    def layout(array: Placeholder) -> ArrayLayout:
        strides = array.own_strides and tuple(map(explorer.in_the_framework, array.own_strides))
        return ArrayLayout(str(array.dtype), tuple(map(explorer.in_the_framework, array.shape)), strides or None)

    # A framework that needs the workspace has no symbols. Its outputs are contiguous, so any other is copied.
    returned = [array.buffer for array in as_outputs(trace.plan.result) if array is not None and not array.own_strides]
    others = [buffer for buffer in trace.buffers if buffer not in returned]
    return map_outputs(layout, trace.plan.result), 0 if explorer.given else sum(map(room_for, others))


class _SteeredSymbols(Symbols):
    """Symbols whose first branches go the given ways, whatever their values are."""

    def __init__(self, keys: dict[object, int], ways: list[bool]) -> None:
        super().__init__(keys)
        self._ways = iter(ways)

    def way_at_a_branch(self, truth: bool) -> bool:
        if len(self.steps) > _MAX_STEPS:  # A loop may never end on numbers that do not fit its path.
            self.has_failed = True
            raise RecursionError
        return next(self._ways, truth)


class _UnloadedKernel:
    """A kernel that only a steered path needs. To load it could take a compile, so its usual numbers are unknown."""

    def __init__(self, symbols: Symbols, load: Callable[[], Any]) -> None:
        self._symbols = symbols
        self._load = load
        self.constants = _UnknownConstants(self._unknown, load)

    def _unknown(self) -> Symbol:
        return self._symbols.read(("", "unknown", len(self._symbols.steps)), _UNKNOWN_NUMBER)

    def occupancy(self, block: Any, shared: Any = 0) -> Symbol:
        return self._unknown()

    def __call__(self, /, *args: Any, **keywords: Any) -> None:
        """Do nothing, since a launch cannot change a layout."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._load(), name)


class _UnknownConstants(Mapping[str, Symbol]):
    def __init__(self, unknown: Callable[[], Symbol], load: Callable[[], Any]) -> None:
        self._unknown = unknown
        self._load = load

    def __getitem__(self, name: str) -> Symbol:
        return self._unknown()

    def __contains__(self, name: object) -> bool:
        return name in self._load().constants

    def __iter__(self) -> Iterator[str]:
        yield from self._load().constants

    def __len__(self) -> int:
        return len(self._load().constants)


class _ExploringTrace(Trace):
    def __init__(self, explorer: "_Explorer", symbols: Symbols) -> None:
        super().__init__(Plan(symbols), explorer.call, explorer.device)
        self._loaded = explorer.loaded

    def kernel_of(self, variant: Launcher, load: Callable[[], Any]) -> Any:
        if isinstance(self.symbols, _SteeredSymbols) and variant not in self._loaded:
            return _UnloadedKernel(self.symbols, load)
        self._loaded.add(variant)
        return load()


class _Explorer:
    def __init__(self, op: OpSpec, call: Call, device: Callable[[], Device | None]) -> None:
        self.op = op
        self.call = call
        self.device = device
        self.keys: dict[object, int] = {}
        self.given: dict[int, Any] = {}  # By key, the framework's own symbol.
        self.loaded: set[Launcher] = set()  # The variants that the call's own path has loaded.

    def trace(self, symbols: Symbols) -> Trace:
        def read(path: tuple[Any, ...], number: Any) -> Any:
            if is_concrete(number):
                return number
            hint = number.node.hint
            symbol = symbols.read(path, class_of(number)(_UNKNOWN_NUMBER if hint is None else hint))
            self.given[symbol.key] = number
            return symbol

        def read_all(name: str, attribute: str, numbers: Any) -> tuple[Any, ...]:
            return tuple([read((name, attribute, axis), number) for axis, number in enumerate(numbers)])

        trace = _ExploringTrace(self, symbols)
        arrays = {}
        for name in self.op.input_names:
            if (array := self.call.arrays.get(name)) is not None:
                has_strides = hasattr(array, "is_contiguous") and not array.is_contiguous()
                strides = read_all(name, "element_strides", array.stride()) if has_strides else None
                shape = read_all(name, "shape", array.shape)
                arrays[name] = trace.placeholder(name, dtypes.parse(array.dtype), shape, strides, address=0)
        trace.record(self.op, arrays, self.call.map_scalars(read))
        return trace

    def in_the_framework(self, value: Any) -> Any:
        if type(value) is not Symbol:
            return value
        if value.key not in self.given:
            assert value.function is not None
            is_cached = value.function.__module__ == layouts.__name__ and hasattr(value.function, "__wrapped__")
            function = value.function.__wrapped__ if is_cached else value.function  # type: ignore[attr-defined]
            self.given[value.key] = function(*map(self.in_the_framework, value.operands))
        return self.given[value.key]

    def guards_of_outputs(self, plan: Plan) -> list[Guard]:
        """Return those of a plan's guards that its outputs may depend on."""
        guards = _guards(plan.symbols)
        kept = {guard.symbol.key for guard in guards if not guard.is_a_branch}
        branches = [guard for guard in guards if guard.is_a_branch]
        for index in reversed(range(len(branches))):
            if self.may_change(plan, _turned_at(branches, index), kept):
                kept.add(branches[index].symbol.key)
        return [guard for guard in guards if guard.symbol.key in kept]

    def may_change(self, plan: Plan, start: list[bool], kept: set[int]) -> bool:
        """Tell whether a path that begins with these branches may give other outputs. One that raises gives none."""
        waiting = [start]
        for _ in range(_MAX_PATHS):
            if not waiting:
                return False
            taken = waiting.pop()
            symbols = _SteeredSymbols(self.keys, taken)
            with suppress(Exception):
                if _form(self.trace(symbols).plan.result) != _form(plan.result):
                    return True
            if symbols.has_failed:  # That may be only because the numbers do not fit the path.
                return True
            guards = _guards(symbols)
            if any(not guard.is_a_branch and guard.symbol.key not in kept for guard in guards):
                return True
            branches = [guard for guard in guards if guard.is_a_branch]
            later = range(len(taken), len(branches))
            waiting += [_turned_at(branches, index) for index in later if branches[index].symbol.key not in kept]
        return True


def _guards(symbols: Symbols) -> list[Guard]:
    return [step for step in symbols.steps if isinstance(step, Guard)]


def _turned_at(branches: list[Guard], index: int) -> list[bool]:
    return [*(guard.value for guard in branches[:index]), not branches[index].value]


def _form(result: Any) -> object:
    """Return a value that is equal for results whose outputs have the same layouts in any call."""

    def form(array: Placeholder) -> object:
        numbers = *array.shape, None, *(array.own_strides or ())
        return str(array.dtype), [(number.key,) if type(number) is Symbol else number for number in numbers]

    return map_outputs(form, result)
