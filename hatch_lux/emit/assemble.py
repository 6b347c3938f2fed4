"""From the plan and what was compiled to each family's entry points and content. Pure."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from lux_runtime.compiler import disk_cache
from lux_runtime.model.compilation import FILE_TYPES, Compiled, Request, Sources
from lux_runtime.model.description import Build, EntryPointInfo, Implementation, Profile
from lux_runtime.model.signature import Field, Pointer, Signature, dtype_in
from lux_runtime.model.variants import Variant

from ..compile.jobs import Outcome
from ..config.model import Config
from ..plan.entry_points import Part, Planned
from .parity_record import Record


@dataclass(frozen=True)
class Blob:
    """Bytes that a family ships: a binary, or preprocessed text."""

    data: bytes
    kind: str  # Its target, or else what it is. A launch reads the blobs of one kind only.


@dataclass
class Assembled:
    """One family. Its entry points name texts and blobs by their keys."""

    name: str
    entry_points: list[EntryPointInfo] = field(default_factory=list)
    texts: dict[str, str] = field(default_factory=dict)
    blobs: dict[str, Blob] = field(default_factory=dict)


def assemble(
    config: Config, planned: list[Planned], outcomes: Mapping[Request, Outcome], record: Record
) -> list[Assembled]:
    by_family = defaultdict(list)
    for entry_point in planned:
        by_family[entry_point.family].append(entry_point)
    return [_Assembler(config, outcomes, record, name).assemble(members) for name, members in by_family.items()]


@dataclass(frozen=True)
class _Result:
    """One compile, as all the entry points in it need it."""

    compiled: Compiled
    key: str
    signatures: dict[str, Signature]


class _Assembler:
    """What the entry points of a file share is worked out once, so the time is linear in their number."""

    def __init__(self, config: Config, outcomes: Mapping[Request, Outcome], record: Record, name: str) -> None:
        self.config = config
        self.outcomes = outcomes
        self.record = record
        self.family = Assembled(name)
        self.results: dict[Request, _Result] = {}
        self.digests: dict[str, str] = {}

    def assemble(self, planned: list[Planned]) -> Assembled:
        backends = sorted({part.file.backend for entry_point in planned for part in entry_point.parts})
        profiles = tuple(
            Profile(name=name, backend=backend, settings=table.for_backend(backend).settings())
            for name, table in self.config.profiles
            for backend in backends
        )
        self.family.entry_points = [self.entry_point(entry_point, profiles) for entry_point in planned]
        return self.family

    def entry_point(self, planned: Planned, profiles: tuple[Profile, ...]) -> EntryPointInfo:
        implementations: list[Implementation] = []
        for part in planned.parts:
            implementations.append(self.implementation(planned, part, implementations))
        table = planned.kernel
        return EntryPointInfo(
            family=planned.family,
            name=planned.name,
            implementations=tuple(implementations),
            axes=planned.parts[0].recipe.axes,
            block=table.block or (),
            profile=table.profile,
            reference=table.reference,
            cases=table.cases,
            tolerances=tuple((dtype, rtol, atol) for dtype, (rtol, atol) in table.tolerances),
            guards=planned.guards,
            profiles=profiles,
            require_parity=self.config.require_parity,
        )

    def implementation(self, planned: Planned, part: Part, twins: list[Implementation]) -> Implementation:
        sources = part.file.sources
        assert sources is not None
        builds = self.builds(part)
        files = self.ship_sources(part, sources)
        digest = self.digest(planned, part, sources)
        # A twin that shows no such array of its own follows the one before it.
        dtype_from = _dtype_from(part, builds) or next((twin.dtype_from for twin in twins), None)
        has_that_array = any(parameter.name == dtype_from for parameter in part.declaration.parameters)
        return Implementation(
            file_type=part.file.file_type,
            path=part.file.name,
            declaration=part.declaration,
            digest=digest,
            files=files,
            include_dirs=sources.include_dirs if files else (),
            settings=part.recipe.settings,
            targets=part.recipe.targets,
            group=part.group,
            dtype_from=dtype_from if has_that_array else None,
            verified=self.record.passes(f"{planned.family}.{planned.name}", part.file.backend, digest),
            builds=builds,
        )

    def ship_sources(self, part: Part, sources: Sources) -> tuple[str, ...]:
        """The keys of the file and its headers, if they are shipped."""
        is_compiled = FILE_TYPES[part.file.file_type].is_compiled
        has_binaries = is_compiled or bool(part.recipe.targets)
        if has_binaries and not self.config.embed_sources:
            return ()
        if sources.data is None:
            self.family.texts.update(sources.files)
            return tuple(name for name, _ in sources.files)
        if is_compiled:
            return ()  # It is its own build.
        self.family.blobs[sources.main] = Blob(sources.data, "source")
        return (sources.main,)

    def digest(self, planned: Planned, part: Part, sources: Sources) -> str:
        """Parity records hold this digest, so what goes into it is fixed for good."""
        options = part.recipe.with_profile.to_plain(), planned.kernel.block
        memo_key = repr((sources.main, options))
        if memo_key not in self.digests:
            texts = sorted(text for _, text in sources.files)
            self.digests[memo_key] = disk_cache.digest(texts, sources.data, *options)[:16]
        return self.digests[memo_key]

    def result(self, request: Request) -> _Result | None:
        result = self.results.get(request)
        if result is None and (compiled := self.outcomes[request].compiled):
            signatures = {signature.name: signature for signature in compiled.signatures}
            result = self.results[request] = _Result(compiled, disk_cache.digest_of(compiled.data), signatures)
        return result

    def builds(self, part: Part) -> tuple[Build, ...]:
        """One for each variant, and more only where the signature or the variables differ between targets."""
        builds: dict[tuple[Variant, Signature, object], Build] = {}
        for variant, request in part.compiles:
            result = self.result(request)
            if result is None or part.declaration.name not in result.signatures:
                continue
            compiled, signature = result.compiled, result.signatures[part.declaration.name]
            identity = variant, signature, compiled.variables
            build = builds.get(identity) or Build(variant, signature, variables=compiled.variables)
            if compiled.targets:
                build = build.replace(
                    binaries=(*build.binaries, *((target, result.key) for target in compiled.targets))
                )
            else:
                build = build.replace(code=result.key)
            builds[identity] = build
            kind = compiled.targets[0] if compiled.targets else request.file_type
            self.family.blobs[result.key] = Blob(compiled.data, kind)
        return tuple(builds.values())


def _dtype_from(part: Part, builds: tuple[Build, ...]) -> str | None:
    """The first array whose type follows the dtype: by its spelling, or else in every variant that was compiled."""
    declaration, axes = part.declaration, part.recipe.axes
    type_parameters = [
        parameter.name
        for parameter in declaration.template_parameters
        if parameter.kind == "type" and parameter.name not in dict(axes.params)
    ]
    if not (type_parameters or axes.dtypes) or not part.uses_dtype:
        return None
    arrays = [parameter for parameter in declaration.parameters if isinstance(parameter.type, Pointer)]
    names_of_dtype = {"LUX_DTYPE", *type_parameters[:1]}
    for array in arrays:
        if names_of_dtype.intersection(re.findall(r"\w+", array.type.spelling)):
            return array.name
    for array in arrays if axes.dtypes else ():
        if _follows_dtype(array, builds):
            return array.name
    return None


def _follows_dtype(array: Field, builds: tuple[Build, ...]) -> bool:
    if not builds:
        return dtype_in(array.type) is None
    return all(
        dtype_in(parameter.type) == build.variant.dtype
        for build in builds
        for parameter in build.signature.parameters
        if parameter.name == array.name
    )
