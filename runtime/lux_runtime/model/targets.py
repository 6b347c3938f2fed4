"""The targets of CUDA's kernels: how they are spelled, and which of them a device can run."""

from __future__ import annotations

import sys
from collections.abc import Iterable

DEFAULT = ("sm_75", "sm_80", "sm_90", "sm_100", "sm_120", "compute_75")
CPU = ("linux-x86_64", "linux-aarch64", "macos-arm64", "windows-x86_64")  # Those of libraries, translated from PTX.
CPU_CAPABILITY = 89  # The CPU stands for the last GPU before Hopper.
_OLDEST_FOR_CPU = 80  # A source is compiled for this at least, which has bfloat16 and cp.async.
_SUFFIXES = ("", "f", "a")  # From the most general to the most specific: any later GPU, one family, one GPU.
_SYSTEMS = {"darwin": "macos", "win32": "windows"}
_JETSONS = (53, 62, 72, 87, 101)  # They share no machine code with the other GPUs of their generation.


def is_ptx(target: str) -> bool:
    return target.startswith("compute_")


def split(target: str) -> tuple[int, str]:
    """(90, "a") for "sm_90a"."""
    tail = target.partition("_")[2]
    digits = tail.rstrip("af")
    return int(digits), tail[len(digits) :]


def parse(text: str) -> tuple[str, ...]:
    """The targets that "sm_90a", "compute_75" or PyTorch's "8.6+PTX" stands for."""
    import re

    spelled = text.strip().lower()
    if re.fullmatch(r"(sm|compute)_[1-9][0-9]{1,2}[af]?", spelled):
        return (spelled,)
    if match := re.fullmatch(r"(?P<major>[1-9][0-9]?)\.(?P<minor>[0-9][af]?)(?P<ptx>\+ptx)?", spelled):
        name = match["major"] + match["minor"]
        return (f"sm_{name}", f"compute_{name}") if match["ptx"] else (f"sm_{name}",)
    raise ValueError(f'{text!r} is not a target such as "sm_80", "sm_90a", "compute_75", "8.0" or "8.6+PTX"')


def covers(target: str, capability: int) -> bool:
    """Whether a device of this compute capability (86 for 8.6) has all the features of the target."""
    number, suffix = split(target)
    if suffix == "a":
        return number == capability
    if is_ptx(target) and not suffix:
        return number <= capability
    same_major_version = number // 10 == capability // 10
    return same_major_version and number <= capability


def fits(target: str, capability: int) -> bool:
    """Whether such a GPU can load a binary for the target."""
    if target in CPU:
        return False
    number, _ = split(target)
    if not is_ptx(target) and (number in _JETSONS or capability in _JETSONS):
        return number == capability
    return covers(target, capability)


def ranked(targets: Iterable[str], capability: int) -> list[str]:
    """Those that fit, best first: machine code before PTX, then the nearest, then the most specific."""
    return sorted([target for target in targets if fits(target, capability)], key=_merit, reverse=True)


def _merit(target: str) -> tuple[bool, int, int]:
    number, suffix = split(target)
    return not is_ptx(target), number, _SUFFIXES.index(suffix)


def native(configured: Iterable[str], capability: int) -> str:
    """The target of a run-time compile. A kernel built for `a` or `f` targets may need their features."""
    fitting = ranked(configured, capability)
    suffix = split(fitting[0])[1] if fitting else ""
    return f"sm_{capability}{suffix}"


def of_this_cpu() -> str:
    """Name this machine as `cpu.targets` would."""
    import platform

    system = _SYSTEMS.get(sys.platform, sys.platform)
    processor = platform.machine().lower().replace("amd64", "x86_64")
    return f"{system}-{processor}" if sys.maxsize > 2**32 else ""


def ranked_for_cpu(targets: Iterable[str]) -> list[str]:
    """Those whose PTX the CPU takes, best first."""
    return ranked(filter(is_ptx, targets), CPU_CAPABILITY)


def native_for_cpu(configured: Iterable[str]) -> str:
    """The target that a source is compiled for, to be translated. A kernel may need its lowest target's features."""
    oldest = (_OLDEST_FOR_CPU, "")
    number, suffix = max(min(map(split, configured), default=oldest), oldest)
    return f"compute_{number}{suffix}"


def nearest_known(target: str, architectures: Iterable[int]) -> str | None:
    """The best that a compiler with these architectures can do for the GPU whose own target this is. PTX stays PTX."""
    capability, suffix = split(target)
    kinds = ("compute",) if is_ptx(target) else ("sm", "compute")
    known = [f"{kind}_{number}{suffix}" for number in architectures for kind in kinds]
    return next(iter(ranked(known, capability)), None)
