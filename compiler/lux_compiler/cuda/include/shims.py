"""The prelude and the shims with which a file means to NVRTC what it means to nvcc on x86-64 Linux.

nvcc reads limits.h, math.h, stdlib.h and their kin before any file, and the prelude has their device side.
A shim declares only what device code can use, and costs a millisecond or two. Only those that truly need templates
lead to libcu++, which takes a second to read.
"""

import re
from functools import cache, lru_cache

from ... import header_files
from ..toolchain.compilers import FROM_LIBCUDACXX
from . import host_headers, pytorch, toolkit_headers
from .header_text import code_of, includes
from .needs import Usage, headers_in_use

CUPY_HEADER = "cupy/complex.cuh"
NO_LIMITS = "lux_no_limits"  # The class in standard/limits.h whose functions are defined nowhere.

_CLASSIFIERS = ("isfinite", "isinf", "isnan", "signbit")
# NVRTC has overloads of these that nvcc lacks, so the prelude's macros lead each name to overloads of our own.
RENAMED = {name: f"lux_{name}" for name in ("pow", *_CLASSIFIERS)}
_RENAMED_FUNCTION = re.compile(rf"\b(?:{'|'.join(RENAMED.values())})\b")

# The prelude has all that device code can use of these.
_IN_PRELUDE = """limits.h climits math.h cmath stdarg.h cstdarg stdbool.h stddef.h cstddef stdio.h cstdio stdlib.h
    cstdlib string.h cstring sys/types.h time.h ctime new initializer_list""".split()
# The host's library leaks these to nvcc's users through other headers. Each has a pattern that shows its use.
_IMPLIED_HEADERS = {
    "stdint.h": r"std::u?int\w+_t|U?INT\d+_(?:MAX|MIN|C)|SIZE_MAX",
    "cuda_device_runtime_api.h": r"cudaGraphSetConditional",
    "limits": r"std::numeric_limits",
    "type_traits": r"std::(?:is_\w+|enable_if|conditional|remove_\w+|decay|\w+_constant|\w+_type)(?:_t)?",
    "utility": r"std::(?:pair|make_pair|\w+_sequence|declval)",
}

_NVRTC_MACROS = {
    "__CUDACC__": "1",
    "__CUDACC_RTC__": "1",
    "__DRIVER_TYPES_H__": "1",
    "__CUDA_RUNTIME_H__": "1",
    "__cplusplus": "201703L",
    "__LP64__": "1",
    "__STDC__": "1",
    # This is the oldest toolkit that builds ask for.
    "__CUDACC_VER_MAJOR__": "12",
    "__CUDACC_VER_MINOR__": "9",
    "CUDA_VERSION": "12090",
    "CUDART_VERSION": "12090",
}
_MACRO_FILES = ("prelude/compiler_macros.h", "prelude/library_macros.h")
_MACRO_WITHOUT_PARAMETERS = re.compile(r"^#define (\w+) (.*)", re.MULTILINE)
_INT64_LITERAL = re.compile(r"lux_int64\((\w+)\)")
_TYPEDEF = re.compile(r"^(typedef .* (\w+);)$", re.MULTILINE)


@lru_cache(maxsize=8)
def prelude(usage: Usage) -> str:
    """Return the text that precedes the user's file."""
    parts = [f"#define {flag} 1\n" for flag in _flags(usage)]
    parts += map(code_of, _MACRO_FILES)
    parts.append(_types(usage.own_types))
    parts += map(code_of, ("prelude/gnu_extensions.h", "prelude/math.h", "prelude/library.h"))
    parts.append(code_of("prelude/dependent_launch.h"))
    if not usage.names.isdisjoint(_CLASSIFIERS):
        parts.append(code_of("prelude/classifiers.h"))
    for header in headers_in_use(_IMPLIED_HEADERS, usage.names):
        # The types of stdint.h are here already, less the user's own, with which the header itself would clash.
        parts.append(code_of("standard/stdint_macros.h") if header == "stdint.h" else includes([header]))
    if usage.has_pytorch_names:
        parts.append(pytorch.prelude(usage))
    if CUPY_HEADER in usage.headers:
        # That header leads to libcu++ through this one, and the prelude is where a compile looks for such.
        parts.append(includes(["thrust/complex.h"]))
    return "".join(parts)


