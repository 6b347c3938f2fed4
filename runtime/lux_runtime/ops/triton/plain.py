"""`kernel[grid](...)` outside any function. It has plans and fast paths as an op does, and a plain launch's rules."""

from __future__ import annotations

from collections import namedtuple
from functools import cache, partial
from itertools import combinations
from typing import TYPE_CHECKING, Any

from ...interop import host
from ...interop import torch as tensors
from ...interop.view import ArrayView, describe, held_values
from ...model.errors import ArgumentError
from ...model.triton import OPTIONS, Dtype
from ..call import CALL_OPTIONS, UNNAMED, Call, is_an_array
from ..definition import Definition
from ..libraries import ArrayLibrary, NumpyArrays
from ..placeholders import Placeholder
from ..plan import KernelLaunch, Plan
from ..routing import library_of
from ..symbols import Symbol, check_is_open
from ..trace import Trace
from .arguments import Descriptor, normalized
from .launches import TritonLaunch, call_of_a_grid

if TYPE_CHECKING:
    from . import TritonKernel

_GRID = f"{UNNAMED}grid"
_NOT_GIVEN = object()
# A plan's arrays are whole arguments. So one within a tuple or a descriptor moves to a keyword, and these marks stay.
_ARRAY = f"{UNNAMED}array"  # (_ARRAY, keyword)
_FIELDS = f"{UNNAMED}fields"  # (_FIELDS, names, *items), for a named tuple.
_as_they_are: set[type] = {bool, int, float, str, Dtype, type(None), partial}  # And each class of array that has come.


