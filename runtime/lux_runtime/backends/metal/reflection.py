"""A kernel's parameters: the text tells their order and their types, and Metal has the last word on the rest."""

from __future__ import annotations

from ...model.errors import BackendUnavailable
from ...model.signature import Field, Opaque, Pointer, Struct, is_writable
from .bindings import Metal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def reconciled(from_text: tuple[Field, ...], reflection: Any, label: str) -> tuple[Field, ...]:
    """Each with its buffer's index. A library has no text, so its parameters come in the order of those."""
    bindings = list(reflection.bindings() or ())
    reflected = [_reflected(binding) for binding in bindings]
    if from_text:
        parameters = [_amended(parameter, _counterpart(parameter, reflected)) for parameter in from_text]
        indices = [parameter.binding for parameter in parameters]
        for binding, field in zip(bindings, reflected, strict=True):
            if binding.isUsed() and field.binding not in indices:
                advice = "make it a buffer among the function's own parameters"
                raise BackendUnavailable(f"{label}: Metal wants {field.name}, which a call cannot give: {advice}")
    else:
        parameters = sorted(reflected, key=lambda parameter: parameter.binding)

    names_by_index: dict[tuple[int, ...], str] = {}
    for parameter in parameters:
        if not parameter.binding and isinstance(parameter.type, Opaque):
            raise BackendUnavailable(f"{label}: Metal kernels can take buffers and values; not {parameter}")
        if not parameter.binding:
            advice = "write a plain number in each [[buffer()]]"
            raise BackendUnavailable(f"{label}: neither the text nor Metal tells the index of {parameter}: {advice}")
        if parameter.binding in names_by_index:
            both = f"{names_by_index[parameter.binding]} and {parameter.name}"
            raise BackendUnavailable(f"{label}: {both} have one [[buffer()]]: give each its own")
        names_by_index[parameter.binding] = parameter.name
    return tuple(parameters)


def _reflected(binding: Any) -> Field:
    name = str(binding.name())
    if binding.type() != Metal.MTLBindingTypeBuffer:
        return Field(name, Opaque(spelling="no buffer"))
    writable = binding.access() != Metal.MTLBindingAccessReadOnly
    return Field(name, Opaque(size=binding.bufferDataSize(), writable=writable), binding=(binding.index(),))


def _counterpart(parameter: Field, reflected: list[Field]) -> Field | None:
    """Metal may leave out a parameter that the kernel does not use."""
    for field in reflected:
        is_same = field.name == parameter.name if parameter.name else field.binding == parameter.binding
        if is_same:
            return field
    return None


def _amended(parameter: Field, reflected: Field | None) -> Field:
    if reflected is None:
        return parameter
    type_ = parameter.type
    if isinstance(type_, Opaque):
        type_ = reflected.type.replace(spelling=type_.spelling)
    elif isinstance(type_, Struct):
        type_ = type_.replace(size=reflected.type.size)
    elif isinstance(type_, Pointer):
        type_ = type_.replace(writable=type_.writable or is_writable(reflected.type))
        if isinstance(type_.element, Opaque):
            type_ = type_.replace(element=Opaque(size=reflected.type.size))
    return parameter.replace(type=type_, binding=reflected.binding)
