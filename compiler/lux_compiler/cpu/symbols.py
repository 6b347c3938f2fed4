"""What the names in a module and in its functions stand for, in C."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from ..ptx import code
from ..ptx.code import PtxFunction, PtxInstruction
from ..ptx.variables import PtxVariable, declared_by, module_variables
from .layout import FRAME_ALIGN, FUNCTION_ALIGN, Placed, Segment
from .locations import Locations
from .nans import Nans
from .types import TYPES, PtxType, Unsupported

# The shared memory that a GPU keeps aside for cooperative groups. A special register has its address.
RESERVED_SHARED = PtxVariable("%reserved_smem_offset_1", "shared", "b8", 1, 1024, 16, 0, False, ())
_NUMBERED = re.compile(r"(?P<prefix>.*?)(?P<number>0|[1-9]\d*)")


class Register(NamedTuple):
    c: str
    type: PtxType


class Symbol(NamedTuple):
    """A variable, a parameter or a function."""

    space: str
    address: str  # In its own space, as a C expression of type u64.


class ModuleSymbols:
    """What the functions of a module share."""

    def __init__(self, text: str, path: str, checks: bool) -> None:
        self.checks = checks
        self.functions = code.functions(text)
        self.numbers = {symbol: number for number, symbol in enumerate(self.functions, 1)}
        self.locations = Locations(text, path)
        self.sites: list[tuple[str, ...]] = []  # The source lines of each instruction that can report something.
        self.uses_heap = False
        self.meetings: dict[str, int] = {}  # A number for each kind of warp-wide instruction.
        self.global_segment = Segment(has_gaps=checks)
        self.shared_segment = Segment(has_gaps=checks)
        self.variables: dict[str, Placed] = {}
        self.constant_bytes = 0  # The constants come first in the global segment.
        for variable in sorted(module_variables(text), key=lambda variable: variable.space != "const"):
            self.place(variable.name, variable)
            if variable.space == "const":
                self.constant_bytes = self.global_segment.nbytes

    def place(self, key: str, variable: PtxVariable) -> None:
        if variable.is_extern:
            self.variables.setdefault(key, Placed(variable, 0))
        elif variable.space == "shared":
            self.variables[key] = self.shared_segment.place(variable)
        else:
            self.variables[key] = self.global_segment.place(variable)

    def symbol(self, key: str) -> Symbol:
        if key in self.functions:
            return Symbol("function", f"{self.numbers[key] * FUNCTION_ALIGN}ull")
        if key == RESERVED_SHARED.name and key not in self.variables:
            self.place(key, RESERVED_SHARED)
        if key not in self.variables:
            raise Unsupported(f"the name {key}, which this module does not define")
        variable, offset = self.variables[key]
        if variable.space == "shared":
            return Symbol("shared", "LUX_DYNAMIC_SHARED" if variable.is_extern else f"{offset}ull")
        if variable.is_extern:
            raise Unsupported(f"the variable {key}, which another module defines")
        return Symbol(variable.space, f"(launch->variables + {offset})")


class Scope:
    """The names that are declared between a pair of braces."""

    def __init__(self, outer: "Scope | None", number: int) -> None:
        self.outer = outer
        self.number = number
        self.registers: dict[str, PtxVariable] = {}
        self.symbols: dict[str, Symbol] = {}
        self.module_keys: dict[str, str] = {}  # Of the variables that are declared here, but lie with the module's.
        self.labels: dict[str, int] = {}  # The position of each one's statement.

    def outwards(self) -> Iterator["Scope"]:
        scope: Scope | None = self
        while scope:
            yield scope
            scope = scope.outer

    def register_type(self, name: str) -> PtxType | None:
        variable = self.registers.get(name)
        if not variable and (numbered := _NUMBERED.fullmatch(name)):
            variable = self.registers.get(f"{numbered['prefix']}<>")
            if variable and int(numbered["number"]) >= variable.copies:
                return None
        return TYPES[variable.type] if variable else None


class FunctionSymbols:
    """The statements of one function, their scopes, and what translating them has shown."""

    def __init__(self, module: ModuleSymbols, symbol: str) -> None:
        self.module = module
        self.name = symbol
        self.function: PtxFunction = module.functions[symbol]
        self.statements = list(code.instructions(self.function._replace(body=self.function.body + "ret;")))
        self.nans = Nans(self.statements)
        self.outermost = Scope(None, 0)
        self.scopes = list(self._scopes())
        self.registers: dict[tuple[int, str], Register] = {}  # Those that are used, by scope and name.
        self.last_reads: dict[Register, int] = {}  # The position of each register's.
        self.first_writes: dict[Register, int] = {}  # Only those with no predicate, and with no read before them.
        self.local_segment = Segment()
        self.parameter_offsets: list[int] = []  # In a kernel's parameter block.
        self.call_parameters: list[PtxVariable] = []
        self.used: set[str] = set()  # The module's variables and functions.
        self.jumps: dict[int, list[int]] = {}  # From the position of each branch.
        self.sites: dict[int, int] = {}  # By position.
        self.barriers: list[int] = []  # Their positions.
        self.waits = False  # Whether a thread can wait here for another.
        self.calls_pointers = False
        self.is_cooperative = False  # Whether it uses the barrier of the whole grid.

    @cached_property
    def mentions(self) -> Counter[str]:
        """How often each name stands in the function's text."""
        return Counter(code.NAME.findall(self.function.body))

    def _scopes(self) -> Iterator[Scope]:
        """Yield each statement's scope. All labels are known before the first branch is translated."""
        scope = self.outermost
        count = 0
        for position, statement in enumerate(self.statements):
            for mark in statement.marks:
                if mark == "{":
                    count += 1
                    scope = Scope(scope, count)
                elif mark == "}":
                    scope = scope.outer or scope
                else:
                    scope.labels[mark] = position
            yield scope

    def declare(self, statement: PtxInstruction, scope: Scope) -> None:
        for variable in declared_by(statement):
            name = variable.name
            if variable.type not in TYPES:
                raise Unsupported(f"the type .{variable.type}")
            if variable.space == "reg":
                if variable.nbytes != variable.element_bytes:
                    raise Unsupported(f"the vector register {name}")
                scope.registers[f"{name}<>" if variable.copies else name] = variable
            elif variable.space == "local":
                if variable.align > FRAME_ALIGN:
                    raise Unsupported(f"local memory that is aligned to {variable.align} bytes")
                scope.symbols[name] = Symbol("local", f"(local + {self.local_segment.place(variable).offset})")
            elif variable.space == "param":
                scope.symbols[name] = Symbol("param", f"(u64)parameter{len(self.call_parameters)}")
                self.call_parameters.append(variable)
            else:
                scope.module_keys[name] = f"{self.name} {scope.number} {name}"
                self.module.place(scope.module_keys[name], variable)

    def register(self, name: str, innermost: Scope) -> Register | None:
        for scope in innermost.outwards():
            if known := self.registers.get((scope.number, name)):
                return known
            if type_ := scope.register_type(name):
                register = self.registers[scope.number, name] = Register(f"r{len(self.registers)}", type_)
                return register
        return None

    def symbol(self, name: str, innermost: Scope) -> Symbol:
        key = name
        for scope in innermost.outwards():
            if name in scope.symbols:
                return scope.symbols[name]
            if name in scope.module_keys:
                key = scope.module_keys[name]
                break
        symbol = self.module.symbol(key)
        self.used.add(key)
        return symbol

    def label(self, name: str, innermost: Scope) -> int:
        for scope in innermost.outwards():
            if name in scope.labels:
                return scope.labels[name]
        raise Unsupported(f"the label {name}, which is not defined")

    def site(self, position: int) -> int:
        """Return the number by which the library tells the runtime of this statement."""
        if position not in self.sites:
            self.sites[position] = len(self.module.sites)
            self.module.sites.append(self.module.locations.of(self.statements[position]))
        return self.sites[position]
