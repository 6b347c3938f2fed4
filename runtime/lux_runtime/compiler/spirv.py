"""SPIR-V: reflected, and rewritten into the subset that wgpu takes.

Specialization constants are frozen into the module, since wgpu cannot size a workgroup or an array with one.
Push constants become one more uniform buffer, after the other bindings.
"""

from __future__ import annotations

import operator
import struct
from collections import defaultdict
from collections.abc import Callable

from ..model.compilation import Compiled, Request
from ..model.dtypes import SIZES, STRUCT_CODES
from ..model.errors import CompileError
from ..model.signature import Declaration, Field, Signature, Struct, TemplateParameter, Type, Vector, dtype_in
from ..model.variants import Value
from . import bindings
from .reading import compiler as compiler
from .reading import is_current as is_current
from .reading import reads

# Numbers from the SPIR-V specification: opcodes, decorations, then storage classes.
NAME, MEMBER_NAME, ENTRY_POINT, MODE, CAPABILITY, MODE_ID = 5, 6, 15, 16, 17, 331
BOOL, INT, FLOAT, VECTOR, MATRIX, IMAGE, SAMPLER, _, ARRAY, RUNTIME_ARRAY, STRUCT, _, POINTER = range(20, 33)
TRUE, FALSE, CONSTANT, COMPOSITE = range(41, 45)
SPEC_TRUE, SPEC_FALSE, SPEC_CONSTANT, SPEC_COMPOSITE, SPEC_OP = range(48, 53)
FUNCTION, FUNCTION_END, CALL, VARIABLE, ARRAY_LENGTH, DECORATE, MEMBER_DECORATE = 54, 56, 57, 59, 68, 71, 72
SPEC_ID, BUFFER_BLOCK, ARRAY_STRIDE, MATRIX_STRIDE, BUILT_IN, NON_WRITABLE, NON_READABLE = 1, 3, 6, 7, 11, 24, 25
BINDING, DESCRIPTOR_SET, OFFSET = 33, 34, 35
HANDLE, UNIFORM, WORKGROUP, PUSH_CONSTANT, STORAGE = 0, 2, 4, 9, 12
LOCAL_SIZE, LOCAL_SIZE_ID, WORKGROUP_SIZE, EXTRACT = 17, 38, 25, 81

# Which operands can be a variable or a function: loads, stores, copies, access chains, calls and atomics.
_REFERENCES = {
    **dict.fromkeys((60, 61, 65, 66, 67, ARRAY_LENGTH, 83, 227, *range(229, 243), 6035), slice(2, 3)),
    62: slice(0, 1),
    63: slice(0, 2),
    228: slice(0, 1),
    CALL: slice(2, None),
}
_ARITHMETIC: dict[int, Callable[[int, int], int]] = {
    128: operator.add,
    130: operator.sub,
    132: operator.mul,
    134: operator.floordiv,
    135: operator.floordiv,
    137: operator.mod,
    194: operator.rshift,
    196: lambda left, right: left << (right & 31),
}
_STAGES = {0: "vertex", 4: "fragment", 5: "compute"}
_FEATURES = {9: "shader-f16", 10: "shader-f64", 11: "shader-int64", 22: "shader-i16", 61: "subgroup"}
_IMAGE_FORMATS = {
    1: "rgba32float",
    2: "rgba16float",
    3: "r32float",
    4: "rgba8unorm",
    5: "rgba8snorm",
    6: "rg32float",
    7: "rg16float",
    9: "r16float",
    15: "r8unorm",
    21: "rgba32sint",
    22: "rgba16sint",
    23: "rgba8sint",
    24: "r32sint",
    25: "rg32sint",
    30: "rgba32uint",
    31: "rgba16uint",
    32: "rgba8uint",
    33: "r32uint",
    35: "rg32uint",
}


def _string(words: list[int]) -> str:
    return struct.pack(f"<{len(words)}I", *words).partition(b"\0")[0].decode()


