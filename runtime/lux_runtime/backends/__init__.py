"""Backends load, allocate and launch. A new one is a module that satisfies `devices.Backend`, and a line here."""

from __future__ import annotations

from ..model.errors import ArgumentError
from ..model.record import Record


class Traits(Record):
    """All that code outside this folder may ask about a backend."""

    is_automatic: bool = True  # Otherwise it runs only when it is asked for.
    runs_reference: bool = False  # It runs the author's NumPy reference, and none of the kernel's files.
    emulates: str = ""  # The backend whose files it runs on the CPU. It has that one's settings and guards too.
    has_targets: bool = False  # Its binaries are built for generations of GPUs.
    takes_null: bool = False  # A pointer may be given None. A shader's binding may not.
    takes_aliases: bool = False  # One array may go to a parameter that is read and to one that is written.
    sizes_shared_memory: bool = False  # Whether a launch sizes that memory. Elsewhere, only the source does.


# In the order in which host arrays try them. A software adapter comes last.
BACKENDS = {
    "cuda": Traits(has_targets=True, takes_null=True, takes_aliases=True, sizes_shared_memory=True),
    "webgpu": Traits(),
    "metal": Traits(is_automatic=False),  # It has not run on Apple hardware.
    "host": Traits(runs_reference=True),
    "cpu": Traits(emulates="cuda", takes_null=True, takes_aliases=True, sizes_shared_memory=True),
}
AUTOMATIC = tuple(name for name, traits in BACKENDS.items() if traits.is_automatic)
WITH_KERNELS = tuple(name for name, traits in BACKENDS.items() if not traits.runs_reference)
ON_GPUS = tuple(name for name in WITH_KERNELS if not BACKENDS[name].emulates)
EMULATORS = {traits.emulates: name for name, traits in BACKENDS.items() if traits.emulates}  # By what they emulate.


def backend_of_files(name: str) -> str:
    """Return the backend whose files this one runs, which is itself unless it emulates another."""
    return BACKENDS[name].emulates or name


def check_name(name: str) -> None:
    if not isinstance(name, str) or name not in BACKENDS:
        raise ArgumentError(f"unknown backend {name!r}; the backends are {', '.join(BACKENDS)}")
