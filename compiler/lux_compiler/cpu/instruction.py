"""One instruction as it is translated, and the table of each opcode's meaning.

A meaning is a function that takes the instruction's modifiers, reads and writes its operands, and so emits C. A
modifier or an operand that it leaves is an error, so nothing is ignored.

    @opcode("neg")
    def negate(instruction: Instruction) -> None:
        type_ = instruction.take_type(*SIGNED)
        instruction.write(0, type_, f"0 - (u64){instruction.read(1, type_)}")

The C has the thread `t`, its worker `w` and the `launch` at hand, and all that `headers/` defines.
"""

import re
from collections.abc import Callable, Sequence

from .special_registers import SPECIAL_REGISTERS
from .symbols import RESERVED_SHARED, FunctionSymbols, Register, Symbol
from .types import F32, PRED, TYPES, U64, PtxType, Unsupported, integer, literal_bits, reinterpreted

Operand = int | str  # A position among the operands, or the text of a part of one.
Meaning = Callable[["Instruction"], None]

MEANINGS: dict[str, Meaning] = {}
ALL_LANES = "LUX_ALL_LANES"
WARP_SLOTS = 40  # As LUX_WARP_SLOTS.
_MAX_STATEMENTS_TO_INLINE = 4000  # A longer function would take minutes to compile.
_SINK = "_"
_SPACES = {
    "global": "global",
    "const": "const",
    "local": "local",
    "shared": "shared",
    "shared::cta": "shared",
    "param": "param",
    "param::entry": "param",
    "param::func": "param",
}
_WITH_OFFSET = re.compile(r"(?P<base>[%\w$]+)\s*(?:\+\s*(?P<after_plus>-?\s*\w+)|(?P<negative>-\s*\w+))?")


def opcode(*names: str) -> Callable[[Meaning], Meaning]:
    """Enter the decorated function in the table, as the meaning of these opcodes."""

    def enter(meaning: Meaning) -> Meaning:
        for name in names:
            assert name not in MEANINGS, f"{name} has two meanings"
            MEANINGS[name] = meaning
        return meaning

    return enter


