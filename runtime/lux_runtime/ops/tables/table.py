"""`Table`: an op that a contract defines. Its body checks the call against that, and makes one launch."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from enum import Enum
from operator import getitem
from typing import TYPE_CHECKING, Any

from ...backends import BACKENDS
from ...backends.device import Device
from ...interop.view import Mismatch, describe, with_replaced
from ...launch.checked import check_argument, check_geometry
from ...launch.plan import LaunchOptions
from ...launch.program import Program
from ...model import dtypes
from ...model.contract import ArraySpec
from ...model.errors import ArgumentError, LuxError
from ...model.variants import Variant
from ..arithmetic import class_of, is_none
from ..call import Argument, Call, as_result
from ..definition import Definition, plain_number
from ..layouts import ArrayLayout, fitted_strides, has_a_negative_stride
from ..placeholders import Placeholder
from ..plan import Copy, KernelLaunch, Run
from ..spec import CASTABLE
from ..symbols import apply, holds, sample_of
from ..trace import Trace
from .info import WORDS, OpInfo
from .kernels import BoundKernel, Variants, bound_kernel
from .values import CallValues

if TYPE_CHECKING:
    from inspect import Signature

_MISALIGNED = "is not aligned as the kernel needs"
_CLASSES_BY_KIND: dict[str, tuple[type, ...]] = {
    "bool": (bool, int),
    "int": (bool, int),
    "float": (bool, int, float),
    "complex": (bool, int, float, complex),
    "number": (bool, int, float, complex),
    "str": (str,),
}


class Table(Definition):
    def __init__(self, kernel: Any, table: dict[str, Any] | None) -> None:
        super().__init__((table or {}).get("backward"))
        self.variants = Variants(kernel)
        contract = self.variants.info.contract
        if contract is None or table is not None:
            from .checks import contract_for_op

            contract = contract_for_op(self.variants.info, table or {})
        op = self.op = OpInfo(self.variants.info, contract)
        self.name = op.entry_point.label
        self.label = op.label
        self.interface = op.interface
        self.input_names = tuple([spec.name for spec in contract.inputs])
        self.output_names = op.output_names
        self.mutated = tuple([spec.name for spec in contract.inputs if spec.is_written])
        self.backward_path = contract.backward
        self.is_large = contract.is_large
        self.independent_axes = contract.independent_axes()
        self.aliases = [(spec.name, name) for spec in contract.outputs for name in spec.aliases]
        self.prefers_host = bool(op.entry_point.reference)

    def read(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Call:
        call = Call(self.interface, args, keywords)
        for spec in self.op.contract.inputs:
            if call.given[spec.name] is None and not spec.is_optional:
                raise ArgumentError(f"{self.label}: {spec.name} needs an array; got None")
        call.arrays = {name: call.given[name] for name in self.op.specs if call.given.get(name) is not None}
        call.scalars = {name: self._scalar(scalar, call.given[name]) for name, scalar in self.op.scalars.items()}
        return call

    def _scalar(self, argument: Argument, value: Any) -> Any:
        if not argument.is_list:
            return self._number(argument, value)
        if not isinstance(value, (tuple, list)):
            raise ArgumentError(f"{self.label}: {argument.name} needs a sequence; got {describe(value)}")
        return tuple([self._number(argument, item) for item in value])

    def _number(self, argument: Argument, value: Any) -> Any:
        number = plain_number(value.value if isinstance(value, Enum) else value)
        if class_of(number) in _CLASSES_BY_KIND[argument.kind]:
            return number
        advice = ""
        if hasattr(value, "shape"):
            advice = ". A scalar is passed by value, so it cannot be an array, nor be traced or differentiated"
        need = WORDS[argument.kind]
        raise ArgumentError(f"{self.label}: {argument.name} needs {need}; got {describe(value)}{advice}")

    def body(self, trace: Trace, arrays: dict[str, Placeholder], scalars: dict[str, Any]) -> Any:
        return _Body(self, trace, arrays, scalars).result()

    def traced_outputs(self, call: Call, device: Callable[[], Device | None]) -> tuple[Any, int]:
        """Work on the tracer's own numbers. So no branch of the launch ties a graph to its sizes."""
        inputs = {name: call.arrays[name] for name in self.input_names if name in call.arrays}
        layouts = {name: ArrayLayout(dtypes.name_of(array.dtype), tuple(array.shape)) for name, array in inputs.items()}
        values = CallValues(self.op, layouts, call.scalars, _Kernels(self, None, device))
        values.check_while_tracing()
        outputs = [ArrayLayout(values.dtype(spec), values.shape(spec)) for spec in self.op.contract.outputs]
        return as_result(outputs), 0

    def arguments_of(self, call: Call | None) -> tuple[Argument, ...]:
        return self.op.arguments

    def casts(self, call: Call, narrow_dtype: str, takes: Callable[[Mapping[str, str]], bool]) -> dict[str, str]:
        """Cast the inputs that the kernel could not take together, and no others."""
        given = {name: dtypes.name_of(array.dtype) for name, array in call.arrays.items()}
        variant = self.variants.variant(self._common_dtype(given, narrow_dtype))
        castable = [name for name, dtype in given.items() if dtype in CASTABLE and not self.writes(name)]
        wanted = {name: self.op.dtypes.likely(self.op.specs[name], variant) for name in castable}
        return {name: dtype for name, dtype in wanted.items() if dtype in CASTABLE and dtype != given[name]}

    def _common_dtype(self, given: Mapping[str, str], narrow_dtype: str) -> str | None:
        """Return the widest dtype among the arrays that have the variant's, as far as the table lists it."""
        followers = [name for name in self.op.dtypes.followers if name in given]
        fixed = [name for name in followers if self.writes(name) or given[name] not in CASTABLE]
        if fixed or not followers:
            return self.op.dtypes.chosen_by(self.label, {name: given[name] for name in fixed})
        found = {given[name] for name in followers}
        widest = found.pop() if len(found) == 1 else "float32"
        listed = self.op.entry_point.axes.dtypes
        return next((dtype for dtype in (widest, "float32", narrow_dtype, *CASTABLE) if dtype in listed), widest)

    def may_cast(self, call: Call) -> bool:
        return any(self.casts(call, narrow_dtype, bool) for narrow_dtype in ("float16", "bfloat16"))

    def identity(self) -> tuple[str, object]:
        package, kernels = self.variants.identity()
        return package, (kernels, self.op.contract)

    def signature(self) -> Signature:
        return self.op.signature()

    def help_text(self) -> str:
        return self.op.help_text()


