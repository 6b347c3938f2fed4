"""What the package exports. Each is an op: from a table in pyproject.toml, or from a function here."""

from typing import Any

from ._kernels import binary_add, lux
from ._kernels import matmul as matmul_family
from ._kernels import softmax as softmax_family
from ._kernels.sum import sum as sum_chunks

add = binary_add.add.op
matmul = matmul_family.matmul.op
softmax = softmax_family.softmax.op

_MIN_CHUNK = 2048
_MAX_CHUNKS = 1024  # They fill a GPU, and one block soon adds up their totals.


@lux.function
def sum(x: Any) -> Any:
    """Add up all elements, in float32. The result is the same every time, since the kernel uses no atomics."""
    if x.size == 0:
        return lux.zeros((), "float32")
    chunk = _MIN_CHUNK * lux.ceil_div(x.size, _MIN_CHUNK * _MAX_CHUNKS)
    chunks = lux.ceil_div(x.size, chunk)
    totals = lux.empty(chunks, "float32")
    out = lux.empty((), "float32")
    sum_chunks(lux.contiguous(x), totals, x.size, chunk, grid=chunks)
    sum_chunks(totals, out, chunks, chunks, grid=1)
    return out
