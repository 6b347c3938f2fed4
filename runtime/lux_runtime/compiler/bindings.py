"""How WebGPU's bindings become arguments, whether WGSL or SPIR-V declared them."""

from __future__ import annotations

from ..model.dtypes import SCALARS
from ..model.signature import Parameter

DTYPES = {
    "f16": "float16",
    "f32": "float32",
    "f64": "float64",
    "i32": "int32",
    "u32": "uint32",
    "i64": "int64",
    "u64": "uint64",
    "bool": "bool",
}
SPELLED = {dtype: name for name, dtype in DTYPES.items()}


def round_up(size: int, align: int) -> int:
    return -(-size // align) * align


def scalar(dtype: str) -> Parameter:
    size = 4 if dtype == "bool" else SCALARS[dtype][0]
    return Parameter("", "scalar", dtype, type=SPELLED.get(dtype, dtype), size=size, align=size)


def vector(lane: Parameter, count: int) -> Parameter:
    packed = sequence(lane, count, lane.size, f"vec{count}<{lane.type}>")
    return packed.replace(align=lane.size * (4 if count == 3 else count))


def sequence(element: Parameter, count: int, stride: int, spelled: str) -> Parameter:
    """A vector, a matrix or an array. A count of 0 is left to the size of the buffer."""
    members = (element.replace(offset=stride),)
    return Parameter("", "vector", element.dtype, False, spelled, count * stride, element.align, count, members)


def struct(name: str, members: list[Parameter], size: int, align: int) -> Parameter:
    dtypes = {member.dtype for member in members}
    dtype = dtypes.pop() if len(dtypes) == 1 else None
    return Parameter("", "struct", dtype, type=name, size=size, align=align, members=tuple(members))


def uniform(name: str, shape: Parameter, binding: tuple[int, int]) -> list[Parameter]:
    """A struct contributes its fields."""
    fields = shape.members if shape.kind == "struct" else (shape.replace(name=name),)
    return [field.replace(binding=binding, minimum=shape.size) for field in fields]


def storage(name: str, shape: Parameter, binding: tuple[int, int], writable: bool) -> Parameter:
    tail = shape.members[-1] if shape.kind == "struct" else shape
    minimum, element = shape.size, shape.size
    if tail.kind == "vector" and not tail.count:
        stride = tail.members[0].offset
        minimum, element = round_up(tail.offset + stride, shape.align), 0 if tail.offset else stride
    elif shape.kind == "vector":
        element = shape.members[0].offset
    record = shape.members[0] if shape.kind == "vector" else tail.members[0] if element and not shape.size else shape
    fields = record.members if record.kind == "struct" and element else ()
    found = Parameter(name, "buffer", shape.dtype, writable, shape.type, element, binding=binding, minimum=minimum)
    return found.replace(members=tuple(field.replace(members=()) for field in fields))


def handle(name: str, spelled: str, binding: tuple[int, int]) -> Parameter:
    """A texture or a sampler, by its type in WGSL's words."""
    if spelled.startswith("texture_storage"):
        return Parameter(name, "surface", None, not spelled.endswith(" read>"), spelled, binding=binding)
    kind = spelled.partition("_")[0]
    return Parameter(name, kind if kind in ("texture", "sampler") else "opaque", type=spelled, binding=binding)