def _flags(usage: Usage) -> list[str]:
    """Return the macros that switch parts of the prelude, and of the amended libcu++."""
    has_std_array = "std::array" in usage.names or "array" in usage.headers
    is_set = {
        "lux_int64_is_long_long": usage.int64_is_long_long,
        "lux_signaling_nan": "signaling_NaN" in usage.names,
        "lux_std_array": has_std_array,
        "lux_both_arrays": has_std_array and "cuda::array" in usage.names,
    }
    return [flag for flag in is_set if is_set[flag]]


def _types(own_types: frozenset[str]) -> str:
    """Declare the standard types. One whose name the user takes for a type of their own is declared only in `std`."""
    in_global, in_std = [], []
    for typedef, name in _TYPEDEF.findall(code_of("standard/stdint_types.h") + code_of("prelude/standard_types.h")):
        if name in own_types:
            in_std.append(typedef)
        else:
            in_global.append(typedef)
            in_std.append(f"using ::{name};")
    for typedef, name in _TYPEDEF.findall(code_of("prelude/system_types.h")):
        if name not in own_types:
            in_global.append(typedef)
    return "\n".join([*in_global, "namespace std {", *in_std, "}\n"])


@cache
def predefined_macros() -> dict[str, str]:
    """Return what NVRTC and the prelude define on Linux, as far as a scan needs to know."""
    macros = dict(_NVRTC_MACROS)
    for path in _MACRO_FILES:
        for name, body in _MACRO_WITHOUT_PARAMETERS.findall(code_of(path)):
            macros.setdefault(name, _INT64_LITERAL.sub(r"\1L", body))  # Of two branches, Linux's is the first.
    return macros


def headers(usage: Usage) -> dict[str, str]:
    """Return the headers that NVRTC is handed in memory, by name. They come before those of any folder."""
    shims = _standard_shims() | dict.fromkeys(("assert.h", "cassert"), code_of("standard/assert.h"))
    shims |= toolkit_headers.amended()
    shims |= host_headers.shims_for(usage.headers)
    shims |= for_cupy(usage)
    if usage.has_pytorch_names:
        shims |= pytorch.headers(usage)
    return shims


def for_cupy(usage: Usage) -> dict[str, str]:
    """Return the shim for CuPy's header of complex numbers, if the files include it."""
    return {CUPY_HEADER: header_files.read(CUPY_HEADER)} if CUPY_HEADER in usage.headers else {}


@cache
def _standard_shims() -> dict[str, str]:
    """Return the shims that every compile gets, and that have an include guard."""
    bodies = dict.fromkeys(_IN_PRELUDE, "")
    for name in FROM_LIBCUDACXX:
        bodies[name] = includes(["stdint.h", f"cuda/std/{name}"]) + "namespace std { using namespace ::cuda::std; }\n"
    bodies["limits"] += code_of("standard/limits.h")
    bodies |= {
        "algorithm": code_of("standard/algorithm.h"),
        "complex": code_of("standard/complex.h"),
        "numbers": code_of("standard/numbers.h"),
        "float.h": code_of("standard/float.h"),
        "inttypes.h": code_of("standard/inttypes.h"),
        "stdint.h": code_of("standard/stdint_types.h") + code_of("standard/stdint_macros.h"),
        "cfloat": includes(["float.h"]),
        "cinttypes": includes(["inttypes.h"]),
        "cstdint": includes(["stdint.h"]),
        "cub/cub.cuh": code_of("host/cub.h"),
        "features.h": "",  # Before CUDA 12.9, libcu++ includes it on Linux.
    }
    return {name: f"#pragma once\n{body}" for name, body in bodies.items()}


def is_standard(header: str) -> bool:
    """Tell whether a header has a shim with all that device code can use, and with an include guard."""
    return header in _standard_shims()


def as_written(text: str) -> str:
    """Return a name or a message of the compiler's, with the prelude's renamed functions spelled as the user does."""
    return _RENAMED_FUNCTION.sub(lambda match: match[0].removeprefix("lux_"), text)