class _Kernels:
    """A table's kernels where one call runs. `device` gives that, or None for host arrays, once a kernel is needed."""

    program: Program  # The last that was loaded.
    size: Any = None  # While it is set, a load gives the variant that is tuned for it.

    def __init__(self, table: Table, trace: Trace | None, device: Callable[[], Device | None]) -> None:
        self._table = table
        self._trace = trace
        self._device = device
        self.variant: Callable[[str | None], Variant] = table.variants.variant

    def load(self, dtype: str | None, params: dict[str, Any]) -> BoundKernel:
        backend = self._trace.backend if self._trace else None
        self.program = self._table.variants.program(self._table.op, dtype, params, backend, self._device(), self.size)
        return bound_kernel(self._table.op, self.program)

    def ask(self, function: Callable[[], int]) -> Any:
        return self._trace.symbols.record(function) if self._trace else function()


class _Body:
    """One trace of a table. Nothing is allocated until its shapes, dtypes and sizes have passed."""

    def __init__(self, table: Table, trace: Trace, arrays: dict[str, Placeholder], scalars: dict[str, Any]) -> None:
        self.op = table.op
        self.trace = trace
        self.arrays = arrays  # In the end, with the outputs that were made.
        self.kernels = _Kernels(table, trace, trace.device)
        self.aliases = table.aliases
        self.copied: set[str] = set()
        self.values = CallValues(self.op, self._contiguous_layouts(), scalars, self.kernels)

    def result(self) -> Any:
        self.values.check_shapes()
        self._fit_layouts()
        if misaligned := self.values.inputs_to_realign():
            self._copy(misaligned, _MISALIGNED)
        self.values.check_with_no_kernel()
        if self.trace.run and not self.values.writes_nothing():
            if not (self.op.is_tuned() and self._launch_as_tuned(self.trace.run)):
                self._check_launch(self.trace.run)
                self._launch()
        else:
            self._make_outputs()
            for name in self.copied:  # It counts in the size of a workspace.
                self.trace.empty(self.arrays[name].shape, self.arrays[name].dtype)
        return as_result([self.arrays[name] for name in self.op.output_names])

    def _launch_as_tuned(self, run: Run) -> bool:
        """Launch the variant that a record picks, and tell whether it took the call. If not, the default still may."""
        from ...package.tuning import tuner

        plan, tune_by = self.trace.plan, self.op.contract.tune_by
        step_count, is_on_trial = len(plan.steps), tuner.get() is not None
        self._pick_by(self.values.of(tune_by.tree, tune_by.text) if tune_by else 0)
        try:
            with self.trace.noting_errors():
                unmet = [rule.text for rule in self.values.plan.conditions if not self.values.of(rule.tree, rule.text)]
                if is_on_trial or not unmet:
                    self._check_launch(run)
                    self._launch()
                    return True
            refusal = f"it requires {unmet[0]}"
        except LuxError as error:
            if is_on_trial:
                raise
            refusal = str(error)
        plan.reasons.append(f"the default runs in its place: {refusal}")
        del plan.steps[step_count:]
        self._pick_by(None)
        return False

    def _pick_by(self, size: Any) -> None:
        self.kernels.size = size
        self.values = self.values.with_layouts(self.values.layouts)  # It forgets the kernel that it has loaded.

    def _contiguous_layouts(self) -> dict[str, ArrayLayout]:
        return {name: ArrayLayout(str(array.dtype), array.shape) for name, array in self.arrays.items()}

    def _fit_layouts(self) -> None:
        """Give the values the arrays' layouts. A GPU gets copies of host arrays anyway, so those are contiguous."""
        fitted = {name: self._layout(self.op.specs[name], array) for name, array in self.arrays.items()}
        if self.trace.run and self.trace.device() is None:
            self.copied |= {name for name, array in self.arrays.items() if not array.is_contiguous}
        else:
            self.values = self.values.with_layouts(fitted)

    def _layout(self, spec: ArraySpec, array: Placeholder) -> ArrayLayout:
        if spec.name not in self.copied:
            if array.is_contiguous:
                return ArrayLayout(str(array.dtype), array.shape, None, array.alignment)
            strides = apply(fitted_strides, self.op.stride_rule(spec), array.shape, array.stride())
            is_reversed = not spec.is_written and holds(has_a_negative_stride, array.shape, array.stride())
            if not (is_reversed or holds(is_none, strides)):
                each_stride = tuple([apply(getitem, strides, axis) for axis in range(len(spec.axes))])
                return ArrayLayout(str(array.dtype), array.shape, each_stride, array.alignment)
            if spec.is_written:
                raise self._cannot_be_written(spec, array)
        self.copied.add(spec.name)
        return ArrayLayout(str(array.dtype), array.shape)

    def _cannot_be_written(self, spec: ArraySpec, array: Placeholder) -> ArgumentError:
        free_axes = ", ".join(map(str, sorted(self.op.free_axes[spec.name])))
        need = f"contiguous but for the strides of its axes {free_axes}" if free_axes else "contiguous"
        strides = tuple([stride * array.itemsize for stride in array.stride()])
        return ArgumentError(
            f"{self.op.label}: {spec.name} is written, so it needs to be {need}, with no element twice; "
            f"got shape {array.shape} with strides of {strides} bytes"
        )

    def _misaligned_inputs(self) -> set[str]:
        bound, found = self.values.plan, set()
        for path, name in bound.binding.arrays.items():
            if name in self.arrays and name not in self.copied and not self.op.specs[name].is_written:
                checks = bound.slots[path].checks if path in bound.slots else ()
                needs = [check.operand for check in checks if check.test == "is aligned to"]
                if not all(map(self.arrays[name].is_aligned_to, needs)):
                    found.add(name)
        return found

    def _endangered_inputs(self) -> set[str]:
        """Return the inputs that are outputs too, and that would not last until the kernel has read them."""
        cleared = self.values.plan.cleared
        is_in_place = self.trace.device() is not None and BACKENDS[self.kernels.program.device.backend].takes_aliases
        found = set()
        for output, name in self.aliases:
            are_given = output in self.arrays and name in self.arrays
            if are_given and (output in cleared or not is_in_place) and self.arrays[name].overlaps(self.arrays[output]):
                found.add(name)
        return found

    def _copy(self, names: set[str], reason: str) -> None:
        """Have the kernel get copies of some inputs. Their strides change, and with those maybe the variant."""
        self.trace.plan.reasons += [f"{name} of {self.op.label} {reason}" for name in sorted(names)]
        self.copied |= names
        self._fit_layouts()

    def _check_launch(self, run: Run) -> None:
        if endangered := self._endangered_inputs():
            self._copy(endangered, "is also an output, which this launch cannot write in place")
        while misaligned := self._misaligned_inputs():
            self._copy(misaligned, _MISALIGNED)
        values, bound, reader = self.values, self.values.plan, self.kernels.program.reader
        values.check_dtypes(bound.dtypes)
        values.check_conditions(bound.conditions)
        for path, number in values.numbers().items():
            try:
                if path in bound.slots:
                    check_argument(reader, bound.slots[path], with_replaced(number, sample_of))
            except Mismatch as mismatch:
                name = bound.numbers[path]
                subject = path if name == bound.slots[path].parameter.name else f"{path}, which is {name},"
                raise ArgumentError(f"{bound.launch.label}: {subject} {mismatch}") from None
        values.check_index_range()
        check_geometry(bound.launch, reader, LaunchOptions(bound.launch.label, run.options(values.options())))

    def _launch(self) -> None:
        trace, bound, options = self.trace, self.values.plan, self.values.options()
        copies = {name: trace.copy(self.arrays[name]) for name in sorted(self.copied)}
        self._make_outputs()
        arguments = {name: self._argument(name, array) for name, array in (self.arrays | copies).items()}
        args = bound.arguments(self.values.numbers(), arguments, trace.empty)
        launch = KernelLaunch(self.kernels.program, bound.launch, args, options)
        launch.relied_on = self.values.names_read
        sizes = options.get("threads", options.get("grid"))
        has_no_threads = 0 in (sizes if isinstance(sizes, tuple) else (sizes,))
        for name in self.op.output_names:
            if name in bound.cleared or has_no_threads:  # No output is ever left as its memory was.
                trace.cleared(arguments[name])
            else:
                launch.outputs[name] = arguments[name]
        trace.add_step(launch)
        for name, copy in copies.items():
            if self.op.specs[name].is_written:
                trace.add_step(Copy(self.arrays[name], copy))

    def _make_outputs(self) -> None:
        for spec in self.op.contract.outputs:
            if spec.name not in self.arrays:
                self.arrays[spec.name] = self.trace.empty(self.values.shape(spec), self.values.dtype(spec))

    def _argument(self, name: str, array: Placeholder) -> Placeholder:
        """Return what the launch is given for an array. A reference sees the shape, with one axis for a `*name`."""
        spec = self.op.specs[name]
        is_a_reference = BACKENDS[self.kernels.program.device.backend].runs_reference
        if is_a_reference and len(array.shape) != len(spec.axes):
            array = array.reshape(self.values.lengths(spec))
        return array.changed(is_writable=spec.is_written)
