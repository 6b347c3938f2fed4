"""The options of a request, for each of the two compilers. Macros are apart: `defines.macros_of` has those."""

from __future__ import annotations

from ...model.compilation import Request

_DEFINE_OPTIONS = ("-D", "--define-macro")
# nvcc needs these to do what NVRTC does unasked, so NVRTC does not know them.
_NVCC_ONLY_OPTIONS = ("-O", "--expt-", "-expt-", "--extended-lambda", "-extended-lambda", "-Xcompiler", "--threads")


def for_nvcc(request: Request) -> list[str]:
    return [option for option in request.settings.options if not option.startswith(_DEFINE_OPTIONS)]


def for_nvrtc(request: Request) -> list[str]:
    return [option for option in for_nvcc(request) if not option.startswith(_NVCC_ONLY_OPTIONS)]
