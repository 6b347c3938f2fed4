"""Finds the library of a call's arrays. PyTorch and JAX get to see the call first, and any other runs at once."""

import sys
from typing import Any

from ..backends import devices
from ..interop import host, resident
from ..interop.view import describe
from ..model.errors import ArgumentError
from .libraries import ArrayLibrary, CupyArrays, DeviceArrays, NumpyArrays
from .runner import Runner
from .tables.info import Call


def call(runner: Runner, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """Run a call in the library of its first array that is not NumPy's."""
    given = Call(runner.op, args, keywords)
    first = next((name for name, array in given.arrays.items() if not host.is_array(array)), None)
    if first is None:
        return runner.run(given, NumpyArrays())
    array = given.arrays[first]
    if _is_of("torch", "Tensor", array):
        from . import torch

        return torch.call(runner, given, first)
    if _is_of("jax", "Array", array):
        from . import jax

        return jax.call(runner, given, first)
    library = _library_of(runner.op.label, first, array)
    library.check_owns(runner.op.label, given.arrays, first)
    return runner.run(given, library)


def _is_of(library: str, class_name: str, value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get(library), class_name, ()))


def _library_of(label: str, name: str, array: Any) -> ArrayLibrary:
    if _is_of("cupy", "ndarray", array):
        return CupyArrays(array.data.device_id)
    if location := resident.place_of(array):
        return DeviceArrays(devices.open_device(*location))
    need = "an array of PyTorch, JAX, CuPy or NumPy, or a lux.DeviceArray"
    raise ArgumentError(f"{label}: {name} needs {need}; got {describe(array)}")
