"""Which library a call is of. PyTorch and JAX get to see it first, and any other runs at once."""

from __future__ import annotations

import sys

from ..backends import devices
from ..interop import host, resident
from ..interop.view import describe
from ..model.errors import ArgumentError
from .libraries import CupyArrays, DeviceArrays, Library, NumpyArrays

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .interface import Call
    from .runner import Runner

    Entrance = Callable[[Runner, Call, Any], Any]  # It is given the library too.


def call(runner: Runner, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """The first array that is not NumPy's tells the library."""
    given = runner.read_call(args, keywords)
    first = next((name for name, array in given.arrays.items() if not host.is_array(array)), None)
    if first is None:
        return runner.run(given, NumpyArrays())
    library, entrance = _library_of(runner.op.label, first, given.arrays[first])
    library.check_owns(runner.op.label, given.arrays, first)
    return entrance(runner, given, library) if entrance else runner.run(given, library)


def _is_of(library: str, class_name: str, value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get(library), class_name, ()))


def _library_of(label: str, name: str, array: Any) -> tuple[Library, Entrance | None]:
    if _is_of("torch", "Tensor", array):
        from .torch import entrance, tensors

        return tensors.Tensors(array.device), entrance.call
    if _is_of("jax", "Array", array):
        from .jax import tracing

        return tracing.JaxArrays(), tracing.call
    if _is_of("cupy", "ndarray", array):
        return CupyArrays(array.data.device_id), None
    if place := resident.place_of(array):
        return DeviceArrays(devices.open_device(*place)), None
    need = "an array of PyTorch, JAX, CuPy or NumPy, or a lux.DeviceArray"
    raise ArgumentError(f"{label}: {name} needs {need}; got {describe(array)}")
