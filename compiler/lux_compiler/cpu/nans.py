"""Where an f32 NaN is given the bits that a GPU's arithmetic gives it.

A CPU's NaN has other bits, and mending each result would slow a loop down several times. So a register that holds only
results of arithmetic is left loose: it is mended when an instruction reads it that can tell one NaN from another.
"""

from collections import defaultdict

from ..ptx.code import NAME, PtxInstruction
from .types import U32, integer, literal_bits

_ARITHMETIC = "add sub mul fma mad div rcp sqrt rsqrt abs neg min max sin cos lg2 ex2 tanh".split()
_INFINITY, _SIGN = 0x7F800000, 0x80000000


class Nans:
    """The loose registers of one function. Those of one name count as one."""

    def __init__(self, statements: list[PtxInstruction]) -> None:
        written, exact = set(), []
        copies = defaultdict(list)
        for statement in statements:
            for name in _written_by(statement):
                written.add(name)
                if _is_copy(statement):
                    copies[statement.operands[1]].append(name)
                elif not is_arithmetic(statement):
                    exact.append(name)
        exact += [source for source in copies if source not in written and not _is_number(source)]
        while exact:
            name = exact.pop()
            written.discard(name)
            exact += copies.pop(name, [])
        self.loose = written

    def is_mended_on_read(self, statement: PtxInstruction, name: str) -> bool:
        if name not in self.loose or is_arithmetic(statement):
            return False
        if _is_copy(statement):
            return statement.operands[0] not in self.loose
        return not (statement.opcode == "setp" and statement.modifiers[-1] == "f32")

    def is_mended_on_write(self, statement: PtxInstruction, name: str) -> bool:
        return name not in self.loose and is_arithmetic(statement)


def is_arithmetic(statement: PtxInstruction) -> bool:
    """Tell whether an instruction gives an f32, and gives the same NaN whatever its operands are."""
    match statement.opcode, statement.modifiers:
        case "cvt", [*_, "f32", "f16"] | [_, *_, "f32", "f32"] | ["ftz", "f32", "bf16"]:
            return True
        case opcode, [*_, "f32"]:
            return opcode in _ARITHMETIC
    return False


def _written_by(statement: PtxInstruction) -> list[str]:
    """Return the names in the first operand, which has all the registers that an instruction writes."""
    if statement.opcode.startswith(".") or not statement.operand_text or statement.operand_text.startswith("["):
        return []
    return NAME.findall(statement.operands[0])


def _is_copy(statement: PtxInstruction) -> bool:
    is_word = statement.opcode == "mov" and statement.modifiers in (["f32"], ["b32"])
    return is_word and len(statement.operands) == 2 and "{" not in statement.operand_text


def _is_number(text: str) -> bool:
    if integer(text) is None and not text.lower().startswith("0f"):
        return False
    bits = literal_bits(text, U32)
    return bits is not None and bits & ~_SIGN <= _INFINITY
