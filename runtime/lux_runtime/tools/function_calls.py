"""Compares the calls that `cases` gives for a function with its NumPy reference.

The calls are on device arrays, since a kernel's stray write into the copy of a host array would never come back.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy

from ..backends import BACKENDS, WITH_KERNELS, devices
from ..backends.arrays import to_device
from ..interop import host
from ..interop.view import describe, with_replaced
from ..model import dtypes
from ..model.errors import ArgumentError, BackendUnavailable, LuxError
from ..ops.call import as_outputs
from ..ops.definition import Definition
from ..ops.libraries import ArrayLibrary, DeviceArrays
from ..ops.tables.binding import is_floating
from ..package.options import options
from .case import Case
from .comparison import POISON, Finding, Tolerances, compare_output, poison, same_bits
from .launches import launch
from .results import DEFAULT_TOLERANCES, REFERENCE, Result

Cases = Iterable[Any] | Callable[..., Iterable[Any]]

_POISONS = (POISON, POISON | 0x80)  # One of each sign, so that neither a minimum nor a maximum can hide it.


def results(
    op: Definition,
    backends: Sequence[str] | None,
    reference: Callable[..., Any],
    cases: Cases,
    given: Mapping[str, Any],
) -> Iterator[Result]:
    """Yield a result for each case on each backend. `given` has the author's tolerances."""
    tolerances = DEFAULT_TOLERANCES | {dtypes.parse(dtype): _rtol_and_atol(value) for dtype, value in given.items()}
    for number, case in enumerate(_listed(cases), 1):
        expectation = _Expectation(op, reference, case, tolerances)
        for backend in backends or WITH_KERNELS:
            untried = Result(kernel=op.name, variant=f"case {number}", backend=backend, status="untried")
            yield _result(untried, expectation)


def _rtol_and_atol(value: Any) -> tuple[float, float]:
    if isinstance(value, (int, float)):
        return value, value
    if not isinstance(value, dict) or value.keys() - {"rtol", "atol"}:
        raise ArgumentError(f"a tolerance needs a number, or a dict of rtol and atol; got {value!r}")
    return value.get("rtol", 0), value.get("atol", 0)


def _listed(cases: Cases) -> Iterator[Case]:
    if callable(cases):
        takes_rng = "rng" in inspect.signature(cases).parameters
        cases = cases(rng=numpy.random.default_rng(0)) if takes_rng else cases()
    for case in cases:
        if isinstance(case, tuple) and len(case) == 2 and isinstance(case[1], dict):
            yield Case(*case[0], **case[1])
        elif hasattr(case, "options"):  # It may be of another copy of the runtime.
            yield case
        else:
            raise ArgumentError(f"cases needs to give lux.Case objects; got {describe(case)}")


def _result(untried: Result, expectation: _Expectation) -> Result:
    has_checks = bool(BACKENDS[untried.backend].emulates)
    tried = untried.replace(path="the function", compared_with=REFERENCE, is_checked=has_checks)
    try:
        device = devices.open_device(untried.backend)
        with options(backend=untried.backend, check=True):
            findings = [finding for byte in _POISONS for finding in expectation.compare(_Poisoned(device, byte))]
    except BackendUnavailable as error:
        return untried.replace(detail=str(error))
    except Exception as error:  # The author's body runs in here.
        detail = str(error) if isinstance(error, LuxError) else f"{type(error).__name__}: {error}"
        return tried.replace(status="fail", detail=detail)
    largest = max((difference for difference, _ in findings), default=0.0)
    problem = next((problem for _, problem in findings if problem), "")
    return tried.replace(status="fail" if problem else "pass", error=largest, detail=problem or device.name)


