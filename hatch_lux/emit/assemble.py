"""From the plan and what was compiled to each family's description and content. Pure."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from lux_runtime import compiler as languages
from lux_runtime.compiler import disk_cache
from lux_runtime.model.description import Build, Description, Entry, Implementation, Profile
from lux_runtime.model.signature import Request, Signature, Variant

from ..compile.jobs import Outcome
from ..config.model import Config
from ..plan import recipe
from ..plan.entry_points import Part, Planned
from .parity_record import Record

Content = dict[str, str | bytes]


@dataclass(frozen=True)
class Assembled:
    description: Description
    content: Content


def assemble(
    config: Config, planned: list[Planned], outcomes: Mapping[Request, Outcome], record: Record
) -> list[Assembled]:
    by_family = defaultdict(list)
    for item in planned:
        by_family[item.family].append(item)
    families = []
    for name, items in by_family.items():
        content: Content = {}
        entries = tuple(_entry(config, item, outcomes, record, content) for item in items)
        used = sorted({part.file.backend for item in items for part in item.parts})
        profiles = (
            Profile(label, backend, recipe.settings_of(getattr(options, backend)))
            for label, options in config.profiles
            for backend in used
        )
        families.append(Assembled(Description(name, entries, tuple(profiles), config.require_parity), content))
    return families


def _entry(
    config: Config, item: Planned, outcomes: Mapping[Request, Outcome], record: Record, content: Content
) -> Entry:
    kernel = item.kernel
    implementations: list[Implementation] = []
    for part in item.parts:
        file, made, sources = part.file, part.recipe, part.file.sources
        assert sources is not None
        builds = _builds(part, outcomes, content)
        format = languages.FORMATS[file.format]
        # A finished binary is its own build, and a source stays where there is no binary to stand in for it.
        optional = format.final or bool(made.targets)
        shipped: Content = dict(sources.files) or ({} if format.final else {file.name: sources.data or b""})
        shipped = {} if optional and not config.embed_sources else shipped
        content |= shipped
        # Parity records hold this digest, so what goes into it is fixed for good.
        digest = disk_cache.digest(
            sorted(text for _, text in sources.files), sources.data, made.with_profile.to_plain(), kernel.block
        )[:16]
        chooser = _dtype_from(part, builds) or next((it.dtype_from for it in implementations), None)
        implementations.append(
            Implementation(
                file.format,
                file.name,
                part.declaration,
                digest,
                tuple(shipped),
                sources.include_dirs if shipped else (),
                made.settings,
                made.targets,
                part.group if len(part.group) > 1 else (),
                chooser if any(it.name == chooser for it in part.declaration.parameters) else None,
                record.passes(f"{item.family}.{item.name}", file.backend, digest),
                builds,
            )
        )
    tolerances = tuple((dtype, *limits) for dtype, limits in kernel.tolerances)
    axes = item.parts[0].recipe.axes
    return Entry(
        item.name,
        tuple(implementations),
        axes,
        kernel.block or (),
        kernel.profile,
        kernel.reference,
        kernel.cases,
        tolerances,
        item.guards,
    )


def _builds(part: Part, outcomes: Mapping[Request, Outcome], content: Content) -> tuple[Build, ...]:
    """One for each variant, and more only where the signature differs between targets."""
    found: dict[tuple[Variant, Signature], list[tuple[str, str]]] = {}
    for variant, request in part.compiles:
        compiled = outcomes[request].compiled
        for signature in compiled.signatures if compiled else ():
            if compiled and signature.name == part.declaration.name:
                binaries = found.setdefault((variant, signature), [])
                if compiled.targets:
                    key = f"{compiled.targets[0]}-{disk_cache.digest_of(compiled.data)[:16]}"
                    content[key] = compiled.data
                    binaries += [(target, key) for target in compiled.targets]
    return tuple(Build(variant, signature, tuple(binaries)) for (variant, signature), binaries in found.items())


def _dtype_from(part: Part, builds: tuple[Build, ...]) -> str | None:
    """The first array whose type follows the dtype: by its spelling, or else in every variant that was compiled."""
    declaration, axes = part.declaration, part.recipe.axes
    types = [knob.name for knob in declaration.knobs if knob.kind == "type" and knob.name not in dict(axes.params)]
    if not (types or axes.dtypes) or not part.uses_dtype:
        return None
    arrays = [parameter for parameter in declaration.parameters if parameter.kind == "buffer"]
    spelled = (it for it in arrays if {"LUX_DTYPE", *types[:1]} & {*re.findall(r"\w+", it.type)})

    def follows(name: str) -> bool:
        return all(
            it.dtype == build.variant.dtype for build in builds for it in build.signature.parameters if it.name == name
        )

    observed = (it for it in arrays if axes.dtypes and (follows(it.name) if builds else it.dtype is None))
    chosen = next(spelled, None) or next(observed, None)
    return chosen.name if chosen else None
