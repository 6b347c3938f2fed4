"""What runs in a worker. Jobs and their outcomes are plain values, so a worker can be anywhere."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from lux_runtime.backends import devices
from lux_runtime.compiler import cached, readers
from lux_runtime.model.compilation import Compiled, Request
from lux_runtime.model.errors import BackendUnavailable, CompileError, LuxError

from ..errors import BuildError
from . import batches


@dataclass(frozen=True)
class Outcome:
    compiled: Compiled | None = None  # None with no error: cancelled, since its file has failed already.
    error: LuxError | None = None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Job:
    request: Request
    compiler: str  # With `key`, it shows whether a worker would make what this machine would.
    key: str

    @property
    def path(self) -> str:
        return self.request.sources.main


def compile(batch: Sequence[Job]) -> list[Outcome]:
    outcomes, failed = [], set[str]()
    with batches.compiler_for([job.request for job in batch]) as compiler:
        for job in batch:
            outcomes.append(Outcome() if job.path in failed else _compile(job, compiler))
            if outcomes[-1].error:
                failed.add(job.path)
    return outcomes


def _compile(job: Job, compiler: Callable[[Request], Compiled]) -> Outcome:
    try:
        here = readers.get(job.request.file_type).compiler(job.request)
    except BackendUnavailable as error:
        here = f"none ({error})"
    if here != job.compiler:
        return Outcome(error=BuildError(f"a worker's compiler is {here}, and this machine's is {job.compiler}"))
    if cached.key_of(job.request, here) != job.key:
        return Outcome(error=BuildError("a worker has another version of hatch-lux than this machine"))
    try:
        return Outcome(compiler(job.request))
    except BackendUnavailable as error:
        return Outcome(error=BuildError(str(error)))
    except CompileError as error:
        return Outcome(error=error)


def adapter() -> tuple[bool, str]:
    """Whether pipelines can be made here, and on what or why not."""
    try:
        return True, devices.open_device("webgpu").name
    except BackendUnavailable as error:
        return False, str(error)


def validate(compiled: Compiled, path: str) -> Outcome:
    from lux_runtime.backends.webgpu import pipeline

    device = devices.open_device("webgpu").native
    notes, fitting = [], []
    for signature in compiled.signatures:
        try:
            pipeline.check_fits(device, signature, signature.name)
            fitting.append(signature)
        except BackendUnavailable as error:  # Other adapters may take it.
            notes.append(f"{path}: warning: not validated: {error}")
    try:
        module = pipeline.shader(device, compiled, path) if fitting or not notes else None
        for signature in fitting:
            pipeline.create(device, module, compiled, signature, path)
    except BackendUnavailable as error:
        notes.append(f"{path}: warning: not validated: {str(error).splitlines()[0]}")
    except CompileError as error:
        return Outcome(error=error)
    return Outcome(compiled, notes=tuple(notes))
