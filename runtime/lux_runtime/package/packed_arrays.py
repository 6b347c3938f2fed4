"""WGSL has no 8- or 16-bit integers, so a shader takes them as words. Its twin or its contract tells their dtype."""

from __future__ import annotations

from ..launch.checks import points_to_chars
from ..model import dtypes
from ..model.signature import Pointer, dtype_in, in_order

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..model.contract import Contract
    from ..model.description import EntryPointInfo
    from ..model.signature import Field, Signature
    from ..model.variants import Variant


def with_packed_dtypes(signature: Signature, info: EntryPointInfo, variant: Variant) -> Signature:
    by_twin = _by_twin(signature, info, variant)
    parameters = [
        packed_with(field, *_by_contract(info.contract, field.name), *by_twin.get(field.name, ()))
        for field in signature.parameters
    ]
    return signature.replace(parameters=tuple(parameters))


def packed_with(parameter: Field, *told: str | None) -> Field:
    """As it is, unless it is a buffer of words, and some of these dtypes are narrower."""
    holds_words = parameter.binding and isinstance(parameter.type, Pointer) and dtype_in(parameter.type) == "uint32"
    narrow = tuple([dtype for dtype in told if dtype and dtypes.SIZES.get(dtype) in (1, 2)])
    return parameter.replace(type=parameter.type.replace(packed=narrow)) if holds_words and narrow else parameter


def _by_contract(contract: Contract | None, name: str) -> list[str | None]:
    return [spec.dtype for spec in contract.arrays if spec.name == contract.array_behind(name)] if contract else []


def _by_twin(signature: Signature, info: EntryPointInfo, variant: Variant) -> dict[str, list[str | None]]:
    """By parameter, the dtypes that the first twin takes in its place in a call."""
    twin = info.implementations[0]
    builds = [build for build in twin.builds if build.variant.dtype == variant.dtype]
    theirs = in_order(builds[0].signature.parameters if builds else twin.declaration.parameters, info.order)
    ours = in_order(signature.parameters, info.order)
    if len(ours) != len(theirs):
        return {}
    return {
        field.name: [dtype_in(other.type), "uint8" if points_to_chars(other.type) else None]
        for field, other in zip(ours, theirs, strict=True)
        if isinstance(other.type, Pointer)
    }
