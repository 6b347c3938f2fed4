"""wgpu puts a switch's default last, wherever it stood, and knows a fall-through only as a plain branch.

So the cases of any switch but the simplest are numbered anew, in the order in which they fall through. The default
becomes one of them.
"""

from __future__ import annotations

from ..reading import DamagedInput, reachable
from . import spec
from .editing import Editor
from .module import Instruction
from .spec import Op

_Block = list[Instruction]  # From a label to the instruction that leaves it.


def order_switches(editor: Editor) -> None:
    if not any(instruction.opcode == Op.SWITCH for instruction in editor.code):
        return
    pieces = _split_at_blocks(editor.code)
    blocks = {piece[0].operands[0]: piece for piece in pieces if piece[0].opcode == Op.LABEL}
    successors = {label: _successors(editor, block[-1]) for label, block in blocks.items()}
    added: dict[int, list[_Block]] = {}  # By the label of the block that they follow.
    for label, block in blocks.items():
        if block[-1].opcode == Op.SWITCH:
            _Switch(editor, label, blocks, successors, added).rewrite()
    editor.code = []
    for piece in pieces:
        editor.code += piece
        if piece[0].opcode == Op.LABEL:
            editor.code += [instruction for block in added.get(piece[0].operands[0], ()) for instruction in block]


def _split_at_blocks(code: list[Instruction]) -> list[list[Instruction]]:
    """Each block, and each run of instructions between two."""
    pieces: list[list[Instruction]] = [[]]
    for instruction in code:
        if instruction.opcode in (Op.LABEL, Op.FUNCTION_END):
            pieces.append([])
        pieces[-1].append(instruction)
        if instruction.opcode in (Op.BRANCH, Op.BRANCH_CONDITIONAL, Op.SWITCH):
            pieces.append([])
    return [piece for piece in pieces if piece]


def _successors(editor: Editor, last: Instruction) -> list[int]:
    if last.opcode == Op.BRANCH:
        return last.operands[:1]
    if last.opcode == Op.BRANCH_CONDITIONAL:
        return last.operands[1:3]
    if last.opcode == Op.SWITCH:
        return [last.operands[1], *_cases(editor, last).values()]
    return []


def _cases(editor: Editor, switch: Instruction) -> dict[int, int]:
    """The label for each value's bits."""
    selector, _, *words = switch.operands
    width = editor.width_of(editor.type_of(selector))
    step = (2 if width > spec.WORD_BITS else 1) + 1
    cases = {}
    for start in range(0, len(words), step):
        *literal, label = words[start : start + step]
        bits = sum(word << (index * spec.WORD_BITS) for index, word in enumerate(literal))
        cases[bits % (1 << min(width, 2 * spec.WORD_BITS))] = label
    return cases


class _Switch:
    def __init__(
        self,
        editor: Editor,
        header: int,
        blocks: dict[int, _Block],
        successors: dict[int, list[int]],
        added: dict[int, list[_Block]],
    ) -> None:
        self._editor = editor
        self._header = header
        self._blocks = blocks
        self._successors = successors
        self._added = added
        *_, merge, switch = blocks[header]
        if merge.opcode != Op.SELECTION_MERGE:
            raise DamagedInput
        self._merge = merge.operands[0]
        self._selector, self._default = switch.operands[:2]
        self._cases = _cases(editor, switch)
        self._targets = list(dict.fromkeys(successors[header]))

    def rewrite(self) -> None:
        falls_into = {}
        for target in self._targets:
            for source, next_target in self._fall_throughs(target):
                falls_into[target] = next_target
                if self._blocks[source][-1].opcode == Op.BRANCH_CONDITIONAL:
                    self._branch_by_way_of_a_block(source, next_target)
        shares_default = self._default != self._merge and self._default in self._cases.values()
        is_one_word = self._editor.width_of(self._editor.type_of(self._selector)) == spec.WORD_BITS
        if falls_into or shares_default or not is_one_word:
            self._renumber(self._in_order(falls_into))

    def _fall_throughs(self, target: int) -> list[tuple[int, int]]:
        """Each branch from within this case to another: the block that it leaves, and that case."""
        if target == self._merge:
            return []
        others = set(self._targets) - {target, self._merge}
        outside = {*others, self._header, self._merge}
        within = reachable(target, lambda label: [each for each in self._successors[label] if each not in outside])
        return [(label, each) for label in sorted(within) for each in others.intersection(self._successors[label])]

    def _branch_by_way_of_a_block(self, source: int, target: int) -> None:
        label = self._editor.module.new_id()
        branch = self._blocks[source][-1]
        branch.operands[1:3] = [label if each == target else each for each in branch.operands[1:3]]
        self._added.setdefault(source, []).append([Instruction(Op.LABEL, [label]), Instruction(Op.BRANCH, [target])])
        for instruction in self._blocks[target]:
            if instruction.opcode == Op.PHI:  # Its values alternate with the blocks that they come from.
                instruction.operands[3::2] = [label if each == source else each for each in instruction.operands[3::2]]

    def _in_order(self, falls_into: dict[int, int]) -> list[int]:
        ordered: list[int] = []
        for first in self._targets:
            target = None if first in falls_into.values() else first
            while target is not None and target not in ordered:
                ordered.append(target)
                target = falls_into.get(target)
        if len(ordered) != len(self._targets):
            raise DamagedInput
        return ordered

    def _renumber(self, ordered: list[int]) -> None:
        editor = self._editor
        *editor.code, merge, _ = self._blocks[self._header]
        selector_type = editor.type_of(self._selector)
        number_type = editor.declared_type(Op.TYPE_INT, spec.WORD_BITS, 1)
        numbers = {target: number for number, target in enumerate(ordered)}
        chosen = editor.constant(number_type, numbers[self._default])
        for bits, target in self._cases.items():
            value = editor.constant(selector_type, bits)
            is_equal = editor.emit(Op.I_EQUAL, editor.bools_like(selector_type), self._selector, value)
            chosen = editor.emit(Op.SELECT, number_type, is_equal, editor.constant(number_type, numbers[target]), chosen)
        never = editor.module.new_id()
        cases = [word for target, number in numbers.items() for word in (number, target)]
        self._blocks[self._header][:] = [*editor.code, merge, Instruction(Op.SWITCH, [chosen, never, *cases])]
        unreachable = [Instruction(Op.LABEL, [never]), Instruction(Op.UNREACHABLE, [])]
        self._added.setdefault(self._header, []).append(unreachable)
