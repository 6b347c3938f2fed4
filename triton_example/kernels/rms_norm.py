import triton
import triton.language as tl


@triton.jit
def rms_norm(x, weight, out, columns, row_stride, eps, BLOCK: tl.constexpr):
    """Divide each row by its root mean square, and multiply each column by its weight."""
    row = tl.program_id(0).to(tl.int64)
    x += row * row_stride
    out += row * columns

    squares = tl.zeros([BLOCK], tl.float32)
    for start in range(0, columns, BLOCK):
        offsets = start + tl.arange(0, BLOCK)
        values = tl.load(x + offsets, offsets < columns, 0).to(tl.float32)
        squares += values * values
    scale = tl.rsqrt(tl.sum(squares) / columns + eps)

    for start in range(0, columns, BLOCK):
        offsets = start + tl.arange(0, BLOCK)
        inside = offsets < columns
        values = tl.load(x + offsets, inside).to(tl.float32)
        tl.store(out + offsets, values * scale * tl.load(weight + offsets, inside), inside)
