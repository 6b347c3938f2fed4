"""Stand-ins for the headers that nvcc takes from the host's compiler, and that NVRTC lacks: which a text gets."""

from __future__ import annotations

import re
from collections.abc import Collection

from ..text import files
from .stand_in_headers import HEADERS as HEADERS
from .stand_in_headers import typedefs
from .stand_in_prelude import PRELUDE, PRELUDE_TYPES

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
_STREAMS = ("iostream", "fstream", "sstream")
_DEVICE_SIDE_CUB = re.compile(r"\bcub/(?!device/)")

# The host's library leaks these to nvcc's users through other headers. Each has a pattern that shows its use.
_IMPLIED_HEADERS = {
    "stdint.h": r"\bstd::u?int\w+_t\b|\bU?INT\d+_(?:MAX|MIN|C)\b|\bSIZE_MAX\b",
    "limits": r"(?<!::)\bstd::numeric_limits\b",
    "type_traits": r"(?<!::)\bstd::(?:is_\w+|enable_if|conditional|remove_\w+|decay|\w+_constant|\w+_type)(?:_t)?\b",
    "utility": r"(?<!::)\bstd::(?:pair|make_pair|\w+_sequence|declval)\b",
}


def for_host_code(text: str, is_program: bool) -> dict[str, str]:
    """Stand-ins for the host's headers that this text includes."""
    stand_ins = {}
    for match in files.INCLUDE.finditer(text):
        name = files.unquoted(match["name"])
        if not files.is_header_name(match["name"]) or name in HEADERS:
            continue
        if is_program and name in _STREAMS:
            continue  # A whole program that prints is nvcc's.
        if name.startswith("thrust/iterator/") and _DEVICE_SIDE_CUB.search(text):
            continue  # CUB needs the real ones.
        if _GPU_LIBRARY.fullmatch(name):
            stand_ins[name] = _NUMBER_TYPES
        elif _HOST_LIBRARY.fullmatch(name):
            stand_ins[name] = ""
    return stand_ins


def prelude(text: str, own_types: Collection[str]) -> str:
    """What precedes a file with this text. Code written for NVRTC may declare the prelude's types its own way."""
    types = {name: base for name, base in PRELUDE_TYPES.items() if name not in own_types}
    includes = [f"#include <{name}>\n" for name, use in _IMPLIED_HEADERS.items() if re.search(use, text)]
    return typedefs(types) + PRELUDE + "".join(includes)
