"""An entry point's parameters, and the tree of types that describes them in every language."""

from __future__ import annotations

from . import dtypes
from .record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence
    from typing import Any

UNKNOWN_BYTE = "??"  # In `Struct.default`.
_TENSOR_MAP_BYTES = 128


class Type(Record, kw_only=True):
    spelling: str = ""  # As the source has it.
    size: int = 0  # In bytes. 0 where it is not known.
    align: int = 1

    @classmethod
    def kind(cls) -> str:
        """Its name where it is stored."""
        return cls.__name__.lower()

    def to_plain(self) -> dict[str, Any]:
        return {"kind": self.kind(), **super().to_plain()}

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> Any:
        if cls is not Type:
            return super().from_plain(plain)
        fields = dict(plain)
        return TYPES[fields.pop("kind")].from_plain(fields)


class Field(Record):
    """A parameter of a kernel, or a member of a struct."""

    name: str
    type: Type
    offset: int = 0  # Within its struct or its uniform buffer.
    binding: tuple[int, ...] = ()  # (group, binding) in WebGPU, and (index,) in Metal.
    uniform_bytes: int = 0  # The size of the uniform buffer that holds it.

    def __str__(self) -> str:
        known = self.type.spelling or dtype_in(self.type) or (self.type.size and f"{self.type.size} bytes")
        return f"{self.name}: {known}" if known else self.name


class Scalar(Type, kw_only=True):
    dtype: str
    has_unknown_sign: bool = False  # For an enum whose enumerators do not show it. Then `dtype` is the likeliest.


class Vector(Type, kw_only=True):
    """Elements of one type in a row: a vector, the columns of a matrix, or an array."""

    element: Type
    count: int = 0  # 0 if the size of the buffer decides it.
    stride: int  # Bytes from one element to the next.


class Struct(Type, kw_only=True):
    fields: tuple[Field, ...] = ()  # Empty where they are not known.
    dtype: str | None = None  # If all of its numbers have one.
    name: str = ""  # That of a C++ class whose fields are known, though it may have none. A union's fields overlap.
    is_rearranged: bool = False  # Whether its layout is not its source's. Then no caller can lay it out.
    takes_only_bytes: bool = False  # For a C++ class whose fields the compiler could not tell.
    # For a C++ class that is a parameter: the bytes of `T{}` in hexadecimal, less the zeros at their end.
    default: str = ""


class BitField(Type, kw_only=True):
    """Its `size` counts each byte that holds some of it."""

    dtype: str
    first_bit: int  # Within its first byte, from the least significant.
    width: int


class Pointer(Type, kw_only=True):
    """What an array is passed for: a pointer, or a storage buffer."""

    element: Type
    writable: bool = False
    stride: int = 0  # Bytes from one element to the next. 0 where it is not known, or the elements differ.
    min_bytes: int = 0
    packed: tuple[str, ...] = ()  # For a buffer of 32-bit words: the 8- or 16-bit dtypes that they may hold.

    @property
    def record_fields(self) -> tuple[Field, ...]:
        """The fields of each element, for an array of structs whose fields are known."""
        return self.element.fields if isinstance(self.element, Struct) and self.stride else ()


class Strided(Type, kw_only=True):
    """A struct that stands for an array: an accessor, a `TensorInfo` or an `mdspan`. It counts strides in elements."""

    element: Type
    writable: bool = False
    index_dtype: str  # Of its sizes and strides.
    shape: tuple[int | None, ...]  # None for each axis that the type does not fix.
    order: str = ""  # "C" or "F" for one that holds no strides.
    # The offsets of its members. Only the axes that are not fixed have a size.
    address_at: int
    sizes_at: tuple[int, ...] = ()
    strides_at: tuple[int, ...] = ()
    rank_at: int | None = None  # One that holds its rank, as an int, takes up to `len(shape)` axes.
    # Of a flag to set, in a `PhiloxCudaState`. That holds the address of its second element too, after the first's.
    captured_at: int | None = None


class Texture(Type, kw_only=True):
    is_surface: bool = False  # A CUDA surface, or a WebGPU storage texture.
    writable: bool = False
    # What a CUDA kernel's code does with the handle. Each has its default where the code does not show it.
    # A shader's texture needs none of them, since its spelling tells.
    dimension: str = ""  # In WGSL's words, such as "3d" or "2d_array". "linear" is for `tex1Dfetch`.
    sample_type: str = ""  # What a read of a texture gives: "f32", "i32" or "u32".
    access_bytes: int = 0  # The size of the largest read or write of a surface.
    access_dtypes: tuple[str, ...] = ()  # Of each `T` in `tex2D<T>` and its kin. Not known for a read of floats.
    is_gathered: bool = False
    is_unused: bool = False


