"""Finds the library of a call's arrays. PyTorch and JAX get to see the call first, and any other runs at once."""

from typing import Any

from ..backends import devices
from ..interop import cuda_objects, host, resident
from ..interop.view import describe
from ..launch import scope
from ..model.errors import ArgumentError
from .definition import Definition
from .libraries import ArrayLibrary, CupyArrays, DeviceArrays, NumpyArrays, is_foreign
from .placeholders import Placeholder
from .symbols import check_is_open


def call(definition: Definition, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """Run a call in the library of its first array that is not NumPy's. In the body of a function, record it."""
    if trace := scope.current_trace():
        return trace.call(definition, args, keywords)
    given = definition.read(args, keywords)
    if any(map(is_foreign, given.arrays.values())):
        from . import foreign

        return foreign.call(definition, given, call)
    first = next((name for name, array in given.arrays.items() if not host.is_array(array)), None)
    if first is None:
        return definition.run(given, NumpyArrays())
    array = given.arrays[first]
    library_name = cuda_objects.library_of(array)
    if library_name == "torch":
        from . import torch

        return torch.call(definition, given, first)
    if library_name == "jax":
        from . import jax

        return jax.call(definition, given, first)
    library = library_of(definition.label, first, array)
    library.check_owns(definition.label, given.arrays, first)
    return definition.run(given, library)


def library_of(label: str, name: str, array: Any) -> ArrayLibrary:
    if cuda_objects.library_of(array) == "cupy":
        return CupyArrays(array.data.device_id)
    if location := resident.place_of(array):
        return DeviceArrays(devices.open_device(*location))
    if type(array) is Placeholder:
        check_is_open(None)
    if type(array).__name__ == Placeholder.__name__:
        raise ArgumentError(f"{label} cannot be called in the body of a function of another package")
    need = "an array of PyTorch, JAX, CuPy or NumPy, or a lux.DeviceArray"
    raise ArgumentError(f"{label}: {name} needs {need}; got {describe(array)}")
