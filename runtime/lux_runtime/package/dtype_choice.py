"""The dtype variant, where no plain array tells it: the arrays are in a struct, or complex, or the first is None."""

from __future__ import annotations

from ..backends import devices
from ..interop.view import unwrapped
from ..launch.composites import leaves
from ..launch.plan import slot_for
from ..model import dtypes
from ..model.errors import ArgumentError
from ..model.signature import Pointer, Scalar, Strided, Struct, Vector, dtype_in, is_class

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence
    from typing import Any

    from ..model.description import Build, EntryPointInfo, Implementation
    from ..model.signature import Type

    Arrays = dict[str, Pointer | Strided]  # By path, in the order of their declaration.


def choosing_arrays(builds: Sequence[Build]) -> Arrays:
    """The arrays that may choose the dtype, best first.

    Those are the ones whose type is the dtype in every build, and a struct's `void*` fields.
    """
    in_each_build = [(build.variant.dtype, _arrays_of(build)) for build in builds]

    def follows_dtype(path: str) -> bool:
        found = [(dtype, dtype_in(arrays[path]) or "") for dtype, arrays in in_each_build if path in arrays]
        return all(dtype and dtype in (held, dtypes.PARTS.get(held)) for dtype, held in found)

    arrays = in_each_build[0][1]
    paths = [path for path, type_ in arrays.items() if follows_dtype(path) or ("." in path and _is_void(type_))]
    if len({dtype for dtype, _ in in_each_build}) > 1:  # With one dtype, a type may be equal to it by chance.
        paths.sort(key=lambda path: _is_void(arrays[path]))
    return {path: arrays[path] for path in paths}


def _is_void(array: Pointer | Strided) -> bool:
    return isinstance(array.element, Struct) and array.element.spelling == "void"


def _arrays_of(build: Build) -> Arrays:
    return dict(pair for field in build.signature.parameters for pair in _arrays_in(field.name, field.type))


def _arrays_in(path: str, type_: Type) -> Iterator[tuple[str, Pointer | Strided]]:
    if isinstance(type_, (Pointer, Strided)):
        yield path, type_
    elif isinstance(type_, Struct) and is_class(type_):
        for field in type_.fields:
            yield from _arrays_in(f"{path}.{field.name}", field.type)
    elif isinstance(type_, Vector) and not isinstance(type_.element, Scalar):
        for index in range(type_.count):
            yield from _arrays_in(f"{path}[{index}]", type_.element)


def from_builds(info: EntryPointInfo, implementation: Implementation, arguments: dict[str, Any]) -> str | None:
    """The first of the choosing arrays that is given decides."""
    first_build = implementation.builds[0]
    given = {
        path: value
        for field in first_build.signature.parameters
        for path, _, value in leaves(slot_for(field), arguments.get(field.name), field.name)
    }
    for path, array in choosing_arrays(implementation.builds).items():
        dtype = devices.dtype_of(unwrapped(given.get(path)))
        if dtype is None or dtype == dtypes.RECORDS:
            continue
        if not _is_void(array):
            is_the_dtype_itself = isinstance(array.element, Scalar) and array.element.dtype == first_build.variant.dtype
            return dtype if is_the_dtype_itself else dtypes.PARTS.get(dtype, dtype)
        if dtype not in info.axes.dtypes:  # No later check would catch a wrong choice.
            raise ArgumentError(
                f"{info.label}: {path} chooses the dtype variant, and is an array of {dtype}, which is none of "
                f"{', '.join(info.axes.dtypes)}. Choose one with .variant(dtype=...)"
            )
        return dtype
    return None


def from_spelling(implementation: Implementation, dtype: str) -> str:
    """With nothing built. A complex array chooses a complex T for `T*`, and a real one for `complex<T>*`."""
    declaration = implementation.declaration
    spelling = next(each.type.spelling for each in declaration.parameters if each.name == implementation.dtype_from)
    name, bracket, arguments = spelling.partition("<")
    element = arguments.partition(",")[0] if bracket and stands_for_an_array(name) else spelling
    names_of_dtype = {"LUX_DTYPE", *(parameter.name for parameter in declaration.template_parameters)}
    is_the_dtype_itself = element.removeprefix("const ").rstrip("*> ") in names_of_dtype
    return dtype if is_the_dtype_itself else dtypes.PARTS.get(dtype, dtype)


def stands_for_an_array(spelling: str) -> bool:
    """Going by its text alone."""
    name, _, _ = spelling.partition("<")
    return "TensorAccessor" in name or name.endswith(("TensorInfo", "mdspan"))