class Sampler(Type):
    pass


class Opaque(Type, kw_only=True):
    """A type of which at most the size is known. As a parameter, it may be a value or a pointer."""

    writable: bool = False
    holds_no_float: bool = False  # PTX shows that it is an integer or an address.


TYPES: dict[str, type[Type]] = {cls.kind(): cls for cls in Type.__subclasses__()}


def dtype_in(type_: Type) -> str | None:
    """The dtype of the numbers that a type holds or points to, if they have just one."""
    if isinstance(type_, (Pointer, Strided)) and isinstance(type_.element, Struct):
        is_only_named = not type_.element.size and type_.element.spelling in dtypes.FLOAT_CLASSES
        if is_class(type_.element) or is_only_named:
            return next(iter(array_dtypes(type_.element)), None)
    while isinstance(type_, (Pointer, Strided, Vector)):
        type_ = type_.element
    return type_.dtype if isinstance(type_, (Scalar, BitField, Struct)) else None


def array_dtypes(type_: Type) -> list[str]:
    """Return the dtypes of the plain arrays that hold values of a C++ type with no bytes reinterpreted.

    Floats come first. A struct of several kinds of number has none, and a union has those of each member.
    """
    if isinstance(type_, Vector):
        return array_dtypes(type_.element)
    if isinstance(type_, (Scalar, BitField)):
        return [type_.dtype, dtypes.PARTS[type_.dtype]] if type_.dtype in dtypes.PARTS else [type_.dtype]
    if isinstance(type_, (Pointer, Texture)):
        return ["int64", "uint64"]
    if not isinstance(type_, Struct):
        return []
    fields = [field for field in type_.fields if not is_empty_class(field.type)]
    choices = [_dtypes_at(field, fields) for field in fields]
    common = set.intersection(*choices) & dtypes.SIZES.keys() if choices else set()
    held = sorted(common, key=lambda dtype: (dtype not in dtypes.PARTS, "float" not in dtype, dtype))
    as_floats = dtypes.FLOAT_CLASSES.get(type_.name or type_.spelling)
    holds_bits = not fields or any("int" in dtype for dtype in held)
    return [as_floats, *held] if as_floats and holds_bits else held


def _dtypes_at(field: Field, fields: list[Field]) -> set[str]:
    """Return the `array_dtypes` of a field, and of the other members of its union."""
    found = set()
    for other in fields:
        if other.offset < field.offset + field.type.size and field.offset < other.offset + other.type.size:
            found.update(array_dtypes(other.type))
    return found


def innermost(type_: Type) -> Type:
    """Return the element of nested vectors and arrays. Any other type is its own."""
    while isinstance(type_, Vector):
        type_ = type_.element
    return type_


def is_writable(type_: Type) -> bool:
    """Whether a kernel may write to the argument of a parameter of this type."""
    return isinstance(type_, (Pointer, Strided, Texture, Opaque)) and type_.writable


def is_class(type_: Type) -> bool:
    """Whether it is a C++ class whose fields are known."""
    return isinstance(type_, Struct) and bool(type_.name)


def is_empty_class(type_: Type) -> bool:
    return isinstance(type_, Struct) and bool(type_.name) and not type_.fields


def is_value(type_: Type) -> bool:
    """Whether a parameter of this type is known to be passed by value."""
    return isinstance(type_, (Scalar, BitField, Vector, Struct))


def takes_a_tensor_map(type_: Type) -> bool:
    """Whether it may be a `CUtensorMap`. Libraries have their own types for that, which are as many plain bytes."""
    if type_.size != _TENSOR_MAP_BYTES or not isinstance(type_, (Struct, Opaque)):
        return False
    if isinstance(type_, Opaque) or not type_.fields:
        return True
    storage = type_.fields[0].type
    is_one_array = len(type_.fields) == 1 and isinstance(storage, Vector) and isinstance(storage.element, Scalar)
    return is_one_array and dtype_in(storage) in ("int8", "uint8", "uint64")


def arrays_in(path: str, type_: Type) -> Iterator[tuple[str, int, Pointer | Strided]]:
    """Yield each array that a parameter takes: its path, such as `p.layers[2].bias`, its offset and its type."""
    return _parts_in(path, type_, 0, lambda part: isinstance(part, (Pointer, Strided)))


def tensor_maps_in(path: str, type_: Type) -> Iterator[tuple[str, int, Type]]:
    """Yield each part of a parameter that takes a `lux.tensor_map`, as `arrays_in` does."""
    return _parts_in(path, type_, 0, takes_a_tensor_map)


