"""`Trace`: runs the body of an op on placeholders, and keeps what it does as a plan."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import copy_context
from copy import copy
from functools import partial
from itertools import combinations
from math import prod
from typing import TYPE_CHECKING, Any, NoReturn

from ..backends import devices
from ..backends.device import Device
from ..interop.view import describe, held_values, with_replaced
from ..launch import SIZE_OPTIONS, capture, scope
from ..model import dtypes
from ..model.errors import ArgumentError, BackendUnavailable, CompileError, KernelNotFound, debug
from . import layouts
from .call import WORKSPACE, Call
from .launches import kernel_launch, not_in_mutates, not_its_array
from .placeholders import Buffer, Numbers, Placeholder, lengths_of
from .plan import Clear, Copy, KernelLaunch, Plan, Run, Step
from .spec import OpSpec
from .symbols import Symbol, apply, check_is_open, fix, holds, sample_of

if TYPE_CHECKING:
    from ..launch.launcher import Launcher


class Trace:
    """One run of a body.

    With a `run`, each step is checked on real arrays as it is recorded, so that an error comes at its line. With none,
    no step is recorded, and only the layouts of the outputs are of use.
    """

    def __init__(self, plan: Plan, call: Call, device: Callable[[], Device | None], run: Run | None = None) -> None:
        self.plan = plan
        self.symbols = plan.symbols
        self.backend = call.backend
        self.device = device  # It gives None for host arrays.
        self.run = run
        self.buffers: list[Buffer] = []  # Those that it has made.
        self.ops: list[OpSpec] = []  # The ops whose bodies are running, the innermost last.
        self._arguments: list[dict[str, Placeholder]] = []  # The arrays of each of those.
        self._unguarded: list[Any] = []  # The symbols that have chosen variants.
        self._last_choice = 0  # How many steps the symbols had then.

    @property
    def label(self) -> str:
        return self.ops[-1].label

    def placeholder(self, name: str, dtype: str, shape: Numbers, strides: Numbers | None, address: Any) -> Placeholder:
        return Placeholder(self.symbols, Buffer(shape, dtype, name, address), strides)

    def placeholders_for(self, call: Call, may_move: bool) -> dict[str, Placeholder]:
        """Return a placeholder for each array of a call that has memory."""

        def read(*path: Any) -> Any:
            return self.symbols.read(path, call.read(*path), is_a_size=len(path) > 2)

        placeholders = {}
        for name, view in call.views.items():
            is_contiguous = fix(read(name, "is_contiguous"))
            shape = tuple([read(name, "shape", axis) for axis in range(view.rank)])
            strides = None
            if not is_contiguous:
                strides = tuple([read(name, "element_strides", axis) for axis in range(view.rank)])
            placeholders[name] = self.placeholder(name, str(view.dtype), shape, strides, read(name, "address"))
            placeholders[name].buffer.is_on_host = view.is_numpy
            placeholders[name].buffer.may_move = may_move
        return placeholders

    def record(self, op: OpSpec, arrays: dict[str, Placeholder], scalars: dict[str, Any]) -> None:
        """Make the plan. Meanwhile the trace is an open capture, so no fast path runs, and no work escapes it."""
        try:
            capture.open_captures.append(self)
            copy_context().run(self._record, op, arrays, scalars)  # Not even Ctrl-C can leave its variables set.
        except Exception as error:
            if self._last_choice == len(self.symbols.steps):  # It may be the variant that was refused.
                self.guard_variants()
            _prepare_for_the_caller(error)
            raise
        finally:
            capture.open_captures.remove(self)
            self.symbols.is_open = False
            self.run = None
        if not all(watch.is_current() for watch in self.plan.watches):
            debug("%s: no plan is kept, as its body changes what it reads, or reads what cannot be watched", op.label)
            self.plan.is_reusable = False

    def _record(self, op: OpSpec, arrays: dict[str, Placeholder], scalars: dict[str, Any]) -> None:
        scope.trace.set(self)
        capture.innermost_capture.set(self)
        workspace = arrays.pop(WORKSPACE, None)
        self.plan.result = self._body(op, arrays, scalars)
        if workspace is not None:
            self._place_buffers(workspace)

    def _body(self, op: OpSpec, arrays: dict[str, Placeholder], scalars: dict[str, Any]) -> Any:
        self.ops.append(op)
        self._arguments.append(arrays)
        try:
            arrays = {name: self._argument(name, array, op.writes(name)) for name, array in arrays.items()}
            if self.run:
                self._check_overlaps(arrays)
            return op.body(self, arrays, scalars)
        finally:
            self.ops.pop()
            self._arguments.pop()

    def _argument(self, name: str, array: Placeholder, is_written: bool) -> Placeholder:
        if is_written and not array.is_writable:
            raise not_in_mutates(self.ops[-2].label, f"{self.label} writes its {name}", array)
        if is_written and not array.is_contiguous and holds(layouts.overlaps_itself, array.shape, array.stride()):
            raise ArgumentError(
                f"{self.label}: {name} is written, so it needs to be laid out with no element twice; "
                f"got shape {sample_of(array.shape)} with strides {sample_of(array.stride())}"
            )
        return array.changed(is_writable=is_written)

    def _check_overlaps(self, arrays: Mapping[str, Placeholder]) -> None:
        for first, second in combinations(arrays, 2):
            written, other = (second, first) if arrays[second].is_writable else (first, second)
            if arrays[written].is_writable and arrays[first].overlaps(arrays[second]):
                if (written, other) not in self.ops[-1].aliases:
                    raise ArgumentError(f"{self.label}: {written} is written, and so must not overlap {other}")
                if not arrays[first].coincides_with(arrays[second]):
                    raise ArgumentError(
                        f"{self.label}: {written} may be {other} itself, but must not overlap it otherwise"
                    )

    def _place_buffers(self, workspace: Placeholder) -> None:
        start = 0
        for buffer in self.buffers:
            end = start + room_for(buffer)
            if buffer not in self.plan.homes and end <= workspace.size:
                self.plan.homes[buffer] = workspace.changed(shape=(end - start,), byte_offset=start, is_a_view=True)
                start = end

    # What a body can do

    def empty(self, shape: Any, dtype: Any) -> Placeholder:
        check_is_open(self.symbols)
        lengths = lengths_of(shape)
        if not all(length >= 0 for length in lengths):
            raise ArgumentError(f"a shape needs lengths of at least 0; got {sample_of(lengths)}")
        if self.run and prod(lengths) > layouts.MAX_ELEMENTS:
            raise ArgumentError(f"an array of shape {lengths} is too large for any device")
        self.buffers.append(Buffer(lengths, dtypes.parse(dtype)))
        return Placeholder(self.symbols, self.buffers[-1])

    def empty_like(self, array: Placeholder, dtype: Any) -> Placeholder:
        if array.is_contiguous:
            return self.empty(array.shape, dtype)
        order = fix(apply(layouts.axis_order, array.shape, array.stride()))
        made = self.empty([array.shape[axis] for axis in order], dtype)
        return made.transpose([order.index(axis) for axis in range(array.ndim)])

    def cleared(self, array: Placeholder) -> Placeholder:
        """Fill an array with zeros."""
        is_new = array.is_whole and not array.buffer.name
        self.add_step(Clear(Placeholder(self.symbols, array.buffer) if is_new else array))
        return array

    def copy(self, array: Placeholder) -> Placeholder:
        """Return a contiguous copy, in new memory."""
        made = self.empty(array.shape, array.dtype)
        self.add_step(Copy(made, array))
        return made

    def contiguous(self, array: Placeholder) -> Placeholder:
        """Return an array or its copy. An argument's copy cannot be written, as the caller would not see that."""
        if array.is_contiguous:
            return array.changed(may_be_a_copy=True)
        return self.copy(array).changed(is_writable=array.is_writable and not array.buffer.name)

    def multiprocessors(self) -> Any:
        return self.symbols.record((self.device() or devices.device_for(self.backend)).multiprocessors)

    def argument_dtypes(self) -> list[str]:
        return [str(array.dtype) for array in self._arguments[-1].values()]

    def choice_of(self, value: Any) -> Any:
        """Return an argument of `variant` as a constant. With no launch to make, that needs no guard yet."""
        if isinstance(value, (tuple, list)):
            return tuple(map(self.choice_of, value))
        if isinstance(value, str):
            return str(value)
        if self.run:
            return fix(value)
        self._unguarded.append(value)
        self._last_choice = len(self.symbols.steps)
        return sample_of(value)

    def guard_variants(self) -> None:
        """Guard by what has chosen variants, since the body is about to learn something from one."""
        while self._unguarded:
            fix(self._unguarded.pop())

    def kernel_of(self, variant: Launcher, load: Callable[[], Any]) -> Any:
        """Return what the body gets from `variant.load()`."""
        return load()

    def launch(self, launcher: Launcher, args: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        check_is_open(self.symbols)
        label = launcher._label()  # noqa: SLF001  (the launcher has handed its call over)
        if keywords.get("stream") is not None:
            raise ArgumentError(f"{self.label}: give stream= to it, and not to {label}")
        if keywords.get("backend") is None and self.backend:
            keywords = keywords | {"backend": self.backend}
        args, keywords = with_replaced((args, keywords), partial(self._launch_argument, label))
        if self.run:
            with self.noting_errors():
                self.add_step(kernel_launch(self.ops[-1], self.run, launcher, args, keywords))

    def _launch_argument(self, label: str, value: Any) -> Any:
        """Return a part of an argument as the plan keeps it. The body may go on to change its own."""
        is_an_array = hasattr(value, "__len__") and hasattr(value, "shape")
        if is_an_array and type(value).__module__ != "numpy":  # NumPy's may hold a struct.
            self.check_owns(f"{label}, which is given {describe(value)},", value)
        return _frozen(self.symbols.own(value))

    def call(self, op: OpSpec, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """Run the body of another op, as a part of this one."""
        self.guard_variants()
        call = op.read(args, keywords)
        if call.stream is not None or call.backend not in (None, self.backend):
            raise ArgumentError(f"{self.label}: give stream= and backend= to it, and not to {op.label}")
        for name, array in call.arrays.items():
            self.check_owns(f"{name} of {op.label}", array)
        with self.noting_errors():
            return self._body(op, call.arrays, with_replaced(call.scalars, self.symbols.own))

    def check_owns(self, subject: str, array: Any) -> None:
        if type(array) is not Placeholder:
            raise not_its_array(self.label, subject)
        check_is_open(array.symbols if array.symbols is self.symbols else None)

    @contextmanager
    def noting_errors(self) -> Iterator[None]:
        """Keep no plan after an error whose cause no guard shows, in case the body catches it."""
        try:
            yield
        except (BackendUnavailable, CompileError, KernelNotFound):
            raise  # These follow from the variant, which is guarded.
        except Exception:
            self.plan.is_reusable = False
            raise

    def add_step(self, step: Step) -> None:
        if not self.run:
            return
        if isinstance(step, KernelLaunch):
            if step.program.delegate:
                step.program.delegate(self, step)
                return
            for name in step.options.keys() - SIZE_OPTIONS:
                step.options[name] = with_replaced(step.options[name], fix)
            if self.plan.steps and not isinstance(self.plan.steps[-1], KernelLaunch):
                # A kernel may read its weights before it waits, and its author cannot know that we have copied those.
                step.options.pop("pdl", None)
        self.run.prepare(step)
        self.plan.steps.append(step)

    # As a capture

    def refuse(self, what: str) -> NoReturn:
        raise ArgumentError(f"{self.label} cannot record {what}: do it before or after the function")

    def add(self, device: Device, command: Any) -> NoReturn:
        self.refuse("work on a real array, a bound launch, a replay or a kernel of another package")


def _prepare_for_the_caller(error: Exception) -> None:
    """Put real numbers into an exception, as in `assert n > 0, n`. Explain what comes of PyTorch's habits."""
    for name, value in [("args", error.args), *vars(error).items()]:
        if any(type(item) is Symbol for item in held_values(value)):
            object.__setattr__(error, name, with_replaced(value, sample_of))
    if type(error) is TypeError and str(error).endswith("object is not callable"):
        error.add_note("In the body of a lux.function, an array's `size` and `is_contiguous` are no methods")


def _frozen(value: Any) -> Any:
    """Return a copy of a value whose bytes can change, such as a struct of ctypes or of NumPy."""
    if hasattr(type(value), "from_buffer_copy"):
        return type(value).from_buffer_copy(value)
    if isinstance(value, bytearray) or type(value).__module__ == "numpy":
        return copy(value)
    return value


def room_for(buffer: Buffer) -> Any:
    """Return the bytes that a buffer takes in a workspace."""
    nbytes = prod(buffer.shape) * dtypes.SIZES[buffer.dtype]
    return nbytes + -nbytes % layouts.MAX_ALIGNMENT
