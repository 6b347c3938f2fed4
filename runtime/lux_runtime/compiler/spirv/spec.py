"""Numbers from the SPIR-V specification, under its names for them. Only those that are read here are listed."""

from __future__ import annotations

from enum import IntEnum

MAGIC = 0x07230203
HEADER_WORDS = 5
WORD_BYTES = 4
WORD_BITS = 32
# An instruction's first word holds its length in words above its opcode.
WORD_COUNT_SHIFT = 16
OPCODE_MASK = 0xFFFF


class Op(IntEnum):
    NAME = 5
    MEMBER_NAME = 6
    ENTRY_POINT = 15
    EXECUTION_MODE = 16
    CAPABILITY = 17

    TYPE_BOOL = 20
    TYPE_INT = 21
    TYPE_FLOAT = 22
    TYPE_VECTOR = 23
    TYPE_MATRIX = 24
    TYPE_IMAGE = 25
    TYPE_SAMPLER = 26
    TYPE_ARRAY = 28
    TYPE_RUNTIME_ARRAY = 29
    TYPE_STRUCT = 30
    TYPE_POINTER = 32

    CONSTANT_TRUE = 41
    CONSTANT_FALSE = 42
    CONSTANT = 43
    CONSTANT_COMPOSITE = 44
    SPEC_CONSTANT_TRUE = 48
    SPEC_CONSTANT_FALSE = 49
    SPEC_CONSTANT = 50
    SPEC_CONSTANT_COMPOSITE = 51
    SPEC_CONSTANT_OP = 52

    FUNCTION = 54
    FUNCTION_END = 56
    FUNCTION_CALL = 57
    VARIABLE = 59
    IMAGE_TEXEL_POINTER = 60
    LOAD = 61
    STORE = 62
    COPY_MEMORY = 63
    ACCESS_CHAIN = 65
    IN_BOUNDS_ACCESS_CHAIN = 66
    PTR_ACCESS_CHAIN = 67
    ARRAY_LENGTH = 68
    DECORATE = 71
    MEMBER_DECORATE = 72
    COMPOSITE_EXTRACT = 81
    COPY_OBJECT = 83

    I_ADD = 128
    I_SUB = 130
    I_MUL = 132
    U_DIV = 134
    S_DIV = 135
    U_MOD = 137
    SHIFT_RIGHT_LOGICAL = 194
    SHIFT_LEFT_LOGICAL = 196

    ATOMIC_LOAD = 227
    ATOMIC_STORE = 228
    ATOMIC_EXCHANGE = 229
    ATOMIC_XOR = 242
    EXECUTION_MODE_ID = 331
    ATOMIC_F_ADD_EXT = 6035


TYPE_OPCODES = range(Op.TYPE_BOOL, Op.TYPE_POINTER + 1)
CONSTANT_OPCODES = range(Op.CONSTANT_TRUE, Op.SPEC_CONSTANT_OP + 1)
SPEC_CONSTANT_OPCODES = range(Op.SPEC_CONSTANT_TRUE, Op.SPEC_CONSTANT_OP + 1)
READ_MODIFY_WRITE_OPCODES = range(Op.ATOMIC_EXCHANGE, Op.ATOMIC_XOR + 1)


class Decoration(IntEnum):
    SPEC_ID = 1
    BUFFER_BLOCK = 3
    ARRAY_STRIDE = 6
    MATRIX_STRIDE = 7
    BUILT_IN = 11
    NON_WRITABLE = 24
    NON_READABLE = 25
    BINDING = 33
    DESCRIPTOR_SET = 34
    OFFSET = 35


class StorageClass(IntEnum):
    UNIFORM_CONSTANT = 0  # Images and samplers.
    UNIFORM = 2
    WORKGROUP = 4
    PUSH_CONSTANT = 9
    STORAGE_BUFFER = 12


class ExecutionModel(IntEnum):
    VERTEX = 0
    FRAGMENT = 4
    GL_COMPUTE = 5


class ExecutionMode(IntEnum):
    LOCAL_SIZE = 17
    LOCAL_SIZE_ID = 38


class BuiltIn(IntEnum):
    WORKGROUP_SIZE = 25


class Capability(IntEnum):
    FLOAT16 = 9
    FLOAT64 = 10
    INT64 = 11
    INT16 = 22
    GROUP_NON_UNIFORM = 61
