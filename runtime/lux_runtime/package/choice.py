"""Which backend, variant and binary a call gets, and why it gets no other.

It is pure. It reads no file, no cache and no environment variable, and knows devices only by what they say of
targets. `loading` tries what it lists, in order, since only a driver or a cache can have the last word.

A family's import loads this module. So what only some calls need is imported where they need it.
"""

from __future__ import annotations

from ..backends import AUTOMATIC, BACKENDS, EMULATORS, backend_of_files
from ..model.compilation import FILE_TYPES
from ..model.description import CompiledVariant
from ..model.errors import ArgumentError, BackendUnavailable
from ..model.record import Record
from ..model.signature import Signature, is_writable
from ..model.variants import DTYPE, MACROS, Variant, ignored_name_message

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Protocol

    from ..model.description import EntryPointInfo, Implementation

    class DeviceFacts(Protocol):
        name: str

        def rank(self, targets: Iterable[str], /) -> list[str]: ...

        def is_covered_by(self, targets: Iterable[str], /) -> bool: ...

        def native_target(self, configured: Iterable[str], /) -> str: ...


class KernelQuery(Record):
    """All that a call asks for."""

    variant: Variant  # It has only what was named, and the defaults that no call could change.
    array_dtypes: tuple[tuple[str, str], ...] = ()  # The dtype that the arrays choose, by an implementation's path.
    backend: str | None = None  # None tries the automatic ones in turn.
    file_type: str | None = None  # None takes any.
    is_named: bool = False  # The caller has chosen the twin, or gives each argument by its name.
    argument_count: int | None = None  # Of a plain launch.
    keywords: tuple[str, ...] = ()  # Those of its arguments that are given by name.
    counts_blocks: bool = False  # It gives a `grid`, and no `block`.
    tuning: tuple[str, ...] = ()  # More params that a twin or a reference may ignore.
    wants_checks: bool | None = None  # None leaves it to the default.
    is_a_fallback: bool = False  # If it runs on the CPU, the caller has not asked for that.
    needs_code: bool = False  # No reference can stand in for the kernel.
    too_small: tuple[str, str] | None = None  # A backend that an array of the call is too large for, and the reason.


class Origin(Record):
    """One place that a candidate's code may come from."""

    kind: str  # As `Kernel.origin` has it.
    description: str
    target: str = ""
    build: CompiledVariant | None = None  # None if only a compiler can tell the signature.
    key: str | None = None  # Of its bytes in the generated module.


def check_query(info: EntryPointInfo, query: KernelQuery) -> None:
    """Raise ArgumentError for what no backend could serve."""
    named = query.variant
    if named.profile is not None:
        profiles = dict.fromkeys([profile.name for profile in info.profiles])
        if named.profile not in profiles:
            raise ArgumentError(
                f"{info.label} has no profile {named.profile!r}; it has {', '.join(profiles) or 'none'}"
            )
    for axis in MACROS if named.params or info.axes.combinations else ():
        if axis in named.by_axis() and not info.axes.values(axis):
            from .variants import check_has_effect

            check_has_effect(info, axis, variant_for(info, query, info.implementations[0]))
        gets_a_value = info.axes.values(axis) or (axis == DTYPE and query.array_dtypes)
        if gets_a_value and info.alias(axis) in dict(named.params):
            from .variants import check_parameter_after_alias

            check_parameter_after_alias(info, axis, named)


def files_to_try(info: EntryPointInfo, query: KernelQuery) -> list[tuple[str, Implementation | None]]:
    """Return each backend with each of its files, best first, or with None if it has no file.

    A backend may have two, such as a cubin and its PTX. A reference takes the arguments of the first file of all.
    """
    pairs: list[tuple[str, Implementation | None]] = []
    for backend in (query.backend,) if query.backend else AUTOMATIC:
        files = [file for file in info.implementations if file.backend == backend_of_files(backend)]
        files = [file for file in files if query.file_type in (None, file.file_type)]
        if BACKENDS[backend].runs_reference:
            files = [info.implementations[0]]
        pairs += [(backend, file) for file in files] or [(backend, None)]
    return pairs


