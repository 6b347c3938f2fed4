"""From the plan and what was compiled to each family's entry points and content. Pure."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from lux_runtime import disk_cache
from lux_runtime.backends import EMULATORS
from lux_runtime.model import targets
from lux_runtime.model.compilation import FILE_TYPES, Compiled, ExplicitInstance, Request, Sources, Variable
from lux_runtime.model.description import CompiledVariant, EntryPointInfo, Implementation, Profile
from lux_runtime.model.signature import Signature
from lux_runtime.model.triton import OPTIONS
from lux_runtime.model.variants import Variant
from lux_runtime.ops.tables.checks import read_contract
from lux_runtime.ops.tables.info import OpInfo
from lux_runtime.package.instances import Instance, instance_of

from ..compile.jobs import Outcome
from ..config.model import Config
from ..config.project import Project
from ..config.values import OpTable
from ..errors import ConfigError
from ..plan.model import PlannedCompile, PlannedEntryPoint, PlannedImplementation
from . import dtype_source, ignored_names, instance_builds
from .packs import ARCHIVE_KEY, Archive, Blob
from .parity_record import ParityRecord


@dataclass
class Assembled:
    """One family. Its entry points name texts and blobs by their keys."""

    name: str
    entry_points: list[EntryPointInfo] = field(default_factory=list)
    texts: dict[str, str] = field(default_factory=dict)
    blobs: dict[str, Blob] = field(default_factory=dict)

    @property
    def implementations(self) -> list[Implementation]:
        return [twin for info in self.entry_points for twin in info.implementations]


class _Contracts:
    """Reads each op's table, and checks it against the compiled signatures. All errors are reported at once."""

    def __init__(self) -> None:
        self._errors: list[str] = []

    def added_to(self, info: EntryPointInfo, table: OpTable | None) -> EntryPointInfo:
        if table is None:
            return info
        contract, errors = read_contract(info, table.keys)
        whose = "" if info.name in table.path else f" (for {info.label})"
        self._errors += [f"{table.path}.{error}{whose}" for error in errors]
        if errors:
            return info
        tuning = {*info.tuning, *OpInfo(info, contract).derived_params}
        return info.replace(contract=contract, tuning=tuple(sorted(tuning)))

    def check(self) -> None:
        if self._errors:
            raise ConfigError.listing("The configuration of hatch-lux", self._errors)


@dataclass(frozen=True)
class _Shared:
    """What all families are assembled from."""

    project: Project
    outcomes: Mapping[Request, Outcome]
    parity_record: ParityRecord
    archive: Archive
    contracts: _Contracts


def assemble(
    project: Project,
    entry_points: list[PlannedEntryPoint],
    outcomes: Mapping[Request, Outcome],
    parity_record: ParityRecord,
) -> tuple[list[Assembled], Archive]:
    """Return the families, and the archive of their headers. Raise ConfigError if a contract does not fit."""
    by_family = defaultdict(list)
    shipped = {}
    for entry_point in entry_points:
        by_family[entry_point.family].append(entry_point)
        for planned in entry_point.implementations:
            # The archive has one text for each name, and a slice of a Python file depends on who imports it.
            if planned.file.sources and _ships_its_source(project.config, planned) and not planned.is_triton:
                shipped[planned.file.name] = planned.file.sources
    shared = _Shared(project, outcomes, parity_record, Archive(shipped.values()), _Contracts())
    families = [_FamilyAssembler(shared, name).assemble(members) for name, members in by_family.items()]
    shared.contracts.check()
    return families, shared.archive


def _ships_its_source(config: Config, planned: PlannedImplementation) -> bool:
    has_binaries = FILE_TYPES[planned.file.file_type].is_compiled or bool(planned.recipe.targets)
    return config.embed_sources or not has_binaries


def _is_a_template(planned: PlannedImplementation) -> bool:
    return FILE_TYPES[planned.file.file_type].has_templates and bool(planned.declaration.template_parameters)


@dataclass(frozen=True)
class _IndexedCompile:
    """One compile, indexed for all the entry points in it."""

    compiled: Compiled
    key: str
    signatures: dict[str, Signature]
    digests: dict[str, str]
    instances: dict[str, list[ExplicitInstance]]  # By their template's name.
    variables_id: int  # Compiles with equal variables have the same one, and it is faster to hash than they are.


