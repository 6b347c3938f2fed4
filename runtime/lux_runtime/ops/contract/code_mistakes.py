"""The mistakes of a contract that fits its kernel's signature, and yet would give wrong results."""

from __future__ import annotations

from fnmatch import fnmatchcase
from json import dumps

from ...model import dtypes, param_text
from .array_dtypes import dtype_named, dtype_sources, is_void, param_values
from .signature_mistakes import bindings, key_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from ...model.contract import ArraySpec
    from ...model.signature import Signature
    from .description import OpInfo
    from .places import Binding


def in_every_signature(op: OpInfo) -> Iterator[str]:
    unfilled: dict[str, str] = {}
    for implementation, signature, binding in bindings(op):
        unfilled |= dict.fromkeys(_unfilled_fields(op, binding), implementation.path)
        if signature:
            yield from _in_accesses(op, binding, signature, implementation.path)
    yield from _in_unset(op, unfilled)
    for spec in op.contract.arrays:
        yield from _in_untyped_array(op, spec)


def in_signature(op: OpInfo, binding: Binding, signature: Signature, where: str) -> Iterator[str]:
    yield from _in_accesses(op, binding, signature, where)
    yield from _in_unset(op, dict.fromkeys(_unfilled_fields(op, binding), where))


def _in_accesses(op: OpInfo, binding: Binding, signature: Signature, where: str) -> Iterator[str]:
    for spec in op.contract.arrays:
        accesses = list(filter(None, [signature.access(place.path) for place in binding.places_of(spec.name)]))
        if not spec.is_written and any(access.writes for access in accesses):
            listed = [each.name for each in op.contract.inputs if each.is_written or each is spec]
            yield f"{key_of(op, spec)}: {where} writes it; say so, with mutates = {dumps(listed)}"
        is_output = spec in op.contract.outputs
        is_stored_into = any(access.may_write and not access.reads_first for access in accesses)
        if is_output and not spec.is_zeroed and not is_stored_into and any(access.reads_first for access in accesses):
            listed = [each.name for each in op.contract.outputs if each.is_zeroed or each is spec]
            verb = "updates it atomically" if any(access.is_atomic for access in accesses) else "reads it"
            yield f"{key_of(op, spec)}: {where} {verb} before it has a value; add zeroed = {dumps(listed)}"


def _unfilled_fields(op: OpInfo, binding: Binding) -> list[str]:
    """Return their paths. A member of a union counts as filled where another is."""
    if binding.has_hidden_fields(op.contract):
        return []
    filled = [binding.places[path] for path in binding.fillers]
    unfilled = [place for place in binding.places.values() if place.path not in binding.fillers]
    return [place.path for place in unfilled if not place.is_parameter and not any(map(place.overlaps, filled))]


def _in_unset(op: OpInfo, unfilled: dict[str, str]) -> Iterator[str]:
    """`unfilled` has the file of each path."""
    missing = [path for path in unfilled if not any(_matches(pattern, path) for pattern in op.contract.unset)]
    if missing:
        names = list(dict.fromkeys([path.partition(".")[2].partition("[")[0] or path for path in missing]))
        line = f"unset = {dumps([*op.contract.unset, *names])}"
        yield (
            f"values: nothing fills {', '.join(names)} in {unfilled[missing[0]]}. "
            f"Give each a value, or leave them at their defaults with {line}"
        )


def _matches(pattern: str, path: str) -> bool:
    """A pattern matches a field by its name or by the end of its path, and all that is within it."""
    starts = [0, *(index + 1 for index, mark in enumerate(path) if mark == ".")]
    ends = [*(index for index, mark in enumerate(path) if mark in ".["), len(path)]
    wildcards_only = pattern.replace("[", "[[]")
    return any(fnmatchcase(path[start:end], wildcards_only) for start in starts for end in ends if start < end)


def _in_untyped_array(op: OpInfo, spec: ArraySpec) -> Iterator[str]:
    """A `void*` has the variant's dtype, unless a param names another that it could just as well have."""
    places = op.binding.places_of(spec.name)
    if spec.dtype_from or not places or not is_void(places[0].type):
        return
    axes = op.entry_point.axes
    sources = dtype_sources(op.entry_point)
    values = param_values(axes)
    widths = _widths(op, spec)
    if spec.dtype:
        for name in sources:
            listed = {dtype_named(value) for value in values.get(name, ())}
            is_stated = any(each.dtype_from == name for each in op.contract.arrays)
            varies = any(min(sizes) < dtypes.SIZES[spec.dtype] for sizes in widths.values())
            if spec.dtype in listed and len(listed) > 1 and (varies or not is_stated):
                yield f'{key_of(op, spec)}: {name} is not always {spec.dtype}; if this follows it, write "{name}: ..."'
        return
    words = [word for listed in values.values() for value in listed for word in param_text.names_in(value)]
    in_params = set(filter(None, map(dtype_named, words)))
    stated = {each.dtype for each in op.contract.arrays}
    stated |= {dtype_named(value) for each in op.contract.arrays for value in values.get(each.dtype_from, ())}
    for dtype in axes.dtypes:
        others = in_params - {dtype}
        width, size = min(widths.get(dtype, ()), default=0), dtypes.SIZES[dtype]
        fitting = {other for other in others if dtypes.SIZES[other] == width}
        if width == size and not fitting:
            continue
        if doubtful := (fitting if width != size else set()) or others - stated:
            choices = " or ".join(f'"{name}: {spec.text}"' for name in (*sources, *sorted(doubtful)))
            yield (
                f"{key_of(op, spec)}: is a void*, so it could be of the variant's {dtype} or of "
                f"{' or '.join(sorted(doubtful))}, which a param names; say which, with {choices}"
            )
            return


def _widths(op: OpInfo, spec: ArraySpec) -> dict[str | None, set[int]]:
    """Return, by dtype, the size of the narrowest access to the array in each variant that shows one."""
    widths: dict[str | None, set[int]] = {}
    for build in op.entry_point.implementations[0].builds:
        for place in op.binding.places_of(spec.name):
            access = build.signature.access(place.path)
            if access and access.narrowest:
                widths.setdefault(build.variant.dtype, set()).add(access.narrowest)
    return widths
