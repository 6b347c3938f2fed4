"""lux-variants.json: the variants that `lux record` has seen, and the times of `lux tune`. Authors commit it."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from lux_compiler.build_time.inputs import read_text
from lux_runtime.model.errors import CompileError

from ..errors import ConfigError
from .recorded_times import RecordedTimes
from .recorded_variant import RecordedVariant

VARIANT_RECORD = "lux-variants.json"
VERSION = 1

_ADVICE = "Mend it, or delete it and record again"
_MERGE_MARKER = re.compile(r"^(<{7}|={7}|>{7})", re.MULTILINE)


@dataclass(frozen=True)
class VariantRecord:
    variants: tuple[RecordedVariant, ...] = ()  # Distinct, and sorted by their lines.
    times: tuple[RecordedTimes, ...] = ()  # Sorted by their keys.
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
        entries = document.pop("tuning", [])
        if not isinstance(entries, list):
            raise ValueError('"tuning" needs a list')
        record = cls(other_keys=document).with_variants(map(RecordedVariant.from_json, rows))
        return record.with_times(map(RecordedTimes.from_json, entries))

    def with_variants(self, added: Iterable[RecordedVariant]) -> "VariantRecord":
        by_line = {str(variant): variant for variant in (*self.variants, *added)}
        return replace(self, variants=tuple(by_line[line] for line in sorted(by_line)))

    def with_times(self, added: Iterable[RecordedTimes]) -> "VariantRecord":
        """Return the record with these entries. Each takes the place of the one with its key."""
        by_key = {times.key: times for times in (*self.times, *added)}
        return replace(self, times=tuple(by_key[key] for key in sorted(by_key)))

    def text(self) -> str:
        lines = ",".join(f"\n    {variant}" for variant in self.variants)
        items = [f'"version": {VERSION}', f'"variants": [{lines}\n  ]']
        if self.times:
            entries = ",".join(f"\n{times.text()}" for times in self.times).replace("\n", "\n    ")
            items.append(f'"tuning": [{entries}\n  ]')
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
