"""The dtype variant that the arrays of a call choose."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..backends import devices
from ..interop.view import held_values, is_tensor_map, unwrapped
from ..launch.plan import slot_for
from ..model import dtypes
from ..model.description import CompiledVariant, EntryPointInfo, Implementation
from ..model.errors import ArgumentError
from ..model.signature import (
    Pointer,
    Scalar,
    Strided,
    Struct,
    Type,
    Vector,
    arrays_in,
    dtype_in,
    in_order,
    tensor_maps_in,
)
from ..model.variants import DTYPE

Arrays = dict[str, Pointer | Strided]  # By path, in the order of their declaration.


def dtypes_of_arrays(info: EntryPointInfo, args: tuple[Any, ...]) -> tuple[tuple[str, str], ...]:
    """Return the dtype that the arrays choose, by the path of each implementation for which they choose one."""
    chosen = [(twin.path, _dtype(info, twin, args)) for twin in info.implementations if twin.dtype_from]
    return tuple([(path, dtype) for path, dtype in chosen if dtype and dtype in dtypes.SIZES])


def _dtype(info: EntryPointInfo, implementation: Implementation, args: tuple[Any, ...]) -> str | None:
    names = [parameter.name for parameter in in_order(implementation.declaration.parameters, info.order)]
    arguments = dict(zip(names, args, strict=False))
    argument = arguments.get(implementation.dtype_from or "")
    dtype = devices.dtype_of(unwrapped(argument)) if _takes_an_array(implementation) else None
    if dtype in dtypes.SIZES and dtype not in dtypes.PARTS:
        return dtype  # The usual case.
    if builds := _with_a_say(info, implementation):
        return _from_builds(info, builds, arguments)
    if dtype is not None:
        return _from_spelling(implementation, dtype)
    if is_tensor_map(argument):
        return _from_unknown_fields(info, list(filter(is_tensor_map, args)))
    return _from_unknown_fields(info, argument) if isinstance(argument, (dict, tuple, list)) else None


def _takes_an_array(implementation: Implementation) -> bool:
    """Tell whether the parameter `dtype_from` takes an array. A struct may be given one too, as its bytes."""
    types = [field.type for field in implementation.parameters if field.name == implementation.dtype_from]
    may_be_an_accessor = not implementation.builds and "<" in types[0].spelling
    return may_be_an_accessor or all(isinstance(type_, (Pointer, Strided)) for type_ in types)


def _from_unknown_fields(info: EntryPointInfo, struct: Any) -> str | None:
    """Choose for a struct whose fields no compiler has shown yet. The typed ones are checked against this later."""
    arrays = [value for value in held_values(struct) if getattr(value, "shape", ())]
    array_dtypes = list(filter(None, map(devices.dtype_of, arrays)))
    if info.axes.dtypes:
        numbered = {f"array {number}": dtype for number, dtype in enumerate(array_dtypes, 1)}
        return _from_untyped(info.label, info.axes.dtypes, numbered)
    return array_dtypes[0] if array_dtypes else None


def _with_a_dtype(builds: Sequence[CompiledVariant]) -> list[CompiledVariant]:
    return [build for build in builds if build.variant.dtype]


def _with_a_say(info: EntryPointInfo, implementation: Implementation) -> list[CompiledVariant]:
    """Leave out the builds that were recorded with a type that the table lacks, so that no call's choice changes."""
    listed, alias = info.axes.dtypes, info.alias(DTYPE)
    return [
        build
        for build in _with_a_dtype(implementation.builds)
        if build.is_explicit or (build.variant.dtype in listed and alias not in dict(build.variant.params))
    ]


def choosing_parameter(builds: Sequence[CompiledVariant]) -> str | None:
    """Return the first parameter with a say in the dtype: through an array of that dtype, or else any field or map."""
    builds = _with_a_dtype(builds)
    if not builds:
        return None
    fields = [path for path in _arrays_of(builds[0]) if _is_field(path)]
    paths = (*_following_dtype(builds), *fields, *_tensor_maps_of(builds[0]))
    return next((path.partition(".")[0] for path in paths), None)


def _is_field(path: str) -> bool:
    return "." in path


def _following_dtype(builds: Sequence[CompiledVariant]) -> list[str]:
    """Return the paths of the arrays whose numbers have the variant's dtype in every build."""
    in_each_build = [(build.variant.dtype, _arrays_of(build)) for build in builds]

    def follows(path: str) -> bool:
        pairs = [(dtype, arrays[path].element) for dtype, arrays in in_each_build if path in arrays]
        return all(_real_dtypes_in(element) == {_real(dtype)} for dtype, element in pairs)

    return list(filter(follows, in_each_build[0][1]))


def _real(dtype: str | None) -> str | None:
    return dtypes.PARTS.get(dtype or "", dtype)


