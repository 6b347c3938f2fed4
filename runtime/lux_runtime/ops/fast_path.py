"""An op's fast path: its contract as Python source, in front of the backend's own source for the launch.

Like a launch's, it only accepts. It declines all else, and the checked path has the messages. For `softmax.op(x)`
on a PyTorch tensor, its conditions begin about like this:

    len(args) == 1 and not keywords and type(v2 := args[0]) is Tensor and is_float_tensor(v2) and ...
    and len(v7 := v2.shape) == 2 and (v8 := v7[0]) and (v9 := v7[1]) and (grid := v8) and ...
    and (v20 := empty((v8, v9), (v9, 1), float32)) and ...
"""

from collections.abc import Callable
from functools import partial
from itertools import combinations
from typing import Any

from ..interop import cuda_objects
from ..launch.checked import Launch
from ..launch.fast_source import MAX_SMALL_INT, Attributes, LaunchWriter, NoFastPath, first_made
from ..model.contract import NAMED_AXES, ArraySpec, Node
from . import layouts
from .run import Run
from .tables.expressions import source_of
from .tables.info import MULTIPROCESSORS

FastPath = Callable[[tuple[Any, ...], dict[str, Any]], Any]


def generate(run: Run, launch: Launch, fallback: FastPath | None) -> FastPath | None:
    """Return a function for calls like `run`. It passes others to `fallback`, or else returns NotImplemented."""
    writers = run.kernels.program.launch_writers(launch)
    return first_made(writers, lambda source: _OpWriter(run, launch, source).function(fallback))