class Instruction:
    def __init__(self, function: FunctionSymbols, position: int) -> None:
        self.function = function
        self.position = position
        self.statement = function.statements[position]
        self.scope = function.scopes[position]
        self.opcode = self.statement.opcode
        self.modifiers = list(self.statement.modifiers)  # Those that are yet to be taken.
        self._operands = self.statement.operands
        self.operand_count = len(self._operands)
        self._unused_operands = set(range(self.operand_count))
        self._lines: list[str] = []

    def translated(self) -> str:
        """Return the instruction as one C statement."""
        if self.opcode not in MEANINGS:
            raise Unsupported(f"the opcode {self.opcode}")
        MEANINGS[self.opcode](self)
        if self.modifiers:
            raise Unsupported(f"the modifier .{self.modifiers[0]}")
        if self._unused_operands:
            raise Unsupported(f"the operand {self._operands[min(self._unused_operands)]}")
        block = f"{{ {' '.join(self._lines)} }}"
        predicate = self.statement.predicate
        return f"if ({self.read(predicate, PRED)}) {block}" if predicate else block

    # Modifiers

    def take(self, *choices: str) -> str:
        """Take the first modifier that is one of these, and return it. Return "" if there is none."""
        for modifier in self.modifiers:
            if modifier in choices:
                self.modifiers.remove(modifier)
                return modifier
        return ""

    def require(self, *choices: str) -> str:
        """Take the first modifier that is one of these. There must be one."""
        if modifier := self.take(*choices):
            return modifier
        found = "".join(f".{modifier}" for modifier in self.modifiers) or "no modifier"
        raise Unsupported(f"{found} in the place of one of .{', .'.join(choices)}")

    def take_type(self, *names: str) -> PtxType:
        """Take the first type that is left. It must be one of these, if any are named."""
        type_ = TYPES[self.require(*TYPES)]
        if names:
            self.check_type(type_, *names)
        return type_

    def check_type(self, type_: PtxType, *names: str) -> None:
        if type_.name not in names:
            raise Unsupported(f"the type .{type_.name}")

    def take_lanes(self) -> int:
        """Take `.v2` or the like, and return the length of the vector, or 1."""
        return int(self.take("v2", "v4", "v8")[1:] or 1)

    def take_space(self) -> str:
        """Take a state space, and return its plain name. Return "" for a generic address."""
        return _SPACES.get(self.take(*_SPACES), "")

    # Operands

    def text(self, operand: Operand) -> str:
        """Return an operand as it is written. It now counts as used."""
        if isinstance(operand, str):
            return operand.strip()
        if operand >= self.operand_count:
            raise Unsupported(f"a form with {self.operand_count} operands")
        self._unused_operands.discard(operand)
        return self._operands[operand]

    def elements(self, operand: Operand, count: int | None = None) -> list[str]:
        """Return the parts of `{a, b}`, of `(a, b)` or of `a|b`. Any other operand is its own only part."""
        parts = [part.strip() for part in re.split(r"[,|]", self.text(operand).strip("{}()"))]
        if count is not None and len(parts) != count:
            raise Unsupported(f"{self.text(operand)} in the place of {count} values")
        return list(filter(None, parts))

    def constant(self, operand: Operand) -> int:
        """Return the value of an operand that must be an integer literal."""
        value = integer(self.text(operand))
        if value is None:
            raise Unsupported(f"{self.text(operand)} in the place of a constant")
        return value

    def read(self, operand: Operand, type_: PtxType) -> str:
        """Return an operand as a C expression of type `type_.c`. A wider register gives its low bits."""
        text = self.text(operand)
        if text.startswith("!") and type_ == PRED:
            return f"(!{self.read(text[1:], PRED)})"
        if register := self.register(text):
            self.function.last_reads[register] = self.position
            if register.type.bits == 32 and self.function.nans.is_mended_on_read(self.statement, text):
                return reinterpreted(f"lux_canonical({reinterpreted(register.c, register.type, F32)})", F32, type_)
            return reinterpreted(register.c, register.type, type_)
        if text in SPECIAL_REGISTERS:
            self.function.is_cooperative |= text.startswith("%envreg")
            return reinterpreted(*SPECIAL_REGISTERS[text], type_)
        bits = literal_bits(text, type_)
        if bits is not None:
            return str(bits) if type_ == PRED else reinterpreted(f"{bits:#x}ull", U64, type_)
        name, offset = _base_and_offset(text)
        symbol = self.symbol(name)
        if type_.bits < 64 and symbol.space != "shared":
            raise Unsupported(f"a {type_.bits}-bit address of {name}")
        return reinterpreted(f"({symbol.address} + {offset})", U64, type_)

    def sources(self, *types: PtxType) -> list[str]:
        """Read the operands that follow the first, one for each type."""
        return [self.read(position, type_) for position, type_ in enumerate(types, 1)]

    def read_vector(self, operand: Operand, type_: PtxType, count: int | None = None) -> list[str]:
        return [self.read(element, type_) for element in self.elements(operand, count)]

    def write(self, operand: Operand, type_: PtxType, value: str) -> None:
        """Convert a C expression to `type_.c`, and assign it. A wider register gets it extended by its sign."""
        text = self.text(operand)
        if text == _SINK:
            self.emit(f"(void)({value});")
            return
        register = self.register(text)
        if not register:
            raise Unsupported(f"{text} in the place of a register")
        if not self.statement.predicate and register not in self.function.last_reads:
            self.function.first_writes.setdefault(register, self.position)
        if self.function.nans.is_mended_on_write(self.statement, text):
            value = f"lux_canonical({value})"
        self.emit(f"{register.c} = {reinterpreted(f'({type_.c})({value})', type_, register.type)};")

    def write_vector(self, operand: Operand, type_: PtxType, values: Sequence[str]) -> None:
        """Assign to each part of an operand. All the values are worked out first, since they may read those parts."""
        results = [self.let(type_, value) for value in values]
        for element, result in zip(self.elements(operand, len(values)), results, strict=True):
            self.write(element, type_, result)

    def register(self, operand: Operand) -> Register | None:
        return self.function.register(self.text(operand), self.scope)

    def symbol(self, name: str) -> Symbol:
        if name.startswith("%") and name != RESERVED_SHARED.name:
            raise Unsupported(f"the register {name}")
        return self.function.symbol(name, self.scope)

    # Memory

    def address(self, operand: Operand, space: str) -> str:
        """Return the host's address, a u64, for an operand such as `[%rd1+4]` in this state space."""
        base, offset = _base_and_offset(self.text(operand).strip("[] \t"))
        register = self.register(base)
        if not register and integer(base) is None:
            space = self.symbol(base).space
        address = f"({self.read(base, U64)} + {offset})"
        if space == "local" and register and register.type.bits == 32:
            return whole_local_address(address)
        return f"(shared + (u32){address})" if space == "shared" else address

    def checked_address(self, operand: Operand, space: str, nbytes: int, access: str = "LUX_READ") -> str:
        """Return `address`, and with checks on, check an aligned access to it. `access` is of `lux_access_kind`."""
        address = self.let(U64, self.address(operand, space))
        self.check(address, space, nbytes, access)
        return address

    def check(self, address: str, space: str, nbytes: int, access: str, stored: str = "0") -> None:
        """Check an aligned access, if checks are on. `stored` points to what a write is about to store."""
        access = access_in(space, access)
        if self.function.module.locations.is_in_cub(self.statement):
            access += " | LUX_SPECULATIVE"
        if self.function.module.checks and space != "param":
            self.emit(f"lux_check(t, {address}, {nbytes}, {nbytes}, {access}, {stored}, {self.site});")

    # C

    @property
    def site(self) -> int:
        """The number that stands for this instruction's source line, in a report."""
        return self.function.site(self.position)

    def emit(self, statement: str) -> None:
        self._lines.append(statement)

    def let(self, type_: PtxType, value: str) -> str:
        """Work out a value now, and return the name of a variable that holds it."""
        name = f"v{len(self._lines)}"
        self.emit(f"{type_.c} {name} = {value};")
        return name

    def across_warp(
        self, function: str, inputs: Sequence[str], arguments: Sequence[object] = (), mask: str = ALL_LANES
    ) -> None:
        """Have the lanes in `mask` meet, and one of them call `function(t, lanes, *arguments)` for all.

        `lanes` has a bit for each that came. The function finds input `i`, an integer, in `t->warp->in[i][lane]`.
        It fills `t->warp->out[i][lane]`, which each lane then has as `warp_result(i)`.
        """
        assert len(inputs) <= WARP_SLOTS
        self.function.waits = True
        meetings = self.function.module.meetings
        kind = meetings.setdefault(".".join([self.opcode, *self.statement.modifiers]), len(meetings))
        self.emit("lux_warp *warp = t->warp; u32 place = t->lane;")  # Or each store has them loaded again.
        for slot, value in enumerate(inputs):
            self.emit(f"warp->in[{slot}][place] = {value};")
        call = f"{function}({', '.join(['t', 'lanes', *map(str, arguments)])});" if function else ""
        meeting = f"{mask}, {kind}, {self.site}"
        lanes = f"lux_meet(t, {meeting})"
        if len(self.function.statements) <= _MAX_STATEMENTS_TO_INLINE:
            lanes = f"lux_pass_on(&t, {meeting}) ? 0 : {lanes}"
        self.emit(f"u32 lanes = {lanes};")
        self.emit(f"if (lanes) {{ {call} lux_part(t, lanes); }}")
        self.emit("warp = t->warp; place = t->lane;")  # To load them again costs less than to keep them.

    def warp_result(self, slot: int, type_: PtxType) -> str:
        """Return what `across_warp` left for this lane, with its low bits taken as a `type_`."""
        result = f"warp->out[{slot}][place]"
        return f"({result} != 0)" if type_ == PRED else reinterpreted(result, U64, type_)


def whole_local_address(address: str) -> str:
    """Return the host's address for a local one, of which Triton's PTX keeps 32 bits. It is the nearest with those."""
    return f"(local + (s32)(u32)({address} - local))"


def access_in(space: str, access: str) -> str:
    """Return a `lux_access_kind`, with the flag of its state space."""
    return f"{access} | LUX_{space.upper()}" if space in ("shared", "local") else access


def _base_and_offset(text: str) -> tuple[str, int]:
    match = _WITH_OFFSET.fullmatch(text)
    offset = integer(match["after_plus"] or match["negative"] or "0") if match else None
    if not match or offset is None:
        raise Unsupported(f"the operand {text}")
    return match["base"], offset
