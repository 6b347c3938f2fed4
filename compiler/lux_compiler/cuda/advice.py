"""What the user can do about a file that a compiler has refused."""

import re

from lux_runtime.model import cuda_packages
from lux_runtime.model.compilation import Request
from lux_runtime.model.errors import CompileError, LuxError

from .differences import MiscompileError
from .include import needs, pytorch
from .toolchain import diagnostics, toolkit

_MISSING_HEADER = re.compile(r'(?:cannot|could not) open source file "(?P<name>[^"]+)"')
_CUDA_HEADER_PREFIXES = ("cuda", "cub/", "thrust/", "crt/", "nv/", "mma.h", "cooperative_groups")
_REPLACEMENTS = {
    "cupy/carray.cuh": "In place of CuPy's header, include <cuda_fp16.h>, and write __half for float16. "
    "For a CArray, pass a pointer and the sizes.",
    "pycuda-complex.hpp": "In place of PyCUDA's header, include <thrust/complex.h>, "
    "and write thrust::complex for pycuda::complex.",
}
_ONLY_WITH_NVCC = "That header comes with nvcc. If the file does not use nvstd::function, remove the include."
_FENCE = "fence host code with #ifndef LUX_DEVICE_ONLY"
_WITHOUT_NVCC = (
    f'If nvcc takes this file: {_FENCE}; or put nvcc on PATH; or set cuda.compiler = "nvcc", which has the build '
    "install it."
)
_WITH_NVRTC_ONLY = f'If nvcc takes this file: {_FENCE}; or set cuda.compiler to "auto" or "nvcc".'

_LOOKUP_FAILURE = re.compile(r"has no member|is undefined|must be a class or namespace name|is not a (?:template|type)")
_QUALIFIED_NAME = re.compile(r"(?<![\w.>])(?:at|c10|torch)(?:::\w+)+")
_PYTORCHS_PREFIXES = ("C10_", "AT_", "TORCH_", "CUDA_KERNEL_", "THC", "gpuAtomic", "WARP_SHFL", "WARP_BALLOT")
_BEYOND_THE_LIST = (
    "hatch-lux does not supply {names}. Of PyTorch's names, it has only the device-side ones that "
    "docs/reference/pytorch-names.md lists. "
    "Define what you need under #ifdef LUX_DEVICE_ONLY; or put PyTorch's own headers in "
    'system-include-dirs, and set cuda.compiler = "nvcc".'
)


def with_ways_out(error: CompileError, nvcc_error: LuxError | None, request: Request) -> CompileError:
    """Add advice to NVRTC's error. `nvcc_error` is None if nvcc was not tried."""
    if replacement := _replacement(str(error)):  # No compiler has that header.
        return CompileError(f"{error}\n{replacement}", error.path, error.line)
    lines = [str(error)]
    if missing := _MISSING_HEADER.search(str(error)):
        lines.append(_for_missing_header(missing["name"]))
    elif "cuda_cccl" in str(error) and (command := _for_headers()):
        lines.append(f"CUDA's headers here are old or incomplete: {command}")
    lines += _for_pytorchs_names(str(error), request)
    if nvcc_error is None and isinstance(error, MiscompileError):
        lines.append('nvcc can settle this: cuda.compiler = "nvcc" has the build install it.')
    elif nvcc_error is None:
        lines.append(_WITH_NVRTC_ONLY if request.settings.compiler == "nvrtc" else _WITHOUT_NVCC)
    elif isinstance(nvcc_error, CompileError) and (nvcc_error.path, nvcc_error.line) == (error.path, error.line):
        lines.append("nvcc fails on that line too.")
    else:
        lines.append(f"nvcc fails too:\n{nvcc_error}")
    return CompileError("\n".join(lines), error.path, error.line)


def with_unknown_names(error: CompileError, request: Request) -> CompileError:
    """Add advice to the error of a file that only nvcc was to compile."""
    lines = [str(error), *_for_pytorchs_names(str(error), request)]
    if replacement := _replacement(str(error)):
        lines.append(replacement)
    return CompileError("\n".join(lines), error.path, error.line)


def _replacement(log: str) -> str | None:
    """Return what to write in place of a header of CuPy's or PyCUDA's, if NVRTC or nvcc has missed one."""
    for header, advice in _REPLACEMENTS.items():
        if f'open source file "{header}"' in log or f"{header}: No such file" in log:
            return advice
    return None


def _for_missing_header(name: str) -> str:
    if name == "nvfunctional":
        return _ONLY_WITH_NVCC
    if name.startswith(_CUDA_HEADER_PREFIXES) and (command := _for_headers()):
        return f"If that is one of CUDA's headers, install them: {command}"
    if name.startswith("curand"):
        return "Add nvidia-curand-cu12 (nvidia-curand for toolkit 13) to the build's requirements."
    return "If that header is yours, list its folder in include-dirs. If it is a library's, in system-include-dirs."


def _for_headers() -> str | None:
    _, major, minor = toolkit.nvrtc().nvrtcVersion()
    return cuda_packages.for_nvrtc(loaded=(major, minor))


def _for_pytorchs_names(log: str, request: Request) -> list[str]:
    """Return advice on those of PyTorch's names that the compiler has missed, where the file has our shims."""
    included = list(filter(pytorch.is_header, needs.included_headers(request.sources)))
    if not included or pytorch.is_among(request.sources.libraries):
        return []
    supplied = pytorch.words_from(included)
    lines = []
    beyond_the_list = []
    for name in dict.fromkeys(_pytorchs_names_in(log)):
        lacking = [word for word in name.split("::") if word not in supplied]
        if not lacking:
            continue
        if header := pytorch.header_with(lacking[-1]):
            lines.append(f"{name} comes with #include <{header}>.")
        else:
            beyond_the_list.append(name)
    if beyond_the_list:
        lines.append(_BEYOND_THE_LIST.format(names=", ".join(beyond_the_list)))
    return lines


def _pytorchs_names_in(log: str) -> list[str]:
    """Return PyTorch's names on the lines where the compiler could not find a name."""
    names = []
    for error in diagnostics.errors_in(log):
        if _LOOKUP_FAILURE.search(error.summary):
            names += _QUALIFIED_NAME.findall(error.source_line)
            undefined = diagnostics.UNDEFINED_NAME.findall(error.summary)
            names += [name for name in undefined if name.startswith(_PYTORCHS_PREFIXES)]
    return names
