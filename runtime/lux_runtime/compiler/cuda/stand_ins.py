"""Headers that nvcc takes from the host's compiler, and that NVRTC lacks.

They declare only what device code can use, and cost a millisecond or two. Only those that truly need
templates lead to libcu++, which takes a second to read.
"""

from __future__ import annotations

import re
from collections.abc import Collection

from ..text.files import INCLUDE


def _defines(table: str) -> str:
    pairs = (entry.split("=") for entry in table.split())
    return "".join(f"#ifndef {name.partition('(')[0]}\n#define {name} {value}\n#endif\n" for name, value in pairs)


def _in_std(names: str) -> str:
    return f"namespace std {{ {' '.join(f'using ::{name};' for name in names.split())} }}\n"


# 64-bit integers are `long long`, as libcu++ declares them under NVRTC.
_WIDTHS = {8: "char", 16: "short", 32: "int", 64: "long long"}
_TYPEDEFS = {
    **{f"{u}int{bits}_t": f"{'un' if u else ''}signed {c}" for bits, c in _WIDTHS.items() for u in ("", "u")},
    "intptr_t": "long long",
    "uintptr_t": "unsigned long long",
    "ssize_t": "ptrdiff_t",
    "uint": "unsigned int",
    "ushort": "unsigned short",
    "ulong": "unsigned long",
}
_STDINT = (
    "".join(f"typedef {base} {name};\n" for name, base in _TYPEDEFS.items() if name.endswith("_t"))
    + "typedef long long intmax_t; typedef unsigned long long uintmax_t;\n"
    + "".join(
        f"typedef {u}int{bits}_t {u}int_{kind}{bits}_t; {_in_std(f'{u}int{bits}_t {u}int_{kind}{bits}_t')}"
        for bits in _WIDTHS
        for u in ("", "u")
        for kind in ("least", "fast")
    )
    + _in_std("intptr_t uintptr_t intmax_t uintmax_t")
    + _defines("""
        INT8_MIN=(-128) INT16_MIN=(-32768) INT32_MIN=(-2147483647-1) INT64_MIN=(-9223372036854775807LL-1)
        INT8_MAX=127 INT16_MAX=32767 INT32_MAX=2147483647 INT64_MAX=9223372036854775807LL
        UINT8_MAX=255 UINT16_MAX=65535 UINT32_MAX=4294967295U UINT64_MAX=18446744073709551615ULL
        SIZE_MAX=UINT64_MAX UINTPTR_MAX=UINT64_MAX INTPTR_MAX=INT64_MAX INTPTR_MIN=INT64_MIN
        PTRDIFF_MAX=INT64_MAX PTRDIFF_MIN=INT64_MIN INTMAX_MAX=INT64_MAX UINTMAX_MAX=UINT64_MAX
        INT8_C(x)=x INT16_C(x)=x INT32_C(x)=x INT64_C(x)=x##LL
        UINT8_C(x)=x UINT16_C(x)=x UINT32_C(x)=x##U UINT64_C(x)=x##ULL""")
)
_FLOAT = _defines("""
    FLT_RADIX=2 FLT_MANT_DIG=24 FLT_DIG=6 FLT_MIN_EXP=(-125) FLT_MAX_EXP=128 FLT_MIN_10_EXP=(-37)
    FLT_MAX_10_EXP=38 FLT_MIN=1.17549435082228750797e-38F FLT_MAX=3.40282346638528859812e+38F
    FLT_EPSILON=1.1920928955078125e-7F FLT_TRUE_MIN=1.40129846432481707092e-45F
    DBL_MANT_DIG=53 DBL_DIG=15 DBL_MIN_EXP=(-1021) DBL_MAX_EXP=1024 DBL_MIN_10_EXP=(-307) DBL_MAX_10_EXP=308
    DBL_MIN=2.22507385850720138309e-308 DBL_MAX=1.79769313486231570815e+308
    DBL_EPSILON=2.22044604925031308085e-16 DBL_TRUE_MIN=4.94065645841246544177e-324""")
_MATH = """acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh erf erfc exp exp2 expm1 fabs fdim
    floor fma fmax fmin fmod frexp hypot ilogb ldexp lgamma llrint llround log log10 log1p log2 logb lrint
    lround modf nearbyint nextafter pow remainder remquo rint round scalbn sin sinh sqrt tan tanh tgamma trunc"""
_OF_INTEGERS = "sqrt cbrt exp exp2 log log2 log10 sin cos tan floor ceil round fabs"

