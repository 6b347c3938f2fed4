"""The C++ classes that are no structs to be filled field by field.

Some are numbers, or vectors of numbers. Others stand for an array: `mdspan`, and PyTorch's accessors, `TensorInfo` and
`PhiloxCudaState`. Each is known by its name, and must also have just the members that such a class has.
Any other stays a struct.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from struct import calcsize
from typing import Any, NamedTuple

from lux_runtime.model import dtypes
from lux_runtime.model.signature import Pointer, Scalar, Strided, Struct, Type, Vector, dtype_in

from ...text.mangling import class_name
from ..scan.declarations import last_name

# A probe tells a kind of number by its index here. The first stands for any other type.
NUMBER_KINDS = ("", "bool", "int", "uint", "float", "bfloat", "float8_e4m3fn", "float8_e5m2")


class Numbers(NamedTuple):
    """What a C++ type holds."""

    kind: str
    lanes: int = 1


_INTEGER_TYPES = ("char", "short", "int", "long", "long long")
_VECTOR_KINDS = {
    **dict.fromkeys(("char", "short", "int", "long", "longlong"), "int"),
    **dict.fromkeys(("uchar", "ushort", "uint", "ulong", "ulonglong"), "uint"),
    **dict.fromkeys(("float", "double"), "float"),
}
# The probes declare these themselves, since their headers may not be included.
_TYPES_FROM_HEADERS = {
    "__half": Numbers("float"),
    "__half2": Numbers("float", lanes=2),
    "__nv_bfloat16": Numbers("bfloat"),
    "__nv_bfloat162": Numbers("bfloat", lanes=2),
    "__nv_fp8_e4m3": Numbers("float8_e4m3fn"),
    "__nv_fp8_e5m2": Numbers("float8_e5m2"),
    "double4_16a": Numbers("float", lanes=4),
    "double4_32a": Numbers("float", lanes=4),
}
_KNOWN_TYPES = {
    "bool": Numbers("bool"),
    "float": Numbers("float"),
    "double": Numbers("float"),
    **{f"signed {name}": Numbers("int") for name in _INTEGER_TYPES},
    **{f"unsigned {name}": Numbers("uint") for name in _INTEGER_TYPES},
    **{f"{name}{lanes}": Numbers(kind, lanes) for name, kind in _VECTOR_KINDS.items() for lanes in (1, 2, 3, 4)},
    **_TYPES_FROM_HEADERS,
}

_HALF_BITS = 16
_MAX_VECTOR_ALIGNMENT = 16
_PYTORCHS = {
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Float8_e4m3fn": "float8_e4m3fn",
    "Float8_e5m2": "float8_e5m2",
    "Float8_e4m3fnuz": "float8_e4m3fnuz",
    "Float8_e5m2fnuz": "float8_e5m2fnuz",
}
_COMPLEX_BY_ARGUMENT = {"IfE": "complex64", "<float>": "complex64", "IdE": "complex128", "<double>": "complex128"}
_LIBRARIES = ("c10::", "std::", "cuda::", "thrust::")
# The size of a lane, by how the name of one of CUDA's types begins.
_LANE_SIZES = {
    "__nv_fp8": 1,
    "__": 2,
    "char": 1,
    "short": 2,
    "int": 4,
    "float": 4,
    "double": 8,
    "longlong": 8,
    "long": calcsize("l"),  # The compilers take it from their host.
}

# These are looked for in the arguments of an mdspan, mangled or not.
_EXTENTS = re.compile(r"7extentsI[a-z]J(?P<mangled>(?:L[my]\d+E)*)E|\bextents<[^,<>]+(?P<plain>(?:, ?\d+U?L*)*)>")
_LAYOUT_AND_ACCESSOR = re.compile(r"layout_(?P<layout>right|left|stride)(?:, ?|ENS\w{0,2}_16)default_accessor")
_ORDERS = {"right": "C", "left": "F", "stride": ""}
_TENSOR_INFO_AXES = 25
_DYNAMIC_EXTENT = 2**64 - 1


class _Leaf(NamedTuple):
    offset: int
    type: Type
    is_extent: bool


def known_types_macro() -> str:
    """Define the macro through which probes/types.h gets the kind and the lanes of each known type."""
    parts = [f"struct {name};" for name in _TYPES_FROM_HEADERS]
    for name, (kind, lanes) in _KNOWN_TYPES.items():
        facts = f"lux_family = {NUMBER_KINDS.index(kind)}, lux_lanes = {lanes}"
        parts.append(f"template <> struct lux_element<{name}> {{ enum {{ {facts} }}; }};")
    return f"#define lux_known_types {' '.join(parts)}\n"


def number_type(numbers: Numbers, size: int, align: int) -> Type:
    lane_size = size // numbers.lanes
    bits = 8 * lane_size if lane_size else _HALF_BITS  # Without its header, a half has no size.
    dtype = numbers.kind if numbers.kind in dtypes.SIZES else f"{numbers.kind}{bits}"
    if numbers.lanes == 1:
        return Scalar(dtype=dtype, size=size, align=align)
    lane = Scalar(dtype=dtype, size=lane_size)
    return Vector(element=lane, count=numbers.lanes, stride=lane_size, size=size, align=align)


def library_number(mangled: str) -> Type | None:
    """Return the number that a class is, if its name has a library's namespace."""
    return number_named(mangled) if class_name(mangled)[0].startswith(_LIBRARIES) else None


