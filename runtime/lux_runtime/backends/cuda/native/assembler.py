"""Turns the Python source of a fast path into the launcher's instructions, which launcher.c explains.

It knows only the part of Python that fast paths are written in, and raises NoFastPath for the rest.
Each value gets a register of its own, and jumps only lead forward.
"""

from __future__ import annotations

import ast
import builtins
import operator
import struct

from ....launch.fast_source import NoFastPath

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

# In the order of launcher.c.
OPCODES = """
    MOVE JUMP_IF JUMP_UNLESS REQUIRE ACCEPT RETURN NOT IS HAS_CLASS LENGTH ITEM ATTRIBUTE TUPLE CALL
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
# By the code of the struct module. The launcher leaves any other to that module.
_WRITES = {
    **dict.fromkeys("fd", "WRITE_FLOAT"),
    **dict.fromkeys("bhiq", "WRITE_SIGNED"),
    **dict.fromkeys("BHIQ?", "WRITE_UNSIGNED"),
}


class Assembler:
    """Until `finish`, the registers of variables count up from 0, and those of constants down from -1."""

    def __init__(self, constants: Mapping[str, Any]) -> None:
        self._named_constants = dict(constants)
        self._constants: list[Any] = []
        self._constant_registers: dict[object, int] = {}
        self._variables = {"args": 0, "keywords": 1}  # The call's tuple, and its dict or None.
        self._variable_count = len(self._variables)
        self._instructions: list[tuple[str, int, tuple[int, ...]]] = []  # The opcode, the target and the operands.
        self._immediate_targets: set[int] = set()  # The instructions whose target is no register.

    # Statements

    def define(self, name: str, value: Any) -> None:
        self._named_constants[name] = value

    def require(self, source: str) -> None:
        self._require(_parsed(source))

    def evaluate(self, source: str) -> int:
        return self._value(_parsed(source))

    def write(self, offset: int, code: str, source: str) -> None:
        """As `struct.pack_into` would, in the block."""
        packer = struct.Struct(f"<{code}")
        operands = self._constant(packer.pack), self.evaluate(source), self._constant(packer.size)
        self._statement(_WRITES.get(code, "WRITE_BYTES"), *operands, target=offset)

    def accept(self) -> None:
        self._statement("ACCEPT")

    def returns(self, source: str) -> None:
        self._statement("RETURN", self.evaluate(source))

    def finish(self) -> tuple[bytes, bytes, tuple[Any, ...], int]:
        """The instructions, their operands, the constants, and the number of registers."""
        first_variable = len(self._constants)

        def place(register: int) -> int:
            return ~register if register < 0 else first_variable + register

        words: list[int] = []
        all_operands: list[int] = []
        for index, (opcode, target, operands) in enumerate(self._instructions):
            placed_target = target if index in self._immediate_targets else place(target)
            words += OPCODES.index(opcode), placed_target, len(all_operands), len(operands)
            all_operands += map(place, operands)
        return as_words(words), as_words(all_operands), tuple(self._constants), first_variable + self._variable_count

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
        self._instructions.append((opcode, target, operands))
        return target

    def _statement(self, opcode: str, *operands: int, target: int = 0) -> int:
        """It returns the instruction's index."""
        index = len(self._instructions)
        self._immediate_targets.add(index)
        self._instructions.append((opcode, target, operands))
        return index

    def _land(self, jump: int) -> None:
        """Make a jump lead to the instruction that comes next."""
        opcode, _, operands = self._instructions[jump]
        self._instructions[jump] = opcode, len(self._instructions), operands

    # Expressions

    def _require(self, node: ast.expr) -> None:
        if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.And):
            for condition in node.values:
                self._require(condition)
        else:
            self._statement("REQUIRE", self._value(node))

    def _value(self, node: ast.expr) -> int:  # noqa: C901  (one case for each kind of expression)
        """The register that has it."""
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
        """`(t := read_tensor(api, tensor))` is true, and gives the variables `t_address` and so on."""
        first = self._compute("READ_TENSOR", api, tensor, into=self._new_registers(len(TENSOR_FIELDS)))
        self._variables |= {f"{name}_{field}": first + index for index, field in enumerate(TENSOR_FIELDS)}
        return self._constant(True)

    def _call(self, function: ast.expr, arguments: list[ast.expr]) -> int:
        match function, arguments:
            case ast.Name("launch_kernel"), []:
                return self._compute("LAUNCH")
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
        return self._compute(opcode, self._constant(function), *operands)

    # Branches

    def _in_branch(self, node: ast.expr) -> int:
        """What a branch assigns is unknown after it, since it may not have run."""
        before = dict(self._variables)
        register = self._value(node)
        self._variables = {name: place for name, place in self._variables.items() if before.get(name) == place}
        return register

    def _comparisons(self, first: ast.expr, comparisons: list[ast.cmpop], others: list[ast.expr]) -> int:
        left, right = self._value(first), self._value(others[0])
        result, jumps = self._operate(comparisons[0], left, right), []
        for comparison, other in zip(comparisons[1:], others[1:], strict=True):
            jumps.append(self._statement("JUMP_UNLESS", result))
            left, right = right, self._in_branch(other)
            self._compute("MOVE", self._operate(comparison, left, right), into=result)
        for jump in jumps:
            self._land(jump)
        return result

    def _first_that_decides(self, values: list[ast.expr], jump_opcode: str) -> int:
        result, jumps = self._compute("MOVE", self._value(values[0])), []
        for value in values[1:]:
            jumps.append(self._statement(jump_opcode, result))
            self._compute("MOVE", self._in_branch(value), into=result)
        for jump in jumps:
            self._land(jump)
        return result

    def _choice(self, condition: ast.expr, if_true: ast.expr, if_false: ast.expr) -> int:
        past_true = self._statement("JUMP_UNLESS", self._value(condition))
        result = self._compute("MOVE", self._in_branch(if_true))
        past_false = self._statement("JUMP_IF", self._constant(True))
        self._land(past_true)
        self._compute("MOVE", self._in_branch(if_false), into=result)
        self._land(past_false)
        return result


def as_words(numbers: list[int]) -> bytes:
    return struct.pack(f"<{len(numbers)}I", *numbers)


def _parsed(source: str) -> ast.expr:
    return ast.parse(source, mode="eval").body
