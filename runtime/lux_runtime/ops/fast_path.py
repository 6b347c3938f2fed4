"""An op's fast path: a plan as Python source, around the backend's own source for each launch.

Like a launch's, it only accepts. It declines all else, and the checked path has the messages. For `softmax.op(x)`
on a PyTorch tensor, its conditions begin about like this:

    len(args) == 1 and not keywords and type(v2 := args[0]) is Tensor and is_float_tensor(v2) and ...
    and len(v7 := v2.shape) == 2 and not (v8 := v7[0]) == 0 and (v9 := v7[1]) <= 1024 and ...
    and (v20 := empty((v8, v9), (v9, 1), float32)) and ...
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

from ..backends import BACKENDS
from ..interop import host
from ..interop.view import held_values, is_tensor_map, tuple_source, unwrapped
from ..launch import SIZE_OPTIONS
from ..launch.fast_source import (
    ArraySource,
    Attributes,
    LaunchWriter,
    NoFastPath,
    PathWriter,
    first_made,
)
from ..launch.generic_path import GenericWriter, HostArrayReader
from ..launch.plan import Slot
from ..launch.structs import parts_of
from ..model.signature import is_writable
from . import arithmetic, layouts
from .arithmetic import as_tuple, source_of
from .call import SYMBOLIC, Call, address_of, as_outputs
from .dispatch import FastPath, in_turn
from .libraries import NumpyArrays, strides_source
from .placeholders import Buffer, Placeholder
from .plan import Clear, Copy, KernelLaunch, Run, Step, arrays_of_host_work
from .spec import OpSpec
from .symbols import Guard, Symbol

_MAX_STEPS = 512  # A longer plan would take too long to compile.
# These cannot raise for integers, so a fast path leaves them out where nothing needs the result.
_HARMLESS = (
    *(operator.add, operator.sub, operator.mul, operator.neg, operator.getitem),
    *(as_tuple, arithmetic.minimum, arithmetic.maximum, layouts.alignment_of),
)
_DIVISIONS = (operator.floordiv, operator.mod, arithmetic.ceil_div)


def generate(op: OpSpec, run: Run) -> FastPath | None:
    """Return a fast path for the calls that have the plan of `run`, and are spelled as its call is."""
    is_on_another_stream = run.call.stream is not None and run.library.has_current_stream
    if is_on_another_stream or len(run.plan.steps) > _MAX_STEPS:
        return None
    places = _places(op, run.call)

    def written(plan_writer: type[_PlanWriter], sources: Iterable[PathWriter]) -> list[Callable[..., Any]]:
        function = first_made(sources, lambda source: plan_writer(op, run, source).function(places))
        return [function] if function else []

    program = next(iter(run.launches)).program
    if run.library.device is None:
        functions = written(_RoundTripPlanWriter, filter(None, [program.round_trip_writer()]))
        functions += written(_GenericPlanWriter, [GenericWriter()])
    elif writers := program.path_writers():
        functions = written(_PlanWriter, writers)
    else:
        functions = written(_GenericPlanWriter, [GenericWriter()])
    return FastPath(in_turn(functions), run, places) if functions else None


def _places(op: OpSpec, call: Call) -> dict[str, int | str]:
    """Return the position or the keyword of each argument that a call gives, by its name."""
    meanings = dict(op.interface[-1])
    places: dict[str, int | str] = {name: index for index, name in enumerate(op.argument_names[: len(call.args)])}
    return places | {meanings.get(keyword, keyword): keyword for keyword in call.keywords}


class _PlanWriter:
    def __init__(self, op: OpSpec, sample: Run, source: PathWriter) -> None:
        self.op = op
        self.sample = sample
        self.plan = sample.plan
        self.call = sample.call
        self.library = sample.library
        self.source = source
        self.written = op.written(self.plan, self.call)
        self.given: dict[str, str] = {}  # By name, the variable of each argument that is given.
        self.reads: dict[tuple[Any, ...], str] = {}  # By a path, as `Call.read` takes it, its expression.
        self.symbols: dict[int, str] = {}  # By key, the variable of each that has been worked out.
        self.made: dict[Buffer, tuple[str, str]] = {}  # The variable of each new array, and that of its address.
        self.made_as_views: set[Buffer] = set()  # Those that are made in the form in which they are returned.

    def function(self, places: dict[str, int | str]) -> Callable[..., Any]:
        source = self.source
        self.read_arguments(places)
        for watch in self.plan.watches:
            source.conditions += watch.conditions(source.constant)
        for step in self.plan.symbols.steps:
            if isinstance(step, Guard):
                self.write_guard(step)
            elif _may_raise(step):
                self.number(step)
        results = list(map(self.output, as_outputs(self.plan.result), as_outputs(self.sample.result)))
        actions = list(map(self.action, self.plan.steps))
        source.write_stream(None if self.sample.stream is None else self.given["stream"])
        written = [self.given[name] for name in self.written]
        actions += self.library.mark_written_source(source, written)
        result = tuple_source(results) if isinstance(self.plan.result, tuple) else next(iter(results), "None")
        if self.finish:
            result = self.finish(result, tuple_source(map(self.argument, self.op.argument_names)))
        return source.op_function(actions, result)

    def argument(self, name: str, *index: int) -> str:
        """Return the source of an argument, or of an item of one, as the body gets it."""
        if name in self.call.arrays or name not in self.call.scalars:
            return self.given.get(name, "None")
        value = self.call.read(name, "value", *index)
        if type(value) is tuple:
            return tuple_source([self.argument(name, *index, position) for position in range(len(value))])
        return self.reads.get((name, "value", *index)) or self.number(value)

    # The call

    def read_arguments(self, places: dict[str, int | str]) -> None:
        source, call = self.source, self.call
        source.conditions.append(f"len(args) == {len(call.args)}")
        source.conditions.append(f"len(keywords) == {len(call.keywords)}" if call.keywords else "not keywords")
        for name, place in places.items():
            self.given[name] = source.variable(
                f"{'args' if type(place) is int else 'keywords'}[{source.constant(place)}]"
            )
            source.require_class(self.given[name], type(call.given[name]))
        if call.backend is not None:
            source.conditions.append(f"{self.given['backend']} == {source.constant(call.backend)}")
        if not call.arrays.keys() <= places.keys():
            raise NoFastPath  # A default is an array.
        variables = {name: self.given[name] for name in call.arrays}
        if self.library.guards_its_arrays:
            source.guarded_elsewhere.update(variables.values())
        for name, variable in variables.items():
            source.read_array(variable, call.arrays[name], call.views[name])
        self.finish = self.library.write_conditions(source, self.op, call, variables)
        for name in call.arrays:
            self.read_array(name)
        for name, scalar in call.scalars.items():
            if name in places:
                self.read_scalar((name, "value"), self.given[name], call.given[name], scalar)

    def read_array(self, name: str) -> None:
        source, view = self.source, self.call.views[name]
        attributes: Attributes = source.read_array(self.given[name], self.call.arrays[name], view)
        if attributes["device"] is not None:
            source.conditions.append(f"{attributes['device']} == {source.constant(view.device)}")
        for attribute in ("address", "is_contiguous"):
            self.reads[name, attribute] = str(attributes[attribute])
        for attribute in ("shape",) if view.is_contiguous else ("shape", "element_strides"):
            for axis, number in enumerate(source.axes(attributes, attribute, view.rank)):
                self.reads[name, attribute, axis] = number

    def read_scalar(self, path: tuple[Any, ...], variable: str, given: Any, scalar: Any) -> None:
        """Read what is given, whose class is required already. `scalar` is its plain value in the sample."""
        source = self.source
        if type(scalar) is tuple:
            source.conditions.append(f"len({variable}) == {len(scalar)}")
            for index, item in enumerate(given):
                item_variable = source.variable(f"{variable}[{index}]")
                source.require_class(item_variable, type(item))
                self.read_scalar((*path, index), item_variable, item, scalar[index])
        elif type(scalar) not in SYMBOLIC:
            if host.is_array(given):
                raise NoFastPath
            if given is not None:
                source.conditions.append(f"{variable} == {source.constant(given)}")
        elif type(given) is type(scalar):
            self.reads[path] = variable
        elif hasattr(given, "item") and not hasattr(given, "__len__"):  # One of NumPy's numbers.
            self.reads[path] = f"{variable}.item()"
        else:
            raise NoFastPath

    # Symbols

    def number(self, value: Any) -> str:
        """Return the variable of a symbol, or the source of a constant."""
        if type(value) is not Symbol:
            constant = self.source.constant(value)
            return f"({constant})" if constant.startswith("-") else constant
        if value.key not in self.symbols:
            if value.function is None and value.operands not in self.reads:  # It is a default.
                return self.number(self.call.read(*value.operands))
            self.symbols[value.key] = self.source.variable(self.expression(value))
        return self.symbols[value.key]

    def expression(self, symbol: Symbol) -> str:
        if symbol.function is None:
            return self.reads.get(symbol.operands) or self.number(symbol)
        return source_of(symbol.function, list(map(self.number, symbol.operands)), self.source.constant)

    def write_guard(self, guard: Guard) -> None:
        value = self.symbols.get(guard.symbol.key) or self.expression(guard.symbol)
        if type(guard.value) is bool:
            self.source.conditions.append(value if guard.value else f"not {value}")
        else:
            self.source.conditions.append(f"{value} == {self.number(guard.value)}")

    # Arrays

    def allocate(self, form: Placeholder, sample: Any) -> None:
        """Make a buffer, as an array that has each of its bytes."""
        source, strides = self.source, form.own_strides and list(map(self.number, form.own_strides))
        empty = self.library.empty_source(source, list(map(self.number, form.shape)), strides or None, str(form.dtype))
        variable = source.variable(empty)
        attributes = source.read_array(variable, sample, self.library.view(sample), is_new=True)
        self.made[form.buffer] = variable, str(attributes["address"])
        if form.is_a_view:
            self.made_as_views.add(form.buffer)

    def output(self, array: Placeholder | None, sample: Any) -> str:
        if array is None:
            return "None"
        if array.buffer.name:
            return self.given[array.buffer.name]
        self.allocate(array, sample)
        return self.made[array.buffer][0]

    def base(self, buffer: Buffer) -> tuple[str, str]:
        """Return the variable of an array that a buffer lies in, and the buffer's offset in that."""
        if buffer.name:
            return self.given[buffer.name], "0"
        if buffer in self.plan.homes:
            home = self.plan.homes[buffer]
            return self.base(home.buffer)[0], self.number(home.byte_offset)
        if buffer not in self.made:
            self.allocate(Placeholder(self.plan.symbols, buffer), self.sample.base(buffer))
        return self.made[buffer][0], "0"

    def address(self, array: Placeholder) -> str:
        buffer = array.buffer
        if buffer in self.plan.homes:
            start = self.address(self.plan.homes[buffer])
        else:
            start = self.start_of(buffer)
        offset = self.number(array.byte_offset)
        return start if offset == "0" else self.source.variable(f"{start} + {offset}")

    def start_of(self, buffer: Buffer) -> str:
        self.base(buffer)
        return self.reads[buffer.name, "address"] if buffer.name else self.made[buffer][1]

    def array_source(self, array: Placeholder) -> ArraySource:
        shape = list(map(self.number, array.shape))
        if array.is_a_view:  # An empty one has no address.
            self.source.conditions += shape
        if not array.own_strides:
            return ArraySource(self.address(array), shape, strides_source(shape), is_contiguous=None)
        strides = list(map(self.number, array.own_strides))
        test = f"{self.source.constant(layouts.is_contiguous)}({tuple_source(shape)}, {tuple_source(strides)})"
        return ArraySource(self.address(array), shape, strides, test if array.is_a_view else None)

    def array(self, array: Placeholder) -> str:
        """Return the variable of an array of the call's library."""
        base, offset = self.base(array.buffer)
        if not (array.is_a_view or array.buffer in self.made_as_views or array.buffer in self.plan.homes):
            return base
        constant = self.source.constant
        start = f"({constant(str(array.dtype))}, {offset} + {self.number(array.byte_offset)})"
        shape = tuple_source(list(map(self.number, array.shape)))
        strides = tuple_source(list(map(self.number, array.own_strides))) if array.own_strides else "None"
        return self.source.variable(f"{constant(self.library.part)}({base}, {start}, {shape}, {strides})")

    # Steps

    def action(self, step: Step) -> str | LaunchWriter:
        if isinstance(step, KernelLaunch):
            return self.launch(step)
        stream = "None" if self.sample.stream is None else self.given["stream"]
        if isinstance(step, Copy):
            arrays = f"{self.array(step.target)}, {self.array(step.source)}"
            return f"{self.source.constant(self.library.copy)}({arrays}, {stream})"
        target = step.target
        if target.own_strides or not self.source.has_addresses:
            return f"{self.source.constant(self.library.clear)}({self.array(target)}, {stream})"
        nbytes = " * ".join([*map(self.number, target.shape), str(target.itemsize)])
        return self.source.clear(self.address(target), nbytes)

    def launch(self, step: KernelLaunch) -> LaunchWriter:
        sample = self.sample.launches[step]
        writer = self.source.launch(step.program, sample)
        for slot, value, argument in zip(step.plan.slots, step.args, sample.args, strict=True):
            self.write_argument(writer, slot, slot.offset, value, argument)
        sizes = {}
        for name in SIZE_OPTIONS:
            if step.options.get(name) is not None:
                items = held_values(step.options[name])
                sizes[name] = [self.number(item if type(item) is Symbol else int(item)) for item in items]
        writer.write_sizes(sizes)
        return writer

    def write_argument(self, writer: LaunchWriter, slot: Slot, offset: int, value: Any, sample: Any) -> None:
        """Write an argument, or a part of one. `sample` is the same with real numbers and arrays."""
        array = unwrapped(value)
        if type(array) is Placeholder:
            writer.write_array(self.array_source(array), slot, offset, sample)
        elif slot.has_parts and (parts := parts_of(slot, value)) is not None:
            for part, sample_part in zip(parts, parts_of(slot, sample) or (), strict=True):
                self.write_argument(writer, part.slot, offset + part.offset, part.value, sample_part.value)
        elif any(type(item) is Symbol for item in held_values(value)):
            writer.write_number(self.numbers(value), slot, offset, sample)
        else:
            writer.write_constant(slot, offset, value)

    def numbers(self, value: Any) -> str:
        """Return the source of a number, or of a vector of them, in the class that the sample has."""
        if not isinstance(value, (tuple, list)):
            return self.number(value)
        items = tuple_source(list(map(self.numbers, value)))
        return items if type(value) is tuple else f"list({items})"


