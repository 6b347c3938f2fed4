"""Turns the Python source of a fast path into the launcher's instructions, which its plan.h lists.

It knows only the part of Python that fast paths are written in, and raises NoFastPath for the rest.
Each value gets a register of its own, and jumps only lead forward.
"""

import ast
import builtins
import operator
import struct
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ....launch.fast_source import NoFastPath

# In the order of plan.h.
OPCODES = """
    MOVE JUMP_IF JUMP_UNLESS ACCEPT RETURN NOT IS HAS_CLASS LENGTH ITEM ATTRIBUTE TUPLE CALL
    NEGATE ADD SUBTRACT MULTIPLY FLOOR_DIVIDE MODULO BIT_AND BIT_OR MIN MAX
    EQUAL NOT_EQUAL LESS AT_MOST GREATER AT_LEAST
    READ_TENSOR WRITE_BYTES WRITE_FLOAT WRITE_SIGNED WRITE_UNSIGNED LAUNCH
""".split()
MAX_AXES = 8
TENSOR_FIELDS = (
    *("address", "device", "nbytes", "is_contiguous", "rank"),
    *(f"shape{axis}" for axis in range(MAX_AXES)),
    *(f"element_strides{axis}" for axis in range(MAX_AXES)),
)

# Each with its function, and the opcode that calls it.
_OPERATORS: dict[type, tuple[Callable[..., Any], str]] = {
    ast.USub: (operator.neg, "NEGATE"),
    ast.Add: (operator.add, "ADD"),
    ast.Sub: (operator.sub, "SUBTRACT"),
    ast.Mult: (operator.mul, "MULTIPLY"),
    ast.Div: (operator.truediv, "CALL"),
    ast.FloorDiv: (operator.floordiv, "FLOOR_DIVIDE"),
    ast.Mod: (operator.mod, "MODULO"),
    ast.RShift: (operator.rshift, "CALL"),
    ast.BitAnd: (operator.and_, "BIT_AND"),
    ast.BitOr: (operator.or_, "BIT_OR"),
    ast.Eq: (operator.eq, "EQUAL"),
    ast.NotEq: (operator.ne, "NOT_EQUAL"),
    ast.Lt: (operator.lt, "LESS"),
    ast.LtE: (operator.le, "AT_MOST"),
    ast.Gt: (operator.gt, "GREATER"),
    ast.GtE: (operator.ge, "AT_LEAST"),
    ast.In: (lambda item, items: item in items, "CALL"),
}
_FOLDED = ("NEGATE", "ADD", "SUBTRACT", "MULTIPLY")  # Of constant integers, these are worked out here.
# By the code of the struct module. The launcher leaves any other to that module.
_WRITES = {
    **dict.fromkeys("fd", "WRITE_FLOAT"),
    **dict.fromkeys("bhiq", "WRITE_SIGNED"),
    **dict.fromkeys("BHIQ?", "WRITE_UNSIGNED"),
}
_CONDITIONS = {None: 0, True: 1, False: 2}


class LauncherInstruction:
    def __init__(self, opcode: str, operands: tuple[int, ...], target: int, has_result: bool) -> None:
        self.opcode = opcode
        self.operands = operands
        self.target = target  # A register if it has a result. Otherwise an offset, or the index of an instruction.
        self.has_result = has_result
        self.must_be: bool | None = None  # The call is declined unless its result has this truth.


