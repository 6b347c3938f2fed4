"""What the body of a function reads from outside: its globals and its closure, and what those lead to.

A plan is stale once any of that has changed. Which of it one call reads is not known, so all is watched that the body
names, and that the functions name which it reaches. Of `a.b.c` that is just those three. But `c` may be handed to any
of that code, so each attribute of it is watched whose name occurs there.

The code of other installed packages is not followed. From a function of pytest's, say, that would reach all of Python.
"""

import operator
import os
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import cached_property, partial
from inspect import getattr_static, isroutine
from io import IOBase
from types import BuiltinMethodType, FunctionType, MappingProxyType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

from ..launch.fast_source import FastPathSource
from .bytecode import reads_of

_RUNTIME = __name__.removesuffix(".ops.watch")
_LIBRARIES = frozenset((*sys.stdlib_module_names, "numpy", "torch", "jax", "cupy")) - {"__main__"}
_PLAIN = (bool, int, float, complex, str, bytes, type(None))
_MAPPINGS = (dict, MappingProxyType)
_CONTAINERS = (*_MAPPINGS, list, set, deque, tuple, frozenset)
_MAX_OBJECTS = 2000  # A body that reaches more is run at each call.
_MAX_ITEMS = 8  # Of a list or a dict that has a test for each. That is quicker than one call for all.
_MAX_TENSOR_SIZE = 64  # A body may ask for the shape of a larger tensor, but hardly for its values.
_ADDING_METHODS = ("append", "extend", "add")  # A body may log its runs by these, which tells it nothing.
_READ_ANY_ATTRIBUTE = frozenset(("getattr", "hasattr", "vars", "attrgetter"))
_UNUSED_METHODS = ("__repr__", "__setattr__", "__delattr__", "__getstate__", "__setstate__", "__init_subclass__")
_CONSTRUCTORS = ("__new__", "__init__", "__post_init__")
_TORCH_SETTINGS = ("torch.is_", "torch.are_", "torch.get_")
_NEVER_THE_SAME = (
    *("random.", "secrets.", "uuid.", "time.", "datetime.", f"{os.name}.urandom", "numpy.random.", "cupy.random."),
    *("torch.rand", "torch.cuda.random.", "torch._C.Generator"),
)


