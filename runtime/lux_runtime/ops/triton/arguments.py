"""What Triton's arguments mean: from the values of a call to the texts of its variant. Pure.

Arrays are placeholders, and numbers may be symbols. So each test here is a guard of the plan that is being traced.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ...interop.view import describe, is_tensor_map, unwrapped
from ...model import dtypes
from ...model.errors import ArgumentError
from ...model.triton import (
    ALIGNED,
    ALIGNMENT,
    DTYPES_BY_TRITONS_NAME,
    ONE,
    OPTIONS,
    Dtype,
    Texts,
    TritonInterface,
    TritonParameter,
    split_hint,
)
from ..arithmetic import class_of
from ..call import is_an_array
from ..definition import plain_number
from ..layouts import has_a_negative_stride
from ..placeholders import DtypeName, Placeholder
from ..symbols import Symbol, fix, holds

_PLAIN = (bool, int, float, str, Dtype, type(None))
_INTEGER_TYPES = ("int32", "int64", "uint64")  # An integer has the first that holds it.


class Descriptor(NamedTuple):
    """A tensor descriptor that the host has made."""

    base: Any  # An array, if the caller is right.
    shape: tuple[Any, ...]
    strides: tuple[Any, ...]
    block_shape: tuple[Any, ...]
    padding: str


def normalized(value: Any) -> Any:
    """Return an argument in our own classes, which need no Triton. One that means nothing stays as it is."""
    if type(value) in (*_PLAIN, Symbol, Placeholder):
        return value
    if is_tensor_map(value):
        return _from_a_tensor_map(value)
    if is_an_array(unwrapped(value)):
        return unwrapped(value)
    if isinstance(value, (tuple, list)):
        items = map(normalized, value)
        return value._make(items) if hasattr(value, "_make") else tuple(items)
    if hasattr(value, "block_shape") and hasattr(value, "base"):
        shape, strides, block_shape = normalized((value.shape, value.strides, value.block_shape))
        return Descriptor(value.base, shape, strides, block_shape, getattr(value, "padding", "zero"))
    if type(value).__name__ == "constexpr":
        return normalized(value.value)
    return _as_a_scalar(value)


def _from_a_tensor_map(tensor_map: Any) -> Descriptor:
    array, tiling = tensor_map.array, tensor_map.tiling
    if tiling.swizzle or tiling.l2_promotion or set(tiling.steps) != {1}:
        raise ArgumentError("Triton chooses how a descriptor copies, so give lux.tensor_map only box and nan_fill")
    if hasattr(array, "stride"):
        strides = tuple(array.stride())
    else:
        strides = tuple([stride // array.itemsize for stride in array.strides])
    return Descriptor(array, tuple(array.shape), strides, tiling.box, "nan" if tiling.nan_fill else "zero")


def _as_a_scalar(value: Any) -> Any:
    if type(value).__module__.startswith("triton."):
        name = DTYPES_BY_TRITONS_NAME.get(str(value))
        return Dtype(name) if name else value
    is_a_dtype = isinstance(value, (type, DtypeName)) or "dtype" in type(value).__name__.lower()
    if is_a_dtype and dtypes.name_of(value) in dtypes.SIZES:
        return Dtype(dtypes.name_of(value))
    if isinstance(value, str):  # Such as a member of a StrEnum.
        return str.__str__(value)
    return int(value) if isinstance(value, int) else plain_number(value)


def by_name(label: str, names: list[str], args: tuple[Any, ...], keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments and the options that a call gives. `names` are those of the kernel's parameters."""
    if len(args) > len(names):
        raise ArgumentError(f"{label} takes {len(names)} arguments ({', '.join(names)}); got {len(args)}")
    given = dict(zip(names, args, strict=False))
    for name, value in keywords.items():
        if name not in (*names, *OPTIONS):
            raise ArgumentError(f"{label} has no argument or option {name!r}; it has {', '.join((*names, *OPTIONS))}")
        if name in given:
            raise ArgumentError(f"{label}: {name} is given twice, by position and by name")
        if value is not None or name in names:  # An option that is None counts as not given.
            given[name] = value
    return {name: normalized(value) for name, value in given.items()}


def constant_text(value: Any) -> str:
    """Return the text of a constant, or raise TypeError."""
    if isinstance(value, tuple) and type(value) is not Descriptor and not hasattr(value, "_fields"):
        return f"({', '.join(map(constant_text, value))}{',' * (len(value) == 1)})"
    if class_of(value) not in _PLAIN:
        raise TypeError
    return repr(fix(value))


