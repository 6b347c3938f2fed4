"""The systems for which a build's tools have wheels. Elsewhere, asking a frontend for one would fail the build.

Markers cannot say this, since none tells glibc from musl.
"""

import platform
import sys
import sysconfig
from functools import cache
from typing import NamedTuple

Version = tuple[int, ...]

_MAIN_LINUX_PLATFORMS = ("linux-x86_64", "linux-aarch64")
_OLDEST_GLIBC_FOR_CUDA = (2, 24)  # That of cuda-bindings. NVRTC itself needs less.
_OLDEST_GLIBC_FOR_WGPU = (2, 28)
_OLDEST_GLIBC_FOR_TRITON = (2, 27)
_ZIG_LINUX_PROCESSORS = ("x86_64", "i686", "aarch64", "armv7l", "armv8l", "ppc64le", "s390x", "riscv64")
_OLDEST_MACOS_FOR_ZIG = (13,)


class System(NamedTuple):
    platform: str  # As sysconfig has it, such as "linux-x86_64" or "win-arm64".
    glibc: Version = ()  # Empty with any other C library.
    macos: Version = ()
    is_64_bit: bool = True  # A 32-bit Python on Linux reports its kernel's processor.
    is_cpython: bool = True


@cache
def this_system() -> System:
    library, library_version = platform.libc_ver()
    glibc = _parsed(library_version) if library == "glibc" else ()
    macos = _parsed(platform.mac_ver()[0]) if sys.platform == "darwin" else ()
    return System(
        platform=sysconfig.get_platform(),
        glibc=glibc,
        macos=macos,
        is_64_bit=sys.maxsize > 1 << 32,
        is_cpython=sys.implementation.name == "cpython",
    )


def _parsed(version: str) -> Version:
    return tuple(int(part) for part in version.split(".") if part.isdecimal())


def has_cuda(system: System) -> bool:
    """Tell whether CUDA 12 has wheels. Windows on Arm has those of CUDA 13 alone, which the extra cuda13 installs."""
    return system.is_cpython and (system.platform == "win-amd64" or _is_manylinux(system, _OLDEST_GLIBC_FOR_CUDA))


def has_triton(system: System) -> bool:
    return system.is_cpython and _is_manylinux(system, _OLDEST_GLIBC_FOR_TRITON)


def has_wgpu(system: System) -> bool:
    return system.platform.startswith(("win", "macosx")) or _is_manylinux(system, _OLDEST_GLIBC_FOR_WGPU)


def has_zig(system: System) -> bool:
    name, _, processor = system.platform.partition("-")
    if name == "linux":
        return processor in _ZIG_LINUX_PROCESSORS
    return name.startswith("win") or system.macos >= _OLDEST_MACOS_FOR_ZIG


def _is_manylinux(system: System, oldest_glibc: Version) -> bool:
    return system.platform in _MAIN_LINUX_PLATFORMS and system.is_64_bit and system.glibc >= oldest_glibc
