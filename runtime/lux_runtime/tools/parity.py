"""Every variant on every backend, against its reference."""

from __future__ import annotations

from .. import backends
from .. import compiler as languages
from ..backends.host import Reference, call_with, resolve_function
from ..launch.values import is_host_array
from ..model import dtypes
from ..model.errors import BackendUnavailable, LuxError, ParityError
from ..model.record import Record
from ..package.registry import family_names, load_family

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence
    from types import ModuleType
    from typing import Any

    from ..launch.kernel import Kernel
    from ..model.description import Entry
    from ..model.signature import Variant
    from ..package.family import Family

# (rtol, atol). Other dtypes must match exactly.
TOLERANCES = {"float16": (2e-3, 1e-3), "bfloat16": (1.6e-2, 1e-2), "float32": (1e-5, 1e-6), "float64": (1e-12, 1e-13)}
_GUARD_ELEMENTS = 4096
_POISON = 0x6B  # As a float it is huge but finite, so that it survives arithmetic that NaN would hide.


class Case:
    """One launch for `verify`: host arguments and launch options, as in a call."""

    def __init__(self, *args: Any, **options: Any) -> None:
        self.args = args
        self.options = options


class Result(Record):
    kernel: str
    variant: str
    backend: str
    status: str  # "pass", "fail" or "untried"
    error: float | None = None  # The largest absolute difference.
    detail: str = ""  # The device of a pass, the cause of anything else.
    digest: str = ""


def verify(module: ModuleType | str, backends: Sequence[str] | None = None) -> list[Result]:
    """Check a generated package, as `lux verify` does. Raises ParityError on a mismatch."""
    results = list(run(module if isinstance(module, str) else module.__name__, backends))
    if failed := [result for result in results if result.status == "fail"]:
        raise ParityError(f"{len(failed)} of {len(results)} checks failed:\n{table(failed)}")
    return results


def table(results: Sequence[Result]) -> str:
    rows = [("kernel", "variant", "backend", "result", "max error", "")]
    for it in results:
        error = "" if it.error is None else f"{it.error:.1e}"
        rows.append((it.kernel, it.variant, it.backend, it.status, error, it.detail.partition("\n")[0]))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def run(package: str, only: Sequence[str] | None = None) -> Iterator[Result]:
    for name in only or ():
        backends.check_name(name)
    for name in family_names(package):
        family = load_family(package, name)
        for entry in family.description.entries:
            # A backend runs its first implementation.
            firsts = {languages.FORMATS[it.format].backend: it for it in reversed(entry.implementations)}
            launched = [it for it in backends.NAMES if it in firsts and firsts[it].declaration.stage == "compute"]
            for variant in entry.axes.variants(entry.name):
                for backend in (it for it in launched if not only or it in only):
                    row = Result(f"{name}.{entry.name}", str(entry.axes.choice(variant)), backend, "untried")
                    yield _try(family, entry, variant, row.replace(digest=firsts[backend].digest))


def _try(family: Family, entry: Entry, variant: Variant, row: Result) -> Result:
    if not entry.reference or not entry.cases:
        return row.replace(detail="it needs a reference and cases in its table")
    try:
        kernel = family.entry_point(entry.name)._with(variant).load(row.backend)
        dtype = dtypes.to_numpy(variant.dtype) if variant.dtype else None
    except (BackendUnavailable, ImportError) as error:
        return row.replace(detail=str(error))
    except LuxError as error:
        return row.replace(status="fail", detail=str(error))
    import numpy

    worst, count = 0.0, 0
    try:
        reference = Reference(family, entry, variant)
        offered = {**reference.keywords(), "dtype": dtype, "rng": numpy.random.default_rng(0)}
        for count, case in enumerate(call_with(resolve_function(entry.cases), (), offered), 1):
            args, options = case if isinstance(case, tuple) else (case.args, case.options)
            difference, problem = _compare(kernel, reference, tuple(args), options)
            worst = max(worst, difference)
            if problem:
                return row.replace(status="fail", error=worst, detail=f"case {count}: {problem}")
    except Exception as error:  # The author's cases and reference run in here.
        return row.replace(status="fail", detail=f"{type(error).__name__}: {error}")
    if not count:
        return row.replace(detail=f"{entry.cases} gave no cases")
    return row.replace(status="pass", error=worst, detail=kernel._device.name)


def _copies(args: Sequence[Any]) -> list[Any]:
    """An array that is given twice stays one array."""
    made = {id(value): value.copy() for value in args if is_host_array(value)}
    return [made.get(id(value), value) for value in args]


def _poison_like(array: Any, count: int) -> Any:
    import numpy

    return numpy.full(count * array.itemsize, _POISON, numpy.uint8).view(array.dtype)


