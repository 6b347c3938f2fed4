"""The `tuning` of lux-variants.json: the times that `lux tune` has measured."""

import json
import math
from dataclasses import dataclass
from typing import Any

from .recorded_variant import RecordedVariant

_TEXT_KEYS = ("kernel", "backend", "device", "architecture", "digest", "compiler")


@dataclass(frozen=True)
class TimedCase:
    call: str  # Its arguments, in words.
    size: int  # What it picks by.


@dataclass(frozen=True)
class TimedCandidate:
    variant: RecordedVariant
    microseconds: tuple[float, ...] = ()  # For each case, unless it was rejected.
    rejected: str = ""  # Why.
    is_kept: bool = False

    def to_json(self) -> dict[str, Any]:
        variant = self.variant.to_json()
        del variant["kernel"]
        if self.rejected:
            return {"variant": variant, "rejected": self.rejected}
        return {"variant": variant, "kept": self.is_kept, "microseconds": list(self.microseconds)}


@dataclass(frozen=True)
class RecordedTimes:
    """The candidates for one variant of a kernel, on one model of device. The first of them is the default."""

    kernel: str
    backend: str
    device: str
    architecture: str
    digest: str
    compiler: str
    cases: tuple[TimedCase, ...]
    candidates: tuple[TimedCandidate, ...]

    @property
    def default(self) -> RecordedVariant:
        return self.candidates[0].variant

    @property
    def key(self) -> tuple[str, ...]:
        """What the record has one entry for, and sorts by."""
        return self.kernel, self.backend, self.device, str(self.default)

    @property
    def kept(self) -> list[TimedCandidate]:
        """The winners. There are none until its tuning has finished."""
        return [candidate for candidate in self.candidates if candidate.is_kept]

    @classmethod
    def from_json(cls, entry: Any) -> "RecordedTimes":
        """Read an entry, or raise ValueError with the reason why it is none."""
        texts = {key: _field(entry, key, str) for key in _TEXT_KEYS}
        cases = tuple(map(_read_case, _field(entry, "cases", list)))
        candidates = [_read_candidate(row, texts["kernel"], len(cases)) for row in _field(entry, "candidates", list)]
        if not cases or not candidates:
            raise ValueError(f"the tuning of {texts['kernel']} needs a case and a candidate")
        return cls(**texts, cases=cases, candidates=tuple(candidates))

    def text(self) -> str:
        """Return it as JSON, with a line for each case and each candidate."""
        head = json.dumps({key: getattr(self, key) for key in _TEXT_KEYS})[1:-1]
        cases = _rows([vars(case) for case in self.cases])
        candidates = _rows([candidate.to_json() for candidate in self.candidates])
        return f'{{\n  {head},\n  "cases": {cases},\n  "candidates": {candidates}\n}}'


def _rows(rows: list[dict[str, Any]]) -> str:
    lines = ",".join(f"\n    {json.dumps(row)}" for row in rows)
    return f"[{lines}\n  ]"


def _field(row: Any, key: str, kind: type) -> Any:
    if not isinstance(row, dict) or type(row.get(key)) is not kind:
        raise ValueError(f'"tuning" needs an object with a {kind.__name__} for "{key}"; got {json.dumps(row):.200}')
    return row[key]


def _read_case(row: Any) -> TimedCase:
    return TimedCase(_field(row, "call", str), _field(row, "size", int))


def _read_candidate(row: Any, kernel: str, case_count: int) -> TimedCandidate:
    variant = RecordedVariant.from_json(_field(row, "variant", dict) | {"kernel": kernel})
    if row.get("rejected"):
        return TimedCandidate(variant, rejected=_field(row, "rejected", str))
    times = _field(row, "microseconds", list)
    if len(times) != case_count or not all(map(_is_a_time, times)):
        raise ValueError(f'"microseconds" needs a positive number for each case; got {json.dumps(row)}')
    return TimedCandidate(variant, tuple(times), is_kept=_field(row, "kept", bool))


def _is_a_time(given: Any) -> bool:
    return type(given) in (int, float) and 0 < given < math.inf
