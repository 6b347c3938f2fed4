"""What the package exports. Each is an op, whose contract is in pyproject.toml, or is made of one."""

from typing import Any

from ._kernels import binary_add
from ._kernels import matmul as matmul_family
from ._kernels import softmax as softmax_family
from ._kernels import sum as sum_family

add = binary_add.add.op
matmul = matmul_family.matmul.op
softmax = softmax_family.softmax.op


def sum(x: Any) -> Any:
    """The sum of all elements, in float32. It is the same every time, since the kernel uses no atomics."""
    totals = sum_family.sum.op(x)
    while len(totals) > 1:
        totals = sum_family.sum.op(totals)
    return totals.reshape(())