class _Poisoned(DeviceArrays):
    """Device arrays that are made full of one byte."""

    def __init__(self, device: Any, byte: int) -> None:
        super().__init__(device)
        self._byte = byte

    def for_tracing(self) -> ArrayLibrary:
        return DeviceArrays(self.device)

    def empty(self, shape: tuple[int, ...], dtype: str) -> Any:
        return to_device(poison(dtypes.to_numpy(dtype), shape, self._byte), self.device.backend)

    def copy_of(self, array: Any) -> Any:
        """Copy a host array with its strides, and with poison between its elements."""
        if array.flags.c_contiguous:
            return to_device(array, self.device.backend)
        start, nbytes = host.extent(array)
        strides = tuple([stride // array.itemsize for stride in array.strides])
        first = dtypes.parse(array.dtype), array.ctypes.data - start
        view = self.part(self.empty((nbytes,), "uint8"), first, array.shape, strides)
        view.write(array)
        return view


class _Expectation:
    """What the reference makes of one case: its outputs, and the arguments as it leaves them."""

    def __init__(self, op: Definition, reference: Callable[..., Any], case: Case, tolerances: Tolerances) -> None:
        self._op = op
        self._case = case
        self._tolerances = tolerances
        self._before = op.read(case.args, case.options).arrays
        copies = {}
        for name, array in self._before.items():
            if not host.is_array(array):
                raise ArgumentError(f"{op.label}: a case needs a NumPy array for {name}; got {describe(array)}")
            copies[id(array)] = array.copy()
            copies[id(array)].flags.writeable = op.writes(name)
        args, keywords = with_replaced((case.args, case.options), lambda value: copies.get(id(value), value))
        self._outputs = as_outputs(reference(*args, **keywords))
        self._after = {name: copies[id(array)] for name, array in self._before.items()}

    def compare(self, library: _Poisoned) -> Iterator[Finding]:
        """Run the function by the checked path, which must not learn a fast one from these arrays."""
        op, backend = self._op, library.device.backend
        call = op.read(self._case.args, self._case.options | {"backend": backend})
        arrays = {name: library.copy_of(array) for name, array in self._before.items()}
        call.arrays = dict(arrays)
        run = op.prepared(call, library)
        launch(backend, lambda: run.execute(written=[]))

        for name, array in arrays.items():
            if op.writes(name):
                yield from compare_output(name, array.numpy(), self._after[name], self._tolerances)
            elif not same_bits(array.numpy(), self._before[name]).all():
                yield 0.0, f"it writes {name}, which is not in `mutates`"
        outputs = as_outputs(run.result)
        if len(outputs) != len(self._outputs):
            yield 0.0, f"it returns {len(outputs)} values, and the reference {len(self._outputs)}"
            return
        for position, (actual, expected) in enumerate(zip(outputs, self._outputs, strict=True)):
            name = op.output_names[position] if len(outputs) == len(op.output_names) else f"result[{position}]"
            yield from self._compare_output(name, actual, expected)

    def _compare_output(self, name: str, actual: Any, expected: Any) -> Iterator[Finding]:
        if actual is not None and expected is not None:
            expected = _narrowed(numpy.asarray(expected), actual.dtype)
        if _type_of(actual) != _type_of(expected):
            yield 0.0, f"{name} is {_type_of(actual)}, and the reference gives {_type_of(expected)}"
        elif actual is not None:
            yield from compare_output(name, actual.numpy(), expected, self._tolerances)


def _type_of(array: Any) -> str:
    return "None" if array is None else f"{array.dtype}{list(array.shape)}"


def _narrowed(array: Any, dtype: Any) -> Any:
    """Give an output's dtype to what the reference has worked out in 64 bits. An integer must keep its value."""
    if array.dtype == numpy.int64 and dtype.kind in "iu":
        can_narrow = numpy.array_equal(array.astype(dtype), array)
    else:
        widest = numpy.complex128 if dtype.kind == "c" else numpy.float64
        can_narrow = array.dtype == widest and is_floating(dtypes.parse(dtype))
    return array.astype(dtype) if can_narrow else array
