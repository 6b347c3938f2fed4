"""Which of a call's arrays chooses the dtype variant."""

import re

from lux_runtime.model.description import CompiledVariant, Implementation
from lux_runtime.model.signature import Field, Opaque, Pointer, dtype_in
from lux_runtime.package.dtype_choice import choosing_parameter, stands_for_an_array

from ..plan.model import PlannedImplementation


def dtype_from(
    planned: PlannedImplementation, builds: tuple[CompiledVariant, ...], twins: list[Implementation]
) -> str | None:
    """A twin that shows no such array of its own follows the one before it."""
    if planned.is_triton:  # Each of its arrays has a dtype of its own.
        return None
    builds = tuple(build for build in builds if build.variant not in planned.recorded)
    name = _own_array(planned, builds) or next((twin.dtype_from for twin in twins), None)
    has_that_array = any(parameter.name == name for parameter in planned.declaration.parameters)
    return name if has_that_array else None


def _own_array(planned: PlannedImplementation, builds: tuple[CompiledVariant, ...]) -> str | None:
    """The first array whose type follows the dtype: by its spelling, or else in every variant that was compiled."""
    declaration, axes = planned.declaration, planned.recipe.axes
    type_parameters = [
        parameter.name
        for parameter in declaration.template_parameters
        if parameter.kind == "type" and parameter.name not in axes.params
    ]
    if not (type_parameters or axes.dtypes) or not planned.uses_dtype:
        return None
    arrays = [parameter for parameter in declaration.parameters if isinstance(parameter.type, Pointer)]
    names_of_dtype = {"LUX_DTYPE", *type_parameters[:1]}
    for array in arrays:
        if names_of_dtype.intersection(re.findall(r"\w+", array.type.spelling)):
            return array.name
    for array in arrays if axes.dtypes else ():
        if _follows_dtype(array, builds):
            return array.name
    return _other_parameter(planned, builds, names_of_dtype)


def _other_parameter(
    planned: PlannedImplementation, builds: tuple[CompiledVariant, ...], names_of_dtype: set[str]
) -> str | None:
    """An accessor, or a struct that holds arrays. A call finds the very field, since it may leave some out."""
    if name := choosing_parameter(builds):
        return name
    classes = [parameter for parameter in planned.declaration.parameters if isinstance(parameter.type, Opaque)]
    templates = [field for field in classes if names_of_dtype.intersection(_template_arguments(field.type.spelling))]
    templates.sort(key=lambda parameter: not stands_for_an_array(parameter.type.spelling))
    if templates:
        return templates[0].name
    return classes[0].name if classes and planned.recipe.axes.dtypes and not builds else None


def _template_arguments(spelling: str) -> list[str]:
    return re.findall(r"\w+", spelling.partition("<")[2])


def _follows_dtype(array: Field, builds: tuple[CompiledVariant, ...]) -> bool:
    if not builds:
        return dtype_in(array.type) is None
    compiled = [
        (dtype_in(parameter.type), build.variant.dtype)
        for build in builds
        for parameter in build.signature.parameters
        if parameter.name == array.name
    ]
    return bool(compiled) and all(held == dtype for held, dtype in compiled)
