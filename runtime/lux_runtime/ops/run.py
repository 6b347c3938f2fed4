"""An op's checked path: one call, from its arrays to its result, or to an error that names the cause."""

import sys
from itertools import combinations
from typing import Any

from ..interop import host, resident
from ..interop.view import ArrayView, Mismatch, describe
from ..launch import capture
from ..launch.checked import Launch, check_argument, check_call, check_geometry, tensors_of
from ..launch.plan import LaunchOptions
from ..model import dtypes
from ..model.contract import ArraySpec
from ..model.errors import ArgumentError
from .layouts import ArrayLayout, alignment_of, fitted_strides, may_overlap
from .libraries import ArrayLibrary
from .tables.info import Call, OpInfo, as_result
from .tables.kernels import KernelsOn
from .tables.values import CallValues


class Run:
    """One call. Nothing is allocated, copied or written until its shapes, dtypes and sizes have passed."""

    def __init__(self, op: OpInfo, kernels: KernelsOn, call: Call, library: ArrayLibrary) -> None:
        self.op = op
        self.kernels = kernels
        self.call = call
        self.library = library
        self.launch: Launch | None = None  # Once there has been one, of some threads.
        self.views = {name: self._view(name, array) for name, array in call.arrays.items()}
        self.arrays = dict(call.arrays)  # In the end, with the copies in their places and the outputs that were made.
        self.copied: set[str] = set()
        as_contiguous = {name: ArrayLayout(str(view.dtype), view.shape) for name, view in self.views.items()}
        self.values = CallValues(op, as_contiguous, call.scalars, kernels)

    def _view(self, name: str, array: Any) -> ArrayView:
        try:
            view = self.library.view(array)
            if view.dtype not in dtypes.SIZES:
                raise Mismatch("an array of numbers", describe(array))
            if self.op.specs[name].is_written and not view.writable:
                raise Mismatch("a writable array", "a read-only one")
        except Mismatch as mismatch:
            raise ArgumentError(f"{self.op.label}: {name} {mismatch}") from None
        return view

    def result(self) -> Any:
        self.values.check_shapes()
        self._check_overlaps()
        self._fit_layouts()
        if misaligned := self.values.inputs_to_realign():
            self.copied |= misaligned
            self._fit_layouts()
        self.values.check_with_no_kernel()
        if self.values.writes_nothing():
            self._make_outputs()
        else:
            self._launch()
        return as_result([self.arrays[name] for name in self.op.output_names])

    def _fit_layouts(self) -> None:
        """Give the values the arrays' real layouts. A host array or a copy stays contiguous, as all were taken."""
        fitted = {name: self._layout(self.op.specs[name], view) for name, view in self.views.items()}
        if self.library.device is not None:
            self.values = self.values.with_layouts(fitted)

    def _layout(self, spec: ArraySpec, view: ArrayView) -> ArrayLayout:
        strides = None
        if view.has_whole_strides and spec.name not in self.copied:
            strides = fitted_strides(*self.op.stride_rule(spec), view.shape, view.element_strides)
        if strides is not None:
            return ArrayLayout(str(view.dtype), view.shape, strides, alignment_of(view.start))
        if spec.is_written:
            free_axes = ", ".join(map(str, sorted(self.op.free_axes[spec.name])))
            need = f"contiguous but for the strides of its axes {free_axes}" if free_axes else "contiguous"
            raise ArgumentError(
                f"{self.op.label}: {spec.name} is written, so it needs to be {need}, with no element twice; "
                f"got shape {view.shape} with strides of {view.byte_strides} bytes"
            )
        self.copied.add(spec.name)
        return ArrayLayout(str(view.dtype), view.shape)

    def _check_overlaps(self) -> None:
        for (first, first_view), (second, second_view) in combinations(self.views.items(), 2):
            written = [name for name in (second, first) if self.op.specs[name].is_written]
            if written and _overlap(first_view, second_view):
                other = first if written[0] == second else second
                raise ArgumentError(f"{self.op.label}: {written[0]} is written, and so must not overlap {other}")

    def _misaligned_inputs(self) -> set[str]:
        plan, found = self.values.plan, set()
        for path, name in plan.binding.arrays.items():
            if name not in self.views or name in self.copied or self.op.specs[name].is_written:
                continue
            address = self.views[name].start
            checks = plan.slots[path].checks if address else ()
            if any(check.test == "is aligned to" and address % check.operand for check in checks):
                found.add(name)
        return found

    def _launch(self) -> None:
        while misaligned := self._misaligned_inputs():
            self.copied |= misaligned
            self._fit_layouts()  # Their strides change, and with those maybe the variant.
        values, plan, program = self.values, self.values.plan, self.kernels.program
        values.check_dtypes(plan.dtypes)
        values.check_conditions(plan.conditions)
        numbers = values.numbers()
        self._check_numbers(numbers)
        values.check_index_range()
        options = values.options()
        if self.call.stream is not None and not self.library.has_current_stream:
            options["stream"] = self.call.stream
        launch_options = LaunchOptions(plan.launch.label, options)
        stream = check_geometry(plan.launch, program.reader, launch_options).stream or 0

        self._check_can_be_kept(options)
        self.arrays |= {name: self.library.copy(self.arrays[name]) for name in self.copied}
        self._make_outputs()
        arguments = self._arguments()
        launch = check_call(
            plan.launch, program.reader, plan.arguments(numbers, arguments, self.library.empty), options
        )
        for name in self.op.output_names:
            if name in plan.cleared or launch_options.is_empty:  # No output is ever left as its memory was.
                self._clear(name, arguments[name], stream)
            else:
                launch.outputs[name] = arguments[name]
        if capture.current() and "torch" in sys.modules:
            launch.tensors = tensors_of(plan.launch, launch.args, is_plain=False)
        program.bind(launch)()
        for name, array in self.call.arrays.items():
            if self.op.specs[name].is_written and not capture.current():
                self.library.finish(array, arguments[name])
        self.launch = None if launch_options.is_empty else launch

    def _check_can_be_kept(self, options: dict[str, Any]) -> None:
        """Raise if the call is in a capture, ours or its stream's, that could not keep it."""
        if capture.current():
            if self.call.stream is not None:
                raise ArgumentError(f"{self.op.label}: lux.capture cannot keep stream=: its steps run in one order")
            self.library.check_can_be_captured(self.op.label, self.copied)
        elif self.copied or any(name not in self.call.arrays for name in self.op.output_names):
            self.library.check_can_allocate(self.op.label, options.get("stream"))

    def _clear(self, name: str, argument: Any, stream: int) -> None:
        device = self.library.device
        if device is None or not capture.current():
            self.library.clear(argument, stream)
            return
        view = self.library.view(argument)  # The library's own way would run now.
        if not view.is_contiguous:
            raise ArgumentError(f"{self.op.label}: lux.capture can clear {name} only if it is contiguous")
        if view.nbytes:
            view.array = argument
            device.submit(device.fill_command(view, b"\0"))

    def _check_numbers(self, by_path: dict[str, Any]) -> None:
        plan = self.values.plan
        for path, number in by_path.items():
            if path in plan.slots:
                slot = plan.slots[path]
                try:
                    check_argument(self.kernels.program.reader, slot, number)
                except Mismatch as mismatch:
                    name = plan.numbers[path]
                    subject = path if name == slot.parameter.name else f"{path}, which is {name},"
                    raise ArgumentError(f"{plan.launch.label}: {subject} {mismatch}") from None

    def _make_outputs(self) -> None:
        for spec in self.op.contract.outputs:
            if spec.name not in self.arrays:
                self.arrays[spec.name] = self.library.empty(self.values.shape(spec), self.values.dtype(spec))

    def _arguments(self) -> dict[str, Any]:
        arguments = {}
        for name, array in self.arrays.items():
            spec = self.op.specs[name]
            arguments[name] = self.library.argument(array, self.values.lengths(spec), spec.is_written)
        return arguments


def _overlap(first: ArrayView, second: ArrayView) -> bool:
    if first.is_numpy:
        return host.overlap(first.memory, second.memory)
    if first.address is None or second.address is None:
        return resident.overlap(first, second)
    in_bytes = [((*view.shape, view.itemsize), (*view.byte_strides, 1), 1) for view in (first, second)]
    return may_overlap(second.address - first.address, *in_bytes)