def emulator_of(info: EntryPointInfo) -> str | None:
    """Return the backend that can run one of its files on the CPU, if there is one."""
    return next((EMULATORS[file.backend] for file in info.implementations if file.backend in EMULATORS), None)


def has_code_for(info: EntryPointInfo, backend: str) -> bool:
    if BACKENDS[backend].runs_reference:
        return bool(info.reference)
    return any(file.backend == backend_of_files(backend) for file in info.implementations)


def variant_for(info: EntryPointInfo, query: KernelQuery, implementation: Implementation) -> Variant:
    """Complete the query's variant: from aliases, from the arrays' dtype, from a combination, and from the defaults."""
    axes, variant = info.axes, query.variant
    if not dict(variant.params).keys() <= axes.params.keys():
        from .variants import with_aliases_as_axes

        variant = with_aliases_as_axes(info, variant, implementation)
    dtype = dict(query.array_dtypes).get(implementation.path)
    if dtype and not variant.dtype:
        variant = variant.replace(dtype=dtype)
    if axes.combinations:
        from .variants import fill_from_combination

        variant = fill_from_combination(variant, info)
    decided = variant.by_axis()
    defaults = [(axis.name, axis.values[0]) for axis in axes.axes if axis.name not in decided]
    return variant.with_values(defaults) if defaults else variant


def written_names(info: EntryPointInfo, query: KernelQuery) -> set[str]:
    """Return the parameters that any twin may write, for any dtype. Code that was not built may write all it can."""
    names = set()
    for implementation in info.implementations:
        variant = variant_for(info, query, implementation)
        builds = [build for build in implementation.builds if build.variant.replace(dtype=variant.dtype) == variant]
        for signature in [build.signature for build in builds] or [Signature("", "", implementation.parameters)]:
            for parameter in signature.parameters:
                access = signature.access(parameter.name)
                if access.may_write if access else is_writable(parameter.type):
                    names.add(parameter.name)
    return names


