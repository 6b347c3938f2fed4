"""The texture and surface instructions that a kernel's parameters can reach, read from its PTX.

A handle is followed from its `ld.param` through copies between registers, in whatever order they run. It escapes if
anything else reads it, such as a call or a store. Then each instruction whose handle is of unknown origin may use it.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ...model.signature import dtype_in
from ..ptx import Function
from . import number_types

HANDLE_BYTES = 8

# It ends with no semicolon. With -lineinfo, it has the label of the name of the function that was inlined there.
_LINE_DIRECTIVE = re.compile(r"^\s*\.loc\b(?:.*function_name\s+(?P<label>[\w$]+))?.*", re.MULTILINE)
_LABELLED_NAME = re.compile(r"^(?P<label>\$L__info_string\d+):\s*(?P<bytes>(?:\.b8 [\d,]+\s*)+)", re.MULTILINE)
# The `T` in the symbol of `tex2D<T>` and its kin: the name of a vector, or the letter of a number.
_TEXEL_TYPE = re.compile(r"\d(?:tex|surf)(?:[123]D|Cubemap)[A-Za-z]*?I(?P<type>\d+[a-z]+\d|[a-z])E")
_LETTERS = dict(
    zip("cahstijxyf", "int8 int8 uint8 int16 uint16 int32 uint32 int64 uint64 float32".split(), strict=True)
)
_INSTRUCTION = re.compile(
    r"(?:[\s{}]|[\w$]+:|@!?[%\w$]+)*+"  # Scopes, labels and a predicate.
    r"(?P<opcode>[a-z][\w.:]*+)\s*(?P<operands>.*)",
    re.DOTALL,
)
_OPERAND = re.compile(r"\[[^\]]*\]|\{[^}]*\}|[^,\s][^,]*")
_NAME = re.compile(r"[%\w$]+")
_ADDRESS = re.compile(r"\[\s*(?P<base>[%\w$]+)\s*(?:\+\s*(?P<offset>\d+)\s*)?\]")
_TYPE = re.compile(r"[bsuf](?P<bits>\d+)(?:x2)?")

_TEXTURE_OPCODES = ("tex", "tld4")
_SURFACE_OPCODES = ("suld", "sust", "sured")
_COPIED_OPERANDS = {"mov": slice(1, 2), "selp": slice(1, 3)}
_DIMENSIONS = {
    "1d": "1d",
    "2d": "2d",
    "3d": "3d",
    "a1d": "1d_array",
    "a2d": "2d_array",
    "cube": "cube",
    "acube": "cube_array",
    "2dms": "multisampled_2d",
    "a2dms": "multisampled_2d_array",
}
_SAMPLE_TYPES = {"f32": "f32", "f16": "f32", "f16x2": "f32", "s32": "i32", "u32": "u32"}
_LANES = {"v2": 2, "v4": 4, "v8": 8}


class Use(NamedTuple):
    """One instruction on a texture or a surface. Its fields are as in `Texture`."""

    is_surface: bool
    dimension: str
    sample_type: str = ""
    access_bytes: int = 0
    is_gather: bool = False
    is_write: bool = False
    access_dtype: str = ""


class Bytes(NamedTuple):
    """A part of a kernel's parameter."""

    position: int
    offset: int
    size: int

    def overlaps(self, other: Bytes) -> bool:
        starts_before_end = self.offset < other.offset + other.size and other.offset < self.offset + self.size
        return self.position == other.position and starts_before_end


class _Instruction(NamedTuple):
    opcode: str
    modifiers: list[str]
    operands: list[str]
    access_dtype: str  # Of the `tex2D<T>` or the like that it lies in.


_Source = str | Bytes | None  # A register, a parameter, or None for a value that is computed or read from memory.


def access_dtypes(ptx: str) -> dict[str, str]:
    """Return the dtype of each texture or surface function that line information names, by the name's label."""
    by_label = {}
    for label, numbers in _LABELLED_NAME.findall(ptx):
        symbol = bytes(map(int, re.findall(r"\b\d+", numbers))).decode(errors="replace")
        if texel := _TEXEL_TYPE.search(symbol):
            vector = number_types.by_name(texel["type"].lstrip("0123456789"))
            by_label[label] = str(dtype_in(vector)) if vector else _LETTERS.get(texel["type"], "")
    return by_label


