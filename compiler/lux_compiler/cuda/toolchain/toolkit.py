"""Which CUDA compilers and headers this environment has.

A cache hit loads this module, so whatever only a compile needs is imported where it is used, and `typing` never.
"""

from __future__ import annotations

import json
import os
import re
import sys
from functools import cache

from lux_runtime import disk_cache
from lux_runtime.model import targets
from lux_runtime.model.errors import BackendUnavailable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_TOOLKIT_VARIABLES = ("CUDA_HOME", "CUDA_PATH")
_SEARCH_VARIABLES = (*_TOOLKIT_VARIABLES, "CONDA_PREFIX", "LD_LIBRARY_PATH")
_NVRTC_LIBRARIES = "bin/**/nvrtc*.dll" if sys.platform == "win32" else "lib/libnvrtc*.so.*"
# The variables that NVRTC reads, less those that concern only its locks, logs and memory.
_NVRTC_VARIABLES = (
    *("NVRTC_APPEND_FLAGS", "NVRTCWIZ", "NV_NVVM_VERSION", "NVVM_IR_VER_CHK"),
    *("LLVM_OVERRIDE_PRODUCER", "EDG_BASE", "EDG_MODULES_PATH"),
)
# What nvcc runs or reads, from its own folder. Each comes in a package that can be replaced by itself.
_NVCC_PARTS = ("ptxas", "../nvvm/bin/cicc", "../nvvm/libdevice/libdevice.10.bc")
# One header from each package that has some. Installing another version of the package touches it.
_SAMPLE_HEADERS = ("cuda_runtime_api.h", "cuda/std/__cccl/version.h", "crt/mma.h")
_FINGERPRINT_LENGTH = 8


def _major_version() -> str:
    import cuda.bindings

    major, _, _ = str(cuda.bindings.__version__).partition(".")
    return major


def _paths_in_wheel(package: str, pattern: str) -> list[str]:
    """Return the paths that match in one of NVIDIA's wheels.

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
    """Return NVRTC's bindings, with their library loaded."""
    import ctypes

    try:
        for path in _nvrtc_in_wheel():
            ctypes.CDLL(path)
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError, OSError) as error:
        from lux_runtime.model import cuda_packages

        command = cuda_packages.for_nvrtc()
        reason = f"is not installed: {command}" if command else f"does not load: {error}"
        raise BackendUnavailable(f"NVRTC {reason}") from None
    return nvrtc


def _nvrtc_in_wheel() -> list[str]:
    """Return NVRTC's library in NVIDIA's wheel, and its builtins, which NVRTC opens by name alone."""
    paths = _paths_in_wheel("cuda_nvrtc", _NVRTC_LIBRARIES)
    return [path for path in paths if ".alt." not in os.path.basename(path)]


def _pathfinder() -> Any:
    """Return cuda-pathfinder, or None with cuda-bindings 12.8, which does not bring it."""
    try:
        from cuda import pathfinder
    except ImportError:
        return None
    return pathfinder


def _find_headers(package: str, library: str, subfolder: str = "include") -> str | None:
    if in_wheel := _paths_in_wheel(package, subfolder):
        return in_wheel[0]
    try:
        folder: str | None = _pathfinder().find_nvidia_header_directory(library)
    except (AttributeError, RuntimeError):  # There is no pathfinder, or it is too old to know these headers.
        return None
    return folder


@cache
def include_dirs() -> tuple[str, ...]:
    """Return the folders of CUDA's headers for NVRTC."""
    runtime = _find_headers("cuda_runtime", "cudart")
    cccl = _find_headers("cuda_cccl", "cccl", "include" if _major_version() == "12" else "include/cccl")
    folders = [runtime, cccl]
    # Where crt/ is at hand, looking further could only bring in another toolkit's headers.
    if runtime and not os.path.isdir(os.path.join(runtime, "crt")):
        folders.append(_find_headers("cuda_nvcc", "nvcc"))
    folders += _paths_in_wheel("curand", "include")
    return tuple(dict.fromkeys(folder for folder in folders if folder))


