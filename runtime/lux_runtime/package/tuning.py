"""Which of the variants that `lux tune` has kept serves a call. Nothing is timed here."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

from ..backends.device import Device
from ..model.description import EntryPointInfo
from ..model.timing import Thresholds
from ..model.variants import Variant

# While `lux tune` tries a candidate, this picks in place of any record. It gets a call's default and its size.
tuner: ContextVar[Callable[[EntryPointInfo, Variant, Any], Variant] | None] = ContextVar("lux.tuner", default=None)


def picked(info: EntryPointInfo, default: Variant, size: Any, device: Callable[[], Device]) -> tuple[Variant, str]:
    """Return the variant for a size, and why. The size may be a symbol, and each comparison is then a guard."""
    if pick := tuner.get():
        return pick(info, default, size), "lux tune is trying it"
    records = _records_for(info, default)
    if not records:
        return default, "no record has this variant"
    own_device = device()
    record = _nearest(records, own_device)
    if record is None:
        return default, f"no record is for {own_device.model} or for its architecture"
    index = 0
    while index < len(record.starts) and size >= record.starts[index]:
        index += 1
    return record.variants[index], f"{_source(record, own_device)} has it for {_sizes(record, index)}"


def described(info: EntryPointInfo, default: Variant, device: Device) -> Iterator[str]:
    """Yield a line for each variant that calls on a device may pick."""
    if record := _nearest(_records_for(info, default), device):
        for index, variant in enumerate(record.variants):
            yield f"{_source(record, device)} has ({info.axes.specialize(variant)}) for {_sizes(record, index)}"


def _records_for(info: EntryPointInfo, default: Variant) -> list[Thresholds]:
    if info.timing is None:
        return []
    return [record for record in info.timing.thresholds if record.default == default]


def _nearest(records: Sequence[Thresholds], device: Device) -> Thresholds | None:
    """Return the record of a device's model, or else the first of its architecture."""
    kind = device.backend, device.architecture
    related = [record for record in records if (record.backend, record.architecture) == kind]
    own = [record for record in related if record.device == device.model]
    return next(iter(own or related), None)


def _source(record: Thresholds, device: Device) -> str:
    if record.device == device.model:
        return f"the record of {record.device}"
    return f"the record of {record.device}, another {record.architecture},"


def _sizes(record: Thresholds, index: int) -> str:
    bounds = []
    if index > 0:
        bounds.append(f"from {record.starts[index - 1]:,}")
    if index < len(record.starts):
        bounds.append(f"below {record.starts[index]:,}")
    return f"sizes {' and '.join(bounds)}" if bounds else "any size"
