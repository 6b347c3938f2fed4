"""One run of NVRTC for many variants of a template, so that the file is read once for all of its instances.

Each variant still goes through the whole front end, and only the run that it asks for is answered from here.
Runs can be joined if they differ in nothing but their probes, and in macros that only the probes use.

The first variant of each kind runs alone, and then serves as the control: it comes last in each joint run, whose
results count only if that one's is the same again. Whatever is in doubt runs alone, so a result does not depend on
the variants beside it, and an error is its own variant's.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import NamedTuple

from lux_runtime.model.compilation import Compiled, Request, Sources
from lux_runtime.model.errors import LuxError

from ..cuda import front_end
from ..cuda.reflect import probe
from ..cuda.scan.scanner import unnamed_macros
from ..cuda.toolchain import compilers, diagnostics
from ..cuda.toolchain.compilers import MAIN, NvrtcPass, Output
from . import ptx_slices

_MAX_PTX_BYTES = 8 << 20  # Of one run. NVRTC needs about a hundred times as much memory.
_POISON = "@"  # No C++ and no #if can hold this, so a run fails if more than the probes use a macro with that body.


class _Common(NamedTuple):
    """What the variants of a joint run have in common."""

    files: tuple[tuple[str, str], ...]  # The main one ends where the probes begin.
    target: str
    options: tuple[str, ...]
    macro_names: tuple[str, ...]  # Those to which each variant gives its own body.


class _Own(NamedTuple):
    """What one variant adds to that."""

    macro_bodies: tuple[str, ...]
    probes: str


class _Control(NamedTuple):
    own: _Own
    output: Output


class _RunAskedFor(Exception):
    """Ends a compile that was begun only to see its first run. Its arguments are those of the `NvrtcPass`."""


class JointRuns:
    """The compiler of one batch, whose requests are compiled in their order. `run_alone` does each run of NVRTC."""

    def __init__(self, batch: Sequence[Request], run_alone: NvrtcPass) -> None:
        self._waiting = dict.fromkeys(batch)
        self._run_alone = run_alone
        self._first_runs: dict[Request, tuple[int, _Own] | None] = {}  # With the hash of what is common.
        self._controls: dict[_Common, _Control | None] = {}  # None if a joint run is of no use.
        self._outputs: dict[_Common, dict[_Own, Output | None]] = {}  # None for a variant that has to run alone.

    def compile(self, request: Request) -> Compiled:
        self._waiting.pop(request, None)
        return front_end.compile(request, first_pass=partial(self._run, request))

    def _run(self, request: Request, files: Mapping[str, str], target: str, options: Sequence[str]) -> Output:
        if compilers.is_debug(options):  # Debugging information cannot be cut.
            return self._run_alone(files, target, options)
        common, own = _divided(request, files, target, options)
        if common not in self._controls:
            output = self._run_alone(files, target, options)
            self._controls[common] = _Control(own, output) if _can_be_a_control(output, request.sources) else None
            self._outputs[common] = {own: output}
            return output
        outputs = self._outputs[common]
        if own not in outputs:
            outputs |= self._run_with_siblings(request, common, own)
        return outputs.get(own) or self._run_alone(files, target, options)

    def _run_with_siblings(self, request: Request, common: _Common, own: _Own) -> dict[_Own, Output | None]:
        """Return the outputs of a joint run of this variant and of those that are about to ask for the like."""
        control = self._controls[common]
        if control is None:
            return {}
        room = _MAX_PTX_BYTES // len(_code_in(control.output.ptx)) if control.output.ptx else None
        unanswered = (other for other in self._siblings(request, own) if other not in self._outputs[common])
        variants = list(dict.fromkeys([own, *islice(unanswered, room)]))
        if len(variants) == 1:
            return {}
        joint = self._run_alone(*_joined(common, [*variants, control.own]))
        outputs = _shares(joint, len(variants), control.output, request.sources)
        if outputs is None:
            self._controls[common] = None
            return {}
        return dict(zip(variants, outputs, strict=True))

    def _siblings(self, request: Request, own: _Own) -> Iterator[_Own]:
        """Yield the waiting variants whose first run is like this request's. They will likely need the same repairs."""
        first_run = self._first_run(request)
        if first_run is None or first_run[1] != own:  # Its probes have changed since, and theirs cannot be foreseen.
            return
        for other in self._waiting:
            is_a_variant = other.replace(specialization=request.specialization) == request
            others_run = self._first_run(other) if is_a_variant else None
            if others_run and others_run[0] == first_run[0]:
                yield others_run[1]

    def _first_run(self, request: Request) -> tuple[int, _Own] | None:
        if request not in self._first_runs:
            self._first_runs[request] = None
            try:
                with suppress(LuxError):  # Its compile will report that.
                    front_end.compile(request, first_pass=_stop)
            except _RunAskedFor as run:
                common, own = _divided(request, *run.args)
                self._first_runs[request] = hash(common), own
        return self._first_runs[request]


