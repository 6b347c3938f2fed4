"""`Plan`: the guards, the allocations and the launches of a call. `Run` is its interpreter, the checked path."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any

from ..interop.view import with_replaced
from ..launch import capture
from ..launch.checked import Launch, check_call, tensors_of
from ..launch.plan import LaunchPlan
from ..launch.program import Program
from ..model.errors import ArgumentError
from .call import Call, as_outputs, map_outputs
from .libraries import ArrayLibrary
from .placeholders import Buffer, Placeholder
from .symbols import Guard, Symbol, Symbols

if TYPE_CHECKING:
    from ..launch.staging import Staging
    from .watch import Watch


class Clear:
    def __init__(self, target: Placeholder) -> None:
        self.target = target


class Copy:
    def __init__(self, target: Placeholder, source: Placeholder) -> None:
        self.target = target
        self.source = source


class KernelLaunch:
    """A launch whose arguments and options hold symbols and placeholders."""

    def __init__(self, program: Program, plan: LaunchPlan, args: tuple[Any, ...], options: dict[str, Any]) -> None:
        self.program = program
        self.plan = plan  # The program's own, less the checks that an op makes itself.
        self.args = args
        self.options = options
        self.outputs: dict[str, Placeholder] = {}  # By name, the arrays that it must write in full.
        self.relied_on: dict[str, Any] | None = None  # By name, what the expressions of its table have read.


Step = Clear | Copy | KernelLaunch


def arrays_of_host_work(step: Clear | Copy) -> tuple[Placeholder, ...]:
    """Return a step's target, and its source if it has one."""
    return (step.target, step.source) if isinstance(step, Copy) else (step.target,)


class Plan:
    """What an op does for all calls that have one key and pass its guards."""

    def __init__(self, symbols: Symbols) -> None:
        self.symbols = symbols
        self.steps: list[Step] = []
        self.result: Any = None  # Placeholders, in the form of the op's result.
        self.homes: dict[Buffer, Placeholder] = {}  # Where a buffer lies that the caller has given the memory for.
        self.watches: list[Watch] = []  # What the bodies of functions have read from outside.
        self.reasons: list[str] = []  # For `explain`: why it has made the choices that its steps do not show.
        self.is_reusable = True  # Otherwise the body has caught an error whose cause no guard shows.
        self.times_seen: dict[object, int] = {}  # By the way in which a call is spelled.
        self.fast_paths: list[Any] = []

    def has_a_closed_kernel(self) -> bool:
        return any(isinstance(step, KernelLaunch) and step.program.code is None for step in self.steps)

    def is_stale(self) -> bool:
        return self.has_a_closed_kernel() or not all(watch.is_current() for watch in self.watches)

    def values_for(self, call: Call) -> dict[int, Any] | None:
        """Return the value of each symbol, by its key, or None if the call fails a guard."""
        values: dict[int, Any] = {}
        for step in self.symbols.steps:
            if isinstance(step, Guard):
                if values[step.symbol.key] != step.value:
                    return None
            elif step.function is None:
                values[step.key] = call.read(*step.operands)
            else:
                operands = [values[item.key] if type(item) is Symbol else item for item in step.operands]
                values[step.key] = step.function(*operands)
        return values


