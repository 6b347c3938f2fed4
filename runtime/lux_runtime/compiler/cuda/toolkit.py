"""Which CUDA compilers and headers this environment has."""

from __future__ import annotations

import json
import os
import sys
from functools import cache

from ...model.errors import BackendUnavailable
from .. import disk_cache

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# What compiling needs from pip, by toolkit. CUDA 12 keeps the headers of crt/ in nvcc's package.
REQUIREMENTS = {
    "12": ["cuda-bindings>=12.9,<13", "cuda-pathfinder>=1.4"]
    + [f"nvidia-cuda-{name}-cu12==12.9.*" for name in ("nvrtc", "runtime", "cccl", "nvcc")],
    "13": ["cuda-bindings>=13,<14", "cuda-pathfinder>=1.4"]
    + [f"nvidia-cuda-{name}>=13,<14" for name in ("nvrtc", "runtime", "cccl", "crt")],
}
INSTALL = {major: "pip install " + " ".join(f'"{it}"' for it in listed) for major, listed in REQUIREMENTS.items()}
_SEARCH_VARIABLES = ("CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX", "LD_LIBRARY_PATH")


def _major() -> str:
    import cuda.bindings

    return str(cuda.bindings.__version__).partition(".")[0]


def _from_pip(package: str, pattern: str) -> list[str]:
    """Paths in one of NVIDIA's wheels.

    cuda-pathfinder looks only in site-packages. An isolated build under pip has them elsewhere on sys.path.
    """
    import glob

    folder = package if _major() == "12" else f"cu{_major()}"
    patterns = (os.path.join(glob.escape(entry), "nvidia", folder, pattern) for entry in sys.path)
    return next(filter(None, (sorted(glob.glob(found, recursive=True)) for found in patterns)), [])


@cache
def nvrtc() -> Any:
    """The bindings, with their library loaded."""
    import ctypes

    major = "12"
    try:
        major = _major()
        # NVRTC opens its builtins by name alone, so those are loaded too.
        for path in _from_pip("cuda_nvrtc", "bin/**/nvrtc*.dll" if sys.platform == "win32" else "lib/libnvrtc*.so.*"):
            if ".alt." not in os.path.basename(path):
                ctypes.CDLL(path)
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError, OSError):
        raise BackendUnavailable(f"NVRTC is not installed: {INSTALL.get(major, INSTALL['13'])}") from None
    return nvrtc


@cache
def include_dirs() -> tuple[str, ...]:
    from cuda import pathfinder

    def find(package: str, name: str, folder: str = "include") -> str | None:
        return next(iter(_from_pip(package, folder)), None) or pathfinder.find_nvidia_header_directory(name)

    found = [
        find("cuda_runtime", "cudart"),
        find("cuda_cccl", "cccl", "include" if _major() == "12" else "include/cccl"),
    ]
    # Where crt/ is at hand, looking further could only bring in another toolkit's headers.
    if found[0] and not os.path.isdir(os.path.join(found[0], "crt")):
        found.append(find("cuda_nvcc", "nvcc"))
    return tuple(dict.fromkeys(filter(None, [*found, *_from_pip("curand", "include")])))


def _stamps(paths: list[str]) -> list[list[int] | None]:
    return [[(s := os.stat(path)).st_size, s.st_mtime_ns] if os.path.exists(path) else None for path in paths]


@cache
def nvrtc_version() -> str:
    """The version of NVRTC and its headers.

    Loading NVRTC takes far longer than a cache hit, so the answer is itself kept in the cache. It is trusted
    while the library, the headers and the folders that packages are installed to stay untouched.
    """
    sites = [path for path in sys.path if path.endswith(("site-packages", "dist-packages"))]
    places = sites, os.environ.get("PYTHONPATH"), [os.environ.get(name) for name in _SEARCH_VARIABLES]
    key = disk_cache.digest("nvrtc", sys.version, places, _stamps(sites))
    if payload := disk_cache.get(key):
        version, paths, stamps = json.loads(payload)
        if _stamps(paths) == stamps:
            return str(version)
    _, major, minor = nvrtc().nvrtcVersion()
    from cuda import pathfinder

    headers = ("cuda_runtime_api.h", "cuda/std/__cccl/version.h", "crt/mma.h")
    paths = [os.path.join(folder, header) for folder in include_dirs() for header in headers]
    paths = [pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path or "", *filter(os.path.exists, paths)]
    # NVRTC tells no patch level. The library's size and the headers' text stand in for it.
    contents: list[object] = [stamp[0] for stamp in _stamps(paths[:1]) if stamp]
    for path in paths[1:]:
        with open(path, "rb") as file:
            contents.append(file.read())
    version = f"NVRTC {major}.{minor} ({disk_cache.digest(contents)[:8]})"
    disk_cache.put(key, json.dumps([version, paths, _stamps(paths)]).encode())
    return version


def nvcc() -> str | None:
    import shutil

    homes = filter(None, map(os.environ.get, ("CUDA_HOME", "CUDA_PATH")))
    found = (shutil.which("nvcc", path=os.path.join(home, "bin")) for home in homes)
    return shutil.which("nvcc") or next(filter(None, found), None)


def nvcc_version() -> str:
    path = nvcc()
    if path is None:
        raise BackendUnavailable('compiler = "nvcc" needs nvcc on PATH or under CUDA_HOME')
    return _version_of(path)


@cache
def _version_of(nvcc: str) -> str:
    import re
    import subprocess

    printed = subprocess.run([nvcc, "--version"], capture_output=True, text=True, check=False).stdout
    match = re.search(r", V([\d.]+)", printed)
    if not match:
        raise BackendUnavailable(f"{nvcc} --version does not tell a version")
    return f"nvcc {match[1]}"


def header_digest(path: str) -> str:
    return _digest_of(path, str(_stamps([path])))


@cache
def _digest_of(path: str, stamp: str) -> str:
    try:
        with open(path, "rb") as file:
            return disk_cache.digest_of(file.read())
    except OSError:
        return ""
