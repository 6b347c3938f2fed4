"""Follows addresses through a kernel's PTX: from its parameters and variables to its loads, stores and atomics.

Each register gets the set of all addresses that it can ever hold, whatever the order in which instructions run.
Parameters, the arguments of calls and a thread's local memory are *frames*, whose contents are followed likewise.
An address that goes anywhere else is *lost*. Any store whose own address is unknown may then use it.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import product
from typing import NamedTuple

from ..reading import reachable
from .code import DECLARATOR, NAME, PtxFunction, PtxInstruction, instructions

ADDRESS_BYTES = 8
READ, WRITE, UPDATE, UNKNOWN_USE = "read", "write", "update", "unknown"

_MEMORY_OPERAND = re.compile(r"\[\s*(?P<base>[%\w$]+)\s*(?:\+\s*(?P<offset>-?\w+))?")
_WIDE_MODIFIERS = frozenset(("b64", "s64", "u64", "wide"))
_STATE_SPACES = frozenset(("global", "const", "local", "param", "shared"))
_ONLY_READS = frozenset("applypriority createpolicy fence ld ld_reduce ldmatrix ldu load prefetch prefetchu".split())
_TAKES_A_HANDLE = frozenset(("tex", "tld4", "txq", "suld", "sust", "sured", "suq", "tcgen05"))
_WRITES_THROUGH_NO_ARGUMENT = frozenset(("vprintf", "__assertfail", "malloc", "free"))
# The instructions that keep an address, each with the number of operands that it reads.
_SOURCE_COUNTS = {
    **dict.fromkeys(("mov", "cvt", "cvta", "neg", "not"), 1),
    **dict.fromkeys(("add", "sub", "and", "or", "xor"), 2),
    **dict.fromkeys(("selp", "mad"), 3),
}
_RETURN_VALUE = "func_retval0"
_LARGEST_MASK = 2**32 - 1


class Address(NamedTuple):
    base: str  # An array, a variable or a frame. It is empty for a value that comes from none of those.
    offset: int | None = None  # Within a frame, if it is constant.
    is_certain: bool = True  # Otherwise it is a mix of addresses, and may point into any of them.


_UNKNOWN = Address("")
_SHARED = Address("shared memory")


class MemoryUse(NamedTuple):
    """One instruction's use of one memory operand."""

    kind: str
    addresses: Collection[Address]
    nbytes: int  # 0 where that is not known. For a vector of floats, those of one.
    position: int | None  # That of its instruction in the kernel. None in a function that the kernel calls.


class _Step(NamedTuple):
    """An instruction that can carry an address."""

    instruction: PtxInstruction
    operands: list[str]
    scope: Mapping[str, str]  # The unique name of each name that is declared where it stands.
    function: str
    position: int