def _stop(files: Mapping[str, str], target: str, options: Sequence[str]) -> Output:
    raise _RunAskedFor(files, target, options)


def _divided(request: Request, files: Mapping[str, str], target: str, options: Sequence[str]) -> tuple[_Common, _Own]:
    definitions = [option.removeprefix("-D").partition("=") for option in options if option.startswith("-D")]
    bodies = {name: body for name, _, body in definitions}
    macros = {name: bodies[name] for name in sorted(unnamed_macros(request, bodies))}
    own_options = {f"-D{name}={body}" for name, body in macros.items()}
    other_options = [option for option in options if option not in own_options]
    text, start, probes = files[MAIN].rpartition(probe.START)
    common_files = {**files, MAIN: text + start}
    common = _Common(tuple(common_files.items()), target, tuple(other_options), tuple(macros))
    return common, _Own(tuple(macros.values()), probes)


def _joined(common: _Common, variants: Sequence[_Own]) -> tuple[dict[str, str], str, list[str]]:
    """Return the arguments of a run that has the probes of all these variants, each after its own macros."""
    options = list(common.options)
    differing = {}
    for index, name in enumerate(common.macro_names):
        bodies = [variant.macro_bodies[index] for variant in variants]
        if len(set(bodies)) > 1:
            differing[name] = bodies
        options.append(f"-D{name}={_POISON if name in differing else bodies[0]}")

    files = dict(common.files)
    for number, variant in enumerate(variants):
        files[MAIN] += _definitions({name: bodies[number] for name, bodies in differing.items()})
        files[MAIN] += ptx_slices.tagged(variant.probes, number)
    files[MAIN] += _definitions(dict.fromkeys(differing, _POISON))  # Templates are instantiated after that.
    return files, common.target, options


def _definitions(macros: Mapping[str, str]) -> str:
    return "".join(f"#undef {name}\n#define {name} {body}\n" for name, body in macros.items())


def _shares(joint: Output, count: int, control: Output, sources: Sources) -> list[Output | None] | None:
    """Return the output of each variant but the control, or None if the joint run does not bear that one out."""
    if not _has_a_log_for_all(joint, sources) or _errors(joint, sources) != _errors(control, sources):
        return None
    if joint.ptx is None or control.ptx is None:
        return [control] * count if joint.ptx == control.ptx else None
    *slices, last = ptx_slices.slices(compilers.without_unused_variables(joint.ptx), count + 1)
    if not last.has_own_kernel or _code_in(last.ptx) != _code_in(control.ptx):
        return None
    return [Output(joint.log, cut.ptx) if cut.frame == last.frame else None for cut in slices]


def _can_be_a_control(output: Output, sources: Sources) -> bool:
    # What the optimizer makes of a function that it does not inline depends on all of its callers in the run.
    has_functions = ".func " in compilers.without_probes(output.ptx or "")
    return not has_functions and _has_a_log_for_all(output, sources)


def _has_a_log_for_all(output: Output, sources: Sources) -> bool:
    """Tell whether the errors and the warnings of a run are the file's, and none is about one variant."""
    if output.ptx is not None:
        return not diagnostics.warns_of_an_instance(diagnostics.tidied(output.log, sources), dict(sources.files))
    paths = {location.path for error in _errors(output, sources) for location in error.trail}
    return bool(paths) and diagnostics.PROBE_FILE not in paths


def _errors(output: Output, sources: Sources) -> list[diagnostics.Error]:
    return diagnostics.errors_in(diagnostics.tidied(output.log, sources))


def _code_in(ptx: str) -> str:
    return compilers.without_probes(compilers.without_unused_variables(ptx))
