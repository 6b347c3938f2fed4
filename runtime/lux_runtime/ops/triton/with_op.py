"""A Triton kernel whose table has a contract."""

from ..op import EntryPointWithOp
from . import TritonKernel


class TritonKernelWithOp(TritonKernel, EntryPointWithOp):
    """Call its `op` with arrays, or launch it as in Triton."""