class AddressFlow:
    def __init__(
        self,
        kernel: str,
        functions: Mapping[str, PtxFunction],
        arrays: Mapping[tuple[int, int], str],
        variables: Collection[str],
    ) -> None:
        """Follow `functions`, the kernel and all that it may call. `arrays` has a base by parameter and offset."""
        self._kernel = kernel
        self._functions = functions
        self._variables = variables
        self._registers: dict[str, set[Address]] = {}
        self._frames: dict[str, dict[int | None, set[Address]]] = {}
        self.lost: set[str] = set()  # The bases that an unknown address may have.
        self._calls_unknown_code = False
        self._has_changed = True
        self.kernel_instructions: list[PtxInstruction] = []
        self._steps = [step for symbol in functions for step in self._read(symbol)]
        for (position, offset), base in arrays.items():
            self._frames[self.parameter_frames()[position]][offset].add(Address(base))
        while self._has_changed:
            self._has_changed = False
            for step in self._steps:
                self._follow(step)

    def parameter_frames(self) -> list[str]:
        return [f"{self._kernel}:{name}" for name in self._functions[self._kernel].parameter_names]

    def tensor_stores(self) -> Iterator[tuple[str, Address]]:
        """Yield the kind of each store by TMA, with each address that its tensor map may have."""
        if self._calls_unknown_code:
            yield UNKNOWN_USE, _UNKNOWN
        for step in self._steps:
            modifiers = step.instruction.modifiers
            if "tensor" in modifiers and _spaces_in(modifiers) == ["global", "shared"]:
                kind = UPDATE if "reduce" in modifiers else WRITE
                yield from ((kind, address) for address in self._pointed_to(step, step.operands[0]))

    def uses(self) -> Iterator[MemoryUse]:
        """Yield each use of global or constant memory."""
        if self._calls_unknown_code:
            yield MemoryUse(UNKNOWN_USE, {_UNKNOWN}, 0, None)
        for step in self._steps:
            index = step.position if step.function == self._kernel else None
            for kind, operand in _memory_operands(step.instruction, step.operands):
                is_plain = step.instruction.opcode in ("ld", "ldu", "st", "atom", "red")
                lanes = 1 if "f32" in step.instruction.modifiers else step.instruction.lanes
                nbytes = lanes * step.instruction.lane_bytes if is_plain else 0
                yield MemoryUse(kind, self._pointed_to(step, operand), nbytes, index)

    def _read(self, symbol: str) -> Iterator[_Step]:
        function = self._functions[symbol]
        for name in (*function.parameter_names, _RETURN_VALUE):
            self._frames[f"{symbol}:{name}"] = defaultdict(set)
        scope: dict[str, str] = {}
        outer_scopes = []
        for index, instruction in enumerate(instructions(function)):
            if symbol == self._kernel:
                self.kernel_instructions.append(instruction)
            for brace in instruction.braces:
                if brace == "{":
                    outer_scopes.append(scope)
                elif outer_scopes:
                    scope = outer_scopes.pop()
            opcode = instruction.opcode
            if opcode in (".reg", ".param", ".local"):
                scope = scope | self._declare(instruction, f"{symbol}#{index}")
            elif opcode == "call" or "[" in instruction.operand_text or _is_wide(instruction):
                step = _Step(instruction, instruction.operands, scope, symbol, index)
                for register in _destinations(step):
                    self._registers[self._name(step, register)] = set()
                yield step

    def _declare(self, declaration: PtxInstruction, prefix: str) -> dict[str, str]:
        """Give each declared name a unique one, since inline assembly and calls use the same names again and again."""
        declarators = filter(None, map(DECLARATOR.search, declaration.operand_text.split(",")))
        names = {declarator["name"]: f"{prefix}:{declarator['name']}" for declarator in declarators}
        if declaration.opcode != ".reg":
            self._frames |= {name: defaultdict(set) for name in names.values()}
        return names

    def _name(self, step: _Step, operand: str) -> str:
        return step.scope.get(operand) or f"{step.function}:{operand}"

    def _value(self, step: _Step, operand: str) -> Collection[Address]:
        name = self._name(step, operand)
        if name in self._registers:
            return tuple(self._registers[name])
        if name in self._frames:
            return (Address(name, 0),)
        symbol, _, _ = operand.partition("+")
        return (Address(symbol),) if symbol in self._variables else (_UNKNOWN,)

    def _pointed_to(self, step: _Step, operand: str) -> set[Address]:
        parts = _MEMORY_OPERAND.match(operand)
        if parts is None:
            return {_UNKNOWN}
        distance = _integer(parts["offset"] or "0")
        return {_moved(address, distance) for address in self._value(step, parts["base"])}

    def _follow(self, step: _Step) -> None:
        instruction, operands = step.instruction, step.operands
        if instruction.opcode == "call" and operands:
            self._follow_call(step)
        elif instruction.opcode == "ld" and len(operands) > 1:
            self._follow_load(step)
        elif instruction.opcode == "st" and len(operands) > 1:
            self._follow_store(step)
        elif instruction.opcode not in ("setp", "isspacep"):
            destinations = _destinations(step)
            result = self._computed(step) if destinations == operands[:1] else None
            if result is None:
                result = [_UNKNOWN]
                for operand in operands[bool(destinations) :]:
                    self._lose_operand(step, operand)
            for register in destinations:
                self._add(self._registers[self._name(step, register)], result)

    def _computed(self, step: _Step) -> Iterable[Address] | None:
        """Return the result of an instruction that keeps an address. Return None for any other."""
        opcode, (_, *sources) = step.instruction.opcode, step.operands
        if len(sources) != _SOURCE_COUNTS.get(opcode) or any(source.startswith(("{", "[")) for source in sources):
            return None
        values = [self._value(step, source) for source in sources]
        literal = _integer(sources[-1])
        if opcode == "cvta" and "shared" in "".join(step.instruction.modifiers[:1]):
            return [_SHARED]
        if opcode in ("mov", "cvta", "selp", "cvt"):
            return [address for value in values[:2] for address in value]
        if opcode == "and" and literal is not None and 0 <= literal <= _LARGEST_MASK:
            return [_UNKNOWN]  # It tests the alignment.
        if opcode == "add" and literal is not None:
            return [_moved(address, literal) for address in values[0]]
        if opcode in ("add", "and", "or", "xor"):
            return [address for pair in product(*values) for address in _sum(*pair)]
        if opcode in ("sub", "neg", "not"):
            pairs = product(*values) if opcode == "sub" else product([_UNKNOWN], *values)
            return [address for pair in pairs for address in _difference(*pair)]
        self._lose([*values[0], *values[1]])  # It multiplies those, and adds the third.
        return [_moved(address, None) for address in values[2]]

    def _follow_load(self, step: _Step) -> None:
        size = step.instruction.lane_bytes
        sources = [address for address in self._pointed_to(step, step.operands[1]) if address.base in self._frames]
        for lane, register in enumerate(_destinations(step)):
            loaded = self._registers[self._name(step, register)]
            is_an_argument = False
            candidates: set[Address] = set()
            for source in sources:
                start = _moved(source, lane * size).offset
                for offset, held in list(self._frames[source.base].items()):
                    is_whole = size == ADDRESS_BYTES and (start is None or offset in (None, start))
                    if is_whole:
                        candidates |= held
                    elif start is None or offset is None or -size < start - offset < ADDRESS_BYTES:
                        self._lose(held)
                    is_an_argument |= is_whole and start is not None and source.base.startswith(f"{self._kernel}:")
            is_indexed = any(source.offset is None for source in sources)
            self._add(loaded, _one_of(candidates) if is_indexed else candidates)
            if not is_an_argument and (sources or self._pointed_to(step, step.operands[1])):
                self._add(loaded, [_UNKNOWN])

    def _follow_store(self, step: _Step) -> None:
        size = step.instruction.lane_bytes
        if size < ADDRESS_BYTES:
            return
        targets = self._pointed_to(step, step.operands[0])
        for lane, source in enumerate(NAME.findall(step.operands[1])):
            stored = [address for address in self._value(step, source) if address.base]
            for target in targets if stored else ():
                if target.base in self._frames:
                    self._add(self._frames[target.base][_moved(target, lane * size).offset], stored)
                else:
                    self._lose(stored)

    def _follow_call(self, step: _Step) -> None:
        returned = NAME.findall(step.operands[0]) if step.operands[0].startswith("(") else []
        symbol, *rest = step.operands[step.operands[0].startswith("(") :]
        argument_list = rest[0] if rest else ""
        arguments = [self._name(step, name) for name in NAME.findall(argument_list)]
        callee = self._functions.get(symbol)
        if callee is None or not all(argument in self._frames for argument in arguments):
            self._calls_unknown_code |= symbol not in _WRITES_THROUGH_NO_ARGUMENT
            self._lose_operand(step, argument_list)
            return
        for argument, parameter in zip(arguments, callee.parameter_names, strict=False):
            self._copy_frame(argument, f"{symbol}:{parameter}")
        for name in returned:
            result = self._frames[f"{symbol}:{_RETURN_VALUE}"]
            for held in result.values():  # It holds what any call returns.
                self._add(held, _one_of(held))
            self._copy_frame(f"{symbol}:{_RETURN_VALUE}", self._name(step, name))

    def _copy_frame(self, source: str, target: str) -> None:
        for offset, held in list(self._frames[source].items()):
            if target in self._frames:
                self._add(self._frames[target][offset], held)
            else:
                self._lose(held)

    def _add(self, held: set[Address], addresses: Iterable[Address]) -> None:
        """Add addresses to a set. A second offset into a frame counts as any, or a loop could add them forever."""
        for address in list(addresses):
            if address in held:
                continue
            if any(other.base == address.base and other.offset != address.offset for other in held):
                address = address._replace(offset=None)
            self._has_changed |= address not in held
            held.add(address)

    def _lose_operand(self, step: _Step, operand: str) -> None:
        if not operand.startswith("["):
            for name in NAME.findall(operand):
                self._lose(self._value(step, name))

    def _lose(self, addresses: Iterable[Address]) -> None:
        """Mark addresses as lost. With a frame, all that it holds is lost too."""
        for base in {address.base for address in addresses if address.base}:
            self.lost |= reachable(base, self._bases_held_in)

    def _bases_held_in(self, base: str) -> list[str]:
        return [address.base for held in self._frames.get(base, {}).values() for address in held]


