"""The lines of configuration that would have a variant precompiled. Pure."""

from __future__ import annotations

from json import dumps

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from ..model.variants import Axes, Values, Variant


def table_lines(axes: Axes, variant: Variant) -> list[str]:
    return [*_axis_lines(axes, variant), *_combination_lines(axes, variant)]


def _axis_lines(axes: Axes, variant: Variant) -> Iterator[str]:
    combined = axes.combined_keys()
    if variant.dtype and variant.dtype not in axes.dtypes and "dtype" not in combined:
        yield f"dtypes = {dumps([*axes.dtypes, variant.dtype])}"
    if variant.size_hint and variant.size_hint not in axes.sizes and "size" not in combined:
        yield f"sizes = {dumps([*axes.sizes, variant.size_hint])}"
    for name, value in variant.params:
        listed = dict(axes.params).get(name, ())
        if repr(value) not in map(repr, listed) and name not in combined:
            yield f"params.{name} = {dumps([*listed, value])}"


def _combination_lines(axes: Axes, variant: Variant) -> Iterator[str]:
    values = {"dtype": variant.dtype or "", "size": variant.size_hint, **dict(variant.params)}
    wanted = tuple((name, values[name]) for name in axes.combined_keys())
    if wanted and repr(wanted) not in map(repr, axes.combinations):
        yield "combinations = ["
        yield from (f"  {_inline_table(combination)}," for combination in (*axes.combinations, wanted))
        yield "]"


def _inline_table(combination: Values) -> str:
    return "{ " + ", ".join(f"{name} = {dumps(value)}" for name, value in combination) + " }"
