"""What is known about a kernel, in every language: its parameters, its variants, how it is compiled.

Generated modules store these records by field name (see `stored`). Add fields with defaults; rename none.
"""

from __future__ import annotations

from . import dtypes
from .record import Record

TYPE_CHECKING = False

Value = bool | int | float | str
Values = tuple[tuple[str, Value], ...]


class Parameter(Record):
    """One argument of a kernel.

    `kind` is "buffer", "scalar", "vector" (matrices and fixed arrays too), "struct", "texture", "surface"
    (a storage texture), "sampler", or "opaque" where a binary tells only the size.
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


class Signature(Record):
    """An entry point as it was compiled."""

    name: str
    symbol: str
    parameters: tuple[Parameter, ...] = ()
    block: tuple[int, ...] = ()  # Where the source fixes it.
    shared: int = 0  # WebGPU's workgroup memory, in bytes.
    features: tuple[str, ...] = ()  # Those that a WebGPU device must have.
    measures_arrays: bool = False  # Whether the kernel can see the length of its buffers.
    variables: tuple[Signature, ...] = ()  # CUDA's device variables, each with one parameter for its type.

    def ordered(self, names: tuple[str, ...]) -> Signature:
        """With the parameters in the order of `names`, if those are their names."""
        by_name = {parameter.name: parameter for parameter in self.parameters}
        if len(names) != len(self.parameters) or set(names) != set(by_name):
            return self
        return self.replace(parameters=tuple(by_name[name] for name in names))


class Knob(Record):
    """A template parameter, an override or a specialization constant."""

    name: str
    kind: str  # "type", "integer", or "value" for one that is set by name only.
    default: str | None = None


class Declaration(Record):
    """An entry point as its text shows it, before any variant is chosen."""

    name: str
    parameters: tuple[Parameter, ...] = ()
    knobs: tuple[Knob, ...] = ()
    stage: str = "compute"
    doc: str = ""


class Variant(Record):
    """The hashable cache key. `flags` are bits, in the order configured."""

    name: str
    dtype: str | None = None
    size_hint: int = 0
    flags: int = 0
    params: Values = ()
    profile: str | None = None

    def __eq__(self, other: object) -> bool:
        # In a kernel, 4 and 4.0 are not the same.
        return isinstance(other, Variant) and super().__eq__(other) and repr(self.params) == repr(other.params)

    __hash__ = Record.__hash__

    if not TYPE_CHECKING:

        def __init__(self, name: str, dtype: object = None, *rest: object, **named: object) -> None:
            super().__init__(name, None if dtype is None else dtypes.parse(dtype), *rest, **named)


class Choice(Record):
    """A variant as a compiler needs it, with its flags by name."""

    dtype: str | None = None
    size: int = 0
    flags: tuple[str, ...] = ()
    params: Values = ()

    def __str__(self) -> str:
        words = [self.dtype, f"size={self.size}" if self.size else None, *self.flags]
        return " ".join([*filter(None, words), *(f"{name}={value}" for name, value in self.params)]) or "default"

    def assign(self, knobs: tuple[Knob, ...]) -> dict[str, Value]:
        """The value that this choice gives each knob. A dtype stays a name, for the language to spell."""
        params = {"LUX_SIZE": self.size, **dict(self.params)} if self.size else dict(self.params)
        values = {knob.name: params[knob.name] for knob in knobs if knob.name in params}
        for kind, value in (("type", self.dtype), ("integer", self.size)):
            free = [knob.name for knob in knobs if knob.kind == kind and knob.name not in values]
            if free and value:
                values[free[0]] = value
        return values

    def missing(self, knobs: tuple[Knob, ...]) -> list[str]:
        values = self.assign(knobs)
        return [knob.name for knob in knobs if knob.default is None and knob.name not in values]


class Settings(Record):
    """How one backend's compiler is run."""

    options: tuple[str, ...] = ()
    defines: Values = ()
    compiler: str = "auto"

    def overlaid(self, other: Settings) -> Settings:
        return Settings(
            self.options + other.options,
            tuple({**dict(self.defines), **dict(other.defines)}.items()),
            self.compiler if other.compiler == "auto" else other.compiler,
        )


class Sources(Record):
    """A file and the headers that it can include, under names that hold no path of this machine."""

    main: str
    files: tuple[tuple[str, str], ...] = ()
    include_dirs: tuple[str, ...] = ()
    data: bytes | None = None  # The content of a binary file, which has no `files`.


class Request(Record):
    """Everything that shapes one compile, but for the compiler's version."""

    language: str
    sources: Sources
    target: str = ""
    entries: tuple[str, ...] = ()  # Empty for all that the choice makes complete.
    choice: Choice = Choice()
    settings: Settings = Settings()


class Compiled(Record):
    """What a backend loads, and the entry points in it."""

    data: bytes
    signatures: tuple[Signature, ...]
    targets: tuple[str, ...] = ()
    compiler: str = ""
    notes: tuple[str, ...] = ()
    system_headers: tuple[tuple[str, str], ...] = ()  # (path, digest) of what nvcc read beyond the request.
