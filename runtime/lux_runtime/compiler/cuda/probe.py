"""Signatures, as the compiler itself sees them.

One unused device function is appended for each kernel and variable. It takes the address, which instantiates
a template and shows the symbol, and writes each type's facts into the PTX as comments. So typedefs, enums and
structs need no parser, the same text serves NVRTC and nvcc, and the assembler drops it all from the cubin.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from ...model.compilation import Variables
from ...model.signature import Field, Opaque, Pointer, Scalar, Signature, Struct, Texture, Type, Vector, dtype_in

FILE = "<lux>"
_FAMILIES = ("", "bool", "int", "uint", "float", "bfloat", "float8_e4m3fn", "float8_e5m2")
_LANES = {
    **dict.fromkeys(("char", "short", "int", "long", "longlong"), "int"),
    **dict.fromkeys(("uchar", "ushort", "uint", "ulong", "ulonglong"), "uint"),
    **dict.fromkeys(("float", "double"), "float"),
}
_INTEGERS = ("char", "short", "int", "long", "long long", "__int128")
_DECLARED = {  # Declared here, since their headers may not be included. type: (family, lanes)
    "__half": ("float", 1),
    "__half2": ("float", 2),
    "__nv_bfloat16": ("bfloat", 1),
    "__nv_bfloat162": ("bfloat", 2),
    "__nv_fp8_e4m3": ("float8_e4m3fn", 1),
    "__nv_fp8_e5m2": ("float8_e5m2", 1),
    "double4_16a": ("float", 4),
    "double4_32a": ("float", 4),
}
_KNOWN = {
    "bool": ("bool", 1),
    "char": ("int", 1),
    "float": ("float", 1),
    "double": ("float", 1),
    **{f"signed {name}": ("int", 1) for name in _INTEGERS[:-1]},
    **{f"unsigned {name}": ("uint", 1) for name in _INTEGERS[:-1]},
    **{f"{name}{lanes}": (family, lanes) for name, family in _LANES.items() for lanes in (1, 2, 3, 4)},
    **_DECLARED,
}

# Every name has the prefix, because the user's macros are in force here too.
LIBRARY = """\
#pragma nv_diagnostic push
#pragma nv_diag_suppress 1215, 1444
DECLARATIONS
template <class lux_T, bool = __is_enum(lux_T)> struct lux_element { enum { lux_family, lux_lanes }; };
template <class lux_T> struct lux_element<lux_T, true> : lux_element<__underlying_type(lux_T)> {};
SPECIALISATIONS
#pragma nv_diagnostic pop

template <class lux_T, class = void> struct lux_extent { enum { lux_size, lux_align }; };
template <class lux_T> struct lux_extent<lux_T, decltype(void(sizeof(lux_T)))> {
  enum : unsigned long long { lux_size = sizeof(lux_T), lux_align = alignof(lux_T) };
};

template <class lux_T> struct lux_bare : lux_element<lux_T> { enum { lux_const }; };
template <class lux_T> struct lux_bare<const lux_T> : lux_bare<lux_T> { enum { lux_const = 1 }; };
template <class lux_T> struct lux_bare<volatile lux_T> : lux_bare<lux_T> {};
template <class lux_T> struct lux_bare<const volatile lux_T> : lux_bare<const lux_T> {};

template <class lux_T> struct lux_type : lux_bare<lux_T>, lux_extent<lux_T> {};
template <class lux_T, size_t lux_N> struct lux_type<lux_T[lux_N]> : lux_type<lux_T> {};

template <class lux_T> struct lux_parameter : lux_type<lux_T> { enum { lux_pointer }; };
template <class lux_T> struct lux_parameter<lux_T*> : lux_type<lux_T> { enum { lux_pointer = 1 }; };
template <class lux_T> struct lux_parameter<lux_T* __restrict__> : lux_parameter<lux_T*> {};
template <class lux_T> struct lux_parameter<lux_T&> : lux_parameter<lux_T*> {};

