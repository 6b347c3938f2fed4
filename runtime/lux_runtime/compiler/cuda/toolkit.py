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
    "12": [
        "cuda-bindings>=12.9,<13",
        "cuda-pathfinder>=1.4",
        "nvidia-cuda-nvrtc-cu12==12.9.*",
        "nvidia-cuda-runtime-cu12==12.9.*",
        "nvidia-cuda-cccl-cu12==12.9.*",
        "nvidia-cuda-nvcc-cu12==12.9.*",
    ],
    "13": [
        "cuda-bindings>=13,<14",
        "cuda-pathfinder>=1.4",
        "nvidia-cuda-nvrtc>=13,<14",
        "nvidia-cuda-runtime>=13,<14",
        "nvidia-cuda-cccl>=13,<14",
        "nvidia-cuda-crt>=13,<14",
    ],
}
INSTALL = {
    major: "pip install " + " ".join(f'"{requirement}"' for requirement in requirements)
    for major, requirements in REQUIREMENTS.items()
}
_TOOLKIT_VARIABLES = ("CUDA_HOME", "CUDA_PATH")
_SEARCH_VARIABLES = (*_TOOLKIT_VARIABLES, "CONDA_PREFIX", "LD_LIBRARY_PATH")
_NVRTC_LIBRARIES = "bin/**/nvrtc*.dll" if sys.platform == "win32" else "lib/libnvrtc*.so.*"
# One header from each package that has some.
_SAMPLE_HEADERS = ("cuda_runtime_api.h", "cuda/std/__cccl/version.h", "crt/mma.h")
_FINGERPRINT_LENGTH = 8


def _major_version() -> str:
    import cuda.bindings

    major, _, _ = str(cuda.bindings.__version__).partition(".")
    return major


def _paths_in_wheel(package: str, pattern: str) -> list[str]:
    """The paths that match in one of NVIDIA's wheels.

    cuda-pathfinder looks only in site-packages. An isolated build under pip has them elsewhere on sys.path.
    """
    import glob

    major = _major_version()
    folder = package if major == "12" else f"cu{major}"
    for root in sys.path:
        paths = glob.glob(os.path.join(glob.escape(root), "nvidia", folder, pattern), recursive=True)
        if paths:
            return sorted(paths)
    return []


@cache
def nvrtc() -> Any:
    """The bindings, with their library loaded."""
    import ctypes

    major = "12"  # The toolkit to recommend if there are no bindings at all.
    try:
        major = _major_version()
        # NVRTC opens its builtins by name alone, so those are loaded too.
        for path in _paths_in_wheel("cuda_nvrtc", _NVRTC_LIBRARIES):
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

    def find_headers(package: str, library: str, subfolder: str = "include") -> str | None:
        in_wheel = _paths_in_wheel(package, subfolder)
        return in_wheel[0] if in_wheel else pathfinder.find_nvidia_header_directory(library)

    runtime = find_headers("cuda_runtime", "cudart")
    cccl = find_headers("cuda_cccl", "cccl", "include" if _major_version() == "12" else "include/cccl")
    folders = [runtime, cccl]
    # Where crt/ is at hand, looking further could only bring in another toolkit's headers.
    if runtime and not os.path.isdir(os.path.join(runtime, "crt")):
        folders.append(find_headers("cuda_nvcc", "nvcc"))
    folders += _paths_in_wheel("curand", "include")
    return tuple(dict.fromkeys(folder for folder in folders if folder))


@cache
def nvrtc_version() -> str:
    """The version of NVRTC and its headers.

    Loading NVRTC takes far longer than a cache hit, so the answer is itself kept in the cache. It is trusted
    while the library, the headers and the folders that packages are installed to stay untouched.
    """
    key = _environment_key()
    if payload := disk_cache.get(key):
        version, paths, stamps = json.loads(payload)
        if disk_cache.stamps(paths) == stamps:
            return str(version)
    version, paths = _inspect_nvrtc()
    disk_cache.put(key, json.dumps([version, paths, disk_cache.stamps(paths)]).encode())
    return version


def _environment_key() -> str:
    """A digest of all that decides which NVRTC is found."""
    site_folders = [path for path in sys.path if path.endswith(("site-packages", "dist-packages"))]
    search_paths = [os.environ.get(name) for name in _SEARCH_VARIABLES]
    places = site_folders, os.environ.get("PYTHONPATH"), search_paths
    return disk_cache.digest("nvrtc", sys.version, places, disk_cache.stamps(site_folders))


def _inspect_nvrtc() -> tuple[str, list[str]]:
    """Its version, and the files that the version was worked out from."""
    _, major, minor = nvrtc().nvrtcVersion()
    from cuda import pathfinder

    candidates = [os.path.join(folder, header) for folder in include_dirs() for header in _SAMPLE_HEADERS]
    headers = [path for path in candidates if os.path.exists(path)]
    library = pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path or ""
    # NVRTC tells no patch level. The library's size and the headers' text stand in for it.
    evidence: list[int | bytes] = []
    if os.path.exists(library):
        evidence.append(os.path.getsize(library))
    for path in headers:
        with open(path, "rb") as file:
            evidence.append(file.read())
    fingerprint = disk_cache.digest(evidence)[:_FINGERPRINT_LENGTH]
    return f"NVRTC {major}.{minor} ({fingerprint})", [library, *headers]


def nvcc() -> str | None:
    """The path of nvcc, from PATH or else from the toolkit's folder."""
    import shutil

    if path := shutil.which("nvcc"):
        return path
    for variable in _TOOLKIT_VARIABLES:
        toolkit_folder = os.environ.get(variable)
        if toolkit_folder and (path := shutil.which("nvcc", path=os.path.join(toolkit_folder, "bin"))):
            return path
    return None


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
    match = re.search(r", V(?P<version>[\d.]+)", printed)
    if not match:
        raise BackendUnavailable(f"{nvcc} --version does not tell a version")
    return f"nvcc {match['version']}"


def header_digest(path: str) -> str:
    return _digest_of(path, str(disk_cache.stamps([path])))


@cache
def _digest_of(path: str, stamp: str) -> str:
    """`stamp` is there only for the cache, so that a file that has changed is read again."""
    try:
        with open(path, "rb") as file:
            return disk_cache.digest_of(file.read())
    except OSError:
        return ""
