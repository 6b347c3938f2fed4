"""Rewriting push constants as one more uniform buffer, after the other bindings."""

from __future__ import annotations

from .module import Instruction, Module
from .spec import Decoration, Op, StorageClass

_STORAGE_CLASS_OPERAND: dict[int, int] = {Op.TYPE_POINTER: 1, Op.VARIABLE: 2}


def bind_push_constants(module: Module) -> None:
    group, binding = _next_binding(module)
    new_decorations = []
    for instruction in module.instructions:
        index = _STORAGE_CLASS_OPERAND.get(instruction.opcode)
        if index is None or instruction.operands[index] != StorageClass.PUSH_CONSTANT:
            continue
        instruction.operands[index] = StorageClass.UNIFORM
        if instruction.opcode == Op.VARIABLE:
            variable = instruction.result_id
            for operands in ((Decoration.DESCRIPTOR_SET, group), (Decoration.BINDING, binding)):
                module.decorate((variable,), operands)
                new_decorations.append(Instruction(Op.DECORATE, [variable, *operands]))
    start = _start_of_decorations(module)
    module.instructions = module.instructions[:start] + new_decorations + module.instructions[start:]


def _next_binding(module: Module) -> tuple[int, int]:
    bound = [key[0] for key, decorations in module.decorations.items() if Decoration.BINDING in decorations]
    if not bound:
        return 0, 0
    group, last_binding = max(map(module.binding_of, bound))
    return group, last_binding + 1


def _start_of_decorations(module: Module) -> int:
    """SPIR-V wants all decorations in one run."""
    for index, instruction in enumerate(module.instructions):
        if instruction.opcode in (Op.DECORATE, Op.MEMBER_DECORATE):
            return index
    return 0
