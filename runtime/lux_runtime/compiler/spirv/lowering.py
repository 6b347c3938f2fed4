"""Spelling out a few things that glslang emits for ordinary GLSL, and that wgpu does not read."""

from __future__ import annotations

from collections.abc import Callable

from ...model.signature import dtype_in
from . import spec
from .layouts import Layouts
from .module import Instruction, Module
from .spec import Capability, Op

_HALF_BITS = spec.WORD_BITS // 2
_HALF_MASK = (1 << _HALF_BITS) - 1
_STORAGE_OF_16_BITS = (
    Capability.STORAGE_BUFFER_16_BIT_ACCESS,
    Capability.UNIFORM_AND_STORAGE_BUFFER_16_BIT_ACCESS,
    Capability.STORAGE_PUSH_CONSTANT_16,
)


def lower(module: Module, layouts: Layouts) -> None:
    _declare_16_bit_types(module)
    _Lowering(module, layouts).rewrite()


def _declare_16_bit_types(module: Module) -> None:
    """wgpu has one feature for storing such a number and for computing with it."""
    declared = {instruction.operands[0] for instruction in module.with_opcode(Op.CAPABILITY)}
    if declared.isdisjoint(_STORAGE_OF_16_BITS):
        return
    for opcode, capability in ((Op.TYPE_FLOAT, Capability.FLOAT16), (Op.TYPE_INT, Capability.INT16)):
        if capability not in declared and any(each.type_operands[0] == 16 for each in module.with_opcode(opcode)):
            module.instructions.insert(0, Instruction(Op.CAPABILITY, [capability]))


class _Lowering:
    def __init__(self, module: Module, layouts: Layouts) -> None:
        self._module = module
        self._layouts = layouts
        self._code: list[Instruction] = []  # The functions, as far as they are rewritten.
        self._constants: dict[tuple[int, int], int] = {}  # The ids of new ones, by type and value.
        self._globals: list[Instruction] = []

    def rewrite(self) -> None:
        module = self._module
        start = [instruction.opcode for instruction in module.instructions].index(Op.FUNCTION)
        self._globals = module.instructions[:start]
        rules: dict[int, Callable[[Instruction], None]] = {
            Op.COPY_LOGICAL: self._copy_logical,
            Op.S_NEGATE: self._negate,
            Op.U_MUL_EXTENDED: self._multiply_extended,
        }
        for instruction in module.instructions[start:]:
            rules.get(instruction.opcode, self._code.append)(instruction)
        module.instructions = self._globals + self._code

    def _emit(self, opcode: Op, type_id: int, *operands: int) -> int:
        result = self._module.new_id()
        self._code.append(Instruction(opcode, [type_id, result, *operands]))
        return result

    def _constant(self, type_id: int, value: int) -> int:
        """For a vector, each lane has the value."""
        if (type_id, value) not in self._constants:
            lanes = [self._constant(lane_type, value) for lane_type in self._layouts.item_types(type_id)]
            result = self._constants[type_id, value] = self._module.new_id()
            opcode = Op.CONSTANT_COMPOSITE if lanes else Op.CONSTANT
            self._globals.append(Instruction(opcode, [type_id, result, *(lanes or [value])]))
        return self._constants[type_id, value]

    def _copy_logical(self, instruction: Instruction) -> None:
        """It copies between two types that differ only in their layouts."""
        (source,) = instruction.value_operands
        items = self._copied_items(source, self._type_of_value(source), instruction.result_type)
        self._code.append(Instruction(Op.COMPOSITE_CONSTRUCT, [instruction.result_type, instruction.result_id, *items]))

    def _copied_items(self, source: int, source_type: int, target_type: int) -> list[int]:
        items = []
        types = zip(self._layouts.item_types(source_type), self._layouts.item_types(target_type), strict=False)
        for index, (from_type, to_type) in enumerate(types):
            item = self._emit(Op.COMPOSITE_EXTRACT, from_type, source, index)
            if from_type != to_type:
                item = self._emit(Op.COMPOSITE_CONSTRUCT, to_type, *self._copied_items(item, from_type, to_type))
            items.append(item)
        return items

    def _type_of_value(self, value_id: int) -> int:
        """For a struct or an array."""
        if value_id in self._module.definitions:
            return self._module.definitions[value_id].result_type
        for instruction in reversed(self._code):
            if instruction.opcode in spec.AGGREGATE_OPCODES and instruction.result_id == value_id:
                return instruction.result_type
        raise ValueError("OpCopyLogical is given a value that is not defined")

    def _negate(self, instruction: Instruction) -> None:
        """wgpu negates only what has a sign."""
        type_id = instruction.result_type
        if dtype_in(self._layouts.type_of(type_id)) == "uint32":
            operands = [type_id, instruction.result_id, self._constant(type_id, 0), *instruction.value_operands]
            instruction = Instruction(Op.I_SUB, operands)
        self._code.append(instruction)

    def _multiply_extended(self, instruction: Instruction) -> None:
        """The high word comes from the products of the operands' halves, none of which overflows."""
        type_id = self._module.parts_of(instruction.result_type)[0]
        if dtype_in(self._layouts.type_of(type_id)) != "uint32":
            self._code.append(instruction)
            return

        def low(word: int) -> int:
            return self._emit(Op.BITWISE_AND, type_id, word, self._constant(type_id, _HALF_MASK))

        def high(word: int) -> int:
            return self._emit(Op.SHIFT_RIGHT_LOGICAL, type_id, word, self._constant(type_id, _HALF_BITS))

        def add(left: int, right: int) -> int:
            return self._emit(Op.I_ADD, type_id, left, right)

        def multiply(left: int, right: int) -> int:
            return self._emit(Op.I_MUL, type_id, left, right)

        a, b = instruction.value_operands
        first_middle = add(multiply(high(a), low(b)), high(multiply(low(a), low(b))))
        second_middle = add(multiply(low(a), high(b)), low(first_middle))
        high_word = add(multiply(high(a), high(b)), add(high(first_middle), high(second_middle)))
        words = multiply(a, b), high_word
        self._code.append(Instruction(Op.COMPOSITE_CONSTRUCT, [instruction.result_type, instruction.result_id, *words]))
