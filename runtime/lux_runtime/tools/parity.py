"""`lux.verify`: every variant on every backend, against its reference or its twin. Or a function's cases likewise."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ..backends import BACKENDS, WITH_KERNELS, check_name
from ..model.description import EntryPointInfo
from ..model.errors import ArgumentError, ParityError
from ..model.triton import as_declared
from ..model.variants import Variant
from ..ops.op import Op, definition_of
from ..package.stored import load_families
from .results import Result, table, unverified
from .trial import Trial, file_on

if TYPE_CHECKING:
    from .function_calls import Cases


def verify(
    module: ModuleType | str | Op,
    backends: Sequence[str] | None = None,
    *,
    reference: Callable[..., Any] | None = None,
    cases: Cases | None = None,
    tolerances: Mapping[str, float | Mapping[str, float]] | None = None,
) -> list[Result]:
    """Compare each precompiled variant of a package with its reference or its twin, or a function with `reference`.

    Args:
        module: The generated package or its name, or else a `lux.function`.
        backends: The backends to try. With None, it tries all that run kernels. "cpu" runs CUDA's, with checks on.
        reference: For a function, the same in NumPy. It returns the outputs, and writes what is in `mutates`.
            It may give them in 64 bits.
        cases: For a function, its calls as `lux.Case`s, or a function that yields those and may take `rng`.
        tolerances: For a function, by dtype: a dict of "rtol" and "atol", or one number for both.

    Returns:
        A result for each variant or case on each backend. It has the `kernel`, `variant` and `backend`, a `status` of
        "pass" or "untried", the `path` that ran, what that was `compared_with`, whether it `is_checked` for bounds and
        races, the largest `error`, and as `detail` the device of a pass or the cause of anything else.

    Raises:
        ParityError: A check has failed, none could run, or a package's CUDA kernel ran on neither "cuda" nor "cpu".

    Example:
        lux.verify("mypkg._kernels", ["cpu"])
        lux.verify(double, reference=lambda x: 2 * x, cases=[lux.Case(numpy.ones(300, "float32"))])
    """
    if isinstance(module, (ModuleType, str)):
        if reference or cases or tolerances:
            raise ArgumentError("reference, cases and tolerances are for a function. A package has them in its tables")
        return _all_passed(list(run(module if isinstance(module, str) else module.__name__, backends)))
    if not isinstance(module, Op):
        raise ArgumentError(f"verify needs a package, its name, or a function of the same `lux`; got {module!r}")
    if reference is None or cases is None:
        raise ArgumentError(f"to verify {module.__name__}, give reference= and cases=")
    for backend in backends or ():
        check_name(backend)
    from .function_calls import results

    return _all_passed(list(results(definition_of(module), backends, reference, cases, tolerances or {})))


def _all_passed(results: list[Result]) -> list[Result]:
    failed = [result for result in results if result.status == "fail"]
    if failed:
        raise ParityError(f"{len(failed)} of {len(results)} checks failed:\n{table(failed)}")
    if all(result.status == "untried" for result in results):
        raise ParityError(f"nothing could be verified:\n{table(results)}")
    if message := unverified(results):
        raise ParityError(message)
    return results


def run(package: str, only: Sequence[str] | None = None) -> Iterator[Result]:
    """Yield each result. `lux verify` calls this in a package's runtime of any release, so its signature is fixed."""
    for trial in trials(package, only):
        yield trial.run()


def trials(package: str, only: Sequence[str] | None = None) -> Iterator[Trial]:
    """Yield each variant on each backend, the same on any machine. pytest's `--lux` calls this as `run` is called."""
    for backend in only or ():
        check_name(backend)
    for family in load_families(package):
        for name in family.entry_point_names():
            info = family.info(name)
            if info.is_triton:
                info = as_declared(info, info.contract)
            backends = _backends_of(info, only or WITH_KERNELS)
            for variant in _variants_of(info):
                yield from (Trial(family, info, variant, backend) for backend in backends)


def _backends_of(info: EntryPointInfo, wanted: Collection[str]) -> list[str]:
    backends = []
    for backend in WITH_KERNELS:
        file = file_on(info, backend)
        # A kernel that has no calls is listed once: under its own backend, if that is wanted.
        is_repeated = BACKENDS[backend].emulates in wanted and not (info.cases or info.contract)
        if backend in wanted and file and file.declaration.stage == "compute" and not is_repeated:
            backends.append(backend)
    return backends


def _variants_of(info: EntryPointInfo) -> list[Variant]:
    explicit = [build.variant for twin in info.implementations for build in twin.builds if build.is_explicit]
    built = [build.variant.replace(profile=None) for build in info.implementations[0].builds]  # Recorded ones too.
    listed = info.axes.variants(info.name)
    if explicit or built:  # A template whose table gives it no values has no other variant to try.
        parameters = info.implementations[0].declaration.template_parameters
        listed = [variant for variant in listed if not info.axes.specialize(variant).missing(parameters)]
    winners = []
    if info.timing and info.timing.thresholds:  # The candidates that lost are not shipped.
        winners = [variant for record in info.timing.thresholds for variant in record.variants]
        shipped = {build.variant for twin in info.implementations for build in twin.builds}
        listed = [variant for variant in listed if variant in shipped or not shipped]
    return list(dict.fromkeys((*listed, *explicit, *built, *winners)))
