"""The arguments of `.variant(...)`: checking them, and the variant that they come to. Pure."""

from __future__ import annotations

from ..model import dtypes
from ..model.errors import ArgumentError
from ..model.variants import INTEGER_KINDS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    from ..model.description import EntryPointInfo
    from ..model.variants import Value, Variant


def changed(info: EntryPointInfo, variant: Variant, arguments: dict[str, Any]) -> Variant:
    params = dict(arguments)
    dtype, size, flags = params.pop("dtype", None), params.pop("size", None), params.pop("flags", None)
    kinds = {(each.name, each.kind) for file in info.implementations for each in file.declaration.template_parameters}
    if params:
        in_templates = [each.name for file in info.implementations for each in file.declaration.template_parameters]
        _check_known(info, "parameter", params, [*dict(info.axes.params), *in_templates])
        values = [(name, _param(info, name, value, (name, "auto") in kinds)) for name, value in params.items()]
        variant = variant.with_values(values)
    if dtype is not None:
        if not info.axes.dtypes and all(kind != "type" for _, kind in kinds):
            raise ArgumentError(f"{info.label} has no dtype to choose: it is no template, and lists no dtypes")
        variant = variant.replace(dtype=dtype)
    if size is not None:
        if not info.axes.sizes and all(kind not in INTEGER_KINDS for _, kind in kinds):
            raise ArgumentError(f"{info.label} has no size to choose: it is no template, and lists no sizes")
        variant = variant.replace(size_hint=_checked_size(info, size))
    if flags is not None:
        variant = variant.replace(flags=_flag_bits(info, flags))
    return variant


def can_be_a_key(value: Any) -> bool:
    """Whether an equal argument of the same type is sure to mean the same, now and later.

    A tensor can change, an iterator runs out, and 0.0 equals -0.0.
    """
    is_numpy_scalar = type(value).__module__ == "numpy" and getattr(value, "shape", None) == ()
    if is_numpy_scalar and hasattr(value, "item"):
        value = value.item()
    if isinstance(value, float):
        return value != 0
    is_dtype = type(value).__name__.lower().endswith("dtype")
    return value is None or is_dtype or isinstance(value, (int, str, type, tuple, frozenset))


def _check_known(info: EntryPointInfo, what: str, names: Iterable[str], known: Iterable[str]) -> None:
    listed = list(dict.fromkeys(known))
    for name in names:
        if name not in listed:
            raise ArgumentError(f"{info.label} has no {what} {name!r}; it has {', '.join(listed) or 'none'}")


def _param(info: EntryPointInfo, name: str, given: Any, takes_any_type: bool) -> Value:
    value = _checked_value(info, name, given)
    labels = dict(dict(info.axes.labels).get(name, ()))
    if labels and value not in labels:
        if str(value) in labels:
            raise ArgumentError(f"{info.label}: a label is a string, so write {name}={str(value)!r}")
        raise ArgumentError(f"{info.label}: {name} has no label {value!r}; it has {', '.join(labels)}")
    listed_types = set(map(type, dict(info.axes.params).get(name, ())))
    if listed_types == {bool} and type(value) is int and value in (0, 1) and not takes_any_type:
        return bool(value)
    return value


def _checked_value(info: EntryPointInfo, name: str, value: Any) -> Value:
    if getattr(value, "shape", None) == () and hasattr(value, "item"):
        value = value.item()
    elif not isinstance(value, (int, float, str)) and dtypes.name_of(value) in dtypes.SIZES:
        value = dtypes.name_of(value)
    if not isinstance(value, (int, float, str)) or "\n" in str(value):
        raise ArgumentError(f"{info.label}: {name} needs a number, a bool, a dtype or one line; got {value!r}")
    return value


def _checked_size(info: EntryPointInfo, size: Any) -> int:
    value = _checked_value(info, "size", size)
    if type(value) is not int or value < 1:
        raise ArgumentError(f"{info.label}: size needs a positive integer; got {size!r}")
    return value


def _flag_bits(info: EntryPointInfo, flags: Any) -> int:
    is_one_flag = isinstance(flags, str) or not hasattr(flags, "__iter__")
    names = {str(flags)} if is_one_flag else set(flags)
    _check_known(info, "flag", names, info.axes.flags)
    return sum(1 << info.axes.flags.index(name) for name in names)
