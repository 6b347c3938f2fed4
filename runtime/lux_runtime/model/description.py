"""What is known of an entry point, whichever format it is stored in, and of a kernel that was loaded from it."""

from __future__ import annotations

from .compilation import FILE_TYPES, LP64, Library, Settings, Variable
from .record import Record
from .signature import Declaration, Field, Signature, TemplateParameter, in_order
from .variants import Axes, Specialization, Variant, alias_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .contract import Contract
    from .timing import Timing


class Guard(Record):
    backend: str
    reason: str
    targets: tuple[str, ...] = ()
    dtypes: tuple[str, ...] = ()

    def covers(self, backend: str, dtype: str | None) -> bool:
        """Whether it holds for such a variant, on the devices that its targets fit."""
        return backend == self.backend and (not self.dtypes or dtype in self.dtypes)


class Profile(Record):
    """What a profile adds for one backend."""

    name: str
    backend: str = ""
    settings: Settings = Settings()


class CompiledVariant(Record):
    """A variant that compiled. Keys name the content of the generated module."""

    variant: Variant
    signature: Signature
    binaries: tuple[tuple[str, str], ...] = ()  # (target, key)
    code: str | None = None  # The key of its preprocessed text, for a language that is loaded as text.
    variables: tuple[Variable, ...] = ()
    is_explicit: bool = False  # The source asks for this instance, and the table does not.
    aliases: tuple[tuple[str, str], ...] = ()  # For such a one, more spellings of each template parameter's argument.
    data_model: str = LP64  # This and the next are as in `Compiled`.
    model_dependence: str = ""


class Implementation(Record):
    """An entry point in one file."""

    file_type: str
    path: str
    declaration: Declaration
    digest: str = ""  # Of its text and settings. A parity record holds for one digest.
    files: tuple[str, ...] = ()  # The keys of the file and its headers. Empty if only binaries are shipped.
    archive: str = ""  # The key of the compressed headers, if it has some there too.
    include_dirs: tuple[str, ...] = ()
    libraries: tuple[Library, ...] = ()
    settings: Settings = Settings()
    targets: tuple[str, ...] = ()
    group: tuple[str, ...] = ()  # The entry points that are compiled together, and so share device variables.
    dtype_from: str | None = None  # The parameter whose array chooses the dtype.
    verified: tuple[str, ...] = ()  # The variants that passed, as `str(Specialization)`.
    verified_on_cpu: tuple[str, ...] = ()
    builds: tuple[CompiledVariant, ...] = ()
    constants: tuple[tuple[str, str], ...] = ()  # As in `Request`.
    spellings: tuple[tuple[str, str], ...] = ()  # By dtype, its type in this file, where that is certain.
    # Those of its params, LUX_DTYPE and LUX_SIZE that shape it through its template arguments alone.
    only_in_arguments: tuple[str, ...] = ()
    ignores: tuple[str, ...] = ()  # The params and flags, or "size", that a twin uses and it does not; or "NAME=value".
    interfaces: str = ""  # For Triton: a list of `TritonInterface`, as JSON.
    is_chosen_by_calls: bool = False  # It is Triton's, as a table sees it. Each call then chooses its own binary.

    @property
    def backend(self) -> str:
        return FILE_TYPES[self.file_type].backend

    @property
    def is_triton(self) -> bool:
        return FILE_TYPES[self.file_type].is_triton

    @property
    def parameters(self) -> tuple[Field, ...]:
        """Those of the first variant that was built. With nothing built, or for Triton, as the text shows them."""
        if self.builds and not self.is_triton:
            return self.builds[0].signature.parameters
        return self.declaration.parameters


class EntryPointInfo(Record):
    """One callable: the entry points of a family that have one name, and their table."""

    family: str
    name: str
    implementations: tuple[Implementation, ...]
    axes: Axes = Axes()
    block: tuple[int, ...] | str = ()
    profile: str | None = None
    reference: str | None = None
    cases: str | None = None
    tolerances: tuple[tuple[str, float, float], ...] = ()  # (dtype, rtol, atol)
    guards: tuple[Guard, ...] = ()
    profiles: tuple[Profile, ...] = ()
    require_parity: bool = False
    doc: str = ""  # The comment above the kernel.
    contract: Contract | None = None
    # The params and flags, or "size", that a twin or a reference may ignore. "NAME=value" stands for one value only.
    tuning: tuple[str, ...] = ()
    allowed_races: tuple[str, ...] = ()  # Each is "file:line".
    skipped_hooks: tuple[str, ...] = ()  # By name, the `pre_hook` functions of Triton's whose work the callers do.
    timing: Timing | None = None

    @property
    def label(self) -> str:
        """Its name in messages, which is also the name of its table in the configuration."""
        return self.name if self.name == self.family else f"{self.family}.{self.name}"

    @property
    def is_triton(self) -> bool:
        return self.implementations[0].is_triton

    @property
    def order(self) -> tuple[str, ...]:
        """The parameter names of the first implementation. Twins with the same names take them in this order."""
        return tuple([parameter.name for parameter in self.implementations[0].declaration.parameters])

    @property
    def template_parameters(self) -> list[TemplateParameter]:
        """Those of all its implementations."""
        return [parameter for twin in self.implementations for parameter in twin.declaration.template_parameters]

    def alias(self, axis: str) -> str | None:
        """Return the template parameter that the dtype or the size fills, if there is one."""
        return alias_of(axis, self.template_parameters, self.axes.params)

    def parameters(self, implementation: Implementation) -> tuple[Field, ...]:
        """In the order of a call."""
        return in_order(implementation.parameters, self.order)

    def settings(self, implementation: Implementation, profile_name: str | None) -> Settings:
        for profile in self.profiles:
            if profile.name == profile_name and profile.backend == implementation.backend:
                return implementation.settings.overlaid(profile.settings)
        return implementation.settings


class KernelInfo(Record):
    """A loaded kernel's names, source path, origin, default block, order of arguments and variant."""

    label: str  # For messages.
    entry_point: str
    origin: str
    path: str = ""
    explanation: str = ""  # Where it came from, in words, and why not from anywhere better.
    block: tuple[int, ...] = ()
    order: tuple[str, ...] = ()  # The parameter names of the entry point's first implementation.
    specialization: Specialization = Specialization()
    nbytes: int = 0  # Of the code that it was loaded from.
    package: str = ""  # The generated one that it is from, if any.
    significant: tuple[str, ...] = ()  # For a reference: what its variant has changed, and it may not ignore.
    source: str = ""  # Stands for its text and its settings, in any process.
    has_checks: bool = False  # Whether it looks for bad accesses and races, as only an emulator can.
    allowed_races: tuple[str, ...] = ()
    is_triton: bool = False
