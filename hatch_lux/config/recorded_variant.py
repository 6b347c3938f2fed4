"""A variant as lux-variants.json has it."""

import json
import math
from collections.abc import Callable
from typing import Any

from lux_runtime.model import dtypes
from lux_runtime.model.variants import Axes, HoldsValues, Value, Values, Variant

_NOT_FINITE = ({"float": "inf"}, {"float": "-inf"}, {"float": "nan"})  # JSON has no numbers for these.


def _is_names(given: Any) -> bool:
    return isinstance(given, list) and all(isinstance(name, str) for name in given)


def _is_value(given: Any) -> bool:
    if isinstance(given, str):
        return "\n" not in given
    return isinstance(given, int | float) or given in _NOT_FINITE


# The keys of a variant, in the order written. Each has what it needs, and a test of that.
_KEYS: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "kernel": ('"family.entry_point"', lambda given: isinstance(given, str) and "." in given),
    "dtype": ("the name of a dtype", lambda given: isinstance(given, str) and given in dtypes.SIZES),
    "size": ("a positive integer", lambda given: type(given) is int and given > 0),
    "flags": ("a list of names", _is_names),
    "params": (
        "an object of numbers, bools and one-line strings",
        lambda given: isinstance(given, dict) and all(map(_is_value, given.values())),
    ),
    "profile": ("a name", lambda given: isinstance(given, str)),
}


class RecordedVariant(HoldsValues):
    """One line of the record. It has names where a `Variant` has bits, so that it outlives changes to its table."""

    kernel: str  # "family.entry_point", as Python imports it.
    dtype: str | None = None
    size: int = 0
    flags: tuple[str, ...] = ()  # Sorted.
    params: Values = ()  # Sorted.
    profile: str | None = None

    @classmethod
    def from_json(cls, row: Any) -> "RecordedVariant":
        """Read a variant, or raise ValueError with the reason why it is none."""
        if not isinstance(row, dict) or "kernel" not in row:
            raise ValueError(f'a variant needs to be an object with "kernel"; got {json.dumps(row)}')
        for key, given in row.items():
            if key not in _KEYS:
                raise ValueError(f'a variant has no key "{key}"; got {json.dumps(row)}')
            wanted, is_fit = _KEYS[key]
            if not is_fit(given):
                raise ValueError(f'"{key}" needs {wanted}; got {json.dumps(row)}')
        params = [(name, _read_value(given)) for name, given in sorted(row.get("params", {}).items())]
        return cls(**row).replace(flags=tuple(sorted(set(row.get("flags", ())))), params=tuple(params))

    @classmethod
    def of(cls, kernel: str, variant: Variant, axes: Axes) -> "RecordedVariant":
        flags = tuple(sorted(axes.flags_of(variant)))
        return cls(kernel, variant.dtype, variant.size_hint, flags, variant.params, variant.profile)

    def is_of(self, axes: Axes) -> bool:
        """Tell whether a table has its flags and its labels."""
        labels = [value in dict(axes.labels[name]) for name, value in self.params if name in axes.labels]
        return set(self.flags) <= set(axes.flags) and all(labels)

    def as_variant(self, name: str, axes: Axes) -> Variant:
        return Variant(name, self.dtype, self.size, axes.flag_bits(self.flags), self.params, self.profile)

    def to_json(self) -> dict[str, Any]:
        row = self.given()
        if self.params:
            row["params"] = {name: _written_value(value) for name, value in self.params}
        return row

    def __str__(self) -> str:
        """Return its line."""
        return json.dumps(self.to_json())


def _read_value(given: Any) -> Any:
    return float(given["float"]) if isinstance(given, dict) else given


def _written_value(value: Value) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    return value