def _is_wide(instruction: PtxInstruction) -> bool:
    return not _WIDE_MODIFIERS.isdisjoint(instruction.modifiers)


def _destinations(step: _Step) -> list[str]:
    first = step.operands[0] if step.operands else "["
    return [] if first.startswith("[") or step.instruction.opcode == "call" else NAME.findall(first)


def _integer(operand: str) -> int | None:
    try:
        return int(operand.removesuffix("U"), 0)
    except ValueError:
        return None


def _moved(address: Address, distance: int | None) -> Address:
    if address.offset is None:
        return address
    return address._replace(offset=None if distance is None else address.offset + distance)


def _mixed(*addresses: Address) -> list[Address]:
    return [Address(address.base, is_certain=False) for address in addresses if address.base]


def _one_of(addresses: set[Address]) -> Collection[Address]:
    """Stand for a choice among these that the analysis cannot see, and which may never fall on some of them."""
    bases = {address.base for address in addresses if address.base}
    return [*addresses, *_mixed(*addresses)] if len(bases) > 1 else addresses


def _sum(first: Address, second: Address) -> list[Address]:
    if first.base and second.base:
        return _mixed(first, second)
    return [_moved(first if first.base else second, None)]


def _difference(first: Address, second: Address) -> list[Address]:
    if not second.base:
        return [_moved(first, None)]
    if first.base == second.base and first.is_certain and second.is_certain:
        return [_UNKNOWN]
    return _mixed(first, second)


def _spaces_in(words: list[str]) -> list[str]:
    unscoped = [word.partition("::")[0] for word in words]
    return [word for word in unscoped if word in _STATE_SPACES]


def _memory_operands(instruction: PtxInstruction, operands: list[str]) -> Iterator[tuple[str, str]]:
    """Yield each operand that may be in global or constant memory, after what is done with it."""
    words = [instruction.opcode, *instruction.modifiers]
    if instruction.opcode in _TAKES_A_HANDLE or instruction.opcode.startswith("."):
        return
    spaces = _spaces_in(words)
    in_brackets = [operand for operand in operands if operand.startswith("[")]
    for position, operand in enumerate(in_brackets):
        space = spaces[min(position, len(spaces) - 1)] if spaces else "global"
        if space not in ("global", "const"):
            continue
        if position or not _ONLY_READS.isdisjoint(words) or "tensor" in words:
            yield READ, operand
        elif not {"atom", "red", "reduce"}.isdisjoint(words):
            yield (WRITE if "exch" in words else UPDATE), operand
        elif not {"st", "store", "cp"}.isdisjoint(words):
            yield WRITE, operand
        else:
            yield UNKNOWN_USE, operand
