"""`Trial`: one variant on one backend. It loads the kernel, chooses what to compare it with, and gives the result."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from ..backends import BACKENDS, WITH_KERNELS, devices
from ..backends.reference import AuthorFunction
from ..launch import scope
from ..launch.kernel import Kernel, program_of
from ..model import dtypes
from ..model.description import EntryPointInfo, Implementation
from ..model.errors import BackendUnavailable, LuxError
from ..model.variants import Variant
from ..package.choice import Candidate, KernelQuery, files_to_try
from ..package.loading import resolve
from ..package.stored import StoredFamily
from .launches import TwinFailed
from .results import DEFAULT_TOLERANCES, NO_ANSWER, NOTHING_TO_COMPARE, REFERENCE, Result

if TYPE_CHECKING:
    from ..ops.tables.values import CallValues
    from .comparison import Comparisons, Oracle


def file_on(info: EntryPointInfo, backend: str) -> Implementation | None:
    """Return the file that a backend runs, which is the first that it can."""
    return files_to_try(info, KernelQuery(Variant(info.name), backend=backend))[0][1]


class Trial:
    def __init__(self, family: StoredFamily, info: EntryPointInfo, variant: Variant, backend: str) -> None:
        file = file_on(info, backend)
        assert file is not None
        self._family = family
        self._info = info
        self._variant = variant
        self._file = file
        self._has_checks = bool(BACKENDS[backend].emulates)
        self._tolerances = DEFAULT_TOLERANCES | {name: (rtol, atol) for name, rtol, atol in info.tolerances}
        self.untried = Result(
            kernel=f"{info.family}.{info.name}",
            variant=str(info.axes.specialize(variant)),
            backend=backend,
            status="untried",
            digest=file.digest,
            path=file.path,
        )

    def run(self) -> Result:
        info, untried = self._info, self.untried
        if not (info.cases or info.contract):
            return untried.replace(detail=NOTHING_TO_COMPARE)
        if not (info.reference or self._has_checks or self._twin_backends()):
            return untried.replace(detail=self._lacks_with_no_answer())
        try:
            if self._variant.dtype:
                dtypes.to_numpy(self._variant.dtype)
            kernel = self._load(untried.backend)
        except ImportError as error:
            return untried.replace(detail=str(error))
        except BackendUnavailable as error:
            return untried.replace(detail=str(error), is_required=self._has_checks and not self._is_ruled_out())
        except LuxError as error:
            return untried.replace(status="fail", detail=str(error))
        if info.reference:
            return self._compare(kernel, self._reference(kernel), REFERENCE)
        return self._compare_with_a_twin(kernel)

    def drawn_calls(self) -> Iterator[CallValues]:
        """Yield calls that the op's contract allows, and that choose this variant."""
        import numpy

        from .op_calls import drawn_calls

        kernel = self._load(self.untried.backend)
        return drawn_calls(kernel, self._info, self._variant, numpy.random.default_rng(0))

    def problem_in_place(self) -> str:
        """Test only `may_alias`, which needs nothing to compare with. Return what is wrong, if anything is."""
        import numpy

        from .op_calls import compare_in_place

        if self._has_aliases():
            kernel, rng = self._load(self.untried.backend), numpy.random.default_rng(0)
            for case, (_, problem) in compare_in_place(kernel, self._info, self._variant, rng, self._tolerances):
                if problem:
                    return f"{case}: {problem}"
        return ""

    def _lacks_with_no_answer(self) -> str:
        """Say that there is nothing to compare with, and also if the machine lacks the backend."""
        try:
            devices.open_device(self.untried.backend)
        except BackendUnavailable as error:
            return f"{NO_ANSWER}, and {error}"
        return NO_ANSWER

    def _has_aliases(self) -> bool:
        outputs = self._info.contract.outputs if self._info.contract else ()
        return BACKENDS[self.untried.backend].takes_aliases and any(spec.aliases for spec in outputs)

    def _query(self, backend: str) -> KernelQuery:
        variant = self._variant.replace(profile=scope.current().profile)
        return KernelQuery(variant=variant, backend=backend, is_named=True, wants_checks=True)

    def _load(self, backend: str) -> Kernel:
        return resolve(self._family, self._info, self._query(backend)).kernel_or_error()

    def _is_ruled_out(self) -> bool:
        """Tell whether the table keeps this variant off the backend, as a guard does, whatever the machine has."""
        backend = self.untried.backend
        try:
            device = devices.open_device(backend)
        except BackendUnavailable:
            return False
        try:
            Candidate(self._info, self._query(backend), backend, self._file).check(device)
        except BackendUnavailable:
            return True
        return False

    def _twin_backends(self) -> list[str]:
        """Return the backends that run another file, which takes the same calls."""
        backends = []
        for backend in WITH_KERNELS:
            twin = file_on(self._info, backend)
            if twin is None or twin is self._file:
                continue
            # A case gives its arguments by position, so it means the same only to twins that have the same names.
            if not self._info.cases or _parameter_names(twin) == _parameter_names(self._file):
                backends.append(backend)
        return backends

    def _compare_with_a_twin(self, kernel: Kernel) -> Result:
        """Use the first twin that runs. With none, only a backend that has checks can still tell something."""
        reasons = []
        for backend in self._twin_backends():
            try:
                twin = self._load(backend)
                return self._compare(kernel, twin, f"{program_of(twin).info.path} on {backend}")
            except (LuxError, TwinFailed) as error:
                reasons.append(f"{backend}: {error}")
        if self._has_checks:
            return self._compare(kernel, None, "")
        return self.untried.replace(detail=f"it has no reference, and no twin ran ({'; '.join(reasons)})")

    def _compare(self, kernel: Kernel, oracle: Oracle, compared_with: str) -> Result:
        """Run the calls. The first problem ends them."""
        path = program_of(kernel).info.path  # A backend may pass over its first file, as the CPU does a cubin.
        digest = next(file.digest for file in self._info.implementations if file.path == path)
        tried = self.untried.replace(path=path, digest=digest, compared_with=compared_with, is_checked=self._has_checks)
        differences = []
        try:
            for case, (difference, problem) in self._comparisons(kernel, oracle):
                differences.append(difference)
                if problem:
                    return tried.replace(status="fail", error=max(differences), detail=f"{case}: {problem}")
        except TwinFailed:
            raise
        except Exception as error:  # The author's cases run in here.
            return tried.replace(status="fail", detail=f"{type(error).__name__}: {error}")
        if differences:
            largest = max(differences) if compared_with else None
            return tried.replace(status="pass", error=largest, detail=program_of(kernel).device.name)
        if self._info.cases:
            return self.untried.replace(detail=f"{self._info.cases} gave no cases")
        return self.untried.replace(detail="no shape that was drawn is one for this variant")

    def _comparisons(self, kernel: Kernel, oracle: Oracle) -> Comparisons:
        import numpy

        from .given_cases import compare_cases
        from .op_calls import compare_drawn_calls, compare_in_place, compare_independent_rows

        info, variant, tolerances = self._info, self._variant, self._tolerances
        rng = numpy.random.default_rng(0)
        if info.cases:
            dtype = dtypes.to_numpy(variant.dtype) if variant.dtype else None
            cases = self._author_function(info.cases).call((), dtype=dtype, rng=rng)
            yield from compare_cases(kernel, oracle, cases, tolerances)
        else:
            yield from compare_drawn_calls(kernel, oracle, info, variant, rng, tolerances)
        if info.contract and info.contract.independent:
            yield from compare_independent_rows(kernel, info, variant, rng, tolerances)
        if self._has_aliases():
            yield from compare_in_place(kernel, info, variant, rng, tolerances)

    def _reference(self, kernel: Kernel) -> AuthorFunction:
        info = self._info
        names: Sequence[str] = [parameter.name for parameter in kernel.parameters]
        if info.cases and len(info.order) == len(names):
            names = info.order
        return self._author_function(str(info.reference), names)

    def _author_function(self, path: str, names: Sequence[str] = ()) -> AuthorFunction:
        return AuthorFunction(path, self._info.axes.specialize(self._variant).by_labels(), names)


def _parameter_names(file: Implementation) -> set[str]:
    return {parameter.name for parameter in file.parameters}
