"""A worker that serves one build after another. Starting one takes ten times as long as a small compile."""

import os
from contextlib import contextmanager
from unittest import mock

from hatch_lux.compile import workers


class _KeptWorker(workers.ChildProcesses):
    def __exit__(self, *exception):
        """Outlive the build."""


def _surroundings():
    return {**os.environ, "PYTEST_CURRENT_TEST": ""}, os.getcwd()


@contextmanager
def keeping_a_worker():
    """Give one worker to every build with the present variables and current folder. Any other build starts its own."""
    usual, start_workers, kept = _surroundings(), workers.local, _KeptWorker(1)

    def local():
        return kept if _surroundings() == usual else start_workers()

    try:
        with mock.patch.object(workers, "local", local):
            yield
    finally:
        kept.shutdown()
