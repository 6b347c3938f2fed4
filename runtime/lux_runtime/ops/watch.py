"""What the body of a function reads from outside: its globals and its closure, and what those lead to.

A plan is stale once any of that has changed. Which of it one call reads is not known, so all is watched that the code
names: in the body, in the functions that it reaches, and as attributes of the objects that it reaches.
"""

import dis
import os
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from itertools import pairwise
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from ..launch.fast_source import FastPathSource

_RUNTIME = __name__.removesuffix(".ops.watch")
_LIBRARIES = frozenset((*sys.stdlib_module_names, "numpy", "torch", "jax", "cupy")) - {"__main__"}
_PLAIN = (bool, int, float, complex, str, bytes, type(None))
_IMPLIED_NAMES = ("__call__", "__init__", "__getitem__", "__wrapped__")  # Code uses these without naming them.
_ADDING_METHODS = ("append", "extend", "add")


class Watch:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.found: list[Any] = []  # Each object that it reaches, in an order that is the same in any process.
        self._tests: list[tuple[str, tuple[Any, ...]]] = []  # Each is source, and the objects for its fields.
        self._ids: set[int] = set()
        self._names = dict.fromkeys(_IMPLIED_NAMES)
        self._holders: list[tuple[Any, set[str]]] = []  # Objects with attributes, and the names that were tried.
        self._waiting: deque[Any] = deque([function])
        while self._waiting:
            while self._waiting:
                self._visit(self._waiting.popleft())
            for holder, tried in self._holders:
                for name in [name for name in self._names if name not in tried]:
                    tried.add(name)
                    self._watch_attribute(holder, name)

    def conditions(self, constant: Callable[[Any], str]) -> list[str]:
        """Return the source of conditions that hold while nothing has changed."""
        return [source.format(*map(constant, objects)) for source, objects in self._tests]

    @cached_property
    def _test(self) -> Callable[[], bool]:
        source = FastPathSource()
        conditions = " and ".join(self.conditions(source.constant)) or "True"
        return eval(f"lambda: {conditions}", source.constants)  # type: ignore[no-any-return]

    def is_current(self) -> bool:
        try:
            return self._test()
        except Exception:  # A name has gone, or an array has taken the place of a value.
            return False

    def _watch(self, place: str, objects: tuple[Any, ...], value: Any) -> None:
        """Require a place, which is source with a field for each of the objects, to keep its value."""
        if type(value) is int:  # It is written as a literal, which `is` cannot test.
            self._tests.append((f"type({place}) is int and {place} == {value}", objects))
        else:
            self._tests.append((f"{place} is {{{len(objects)}}}", (*objects, value)))
        self._waiting.append(value)

    def _visit(self, value: Any) -> None:
        if type(value) in _PLAIN:
            self.found.append(value)
            return
        if id(value) in self._ids:
            return
        self._ids.add(id(value))
        self.found.append(value)
        if value is os.environ or value is os.getenv:
            variables = os.environ._data  # type: ignore[attr-defined]  # noqa: SLF001  (it is quick to compare)
            self._tests.append(("{0} == {1}", (variables, dict(variables))))
        elif isinstance(value, (dict, list, set, tuple, frozenset)):
            self._visit_container(value)
        elif isinstance(value, partial):
            self._waiting += value.func, value.args, value.keywords
        elif isinstance(value, MethodType):
            self._waiting += value.__func__, value.__self__
        elif isinstance(value, FunctionType):
            self._visit_function(value)
        elif not _is_ours(value):
            self._visit_object(value)

    def _visit_container(self, container: Any) -> None:
        if isinstance(container, (dict, list, set)):
            self._tests.append(("{0} == {1}", (container, container.copy())))
        if isinstance(container, dict):
            self._waiting += [*container, *container.values()]
        else:
            self._waiting += sorted(container, key=repr) if isinstance(container, (set, frozenset)) else container

    def _visit_function(self, function: FunctionType) -> None:
        module = function.__globals__.get("__name__", "")
        if module.partition(".")[0] not in _LIBRARIES and not _is_in_the_runtime(module):
            global_names, free_names, names, imports = _names_in(function.__code__)
            self._names |= dict.fromkeys(names)
            self._waiting += function.__defaults__, function.__kwdefaults__
            for name in global_names:
                if name in function.__globals__:
                    self._watch("{0}[{1}]", (function.__globals__, name), function.__globals__[name])
            for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
                with suppress(ValueError):  # It is not assigned yet.
                    if name in free_names:
                        self._watch("{0}.cell_contents", (cell,), cell.cell_contents)
            for name in imports:
                self._watch_import(name, function.__globals__.get("__package__") or "")
        if hasattr(function, "__wrapped__"):
            self._waiting.append(function.__wrapped__)

    def _watch_import(self, name: str, package: str) -> None:
        """Watch each module that an import in a function may mean. One that it has yet to import is a change."""
        parents = [package.rsplit(".", depth)[0] for depth in range(package.count(".") + 1)]
        candidates = [name, name.partition(".")[0], *(f"{parent}.{name}".strip(".") for parent in parents)]
        for candidate in filter(None, dict.fromkeys(candidates)):
            self._watch("{0}({1})", (sys.modules.get, candidate), sys.modules.get(candidate))

    def _visit_object(self, value: Any) -> None:
        try:
            content = _content_of(value)
        except (TypeError, ValueError, BufferError):
            self._holders.append((value, set()))
        else:  # It is an array or a struct on the host.
            self._tests.append(("{0}({1}) == {2}", (_content_of, value, content)))

    def _watch_attribute(self, holder: Any, name: str) -> None:
        if type(holder) is ModuleType:  # Its `__getattr__` may import, or warn.
            if name in vars(holder):
                self._watch("{0}[{1}]", (vars(holder), name), vars(holder)[name])
            return
        try:
            value, again = getattr(holder, name), getattr(holder, name)
        except Exception:
            return
        if type(value) in _PLAIN and value is not again:  # A property works it out.
            self._tests.append(("repr(getattr({0}, {1})) == {2}", (holder, name, repr(value))))
        elif value is again:
            self._watch("getattr({0}, {1})", (holder, name), value)
        elif isinstance(value, MethodType):
            self._waiting.append(value.__func__)
        if isinstance(descriptor := getattr(type(holder), name, None), property):
            self._waiting.append(descriptor.fget)