class _HostPlanWriter(_PlanWriter):
    source: HostArrayReader

    def read_array(self, name: str) -> None:
        super().read_array(name)
        if self.library.device is None and name in self.written:
            self.source.conditions.append(f"{self.as_numpy(self.given[name])}.flags.writeable")

    def as_numpy(self, variable: str) -> str:
        return self.source.as_numpy(variable, is_a_tensor=not isinstance(self.library, NumpyArrays))


class _RoundTripPlanWriter(_HostPlanWriter):
    """Has all host arrays on the device from the first step to the last, so the host can do no step."""

    addresses: dict[str, str]  # On the device, by the variables of NumPy's arrays.

    def action(self, step: Step) -> str | LaunchWriter:
        if isinstance(step, Copy) or (isinstance(step, Clear) and step.target.own_strides):
            raise NoFastPath
        if step is self.plan.steps[0]:
            self.addresses = self.begin_round_trip()
        return super().action(step)

    def start_of(self, buffer: Buffer) -> str:
        return self.addresses[self.as_numpy(self.base(buffer)[0])]

    def begin_round_trip(self) -> dict[str, str]:
        if self.made_as_views or not all(view.is_contiguous for view in self.call.views.values()):
            raise NoFastPath
        inputs, mutated = list[str](), list[str]()
        for name in self.call.arrays:
            (mutated if name in self.written else inputs).append(self.as_numpy(self.given[name]))
        outputs, workspaces = map(self.new_variables, self.sample.new_arrays())
        return self.source.begin_round_trip(inputs, mutated, outputs, workspaces)

    def new_variables(self, arrays: list[Placeholder]) -> list[str]:
        return [self.as_numpy(self.base(array.buffer)[0]) for array in arrays]