class Arguments:
    """All arguments and options of one launch, with the type or the constant that each is to Triton.

    `copies_host_arrays` is false where the kernel runs on the host's own memory.
    """

    def __init__(
        self, label: str, interface: TritonInterface, by_name: Mapping[str, Any], copies_host_arrays: bool = True
    ) -> None:
        self.copies_host_arrays = copies_host_arrays
        self.by_name = by_name
        self.values: dict[str, Any] = {}  # By path, those that are no constants.
        self.texts: dict[str, str] = {}  # By path, with no hints.
        self._hints: dict[str, tuple[str, ...]] = {}  # By path, those that its argument may get.
        self._label = label
        missing = [parameter.name for parameter in interface.parameters if parameter.name not in by_name]
        if missing:
            raise ArgumentError(f"{label}: no argument is given for {', '.join(missing)}")
        for parameter in interface.parameters:
            self._add(parameter, parameter.name, by_name[parameter.name])
        names = {parameter.name for parameter in interface.parameters}
        for name in OPTIONS.keys() & by_name.keys() - names:
            self._add_constant(name, by_name[name])
            if self.texts[name] == OPTIONS[name]:
                del self.texts[name]

    def _add(self, parameter: TritonParameter, path: str, value: Any) -> None:
        if parameter.is_constexpr:
            self._add_constant(path, value)
        elif type(value) is Descriptor:
            self._add_descriptor(path, value)
        elif isinstance(value, tuple):
            self.texts[path] = f"tuple[{','.join(value._fields) if hasattr(value, '_fields') else len(value)}]"
            for index, item in enumerate(value):
                self._add(parameter.replace(annotation=""), f"{path}[{index}]", item)
        elif type(value) is Placeholder or class_of(value) in (bool, int, float):
            self.values[path] = value
            self.texts[path] = parameter.annotation or self._type_of(path, value)
            if type(value) is Placeholder:
                self._hints[path] = tuple({ALIGNED}.intersection(parameter.hints))
            elif class_of(value) is int and "int" in self.texts[path]:
                self._hints[path] = parameter.hints
        else:
            self._add_constant(path, value)

    def _add_constant(self, path: str, value: Any) -> None:
        try:
            self.texts[path] = constant_text(value)
        except TypeError:
            need = "a number, a bool, a string, a dtype, None, or a tuple of those"
            raise ArgumentError(f"{self._label}: {path} needs {need}; got {describe(value)}") from None

    def _add_descriptor(self, path: str, descriptor: Descriptor) -> None:
        ranks = set(map(len, (descriptor.shape, descriptor.strides, descriptor.block_shape)))
        if type(descriptor.base) is not Placeholder or len(ranks) != 1:
            need = "an array, with a shape, strides and a block that have as many axes"
            raise ArgumentError(f"{self._label}: the descriptor {path} needs {need}")
        block = ",".join([str(fix(length)) for length in descriptor.block_shape])
        self.texts[path] = f"descriptor<{descriptor.base.dtype}[{block}]>"
        self.values[path] = descriptor

    def _type_of(self, path: str, value: Any) -> str:
        if type(value) is Placeholder:
            return f"*{value.dtype}"
        if class_of(value) is not int:
            return "bool" if class_of(value) is bool else "float32"
        for dtype in _INTEGER_TYPES:
            low, high = dtypes.integer_range(dtype)
            if value <= high and (value >= 0 or value >= low):  # A length is known not to be negative.
                return dtype
        raise ArgumentError(f"{self._label}: {path} needs an integer of 64 bits or fewer; got {value}")

    @property
    def skeleton(self) -> Texts:
        return tuple(sorted(self.texts.items()))

    def have_hints_of(self, params: Texts) -> bool:
        """Tell whether each hint holds that a variant of this skeleton was compiled with."""
        return all(self.has_hint(self.values[path], hint) for path, hint in hints_in(params))

    def with_all_hints(self) -> Texts:
        """Return the params of the variant that Triton itself would compile."""
        texts = dict(self.texts)
        for path, hints in self._hints.items():
            if hint := next((hint for hint in hints if self.has_hint(self.values[path], hint)), None):
                texts[path] += f":{hint}"
        return tuple(sorted(texts.items()))

    def has_hint(self, value: Any, hint: str) -> bool:
        if type(value) is not Placeholder:
            return bool(value == 1 if hint == ONE else not value & (ALIGNMENT - 1))
        if not (value.buffer.is_on_host and self.copies_host_arrays):
            return not (value.buffer.address + value.byte_offset) & (ALIGNMENT - 1)
        # The copy of a host array is aligned at its lowest element, which need not be its first.
        if value.own_strides and holds(has_a_negative_stride, value.shape, value.own_strides):
            return False
        return value.is_aligned_to(ALIGNMENT)


def hints_in(params: Texts) -> Iterator[tuple[str, str]]:
    for path, text in params:
        if hint := split_hint(text)[1]:
            yield path, hint
