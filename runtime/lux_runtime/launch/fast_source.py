"""The conditions of a fast path, as Python source, and the constants that they name."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from ..interop import cuda_objects, host, resident
from ..interop.view import ArrayView, FastReader
from ..model.errors import debug
from .checks import TESTS, Check
from .plan import Slot

if TYPE_CHECKING:
    from .checked import Launch

# By the names of ArrayView: an expression for each that can vary, and None for each that is as in the sample.
Attributes = dict[str, str | None]
Writer = TypeVar("Writer")
Made = TypeVar("Made")


MAX_SMALL_INT = 2**30 - 1  # Python compares larger ones slowly, and a launch of that size has time to be checked.


class NoFastPath(Exception):
    pass


def first_made(writers: Iterable[Writer], make: Callable[[Writer], Made]) -> Made | None:
    """Return what `make` gives for the first writer that can serve."""
    for writer in writers:
        try:
            return make(writer)
        except NoFastPath as reason:
            debug("no fast path from %s: %r", type(writer).__name__, reason)
    return None


def fast_reader_of(array: Any) -> FastReader:
    if host.is_array(array):
        raise NoFastPath
    library = resident if resident.place_of(array) else cuda_objects.reader_for(array)
    reader: FastReader | None = library.fast_reader(array)
    if reader is None:
        raise NoFastPath
    return reader


class FastPathSource:
    """A fast path being written. Of the sample's arguments it keeps only classes, dtypes and the keys of dicts."""

    def __init__(self) -> None:
        self.constants: dict[str, Any] = {}
        self.conditions: list[str] = []
        self.guarded_elsewhere: set[str] = set()  # The variables of arrays that need only be fit to be read.
        self._assignments: dict[str, tuple[int, str]] = {}  # By variable: its condition's index, and its source.
        self._classes: dict[str, type] = {}  # By variable, the one that is required already.

    def constant(self, value: Any) -> str:
        """Return an expression for a value. Only integers are written as text."""
        if type(value) is int:
            return str(value)
        name = f"c{len(self.constants)}"
        self.constants[name] = value
        return name

    def variable(self, expression: str) -> str:
        """Return a name for the value of an expression, which is evaluated here, once."""
        if expression.isidentifier():
            return expression
        name = f"v{len(self.conditions)}"
        self._assignments[name] = len(self.conditions), f"({name} := {expression})"
        self.conditions.append(f"({name} := {expression}) is not ...")
        return name

    def require_class(self, name: str, cls: type) -> None:
        """Require a variable's class. It is tested where it is assigned, which spares a condition for each field."""
        if self._classes.get(name) is cls:
            return
        self._classes[name] = cls
        if name in self._assignments:
            index, assignment = self._assignments.pop(name)
            self.conditions[index] = f"type{assignment} is {self.constant(cls)}"
        else:
            self.conditions.append(f"type({name}) is {self.constant(cls)}")

    def axes(self, attributes: Attributes, key: str, rank: int) -> list[str]:
        """Require an array to have this rank. Return an expression for each of its "shape" or "element_strides"."""
        numbers = self.variable(str(attributes[key]))
        self.conditions.append(f"len({numbers}) == {rank}")
        return [f"{numbers}[{axis}]" for axis in range(rank)]

    def write_checks(self, checks: Iterable[Check], attributes: Attributes) -> None:
        for check in checks:
            if check.attribute not in attributes:
                raise NoFastPath
            value = attributes[check.attribute]
            if value is None:
                continue
            function, source = TESTS[check.test]
            if source is None:
                raise NoFastPath
            operand = min(check.operand, MAX_SMALL_INT) if check.test == "is at most" else check.operand
            words = {"function": self.constant(function)} if "{function}" in source else {}
            self.conditions.append(source.format(value=f"({value})", operand=self.constant(operand), **words))


def write_tensors(path: FastPathSource, is_written: dict[str, bool]) -> list[str]:
    """Add the conditions for these variables, which hold PyTorch's tensors. Return what follows the launch."""
    if not is_written:
        return []
    from ..interop.torch import mark_written_source, unwatched_source

    path.conditions += unwatched_source(list(is_written), path.constant)
    return mark_written_source([name for name in is_written if is_written[name]], path.constant)


class LaunchWriter:
    """A backend's part of a fast path, for one launch. It is told where the arguments come from."""

    def write_constant(self, slot: Slot, offset: int, value: Any) -> None:
        """Put a value that is the same in every call into the parameter block."""
        raise NotImplementedError

    def write_number(self, expression: str, slot: Slot, offset: int, number: Any) -> None:
        """Put a value there that has the class of `number` in every call."""
        raise NotImplementedError

    def write_array(self, array: ArraySource, slot: Slot, offset: int, argument: Any) -> None:
        """Check an array that is like `argument`, and put it there."""
        raise NotImplementedError

    def write_sizes(self, sizes: dict[str, list[str]]) -> None:
        """Check the integers of "threads", "grid", "block" and "shared", and put them into the launch."""
        raise NotImplementedError


class ArraySource:
    """An array that no variable holds, as an expression for each of its numbers."""

    def __init__(self, address: str, shape: list[str], strides: list[str], is_contiguous: str | None) -> None:
        self.address = address
        self.shape = shape
        self.strides = strides  # In elements.
        self.is_contiguous = is_contiguous  # None if that is as in the sample.


class PathWriter(FastPathSource):
    """A backend's writer of a whole fast path. Its methods, and those of its launches, raise NoFastPath."""

    has_addresses = False

    def read_array(self, name: str, array: Any, view: ArrayView, is_new: bool = False) -> Attributes:
        """Require the variable `name` to hold an array like this one. One that was just made is sure to."""
        raise NotImplementedError

    def launch(self, program: Any, sample: Launch) -> LaunchWriter:
        raise NotImplementedError

    def clear(self, address: str, nbytes: str) -> str:
        """Return an action that fills memory with zeros, more quickly than a library would. It needs addresses."""
        raise NotImplementedError

    def write_stream(self, given: str | None) -> None:
        """Choose the stream of all launches, once each array that is not new is read. `given` holds `stream=`."""
        raise NotImplementedError

    def op_function(self, actions: Sequence[str | LaunchWriter], result: str) -> Callable[..., Any]:
        """Return a function of `args` and `keywords`, which gives NotImplemented for a call that it declines.

        For any other it does the actions in order. Each is a launch, or an expression to evaluate.
        """
        raise NotImplementedError
