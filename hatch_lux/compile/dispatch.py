"""Hands jobs to workers, in batches, and keeps their results in the cache."""

import math
import time
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from concurrent.futures import Executor, Future, as_completed

from lux_compiler import cached, readers
from lux_compiler.build_time import languages
from lux_runtime.model.compilation import Compiled, Request
from lux_runtime.model.errors import CompileError

from ..errors import BuildError
from . import jobs, workers
from .jobs import Job, Outcome, Say

_Batch = list[Job]

_PROGRESS_EVERY_S = 2.0
_MAX_BATCH_SIZE = 96  # Larger batches gain little more, and report progress late.


def compile(waiting: dict[Request, Job], local_workers: workers.ChildProcesses, say: Say) -> dict[Request, Outcome]:
    """Run the jobs here or on the cluster, and return their outcomes."""
    outcomes = {}
    with workers.for_compiling(local_workers) as executor:
        is_a_cluster = executor is not local_workers
        # The number of a cluster's workers is not known, so there each job stands alone.
        worker_count = len(waiting) if is_a_cluster else local_workers.count
        job_batches = []
        for batch in split_into_batches(waiting, worker_count):
            job_batches.append([waiting[request] for request in batch])
        last_report = time.monotonic()
        for job, outcome in _run_batches(executor, job_batches):
            if isinstance(outcome.error, BuildError):
                raise outcome.error  # The fault is the worker's or the compiler's, and not the file's.
            if is_a_cluster and outcome.compiled and not _is_current(job.request, outcome.compiled):
                raise BuildError(f"a worker compiled {job.path} with another nvcc or other headers than this machine's")
            outcomes[job.request] = outcome
            if outcome.compiled:
                cached.write(job.key, outcome.compiled)
            if time.monotonic() - last_report > _PROGRESS_EVERY_S:
                last_report = time.monotonic()
                say(f"[{len(outcomes)}/{len(waiting)}] {job.path} {job.request.target}".rstrip())
    return outcomes


def split_into_batches(requests: Iterable[Request], worker_count: int) -> list[list[Request]]:
    """Group the compiles that can share work, largest batch first. None is so large that a worker is left idle."""
    by_key: dict[Hashable, list[Request]] = defaultdict(list)
    for request in requests:
        by_key[languages.get(request.file_type).batch_key(request) or request].append(request)

    batchable_count = sum(len(alike) for alike in by_key.values() if len(alike) > 1)
    share_of_a_worker = max(1, math.ceil(batchable_count / worker_count))
    max_size = min(_MAX_BATCH_SIZE, share_of_a_worker)

    batches = []
    for alike in by_key.values():
        batch_count = math.ceil(len(alike) / max_size)
        batches += [alike[start::batch_count] for start in range(batch_count)]
    return sorted(batches, key=len, reverse=True)


def _is_current(request: Request, compiled: Compiled) -> bool:
    return readers.get(request.file_type).is_current(request, compiled)


def _run_batches(executor: Executor, job_batches: list[_Batch]) -> Iterator[tuple[Job, Outcome]]:
    """Yield each job with its outcome, in the order in which they finish."""
    futures = {executor.submit(jobs.compile, batch): batch for batch in job_batches}
    failed_paths: set[str] = set()
    for future in as_completed(futures):
        batch = futures[future]
        try:
            outcomes = [jobs.CANCELLED] * len(batch) if future.cancelled() else future.result()
        except workers.WorkerDied as death:
            if len(batch) > 1:
                # The jobs run again one at a time, so that the crash can be laid to one file.
                yield from _run_batches(executor, [[job] for job in batch])
                continue
            outcomes = [Outcome(error=CompileError.at(batch[0].path, None, f"the compiler crashed:\n{death}"))]
        except Exception as error:  # Dask has many ways to fail, and a process may not start.
            raise _worker_failure(executor, batch[0].path, error) from None
        finished = list(zip(batch, outcomes, strict=True))
        yield from finished
        failed = {job.path for job, outcome in finished if outcome.error and not job.request.may_fail}
        if not failed <= failed_paths:
            failed_paths |= failed
            _cancel(futures, failed_paths)


def _worker_failure(executor: Executor, path: str, error: Exception) -> BuildError:
    reason = f"{type(error).__name__}: {error}"
    if isinstance(executor, workers.ChildProcesses):
        return BuildError(f"cannot run a process to compile {path} ({reason}). If too many run at once, lower LUX_JOBS")
    return BuildError(
        f"the cluster of LUX_SCHEDULER failed on {path} ({reason}). See its workers' logs, and check that they have "
        "this version of hatch-lux; or unset LUX_SCHEDULER to compile here"
    )


def _cancel(futures: Mapping[Future[list[Outcome]], _Batch], failed_paths: set[str]) -> None:
    """Cancel the batches that hold only files that have failed, since one message for a file is enough."""
    for future, batch in futures.items():
        if all(job.path in failed_paths for job in batch):
            future.cancel()
