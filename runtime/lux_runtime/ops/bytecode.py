"""The names that a function's code reads, by its instructions."""

import dis
from collections.abc import Iterator
from functools import lru_cache
from itertools import takewhile
from types import CodeType

Path = tuple[str, ...]  # A variable, and the attributes that follow it: `a.b.c` is ("a", "b", "c").

_GLOBALS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
_FREE_VARIABLES = ("LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
_STORES = ("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR", "STORE_SUBSCR")


class Reads:
    """What code reads, and the code within it. Each dict is an ordered set."""

    def __init__(self) -> None:
        self.globals: dict[Path, None] = {}
        self.free_variables: dict[Path, None] = {}
        self.attributes: dict[str, None] = {}  # Of any object.
        self.imports: dict[str, None] = {}


def codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_in(constant)


@lru_cache(1024)
def reads_of(function_code: CodeType) -> Reads:
    reads = Reads()
    for code in codes_in(function_code):
        instructions = _without_targets(code)
        for index, instruction in enumerate(instructions):
            if instruction.opname in _GLOBALS:
                reads.globals[_path_at(instructions, index)] = None
            elif instruction.opname in _FREE_VARIABLES:
                reads.free_variables[_path_at(instructions, index)] = None
            elif instruction.opname in (*_ATTRIBUTES, "LOAD_SUPER_ATTR", "IMPORT_FROM"):
                reads.attributes[instruction.argval] = None
            elif instruction.opname == "MATCH_CLASS":
                reads.attributes |= dict.fromkeys(instructions[index - 1].argval)
            elif instruction.opname == "IMPORT_NAME":
                reads.imports[instruction.argval] = None
    return reads


def _without_targets(code: CodeType) -> list[dis.Instruction]:
    """List the instructions, less those that load the target of an assignment. `runs += 1` tells a body nothing."""
    instructions = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    targets = {_start_of(step) for step in instructions if step.opname in _STORES} - {None}
    loads = *_GLOBALS, *_FREE_VARIABLES, *_ATTRIBUTES
    return [step for step in instructions if not (step.opname in loads and _start_of(step) in targets)]


def _start_of(instruction: dis.Instruction) -> tuple[int | None, int] | None:
    positions = instruction.positions
    if positions is None or positions.col_offset is None:
        return None
    return positions.lineno, positions.col_offset


def _path_at(instructions: list[dis.Instruction], index: int) -> Path:
    attributes = takewhile(lambda step: step.opname in _ATTRIBUTES, instructions[index + 1 :])
    return instructions[index].argval, *[step.argval for step in attributes]
