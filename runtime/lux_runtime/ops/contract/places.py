"""The places in a signature that a contract can fill, and which of the contract's names fills each."""

from __future__ import annotations

from ...launch.plan import ADDRESS_BYTES
from ...model.signature import BitField, Opaque, Pointer, Scalar, Strided, Struct, Vector, is_class

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping, Sequence
    from typing import Any

    from ...model.contract import Contract
    from ...model.signature import Field, Type


class Place:
    """A parameter or a field that is no struct. Its path is as in a launch's messages: `p.layers[2].bias`."""

    def __init__(self, path: str, name: str, type_: Type, offset: int) -> None:
        self.path = path
        self.name = name
        self.type = type_
        self.is_parameter = path == name
        self.takes_an_array = isinstance(type_, (Pointer, Strided))
        self.parameter = path.partition(".")[0].partition("[")[0]
        self.bits = range(8 * offset, 8 * (offset + (ADDRESS_BYTES if isinstance(type_, Pointer) else type_.size)))
        if isinstance(type_, BitField):
            self.bits = range(8 * offset + type_.first_bit, 8 * offset + type_.first_bit + type_.width)

    def overlaps(self, other: Place) -> bool:
        """Only the members of a union do."""
        is_apart = self.bits.stop <= other.bits.start or other.bits.stop <= self.bits.start
        return self.parameter == other.parameter and not is_apart


def _has_parts(type_: Type) -> bool:
    if isinstance(type_, Vector):
        return isinstance(type_.element, (Pointer, Strided)) or _has_parts(type_.element)
    return isinstance(type_, Struct) and bool(type_.fields or type_.name)


def _parts(path: str, name: str, type_: Type, offset: int = 0) -> Iterator[tuple[str, str, Type, int]]:
    if isinstance(type_, Struct):
        for field in type_.fields:
            yield f"{path}.{field.name}", field.name, field.type, offset + field.offset
    elif isinstance(type_, Vector):
        for index in range(type_.count):
            yield f"{path}[{index}]", f"{name}[{index}]", type_.element, offset + index * type_.stride


def _places_in(path: str, name: str, type_: Type, offset: int = 0) -> Iterator[Place]:
    if not _has_parts(type_):
        yield Place(path, name, type_, offset)
        return
    for part in _parts(path, name, type_, offset):
        yield from _places_in(*part)


class Binding:
    """A contract beside the parameters of one signature."""

    def __init__(self, contract: Contract, parameters: Sequence[Field]) -> None:
        self.parameters = parameters
        self.places = {
            place.path: place for field in parameters for place in _places_in(field.name, field.name, field.type)
        }
        self.fillers: dict[str, str] = {}  # By path, the name of an array, an axis, a value or a scalar.
        self.ambiguous: dict[str, list[str]] = {}  # By name, the paths that it might mean.
        self._fill(contract)
        # By path, the array that goes there.
        self.arrays = {path: array for path, name in self.fillers.items() if (array := contract.array_behind(name))}
        self._filled_wholes = {path[:end] for path in self.fillers for end, mark in enumerate(path) if mark in ".["}

    def _fill(self, contract: Contract) -> None:
        names = [spec.name for spec in contract.arrays] + contract.axis_names()
        names += [value.name for value in contract.values] + [name for name, _ in contract.scalars]
        nulls = {value.name for value in contract.values if value.expression.tree == ("literal", None)}
        self.fillers = {name: name for name in names if name in self.places}
        fields_by_name: dict[str, list[Place]] = {}
        for place in self.places.values():
            if not place.is_parameter and place.path not in self.fillers:
                fields_by_name.setdefault(place.name, []).append(place)
        for name in names:
            is_array = name in nulls or contract.array_behind(name) is not None
            paths = [field.path for field in fields_by_name.get(name, ()) if field.takes_an_array == is_array]
            if len(paths) == 1 and name not in self.fillers:
                self.fillers[paths[0]] = name
            elif paths:
                self.ambiguous[name] = paths

    def unfilled_parameters(self) -> list[Place]:
        return [place for place in self.places.values() if place.is_parameter and place.path not in self.fillers]

    def places_of(self, array: str) -> list[Place]:
        return [self.places[path] for path, name in self.arrays.items() if name == array]

    def parameters_of(self, array: str) -> list[Field]:
        return [parameter for parameter in self.parameters if self.arrays.get(parameter.name) == array]

    def is_untouched(self, parameter: Field) -> bool:
        """Whether it is a struct that has fields, none of which is filled."""
        has_fields = isinstance(parameter.type, Struct) and bool(parameter.type.fields)
        return has_fields and parameter.name not in self._filled_wholes

    def has_hidden_fields(self, contract: Contract) -> bool:
        """Whether an array seems to go into a struct that no compiler has shown yet."""
        has_opaque = any(isinstance(place.type, Opaque) for place in self.unfilled_parameters())
        return has_opaque and any(spec.name not in self.arrays.values() for spec in contract.arrays)

    def arguments(self, by_path: Mapping[str, Any]) -> tuple[Any, ...]:
        """Those of a launch. A field that is not filled is left out, and so has its default."""
        return tuple([self._assembled(field.name, field.type, by_path) for field in self.parameters])

    def _assembled(self, path: str, type_: Type, by_path: Mapping[str, Any]) -> Any:
        if path in by_path:
            return by_path[path]
        parts = list(_parts(path, "", type_))
        if is_class(type_):  # It may be a union, of which only one member can be given.
            parts = [part for part in parts if part[0] in by_path or part[0] in self._filled_wholes]
        if isinstance(type_, Struct):
            return {name: self._assembled(inner, inner_type, by_path) for inner, name, inner_type, _ in parts}
        if isinstance(type_, Vector):
            return [self._assembled(inner, inner_type, by_path) for inner, _, inner_type, _ in parts]
        return 0 if isinstance(type_, (Scalar, BitField)) else None
