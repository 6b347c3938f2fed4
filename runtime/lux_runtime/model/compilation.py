"""What goes into a compile, and what comes out."""

from __future__ import annotations

from .dtypes import SIZES
from .record import Record
from .signature import Declaration, Signature
from .variants import HoldsValues, Specialization, Values

# The data models of CUDA's compilers.
LP64 = "LP64"  # Linux.
LLP64 = "LLP64"  # Windows, where `long` has 32 bits.


class Variable(Record):
    """A `__constant__` or `__device__` variable of CUDA."""

    name: str
    symbol: str
    dtype: str
    first_value: str = ""  # A digest of it, unless it is zero.
    must_be_set: bool = False  # Its value is to come from the host.


class FileType(Record):
    language: str  # The public name: a cubin is CUDA.
    backend: str
    suffixes: tuple[str, ...]
    magic: tuple[bytes, ...] = ()  # How a binary file begins. Empty for text.
    needs_target: bool = False  # Only a compiler can tell its signatures, and that must be given a target.
    has_libraries: bool = False  # Its compiler can be given folders of headers to search.
    has_imports: bool = False  # Its files may have `#import name`.
    has_templates: bool = False  # Its compiler instantiates templates, and works out `constants`.
    is_compiled: bool = False  # It is a finished binary, and so has no variants.
    # Its kernels lie among a Python file's host code. They have no twins, and only a call tells their types.
    is_triton: bool = False
    dtypes: tuple[str, ...] = tuple(SIZES)
    # Those of `dtypes` that a file need not compile with, each with the feature that it asks of a device.
    optional_dtypes: tuple[tuple[str, str], ...] = ()

    def is_optional(self, dtype: str | None) -> bool:
        return dtype in dict(self.optional_dtypes)


# In order of preference, where one family has an entry point in two files for one backend.
FILE_TYPES = {
    "cuda": FileType(
        language="cuda", backend="cuda", suffixes=(".cu",), needs_target=True, has_libraries=True, has_templates=True
    ),
    "cubin": FileType(
        language="cuda",
        backend="cuda",
        suffixes=(".cubin", ".fatbin"),
        magic=(b"\x7fELF", b"\x50\xed\x55\xba"),
        is_compiled=True,
    ),
    "ptx": FileType(language="ptx", backend="cuda", suffixes=(".ptx",), is_compiled=True),
    "triton": FileType(language="triton", backend="cuda", suffixes=(".py",), needs_target=True, is_triton=True),
    "wgsl": FileType(
        language="wgsl",
        backend="webgpu",
        suffixes=(".wgsl",),
        has_imports=True,
        dtypes=("float32", "float16", "float64", "int32", "uint32"),
        optional_dtypes=(("float64", "shader-f64"),),
    ),
    "spirv": FileType(
        language="spirv", backend="webgpu", suffixes=(".spv",), magic=(b"\x03\x02\x23\x07", b"\x07\x23\x02\x03")
    ),
    "metal": FileType(
        language="metal",
        backend="metal",
        suffixes=(".metal",),
        dtypes=tuple(dtype for dtype in SIZES if not dtype.startswith(("float64", "complex", "float8"))),
    ),
    "metallib": FileType(
        language="metal", backend="metal", suffixes=(".metallib",), magic=(b"MTLB",), is_compiled=True
    ),
}


def file_type_by_suffix(path: str) -> str | None:
    for name, file_type in FILE_TYPES.items():
        if path.lower().endswith(file_type.suffixes):
            return name
    return None


class Settings(HoldsValues):
    """How one backend's compiler is run. Parity digests cover these fields, so rename none."""

    options: tuple[str, ...] = ()
    defines: Values = ()
    compiler: str = "auto"

    def overlaid(self, other: Settings) -> Settings:
        return Settings(
            options=self.options + other.options,
            defines=tuple((dict(self.defines) | dict(other.defines)).items()),
            compiler=self.compiler if other.compiler == "auto" else other.compiler,
        )


