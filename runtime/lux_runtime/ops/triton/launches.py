"""A Triton kernel's launch as a step of a plan: its binary, its flat parameters, and the options that Triton sets."""

from __future__ import annotations

import operator
import struct
from collections.abc import Iterable, Iterator, Mapping
from math import prod
from typing import TYPE_CHECKING, Any

from ...interop.tensor_map import tensor_map
from ...interop.view import describe, held_values, pointer, with_replaced
from ...launch.kernel import program_of
from ...model.errors import ArgumentError
from ...model.signature import Pointer, Signature
from ...model.triton import ALIGNED, ALIGNMENT, CLUSTER, PROFILE_POINTER, SCRATCH, SCRATCH_POINTER, SHARED
from .. import layouts
from ..arithmetic import class_of
from ..call import CALL_OPTIONS, is_an_array
from ..placeholders import Placeholder
from ..symbols import Symbol, apply, fix, sample_of
from ..trace import Trace
from .arguments import Arguments, Descriptor, by_name, normalized
from .binaries import binaries_of
from .decorators import ByName, agreeing_with, completions

if TYPE_CHECKING:
    from ...backends.device import Device
    from . import TritonKernel
    from .binaries import Binaries

# ruff: noqa: SLF001  (the kernel has handed its call over)

_L2_PROMOTION = 128


def record_call(trace: Trace, kernel: TritonKernel, grid: Any, args: tuple[Any, ...], keywords: Any) -> None:
    """Record `kernel[grid](*args, **keywords)` in the body of a function."""
    names = [field.name for field in kernel._fields()]
    for option in CALL_OPTIONS:
        if option not in names and keywords.pop(option, None) not in (None, trace.backend):
            raise ArgumentError(f"{trace.label}: give {option}= to it, and not to {kernel._label()}")
    args, keywords = with_replaced((args, keywords), trace.symbols.own)
    for value in filter(is_an_array, held_values((args, keywords))):
        trace.check_owns(f"{kernel._label()}, which is given {describe(value)},", value)
    if trace.run:
        TritonLaunch.of_call(trace, kernel, args, keywords).record(grid)