def _real_dtypes_in(type_: Type) -> set[str | None]:
    if isinstance(type_, Vector):
        return _real_dtypes_in(type_.element)
    if isinstance(type_, Struct):
        return {dtype for field in type_.fields for dtype in _real_dtypes_in(field.type)}
    return {_real(type_.dtype) if isinstance(type_, Scalar) else ""}


def _arrays_of(build: CompiledVariant) -> Arrays:
    fields = build.signature.parameters
    return {path: type_ for field in fields for path, _, type_ in arrays_in(field.name, field.type)}


def _tensor_maps_of(build: CompiledVariant) -> list[str]:
    return [path for field in build.signature.parameters for path, _, _ in tensor_maps_in(field.name, field.type)]


def _from_builds(info: EntryPointInfo, builds: Sequence[CompiledVariant], arguments: dict[str, Any]) -> str | None:
    """Choose by the first array that is given and whose type follows the dtype. None leaves it to the default."""
    from ..launch.structs import leaves

    first_build = builds[0]
    given = {
        path: value
        for field in first_build.signature.parameters
        for path, _, value in leaves(slot_for(field), arguments.get(field.name), field.name)
    }
    arrays = _arrays_of(first_build)
    array_dtypes = {path: devices.dtype_of(unwrapped(given.get(path))) for path in arrays}
    array_dtypes = {path: dtype for path, dtype in array_dtypes.items() if dtype in dtypes.SIZES}

    if path := next((path for path in _following_dtype(builds) if path in array_dtypes), None):
        element = arrays[path].element
        is_the_dtype_itself = isinstance(element, Scalar) and element.dtype == first_build.variant.dtype
        chosen = array_dtypes[path] if is_the_dtype_itself else _real(array_dtypes[path])
        # With one dtype, a `float*` may have had it by chance.
        if any(build.variant.dtype != chosen for build in builds):
            return chosen

    def is_untyped(path: str) -> bool:
        is_reinterpreted = unwrapped(given[path]) is not given[path] and array_dtypes[path] != dtype_in(arrays[path])
        return _is_field(path) and (is_reinterpreted or isinstance(arrays[path].element, Struct))

    built = dict.fromkeys([*info.axes.dtypes, *(str(build.variant.dtype) for build in builds)])
    untyped = {path: str(dtype) for path, dtype in array_dtypes.items() if is_untyped(path)}
    for path in _tensor_maps_of(first_build):
        if is_tensor_map(given.get(path)) and (dtype := devices.dtype_of(given[path].array)):
            untyped[path] = dtype
    return _from_untyped(info.label, list(built), untyped)


def _from_untyped(label: str, listed: Sequence[str], array_dtypes: dict[str, str]) -> str | None:
    """Choose by fields such as `void*`. No later check would catch a wrong choice, so they must leave no doubt."""
    if not array_dtypes:
        return None
    # Integers beside a table of floats are indices, or a workspace.
    has_floats = any(map(_is_floating, listed))
    candidates = {dtype for dtype in array_dtypes.values() if dtype in listed or _is_floating(dtype) == has_floats}
    if len(listed) == 1 and (listed[0] in candidates or not candidates):
        return listed[0]
    if len(candidates) == 1 and candidates <= set(listed):
        return candidates.pop()
    arrays = ", ".join(f"{path} is {dtype}" for path, dtype in array_dtypes.items())
    raise ArgumentError(
        f"{label}: its arrays do not tell which of {', '.join(listed)} to run ({arrays}). "
        "Choose with .variant(dtype=...)"
    )


def _is_floating(dtype: str) -> bool:
    return "float" in dtype or dtype in dtypes.PARTS


def _from_spelling(implementation: Implementation, dtype: str) -> str:
    """Choose with nothing built. A complex array gives a complex T for `T*`, and a real one for `complex<T>*`."""
    declaration = implementation.declaration
    spelling = {field.name: field.type.spelling for field in declaration.parameters}[implementation.dtype_from or ""]
    name, bracket, arguments = spelling.partition("<")
    element = arguments.partition(",")[0] if bracket and stands_for_an_array(name) else spelling
    names_of_dtype = {"LUX_DTYPE", *(parameter.name for parameter in declaration.template_parameters)}
    is_the_dtype_itself = element.removeprefix("const ").rstrip("*> ") in names_of_dtype
    return dtype if is_the_dtype_itself else dtypes.PARTS.get(dtype, dtype)


def stands_for_an_array(spelling: str) -> bool:
    """Tell by its text alone whether a type is an accessor, a `TensorInfo` or an `mdspan`."""
    name, _, _ = spelling.partition("<")
    return "TensorAccessor" in name or name.endswith(("TensorInfo", "mdspan"))