class PlainLaunch(Definition):
    mutated = output_names = ()
    backward_path = None
    is_large = True  # As in Triton, the kernel answers for its indices.

    def __init__(self, kernel: TritonKernel) -> None:
        super().__init__(backward=None)
        self._kernel = kernel
        self.name = self.label = kernel._label()  # noqa: SLF001  (it has handed its call over)
        self._parameters = [field.name for field in kernel._fields()]
        # By our name for it, each keyword. A parameter may be called `stream`, and is then no option.
        self._keywords = {UNNAMED * (name in CALL_OPTIONS) + name: name for name in (*self._parameters, *OPTIONS)}
        self.input_names = (_GRID, *self._keywords)
        spellings = {name: name for name in CALL_OPTIONS} | {keyword: name for name, keyword in self._keywords.items()}
        defaults = tuple([(name, _NOT_GIVEN) for name in self.input_names])
        self.interface = self.label, self.input_names, 1 + len(self._parameters), defaults, tuple(spellings.items())

    def launch(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        """Run a call that the fast path has declined. Its first argument is its grid."""
        if len(args) > 1 + len(self._parameters):
            listed = ", ".join(self._parameters)
            raise ArgumentError(f"{self.label} takes {len(self._parameters)} arguments ({listed}); got {len(args) - 1}")
        moved: dict[str, Any] = {}
        args = tuple([self._flattened(value, moved) for value in (_with_sizes_read(args[0]), *args[1:])])
        keywords = {name: self._flattened(value, moved, name) for name, value in keywords.items()} | moved
        if self.fast_path(args, keywords) is NotImplemented:
            self._run_checked(self.read(args, keywords))

    def _flattened(self, value: Any, moved: dict[str, Any], keyword: str = "") -> Any:
        if type(value) in _as_they_are or (keyword in CALL_OPTIONS and keyword not in self._parameters):
            return value
        value = normalized(value)
        if is_an_array(value):
            _as_they_are.add(type(value))
            return value
        return self._without_arrays(value, moved)

    def _without_arrays(self, value: Any, moved: dict[str, Any]) -> Any:
        if is_an_array(value):
            keyword = f"{UNNAMED}{len(moved)}"
            moved[keyword] = value
            return _ARRAY, keyword
        if isinstance(value, tuple):
            items = tuple([self._without_arrays(item, moved) for item in value])
            return (_FIELDS, " ".join(value._fields), *items) if hasattr(value, "_fields") else items
        if type(value) is Symbol:
            check_is_open(None)
        if type(value) not in _as_they_are:
            need = "arrays, numbers, bools, strings, dtypes, None, tensor descriptors, and tuples of those"
            raise ArgumentError(f"{self.label} takes {need}; got {describe(value)}")
        return value

    def read(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Call:
        call = Call(self.interface, args, keywords)
        for name, value in call.given.items():
            if name not in CALL_OPTIONS and value is not _NOT_GIVEN:
                (call.arrays if is_an_array(value) else call.scalars)[name] = value
        return call

    def _run_checked(self, call: Call) -> None:
        first = next((name for name, array in call.arrays.items() if not host.is_array(array)), None)
        if first is None:
            self.run(call, NumpyArrays())
        elif tensors.is_tensor(call.arrays[first]):
            self._run_on_tensors(call, first)
        elif type(call.arrays[first]).__module__.startswith("jax"):
            raise ArgumentError(
                f"{self.label}: JAX's arrays cannot be written, so launch it in an op or a lux.function"
            )
        else:
            library = library_of(self.label, first, call.arrays[first])
            library.check_owns(self.label, call.arrays, first)
            self.run(call, library)

    def _run_on_tensors(self, call: Call, first: str) -> None:
        from ..torch.tensors import TorchArrays

        library = TorchArrays(call.arrays[first].device)
        library.check_owns(self.label, call.arrays, first)
        tensors.check_no_gradients(self.label, call.arrays)
        tensors.check_not_traced(self.label)
        library.run(self, call)

    def _view(self, name: str, call: Call, library: ArrayLibrary) -> ArrayView:
        array = call.arrays[name]
        view = super()._view(name, call, library)
        if call.arrays[name] is not array:  # The kernel would get a copy, and the strides of the array.
            raise ArgumentError(f"{self.label}: {name} needs strides of whole elements; got {array.strides} bytes")
        return view

    def writes(self, name: str) -> bool:
        """Deny it, since only the binary can tell. So arrays may overlap, as in Triton."""
        return False

    def written(self, plan: Plan, call: Call) -> list[str]:
        (launch,) = (step for step in plan.steps if isinstance(step, KernelLaunch))
        arrays = [value for value in held_values(launch.args) if type(value) is Placeholder]
        return [array.buffer.name for array in arrays if array.is_writable and array.buffer.name]

    def body(self, trace: Trace, arrays: dict[str, Placeholder], scalars: dict[str, Any]) -> None:
        given = {name: _restored(value, arrays) for name, value in (scalars | arrays).items()}
        keywords = {keyword: given[name] for name, keyword in self._keywords.items() if name in given}
        launch = TritonLaunch.of_call(trace, self._kernel, (), keywords)
        for array in launch.written_arrays():
            array.is_writable = True
        if launch.arguments.copies_host_arrays and _overlap_on_the_host(list(arrays.values())):
            trace.plan.is_reusable = False  # A fast path would give each array a copy of its own.
        grid = given[_GRID]
        if type(grid) is Symbol and grid.__class__ is partial:
            complete, computed = launch.arguments.by_name, launch.interface.computed_names
            others = {name: complete[name] for name in self._parameters if name in computed or name not in keywords}
            grid = call_of_a_grid(grid, self._parameters, others)
        launch.record(grid)


def _with_sizes_read(grid: Any) -> Any:
    """Read each size of a grid that is an array of one integer. As under Triton, that waits for its device."""
    if not isinstance(grid, (tuple, list)):
        return grid
    return tuple([size.item() if getattr(size, "shape", None) in ((), (1,)) else size for size in grid])


def _restored(value: Any, arrays: dict[str, Placeholder]) -> Any:
    """Undo `_without_arrays`."""
    if type(value) is not tuple:
        return value
    mark = value[0] if value and type(value[0]) is str else None
    if mark == _ARRAY:
        return arrays[value[1]]
    items = [_restored(item, arrays) for item in value]
    return _named_tuple(items[1])(*items[2:]) if mark == _FIELDS else tuple(items)


@cache
def _named_tuple(fields: str) -> Any:
    return Descriptor if tuple(fields.split()) == Descriptor._fields else namedtuple("Argument", fields)


def _overlap_on_the_host(arrays: list[Placeholder]) -> bool:
    on_host = [array for array in arrays if array.buffer.is_on_host]
    pairs = [pair for pair in combinations(on_host, 2) if pair[0].is_writable or pair[1].is_writable]
    return any(first.overlaps(second) for first, second in pairs)