class _FamilyAssembler:
    """Assembles one family. What a file's entry points share is worked out once, to keep the time linear."""

    def __init__(self, shared: _Shared, name: str) -> None:
        self.project = shared.project
        self.config = shared.project.config
        self.outcomes = shared.outcomes
        self.parity_record = shared.parity_record
        self.archive = shared.archive
        self.contracts = shared.contracts
        self.family = Assembled(name)
        self.results: dict[PlannedCompile, _IndexedCompile] = {}
        self.variables_ids: dict[tuple[Variable, ...], int] = {}
        self.digests: dict[str, str] = {}
        self.plain_files: dict[str, tuple[str, ...]] = {}

    def assemble(self, entry_points: list[PlannedEntryPoint]) -> Assembled:
        backends = {planned.file.backend for entry_point in entry_points for planned in entry_point.implementations}
        profiles = tuple(
            Profile(name=name, backend=backend, settings=table.for_backend(backend).settings())
            for name, table in self.config.profiles
            for backend in sorted(backends)
        )
        self.family.entry_points = [self.entry_point(entry_point, profiles) for entry_point in entry_points]
        return self.family

    def entry_point(self, entry_point: PlannedEntryPoint, profiles: tuple[Profile, ...]) -> EntryPointInfo:
        implementations: list[Implementation] = []
        for planned in entry_point.implementations:
            implementations.append(self.implementation(entry_point, planned, implementations, profiles))
        table = entry_point.table
        docs = (twin.declaration.doc for twin in implementations if twin.declaration.doc)
        info = EntryPointInfo(
            family=entry_point.family,
            name=entry_point.name,
            implementations=tuple(implementations),
            axes=entry_point.axes,
            block=table.block or (),
            profile=table.profile,
            reference=table.reference,
            cases=table.cases,
            tolerances=tuple((dtype, rtol, atol) for dtype, (rtol, atol) in table.tolerances),
            guards=entry_point.guards,
            profiles=profiles,
            require_parity=self.config.require_parity,
            doc=next(docs, ""),
            allowed_races=table.allow_races or (),
            skipped_hooks=table.skip_hooks or (),
            timing=entry_point.timing,
        )
        if entry_point.implementations[0].is_triton:  # It has no twins, and its options change only its speed.
            return self.contracts.added_to(info.replace(tuning=(*(table.tuning or ()), *OPTIONS)), table.op)
        info = ignored_names.marked(info, entry_point, list(map(self.code_digests, entry_point.implementations)))
        return self.contracts.added_to(info, table.op)

    def code_digests(self, planned: PlannedImplementation) -> ignored_names.Digests:
        name = planned.declaration.name
        return {
            (variant, target): result.digests.get(name, result.key)
            for variant, target, result in self.results_of(planned.without_recorded)
            if target not in targets.CPU
        }

    def implementation(
        self,
        entry_point: PlannedEntryPoint,
        planned: PlannedImplementation,
        twins: list[Implementation],
        profiles: tuple[Profile, ...],
    ) -> Implementation:
        sources = planned.file.sources
        assert sources is not None
        builds = self.builds(planned)
        digest = self.digest(entry_point, planned, sources)
        implementation = Implementation(
            file_type=planned.file.file_type,
            path=planned.file.name,
            declaration=planned.declaration,
            digest=digest,
            settings=planned.recipe.settings,
            targets=planned.recipe.targets,
            group=planned.group,
            dtype_from=dtype_source.dtype_from(planned, builds, twins),
            verified=self.parity_record.passes(entry_point.full_name, planned.file.backend, digest),
            builds=builds,
            interfaces=planned.interfaces,
        )
        if emulator := EMULATORS.get(planned.file.backend):
            passes = self.parity_record.passes(entry_point.full_name, emulator, digest)
            implementation = implementation.replace(verified_on_cpu=passes)
        if files := self.ship_sources(planned, sources):
            implementation = implementation.replace(
                files=files,
                archive=ARCHIVE_KEY if len(files) < len(sources.files) else "",
                include_dirs=sources.include_dirs,
                libraries=tuple(map(self.project.as_stored, sources.libraries)),
            )
        compiles = [result.compiled for _, _, result in self.results_of(planned)]
        if any(map(_is_a_template, entry_point.implementations)):
            only_in_arguments = instance_builds.only_in_arguments(planned, compiles)
            implementation = implementation.replace(only_in_arguments=only_in_arguments)
        if not FILE_TYPES[planned.file.file_type].has_templates:
            return implementation
        implementation = implementation.replace(
            constants=planned.recipe.constants,
            spellings=instance_builds.spellings(planned, profiles),
        )
        if any(compiled.instances for compiled in compiles):
            builds = (*builds, *self.explicit_builds(entry_point, planned, implementation))
            dtype_from = implementation.dtype_from or dtype_source.dtype_from(planned, builds, twins)
            implementation = implementation.replace(builds=builds, dtype_from=dtype_from)
        return implementation

    def ship_sources(self, planned: PlannedImplementation, sources: Sources) -> tuple[str, ...]:
        """Add the file and its headers to the family, if they are shipped. Return the keys of those not archived."""
        if not _ships_its_source(self.config, planned):
            return ()
        if sources.data is None:
            if sources.main not in self.plain_files:
                texts = {name: text for name, text in sources.files if name not in self.archive.texts}
                self.family.texts |= texts
                self.plain_files[sources.main] = tuple(texts)
            return self.plain_files[sources.main]
        if FILE_TYPES[planned.file.file_type].is_compiled:
            return ()  # It is its own build.
        self.family.blobs[sources.main] = Blob(sources.data, "source")
        return (sources.main,)

    def digest(self, entry_point: PlannedEntryPoint, planned: PlannedImplementation, sources: Sources) -> str:
        """Return the digest that parity records hold. What goes into it is fixed for good."""
        options = planned.recipe.settings_with_profile.to_plain(), entry_point.table.block
        # A record names a variant by its labels, so what those stand for has to count here.
        labels = [sorted(entry_point.axes.labels.items())] if entry_point.axes.labels else []
        memo_key = repr((sources.main, options, labels))
        if memo_key not in self.digests:
            texts = sorted(text for _, text in sources.files)
            libraries = [library.digest for library in sources.libraries]
            self.digests[memo_key] = disk_cache.digest(texts, sources.data, *options, *libraries, *labels)[:16]
        return self.digests[memo_key]

    def results_of(self, planned: PlannedImplementation) -> Iterator[tuple[Variant, str, _IndexedCompile]]:
        """Yield each of its compiles that succeeded, after its variant and its target."""
        for variant, planned_compile in planned.compiles:
            request = planned_compile.request
            if planned_compile not in self.results and (compiled := self.outcomes[request].compiled):
                self.results[planned_compile] = self.indexed(compiled)
            if planned_compile in self.results:
                yield variant, request.target, self.results[planned_compile]

    def indexed(self, compiled: Compiled) -> _IndexedCompile:
        instances = defaultdict(list)
        for instance in compiled.instances:
            instances[instance.signature.name].append(instance)
        return _IndexedCompile(
            compiled=compiled,
            key=disk_cache.digest_of(compiled.data),
            signatures={signature.name: signature for signature in compiled.signatures},
            digests=dict(compiled.digests),
            instances=instances,
            variables_id=self.variables_ids.setdefault(compiled.variables, len(self.variables_ids)),
        )

    def builds(self, planned: PlannedImplementation) -> tuple[CompiledVariant, ...]:
        """Return the compiled variants that its table or lux-variants.json lists."""
        compiled = []
        for variant, _, result in self.results_of(planned):
            if planned.declaration.name in result.signatures:
                compiled.append((CompiledVariant(variant, result.signatures[planned.declaration.name]), result))
        return self.with_binaries(planned, compiled)

    def explicit_builds(
        self, entry_point: PlannedEntryPoint, planned: PlannedImplementation, implementation: Implementation
    ) -> tuple[CompiledVariant, ...]:
        """Return the explicit instances. Every compile has them all, so each target's come from its first."""
        info = EntryPointInfo("", "", (implementation,), axes=entry_point.axes, block=entry_point.table.block or ())
        listed = {instance_of(info, implementation, build.variant) for build in implementation.builds}
        variants: dict[Instance, Variant] = {}
        compiled: dict[tuple[Instance, str], tuple[CompiledVariant, _IndexedCompile]] = {}
        for variant, target, result in self.results_of(planned.without_recorded):
            for build in instance_builds.builds(info, variant, result.instances[planned.declaration.name]):
                instance = instance_of(info, implementation, build.variant)
                if instance not in listed:
                    named_alike = build.replace(variant=variants.setdefault(instance, build.variant))
                    compiled.setdefault((instance, target), (named_alike, result))
        return self.with_binaries(planned, list(compiled.values()))

    def with_binaries(
        self, planned: PlannedImplementation, each_target: list[tuple[CompiledVariant, _IndexedCompile]]
    ) -> tuple[CompiledVariant, ...]:
        """Give each variant its targets' binaries. It is split only where their signatures or variables differ."""
        builds: dict[tuple[Variant, Signature, str, int], CompiledVariant] = {}
        for bare, result in each_target:
            compiled = result.compiled
            identity = bare.variant, bare.signature, repr(bare.signature.constants), result.variables_id
            build = builds.get(identity) or bare.replace(
                variables=compiled.variables, data_model=compiled.data_model, model_dependence=compiled.model_dependence
            )
            if compiled.targets:
                binaries = tuple((target, result.key) for target in compiled.targets)
                builds[identity] = build.replace(binaries=build.binaries + binaries)
                kind = compiled.targets[0]
            else:
                builds[identity] = build.replace(code=result.key)
                kind = planned.file.file_type
            self.family.blobs[result.key] = Blob(compiled.data, kind)
        return tuple(builds.values())