class _GenericPlanWriter(_HostPlanWriter):
    """Gives each launch whole arguments, as a caller would. It serves host arrays, and any backend with no writer."""

    source: GenericWriter

    def __init__(self, op: OpSpec, sample: Run, source: GenericWriter) -> None:
        super().__init__(op, sample, source)
        self.staging = ""  # The variable of the call's `Staging`, if it has one.
        self.arrays: dict[int, tuple[Placeholder, str]] = {}  # By `id`, each placeholder with its variable.

    def read_array(self, name: str) -> None:
        super().read_array(name)
        if self.library.device is not None:  # A backend's buffer has no address of its own.
            read_view = f"{self.source.constant(self.library.view)}({self.given[name]})"
            self.reads[name, "address"] = f"{self.source.constant(address_of)}({read_view})"

    def action(self, step: Step) -> str:
        if not self.staging and (make_staging := self.sample.staging_maker()):
            self.staging = self.source.begin_staging(make_staging, self.launch_argument(self.sample.new_arrays()))
        if isinstance(step, KernelLaunch):
            return self.whole_launch(step)
        work = super().action(step)
        if not self.staging:
            return str(work)
        return f"{self.staging}.before_host_work(*{self.launch_argument(arrays_of_host_work(step))}), {work}"

    def whole_launch(self, step: KernelLaunch) -> str:
        runs_reference, args = BACKENDS[step.program.device.backend].runs_reference, []
        for slot, value in zip(step.program.plan.slots, step.args, strict=True):
            # Otherwise an input goes as a read-only view, which a reference cannot change and no backend copies back.
            is_never_written = not (runs_reference or slot.is_written or is_writable(slot.parameter.type))
            if is_never_written and type(value) is Placeholder:
                args.append(self.array_argument(value, is_read_only=False))
            else:
                args.append(self.source.variable(self.launch_argument(value)))
        options = {name: self.launch_argument(value) for name, value in step.options.items()}
        if self.sample.stream is not None:
            options["stream"] = self.given["stream"]
        fields = {"staging": self.staging} if self.staging else {}
        if runs_reference:
            fields["outputs"] = self.launch_argument(step.outputs)
        return self.source.whole_launch(step.program, step.plan, self.sample.launches[step], args, options, fields)

    def launch_argument(self, value: Any) -> str:
        """Return the source of what `Run.argument` gives."""
        constant = self.source.constant
        if type(value) is Placeholder:
            return self.array_argument(value, is_read_only=not value.is_writable)
        if is_tensor_map(value):
            return f"{constant(value.with_array)}({self.launch_argument(value.array)})"
        if unwrapped(value) is not value:
            return f"{constant(type(value))}({self.launch_argument(value.array)})"
        if isinstance(value, dict):
            return f"{{{', '.join(f'{constant(key)}: {self.launch_argument(value[key])}' for key in value)}}}"
        if type(value) is not Symbol and isinstance(value, (tuple, list)):
            items = tuple_source(map(self.launch_argument, value))
            if type(value) is tuple:
                return items
            return f"{constant(getattr(value, '_make', type(value)))}({items})"  # A named tuple has `_make`.
        return self.number(value)

    def array_argument(self, array: Placeholder, is_read_only: bool) -> str:
        """Return the variable of an array as a launch gets it. That is the same each time, so an output is known."""
        if id(array) not in self.arrays:
            self.arrays[id(array)] = array, self.array(array)
        _, variable = self.arrays[id(array)]
        if self.library.device is not None:
            return variable
        variable = self.as_numpy(variable)
        return f"{self.source.constant(host.read_only)}({variable})" if is_read_only else variable


def _may_raise(symbol: Symbol) -> bool:
    if symbol.function in _DIVISIONS:
        return type(symbol.operands[1]) is Symbol
    return symbol.function is not None and symbol.function not in _HARMLESS and not _is_a_condition(symbol)


def _is_a_condition(symbol: Symbol) -> bool:
    """Tell whether a guard works the symbol out anyway."""
    return symbol.key in symbol.symbols.fixed and type(symbol.symbols.fixed[symbol.key]) is bool