class Run:
    """One call of a plan. All steps are checked, and their arrays allocated, before any of them is done."""

    def __init__(self, label: str, plan: Plan, values: Mapping[int, Any], call: Call, library: ArrayLibrary) -> None:
        self.label = label
        self.plan = plan
        self.call = call
        self.library = library
        self.launches: dict[KernelLaunch, Launch] = {}
        self.result: Any = None
        self._values = values
        self._bases: dict[Buffer, Any] = {}
        self._is_captured = capture.current() is not None
        self._host_work: dict[int, tuple[Placeholder, ...]] = {}  # By the index of a copy or a clear, its arrays.
        self._work: list[Callable[[], None]] = []
        # It goes to each launch, unless the library has made it the current one.
        self.stream = None if library.has_current_stream else call.stream

    def number(self, value: Any) -> Any:
        return self._values[value.key] if type(value) is Symbol else value

    def base(self, buffer: Buffer) -> Any:
        """Return the library's array that begins where a buffer does. A new one is allocated at its first use."""
        if buffer.name:
            return self.call.arrays[buffer.name]
        if buffer in self.plan.homes:
            return self.array(self.plan.homes[buffer])
        if buffer not in self._bases:
            if not self._is_captured:
                self.library.check_can_allocate(self.label, self.stream)
            self._bases[buffer] = self.library.empty(tuple(map(self.number, buffer.shape)), buffer.dtype)
        return self._bases[buffer]

    def array(self, placeholder: Placeholder) -> Any:
        base = self.base(placeholder.buffer)
        if not placeholder.is_a_view and placeholder.buffer not in self.plan.homes:
            return base
        shape = tuple(map(self.number, placeholder.shape))
        strides = placeholder.own_strides and tuple(map(self.number, placeholder.own_strides))
        return self.library.part(base, (str(placeholder.dtype), self.number(placeholder.byte_offset)), shape, strides)

    def argument(self, value: Any) -> Any:
        """Return a launch's argument, or its options, with real numbers and arrays."""
        return with_replaced(value, self._real)

    def _real(self, value: Any) -> Any:
        if type(value) is Placeholder:
            return self.library.argument(self.array(value), value.is_writable)
        return self.number(value)

    def options(self, given: dict[str, Any]) -> dict[str, Any]:
        options: dict[str, Any] = self.argument(given)
        return options if self.stream is None else options | {"stream": self.stream}

    def prepare(self, step: Step) -> None:
        if self._is_captured:
            if self.call.stream is not None:
                raise ArgumentError(f"{self.label}: lux.capture cannot keep stream=: its steps run in one order")
            copied = (step.source.buffer.name or "an array") if isinstance(step, Copy) else None
            self.library.check_can_be_captured(self.label, copied)
        if isinstance(step, KernelLaunch):
            self._prepare_launch(step)
            return
        if self.library.device is None:
            self._host_work[len(self._work)] = arrays_of_host_work(step)
        if not (self.library.has_strides or step.target.own_strides is None or self._is_contiguous(step.target)):
            raise ArgumentError(f"{self.label}: a view of a device array can be filled only if it is contiguous")
        if isinstance(step, Copy):
            self._work.append(partial(self.library.copy, self.array(step.target), self.array(step.source), self.stream))
        else:
            self._prepare_clear(step.target)

    def _is_contiguous(self, array: Placeholder) -> bool:
        return self.library.view(self.array(array)).is_contiguous

    def _prepare_launch(self, step: KernelLaunch) -> None:
        program = step.program
        launch = check_call(step.plan, program.reader, self.argument(step.args), self.options(step.options))
        launch.outputs = self.argument(step.outputs)
        if self._is_captured and "torch" in sys.modules:  # A replay must bump the versions of the caller's tensors.
            launch.tensors = tensors_of(step.plan, with_replaced(step.args, self._base_of), is_plain=False)
        self.launches[step] = launch
        self._work.append(lambda: program.bind(launch)())

    def _base_of(self, value: Any) -> Any:
        return self.base(value.buffer) if type(value) is Placeholder else self.number(value)

    def _prepare_clear(self, target: Placeholder) -> None:
        array, device = self.array(target), self.library.device
        if device is None or not self._is_captured:
            self._work.append(partial(self.library.clear, array, self.stream))
            return
        view = self.library.view(array)  # The library's own way would run now.
        if not view.is_contiguous:
            raise ArgumentError(f"{self.label}: lux.capture can clear {target.buffer.name} only if it is contiguous")
        if view.nbytes:
            view.array = array
            self._work.append(partial(device.submit, device.fill_command(view, b"\0")))

    def prepare_all(self) -> Run:
        for step in self.plan.steps:
            self.prepare(step)
        self.result = map_outputs(self.array, self.plan.result)
        return self

    def staging_maker(self) -> Callable[..., Staging] | None:
        """Return what keeps host arrays on a device for the whole call, if all launches go to one that can."""
        programs = [step.program for step in self.launches]
        if self.library.device is not None or len({program.device for program in programs}) != 1:
            return None
        if not all(program.shares_staging(len(programs)) for program in programs):
            return None
        return programs[0].device.new_staging

    def new_arrays(self) -> tuple[list[Placeholder], list[Placeholder]]:
        """Return the arrays that the call has allocated: those that it returns, and its workspaces."""
        returned = {array.buffer for array in as_outputs(self.plan.result) if array is not None}
        outputs, workspaces = list[Placeholder](), list[Placeholder]()
        for buffer in self._bases:
            (outputs if buffer in returned else workspaces).append(Placeholder(self.plan.symbols, buffer))
        return outputs, workspaces

    def _begin_staging(self) -> Staging | None:
        make_staging = self.staging_maker()
        if make_staging is None:
            return None
        staging = make_staging(*self.argument(self.new_arrays()))
        for launch in self.launches.values():
            launch.staging = staging
        return staging

    def execute(self, written: list[str]) -> Any:
        """Do the steps, and return the op's result. `written` names the caller's arrays that they may write."""
        with self._begin_staging() or nullcontext() as staging:
            for index, work in enumerate(self._work):
                if staging and index in self._host_work:
                    staging.before_host_work(*self.argument(self._host_work[index]))
                work()
        if self._work and not self._is_captured:
            for name in written:
                self.library.mark_written(self.call.arrays[name])
        return self.result