def nvrtc_version() -> str:
    """Return the version of NVRTC, with a fingerprint of its headers and of the variables that it reads."""
    inspection = _inspection()
    evidence = inspection["library_size"], list(inspection["header_digests"].values())
    variables = [os.environ.get(name) for name in _NVRTC_VARIABLES]
    return f"NVRTC {inspection['release']} ({_fingerprint(evidence, variables, _host())})"


def nvrtc_architectures() -> list[int]:
    """Return the compute capabilities that NVRTC can compile for."""
    return list(_inspection()["architectures"])


def refresh() -> None:
    """Forget this process's answers, and check every header of NVRTC's. A build does so once, at its start."""
    from . import fingerprints

    fingerprints.forget()
    include_dirs.cache_clear()
    _inspection.cache_clear()
    key = _environment_key()
    if known := _stored_inspection(key):
        header_digests = _header_digests(list(known["header_digests"]))
        if header_digests != known["header_digests"]:
            disk_cache.put(key, json.dumps({**known, "header_digests": header_digests}).encode())


def _host() -> str:
    """Name the system and the processor. NVRTC takes its data model from them, and machines may share a cache."""
    return sys.platform if sys.platform == "win32" else f"{sys.platform} {os.uname().machine}"


def _fingerprint(*evidence: object) -> str:
    return disk_cache.digest(*evidence)[:_FINGERPRINT_LENGTH]


@cache
def _inspection() -> dict[str, Any]:
    """Return NVRTC's release, its targets, and what tells two installations of that release apart.

    Loading NVRTC takes far longer than a cache hit, so the answer is itself kept in the cache. It is trusted
    while the library, a few headers and the folders that packages are installed to stay untouched.
    """
    key = _environment_key()
    inspection = _stored_inspection(key)
    if inspection is None:
        inspection = _inspect_nvrtc()
        disk_cache.put(key, json.dumps(inspection).encode())
    return inspection


def _stored_inspection(key: str) -> dict[str, Any] | None:
    payload = disk_cache.get(key)
    if payload is None:
        return None
    inspection: dict[str, Any] = json.loads(payload)
    return inspection if disk_cache.stamps(inspection["watched"]) == inspection["stamps"] else None


def _environment_key() -> str:
    """Return a digest of all that decides which NVRTC is found."""
    site_folders = [path for path in sys.path if path.endswith(("site-packages", "dist-packages"))]
    search_paths = [os.environ.get(name) for name in _SEARCH_VARIABLES]
    places = site_folders, os.environ.get("PYTHONPATH"), search_paths
    stamps = disk_cache.stamps([__file__, *site_folders])
    return disk_cache.digest("nvrtc inspection", _host(), sys.version, places, stamps)


def _inspect_nvrtc() -> dict[str, Any]:
    _, major, minor = nvrtc().nvrtcVersion()
    _, architectures = nvrtc().nvrtcGetSupportedArchs()
    candidates = [os.path.join(folder, header) for folder in include_dirs() for header in _SAMPLE_HEADERS]
    library = nvrtc_path()
    watched = [library, *include_dirs(), *filter(os.path.exists, candidates)]
    # CUDA 13 keeps one of its folders within another.
    outermost = [folder for folder in include_dirs() if os.path.dirname(folder) not in include_dirs()]
    return {
        "release": f"{major}.{minor}",
        "architectures": list(architectures),
        "watched": watched,
        "stamps": disk_cache.stamps(watched),
        "library_size": _size_of(library),  # NVRTC tells no patch level, and this stands in for it.
        "header_digests": _header_digests(outermost),
    }


def nvrtc_path() -> str:
    """Return the path of the library that the bindings have loaded."""
    nvrtc()
    if pathfinder := _pathfinder():
        return str(pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path or "")
    in_wheel = [path for path in _nvrtc_in_wheel() if "builtins" not in os.path.basename(path)]
    if not in_wheel:
        raise BackendUnavailable(
            "this NVRTC is not from pip, and its headers are found by: pip install cuda-pathfinder"
        )
    return in_wheel[0]


