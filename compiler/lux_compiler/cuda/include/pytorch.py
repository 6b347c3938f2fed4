"""Shims that have PyTorch's device-side names. Each of its headers leads to some parts in `headers/lux_pytorch`."""

import re
from collections.abc import Iterable, Sequence

from lux_runtime.model.compilation import Library

from ... import header_files
from ...text import libraries
from .header_text import includes
from .host_headers import PYTORCH_FOLDERS
from .needs import Usage, headers_in_use

NUMBER_TYPES = frozenset(("Half", "BFloat16", "Float8_e4m3fn", "Float8_e5m2", "Float8_e4m3fnuz", "Float8_e5m2fnuz"))
# The header that declares each of these dtypes. A variant includes it, whether or not the file does.
DTYPE_HEADERS = {
    "float16": "c10/util/Half.h",
    "bfloat16": "c10/util/BFloat16.h",
    "int64": "c10/macros/Macros.h",
    "complex64": "c10/util/complex.h",
    "complex128": "c10/util/complex.h",
    "float8_e4m3fn": "c10/util/Float8_e4m3fn.h",
    "float8_e5m2": "c10/util/Float8_e5m2.h",
    "float8_e4m3fnuz": "c10/util/Float8_e4m3fnuz.h",
    "float8_e5m2fnuz": "c10/util/Float8_e5m2fnuz.h",
}
NEEDS_THRUST_MATH = "lux_needs_thrust_math"  # An assertion in complex_math.h fails with this message.
_WITH_THRUST_MATH = "#define LUX_WITH_THRUST_MATH\n"

_PART = "lux_pytorch/{}.h"
_IN_EVERY_HEADER = ("macros", "half", "bfloat16", "float8", "complex", "complex_math", "wider_types", "accessors")
_OTHER_PARTS = ("float8_formats", "limits", "operators", "thrust_math", "traits")

# An extension that does not include these may have its own of the same names. So each comes only with the headers
# that have it in PyTorch.
_IN_SOME_HEADERS = {
    "atomics": """
        ATen/cuda/Atomic.cuh ATen/cuda/CUDAApplyUtils.cuh THC/THCAtomics.cuh
        native/DistributionTemplates.h native/EmbeddingBackwardKernel.cuh native/SortingRadixSelect.cuh
        native/UpSample.cuh""",
    "fast_atomics": "native/KernelUtils.cuh native/GridSampler.cuh native/Normalization.cuh native/Reduce.cuh",
    "tensor_info": """
        ATen/cuda/detail/TensorInfo.cuh ATen/cuda/detail/IndexUtils.cuh ATen/cuda/CUDAApplyUtils.cuh
        native/DistributionTemplates.h native/SortUtils.cuh native/SortingCommon.cuh native/TensorModeKernel.cuh
        native/vol2col.cuh""",
    "kernel_loop": "ATen/cuda/detail/KernelUtils.h native/im2col.cuh native/vol2col.cuh",
    "division": """
        ATen/ceil_div.h ATen/cuda/ApplyGridUtils.cuh ATen/cuda/CUDAApplyUtils.cuh ATen/cuda/ScanUtils.cuh
        THC/THCDeviceUtils.cuh native/DistributionTemplates.h native/Normalization.cuh native/SortUtils.cuh
        native/SortingCommon.cuh native/SortingRadixSelect.cuh native/TensorModeKernel.cuh""",
    "warp": """
        ATen/cuda/DeviceUtils.cuh ATen/cuda/ScanUtils.cuh THC/THCDeviceUtils.cuh
        native/PersistentSoftmax.cuh native/Reduce.cuh native/SortUtils.cuh native/SortingRadixSelect.cuh""",
    "block_reduce": "native/block_reduce.cuh native/Normalization.cuh native/TensorModeKernel.cuh",
    "bounds": "ATen/cuda/NumericLimits.cuh",
    "math_compat": """
        c10/cuda/CUDAMathCompat.h ATen/native/SharedReduceOps.h native/BinaryInternal.h native/Normalization.cuh
        native/TensorModeKernel.cuh native/block_reduce.cuh""",
    "numeric_utils": """
        ATen/NumericUtils.h ATen/cuda/Atomic.cuh ATen/cuda/CUDAApplyUtils.cuh ATen/native/Math.h
        ATen/native/SharedReduceOps.h THC/THCAtomics.cuh native/DistributionTemplates.h
        native/EmbeddingBackwardKernel.cuh native/ForeachMinMaxFunctors.cuh native/GridSampler.cuh
        native/KernelUtils.cuh native/Reduce.cuh native/ScanUtils.cuh native/SortUtils.cuh native/SortingCommon.cuh
        native/SortingRadixSelect.cuh native/UpSample.cuh""",
    "philox_state": """
        ATen/cuda/PhiloxCudaState.h ATen/cuda/CUDAGeneratorImpl.h ATen/CUDAGeneratorImpl.h
        ATen/cuda/detail/PhiloxCudaStateRaw.cuh ATen/cuda/PhiloxUtils.cuh ATen/cuda/CUDAGraphsUtils.cuh
        native/DistributionTemplates.h native/Randperm.cuh""",
    "philox_unpack": """
        ATen/cuda/PhiloxUtils.cuh ATen/cuda/CUDAGraphsUtils.cuh ATen/cuda/detail/UnpackRaw.cuh
        native/DistributionTemplates.h native/Randperm.cuh""",
    "version": "torch/version.h torch/headeronly/version.h torch/all.h torch/extension.h torch/python.h torch/torch.h",
    "reduced_math": "c10/util/BFloat16-math.h ATen/cpu/vec/vec.h",
}
_NATIVE = "ATen/native/cuda/"  # Above, `native/` is short for it.
_WITH_LIMITS = ("block_reduce", "bounds")