def _content_of(value: Any) -> bytes:
    return memoryview(value).tobytes()


def _is_in_the_runtime(module: str) -> bool:
    return module == _RUNTIME or module.startswith(f"{_RUNTIME}.")


def _is_ours(value: Any) -> bool:
    """Tell a kernel, an op or `lux` itself. None of them changes, and a function that is called has its own watch."""
    return _is_in_the_runtime(value.__name__ if isinstance(value, ModuleType) else str(type(value).__module__))


def codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_in(constant)


@lru_cache(1024)
def _names_in(function_code: CodeType) -> tuple[list[str], list[str], list[str], list[str]]:
    """Return the globals and the free variables that code reads, what may be an attribute's name, and its imports."""
    global_names, free_names, names, imports = {}, {}, {}, {}  # type: ignore[var-annotated]
    for code in codes_in(function_code):
        instructions = list(dis.get_instructions(code))
        targets = {_start_of(step) for step in instructions if step.opname.startswith("STORE_")} - {None}
        names |= dict.fromkeys(text for text in code.co_consts if isinstance(text, str) and text.isidentifier())
        for step, following in pairwise(instructions):
            # A body may count or log its runs, as in `runs += 1` and `log.append(n)`, which tells it nothing.
            is_only_changed = _start_of(step) in targets or following.argval in _ADDING_METHODS
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and not is_only_changed:
                global_names[step.argval] = None
            elif step.opname.endswith("DEREF") and step.opname.startswith("LOAD") and not is_only_changed:
                free_names[step.argval] = None
            elif step.opname in ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM"):
                names[step.argval] = None
            elif step.opname == "IMPORT_NAME":
                imports[step.argval] = None
    return list(global_names), list(free_names), list(names), list(imports)


def _start_of(instruction: dis.Instruction) -> tuple[int | None, int] | None:
    positions = instruction.positions
    return (positions.lineno, positions.col_offset) if positions and positions.col_offset is not None else None
