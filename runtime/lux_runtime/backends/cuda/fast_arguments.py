"""The part of a fast path that checks the arguments, and gives the values of a parameter block."""

from __future__ import annotations

import ctypes
import struct
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import proxy

from ...interop import cuda_objects
from ...interop.view import (
    ADDRESS_BYTES,
    SAME_FOR_ONE_DTYPE,
    ArrayView,
    FastReader,
    is_tensor_map,
    tuple_source,
    unwrapped,
)
from ...launch.checked import Launch, check_argument
from ...launch.fast_source import ArraySource, Attributes, LaunchWriter, NoFastPath, PathWriter, fast_reader_of
from ...launch.plan import Slot
from ...launch.program import Program
from ...launch.values import enum_limit, struct_code
from ...model import dtypes
from ...model.signature import BitField, Scalar, Strided, is_class
from . import driver

if TYPE_CHECKING:
    from ...launch.structs import StructItem


class ArrayReader(PathWriter):
    """Reads the arrays of a fast path, each once, and notes their streams."""

    def __init__(self, context: driver.Context) -> None:
        super().__init__()
        self.context = context
        self.ordinal = context.ordinal
        self.current_streams: dict[object, str] = {}  # An expression for each library among the arrays.
        self.has_device_arrays = False
        self._arrays: dict[str, Attributes] = {}  # Those that have been read, by their variables.

    def read_array(self, name: str, array: Any, view: ArrayView, is_new: bool = False) -> Attributes:
        if name in self._arrays:
            return self._arrays[name]
        reader = fast_reader_of(array)
        address = f"p{len(self._arrays)}"
        words = {key: self.constant(value) for key, value in reader.values.items()}
        words |= {"array": name, "device": str(self.ordinal)}
        attributes: Attributes = {key: expression.format(**words) for key, expression in reader.attributes.items()}
        if not is_new and name not in self.guarded_elsewhere:
            self.conditions.append(reader.guard.format(**words))
        shape = attributes["shape"]
        attributes = self.read_attributes(name, reader, attributes, array, view)
        if name in self.guarded_elsewhere and "tensor" not in attributes:
            self.conditions.append(f"not {name}.is_nested")  # The launcher's own reading fails for such a one.
        assigned = f"({address} := {attributes['address']})"
        if is_new:
            self.conditions.append(f"{assigned} is not None")
        else:
            self.conditions.append(reader.address_guard.format(address=assigned, **words))
        attributes |= dict.fromkeys(SAME_FOR_ONE_DTYPE)
        attributes["address"] = address
        attributes["last_axis_bytes"] = _last_axis_bytes(view, f"{shape}[-1]")
        if is_new or name in self.guarded_elsewhere or driver.device_count() == 1:
            attributes["device"] = None
        if view.stream and view.stream.is_default:
            self.has_device_arrays = True
        elif view.stream:
            self.current_streams[view.stream.current] = reader.stream.format(**words)
        self._arrays[name] = attributes
        return attributes

    def read_attributes(
        self, name: str, reader: FastReader, attributes: Attributes, array: Any, view: ArrayView
    ) -> Attributes:
        """Return the expressions of an array's attributes. A launcher may have a quicker way than these."""
        return attributes


