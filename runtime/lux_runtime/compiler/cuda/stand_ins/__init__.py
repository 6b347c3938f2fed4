"""Stand-ins for what nvcc takes from the host's compiler, and NVRTC lacks: its macros and its headers."""

from __future__ import annotations

import re
from collections.abc import Collection
from enum import Enum, auto
from typing import NamedTuple

from .implicit import PRELUDE, PRELUDE_TYPES
from .standard import FROM_LIBCUDACXX as FROM_LIBCUDACXX
from .standard import HEADERS, typedefs

# What the compiler and the prelude define, as far as the outline's first reading needs to know.
MACROS = {
    "__CUDACC__": "1",
    "__NVCC__": "1",
    "__CUDACC_RTC__": "1",
    "__DRIVER_TYPES_H__": "1",
    "__CUDA_RUNTIME_H__": "1",
    "__cplusplus": "201703L",
    # This is the oldest toolkit that builds ask for.
    "__CUDACC_VER_MAJOR__": "12",
    "__CUDACC_VER_MINOR__": "9",
    "CUDA_VERSION": "12090",
    "CUDART_VERSION": "12090",
}

# Headers that only host code can use. They become empty, but for the number types that GPU libraries bring.
_GPU_LIBRARY = re.compile(
    r"cu(blas|dnn|fft|solver|sparse|tensor)\w*\.h|(curand|nccl|cuda_profiler_api)\.h|nvToolsExt\.h|nvtx3/.*"
    r"|(ATen|c10|torch|pybind11|cub/device)/.*"
    r"|thrust/(device_|host_|system/|iterator/|execution_policy|binary_search|copy|count|extrema|fill|for_each|gather"
    r"|reduce|remove|scan|scatter|sequence|sort|transform|unique).*"
)
_HOST_LIBRARY = re.compile(
    r"\w+|sys/.*|(ctype|errno|fcntl|malloc|memory|mpi|omp|pthread|signal|strings|unistd|Python)\.h"
)
_NUMBER_TYPES = "#include <stdint.h>\n#include <cuda_fp16.h>\n#include <cuda_bf16.h>\n"
_DEVICE_SIDE_CUB = re.compile(r"cub/(?!device/)")

# The host's library leaks these to nvcc's users through other headers. Each has a pattern that shows its use.
_IMPLIED_HEADERS = {
    "stdint.h": r"std::u?int\w+_t|U?INT\d+_(?:MAX|MIN|C)|SIZE_MAX",
    "limits": r"std::numeric_limits",
    "type_traits": r"std::(?:is_\w+|enable_if|conditional|remove_\w+|decay|\w+_constant|\w+_type)(?:_t)?",
    "utility": r"std::(?:pair|make_pair|\w+_sequence|declval)",
}


class Dialect(Enum):
    """The two ways in which NVRTC can be set up."""

    NVCC = auto()  # As like nvcc on x86-64 Linux as can be.
    NVRTC = auto()  # For code that was written for NVRTC: `int64_t` is `long long`, and no host compiler is named.


class Usage(NamedTuple):
    """What the user's files ask of the stand-ins. Comments and strings have no part in it."""

    names: frozenset[str] = frozenset()  # Each name in them. One in the global `std` is also there as `std::name`.
    headers: frozenset[str] = frozenset()  # Those that they include, and that neither they nor a library have.
    own_types: frozenset[str] = frozenset()  # Their typedefs and aliases in the global namespace.


def prelude(usage: Usage, dialect: Dialect) -> str:
    """What precedes the user's file."""
    types = {name: base for name, base in PRELUDE_TYPES.items() if name not in usage.own_types}
    implied = [name for name, use in _IMPLIED_HEADERS.items() if any(map(re.compile(use).fullmatch, usage.names))]
    return typedefs(types) + PRELUDE + "".join(f"#include <{name}>\n" for name in implied)


def headers(usage: Usage, dialect: Dialect) -> dict[str, str]:
    """The headers that NVRTC is handed in memory, by name. They come before those of any folder."""
    return HEADERS | host_headers(usage.headers)


def is_standard(header: str) -> bool:
    """Whether it has a stand-in with all that device code can use, and with an include guard."""
    return header in HEADERS


def host_headers(included: Collection[str]) -> dict[str, str]:
    """Stand-ins for those of these headers that only host code can use. They declare next to nothing."""
    uses_cub_on_the_device = any(map(_DEVICE_SIDE_CUB.match, included))
    stand_ins = {}
    for name in included:
        is_needed_by_cub = uses_cub_on_the_device and name.startswith("thrust/iterator/")
        if name in HEADERS or is_needed_by_cub:
            continue
        if _GPU_LIBRARY.fullmatch(name):
            stand_ins[name] = _NUMBER_TYPES
        elif _HOST_LIBRARY.fullmatch(name):
            stand_ins[name] = ""
    return stand_ins


def may_lack(macro: str, included: Collection[str]) -> str | None:
    """Which real header, or "nvcc" itself, may define this macro where the stand-ins do not. None if none would."""
    return None