class Assembler:
    """Instructions in the making. Until `finish`, variables' registers count up from 0, and constants' down from -1."""

    def __init__(self, constants: Mapping[str, Any], block: bytes) -> None:
        self.instructions: list[LauncherInstruction] = []
        self._block = bytearray(block)
        self._named_constants = dict(constants)
        self._constants: list[Any] = []
        self._constant_registers: dict[object, int] = {}
        self._variables = {"args": 0, "keywords": 1}  # The call's tuple, and its dict or None.
        self._variable_count = len(self._variables)
        self._last_landing = 0  # The index of the last instruction that a jump leads to.

    # Statements

    def require(self, source: str) -> None:
        self._require(_parsed(source), True)

    def evaluate(self, source: str) -> int:
        return self._value(_parsed(source))

    def write(self, offset: int, code: str, source: str) -> None:
        """Write a value into the block, as `struct.pack_into` would."""
        packer, value = struct.Struct(f"<{code}"), self.evaluate(source)
        if value < 0:
            packer.pack_into(self._block, offset, self._constants[~value])
        else:
            operands = self._constant(packer.pack), value, self._constant(packer.size)
            self._statement(_WRITES.get(code, "WRITE_BYTES"), *operands, target=offset)

    def accept(self) -> None:
        self._statement("ACCEPT")

    def returns(self, source: str) -> None:
        self._statement("RETURN", self.evaluate(source))

    def finish(self) -> tuple[bytes, bytes, tuple[Any, ...], int, bytes]:
        """Return the instructions, their operands, the constants, the number of registers, and the first block."""
        first_variable = len(self._constants)

        def place(register: int) -> int:
            return ~register if register < 0 else first_variable + register

        words: list[int] = []
        operands: list[int] = []
        for step in self.instructions:
            target = place(step.target) if step.has_result else step.target
            words += OPCODES.index(step.opcode), target, len(operands), len(step.operands), _CONDITIONS[step.must_be]
            operands += map(place, step.operands)
        register_count = first_variable + self._variable_count
        return as_words(words), as_words(operands), tuple(self._constants), register_count, bytes(self._block)

    # Registers and instructions

    def _constant(self, value: Any) -> int:
        key = (value,) if type(value) is int else id(value)
        if key not in self._constant_registers:
            self._constant_registers[key] = ~len(self._constants)
            self._constants.append(value)
        return self._constant_registers[key]

    def _new_registers(self, count: int = 1) -> int:
        self._variable_count += count
        return self._variable_count - count

    def _compute(self, opcode: str, *operands: int, into: int | None = None) -> int:
        target = self._new_registers() if into is None else into
        self.instructions.append(LauncherInstruction(opcode, operands, target, has_result=True))
        return target

    def _statement(self, opcode: str, *operands: int, target: int = 0) -> LauncherInstruction:
        self.instructions.append(LauncherInstruction(opcode, operands, target, has_result=False))
        return self.instructions[-1]

    def _land(self, *jumps: LauncherInstruction) -> None:
        """Make jumps lead to the instruction that comes next."""
        for jump in jumps:
            jump.target = self._last_landing = len(self.instructions)

    # Conditions

    def _require(self, node: ast.expr, truth: bool) -> None:
        match node:
            case ast.UnaryOp(ast.Not(), operand):
                self._require(operand, not truth)
            case ast.Compare(value, [ast.IsNot()], [ast.Constant(builtins.Ellipsis)]) if truth:
                self._value(value)  # That is how a fast path assigns a variable.
            case ast.Compare(left, [ast.IsNot()], [right]):
                self._require(ast.Compare(left, [ast.Is()], [right]), not truth)
            case ast.BoolOp(operation, values) if isinstance(operation, ast.And) == truth:
                for value in values:
                    self._require(value, truth)
            case ast.BoolOp(_, values):
                self._require_any(values, truth)
            case _:
                self._require_register(self._value(node), truth)

    def _require_any(self, values: list[ast.expr], truth: bool) -> None:
        first, *others, last = values
        opcode = "JUMP_IF" if truth else "JUMP_UNLESS"
        jumps = [self._statement(opcode, self._value(first))]
        with self._branch():
            jumps += [self._statement(opcode, self._value(value)) for value in others]
            self._require(last, truth)
        self._land(*jumps)

    def _require_register(self, register: int, truth: bool) -> None:
        """Require a register's truth, in the instruction that has just set it unless a jump may pass over that."""
        if register < 0 and self._constants[~register] is truth:
            return
        last = self.instructions[-1] if self._last_landing < len(self.instructions) else None
        is_just_made = last and last.has_result and last.target == register and last.opcode != "READ_TENSOR"
        if not (last and is_just_made and last.must_be is None):
            self._compute("MOVE", register)
        self.instructions[-1].must_be = truth

    # Expressions

    def _value(self, node: ast.expr) -> int:  # noqa: C901  (one case for each kind of expression)
        """Return the register that has an expression's value."""
        match node:
            case ast.Constant(value):
                return self._constant(value)
            case ast.Name(name):
                return self._named(name)
            case ast.NamedExpr(ast.Name(name), ast.Call(ast.Name("read_tensor"), [api, tensor])):
                return self._read_tensor(name, self._value(api), self._value(tensor))
            case ast.NamedExpr(ast.Name(name), value):
                self._variables[name] = self._value(value)
                return self._variables[name]
            case ast.Attribute(holder, name):
                return self._compute("ATTRIBUTE", self._value(holder), self._constant(name))
            case ast.Subscript(holder, key):
                return self._compute("ITEM", self._value(holder), self._value(key))
            case ast.Tuple(items):
                return self._compute("TUPLE", *map(self._value, items))
            case ast.Call(function, arguments, []):
                return self._call(function, arguments)
            case ast.UnaryOp(ast.Not(), operand):
                return self._compute("NOT", self._value(operand))
            case ast.UnaryOp(operation, operand):
                return self._operate(operation, self._value(operand))
            case ast.BinOp(left, operation, right):
                return self._operate(operation, self._value(left), self._value(right))
            case ast.Compare(ast.Call(ast.Name("type"), [value]), [ast.Is()], [cls]):
                return self._compute("HAS_CLASS", self._value(value), self._value(cls))
            case ast.Compare(first, comparisons, others):
                return self._comparisons(first, comparisons, others)
            case ast.BoolOp(operation, values):
                return self._first_that_decides(values, "JUMP_IF" if isinstance(operation, ast.Or) else "JUMP_UNLESS")
            case ast.IfExp(condition, if_true, if_false):
                return self._choice(condition, if_true, if_false)
        raise NoFastPath

    def _named(self, name: str) -> int:
        if name in self._variables:
            return self._variables[name]
        if name in self._named_constants:
            return self._constant(self._named_constants[name])
        if hasattr(builtins, name):
            return self._constant(getattr(builtins, name))
        raise NoFastPath

    def _read_tensor(self, name: str, api: int, tensor: int) -> int:
        """Assemble `(t := read_tensor(api, tensor))`, which is true and sets `t_address` and so on."""
        first = self._compute("READ_TENSOR", api, tensor, into=self._new_registers(len(TENSOR_FIELDS)))
        self._variables |= {f"{name}_{field}": first + index for index, field in enumerate(TENSOR_FIELDS)}
        return self._constant(True)

    def _call(self, function: ast.expr, arguments: list[ast.expr]) -> int:
        match function, arguments:
            case ast.Name("launch_kernel"), [index]:
                return self._compute("LAUNCH", self._value(index))
            case ast.Name("len"), [sized]:
                return self._compute("LENGTH", self._value(sized))
            case ast.Name("min" | "max" as name), [_, _]:
                opcode = name.upper()
            case _:
                opcode = "CALL"
        return self._compute(opcode, self._value(function), *map(self._value, arguments))

    def _operate(self, operation: ast.AST, *operands: int) -> int:
        if isinstance(operation, ast.Is):
            return self._compute("IS", *operands)
        if isinstance(operation, ast.IsNot):
            return self._compute("NOT", self._compute("IS", *operands))
        if type(operation) not in _OPERATORS:
            raise NoFastPath
        function, opcode = _OPERATORS[type(operation)]
        constants = [self._constants[~operand] for operand in operands if operand < 0]
        if opcode in _FOLDED and list(map(type, constants)) == [int] * len(operands):
            return self._constant(function(*constants))
        return self._compute(opcode, self._constant(function), *operands)

    # Branches

    @contextmanager
    def _branch(self) -> Iterator[None]:
        """Forget afterwards what a branch assigns, since it may not have run."""
        before = dict(self._variables)
        yield
        self._variables = {name: place for name, place in self._variables.items() if before.get(name) == place}

    def _comparisons(self, first: ast.expr, comparisons: list[ast.cmpop], others: list[ast.expr]) -> int:
        left, right = self._value(first), self._value(others[0])
        result, jumps = self._operate(comparisons[0], left, right), []
        with self._branch():
            for comparison, other in zip(comparisons[1:], others[1:], strict=True):
                jumps.append(self._statement("JUMP_UNLESS", result))
                left, right = right, self._value(other)
                self._compute("MOVE", self._operate(comparison, left, right), into=result)
        self._land(*jumps)
        return result

    def _first_that_decides(self, values: list[ast.expr], jump_opcode: str) -> int:
        result, jumps = self._compute("MOVE", self._value(values[0])), []
        with self._branch():
            for value in values[1:]:
                jumps.append(self._statement(jump_opcode, result))
                self._compute("MOVE", self._value(value), into=result)
        self._land(*jumps)
        return result

    def _choice(self, condition: ast.expr, if_true: ast.expr, if_false: ast.expr) -> int:
        past_true = self._statement("JUMP_UNLESS", self._value(condition))
        with self._branch():
            result = self._compute("MOVE", self._value(if_true))
        past_false = self._statement("JUMP_IF", self._constant(True))
        self._land(past_true)
        with self._branch():
            self._compute("MOVE", self._value(if_false), into=result)
        self._land(past_false)
        return result


def as_words(numbers: list[int]) -> bytes:
    return struct.pack(f"<{len(numbers)}I", *numbers)


def _parsed(source: str) -> ast.expr:
    return ast.parse(source, mode="eval").body
