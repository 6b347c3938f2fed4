"""From a query to a loaded kernel. This is the side of `choice` that has effects: devices, caches and compilers."""

from __future__ import annotations

import os

from ..backends import BACKENDS
from ..launch import scope
from ..model.compilation import FILE_TYPES, LLP64, LP64, Compiled, Request
from ..model.description import KernelInfo
from ..model.errors import ArgumentError, BackendUnavailable, CompileError, KernelNotFound, LuxError, debug
from .choice import Candidate, check_query, files_to_try, has_code_for, variant_for

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..backends.device import Device
    from ..launch.kernel import Kernel
    from ..launch.program import Program
    from ..model.description import EntryPointInfo
    from ..model.signature import Signature
    from .choice import KernelQuery, Origin
    from .stored import StoredFamily

_SYSTEMS = {LP64: "Linux", LLP64: "Windows"}


class Resolution:
    """How a query came out: the kernel that it gets, if any, and each backend's errors on the way."""

    def __init__(self, label: str, query: KernelQuery) -> None:
        self.label = label
        self.query = query
        self.kernel: Kernel | None = None
        self.rejections: list[tuple[str, LuxError]] = []

    def reject(self, backend: str, error: LuxError) -> None:
        debug("%s: not on %s: %s", self.label, backend, error)
        # Its traceback would hold the caller's frames, and so its arrays, until a garbage collection.
        self.rejections.append((backend, error.with_traceback(None)))

    @property
    def is_settled(self) -> bool:
        """Only an unavailable backend gives way to the next. Any other error is the call's."""
        return self.kernel is not None or not isinstance(self.rejections[-1][1], BackendUnavailable)

    def reasons(self) -> dict[str, str]:
        """Return why each backend that was tried does not run it."""
        by_backend: dict[str, dict[str, None]] = {}
        for backend, error in self.rejections:
            by_backend.setdefault(backend, {})[str(error)] = None
        return {backend: "; ".join(reasons) for backend, reasons in by_backend.items()}

    def listed_reasons(self) -> str:
        return "".join(f"\n  {backend}: {reason}" for backend, reason in self.reasons().items())

    def kernel_or_error(self) -> Kernel:
        if self.kernel is not None:
            return self.kernel
        if self.is_settled:
            raise self.rejections.pop()[1]  # Kept here, it would form a cycle that holds the caller's arrays.
        if self.query.backend:
            raise BackendUnavailable(self.reasons()[self.query.backend])
        raise BackendUnavailable(f"{self.label} has no backend to run on:{self.listed_reasons()}")


def resolve(family: StoredFamily, info: EntryPointInfo, query: KernelQuery, device: Device | None = None) -> Resolution:
    """Load the first candidate that works, on `device` or on each backend's default one."""
    from ..backends import devices

    resolution = Resolution(info.label, query)
    files = files_to_try(info, query)
    try:
        check_query(info, query)
    except ArgumentError as error:
        resolution.reject(files[0][0], error)
        return resolution

    on_software: list[Candidate] = []
    for backend, implementation in files:
        try:
            if implementation is None:
                raise BackendUnavailable(f"{info.label} has no source for {backend}")
            opened = device or devices.open_device(backend)
            candidate = Candidate(info, query, backend, implementation)
            candidate.check(opened)
            if opened.is_software and (first := candidate.comes_before_software()):
                on_software.append(candidate)
                raise BackendUnavailable(f"its adapter is no GPU, so {first} comes first")
            resolution.kernel = _kernel(family, candidate, opened)
        except LuxError as error:
            resolution.reject(backend, error)
        if resolution.is_settled:
            return resolution

    for candidate in on_software:
        try:
            resolution.kernel = _kernel(family, candidate, devices.open_device(candidate.backend))
        except LuxError as error:
            resolution.reject(candidate.backend, error)
        if resolution.is_settled:
            break
    return resolution


