"""`EntryPoint.explain`. It resolves as a call does, kernel and all, so the two cannot disagree."""

from __future__ import annotations

from ..backends import BACKENDS
from ..launch.kernel import program_of
from .choice import variant_for
from .loading import resolve

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..model.description import EntryPointInfo
    from .choice import Wanted
    from .loading import Resolution
    from .stored import StoredFamily


def explain(family: StoredFamily, info: EntryPointInfo, wanted: Wanted) -> str:
    is_known = wanted.backend is None or wanted.backend in BACKENDS
    resolution = resolve(family, info, wanted) if is_known else None
    verdicts = _verdicts(resolution, "runs") if resolution else {}
    for backend, traits in BACKENDS.items():
        if backend in verdicts:
            continue
        if traits.is_automatic:
            verdicts |= _verdicts(resolve(family, info, wanted.replace(backend=backend, is_named=True)), "could run")
        elif any(implementation.backend == backend for implementation in info.implementations):
            verdicts[backend] = "no: it runs only when it is asked for"
        else:
            verdicts[backend] = f"no: {info.label} has no source for {backend}"
    specialization = info.axes.specialize(variant_for(info, wanted, info.implementations[0]))
    outcome = f"runs on {resolution.kernel.backend}" if resolution and resolution.kernel else "cannot run here"
    if wanted.backend:
        outcome += f" ({wanted.backend} was asked for)"
    lines = [f"  {backend}: {verdicts[backend]}" for backend in BACKENDS]
    if resolution and resolution.kernel and (launcher := program_of(resolution.kernel).launcher()):
        lines.append(f"  launcher: {launcher}")
    return "\n".join((f"{info.label} ({specialization}) {outcome}", *lines))


def _verdicts(resolution: Resolution, verb: str) -> dict[str, str]:
    verdicts = {backend: f"no: {reason}" for backend, reason in resolution.reasons().items()}
    if resolution.kernel is not None:
        verdicts[resolution.kernel.backend] = f"{verb} {program_of(resolution.kernel).info.explanation}"
    return verdicts
