"""The pip commands that we advise. They add to the NVIDIA packages that are installed, and replace none of PyTorch's.

PyTorch pins its NVRTC and its CUDA runtime. Headers from a later release than those may not compile.
"""

from __future__ import annotations

import re
from importlib import metadata

# By major version. NVRTC is first. CUDA 12 keeps the headers of crt/ in nvcc's package.
_FOR_NVRTC = {
    12: ("nvidia-cuda-nvrtc-cu12", "nvidia-cuda-runtime-cu12", "nvidia-cuda-cccl-cu12", "nvidia-cuda-nvcc-cu12"),
    13: ("nvidia-cuda-nvrtc", "nvidia-cuda-runtime", "nvidia-cuda-cccl", "nvidia-cuda-crt"),
}
_FOR_NVCC = ("nvidia-cuda-nvcc", "nvidia-nvvm", "nvidia-cuda-crt", "nvidia-cuda-runtime", "nvidia-cuda-cccl")
_NVCC_MAJOR = 13  # No other has nvcc on PyPI.
_BINDINGS = {12: "cuda-bindings>=12.9,<13", 13: "cuda-bindings>=13,<14"}
_DEFAULT_MAJOR = 12  # What it compiles loads on the drivers of both.
# Earlier releases of Thrust, and so of CUB, do not compile under NVRTC. This one suits an earlier NVRTC too.
_CCCL_12, _FIRST_CCCL_12 = "nvidia-cuda-cccl-cu12", (12, 9)

Release = tuple[int, int]


def for_bindings() -> str:
    return _pip_command([_BINDINGS[_major_to_install()]])


def for_nvrtc(loaded: Release | None = None) -> str | None:
    """For NVRTC and all of its headers, or None if no package is lacking. `loaded` is an NVRTC that works."""
    major = loaded[0] if loaded else _major_to_install()
    if major not in _FOR_NVRTC:
        return None
    compiler, *headers = _FOR_NVRTC[major]
    requirements = [] if _major_of_bindings() == major else [_BINDINGS[major]]
    requirements += _lacking(headers if loaded else [compiler, *headers], major, loaded or _installed_toolkit(major))
    return _pip_command(requirements) if requirements else None


def for_nvcc() -> str:
    lacking = _lacking(list(_FOR_NVCC), _NVCC_MAJOR, _installed_toolkit(_NVCC_MAJOR))
    return _pip_command(lacking) if lacking else f"pip install --force-reinstall --no-deps {_pinned(_FOR_NVCC[0])}"


def _major_to_install() -> int:
    """That of a toolkit which is installed already, since the driver is likely to suit it."""
    of_bindings = _major_of_bindings()
    installed = [major for major in _FOR_NVRTC if _installed_toolkit(major)]
    if installed and of_bindings not in installed:
        return installed[0]
    return of_bindings if of_bindings in _FOR_NVRTC else _DEFAULT_MAJOR


def _major_of_bindings() -> int | None:
    release = _installed("cuda-bindings")
    return release[0] if release else None


def _installed_toolkit(major: int) -> Release | None:
    compiler, runtime, *_ = _FOR_NVRTC[major]
    return _installed(compiler) or _installed(runtime)


def _installed(package: str) -> Release | None:
    try:
        match = re.match(r"(\d+)\.(\d+)", metadata.version(package))
    except metadata.PackageNotFoundError:
        return None
    return (int(match[1]), int(match[2])) if match else None


def _lacking(packages: list[str], major: int, release: Release | None) -> list[str]:
    """The newest of each that is no later than `release`. Not every package comes with every release."""
    limit = f"{major}.{release[1] + 1}" if release else major + 1
    requirements = [f"{name}>={major},<{limit}" for name in packages if name != _CCCL_12 and not _installed(name)]
    if _CCCL_12 in packages and (_installed(_CCCL_12) or (0, 0)) < _FIRST_CCCL_12:
        requirements.append(f"{_CCCL_12}>=12.9,<13")
    return requirements


def _pinned(package: str) -> str:
    return f"{package}=={metadata.version(package)}"


def _pip_command(requirements: list[str]) -> str:
    return "pip install " + " ".join(f'"{requirement}"' for requirement in requirements)
