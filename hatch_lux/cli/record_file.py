"""Changes lux-variants.json, which several commands may do at once."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..config.variant_record import VariantRecord
from ..emit import output

_ABANDONED_SECONDS = 10  # A change holds the lock for milliseconds.
_RETRY_SECONDS = 0.02


def update(path: Path, change: Callable[[VariantRecord], VariantRecord]) -> tuple[VariantRecord, VariantRecord]:
    """Change the record as it is by now. Return it as it was, and as it is."""
    target = Path(os.path.realpath(path))
    with _locked(target.with_name(f".{target.name}.lock")):
        earlier = VariantRecord.read(path)
        changed = change(earlier)
        if changed != earlier:
            output.replace_file(target, changed.text().encode())
    return earlier, changed


@contextmanager
def _locked(lock: Path) -> Iterator[None]:
    """Hold a lock, which is a folder, since making one is atomic on every file system."""
    first_seen: dict[int, float] = {}  # When we first saw each holder's lock, by its own time.
    while True:
        with suppress(FileExistsError):
            lock.mkdir()
            break
        with suppress(FileNotFoundError):
            now = time.monotonic()
            if now - first_seen.setdefault(lock.stat().st_mtime_ns, now) > _ABANDONED_SECONDS:
                lock.rmdir()
        time.sleep(_RETRY_SECONDS)
    try:
        yield
    finally:
        with suppress(FileNotFoundError):
            lock.rmdir()
