"""The values that a variant gets from `combinations`, for the keys that it does not name. Pure."""

from __future__ import annotations

from ..model.signature import TemplateParameter
from .instances import argument_text

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

    from ..model.variants import Axes, Value, Values, Variant

_TYPE = TemplateParameter("", "type")


def completed(axes: Axes, variant: Variant, spellings: Mapping[str, str]) -> Variant:
    """They come from the combination that has most of the named values, and then most of the default's."""
    named: dict[str, Value] = dict(variant.params)
    if variant.dtype:
        named["dtype"] = variant.dtype
    if variant.size_hint:
        named["size"] = variant.size_hint
    default = dict(axes.combinations[0])
    if named.keys() >= default.keys():
        return variant

    def loosely(value: Value) -> str:
        """No named value is replaced, so it does no harm to take two spellings for one."""
        if isinstance(value, str):
            return argument_text(value, _TYPE, spellings)
        return str(int(value) if isinstance(value, bool) else value)

    asked = {(name, loosely(value)) for name, value in named.items()}

    def closeness(combination: Values) -> tuple[int, int]:
        named_count = sum((name, loosely(value)) in asked for name, value in combination)
        default_count = sum(repr(value) == repr(default[name]) for name, value in combination)
        return named_count, default_count

    closest = max(axes.combinations, key=closeness)
    return variant.with_values([(name, value) for name, value in closest if name not in named])
