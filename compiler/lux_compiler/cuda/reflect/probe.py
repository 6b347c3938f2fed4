"""Signatures, as the compiler itself sees them.

One unused device function is appended for each kernel and variable. It takes the address, which instantiates
a template and shows the symbol, and writes each type's facts into the PTX as comments. So typedefs, enums and
structs need no parser, the same text serves NVRTC and nvcc, and the assembler drops it all from the cubin.
Each of a table's `constants` has a probe too, which writes its kind and its value.
"""

import re
import struct
from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import takewhile
from typing import NamedTuple

from lux_runtime.model import dtypes
from lux_runtime.model.compilation import Variable
from lux_runtime.model.signature import Field, Opaque, Pointer, Signature, Struct, Texture, Type, dtype_in

from ..include.header_text import code_of
from ..toolchain.compilers import CLASS_SYMBOL, PROBE_FUNCTION
from ..toolchain.diagnostics import PROBE_FILE
from .known_classes import NUMBER_KINDS, Numbers, known_types_macro, number_type

Constant = bool | int | float

LIBRARY = known_types_macro() + code_of("probes/types.h")
START = f'#line 1 "{PROBE_FILE}"\n'  # Only the probes themselves follow this.
_SAME_TYPE = "template <class lux_T> using lux_same = lux_T;\n"  # It makes one operand of a type such as `float*`.
_BOOL, _SIGNED, _UNSIGNED, _FLOAT = range(1, 5)  # As in probes/constants.h.
# The value is worked out as a constant expression, so nothing that is known only at run time can pass for one.
_CONSTANT_BODY = (
    "constexpr auto lux_value = (EXPRESSION); "
    "constexpr int lux_kind = ::lux_number<decltype(lux_value)>::lux_kind; "
    'static_assert(lux_kind != 0, "a constant has to be a bool, an integer, an enum, a float or a double"); '
    f"constexpr long long lux_integer = lux_kind == {_FLOAT} ? 0 : (long long)lux_value; "
    "constexpr double lux_real = (double)lux_value; "
    'asm volatile("// lux_constant %0 %1 %2;" ::"n"(lux_kind), "n"(lux_integer), "d"(lux_real));'
)

# What the probes write into the PTX.
_ADDRESS = re.compile(r"mov\.[ub]64\s+%\w+, (?P<symbol>[A-Za-z_$][\w$]*);")
_FACTS = re.compile(r"// lux (?P<numbers>[\d ]+);")
_KIND_AND_INTEGER = re.compile(r"// lux_constant (?P<kind>\d) (?P<integer>-?\d+) ")
_DOUBLE = re.compile(r"\b0[dD](?P<bits>[0-9A-Fa-f]{16})\b")


class Probe(NamedTuple):
    name: str
    address: str = ""  # A C++ expression, to be read within `namespace`.
    namespace: tuple[str, ...] = ()
    parameters: tuple[Field, ...] = ()  # As the text shows them.
    is_variable: bool = False
    is_template: bool = False
    typed_address: str = ""  # To try next. It picks the kernel out from other functions of its name.
    is_optional: bool = False  # It is for an explicit instance, which no table asks for.
    # A probe with a body has no address. It tells more about the kernel of its name.
    body: str = ""
    declarations: str = ""  # What that body needs.
    constant: str = ""  # The key, if it tells one of the table's `constants`.


class ProbedClass(NamedTuple):
    symbol: str  # Of the function that names it.
    may_have_defaults: bool


class Findings(NamedTuple):
    """What the probes have written in one run."""

    signatures: list[Signature]
    variables: list[Variable]
    classes: dict[str, list[ProbedClass | None]]  # By a kernel's symbol, what each parameter is or points to.
    constants: dict[str, list[tuple[str, Constant]]]  # By a kernel's name.


class _TypeFacts(NamedTuple):
    """What `lux_tell` writes. For a pointer, all but the first are of the type that it points to."""

    is_pointer: int
    is_const: int
    kind_index: int
    lanes: int
    size: int
    align: int


def constant_probe(name: str, namespace: tuple[str, ...], key: str, expression: str) -> Probe:
    return Probe(name, namespace=namespace, body=_CONSTANT_BODY.replace("EXPRESSION", expression), constant=key)


