"""Telling the user where a kernel that was compiled on their machine may differ from those that its package ships."""

from __future__ import annotations

from ..model.compilation import LLP64, LP64

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..model.compilation import Compiled
    from ..model.description import Implementation

_SYSTEMS = {LP64: "Linux", LLP64: "Windows"}


def report(label: str, compiled: Compiled, implementation: Implementation) -> str:
    """What `explain` is to add, if anything. Where the source shows that it matters, this warns too."""
    builds = implementation.builds
    intended = builds[0].data_model if builds else LP64  # With no binary, a file means what it means on Linux.
    if compiled.data_model == intended:
        return ""
    mismatch = (
        f"was compiled on {_SYSTEMS[compiled.data_model]}, and its package is for the types of {_SYSTEMS[intended]}"
    )
    dependence = next(filter(None, (compiled.model_dependence, *(build.model_dependence for build in builds))), "")
    if not dependence:
        return f"it {mismatch}"
    import warnings

    advice = "Its author can use types of a fixed width, such as int64_t, or precompile this variant for this GPU"
    warnings.warn(
        f"{label} {mismatch}, so its results may differ: {dependence}. {advice}.", RuntimeWarning, stacklevel=1
    )
    return f"it {mismatch} ({dependence})"
