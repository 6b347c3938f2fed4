"""Run the compiles that the cache cannot answer, then validate what WebGPU will load."""

import time
from collections.abc import Callable, Mapping
from concurrent.futures import Executor, Future, as_completed
from dataclasses import dataclass, field, replace

from lux_runtime import compiling, disk_cache, languages
from lux_runtime.errors import BackendUnavailable, CompileError
from lux_runtime.model import Request

from . import jobs, workers
from .errors import BuildError
from .jobs import Outcome

Say = Callable[[str], None]
_PROGRESS_EVERY_S = 2.0


@dataclass
class Results:
    outcomes: dict[Request, Outcome] = field(default_factory=dict)
    cache_hits: int = 0
    validation: str = ""


def run(requests: Mapping[Request, str | bool], say: Say) -> Results:
    """`requests` says for each whether to validate it: true, false or "auto"."""
    results = Results()
    waiting = {}
    for request in requests:
        try:
            compiler = languages.get(request.language).compiler(request)
        except BackendUnavailable as error:
            raise BuildError(f"cannot compile {request.sources.main}: {error}") from None
        key = compiling.key(request, compiler)
        if cached := compiling.lookup(request, key):
            results.outcomes[request] = Outcome(cached)
            results.cache_hits += 1
        else:
            waiting[request] = compiler, key
    with workers.local() as here:
        if waiting:
            with workers.for_compiling(here) as executor:
                _compile(executor, waiting, results, say)
        _validate(here, requests, results)
    return results


def _compile(executor: Executor, waiting: dict[Request, tuple[str, str]], results: Results, say: Say) -> None:
    futures = {executor.submit(jobs.compile, request, *job): request for request, job in waiting.items()}
    failed: dict[str, Outcome] = {}
    spoken = time.monotonic()
    for done, future in enumerate(as_completed(futures), 1):
        request = futures[future]
        path = request.sources.main
        outcome = results.outcomes[request] = Outcome() if future.cancelled() else _outcome(future, path)
        if isinstance(outcome.error, BuildError):
            raise outcome.error
        if outcome.compiled:
            compiling.store(waiting[request][1], outcome.compiled)
        elif outcome.error and failed.setdefault(path, outcome) is outcome:
            for other in (other for other, its in futures.items() if its.sources.main == path):
                other.cancel()  # One message a file is enough.
        if time.monotonic() - spoken > _PROGRESS_EVERY_S:
            spoken = time.monotonic()
            say(f"[{done}/{len(futures)}] {path} {request.target}".rstrip())


def _outcome(future: Future[Outcome], path: str) -> Outcome:
    try:
        return future.result()
    except workers.WorkerDied as death:
        return Outcome(error=CompileError.at(path, None, f"the compiler crashed:\n{death}"))
    except Exception as error:  # Dask has many ways to fail.
        return Outcome(error=BuildError(f"a worker failed on {path}: {error!r}. Does it have hatch-lux?"))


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
    results.validation = "WebGPU validation passed in an earlier build"
    if not waiting and not is_required:
        return
    try:
        exists, adapter = executor.submit(jobs.adapter).result()
    except workers.WorkerDied as death:
        exists, adapter = False, f"wgpu crashed while it looked for an adapter: {death}"
    if not exists and is_required:
        raise BuildError(f"webgpu.validate is true, but {adapter}")
    results.validation = (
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
            from lux_runtime.backends.webgpu import aborted

            outcome = Outcome(error=aborted(request.sources.main, ", ".join(request.entries), str(death)))
        results.outcomes[request] = replace(outcome, compiled=compiled[request])
        if outcome.compiled and not outcome.notes:
            disk_cache.put(keys[request], b"")