class _OpWriter:
    def __init__(self, sample: Run, launch: Launch, source: LaunchWriter) -> None:
        self.sample = sample
        self.op = sample.op
        self.plan = sample.values.plan
        self.library = sample.library
        self.options = launch.options.given
        self.source = source
        self.given: dict[str, str] = {}  # By name, the variable of each argument and of each output that is made.
        self.names: dict[str, str] = {}  # By the name of an axis, a scalar or a value, its source.
        self.stars: dict[str, list[str]] = {}  # The lengths that each stands for.
        self.attributes: dict[str, Attributes] = {}  # By array.
        self.shapes: dict[str, list[str]] = {}
        # For an array that has free axes: whether it is contiguous, and else what `fitted_strides` gave.
        self.strides: dict[str, tuple[str, str]] = {}

    def function(self, fallback: FastPath | None) -> FastPath:
        source, contract, call = self.source, self.op.contract, self.sample.call
        self.read_arguments()
        specs = [self.op.specs[name] for name in call.arrays]
        variables = [self.given[name] for name in call.arrays]
        self.library.write_conditions(source, self.op, self.sample.kernels, call.arrays, variables)
        for spec in specs:
            self.read_array(spec)
        self.read_axes(specs)
        self.write_overlaps(specs)
        self.write_contract()
        if self.plan.narrow_size:
            self.write_index_ranges()
        source.write_options(follows_environment=False)
        # Last, so that a call that is declined has most likely allocated nothing.
        for spec in contract.outputs:
            if spec.name not in call.arrays:
                self.make_output(spec)
        for path, name in self.plan.binding.arrays.items():
            if name in self.sample.arrays:
                slot, offset = self.plan.slots[path], self.plan.offsets[path]
                source.write_argument(self.given[name], slot, offset, self.sample.arrays[name])

        stream = f"{source.constant(cuda_objects.stream_handle)}(stream)" if "stream" in self.options else "0"
        zeroed = [self.given[name] for name in self.plan.cleared]
        before = [f"{source.constant(self.library.clear)}({variable}, {stream})" for variable in zeroed]
        written = [self.given[spec.name] for spec in specs if spec.is_written]
        after = self.library.finish_source(source, written) if written else []
        result = ", ".join(self.given[name] for name in self.op.output_names) or "None"
        return source.op_function(fallback, before, after, result)

    def read_arguments(self) -> None:
        source, call = self.source, self.sample.call
        _, names, _, spellings = self.op.interface
        source.conditions.append(f"len(args) == {len(call.args)}")
        source.conditions.append(f"len(keywords) == {len(call.keywords)}" if call.keywords else "not keywords")
        sources = {name: f"args[{position}]" for position, name in enumerate(names[: len(call.args)])}
        sources |= {dict(spellings)[keyword]: f"keywords[{source.constant(keyword)}]" for keyword in call.keywords}
        for name, expression in sources.items():
            self.given[name] = source.variable(expression)
            source.require_class(self.given[name], type(call.given[name]))
        if call.backend is not None:
            source.conditions.append(f"{self.given['backend']} == {source.constant(call.backend)}")
        if call.stream is not None and self.library.has_current_stream:
            raise NoFastPath
        for name, scalar in call.scalars.items():
            self.names[name] = self.read_scalar(name, scalar) if name in sources else source.constant(scalar)

    def read_scalar(self, name: str, scalar: Any) -> str:
        source, variable, given = self.source, self.given[name], self.sample.call.given[name]
        if isinstance(scalar, tuple):
            source.conditions.append(f"tuple(map(type, {variable})) == {source.constant(tuple(map(type, scalar)))}")
            return source.variable(f"tuple({variable})")
        if type(given) is type(scalar):
            return variable
        if hasattr(given, "item") and not hasattr(given, "__len__"):  # One of NumPy's numbers.
            return source.variable(f"{variable}.item()")
        raise NoFastPath

    def read_array(self, spec: ArraySpec) -> None:
        source, name = self.source, spec.name
        attributes = source.read_array(self.given[name], self.sample.call.arrays[name], self.sample.views[name])
        if attributes["device"] is not None:  # It may fill nothing, and so have no check of a launch.
            source.conditions.append(f"{attributes['device']} == {source.constant(self.sample.views[name].device)}")
        self.shapes[name] = source.axes(attributes, "shape", self.sample.views[name].rank)
        fits = str(attributes["is_contiguous"])
        if self.op.free_axes[name]:
            is_contiguous = source.variable(fits)
            fitted_strides = source.constant(partial(layouts.fitted_strides, *self.op.stride_rule(spec)))
            fitted = f"{fitted_strides}({attributes['shape']}, tuple({attributes['element_strides']}))"
            fits = source.variable(f"({is_contiguous} or {fitted})")
            if name not in self.sample.copied:
                self.strides[name] = is_contiguous, fits
        if name in self.sample.copied:
            attributes = self.copy(spec, fits)
        else:
            source.conditions.append(fits)
        self.attributes[name] = attributes

    def copy(self, spec: ArraySpec, fits: str) -> Attributes:
        """Copy an input whose layout does not fit. A call that has an overlap to check gets no such fast path."""
        if any(self.op.specs[name].is_written for name in self.sample.call.arrays):
            raise NoFastPath
        source, copy = self.source, self.sample.arrays[spec.name]
        source.conditions.append(f"not {fits}")
        self.given[spec.name] = source.variable(f"{source.constant(self.library.copy)}({self.given[spec.name]})")
        return source.read_array(self.given[spec.name], copy, self.library.view(copy), is_new=True)

    def read_axes(self, specs: list[ArraySpec]) -> None:
        """Take each axis from the first input that has it. Then require every array to agree with its shape."""
        source, defining = self.source, set()
        for spec in specs:
            groups = layouts.grouped(self.shapes[spec.name], spec.star, len(spec.axes))
            for index, (axis, lengths) in enumerate(zip(spec.axes, groups, strict=True)):
                is_new = axis[0] in NAMED_AXES and axis[1] not in self.names
                if is_new and spec in self.op.contract.inputs:
                    variables = self.stars[axis[1]] = [source.variable(length) for length in lengths]
                    self.names[axis[1]] = " * ".join(variables) or "1"
                    defining.add((spec.name, index))
        for name in self.op.contract.axis_names():  # Only inputs that are None have these.
            self.names.setdefault(name, "0")
            self.stars.setdefault(name, ["0"])
        for spec in specs:
            groups = layouts.grouped(self.shapes[spec.name], spec.star, len(spec.axes))
            for index, (axis, lengths) in enumerate(zip(spec.axes, groups, strict=True)):
                if (spec.name, index) not in defining:
                    pairs = zip(lengths, self.lengths(axis), strict=True)
                    source.conditions += [f"{length} == {wanted}" for length, wanted in pairs]

    def lengths(self, axis: Node) -> list[str]:
        return self.stars[axis[1]] if axis[0] == "star" else [self.expression(axis)]

    def expression(self, tree: Node) -> str:
        return source_of(tree, self.leaf, self.source.constant)

    def leaf(self, leaf: Node) -> str:
        kind, name = leaf[:2]
        if kind in NAMED_AXES:
            return self.named(name)
        spec = self.op.specs[name]
        is_none = spec.is_optional and name not in self.sample.arrays
        if kind == "stride" and not is_none:
            return self.stride(spec, leaf[2])
        if kind == "alignment" and name in self.sample.call.arrays and name not in self.sample.copied:
            return f"{self.source.constant(layouts.alignment_of)}({self.attributes[name]['address']})"
        return self.source.constant(self.sample.values.of(leaf, name))  # It is the same for all calls of this kind.

    def stride(self, spec: ArraySpec, index: int) -> str:
        later_axes = spec.axes[index % len(spec.axes) + 1 :]
        if_contiguous = " * ".join(length for axis in later_axes for length in self.lengths(axis)) or "1"
        if spec.name not in self.strides:
            return if_contiguous
        is_contiguous, fitted = self.strides[spec.name]
        return f"{if_contiguous} if {is_contiguous} else {fitted}[{index}]"

    def named(self, name: str) -> str:
        if name in self.names:
            return self.names[name]
        if name == MULTIPROCESSORS and name in self.op.kernel_names:  # A green context has fewer.
            count = self.source.constant(self.sample.kernels.program.device.multiprocessors)
            self.names[name] = self.source.variable(f"{count}()")
            return self.names[name]
        if name not in self.op.values:
            return self.source.constant(self.sample.values.of_name(name))
        # If it fails here, though no branch needs it, the call is declined.
        self.names[name] = self.source.variable(self.expression(self.op.values[name].tree))
        return self.names[name]

    def write_overlaps(self, specs: list[ArraySpec]) -> None:
        for first, second in combinations(specs, 2):
            if not (first.is_written or second.is_written):
                continue
            one, other = self.attributes[first.name], self.attributes[second.name]
            if first.name in self.strides or second.name in self.strides:
                both = [self.described(spec.name) for spec in (first, second)]
                distance = f"{other['address']} - {one['address']}"
                condition = f"not {self.source.constant(layouts.may_overlap)}({distance}, {', '.join(both)})"
            else:
                is_before = f"{one['address']} + {one['nbytes']} <= {other['address']}"
                condition = f"({is_before} or {other['address']} + {other['nbytes']} <= {one['address']})"
            self.source.conditions.append(condition)

    def described(self, name: str) -> str:
        attributes = self.attributes[name]
        return f"({attributes['shape']}, tuple({attributes['element_strides']}), {self.sample.views[name].itemsize})"

    def write_contract(self) -> None:
        source, values = self.source, self.sample.values
        for condition in (*self.op.early_conditions, *self.plan.conditions):
            source.conditions.append(self.expression(condition.tree))
        for name, value in values.params.items():
            variable = source.variable(self.named(name))
            source.require_class(variable, type(value))
            source.conditions.append(f"{variable} == {source.constant(value)}")
        # A call that writes nothing launches nothing. It is left to the checked path.
        written = [spec for spec in self.op.contract.arrays if spec.is_written and spec.name in self.sample.arrays]
        with_elements = next(spec for spec in written if 0 not in values.shape(spec))
        source.conditions += [length for axis in with_elements.axes for length in self.lengths(axis)]
        for path, name in self.plan.numbers.items():
            slot, offset = self.plan.slots[path], self.plan.offsets[path]
            source.write_number(f"({self.named(name)})", slot, offset, values.of_name(name))
        options = {name: self.expression(expression.tree) for name, expression in self.plan.options.items()}
        if "stream" in self.options:
            options["stream"] = self.given["stream"]
        source.conditions += [f"({name} := {option}) is not None" for name, option in options.items()]

    def write_index_ranges(self) -> None:
        """Leave large arrays to the checked path."""
        spans = []
        for spec in self.op.contract.arrays:
            if spec.name in self.sample.arrays:
                lengths = [" * ".join(self.lengths(axis)) or "1" for axis in spec.axes]
                spans.append(" * ".join(lengths) or "1")
                if spec.name in self.strides:
                    is_contiguous, fitted = self.strides[spec.name]
                    strides = [f"{fitted}[{axis}]" for axis in range(len(lengths))]
                    if spec.is_written:  # Only such an array may have a negative stride.
                        strides = [f"({stride} if {stride} > 0 else 0 - {stride})" for stride in strides]
                    reaches = [f"({length} - 1) * {stride}" for length, stride in zip(lengths, strides, strict=True)]
                    spans.append(f"(0 if {is_contiguous} else 1 + {' + '.join(reaches)})")
        self.source.conditions += [f"{span} <= {MAX_SMALL_INT}" for span in dict.fromkeys(spans)]

    def make_output(self, spec: ArraySpec) -> None:
        source, array, lengths = self.source, self.sample.arrays[spec.name], []
        for axis in spec.axes:
            if axis[0] == "star" or (axis[0] == "name" and axis[1] in self.stars):
                lengths += self.lengths(axis)
            else:
                lengths.append(source.variable(self.expression(axis)))
                source.require_class(lengths[-1], int)
                source.conditions.append(f"{lengths[-1]} >= 0")
        self.given[spec.name] = source.variable(self.library.empty_source(source, lengths, self.plan.dtypes[spec.name]))
        source.read_array(self.given[spec.name], array, self.library.view(array), is_new=True)