template <class lux_P> __device__ __forceinline__ int lux_tell() {
  asm volatile("// lux %0 %1 %2 %3 %4 %5;" ::"n"(int(lux_P::lux_pointer)), "n"(int(lux_P::lux_const)),
               "n"(int(lux_P::lux_family)), "n"(int(lux_P::lux_lanes)), "n"(size_t(lux_P::lux_size)),
               "n"(size_t(lux_P::lux_align)));
  return 0;
}
template <class... lux_A> __device__ __forceinline__ void lux_kernel(void (*lux_f)(lux_A...)) {
  asm volatile("// %0;" ::"l"(lux_f));
  int lux_each[] = {0, lux_tell<lux_parameter<lux_A>>()...};
  (void)lux_each;
}
template <class lux_T> __device__ __forceinline__ void lux_variable(lux_T* lux_v) {
  asm volatile("// %0;" ::"l"(lux_v));
  lux_tell<lux_parameter<lux_T*>>();
}
""".replace("DECLARATIONS", " ".join(f"struct {name};" for name in _DECLARED)).replace(
    "SPECIALISATIONS",
    "\n".join(
        f"template <> struct lux_element<{name}> "
        f"{{ enum {{ lux_family = {_FAMILIES.index(family)}, lux_lanes = {lanes} }}; }};"
        for name, (family, lanes) in _KNOWN.items()
    ),
)
_BODY = re.compile(r"^[^\n]*\.func lux_probe_(\d+)\(\s*\)\s*\{.*?^\}\n", re.MULTILINE | re.DOTALL)


class Probe(NamedTuple):
    name: str
    address: str  # A C++ expression, to be read within `namespace`.
    namespace: tuple[str, ...] = ()
    parameters: tuple[Field, ...] = ()  # As the text shows them.
    is_variable: bool = False
    is_template: bool = False


def code(probes: Sequence[Probe]) -> str:
    """Probe n stands on line n + 1 of FILE."""
    lines = ["", "", f'#line 1 "{FILE}"']
    for index, probe in enumerate(probes):
        call = f"::lux_{'variable' if probe.is_variable else 'kernel'}({probe.address});"
        function = f'extern "C" __device__ __attribute__((used)) void lux_probe_{index}() {{ {call} }}'
        lines.append(
            "".join(f"namespace {name} {{" for name in probe.namespace) + function + "}" * len(probe.namespace)
        )
    return "\n".join(lines) + "\n"


def strip(ptx: str) -> str:
    # Debugging information refers to the functions, so then they have to stay.
    return ptx if ".debug_info" in ptx else _BODY.sub("", ptx)


def read(ptx: str, probes: Sequence[Probe]) -> tuple[tuple[Signature, ...], Variables]:
    """The kernels, and the device variables."""
    kernels: list[Signature] = []
    variables: list[tuple[str, str, str]] = []
    for match in sorted(_BODY.finditer(ptx), key=lambda match: int(match[1])):
        probe = probes[int(match[1])]
        symbol = re.findall(r"mov\.[ub]64\s+%\w+, ([A-Za-z_$][\w$]*);", match[0])[-1]
        told = [_Facts(*map(int, line.split())) for line in re.findall(r"// lux ([\d ]+);", match[0])]
        if probe.is_variable:
            variables.append((probe.name, symbol, dtype_in(_value_type(told[0])) or "uint8"))
            continue
        declared = probe.parameters
        if len(declared) != len(told):  # A parameter pack, or a kernel that the text does not show.
            declared = tuple(Field(f"arg{index}", Opaque()) for index in range(len(told)))
        kernels.append(Signature(probe.name, symbol, tuple(map(_parameter, declared, told))))
    return tuple(kernels), tuple(variables)


class _Facts(NamedTuple):
    """What `lux_tell` writes. For a pointer, all but the first are of the type that it points to."""

    is_pointer: int
    is_const: int
    family: int
    lanes: int
    size: int
    align: int


def _parameter(declared: Field, facts: _Facts) -> Field:
    type_ = _value_type(facts)
    if facts.is_pointer:
        type_ = Pointer(element=type_, writable=not facts.is_const, stride=facts.size)
    elif isinstance(declared.type, Texture):
        type_ = declared.type.replace(size=facts.size, align=facts.align)
    return Field(declared.name, type_.replace(spelling=declared.type.spelling))


def _value_type(facts: _Facts) -> Type:
    family = _FAMILIES[facts.family]
    if not family or family.startswith("float8"):  # Python has no number to pass for these.
        return Struct(dtype=family or None, size=facts.size, align=facts.align)
    lane_size = facts.size // facts.lanes
    bits = 8 * lane_size or 16  # Without its header, a half has no size.
    dtype = family if family == "bool" else f"{family}{bits}"
    if facts.lanes == 1:
        return Scalar(dtype=dtype, size=facts.size, align=facts.align)
    lane = Scalar(dtype=dtype, size=lane_size)
    return Vector(element=lane, count=facts.lanes, stride=lane_size, size=facts.size, align=facts.align)
