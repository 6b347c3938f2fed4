"""lux-variants.json: the variants that `lux record` has seen, and that a build precompiles. Authors commit it."""

import json
import math
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from lux_compiler.build_time.inputs import read_text
from lux_runtime.model import dtypes
from lux_runtime.model.errors import CompileError
from lux_runtime.model.variants import HoldsValues, Value, Values

from ..errors import ConfigError

VARIANT_RECORD = "lux-variants.json"
VERSION = 1

_ADVICE = "Mend it, or delete it and record again"
_MERGE_MARKER = re.compile(r"^(<{7}|={7}|>{7})", re.MULTILINE)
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

    def __str__(self) -> str:
        """Return its line."""
        row = self.given()
        if self.params:
            row["params"] = {name: _written_value(value) for name, value in self.params}
        return json.dumps(row)


def _read_value(given: Any) -> Any:
    return float(given["float"]) if isinstance(given, dict) else given


def _written_value(value: Value) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    return value


@dataclass(frozen=True)
class VariantRecord:
    variants: tuple[RecordedVariant, ...] = ()  # Distinct, and sorted by their lines.
    other_keys: dict[str, Any] = field(default_factory=dict)  # What a later release has added. It is kept as it is.

    @classmethod
    def read(cls, path: Path) -> "VariantRecord":
        """Read the record, or raise ConfigError. It is empty if there is no such file."""
        if not os.path.lexists(path):
            return cls()
        try:
            return cls._parse(read_text(path))
        except CompileError as error:
            raise ConfigError(f"{error}. {_ADVICE}") from None
        except json.JSONDecodeError as error:
            raise ConfigError(_why_it_is_not_json(error)) from None
        except (ValueError, RecursionError) as error:
            raise ConfigError(f"{VARIANT_RECORD} is damaged: {error}. {_ADVICE}") from None

    @classmethod
    def _parse(cls, text: str) -> "VariantRecord":
        document = json.loads(text, object_pairs_hook=_without_repeats)
        version = document.pop("version", None) if isinstance(document, dict) else None
        if type(version) is not int or version < 1:
            raise ValueError('it needs an object with a positive integer for "version"')
        if version > VERSION:
            raise ConfigError(
                f"{VARIANT_RECORD} has version {version}, and this hatch-lux reads up to {VERSION}; upgrade hatch-lux"
            )
        rows = document.pop("variants", None)
        if not isinstance(rows, list):
            raise ValueError('"variants" needs a list')
        return cls(other_keys=document).with_variants(map(RecordedVariant.from_json, rows))

    def with_variants(self, added: Iterable[RecordedVariant]) -> "VariantRecord":
        by_line = {str(variant): variant for variant in (*self.variants, *added)}
        return replace(self, variants=tuple(by_line[line] for line in sorted(by_line)))

    def text(self) -> str:
        lines = ",".join(f"\n    {variant}" for variant in self.variants)
        items = [f'"version": {VERSION}', f'"variants": [{lines}\n  ]']
        for key, value in self.other_keys.items():
            items.append(f"{json.dumps(key)}: {json.dumps(value, indent=2)}".replace("\n", "\n  "))
        return "{\n  " + ",\n  ".join(items) + "\n}\n"


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Refuse a key that comes twice, as after a careless merge. JSON's reader would drop the first."""
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f'an object has "{key}" twice')
    return dict(pairs)


def _why_it_is_not_json(error: json.JSONDecodeError) -> str:
    if marker := _MERGE_MARKER.search(error.doc):
        line = error.doc.count("\n", 0, marker.start()) + 1
        advice = "Keep the variants of both sides, with a comma after each but the last"
        return f"{VARIANT_RECORD}:{line}: has the markers of a merge conflict. {advice}"
    return f"{VARIANT_RECORD}:{error.lineno}: is not JSON ({error.msg}: column {error.colno}). {_ADVICE}"