class Candidate:
    """A file and a variant that may run on one backend."""

    def __init__(self, info: EntryPointInfo, query: KernelQuery, backend: str, implementation: Implementation) -> None:
        self.info = info
        self.query = query
        self.backend = backend
        self.implementation = implementation
        self.is_reference = BACKENDS[backend].runs_reference
        self.is_emulated = bool(BACKENDS[backend].emulates)

        variant = variant_for(info, query, implementation)
        if self.is_reference:  # It gets each param that the call has named, even an alias.
            variant = variant.replace(profile=None).with_values(query.variant.params)
        self.settings = info.settings(implementation, variant.profile or info.profile)
        # A profile that changes nothing for this backend can use what was built.
        self.is_as_built = variant.profile is None or self.settings == info.settings(implementation, info.profile)
        if variant.profile and self.is_as_built:
            variant = variant.replace(profile=None)

        self.key = variant  # In the memory cache. It is the same for each spelling of one instance.
        self.builds = [build for build in implementation.builds if build.variant == variant]
        if not self.builds and not self.is_reference:
            from .instances import identified

            self.key, self.builds = identified(info, implementation, variant)
        self.variant = self.key if self.builds else variant
        self.specialization = info.axes.specialize(self.variant)
        self.significant = tuple(self.significant_names()) if self.is_reference else ()  # As in `KernelInfo`.
        self.has_checks = self.is_emulated and self._needs_checks()

    def _needs_checks(self) -> bool:
        """By default, check where nobody has chosen the CPU, since a race that a GPU hides gives wrong numbers there.

        An author chooses it by shipping a library. Triton places its own barriers.
        """
        from ..model.targets import of_this_cpu

        if self.query.wants_checks is not None:
            return self.query.wants_checks
        shipped = [target for build in self.builds for target, _ in build.binaries]
        return self.query.is_a_fallback and not self.implementation.is_triton and of_this_cpu() not in shipped

    def significant_names(self) -> dict[str, str]:
        from .twins import significant_names

        variant = variant_for(self.info, self.query, self.info.implementations[0])
        return significant_names(self.info, variant, self.query.tuning)

    def comes_before_software(self) -> str | None:
        """Name what comes first, where this candidate's device is a software adapter."""
        if self.query.backend or self.is_reference or self.is_emulated:
            return None
        return "the reference" if self.info.reference else emulator_of(self.info)

    def check(self, device: DeviceFacts) -> None:
        """Raise the reason why it may not run on this device, whatever its binaries are."""
        if not self.is_reference:
            for rule in _RULES:
                rule(self, device)
        elif not self.info.reference:
            raise BackendUnavailable(f"{self.info.label} has no `reference` in its table")
        elif self.query.needs_code:
            raise BackendUnavailable(f"{self.info.label} is a Triton kernel, whose reference serves only its op")

    def origins(self, device: DeviceFacts) -> list[Origin]:
        """Return where to look for its code: embedded machine code, the disk cache, embedded PTX, then a compile.

        Checks want source lines, which only a compile has. No embedded machine code has checks.
        """
        from ..model.targets import is_ptx

        implementation, builds = self.implementation, self.builds
        if self.is_reference:
            from .twins import reference_signature

            build = CompiledVariant(self.variant, reference_signature(self.info, self.variant))
            return [Origin("reference", f"the reference {self.info.reference}", build=build)]
        if builds and not builds[0].binaries:
            return [Origin("embedded", "the embedded source", build=builds[0], key=builds[0].code)]

        stored = {target: (build, key) for build in builds for target, key in build.binaries}
        machine_code, ptx = [], []
        for target in device.rank(stored):
            if is_ptx(target):
                ptx.append(Origin("ptx", f"the embedded PTX for {target}", target, *stored[target]))
            elif not self.has_checks:
                machine_code.append(Origin("embedded", f"the embedded binary for {target}", target, *stored[target]))
        if not self.can_compile:
            return [*machine_code, *ptx]
        target = device.native_target(implementation.targets)
        cached = Origin("disk-cache", "a binary from the disk cache", target)
        compiled = Origin("compiled", "the source, compiled on first use", target)
        return [cached, compiled, *ptx] if self.has_checks else [*machine_code, cached, *ptx, compiled]

    @property
    def can_compile(self) -> bool:
        return bool(self.implementation.files) and not FILE_TYPES[self.implementation.file_type].is_compiled

    def why_no_binary(self, device: DeviceFacts) -> str:
        """Return why nothing that was precompiled serves this device, or an empty string."""
        if self.is_reference:
            return ""
        if not self.implementation.builds:
            return "it was not precompiled"
        if not self.builds:
            return f"the variant ({self.specialization}) was not precompiled with these options"
        targets = [target for build in self.builds for target, _ in build.binaries]
        if targets and not device.rank(targets):
            return f"none of its binaries ({', '.join(targets)}) fits {device.name}"
        return ""

    def how_to_precompile(self, device: DeviceFacts) -> str:
        from json import dumps

        from .variants import lines_that_list

        if self.implementation.is_triton and not self.builds:
            return "To precompile it, make this call under `lux record`, or list its dtype and its params"
        lines = [] if self.builds else lines_that_list(self.info, self.variant)
        if not self.is_as_built:
            lines.append(f"profile = {dumps(self.variant.profile)}")
        configured = self.implementation.targets
        native_target = device.native_target(configured)
        if native_target and not device.rank(configured):
            lines.append(f"{self.implementation.backend}.targets = {dumps([*configured, native_target])}")
        if not lines:
            return ""
        table = dumps(self.info.label) if "." in self.info.label else self.info.label
        return "\n".join(("To precompile it, build with:", f"[tool.lux.kernels.{table}]", *lines))


def _check_stage(candidate: Candidate, device: DeviceFacts) -> None:
    stage = candidate.implementation.declaration.stage
    if stage != "compute":
        raise ArgumentError(f"{candidate.info.label} is a {stage} entry point; only compute ones launch")


def _check_dtype(candidate: Candidate, device: DeviceFacts) -> None:
    file_type, dtype = FILE_TYPES[candidate.implementation.file_type], candidate.variant.dtype
    if dtype is not None and dtype not in file_type.dtypes:
        raise BackendUnavailable(f"{candidate.info.label} is in {file_type.language.upper()}, which has no {dtype}")