def _header_digests(header_folders: list[str]) -> dict[str, str]:
    from ...text import folders

    return {folder: folders.contents(folder, is_self_contained=True).digest for folder in header_folders}


def _size_of(path: str) -> int | None:
    return os.path.getsize(path) if os.path.exists(path) else None


def nvcc() -> str | None:
    """Return the path of nvcc: the system's, or else that of NVIDIA's wheels."""
    return system_nvcc() or _wheel_nvcc()


def system_nvcc() -> str | None:
    """Return the path of nvcc, from PATH or else from the toolkit's folder."""
    homes = filter(None, map(os.environ.get, _TOOLKIT_VARIABLES))
    return _first_nvcc([None, *(os.path.join(home, "bin") for home in homes)])


def _wheel_nvcc() -> str | None:
    return _first_nvcc([os.path.join(os.path.abspath(root), "nvidia", "cu13", "bin") for root in sys.path])


def _first_nvcc(folders: list[str | None]) -> str | None:
    """Look for nvcc in each folder in turn. None stands for PATH."""
    import shutil

    for folder in folders:
        if path := shutil.which("nvcc", path=folder):
            return path
    return None


def wheel_nvcc_note() -> str | None:
    """Return what a build that compiles with nvcc should say, if that nvcc comes from NVIDIA's wheels."""
    if system_nvcc() or not _wheel_nvcc():
        return None
    return (
        "nvcc is not installed, so the one from NVIDIA's CUDA 13 wheels is used. It needs a host compiler such as g++ "
        "here, and the kernels that it compiles need a CUDA 13 driver (580 or later) where they run."
    )


def nvcc_version() -> str:
    """Return the version of nvcc, with a fingerprint of its present parts, variables and host compiler."""
    from . import fingerprints, nvcc_setup

    path = nvcc()
    if path is None:
        from lux_runtime.model import cuda_packages

        raise BackendUnavailable(
            'compiler = "nvcc" needs nvcc on PATH, under CUDA_HOME or from NVIDIA\'s wheels. A build with isolation '
            f"installs those by itself. Without isolation, run {cuda_packages.for_nvcc()}; "
            'or set compiler = "auto" to use NVRTC'
        )
    printed, content = fingerprints.of_program(path)
    match = re.search(r", V(?P<version>[\d.]+)", printed)
    if not match:
        raise BackendUnavailable(f"{path} --version does not tell a version")
    folder = os.path.dirname(os.path.realpath(path))
    part_sizes = [_size_of(os.path.join(folder, part)) for part in _NVCC_PARTS]
    profile = fingerprints.of_file(os.path.join(folder, "nvcc.profile"))
    return f"nvcc {match['version']} ({_fingerprint(content, part_sizes, profile, nvcc_setup.read().digest)})"


def _nvcc_architectures(version: str) -> list[int]:
    key = disk_cache.digest("nvcc's architectures", version)
    listed = disk_cache.get(key)
    if listed is None:
        import subprocess

        command = [str(nvcc()), "--list-gpu-arch"]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
        if done.returncode or not done.stdout.strip():
            raise BackendUnavailable(f"{' '.join(command)} lists no target: {done.stderr.decode(errors='replace')}")
        listed = done.stdout
        disk_cache.put(key, listed)
    return sorted(targets.split(name)[0] for name in listed.decode().split())


def nearest_target(gpus_target: str, version: str) -> str:
    """Return the target of a run-time compile, where the GPU may be newer or older than the compiler of this version.

    Raises BackendUnavailable if the compiler has none that runs there.
    """
    known = nvrtc_architectures() if version.startswith("NVRTC") else _nvcc_architectures(version)
    target = targets.nearest_known(gpus_target, known)
    if target is None:
        listed = ", ".join(f"sm_{number}" for number in known)
        way_out = "an older" if targets.split(gpus_target)[0] < min(known) else "a newer"
        raise BackendUnavailable(
            f"{version} cannot compile for {gpus_target}, but only for {listed}: that needs {way_out} toolkit"
        )
    return target
