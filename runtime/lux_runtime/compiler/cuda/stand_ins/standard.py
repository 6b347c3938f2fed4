"""The text of the standard headers that NVRTC lacks.

They declare only what device code can use, and cost a millisecond or two. Only those that truly need
templates lead to libcu++, which takes a second to read.
"""

from __future__ import annotations

from collections.abc import Iterable


def define_macros(table: str) -> str:
    """Define each `NAME=body` of the table, unless that macro is defined already."""
    definitions = []
    for definition in table.split():
        head, body = definition.split("=")
        name, _, _ = head.partition("(")
        definitions.append(f"#ifndef {name}\n#define {head} {body}\n#endif\n")
    return "".join(definitions)


def export_to_std(names: Iterable[str]) -> str:
    declarations = " ".join(f"using ::{name};" for name in names)
    return f"namespace std {{ {declarations} }}\n"


def typedefs(types: dict[str, str]) -> str:
    return "".join(f"typedef {base} {name};\n" for name, base in types.items())


# 64-bit integers are `long long`, as libcu++ declares them under NVRTC.
STDINT_TYPES = {
    "int8_t": "signed char",
    "uint8_t": "unsigned char",
    "int16_t": "signed short",
    "uint16_t": "unsigned short",
    "int32_t": "signed int",
    "uint32_t": "unsigned int",
    "int64_t": "signed long long",
    "uint64_t": "unsigned long long",
    "intptr_t": "long long",
    "uintptr_t": "unsigned long long",
    "ssize_t": "ptrdiff_t",
}
_STDINT_MACROS = define_macros("""
    INT8_MIN=(-128) INT16_MIN=(-32768) INT32_MIN=(-2147483647-1) INT64_MIN=(-9223372036854775807LL-1)
    INT8_MAX=127 INT16_MAX=32767 INT32_MAX=2147483647 INT64_MAX=9223372036854775807LL
    UINT8_MAX=255 UINT16_MAX=65535 UINT32_MAX=4294967295U UINT64_MAX=18446744073709551615ULL
    SIZE_MAX=UINT64_MAX UINTPTR_MAX=UINT64_MAX INTPTR_MAX=INT64_MAX INTPTR_MIN=INT64_MIN
    PTRDIFF_MAX=INT64_MAX PTRDIFF_MIN=INT64_MIN INTMAX_MAX=INT64_MAX UINTMAX_MAX=UINT64_MAX
    INT8_C(x)=x INT16_C(x)=x INT32_C(x)=x INT64_C(x)=x##LL
    UINT8_C(x)=x UINT16_C(x)=x UINT32_C(x)=x##U UINT64_C(x)=x##ULL""")


def _stdint() -> str:
    parts = [typedefs(STDINT_TYPES), "typedef long long intmax_t; typedef unsigned long long uintmax_t;\n"]
    for bits in (8, 16, 32, 64):
        for stem in ("int", "uint"):
            exact = f"{stem}{bits}_t"
            for alias in (f"{stem}_least{bits}_t", f"{stem}_fast{bits}_t"):
                parts.append(f"typedef {exact} {alias}; {export_to_std([exact, alias])}")
    parts.append(export_to_std(["intptr_t", "uintptr_t", "intmax_t", "uintmax_t"]))
    parts.append(_STDINT_MACROS)
    return "".join(parts)


_INTTYPES = "#include <stdint.h>\n" + define_macros("""
    PRId32="d" PRId64="lld" PRIi32="i" PRIi64="lli" PRIu32="u" PRIu64="llu"
    PRIx32="x" PRIx64="llx" PRIX32="X" PRIX64="llX" """)
_FLOAT = define_macros("""
    FLT_RADIX=2 FLT_MANT_DIG=24 FLT_DIG=6 FLT_MIN_EXP=(-125) FLT_MAX_EXP=128 FLT_MIN_10_EXP=(-37)
    FLT_MAX_10_EXP=38 FLT_MIN=1.17549435082228750797e-38F FLT_MAX=3.40282346638528859812e+38F
    FLT_EPSILON=1.1920928955078125e-7F FLT_TRUE_MIN=1.40129846432481707092e-45F
    DBL_MANT_DIG=53 DBL_DIG=15 DBL_MIN_EXP=(-1021) DBL_MAX_EXP=1024 DBL_MIN_10_EXP=(-307) DBL_MAX_10_EXP=308
    DBL_MIN=2.22507385850720138309e-308 DBL_MAX=1.79769313486231570815e+308
    DBL_EPSILON=2.22044604925031308085e-16 DBL_TRUE_MIN=4.94065645841246544177e-324""")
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

# CUB's umbrella header brings its host-side algorithms along, which NVRTC cannot read.
_CUB_DEVICE_SIDE_HEADERS = """
    block/block_adjacent_difference block/block_discontinuity block/block_exchange block/block_histogram
    block/block_load block/block_merge_sort block/block_radix_rank block/block_radix_sort block/block_reduce
    block/block_scan block/block_shuffle block/block_store warp/warp_exchange warp/warp_load warp/warp_merge_sort
    warp/warp_reduce warp/warp_scan warp/warp_store thread/thread_load thread/thread_operators
    thread/thread_reduce thread/thread_store util_ptx util_type""".split()
FROM_LIBCUDACXX = """array bit complex concepts functional iterator limits numeric optional span tuple type_traits
    utility""".split()
# The prelude has all that device code can use of these.
_IN_PRELUDE = """assert.h cassert limits.h climits math.h cmath stdarg.h cstdarg stdbool.h stddef.h cstddef stdio.h
    cstdio stdlib.h cstdlib string.h cstring sys/types.h time.h ctime new initializer_list""".split()


def _from_libcudacxx(name: str) -> str:
    return f"#include <stdint.h>\n#include <cuda/std/{name}>\nnamespace std {{ using namespace ::cuda::std; }}\n"


_BODIES = {
    **dict.fromkeys(_IN_PRELUDE, ""),
    "stdint.h": _stdint(),
    "float.h": _FLOAT,
    "inttypes.h": _INTTYPES,
    "algorithm": _ALGORITHM,
    "cstdint": "#include <stdint.h>\n",
    "cfloat": "#include <float.h>\n",
    "cinttypes": "#include <inttypes.h>\n",
    **{name: _from_libcudacxx(name) for name in FROM_LIBCUDACXX},
    "cub/cub.cuh": "".join(f"#include <cub/{name}.cuh>\n" for name in _CUB_DEVICE_SIDE_HEADERS),
}
HEADERS = {name: f"#pragma once\n{body}" for name, body in _BODIES.items()}