class ArgumentWriter(LaunchWriter):
    def __init__(self, source: ArrayReader, program: Program, sample: Launch) -> None:
        self.source: ArrayReader = proxy(source)  # It holds this, and a cycle would keep the sample's arrays alive.
        self.reader = program.reader
        self.is_empty = sample.options.is_empty
        self.tensors: dict[str, bool] = {}  # By the variable of each of PyTorch's, whether it is written.
        self._values: list[tuple[int, str, str]] = []
        self._shared_bytes: dict[int, list[str]] = {}  # By offset, what each bit-field adds to that byte.
        # The parameter block, with just its constants, such as the defaults of fields that the sample leaves out.
        self._defaults = bytearray(program.plan.parameter_bytes)
        for slot, value in zip(program.plan.slots, sample.values, strict=True):
            defaults = getattr(value, "defaults", b"")
            self._defaults[slot.offset : slot.offset + len(defaults)] = defaults

    def values(self) -> list[tuple[int, str, str]]:
        """List the offset, the code of the struct module and the expression of each value. All else is zero."""
        values = list(self._values)
        for offset, bits in self._shared_bytes.items():
            default = [str(self._defaults[offset])] if self._defaults[offset] else []
            values.append((offset, "B", " | ".join(bits + default)))
        return values + self._defaults_between(values)

    def _defaults_between(self, values: list[tuple[int, str, str]]) -> list[tuple[int, str, str]]:
        """Return one constant for each gap between the values that is not all zeros."""
        taken = sorted((offset, offset + struct.calcsize(f"<{code}")) for offset, code, _ in values)
        starts = [0, *(end for _, end in taken)]
        ends = [*(start for start, _ in taken), len(self._defaults)]
        constants = []
        for start, end in zip(starts, ends, strict=True):
            if gap := bytes(self._defaults[start:end]).rstrip(b"\0"):
                constants.append((start, f"{len(gap)}s", repr(gap)))
        return constants

    def write_argument(self, name: str, slot: Slot, offset: int, argument: Any) -> None:
        """Check the variable `name`, which is like `argument`, and put it into the parameter block."""
        checked = check_argument(self.reader, slot, argument, self.is_empty)
        type_ = slot.parameter.type
        if argument is None:
            self.source.conditions.append(f"{name} is None")
        elif is_tensor_map(argument):
            self._write_tensor_map(name, slot, offset, argument, checked)
        elif isinstance(checked, ArrayView):
            self._write_pointer(name, slot, offset, argument, checked)
        elif type(checked) is bytes:
            self._write_value(name, slot, offset, argument)
        elif isinstance(type_, Strided):
            self._write_strided(name, slot, type_, offset, argument, view=checked.resources[0][2])
        elif slot.has_parts and (type(argument) is dict or isinstance(argument, (tuple, list))):
            from ...launch.structs import parts_of

            self._write_parts(name, offset, argument, parts_of(slot, argument) or [])
        else:
            raise NoFastPath

    def write_constant(self, slot: Slot, offset: int, value: Any) -> None:
        checked = check_argument(self.reader, slot, value)
        if value is not None and type(checked) is not bytes:
            raise NoFastPath
        for index, byte in enumerate(checked if value is not None else b"", offset):
            self._defaults[index] |= byte  # Bit-fields share their bytes.

    def write_number(self, expression: str, slot: Slot, offset: int, number: Any) -> None:
        if not _has_unknown_sign(slot) and (code := struct_code(slot.parameter.type, number)):
            self._values.append((offset, code, expression))
        else:
            self.write_argument(self.source.variable(expression), slot, offset, number)

    def write_array(self, array: ArraySource, slot: Slot, offset: int, argument: Any) -> None:
        type_, view = slot.parameter.type, self.reader.array(unwrapped(argument))
        assert view is not None
        attributes: Attributes = {
            **dict.fromkeys((*SAME_FOR_ONE_DTYPE, "device")),
            "address": array.address,
            "is_contiguous": array.is_contiguous,
            "nbytes": " * ".join((*array.shape, str(view.itemsize))),
            "shape": tuple_source(array.shape),
            "last_axis_bytes": _last_axis_bytes(view, array.shape[-1]) if array.shape else None,
        }
        if is_tensor_map(argument):
            layout = array.shape, array.strides, self.source.constant(argument.tiling)
            self._write_encoded(slot, offset, attributes, view, *layout)
        elif isinstance(type_, Strided):
            self._write_accessor(slot, type_, offset, attributes, array.shape, array.strides)
        else:
            self._values.append((offset, "Q", array.address))
            self.source.write_checks(
                slot.checks if unwrapped(argument) is argument else slot.pointer_checks(), attributes
            )

    def _write_value(self, name: str, slot: Slot, offset: int, argument: Any) -> None:
        type_ = slot.parameter.type
        self.source.require_class(name, type(argument))
        if code := struct_code(type_, argument):
            if _has_unknown_sign(slot) and type(argument) is int:
                self.source.conditions += [f"{name} >= 0", f"{name} <= {enum_limit(slot.size)}"]
            self._values.append((offset, code, name))
            return
        if is_class(type_) and isinstance(argument, ctypes.Structure):  # Its class tells its layout.
            packed = f"bytes({name})"
        elif is_class(type_) and type(argument).__name__ == "void":  # A NumPy record's dtype tells its layout.
            self.source.conditions.append(f"{name}.dtype == {self.source.constant(argument.dtype)}")
            packed = f"{name}.tobytes()"
        elif is_class(type_) and type(argument).__name__ == "ndarray":
            self.source.conditions += [
                f"{name}.dtype == {self.source.constant(argument.dtype)}",
                f"{name}.nbytes == {slot.size}",
            ]
            packed = f"{name}.tobytes()"
        else:
            packed = f"{self.source.constant(partial(check_argument, self.reader, slot))}({name})"
        if isinstance(type_, BitField):
            packed = self.source.variable(packed)
            for index in range(slot.size):
                self._shared_bytes.setdefault(offset + index, []).append(f"{packed}[{index}]")
        else:
            self._values.append((offset, f"{slot.size}s", packed))

    def _write_parts(self, name: str, offset: int, argument: Any, parts: list[StructItem]) -> None:
        """Write a dict or a sequence. A dict that has the sample's keys, and as many, has no other."""
        self.source.require_class(name, type(argument))
        self.source.conditions.append(f"len({name}) == {len(argument)}")
        for part in parts:
            if part.key is None:
                part_name = name
            elif isinstance(part.key, int) and part.key >= len(argument):  # What a short `dim3` is filled with.
                part_name = self.source.variable(self.source.constant(part.value))
            else:
                part_name = self.source.variable(f"{name}[{self.source.constant(part.key)}]")
            self.write_argument(part_name, part.slot, offset + part.offset, part.value)

    def _write_pointer(self, name: str, slot: Slot, offset: int, argument: Any, view: ArrayView) -> None:
        checks, array = slot.checks, unwrapped(argument)
        if array is not argument:
            self.source.require_class(name, type(argument))
            checks, name = slot.pointer_checks(), self.source.variable(f"{name}.array")
        attributes = self._read_array(name, slot, array, view)
        self._values.append((offset, "Q", str(attributes["address"])))
        self.source.write_checks(checks, attributes)

    def _read_array(self, name: str, slot: Slot, array: Any, view: ArrayView) -> Attributes:
        if cuda_objects.library_of(array) == "torch":
            self.tensors[name] = self.tensors.get(name, False) or slot.is_written
        return self.source.read_array(name, array, view)

    def _write_tensor_map(self, name: str, slot: Slot, offset: int, argument: Any, view: ArrayView) -> None:
        """Write a map of an array of the sample's rank."""
        source = self.source
        source.require_class(name, type(argument))
        attributes = self._read_array(source.variable(f"{name}.array"), slot, argument.array, view)
        shape, strides = (source.axes(attributes, key, view.rank) for key in ("shape", "element_strides"))
        self._write_encoded(slot, offset, attributes, view, shape, strides, f"{name}.tiling")

    def _write_encoded(
        self,
        slot: Slot,
        offset: int,
        attributes: Attributes,
        view: ArrayView,
        shape: list[str],
        strides: list[str],
        tiling: str,
    ) -> None:
        """Write a tensor map. Its encoding has its own checks, and a cache."""
        from .tensor_maps import encode

        self.source.write_checks(slot.checks, attributes)
        for_this_dtype = self.source.constant(partial(encode, self.source.context, view.dtype, slot.is_written))
        arguments = tuple_source(shape), tuple_source(strides), tiling, str(attributes["address"])
        self._values.append((offset, f"{slot.size}s", f"{for_this_dtype}({', '.join(arguments)})"))

    def _write_strided(self, name: str, slot: Slot, type_: Strided, offset: int, array: Any, view: ArrayView) -> None:
        """Write an accessor, for arrays of the sample's rank."""
        source, attributes = self.source, self._read_array(name, slot, array, view)
        sizes = list(map(source.variable, source.axes(attributes, "shape", view.rank)))
        strides = list(map(source.variable, source.axes(attributes, "element_strides", view.rank)))
        self._write_accessor(slot, type_, offset, attributes, sizes, strides)

    def _write_accessor(
        self, slot: Slot, type_: Strided, offset: int, attributes: Attributes, sizes: list[str], strides: list[str]
    ) -> None:
        self.source.write_checks(slot.checks, attributes | _layout_attributes(sizes, strides))
        self._values.append((offset + type_.address_at, "Q", str(attributes["address"])))
        code = dtypes.STRUCT_CODES[type_.index_dtype]
        held_sizes = [size for size, fixed in zip(sizes, type_.shape, strict=False) if fixed is None]
        for offsets, values in ((type_.sizes_at, held_sizes), (type_.strides_at, strides)):
            self._values += [(offset + at, code, value) for at, value in zip(offsets, values, strict=False)]
        if type_.rank_at is not None:
            self._values.append((offset + type_.rank_at, "i", str(len(sizes))))
        if type_.captured_at is not None:
            second_element = f"{attributes['address']} + {type_.element.size}"
            self._values.append((offset + type_.address_at + ADDRESS_BYTES, "Q", second_element))
            self._values.append((offset + type_.captured_at, "B", "1"))


def _last_axis_bytes(sample: ArrayView, last_length: str) -> str | None:
    return None if sample.last_axis_bytes is None else f"{last_length} * {sample.itemsize}"


def _has_unknown_sign(slot: Slot) -> bool:
    return isinstance(slot.parameter.type, Scalar) and slot.parameter.type.has_unknown_sign


def _layout_attributes(sizes: list[str], strides: list[str]) -> Attributes:
    """Return expressions that fail their checks where `ArrayView` would. A size out of range fails to be packed."""
    distances = [f"({size} - 1) * abs({stride})" for size, stride in zip(sizes, strides, strict=True)]
    column_major = [f"{stride} == {' * '.join(['1', *sizes[:axis]])}" for axis, stride in enumerate(strides)]
    negative = [f"{stride} < 0" for stride in strides]
    return {
        "rank": None,
        "has_whole_strides": None,  # Or there would be fewer than the rank.
        "has_negative_stride": " or ".join(negative) or None,
        "is_column_major": " and ".join(column_major) or None,
        "index_range": f"max({' * '.join(sizes)}, {' + '.join(distances)})" if sizes else None,
    }