# What nvcc gives a file that includes nothing: it reads math.h, limits.h, stdlib.h and their kin first.
_PRELUDE = (
    _defines("""
        CHAR_BIT=8 SCHAR_MIN=(-128) SCHAR_MAX=127 UCHAR_MAX=255 CHAR_MIN=(-128) CHAR_MAX=127
        SHRT_MIN=(-32768) SHRT_MAX=32767 USHRT_MAX=65535 INT_MIN=(-2147483647-1) INT_MAX=2147483647
        UINT_MAX=4294967295U LLONG_MIN=(-9223372036854775807LL-1) LLONG_MAX=9223372036854775807LL
        ULLONG_MAX=18446744073709551615ULL ULONG_MAX=(~0UL) LONG_MAX=((long)(~0UL>>1)) LONG_MIN=(-LONG_MAX-1)
        INFINITY=(1.0f/0.0f) NAN=(0.0f/0.0f) HUGE_VALF=INFINITY
        HUGE_VAL=(1.0/0.0) MAXFLOAT=3.40282346638528859812e+38F RAND_MAX=2147483647
        M_E=2.7182818284590452354 M_LOG2E=1.4426950408889634074 M_LOG10E=0.43429448190325182765
        M_LN2=0.69314718055994530942 M_LN10=2.30258509299404568402 M_PI=3.14159265358979323846
        M_PI_2=1.57079632679489661923 M_PI_4=0.78539816339744830962 M_1_PI=0.31830988618379067154
        M_2_PI=0.63661977236758134308 M_2_SQRTPI=1.12837916709551257390 M_SQRT2=1.41421356237309504880
        M_SQRT1_2=0.70710678118654752440 EXIT_SUCCESS=0 EXIT_FAILURE=1
        offsetof(t,m)=((size_t)__INTADDR__(&(((t*)0)->m)))""")
    + """
template <class, class> struct lux_alike {};
template <> struct lux_alike<long, long long> { typedef long long lux_type; };
template <> struct lux_alike<long long, long> { typedef long long lux_type; };
template <> struct lux_alike<unsigned long, unsigned long long> { typedef unsigned long long lux_type; };
template <> struct lux_alike<unsigned long long, unsigned long> { typedef unsigned long long lux_type; };
template <bool> struct lux_when {};
template <> struct lux_when<true> { typedef double lux_real; };
template <class lux_T> using lux_if_integer = typename lux_when<sizeof(lux_T(1) % 2) != 0>::lux_real;
template <class lux_A, class lux_B> using lux_if_mixed = typename lux_when<
    !__is_class(lux_A) && !__is_class(lux_B) && !__is_enum(lux_A) && !__is_enum(lux_B)>::lux_real;
"""
    + "".join(
        f"template <class lux_T> __device__ lux_if_integer<lux_T> {name}(lux_T lux_x) "
        f"{{ return {name}(double(lux_x)); }}\n"
        for name in _OF_INTEGERS.split()
    )
    # Mixed arguments are promoted, as in <cmath>. An exact overload wins over these.
    + "".join(
        f"template <class lux_A, class lux_B> __device__ lux_if_mixed<lux_A, lux_B> {name}(lux_A lux_a, lux_B lux_b) "
        f"{{ return {name}(double(lux_a), double(lux_b)); }}\n"
        for name in "atan2 copysign fdim fmax fmin fmod hypot pow remainder".split()
    )
    # On Linux, nvcc's int64_t is long.
    + "".join(
        f"__device__ inline {u} long long {name}({u} {a} lux_a, {u} {b} lux_b) "
        f"{{ return {name}(({u} long long)lux_a, ({u} long long)lux_b); }}\n"
        for name in ("min", "max")
        for u in ("signed", "unsigned")
        for a, b in (("long", "long long"), ("long long", "long"))
    )
    + _in_std(" ".join(f"{name} {name}f" for name in _MATH.split()))
    + _in_std("abs labs llabs isfinite isinf isnan signbit size_t ptrdiff_t malloc free memcpy memset printf")
    + """
namespace std {
typedef decltype(nullptr) nullptr_t;
template <class lux_T> __device__ constexpr const lux_T& min(const lux_T& lux_a, const lux_T& lux_b) {
  return lux_b < lux_a ? lux_b : lux_a;
}
template <class lux_T> __device__ constexpr const lux_T& max(const lux_T& lux_a, const lux_T& lux_b) {
  return lux_a < lux_b ? lux_b : lux_a;
}
template <class lux_T> __device__ void swap(lux_T& lux_a, lux_T& lux_b) {
  lux_T lux_c = std::move(lux_a); lux_a = std::move(lux_b); lux_b = std::move(lux_c);
}
}
"""
    + "".join(
        f"namespace std {{ template <class lux_A, class lux_B> __device__ constexpr "
        f"typename lux_alike<lux_A, lux_B>::lux_type {name}(lux_A lux_a, lux_B lux_b) "
        f"{{ return (lux_a < lux_b) == {first} ? lux_a : lux_b; }} }}\n"
        for name, first in (("min", "true"), ("max", "false"))
    )
)
_ALGORITHM = """
namespace std {
template <class lux_T>
__device__ constexpr const lux_T& clamp(const lux_T& lux_x, const lux_T& lux_low, const lux_T& lux_high) {
  return lux_x < lux_low ? lux_low : lux_high < lux_x ? lux_high : lux_x;
}
template <class lux_T> __device__ constexpr lux_T min(initializer_list<lux_T> lux_all) {
  lux_T lux_best = *lux_all.begin();
  for (const lux_T& lux_x : lux_all) if (lux_x < lux_best) lux_best = lux_x;
  return lux_best;
}
template <class lux_T> __device__ constexpr lux_T max(initializer_list<lux_T> lux_all) {
  lux_T lux_best = *lux_all.begin();
  for (const lux_T& lux_x : lux_all) if (lux_best < lux_x) lux_best = lux_x;
  return lux_best;
}
template <class lux_I, class lux_T> __device__ void fill(lux_I lux_at, lux_I lux_end, const lux_T& lux_x) {
  for (; lux_at != lux_end; ++lux_at) *lux_at = lux_x;
}
template <class lux_I, class lux_O> __device__ lux_O copy(lux_I lux_at, lux_I lux_end, lux_O lux_to) {
  for (; lux_at != lux_end; ++lux_at, ++lux_to) *lux_to = *lux_at;
  return lux_to;
}
}
"""
_INTTYPES = "#include <stdint.h>\n" + _defines(
    " ".join(f'PRI{c}{bits}="{size}{c}"' for c in "diuxX" for bits, size in ((32, ""), (64, "ll")))
)
# CUB's umbrella header brings its host-side algorithms along, which NVRTC cannot read.
_CUB = """block/block_adjacent_difference block/block_discontinuity block/block_exchange block/block_histogram
    block/block_load block/block_merge_sort block/block_radix_rank block/block_radix_sort block/block_reduce
    block/block_scan block/block_shuffle block/block_store warp/warp_exchange warp/warp_load warp/warp_merge_sort
    warp/warp_reduce warp/warp_scan warp/warp_store thread/thread_load thread/thread_operators
    thread/thread_reduce thread/thread_store util_ptx util_type"""