# PyTorch's headers include these. Each leads to libcu++, which takes a second to read, and host code is full of tuples.
# So they come only for device code that has one of these names. `shims` has more.
_STANDARD_HEADERS = {
    "array": r"std::array",
    "tuple": r"std::(?:tuple\w*|make_tuple|tie|get|apply)",
    "optional": r"std::(?:optional|nullopt|make_optional)",
    "variant": r"std::(?:variant|visit|holds_alternative)",
    "functional": r"std::(?:plus|minus|multiplies|divides|negate|(?:less|greater)(?:_equal)?|(?:not_)?equal_to|invoke)",
    "iterator": r"std::(?:iterator_traits|distance|advance|next|prev|begin|end|size)",
    "numeric": r"std::(?:accumulate|iota|gcd|lcm)",
    "type_traits": (
        r"std::(?:aligned_storage|alignment_of|add_\w+|make_(?:un)?signed|(?:common|underlying)_type|invoke_result"
        r"|conjunction|disjunction|negation|extent|rank|void)(?:_t|_v)?"
    ),
    "thrust/complex.h": r"thrust::complex",
}
PRELUDE_FOR_NVCC = _WITH_THRUST_MATH + includes([*_STANDARD_HEADERS, "limits", "utility"])
_COMMENT = re.compile(r"//.*")


def is_header(name: str) -> bool:
    return name.startswith(PYTORCH_FOLDERS)


def is_among(own_libraries: Sequence[Library]) -> bool:
    """Tell whether these have the real headers, or shims of the user's. Ours cannot be mixed with either."""
    return any(libraries.has(own_libraries, header) for header in DTYPE_HEADERS.values())


def headers(usage: Usage) -> dict[str, str]:
    """Return a shim for each of PyTorch's headers that the files or a variant may include, and all of the parts."""
    paths = map(_PART.format, (*_IN_EVERY_HEADER, *_IN_SOME_HEADERS, *_OTHER_PARTS))
    texts = {path: header_files.read(path) for path in paths}
    for name in sorted({*filter(is_header, usage.headers), *DTYPE_HEADERS.values()}):
        texts[name] = _shim(name, usage)
    return texts


def prelude(usage: Usage) -> str:
    """Include the headers that lead to libcu++. They stand in the prelude, where a compile looks for such."""
    heavy = headers_in_use(_STANDARD_HEADERS, usage.device_names)
    parts_in_use = {part for name in usage.headers for part in _parts_only_in(name)}
    if "numeric_limits" in usage.names or not parts_in_use.isdisjoint(_WITH_LIMITS):
        heavy.append("limits")
    if "philox_unpack" in parts_in_use:
        heavy.append("tuple")
    if usage.needs_thrust_math:
        return _WITH_THRUST_MATH + includes([*heavy, "thrust/complex.h"])
    return includes(heavy)


def _shim(name: str, usage: Usage) -> str:
    parts = [*_IN_EVERY_HEADER, *_parts_only_in(name)]
    if "numeric_limits" in usage.names or "limits" in usage.headers:
        parts.append("limits")
    standard = ["algorithm"]
    if "CUDA_VERSION" in usage.names or name.startswith(("ATen/cuda/", "c10/cuda/")):
        standard.append("cuda.h")
    return includes([*standard, *map(_PART.format, parts)])


def _parts_only_in(name: str) -> list[str]:
    listed_as = name.replace(_NATIVE, "native/")
    return [part for part, names in _IN_SOME_HEADERS.items() if listed_as in names.split()]


def header_with(word: str) -> str | None:
    """Return the usual one of PyTorch's headers for a name, if only some of them give it."""
    for names in _IN_SOME_HEADERS.values():
        usual = names.split()[0].replace("native/", _NATIVE)
        if word in words_from([usual]):
            return usual
    return None


def words_from(included: Iterable[str]) -> set[str]:
    """Return the words of the code that we supply for these headers of PyTorch's."""
    parts = set(_IN_EVERY_HEADER).union(*map(_parts_only_in, included))
    text = "\n".join(header_files.read(_PART.format(part)) for part in parts)
    return set(re.findall(r"\w+", _COMMENT.sub("", text)))
