"""A case's arrays on a device. Large ones are made there, and only samples of them come back."""

from collections import Counter
from math import prod
from threading import Lock
from typing import Any

import numpy

from lux_runtime.tools.op_calls import random_array

from .cases import Arguments, RandomArray, is_an_array
from .runtime import Runtime

_BLOCK_ELEMENTS = 65_537  # A prime, so that no two rows of a usual width are the same.
_WINDOW_ELEMENTS = 8192
_WINDOW_COUNT = 32
_BAND_ELEMENTS = 4096


class CaseArrays:
    """The inputs of one call, and the outputs and workspaces that all of its candidates share."""

    def __init__(self, runtime: Runtime, device: Any, arguments: Arguments, mutated: tuple[str, ...]) -> None:
        self._library_class = runtime.module("ops.libraries").DeviceArrays
        self._device = device
        self._bands: list[Any] = []  # The bytes that follow each array.
        self._given = {name: value for name, value in arguments.items() if is_an_array(value)}
        self.inputs = {name: self._empty(array.shape, array.dtype) for name, array in self._given.items()}
        self.arguments = arguments | self.inputs
        self.mutated = {name: self.inputs[name] for name in mutated if name in self.inputs}
        self._before: dict[str, Any] = {}  # A copy of each of those.
        self._made: dict[object, Any] = {}
        self._lock = Lock()

    def _empty(self, shape: tuple[int, ...], dtype: str) -> Any:
        """Make an array, with a band after it where kernels get bare addresses. A shader cannot pass its end."""
        empty = self._library_class(self._device).empty
        if not (self._device.has_cuda_addresses or self._device.reaches_host_memory):
            return empty(shape, dtype)
        size = prod(shape)
        banded = empty((size + _BAND_ELEMENTS,), dtype)
        self._bands.append(banded[size:].view("uint8"))
        return banded[:size].reshape(shape)

    def fill_inputs(self) -> None:
        """Give the inputs their values, which are the same each time."""
        rng = numpy.random.default_rng(0)
        lengths = [length for array in self._given.values() for length in array.shape]
        for name, given in self._given.items():
            array = self.inputs[name]
            if isinstance(given, RandomArray):
                _tile(array, random_array(rng, given.dtype, (min(array.size, _BLOCK_ELEMENTS),), lengths))
            else:
                array.write(numpy.ascontiguousarray(given))
        self._before = {name: array.copy() for name, array in self.mutated.items()}

    def restore(self) -> None:
        for name, array in self.mutated.items():
            array.write(self._before[name])

    def poison(self, byte: int) -> None:
        for array in (*self._made.values(), *self._bands):
            array.reshape(-1).view("uint8").fill(byte)

    def have_bands_of(self, byte: int) -> bool:
        return all((band.numpy() == byte).all() for band in self._bands)

    def library(self) -> Any:
        """Return the array library for one run. Its nth array of some type is that of every other run."""
        counts: Counter[object] = Counter()

        def empty(shape: tuple[int, ...], dtype: str) -> Any:
            counts[shape, dtype] += 1
            key = shape, dtype, counts[shape, dtype]
            with self._lock:
                if key not in self._made:
                    self._made[key] = self._empty(shape, dtype)
            return self._made[key]

        library = self._library_class(self._device)
        library.empty = empty
        library.for_tracing = self.library
        return library


def _tile(array: Any, block: Any) -> None:
    """Repeat a block through an array. Each copy on the device doubles what is done."""
    flat, done = array.reshape(-1), block.size
    flat[:done].write(block)
    while done < flat.size:
        count = min(done, flat.size - done)
        flat[done : done + count].write(flat[:count])
        done += count


def sample_of(array: Any) -> Any:
    """Copy an array to the host, or of a large one its start, its end and some windows between."""
    flat = array.reshape(-1)
    if flat.size <= _WINDOW_COUNT * _WINDOW_ELEMENTS:
        return flat.numpy()
    last = flat.size - _WINDOW_ELEMENTS
    between = numpy.random.default_rng(0).integers(0, last, _WINDOW_COUNT - 2)
    windows = [flat[start : start + _WINDOW_ELEMENTS].numpy() for start in (0, *sorted(between.tolist()), last)]
    return numpy.concatenate(windows)
