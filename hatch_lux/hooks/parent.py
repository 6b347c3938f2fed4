"""Ends a build once the process that waits for it is gone. Killing pip does not kill the backend that it runs."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

_POLL_EVERY_S = 0.2
_ABANDONED = 1
# Only a frontend imports these. A build that was started by hand may be meant to outlive its shell.
_BACKENDS = ("hatchling.build", "setuptools.build_meta", "hatch_lux.backend")


def ending_with_the_frontend() -> AbstractContextManager[None]:
    has_a_frontend = any(name in sys.modules for name in _BACKENDS)
    return ending_with_the_parent() if has_a_frontend else nullcontext()


@contextmanager
def ending_with_the_parent() -> Iterator[None]:
    """End this process if its parent ends during the block."""
    if sys.platform == "win32":  # There an orphan keeps its parent's number, so nothing shows.
        yield
        return
    parent = os.getppid()
    finished = threading.Event()

    def watch() -> None:
        while not finished.wait(_POLL_EVERY_S):
            if os.getppid() != parent:
                os._exit(_ABANDONED)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        finished.set()