def code(probes: Sequence[Probe], own_macros: Collection[str]) -> str:
    """Return the text to append to a file that LIBRARY precedes."""
    # The file may have made a macro of a kernel's name since it defined the kernel.
    names = {name for probe in probes for name in probe.name.partition("#")[0].split("::")}
    text = "".join(f"#undef {name}\n" for name in sorted(names) if name in own_macros)
    functions = "".join(f"{_function(index, probe)}\n" for index, probe in enumerate(probes))
    if "lux_same<" in functions:
        text += _SAME_TYPE
    if any(probe.constant for probe in probes):
        text += code_of("probes/constants.h")
    if any(probe.is_optional for probe in probes):
        text += code_of("probes/instances.h")
    return f"\n\n{text}{START}{functions}"


def _function(index: int, probe: Probe) -> str:
    reporter = "lux_variable" if probe.is_variable else "lux_kernel"
    call = probe.body or f"::{reporter}({probe.address});"
    function_name = f"lux_report_{index}" if probe.body else f"lux_probe_{index}"
    function = f'extern "C" __device__ __attribute__((used)) void {function_name}() {{ {call} }}'
    function = probe.declarations + function
    for name in reversed(probe.namespace):
        function = f"namespace {name} {{{function}}}"
    return function


def functions(ptx: str, probes: Sequence[Probe]) -> list[tuple[Probe, str]]:
    """Return each probe with its function in the PTX."""
    by_index = {int(function["index"]): function[0] for function in PROBE_FUNCTION.finditer(ptx)}
    return [(probes[index], by_index[index]) for index in sorted(by_index)]


def read(ptx: str, probes: Sequence[Probe]) -> Findings:
    findings = Findings([], [], {}, defaultdict(list))
    for probe, function in functions(ptx, probes):
        if probe.constant:
            findings.constants[probe.name].append((probe.constant, _constant(function)))
        if probe.body:
            continue
        symbol = _ADDRESS.findall(function)[-1]
        facts = [_TypeFacts(*map(int, numbers.split())) for numbers in _FACTS.findall(function)]
        if probe.is_variable:
            dtype = dtype_in(_value_type(facts[0]))
            findings.variables.append(Variable(probe.name, symbol, dtype if dtype in dtypes.SIZES else "uint8"))
        else:
            findings.signatures.append(Signature(probe.name, symbol, _parameters(probe.parameters, facts)))
            after_each_parameter = _FACTS.split(function)[2::2]
            findings.classes[symbol] = list(map(_probed_class, after_each_parameter))
    return findings


def _constant(function: str) -> Constant:
    ((kind, integer),) = [map(int, numbers) for numbers in _KIND_AND_INTEGER.findall(function)]
    if kind == _FLOAT:
        (bits,) = _DOUBLE.findall(function)
        return float(struct.unpack(">d", bytes.fromhex(bits))[0])
    if kind == _BOOL:
        return bool(integer)
    return integer % 2**64 if kind == _UNSIGNED else integer


def _probed_class(text: str) -> ProbedClass | None:
    call = re.search(CLASS_SYMBOL, text)
    if call is None:
        return None
    return ProbedClass(symbol=call[0], may_have_defaults="// lux_is_trivial 0;" in text)


def _parameters(declared: Sequence[Field], types: Sequence[_TypeFacts]) -> tuple[Field, ...]:
    if len(declared) != len(types):  # There is a parameter pack, or the text does not show this kernel.
        has_a_pack = any(map(_is_a_pack, declared))
        named = list(takewhile(lambda field: has_a_pack and not _is_a_pack(field), declared))[: len(types)]
        declared = [*named, *(Field(f"arg{position}", Opaque()) for position in range(len(named), len(types)))]
    return tuple(map(_parameter, declared, types))


def _is_a_pack(declared: Field) -> bool:
    return declared.type.spelling.endswith("...")


def _parameter(declared: Field, facts: _TypeFacts) -> Field:
    type_ = _value_type(facts)
    if facts.is_pointer:
        type_ = Pointer(element=type_, writable=not facts.is_const, stride=facts.size)
    elif isinstance(declared.type, Texture):  # To the compiler, a handle is just an integer.
        type_ = declared.type.replace(size=facts.size, align=facts.align)
    return Field(declared.name, type_.replace(spelling=declared.type.spelling))


def _value_type(facts: _TypeFacts) -> Type:
    kind = NUMBER_KINDS[facts.kind_index]
    if not kind:
        return Struct(size=facts.size, align=facts.align)
    return number_type(Numbers(kind, facts.lanes), facts.size, facts.align)