FROM_LIBCUDACXX = """array bit complex concepts functional iterator limits numeric optional span tuple type_traits
    utility""".split()
_IN_PRELUDE = """assert.h cassert limits.h climits math.h cmath stdarg.h cstdarg stdbool.h stddef.h cstddef stdio.h
    cstdio stdlib.h cstdlib string.h cstring sys/types.h time.h ctime new initializer_list"""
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
_STREAMS = ("iostream", "fstream", "sstream")

_BODIES = {
    **dict.fromkeys(_IN_PRELUDE.split(), ""),
    "stdint.h": _STDINT,
    "float.h": _FLOAT,
    "inttypes.h": _INTTYPES,
    "algorithm": _ALGORITHM,
    **{f"c{name}": f"#include <{name}.h>\n" for name in ("stdint", "float", "inttypes")},
    **{
        name: f"#include <stdint.h>\n#include <cuda/std/{name}>\nnamespace std {{ using namespace ::cuda::std; }}\n"
        for name in FROM_LIBCUDACXX
    },
    "cub/cub.cuh": "".join(f"#include <cub/{name}.cuh>\n" for name in _CUB.split()),
}
HEADERS = {name: f"#pragma once\n{body}" for name, body in _BODIES.items()}

# The host's library leaks these to nvcc's users through other headers.
_IMPLIED = {
    "stdint.h": r"\bstd::u?int\w+_t\b|\bU?INT\d+_(?:MAX|MIN|C)\b|\bSIZE_MAX\b",
    "limits": r"(?<!::)\bstd::numeric_limits\b",
    "type_traits": r"(?<!::)\bstd::(?:is_\w+|enable_if|conditional|remove_\w+|decay|\w+_constant|\w+_type)(?:_t)?\b",
    "utility": r"(?<!::)\bstd::(?:pair|make_pair|\w+_sequence|declval)\b",
}


def for_host_code(text: str, is_program: bool) -> dict[str, str]:
    """Stand-ins for the host's headers that this text includes. A whole program that prints is nvcc's."""
    found = {}
    for match in INCLUDE.finditer(text):
        name = match["name"][1:-1]
        if match["name"][0] not in '<"' or name in HEADERS or (is_program and name in _STREAMS):
            continue
        if name.startswith("thrust/iterator/") and re.search(r"\bcub/(?!device/)", text):
            continue  # CUB needs the real ones.
        if _GPU_LIBRARY.fullmatch(name):
            found[name] = "#include <stdint.h>\n#include <cuda_fp16.h>\n#include <cuda_bf16.h>\n"
        elif _HOST_LIBRARY.fullmatch(name):
            found[name] = ""
    return found


def prelude(text: str, own_types: Collection[str]) -> str:
    """What precedes a file with this text. Code written for NVRTC may declare these types its own way."""
    typedefs = (f"typedef {base} {name};\n" for name, base in _TYPEDEFS.items() if name not in own_types)
    implied = (f"#include <{name}>\n" for name, pattern in _IMPLIED.items() if re.search(pattern, text))
    return "".join((*typedefs, _PRELUDE, *implied))
