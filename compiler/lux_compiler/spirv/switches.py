"""wgpu reads a switch as WGSL would have it, and so misreads three things.

It puts the default last, wherever it stood. It knows a fall-through only as a plain branch. And it takes a branch out
of the loop around a switch, which spirv-opt makes of a `return`, for a `break` from the switch.

The rewrites add paths that are never taken, and so a value may no longer dominate its uses. wgpu does not mind: it
keeps any value that leaves a case in a variable.
"""

from ..reading import DamagedInput, reachable
from . import spec
from .editing import Editor
from .module import Instruction
from .spec import Op, StorageClass

_BRANCHES = (Op.BRANCH, Op.BRANCH_CONDITIONAL, Op.SWITCH)


class _Blocks:
    """The blocks of a module's functions, and the branches between them."""

    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._pieces: list[list[Instruction]] = [[]]  # Each block, and each run of instructions between two.
        for instruction in editor.code:
            if instruction.opcode in (Op.LABEL, Op.FUNCTION_END):
                self._pieces.append([])
            self._pieces[-1].append(instruction)
            if instruction.opcode in _BRANCHES:
                self._pieces.append([])
        # By label. Those that the module came with are in its order.
        self.by_label = {piece[0].operands[0]: piece for piece in self._pieces if piece and piece[0].opcode == Op.LABEL}

    def code(self) -> list[Instruction]:
        return [instruction for piece in self._pieces for instruction in piece]

    def add(self, label: int, instructions: list[Instruction], *, beside: int, is_after: bool) -> None:
        block = self.by_label[label] = [Instruction(Op.LABEL, [label]), *instructions]
        self._pieces.insert(self._pieces.index(self.by_label[beside]) + is_after, block)

    def successors(self, label: int) -> list[int]:
        last = self.by_label[label][-1]
        return last.operands[self._label_operands(last)]

    def redirect(self, source: int, old_target: int, new_target: int) -> None:
        last = self.by_label[source][-1]
        renamed = {old_target: new_target}
        last.operands[self._label_operands(last)] = [renamed.get(label, label) for label in self.successors(source)]

    def split_branch(self, source: int, target: int) -> int:
        """Put a new block on the way from `source` to `target`, and return its label."""
        label = self._editor.module.new_id()
        self.add(label, [Instruction(Op.BRANCH, [target])], beside=source, is_after=True)
        self.redirect(source, target, label)
        renamed = {source: label}
        for phi in self.phis(target):
            _set_incoming(phi, {renamed.get(origin, origin): value for origin, value in _incoming(phi).items()})
        return label

    def phis(self, label: int) -> list[Instruction]:
        return [instruction for instruction in self.by_label[label] if instruction.opcode == Op.PHI]

    def cases(self, switch: Instruction) -> dict[int, int]:
        """The label for each value's bits."""
        selector, _, *words = switch.operands
        width = self._editor.width_of(self._editor.type_of(selector))
        step = self._words_of_a_case(switch)
        cases = {}
        for start in range(0, len(words), step):
            *literal, label = words[start : start + step]
            bits = sum(word << (index * spec.WORD_BITS) for index, word in enumerate(literal))
            cases[bits % (1 << width) if width < spec.WORD_BITS else bits] = label
        return cases

    def _label_operands(self, last: Instruction) -> slice:
        if last.opcode == Op.SWITCH:
            return slice(1, None, self._words_of_a_case(last))
        if last.opcode == Op.BRANCH_CONDITIONAL:
            return slice(1, 3)
        return slice(0, 1 if last.opcode == Op.BRANCH else 0)

    def _words_of_a_case(self, switch: Instruction) -> int:
        """Count the words of a case's value, and one for its label."""
        is_wide = self._editor.width_of(self._editor.type_of(switch.operands[0])) > spec.WORD_BITS
        return 3 if is_wide else 2


def _incoming(phi: Instruction) -> dict[int, int]:
    """Return a phi's values, by the blocks that they come from."""
    return dict(zip(phi.value_operands[1::2], phi.value_operands[::2], strict=True))


def _set_incoming(phi: Instruction, values: dict[int, int]) -> None:
    phi.operands[2:] = [word for label, value in values.items() for word in (value, label)]


def rewrite_switches(editor: Editor) -> None:
    blocks = _Blocks(editor)
    loop_exits: dict[int, bool] = {}  # The merge and continue blocks of the loops so far, and whether each is a merge.
    switches = []
    for label, block in blocks.by_label.items():
        for instruction in block:
            if instruction.opcode == Op.LOOP_MERGE:
                merge, continuing, *_ = instruction.operands
                loop_exits |= {merge: True, continuing: False}
        if block[-1].opcode == Op.SWITCH:
            switches.append(_Switch(editor, blocks, label, dict(loop_exits)))
    for switch in reversed(switches):  # An inner one hands its way out of a loop to the one around it.
        switch.rewrite()
    editor.code = blocks.code()


