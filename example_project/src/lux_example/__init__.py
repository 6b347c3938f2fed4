"""A package that ships GPU kernels with hatch-lux. `python -m lux_example` runs the demo.

Its functions take arrays of PyTorch, JAX, CuPy or NumPy, of any size, and return arrays of the same kind.
"""

from .contrast import Enhancer, enhance
from .functions import add, matmul, softmax, sum

__all__ = ["Enhancer", "add", "enhance", "matmul", "softmax", "sum"]