class TritonLaunch:
    """A launch whose binary is loaded."""

    def __init__(self, trace: Trace, binaries: Binaries, device: Device, given: ByName, relied_on: ByName) -> None:
        self._trace = trace
        self._label = label = binaries.declared.label
        self.interface = interface = binaries.interface_on(device)
        calls = agreeing_with(label, interface, relied_on, completions(label, interface, given))
        copies_host_arrays = not device.reaches_host_memory
        choices = (Arguments(label, interface, call, copies_host_arrays) for call in calls)
        with trace.noting_errors():
            self.arguments, self._kernel = binaries.load(choices, device)
        self.signature: Signature = program_of(self._kernel).signature

    @classmethod
    def of_call(cls, trace: Trace, kernel: TritonKernel, args: tuple[Any, ...], keywords: Any) -> TritonLaunch:
        """Choose the device as for any kernel, and lay the call's arguments over the constants of its table."""
        binaries, info = binaries_of(kernel._family, kernel.__name__), kernel._info
        given = by_name(info.label, [field.name for field in kernel._fields()], args, keywords)
        combined = {name: fix(given[name]) for name in info.axes.combined_names if name in given}
        listed = {name: value for name, value in combined.items() if value in info.axes.values(name)}
        arrays = [value for value in held_values(given) if type(value) is Placeholder]
        dtype = tuple([(info.implementations[0].path, str(array.dtype)) for array in arrays[:1]])
        loaded = kernel.variant(**listed)._kernel(dtype, trace.backend, trace.device(), needs_code=True)
        declared: Any = program_of(loaded)  # A DeclaredProgram.
        return cls(trace, binaries, declared.device, declared.listed | given, relied_on={})

    def written_arrays(self) -> Iterator[Placeholder]:
        """Yield the arrays that the binary may write, by a pointer or by a descriptor."""
        for slot in program_of(self._kernel).plan.slots:
            value = self.arguments.values.get(slot.parameter.name)
            if slot.is_written and value is not None:
                yield value.base if type(value) is Descriptor else value

    def record(self, grid: Any) -> None:
        constants, options = self._kernel.constants, self.arguments.by_name
        x, *rest = self._sizes(grid(dict(options)) if callable(grid) else grid)
        cluster = constants[CLUSTER]
        blocks = (x * cluster, *rest)
        by_path = dict(self._flat_values())
        by_path[PROFILE_POINTER] = None
        by_path[SCRATCH_POINTER] = None
        if constants[SCRATCH]:
            by_path[SCRATCH_POINTER] = self._trace.empty(prod(blocks) * constants[SCRATCH], "uint8")

        launch_options = {"grid": blocks, "shared": constants[SHARED]}
        if cluster > 1:
            launch_options["cluster"] = cluster
        if options["launch_cooperative_grid"]:
            launch_options["cooperative"] = True
        if options["launch_pdl"]:
            launch_options["pdl"] = True
        args = tuple([by_path[parameter.name] for parameter in self.signature.parameters])
        self._trace.launch(self._kernel, args, launch_options)

    def _sizes(self, grid: Any) -> tuple[Any, ...]:
        sizes = normalized(grid if isinstance(grid, (tuple, list)) else (grid,))
        if not 1 <= len(sizes) <= 3 or any(class_of(size) is not int for size in sizes):
            need = "a grid of one to three integers, as in kernel[(blocks,)](...)"
            raise ArgumentError(f"{self._label} needs {need}; got {sample_of(sizes)}")
        return tuple(sizes)

    def _flat_values(self) -> Iterator[tuple[str, Any]]:
        for path, value in self.arguments.values.items():
            if type(value) is Descriptor:
                yield from self._parts_of(path, value)
            elif type(value) is Placeholder:
                yield path, pointer(value)
            elif self.arguments.texts[path] == "bfloat16":
                yield path, apply(_cut_to_bfloat16, value)
            else:
                yield path, value

    def _parts_of(self, path: str, descriptor: Descriptor) -> Iterator[tuple[str, Any]]:
        array, pads_with_nan = self._described_array(path, descriptor), descriptor.padding == "nan"
        if any(field.name == path and isinstance(field.type, Pointer) for field in self.signature.parameters):
            yield path, pointer(array)
        else:
            constants = self._kernel.constants
            box = [constants[f"{path}.box[{axis}]"] for axis in range(array.ndim)]
            swizzle = constants[f"{path}.swizzle"]
            yield path, tensor_map(array, box, swizzle=swizzle, l2_promotion=_L2_PROMOTION, nan_fill=pads_with_nan)
        yield f"{path}.pads_with_nan", pads_with_nan
        for axis in range(array.ndim):
            yield f"{path}.shape[{axis}]", descriptor.shape[axis]
            yield f"{path}.strides[{axis}]", descriptor.strides[axis]

    def _described_array(self, path: str, descriptor: Descriptor) -> Placeholder:
        """Return the view that a descriptor describes. Triton's code takes each of these rules for granted."""
        base: Placeholder = descriptor.base
        shape, strides = descriptor.shape, descriptor.strides
        subject = f"{self._label}: the descriptor {path}"
        if descriptor.padding not in ("zero", "nan"):
            raise ArgumentError(f'{subject} needs "zero" or "nan" for its padding; got {descriptor.padding!r}')
        is_aligned = self.arguments.has_hint(base, ALIGNED) and _are_aligned(strides[:-1], base.itemsize)
        if not is_aligned or strides[-1] != 1:
            need = f"a last stride of 1, and an address and other strides that are multiples of {ALIGNMENT} bytes"
            raise ArgumentError(f"{subject} needs {need}; got the strides {sample_of(strides)}")
        if apply(layouts.span, shape, strides) > base.span():
            raise ArgumentError(f"{subject} has the shape {sample_of(shape)}, which reaches beyond its array")
        return base.changed(shape=shape, own_strides=strides, is_a_view=True, is_whole=False)


def _cut_to_bfloat16(number: float) -> float:
    """Drop the low half of a float32, as Triton does. A launch of ours would round."""
    try:
        packed = struct.pack("<f", number)
    except (OverflowError, struct.error):
        return number  # The launch refuses it, and names the parameter.
    return float(struct.unpack("<f", bytes(2) + packed[2:])[0])


def _are_aligned(strides: Iterable[Any], itemsize: int) -> bool:
    return all(stride >= 0 and not stride * itemsize & (ALIGNMENT - 1) for stride in strides)


def call_of_a_grid(grid: Symbol, names: list[str], others: Mapping[str, Any]) -> tuple[Any, ...]:
    """Record that each launch calls its grid's function, which is new each time. `others` are what it does not give."""
    sizes = grid.symbols.record(operator.call, grid, tuple(names), tuple(others), *others.values())
    grid.symbols.values[grid.key] = None  # It holds the arrays of the traced call.
    return tuple([apply(operator.getitem, sizes, axis) for axis in range(3)])
