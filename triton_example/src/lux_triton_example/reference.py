"""What the kernel computes, in NumPy."""

from typing import Any


def rms_norm(x: Any, weight: Any, out: Any, columns: int, row_stride: int, eps: float) -> None:
    values = x.astype("float32")
    mean_squares = (values * values).mean(axis=-1, keepdims=True)
    out[...] = values * (mean_squares + eps) ** -0.5 * weight
