"""The signature that a reference's arguments are checked against. Pure.

The host runs any variant, and has no compiler to ask about one that was not built. Such a variant gets the signature
of the nearest one that was, less each type that the difference between the two could change.
"""

from __future__ import annotations

from ..model.description import Build
from ..model.signature import Opaque, Pointer, Sampler, Scalar, Signature, Texture, dtype_in

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..model.description import EntryPointInfo
    from ..model.signature import Field, Type
    from ..model.variants import Variant

_DEFAULT_DTYPE = "float32"  # What LUX_DTYPE is in WGSL where no dtype is configured.


def reference_signature(info: EntryPointInfo, variant: Variant) -> Signature:
    implementation = info.implementations[0]
    declaration = implementation.declaration
    as_declared = Build(info.axes.default(info.name), Signature(declaration.name, "", declaration.parameters))
    builds = list(implementation.builds or (as_declared,))
    unbuilt: dict[str, object] = {}
    for axis, value in _axes_of(variant).items():
        # In a kernel, 4 and 4.0 are not the same.
        if matching := [build for build in builds if repr(_axes_of(build.variant).get(axis)) == repr(value)]:
            builds = matching
        else:
            unbuilt[axis] = value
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
    return {"dtype": variant.dtype, "size": variant.size_hint, "flags": variant.flags, **dict(variant.params)}


def _what_is_certain(parameter: Field, builds: list[Build], unbuilt: dict[str, object]) -> Type:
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