class _Switch:
    def __init__(self, editor: Editor, blocks: _Blocks, header: int, loop_exits: dict[int, bool]) -> None:
        self._editor = editor
        self._blocks = blocks
        self._header = header
        self._loop_exits = loop_exits
        *_, self._selection, self._switch = blocks.by_label[header]
        if self._selection.opcode != Op.SELECTION_MERGE:
            raise DamagedInput

    @property
    def _merge(self) -> int:
        return self._selection.operands[0]

    def rewrite(self) -> None:
        self._leave_loop_afterwards()
        if self._blocks.cases(self._switch):
            cases = self._ordered_cases()
            self._renumber(cases)
            self._fill(cases)

    def _blocks_from(self, start: int, other_ends: set[int]) -> list[int]:
        """Return the blocks within the switch that `start` leads to."""
        ends = {self._merge, *self._loop_exits, *other_ends}
        return sorted(reachable(start, lambda label: set(self._blocks.successors(label)) - ends))

    def _leave_loop_afterwards(self) -> None:
        """Send each branch out of the loop to a new end of the switch, which then leaves the loop."""
        editor, blocks, old_merge = self._editor, self._blocks, self._merge
        within = self._blocks_from(self._header, set())
        exits = {target for label in within for target in blocks.successors(label) if self._loop_exits.get(target)}
        exits.discard(old_merge)
        if not exits:
            return
        (loop_merge,) = exits
        leaving = [blocks.split_branch(label, loop_merge) for label in within if loop_merge in blocks.successors(label)]
        staying = [label for label in within if old_merge in blocks.successors(label)]
        merge, onward = editor.module.new_id(), editor.module.new_id()
        for label in leaving:
            blocks.redirect(label, loop_merge, merge)
        for label in staying:
            blocks.redirect(label, old_merge, merge)
        self._selection.operands[0] = merge

        editor.code = []
        self._gather_phis(loop_merge, sources=leaving, others=staying, new_source=merge)
        self._gather_phis(old_merge, sources=staying, others=leaving, new_source=onward)
        bool_type = editor.declared_type(Op.TYPE_BOOL)
        leaves = editor.emit(Op.PHI, bool_type)
        flags = {label: editor.constant(bool_type, int(label in leaving)) for label in (*leaving, *staying)}
        _set_incoming(editor.code[-1], flags)
        editor.add(Op.SELECTION_MERGE, onward, 0)
        editor.add(Op.BRANCH_CONDITIONAL, leaves, loop_merge, onward)
        blocks.add(merge, editor.code, beside=old_merge, is_after=False)
        blocks.add(onward, [Instruction(Op.BRANCH, [old_merge])], beside=merge, is_after=True)

    def _gather_phis(self, target: int, *, sources: list[int], others: list[int], new_source: int) -> None:
        """Emit a phi for what each of the target's got from the sources. It now gets that from the new source."""
        editor = self._editor
        for phi in self._blocks.phis(target):
            values = _incoming(phi)
            moved = {label: values.pop(label) for label in sources}
            values[new_source] = editor.emit(Op.PHI, phi.result_type)
            _set_incoming(editor.code[-1], moved | dict.fromkeys(others, editor.undefined(phi.result_type)))
            _set_incoming(phi, values)

    def _ordered_cases(self) -> list[int]:
        """Put each case before the one that it falls into, and have it do so by a plain branch."""
        blocks = self._blocks
        cases = [label for label in dict.fromkeys(blocks.successors(self._header)) if label != self._merge]
        falls_into = {}
        for case in cases:
            others = set(cases) - {case}
            for label in self._blocks_from(case, others):
                for next_case in others.intersection(blocks.successors(label)):
                    falls_into[case] = next_case
                    if blocks.by_label[label][-1].opcode != Op.BRANCH:
                        blocks.split_branch(label, next_case)
        ordered: list[int] = []
        for first in cases:
            following = None if first in falls_into.values() else first
            while following is not None and following not in ordered:
                ordered.append(following)
                following = falls_into.get(following)
        if len(ordered) != len(cases):
            raise DamagedInput
        return ordered

    def _renumber(self, cases: list[int]) -> None:
        """Make the default a case like the others.

        The last case only breaks. wgpu loses its device if one seems to fall into the default.
        """
        editor, block = self._editor, self._blocks.by_label[self._header]
        selector, default, *_ = self._switch.operands
        selector_type = editor.type_of(selector)
        number_type = editor.word_type(is_signed=True)
        numbers = {label: number for number, label in enumerate((*cases, self._merge))}
        editor.code = block[:-2]
        chosen = editor.constant(number_type, numbers[default])
        for bits, label in self._blocks.cases(self._switch).items():
            value = editor.constant(selector_type, bits)
            is_equal = editor.emit(Op.I_EQUAL, editor.bools_like(selector_type), selector, value)
            chosen = editor.emit(Op.SELECT, number_type, is_equal, editor.constant(number_type, numbers[label]), chosen)
        pairs = [word for label, number in numbers.items() for word in (number, label)]
        block[:] = [*editor.code, self._selection, Instruction(Op.SWITCH, [chosen, self._merge, *pairs])]
        for phi in self._blocks.phis(self._merge):
            _set_incoming(phi, {self._header: editor.undefined(phi.result_type)} | _incoming(phi))

    def _fill(self, cases: list[int]) -> None:
        """Give each case a store that nothing reads. After an empty case, wgpu lets others fall into the wrong one."""
        editor = self._editor
        number_type = editor.word_type(is_signed=True)
        variable = editor.new_variable(StorageClass.PRIVATE, number_type)
        for label in cases:
            block = self._blocks.by_label[label]
            opening = max(index for index, (opcode, _) in enumerate(block) if opcode in (Op.LABEL, Op.PHI))
            block.insert(opening + 1, Instruction(Op.STORE, [variable, editor.constant(number_type, 0)]))
