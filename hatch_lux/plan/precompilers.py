"""The file types that a build compiles to binaries. Any other is shipped as it is, or as preprocessed text."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Protocol

from lux_compiler.build_time.languages import CUDA, METAL
from lux_runtime.model import cuda_packages, triton
from lux_runtime.model.compilation import Settings

from ..config.model import Config
from ..config.tables import KernelTable
from . import wheels

_TRITON_RELEASE = "3.6.0"  # The last with CUDA 12's ptxas for every target, so that its cubins load on older drivers.
# One header from each package that has some, with that package's name in each toolkit.
_PACKAGES_BY_HEADER = {
    "cuda_runtime_api.h": {"12": "nvidia-cuda-runtime-cu12", "13": "nvidia-cuda-runtime"},
    "cuda/std/type_traits": {"12": "nvidia-cuda-cccl-cu12", "13": "nvidia-cuda-cccl"},
    "crt/mma.h": {"12": "nvidia-cuda-nvcc-cu12", "13": "nvidia-cuda-crt"},
}


class Precompiler(Protocol):
    def targets(self, table: KernelTable) -> tuple[str, ...]:
        """Return what this machine will compile a file with this table for. With none, it is shipped as source."""

    def requirements(
        self, config: Config, settings: Sequence[Settings], may_need_headers: Callable[[], bool]
    ) -> Sequence[str]:
        """Return what the build must install, given the settings of each file that it will compile.

        `may_need_headers` tells whether those files may use any header that is not the project's own.
        """


class _CudaPrecompiler:
    def targets(self, table: KernelTable) -> tuple[str, ...]:
        targets = table.cuda.targets or ()
        if not targets or wheels.has_cuda(wheels.this_system()):
            return targets
        return targets if _is_installed(table.cuda.compiler or "auto") else ()

    def requirements(
        self, config: Config, settings: Sequence[Settings], may_need_headers: Callable[[], bool]
    ) -> Sequence[str]:
        if not wheels.has_cuda(wheels.this_system()):
            return ()
        compilers = {file_settings.compiler for file_settings in settings}
        requirements: list[str] = []
        if compilers != {"nvcc"}:
            requirements += _nvrtc_requirements(config.cuda.toolkit, may_need_headers)
        # The wheels' own nvcc does not count: Hatch asks again once they are installed, and must get the same answer.
        if "nvcc" in compilers and not CUDA.has_nvcc(count_wheels=False):
            requirements += cuda_packages.NVCC_REQUIREMENTS
        return list(dict.fromkeys(requirements))


@cache
def _is_installed(compiler: str) -> bool:
    """Tell whether the compiler is here. Where NVIDIA has no wheels, a distribution may still have built it."""
    return CUDA.has_nvcc(count_wheels=True) if compiler == "nvcc" else bool(CUDA.nvrtc_major_version())


def _nvrtc_requirements(chosen_toolkit: str | None, may_need_headers: Callable[[], bool]) -> Sequence[str]:
    """Return the wheels to ask for. None of them would replace an NVRTC that works."""
    all_wheels = cuda_packages.REQUIREMENTS[chosen_toolkit or _default_toolkit()]
    if _are_met(all_wheels):
        return all_wheels  # Hatch asks again once they are installed, and must get the same answer.
    major = CUDA.nvrtc_major_version()
    if major not in cuda_packages.REQUIREMENTS or chosen_toolkit not in (None, major):
        return all_wheels
    header_wheels = _missing_header_wheels(major)
    return header_wheels if header_wheels and may_need_headers() else ()


def _default_toolkit() -> str:
    """Return "13" if the build's requirements have the extra cuda13, and else "12"."""
    bindings = _installed_version("cuda-bindings")
    return "13" if bindings and bindings.startswith("13.") else "12"


def _installed_version(name: str) -> str | None:
    from importlib import metadata  # It is slow to import, and only a frontend's question needs it.

    return next((distribution.version for distribution in metadata.distributions(name=name)), None)


def _are_met(requirements: Sequence[str]) -> bool:
    from packaging.requirements import Requirement  # Only a frontend's question needs it.

    for requirement in map(Requirement, requirements):
        version = _installed_version(requirement.name)
        if version is None or not requirement.specifier.contains(version, prereleases=True):
            return False
    return True


def _missing_header_wheels(major: str) -> list[str]:
    missing = tuple(
        packages[major] for header, packages in _PACKAGES_BY_HEADER.items() if not CUDA.nvrtc_has_header(header)
    )
    return [requirement for requirement in cuda_packages.REQUIREMENTS[major] if requirement.startswith(missing)]


class _TritonPrecompiler:
    def targets(self, table: KernelTable) -> tuple[str, ...]:
        can_compile = wheels.has_triton(wheels.this_system()) or _installed_version("triton")
        return triton.targets_for(table.cuda.targets or ()) if can_compile else ()

    def requirements(
        self, config: Config, settings: Sequence[Settings], may_need_headers: Callable[[], bool]
    ) -> Sequence[str]:
        """Ask for the pinned release, unless the project has installed another."""
        installed = _installed_version("triton")
        return (f"triton=={_TRITON_RELEASE}",) if installed in (None, _TRITON_RELEASE) else ()


class _MetalPrecompiler:
    def targets(self, table: KernelTable) -> tuple[str, ...]:
        precompile = table.metal.precompile
        if precompile == "auto":
            precompile = METAL.has_xcrun()
        return (METAL.library_target(),) if precompile else ()

    def requirements(
        self, config: Config, settings: Sequence[Settings], may_need_headers: Callable[[], bool]
    ) -> Sequence[str]:
        return ()  # The compiler comes with Xcode.


# The keys are file types.
PRECOMPILERS: dict[str, Precompiler] = {
    "cuda": _CudaPrecompiler(),
    "triton": _TritonPrecompiler(),
    "metal": _MetalPrecompiler(),
}