class KernelUses:
    def __init__(self, symbol: str, functions: Mapping[str, Function], dtypes: Mapping[str, str]) -> None:
        """`dtypes` is what `access_dtypes` gives."""
        kernel = functions[symbol]
        self._positions = {name: position for position, name in enumerate(kernel.parameter_names)}
        self._sources: dict[str, list[_Source]] = defaultdict(list)  # All that each register is ever set to.
        self._read: set[str] = set()  # The registers and parameters that something other than a copy or a use reads.
        self._loads: set[Bytes] = set()
        uses = []
        for instruction in _instructions(kernel, dtypes):
            if use := _use(instruction):
                uses.append((use, _handle_register(instruction)))
            self._follow(instruction)

        self._origins_of_uses = [(use, self._origins(register)) for use, register in uses]
        self._escaped = {origin for name in self._read & self._sources.keys() for origin in self._origins(name)}
        self.untraced = {use for use, origins in self._origins_of_uses if None in origins}
        for callee in _callees(kernel, functions):
            self.untraced.update(filter(None, map(_use, _instructions(callee, dtypes))))

    def traced(self, handle: Bytes) -> set[Use]:
        return {use for use, origins in self._origins_of_uses if handle in origins}

    def escapes(self, handle: Bytes) -> bool:
        has_its_address_taken = handle.position in map(self._positions.get, self._read)
        is_loaded_in_pieces = any(load != handle and load.overlaps(handle) for load in self._loads)
        return handle in self._escaped or has_its_address_taken or is_loaded_in_pieces

    def _follow(self, instruction: _Instruction) -> None:
        opcode, _, operands, _ = instruction
        if not operands or self._follow_load(instruction):
            return
        copied = operands[_COPIED_OPERANDS[opcode]] if opcode in _COPIED_OPERANDS else []
        if copied and all(map(self._is_one_value, (operands[0], *copied))):
            self._sources[operands[0]] += copied
            return
        has_destination = not operands[0].startswith("[")
        if has_destination:
            for register in _NAME.findall(operands[0]):
                self._sources[register].append(None)
        read = _NAME.findall(" ".join(operands[1:] if has_destination else operands))
        if _use(instruction):
            read.remove(_handle_register(instruction))
        self._read.update(read)

    def _is_one_value(self, operand: str) -> bool:
        """A parameter's name stands for its address, and braces pack or unpack a register."""
        return bool(_NAME.fullmatch(operand)) and operand not in self._positions

    def _follow_load(self, instruction: _Instruction) -> bool:
        """Return whether it loads from one of the kernel's parameters."""
        address = _ADDRESS.fullmatch(instruction.operands[-1])
        if instruction.opcode != "ld" or not address or address["base"] not in self._positions:
            return False
        size = _lane_bytes(instruction)
        for lane, register in enumerate(_NAME.findall(instruction.operands[0])):
            load = Bytes(self._positions[address["base"]], int(address["offset"] or 0) + lane * size, size)
            self._loads.add(load)
            self._sources[register].append(load if size == HANDLE_BYTES else None)
        return True

    def _origins(self, register: str) -> set[Bytes | None]:
        origins: set[Bytes | None] = set()
        seen, waiting = {register}, [register]
        while waiting:
            for source in self._sources.get(waiting.pop(), [None]):
                if not isinstance(source, str):
                    origins.add(source)
                elif source not in seen:
                    seen.add(source)
                    waiting.append(source)
        return origins


def _instructions(function: Function, dtypes: Mapping[str, str]) -> Iterator[_Instruction]:
    access_dtype = ""
    for statement in function.body.split(";"):
        for label in _LINE_DIRECTIVE.findall(statement):
            access_dtype = dtypes.get(label, "")
        if match := _INSTRUCTION.match(_LINE_DIRECTIVE.sub("", statement)):
            opcode, *modifiers = match["opcode"].split(".")
            operands = [operand.strip() for operand in _OPERAND.findall(match["operands"])]
            yield _Instruction(opcode, modifiers, operands, access_dtype)


def _callees(kernel: Function, functions: Mapping[str, Function]) -> list[Function]:
    """The device functions that a kernel may call, at any depth."""
    device_functions = {symbol: function for symbol, function in functions.items() if not function.is_kernel}
    callees: dict[str, Function] = {}
    waiting = [kernel]
    while waiting:
        body = waiting.pop().body
        calls_through_a_pointer = ".callprototype" in body or ".calltargets" in body
        if calls_through_a_pointer:
            return list(device_functions.values())
        for symbol in (device_functions.keys() - callees.keys()).intersection(_NAME.findall(body)):
            callees[symbol] = device_functions[symbol]
            waiting.append(callees[symbol])
    return list(callees.values())


def _use(instruction: _Instruction) -> Use | None:
    opcode, modifiers, _, access_dtype = instruction
    if opcode not in _TEXTURE_OPCODES and opcode not in _SURFACE_OPCODES:
        return None
    dimension = next((_DIMENSIONS[modifier] for modifier in modifiers if modifier in _DIMENSIONS), "")
    if opcode in _SURFACE_OPCODES:
        is_formatted = "p" in modifiers  # It converts to the surface's format, so it fits texels of any size.
        lanes = next((_LANES[modifier] for modifier in modifiers if modifier in _LANES), 1)
        access_bytes = 0 if is_formatted else lanes * _lane_bytes(instruction)
        return Use(
            is_surface=True,
            dimension=dimension,
            access_bytes=access_bytes,
            is_write=opcode != "suld",
            access_dtype=access_dtype,
        )
    result_type, coordinate_type = modifiers[-2:]
    return Use(
        is_surface=False,
        dimension="linear" if (dimension, coordinate_type) == ("1d", "s32") else dimension,
        sample_type=_SAMPLE_TYPES.get(result_type, ""),
        is_gather=opcode == "tld4",
        access_dtype=access_dtype if "int" in access_dtype else "",
    )


def _handle_register(instruction: _Instruction) -> str:
    """A use has one operand such as `[handle, {x, y}]`."""
    in_brackets = next(operand for operand in instruction.operands if operand.startswith("["))
    register: str = _NAME.findall(in_brackets)[0]
    return register


def _lane_bytes(instruction: _Instruction) -> int:
    types = filter(None, map(_TYPE.fullmatch, instruction.modifiers))
    return next((int(type_["bits"]) // 8 for type_ in types), 0)