def _same(first: Any, second: Any) -> Any:
    """Bit for bit, element by element, flattened."""
    import numpy

    bits = [numpy.frombuffer(array.tobytes(), numpy.uint8).reshape(-1, array.itemsize) for array in (first, second)]
    return (bits[0] == bits[1]).all(axis=1)


def _poisoned(
    reference: Reference, args: Sequence[Any], options: Any, outputs: list[int], expected: list[Any]
) -> list[Any]:
    """The arguments, with poison wherever the reference writes without reading. An accumulator keeps its start."""
    import numpy

    def outcome(inputs: Sequence[Any]) -> list[Any]:
        with numpy.errstate(all="ignore"):
            return _expected(reference, inputs, options)

    inputs = _copies(args)
    for index in outputs:
        trial = _copies(inputs)
        flat = trial[index].reshape(-1)
        flat[:] = _poison_like(flat, flat.size)
        try:
            was_read = ~_same(outcome(trial)[index], expected[index])
            flat[was_read] = inputs[index].reshape(-1)[was_read]
            again = outcome(trial)
        except (LookupError, ValueError, OverflowError):
            continue  # The reference reads this array, and poison is no valid input.
        if all(_same(again[other], expected[other]).all() for other in outputs):
            inputs = trial
    return inputs


def _expected(reference: Reference, args: Sequence[Any], options: Any) -> list[Any]:
    copies = _copies(args)
    reference.call(copies, options)
    return copies


def _compare(kernel: Kernel, reference: Reference, args: tuple[Any, ...], options: Any) -> tuple[float, str]:
    import numpy

    kernel.bind(*args, **options)  # A case that does not fit the kernel should say so, before anything else trips.
    parameters = kernel.parameters
    outputs = [index for index, it in enumerate(parameters) if it.writable and is_host_array(args[index])]
    expected = _expected(reference, args, options)
    for parameter, given, after in zip(parameters, args, expected, strict=True):
        is_output = any(given is args[index] for index in outputs)
        if is_host_array(given) and not is_output and not _same(given, after).all():
            return 0.0, f"the reference writes {parameter.name}, which the kernel declares read-only"
    inputs = _poisoned(reference, args, options, outputs, expected)
    # A kernel that measures its buffers would take a guard band for data. WebGPU confines it anyway.
    banded = [] if kernel._signature.measures_arrays else [at for at in outputs if parameters[at].kind == "buffer"]
    bands = {}
    for index in banded:
        array = inputs[index]
        band = _poison_like(array, _GUARD_ELEMENTS * max(1, parameters[index].size // array.itemsize))
        bands[id(array)] = numpy.concatenate([array.reshape(-1), band])
    actual = [bands.get(id(value), value) for value in inputs]
    kernel(*actual, **options)
    tolerances = TOLERANCES | {dtype: (rtol, atol) for dtype, rtol, atol in reference.entry.tolerances}
    worst = 0.0
    for index in outputs:
        name, want = parameters[index].name, expected[index].reshape(-1)
        got, band = numpy.split(actual[index].reshape(-1), [want.size])
        if (written := ~_same(band, _poison_like(band, band.size))).any():
            return worst, f"{written.sum()} elements were written past the end of {name}"
        if (unwritten := _same(got, _poison_like(got, got.size)) & ~_same(got, want)).any():
            count = f"{unwritten.sum()} of {got.size} elements"
            return worst, f"{count} of {name} were never written, from [{unwritten.argmax()}]"
        for field in want.dtype.names or (None,):
            pair = [(array[field] if field else array).reshape(-1) for array in (got, want)]
            difference, wrong = _differences(pair[0], pair[1], tolerances)
            worst = max(worst, difference)
            if wrong.any():
                at, count = int(wrong.argmax()), f"{wrong.sum()} of {wrong.size} elements"
                return worst, f"{count} differ: {name}[{at}] is {pair[0][at]}, not {pair[1][at]}"
    return worst, ""


def _differences(got: Any, want: Any, tolerances: dict[str, tuple[float, float]]) -> tuple[float, Any]:
    """The largest finite difference, and which elements are out of tolerance."""
    import numpy

    name = dtypes.name_of(want.real.dtype)
    wide = [array.astype(numpy.complex128 if array.dtype.kind == "c" else numpy.float64) for array in (got, want)]
    with numpy.errstate(invalid="ignore"):
        gaps = numpy.abs(wide[0] - wide[1])
    wrong = ~numpy.isclose(wide[0], wide[1], *tolerances[name], equal_nan=True) if name in tolerances else got != want
    return float(gaps[numpy.isfinite(gaps)].max(initial=0.0)), wrong