class Watch:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.found: list[Any] = []  # Each object that it reaches, in an order that is the same in any process.
        self._tests: dict[object, tuple[str, tuple[Any, ...]]] = {}  # Each is source, and the objects for its fields.
        self._package = ""  # That of the body.
        self._visited: set[int] = set()
        self._names = {"__wrapped__": None}  # The attributes and the built-in functions that the code names.
        self._holders: list[tuple[Any, set[str]]] = []  # Objects, each with its attributes that are not watched yet.
        self._waiting: deque[Any] = deque([function])
        while self._waiting:
            while self._waiting:
                self._visit(self._waiting.popleft())
            for holder, unwatched in self._holders:
                self._watch_named_attributes(holder, unwatched)

    def conditions(self, constant: Callable[[Any], str]) -> list[str]:
        """Return the source of conditions that hold while nothing has changed."""
        return [source.format(*map(constant, objects)) for source, objects in self._tests.values()]

    @cached_property
    def _test(self) -> Callable[[], bool]:
        source = FastPathSource()
        conditions = " and ".join(self.conditions(source.constant)) or "True"
        return eval(f"lambda: {conditions}", source.constants)  # type: ignore[no-any-return]

    def is_current(self) -> bool:
        try:
            return self._test()
        except Exception:  # A name has gone.
            return False

    # Places

    def _require(self, source: str, *objects: Any) -> None:
        self._tests[source, *map(id, objects)] = source, objects

    def _watch(self, place: str, objects: tuple[Any, Any], value: Any, path: Sequence[str] = ()) -> None:
        """Require a place to keep its value, of which the code reads `path`. It is source with two fields."""
        if type(value) is int:  # It is written as a literal, which `is` cannot test.
            self._require(f"type({place}) is int and {place} == {value}", *objects)
        elif _is_plain(value):
            self._require(f"({place} is {{2}} or repr({place}) == {{3}})", *objects, value, sys.intern(repr(value)))
        else:
            self._require(f"{place} is {{2}}", *objects, value)
        if not path or _is_plain(value) or _is_inert(value):
            self._waiting.append(value)
        elif not (path[0] in _ADDING_METHODS and isinstance(value, _CONTAINERS)):
            self._watch_attribute(value, path[0], path[1:])

    def _watch_attribute(self, holder: Any, name: str, path: Sequence[str] = ()) -> None:
        if type(holder) is ModuleType and name in vars(holder):
            self._watch("{0}[{1}]", (vars(holder), name), vars(holder)[name], path)
            return
        if isinstance(getattr_static(holder, name, None), cached_property) and not isinstance(holder, type):
            self._require("not {1} in {0}", vars(holder), name)  # To read it would set it for good.
            return
        try:
            value, again = getattr(holder, name), getattr(holder, name)
        except Exception:
            return
        if value is again:
            self._watch("getattr({0}, {1})", (holder, name), value, path)
        elif _is_plain(value):
            self._require("repr(getattr({0}, {1})) == {2}", holder, name, repr(value))
            self.found.append(value)
        else:  # It is a method, or is made anew each time by a property.
            self._waiting += holder, *_definitions_of(name, holder)
            if isinstance(value, MethodType) and self._follows(value.__func__):
                self._require("getattr({0}, {1}) == {2}", holder, name, value)
                self._waiting.append(value)

    def _watch_named_attributes(self, holder: Any, unwatched: set[str]) -> None:
        names = [name for name in self._names if name in unwatched]
        if self._names.keys() & _READ_ANY_ATTRIBUTE and not _is_of_a_library(holder):
            names += [name for name in sorted(unwatched) if _is_a_setting(holder, name)]
            if hasattr(holder, "__dict__"):
                self._require(f"len({{0}}.__dict__) == {len(vars(holder))}", holder)
        unwatched.difference_update(names)
        for name in names:
            self._watch_attribute(holder, name)
            self._waiting += _definitions_of(name, holder)

    # Objects

    def _visit(self, value: Any) -> None:
        if type(value) in _PLAIN:
            self.found.append(value)
        elif len(self._visited) >= _MAX_OBJECTS:
            self._require("False")
        elif id(value) not in self._visited:
            self._visited.add(id(value))
            self.found.append(value)
            if not (_is_inert(value) or self._watch_state(value)):
                self._visit_parts(value)

    def _watch_state(self, value: Any) -> bool:
        """Watch an object whose state no attribute shows. Tell whether it is one."""
        name = _full_name(value)
        if name.startswith(_NEVER_THE_SAME) or (isinstance(value, Iterator) and not isinstance(value, IOBase)):
            self._require("False")
        elif name.startswith(_TORCH_SETTINGS):
            with suppress(TypeError):  # It takes arguments.
                self._require("{0}() == {1}", value, value())
        elif value is os.environ or value is os.getenv:
            variables = os.environ._data  # type: ignore[attr-defined]  # noqa: SLF001  (it is quick to compare)
            self._require("{0} == {1}", variables, dict(variables))
        elif isinstance(value, ContextVar):
            self._watch("{0}({1})", (value.get, None), value.get(None))
        elif isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ())):
            self._watch_tensor(value)
        elif _has_content(value):
            self._require("{0}({1}) == {2}", _content_of, value, _content_of(value))
        else:
            return False
        return True

    def _watch_tensor(self, tensor: Any) -> None:
        for name in ("shape", "dtype"):
            self._watch_attribute(tensor, name)
        with suppress(RuntimeError):  # One that was made in inference mode has no version.
            if tensor.numel() <= _MAX_TENSOR_SIZE:
                self._require("{0}._version == {1}", tensor, tensor._version)  # noqa: SLF001  (it has no public name)

    def _visit_parts(self, value: Any) -> None:
        if isinstance(value, FunctionType):
            self._visit_function(value)
        elif isinstance(value, partial):
            self._waiting += value.func, *value.args, *value.keywords.values()
        elif isinstance(value, MethodType):
            self._waiting += value.__func__, value.__self__
        elif isinstance(value, BuiltinMethodType):
            if not isinstance(value.__self__, ModuleType):
                self._waiting.append(value.__self__)
        elif isinstance(value, property):
            self._waiting.append(value.fget)
        elif isinstance(value, cached_property):
            self._waiting.append(value.func)
        else:
            if isinstance(value, _CONTAINERS):
                self._visit_container(value)
            if type(value) not in _CONTAINERS:
                self._visit_object(value)

    def _visit_container(self, container: Any) -> None:
        if isinstance(container, (set, frozenset)):
            self._waiting += sorted(container, key=repr)
        else:
            self._waiting += _items_of(container)
        if type(container) in (dict, list) and len(container) <= _MAX_ITEMS:
            self._require(f"len({{0}}) == {len(container)}", container)
            for key in list(container) if type(container) is dict else range(len(container)):
                self._watch("{0}[{1}]", (container, key), container[key])
        elif not isinstance(container, (tuple, frozenset)):
            self._require("{0}({1}, {2})", _has_items, container, _items_of(container))

    def _visit_object(self, value: Any) -> None:
        is_a_class = isinstance(value, type)
        if is_a_class and _is_of_a_library(value):
            return
        names = set(dir(value))  # With `__getattr__` alone, it may import, warn, or make up any attribute.
        self._holders.append((value, names))
        if "__dataclass_fields__" in names:  # Its library reads them all, to copy it or to hash it.
            self._names |= dict.fromkeys(value.__dataclass_fields__)
        for name in sorted(names.difference(_UNUSED_METHODS, () if is_a_class else _CONSTRUCTORS)):
            if name.startswith("__"):  # Code uses these without naming them.
                self._waiting += _definitions_of(name, value)

    def _visit_function(self, function: FunctionType) -> None:
        if hasattr(function, "__wrapped__"):
            self._waiting.append(function.__wrapped__)
        self._package = self._package or str(function.__module__).partition(".")[0]
        if not self._follows(function):
            return
        reads, variables = reads_of(function.__code__), function.__globals__
        self._names |= reads.attributes
        self._waiting += *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()
        for name, *path in reads.globals:
            if name in variables:
                self._watch("{0}[{1}]", (variables, name), variables[name], path)
            if name in _READ_ANY_ATTRIBUTE:
                self._names[name] = None
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        for name, *path in reads.free_variables:
            with suppress(KeyError, ValueError):  # It is the function's own, or is not assigned yet.
                self._watch("{0}.cell_contents", (cells[name], None), cells[name].cell_contents, path)
        for name in reads.imports:
            self._watch_import(name, variables.get("__package__") or "")

    def _follows(self, function: Any) -> bool:
        """Go by a function's globals. A decorator's has the `__module__` of the one that it wraps."""
        variables = getattr(function, "__globals__", {})
        module, file = variables.get("__name__", ""), str(variables.get("__file__"))
        package = module.partition(".")[0]
        if package in _LIBRARIES or f"{module}.".startswith(f"{_RUNTIME}."):
            return False
        return package == self._package or not ("site-packages" in file or "dist-packages" in file)

    def _watch_import(self, name: str, package: str) -> None:
        """Watch each module that an import in a function may mean. One that it has yet to import is a change."""
        parents = [package.rsplit(".", depth)[0] for depth in range(package.count(".") + 1)]
        candidates = [name, name.partition(".")[0], *(f"{parent}.{name}".strip(".") for parent in parents)]
        for candidate in filter(None, dict.fromkeys(candidates)):
            self._watch("{0}({1})", (sys.modules.get, candidate), sys.modules.get(candidate))


