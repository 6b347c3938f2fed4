"""`lux.Language` and `lux.Parameter`: flat summaries, for programs that inspect a kernel.

Their attributes are public, and so fixed for good. The runtime itself works with the types in `signature`.
"""

from __future__ import annotations

from enum import StrEnum

from .dtypes import STRUCT_CODES
from .record import Record
from .signature import Field, Pointer, Scalar, Struct, Texture, Type, Vector, dtype_in, is_writable


class Language(StrEnum):
    """A kernel's language. Each member equals its name in lower case, which serves in its place.

    The members are `CUDA`, `PTX`, `TRITON`, `WGSL`, `SPIRV` and `METAL`.

    Example:
        >>> lux.KernelSource.from_string(text, lux.Language.WGSL)
    """

    METAL = "metal"
    CUDA = "cuda"
    PTX = "ptx"
    WGSL = "wgsl"
    SPIRV = "spirv"
    TRITON = "triton"


class Parameter(Record):
    """One argument of a kernel.

    `kind` is "buffer", "scalar", "vector" (matrices and fixed arrays too), "struct", "bitfield", "strided"
    (an accessor, a `TensorInfo` or an `mdspan`), "texture", "surface" (a storage texture), "sampler",
    or "opaque" where a binary tells only the size.

    Attributes:
        name, dtype, writable: Its name, the dtype of its numbers, and whether it may be written.
        type: Its type, as the source spells it.
        members: A struct's fields, each with its `offset`.

    Example:
        >>> [(parameter.name, parameter.dtype) for parameter in axpy.load().parameters]
    """

    name: str
    kind: str
    dtype: str | None = None
    writable: bool = False
    type: str = ""  # As the source spells it.
    size: int = 0  # Of the value, or of a buffer's element, in bytes.
    align: int = 1
    count: int = 0  # A vector's length. `members` holds its element, with the stride as `offset`.
    members: tuple[Parameter, ...] = ()  # Also the fields of a struct, or of a buffer's structs, where known.
    offset: int = 0  # Within a struct or a uniform buffer.
    binding: tuple[int, ...] = ()  # (group, binding) in WebGPU, (index,) in Metal.
    minimum: int = 0  # The fewest bytes that the binding can have.

    def __str__(self) -> str:
        return f"{self.name}: {self.type or self.dtype or f'{self.size} bytes'}"


def summarize(field: Field) -> Parameter:
    type_ = field.type
    parameter = Parameter(
        name=field.name,
        kind=_kind_of(type_),
        dtype=dtype_in(type_),
        writable=is_writable(type_),
        type=type_.spelling,
        size=type_.size,
        align=type_.align,
        offset=field.offset,
        binding=field.binding,
        minimum=field.uniform_bytes,
    )
    if isinstance(type_, Vector):
        element = summarize(Field("", type_.element, offset=type_.stride))
        return parameter.replace(count=type_.count, members=(element,))
    if isinstance(type_, Struct):
        return parameter.replace(members=tuple(map(summarize, type_.fields)))
    if isinstance(type_, Pointer):
        return parameter.replace(
            size=type_.stride,
            align=1 if field.binding else type_.element.align,
            members=tuple(summarize(member).replace(members=()) for member in type_.record_fields),
            minimum=type_.min_bytes,
        )
    return parameter


def _kind_of(type_: Type) -> str:
    if isinstance(type_, Pointer):
        return "buffer"
    if isinstance(type_, Texture) and type_.is_surface:
        return "surface"
    if isinstance(type_, Scalar) and type_.dtype not in STRUCT_CODES:
        return "struct"  # Complex, fp8 and 128-bit numbers have always had this kind. Their dtype tells them apart.
    return type_.kind()
