"""A kernel that is compiled on a user's machine must not differ from those that its package ships."""

from __future__ import annotations

from ..model.compilation import LLP64, LP64
from ..model.errors import BackendUnavailable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..model.compilation import Compiled
    from ..model.description import Implementation

_SYSTEMS = {LP64: "Linux", LLP64: "Windows"}


def check(compiled: Compiled, implementation: Implementation) -> str:
    """Raise if device code depends on types that differ here. Return what `explain` is to add, if anything."""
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
    advice = "Its author can use types of a fixed width, such as int64_t, or precompile this variant for this GPU"
    raise BackendUnavailable(f"it {mismatch}, so its results could differ: {dependence}. {advice}")
