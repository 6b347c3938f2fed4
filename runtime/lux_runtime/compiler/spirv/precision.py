"""wgpu drops GLSL's `precise`, and a driver may then simplify `(a + b) - a` to `b`.

So each precise result goes through a select on a condition that is always true, which the driver cannot see.
"""

from __future__ import annotations

from . import spec
from .editing import Editor
from .module import Instruction, to_string
from .spec import BuiltIn, Decoration, ExecutionModel, Op, StorageClass

_ARITHMETIC = (Op.F_ADD, Op.F_SUB, Op.F_MUL, Op.F_DIV, Op.VECTOR_TIMES_SCALAR, Op.DOT)
_GRID_DIMENSIONS = 3


def keep_precise(editor: Editor) -> None:
    module = editor.module
    precise = {key[0] for key, decorations in module.decorations.items() if Decoration.NO_CONTRACTION in decorations}
    if not precise:
        return
    for result in precise:
        module.decorations_of(result).pop(Decoration.NO_CONTRACTION, None)  # wgpu prints a warning for each.
    grid = _grid_variable(editor)

    def hide(editor: Editor, instruction: Instruction) -> int | None:
        if instruction.result_id not in precise:
            return None
        type_id = instruction.result_type
        result = editor.emit(instruction.opcode, type_id, *instruction.value_operands)
        return editor.emit(
            Op.SELECT, type_id, _hidden_truth(editor, grid, type_id), result, editor.constant(type_id, 0)
        )

    editor.rewrite(dict.fromkeys(_ARITHMETIC, hide))


def _hidden_truth(editor: Editor, grid: Instruction, type_id: int) -> int:
    """That the grid is not empty, for each lane of the type."""
    grid_type = editor.module.content_type(grid)
    count_type = editor.module.parts_of(grid_type)[0]
    count = editor.emit(Op.COMPOSITE_EXTRACT, count_type, editor.emit(Op.LOAD, grid_type, grid.result_id), 0)
    truth = editor.emit(Op.I_NOT_EQUAL, editor.bools_like(count_type), count, editor.constant(count_type, 0))
    lanes = len(editor.layouts.item_types(type_id))
    return editor.emit(Op.COMPOSITE_CONSTRUCT, editor.bools_like(type_id), *[truth] * lanes) if lanes else truth


def _grid_variable(editor: Editor) -> Instruction:
    """gl_NumWorkGroups, which each compute entry point is then given."""
    module = editor.module
    is_grid = [BuiltIn.NUM_WORKGROUPS]
    known = (key[0] for key, each in module.decorations.items() if each.get(Decoration.BUILT_IN) == is_grid)
    variable = next(known, None)
    if variable is None:
        count_type = editor.declared_type(Op.TYPE_INT, spec.WORD_BITS, 0)
        grid_type = editor.declared_type(Op.TYPE_VECTOR, count_type, _GRID_DIMENSIONS)
        variable = editor.new_variable(StorageClass.INPUT, grid_type)
        module.set_decoration((variable,), Decoration.BUILT_IN, BuiltIn.NUM_WORKGROUPS)
    for entry_point in module.with_opcode(Op.ENTRY_POINT):
        execution_model, _, *name_and_interface = entry_point.operands
        name_words = len(to_string(name_and_interface).encode()) // spec.WORD_BYTES + 1
        if execution_model == ExecutionModel.GL_COMPUTE and variable not in name_and_interface[name_words:]:
            entry_point.operands.append(variable)
    return module.definitions[variable]
