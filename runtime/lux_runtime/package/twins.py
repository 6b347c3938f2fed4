"""Twins and references: whether one may stand in for the first file, and what it then takes. Pure."""

from __future__ import annotations

from collections.abc import Collection

from ..launch.checks import points_to_chars
from ..launch.plan import DEFAULT_BLOCKS
from ..model.contract import Contract
from ..model.description import CompiledVariant, EntryPointInfo, Implementation, KernelInfo
from ..model.errors import BackendUnavailable
from ..model.signature import (
    Field,
    Opaque,
    Pointer,
    Sampler,
    Scalar,
    Signature,
    Texture,
    Type,
    dtype_in,
    in_order,
    packed_with,
    triple,
)
from ..model.variants import DTYPE, SIZE, Value, Variant


def significant_names(info: EntryPointInfo, variant: Variant, tuning: Collection[str]) -> dict[str, str]:
    """Return the params, flags and size that are changed and that nothing may ignore, each with its `setting`."""
    defaults: dict[str, object] = {
        parameter.name: parameter.default or "" for parameter in info.template_parameters[::-1]
    }
    defaults |= info.axes.default(info.name).by_axis()
    changed = {name: value for name, value in variant.params if _spelled(value) != _spelled(defaults.get(name))}
    changed |= dict.fromkeys(info.axes.flags_of(variant), True)
    if variant.size_hint != defaults.get(SIZE, 0):
        changed[SIZE] = variant.size_hint
    harmless = {*info.tuning, *tuning}
    settings = {name: setting(name, value) for name, value in changed.items()}
    return {name: text for name, text in settings.items() if harmless.isdisjoint((name, text))}


def setting(name: str, value: Value) -> str:
    """Return how `EntryPointInfo.tuning` lists one value of a name."""
    return f"{name}={_spelled(value)}"


def _spelled(value: object) -> str:
    text = str(value)
    return {"true": "1", "false": "0"}.get(text.lower(), text)


def check_names(info: EntryPointInfo, twin: Implementation, count: int | None, keywords: Collection[str]) -> None:
    """Raise BackendUnavailable if a call may be meant for the first implementation, and this twin could misread it.

    The call has `count` arguments, some of them given by `keywords`.
    """
    first = info.implementations[0]
    names = [field.name for field in first.parameters]
    twin_names = [field.name for field in twin.parameters]
    fits_the_first = count in (None, len(names)) and set(keywords) <= set(names)
    if fits_the_first and set(twin_names) != set(names):
        raise BackendUnavailable(
            f"{twin.path} takes ({', '.join(twin_names)}), and {first.path} takes ({', '.join(names)}), so neither "
            f"stands in for the other. Give their parameters the same names, or call it with backend={twin.backend!r}"
        )


def first_block(info: EntryPointInfo, configured: tuple[int, ...] | str) -> tuple[int, ...] | str:
    """Return the block that a `grid` counts in the first implementation. `configured` is the table's, maybe a name."""
    builds = info.implementations[0].builds
    if builds and builds[0].signature.fixed_block:
        return builds[0].signature.fixed_block
    return configured if isinstance(configured, str) else triple(configured or DEFAULT_BLOCKS[0])


def check_grid(info: EntryPointInfo, kernel: KernelInfo, signature: Signature, is_named: bool) -> None:
    """Raise BackendUnavailable if a `grid` with no `block` counts other blocks than this twin has.

    `is_named` says that the caller has chosen the twin. Then only the table's `block` can mislead.
    """
    first = info.implementations[0]
    if kernel.path == first.path or not signature.fixed_block or (is_named and not kernel.block):
        return
    meant = first_block(info, kernel.block)
    if meant != signature.fixed_block:
        raise BackendUnavailable(
            f"grid= counts blocks of {meant}, and {kernel.path} fixes its block at "
            f"{signature.fixed_block}. Give threads= in its place, or block={signature.fixed_block} with it"
        )


def with_packed_dtypes(signature: Signature, info: EntryPointInfo, variant: Variant) -> Signature:
    """Tell a shader's buffers of words which 8- or 16-bit dtypes they hold. Its first twin or its contract knows."""
    by_twin = _by_twin(signature, info, variant)
    parameters = [
        packed_with(field, *_by_contract(info.contract, field.name), *by_twin.get(field.name, ()))
        for field in signature.parameters
    ]
    return signature.replace(parameters=tuple(parameters))


