"""The template parameters that `dtype` and `size` fill, where a call names one or the other. Pure.

An axis fills the first parameter of its kind that the table's params do not give.
"""

from __future__ import annotations

from ..model import dtypes, param_text
from ..model.errors import ArgumentError
from ..model.signature import TemplateParameter
from ..model.variants import KINDS_BY_AXIS, MACROS_BY_AXIS
from .instances import DTYPES_OF_OTHER_TYPES, argument_text

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..model.description import EntryPointInfo, Implementation
    from ..model.variants import Value, Variant

_TYPE = TemplateParameter("", "type")


def with_named_axes(info: EntryPointInfo, variant: Variant, implementation: Implementation) -> Variant:
    """To name the parameter that an axis fills is to name that axis. `variant` has only the axes that were named."""
    may_get_a_dtype = info.axes.dtypes or any(twin.dtype_from for twin in info.implementations)
    if may_get_a_dtype and not variant.dtype:
        variant = _with_named_axis(info, variant, implementation, "dtype")
    if info.axes.sizes and not variant.size_hint:
        variant = _with_named_axis(info, variant, implementation, "size")
    return variant


def _with_named_axis(info: EntryPointInfo, variant: Variant, implementation: Implementation, axis: str) -> Variant:
    params = dict(variant.params)
    for twin in (implementation, *info.implementations):
        name = _named_parameter(info, variant, twin, axis)
        if name is None:
            continue
        value = _as_size(params[name]) if axis == "size" else _as_dtype(params[name], twin)
        if axis == "dtype" and _arrays_have_a_type_of_their_own(twin, name):
            value = None
        if twin is implementation and value and _is_given_back(params[name]):
            del params[name]
            variant = variant.replace(params=tuple(params.items()))
        elif twin is implementation and any(each.name not in params for each in _parameters_for(axis, twin)):
            variant = variant.replace(only_macros=(*variant.only_macros, axis))
        return variant.with_values([(axis, value)]) if value else variant
    return variant


def _is_given_back(value: Value) -> bool:
    """Whether the axis is sure to give the parameter this very value. An instance for `long` may serve int64."""
    return argument_text(value, _TYPE, {}) not in DTYPES_OF_OTHER_TYPES


def _named_parameter(info: EntryPointInfo, variant: Variant, implementation: Implementation, axis: str) -> str | None:
    """The one that the axis fills, if the call names it. None if the axis has to go on to one that lacks a value."""
    named = dict(variant.params)
    given = {*dict(info.axes.params), MACROS_BY_AXIS[axis]}
    open_ones = [parameter for parameter in _parameters_for(axis, implementation) if parameter.name not in given]
    if not open_ones or open_ones[0].name not in named:
        return None
    following = next((parameter for parameter in open_ones if parameter.name not in named), None)
    return open_ones[0].name if following is None or following.default else None


def _arrays_have_a_type_of_their_own(implementation: Implementation, name: str) -> bool:
    """As in `template <class Sum> void k(LUX_DTYPE* x)`. There, the arrays still choose the dtype."""
    spellings = [parameter.type.spelling for parameter in implementation.declaration.parameters]
    is_in_the_signature = any(name in param_text.names_in(spelling) for spelling in spellings)
    uses_the_macro = "LUX_DTYPE" not in implementation.only_in_arguments
    return uses_the_macro and implementation.dtype_from is not None and not is_in_the_signature


def ignored_axis(info: EntryPointInfo, named: Variant, completed: Variant) -> ArgumentError | None:
    """For a `dtype=` or a `size=` that would have no effect, while another value ran. A table's own are accepted."""
    for axis, value, listed in (("dtype", named.dtype, info.axes.dtypes), ("size", named.size_hint, info.axes.sizes)):
        if not value or listed:
            continue
        params = dict(info.axes.specialize(completed).params)
        if any(_reaches(axis, params, twin) or _runs(axis, value, params, twin) for twin in info.implementations):
            continue
        names = dict.fromkeys(each.name for twin in info.implementations for each in _parameters_for(axis, twin))
        given = ", ".join(f"{name}={dict(completed.params)[name]}" for name in names)
        return ArgumentError(
            f"{info.label}: {axis}={value!r} would have no effect, since params give each template parameter that "
            f"could take it ({given}). Name a param in .variant(...) instead"
        )
    return None


def _reaches(axis: str, params: dict[str, Value], implementation: Implementation) -> bool:
    macro = MACROS_BY_AXIS[axis]
    in_params = any(macro in param_text.names_in(value) for value in params.values())
    in_the_source = macro not in implementation.only_in_arguments
    has_a_parameter = any(parameter.name not in params for parameter in _parameters_for(axis, implementation))
    return in_params or in_the_source or has_a_parameter


def _runs(axis: str, value: Value, params: dict[str, Value], implementation: Implementation) -> bool:
    """Whether the params give that value anyway. For a dtype, the first parameter that holds any is what counts."""
    bodies = {name: param_text.literal(each) for name, each in params.items()}
    for parameter in _parameters_for(axis, implementation):
        text = param_text.expanded(parameter.name, bodies)
        parts = [part.strip() for part in text.replace("<", ",").replace(">", ",").split(",")]
        if axis == "size" and value in [_as_size(part) for part in parts]:
            return True
        if axis == "dtype" and (held := {_may_be_dtype(part, implementation) for part in parts} - {None}):
            return value in held
    return False


def _parameters_for(axis: str, implementation: Implementation) -> list[TemplateParameter]:
    return [each for each in implementation.declaration.template_parameters if each.kind in KINDS_BY_AXIS[axis]]


def _as_size(value: Value) -> int | None:
    text = param_text.literal(value)
    return int(text) if text.isdecimal() and not text.startswith("0") else None


def _as_dtype(value: Value, implementation: Implementation) -> str | None:
    spellings = dict(implementation.spellings)
    text = argument_text(value, _TYPE, spellings)
    return next((dtype for dtype in dtypes.SIZES if argument_text(dtype, _TYPE, spellings) == text), None)


def _may_be_dtype(text: str, implementation: Implementation) -> str | None:
    return _as_dtype(text, implementation) or DTYPES_OF_OTHER_TYPES.get(argument_text(text, _TYPE, {}))
