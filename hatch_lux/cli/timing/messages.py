"""What a command and its station tell each other."""

from dataclasses import dataclass

from ...config.recorded_variant import RecordedVariant


class Unusable(Exception):
    """A case or a candidate cannot be used, and has done no harm. The message says why."""


@dataclass(frozen=True)
class Subject:
    """A kernel on a device."""

    kernel: str  # As lux-variants.json names it.
    backend: str
    device: str
    architecture: str
    digest: str
    compiler: str
    is_tuned: bool
    is_a_function: bool  # Whether a function is timed, and not the table's op.

    def __str__(self) -> str:
        return f"{self.kernel} on {self.device}"


@dataclass(frozen=True)
class Case:
    """One call of a subject."""

    start: RecordedVariant  # What the caller names. The call decides the rest of its variant.
    index: int  # Among the cases for that.
    call: str  # Its arguments, in words.


@dataclass(frozen=True)
class Pick:
    """What a call picks among, and by."""

    size: int
    candidates: tuple[RecordedVariant, ...]  # The default comes first.


@dataclass(frozen=True)
class Measurement:
    variant: str
    nbytes: int  # Of the arrays that the call reads and writes.
    microseconds: float
    host_microseconds: float | None  # None with no GPU, where the host runs the kernels too.


@dataclass(frozen=True)
class BenchResult:
    kernel: str
    backend: str
    device: str
    named: str  # What the caller has named of the variant.
    variant: str  # What ran.
    call: str
    nbytes: int
    microseconds: float
    gigabytes_per_second: float
    host_microseconds: float | None


def in_words(variant: RecordedVariant, beside: RecordedVariant | None = None) -> str:
    """Describe a variant, or only how it differs from another."""
    others = _words(beside) if beside else []
    words = [word for word in _words(variant) if word not in others]
    return " ".join(words) or "default"


def _words(variant: RecordedVariant) -> list[str]:
    words = [variant.dtype] if variant.dtype else []
    if variant.size:
        words.append(f"size={variant.size}")
    return [*words, *variant.flags, *(f"{name}={value}" for name, value in variant.params)]