def _is_plain(value: Any) -> bool:
    """Tell a value that its `repr` shows in full, and that cannot change."""
    if isinstance(value, tuple) and _is_of_a_library(type(value)):
        return all(map(_is_plain, value))
    return type(value) in _PLAIN


def _full_name(value: Any) -> str:
    """Name a function or a class, or else the class of an object, with its module."""
    named = value if isinstance(value, type) or isroutine(value) else type(value)
    return f"{getattr(named, '__module__', None)}.{getattr(named, '__name__', None)}"


def _is_of_a_library(value: Any) -> bool:
    """Tell a module or a class of Python or of an array library."""
    if isinstance(value, ModuleType):
        return value.__name__.partition(".")[0] in _LIBRARIES
    return isinstance(value, type) and _full_name(value).partition(".")[0] in _LIBRARIES


def _is_inert(value: Any) -> bool:
    """Tell a logger, a kernel, an op or `lux` itself. A function that is called has its own watch."""
    name = f"{value.__name__}." if isinstance(value, ModuleType) else _full_name(type(value))
    return name.startswith((f"{_RUNTIME}.", "logging.", "loguru."))


def _is_a_setting(holder: Any, name: str) -> bool:
    value = getattr_static(holder, name, None)
    is_code = callable(value) or hasattr(type(value), "__get__") or isinstance(value, ModuleType)
    return not name.startswith("_") and (type(value) is MemberDescriptorType or not is_code)


def _definitions_of(name: str, holder: Any) -> list[Any]:
    """List the methods and the properties of a name in each class of an object, since `super()` reaches them all."""
    classes = (holder if isinstance(holder, type) else type(holder)).__mro__
    members = [vars(cls).get(name) for cls in classes if not _is_of_a_library(cls)]
    functions = [getattr(member, "__func__", member) for member in members]
    return [function for function in functions if isinstance(function, (FunctionType, property, cached_property))]


def _items_of(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, _MAPPINGS) else list(container)


def _has_items(container: Any, items: list[Any]) -> bool:
    """Tell whether a container still has these very items. By `==`, 1 would pass for 1.0 and for True."""
    current = _items_of(container)
    return len(current) == len(items) and all(map(operator.is_, current, items))


def _has_content(value: Any) -> bool:
    """Tell an array or a struct on the host."""
    try:
        memoryview(value)
    except (TypeError, ValueError, BufferError):
        return False
    return True


def _content_of(value: Any) -> bytes:
    return memoryview(value).tobytes()