def _parts_in(path: str, type_: Type, offset: int, is_wanted: Callable[[Type], bool]) -> Iterator[tuple[str, int, Any]]:
    if is_wanted(type_):
        yield path, offset, type_
    elif isinstance(type_, Struct):
        for field in type_.fields:
            yield from _parts_in(f"{path}.{field.name}", field.type, offset + field.offset, is_wanted)
    elif isinstance(type_, Vector) and not isinstance(type_.element, Scalar):
        for index in range(type_.count):
            yield from _parts_in(f"{path}[{index}]", type_.element, offset + index * type_.stride, is_wanted)


class Access(Record):
    """What a kernel's compiled code does with one of its arrays, or with a device variable."""

    name: str  # An array's path, or a variable's symbol.
    may_write: bool = False  # Also where the address could not be followed.
    writes: bool = False  # The code shows a store or an atomic update.
    is_atomic: bool = False  # The code shows an atomic update.
    reads_first: bool = False  # The code reads or updates it, and cannot have stored into it before that.
    may_read_first: bool = False  # The code does not show that, and does not rule it out.
    narrowest: int = 0  # The bytes of its smallest load or store, or of a float in one, where that is known.


class Head(Record):
    """The head of a WGSL entry point, with all that the runtime needs to call it from a new one."""

    text: str  # As it stands in the compiled code.
    as_function: str  # The same, for a plain function.
    arguments: str  # Those of a call of that function, with `{NAME}` for each built-in value.
    builtins: tuple[tuple[str, str], ...] = ()  # The name and the type of each of those.
    prefix: str = "lux_"  # No word of the author's begins with it.
    has_loops: bool = False  # Whether the entry point reaches a loop.


class Signature(Record):
    """An entry point as it was compiled."""

    name: str
    symbol: str
    parameters: tuple[Field, ...] = ()
    fixed_block: tuple[int, ...] = ()  # Where the source dictates the block.
    shared_bytes: int = 0  # WebGPU's workgroup memory.
    features: tuple[str, ...] = ()  # Those that a WebGPU device must have.
    measures_arrays: bool = False  # Whether the kernel can see the length of its buffers.
    narrows_doubles: bool = False  # Whether this float64 variant of a shader computes some of it with fewer bits.
    may_wait_for_grid: bool = False  # Whether it may have `griddepcontrol.wait`, without which `pdl` is not safe.
    constants: tuple[tuple[str, bool | int | float], ...] = ()  # The table's `constants`, as the compiler gave them.
    accesses: tuple[Access, ...] = ()  # An array that is not listed is written if its type allows that.
    variables: tuple[Access, ...] = ()  # The device variables that it uses.
    head: Head | None = None

    def access(self, path: str) -> Access | None:
        return next((access for access in self.accesses if access.name == path), None)


class TemplateParameter(Record):
    """What a variant can set by name: a C++ template parameter, a WGSL override or a specialization constant."""

    name: str
    kind: str  # "type" can take the dtype, "integer" and "auto" the size, and "value" is set by name only.
    default: str | None = None

    @property
    def is_pack(self) -> bool:
        return self.default == ""


class Declaration(Record):
    """An entry point as its text shows it, before any variant is chosen."""

    name: str
    parameters: tuple[Field, ...] = ()
    template_parameters: tuple[TemplateParameter, ...] = ()
    stage: str = "compute"
    doc: str = ""
    has_instances: bool = False  # Whether the file instantiates or specializes this template explicitly.


def triple(sizes: Sequence[int]) -> tuple[int, int, int]:
    """The three sizes of a block or a grid. Those that are left out are 1."""
    x, y, z = (*sizes, 1, 1, 1)[:3]
    return x, y, z


def call_order(parameters: tuple[Field, ...], names: tuple[str, ...]) -> list[int]:
    """The parameters' indices in the order of `names`, if those are their names. Otherwise in their own order."""
    indices = {parameter.name: index for index, parameter in enumerate(parameters)}
    if len(names) != len(parameters) or set(names) != indices.keys():
        return list(range(len(parameters)))
    return [indices[name] for name in names]


def in_order(parameters: tuple[Field, ...], names: tuple[str, ...]) -> tuple[Field, ...]:
    return tuple([parameters[index] for index in call_order(parameters, names)])


def packed_with(parameter: Field, *told: str | None) -> Field:
    """Return the parameter, with those of these dtypes that it may hold packed, if it is a buffer of words."""
    holds_words = parameter.binding and isinstance(parameter.type, Pointer) and dtype_in(parameter.type) == "uint32"
    narrow = tuple([dtype for dtype in told if dtype and dtypes.SIZES.get(dtype) in (1, 2)])
    return parameter.replace(type=parameter.type.replace(packed=narrow)) if holds_words and narrow else parameter
