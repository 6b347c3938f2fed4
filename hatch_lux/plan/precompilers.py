"""The file types that a build compiles to binaries. Any other is shipped as it is, or as preprocessed text."""

import sys
from collections.abc import Sequence
from typing import Protocol

from lux_runtime.model.compilation import Settings
from lux_runtime.model.errors import BackendUnavailable

from ..config.model import Config
from ..config.tables import KernelTable

_HAS_CUDA_COMPILERS = sys.platform != "darwin"


class Precompiler(Protocol):
    def targets(self, table: KernelTable) -> tuple[str, ...]:
        """What this machine will compile a file with this table for. With no targets, it is shipped as source."""

    def requirements(self, config: Config, settings: Sequence[Settings]) -> Sequence[str]:
        """What the build must install, given the settings of each file that it will compile."""

    def prepare(self) -> None:
        """A build calls this once, before it looks in the cache."""


class _Cuda:
    def targets(self, table: KernelTable) -> tuple[str, ...]:
        if not _HAS_CUDA_COMPILERS:
            return ()
        return table.cuda.targets or ()

    def requirements(self, config: Config, settings: Sequence[Settings]) -> Sequence[str]:
        from lux_runtime.compiler.cuda import toolkit

        compilers = {file_settings.compiler for file_settings in settings}
        requirements = []
        if compilers != {"nvcc"}:
            requirements += toolkit.REQUIREMENTS[config.cuda.toolkit or _default_toolkit()]
        # The wheels' own nvcc does not count: Hatch asks again once they are installed, and must get the same answer.
        if "nvcc" in compilers and not toolkit.system_nvcc():
            requirements += toolkit.NVCC_REQUIREMENTS
        return list(dict.fromkeys(requirements))

    def prepare(self) -> None:
        from lux_runtime.compiler.cuda import toolkit

        toolkit.refresh()


def _default_toolkit() -> str:
    """The extra cuda13 among the build's requirements is as good as asking for toolkit 13."""
    from importlib import metadata

    bindings = next(iter(metadata.distributions(name="cuda-bindings")), None)
    if bindings and bindings.version.partition(".")[0] == "13":
        return "13"
    return "12"


class _Metal:
    def targets(self, table: KernelTable) -> tuple[str, ...]:
        from lux_runtime.compiler import metal

        precompile = table.metal.precompile
        if precompile == "auto":
            precompile = _has_xcrun()
        return (metal.LIBRARY,) if precompile else ()

    def requirements(self, config: Config, settings: Sequence[Settings]) -> Sequence[str]:
        return ()  # The compiler comes with Xcode.

    def prepare(self) -> None:
        pass


def _has_xcrun() -> bool:
    from lux_runtime.compiler import metal

    try:
        return bool(metal.toolchain())
    except BackendUnavailable:
        return False


# The keys are file types.
PRECOMPILERS: dict[str, Precompiler] = {
    "cuda": _Cuda(),
    "metal": _Metal(),
}