class _Module:
    def __init__(self, request: Request) -> None:
        data = request.sources.data or b""
        self.path = request.sources.main
        words = list(struct.unpack(f"{'<' if data[0] == 3 else '>'}{len(data) // 4}I", data))
        if words[0] != 0x07230203:
            raise ValueError("it does not begin with the magic number")
        self.header, at = words[:5], 5
        self.code: list[tuple[int, list[int]]] = []  # (opcode, operands)
        while at < len(words):
            count = words[at] >> 16
            if not count or at + count > len(words):
                raise IndexError
            self.code.append((words[at] & 0xFFFF, words[at + 1 : at + count]))
            at += count
        self.names: dict[tuple[int, ...], str] = {}
        self.decorations: dict[tuple[int, ...], dict[int, list[int]]] = defaultdict(dict)
        self.defined: dict[int, tuple[int, list[int]]] = {}
        self.uses: dict[int, set[int]] = {}
        self._shapes: dict[tuple[int, int], Type] = {}
        self._index()

    def _index(self) -> None:
        function = None
        for op, args in self.code:
            if op in (NAME, MEMBER_NAME):
                split = 1 + (op == MEMBER_NAME)
                self.names[tuple(args[:split])] = _string(args[split:])
            elif op in (DECORATE, MEMBER_DECORATE):
                split = 1 + (op == MEMBER_DECORATE)
                self.decorations[tuple(args[:split])][args[split]] = args[split + 1 :]
            elif op in (FUNCTION, FUNCTION_END):
                function = self.uses.setdefault(args[1], set()) if op == FUNCTION else None
            elif function is not None:
                function.update(args[_REFERENCES.get(op, slice(0))])
            elif BOOL <= op <= POINTER or TRUE <= op <= SPEC_OP or op == VARIABLE:
                self.defined[args[op > POINTER]] = op, args
        called = {args[2 if op == CALL else 1] for op, args in self.code if op in (CALL, ENTRY_POINT)}
        if function is not None or not called or not called <= self.uses.keys():
            raise IndexError

    def _of(self, wanted: int) -> list[list[int]]:
        return [args for op, args in self.code if op == wanted]

    def template_parameters(self) -> dict[int, TemplateParameter]:
        found = {}
        for result, (op, _) in self.defined.items():
            if SPEC_TRUE <= op <= SPEC_CONSTANT and (number := self.decorations[result,].get(SPEC_ID)):
                name = self.names.get((result,)) or f"constant_{number[0]}"
                found[result] = TemplateParameter(name, "value", str(self._constant(result)))
        return found

    def _code_of(self, type_id: int) -> str:
        dtype = dtype_in(self._shape(type_id)) or ""
        return f"<{STRUCT_CODES[dtype]}{max(0, 4 - SIZES[dtype])}x"

    def _constant(self, result: int) -> Value:
        op, args = self.defined[result]
        if op in (TRUE, FALSE, SPEC_TRUE, SPEC_FALSE):
            return op in (TRUE, SPEC_TRUE)
        value: Value = struct.unpack(self._code_of(args[0]), struct.pack(f"<{len(args) - 2}I", *args[2:]))[0]
        return value

    def freeze(self, values: dict[str, Value]) -> None:
        chosen = {result: knob.name for result, knob in self.template_parameters().items() if knob.name in values}
        for index, (op, args) in enumerate(self.code):
            if not SPEC_TRUE <= op <= SPEC_OP:
                continue
            if args[1] in chosen:
                op, args = self._with_value(op, args, chosen[args[1]], values[chosen[args[1]]])
            elif op != SPEC_OP:
                op -= SPEC_TRUE - TRUE
            elif args[2] == EXTRACT:
                op, part = self.defined[self.defined[args[3]][1][2 + args[4]]]
                args = [*args[:2], *part[2:]]
            elif args[2] in _ARITHMETIC and self._shape(args[0]).size == 4:
                left, right = (int(self._constant(operand)) for operand in args[3:])
                value = _ARITHMETIC[args[2]](left, right) if right or args[2] not in (134, 135, 137) else 0
                op, args = CONSTANT, [*args[:2], value & 0xFFFFFFFF]
            self.code[index] = self.defined[args[1]] = op, args
        self.code = [(op, args) for op, args in self.code if (op, args[1:2]) != (DECORATE, [SPEC_ID])]
        built_in = [key[0] for key, found in self.decorations.items() if found.get(BUILT_IN) == [WORKGROUP_SIZE]]
        for index, (op, args) in enumerate(self.code):
            by_id = (op, args[1:2]) == (MODE_ID, [LOCAL_SIZE_ID])
            if by_id or (built_in and (op, args[1:2]) == (MODE, [LOCAL_SIZE])):
                sizes = self.defined[built_in[0]][1][2:] if built_in else args[2:]
                self.code[index] = MODE, [args[0], LOCAL_SIZE, *(int(self._constant(size)) for size in sizes)]

    def _with_value(self, op: int, args: list[int], name: str, value: Value) -> tuple[int, list[int]]:
        if op != SPEC_CONSTANT and value in (0, 1):
            return TRUE if value else FALSE, args
        try:
            packed = struct.pack(self._code_of(args[0]) if op == SPEC_CONSTANT else "", value)
        except (struct.error, OverflowError):
            kind = dtype_in(self._shape(args[0]))
            raise CompileError.at(
                self.path, None, f"the constant {name} is a {kind}, and cannot be {value!r}"
            ) from None
        return CONSTANT, [*args[:2], *struct.unpack(f"<{len(packed) // 4}I", packed)]

    def bind_push_constants(self) -> None:
        bound = [self._binding(key[0]) for key, found in list(self.decorations.items()) if BINDING in found]
        group, binding = max(bound, default=(0, -1))
        added = []
        for op, args in self.code:
            if op in (POINTER, VARIABLE) and args[1 + (op == VARIABLE)] == PUSH_CONSTANT:
                args[1 + (op == VARIABLE)] = UNIFORM
                if op == VARIABLE:
                    self.decorations[args[1],] |= {DESCRIPTOR_SET: [group], BINDING: [binding + 1]}
                    added += [(DECORATE, [args[1], DESCRIPTOR_SET, group]), (DECORATE, [args[1], BINDING, binding + 1])]
        first = next((index for index, (op, _) in enumerate(self.code) if op in (DECORATE, MEMBER_DECORATE)), 0)
        self.code[first:first] = added

    def to_bytes(self) -> bytes:
        words = [*self.header, *(word for op, args in self.code for word in ((len(args) + 1) << 16 | op, *args))]
        return struct.pack(f"<{len(words)}I", *words)

    def _binding(self, variable: int) -> tuple[int, int]:
        return self.decorations[variable,].get(DESCRIPTOR_SET, [0])[0], self.decorations[variable,][BINDING][0]

    def _shape(self, type_id: int, matrix_stride: int = 0) -> Type:
        if (type_id, matrix_stride) not in self._shapes:
            self._shapes[type_id, matrix_stride] = self._new_shape(type_id, matrix_stride)
        return self._shapes[type_id, matrix_stride]

    def _new_shape(self, type_id: int, matrix_stride: int) -> Type:
        op, args = self.defined[type_id]
        if op in (BOOL, INT, FLOAT):
            family = "bool" if op == BOOL else "float" if op == FLOAT else "int" if args[2] else "uint"
            return bindings.scalar(family + "".join(map(str, args[1:2])))
        if op == STRUCT:
            members: list[Field] = []
            for index, member in enumerate(args[1:]):
                found = self.decorations[type_id, index]
                shape = self._shape(member, found.get(MATRIX_STRIDE, [0])[0])
                packed = bindings.round_up(members[-1].offset + members[-1].type.size, shape.align) if members else 0
                name = self.names.get((type_id, index)) or f"member{index}"
                members.append(Field(name, shape, offset=found.get(OFFSET, [packed])[0]))
            align = max(member.type.align for member in members)
            size = bindings.round_up(max(member.offset + member.type.size for member in members), align)
            return bindings.struct(self.names.get((type_id,)) or "struct", members, size, align)
        if op not in (VECTOR, MATRIX, ARRAY, RUNTIME_ARRAY):
            raise ValueError(f"a buffer holds a type that WebGPU lacks (opcode {op})")
        element = self._shape(args[1], matrix_stride)
        if op == VECTOR:
            return bindings.vector(element, args[2] or 1)
        natural = bindings.round_up(element.size, element.align)
        if op == MATRIX:
            if not isinstance(element, Vector):
                raise ValueError("a matrix has columns that are not vectors")
            spelled = f"mat{args[2]}x{element.count}<{element.element.spelling}>"
            return bindings.sequence(element, args[2], matrix_stride or natural, spelled)
        count = int(self._constant(args[2])) if op == ARRAY else 0
        stride = self.decorations[type_id,].get(ARRAY_STRIDE, [natural])[0]
        return bindings.sequence(element, count, stride, f"array<{element.spelling}{f', {count}' if count else ''}>")

    def _arguments(self, variable: int, type_id: int, space: int) -> list[Field]:
        name, binding = self.names.get((variable,), ""), self._binding(variable)
        own = self.decorations[variable,]
        if space == HANDLE:
            return [bindings.handle(name or f"binding{binding[1]}", self._handle_type(type_id, own), binding)]
        shape = self._shape(type_id)
        if space == UNIFORM and BUFFER_BLOCK not in self.decorations[type_id,]:
            return bindings.uniform(name, shape, binding)
        members = shape.fields if isinstance(shape, Struct) else ()
        fields = [self.decorations[type_id, index] for index in range(len(members))]
        writable = NON_WRITABLE not in own and not all(NON_WRITABLE in field for field in fields)
        if len(members) == 1 and not members[0].offset:  # GLSL wraps even a lone array in a block.
            name, shape = name or members[0].name, members[0].type
        return [bindings.storage(name or shape.spelling, shape, binding, writable)]

    def _handle_type(self, type_id: int, decorations: dict[int, list[int]]) -> str:
        op, args = self.defined[type_id]
        if op != IMAGE:
            return "sampler" if op == SAMPLER else "combined image sampler, or an array of bindings"
        dimension = ("1d", "2d", "3d", "cube")[args[2]] + "_array" * bool(args[4])
        if args[6] != 2:
            return f"texture_{dimension}<{self._shape(args[1]).spelling}>"
        access = "read" if NON_WRITABLE in decorations else "write" if NON_READABLE in decorations else "read_write"
        known = _IMAGE_FORMATS.get(args[7])
        return f"texture_storage_{dimension}<{known}, {access}>" if known else "image of an unsupported format"

    def entry_points(self) -> list[tuple[str, Signature]]:
        features = tuple(_FEATURES[args[0]] for args in self._of(CAPABILITY) if args[0] in _FEATURES)
        found = []
        for model, function, *rest in self._of(ENTRY_POINT):
            used, waiting = {function}, [function]
            while waiting:
                waiting += (more := self.uses.get(waiting.pop(), set()) - used)
                used |= more
            parameters, shared = [], 0
            for pointer, variable, space, *_ in self._of(VARIABLE):
                if variable in used and space in (HANDLE, UNIFORM, STORAGE):
                    parameters += self._arguments(variable, self.defined[pointer][1][2], space)
                elif variable in used and space == WORKGROUP:
                    shared += bindings.round_up(self._shape(self.defined[pointer][1][2]).size, 16)
            blocks = [tuple(args[2:5]) for args in self._of(MODE) if args[:2] == [function, LOCAL_SIZE]]
            stage, name = _STAGES.get(model, "other"), _string(rest)
            if stage == "compute" and (len(blocks[0]) != 3 or not all(blocks[0])):
                raise ValueError(f"{name} has an empty workgroup")
            ordered = tuple(sorted(parameters, key=lambda parameter: parameter.binding))
            block, measures = blocks[0] if blocks else (), bool(self._of(ARRAY_LENGTH))
            found.append((stage, Signature(name, name, ordered, block, shared, features, measures)))
        return found


def _prepared(request: Request) -> tuple[_Module, tuple[TemplateParameter, ...]]:
    module = _Module(request)
    knobs = tuple(module.template_parameters().values())
    module.freeze(request.specialization.assign(knobs))
    module.bind_push_constants()
    return module, knobs


@reads("SPIR-V")
def declarations(request: Request) -> tuple[Declaration, ...]:
    module, knobs = _prepared(request)
    return tuple(Declaration(found.name, found.parameters, knobs, stage) for stage, found in module.entry_points())


@reads("SPIR-V")
def compile(request: Request) -> Compiled:
    module, _ = _prepared(request)
    signatures = tuple(found for stage, found in module.entry_points() if stage == "compute")
    return Compiled(module.to_bytes(), signatures, ("spirv",))
