"""The prelude and headers for code that was written for NVRTC. They keep its types and overloads, and only add."""

from __future__ import annotations

from .algorithms import ALGORITHM, IMPLICIT_ALGORITHMS
from .host_libraries import NUMBER_TYPES, host_headers
from .library_macros import FLOAT_LIMITS, INTEGER_LIMITS, MATH_CONSTANTS, MISCELLANEOUS
from .math_overloads import C_MATH_FUNCTIONS
from .spelling import define_macros, export_to_std, includes, macro_table, typedefs
from .standard_headers import COMMON_HEADERS, guarded
from .usage import Usage, implied_headers

# 64-bit integers are `long long`, as libcu++ declares them under NVRTC.
_STDINT_TYPES = {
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
_STDINT_MACROS = macro_table("""
    INT8_MIN=(-128) INT16_MIN=(-32768) INT32_MIN=(-2147483647-1) INT64_MIN=(-9223372036854775807LL-1)
    INT8_MAX=127 INT16_MAX=32767 INT32_MAX=2147483647 INT64_MAX=9223372036854775807LL
    UINT8_MAX=255 UINT16_MAX=65535 UINT32_MAX=4294967295U UINT64_MAX=18446744073709551615ULL
    SIZE_MAX=UINT64_MAX UINTPTR_MAX=UINT64_MAX INTPTR_MAX=INT64_MAX INTPTR_MIN=INT64_MIN
    PTRDIFF_MAX=INT64_MAX PTRDIFF_MIN=INT64_MIN INTMAX_MAX=INT64_MAX UINTMAX_MAX=UINT64_MAX
    INT8_C(x)=x INT16_C(x)=x INT32_C(x)=x INT64_C(x)=x##LL
    UINT8_C(x)=x UINT16_C(x)=x UINT32_C(x)=x##U UINT64_C(x)=x##ULL""")


def _stdint() -> str:
    parts = [typedefs(_STDINT_TYPES), "typedef long long intmax_t; typedef unsigned long long uintmax_t;\n"]
    for bits in (8, 16, 32, 64):
        for stem in ("int", "uint"):
            exact = f"{stem}{bits}_t"
            for alias in (f"{stem}_least{bits}_t", f"{stem}_fast{bits}_t"):
                parts.append(f"typedef {exact} {alias}; {export_to_std([exact, alias])}")
    parts.append(export_to_std(["intptr_t", "uintptr_t", "intmax_t", "uintmax_t"]))
    parts.append(define_macros(_STDINT_MACROS))
    return "".join(parts)


_FORMAT_MACROS = macro_table("""
    PRId32="d" PRId64="lld" PRIi32="i" PRIi64="lli" PRIu32="u" PRIu64="llu"
    PRIx32="x" PRIx64="llx" PRIX32="X" PRIX64="llX" """)

_PRELUDE_TYPES = {**_STDINT_TYPES, "uint": "unsigned int", "ushort": "unsigned short", "ulong": "unsigned long"}
_OWN_MACROS = macro_table("""
    ULONG_MAX=(~0UL) LONG_MAX=((long)(~0UL>>1))
    INFINITY=(1.0f/0.0f) NAN=(0.0f/0.0f) HUGE_VALF=INFINITY HUGE_VAL=(1.0/0.0)""")

_TYPE_TRAITS = """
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

_OVERLOADS_FOR_INTEGERS = "".join(
    f"template <class lux_T> __device__ lux_if_integer<lux_T> {name}(lux_T lux_x) {{ return {name}(double(lux_x)); }}\n"
    for name in "sqrt cbrt exp exp2 log log2 log10 sin cos tan floor ceil round fabs".split()
)

# Mixed arguments are promoted, as in <cmath>. An exact overload wins over these.
_OVERLOADS_FOR_MIXED_ARGUMENTS = "".join(
    f"template <class lux_A, class lux_B> __device__ lux_if_mixed<lux_A, lux_B> {name}(lux_A lux_a, lux_B lux_b) "
    f"{{ return {name}(double(lux_a), double(lux_b)); }}\n"
    for name in "atan2 copysign fdim fmax fmin fmod hypot pow remainder".split()
)

# On Linux, nvcc's int64_t is long. Here it is long long, so code that is right for nvcc may mix the two.
_MIN_AND_MAX_OF_MIXED_LONGS = "".join(
    f"__device__ inline {sign} long long {name}({sign} {left} lux_a, {sign} {right} lux_b) "
    f"{{ return {name}(({sign} long long)lux_a, ({sign} long long)lux_b); }}\n"
    for name in ("min", "max")
    for sign in ("signed", "unsigned")
    for left, right in (("long", "long long"), ("long long", "long"))
)
_STD_MIN_AND_MAX_OF_MIXED_LONGS = "".join(
    f"namespace std {{ template <class lux_A, class lux_B> __device__ constexpr "
    f"typename lux_alike<lux_A, lux_B>::lux_type {name}(lux_A lux_a, lux_B lux_b) "
    f"{{ return (lux_a < lux_b) == {takes_the_lesser} ? lux_a : lux_b; }} }}\n"
    for name, takes_the_lesser in (("min", "true"), ("max", "false"))
)

_STD_MATH = export_to_std(name + suffix for name in C_MATH_FUNCTIONS for suffix in ("", "f"))
_STD_C_LIBRARY = export_to_std(
    "abs labs llabs isfinite isinf isnan signbit size_t ptrdiff_t malloc free memcpy memset printf".split()
)

_PRELUDE = (
    define_macros(INTEGER_LIMITS | MATH_CONSTANTS | MISCELLANEOUS | _OWN_MACROS)
    + _TYPE_TRAITS
    + _OVERLOADS_FOR_INTEGERS
    + _OVERLOADS_FOR_MIXED_ARGUMENTS
    + _MIN_AND_MAX_OF_MIXED_LONGS
    + _STD_MATH
    + _STD_C_LIBRARY
    + "namespace std { typedef decltype(nullptr) nullptr_t; }\n"
    + IMPLICIT_ALGORITHMS
    + _STD_MIN_AND_MAX_OF_MIXED_LONGS
)

_HEADERS = guarded(
    {
        **COMMON_HEADERS,
        **dict.fromkeys(("assert.h", "cassert", "numbers", "ratio", "variant"), ""),
        "stdint.h": _stdint(),
        "inttypes.h": "#include <stdint.h>\n" + define_macros(_FORMAT_MACROS),
        "float.h": define_macros(FLOAT_LIMITS),
        "algorithm": ALGORITHM,
    }
)


def prelude(usage: Usage) -> str:
    types = {name: base for name, base in _PRELUDE_TYPES.items() if name not in usage.own_types}
    return typedefs(types) + _PRELUDE + includes(implied_headers(usage))


def headers(usage: Usage) -> dict[str, str]:
    return _HEADERS | host_headers(usage.headers) | _thrusts_iterators(usage)


def _thrusts_iterators(usage: Usage) -> dict[str, str]:
    """Here they count as host code, unless CUB's device side needs them."""
    if any(name.startswith("cub/") and not name.startswith("cub/device/") for name in usage.headers):
        return {}
    return {name: NUMBER_TYPES for name in usage.headers if name.startswith("thrust/iterator/")}
