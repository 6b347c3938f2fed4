"""The streams, textures and TMA descriptors of cuda-bindings, cuda.core, CuPy and PyTorch."""

from __future__ import annotations

import ctypes

from .view import Mismatch, describe

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_IMAGE_KINDS = {"TextureObject": "texture", "SurfaceObject": "surface"}
_DESCRIPTOR_BYTES = 128


def stream_handle(stream: Any) -> int:
    if type(stream) is int and 0 <= stream < 1 << 64:
        return stream
    if protocol := getattr(stream, "__cuda_stream__", None):
        _version, handle = protocol() if callable(protocol) else protocol
        return int(handle)
    class_name = type(stream).__name__
    for attribute in ("cuda_stream", "ptr"):  # Older PyTorch, and older CuPy.
        if class_name.endswith("Stream") and hasattr(stream, attribute):
            return int(getattr(stream, attribute))
    if class_name in ("CUstream", "cudaStream_t"):
        return int(stream)
    raise Mismatch("a CUDA stream or its handle", describe(stream))


def image_kind(value: Any) -> str | None:
    """For a texture or a surface object of cuda.core or CuPy, which of the two it is."""
    cls = type(value)
    return _IMAGE_KINDS.get(cls.__name__) if cls.__module__.startswith(("cuda.", "cupy")) else None


def image_handle(image: Any) -> int:
    """0 for one that is closed."""
    return int(image.handle if hasattr(image, "handle") else image.ptr)


def image_device(image: Any) -> int | None:
    """None for CuPy's, which do not say."""
    return int(image.device.device_id) if hasattr(image, "device") else None


def descriptor_bytes(value: Any) -> bytes | None:
    """None for anything but a TMA descriptor of cuda-bindings or cuda.core."""
    cls = type(value)
    if cls.__name__ in ("CUtensorMap", "CUtensorMap_st"):
        return ctypes.string_at(value.getPtr(), _DESCRIPTOR_BYTES)
    if cls.__name__ == "TensorMapDescriptor":
        # It shows its bytes only to cuda.core's own argument packer.
        package = cls.__module__.rpartition(".")[0]
        holder = __import__(f"{package}._kernel_arg_handler", fromlist=["ParamHolder"]).ParamHolder([value])
        return ctypes.string_at(ctypes.c_uint64.from_address(holder.ptr).value, _DESCRIPTOR_BYTES)
    return None
