"""A small library of Triton kernels, with host code around them as real ones have."""

BASICS = '''
import torch
import triton
import triton.language as tl

from .settings import MODES


@triton.jit
def add(x_ptr, y_ptr, out_ptr, n, BLOCK: tl.constexpr):
    """Add two vectors."""
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < n
    tl.store(out_ptr + offsets, tl.load(x_ptr + offsets, mask) + tl.load(y_ptr + offsets, mask), mask)


@triton.heuristics({"HAS_BIAS": lambda args: args["bias"] is not None})
@triton.jit
def scale_rows(x, bias, out, rows, columns, stride, scale, BLOCK: tl.constexpr, HAS_BIAS: tl.constexpr):
    row, offsets = tl.program_id(0), tl.arange(0, BLOCK)
    mask = (offsets < columns) & (row < rows)
    values = tl.load(x + row * stride + offsets, mask) * scale
    if HAS_BIAS:
        values += tl.load(bias + offsets, mask)
    tl.store(out + row * columns + offsets, values, mask)


@triton.autotune([triton.Config({"BLOCK": 64}, num_warps=2), triton.Config({"BLOCK": 256})], key=["n"])
@triton.heuristics({"EVEN": lambda args: args["n"] % args["BLOCK"] == 0})
@triton.jit
def total(x_ptr, out_ptr, n, BLOCK: tl.constexpr, EVEN: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x_ptr + offsets) if EVEN else tl.load(x_ptr + offsets, offsets < n, 0)
    tl.atomic_add(out_ptr, tl.sum(values))


@triton.jit
def store(out_ptr, size, KIND: tl.constexpr = "value", DTYPE: tl.constexpr = tl.int64):
    if KIND == MODES[1]:
        size = tl.full((), 0, tl.int32) if size is None else tl.full((), size.dtype.primitive_bitwidth, tl.int32)
    tl.store(out_ptr, tl.cast(size, DTYPE))


@triton.jit
def weigh(arrays, weights, out_ptr, N: tl.constexpr):
    offsets = tl.arange(0, N)
    result = tl.load(arrays[0] + offsets) * weights.first + tl.load(arrays[1] + offsets) * weights.second
    tl.store(out_ptr + offsets, result)


@triton.jit
def double_tiles(source, target):
    row = tl.program_id(0) * source.block_shape[0]
    target.store([row, 0], source.load([row, 0]) * 2)


@triton.jit
def double_with_own_descriptor(x_ptr, rows):
    tiles = tl.make_tensor_descriptor(x_ptr, [rows, 32], [32, 1], [8, 32])
    tiles.store([tl.program_id(0) * 8, 0], tiles.load([tl.program_id(0) * 8, 0]) * 2)


def launch_add(x, y):
    out = torch.empty_like(x)
    add[(triton.cdiv(x.numel(), 128),)](x, y, out, x.numel(), BLOCK=128)
    return out
'''
SETTINGS = """
import triton.language as tl

MODES = tl.constexpr(("value", "bits"))
SECRET = "only host code reads this"
"""
REFERENCES = """
def scale_rows(x, bias, out, rows, columns, stride, scale):
    out[...] = x * scale + (0 if bias is None else bias)


def scale_rows_backward(grad_out, scale):
    return {"x": grad_out * scale, "bias": grad_out.sum(0)}
"""
FILES = {
    "PKG/ops/__init__.py": "",
    "PKG/ops/basics.py": BASICS,
    "PKG/ops/settings.py": SETTINGS,
    "PKG/references.py": REFERENCES,
}
TABLES = """
[tool.lux]
source = "src/PKG/ops"
runtime = "external"
cuda.targets = ["sm_90", "compute_75"]

[tool.lux.kernels."basics.add"]
dtypes = ["float32"]
params.BLOCK = [512]

[tool.lux.kernels."basics.scale_rows"]
params.BLOCK = [512]
reference = "PKG.references:scale_rows"

[tool.lux.kernels."basics.scale_rows".op]
inputs = { x = "*rows columns", bias = "columns" }
optional = ["bias"]
outputs.out = "*rows columns"
values.stride = "x.stride(0)"
scalars.scale = 1.0
requires = ["columns <= 512"]
grid = "rows"
backward = "PKG.references:scale_rows_backward"

[tool.lux.kernels."basics.total".op]
inputs.x_ptr = "*n"
outputs.out_ptr = "1"
zeroed = ["out_ptr"]
grid = "ceil_div(n, BLOCK)"
"""
