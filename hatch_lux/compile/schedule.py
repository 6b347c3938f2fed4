"""Run the compiles that the cache cannot answer, then validate what WebGPU will load."""

import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor, as_completed
from dataclasses import dataclass, field, replace

from lux_runtime.compiler import cached, disk_cache, readers
from lux_runtime.model.compilation import Request
from lux_runtime.model.errors import BackendUnavailable, CompileError

from ..errors import BuildError
from . import batches, jobs, workers
from .jobs import Job, Outcome

Say = Callable[[str], None]
_PROGRESS_EVERY_S = 2.0


@dataclass
class Results:
    outcomes: dict[Request, Outcome] = field(default_factory=dict)
    cache_hits: int = 0
    validation_note: str = ""


def run(requests: Mapping[Request, str | bool], say: Say) -> Results:
    """`requests` says for each whether to validate it: true, false or "auto"."""
    results = Results()
    waiting = {}
    for request in requests:
        try:
            compiler = readers.get(request.file_type).compiler(request)
        except BackendUnavailable as error:
            raise BuildError(f"cannot compile {request.sources.main}: {error}") from None
        key = cached.key_of(request, compiler)
        if compiled := cached.read(request, key):
            results.outcomes[request] = Outcome(compiled)
            results.cache_hits += 1
        else:
            waiting[request] = Job(request, compiler, key)
    with workers.local() as here:
        if waiting:
            with workers.for_compiling(here) as executor:
                # How many workers a cluster has is not ours to know, so there each job stands alone.
                split = batches.split(waiting, here.count if executor is here else len(waiting))
                _compile(executor, [[waiting[request] for request in batch] for batch in split], results, say)
        _validate(here, requests, results)
    return results


def _compile(executor: Executor, work: list[list[Job]], results: Results, say: Say) -> None:
    total, spoken = sum(map(len, work)), time.monotonic()
    for done, (job, outcome) in enumerate(_outcomes(executor, work), 1):
        if isinstance(outcome.error, BuildError):
            raise outcome.error
        results.outcomes[job.request] = outcome
        if outcome.compiled:
            cached.write(job.key, outcome.compiled)
        if time.monotonic() - spoken > _PROGRESS_EVERY_S:
            spoken = time.monotonic()
            say(f"[{done}/{total}] {job.path} {job.request.target}".rstrip())


def _outcomes(executor: Executor, work: list[list[Job]]) -> Iterator[tuple[Job, Outcome]]:
    """In the order that they finish."""
    futures = {executor.submit(jobs.compile, batch): batch for batch in work}
    failed: set[str] = set()
    for future in as_completed(futures):
        batch = futures[future]
        try:
            outcomes = [Outcome()] * len(batch) if future.cancelled() else future.result()
        except workers.WorkerDied as death:
            if len(batch) > 1:  # One at a time, to name the file.
                yield from _outcomes(executor, [[job] for job in batch])
                continue
            outcomes = [Outcome(error=CompileError.at(batch[0].path, None, f"the compiler crashed:\n{death}"))]
        except Exception as error:  # Dask has many ways to fail.
            raise BuildError(f"a worker failed on {batch[0].path}: {error!r}. Does it have hatch-lux?") from None
        yield from zip(batch, outcomes, strict=True)
        if new := {job.path for job, outcome in zip(batch, outcomes, strict=True) if outcome.error} - failed:
            failed |= new
            for other in (other for other, its in futures.items() if all(job.path in failed for job in its)):
                other.cancel()  # One message a file is enough.


def _validate(executor: Executor, requests: Mapping[Request, str | bool], results: Results) -> None:
    compiled = {
        request: found
        for request, wanted in requests.items()
        if wanted and (found := results.outcomes[request].compiled)
    }
    if not compiled:
        return
    from importlib import metadata

    versions = [found.version for found in metadata.distributions(name="wgpu")]
    keys = {request: disk_cache.digest("validated", versions, found) for request, found in compiled.items()}
    is_required = any(requests[request] is True for request in compiled)
    waiting = [request for request in compiled if disk_cache.get(keys[request]) is None]
    results.validation_note = "WebGPU validation passed in an earlier build"
    if not waiting and not is_required:
        return
    try:
        exists, adapter = executor.submit(jobs.adapter).result()
    except workers.WorkerDied as death:
        exists, adapter = False, f"wgpu crashed while it looked for an adapter: {death}"
    if not exists and is_required:
        raise BuildError(f"webgpu.validate is true, but {adapter}")
    results.validation_note = (
        f"WebGPU validation ran on {adapter}" if exists else f"WebGPU validation did not run: {adapter}"
    )
    futures = {
        request: executor.submit(jobs.validate, compiled[request], request.sources.main)
        for request in waiting
        if exists
    }
    for request, future in futures.items():
        try:
            outcome = future.result()
        except workers.WorkerDied as death:
            from lux_runtime.backends.webgpu.aborts import abort_error

            outcome = Outcome(error=abort_error(request.sources.main, ", ".join(request.entry_points), str(death)))
        results.outcomes[request] = replace(outcome, compiled=compiled[request])
        if outcome.compiled and not outcome.notes:
            disk_cache.put(keys[request], b"")
