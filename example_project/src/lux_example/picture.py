"""Test pictures, and a PNG writer."""

import struct
import zlib
from pathlib import Path

import numpy as np

from .reference import Array


def rings(width: int, height: int) -> Array:
    """Rings that get finer towards the edge, so that each level of a pyramid visibly loses some."""
    y, x = np.mgrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j]
    wave = 0.5 + 0.5 * np.cos(90 * ((x * width / height) ** 2 + y**2))
    colours = (wave * (0.6 + 0.4 * x), wave * (0.6 - 0.4 * y), 0.3 + 0.7 * wave * (0.5 - 0.5 * x), np.ones_like(x))
    return np.stack(colours, axis=-1).astype(np.float32)


def dim_hills(width: int, height: int) -> Array:
    """An 8-bit gray picture with little contrast and much noise."""
    y, x = np.mgrid[-3 : 3 : height * 1j, -4 : 4 : width * 1j]
    hills = np.sin(2 * x) * np.cos(1.5 * y) + np.cos(x * y)
    noise = np.random.default_rng(0).normal(0, 4, hills.shape)
    return np.asarray(90 + 9 * hills + noise, np.uint8)


def from_gray(image: Array) -> Array:
    gray = image / 255
    return np.stack([gray, gray, gray, np.ones_like(gray)], axis=-1)


def save_png(path: Path, rgba: Array) -> None:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    rows = b"".join(b"\0" + row.tobytes() for row in (rgba.clip(0, 1) * 255).round().astype(np.uint8))
    header = struct.pack(">IIBBBBB", rgba.shape[1], rgba.shape[0], 8, 6, 0, 0, 0)
    path.write_bytes(
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    )
