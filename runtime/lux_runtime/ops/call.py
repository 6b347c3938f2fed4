"""The arguments of one call of an op, by their names, and the form of its result."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from keyword import iskeyword
from operator import getitem
from typing import Any

from ..backends import check_name
from ..interop import host
from ..interop.view import ArrayView
from ..model.errors import ArgumentError
from ..model.record import Record
from .arithmetic import class_of

CALL_OPTIONS = ("stream", "backend")
# A keyword that begins so names an array that XLA gives for a result, and that has no other name.
UNNAMED = "lux:"
WORKSPACE = f"{UNNAMED}workspace"  # The memory for the arrays that a call makes and does not return.
# The classes of the scalars for which one plan serves any value. The last is for the function of a Triton grid.
SYMBOLIC = (int, float, complex, partial)
_PROTOCOLS = ("__array__", "__array_interface__", "__array_struct__", "__cuda_array_interface__", "__dlpack__")

# In constants that torch.compile can follow: the label, the arguments in order, how many can be given by position,
# their defaults, and each keyword with the name that it stands for.
Interface = tuple[str, tuple[str, ...], int, tuple[tuple[str, Any], ...], tuple[tuple[str, str], ...]]
# A fast path. It takes the `args` and the `keywords` of a call, and returns NotImplemented if it declines that.
FastCall = Callable[[tuple[Any, ...], dict[str, Any]], Any]


class Argument(Record):
    """An input or a scalar of an op."""

    name: str
    kind: str  # "array", "str", a kind of number, or "constant" for any other value.
    is_list: bool = False
    has_default: bool = False  # An array's default is None.
    default: Any = None


def python_name(name: str) -> str:
    """Return a name as Python can spell it. C++ may call a parameter `in`, which becomes `in_`."""
    return f"{name}_" if iskeyword(name) or name == "self" else name


def by_name(interface: Interface, args: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
    """Return each argument of a call, and those outputs and options that it gives. torch.compile traces this."""
    label, names, count, defaults, spellings = interface
    if len(args) > count:
        listed = ", ".join(names[:count])
        raise ArgumentError(f"{label} takes {count} arguments ({listed}), and outputs only by name; got {len(args)}")
    given = {names[position]: value for position, value in enumerate(args)}
    meanings = dict(spellings)
    for keyword, value in keywords.items():
        if keyword not in meanings and not keyword.startswith(UNNAMED):
            raise ArgumentError(f"{label} has no argument {keyword!r}; it has {', '.join(meanings)}")
        name = meanings.get(keyword, keyword)
        if name in given:
            raise ArgumentError(f"{label}: {keyword} is given twice")
        given[name] = value
    complete = {**dict(defaults), **given}
    missing = [name for name in names if name not in complete]
    if missing:
        raise ArgumentError(f"{label}: no argument is given for {', '.join(missing)}")
    return complete


class Call:
    """The arguments of one call, sorted by what they are."""

    def __init__(self, interface: Interface, args: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        self.args = args
        self.keywords = keywords
        self.given = by_name(interface, args, keywords)
        self.arrays: dict[str, Any] = {}  # The inputs and the outputs that are given, and are not None.
        self.scalars: dict[str, Any] = {}  # As plain Python values.
        self.views: dict[str, ArrayView] = {}  # Of the arrays, once they are known to have memory.
        self.stream = self.given.get("stream")
        self.backend = self.given.get("backend")
        if self.backend is not None:
            check_name(self.backend)

    def read(self, name: str, attribute: str, *index: int) -> Any:
        """Return a scalar's "value", or an attribute of an array's view. `index` picks an item of either."""
        if attribute == "value":
            value = self.scalars[name]
        elif attribute == "address":
            value = address_of(self.views[name])
        else:
            value = getattr(self.views[name], attribute)
        return reduce(getitem, index, value)

    def map_scalars(self, symbol_for: Callable[[tuple[Any, ...], Any], Any]) -> dict[str, Any]:
        """Return the scalars, with a result for each symbolic number. `symbol_for` gets its path and its value."""
        return {name: _mapped(symbol_for, value, (name, "value")) for name, value in self.scalars.items()}

    def kinds_of_scalars(self) -> str:
        """Return a text that is equal for the scalars that one plan can serve."""
        return repr(self.map_scalars(lambda _, value: class_of(value)))


def _mapped(symbol_for: Callable[[tuple[Any, ...], Any], Any], value: Any, path: tuple[Any, ...]) -> Any:
    if type(value) is tuple:
        return tuple([_mapped(symbol_for, item, (*path, index)) for index, item in enumerate(value)])
    return symbol_for(path, value) if class_of(value) in SYMBOLIC else value


def is_an_array(value: Any) -> bool:
    """Tell an array of any library from NumPy's numbers and from dtypes, which have a shape too."""
    is_a_number = type(value).__module__ in ("numpy", "ml_dtypes") and not hasattr(type(value), "__len__")
    return not is_a_number and hasattr(value, "shape") and hasattr(value, "dtype") and not isinstance(value, type)


def has_a_protocol(value: Any) -> bool:
    """Tell whether a value hands over an array, or a buffer. NumPy's numbers and their classes only seem to."""
    if isinstance(value, type) or type(value).__module__ in ("numpy", "ml_dtypes"):
        return False
    if any(hasattr(value, name) for name in _PROTOCOLS):
        return True
    try:
        memoryview(value)
    except TypeError:
        return False
    return True


def address_of(view: ArrayView) -> int:
    """Return an array's address. A backend's buffer has none, and gets a range that no other buffer has."""
    if view.is_numpy:
        return host.address_of(view.memory)
    return (id(view.memory) << 64) + view.offset if view.address is None else view.address


def as_result(outputs: list[Any]) -> Any:
    """Return outputs as an op does: the only one, a tuple of several, or None."""
    if len(outputs) > 1:
        return tuple(outputs)
    return outputs[0] if outputs else None


def as_outputs(result: Any) -> list[Any]:
    """Return the outputs in an op's result."""
    if result is None:
        return []
    return list(result) if isinstance(result, (tuple, list)) else [result]


def map_outputs(function: Callable[[Any], Any], result: Any) -> Any:
    """Return a result of the same form, with each output that is not None put through a function."""
    if isinstance(result, tuple):
        return tuple([map_outputs(function, output) for output in result])
    return None if result is None else function(result)