def _kernel(family: StoredFamily, candidate: Candidate, device: Device) -> Kernel:
    info, implementation = candidate.info, candidate.implementation
    # A module that was rebuilt and reloaded must not find its old kernels. The digest covers only the file that runs.
    name = f"{family.module}.{info.name}@{implementation.digest}#{family.reloads}"
    if candidate.has_checks:
        name += " with checks"
    key = candidate.key.replace(name=" ".join((name, *candidate.significant)))
    try:
        kernel = device.cache.get_or_load(key, lambda: _first_that_loads(family, candidate, device))
    except CompileError as error:
        # A build with no adapter may ship an optional variant that does not compile.
        if candidate.builds and FILE_TYPES[implementation.file_type].is_optional(candidate.variant.dtype):
            raise BackendUnavailable(f"its variant {candidate.specialization} does not compile: {error}") from None
        raise
    if candidate.query.counts_blocks:
        _check_grid(info, kernel, candidate.query.is_named)
    if "LUX_RECORD" in os.environ and not implementation.is_triton:
        from .recording import note_loaded

        note_loaded(family.module, candidate)
    return kernel


def _check_grid(info: EntryPointInfo, kernel: Kernel, is_named: bool) -> None:
    from ..launch.kernel import program_of

    program = program_of(kernel)
    if program.signature.fixed_block:
        from .twins import check_grid

        check_grid(info, program.info, program.signature, is_named)


def _first_that_loads(family: StoredFamily, candidate: Candidate, device: Device) -> Program:
    if candidate.implementation.is_chosen_by_calls and not candidate.is_reference:
        program: Program = family.declared_program(candidate, device)
        return program
    label = candidate.info.label
    failures = list(filter(None, [candidate.why_no_binary(device)]))
    error_class: type[LuxError] = BackendUnavailable
    origins = candidate.origins(device)
    for origin in origins:
        if origin.kind == "compiled" and (ban := scope.jit_ban()):
            failures.append(f"{ban} forbids compiling it. {candidate.how_to_precompile(device)}")
            error_class = KernelNotFound
            continue
        try:
            device.check_tools(origin.target)
            compiled = _fetch(family, candidate, device, origin)
            if compiled is not None:
                program = _load(family, candidate, device, compiled, origin, failures)
                debug("%s (%s): loaded on %s from %s", label, candidate.specialization, device.name, origin.description)
                return program
        except (BackendUnavailable, CompileError) as error:
            # A source may need headers that are not here, while the PTX that follows it needs none.
            can_do_without = origin.kind == "compiled" and origin is not origins[-1]
            if isinstance(error, CompileError) and not can_do_without:
                raise
            debug("%s: not from %s: %s", label, origin.description, error)
            failures.append(str(error))
    if not candidate.can_compile and not candidate.is_reference:
        failures.append("there is no source to compile")
    raise error_class(f"{label} cannot run on {device.name}: {'; '.join(dict.fromkeys(failures))}")


def _fetch(family: StoredFamily, candidate: Candidate, device: Device, origin: Origin) -> Compiled | None:
    """Return the code, or None for a miss in the disk cache."""
    build, implementation = origin.build, candidate.implementation
    if build is not None and candidate.is_reference:
        return Compiled(str(candidate.info.reference).encode(), (build.signature,))
    if build is not None and origin.key is not None:
        targets = (origin.target,) if origin.target else ()
        return Compiled(family.binary(origin.key), (build.signature,), targets, variables=build.variables)
    from .. import compiling

    compiler = compiling.compiler("a variant or a device that has no binary")
    request = Request(
        file_type=implementation.file_type,
        sources=family.sources(implementation),
        target=origin.target,
        entry_points=implementation.group,
        specialization=candidate.specialization,
        settings=candidate.settings.overlaid(device.settings),
        constants=implementation.constants,
    )
    if origin.kind == "disk-cache":
        return compiler.look_up(request)
    if origin.kind == "embedded":  # An earlier format kept too little of a text that was built.
        return compiler.look_up(request) or compiler.compile(request)
    return compiler.compile(request)


