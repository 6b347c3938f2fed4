"""A unit: all that decides what one run of a compiler is given. It never changes; `repairs` make others from it."""

from __future__ import annotations

import re
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import NamedTuple, Protocol

from lux_runtime.model.compilation import Request
from lux_runtime.model.errors import CompileError

from ..text.pieces import Piece
from ..text.preprocessor import DirectiveLocation
from ..text.tokens import word_at
from . import differences, open_conditions
from .host_code import HostCode, cuts
from .include import dtype_spellings, shims
from .reflect import dwarf, explicit_instances, probe, selection
from .reflect.probe import Probe
from .scan.flattening import Changes, Flattening
from .scan.preprocessor_probe import PreprocessorProbe, Report, numbered_branches
from .scan.scanner import Scan
from .toolchain import diagnostics
from .toolchain.compilers import MAIN, Output, ptx_target
from .toolchain.diagnostics import Error

# This comes between the prelude and the user's file.
LIBRARY = f"{differences.KEEP_WARNINGS}\n{cuts.LIBRARY}{probe.LIBRARY}"


class RunInputs(NamedTuple):
    files: Mapping[str, str]
    target: str
    options: Sequence[str]  # Those that both compilers take.


class RunOutcome(NamedTuple):
    """A compiler's output, as read for one unit."""

    output: Output
    log: str  # Tidied, and without the report.
    errors: Sequence[Error]
    report: Report
    failure: CompileError | None  # There may be one even with PTX, if that calls code that was left out.
    ptx: str  # Empty if there is a failure.


class Compiler(Protocol):
    """NVRTC or nvcc, with what it needs beside the user's files. It never changes either."""

    def version(self) -> str: ...

    def has_host_compiler(self) -> bool: ...

    def prepare(self, unit: Unit) -> Unit:
        """Return a new unit with the cuts and changes that this compiler needs before its first run."""

    def rewrite(self, directive: Piece, text: str, scan: Scan) -> str:
        """Return the lines that it gets for a directive whose text is `text` so far."""

    def shims(self, request: Request) -> tuple[str, Mapping[str, str]]:
        """Return the text that precedes the user's file, and more headers by name."""

    def shimmed_headers(self) -> Collection[str]:
        """Return the headers whose real macros it does not see."""

    def with_more_shims(self, scan: Scan, outcome: RunOutcome) -> Compiler | None:
        """Return itself with the shims that a failed run has asked for, if there are any."""

    def run(self, request: Request, inputs: RunInputs) -> Output: ...

    def check(self, unit: Unit, raw_log: str) -> None:
        """Raise where this compiler misreads device code."""

    def context_of_classes(self, scan: Scan) -> Hashable:
        """Return all that shapes the file's classes."""


class Unit(NamedTuple):
    compiler: Compiler
    scan: Scan
    preprocessor_probe: PreprocessorProbe
    probes: tuple[Probe, ...]
    probed_undeclared: frozenset[str] = frozenset()  # The undeclared kernels that were given probes, which may fail.
    host_code: HostCode = HostCode()
    changes: Sequence[Changes] = ()  # Each is made whole, unless it touches host code that is cut, or an earlier one.
    forced_branches: Mapping[DirectiveLocation, bool] = {}  # To see whether device code depends on an open condition.

    @classmethod
    def start(cls, compiler: Compiler, scan: Scan) -> Unit:
        probes = (*selection.probes(scan), *explicit_instances.probes(scan))
        at_worst = open_conditions.Environment(scan.preprocessed.outside_headers, compiler.has_host_compiler())
        tested_names = {name for condition in open_conditions.find(scan, at_worst) for name in condition.names}
        branches = numbered_branches(scan.request.sources)
        preprocessor_probe = PreprocessorProbe(branches, scan.reading.macro_calls, sorted(tested_names))
        return compiler.prepare(cls(compiler, scan, preprocessor_probe, probes))

    def restarted(self, scan: Scan) -> Unit:
        """Start again from a better scan. Only the compiler's shims and the forced branches are kept."""
        return Unit.start(self.compiler, scan)._replace(forced_branches=self.forced_branches)

    def words_from_outside_the_text(self) -> list[str]:
        """Return the words of template arguments, the variant's macros and pragmas. They may name the file's things."""
        scan = self.scan
        texts = [probe.address + probe.body for probe in self.probes]
        texts += [expression for _, expression in scan.request.constants]
        texts += scan.macros.values()
        texts += scan.reading.pragma_words
        return re.findall(r"\w+", " ".join(texts))

    def inputs(self) -> RunInputs:
        scan, request = self.scan, self.scan.request
        changes = self.host_code.changes()
        for change in self.changes:
            if changes.keys().isdisjoint(change):
                changes |= change
        files = Flattening(scan, self.preprocessor_probe, self._rewrite).files(changes)
        prelude, headers = self.compiler.shims(request)
        main = (
            prelude
            + dtype_spellings.includes(request)
            + LIBRARY
            + files[MAIN]
            + self.preprocessor_probe.at_the_end()
            + probe.code(self.probes, scan.preprocessed.own_macros)
        )
        options = [f"-D{name}={body}" for name, body in scan.macros.items()]
        options += [f"-I{library.folder}" for library in request.sources.libraries]
        return RunInputs({**headers, **files, MAIN: main}, request.target, options)

    def _rewrite(self, directive: Piece, text: str) -> str:
        if self.forced_branches:
            text = open_conditions.forced(directive, text, self.forced_branches)
        elif directive.directive == "pragma" and word_at(directive.operands, 0).endswith("diag_suppress"):
            text = f"{text}\n{differences.KEEP_WARNINGS}"
        return self.compiler.rewrite(directive, text, self.scan)

    def run(self, inputs: RunInputs) -> Output:
        return self.compiler.run(self.scan.request, inputs)

    def read(self, output: Output) -> RunOutcome:
        request = self.scan.request
        report, log = self.preprocessor_probe.read(output.log)
        log = diagnostics.tidied(shims.as_written(log), request.sources)
        errors = diagnostics.errors_in(log)
        causes = self.host_code.causes(errors, output.ptx or log)
        if output.ptx is not None and not causes:
            return RunOutcome(output, log, errors, report, failure=None, ptx=output.ptx)
        failure = diagnostics.failure("" if output.ptx else log, request, causes)
        return RunOutcome(output, log, errors, report, failure, ptx="")

    def context_of_classes(self) -> Hashable:
        return self.compiler.context_of_classes(self.scan)

    def extra_run(self, probes: Sequence[Probe], more_options: Sequence[str], first_line: str = "") -> str:
        """Return the PTX of a run that only tells more about the parameters' types. Raises Unreadable."""
        files, target, options = self._replace(probes=tuple(probes)).inputs()
        files = {**files, MAIN: first_line + files[MAIN]}
        output = self.run(RunInputs(files, ptx_target(target), [*options, *more_options]))
        if output.ptx is None:
            outcome = self.read(output)
            reason = outcome.errors[0].summary if outcome.errors else outcome.log.partition("\n")[0]
            raise dwarf.Unreadable(f"with {' '.join(more_options)}, the file does not compile ({reason})")
        return output.ptx