def number_named(name_in_dwarf: str) -> Type | None:
    """Return the number or the vector that a class of this name is, or None for any other class."""
    name, arguments = class_name(name_in_dwarf)
    if name in _KNOWN_TYPES:
        return _cudas(name)
    name = last_name(name)
    if name in _PYTORCHS:
        size = dtypes.SIZES[_PYTORCHS[name]]
        return Scalar(dtype=_PYTORCHS[name], spelling=name, size=size, align=size)
    dtype = next((dtype for argument, dtype in _COMPLEX_BY_ARGUMENT.items() if arguments.startswith(argument)), None)
    if dtype and name == "complex":
        size, part = dtypes.SIZES[dtype], "float" if dtype == "complex64" else "double"
        return Scalar(dtype=dtype, spelling=f"complex<{part}>", size=size, align=size // 2)  # Some need more.
    return None


def is_held_by(number: Type, members: Sequence[tuple[str, str | None]]) -> bool:
    """Return whether members of these names and dtypes are what such a class is made of."""
    dtype = str(dtype_in(number))
    if dtype in dtypes.PARTS:
        names = [name for name, member_dtype in members if member_dtype == dtypes.PARTS[dtype]]
        return len(names) == len(members) and not any("im" in name for name in names[:1])
    is_held_as_bits = "float" in dtype and dtypes.SIZES[dtype] < 4
    held_as = f"uint{8 * dtypes.SIZES[dtype]}" if is_held_as_bits else dtype
    return all(member_dtype == held_as for _, member_dtype in members)


def _cudas(name: str) -> Type:
    numbers = _KNOWN_TYPES[name]
    lane_size = next(size for prefix, size in _LANE_SIZES.items() if name.removeprefix("u").startswith(prefix))
    size = lane_size * numbers.lanes
    if name.endswith("_32a"):
        align = size
    else:
        align = lane_size if numbers.lanes == 3 else min(size, _MAX_VECTOR_ALIGNMENT)
    return number_type(numbers, size, align).replace(spelling=name)


def strided_array(struct: Struct, names: Sequence[str], inner_names: Iterable[str]) -> Strided | None:
    """Return the array that a struct stands for, going by its own and its bases' `names`, and its members' classes."""
    for name, arguments in map(class_name, names):
        if last_name(name) == "GenericPackedTensorAccessor":
            return _with_sizes_and_strides(struct, "data_", "sizes_", "strides_")
        if last_name(name) == "TensorInfo":
            info = _with_sizes_and_strides(struct, "data", "sizes", "strides", "dims")
            return info if info and len(info.shape) == _TENSOR_INFO_AXES else None  # Others have structs of this name.
        if last_name(name) == "mdspan":
            return _mdspan(struct, arguments, inner_names)
        if last_name(name) == "PhiloxCudaState":
            return _philox_state(struct)
    return None


def _strided(struct: Struct, pointer: Pointer, **more: Any) -> Strided:
    return Strided(
        spelling=f"{struct.name}<{pointer.spelling.removesuffix('*')}>",
        size=struct.size,
        align=struct.align,
        element=pointer.element,
        writable=pointer.writable,
        **more,
    )


def _with_sizes_and_strides(struct: Struct, *member_names: str) -> Strided | None:
    if tuple(field.name for field in struct.fields) != member_names:
        return None
    data, sizes, strides, *rank = struct.fields
    axes = sizes.type
    if not (isinstance(data.type, Pointer) and isinstance(axes, Vector) and isinstance(axes.element, Scalar)):
        return None
    if strides.type != axes or any(field.type.size != 4 for field in rank):
        return None
    return _strided(
        struct,
        data.type,
        index_dtype=axes.element.dtype,
        shape=(None,) * axes.count,
        address_at=data.offset,
        sizes_at=tuple(range(sizes.offset, sizes.offset + axes.size, axes.stride)),
        strides_at=tuple(range(strides.offset, strides.offset + axes.size, axes.stride)),
        rank_at=rank[0].offset if rank else None,
    )


def _philox_state(struct: Struct) -> Strided | None:
    """Read a PhiloxCudaState as the array of its seed and its offset."""
    if tuple(field.name for field in struct.fields) != ("seed_", "offset_", "offset_intragraph_", "captured_"):
        return None
    seed, _, _, captured = struct.fields
    if not isinstance(seed.type, Struct):  # In old releases, it could not be an address.
        return None
    return Strided(
        spelling=struct.name,
        size=struct.size,
        align=struct.align,
        element=Scalar(dtype="int64", spelling="int64_t", size=8, align=8),
        index_dtype="int64",
        shape=(2,),
        order="C",
        address_at=seed.offset,
        captured_at=captured.offset,
    )


def _mdspan(struct: Struct, arguments: str, inner_names: Iterable[str]) -> Strided | None:
    """Read an mdspan, whose members differ with libcu++. Each has a pointer, the extents, and then other integers."""
    # nvcc may show an alias among the arguments. Then the member that holds the extents has their real name.
    extents = next(filter(None, map(_EXTENTS.search, (arguments, *inner_names))), None)
    layout = _LAYOUT_AND_ACCESSOR.search(arguments)
    if not extents or not layout:
        return None
    order = _ORDERS[layout["layout"]]
    sizes = map(int, re.findall(r"\d+", extents["mangled"] or extents["plain"] or ""))
    shape = tuple(None if size == _DYNAMIC_EXTENT else size for size in sizes)

    leaves = sorted(_leaves(struct, 0, is_extent=False), key=lambda leaf: leaf.offset)
    indices = [leaf for leaf in leaves if isinstance(leaf.type, Scalar)]
    others = [leaf for leaf in leaves if leaf not in indices]
    index_dtype, *more_dtypes = {str(dtype_in(leaf.type)) for leaf in indices} or {"int64"}
    sizes_at = tuple(leaf.offset for leaf in indices if leaf.is_extent)
    strides_at = tuple(leaf.offset for leaf in indices if not leaf.is_extent)
    has_its_indices = len(sizes_at) == shape.count(None) and len(strides_at) == (0 if order else len(shape))
    if more_dtypes or not has_its_indices or len(others) != 1 or not isinstance(others[0].type, Pointer):
        return None
    return _strided(
        struct,
        others[0].type,
        index_dtype=index_dtype,
        shape=shape,
        order=order,
        address_at=others[0].offset,
        sizes_at=sizes_at,
        strides_at=strides_at,
    )


def _leaves(type_: Type, offset: int, is_extent: bool) -> Iterator[_Leaf]:
    if isinstance(type_, Struct) and type_.name:
        for field in type_.fields:
            yield from _leaves(field.type, offset + field.offset, is_extent or type_.name == "extents")
    elif isinstance(type_, Vector):
        for index in range(type_.count):
            yield from _leaves(type_.element, offset + index * type_.stride, is_extent)
    else:
        yield _Leaf(offset, type_, is_extent)
