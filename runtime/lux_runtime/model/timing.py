"""How a kernel is timed, and the thresholds by which its calls pick among the variants that won."""

from __future__ import annotations

from .record import Record
from .variants import SIZE, Axes, Variant


class Thresholds(Record):
    """What the calls of one variant get on one model of device."""

    backend: str
    device: str
    architecture: str
    default: Variant  # What they would get untuned.
    starts: tuple[int, ...]  # The size from which each variant serves, but for the first.
    variants: tuple[Variant, ...]


class Fingerprint(Record):
    """What times on one backend's files hold for."""

    backend: str
    digest: str  # Of the files and of the table.
    compiler: str = ""  # The one that built the package, if any did.


class Timing(Record):
    names: tuple[str, ...] = ()  # The params and flags, or "size", that are tuned. A Triton config has more.
    cases: str = ""  # As JSON: the table's list of calls, or its "module:function".
    function: str = ""  # The `lux.function` that is timed, if not the op.
    fingerprints: tuple[Fingerprint, ...] = ()
    thresholds: tuple[Thresholds, ...] = ()


def without_names(variant: Variant, names: tuple[str, ...], axes: Axes) -> Variant:
    """Return a variant with no value for these params, flags or size."""
    flags = [flag for flag in axes.flags_of(variant) if flag not in names]
    return variant.replace(
        size_hint=0 if SIZE in names else variant.size_hint,
        flags=axes.flag_bits(flags),
        params=tuple([(name, value) for name, value in variant.params if name not in names]),
    )
