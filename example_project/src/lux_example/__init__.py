"""A package that ships GPU kernels with hatch-lux. `python -m lux_example` runs the demo.

Its functions take arrays of PyTorch, JAX, CuPy or NumPy, of any size, and return arrays of the same kind.
"""

from .functions import add, matmul, softmax, sum

__all__ = ["add", "matmul", "softmax", "sum"]