def _by_contract(contract: Contract | None, name: str) -> list[str | None]:
    return [spec.dtype for spec in contract.arrays if spec.name == contract.array_behind(name)] if contract else []


def _by_twin(signature: Signature, info: EntryPointInfo, variant: Variant) -> dict[str, list[str | None]]:
    """Return, by parameter, the dtypes that the first twin takes in its place in a call."""
    twin = info.implementations[0]
    builds = [build for build in twin.builds if build.variant.dtype == variant.dtype]
    theirs = in_order(builds[0].signature.parameters if builds else twin.declaration.parameters, info.order)
    ours = in_order(signature.parameters, info.order)
    if len(ours) != len(theirs):
        return {}
    return {
        field.name: [dtype_in(other.type), "uint8" if points_to_chars(other.type) else None]
        for field, other in zip(ours, theirs, strict=True)
        if isinstance(other.type, Pointer)
    }


_DEFAULT_DTYPE = "float32"  # What LUX_DTYPE is in WGSL where no dtype is configured.


def reference_signature(info: EntryPointInfo, variant: Variant) -> Signature:
    """Return the signature that a reference's arguments are checked against.

    The host runs any variant, and has no compiler to ask about one that was not built. Such a variant gets the
    signature of the nearest one that was, less each type that the difference between the two could change.
    """
    implementation = info.implementations[0]
    declaration = implementation.declaration
    as_declared = CompiledVariant(info.axes.default(info.name), Signature(declaration.name, "", declaration.parameters))
    builds = list(implementation.builds or (as_declared,))
    unbuilt: dict[str, object] = {}
    for axis, value in _axes_of(variant).items():
        # In a kernel, 4 and 4.0 are not the same.
        if matching := [build for build in builds if repr(_axes_of(build.variant).get(axis)) == repr(value)]:
            builds = matching
        else:
            unbuilt[axis] = value
    # A recorded build may have a template argument that this variant leaves to its default.
    left_open = {parameter.name for parameter in declaration.template_parameters} - dict(variant.params).keys()
    if fitting := [build for build in builds if build.is_explicit or left_open.isdisjoint(dict(build.variant.params))]:
        builds = fitting
    else:
        unbuilt |= dict.fromkeys(left_open, "")
    nearest = builds[0]
    signature = nearest.signature if nearest.variant == variant else nearest.signature.replace(constants=())
    if not unbuilt:
        return signature
    parameters = [
        parameter.replace(type=_what_is_certain(parameter, builds, unbuilt))
        for parameter in nearest.signature.parameters
    ]
    if unbuilt.keys() != {"dtype"}:  # Another value may switch on code that writes.
        signature = signature.replace(accesses=())
    return signature.replace(parameters=tuple(parameters))


def _axes_of(variant: Variant) -> dict[str, object]:
    return {DTYPE: variant.dtype, SIZE: variant.size_hint, "flags": variant.flags, **dict(variant.params)}


def _what_is_certain(parameter: Field, builds: list[CompiledVariant], unbuilt: dict[str, object]) -> Type:
    """`builds` agree with the variant on every axis but those in `unbuilt`."""
    type_ = parameter.type
    if isinstance(type_, Texture):
        return type_.replace(spelling=type_.spelling.partition("<")[0], dimension="", sample_type="", access_dtypes=())
    if isinstance(type_, Sampler):
        return type_
    dtype = dtype_in(type_)
    varies = any(parameter not in build.signature.parameters for build in builds)
    may_follow_dtype = "dtype" in unbuilt and dtype in (None, builds[0].variant.dtype or _DEFAULT_DTYPE)
    has_unbuilt_type = any(isinstance(value, str) for axis, value in unbuilt.items() if axis != "dtype")
    dtype_is_certain = dtype is not None and not (varies or may_follow_dtype or has_unbuilt_type)
    if dtype_is_certain and (isinstance(type_, Scalar) or unbuilt.keys() == {"dtype"}):
        return type_
    # A number, such as a size, can change the length of an array or a vector.
    if not isinstance(type_, Pointer):
        return Opaque(spelling=type_.spelling)
    if dtype_is_certain and isinstance(type_.element, Scalar):
        return type_.replace(min_bytes=0)
    return Pointer(spelling=type_.spelling, element=Opaque(), writable=type_.writable)
