"""Completes the types of a kernel's textures and surfaces with what its code does with them.

A `cudaTextureObject_t` tells neither its dimension nor whether it is read as floats. A NumPy image needs both.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import TypeVar

from ...model.signature import Signature, Struct, Texture, Type, Vector
from ..ptx import code
from .image_uses import HANDLE_BYTES, Bytes, KernelUses

_Fact = TypeVar("_Fact")


def with_uses(signatures: Sequence[Signature], ptx: str) -> tuple[Signature, ...]:
    functions = cache(partial(code.functions, ptx))  # Most files have no texture, and are spared the reading.
    return tuple(_signature(signature, functions) for signature in signatures)


def _signature(signature: Signature, functions: Callable[[], dict[str, code.Function]]) -> Signature:
    if not any(_holds_a_handle(parameter.type) for parameter in signature.parameters):
        return signature
    kernel = functions().get(signature.symbol)
    if kernel is None or len(kernel.parameter_names) != len(signature.parameters):
        return signature
    uses = KernelUses(signature.symbol, functions())
    parameters = [
        parameter.replace(type=_type(parameter.type, position, [0], uses))
        for position, parameter in enumerate(signature.parameters)
    ]
    return signature.replace(parameters=tuple(parameters))


def _holds_a_handle(type_: Type) -> bool:
    if isinstance(type_, Struct):
        return any(_holds_a_handle(field.type) for field in type_.fields)
    if isinstance(type_, Vector):
        return _holds_a_handle(type_.element)
    return isinstance(type_, Texture)


def _type(type_: Type, position: int, offsets: list[int], uses: KernelUses) -> Type:
    """The elements of an array share one type, which so lies at several offsets within its parameter."""
    if isinstance(type_, Texture):
        return _texture(type_, [Bytes(position, offset, HANDLE_BYTES) for offset in offsets], uses)
    if isinstance(type_, Vector) and _holds_a_handle(type_):
        of_elements = [offset + index * type_.stride for offset in offsets for index in range(type_.count)]
        return type_.replace(element=_type(type_.element, position, of_elements, uses))
    if isinstance(type_, Struct):
        fields = [
            field.replace(type=_type(field.type, position, [offset + field.offset for offset in offsets], uses))
            for field in type_.fields
        ]
        return type_.replace(fields=tuple(fields))
    return type_


def _texture(texture: Texture, handles: list[Bytes], uses: KernelUses) -> Texture:
    traced = {use for handle in handles for use in uses.traced(handle)}
    escapes = any(map(uses.escapes, handles))
    if not traced and not escapes:
        return texture.replace(is_unused=True)
    reachable = traced | uses.untraced if escapes else traced
    possible = [use for use in reachable if use.is_surface == texture.is_surface]
    return texture.replace(
        dimension=_agreed({use.dimension for use in possible}, otherwise=""),
        sample_type=_agreed({use.sample_type for use in possible}, otherwise=""),
        access_bytes=_agreed({use.access_bytes for use in possible}, otherwise=0),
        is_gathered=any(use.is_gather for use in possible),
        # `const` on a handle does not keep the kernel from writing through it.
        writable=texture.writable or any(use.is_write for use in traced),
    )


def _agreed(facts: set[_Fact], otherwise: _Fact) -> _Fact:
    return next(iter(facts)) if len(facts) == 1 else otherwise
