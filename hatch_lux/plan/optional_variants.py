"""Leaves out the variants that a file may lack, such as WGSL's float64, where it turns out not to have them."""

from collections.abc import Mapping
from dataclasses import replace

from lux_runtime.model.compilation import FILE_TYPES, Compiled, Request
from lux_runtime.model.errors import LuxError
from lux_runtime.model.signature import Pointer, Signature, dtype_in, in_order
from lux_runtime.model.variants import Variant

from .model import PlannedEntryPoint, PlannedImplementation


def settle(
    entry_points: list[PlannedEntryPoint], compiles: Mapping[Request, Compiled], errors: Mapping[Request, LuxError]
) -> tuple[list[PlannedEntryPoint], list[str]]:
    """The entry points without those variants, and the warnings about that."""
    settler = _Settler(compiles, errors)
    return list(map(settler.settled, entry_points)), list(settler.warnings.values())


class _Settler:
    def __init__(self, compiles: Mapping[Request, Compiled], errors: Mapping[Request, LuxError]) -> None:
        self._compiles = compiles
        self._errors = errors
        self.warnings: dict[tuple[str, str], str] = {}  # Many variants may have one reason, which is given once.

    def settled(self, entry_point: PlannedEntryPoint) -> PlannedEntryPoint:
        first = entry_point.implementations[0]
        implementations = tuple(self._without_unfit(each, first) for each in entry_point.implementations)
        return replace(entry_point, implementations=implementations)

    def _without_unfit(
        self, implementation: PlannedImplementation, first: PlannedImplementation
    ) -> PlannedImplementation:
        path = implementation.file.name
        kept = []
        for variant, planned in implementation.compiles:
            request = planned.request
            reason = self._objection(implementation, first, variant, request) if request.is_optional else None
            if reason is None:
                kept.append((variant, planned))
            else:
                warning = f"{path}: warning: it gets no variant {request.specialization}, since {reason}"
                self.warnings.setdefault((path, reason), warning)
        return replace(implementation, compiles=tuple(kept))

    def _objection(
        self, implementation: PlannedImplementation, first: PlannedImplementation, variant: Variant, request: Request
    ) -> str | None:
        if request in self._errors:
            return f"that does not compile:\n{self._errors[request]}"
        signature = self._signature(implementation, request)
        if signature is None:
            return None
        feature = dict(FILE_TYPES[request.file_type].optional_dtypes)[str(variant.dtype)]
        if feature not in signature.features:
            return f"none of its types is then {variant.dtype}; use LUX_DTYPE"
        for twin_variant, planned in first.compiles:
            if twin_variant == variant and (twin := self._signature(first, planned.request)):
                if name := _array_of_another_dtype(signature, twin, variant):
                    return f"the array {name} of {signature.name} then has another dtype than in {first.file.name}"
                break
        return None

    def _signature(self, implementation: PlannedImplementation, request: Request) -> Signature | None:
        signatures = self._compiles[request].signatures if request in self._compiles else ()
        return next((each for each in signatures if each.name == implementation.declaration.name), None)


def _array_of_another_dtype(signature: Signature, twin: Signature, variant: Variant) -> str | None:
    """The name of an array that has the variant's dtype in just one of two twins. One call could not serve both."""
    own_parameters = in_order(signature.parameters, tuple(parameter.name for parameter in twin.parameters))
    by_name = {parameter.name: parameter for parameter in own_parameters}
    for index, theirs in enumerate(twin.parameters):
        at_that_position = own_parameters[index] if len(own_parameters) == len(twin.parameters) else None
        own = by_name.get(theirs.name, at_that_position)
        if own and isinstance(own.type, Pointer):
            own_dtype, their_dtype = dtype_in(own.type), dtype_in(theirs.type)
            if own_dtype and their_dtype and (own_dtype == variant.dtype) != (their_dtype == variant.dtype):
                return own.name
    return None
