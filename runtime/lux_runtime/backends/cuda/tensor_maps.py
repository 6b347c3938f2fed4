"""The rules of a tiled `CUtensorMap`, and its bytes. Axes are in the array's order, and the driver's are reversed."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial
from typing import TYPE_CHECKING

from ...interop.cuda_objects import descriptor_bytes
from ...interop.view import ArrayView, Mismatch
from ...model import dtypes
from . import driver
from .driver import Context, call

if TYPE_CHECKING:
    from ...interop.tensor_map import Tiling

Sizes = tuple[int, ...]

_HOPPER = 9
_ALIGNMENT = 16  # Of the address, of each stride, and of a row of the box.
_MAX_RANK = 5
_MAX_LENGTH = 2**32
_STRIDE_LIMIT = 2**40
_MAX_BOX_LENGTH = 256
_MAX_STEP = 8
_SWIZZLES = {0: "NONE", 32: "32B", 64: "64B", 128: "128B"}
_L2_PROMOTIONS = {0: "NONE", 64: "L2_64B", 128: "L2_128B", 256: "L2_256B"}
_FLOATS = ("float16", "bfloat16", "float32", "float64")
_KNOWN_TO_TMA = (*_FLOATS, "int32", "int64")  # Any other dtype is copied as an unsigned integer of its size.
_MAX_ITEMSIZE = 8
_MAX_CACHED = 4096

# Some drivers set this bit for a small array too, and loads then fault at times. NVIDIA's remedy is to clear it.
_BIT_OF_LARGE_ARRAYS = 85
_SMALL_BYTES = 128 << 10
_BLACKWELL = (10, 11, 12)


def encoder(context: Context, view: ArrayView, tiling: Tiling, is_written: bool) -> Callable[[int], bytes]:
    """Check an array, and return a function from its address on the device to its map. Raises Mismatch."""
    if _generation(context) < _HOPPER:
        raise Mismatch("a GPU with TMA, which came with sm_90", "a lux.tensor_map on an older one")
    if not view.has_whole_strides:
        raise Mismatch("strides of whole elements", f"strides of {view.byte_strides} bytes")
    dtype, shape, strides = str(view.dtype), view.shape, view.element_strides
    _check(dtype, is_written, shape, strides, tiling, view.start)
    return partial(encode, context, dtype, is_written, shape, strides, tiling)


@lru_cache(maxsize=_MAX_CACHED)
def encode(
    context: Context, dtype: str, is_written: bool, shape: Sizes, strides: Sizes, tiling: Tiling, address: int
) -> bytes:
    """Return the bytes of a map, for strides in elements. Raises Mismatch."""
    _check(dtype, is_written, shape, strides, tiling, address)
    api, itemsize = driver.api(), dtypes.SIZES[dtype]
    data_type = dtype.upper() if dtype in _KNOWN_TO_TMA else f"UINT{8 * itemsize}"
    fill = "NAN_REQUEST_ZERO_FMA" if tiling.nan_fill else "NONE"
    with context.primary:
        descriptor = call(
            "cuTensorMapEncodeTiled",
            getattr(api.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{data_type}"),
            len(shape),
            address,
            list(map(api.cuuint64_t, reversed(shape))),
            list(map(api.cuuint64_t, _drivers_strides(shape, strides, itemsize))),
            list(map(api.cuuint32_t, reversed(tiling.box))),
            list(map(api.cuuint32_t, reversed(tiling.steps))),
            api.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            getattr(api.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{_SWIZZLES[tiling.swizzle]}"),
            getattr(api.CUtensorMapL2promotion, f"CU_TENSOR_MAP_L2_PROMOTION_{_L2_PROMOTIONS[tiling.l2_promotion]}"),
            getattr(api.CUtensorMapFloatOOBfill, f"CU_TENSOR_MAP_FLOAT_OOB_FILL_{fill}"),
        )
    encoded = bytearray(descriptor_bytes(descriptor) or b"")
    reach = sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))
    if (reach + 1) * itemsize < _SMALL_BYTES and _generation(context) in _BLACKWELL:
        encoded[_BIT_OF_LARGE_ARRAYS // 8] &= ~(1 << _BIT_OF_LARGE_ARRAYS % 8)
    return bytes(encoded)


def _generation(context: Context) -> int:
    return context.device_attribute("COMPUTE_CAPABILITY_MAJOR")


def _drivers_strides(shape: Sizes, strides: Sizes, itemsize: int) -> list[int]:
    """Return the bytes of each stride but the last axis's, innermost first, and one more so that there is always one.

    An axis of length one may have any stride in an array. It gets that of packed rows, which the driver takes.
    """
    in_bytes, inner_bytes = [], shape[-1] * itemsize
    for length, stride in reversed([(1, 0), *zip(shape[:-1], strides, strict=False)]):
        packed = inner_bytes + -inner_bytes % _ALIGNMENT
        in_bytes.append(stride * itemsize if length > 1 else packed)
        inner_bytes = length * in_bytes[-1]
    return in_bytes


def _check(dtype: str, is_written: bool, shape: Sizes, strides: Sizes, tiling: Tiling, address: int) -> None:
    if not 0 < dtypes.SIZES.get(dtype, 0) <= _MAX_ITEMSIZE:
        raise Mismatch(f"an array of numbers of at most {_MAX_ITEMSIZE} bytes", f"one of {dtype}")
    itemsize = dtypes.SIZES[dtype]
    _check_layout(address, itemsize, shape, strides)
    if is_written and shape[-1] * itemsize % _ALIGNMENT:
        need = f"a last axis that is a multiple of {_ALIGNMENT} bytes, since a TMA store would write past its end"
        raise Mismatch(need, f"one of {shape[-1] * itemsize}. Pad its rows, and map them with their padding")
    _check_box(tiling, len(shape), itemsize)
    if tiling.l2_promotion not in _L2_PROMOTIONS:
        raise Mismatch("an l2_promotion of 0, 64, 128 or 256", str(tiling.l2_promotion))
    if tiling.nan_fill and dtype not in _FLOATS:
        raise Mismatch(f"an array of {' or '.join(_FLOATS)}, for nan_fill", f"one of {dtype}")


def _check_layout(address: int, itemsize: int, shape: Sizes, strides: Sizes) -> None:
    if not 1 <= len(shape) <= _MAX_RANK:
        raise Mismatch(f"an array of 1 to {_MAX_RANK} axes", f"one of shape {shape}")
    if not all(1 <= length <= _MAX_LENGTH for length in shape):
        raise Mismatch("an array with 1 to 2**32 elements along each axis", f"one of shape {shape}")
    if address % _ALIGNMENT:
        raise Mismatch(f"an address aligned to {_ALIGNMENT} bytes", f"{address:#x}, as of an offset view")
    got = f"shape {shape} with strides of {tuple(stride * itemsize for stride in strides)} bytes"
    if shape[-1] > 1 and strides[-1] != 1:
        raise Mismatch("a contiguous last axis", f"{got}. For a transposed array, map its transpose")
    for stride in _drivers_strides(shape, strides, itemsize)[:-1]:
        if stride % _ALIGNMENT:
            raise Mismatch(f"strides that are multiples of {_ALIGNMENT} bytes", f"{got}. Pad its rows")
        if not 0 <= stride < _STRIDE_LIMIT:
            raise Mismatch("strides of at least 0 and under 2**40 bytes", got)


def _check_box(tiling: Tiling, rank: int, itemsize: int) -> None:
    box, steps, swizzle = tiling.box, tiling.steps, tiling.swizzle
    if len(box) != rank or not all(1 <= length <= _MAX_BOX_LENGTH for length in box):
        raise Mismatch(f"a box of 1 to {_MAX_BOX_LENGTH} elements along each of the array's {rank} axes", str(box))
    if len(steps) != rank or steps[-1] != 1 or not all(1 <= step <= _MAX_STEP for step in steps):
        raise Mismatch(f"steps of 1 to {_MAX_STEP} along each of the array's {rank} axes, and 1 last", str(steps))
    row_bytes = box[-1] * itemsize
    got = f"{box}, whose last axis has {row_bytes} bytes"
    if row_bytes % _ALIGNMENT:
        raise Mismatch(f"a box whose last axis is a multiple of {_ALIGNMENT} bytes", got)
    if swizzle not in _SWIZZLES:
        raise Mismatch("a swizzle of 0, 32, 64 or 128", str(swizzle))
    if swizzle and row_bytes > swizzle:
        raise Mismatch(f"a box whose last axis fits in the swizzle's {swizzle} bytes", got)