class Library(Record):
    """A folder of `system-include-dirs`. The compiler reads it for itself, and no wheel holds it."""

    path: str  # The folder's portable name, or its path within `package`.
    package: str = ""
    folder: str = ""  # Where it is on this machine. As it is stored, the way to it from the generated package.
    digest: str = ""  # Of all that it holds.

    def within(self, name: str) -> str | None:
        """For the portable name of a file in its folder, the path from there."""
        prefix = f"{self.path.rstrip('/')}/"
        return name.removeprefix(prefix) if not self.package and name.startswith(prefix) else None

    def __str__(self) -> str:
        return f"{self.package}/{self.path}".rstrip("/.") if self.package else self.path


class Sources(Record):
    """A file and the headers that it can include, under names that hold no path of this machine."""

    main: str
    files: tuple[tuple[str, str], ...] = ()  # (name, text)
    include_dirs: tuple[str, ...] = ()
    data: bytes | None = None  # The content of a binary file, which has no `files`.
    libraries: tuple[Library, ...] = ()  # Only those that the files use.


class Source(Record):
    """A file or a text that no build has seen, with the entry point and the options that its user asks for."""

    format: str  # Its file type.
    sources: Sources
    entry_point: str | None = None
    options: tuple[str, ...] = ()

    @property
    def name_to_compile(self) -> str | None:
        """The entry point, in one spelling: `k<float,4>` and `k< float, 4 >` are one instance."""
        if self.entry_point and "<" in self.entry_point and FILE_TYPES[self.format].has_templates:
            from .param_text import normalized

            return normalized(self.entry_point)
        return self.entry_point


class Request(Record):
    """Everything that shapes one compile, except for the compiler's version."""

    file_type: str
    sources: Sources
    target: str = ""
    entry_points: tuple[str, ...] = ()  # If empty, compile every kernel whose template parameters all have values.
    specialization: Specialization = Specialization()
    settings: Settings = Settings()
    is_dry_run: bool = False  # It asks for no binary: only whether the file compiles, and which entry points it has.
    constants: tuple[tuple[str, str], ...] = ()  # (name, C++ expression), to be worked out for each entry point.
    only_instances: bool = False  # Its entry points are templates that lack values, but have explicit instances.
    keeps_failure: bool = False  # An error is a result too, in `Compiled.failure`, so that a cache can hold it.

    @property
    def may_fail(self) -> bool:
        """Whether a build can do without this compile."""
        return self.is_dry_run or self.only_instances or self.is_optional

    @property
    def is_optional(self) -> bool:
        """Whether it is for a dtype that its file need not compile with."""
        return FILE_TYPES[self.file_type].is_optional(self.specialization.dtype)


class LeftOut(Record):
    """Host code that a compile went without."""

    path: str
    line: int
    name: str
    reason: str


class TemplateArgument(Record):
    name: str  # Its parameter's.
    text: str  # As the compiler spells it.
    written: str = ""  # As the source does, unless it is deduced or a default.
    unqualified: str = ""  # The compiler's text without the kernel's own namespace.
    is_default: bool = False


class ExplicitInstance(Record):
    """An instance of a kernel template that the source itself instantiates or specializes."""

    signature: Signature  # It has the template's name.
    arguments: tuple[TemplateArgument, ...]


class Compiled(Record):
    """What a backend loads, and the entry points in it."""

    data: bytes
    signatures: tuple[Signature, ...]
    targets: tuple[str, ...] = ()  # Empty if `data` is source text, which the backend's driver compiles.
    compiler: str = ""
    notes: tuple[str, ...] = ()
    system_headers: tuple[tuple[str, str], ...] = ()  # (path, digest) of what nvcc read beyond the request.
    variables: tuple[Variable, ...] = ()
    # Each entry point of the file, as the compiler read it. None where the text alone is enough to tell them.
    declarations: tuple[Declaration, ...] | None = None
    left_out: tuple[LeftOut, ...] = ()
    instances: tuple[ExplicitInstance, ...] = ()
    not_macros: tuple[str, ...] = ()  # The variant's params that the file was compiled with no macro for.
    digests: tuple[tuple[str, str], ...] = ()  # By entry point, of its own code, where the reader can tell that.
    data_model: str = LP64
    model_dependence: str = ""  # For LLP64, why the source may mean something else on Linux.
    failure: str = ""  # Why it has no code, if its request keeps that.
    # For Triton, what shows whether a hint matters: a digest of its tensors' layouts, and its bytes of wide accesses.
    layouts: str = ""
    wide_bytes: int = 0
