"""The parameters of a Metal function, as far as their spelling tells."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from ...model.dtypes import SIZES
from ...model.signature import Field, Opaque, Pointer, Scalar, Struct, Type
from ..text.brackets import before
from ..text.declarators import name_and_type
from ..text.statement import Statement
from ..text.tokens import Token, spell, words_of
from .attributes import attributes_in

SPELLINGS = {
    "float16": "half",
    "bfloat16": "bfloat",
    "float32": "float",
    "bool": "bool",
    "int8": "char",
    "int16": "short",
    "int32": "int",
    "int64": "long",
    "uint8": "uchar",
    "uint16": "ushort",
    "uint32": "uint",
    "uint64": "ulong",
}
_DTYPES = {
    **{spelling: dtype for dtype, spelling in SPELLINGS.items()},
    **{f"{dtype}_t": dtype for dtype in SPELLINGS if "int" in dtype},
    "unsigned int": "uint32",
    "unsigned": "uint32",
    "size_t": "uint64",
    "atomic_int": "int32",
    "atomic_uint": "uint32",
    "atomic_float": "float32",
}
_VECTOR = re.compile(r"(?:packed_)?(?P<lane>[a-z]+)[234]")
_BUFFER_ADDRESS_SPACES = frozenset(("device", "constant"))
_NOT_PART_OF_ELEMENT = frozenset(("device", "constant", "threadgroup", "const", "volatile", "metal"))
_RESOURCE_ATTRIBUTES = frozenset(("texture", "sampler", "threadgroup"))


def parameters_of(function: Statement, template_arguments: Mapping[str, str]) -> tuple[Field, ...]:
    """Those that a caller passes. Built-ins, such as the thread's position, are left out."""
    parameters = [(tokens, attributes_in(tokens)) for tokens in function.parameters]
    used_indices = {index for _, attributes in parameters if (index := _explicit_index(attributes)) is not None}
    fields = []
    for tokens, attributes in parameters:
        name, type_tokens = name_and_type(before(tokens, "["))
        type_tokens = [token._replace(text=template_arguments.get(token.text, token.text)) for token in type_tokens]
        is_buffer = not _BUFFER_ADDRESS_SPACES.isdisjoint(words_of(type_tokens))
        is_built_in = bool(attributes) and _RESOURCE_ATTRIBUTES.isdisjoint(attributes)
        if is_buffer:
            index = _explicit_index(attributes)
            if "buffer" not in attributes:
                index = _lowest_unused(used_indices)
                used_indices.add(index)
            fields.append(Field(name, _buffer_type(type_tokens), binding=() if index is None else (index,)))
        elif not is_built_in:
            fields.append(Field(name, Opaque(spelling=spell(type_tokens))))
    return tuple(fields)


def _explicit_index(attributes: Mapping[str, str]) -> int | None:
    """None also for a name or an expression, whose value only a compiler knows."""
    argument = attributes.get("buffer", "")
    return int(argument) if argument.isdecimal() else None


def _lowest_unused(used_indices: set[int]) -> int:
    index = 0
    while index in used_indices:
        index += 1
    return index


def _buffer_type(tokens: Sequence[Token]) -> Type:
    words = words_of(tokens)
    spelling = spell(tokens)
    element = " ".join(word for word in words if word.isidentifier() and word not in _NOT_PART_OF_ELEMENT)
    vector = _VECTOR.fullmatch(element)
    dtype = _DTYPES.get(vector["lane"] if vector else element)
    writable = "device" in words and "const" not in words
    is_passed_by_value = "&" in words and not writable
    if not is_passed_by_value:
        return Pointer(spelling=spelling, element=Scalar(dtype=dtype) if dtype else Opaque(), writable=writable)
    if dtype and not vector:
        return Scalar(dtype=dtype, spelling=spelling, size=SIZES[dtype])
    return Struct(spelling=spelling)  # Only a compiler knows its size.
