"""A matrix product in Triton, with configs for `tuning.py`."""

import torch
import triton
import triton.language as tl

TILES = ((128, 256, 8), (128, 128, 4), (128, 64, 4), (64, 64, 4), (64, 32, 2))  # Rows, columns and warps.
CONFIGS = [
    triton.Config({"ROWS": rows, "COLUMNS": columns, "DEPTH": depth}, num_warps=warps, num_stages=4)
    for rows, columns, warps in TILES
    for depth in (64, 32, 128)
]
BAND = tl.constexpr(8)  # Tiles go down this many before they go across.


@triton.autotune(CONFIGS, key=["m", "n", "k"])
@triton.jit
def product(a, b, c, m, n, k, ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr):
    per_band = BAND * tl.cdiv(n, COLUMNS)
    band, within = tl.program_id(0) // per_band * BAND, tl.program_id(0) % per_band
    height = tl.minimum(tl.cdiv(m, ROWS) - band, BAND)
    row = (band + within % height) * ROWS + tl.arange(0, ROWS)[:, None]
    column = within // height * COLUMNS + tl.arange(0, COLUMNS)[None, :]

    sums = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, k, DEPTH):
        inner = start + tl.arange(0, DEPTH)
        left = tl.load(a + row * k + inner[None, :], (row < m) & (inner[None, :] < k), 0)
        right = tl.load(b + inner[:, None] * n + column, (inner[:, None] < k) & (column < n), 0)
        sums = tl.dot(left, right, sums)
    tl.store(c + row * n + column, sums, (row < m) & (column < n))


def matmul(a, b):
    (m, k), (_, n) = a.shape, b.shape
    c = torch.empty((m, n), dtype=a.dtype, device=a.device)
    product[lambda meta: (triton.cdiv(m, meta["ROWS"]) * triton.cdiv(n, meta["COLUMNS"]),)](a, b, c, m, n, k)
    return c