def _load(
    family: StoredFamily, candidate: Candidate, device: Device, compiled: Compiled, origin: Origin, failures: list[str]
) -> Program:
    """`failures` say why the code is from nowhere better."""
    info, implementation = candidate.info, candidate.implementation
    explanation = [f"{origin.description}, on {device.name}", *failures]
    if origin.build is None:
        explanation += _check_data_model(candidate, compiled)
    signature = _signature_in(compiled, implementation.declaration.name)
    if any(parameter.binding for parameter in signature.parameters):
        from .twins import with_packed_dtypes

        signature = with_packed_dtypes(signature, info, candidate.variant)
    kernel_info = KernelInfo(
        label=info.label,
        entry_point=info.name,
        origin=origin.kind,
        path=implementation.path,
        explanation="; ".join(explanation),
        block=(candidate.variant.size_hint,) if isinstance(info.block, str) else info.block,
        order=info.order,
        specialization=candidate.specialization.by_labels(),
        nbytes=0 if candidate.is_reference else len(compiled.data),
        package=family.package,
        significant=candidate.significant,
        source=f"{implementation.digest} {candidate.settings!r}",
        has_checks=candidate.has_checks,
        allowed_races=info.allowed_races,
        is_triton=implementation.is_triton,
    )
    return device.load(compiled, signature, kernel_info)


def _check_data_model(candidate: Candidate, compiled: Compiled) -> list[str]:
    """Refuse a kernel whose types differ from those that its author has seen, or return what `explain` is to add."""
    builds = candidate.implementation.builds
    intended = builds[0].data_model if builds else LP64  # With no binary, a file means what it means on Linux.
    if compiled.data_model == intended:
        return []
    here, there = _SYSTEMS[compiled.data_model], _SYSTEMS[intended]
    mismatch = f"it was compiled on {here}, and its package is for the types of {there}"
    for dependence in (compiled.model_dependence, *(build.model_dependence for build in builds)):
        if dependence:
            raise BackendUnavailable(
                f"{mismatch}, so its results could differ: {dependence}. "
                "Its author can use types of a fixed width, such as int64_t, or precompile this variant for this GPU"
            )
    return [mismatch]


def _signature_in(compiled: Compiled, name: str) -> Signature:
    for signature in compiled.signatures:
        if signature.name == name:
            return signature
    raise BackendUnavailable(f"its source does not define {name} for this device and variant")


def explain(family: StoredFamily, info: EntryPointInfo, query: KernelQuery) -> str:
    """Say what would run, and why nothing else would. It resolves as a call does, so the two cannot disagree."""
    from ..launch.kernel import program_of

    resolution = Resolution(info.label, query)
    if query.backend is None or query.backend in BACKENDS:
        resolution = resolve(family, info, query)
    verdicts = _verdicts(resolution, "runs")
    for backend, traits in BACKENDS.items():
        if backend in verdicts:
            continue
        if traits.is_automatic:
            verdicts |= _verdicts(resolve(family, info, query.replace(backend=backend, is_named=True)), "could run")
        elif has_code_for(info, backend):
            verdicts[backend] = "no: it runs only when it is asked for"
        else:
            verdicts[backend] = f"no: {info.label} has no source for {backend}"

    default = variant_for(info, query, info.implementations[0])
    specialization = info.axes.specialize(default)
    outcome = f"runs on {resolution.kernel.backend}" if resolution.kernel else "cannot run here"
    if query.backend:
        outcome += f" ({query.backend} was asked for)"
    lines = [f"{info.label} ({specialization}) {outcome}"]
    lines += [f"  {backend}: {verdicts[backend]}" for backend in BACKENDS]
    if resolution.kernel and (launcher := program_of(resolution.kernel).launcher()):
        lines.append(f"  launcher: {launcher}")
    if resolution.kernel and info.timing:
        from ..backends import devices
        from .tuning import described

        device = devices.open_device(resolution.kernel.backend)
        lines += [f"  tuning: {line}" for line in described(info, default, device)]
    return "\n".join(lines)


def _verdicts(resolution: Resolution, verb: str) -> dict[str, str]:
    from ..launch.kernel import program_of

    verdicts = {backend: f"no: {reason}" for backend, reason in resolution.reasons().items()}
    if resolution.kernel is not None:
        verdicts[resolution.kernel.backend] = f"{verb} {program_of(resolution.kernel).info.explanation}"
    return verdicts
