"""What nvcc gives a file that includes nothing: it reads math.h, limits.h, stdlib.h and their kin first."""

from __future__ import annotations

from .standard import STDINT_TYPES, define_macros, export_to_std

PRELUDE_TYPES = {**STDINT_TYPES, "uint": "unsigned int", "ushort": "unsigned short", "ulong": "unsigned long"}

_MACROS = define_macros("""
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

_MATH_FUNCTIONS = """
    acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh erf erfc exp exp2 expm1 fabs fdim
    floor fma fmax fmin fmod frexp hypot ilogb ldexp lgamma llrint llround log log10 log1p log2 logb lrint
    lround modf nearbyint nextafter pow remainder remquo rint round scalbn sin sinh sqrt tan tanh tgamma trunc
    """.split()
_STD_MATH = export_to_std(name + suffix for name in _MATH_FUNCTIONS for suffix in ("", "f"))
_STD_C_LIBRARY = export_to_std(
    "abs labs llabs isfinite isinf isnan signbit size_t ptrdiff_t malloc free memcpy memset printf".split()
)

_STD_UTILITIES = """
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

PRELUDE = (
    _MACROS
    + _TYPE_TRAITS
    + _OVERLOADS_FOR_INTEGERS
    + _OVERLOADS_FOR_MIXED_ARGUMENTS
    + _MIN_AND_MAX_OF_MIXED_LONGS
    + _STD_MATH
    + _STD_C_LIBRARY
    + _STD_UTILITIES
    + _STD_MIN_AND_MAX_OF_MIXED_LONGS
)