def _check_guards(candidate: Candidate, device: DeviceFacts) -> None:
    backends = candidate.backend, backend_of_files(candidate.backend)
    for guard in candidate.info.guards:
        covers_device = not guard.targets or device.is_covered_by(guard.targets)
        if covers_device and any(guard.covers(backend, candidate.variant.dtype) for backend in backends):
            raise BackendUnavailable(f"{candidate.info.label} is guarded off {guard.backend}: {guard.reason}")


def _check_room(candidate: Candidate, device: DeviceFacts) -> None:
    if candidate.query.too_small:
        backend, reason = candidate.query.too_small
        if backend == candidate.backend:
            raise BackendUnavailable(reason)


def _check_optional_dtype(candidate: Candidate, device: DeviceFacts) -> None:
    """Refuse an optional dtype that was not built, since the file may never have been meant for it."""
    info, implementation = candidate.info, candidate.implementation
    if candidate.builds or not FILE_TYPES[implementation.file_type].is_optional(candidate.variant.dtype):
        return
    lack = f"{implementation.path} was built with no variant {candidate.specialization}"
    if candidate.variant in info.axes.variants(info.name):
        raise BackendUnavailable(f"{lack}, though its table lists one; `lux check` says why")
    if candidate.query.backend is None:
        remedy = f"list it in its table, or ask for backend={candidate.backend!r} to compile it"
        raise BackendUnavailable(f"{lack}; {remedy}")


def _check_precision(candidate: Candidate, device: DeviceFacts) -> None:
    if candidate.query.backend is None and any(build.signature.narrows_doubles for build in candidate.builds):
        remedy = f"ask for backend={candidate.backend!r} to run it all the same"
        raise BackendUnavailable(f"{candidate.implementation.path} rounds float64 to fewer bits; {remedy}")


def _check_parity(candidate: Candidate, device: DeviceFacts) -> None:
    if candidate.query.backend or not candidate.info.require_parity:
        return
    verified = candidate.implementation.verified
    if candidate.is_emulated:
        verified += candidate.implementation.verified_on_cpu
    if not candidate.is_as_built or str(candidate.specialization) not in verified:
        raise BackendUnavailable(
            f"{candidate.info.label} ({candidate.specialization}) has no parity record of a pass on "
            f"{candidate.backend} for its current source, and require-parity is on: run `lux verify --record`, "
            "then rebuild"
        )


def _check_template_arguments(candidate: Candidate, device: DeviceFacts) -> None:
    info, implementation = candidate.info, candidate.implementation
    parameters = implementation.declaration.template_parameters
    missing = parameters and candidate.specialization.missing(parameters)
    if not missing:
        return
    message = f"{info.label} needs a value for {', '.join(missing)}: choose with .variant(...)"
    explicit = [str(info.axes.specialize(build.variant)) for build in implementation.builds if build.is_explicit]
    if explicit:
        message += f". Its source instantiates {'; '.join(dict.fromkeys(explicit))}"
    raise ArgumentError(message)


def _check_ignored_values(candidate: Candidate, device: DeviceFacts) -> None:
    path, ignores = candidate.implementation.path, candidate.implementation.ignores
    if not ignores:
        return
    for name, setting in candidate.significant_names().items():
        if setting in ignores:
            remedy = f'Handle it there too, or if {name} changes only the speed, add tuning = ["{name}"]'
            raise BackendUnavailable(f"{path} has no code of its own for {setting}. {remedy}")
        if name in ignores:
            raise BackendUnavailable(ignored_name_message(path, name, "Use it there too"))


def _check_parameter_names(candidate: Candidate, device: DeviceFacts) -> None:
    info, query = candidate.info, candidate.query
    if candidate.implementation is not info.implementations[0] and not query.is_named:
        from .twins import check_names

        check_names(info, candidate.implementation, query.argument_count, query.keywords)


_RULES = (
    _check_stage,
    _check_dtype,
    _check_guards,
    _check_room,
    _check_optional_dtype,
    _check_precision,
    _check_parity,
    _check_template_arguments,
    _check_ignored_values,
    _check_parameter_names,
)
