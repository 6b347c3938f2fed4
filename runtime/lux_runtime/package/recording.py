"""Tells `lux record` of the variants that this process needs. It is imported only where LUX_RECORD names a folder."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from threading import get_ident

from ..model.variants import Variant
from .choice import Candidate
from .stored import load_family

_written: set[tuple[str, str]] = set()  # Each line, after its folder.


def note(module: str, name: str, variant: Variant) -> None:
    """Add a variant of a generated module's entry point to this thread's log, unless this process has done so."""
    folder = os.environ.get("LUX_RECORD")
    flags = load_family(module).info(name).axes.flags_of(variant) if variant.flags else ()
    row = {
        "kernel": f"{module}.{name}",
        "dtype": variant.dtype,
        "size": variant.size_hint,
        "flags": flags,
        "params": dict(variant.params),
        "profile": variant.profile,
    }
    line = json.dumps({key: value for key, value in row.items() if value})
    if not folder or (folder, line) in _written:
        return
    path = os.path.join(folder, f"{os.getpid()}-{get_ident()}")
    # The folder is gone if this process has outlived the command.
    with suppress(FileNotFoundError), open(path, "a", encoding="ascii") as log:
        log.write(f"\n{line}")
    _written.add((folder, line))


def note_loaded(module: str, loaded: Candidate) -> None:
    """Note the variant that each twin would need for the same call, since a user's machine may run any of them."""
    info = loaded.info
    for twin in info.implementations:
        candidate = Candidate(info, loaded.query, twin.backend, twin)
        is_explicit = any(build.is_explicit for build in candidate.builds)
        if not is_explicit and not candidate.specialization.missing(twin.declaration.template_parameters):
            note(module, info.name, candidate.variant)
